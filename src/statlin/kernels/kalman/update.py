"""The measurement update, as far as it is the same in both forms."""

import math

from statlin.backend import Matrix, Vector, kernel, stage
from statlin.kernels.basics.geometry import splits_a_rotation, straighten
from statlin.kernels.basics.linalg import add, dot, fill, solve_lower, solve_upper
from statlin.kernels.basics.status import (
    CONTRADICTION,
    INFINITE_DATA,
    NOT_FINITE,
    OK,
    PART_OF_A_ROTATION,
)
from statlin.kernels.kalman.belief import variance
from statlin.kernels.kalman.steps import Update, noise_cov
from statlin.kernels.kalman.tasks import run_all, run_tasks

LOG_2PI = math.log(2 * math.pi)


@kernel
def assess(step: Update) -> int:
    """Compare a linearized measurement with its prediction, and weigh it."""
    step.noise_weight = 1.0
    step.spread_weight = 0.0
    step.verdict.weight = 1.0
    status = run_all(step.compare, step)
    if status or step.verdict.dof == 0:
        return status
    return run_tasks(step.weigh)


@stage
def update_once(step: Update) -> int:
    """The whole update."""
    status = (
        run_all(step.prepare, step)
        or run_all(step.linearize, step)
        or run_all(step.project, step)
        or assess(step)
    )
    if status or step.verdict.weight == 0.0:
        return status
    return run_all(step.condition, step)


@kernel
def find_residual(step: Update) -> int:
    """residual = y − value, of which nothing is explained yet."""
    residual = step.residual
    y = step.y
    for j in range(len(y)):
        residual[j] = y[j] - step.value[j]
        if not (math.isnan(y[j]) or math.isfinite(residual[j])):
            return INFINITE_DATA if math.isinf(y[j]) else NOT_FINITE
    if splits_a_rotation(step.map.geometry, y):
        return PART_OF_A_ROTATION
    straighten(step.map.geometry, residual, step.value)
    for j in range(len(step.unexplained)):
        step.unexplained[j] = 0.0 if math.isnan(y[j]) else residual[j]
    fill(step.shift, 0.0)
    step.verdict.resolved = 0
    step.verdict.loglik = 0.0
    return OK


@stage
def subtract(step: Update) -> int:
    return find_residual(step)


@stage
def find_floor(step: Update) -> int:
    """For each output measured with no noise: how large its spread can be from rounding alone."""
    H = step.H
    variances = step.prior_variances
    step.is_exact = 0
    for i in range(len(step.value)):
        step.floor[i] = 0.0
        if step.noise.root[i, i] != 0.0 or math.isnan(step.y[i]):
            continue
        if not step.is_exact:
            step.is_exact = 1
            for j in range(len(variances)):
                variances[j] = variance(step.belief, j)
        terms = math.sqrt(step.noise.cov[i, i])
        for j in range(H.shape[1]):
            terms += abs(H[i, j]) * math.sqrt(variances[j])
        step.floor[i] = step.precision * terms + 1e-300
    return OK


@kernel
def explain(step: Update, amount: float, source: Vector, first: int) -> None:
    """A source of [y, x] is found to be `amount`. That moves the mean, and explains some of the
    outputs from `first` on.
    """
    add(step.unexplained[first:], -amount, source[first:])
    add(step.shift, amount, source[len(step.unexplained) :])


@kernel
def _contradicts(step: Update, j: int) -> bool:
    """Whether what is left of an output with no variance is more than rounding."""
    terms = abs(step.y[j]) + abs(step.value[j]) + step.floor[j] / step.precision
    for k in range(step.H.shape[1]):
        terms += abs(step.H[j, k] * step.belief.mean[k])
    return bool(abs(step.unexplained[j]) > 1e-6 * terms)


@kernel
def whiten_residual(step: Update) -> int:
    """e = S½⁻ᵀ residual and shift = Wᵀ e, from which log N(residual; 0, S) follows."""
    joint = step.joint
    verdict = step.verdict
    dof = 0
    nis = 0.0
    det = 1.0
    log_det = 0.0
    for j in range(len(step.y)):
        if joint[j, j] == 0.0:
            step.whitened[j] = math.nan
            if step.unexplained[j] != 0.0 and _contradicts(step, j):
                return CONTRADICTION
            continue
        e = step.unexplained[j] * (1.0 / joint[j, j])  # so that the division need not wait
        step.whitened[j] = e
        explain(step, e, joint[j], j + 1)
        dof += 1
        nis += e * e
        det *= joint[j, j]
        if not 1e-100 < det < 1e100:  # logarithms are slow, so take as few as range allows
            log_det += math.log(det)
            det = 1.0
    verdict.dof = dof
    verdict.nis = nis
    if det != step.last_det:
        step.last_det = det
        step.last_log = math.log(det)
    verdict.loglik -= 0.5 * (dof * LOG_2PI + nis) + log_det + step.last_log
    return OK if nis < math.inf else NOT_FINITE


@stage
def whiten(step: Update) -> int:
    return whiten_residual(step)


@stage
def amend(step: Update) -> int:
    """Let features change the conditioned spread, or the shift before it is made."""
    return run_tasks(step.amendments)


@kernel
def apply_shift(step: Update) -> int:
    """mean += shift."""
    mean = step.belief.mean
    shift = step.shift
    add(mean, 1.0, shift)
    if step.is_exact:
        # An exact measurement of zero must leave zero: later there is no scale to judge it by.
        for j in range(len(step.prior_variances)):
            scale = abs(shift[j]) + math.sqrt(step.prior_variances[j])
            if abs(mean[j]) <= step.precision * scale:
                mean[j] = 0.0
    return OK


@stage
def shift_mean(step: Update) -> int:
    return apply_shift(step)


@kernel
def solve(step: Update, w: Vector) -> None:
    """After `whiten`: w = S⁻¹ residual, for the S that the update uses."""
    joint = step.joint
    for j in range(len(w)):
        w[j] = step.unexplained[j] / joint[j, j] if joint[j, j] != 0.0 else 0.0
    solve_upper(joint[:, : len(w)], w)
    for k in range(step.verdict.resolved - 1, -1, -1):
        j = int(step.elimination.pivot_outputs[k])
        w[j] = -dot(w, step.elimination.pivots[k])


@kernel
def noise_share(step: Update, root: Matrix, w: Vector, i: int) -> tuple[float, float]:
    """Output i's terms of wᵀ N w and of tr(S⁻¹ N), with N = R + Omega and `root` = [S½, W]."""
    column = step.work[: len(step.y)]
    for j in range(len(column)):
        column[j] = noise_cov(step, i, j)
    found = w[i] * dot(column, w)
    solve_lower(root[:, : len(column)], column)
    solve_upper(root[:, : len(column)], column)
    return found, column[i]
