"""The iterated update: relinearize about the posterior, and update the prediction again.

Each pass is a Gauss-Newton step on  (x − m)ᵀ P⁻¹ (x − m) + rᵀ N⁻¹ r,  with r = y − h(x), cut
short until that cost falls. Every iterate has the form x = m + P g, so the first term is
g·(x − m) and P is never inverted.
"""

import math

from statlin.backend import OPTIONAL, Fixed, Struct, Vector, call, kernel, stage
from statlin.kernels.basics.geometry import bend, straighten
from statlin.kernels.basics.linalg import (
    Covariance,
    add,
    assign,
    column_dot,
    dot,
    fill,
    solve_lower,
)
from statlin.kernels.basics.status import NOT_FINITE, OK, OUT_OF_DOMAIN
from statlin.kernels.kalman.belief import Belief, copy_belief
from statlin.kernels.kalman.steps import Update, noise_cov
from statlin.kernels.kalman.tasks import run_all
from statlin.kernels.kalman.update import assess, solve
from statlin.kernels.maps import spend

HALVINGS = 24


class Iteration(Struct):
    """What the passes of one update hand on to each other."""

    passes: int
    is_statistical: Fixed  # whether the rule is any other than Taylor's
    prediction: Belief
    metric: Covariance  # N
    misfit: Vector  # r
    solved: Vector  # S⁻¹ residual
    offset: Vector  # x − m
    dual: Vector  # g
    offset_step: Vector
    dual_step: Vector


class IteratedUpdate(Update):
    """Its `at` is the latest iterate."""

    iteration: Iteration = OPTIONAL  # an `OpeningUpdate` may do without


@kernel
def _linearize_here(step: IteratedUpdate) -> int:
    status = run_all(step.linearize, step)
    misfit = step.iteration.misfit
    for j in range(len(step.y)):
        misfit[j] = 0.0 if math.isnan(step.y[j]) else step.y[j] - step.value[j]
    straighten(step.map.geometry, misfit, step.value)
    return status


@kernel
def _set_metric(step: IteratedUpdate) -> None:
    """N is the noise that the update really used. An exact output gets a stiff penalty."""
    metric = step.iteration.metric
    N = metric.cov
    a = step.noise_weight
    b = step.spread_weight
    for j in range(len(N)):
        for i in range(j + 1):
            S = column_dot(step.joint, i, j)
            entry = (a * noise_cov(step, i, j) + b * S) / (1 + b)
            if i == j and step.noise.root[j, j] == 0.0:
                entry += 1e-6 * S
            N[i, j] = N[j, i] = 0.0 if math.isnan(step.y[i] + step.y[j]) else entry
    call(metric.factorise, metric)


@kernel
def _cost(iteration: Iteration, share: float) -> float:
    """The cost after that share of the step. `misfit` must be from there, and is used up."""
    total = 0.0
    for j in range(len(iteration.dual)):
        offset = iteration.offset[j] + share * iteration.offset_step[j]
        total += (iteration.dual[j] + share * iteration.dual_step[j]) * offset
    solve_lower(iteration.metric.root, iteration.misfit)
    return total + dot(iteration.misfit, iteration.misfit)


@kernel
def _propose(step: IteratedUpdate) -> float:
    """Set the step to the linearized model's minimum, and return the cost there."""
    iteration = step.iteration
    solve(step, iteration.solved)
    assign(iteration.offset_step, 1.0, step.shift)
    add(iteration.offset_step, -1.0, iteration.offset)
    assign(iteration.dual_step, -1.0, iteration.dual)
    lowest = 0.0
    for j in range(len(step.y)):
        if not math.isnan(step.y[j]):
            add(iteration.dual_step, iteration.solved[j], step.H[j])
            lowest += iteration.solved[j] * step.residual[j]
    return lowest


@kernel
def _search(step: IteratedUpdate, cost: float, promised: float) -> tuple[int, float]:
    """The largest share of the step that delivers a quarter of the fall it promises."""
    iteration = step.iteration
    share = 1.0
    for _ in range(HALVINGS):
        for j in range(len(step.at.mean)):
            reached = step.belief.mean[j] + iteration.offset[j]
            step.at.mean[j] = reached + share * iteration.offset_step[j]
        bend(step.belief.geometry, step.at.mean, step.belief.mean)
        status = _linearize_here(step)
        if status not in (OK, NOT_FINITE, OUT_OF_DOMAIN):
            return status, 0.0
        if not status and _cost(iteration, share) <= cost - 0.25 * share * (2 - share) * promised:
            return OK, share
        share /= 2
    return OK, 0.0


@stage
def update_iterated(step: IteratedUpdate) -> int:
    """The whole update, in place of `update.update_once`."""
    iteration = step.iteration
    copy_belief(iteration.prediction, step.belief)
    copy_belief(step.at, step.belief)
    fill(iteration.offset, 0.0)
    fill(iteration.dual, 0.0)
    status = run_all(step.prepare, step)
    promised = 0.0
    for _ in range(iteration.passes):
        copy_belief(step.belief, iteration.prediction)
        status = status or spend(step.map.given, 1000 + len(iteration.offset) ** 3)
        status = status or _linearize_here(step) or run_all(step.project, step) or assess(step)
        if status or step.verdict.weight == 0.0:
            return status
        _set_metric(step)
        lowest = _propose(step)
        cost = _cost(iteration, 0.0)
        # Sigma points' slope is not quite the cost's, so near the end trust shrinking steps.
        closing_in = iteration.is_statistical and cost - lowest < min(1.0, 0.6 * promised)
        promised = cost - lowest
        share = 1.0
        if promised > 1e-9 * (1 + cost) and not closing_in:
            status, share = _search(step, cost, promised)
        add(iteration.offset, share, iteration.offset_step)
        add(iteration.dual, share, iteration.dual_step)
        assign(step.shift, 1.0, iteration.offset)
        status = status or run_all(step.condition, step)
        copy_belief(step.at, step.belief)
    return status
