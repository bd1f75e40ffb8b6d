"""The dense form. With m outputs a step costs O(m n²), and no n × n transition is formed."""

import math

from statlin.backend import Matrix, kernel, stage
from statlin.kernels.basics.linalg import RESIDUE, add, assign, dot, fill
from statlin.kernels.basics.products import NARROW, add_outer, multiply
from statlin.kernels.basics.status import LOST_DIGITS, NOT_FINITE, NOT_POSITIVE, OK
from statlin.kernels.kalman.steps import FilterStep, Prediction, Update, noise_cov

FEW_DIGITS = 1e-11  # a variance that falls to this share of itself keeps five digits at most


@stage
def project(step: FilterStep) -> int:
    """HP = H P."""
    multiply(step.HP, step.H, step.belief.spread)
    return OK


@kernel
def _output_cov(step: FilterStep, i: int, j: int, spread_scale: float, noise_scale: float) -> float:
    """Entry (i, j) of H P Hᵀ + Omega + noise."""
    return spread_scale * dot(step.H[j], step.HP[i]) + noise_scale * noise_cov(step, i, j)


@stage
def propagate(step: Prediction) -> int:
    """With T = F P:  Pxx = T Fᵀ + Omega + Q,  Pxw = T[:, w],  and Pww only drifts."""
    P = step.belief.spread
    T = step.HP
    moving = len(step.value)
    for i in range(moving):
        for j in range(i + 1):
            P[i, j] = P[j, i] = _output_cov(step, i, j, 1.0, 1.0)
        P[i, i] = max(P[i, i], 0.0)  # rounding, where the true variance is zero
    for j in range(moving, len(P)):
        for i in range(moving):
            P[i, j] = P[j, i] = T[i, j]
    for k in range(len(step.drift)):
        P[step.drifting[k], step.drifting[k]] += step.drift[k] * step.map.given.dt
    assign(step.belief.mean[:moving], 1.0, step.value)
    return OK


@stage
def compare(step: Update) -> int:
    """joint = S½⁻ᵀ [S, H P], which is [S½, W], by Cholesky elimination."""
    joint = step.joint
    outputs = len(step.value)
    for i in range(outputs):
        row = joint[i][i:]
        if math.isnan(step.y[i]):
            fill(row, 0.0)
            continue
        for j in range(i, outputs):
            entry = _output_cov(step, i, j, 1.0 + step.spread_weight, step.noise_weight)
            joint[i, j] = 0.0 if math.isnan(step.y[j]) else entry
        assign(joint[i][outputs:], 1.0, step.HP[i])
        total = row[0]
        for k in range(i):
            add(row, -joint[k, i], joint[k][i:])
        # `floor` bounds the rounding in a factor. A covariance rounds at the square's own size.
        if step.floor[i] > 0.0 and abs(row[0]) <= RESIDUE * (step.floor[i] / step.precision) ** 2:
            fill(row, 0.0)
        elif row[0] > 0.0:
            if row[0] < FEW_DIGITS * total:
                step.map.given.warnings |= LOST_DIGITS
            assign(row, 1.0 / math.sqrt(row[0]), row)
        else:
            return NOT_FINITE if math.isnan(row[0]) else NOT_POSITIVE
    return OK


@kernel
def downdate(P: Matrix, W: Matrix) -> None:
    """P ← P − Wᵀ W, which keeps P exactly symmetric."""
    if len(P) >= NARROW:
        for k in range(len(W)):
            add_outer(P, -1.0, W[k], W[k])
        return
    for i in range(len(P)):  # sums stay in registers
        for j in range(i + 1):
            total = P[i, j]
            for k in range(len(W)):
                total -= W[k, i] * W[k, j]
            P[i, j] = P[j, i] = total


@stage
def condition(step: Update) -> int:
    """P ← P − Wᵀ W."""
    P = step.belief.spread
    outputs = len(step.value)
    W = step.joint[:, outputs:]
    for i in range(len(P)):
        step.prior_variances[i] = P[i, i]
    downdate(P, W)
    for i in range(len(P)):
        before = step.prior_variances[i]
        if P[i, i] >= FEW_DIGITS * before:
            continue
        if P[i, i] < -1e-6 * before:
            return NOT_POSITIVE
        if not step.is_exact:
            step.map.given.warnings |= LOST_DIGITS
        if step.is_exact or P[i, i] < 0.0:
            for j in range(len(P)):
                P[i, j] = P[j, i] = 0.0
    return OK
