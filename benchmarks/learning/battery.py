"""A real cell's voltage, run free on a record that learning never saw.

The physics is a circuit with one RC pair. The unknown is a voltage that adds to the circuit's.
"""

import time

import numpy as np
import pandas as pd
import sympy
from common import chosen, each, rms, row, table

import statlin as sl

soc, v, current, temperature, extra = sympy.symbols("soc v current_A temp_C extra")
UNKNOWNS = {extra: [soc, current, temperature]}
RECORDS = ["0C_cycle1", "0C_cycle2", "25C_cycle1", "25C_cycle4"]
LOWEST = 0.22  # below this charge a cold cell collapses to its voltage limit, as no circuit does
CAPACITY = 2.99732 * 3600  # coulombs
R0, R1, RELAXATION = 0.0356, 0.0441, 141.4  # ohms at 25 °C, and seconds


def read(data, name):
    """A row each second, until the tester's count of the charge first falls to LOWEST."""
    log = pd.read_csv(data / "battery" / f"{name}.csv")
    return log[log.soc_ref.cummin() > LOWEST]


def open_circuit_voltage(data):
    """The slow discharge curve, as a sum of smooth steps, which levels off beyond its ends."""
    curve = pd.read_csv(data / "battery" / "ocv_25C.csv").query("soc >= 0.1")
    steps = [sympy.tanh(10 * (soc - centre)) for centre in np.linspace(0.1, 1.05, 12)]
    terms = [sympy.Integer(1), *steps]
    basis = sympy.lambdify(soc, terms)
    weights = np.linalg.lstsq([basis(at) for at in curve.soc], curve.ocv_V, rcond=None)[0]
    return sum(weight * term for weight, term in zip(weights, terms, strict=True))


def circuit(data):
    """The step of the states, and the terminal voltage."""
    cold = sympy.exp(0.839 * (25 - temperature) / 25)  # scales both resistances
    decay = np.exp(-1 / RELAXATION)
    step = {soc: soc - current / CAPACITY, v: decay * v + (1 - decay) * R1 * cold * current}
    return step, open_circuit_voltage(data) - v - R0 * cold * current


def prior(log):
    """A rested cell of known charge."""
    return sl.Gaussian([log.soc_ref.iloc[0], 0], np.square([0.01, 0.01]))


def model(data, log):
    """The circuit, starting where this record does."""
    step, voltage = circuit(data)
    return sl.StateSpace(
        sl.Discrete(step, Q=[1e-10, 1e-7]),
        sl.Sensor({"voltage_V": voltage + extra}, R=4e-4),
        inputs=[current, temperature],
        params={extra: 0},
        prior=prior(log),
    )


def free_run(data, log):
    """The circuit's voltage from the inputs alone, and the unknown's arguments along the way."""
    states = sl.EKF(model(data, log)).filter(log.assign(voltage_V=np.nan)).mean
    voltage = sympy.lambdify([soc, v, current, temperature], circuit(data)[1])
    arguments = np.column_stack([states[:, 0], log.current_A, log.temp_C])
    return voltage(*states.T, log.current_A.to_numpy(), log.temp_C.to_numpy()), arguments


def score(data, log, function):
    """The RMSE in volts without the function and with it, and the share of rows it has data for."""
    voltage, arguments = free_run(data, log)
    miss = voltage - log.voltage_V.to_numpy()
    # The function moves no state, so in a free run it simply adds to the voltage.
    learned_miss = miss + function.predict(arguments).mean[:, 0]
    return rms(miss), rms(learned_miss), np.mean(function.has_data(arguments))


def fit(data, names):
    logs = [read(data, name) for name in names]
    priors = [prior(log) for log in logs]
    return sl.learn(model(data, logs[0]), UNKNOWNS, logs, prior=priors, progress=False)


def run(data, left_out):
    start = time.perf_counter()
    learned = fit(data, [name for name in RECORDS if name != left_out])
    seconds = time.perf_counter() - start
    return *score(data, read(data, left_out), learned["extra"]), learned.gain, seconds


def report(options):
    names = chosen(RECORDS, options)
    if not names or "offline" not in options.modes:
        return
    columns = ["Left out", "Physics, mV", "Learned, mV", "Ratio", "Has data", "Gain", "Seconds"]
    table(f"A battery's voltage in a free run, down to a charge of {LOWEST}", *columns)
    finished = each(run, [(options.data, name) for name in names], options.jobs)
    ratios = []
    for name, (physics, learned, has_data, gain, seconds) in zip(names, finished, strict=True):
        ratios.append(learned / physics)
        errors = [f"{1000 * physics:.1f}", f"{1000 * learned:.1f}", f"{ratios[-1]:.2f}"]
        row(name, *errors, f"{has_data:.0%}", f"{gain:.2f}", f"{seconds:.1f}")
    print(f"\nThe mean ratio is {np.mean(ratios):.2f}, and the worst {max(ratios):.2f}.")
