"""The measurement update, as far as it is the same in both forms."""

import math

from statlin.backend import Matrix, call, kernel, stage
from statlin.kernels.basics.linalg import add, dot, fill, solve_lower, solve_upper, wrap
from statlin.kernels.basics.status import CONTRADICTION, INFINITE_DATA, NOT_FINITE, OK
from statlin.kernels.kalman.steps import Update, noise_cov, run_all, variance

LOG_2PI = math.log(2 * math.pi)


@stage
def find_floor(step: Update) -> int:
    """For each output measured with no noise: how large its spread can be from rounding alone."""
    belief, H = step.belief, step.H
    step.is_exact = 0
    for i in range(len(step.value)):
        step.floor[i] = 0.0
        if step.noise.root[i, i] != 0.0 or math.isnan(step.y[i]):
            continue
        for j in range(0 if step.is_exact else len(step.before)):
            step.before[j] = variance(belief, j)
        step.is_exact = 1
        terms = math.sqrt(step.noise.cov[i, i])
        for j in range(H.shape[1]):
            terms += abs(H[i, j]) * math.sqrt(step.before[j])
        step.floor[i] = step.precision * terms + 1e-300
    return OK


@stage
def subtract(step: Update) -> int:
    """residual = y − value."""
    residual, y = step.residual, step.y
    for j in range(len(y)):
        residual[j] = y[j] - step.value[j]
        if not (math.isnan(y[j]) or math.isfinite(residual[j])):
            return INFINITE_DATA if math.isinf(y[j]) else NOT_FINITE
    wrap(residual, step.map.angles)
    fill(step.carried, 0.0)
    for j in range(len(y)):
        step.carried[j] = 0.0 if math.isnan(y[j]) else residual[j]
    step.verdict.resolved = 0
    step.verdict.loglik = 0.0
    return OK


@kernel
def _contradicts(step: Update, j: int) -> bool:
    """Whether what is left of an output with no variance is more than rounding."""
    terms = abs(step.y[j]) + abs(step.value[j]) + step.floor[j] / step.precision
    for k in range(step.H.shape[1]):
        terms += abs(step.H[j, k] * step.belief.mean[k])
    return bool(abs(step.carried[j]) > 1e-6 * terms)


@stage
def whiten(step: Update) -> int:
    """e = S½⁻ᵀ residual. The mean is to move by Wᵀ e, and log N(residual; 0, S) follows."""
    joint, carried, verdict = step.joint, step.carried, step.verdict
    dof, nis, log_det, det = 0, 0.0, 0.0, 1.0
    for j in range(len(step.y)):
        if joint[j, j] == 0.0:
            step.whitened[j] = math.nan
            if carried[j] != 0.0 and _contradicts(step, j):
                return CONTRADICTION
            continue
        step.whitened[j] = e = carried[j] * (1.0 / joint[j, j])  # the division need not wait
        add(carried[j + 1 :], -e, joint[j][j + 1 :])
        dof += 1
        nis += e * e
        det *= joint[j, j]
        if not 1e-100 < det < 1e100:  # logarithms are slow, so take as few as range allows
            log_det, det = log_det + math.log(det), 1.0
    verdict.dof, verdict.nis = dof, nis
    if det != step.last_det:
        step.last_det, step.last_log = det, math.log(det)
    verdict.loglik -= 0.5 * (dof * LOG_2PI + nis) + log_det + step.last_log
    return OK if nis < math.inf else NOT_FINITE


@stage
def shift_mean(step: Update) -> int:
    """An exact measurement of zero must leave zero: later there is no scale to judge it by."""
    mean, shift = step.belief.mean, step.carried[len(step.y) :]
    add(mean, -1.0, shift)
    for j in range(len(step.before) if step.is_exact else 0):
        if abs(mean[j]) <= step.precision * (abs(shift[j]) + math.sqrt(step.before[j])):
            mean[j] = 0.0
    return OK


@kernel
def solve(step: Update) -> None:
    """solved = S⁻¹ residual, for the S that the update uses."""
    w, joint = step.solved, step.joint
    for j in range(len(w)):
        w[j] = step.carried[j] / joint[j, j] if joint[j, j] != 0.0 else 0.0
    solve_upper(joint[:, : len(w)], w)
    for k in range(step.verdict.resolved - 1, -1, -1):
        j = int(step.pivot_outputs[k])
        w[j] = -dot(w, step.pivots[k])


@kernel
def noise_share(step: Update, root: Matrix, i: int) -> tuple[float, float]:
    """Output i's terms of wᵀ N w and of tr(S⁻¹ N), with w = `solved` and N = R + Omega."""
    column = step.work[: len(step.y)]
    for j in range(len(column)):
        column[j] = noise_cov(step, i, j)
    found = step.solved[i] * dot(column, step.solved)
    solve_lower(root[:, : len(column)], column)
    solve_upper(root[:, : len(column)], column)
    return found, column[i]


@kernel
def assess(step: Update) -> int:
    """Compare a linearized measurement with its prediction, and weigh it."""
    step.noise_weight, step.spread_weight, step.verdict.weight = 1.0, 0.0, 1.0
    status = run_all(step.compare, step)
    if step.weigh and step.verdict.dof:
        status = status or call(step.weigh, step)
    return status


@stage
def update_once(step: Update) -> int:
    status = run_all(step.prepare, step) or run_all(step.linearize, step) or assess(step)
    if status or step.verdict.weight == 0.0:
        return status
    return run_all(step.condition, step)
