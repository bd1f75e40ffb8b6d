"""A compiled rule that no other file knows of: Stirling's central differences, to second order."""

import math

import numpy as np
import pytest
import sympy
from support import FORMS, close

import statlin as sl
from statlin.backend import Vector, stage
from statlin.kernels.basics.linalg import assign
from statlin.kernels.kalman.sigma_points import SigmaPoints, evaluate_along, evaluate_centre
from statlin.rules.protocol import CompiledRule, Regression, SigmaRule

STEP = math.sqrt(3)


class StirlingPoints(SigmaPoints):
    step: float
    bend: Vector


@stage
def stirling(points: StirlingPoints) -> int:
    h = points.step
    ahead = points.changes[0]
    behind = points.changes[1]
    status = evaluate_centre(points)
    assign(points.value, 1.0, points.centre)
    for i in range(len(points.map.x)):
        status = status or evaluate_along(points, i, h, ahead)
        status = status or evaluate_along(points, i, -h, behind)
        for j in range(len(points.value)):
            points.bend[j] = (ahead[j] + behind[j]) / (2 * h * h)
            points.value[j] += points.bend[j]
            points.UH[i, j] = (ahead[j] - behind[j]) / (2 * h)
            points.omega[j, i] = math.sqrt(h * h - 1) * points.bend[j]
    return status


class CentralDifferences(SigmaRule):
    def prepare(self, size, width, outputs):
        points = StirlingPoints(step=STEP, changes=np.zeros((2, outputs)), bend=np.zeros(outputs))
        return Regression(stirling, points, omega_columns=width)


def dynamics(x, sin=np.sin):
    return [x[0] + 0.3 * x[1], x[1] - 0.9 * sin(x[0])]


def sensor(x, sin=np.sin):
    return [sin(x[0]) + 0.2 * x[1] ** 2]


STATES = sympy.symbols("a b")
Q = np.diag([0.01, 0.02])
R = np.array([[0.05]])
PRIOR = sl.Gaussian([0.8, -0.2], [[0.3, 0.05], [0.05, 0.2]])
MODEL = sl.StateSpace(
    sl.Discrete(dynamics(STATES, sympy.sin), Q=Q),
    sl.Sensor(sensor(STATES, sympy.sin), R=R),
    states=STATES,
    prior=PRIOR,
)
Y = np.array([[0.9], [0.6], [0.4], [0.2], [-0.1], [-0.3]])


def transform(f, mean, P):
    """The mean and covariance of f(x), and the covariance of x with it."""
    L = np.linalg.cholesky(P)
    centre = np.array(f(mean))
    ahead = np.array([f(mean + STEP * column) for column in L.T])
    behind = np.array([f(mean - STEP * column) for column in L.T])
    first = (ahead - behind) / (2 * STEP)
    second = (ahead + behind - 2 * centre) * math.sqrt(STEP**2 - 1) / (2 * STEP**2)
    value = (1 - len(mean) / STEP**2) * centre + (ahead + behind).sum(axis=0) / (2 * STEP**2)
    return value, first.T @ first + second.T @ second, L @ first


def filtered():
    mean = PRIOR.mean
    P = PRIOR.cov
    found = []
    for y in Y:
        predicted, S, cross = transform(sensor, mean, P)
        K = cross @ np.linalg.inv(S + R)
        found.append((mean + K @ (y - predicted), P - K @ cross.T))
        mean, P, _ = transform(dynamics, *found[-1])
        P = P + Q
    return found


def smoothed():
    *earlier, last = filtered()
    found = [last]
    for mean, P in reversed(earlier):
        predicted, spread, cross = transform(dynamics, mean, P)
        G = cross @ np.linalg.inv(spread + Q)
        later, later_P = found[-1]
        found.append((mean + G @ (later - predicted), P + G @ (later_P - spread - Q) @ G.T))
    return found[::-1]


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(("method", "oracle"), [("filter", filtered), ("smooth", smoothed)])
def test_it_runs_as_its_equations_say(form, method, oracle):
    result = getattr(sl.GaussianFilter(MODEL, rule=CentralDifferences(), form=form), method)(Y)
    means, covs = zip(*oracle(), strict=True)
    close(result.mean, np.array(means))
    close(result.cov, np.array(covs))


def test_it_linearizes_outside_a_filter():
    H, b, Omega = CentralDifferences().linearize(dynamics, PRIOR)
    value, cov, cross = transform(dynamics, PRIOR.mean, PRIOR.cov)
    close(H @ PRIOR.mean + b, value)
    close(PRIOR.cov @ H.T, cross)
    close(H @ PRIOR.cov @ H.T + Omega, cov)


class ForgetsItsOwn(SigmaRule):
    def prepare(self, size, width, outputs):
        return Regression(stirling, StirlingPoints(changes=np.zeros((2, outputs))), width)


class ForgetsTheSteps(CompiledRule):
    def connect(self, linear, *, wants_H, is_flow):
        linear.value = linear.map.value
        linear.H = linear.map.slope
        return []


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        (ForgetsItsOwn(), "StirlingPoints was never given its bend"),
        (ForgetsTheSteps(), "ForgetsTheSteps never gave the step its omega, UH"),
    ],
)
def test_a_forgotten_array_is_an_error(rule, message):
    with pytest.raises(TypeError, match=message):
        sl.GaussianFilter(MODEL, rule=rule).filter(Y)
    with pytest.raises(TypeError, match=message):
        rule.linearize(dynamics, PRIOR)
