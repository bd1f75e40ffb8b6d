"""A heater board that a linear model already fits, so that learning must do no harm.

Temperatures are rises over a record's first reading, which is taken as the room's.
"""

import time

import numpy as np
import pandas as pd
import sympy
from common import chosen, rms, row, table

import statlin as sl

heater, probe, power, loss = sympy.symbols("heater probe Q1 loss")
heating, cooling, lag = sympy.symbols("heating cooling lag")
UNKNOWNS = {loss: [heater]}
TRAINING = ["sin_5_50_run2", "sin_2_50_run1", "sin_50_50_run1"]
TESTS = ["sin_5_50_run3", "sin_2_50_run2", "sin_50_50_run2", "step_50_run2"]


def read(data, name):
    """A row each second."""
    log = pd.read_csv(data / "tclab" / f"{name}.csv")
    return log.assign(rise=log.T1 - log.T1.iloc[0])


def training(data):
    return [read(data, name) for name in TRAINING]


def model(data):
    """The linear physics, with its constants and noise tuned on the training records."""
    step = {
        heater: heater + heating * power - cooling * heater - loss,
        probe: probe + lag * (heater - probe),
    }
    guess = sl.StateSpace(
        sl.Discrete(step, Q=[1e-2, 1e-3]),
        sl.Sensor({"rise": probe}, R=1e-2),
        inputs=[power],
        params={heating: 0.004, cooling: 0.006, lag: 0.05, loss: 0},
        prior=sl.Gaussian([0, 0], 0.1),
    )
    return sl.tune(guess, training(data), free=[heating, cooling, lag, "Q", "R"]).model


def score(model, log):
    """The RMSE in kelvin of a run from the input alone."""
    free_run = sl.EKF(model).filter(log.assign(rise=np.nan))
    return rms(free_run.mean[:, 1] - log.rise.to_numpy())


def report(options):
    names = chosen(TESTS, options)
    if not names or "offline" not in options.modes:
        return
    physics = model(options.data)
    start = time.perf_counter()
    learned = sl.learn(physics, UNKNOWNS, training(options.data), progress=False)
    seconds = time.perf_counter() - start
    table("TCLab's temperature in a free run", "Record", "Physics, K", "Learned, K", "Ratio")
    for name in names:
        log = read(options.data, name)
        before = score(physics, log)
        after = score(learned.model, log)
        row(name, f"{before:.2f}", f"{after:.2f}", f"{after / before:.2f}")
    print(f"\nLearning took {seconds:.1f} s, and reported a gain of {learned.gain:.2f}.")
