"""Tracking noise that changes, by stochastic ascent of the likelihood in log scale."""

import math

from statlin.backend import Matrix, Vector, kernel, stage
from statlin.kernels.basics.linalg import add, assign, dot, fill, solve_lower, solve_upper
from statlin.kernels.basics.status import OK
from statlin.kernels.kalman.steps import Prediction, Update, noise_cov
from statlin.kernels.kalman.tasks import Task
from statlin.kernels.kalman.update import noise_share

R_RATE = 0.02  # a memory of about 50 measurements
Q_RATE = 0.05
LARGEST_NIS = 9.0  # per component: one wild value must not count for much
LIMIT = 1e8  # on any scale, up or down


class NoiseAdapter(Task):
    """After one sensor's update: adapts the factors on the variances of its R, or of Q."""

    step: Update
    scales: Vector
    solved: Vector  # S⁻¹ residual


class QAdapter(NoiseAdapter):
    sensitivity: Vector  # ψ, of the mean to the size of P
    information: Vector  # one entry: the usual variance of this sensor's score
    pull: Vector


class SensitivityCarrier(Task):
    """After a prediction: moves ψ on with the mean."""

    step: Prediction
    sensitivity: Vector


@kernel
def _solve_plainly(step: Update, w: Vector) -> Matrix:
    """[S½, W] before any outlier rule, with w = S⁻¹ residual for a residual held to size."""
    joint = step.plain if len(step.plain) else step.joint
    shrink = min(1.0, math.sqrt(LARGEST_NIS * step.verdict.dof / step.verdict.nis))
    for j in range(len(w)):
        w[j] = 0.0 if math.isnan(step.whitened[j]) else shrink * step.whitened[j]
    solve_upper(joint[:, : len(w)], w)
    return joint


@kernel
def _limited(scale: float) -> float:
    return min(max(scale, 1 / LIMIT), LIMIT)


@stage
def adapt_R(adapter: NoiseAdapter) -> int:
    """Move each output's variance toward the share of the innovation that it was found to hold."""
    step = adapter.step
    if step.verdict.dof == 0 or step.verdict.resolved:
        return OK
    joint = _solve_plainly(step, adapter.solved)
    for i in range(len(step.y)):
        found, share = noise_share(step, joint, adapter.solved, i)
        if share > 0.0:
            ratio = min(max(found / share, -LARGEST_NIS), LARGEST_NIS)
            adapter.scales[i] = _limited(adapter.scales[i] * (1 + R_RATE * (ratio - 1)))
    return OK


@stage
def carry_sensitivity(carrier: SensitivityCarrier) -> int:
    """ψ ← F ψ."""
    step = carrier.step
    moved = step.work[: len(step.value)]
    for i in range(len(moved)):
        moved[i] = dot(step.H[i], carrier.sensitivity)
    assign(carrier.sensitivity[: len(moved)], 1.0, moved)
    return OK


@stage
def adapt_Q(adapter: QAdapter) -> int:
    """Scale Q by the evidence that P is too small: innovations too large, or persistent.

    With ψ = ∂mean/∂log P, c = H ψ, w = S⁻¹ residual, N = R + Omega and M = S − N:

        score = wᵀ c + ½ (wᵀ M w − tr S⁻¹M)          ψ ← ψ + K (N w − c)
    """
    step = adapter.step
    verdict = step.verdict
    if verdict.dof == 0 or verdict.resolved:
        return OK
    outputs = len(step.y)
    psi = adapter.sensitivity
    w = adapter.solved
    joint = _solve_plainly(step, w)

    score = 0.5 * (min(verdict.nis, LARGEST_NIS * verdict.dof) - verdict.dof)
    information = 0.0
    for i in range(outputs):
        found, share = noise_share(step, joint, w, i)
        score -= 0.5 * (found - share)
        information += 0.5 * (1 - share) ** 2 if joint[i, i] != 0.0 else 0.0

    c = step.work[:outputs]
    pull = adapter.pull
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

    usual = adapter.information[0] or information
    usual += 0.05 * (information - usual)
    adapter.information[0] = usual
    if usual > 0.0:
        change = Q_RATE * min(max(score / math.sqrt(usual), -6.0), 6.0)
        fill(adapter.scales, _limited(adapter.scales[0] * math.exp(change)))
    return OK
