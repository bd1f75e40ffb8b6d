"""How an update treats the unknowns: reopening them after a change, or holding them still."""

import math

from statlin.backend import Fixed, Vector, kernel, stage
from statlin.kernels.basics.linalg import absorb, add, assign, fill
from statlin.kernels.basics.status import OK
from statlin.kernels.kalman.belief import Belief
from statlin.kernels.kalman.steps import Update
from statlin.kernels.kalman.tasks import Task
from statlin.kernels.variants.adapt_noise import LARGEST_NIS

USUAL = 2.0  # a squared innovation above this is evidence of a change, and below it, against
LEAN = 0.75  # and likewise one of the same sign as those before it
FURTHEST = 5.5  # in that sum. Two such innovations raise the alarm, and one outlier does not.
# The thresholds of the two sums. The log of the outputs' number keeps false alarms as rare.
SIZE_ALARM = 20.0
SIZE_PER_LOG = 2.5
SIGN_ALARM = 8.0
SIGN_PER_LOG = 0.7


class ChangeWatcher(Task):
    """After one sensor's update: looks for a change in the plant.

    An alarm leaves each output's first sum at minus `calm`. Rows that fit pay that off, and until
    they have, another alarm only renews it: a misfit that relearning does not cure is no change.
    """

    step: Update
    evidence: Vector  # two sums for each output of all the sensors
    changed_at: Vector  # one entry
    reopening: Vector  # the variances that a change adds
    calm: float


class Holder(Task):
    """Amends one sensor's update, so that the entries from `first_held` on learn nothing."""

    step: Update
    first_held: Fixed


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
def watch(watcher: ChangeWatcher) -> int:
    """Cumulative sums that see innovations grow, or keep one sign. Each output has its own."""
    step = watcher.step
    evidence = watcher.evidence
    is_alarm = False
    is_waiting = False
    more = math.log(len(evidence) / 2)
    for j in range(len(step.y)):
        if not math.isnan(step.whitened[j]):
            e = min(max(step.whitened[j], -FURTHEST), FURTHEST)
            sums = evidence[2 * (step.column + j) :]
            excess = min(e * e, LARGEST_NIS) - USUAL
            if sums[0] < 0.0:
                is_waiting = True
                sums[0] = min(0.0, max(sums[0] - excess, -watcher.calm))
            else:
                sums[0] = max(0.0, sums[0] + excess)
            sums[1] = math.copysign(max(0.0, abs(sums[1] + e) - LEAN), sums[1] + e)
            is_alarm = is_alarm or sums[0] > SIZE_ALARM + SIZE_PER_LOG * more
            is_alarm = is_alarm or abs(sums[1]) > SIGN_ALARM + SIGN_PER_LOG * more
    if not is_alarm:
        return OK
    fill(evidence, 0.0)
    for j in range(0, len(evidence), 2):
        evidence[j] -= watcher.calm
    if is_waiting:
        return OK
    watcher.changed_at[0] = step.map.given.t
    source = step.work[: len(step.belief.mean)]
    for j in range(len(watcher.reopening)):
        fill(source, 0.0)
        source[j] = math.sqrt(watcher.reopening[j])
        _widen(step.belief, source)
    return OK


@stage
def hold(holder: Holder) -> int:
    """Schmidt's update: give back what the unknowns have just learned, but not their covariance
    with the states. It follows the conditioning of the covariance, and precedes that of the mean.
    """
    step = holder.step
    outputs = len(step.y)
    source = step.work[: len(step.belief.mean)]
    fill(step.shift[holder.first_held :], 0.0)
    for j in range(outputs):
        assign(source, 1.0, step.joint[j][outputs:])
        fill(source[: holder.first_held], 0.0)
        _widen(step.belief, source)
    return OK
