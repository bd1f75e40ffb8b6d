"""Outlier rules. Each reads the verdict, and may reject or compare again with more noise."""

import math

from statlin.backend import kernel, stage
from statlin.kernels.basics.linalg import copy
from statlin.kernels.basics.status import LOCKED_OUT, OK
from statlin.kernels.kalman.steps import Update, run_all
from statlin.kernels.kalman.update import noise_share, solve

MANY_REJECTIONS = 10
VARIATIONAL_STEPS = 5


@kernel
def _compare_again(step: Update, noise_weight: float, spread_weight: float) -> int:
    """What is reported about the measurement stays that of the plain comparison."""
    verdict, whitened = step.verdict, step.whitened
    nis, loglik = verdict.nis, verdict.loglik
    step.noise_weight, step.spread_weight, step.whitened = noise_weight, spread_weight, step.work
    status = run_all(step.compare, step)
    verdict.nis, verdict.loglik, verdict.weight = nis, loglik, 1.0 / noise_weight
    step.whitened = whitened
    return status


@stage
def gate(step: Update) -> int:
    copy(step.plain, step.joint)
    if step.verdict.nis <= step.thresholds[step.verdict.dof]:
        step.rejections[0] = 0
        return OK
    step.verdict.weight = 0.0
    step.rejections[0] += 1
    if step.rejections[0] == MANY_REJECTIONS:
        step.map.given.warnings |= LOCKED_OUT
    return OK


@stage
def huber(step: Update) -> int:
    """S ← c S with c = distance/threshold, which is an update with noise c R + (c − 1) H P Hᵀ."""
    copy(step.plain, step.joint)
    c = math.sqrt(step.verdict.nis / step.thresholds[step.verdict.dof])
    return _compare_again(step, c, c - 1.0) if c > 1.0 else OK


@stage
def student(step: Update) -> int:
    """Variational Bayes: R ← a R with a = (ν + E[rᵀ R⁻¹ r])/(ν + p), r the posterior residual.

    With w = S⁻¹ residual, that expectation is a (a wᵀ R w + p − a tr(S⁻¹ R)): R is not inverted.
    """
    copy(step.plain, step.joint)
    p = step.verdict.dof
    nu = step.thresholds[p]
    for _ in range(VARIATIONAL_STEPS):
        a, excess = step.noise_weight, 0.0
        solve(step)
        for i in range(len(step.y)):
            found, share = noise_share(step, step.joint, i)
            excess += found - share
        status = _compare_again(step, (nu + a * max(p + a * excess, 0.0)) / (nu + p), 0.0)
        if status:
            return status
    return OK
