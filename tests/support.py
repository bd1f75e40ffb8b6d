"""The variants that tests range over, and oracles that share no code with the library."""

import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import sympy
from scipy import special
from scipy.linalg import block_diag
from scipy.stats import multivariate_normal

import statlin as sl

ROOT = Path(__file__).parents[1]


class OwnRule:
    """A user's rule, in plain NumPy."""

    def linearize(self, f, at):
        H = f.jacobian(at.mean)
        return sl.Linearization(H, f(at.mean) - H @ at.mean, np.zeros((len(H), len(H))))


RULES = {
    "taylor": sl.Taylor(),
    "unscented": sl.Unscented(),
    "hermite": sl.GaussHermite(),
    "moments": sl.Moments(),
    "own": OwnRule(),
}
FORMS = ["sqrt", "dense"]
WRITINGS = ["matrix", "sympy", "callable", "jacobian"]


def close(actual, expected, tolerance=1e-8):
    """Equal to within a share of the largest finite expected entry."""
    expected = np.asarray(expected, dtype=float)
    size = np.abs(expected[np.isfinite(expected)]).max(initial=0.0)
    assert np.shape(actual) == expected.shape
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * (size or 1e-6))


def random_cov(rng, size):
    factor = rng.normal(size=(size, size))
    return factor @ factor.T / size + 0.2 * np.eye(size)


def written(writing, A, B=None, prefix="x"):
    """The arguments that describe A x + B u in one of the four ways."""
    A = np.atleast_2d(np.asarray(A, dtype=float))
    if writing == "matrix":
        return (A,), {} if B is None else {"B": B}
    if writing == "sympy":
        rows = A @ np.array(sympy.symbols(f"x:{A.shape[1]}"))
        if B is not None:
            rows = rows + B @ np.array(sympy.symbols(f"u:{B.shape[1]}"))
        return ({f"{prefix}{k}": row for k, row in enumerate(rows)},), {}
    f = (lambda x: A @ x) if B is None else (lambda x, u: A @ x + B @ u)
    return (f,), {"jacobian": lambda x: A} if writing == "jacobian" else {}


def linear_model(writing, F, H, Q, R, mean, P, B=None, kind=sl.Discrete, sensor_angles=(), **more):
    (f,), f_options = written(writing, F, B)
    (h,), h_options = written(writing, H, prefix="y")
    noise = {"Q" if kind is sl.Discrete else "Qc": Q}
    return sl.StateSpace(
        kind(f, **noise, **f_options),
        sl.Sensor(h, R=R, angles=sensor_angles, **h_options),
        prior=sl.Gaussian(mean, P),
        inputs=[] if B is None else [f"u{k}" for k in range(B.shape[1])],
        **more,
    )


@dataclass
class Problem:
    F: np.ndarray
    H: np.ndarray
    Q: np.ndarray
    R: np.ndarray
    mean: np.ndarray
    P: np.ndarray
    B: np.ndarray
    u: np.ndarray
    y: np.ndarray

    @classmethod
    def random(cls, seed, n=3, m=2, rows=8, gaps=True):
        rng = np.random.default_rng(seed)
        F = 0.9 * np.linalg.qr(rng.normal(size=(n, n)))[0] + 0.1 * rng.normal(size=(n, n))
        y = 2 * rng.normal(size=(rows, m))
        if gaps:
            y[2], y[4, 0] = np.nan, np.nan
        covs = random_cov(rng, n), random_cov(rng, m)
        prior = rng.normal(size=n), random_cov(rng, n)
        inputs = rng.normal(size=(n, 2)), rng.normal(size=(rows, 2))
        return cls(F, rng.normal(size=(m, n)), *covs, *prior, *inputs, y)

    def model(self, writing="matrix"):
        return linear_model(writing, self.F, self.H, self.Q, self.R, self.mean, self.P, self.B)

    def exact(self):
        return condition(
            self.F, self.H, self.Q, self.R, self.mean, self.P, self.y, self.u @ self.B.T
        )


@dataclass
class Exact:
    filtered: tuple
    smoothed: tuple
    loglik: float

    def check(self, result, kind="filtered", tolerance=1e-8):
        means, covs = getattr(self, kind)
        close(result.mean, means, tolerance)
        close(result.cov, covs, tolerance)
        close(result.loglik, self.loglik, tolerance)


def condition(F, H, Q, R, mean, P, y, push=None):
    """Write down the joint Gaussian of all states and measurements, and condition it directly.

    Any of F, H, Q and R may be a stack by row. push[k] is added on the step out of row k.
    """
    y = np.asarray(y, dtype=float).reshape(len(y), -1)
    (rows, m), n = y.shape, len(mean)
    F, H, Q, R = (M if np.ndim(M) == 3 else [np.atleast_2d(M)] * rows for M in (F, H, Q, R))
    reach, means = np.eye(rows * n), [np.asarray(mean, dtype=float)]
    for k in range(1, rows):
        reach[k * n : (k + 1) * n] += F[k - 1] @ reach[(k - 1) * n : k * n]
        means.append(F[k - 1] @ means[-1] + (0 if push is None else push[k - 1]))
    x, Cxx = np.concatenate(means), reach @ block_diag(P, *Q[: rows - 1]) @ reach.T
    sensing = block_diag(*H[:rows])
    Cyy, residual = sensing @ Cxx @ sensing.T + block_diag(*R[:rows]), y.ravel() - sensing @ x

    def given(upto, k):
        seen = np.flatnonzero(~np.isnan(residual[: upto * m]))
        here = slice(k * n, (k + 1) * n)
        cross = Cxx[here] @ sensing[seen].T
        gain = np.linalg.solve(Cyy[np.ix_(seen, seen)], cross.T).T
        return x[here] + gain @ residual[seen], Cxx[here, here] - gain @ cross.T

    seen = ~np.isnan(residual)
    return Exact(
        tuple(map(np.array, zip(*(given(k + 1, k) for k in range(rows)), strict=True))),
        tuple(map(np.array, zip(*(given(rows, k) for k in range(rows)), strict=True))),
        multivariate_normal(cov=Cyy[np.ix_(seen, seen)]).logpdf(residual[seen]),
    )


def swing(writing="sympy", dt=0.1, **changes):
    """A nonlinear model with nonsingular noise: a pendulum seen through sin(angle)."""
    q, w = sympy.symbols("q w")
    if writing == "sympy":
        f, h = {q: q + dt * w, w: w - dt * 9.81 * sympy.sin(q)}, {"y": sympy.sin(q)}
    else:
        f, h = swing_step, lambda x: np.sin(x[:1])
    dynamics, prior = sl.Discrete(f, Q=[1e-3, 1e-2]), sl.Gaussian([0.8, 0], [0.1, 0.3])
    return sl.StateSpace(dynamics, sl.Sensor(h, R=0.01), prior=prior).replace(**changes)


def swing_step(x):
    return np.array([x[0] + 0.1 * x[1], x[1] - 0.981 * np.sin(x[0])])


def python(*arguments, stderr=None, cwd=None, **environment):
    command, env = [sys.executable, *map(str, arguments)], os.environ | environment
    return subprocess.run(
        command, env=env, cwd=cwd, stdout=subprocess.PIPE, stderr=stderr, text=True, check=True
    ).stdout


CURVES = {
    "relu": lambda a: np.maximum(a, 0),
    "tanh": np.tanh,
    "sigmoid": special.expit,
    "erf": lambda a: special.erf(np.sqrt(np.pi) * a / 2),
    "gelu": lambda a: a * special.ndtr(a),
}


def forward(sizes, curve, w, x):
    """The network for each row of w, from the documented order of weights."""
    z, start = np.broadcast_to(x, (len(w), sizes[0])), 0
    for k, units in enumerate(sizes[1:], 2):
        W = w[:, start : (start := start + units * (z.shape[1] + 1))].reshape(len(w), units, -1)
        z = np.einsum("sij,sj->si", W[..., :-1], z) + W[..., -1]
        z = curve(z) if k < len(sizes) else z
    return z
