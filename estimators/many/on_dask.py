"""Many series in a Dask DataFrame.

Rows are tagged with where they stand, shuffled so that each series is in one partition, run there
as pandas data, and sent back to where they stood. Dask does all the scheduling and recovery.
"""

import dataclasses
import threading
from collections.abc import Hashable, Mapping
from functools import lru_cache
from types import MappingProxyType
from typing import Any, NamedTuple, NoReturn

import cloudpickle
import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
from dask.dataframe.utils import make_meta

from statlin.estimators.many import local, splits
from statlin.estimators.many.call import By, Call, named
from statlin.estimators.many.many_result import BaseManyResult, series_of
from statlin.estimators.results.result import Result, frame_columns
from statlin.estimators.running import data as reading
from statlin.estimators.running import quaternions
from statlin.estimators.running.data import Inputs, RowTimes
from statlin.support import checks
from statlin.support.caching import cached_property
from statlin.support.checks import Array
from statlin.support.facade import inside

# Columns that tag a row with its partition, its place there, its index, and a hash of its id.
PART = "__statlin_part"
ROW = "__statlin_row"
INDEX = "__statlin_index"
KEY = "__statlin_key"
_LOADING = threading.Lock()


class PartitionSpec(NamedTuple):
    """How to read a partition."""

    time: RowTimes
    u: Inputs
    by: list[Hashable]
    columns: list[Hashable]
    index_name: Hashable
    results: list[str]


class LazyResult(BaseManyResult):
    """A `Result` whose rows stay on the cluster. Nothing runs until something is asked for.

    `to_frame()` is a Dask DataFrame. `result[id]` fetches one series and runs it here. The first
    look at `ids`, `loglik`, `logliks` or `failures` runs every series.
    """

    _call: Call
    _source: Any
    _spec: PartitionSpec
    _frames: list[Any]
    _summaries: list[Any]

    def __init__(self, call: Call, data: Any, time: RowTimes, u: Inputs, by: By) -> None:
        how = _check(call, make_meta(data), time, u, by)
        # The workers' own threads fill the cores.
        sent = dask.delayed(cloudpickle.dumps(dataclasses.replace(call, n_jobs=call.n_jobs or 1)))
        tagged = [dask.delayed(_tag)(part, k, how) for k, part in enumerate(data.to_delayed())]
        gathered = _from_parts(tagged, _tag(make_meta(data), 0, how)).shuffle(on=KEY)
        pairs = [dask.delayed(_run, nout=2)(sent, part, how) for part in gathered.to_delayed()]
        self._set(_call=call, _source=data, _spec=how)
        self._set(_frames=[pair[0] for pair in pairs], _summaries=[pair[1] for pair in pairs])

    def to_frame(self) -> Any:
        """A lazy frame of <state> and <state>_std, with the data's index and order."""
        source = self._source
        how = self._spec
        count = len(self._frames)
        meta = _run(b"", _tag(make_meta(source), 0, how), how)[0]
        home = _from_parts(self._frames, meta).set_index(PART, divisions=[*range(count + 1)])
        parts = [dask.delayed(_untag)(part, how) for part in home.to_delayed()]
        is_divided = source.known_divisions and source.npartitions == count
        return _from_parts(parts, _untag(meta, how), source.divisions if is_divided else None)

    def __getitem__(self, name: Hashable) -> Result:
        how = self._spec
        parts = [dask.delayed(_select)(part, name, how) for part in self._source.to_delayed()]
        rows = pd.concat(dask.compute(*parts))
        if not len(rows):
            raise KeyError(f"no series has the id {name!r}")
        try:
            return self._call.alone(rows, how.time, how.u)
        except (TypeError, ValueError) as error:
            raise named(name, error) from error

    @cached_property
    def _summary(self) -> pd.DataFrame:
        parts = [part for part in dask.compute(*self._summaries) if part is not None]
        if not parts:
            raise ValueError("data must have at least one row")
        return pd.concat(parts).sort_values([PART, ROW])

    @cached_property
    def ids(self) -> Any:
        return self._summary.index

    @cached_property
    def logliks(self) -> Array:
        return checks.read_only(self._summary["loglik"].to_numpy())

    @cached_property
    def loglik(self) -> float:
        return float(np.nansum(self.logliks))

    @property
    def failures(self) -> Mapping[Hashable, Exception]:
        return MappingProxyType(dict(self._summary["error"].dropna().items()))

    def forecast(self, time: object, *, u: object = None) -> NoReturn:
        raise TypeError("on Dask data, forecast takes one series, as in result[id].forecast(…)")

    def __bool__(self) -> bool:
        return True  # without running anything, as `len` would

    def __repr__(self) -> str:
        return f"Result(lazy, {len(self._frames)} partitions, by={checks.listed(self._spec.by)})"


def _check(call: Call, meta: pd.DataFrame, time: Any, u: Inputs, by: By) -> PartitionSpec:
    """Refuse at once whatever the columns alone show to be wrong."""
    if by is None:
        raise TypeError(
            "a Dask DataFrame needs by= to name its series; for one long series, pass its "
            "partitions to advance in turn"
        )
    if hasattr(time, "dask") or np.ndim(time) or not (u is None or reading.are_names(u)):
        raise TypeError("with a Dask DataFrame, time and u must be names of its columns")
    model = call.model
    names = splits.id_names(by)
    columns = list(meta.columns)
    reading.from_frame(model, splits.take_ids(meta, by)[1], time, u)
    if set(model.outputs) <= set(columns):
        inputs = model.inputs if u is None else [checks.as_name("u", n) for n in checks.as_items(u)]
        scalars = [rotation.scalar for rotation in quaternions.measured(inside(model))]
        needed = {*names, getattr(time, "name", time), *inputs, *model.outputs, *scalars}
        columns = [name for name in columns if name in needed]
    return PartitionSpec(time, u, names, columns, meta.index.name, frame_columns(model.states))


def _from_parts(parts: list[Any], meta: pd.DataFrame, divisions: Any = None) -> Any:
    with dask.config.set({"dataframe.convert-string": False}):  # ids and index stay as they are
        return dd.from_delayed(parts, meta=meta, divisions=divisions, verify_meta=False)


def _tag(part: pd.DataFrame, number: int, how: PartitionSpec) -> pd.DataFrame:
    ids = splits.take_ids(part, how.by)[0]  # a missing id is refused here, where its row is known
    tagged = part[how.columns].reset_index(drop=True)
    for name in how.by:  # each partition may have categories of its own
        kind = tagged[name].dtype if name in how.columns else None
        if isinstance(kind, pd.CategoricalDtype):
            tagged[name] = tagged[name].astype(kind.categories.dtype)
    tagged[INDEX] = part.index
    tagged[PART] = number
    tagged[ROW] = np.arange(len(part))
    tagged[KEY] = _hashed(ids)
    return tagged


def _hashed(ids: Any) -> Any:
    """Equal for equal ids, though files may hold them in different units and types."""
    levels = {}
    for k in range(ids.nlevels):
        level = ids.get_level_values(k)
        if isinstance(level.dtype, pd.CategoricalDtype):
            level = level.astype(level.dtype.categories.dtype)
        level = level.infer_objects()
        if level.dtype.kind == "M" or level.inferred_type in ("date", "datetime"):
            level = pd.to_datetime(level, utc=True).as_unit("s")
        elif level.dtype.kind == "m":
            level = pd.TimedeltaIndex(level).as_unit("s")
        elif level.dtype.kind in "biuf":
            level = level.astype(np.float64) + 0.0  # which makes -0.0 a plain zero
        levels[k] = level
    return pd.util.hash_pandas_object(pd.DataFrame(levels), index=False).to_numpy()


def _untag(part: pd.DataFrame, how: PartitionSpec) -> pd.DataFrame:
    ordered = part.sort_values(ROW)
    return ordered[how.results].set_axis(pd.Index(ordered[INDEX]).rename(how.index_name))


def _run(
    sent: bytes, part: pd.DataFrame, how: PartitionSpec
) -> tuple[pd.DataFrame, pd.DataFrame | None]:
    """The tagged results of whole series, and a line about each series."""
    part = part.sort_values([PART, ROW], ignore_index=True)
    tags = part[[INDEX, PART, ROW]]
    values = np.empty((0, len(how.results)))
    summary = None
    if len(part):
        data = part[how.columns].set_axis(pd.Index(part[INDEX]).rename(how.index_name))
        with _LOADING:
            call = _load(sent)
        result = local.run(call, data, how.time, how.u, how.by)
        split = series_of(result).split
        failures = result.failures
        values = result.to_frame().to_numpy()
        firsts = split.bounds[:-1] if split.order is None else split.order[split.bounds[:-1]]
        summary = tags[[PART, ROW]].take(firsts).set_axis(result.ids)
        summary["loglik"] = series_of(result).found.logliks
        summary["error"] = np.array([failures.get(name) for name in result.ids], dtype=object)
    return pd.concat([tags, pd.DataFrame(values, columns=how.results)], axis=1), summary


@lru_cache(maxsize=8)
def _load(sent: bytes) -> Call:
    """One filter for all of a worker's tasks, so that it compiles once."""
    call: Call = cloudpickle.loads(sent)
    return call


def _select(part: pd.DataFrame, name: Hashable, how: PartitionSpec) -> pd.DataFrame:
    ids, rest = splits.take_ids(part, how.by)
    return rest[ids.isin([name])]
