"""A Gaussian belief, as the kernels hold it."""

from statlin.backend import OPTIONAL, Fixed, Matrix, Struct, Vector, kernel
from statlin.kernels.basics.geometry import Geometry, normalise
from statlin.kernels.basics.linalg import assign, column_dot, copy, dot
from statlin.kernels.basics.status import NOT_FINITE, OK

OVERFLOW = 1e290


class Belief(Struct):
    """x = mean + Uᵀ z + flatᵀ δ, with z white and nothing known about δ.

    Entries past `size` are passengers: no model reads or moves them, but updates reach them
    through their correlation with the state. The smoothers ride on that.
    """

    size: Fixed
    is_root: Fixed  # whether `spread` holds U, or else P
    mean: Vector
    spread: Matrix = OPTIONAL  # a filter of samples has none
    flat: Matrix = OPTIONAL
    geometry: Geometry


@kernel
def variance(belief: Belief, j: int) -> float:
    return column_dot(belief.spread, j, j) if belief.is_root else belief.spread[j, j]


@kernel
def copy_belief(target: Belief, source: Belief) -> None:
    assign(target.mean, 1.0, source.mean)
    copy(target.spread, source.spread)
    copy(target.flat, source.flat)


@kernel
def check(belief: Belief) -> int:
    """Normalise the mean, and report a belief that has stopped being finite."""
    normalise(belief.geometry, belief.mean)
    total = 0.0
    for j in range(belief.size):
        total += belief.mean[j] ** 2 + variance(belief, j)
    return OK if total < OVERFLOW else NOT_FINITE


@kernel
def check_mean(belief: Belief) -> int:
    """`check`, for when the spread has not changed."""
    normalise(belief.geometry, belief.mean)
    return OK if dot(belief.mean, belief.mean) < OVERFLOW else NOT_FINITE
