"""`DualFilter.learn`: tempered passes, a polish, and a last run that reports the states."""

import itertools
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np

from statlin import gaussian
from statlin.engine.kalman_engine import Records
from statlin.engine.rows import Rows
from statlin.estimators.dual import tempering
from statlin.estimators.dual.polish import Polisher
from statlin.estimators.dual.tempering import Record
from statlin.estimators.filters import smoothing
from statlin.estimators.filters.kalman import GaussianFilter
from statlin.estimators.results.result import Result
from statlin.estimators.running.data import Data
from statlin.estimators.running.records import read_each
from statlin.estimators.running.setup import Core
from statlin.gaussian import Gaussian
from statlin.rules import Taylor
from statlin.support import checks
from statlin.support.checks import Array, StepError
from statlin.support.labels import is_pandas

PASSES = 20
OPENING = 200  # rows from which a record's first state is guessed


def learn(
    fresh: GaussianFilter,
    data: Any,
    time: Any,
    u: Any,
    passes: int | None,
    polish: int,
    progress: Callable[[float], None] | None,
) -> Result:
    core, model = fresh._core, fresh.model
    passes, polish = _as_counts(core, passes, polish)
    reads = read_each(fresh, data, time, u)
    start = gaussian.marginal(model.prior, slice(len(model._names.states)))
    records = [Record(read.rows, start, fresh._t0) for read in reads]
    unknowns, done = tempering.unknowns_in(model.prior, core), itertools.count(1)

    def tick() -> None:
        if progress:
            progress(next(done) / (passes + polish + 1))

    if is_held := passes > 1 or polish > 0:
        span = min(tempering.RANGE, 10.0 ** min(passes - 1, 9))  # few passes fall by tens
        with checks.quietly():  # the last run warns
            unknowns = tempering.temper(core, records, tempering.inflations(passes, span), tick)
    if polish:
        polisher = Polisher(core, records, unknowns.mean)
        polisher.consider([_first_state(core, record, unknowns) for record in records])
        polisher.descend(polish, tick)
        if polisher.is_astray():
            checks.warn(
                "the polish found no free run that follows the data, so it was left out; the plant "
                "may be disturbed, unstable or chaotic, or the records too long"
            )
        else:
            unknowns = polisher.belief()
            fresh._core = Core(model, core.outliers, **core.choices | {"rule": Taylor()})
    result = _report(fresh, reads, records, unknowns, is_held)
    if progress:
        progress(1.0)
    return result


def _first_state(core: Core, record: Record, unknowns: Gaussian) -> Array:
    """From the smoother. A free run from the prior's mean may start in the wrong valley."""
    known = gaussian.assemble(gaussian.Parts(unknowns.mean, np.zeros(len(unknowns.mean))))
    model = core.model.replace(prior=record.with_unknowns(known))
    opening = Rows._make(part[:OPENING] for part in record.rows)
    with suppress(StepError), checks.quietly():
        choices = core.choices | {"rule": Taylor(), "iterations": 1}
        found = smoothing.smooth(Core(model, {}, **choices), record.t0, opening)
        return found.records.means[0, : len(record.start.mean)]
    return record.start.mean


def _as_counts(core: Core, passes: int | None, polish: int) -> tuple[int, int]:
    hidden = core.model._hidden
    if not hidden.learned.unknowns:
        raise ValueError("there is nothing to learn: the model must come from augment")
    changes = bool(core.recipe.adapt) or any(rate.any() for rate in hidden.drift.values())
    passes = (1 if changes else PASSES) if passes is None else checks.as_count("passes", passes)
    polish = checks.as_count("polish", polish, least=0)
    if changes and (passes > 1 or polish):
        raise ValueError(
            "with drift or adapt the plant differs from row to row, so the data cannot be gone "
            "over again; use passes=1 and no polish"
        )
    if polish and core.outliers:
        raise ValueError("polish is least squares and would ignore outliers=; leave one out")
    return passes, polish


def _report(
    fresh: GaussianFilter,
    reads: list[Data],
    records: list[Record],
    unknowns: Gaussian,
    is_held: bool,
) -> Result:
    """Filter every record. Unknowns that have seen the data already learn no more from them."""
    core, model, found, loglik = fresh._core, fresh.model, list[Records](), 0.0
    flat, held = len(gaussian.flat_rows(model.prior)), len(model._names.states) * is_held
    with core.lend(flat, first_held=held) as engine:
        for record in records:
            is_first = not (found or is_held)
            belief = model.prior if is_first else record.with_unknowns(unknowns)
            engine.buffer[:] = engine.layout.fresh(belief, record.t0)
            found.append(engine.load(record.rows, len(model.states)))
            engine.drive(0, len(record.rows.time))
            loglik, final = loglik + engine.run.loglik, engine.buffer.copy()
            if not is_held:
                unknowns = tempering.unknowns_in(engine.layout.belief(final), core)
    whole = Records._make(map(np.concatenate, zip(*found, strict=True)))
    ends = fresh, fresh._ended(reads[-1], engine.layout, final)
    return Result(whole, loglik, _joined(reads), ends, None)


def _joined(reads: list[Data]) -> Data:
    if len(reads) == 1:
        return reads[0]
    import pandas as pd

    labels = [
        pd.Series(
            0, index=r.index if is_pandas(r.index, "Index") else pd.Index(r.rows.time, name="t")
        )
        for r in reads
    ]
    index = pd.concat(labels, keys=range(len(reads)), names=["record"]).index
    rows = Rows._make(map(np.concatenate, zip(*(read.rows for read in reads), strict=True)))
    return Data(rows, index, reads[-1].origin)
