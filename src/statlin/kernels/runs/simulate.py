"""Simulation: the filter's own steps, with the belief collapsed to a draw after each.

`means` and `y` come in holding standard normal numbers, and go out holding the draws.
"""

from statlin.backend import stage
from statlin.kernels.basics.geometry import bend, normalise
from statlin.kernels.basics.linalg import add, assign, clear
from statlin.kernels.basics.status import OK
from statlin.kernels.kalman.belief import check
from statlin.kernels.kalman.driver import Run
from statlin.kernels.kalman.steps import Update


@stage
def draw_state(run: Run) -> int:
    belief = run.plan.belief
    row = run.means[run.at]
    centre = run.plan.prediction.work[: len(row)]
    assign(centre, 1.0, belief.mean)
    for i in range(len(row)):
        add(belief.mean, row[i], belief.spread[i])
    bend(belief.geometry, belief.mean, centre)
    clear(belief.spread)
    status = check(belief)
    assign(row, 1.0, belief.mean)
    return status


@stage
def draw_measurement(step: Update) -> int:
    centre = step.work[: len(step.y)]
    assign(centre, 1.0, step.value)
    for i in range(len(step.y)):
        add(step.value, step.y[i], step.joint[i])
    assign(step.y, 1.0, step.value)
    bend(step.map.geometry, step.y, centre)
    normalise(step.map.geometry, step.y)
    return OK
