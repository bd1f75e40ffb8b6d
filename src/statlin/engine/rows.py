"""Rows of data as the driver takes them."""

from typing import NamedTuple

import numpy as np

from statlin.backend import Indices
from statlin.engine.system import System
from statlin.support import checks, labels
from statlin.support.checks import Array
from statlin.support.hints import TableLike


class Rows(NamedTuple):
    """`numbers` picks the entries of matrices that vary by row. `u` is empty if none was given."""

    time: Array
    numbers: Indices
    u: Array
    y: Array


def check_order(time: Array, start: float) -> None:
    """Refuse time that runs backwards, from `start` on."""
    if len(time) and time[0] < start:
        raise ValueError(f"time runs backwards: row 0 is at {time[0]}, before the filter's {start}")
    back = np.flatnonzero(time[1:] < time[:-1])
    if len(back):
        k = back[0] + 1
        raise ValueError(f"time runs backwards at row {k}: {time[k]} follows {time[k - 1]}")


def as_inputs(u: TableLike | None, system: System, y: Array) -> Array:
    """Inputs for each row of y. One may be NaN only where a sensor that uses it is silent."""
    width = len(system.inputs)
    if u is None:
        return np.zeros((0, width))
    if not width:
        raise ValueError("u was given, but the model has no inputs")
    inputs = checks.as_rows("u", labels.inputs_in_order(u, system.inputs), width, finite=False)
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
    steps = np.ones(len(rows.time))
    steps[:-1] = np.maximum(np.round(np.diff(rows.time) / step), 1)
    numbers = float(steps.sum()) * (4 + rows.y.shape[1] + rows.u.shape[1])
    checks.check_size("the steps between these rows", numbers, "use shorter gaps")
    counts = steps.astype(np.int64)
    places = np.cumsum(counts) - counts
    source = np.repeat(np.arange(len(counts)), counts)
    time = rows.time[source] + step * (np.arange(len(source)) - places[source])
    y = np.full((len(source), rows.y.shape[1]), np.nan)
    y[places] = rows.y
    return Rows(time, rows.numbers[source], rows.u[source] if len(rows.u) else rows.u, y), places


def single_steps(rows: Rows, t0: float, step: float) -> tuple[Rows, Indices]:
    """As `subdivided`, with an empty row at t0 too if that comes before the first."""
    if not t0 < rows.time[0]:
        return subdivided(rows, step)
    u, y = (np.vstack([np.full_like(part[:1], np.nan), part]) for part in (rows.u, rows.y))
    rows = Rows(np.append(t0, rows.time), np.append(rows.numbers[0], rows.numbers), u, y)
    rows, places = subdivided(rows, step)
    return rows, places[1:]
