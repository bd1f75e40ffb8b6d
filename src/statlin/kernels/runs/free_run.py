"""Running a model with no noise and no feedback, and carrying the slope of that run.

`trace` is ∂x/∂s for the entries x that move, where s is the whole state at the first row.
"""

import math

from statlin.backend import Matrix, stage
from statlin.kernels.basics.linalg import add, assign, copy, fill, square
from statlin.kernels.basics.products import multiply
from statlin.kernels.basics.status import OK
from statlin.kernels.kalman.driver import Run
from statlin.kernels.kalman.steps import FilterStep, Prediction, Update
from statlin.kernels.kalman.tasks import Task


class Tracer(Task):
    """After a step of the dense form. The trace takes the place of P, which a free run ignores."""

    step: FilterStep
    trace: Matrix


@stage
def chain(tracer: Tracer) -> int:
    """HP = H [trace; 0 I], which is the slope of this step's output in s."""
    H = tracer.step.H
    HP = tracer.step.HP
    moving = min(len(tracer.trace), H.shape[1])
    multiply(HP, H[:, :moving], tracer.trace)
    for i in range(len(H)):
        add(HP[i][moving : H.shape[1]], 1.0, H[i][moving:])
    return OK


@stage
def move_trace(tracer: Tracer) -> int:
    """After `chain`, for a prediction."""
    copy(tracer.trace, tracer.step.HP)
    return OK


@stage
def move_mean(step: Prediction) -> int:
    assign(step.belief.mean[: len(step.value)], 1.0, step.value)
    return OK


@stage
def keep_residual(step: Update) -> int:
    assign(step.whitened, 1.0, step.residual)
    return OK


@stage
def write_slopes(run: Run) -> int:
    """One line of the tape for each output of a row; zero where it is missing."""
    first = (run.at - run.tape_start) * run.y.shape[1]
    for k in range(len(run.plan.updates)):
        step = run.plan.updates[k]
        for j in range(len(step.y)):
            line = run.tape[first + step.column + j]
            if math.isnan(step.y[j]):
                fill(line, 0.0)
            else:
                assign(line, 1.0, step.HP[j])
    return OK


@stage
def record_outputs(run: Run) -> int:
    """Store what the first sensor was predicted to read, in place of the state."""
    step = run.plan.updates[0]
    size = run.means.shape[1]
    assign(run.means[run.at], 1.0, step.value)
    square(run.covs[run.at * size : (run.at + 1) * size], step.joint)
    return OK
