"""Outlier rules. Each reads the verdict, and may reject or compare again with more noise."""

import math

from statlin.backend import Vector, kernel, stage
from statlin.kernels.basics.linalg import assign, copy
from statlin.kernels.basics.status import LOCKED_OUT, OK
from statlin.kernels.kalman.steps import Update
from statlin.kernels.kalman.tasks import Task, run_all
from statlin.kernels.kalman.update import noise_share, solve

MANY_REJECTIONS = 10
VARIATIONAL_STEPS = 5


class Weigher(Task):
    """One sensor's outlier rule."""

    step: Update
    thresholds: Vector  # by degrees of freedom
    rejections: Vector  # one entry: how many in a row
    solved: Vector  # S⁻¹ residual
    plain_whitened: Vector


@kernel
def _compare_again(rule: Weigher, noise_weight: float, spread_weight: float) -> int:
    """What is reported about the measurement stays that of the plain comparison."""
    step = rule.step
    verdict = step.verdict
    nis = verdict.nis
    loglik = verdict.loglik
    assign(rule.plain_whitened, 1.0, step.whitened)
    step.noise_weight = noise_weight
    step.spread_weight = spread_weight
    status = run_all(step.compare, step)
    verdict.nis = nis
    verdict.loglik = loglik
    verdict.weight = 1.0 / noise_weight
    assign(step.whitened, 1.0, rule.plain_whitened)
    return status


@stage
def gate(rule: Weigher) -> int:
    """Reject a measurement whose NIS is past the threshold."""
    step = rule.step
    copy(step.plain, step.joint)
    if step.verdict.nis <= rule.thresholds[step.verdict.dof]:
        rule.rejections[0] = 0
        return OK
    step.verdict.weight = 0.0
    rule.rejections[0] += 1
    if rule.rejections[0] == MANY_REJECTIONS:
        step.map.given.warnings |= LOCKED_OUT
    return OK


@stage
def huber(rule: Weigher) -> int:
    """S ← c S with c = distance/threshold, which is an update with noise c R + (c − 1) H P Hᵀ."""
    step = rule.step
    copy(step.plain, step.joint)
    c = math.sqrt(step.verdict.nis / rule.thresholds[step.verdict.dof])
    return _compare_again(rule, c, c - 1.0) if c > 1.0 else OK


@stage
def student(rule: Weigher) -> int:
    """Variational Bayes: R ← a R with a = (ν + E[rᵀ R⁻¹ r])/(ν + p), r the posterior residual.

    With w = S⁻¹ residual, that expectation is a (a wᵀ R w + p − a tr(S⁻¹ R)): R is not inverted.
    """
    step = rule.step
    copy(step.plain, step.joint)
    p = step.verdict.dof
    nu = rule.thresholds[p]
    for _ in range(VARIATIONAL_STEPS):
        a = step.noise_weight
        solve(step, rule.solved)
        excess = 0.0
        for i in range(len(step.y)):
            found, share = noise_share(step, step.joint, rule.solved, i)
            excess += found - share
        status = _compare_again(rule, (nu + a * max(p + a * excess, 0.0)) / (nu + p), 0.0)
        if status:
            return status
    return OK
