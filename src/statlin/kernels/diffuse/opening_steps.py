"""The steps of a diffuse start, which keep a ledger beside the belief.

`elimination` is exact and quick while the rows tell the flat directions well apart.
The ledger takes every step too, and once they do not, it leads: the belief is then only written
from it, for results, outlier rules and linearization to read. The start ends when a covariance
can safely hold what the ledger knows.
"""

import math

from statlin.backend import Address, Fixed, Matrix, call, kernel, stage
from statlin.kernels.basics.geometry import minus, normalise_with
from statlin.kernels.basics.linalg import (
    add,
    assign,
    clear,
    dot,
    fill,
)
from statlin.kernels.basics.status import OK
from statlin.kernels.diffuse.closing import UNREVIEWED, is_sharpening, is_vague, may_close, review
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
from statlin.kernels.diffuse.structs import Ledger
from statlin.kernels.kalman.belief import copy_belief
from statlin.kernels.kalman.driver import Run
from statlin.kernels.kalman.steps import FilterStep, Prediction, Update
from statlin.kernels.kalman.tasks import run_all
from statlin.kernels.kalman.update import LOG_2PI, explain
from statlin.kernels.variants.iterate import IteratedUpdate

DAMPING = 1e-4  # keeps a point to linearize about within 1e4 noise deviations of the data's range


class OpeningPrediction(Prediction):
    """`twin` is the same step for the ledger's belief, with the same slope and noise."""

    ledger: Ledger
    twin: Prediction
    is_affine: Fixed  # whether the map can be evaluated anywhere, with the same slope


class TwinUpdate(Update):
    """An update of the ledger's belief. `compare` stops at [S½, W]."""

    ledger: Ledger
    row_terms: Matrix  # by output: the terms of its equation; see `ledger.enter`
    shown_UH: Matrix  # the step's own UH, if it has an outlier rule
    shown_weight: float  # and its `spread_weight`


class OpeningUpdate(IteratedUpdate):
    """`eliminate` performs the update on the belief, and `twin` is the ledger's."""

    ledger: Ledger
    twin: TwinUpdate
    is_affine: Fixed
    is_iterated: Fixed
    eliminate: Address
    check_start: Address  # zero unless a nonlinear sensor is linearized once, at the mean


@kernel
def _tame(ledger: Ledger) -> None:
    """After `solve`: a wild mean would cost a linearization its digits, so show a damped one."""
    if ledger.condition > ledger.limit:
        damp(ledger, DAMPING)
        show_mean(ledger)


@kernel
def _depart(ledger: Ledger, is_affine: int) -> None:
    """Note the mean that the step starts from."""
    if ledger.progress.is_open and ledger.progress.leads and not is_affine:
        solve(ledger)
        _tame(ledger)
    assign(ledger.departure, 1.0, ledger.shown.mean)


@kernel
def _evaluate(ledger: Ledger, step: FilterStep, twin: FilterStep, is_affine: int) -> int:
    """twin.value = the step's linearization at the ledger's mean."""
    mean = twin.belief.mean
    offset = ledger.work
    if is_affine:
        assign(step.map.x, 1.0, mean)
        status = call(step.map.evaluate, step.map)
        assign(twin.value, 1.0, step.map.value)
        return status
    assign(offset, 1.0, mean)
    add(offset, -1.0, ledger.departure)
    for i in range(len(twin.value)):
        twin.value[i] = step.value[i] + dot(step.H[i], offset)
    return OK


@kernel
def _turn_together(ledger: Ledger) -> None:
    """Wrap the belief's angles, and move the ledger's by the same whole turns."""
    normalise_with(ledger.shown.geometry, ledger.shown.mean, ledger.belief.mean)


@stage
def depart(step: OpeningPrediction) -> int:
    _depart(step.ledger, step.is_affine)
    return OK


@stage
def predict(step: OpeningPrediction) -> int:
    """After the belief's own prediction."""
    ledger = step.ledger
    if not ledger.progress.is_open:
        return OK
    twin = step.twin
    status = _evaluate(ledger, step, twin, step.is_affine) or run_all(twin.propagate, twin)
    if ledger.progress.leads:
        call(ledger.refresh, ledger)
    _turn_together(ledger)
    return status


@kernel
def _compare(step: OpeningUpdate) -> int:
    """The twin's residual, [S½, W] and flat sources, with the weights that the step used."""
    twin = step.twin
    twin.y = step.y
    twin.noise_weight = step.noise_weight
    twin.shown_weight = step.spread_weight
    status = OK
    if step.is_iterated:  # the iterations have moved on from their last linearization
        status = run_all(step.linearize, step)
        assign(step.ledger.departure, 1.0, step.at.mean)
    residual = twin.residual
    minus(step.map.geometry, residual, step.y, step.value)
    status = status or _evaluate(step.ledger, step, twin, step.is_affine)
    fill(twin.unexplained, 0.0)
    fill(twin.shift, 0.0)
    map_flat(twin, twin.elimination.flat_sources, 0)
    for j in range(len(step.y)):
        if math.isnan(step.y[j]):
            for k in range(len(twin.elimination.flat_sources)):
                twin.elimination.flat_sources[k, j] = 0.0
        elif step.is_affine:
            twin.unexplained[j] = step.y[j] - twin.value[j]
        else:  # an angle's residual keeps the turn that the step chose
            twin.unexplained[j] = residual[j] + (step.value[j] - twin.value[j])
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
    ledger = twin.ledger
    flat = twin.belief.flat
    scale = 1.0 / twin.joint[j, j]
    for k in range(len(flat)):
        terms = abs(twin.elimination.flat_sources[k, j])
        for i in range(twin.H.shape[1]):
            terms += abs(twin.H[j, i] * flat[k, i])
        for i in range(j):
            terms += abs(twin.joint[i, j]) * twin.row_terms[i, k]
        ledger.row[k] = scale * twin.elimination.flat_sources[k, j]
        ledger.row_terms[k] = twin.row_terms[j, k] = scale * terms
    ledger.row[len(flat)] = scale * twin.unexplained[j]


@kernel
def _fuse(twin: TwinUpdate) -> None:
    """Take the outputs in turn. The verdict's likelihood lacks only the change in log det R."""
    ledger = twin.ledger
    verdict = twin.verdict
    joint = twin.joint
    verdict.resolved = -rank(ledger)
    verdict.dof = 0
    verdict.nis = verdict.loglik = 0.0
    clear(twin.row_terms)
    for j in range(len(twin.y)):
        twin.whitened[j] = math.nan
        if joint[j, j] != 0.0:
            _write_equation(twin, j)
            miss = enter(ledger)
            twin.whitened[j] = miss
            verdict.nis += 0.0 if math.isnan(miss) else miss * miss
            verdict.loglik -= 0.5 * LOG_2PI + math.log(joint[j, j])
            verdict.dof += 1
            take_out(twin.elimination.flat_sources, joint[j], j)
            explain(twin, twin.unexplained[j] / joint[j, j], joint[j], j + 1)
        elif column_norm(twin.elimination.flat_sources, j) > 0.0:
            effect, misses = constrain(ledger, twin, j)
            twin.whitened[j] = math.sqrt(misses)
            verdict.nis += misses
            verdict.loglik -= 0.5 * LOG_2PI + math.log(abs(effect))
            verdict.dof += 1
            verdict.resolved += 1
    verdict.resolved += rank(ledger)
    verdict.loglik -= 0.5 * verdict.nis


@kernel
def _report(step: OpeningUpdate, log_det_change: float) -> None:
    """The ledger's terms add up to the right likelihood, however uncertain each one is."""
    verdict = step.verdict
    own = step.twin.verdict
    verdict.nis = own.nis
    verdict.loglik = own.loglik - log_det_change
    if own.resolved == 0:
        verdict.dof = own.dof
        assign(step.whitened, 1.0, step.twin.whitened)


@kernel
def _check_start(step: OpeningUpdate) -> int:
    """Test the sensor across the shift to the point that the next step will linearize about."""
    ledger = step.ledger
    if not ledger.progress.leads:
        return call(step.check_start, step)
    _tame(ledger)
    assign(step.shift, 1.0, step.belief.mean)
    add(step.shift, -1.0, ledger.departure)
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
    ledger = step.ledger
    twin = step.twin
    progress = step.ledger.progress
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
    review(ledger)
    must_wait = is_vague(ledger, twin)
    if is_sharpening(ledger) and progress.sharpening < UNREVIEWED:
        progress.was_needed = 1.0
    disagrees = twin.verdict.resolved != step.verdict.resolved
    if must_wait or disagrees or ledger.condition > ledger.limit:
        progress.leads = progress.was_needed = 1.0
    if progress.leads:
        show(ledger)
        if step.verdict.weight == 1.0:  # else the verdict is about another noise than was used
            _report(step, log_det_change)
    if step.check_start and step.verdict.resolved:
        status = status or _check_start(step)
    _turn_together(ledger)
    if may_close(ledger, must_wait):
        progress.is_open = 0.0
    return status


@stage
def update(step: OpeningUpdate) -> int:
    """The ledger opens with the first measurement that sees a flat direction."""
    ledger = step.ledger
    if not ledger.progress.is_open:
        copy_belief(ledger.belief, step.belief)
    _depart(step.ledger, step.is_affine)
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
    ledger = run.opening.ledger
    return OK if ledger.progress.is_open else call(ledger.settle, run)
