"""Track the 40 chaotic variables of Lorenz-96 with an ensemble of 40.

    python examples/lorenz96.py

The forcing is 8, and every variable is observed each 0.05 time units with unit noise.
"""

import matplotlib.pyplot as plt
import numpy as np
import sympy

import statlin as sl

SIZE, FORCING, DT, SETTLING = 40, 8, 0.05, 200
INFLATION = {"sqrt": 1.02, "stochastic": 1.06}


def lorenz96(start=None):
    """The model, with a prior about `start`, or else about a point of its attractor."""
    x = sympy.symbols(f"x:{SIZE}")
    rates = {x[i]: (x[(i + 1) % SIZE] - x[i - 2]) * x[i - 1] - x[i] + FORCING for i in range(SIZE)}
    model = sl.StateSpace(
        sl.Continuous(rates, Qc=0),
        sl.Sensor(np.eye(SIZE), R=1),
        prior=sl.Gaussian(np.full(SIZE, FORCING), 1),
    )
    start = model.simulate([0, 10], seed=0)[0][-1] if start is None else start
    return model.replace(prior=sl.Gaussian(start, 1))


def assimilate(model, y, method, seed=0):
    enkf = sl.EnKF(model, members=40, inflation=INFLATION[method], method=method, seed=seed)
    return enkf.filter(y, time=DT * np.arange(len(y)))


def rms(values):
    return np.sqrt(np.mean(values**2, axis=1))


if __name__ == "__main__":
    model = lorenz96()
    truth, y = model.simulate(DT * np.arange(1000), seed=1)
    figure, (field, errors) = plt.subplots(2, sharex=True, figsize=(8, 6), layout="constrained")
    for method, color in (("stochastic", "C1"), ("sqrt", "C0")):
        run = assimilate(model, y, method)
        error = rms(run.mean - truth)
        print(f"{method}: analysis RMSE {error[SETTLING:].mean():.3f}")
        errors.plot(run.t, error, color=color, lw=0.8, label=f"{method}: error")
        errors.plot(run.t, rms(run.std), "--", color=color, lw=0.8, label=f"{method}: spread")
    mesh = field.pcolormesh(run.t, np.arange(SIZE), run.mean.T, cmap="RdBu_r")
    figure.colorbar(mesh, label="estimate")
    field.set_ylabel("variable")
    errors.set(xlabel="time", ylabel="RMS over the variables", ylim=(0, 0.6))
    errors.legend(ncols=2)
    figure.savefig("lorenz96.png")
