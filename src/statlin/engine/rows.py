"""Rows of data as the driver takes them, and the times in them."""

import datetime
import sys
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from statlin import checks
from statlin.backend import Indices
from statlin.checks import Array
from statlin.engine.system import System


class Rows(NamedTuple):
    """`numbers` picks the entries of matrices that vary by row. `u` is empty if none was given."""

    time: Array
    numbers: Indices
    u: Array
    y: Array


def is_pandas(value: Any, *kinds: str) -> bool:
    """An `isinstance` that does not import pandas."""
    pandas = sys.modules.get("pandas")
    return pandas is not None and isinstance(value, tuple(getattr(pandas, k) for k in kinds))


def by_name(value: Any, names: Sequence[Any]) -> Any:
    """A DataFrame's columns, or a Series' entries, in the order of `names` if it has them all."""
    is_labelled = is_pandas(value, "DataFrame", "Series") and len(names)
    return value[list(names)] if is_labelled and set(names) <= set(value.keys()) else value


def as_seconds(name: str, time: Any, origin: Any) -> tuple[Array, Any]:
    """Times as numbers. Datetimes count seconds from `origin`, which the first of them sets.

    Counting from 1970 instead would round every time step to a fifth of a microsecond.
    """
    time = time.to_timestamp() if is_pandas(time, "PeriodIndex") else time
    values = time if is_pandas(time, "Series", "Index") else np.asarray(time)
    kind = values.dtype.kind
    first = next(iter(np.ravel(values)[:1]), None) if kind in "OUS" else None
    if isinstance(first, (str, bytes)):
        raise TypeError(
            f"{name} holds text such as {str(first)!r}; parse it with pandas.to_datetime"
        )
    is_date = kind == "M" or isinstance(first, datetime.date)
    if not is_date and kind != "m" and not isinstance(first, datetime.timedelta):
        return checks.as_array(name, time), origin
    import pandas as pd

    flat = values if np.ndim(values) else np.ravel(values)
    if is_date:
        stamps = pd.DatetimeIndex(flat)
        origin = stamps[0] if origin is None and len(stamps) else origin
        if origin is not None and (stamps.tz is None) != (origin.tz is None):
            raise TypeError(f"{name} mixes datetimes with and without a time zone")
        flat = stamps - (stamps if origin is None else origin)
    seconds = np.asarray(pd.TimedeltaIndex(flat) / pd.Timedelta(seconds=1))
    return checks.as_array(name, seconds.reshape(np.shape(values))), origin


def check_order(time: Array, start: float) -> None:
    """Refuse time that runs backwards, from `start` on."""
    if len(time) and time[0] < start:
        raise ValueError(f"time runs backwards: row 0 is at {time[0]}, before the filter's {start}")
    if len(back := np.flatnonzero(time[1:] < time[:-1])):
        k = back[0] + 1
        raise ValueError(f"time runs backwards at row {k}: {time[k]} follows {time[k - 1]}")


def as_inputs(u: Any, system: System, y: Array) -> Array:
    """Inputs for each row of y. One may be NaN only where a sensor that uses it is silent."""
    width = len(system.inputs)
    if u is None:
        return np.zeros((0, width))
    if not width:
        raise ValueError("u was given, but the model has no inputs")
    inputs = checks.as_rows("u", by_name(u, system.inputs), width, finite=False)
    if len(inputs) != len(y):
        raise ValueError(f"u must have one row for each of the {len(y)} rows, got {len(inputs)}")
    bad = ~np.isfinite(inputs)
    if bad.any():
        excused = np.zeros_like(bad)
        for k, sensor in enumerate(system.sensors):
            is_silent = np.isnan(y[:, system.columns(k)]).all(axis=1, keepdims=True)
            excused[:, slice(None) if sensor.may_need else list(sensor.needs)] |= is_silent
        excused[:, list(system.dynamics.needs)] = False
        bad &= ~(excused & np.isnan(inputs))
    if bad.any():
        row, column = np.argwhere(bad)[0]
        name = system.inputs[column]
        raise ValueError(f"u must be finite, got {inputs[row, column]} for {name!r} at row {row}")
    return inputs


def subdivided(rows: Rows, step: float) -> tuple[Rows, Indices]:
    """Rows with empty ones between them, a step apart. Also where the originals now stand."""
    if not step:
        return rows, np.arange(len(rows.time))
    counts = np.ones(len(rows.time), dtype=np.int64)
    counts[:-1] = np.maximum(np.round(np.diff(rows.time) / step), 1)
    checks.check_size("the steps between these rows", float(counts.sum()), "use shorter gaps")
    places = np.cumsum(counts) - counts
    source = np.repeat(np.arange(len(counts)), counts)
    time = rows.time[source] + step * (np.arange(len(source)) - places[source])
    y = np.full((len(source), rows.y.shape[1]), np.nan)
    y[places] = rows.y
    return Rows(time, rows.numbers[source], rows.u[source] if len(rows.u) else rows.u, y), places


def single_steps(rows: Rows, t0: float, step: float) -> tuple[Rows, Indices]:
    """As `subdivided`, with an empty row at t0 too if that comes before the first."""
    is_early = bool(t0 < rows.time[0])
    if is_early:
        u, y = (np.vstack([np.full_like(part[:1], np.nan), part]) for part in (rows.u, rows.y))
        rows = Rows(np.append(t0, rows.time), np.append(rows.numbers[0], rows.numbers), u, y)
    rows, places = subdivided(rows, step)
    return rows, places[is_early:]
