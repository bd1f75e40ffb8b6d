"""Results of many series. They keep their data, from which any one series is run again."""

from typing import Any

import numpy as np

from statlin.estimators.filters.base import Filter
from statlin.estimators.many.call import Call
from statlin.estimators.many.many_result import Forecasts, ManyResult, Outcome
from statlin.estimators.many.series_table import Found
from statlin.estimators.many.splits import Grouped, Split, Stacked
from statlin.estimators.results.result import Result
from statlin.files.kinds import indexes as calendar
from statlin.files.objects import Fields, register, shaped
from statlin.support import checks
from statlin.support.labels import is_pandas


def _write_table(table: Any) -> Fields:
    """Each column is stored as an index is, which covers numbers, text and dates."""
    frame = table if table.ndim == 2 else table.to_frame()
    columns = [calendar.as_index(frame.iloc[:, k]) for k in range(frame.shape[1])]
    return {"names": frame.columns, "columns": columns, "index": frame.index, "rank": table.ndim}


def _read_table(names: Any, columns: list[Any], index: Any, rank: int) -> Any:
    import pandas as pd

    _check_stored(columns)
    frame = pd.DataFrame({k: pd.Series(c).set_axis(index) for k, c in enumerate(columns)})
    return frame.set_axis(names, axis=1) if rank == 2 else frame[0]


def _check_stored(indexes: list[Any]) -> None:
    if any(is_pandas(index, "RangeIndex") for index in indexes):
        raise ValueError("a column must hold its values")  # a range is free to declare any length


def _write_argument(value: Any) -> Any:
    if isinstance(value, np.ndarray) and value.dtype.kind in "mMO":
        return {"shape": value.shape, "entries": calendar.as_index(value.ravel())}
    return value


def _read_argument(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    _check_stored([value["entries"]])
    return value["entries"].to_numpy().reshape(value["shape"])


def _write(result: ManyResult) -> Fields:
    call = result._call
    split = result._split
    found = result._found
    given: Fields = {}
    if isinstance(split, (Stacked, Grouped)):
        given = {"time": _write_argument(split.time), "u": _write_argument(split.u)}
    if isinstance(split, Stacked):
        given["y"] = split.y
    elif isinstance(split, Grouped):
        series = split.arranged(np.arange(len(split.ids)).repeat(split.lengths))
        given |= {"y": split.frame, "series": series, "index": split.index}
    alone = result._outcomes
    return {
        "filter": call.estimator._fresh(),
        "method": call.method,
        "steps": call.steps,
        "ids": None if isinstance(split.ids, range) else split.ids,
        "data": given or None,
        "alone": np.array(list(alone), dtype=np.int64),
        "outcomes": [one if isinstance(one, Result) else str(one) for one in alone.values()],
        "t": found.time,
        "mean": found.means,
        "cov": found.covs,
        "nis": found.nis,
        "logliks": found.logliks,
        "weights": found.weights,
    }


def _read_split(y: Any, time: Any, u: Any, series: Any = None, index: Any = None) -> Split:
    time = _read_argument(time)
    u = _read_argument(u)
    if series is None:
        return Stacked(shaped("y", y, None, None, None), time, u)
    key = max(map(str, [*y.columns, ""]), key=len) + "_"  # no column has this name
    codes = shaped("series", series, len(index), dtype=np.int64)
    split = Grouped(y.assign(**{key: codes}), time, u, key)
    split.index = index
    return split


def _read(
    filter: Filter,
    method: str,
    steps: bool,
    ids: Any,
    data: Fields | None,
    alone: Any,
    outcomes: list[Any],
    t: Any,
    mean: Any,
    cov: Any,
    nis: Any,
    logliks: Any,
    weights: Any,
) -> ManyResult:
    checks.check_type("filter", filter, Filter)
    if method not in ("filter", "smooth"):
        raise ValueError(f'method must be "filter" or "smooth", got {checks.brief(method)}')
    count = len(shaped("logliks", logliks, None))
    each = dict[int, Outcome]()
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
    found = Found(
        shaped("t", t, None),
        shaped("mean", mean, rows, n),
        None if cov is None else shaped("cov", cov, None, n, n),
        shaped("nis", nis, rows),
        logliks,
        np.ones(count, dtype=bool),
        None if weights is None else shaped("weights", weights, rows, None),
    )
    return ManyResult(Call(filter, method, bool(steps), "skip", None), split, found, each)


register("ManyResult", ManyResult, _write, _read)
register(
    "Table",
    lambda thing: is_pandas(thing, "DataFrame", "Series"),
    _write_table,
    _read_table,
    is_part=True,
)
