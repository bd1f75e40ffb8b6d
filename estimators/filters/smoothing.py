"""Runs the smoother's two drivers, and repeats them when the smoother iterates."""

import math
from typing import Any, NamedTuple

import numpy as np

from statlin import gaussian
from statlin.backend.stages import Stage
from statlin.engine.kalman_engine import Engine, Records
from statlin.engine.plan import Stages, addresses
from statlin.engine.rows import Rows, single_steps, subdivided
from statlin.engine.state import Layout
from statlin.estimators.running.setup import Core
from statlin.kernels.basics.status import LOST_DIGITS
from statlin.kernels.kalman import driver
from statlin.kernels.smoothers import adjoint, rts
from statlin.support import checks
from statlin.support.checks import Array, StepError

TAPE_NUMBERS = 2**24  # beyond 128 MB of tape, stretches of the forward pass are run twice instead
HALVINGS = 12
# The dense smoother loses up to twice the digits by which a variance falls. Past these shares the
# square-root one takes over, which for a state that holds weights is far slower.
LEAST_SHARE, LEAST_JOINT_SHARE = 1e-3, 1e-6


class Pass(NamedTuple):
    """One smoothing. `final` is the snapshot after the last row, in `layout`."""

    records: Records
    roots: Array
    loglik: float
    layout: Layout
    final: Array


def smooth(core: Core, t0: float, rows: Rows) -> Pass:
    system = core.model._system
    is_linear = all(part.is_linear for part in (system.dynamics, *system.sensors))
    if core.recipe.iterations == 1 or is_linear:
        is_flat = len(gaussian.flat_rows(core.model.prior)) > 0
        is_dense = not (core.recipe.is_root or is_flat) and system.size >= system.outputs
        if is_dense and (dense := _dense(core, t0, rows)):
            return dense
        return _run(core, t0, rows, len(system.states))
    # Every step needs a row of its own to be linearized about, the one from t0 included.
    rows, places = single_steps(rows, t0, system.period)
    best, kept = _Iteration(core, t0, rows).run(), len(system.states)
    records = Records(*(part[places] if len(part) else part for part in best.records))
    return best._replace(
        records=records._replace(means=records.means[:, :kept], covs=records.covs[:, :kept, :kept])
    )


def _run(
    core: Core,
    t0: float,
    rows: Rows,
    kept: int,
    wants_roots: bool = False,
    guide: tuple[Array, Array] | None = None,
) -> Pass:
    prior = core.model.prior
    flat, length = len(gaussian.flat_rows(prior)), len(rows.time)
    changes = {
        "is_root": True,
        "passengers": len(prior.mean) + flat,
        "is_guided": guide is not None,
    }
    with core.lend(flat, **changes) as engine:
        engine.buffer[:] = engine.layout.fresh(prior, t0)
        records, run = engine.load(rows, kept), engine.run
        run.roots = roots = np.zeros((length * kept * wants_roots, kept))
        _follow(engine, guide, [rts.board], [])
        engine.record_with([rts.write_tape])
        _prepare_latent(engine)
        height = 1 + engine.layout.total + flat
        loglik, final = _sweep(engine, height, rts.smooth_backward)
        return Pass(records, roots, loglik, engine.layout, final)


def _dense(core: Core, t0: float, rows: Rows) -> Pass | None:
    """The dense smoother, or None if the model is too ill conditioned for it."""
    with core.lend(0) as engine:
        engine.warned = 0
        try:
            with checks.quietly():
                found = _adjoint(core, engine, t0, rows)
        except StepError:
            if core.model._system.is_joint:
                raise
            return None
        if engine.run.misfit or engine.warned & LOST_DIGITS:
            return None
        engine.plans[0].given.warnings = engine.warned
        engine.warn()
        return found


def _adjoint(core: Core, engine: Engine, t0: float, rows: Rows) -> Pass:
    system, (rows, places) = core.model._system, subdivided(rows, core.model._system.period)
    n, kept, most = system.size, len(system.states), max(len(system.states), system.outputs)
    engine.buffer[:] = engine.layout.fresh(core.model.prior, t0)
    if t0 < rows.time[0]:  # the tape holds one step for each row
        engine.load(Rows(rows.time[:1], rows.numbers[:1], rows.u[:0], rows.y[:0]))
        engine.drive(0, 1)
    records, run = engine.load(rows, kept), engine.run
    engine.record_with([driver.record, adjoint.write_tape])
    run.latent_mean, run.latent_root = np.zeros(n), np.zeros((n, n))
    run.pair, run.small = np.zeros((2 * most, n)), np.zeros((most, most))
    run.column, run.whole_mean = np.zeros((2, 2 * most))
    run.least_share, run.misfit = LEAST_JOINT_SHARE if system.is_joint else LEAST_SHARE, 0.0
    height = kept + system.dynamics.size + 2 * system.outputs + 1
    loglik, final = _sweep(engine, height, adjoint.smooth_backward)
    if len(places) < len(rows.time):
        records = Records(*(part[places] if len(part) else part for part in records))
    return Pass(records, np.zeros(0), loglik, engine.layout, final)


def _sweep(engine: Engine, height: int, backward: Stage[Any]) -> tuple[float, Array]:
    """Forward with `height` lines of tape a row, then backward. Returns the loglik and the end."""
    run, length, total = engine.run, len(engine.run.time), engine.layout.total
    stretch = min(length, max(TAPE_NUMBERS // (height * total), math.isqrt(length)))
    checks.check_size("smoothing", 2 * stretch * height * total, "use fewer states or rows")
    run.tape = np.empty((stretch * height, total))
    starts, checkpoints = range(0, length, stretch), []
    for start in starts:
        checkpoints.append(engine.buffer.copy())
        run.tape_start = start
        engine.drive(start, min(start + stretch, length))
    loglik, final = run.loglik, engine.buffer.copy()
    for start in reversed(starts):
        stop, checkpoint = min(start + stretch, length), checkpoints.pop()
        if stop < length:
            engine.buffer[:], run.tape_start = checkpoint, start
            with checks.quietly():
                engine.drive(start, stop)
        run.start, run.stop = start, stop
        run.has_sequel = stop < length
        engine.perform(backward)
    return loglik, final


def _follow(
    engine: Engine, guide: tuple[Array, Array] | None, depart: Stages, arrive: Stages
) -> None:
    if guide is not None:
        engine.run.guide_means, engine.run.guide_roots = guide
        depart, arrive = [rts.follow_departure, *depart], [rts.follow_arrival, *arrive]
    engine.run.depart, engine.run.arrive = addresses(depart), addresses(arrive)


def _prepare_latent(engine: Engine) -> None:
    """Set up the backward pass at the last row."""
    run, n, flat, total = engine.run, engine.layout.size, engine.layout.flat, engine.layout.total
    run.latent_mean, run.column = np.zeros((2, n + flat))
    run.latent_root = np.diag(np.arange(n + flat) < n).astype(np.float64)
    run.latent_flat = np.eye(flat, n + flat, n)
    run.whole_mean, run.whole_flat = np.zeros(total), np.zeros((flat, total))
    run.whole_sources = np.zeros((n + flat, total))


class _Iteration:
    """Gauss-Newton on the whole trajectory, with each step cut short until it does some good.

    A step does good if it lowers the negative log posterior, or if it at least halves the step
    after it. The second test serves where states without noise make the first too strict.
    """

    def __init__(self, core: Core, t0: float, rows: Rows) -> None:
        self.core, self.t0, self.rows, self.system = core, t0, rows, core.model._system

    def run(self) -> Pass:
        latest = _run(self.core, self.t0, self.rows, self.system.size, True)
        path, ahead = latest.records.means, None
        for _ in range(self.core.recipe.iterations - 1):
            roots = latest.roots
            latest = ahead or self._about(path, roots)
            moved, ahead = self._search(path, roots, latest)
            if moved is None:
                break
            path = moved
        final = latest.final.copy()
        latest.layout.split(final).mean[: self.system.size] = path[-1]
        return latest._replace(records=latest.records._replace(means=path), final=final)

    def _about(self, path: Array, roots: Array) -> Pass:
        return _run(self.core, self.t0, self.rows, self.system.size, True, (path, roots))

    def _wrapped(self, path: Array) -> Array:
        angles = list(self.system.angles)
        path[..., angles] = gaussian.wrap(path[..., angles])
        return path

    def _step(self, path: Array, proposal: Pass) -> tuple[Array, float]:
        """The step to a proposal, and its largest entry in standard deviations."""
        step = self._wrapped(proposal.records.means - path)
        std = np.sqrt(np.diagonal(proposal.records.covs, axis1=1, axis2=2))
        return step, float(np.max(np.abs(step) / np.where(std > 0, std, np.inf)))

    def _search(
        self, path: Array, roots: Array, proposal: Pass
    ) -> tuple[Array | None, Pass | None]:
        """The next path, and the pass about it if that had to be run."""
        step, size = self._step(path, proposal)
        if size < 1e-12:
            return None, None
        cost = self._cost(path, roots, proposal)
        for halvings in range(HALVINGS):
            trial = self._wrapped(path + step / 2**halvings)
            if self._cost(trial, roots, proposal) < cost:
                return trial, None
            if halvings == 0 or cost == math.inf:
                try:
                    ahead = self._about(trial, proposal.roots)
                except StepError:
                    continue
                if self._step(trial, ahead)[1] < (1 - 0.5 ** (halvings + 1)) * size:
                    return trial, ahead
        return None, None

    def _cost(self, path: Array, roots: Array, proposal: Pass) -> float:
        """Twice the negative log posterior, with the proposal's weights on the measurements."""
        prior = self.core.model.prior
        with self.core.lend(0, is_root=True, is_guided=True, outliers={}, adapt=()) as engine:
            engine.buffer[:] = engine.layout.fresh(gaussian.without_flat(prior), self.t0)
            records, run = engine.load(self.rows, 0), engine.run
            engine.record_with([])
            run.whole_mean, run.misfit = np.zeros(self.system.size), 0.0
            _follow(engine, (path, roots), [], [rts.pin])
            try:
                with checks.quietly():
                    engine.drive(0, len(path))
            except StepError:
                return math.inf
            misfit = run.misfit
        weights = np.repeat(
            proposal.records.weights, [part.size for part in self.system.sensors], axis=1
        )
        known = (prior.std > 0) & np.isfinite(prior.std)
        root = gaussian.upper_root(prior)[:, known] / prior.std[known]
        offset = self._wrapped(path[0] - prior.mean)[known] / prior.std[known]
        start = np.linalg.lstsq(root.T, offset, rcond=None)[0]
        return float(start @ start + misfit + np.nansum(weights * records.whitened**2))
