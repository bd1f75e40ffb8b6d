"""Tells the series in an array or a DataFrame apart."""

import copy
from collections.abc import Hashable
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from statlin.backend import Indices
from statlin.engine import timestamps
from statlin.estimators.many.call import By, named
from statlin.estimators.running import data as reading
from statlin.estimators.running import quaternions
from statlin.estimators.running import records as several
from statlin.estimators.running.data import Inputs, RecordLike, RowTimes
from statlin.models.state_space import StateSpace
from statlin.support import checks, labels
from statlin.support.caching import cached_property
from statlin.support.checks import Array
from statlin.support.facade import inside
from statlin.support.labels import copied, is_pandas

if TYPE_CHECKING:
    import pandas as pd

Number = TypeVar("Number", bound=np.generic)


class Split:
    """Rows are counted series after series: those of series k run from bounds[k].

    `shape` leads the shape of a result's arrays. `order` has the data's row for each of ours,
    unless they are the same.
    """

    ids: Any
    bounds: Indices
    shape: tuple[int, ...]
    order: Indices | None = None
    borrowed: int = 0  # how many numbers `detach` has to copy
    index: Any = None  # for `to_frame`; None if ids and times will do

    @cached_property
    def lengths(self) -> Indices:
        return self.bounds[1:] - self.bounds[:-1]

    @cached_property
    def numbers(self) -> Indices:
        """Each row's place in its series."""
        if self.is_stacked:
            return np.tile(np.arange(self.shape[1]), self.shape[0])
        return np.arange(self.bounds[-1]) - self.bounds[:-1].repeat(self.lengths)

    @property
    def is_stacked(self) -> bool:
        """Whether results have an axis for the series, as well as one for their rows."""
        return len(self.shape) == 2

    def saved_fields(self) -> dict[str, object] | None:
        """What is needed to run any series again, or None if there are no data."""
        return None

    def rows(self, k: int) -> slice:
        return slice(self.bounds[k], self.bounds[k + 1])

    def arranged(self, values: NDArray[Number]) -> NDArray[Number]:
        """Values for our rows, laid out as the data were."""
        if self.order is None:
            return values.reshape(*self.shape, *values.shape[1:])
        placed = np.empty_like(values)
        placed[self.order] = values
        return placed

    def labels(self, t: Array) -> "pd.Index":
        """The time of each row, as an Index for a frame that has no other."""
        raise NotImplementedError

    def one(self, k: int) -> tuple[RecordLike, RowTimes, Inputs]:
        """The data, time and u of series k, as a user would pass them."""
        raise NotImplementedError

    def columns(self, model: StateSpace) -> tuple[Array, Any, Array | None]:
        """y, time and u for our rows. A time or u that all series share has only one's rows."""
        raise NotImplementedError

    def detach(self) -> None:
        """Copy what is still the user's, who may then reuse it. Any thread may call this."""


class Stacked(Split):
    """An array (N, T, m)."""

    def __init__(self, data: Any, time: Any, u: Any) -> None:
        is_ready = type(data) is np.ndarray and data.dtype == np.float64 and data.flags.carray
        self.y = data if is_ready else checks.as_array("data", data, finite=False)
        if not self.y.size:
            raise ValueError(f"data must have at least one series and row, got {self.y.shape}")
        self.borrowed = self.y.size if is_ready else 0
        count, length = self.y.shape[:2]
        self.shape = (count, length)
        self.ids = range(count)
        self.bounds = np.arange(0, (count + 1) * length, length)
        if isinstance(time, str):
            raise TypeError(f"time names the column {time!r}, but the data are not a DataFrame")
        self.time = _own_times(time)
        self.u = _own_inputs(u)
        if time is not None and self.time.shape not in ((length,), self.shape):
            raise ValueError(
                f"time must have shape ({length},) or {self.shape}, got shape {self.time.shape}"
            )
        if u is not None and self.u.shape[: max(self.u.ndim - 1, 1)] not in ((length,), self.shape):
            raise ValueError(
                f"u must have shape ({length}, inputs) or ({count}, {length}, inputs), "
                f"got shape {self.u.shape}"
            )

    def labels(self, t: Array) -> "pd.Index":
        import pandas as pd

        given = t if self.time is None else np.asarray(self.time)
        is_dated = given.dtype.kind in "MO" or timestamps.large_origin("time", given) is not None
        return pd.Index(np.broadcast_to(given if is_dated else t, self.shape).ravel(), name="t")

    def one(self, k: int) -> tuple[RecordLike, RowTimes, Inputs]:
        time = np.asarray(self.time)[k] if np.ndim(self.time) == 2 else self.time
        return self.y[k], time, self.u[k] if np.ndim(self.u) == 3 else self.u

    def columns(self, model: StateSpace) -> tuple[Array, Any, Array | None]:
        outputs = inside(model).system.outputs
        time = self.time
        u = self.u
        if self.y.shape[2] != outputs:
            raise ValueError(
                f"data must have shape (series, rows, {outputs}), got shape {self.y.shape}"
            )
        if time is not None and time.ndim == 2:
            time = np.asarray(time).ravel()
        if u is not None and u.ndim == 3:
            u = u.reshape(self.bounds[-1], u.shape[2])
        return self.y.reshape(-1, outputs), time, _as_inputs(u, model)

    def saved_fields(self) -> dict[str, object]:
        return {"time": self.time, "u": self.u, "y": self.y}

    def detach(self) -> None:
        if self.borrowed:
            self.y = self.y.copy()
            self.borrowed = 0


def stacked(model: StateSpace, data: Any, time: Any, u: Any) -> Stacked:
    """From an array, or a list of equally long records, of which tables are read by name."""
    records = None if type(data) is np.ndarray else several.each(model, data, time, u)
    if records:
        if any(labels.index_of(record) is not None for record, _, _ in records):
            return Stacked(*_from_tables(model, records))
        data = [checks.as_array("data", record, finite=False) for record, _, _ in records]
        _check_shapes(data)
    data = quaternions.by_width("data", data, inside(model))
    if type(u) is not np.ndarray and several.are_tables(u):
        u = [_as_inputs(each, model) for each in several.as_records(u, model.inputs) or ()]
    return Stacked(data, time, u)


def _check_shapes(series: list[Array]) -> None:
    if len({y.shape for y in series}) > 1:
        raise ValueError(
            "the series in data must all have one shape; pad them with NaN, or use a "
            "DataFrame with by="
        )


def _from_tables(model: StateSpace, records: list[tuple[Any, Any, Any]]) -> list[Any]:
    """The y, time and u of all series."""
    found = []
    for k, record in enumerate(records):
        try:
            y, time, u = reading.unpacked(model, *record)
            y = checks.as_rows("data", y, inside(model).system.outputs, finite=False)
            time = None if time is None else np.asarray(timestamps.as_times("time", time))
            found.append((y, time, _as_inputs(u, model)))
        except (TypeError, ValueError) as error:
            raise named(k, error) from error
    _check_shapes([y for y, _, _ in found])
    parts = []
    for name, each in zip(("data", "time", "u"), zip(*found, strict=True), strict=True):
        if len({None if part is None else part.dtype.kind in "mMO" for part in each}) > 1:
            raise ValueError(f"the series must all have the same kind of {name}, or all have none")
        if len(set(map(np.shape, each))) > 1:
            raise ValueError(f"{name} must have one row for each row of every series")
        parts.append(None if each[0] is None else np.stack(each))
    return parts


class Grouped(Split):
    """A DataFrame, with its series in the order of their first rows."""

    def __init__(self, frame: Any, time: Any, u: Any, by: By) -> None:
        frame = labels.as_pandas("data", frame)
        if not is_pandas(frame, "DataFrame"):
            raise TypeError(
                f"by names a column, so data must be a DataFrame, got {type(frame).__name__}"
            )
        frame = copied(frame)
        keys, self.frame = take_ids(frame, by)
        if not len(frame):
            raise ValueError("data must have at least one row")
        codes, ids = keys.factorize()
        self.ids = ids.set_names(keys.names)
        self.index = frame.index
        self.shape = (len(frame),)
        self.bounds = np.append(0, np.bincount(codes).cumsum())
        if (codes[1:] < codes[:-1]).any():
            # NumPy sorts short integers by radix, in linear time.
            self.order = codes.astype(np.min_scalar_type(len(ids))).argsort(kind="stable")
        self.by_row = {"time": np.ndim(time) > 0, "u": u is not None and not reading.are_names(u)}
        self.time = _own_times(time) if self.by_row["time"] else time
        self.u = _own_inputs(u) if self.by_row["u"] else copy.copy(u)
        for name, value in (("time", self.time), ("u", self.u)):
            if self.by_row[name] and value.shape[:1] != self.shape:
                raise ValueError(
                    f"{name} must have one row for each of the {len(frame)} rows, "
                    f"got shape {value.shape}"
                )

    def one(self, k: int) -> tuple[RecordLike, RowTimes, Inputs]:
        rows = self.rows(k) if self.order is None else self.order[self.rows(k)]
        time = _taken(self.time, rows) if self.by_row["time"] else self.time
        return self.frame.iloc[rows], time, _taken(self.u, rows) if self.by_row["u"] else self.u

    def columns(self, model: StateSpace) -> tuple[Array, Any, Array | None]:
        # An infinite value fails its own series alone, whose error then quotes the word.
        y, time, u = reading.unpacked(model, self.frame, self.time, self.u, word=np.inf)
        u = _as_inputs(u, model)
        if self.order is None:
            return y, time, u
        return _taken(y, self.order), _taken(time, self.order), _taken(u, self.order)

    def saved_fields(self) -> dict[str, object]:
        series = self.arranged(np.arange(len(self.ids)).repeat(self.lengths))
        given = {"time": self.time, "u": self.u, "y": self.frame}
        return given | {"series": series, "index": self.index}

    @classmethod
    def from_saved(cls, *, time: Any, u: Any, y: Any, series: Indices, index: Any) -> "Grouped":
        """Its ids are the series' numbers."""
        key = max(map(str, [*y.columns, ""]), key=len) + "_"  # no column has this name
        split = cls(y.assign(**{key: series}), time, u, key)
        split.index = index
        return split


def take_ids(frame: Any, by: By) -> tuple[Any, Any]:
    """Each row's id as an Index, and the frame without the columns or levels that gave it."""
    import pandas as pd

    names = id_names(by)
    levels = [name for name in frame.index.names if name is not None]
    keys = [
        frame.index.get_level_values(name)
        if name in levels and name not in frame.columns
        else pd.Index(reading.column(frame, name, "by"))
        for name in names
    ]
    for name, key in zip(names, keys, strict=True):
        if key.hasnans:
            raise ValueError(f"the by column {name!r} has no id at row {key.isna().argmax()}")
    rest = frame.drop(columns=[name for name in names if name in frame.columns])
    used = [name for name in names if name not in frame.columns]
    if 0 < len(used) < frame.index.nlevels:
        rest = rest.droplevel(used)
    return keys[0] if len(keys) == 1 else pd.MultiIndex.from_arrays(keys), rest


def id_names(by: By) -> list[Hashable]:
    names: list[Any] = by if isinstance(by, list) else [by]
    if not names or any(np.ndim(name) and not isinstance(name, tuple) for name in names):
        raise TypeError(f"by must be a column's name or a list of them, got {checks.brief(by)}")
    return names


def _as_inputs(u: Inputs, model: StateSpace) -> Array | None:
    if u is None:
        return None
    if not model.inputs:
        raise ValueError("u was given, but the model has no inputs")
    return checks.as_rows(
        "u", labels.inputs_in_order(u, model.inputs), len(model.inputs), finite=False
    )


def _own_times(time: RowTimes) -> Any:
    return None if time is None else copied(timestamps.as_times("time", time))


def _own_inputs(u: Any) -> Any:
    u = labels.as_pandas("u", u)
    if u is None or is_pandas(u, "DataFrame"):
        return copied(u)
    return checks.as_array("u", u, finite=False)


def _taken(value: Any, rows: slice | Indices) -> Any:
    if value is None:
        return None
    if isinstance(rows, slice):
        return getattr(value, "iloc", value)[rows]
    return value.take(rows, axis=0)
