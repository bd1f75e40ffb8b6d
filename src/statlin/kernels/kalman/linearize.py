"""Linearizing to first order, and what a map must be told first. See also `sigma_points`."""

import math

from statlin.backend import call, stage
from statlin.kernels.basics.linalg import assign, copy, square
from statlin.kernels.basics.status import OK
from statlin.kernels.kalman.belief import variance
from statlin.kernels.kalman.linear import Linear


@stage
def describe(linear: Linear) -> int:
    """Tell the map how widely its variables spread. Zero says that there is no scale to go by."""
    std = linear.map.std
    flat = linear.at.flat
    diffuse = 0
    for j in range(len(std)):
        std[j] = math.sqrt(variance(linear.at, j))
        for k in range(len(flat)):
            if flat[k, j] != 0.0:
                std[j] = 0.0
                diffuse += 1
                break
    linear.map.given.diffuse = diffuse
    return OK


@stage
def square_belief(linear: Linear) -> int:
    square(linear.cov, linear.at.spread)
    return OK


@stage
def expand(linear: Linear) -> int:
    """`Taylor` and `Moments`: the linear's arrays are the map's own."""
    assign(linear.map.x, 1.0, linear.at.mean)
    return call(linear.map.expand, linear.map)


@stage
def evaluate(linear: Linear) -> int:
    """The value alone, which is all that a belief with no spread needs."""
    assign(linear.map.x, 1.0, linear.at.mean)
    return call(linear.map.evaluate, linear.map)


@stage
def keep_omega(linear: Linear) -> int:
    """After `expand`: sigma points cannot see the map's own Omega, so append its factor."""
    own = linear.map.slope[:, len(linear.map.x) :]
    copy(linear.omega[:, linear.omega.shape[1] - own.shape[1] :], own)
    return OK
