"""The whole idea in plain NumPy: linearize, then take the Kalman step.

Any function g of a Gaussian x is replaced by  g(x) ≈ H x + b + e,  with e ~ N(0, Omega). The
filters differ only in how they find H, b and Omega. No filter calls this file: the compiled stages
do the same in ways that are quicker and lose fewer digits, and tests hold them to it.

>>> from statlin.kernels.kalman import reference
>>> sensor = reference.expand(lambda x: x, lambda x: np.eye(1), mean=np.zeros(1))
>>> mean, P, K = reference.update(np.zeros(1), np.eye(1), sensor, R=np.eye(1), y=np.array([4.0]))
>>> print(mean, P, K)
[2.] [[0.5]] [[0.5]]
"""

from collections.abc import Callable

import numpy as np

from statlin.support.checks import Array

Function = Callable[[Array], Array]
Line = tuple[Array, Array, Array]  # H, b and Omega


def expand(g: Function, jacobian: Function, mean: Array) -> Line:
    """The tangent at the mean, which gives the EKF. It is exact for a linear g."""
    H = jacobian(mean)
    b = g(mean) - H @ mean
    return H, b, np.zeros((len(H), len(H)))


def linearize(g: Function, mean: Array, P: Array, points: Array, weights: Array) -> Line:
    """The best line through g at some points, which gives the UKF and its kin.

    The weighted rows of `points` stand for a standard normal: their mean is 0 and covariance I.
    """
    offsets = points @ np.linalg.cholesky(P).T
    values = np.array([g(mean + offset) for offset in offsets])
    expected = weights @ values
    deviations = values - expected
    cross = (weights * offsets.T) @ deviations  # Cov(x, g)
    H = np.linalg.solve(P, cross).T
    b = expected - H @ mean
    Omega = (weights * deviations.T) @ deviations - H @ P @ H.T
    return H, b, Omega


def predict(mean: Array, P: Array, dynamics: Line, Q: Array) -> tuple[Array, Array]:
    """The mean and covariance one step later."""
    F, b, Omega = dynamics
    return F @ mean + b, F @ P @ F.T + Omega + Q


def update(mean: Array, P: Array, sensor: Line, R: Array, y: Array) -> tuple[Array, Array, Array]:
    """The mean and covariance given the measurement y, and the gain K."""
    H, b, Omega = sensor
    residual = y - (H @ mean + b)
    S = H @ P @ H.T + Omega + R
    K = P @ H.T @ np.linalg.inv(S)
    return mean + K @ residual, P - K @ S @ K.T, K


def smooth(
    mean: Array, P: Array, dynamics: Line, Q: Array, next_mean: Array, next_P: Array
) -> tuple[Array, Array]:
    """A row's smoothed belief, from its filtered one and the next row's smoothed one.

    Rauch, Tung and Striebel (1965), "Maximum likelihood estimates of linear dynamic systems",
    AIAA Journal.
    """
    F, _, _ = dynamics
    predicted_mean, predicted_P = predict(mean, P, dynamics, Q)
    G = np.linalg.solve(predicted_P, F @ P).T  # P Fᵀ predicted_P⁻¹
    return mean + G @ (next_mean - predicted_mean), P + G @ (next_P - predicted_P) @ G.T
