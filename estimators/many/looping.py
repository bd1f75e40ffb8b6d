"""Takes each series through the ordinary drivers, in a compiled loop on every thread."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext, suppress
from typing import Any

import numpy as np

from statlin import gaussian
from statlin.backend import Indices
from statlin.backend.stages import Stage
from statlin.callables import map_functions
from statlin.engine.kalman_engine import Engine, Records
from statlin.engine.plan import addresses
from statlin.estimators.filters import smoothing
from statlin.estimators.many import threads
from statlin.estimators.many.series_table import SeriesEstimates, SeriesTable
from statlin.estimators.running.setup import KalmanSetup
from statlin.kernels.basics import status
from statlin.kernels.kalman import driver
from statlin.kernels.maps import Given
from statlin.kernels.runs import series_loop
from statlin.kernels.smoothers import rts
from statlin.support.checks import Array


def lend(setup: KalmanSetup, smooths: bool) -> AbstractContextManager[Engine]:
    prior = setup.model.prior
    flat = len(gaussian.flat_rows(prior))
    if smooths:
        return setup.lend(flat, is_root=True, passengers=len(prior.mean) + flat, is_guided=False)
    return setup.lend(flat)


def run(
    setup: KalmanSetup, t0: float, table: SeriesTable, chosen: Indices, smooths: bool, n_jobs: int | None
) -> SeriesEstimates:
    """Results for the chosen series. Those that fail or are too long are left not done."""
    rows = table.rows()
    lengths = table.split.lengths
    count = len(table.suspects)
    logliks = np.empty(count)
    statuses = np.full(count, -1)
    warned = Given()
    with lend(setup, smooths) as first:
        records = first.load(rows, len(setup.model.states))
        total = first.layout.total
        cost = 100 + total**2 * (total if first.recipe.is_root else 4)
        longest = 0 if first.is_heavy else int(lengths.max())  # heavy steps must run aside
        if smooths:
            first.record_with([rts.write_tape])
            longest = min(longest, smoothing.TAPE_NUMBERS // (_tape_height(first) * total))
        chosen = chosen[lengths[chosen] <= longest]
        lengths = lengths[chosen]
        recording = _recording(first, records)
        fresh = first.layout.fresh(setup.model.prior, t0)
        spare = [first]
        used = []

        def borrow() -> AbstractContextManager[Engine]:
            try:
                return nullcontext(spare.pop())
            except IndexError:
                return lend(setup, smooths)

        def work(pieces: Iterator[tuple[int, int]]) -> None:
            with borrow() as engine:
                if engine is not first:
                    engine.load(rows)
                    for name, array in recording.items():
                        setattr(engine.run, name, array)
                engine.buffer[:] = fresh
                loop = _prepare(engine, lengths, smooths)
                loop.chosen = chosen
                loop.bounds = table.split.bounds
                loop.logliks = logliks
                loop.statuses = statuses
                used.extend(_serve(engine, loop, pieces))

        if len(chosen):
            workers = threads.count(n_jobs, first.callbacks.are_used)
            threads.share(work, threads.pieces(lengths, cost, workers), workers)
    for bits in used:
        warned.warnings |= bits
    map_functions.warn(warned)
    means = records.means
    covs = records.covs
    nis = records.nis
    is_done = statuses == status.OK
    return SeriesEstimates(table.time, means, covs, nis, logliks, is_done, records.weights)


def _serve(engine: Engine, loop: series_loop.Loop, pieces: Iterator[tuple[int, int]]) -> list[int]:
    """Run pieces until none is left, and take the engine's warnings."""
    for loop.start, loop.stop in pieces:
        while code := series_loop.loop(loop):
            engine.callbacks.check_pause(code)
            with suppress(Exception):  # it is raised again when the series runs alone
                engine.callbacks.reraise(code)
    engine.callbacks.reraise(status.OK)
    warnings = [plan.given.warnings for plan in engine.plans]
    for plan in engine.plans:
        plan.given.warnings = 0
    return warnings


def _recording(engine: Engine, records: Records) -> dict[str, Array]:
    """The fields that make another engine's run write to the same records."""
    held = set(map(id, records))
    return {
        name: array
        for name, array in vars(engine.run).items()
        if name == "record" or id(array) in held or id(getattr(array, "base", None)) in held
    }


def _tape_height(engine: Engine) -> int:
    return 1 + engine.layout.total + engine.layout.flat


def _prepare(engine: Engine, lengths: Indices, smooths: bool) -> series_loop.Loop:
    """The loop for an engine that stands at the prior."""
    run = engine.run
    changing = [engine.buffer]
    loop = series_loop.Loop(run=engine.run)
    engine._rows_taken += int(lengths.sum())
    if smooths:
        smoothing._prepare_latent(engine)
        run.tape = np.empty((lengths.max() * _tape_height(engine), engine.layout.total))
        run.depart = addresses([rts.board])
        changing += [run.latent_mean, run.latent_root, run.latent_flat]
        loop.backward = _address(engine, rts.smooth_backward)
    loop.forward = _address(engine, driver.drive)
    words = [array.reshape(-1).view(np.int64) for array in changing]
    loop.resets = [series_loop.Reset(live=live, fresh=live.copy()) for live in words]
    return loop


def _address(engine: Engine, stage: Stage[Any]) -> int:
    """The engine's own entry, which it keeps alive."""
    return engine.entry(stage).address
