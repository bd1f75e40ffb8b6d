"""A filter whose covariance has stopped changing need only move its mean.

When a row leaves the covariance within rounding of where it found it, the old one is put back.
The same kind of row would then give the same gain and the same verdict for ever, so skipping that
work changes no bit, and it cannot matter where a record is cut into pieces.
"""

import math

from statlin.backend import Matrix, Vector, kernel
from statlin.kernels.basics.linalg import assign
from statlin.kernels.basics.status import MISSING_INPUT, OK
from statlin.kernels.kalman.belief import Belief
from statlin.kernels.kalman.steps import Prediction, Update, lacks_inputs
from statlin.kernels.kalman.tasks import run_all
from statlin.kernels.kalman.update import apply_shift, find_residual, whiten_residual

ROUNDING = 2e-15  # times √n


@kernel
def is_within_rounding(belief: Belief, before: Matrix) -> bool:
    """Each entry is judged by its own scale, and in a factor by its pivot, however small."""
    now = belief.spread
    tolerance = ROUNDING**2 * len(before)
    for i in range(len(before)):
        for j in range(i, len(before)):
            scale = now[i, j] ** 2 + now[j, j] ** 2 if belief.is_root else now[i, i] * now[j, j]
            change = now[i, j] - before[i, j]
            if change != 0.0 and not 0.0 < change * change <= tolerance * scale < math.inf:
                return False
    return True


@kernel
def miss_the_same(y: Vector, other: Vector) -> bool:
    for j in range(len(y)):
        if math.isnan(y[j]) != math.isnan(other[j]):
            return False
    return True


@kernel
def coast_prediction(step: Prediction) -> int:
    """A prediction of the mean alone."""
    if lacks_inputs(step):
        return MISSING_INPUT
    status = run_all(step.linearize, step)
    if status:
        return status
    assign(step.belief.mean[: len(step.value)], 1.0, step.value)
    return OK


@kernel
def coast_update(step: Update) -> int:
    """An update of the mean alone, by the [S½, W] that the last whole update left."""
    if lacks_inputs(step):
        return MISSING_INPUT
    return (
        run_all(step.linearize, step)
        or find_residual(step)
        or whiten_residual(step)
        or apply_shift(step)
    )
