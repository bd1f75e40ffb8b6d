"""Reads the arrays and tables that users pass to a filter."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from statlin.engine import rows, timestamps
from statlin.engine.rows import Rows
from statlin.engine.timestamps import Origin
from statlin.estimators.running import quaternions
from statlin.estimators.running.filter_model import FilterModel
from statlin.kernels.kalman.driver import Clock
from statlin.support import checks, labels
from statlin.support.checks import Array
from statlin.support.facade import inside
from statlin.support.hints import Name, Names, TableLike, Times
from statlin.support.labels import is_pandas

RecordLike: TypeAlias = TableLike  # the outputs of one series, and perhaps its times and inputs
RowTimes: TypeAlias = Times | Name | None  # a time for each row, or the name of their column
Inputs: TypeAlias = TableLike | Names | None  # a row for each row, or the names of their columns

TIME_KINDS = ("datetime64", "datetime", "date", "period", "timedelta64", "timedelta")
TIME_NAMES = ("t", "time", "timestamp")


class Data(NamedTuple):
    """One record, as it was read."""

    rows: Rows
    index: Any  # for `to_frame`; None if the times will do
    origin: Origin  # the datetime or large whole number at which the rows' time is zero, if any


def read(
    model: FilterModel, data: Any, time: Any, u: Any, clock: Clock, origin: Origin, slack: float
) -> Data:
    """Rows that carry on from `clock`."""
    given = data = labels.as_pandas("data", data)
    index = labels.index_of(data)
    data, time, u = unpacked(model, data, time, u)
    facts = inside(model)
    system = facts.system
    y = checks.as_rows("data", data, system.outputs, finite=False)
    checks.refuse_where("data", np.isinf(y), y, "must be finite, or NaN where missing")
    if not len(y):
        raise ValueError("data must have at least one row")
    if time is None:
        warn_of_unused_times(model, given)
        step = system.period or clock.usual_gap or 1.0
        start = 0.0 if math.isnan(clock.t) else clock.t
        done = 1.0 if clock.is_measured else 0.0
        seconds = start + step * np.arange(done, done + len(y))
    else:
        time = timestamps.as_times("time", time)
        seconds, origin = as_seconds(model, "time", time, origin, clock.t)
        seconds = checks.as_vector("time", seconds, len(y))
        seconds[np.abs(seconds - clock.t) <= slack] = clock.t
        rows.check_order(seconds, clock.t)
        index = _as_index(time, origin) if index is None else index
    is_later = seconds[0] > clock.t
    if is_later and not (clock.row or clock.is_measured) and facts.steps_vary_by_row:
        raise ValueError(
            "dynamics that vary by row have no entry for the step from t0 to the first row"
        )
    is_new_row = clock.is_measured or (is_later and clock.row)
    first = clock.row + 1 if is_new_row else clock.row
    inputs = rows.as_inputs(u, system, y)
    if not len(inputs) and system.inputs and (system.dynamics.needs or system.dynamics.may_need):
        raise ValueError(
            f"u must be given: the model has the inputs {checks.listed(system.inputs)}"
        )
    taken = Rows(seconds, np.arange(first, first + len(y)), inputs, y)
    return Data(taken, labels.copied(index), origin)


def unpacked(
    model: FilterModel, data: Any, time: Any, u: Any, word: float | None = None
) -> tuple[Any, Any, Any]:
    """The outputs, time and inputs, from wherever in the data's columns or index they are."""
    index = labels.index_of(data)
    if is_pandas(data, "DataFrame"):
        data, time, u = from_frame(model, data, time, u, word)
    else:
        data = quaternions.by_width("data", data, inside(model))
    if time is None and getattr(index, "inferred_type", None) in TIME_KINDS:
        time = index
    if isinstance(time, str) and time == getattr(index, "name", None):
        time = index
    if isinstance(time, str):
        raise TypeError(f"time names the column {time!r}, but the data are not a DataFrame")
    return data, time, u


def _as_index(time: Any, origin: Origin) -> Any:
    """Times label the rows if floats would not do them justice."""
    if isinstance(origin, int) and time.dtype.kind in "iu":
        import pandas as pd

        return pd.Index(np.ravel(time), name="t")
    return time if time.dtype.kind == "M" else None


def as_seconds(
    model: FilterModel, name: str, time: Any, origin: Origin, now: float
) -> tuple[Array, Origin]:
    """Times for a filter whose clock shows `now`, and the origin that they count from."""
    is_new = math.isnan(now)
    if is_new and origin is None:
        large = timestamps.large_origin(name, time)
        origin = None if large is None or inside(model).uses_time else large
    seconds, found = timestamps.as_seconds(name, time, origin)
    if origin is None and found is not None and not is_new:
        raise TypeError(f"{name} is a datetime, but the filter's clock was started with a number")
    return seconds, found


def warn_of_unused_times(model: FilterModel, data: Any) -> None:
    """Neither a column nor an index of numbers is taken as the time unless it is named."""
    system = inside(model).system
    if system.needs_even_times or not is_pandas(data, "DataFrame", "Series"):
        return
    step = system.period or 1.0
    for name, times in _possible_times(model, data):
        if not np.allclose(np.diff(np.unique(times)), step, rtol=1e-6, atol=0):
            checks.warn(
                f"rows were taken as {step:g} apart; for the log's times, give time={name!r}"
            )
            return


def _possible_times(model: FilterModel, data: Any) -> Iterator[tuple[Any, Any]]:
    """The index in which `read_log` leaves the seconds, and what else looks like the time."""
    facts = inside(model)
    index = data.index
    if "notes" in data.attrs and index.dtype.kind == "f" and index.name not in (None, "row"):
        yield index.name, index
    if facts.system.period:
        return  # a model with its own step needs no times
    if index.inferred_type in TIME_KINDS:
        return  # such an index is taken as the time
    named = [(index.name, index), *(data.items() if data.ndim == 2 else ())]
    for name, times in named:
        if name in facts.outputs or name in facts.inputs:
            continue
        kind = times.dtype.kind
        if kind in "Mm":
            yield name, (times - times.min()).dropna().dt.total_seconds()
        elif kind in "fiu" and str(name).lower() in TIME_NAMES:
            yield name, times.dropna().to_numpy(dtype=np.float64)


def from_frame(
    model: FilterModel, frame: Any, time: Any, u: Any, word: float | None = None
) -> tuple[Array, Any, Any]:
    """The outputs, time and inputs. A word among numbers is refused, or else becomes `word`."""
    facts = inside(model)
    used = set(facts.inputs if u is None else ())
    if time is not None and np.ndim(time) == 0:
        time = getattr(time, "name", time)  # a SymPy symbol
        used.add(time)
        time = (
            frame.index
            if time == frame.index.name and time not in frame
            else column(frame, time, "time")
        )
    if u is None and facts.inputs:
        u = columns(frame, facts.inputs, "input", word)
    elif are_names(u):
        names = [checks.as_name("u", item) for item in checks.as_items(u)]
        used |= set(names)
        u = columns(frame, names, "input", word)
    outputs = facts.outputs
    rest = [name for name in frame.columns if name not in used]
    is_unnamed = all(sensor.outputs is None for sensor in facts.sensors.values())
    if is_unnamed and len(rest) == len(outputs) and not set(outputs) & set(rest):
        return columns(frame, rest, "output", word), time, u
    checks.refuse_repeats("the sensors' outputs, which pick a DataFrame's columns", outputs)
    rotations = quaternions.measured(facts)
    wanted = quaternions.with_scalars(outputs, rotations, frame.columns)
    values = columns(frame, wanted, "output", word)
    return quaternions.narrowed("data", values, wanted, rotations), time, u


def are_names(value: Any) -> bool:
    """Whether an argument names columns, rather than holding values."""
    is_listed = isinstance(value, (list, tuple)) or is_pandas(value, "Index")
    is_listed |= isinstance(value, np.ndarray) and value.ndim == 1
    items = value if is_listed else [value]
    return all(isinstance(item, str) or getattr(item, "is_Symbol", False) for item in items)


def column(frame: Any, name: Any, role: str) -> Any:
    if name not in frame.columns:
        raise ValueError(
            f"the data have no {role} column {name!r}; they have {checks.listed(frame.columns)}"
        )
    if frame[name].ndim > 1:
        raise ValueError(f"the data have more than one column named {name!r}")
    return frame[name]


def columns(frame: Any, names: Any, role: str, word: float | None = None) -> Array:
    values = np.empty((len(frame), len(names)))
    for k, name in enumerate(names):
        found = column(frame, name, role)
        label = f"the {role} column {name!r}"
        try:
            if found.dtype.kind in "mMc":
                raise TypeError
            if found.dtype.kind == "O":
                values[:, k] = checks.as_array(label, found.to_numpy(), finite=False)
            else:
                values[:, k] = found.to_numpy(dtype=np.float64, na_value=np.nan)
            if found.dtype.kind in "iu":
                checks.warn_of_rounding(label, found.array, values[:, k])
        except (TypeError, ValueError):
            values[:, k] = _despite_words(found, label, word)
    return values


def _despite_words(column: Any, label: str, word: float | None) -> Array:
    import pandas as pd

    got = str(column.dtype)
    if column.dtype.kind == "O":
        try:
            numbers = pd.to_numeric(column.astype(object), errors="coerce")
        except OverflowError:
            raise TypeError(f"{label} must hold numbers that a float can hold") from None
        is_word = (numbers.isna() & column.notna()).to_numpy()
        if word is not None and numbers.notna().any() and numbers.dtype.kind == "f":
            return np.where(is_word, word, numbers)
        if is_word.any():
            got = f"{checks.brief(column.iloc[is_word.argmax()])} at row {is_word.argmax()}"
    raise TypeError(f"{label} must hold numbers, got {got}") from None
