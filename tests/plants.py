"""Models and records that several files of tests share."""

import numpy as np
import pandas as pd
import sympy
from support import ROOT

import statlin as sl

x, v, u, a, b, c = sympy.symbols("x v u a b c")
PRIOR = sl.Gaussian([0.4, -0.2], [[0.2, 0.05], [0.05, 0.1]])


def plant(writing="sympy", kind=sl.Discrete):
    f, h = {x: 0.9 * x + 0.1 * v, v: 0.8 * v + u + a * sympy.cos(x) + c * x}, {"y": x + b}
    if writing == "callable":
        f = lambda x, u, p: [
            0.9 * x[0] + 0.1 * x[1],
            0.8 * x[1] + u[0] + p["a"] * np.cos(x[0]) + p[c] * x[0],
        ]
        h = lambda x, p: x[0] + p["b"]
    dynamics = kind(f, **{"Q" if kind is sl.Discrete else "Qc": [0.01, 0.02]})
    params = {a: 0.1, b: -0.2, c: 0.0}
    return sl.StateSpace(
        dynamics, sl.Sensor(h, R=0.05), prior=PRIOR, states=[x, v], inputs=[u], params=params
    )


def unknowns():
    return {
        a: sl.UnknownFunction([x * v, "u"], input_scale=[2, 0.5], scale=0.3, hidden=3, seed=0),
        c: sl.Gaussian(-0.1, 0.04),
        b: sl.UnknownFunction([v], scale=0.2, hidden=2, seed=1),
    }


def mixer(seed, rows):
    """Two inputs and two outputs, coupled by products."""
    rng = np.random.default_rng(seed)
    u, x = np.repeat(rng.uniform(-1, 1, (rows // 5, 2)), 5, axis=0), np.zeros((rows, 2))
    for k, (p, q) in enumerate(u[:-1]):
        x[k + 1] = 0.7 * x[k, 0] + 0.5 * p - 0.3 * x[k].prod(), 0.6 * x[k, 1] + 0.4 * q + 0.3 * p**2
    y = x + 0.01 * rng.normal(size=x.shape)
    return pd.DataFrame(u, columns=["p", "q"]), pd.DataFrame(y * [1, 1e4], columns=["a", "b"])


def rms(error):
    return np.sqrt(np.mean(np.square(error), axis=0))


NILE = pd.read_csv(ROOT / "examples" / "data" / "nile.csv", index_col="year")


def nile_model(Q=1469.1, R=15099.0, variance=np.inf):
    return sl.StateSpace(
        sl.Discrete(1, Q=Q), sl.Sensor(1, R=R, outputs="volume"), prior=sl.Gaussian(0, variance)
    )


def record(rows=25):
    rng = np.random.default_rng(0)
    return rng.normal(size=rows), 0.3 * rng.normal(size=rows)
