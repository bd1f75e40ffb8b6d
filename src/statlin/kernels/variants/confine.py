"""Keeping a Gaussian belief's mean within bounds. Its covariance is left as it is.

To condition on a bound would count it as a new measurement at every step, until a state that rests
there had no variance left with which to leave.
"""

from statlin.backend import kernel, stage
from statlin.kernels.basics.bounds import Box, Projection, clip, is_outside, project
from statlin.kernels.basics.linalg import add, assign, fill
from statlin.kernels.basics.status import OK
from statlin.kernels.kalman.belief import Belief, copy_belief, variance
from statlin.kernels.kalman.driver import Run
from statlin.kernels.kalman.tasks import Task, run_all, run_tasks
from statlin.kernels.kalman.update import assess
from statlin.kernels.maps import spend
from statlin.kernels.variants.iterate import IteratedUpdate

VAST = 1e8  # a flat source's variance, as a multiple of the others'


class Clipper(Task):
    """After a prediction. Meeting a stop says nothing about the other states."""

    belief: Belief
    box: Box


class Projector(Task):
    """After an update. The projection's point is the mean, less any entries that are held."""

    belief: Belief
    projection: Projection


class Refiner(Projector):
    """After an iterated update."""

    step: IteratedUpdate


@stage
def clip_mean(task: Clipper) -> int:
    clip(task.box, task.belief.mean)
    return OK


@stage
def clip_draw(run: Run) -> int:
    """After `simulate.draw_state`. A simulation's only task is to clip."""
    status = run_tasks(run.plan.prediction.after)
    assign(run.means[run.at], 1.0, run.plan.belief.mean)
    return status


@kernel
def _project(belief: Belief, p: Projection) -> None:
    entries = p.box.entries
    vast = VAST
    for i in range(len(entries)):
        vast = max(vast, VAST * variance(belief, entries[i]))
    for i in range(len(entries)):
        j = entries[i]
        row = p.rows[i]
        if belief.is_root:
            fill(row, 0.0)
            for k in range(j + 1):
                add(row, belief.spread[k, j], belief.spread[k])
        else:
            assign(row, 1.0, belief.spread[j])
        for k in range(len(belief.flat)):
            add(row, vast * belief.flat[k, j], belief.flat[k])
    project(p, belief.geometry)


@stage
def project_mean(task: Projector) -> int:
    if is_outside(task.projection.box, task.belief.mean):
        _project(task.belief, task.projection)
    return OK


@stage
def refine(task: Refiner) -> int:
    """The passes knew of no bound. Take more, each linearized about the last one's projection."""
    step = task.step
    belief = task.belief
    for _ in range(step.iteration.passes):
        if not is_outside(task.projection.box, belief.mean):
            return OK
        _project(belief, task.projection)
        copy_belief(step.at, belief)
        copy_belief(belief, step.iteration.prediction)
        status = spend(step.map.given, 1000 + len(belief.mean) ** 3)
        status = status or run_all(step.linearize, step) or run_all(step.project, step)
        status = status or assess(step)
        if status or step.verdict.weight == 0.0:
            return status
        status = run_all(step.condition, step)
        if status:
            return status
    _project(belief, task.projection)
    return OK
