"""The steps of a diffuse start, which keep a ledger beside the belief.

Elimination (see `diffuse`) is exact and quick while the rows tell the flat directions well apart.
The ledger takes every step too, and once they do not, it leads: the belief is then only written
from it, for results, outlier rules and linearization to read. The start ends when a covariance
can safely hold what the ledger knows.
"""

import math

from statlin.backend import Address, Fixed, Matrix, call, kernel, stage
from statlin.kernels.basics.linalg import (
    UNDERFLOW,
    add,
    assign,
    clear,
    dot,
    fill,
    sum_of_squares,
    wrap,
    wrapped,
)
from statlin.kernels.basics.status import OK
from statlin.kernels.diffuse.elimination import column_norm, map_flat
from statlin.kernels.diffuse.ledger import (
    constrain,
    damp,
    enter,
    find_sources,
    rank,
    show,
    show_mean,
    solve,
    take_out,
)
from statlin.kernels.kalman.driver import Run
from statlin.kernels.kalman.steps import Ledger, Prediction, Step, Update, run_all, variance
from statlin.kernels.kalman.update import LOG_2PI
from statlin.kernels.variants.iterate import Iterated, copy_belief

DAMPING = 1e-4  # keeps a point to linearize about within 1e4 noise deviations of the data's range
UNREVIEWED = 1e300  # finite, as a saved state must be
LOG_2 = math.log(2)
TANGLED = 30.0  # a condition number that a quadratic trend stays under
STEEP = 5.0  # extra bits in det R from doubling the rows; a polynomial of degree p gains p(p + 1)/2
MOST_CANCELLED = 1e7  # the ratio of a state's terms in δ to its deviation that the ledger can bear


class OpeningPrediction(Prediction):
    """`twin` is the same step for the ledger's belief, with the same slope and noise."""

    twin: Prediction
    is_affine: Fixed  # whether the map can be evaluated anywhere, with the same slope


class TwinUpdate(Update):
    """An update of the ledger's belief. `compare` stops at [S½, W]."""

    row_terms: Matrix  # by output: the terms of its equation; see `ledger.enter`
    shown_UH: Matrix  # the step's own UH, if it has an outlier rule
    shown_weight: float  # and its `spread_weight`


class OpeningUpdate(Iterated):
    """`eliminate` performs the update on the belief, and `twin` is the ledger's."""

    twin: TwinUpdate
    is_affine: Fixed
    eliminate: Address
    check_start: Address  # zero unless a nonlinear sensor is linearized once, at the mean


@kernel
def _tame(ledger: Ledger) -> None:
    """After `solve`: a wild mean would cost a linearization its digits, so show a damped one."""
    if ledger.condition > ledger.limit:
        damp(ledger, DAMPING)
        show_mean(ledger)


@kernel
def _depart(step: Step, is_affine: int) -> None:
    """Note the mean that the step starts from."""
    ledger = step.ledger
    if ledger.progress.is_open and ledger.progress.leads and not is_affine:
        solve(ledger)
        _tame(ledger)
    assign(ledger.departure, 1.0, step.belief.mean)


@kernel
def _evaluate(step: Step, twin: Step, is_affine: int) -> int:
    """twin.value = the step's linearization at the ledger's mean."""
    mean, offset = twin.belief.mean, step.ledger.work
    if is_affine:
        assign(step.map.x, 1.0, mean)
        status = call(step.map.evaluate, step.map)
        assign(twin.value, 1.0, step.map.value)
        return status
    assign(offset, 1.0, mean)
    add(offset, -1.0, step.ledger.departure)
    for i in range(len(twin.value)):
        twin.value[i] = step.value[i] + dot(step.H[i], offset)
    return OK


@kernel
def _turn_together(ledger: Ledger) -> None:
    """Wrap the belief's angles, and move the ledger's by the same whole turns."""
    mean, angles = ledger.shown.mean, ledger.shown.angles
    for k in range(len(angles)):
        angle = wrapped(mean[angles[k]])
        ledger.belief.mean[angles[k]] += angle - mean[angles[k]]
        mean[angles[k]] = angle


@stage
def depart(step: OpeningPrediction) -> int:
    _depart(step, step.is_affine)
    return OK


@stage
def predict(step: OpeningPrediction) -> int:
    """After the belief's own prediction."""
    ledger = step.ledger
    if not ledger.progress.is_open:
        return OK
    status = _evaluate(step, step.twin, step.is_affine) or run_all(step.twin.propagate, step.twin)
    if ledger.progress.leads:
        call(ledger.refresh, ledger)
    _turn_together(ledger)
    return status


@kernel
def _compare(step: OpeningUpdate) -> int:
    """The twin's residual, [S½, W] and flat sources, with the weights that the step used."""
    twin = step.twin
    twin.y = step.y
    twin.noise_weight, twin.shown_weight = step.noise_weight, step.spread_weight
    status = OK
    if len(step.rule):  # the iterations have moved on from their last linearization
        status = run_all(step.rule, step)
        assign(step.ledger.departure, 1.0, step.at.mean)
    residual = twin.residual
    assign(residual, 1.0, step.y)
    add(residual, -1.0, step.value)
    wrap(residual, step.map.angles)
    status = status or _evaluate(step, twin, step.is_affine)
    fill(twin.carried, 0.0)
    map_flat(twin, twin.flat_sources, 0)
    for j in range(len(step.y)):
        if math.isnan(step.y[j]):
            for k in range(len(twin.flat_sources)):
                twin.flat_sources[k, j] = 0.0
        elif step.is_affine:
            twin.carried[j] = step.y[j] - twin.value[j]
        else:  # an angle's residual keeps the turn that the step chose
            twin.carried[j] = residual[j] + (step.value[j] - twin.value[j])
    return status or run_all(twin.compare, twin)


@stage
def widen(twin: TwinUpdate) -> int:
    """Add an outlier rule's share of H P Hᵀ as noise. That P is the shown one, not the twin's."""
    free = twin.sources[len(twin.sources) - len(twin.shown_UH) :]
    for i in range(len(twin.shown_UH)):
        for j in range(len(twin.y)):
            if not math.isnan(twin.y[j]):
                free[i, j] = math.sqrt(twin.shown_weight) * twin.shown_UH[i, j]
    return OK


@kernel
def _write_equation(twin: TwinUpdate, j: int) -> None:
    """Output j, whitened, as an equation in δ."""
    ledger, flat, scale = twin.ledger, twin.belief.flat, 1.0 / twin.joint[j, j]
    for k in range(len(flat)):
        terms = abs(twin.flat_sources[k, j])
        for i in range(twin.H.shape[1]):
            terms += abs(twin.H[j, i] * flat[k, i])
        for i in range(j):
            terms += abs(twin.joint[i, j]) * twin.row_terms[i, k]
        ledger.row[k] = scale * twin.flat_sources[k, j]
        ledger.row_terms[k] = twin.row_terms[j, k] = scale * terms
    ledger.row[len(flat)] = scale * twin.carried[j]


@kernel
def _fuse(twin: TwinUpdate) -> None:
    """Take the outputs in turn. The verdict's likelihood lacks only the change in log det R."""
    ledger, verdict, joint, carried = twin.ledger, twin.verdict, twin.joint, twin.carried
    verdict.resolved, verdict.dof = -rank(ledger), 0
    verdict.nis = verdict.loglik = 0.0
    clear(twin.row_terms)
    for j in range(len(twin.y)):
        twin.whitened[j] = math.nan
        if joint[j, j] != 0.0:
            _write_equation(twin, j)
            twin.whitened[j] = miss = enter(ledger)
            verdict.nis += 0.0 if math.isnan(miss) else miss * miss
            verdict.loglik -= 0.5 * LOG_2PI + math.log(joint[j, j])
            verdict.dof += 1
            take_out(twin.flat_sources, joint[j], j)
            add(carried[j + 1 :], -carried[j] / joint[j, j], joint[j][j + 1 :])
        elif column_norm(twin.flat_sources, j) > 0.0:
            effect, misses = constrain(ledger, twin.flat_sources, carried, j)
            twin.whitened[j] = math.sqrt(misses)
            verdict.nis += misses
            verdict.loglik -= 0.5 * LOG_2PI + math.log(abs(effect))
            verdict.dof += 1
            verdict.resolved += 1
    verdict.resolved += rank(ledger)
    verdict.loglik -= 0.5 * verdict.nis


@kernel
def _widest(ledger: Ledger) -> float:
    widest = 0.0
    for k in range(len(ledger.stds)):
        widest = max(widest, ledger.stds[k])
    return widest


@kernel
def _review(ledger: Ledger) -> None:
    """Whenever the updates have doubled, note whether δ gained more than the usual factor of √2."""
    progress, count = ledger.progress, len(ledger.stds)
    if progress.idle == 0:  # a new direction, so there is nothing to compare with
        progress.narrowing = progress.sharpening = UNREVIEWED
    elif progress.updates >= 2 * progress.reviewed:
        progress.narrowing = progress.widest / max(_widest(ledger), UNDERFLOW)
        progress.sharpening = (progress.log_det - progress.reviewed_log_det) / LOG_2 - count / 2
    else:
        return
    progress.reviewed = progress.updates
    progress.reviewed_log_det = progress.log_det
    progress.widest = _widest(ledger)


@kernel
def _is_vague(twin: TwinUpdate) -> bool:
    """Whether δ is known far less well than the outputs, in the model's own units.

    That is harmless unless later rows see δ far more strongly, as after a burst of tiny steps.
    It only prolongs the start, so a single filter's results do not depend on those units.
    """
    ledger, progress, noise = twin.ledger, twin.ledger.progress, math.inf
    for j in range(len(twin.y)):
        if twin.joint[j, j] != 0.0:
            noise = min(noise, twin.joint[j, j])
    may_wait = progress.updates < ledger.patience or progress.narrowing > 2.0
    return bool(ledger.patience > 0 and may_wait and _widest(ledger) > ledger.vagueness * noise)


@kernel
def _is_sharpening(ledger: Ledger) -> bool:
    """Whether a smoother's later rows will shrink δ by many digits, as for a high polynomial.

    Its backward pass would lose those digits in the early rows.
    """
    is_smoothed = len(ledger.shown.mean) > ledger.shown.size
    is_steep = ledger.condition > TANGLED and ledger.progress.sharpening > STEEP
    return bool(ledger.patience > 0 and is_smoothed and is_steep)


@kernel
def _is_forgotten(ledger: Ledger) -> bool:
    """Whether the state is well conditioned though δ is not, as happens with process noise."""
    U = ledger.shown.spread
    for j in range(ledger.shown.size):
        if U[j, j] != 0.0 and column_norm(ledger.sources, j) > 0.01 * ledger.limit * U[j, j]:
            return False
    return True


@kernel
def _is_outgrown(ledger: Ledger) -> bool:
    """Whether the state's terms in δ cancel ever more, as when unstable dynamics have no noise."""
    progress, worst = ledger.progress, 0.0
    for j in range(ledger.shown.size):
        terms, std = 0.0, math.sqrt(variance(ledger.shown, j))
        for k in range(len(ledger.stds)):
            terms += abs(ledger.table[k, j]) * ledger.stds[k]
        if std > 0.0:
            worst = max(worst, terms / std)
    if progress.idle and worst > max(progress.most_cancelled, MOST_CANCELLED):
        progress.most_cancelled = worst
        progress.records += 1
    return bool(progress.records > len(ledger.stds) + 2)


@kernel
def _may_close(ledger: Ledger, is_vague: bool) -> bool:
    shown = ledger.shown
    if _is_outgrown(ledger):
        return True
    if is_vague or _is_sharpening(ledger):
        return False
    is_sound = ledger.condition <= ledger.limit
    if ledger.progress.idle > 2 * len(ledger.stds) + 10:  # the rest may never be seen
        return is_sound or _is_forgotten(ledger)
    return is_sound and sum_of_squares(shown.flat[:, : shown.size]) == 0.0


@kernel
def _report(step: OpeningUpdate, log_det_change: float) -> None:
    """The ledger's terms add up to the right likelihood, however uncertain each one is."""
    verdict, own = step.verdict, step.twin.verdict
    verdict.nis, verdict.loglik = own.nis, own.loglik - log_det_change
    if own.resolved == 0:
        verdict.dof = own.dof
        assign(step.whitened, 1.0, step.twin.whitened)


@kernel
def _check_start(step: OpeningUpdate) -> int:
    """Test the sensor across the jump to the point that the next step will linearize about."""
    ledger, jump = step.ledger, step.carried[len(step.y) :]
    if not ledger.progress.leads:
        return call(step.check_start, step)
    _tame(ledger)
    assign(jump, 1.0, ledger.departure)
    add(jump, -1.0, step.belief.mean)
    status = call(step.check_start, step)
    call(ledger.refresh, ledger)
    return status


@kernel
def _open(ledger: Ledger) -> None:
    progress = ledger.progress
    clear(ledger.equations)
    clear(ledger.terms)
    progress.is_open = 1.0
    progress.leads = progress.updates = progress.idle = progress.log_det = 0.0
    progress.most_cancelled = progress.records = progress.reviewed = 0.0


@kernel
def _follow(step: OpeningUpdate) -> int:
    """Give the ledger the update that the belief has just had."""
    ledger, twin, progress = step.ledger, step.twin, step.ledger.progress
    status = _compare(step)
    if status:
        return status
    _fuse(twin)
    status = run_all(twin.condition, twin)
    log_det = solve(ledger)
    find_sources(ledger)
    log_det_change = log_det - progress.log_det
    progress.log_det = log_det
    progress.updates += 1
    progress.idle = 0.0 if twin.verdict.resolved else progress.idle + 1
    _review(ledger)
    is_vague = _is_vague(twin)
    if _is_sharpening(ledger) and progress.sharpening < UNREVIEWED:
        progress.was_needed = 1.0
    disagrees = twin.verdict.resolved != step.verdict.resolved
    if is_vague or disagrees or ledger.condition > ledger.limit:
        progress.leads = progress.was_needed = 1.0
    if progress.leads:
        show(ledger)
        if step.verdict.weight == 1.0:  # else the verdict is about another noise than was used
            _report(step, log_det_change)
    if step.check_start and step.verdict.resolved:
        status = status or _check_start(step)
    _turn_together(ledger)
    if _may_close(ledger, is_vague):
        progress.is_open = 0.0
    return status


@stage
def update(step: OpeningUpdate) -> int:
    """The ledger opens with the first measurement that sees a flat direction."""
    ledger = step.ledger
    if not ledger.progress.is_open:
        copy_belief(ledger.belief, step.belief)
    _depart(step, step.is_affine)
    status = call(step.eliminate, step)
    if status:
        return status
    if step.verdict.weight == 0.0:
        if ledger.progress.is_open and ledger.progress.leads:
            call(ledger.refresh, ledger)
        return OK
    if step.verdict.resolved and not ledger.progress.is_open:
        _open(ledger)
    return _follow(step) if ledger.progress.is_open else OK


@stage
def settle(run: Run) -> int:
    """A start lasts as long as its ledger is open."""
    ledger = run.opening.prediction.ledger
    return OK if ledger.progress.is_open else call(ledger.settle, run)
