"""How an update treats the unknowns: reopening them after a change, or holding them still."""

import math

from statlin.backend import Vector, kernel, stage
from statlin.kernels.adapt import LARGEST_NIS
from statlin.kernels.linalg import absorb, add, assign, fill
from statlin.kernels.status import OK
from statlin.kernels.steps import Belief, Update

USUAL = 2.0  # a squared innovation above this is evidence of a change, and below it, against
ALARM = 20.0
PER_OUTPUTS = 2.5  # times the log of their number, which keeps false alarms as rare as for one


@kernel
def _widen(belief: Belief, source: Vector) -> None:
    """P += sourceᵀ source, which uses up `source`."""
    if belief.is_root:
        absorb(belief.spread, source, source[:0])
        return
    for i in range(len(source)):
        if source[i] != 0.0:
            add(belief.spread[i], source[i], source)


@stage
def watch(step: Update) -> int:
    """Page's cumulative sum of squared innovations. One for each output, so none is diluted."""
    evidence, is_alarm = step.evidence, False
    alarm = ALARM + PER_OUTPUTS * math.log(len(evidence))
    for j in range(len(step.y)):
        if not math.isnan(step.whitened[j]):
            surprise = min(step.whitened[j] ** 2, LARGEST_NIS) - USUAL
            evidence[step.column + j] = max(0.0, evidence[step.column + j] + surprise)
            is_alarm = is_alarm or evidence[step.column + j] > alarm
    if not is_alarm:
        return OK
    fill(evidence, 0.0)
    step.changed_at[0] = step.map.given.t
    source = step.work[: len(step.belief.mean)]
    for j in range(len(step.reopening)):
        fill(source, 0.0)
        source[j] = math.sqrt(step.reopening[j])
        _widen(step.belief, source)
    return OK


@stage
def hold(step: Update) -> int:
    """Schmidt's update: give back what the unknowns have just learned, but not their covariance
    with the states. It follows the conditioning of the covariance, and precedes that of the mean.
    """
    outputs, source = len(step.y), step.work[: len(step.belief.mean)]
    fill(step.carried[outputs + step.first_held :], 0.0)
    for j in range(outputs):
        assign(source, 1.0, step.joint[j][outputs:])
        fill(source[: step.first_held], 0.0)
        _widen(step.belief, source)
    return OK
