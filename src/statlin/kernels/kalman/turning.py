"""The stages that a Kalman step gains when its state or its outputs hold rotations.

A rotation's spread is in the frame of its mean, so when an update turns the mean, the spread must
be written in the new frame. A plain update keeps it still as seen from the world. A heading that
no sensor sees then stays unseen, however vague it is. An update that is linearized elsewhere is a
Gauss-Newton step, and uses the exact slope of the turn, so that it descends the true cost.
"""

import math

from statlin.backend import Vector, kernel, stage
from statlin.kernels.basics import rotations
from statlin.kernels.basics.geometry import bend, minus
from statlin.kernels.basics.linalg import absorb, assign, dot, fill
from statlin.kernels.basics.rotations import put, scaled, summed, triple
from statlin.kernels.basics.status import OK
from statlin.kernels.kalman.steps import FilterStep, Prediction, Update


@kernel
def _reframe(step: Update, M: rotations.Operator, j: int) -> None:
    """Multiply by M the offsets of the rotation at j."""
    belief = step.belief
    spread = belief.spread
    rotations.apply_to_rows(M, belief.flat, j)
    if belief.is_root:
        rotations.apply_to_rows(M, spread[: j + 3], j)
        row = step.work[: len(spread)]
        for i in range(j + 1, j + 3):  # these two rows now reach under the diagonal
            assign(row, 1.0, spread[i])
            fill(spread[i], 0.0)
            absorb(spread, row, row[:0])
        return
    rotations.apply_to_rows(M, spread, j)
    rotations.apply_to_columns(M, spread, j)
    for i in range(j, j + 3):
        spread[i, i] = max(spread[i, i], 0.0)  # rounding, where the true variance is zero
        for k in range(j, i):
            spread[i, k] = spread[k, i]


@kernel
def _turn(step: Update, is_exact: bool) -> int:
    """The shift has been added entry by entry."""
    mean = step.belief.mean
    firsts = step.belief.geometry.rotations
    for k in range(len(firsts)):
        j = firsts[k]
        turn = triple(step.shift, j)
        put(mean, j, rotations.composed(summed(triple(mean, j), -1.0, turn), turn))
        _reframe(step, rotations.jacobian(turn) if is_exact else rotations.undoing(turn), j)
    return OK


@stage
def turn_belief(step: Update) -> int:
    return _turn(step, False)


@stage
def turn_iterate(step: Update) -> int:
    return _turn(step, True)


@kernel
def _recentre(step: FilterStep) -> Vector:
    """Make H the slope in offsets from the belief's mean. Returns H (mean − at.mean)."""
    belief = step.belief
    offset = step.work[: belief.size]
    change = step.work[belief.size : belief.size + len(step.value)]
    minus(belief.geometry, offset, belief.mean, step.at.mean)
    for i in range(len(change)):
        change[i] = dot(step.H[i], offset)
    firsts = belief.geometry.rotations
    for k in range(len(firsts)):
        J = rotations.jacobian(scaled(-1.0, triple(offset, firsts[k])))
        rotations.apply_to_rows(rotations.transposed(J), step.H, firsts[k])
    return change


@kernel
def _move_value(step: FilterStep, change: Vector) -> None:
    """Add `change` to the value, and leave in it the value as it was."""
    for i in range(len(change)):
        before = step.value[i]
        step.value[i] += change[i]
        change[i] = before
    bend(step.map.geometry, step.value, change)


@stage
def recentre_prediction(step: Prediction) -> int:
    """In place of `steps.recentre`."""
    change = _recentre(step)
    firsts = step.map.geometry.rotations
    for k in range(len(firsts)):
        J = rotations.inverse_jacobian(scaled(-1.0, triple(change, firsts[k])))
        rotations.apply_to_columns(J, step.H, firsts[k])
    _move_value(step, change)
    return OK


@stage
def recentre_update(step: Update) -> int:
    """In place of `steps.recentre`. A measured rotation's residual changes by just H·offset."""
    change = _recentre(step)
    firsts = step.map.geometry.rotations
    for k in range(len(firsts)):
        j = firsts[k]
        if not math.isnan(step.y[j]):
            y = triple(step.y, j)
            residual = summed(rotations.between(triple(step.value, j), y), -1.0, triple(change, j))
            put(step.value, j, rotations.composed(y, scaled(-1.0, residual)))
            put(change, j, (0.0, 0.0, 0.0))
    _move_value(step, change)
    return OK
