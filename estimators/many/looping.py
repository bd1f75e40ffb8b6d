"""Takes each series through the ordinary drivers, in a compiled loop on every thread."""

import ctypes
from collections.abc import Iterator
from contextlib import AbstractContextManager, suppress
from typing import Any

import numpy as np

from statlin import functions, gaussian
from statlin.backend import Indices
from statlin.backend.stages import Stage
from statlin.engine.engine import Engine, Records
from statlin.engine.plan import addresses
from statlin.engine.rows import Rows
from statlin.estimators import smoothing
from statlin.estimators.core import Core
from statlin.estimators.many import threads
from statlin.estimators.many.table import Found, Table
from statlin.kernels import driver, many, smoother, status
from statlin.kernels.maps import Given

RECORDED = ("means", "covs", "nis", "whitened", "weights", "scale_history", "record")
LONGEST_CALL = 40 * threads.MOST_WORK  # a longer series goes alone, where Ctrl-C is heard


def lend(core: Core, smooths: bool) -> AbstractContextManager[Engine]:
    prior = core.model.prior
    flat = len(gaussian.flat_rows(prior))
    if smooths:
        return core.lend(flat, is_root=True, passengers=len(prior.mean) + flat, is_guided=False)
    return core.lend(flat)


def run(
    core: Core, t0: float, table: Table, chosen: Indices, smooths: bool, n_jobs: int | None
) -> Found:
    """Results for the chosen series. Those that fail or are too long are left not done."""
    rows, lengths, count = table.rows(), table.split.lengths, len(table.suspects)
    logliks, statuses = np.empty(count), np.full(count, -1)
    with lend(core, smooths) as first:
        records, total = first.load(rows, len(core.model.states)), first.layout.total
        if smooths:
            first.record_with([smoother.write_tape])
        cost = 100 + total**2 * (total if first.recipe.is_root else 4)
        longest = LONGEST_CALL // cost
        if smooths:
            longest = min(
                longest, smoothing.TAPE_NUMBERS // ((1 + total + first.layout.flat) * total)
            )
        chosen = chosen[lengths[chosen] <= longest]
        lengths, spare, warned = lengths[chosen], [first], []
        fresh = first.layout.fresh(core.model.prior, t0)

        def serve(engine: Engine, pieces: Iterator[tuple[int, int]]) -> None:
            engine.buffer[:] = fresh
            work = _prepare(engine, lengths, smooths)
            work.chosen, work.bounds = chosen, table.split.bounds
            work.logliks, work.statuses = logliks, statuses
            for work.start, work.stop in pieces:
                while code := many.loop(work):
                    with suppress(Exception):  # it is raised again when the series runs alone
                        engine.callbacks.reraise(code)
            engine.callbacks.reraise(status.OK)
            for plan in engine.plans:
                warned.append(plan.given.warnings)
                plan.given.warnings = 0

        def work(pieces: Iterator[tuple[int, int]]) -> None:
            try:
                engine = spare.pop()
            except IndexError:
                with lend(core, smooths) as engine:
                    _load_as(engine, rows, first)
                    serve(engine, pieces)
            else:
                serve(engine, pieces)

        if len(chosen):
            # Python callables hold the GIL, and may not expect threads.
            workers = threads.count(n_jobs or (1 if first.callbacks.are_used else -1))
            threads.share(work, threads.pieces(lengths, cost, workers), workers)
    functions.warn(Given(warnings=int(np.bitwise_or.reduce([0, *warned]))))
    return _found(table, records, logliks, statuses)


def _found(table: Table, records: Records, logliks: Any, statuses: Indices) -> Found:
    is_done = statuses == status.OK
    return Found(
        table.time, records.means, records.covs, records.nis, logliks, is_done, records.weights
    )


def _load_as(engine: Engine, rows: Rows, other: Engine) -> None:
    """Point an engine at the same rows and records as another."""
    engine.load(rows)
    for name in RECORDED:
        setattr(engine.run, name, getattr(other.run, name))


def _prepare(engine: Engine, lengths: Indices, smooths: bool) -> many.Loop:
    """The loop for an engine that stands at the prior."""
    run, changing = engine.run, [engine.buffer]
    work = many.Loop(run=run)
    engine._rows_taken += int(lengths.sum())
    if smooths:
        run.depart = addresses([smoother.board])
        smoothing._prepare_tape(engine, int(lengths.max()))
        changing += [run.latent_mean, run.latent_root, run.latent_flat]
        work.backward = _address(engine, smoother.smooth_backward)
    work.forward = _address(engine, driver.drive)
    words = [array.reshape(-1).view(np.int64) for array in changing]
    work.resets = [many.Reset(live=live, fresh=live.copy()) for live in words]
    return work


def _address(engine: Engine, stage: Stage[Any]) -> int:
    """The engine's own entry, which it keeps alive."""
    entry: Any = engine.entry(stage)
    return ctypes.c_void_p.from_buffer(entry).value or 0
