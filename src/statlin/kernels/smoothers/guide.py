"""Running a filter along a guide: the trajectory that an iterated smoother linearizes about."""

import math

from statlin.backend import OPTIONAL, Matrix, Vector, kernel, stage
from statlin.kernels.basics.geometry import minus
from statlin.kernels.basics.linalg import add, assign, clear, column_dot, copy
from statlin.kernels.basics.status import OK
from statlin.kernels.kalman.belief import Belief
from statlin.kernels.kalman.driver import Run


class GuidedRun(Run):
    """A run that may follow a guide."""

    guide: Belief = OPTIONAL  # every step's `at`,
    guide_means: Matrix = OPTIONAL  # which is taken from here row by row
    guide_roots: Matrix = OPTIONAL


class Scoring(GuidedRun):
    """A run that only finds how well the guide obeys the dynamics."""

    miss: Vector
    misfit: float  # the sum of its squared, whitened misses


@kernel
def _follow(run: GuidedRun, row: int) -> int:
    n = run.guide.size
    assign(run.guide.mean[:n], 1.0, run.guide_means[row])
    copy(run.guide.spread, run.guide_roots[row * n :])
    return OK


@stage
def follow_departure(run: GuidedRun) -> int:
    return _follow(run, max(run.at - 1, 0))


@stage
def follow_arrival(run: GuidedRun) -> int:
    return _follow(run, run.at)


@stage
def pin(run: Scoring) -> int:
    """Score the guide's step against the process noise, then put the belief exactly on it.

    Where a state has no noise of its own, a stiff penalty stands in for the constraint.
    """
    belief = run.plan.belief
    guide = run.guide
    miss = run.miss
    U = belief.spread
    if run.at > 0:  # no step leads to the first row
        minus(belief.geometry, miss, guide.mean, belief.mean)
        for j in range(len(miss)):
            std = math.sqrt(column_dot(guide.spread, j, j))
            pivot = U[j, j] if U[j, j] > 1e-7 * std else 1e-2 * std
            if pivot > 0.0:
                run.misfit += (miss[j] / pivot) ** 2
                add(miss[j + 1 :], -miss[j] / pivot, U[j][j + 1 :])
    assign(belief.mean, 1.0, guide.mean)
    clear(U)
    return OK
