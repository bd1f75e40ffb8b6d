"""Runs many series on this machine, each by the quickest way that is open to it."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from statlin.estimators.filters.kalman import GaussianFilter
from statlin.estimators.many import looping, replay, series_table, threads
from statlin.estimators.many.call import Call
from statlin.estimators.many.many_result import ManyResult, Outcome, blank, place
from statlin.estimators.many.series_table import Found, Table
from statlin.estimators.many.splits import Grouped, Split, stacked
from statlin.estimators.running.data import warn_of_unused_times


def run(call: Call, data: Any, time: Any, u: Any, by: Any) -> ManyResult:
    if time is None:
        warn_of_unused_times(call.model, data)
    split = stacked(call.model, data, time, u) if by is None else Grouped(data, time, u, by)
    # Another core copies the data while this one reads them and works out shared covariances.
    with threads.meanwhile(split.detach, split.borrowed, threads.count(call.n_jobs)):
        found = _compiled(call, split) if isinstance(call.estimator, GaussianFilter) else None
    if found is None:
        split.columns(call.model)  # what is wrong with every series is not one to skip
    left = range(len(split.ids)) if found is None else np.flatnonzero(~found.is_done).tolist()
    outcomes = _each_alone(call, split, left)
    failed = {k: error for k, error in outcomes.items() if isinstance(error, Exception)}
    failures = dict(zip(_names(split, list(failed)), failed.values(), strict=True))
    call.report(failures)
    found = found or blank(call, split, outcomes)
    place(found, split, outcomes)
    return ManyResult(call, split, found, outcomes)


def _names(split: Split, places: list[int]) -> list[Any]:
    return places if isinstance(split.ids, range) else list(split.ids[places])


def _compiled(call: Call, split: Split) -> Found | None:
    core = call.estimator._core
    t0 = call.estimator._t0
    smooths = call.method == "smooth"
    read = series_table.read(split, core.model, t0, call.estimator._first_origin)
    is_iterated = core.recipe.iterations > 1 and core.model._nonlinear_part()
    if smooths and (is_iterated or core.model._system.is_joint):
        return None  # Python steers these smoothers, and is a small part of their cost
    found = _run_table(call, read)
    if np.any(read.offset):
        found.time = found.time + read.offset
    return found


def _run_table(call: Call, read: Table) -> Found:
    core = call.estimator._core
    t0 = call.estimator._t0
    smooths = call.method == "smooth"
    split = read.split
    shared = replay.run(core, t0, read, smooths, call.n_jobs)
    left = np.flatnonzero(~(read.suspects if shared is None else read.suspects | shared.is_done))
    if shared and not len(left):
        return shared
    found = looping.run(core, t0, read, left, smooths, call.n_jobs)
    if shared and shared.covs is not None and found.covs is not None:
        rows = shared.is_done.repeat(split.lengths)
        found.means[rows] = shared.means[rows]
        found.nis[rows] = shared.nis[rows]
        found.covs[rows] = shared.covs[split.numbers[rows]]
        found.weights = None
        found.logliks[shared.is_done] = shared.logliks[shared.is_done]
        found.is_done |= shared.is_done
    return found


def _each_alone(call: Call, split: Split, places: Any) -> dict[int, Outcome]:
    """The plain way, which any estimator has. It also puts a failure into words."""
    outcomes: dict[int, Outcome] = {}
    failed: list[int] = []

    def work(drawn: Iterator[int]) -> None:
        for k in drawn:
            if failed and call.errors == "raise" and k > min(failed):
                return
            try:
                outcomes[k] = call.alone(*split.one(k))
            except Exception as error:
                outcomes[k] = error
                failed.append(k)

    if len(places):
        is_serial = len(places) == 1 or (call.n_jobs is None and _calls_python(call.estimator))
        threads.share(work, places, 1 if is_serial else threads.count(call.n_jobs))
    return dict(sorted(outcomes.items()))


def _calls_python(estimator: Any) -> bool:
    """Whether an estimator may run its user's code."""
    with estimator._core.lend(estimator._fresh()._stream.layout.flat) as engine:
        return any(each.callbacks.are_used for each in getattr(engine, "engines", [engine]))
