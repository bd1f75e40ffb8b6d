"""Results of many series. They keep their data, from which any one series is run again."""

from typing import Literal

import numpy as np

from statlin.estimators.filters.base import Filter
from statlin.estimators.many.many_result import ManyResult, series_of
from statlin.estimators.many.outcomes import Forecasts, ResultOrError, SeriesResults
from statlin.estimators.many.splits import Grouped, Split, Stacked
from statlin.estimators.results.result import Result
from statlin.estimators.running.priors import as_start, one_each
from statlin.files.kinds import indexes as calendar
from statlin.files.objects import Fields, Loaded, register, shaped
from statlin.support import checks
from statlin.support.facade import inside
from statlin.support.labels import is_pandas


def _write_table(table: Loaded) -> Fields:
    """Each column is stored as an index is, which covers numbers, text and dates."""
    frame = table if table.ndim == 2 else table.to_frame()
    columns = [calendar.as_index(frame.iloc[:, k]) for k in range(frame.shape[1])]
    return {"names": frame.columns, "columns": columns, "index": frame.index, "rank": table.ndim}


def _read_table(names: Loaded, columns: list[Loaded], index: Loaded, rank: int) -> Loaded:
    import pandas as pd

    _check_stored(columns)
    frame = pd.DataFrame({k: pd.Series(c).set_axis(index) for k, c in enumerate(columns)})
    return frame.set_axis(names, axis=1) if rank == 2 else frame[0]


def _check_stored(indexes: list[Loaded]) -> None:
    if any(is_pandas(index, "RangeIndex") for index in indexes):
        raise ValueError("a column must hold its values")  # a range is free to declare any length


def _write_argument(value: Loaded) -> Loaded:
    if isinstance(value, np.ndarray) and value.dtype.kind in "mMO":
        return {"shape": value.shape, "entries": calendar.as_index(value.ravel())}
    return value


def _read_argument(value: Loaded) -> Loaded:
    if not isinstance(value, dict):
        return value
    _check_stored([value["entries"]])
    return value["entries"].to_numpy().reshape(value["shape"])


def _write(result: ManyResult) -> Fields:
    fields = series_of(result).saved_fields()
    data = fields["data"]
    if data is not None:
        data["time"] = _write_argument(data["time"])
        data["u"] = _write_argument(data["u"])
    return fields


def _read_split(
    y: Loaded, time: Loaded, u: Loaded, series: Loaded = None, index: Loaded = None
) -> Split:
    time = _read_argument(time)
    u = _read_argument(u)
    if series is None:
        return Stacked(shaped("y", y, None, None, None), time, u)
    codes = shaped("series", series, len(index), dtype=np.int64)
    return Grouped.from_saved(time=time, u=u, y=y, series=codes, index=index)


def _read(
    filter: Loaded,
    method: Literal["filter", "smooth"],
    steps: bool,
    ids: Loaded,
    data: Fields | None,
    alone: Loaded,
    outcomes: list[Loaded],
    t: Loaded,
    mean: Loaded,
    cov: Loaded,
    nis: Loaded,
    logliks: Loaded,
    weights: Loaded,
    priors: Loaded = None,
) -> ManyResult:
    checks.check_type("filter", filter, Filter)
    if method not in ("filter", "smooth"):
        raise ValueError(f'method must be "filter" or "smooth", got {checks.brief(method)}')
    count = len(shaped("logliks", logliks, None))
    each = dict[int, ResultOrError]()
    for k, one in zip(shaped("alone", alone, None, dtype=np.int64).tolist(), outcomes, strict=True):
        checks.check_type("each outcome", one, Result, str)
        each[range(count)[k]] = ValueError(one) if isinstance(one, str) else one
    names = range(count) if ids is None else ids
    split = Forecasts(names, each) if data is None else _read_split(**data)
    if not len(split.ids) == len(names) == count:
        raise ValueError(f"ids and data must cover the {count} series")
    split.ids = names
    rows = int(split.bounds[-1])
    n = len(filter.model.states)
    entries = [] if priors is None else one_each(priors, count, "series")
    series = SeriesResults.from_saved(
        estimator=inside(filter),
        method=method,
        steps=bool(steps),
        split=split,
        outcomes=each,
        t=shaped("t", t, None),
        mean=shaped("mean", mean, rows, n),
        cov=None if cov is None else shaped("cov", cov, None, n, n),
        nis=shaped("nis", nis, rows),
        logliks=logliks,
        weights=None if weights is None else shaped("weights", weights, rows, None),
        priors=[as_start(filter.model, *entry) for entry in entries],
    )
    return ManyResult(series)


register("ManyResult", ManyResult, _write, _read)
register(
    "Table",
    lambda thing: is_pandas(thing, "DataFrame", "Series"),
    _write_table,
    _read_table,
    is_part=True,
)
