"""The compiled stages against the plain NumPy filter, and that against the exact posterior."""

import itertools

import numpy as np
import pytest
import sympy
from support import FORMS, OwnRule, close

import statlin as sl
from statlin.kernels.kalman import reference

a, b = sympy.symbols("a b")
DYNAMICS = sympy.Matrix([a + 0.3 * sympy.sin(b), 0.9 * b - 0.2 * a * b])
SENSOR = sympy.Matrix([a + 0.2 * b**2, sympy.cos(a) + b])
Q = np.array([[0.2, 0.05], [0.05, 0.1]])
R = np.array([[0.3, -0.1], [-0.1, 0.4]])
PRIOR = np.array([0.4, -0.3]), np.array([[0.5, 0.1], [0.1, 0.3]])
Y = np.random.default_rng(0).normal(0.5, 0.7, size=(6, 2))


def numeric(expressions):
    function = sympy.lambdify([(a, b)], expressions)
    return lambda x: np.squeeze(function(x))


def tangent(g):
    return lambda mean, P: reference.expand(numeric(g), numeric(g.jacobian([a, b])), mean)


def through(points, weights):
    points = np.array(points)
    weights = np.array(weights)
    return lambda g: lambda mean, P: reference.linearize(numeric(g), mean, P, points, weights)


NODES = [-(3**0.5), 0, 3**0.5]
GRID = through(list(itertools.product(NODES, NODES)), np.outer([1, 4, 1], [1, 4, 1]).ravel() / 36)
CROSS = through(3**0.5 * np.vstack([[0, 0], np.eye(2), -np.eye(2)]), [1 / 3, *[1 / 6] * 4])
RULES = {
    "taylor": (sl.Taylor(), tangent),
    "moments": (sl.Moments(), tangent),
    "own": (OwnRule(), tangent),
    "unscented": (sl.Unscented(alpha=1, beta=0, kappa=1), CROSS),
    "hermite": (sl.GaussHermite(order=3), GRID),
}


def run_reference(dynamics, sensor):
    """The filtered beliefs, the gains and the smoothed beliefs."""
    mean, P = PRIOR
    filtered, gains, lines = [], [], []
    for y in Y:
        mean, P, K = reference.update(mean, P, sensor(mean, P), R, y)
        filtered.append((mean, P))
        gains.append(K)
        lines.append(dynamics(mean, P))
        mean, P = reference.predict(mean, P, lines[-1], Q)
    smoothed = [filtered[-1]]
    for k in reversed(range(len(Y) - 1)):
        smoothed.insert(0, reference.smooth(*filtered[k], lines[k], Q, *smoothed[0]))
    return filtered, gains, smoothed


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("name", RULES)
def test_the_stages_do_what_the_reference_does(name, form):
    rule, line = RULES[name]
    filtered, gains, smoothed = run_reference(line(DYNAMICS), line(SENSOR))
    model = sl.StateSpace(
        sl.Discrete(dict(zip((a, b), DYNAMICS, strict=True)), Q=Q),
        sl.Sensor(list(SENSOR), R=R),
        prior=sl.Gaussian(*PRIOR),
    )
    f = sl.GaussianFilter(model, rule=rule, form=form)
    for result, expected in ((f.filter(Y), filtered), (f.smooth(Y), smoothed)):
        close(result.mean, [mean for mean, _ in expected], 1e-11)
        close(result.cov, [P for _, P in expected], 1e-11)
    close([f.update(y, t=k).gain for k, y in enumerate(Y)], gains, 1e-11)


def test_the_reference_finds_the_least_squares_trajectory():
    F = np.array([[1, 0.3], [-0.2, 0.9]])
    H = np.array([[1, 0.5], [0, 2]])
    x = sympy.Matrix([a, b])
    _, _, smoothed = run_reference(tangent(F @ x), GRID(H @ x))

    rows = len(Y)
    first = np.eye(2, 2 * rows)
    moves = np.kron(np.eye(rows - 1, rows, 1), np.eye(2)) - np.kron(np.eye(rows - 1, rows), F)
    seen = np.kron(np.eye(rows), H)
    weighted_first = first.T @ np.linalg.inv(PRIOR[1])
    weighted_seen = seen.T @ np.kron(np.eye(rows), np.linalg.inv(R))
    weighted_moves = moves.T @ np.kron(np.eye(rows - 1), np.linalg.inv(Q))
    cov = np.linalg.inv(weighted_first @ first + weighted_seen @ seen + weighted_moves @ moves)
    mean = cov @ (weighted_first @ PRIOR[0] + weighted_seen @ Y.ravel())
    close([m for m, _ in smoothed], mean.reshape(rows, 2))
    close([P for _, P in smoothed], [cov[k : k + 2, k : k + 2] for k in range(0, 2 * rows, 2)])
