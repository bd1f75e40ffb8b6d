"""`DualFilter.learn`: tempered passes, a polish, and a last run that reports the states."""

import itertools
from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from statlin import gaussian
from statlin.engine.records import Records
from statlin.engine.rows import Rows
from statlin.estimators.dual import tempering
from statlin.estimators.dual.polish import Polisher
from statlin.estimators.dual.tempering import TrainingRecord, state_count, unknowns_in
from statlin.estimators.filters import smoothing
from statlin.estimators.filters.kalman import KalmanEstimator
from statlin.estimators.results.result import Result, ResultData
from statlin.estimators.running.data import Data
from statlin.estimators.running.kalman_setup import KalmanSetup
from statlin.estimators.running.priors import Priors, is_shared
from statlin.estimators.running.records import priors_for, read_each
from statlin.estimators.running.setup import Variant
from statlin.gaussian import Contents, Gaussian
from statlin.rules import Taylor
from statlin.support import checks
from statlin.support.checks import Array, StepError
from statlin.support.facade import inside
from statlin.support.hints import Name, Names, Progress, TableLike, Times
from statlin.support.labels import is_pandas

PASSES = 20
OPENING = 200  # rows from which a record's first state is guessed


def learn(
    fresh: KalmanEstimator,
    data: TableLike | Sequence[TableLike],
    time: Name | Times | Sequence[Times] | None,
    u: Names | TableLike | Sequence[TableLike] | None,
    passes: int | None,
    polish: int,
    progress: Progress | None,
    prior: Priors = None,
) -> Result:
    """See `DualFilter.learn`. `fresh` is an estimator that has seen nothing yet."""
    passes, polish = _as_counts(fresh.setup, passes, polish)
    if is_shared(prior):
        fresh = fresh.for_one_record(prior)
        prior = None
    reads = read_each(fresh, data, time, u)
    starts = priors_for(fresh.model, prior, len(reads))
    if prior is not None:
        fresh = fresh.with_prior(starts[0])  # a result begins at its filter's prior
    setup = fresh.setup
    records = [
        TrainingRecord(read.rows, start, fresh.t0)
        for read, start in zip(reads, starts, strict=True)
    ]
    unknowns = unknowns_in(setup.model.prior, setup)
    done = itertools.count(1)

    def tick() -> None:
        if progress:
            progress(next(done) / (passes + polish + 1))

    is_held = passes > 1 or polish > 0
    if is_held:
        span = min(tempering.RANGE, 10.0 ** min(passes - 1, 9))  # few passes fall by tens
        with checks.quietly():  # the last run warns
            unknowns = tempering.temper(setup, records, tempering.inflations(passes, span), tick)
    if polish:
        polisher = Polisher(setup, records, unknowns.mean)
        polisher.consider([_first_state(setup, record, unknowns) for record in records])
        polisher.descend(polish, tick)
        if polisher.is_astray():
            checks.warn(
                "the polish found no free run that follows the data, so it was left out; the plant "
                "may be disturbed, unstable or chaotic, or the records too long"
            )
        else:
            unknowns = polisher.belief()
            fresh = fresh.with_setup(setup.with_(rule=Taylor()))
    result = report(fresh, reads, records, unknowns, is_held)
    if progress:
        progress(1.0)
    return result


def _first_state(setup: KalmanSetup, record: TrainingRecord, unknowns: Gaussian) -> Array:
    """From the smoother. A free run from the prior's mean may start in the wrong valley."""
    known = gaussian.assemble(Contents(unknowns.mean, np.zeros(len(unknowns.mean))))
    model = setup.model.replace(prior=record.with_unknowns(known))
    plain = setup.with_(model=model, rule=Taylor(), iterations=1, outliers={})
    opening = Rows._make(part[:OPENING] for part in record.rows)
    with suppress(StepError), checks.quietly():
        found = smoothing.smooth(plain, record.t0, opening)
        return found.records.means[0, : len(record.start.mean)]
    return record.start.mean


def _as_counts(setup: KalmanSetup, passes: int | None, polish: int) -> tuple[int, int]:
    unknowns = inside(setup.model).unknowns
    if not unknowns.learned.unknowns:
        raise ValueError("there is nothing to learn: the model must come from augment")
    changes = bool(setup.recipe.adapt) or any(rate.any() for rate in unknowns.drift.values())
    if passes is None:
        passes = 1 if changes else PASSES
    passes = checks.as_count("passes", passes)
    polish = checks.as_count("polish", polish, least=0)
    if changes and (passes > 1 or polish):
        raise ValueError(
            "with drift or adapt the plant differs from row to row, so the data cannot be gone "
            "over again; use passes=1 and no polish"
        )
    if polish and setup.options.outliers:
        raise ValueError("polish is least squares and would ignore outliers=; leave one out")
    return passes, polish


def report(
    fresh: KalmanEstimator,
    reads: list[Data],
    records: list[TrainingRecord],
    unknowns: Gaussian,
    is_held: bool,
) -> Result:
    """Filter every record. Unknowns that have seen the data already learn no more from them."""
    setup = fresh.setup
    model = setup.model
    variant = Variant(first_held=state_count(setup) if is_held else 0)
    found = []
    loglik = 0.0
    for k, record in enumerate(records):
        start = record.with_unknowns(unknowns) if is_held or k > 0 else model.prior
        outcome = setup.run(
            record.rows, start, t0=record.t0, kept=len(model.states), variant=variant
        )
        found.append(outcome.records)
        loglik += outcome.loglik
        if not is_held:
            unknowns = unknowns_in(outcome.final.belief, setup)
    after = fresh.ended(reads[-1], outcome.final)
    return Result(ResultData(Records.joined(found), loglik, _joined(reads), fresh, after))


def _joined(reads: list[Data]) -> Data:
    if len(reads) == 1:
        return reads[0]
    import pandas as pd

    labels = []
    for read in reads:
        has_index = is_pandas(read.index, "Index")
        own = read.index if has_index else pd.Index(read.rows.time, name="t")
        labels.append(pd.Series(0, index=own))
    index = pd.concat(labels, keys=range(len(reads)), names=["record"]).index
    rows = Rows._make(map(np.concatenate, zip(*(read.rows for read in reads), strict=True)))
    return Data(rows, index, reads[-1].origin)
