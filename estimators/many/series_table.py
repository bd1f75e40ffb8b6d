"""Reads all the series at once, and holds what is found for them."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from statlin.engine import rows, timestamps
from statlin.engine.rows import Rows
from statlin.estimators.many.splits import Split
from statlin.estimators.running import data as reading
from statlin.models.state_space import StateSpace
from statlin.support import checks
from statlin.support.checks import Array
from statlin.support.facade import inside

Mask = NDArray[np.bool_]


class SeriesTable(NamedTuple):
    """The rows of a `Split` as numbers. A time or u that all share has only one series' rows.

    A suspect series is one that the single-series reader should look at. It has the words for
    what is wrong, so none are repeated here.
    """

    split: Split
    time: Array
    u: Array
    y: Array
    suspects: Mask
    offset: float | Array = 0.0  # what was taken off times that are large whole numbers

    def of(self, values: Array, k: int) -> Array:
        """Series k's rows of these values."""
        return values[self.split.rows(k)] if len(values) == len(self.y) else values

    def for_all(self, values: Array) -> Array:
        """With shared values repeated for each series."""
        if len(values) in (0, len(self.y)):
            return values
        count = len(self.suspects)
        return np.tile(values, count if values.ndim == 1 else (count, 1))

    def rows(self) -> Rows:
        return Rows(self.for_all(self.time), self.split.numbers, self.for_all(self.u), self.y)


@dataclass
class SeriesEstimates:
    """Results for the rows of a `Split`. A shared `time` or `covs` has only one series' rows.

    What is None is gathered from each series' own result, if someone asks.
    """

    time: Array
    means: Array
    covs: Array | None
    nis: Array
    logliks: Array
    is_done: Mask
    weights: Array | None = None

    def unshare(self, split: Split) -> None:
        """Give each series its own covariances, so that some can be overwritten."""
        if self.covs is not None and len(self.covs) != len(self.means):
            self.covs = self.covs.take(split.numbers, axis=0)


def read(split: Split, model: StateSpace, t0: float, origin: Any) -> SeriesTable:
    system = inside(model).system
    firsts = split.bounds[:-1]
    y, time, u = split.columns(model)
    if u is None and system.inputs and (system.dynamics.needs or system.dynamics.may_need):
        raise ValueError(
            f"u must be given: the model has the inputs {checks.listed(system.inputs)}"
        )
    suspects = np.zeros(len(firsts), dtype=bool)
    offset: float | Array = timestamps.as_given(0.0, origin)
    if time is None:
        numbers = np.arange(split.shape[1]) if split.is_stacked else split.numbers
        start = 0.0 if math.isnan(t0) else t0
        step = system.period or 1.0
        seconds = start + step * numbers
    elif len(time) < len(y):
        seconds, origin = reading.as_seconds(model, "time", time, origin, t0)
        offset = timestamps.as_given(0.0, origin)
        rows.check_order(seconds, t0)
        suspects[:] = seconds[0] > t0 and inside(model).steps_vary_by_row
    else:
        seconds, offset = _as_seconds(time, split, model, t0, origin)
        is_bad = np.append(False, seconds[1:] < seconds[:-1])
        is_bad[firsts] = seconds[firsts] < t0
        if inside(model).steps_vary_by_row:
            is_bad[firsts] |= seconds[firsts] > t0
        suspects = np.logical_or.reduceat(is_bad | ~np.isfinite(seconds), firsts)
    table = SeriesTable(
        split, seconds, np.zeros((0, len(system.inputs))) if u is None else u, y, suspects, offset
    )
    if u is not None and not np.isfinite(u).all():
        _check_inputs(table, model)
    return table


def _as_seconds(
    time: Any, split: Split, model: StateSpace, t0: float, origin: Any
) -> tuple[Array, float | Array]:
    """The times, NaN where one is missing, and their offset.

    Without an origin, each series counts from its own first date or large whole number.
    """
    time = timestamps.as_times("time", time)
    if type(time) is np.ndarray and time.dtype.kind == "f" and not isinstance(origin, int):
        return checks.as_array("time", time, finite=False), 0.0
    import pandas as pd

    index = pd.Index(time)
    offset: float | Array
    if index.dtype.kind == "f":
        offset = timestamps.as_given(0.0, origin)
        return index.to_numpy(dtype=np.float64, na_value=np.nan) - offset, offset
    is_known = ~index.isna()
    if not is_known.any():
        return np.full(len(index), np.nan), 0.0
    # Any known time will do for a gap, since that series is then run alone.
    index = index if is_known.all() else index.where(is_known, index[is_known.argmax()])
    seconds, found = reading.as_seconds(model, "time", index, origin, t0)
    offset = timestamps.as_given(0.0, found)
    if origin is None and isinstance(found, int):
        whole = np.asarray(index, dtype=object)
        starts = whole[split.bounds[:-1]].repeat(split.lengths)
        seconds = (whole - starts).astype(np.float64)
        offset = starts.astype(np.float64)
    elif origin is None and found is not None:
        stamps = pd.DatetimeIndex(index)
        starts = stamps[split.bounds[:-1]].repeat(split.lengths)
        seconds = timestamps.as_seconds("time", stamps - starts, None)[0]
    seconds[~is_known] = np.nan
    return seconds, offset


def _check_inputs(table: SeriesTable, model: StateSpace) -> None:
    """An input may be NaN where its sensor is silent. Halving finds the series where it is not."""
    u = table.for_all(table.u)
    bounds = table.split.bounds
    ranges = [(0, len(table.suspects))]
    while ranges:
        first, last = ranges.pop()
        where = slice(bounds[first], bounds[last])
        middle = (first + last) // 2
        try:
            rows.as_inputs(u[where], inside(model).system, table.y[where])
        except ValueError:
            if last - first == 1:
                table.suspects[first] = True
            else:
                ranges += [(first, middle), (middle, last)]
