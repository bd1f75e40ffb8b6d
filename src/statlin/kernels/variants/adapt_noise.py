"""Tracking noise that changes, by stochastic ascent of the likelihood in log scale."""

import math

from statlin.backend import Matrix, kernel, stage
from statlin.kernels.basics.linalg import add, assign, dot, fill, solve_lower, solve_upper
from statlin.kernels.basics.status import OK
from statlin.kernels.kalman.steps import Prediction, Update, noise_cov
from statlin.kernels.kalman.update import noise_share

R_RATE = 0.02  # a memory of about 50 measurements
Q_RATE = 0.05
LARGEST_NIS = 9.0  # per component: one wild value must not count for much
LIMIT = 1e8  # on any scale, up or down


@kernel
def _plain(step: Update) -> Matrix:
    """[S½, W] before any outlier rule, with solved = S⁻¹ residual for a residual held to size."""
    joint, verdict, w = step.plain if step.weigh else step.joint, step.verdict, step.solved
    shrink = min(1.0, math.sqrt(LARGEST_NIS * verdict.dof / verdict.nis))
    for j in range(len(w)):
        w[j] = 0.0 if math.isnan(step.whitened[j]) else shrink * step.whitened[j]
    solve_upper(joint[:, : len(w)], w)
    return joint


@kernel
def _limited(scale: float) -> float:
    return min(max(scale, 1 / LIMIT), LIMIT)


@stage
def adapt_R(step: Update) -> int:
    """Move each output's variance toward the share of the innovation that it was found to hold."""
    if step.verdict.dof == 0 or step.verdict.resolved:
        return OK
    joint = _plain(step)
    for i in range(len(step.y)):
        found, share = noise_share(step, joint, i)
        if share > 0.0:
            ratio = min(max(found / share, -LARGEST_NIS), LARGEST_NIS)
            step.scales[i] = _limited(step.scales[i] * (1 + R_RATE * (ratio - 1)))
    return OK


@stage
def carry_sensitivity(step: Prediction) -> int:
    """ψ ← F ψ."""
    moved = step.work[: len(step.value)]
    for i in range(len(moved)):
        moved[i] = dot(step.H[i], step.sensitivity)
    assign(step.sensitivity[: len(moved)], 1.0, moved)
    return OK


@stage
def adapt_Q(step: Update) -> int:
    """Scale Q by the evidence that P is too small: innovations too large, or persistent.

    With ψ = ∂mean/∂log P, c = H ψ, w = S⁻¹ residual, N = R + Omega and M = S − N:

        score = wᵀ c + ½ (wᵀ M w − tr S⁻¹M)          ψ ← ψ + K (N w − c)
    """
    verdict, psi, w, outputs = step.verdict, step.sensitivity, step.solved, len(step.y)
    if verdict.dof == 0 or verdict.resolved:
        return OK
    joint = _plain(step)
    score, information = 0.5 * (min(verdict.nis, LARGEST_NIS * verdict.dof) - verdict.dof), 0.0
    for i in range(outputs):
        found, share = noise_share(step, joint, i)
        score -= 0.5 * (found - share)
        information += 0.5 * (1 - share) ** 2 if joint[i, i] != 0.0 else 0.0
    c, pull = step.work[:outputs], step.carried[:outputs]
    fill(pull, 0.0)
    for i in range(outputs):
        c[i] = 0.0 if math.isnan(step.y[i]) else dot(step.H[i], psi)
        for j in range(outputs):
            pull[i] += noise_cov(step, i, j) * w[j]
    score += dot(w, c)
    add(pull, -1.0, c)
    solve_lower(joint[:, :outputs], c)
    solve_lower(joint[:, :outputs], pull)
    for i in range(outputs):
        add(psi, pull[i], joint[i][outputs:])
    information += dot(c, c)
    usual = step.Q_information[0] or information
    step.Q_information[0] = usual = usual + 0.05 * (information - usual)
    if usual > 0.0:
        change = Q_RATE * min(max(score / math.sqrt(usual), -6.0), 6.0)
        fill(step.Q_scales, _limited(step.Q_scales[0] * math.exp(change)))
    return OK
