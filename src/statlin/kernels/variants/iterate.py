"""The iterated update: relinearize about the posterior, and update the prediction again.

Each pass is a Gauss-Newton step on  (x − m)ᵀ P⁻¹ (x − m) + rᵀ N⁻¹ r,  with r = y − h(x), cut
short until that cost falls. Every iterate has the form x = m + P g, so the first term is
g·(x − m) and P is never inverted.
"""

import math

from statlin.backend import Addresses, Fixed, Vector, call, kernel, stage
from statlin.kernels.basics.linalg import (
    Covariance,
    add,
    assign,
    column_dot,
    copy,
    dot,
    fill,
    solve_lower,
    wrap,
)
from statlin.kernels.basics.status import NOT_FINITE, OK, OUT_OF_DOMAIN
from statlin.kernels.kalman.steps import Belief, Update, noise_cov, run_all
from statlin.kernels.kalman.update import assess, solve
from statlin.kernels.maps import spend

HALVINGS = 24


class Iterated(Update):
    """`rule` linearizes about `at`, and `linearize` carries that over to the prediction."""

    iterations: int
    rule: Addresses
    is_statistical: Fixed
    prediction: Belief
    metric: Covariance  # N
    misfit: Vector  # r
    offset: Vector  # x − m
    dual: Vector  # g
    offset_step: Vector
    dual_step: Vector


@kernel
def copy_belief(target: Belief, source: Belief) -> None:
    assign(target.mean, 1.0, source.mean)
    copy(target.spread, source.spread)
    copy(target.flat, source.flat)


@kernel
def _linearize_here(step: Iterated) -> int:
    status = run_all(step.rule, step)
    for j in range(len(step.y)):
        step.misfit[j] = 0.0 if math.isnan(step.y[j]) else step.y[j] - step.value[j]
    wrap(step.misfit, step.map.angles)
    return status


@kernel
def _set_metric(step: Iterated) -> None:
    """N is the noise that the update really used. An exact output gets a stiff penalty."""
    N, a, b = step.metric.cov, step.noise_weight, step.spread_weight
    for j in range(len(N)):
        for i in range(j + 1):
            S = column_dot(step.joint, i, j)
            entry = (a * noise_cov(step, i, j) + b * S) / (1 + b)
            if i == j and step.noise.root[j, j] == 0.0:
                entry += 1e-6 * S
            N[i, j] = N[j, i] = 0.0 if math.isnan(step.y[i] + step.y[j]) else entry
    call(step.metric.factorise, step.metric)


@kernel
def _cost(step: Iterated, share: float) -> float:
    """The cost after that share of the step. `misfit` must be from there, and is used up."""
    total = 0.0
    for j in range(len(step.dual)):
        offset = step.offset[j] + share * step.offset_step[j]
        total += (step.dual[j] + share * step.dual_step[j]) * offset
    solve_lower(step.metric.root, step.misfit)
    return total + dot(step.misfit, step.misfit)


@kernel
def _propose(step: Iterated) -> float:
    """Set the step to the linearized model's minimum, and return the cost there."""
    solve(step)
    assign(step.offset_step, -1.0, step.carried[len(step.y) :])
    add(step.offset_step, -1.0, step.offset)
    assign(step.dual_step, -1.0, step.dual)
    lowest = 0.0
    for j in range(len(step.y)):
        if not math.isnan(step.y[j]):
            add(step.dual_step, step.solved[j], step.H[j])
            lowest += step.solved[j] * step.residual[j]
    return lowest


@kernel
def _search(step: Iterated, cost: float, promised: float) -> tuple[int, float]:
    """The largest share of the step that delivers a quarter of the fall it promises."""
    share = 1.0
    for _ in range(HALVINGS):
        for j in range(len(step.at.mean)):
            step.at.mean[j] = step.belief.mean[j] + step.offset[j] + share * step.offset_step[j]
        status = _linearize_here(step)
        if status not in (OK, NOT_FINITE, OUT_OF_DOMAIN):
            return status, 0.0
        if not status and _cost(step, share) <= cost - 0.25 * share * (2 - share) * promised:
            return OK, share
        share /= 2
    return OK, 0.0


@stage
def update_iterated(step: Iterated) -> int:
    copy_belief(step.prediction, step.belief)
    copy_belief(step.at, step.belief)
    fill(step.offset, 0.0)
    fill(step.dual, 0.0)
    status, promised = run_all(step.prepare, step), 0.0
    for _ in range(step.iterations):
        copy_belief(step.belief, step.prediction)
        status = status or spend(step.map.given, 1000 + len(step.offset) ** 3)
        status = status or _linearize_here(step) or run_all(step.linearize, step) or assess(step)
        if status or step.verdict.weight == 0.0:
            return status
        _set_metric(step)
        lowest = _propose(step)
        cost, share = _cost(step, 0.0), 1.0
        # Sigma points' slope is not quite the cost's, so near the end trust shrinking steps.
        closing_in = step.is_statistical and cost - lowest < min(1.0, 0.6 * promised)
        promised = cost - lowest
        if promised > 1e-9 * (1 + cost) and not closing_in:
            status, share = _search(step, cost, promised)
        add(step.offset, share, step.offset_step)
        add(step.dual, share, step.dual_step)
        assign(step.carried[len(step.y) :], -1.0, step.offset)
        status = status or run_all(step.condition, step)
        copy_belief(step.at, step.belief)
    return status
