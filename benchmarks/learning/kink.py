"""The kink function, x′ = g(x), whose argument is seen only through noise.

Records and peers' figures are from Zheng et al., arXiv 2510.15390.
"""

import json
from itertools import islice

import numpy as np
import sympy
from common import chosen, each, learn_by, row, table
from scipy.stats import norm

import statlin as sl

x, g = sympy.symbols("x g")
UNKNOWNS = {g: [x]}
LEVELS = ["0.008", "0.080", "0.800"]  # the sensor's variance, as the files spell it
GRID = np.linspace(-3.15, 1.15, 100)
RECORDS = 5  # at each level


def truth(x):
    return 0.8 + (x + 0.2) * (1 - 5 / (1 + np.exp(-2 * x)))


def model(level):
    return sl.StateSpace(
        sl.Discrete({x: g}, Q=0.05**2),
        sl.Sensor({"y": x}, R=float(level)),
        params={g: 0},
        prior=sl.Gaussian([0], 1),
    )


def records(data, level):
    """The measurements, of shape (records, rows)."""
    with np.load(data / "kink" / "records.npz") as stored:
        return stored[f"y_{level}"]


def score(function):
    """nMSE, the mean squared error over the truth's variance, and NLL, the truth's −log density."""
    curve = function.predict(GRID[:, None])
    true = truth(GRID)
    nmse = np.mean((curve.mean[:, 0] - true) ** 2) / true.var()
    nll = -np.mean(norm.logpdf(true, curve.mean[:, 0], curve.std[:, 0]))
    return nmse, nll


def best_published(data, level):
    """The least nMSE and the least NLL of six methods, which need not be one method's."""
    peers = json.loads((data / "kink" / "peers.json").read_text())
    figures = [peer for name, peer in peers.items() if name.endswith(level)]
    return min(peer["nmse"] for peer in figures), min(peer["nll"] for peer in figures)


def run(data, level, index, mode):
    outcome = learn_by(mode, model(level), UNKNOWNS, records(data, level)[index])
    return *score(outcome.beliefs["g"]), outcome.seconds


def report(options):
    columns = ["Sensor variance", "Mode", "nMSE", "Best published", "NLL", "Best published"]
    table(f"The kink function, means of {RECORDS} records", *columns, "Seconds")
    rows = [(level, mode) for mode in options.modes for level in chosen(LEVELS, options)]
    cases = [(options.data, level, i, mode) for level, mode in rows for i in range(RECORDS)]
    finished = each(run, cases, options.jobs)
    for level, mode in rows:
        nmse, nll, seconds = np.mean(list(islice(finished, RECORDS)), axis=0)
        best_nmse, best_nll = best_published(options.data, level)
        row(
            level, mode, f"{nmse:.4f}", best_nmse, f"{nll:.2f}", f"{best_nll:.2f}", f"{seconds:.1f}"
        )
