"""Reads the time's columns as one, in its time zone."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from statlin.logs import cells, counts, dates, markers, numbers, spellings
from statlin.logs.order import series_of
from statlin.logs.request import SECONDS, Column, Mask, Places, RawTable, Request, Stamps
from statlin.logs.time_columns import CLOCK, MIDNIGHT, fields_of, months, role
from statlin.support import checks

if TYPE_CHECKING:
    import pandas as pd


def is_untimed(table: RawTable, names: list[str], request: Request) -> Mask:
    import pandas as pd

    found = np.zeros(len(table.lines), bool)
    for column in (table.columns[name] for name in names):
        found |= pd.isna(column)
        if column.dtype.kind in "iuf":
            found |= np.isinf(column) | markers.among_times(column, request.missing_numbers)
        elif column.dtype == object:
            words = {cell for cell in column if isinstance(cell, str) and not cell[0].isdigit()}
            gaps = [
                w for w in words if cells.is_missing(w) or w.casefold() in request.missing_words
            ]
            found |= pd.Series(column, dtype=object).isin(gaps).to_numpy()
    return found


def read(table: RawTable, names: list[str], by: str | None, request: Request) -> Column | Stamps:
    """The time of every row: a DatetimeIndex, or an array of seconds."""
    series = series_of(table.columns[by]) if by else [np.arange(len(table.lines))]
    found = _combined(table, names, series, request)
    if isinstance(found, np.ndarray):
        if request.timezone is not None:
            raise request.error(
                f"it has no dates, so {request.spell('timezone', ...)} cannot apply"
            )
        return found
    if found.tz is None:
        labels = " ".join(f"{name} {table.units.get(name, '')}" for name in names)
        offset = spellings.zone_in_name(labels)
        found = found if offset is None else found.tz_localize(dates.fixed_zone(offset))
    if request.timezone is not None:
        found = _in_zone(found, table.lines, series, request)
    if found.tz is not None:
        request.note(f"times are in {found.tz}")
    return found if found.unit == "ns" and found.nanosecond.any() else found.as_unit("us")


def _combined(
    table: RawTable, names: list[str], series: list[Places], request: Request
) -> Column | Stamps:
    columns = {name: table.columns[name] for name in names}
    lines = table.lines
    first = columns[names[0]]
    if len(names) == 1 and first.dtype.kind == "M":
        return first
    if len(names) == 1 and first.dtype.kind == "m":
        durations: pd.TimedeltaIndex = first
        return durations.total_seconds().to_numpy()
    if len(names) == 2 and columns[names[1]].dtype.kind == "m":
        return _combined(table, names[:1], series, request) + columns[names[1]]
    if request.time_format:
        return dates.by_format(_joined(list(columns.values())), lines, series, request)
    if len(names) == 1 and first.dtype != object:
        return counts.read_numbers(first, names[0], table.units.get(names[0], ""), request)
    columns |= {name: found for name in names if (found := months(table, name)) is not None}
    texts = [column for column in columns.values() if column.dtype.kind in "OM"]
    counted = [name for name, column in columns.items() if column.dtype.kind not in "OM"]
    if len(texts) > 1 and role(texts[1]) == CLOCK:
        texts[0] = np.array([MIDNIGHT.sub("", str(cell)) for cell in texts[0]], dtype=object)
    label = "hh:mm" if counted else f"{names[0]} {table.units.get(names[0], '')}"
    written = dates.read_stamps(_joined(texts), lines, series, request, label) if texts else None
    if not counted:
        return written
    unit = request.time_unit or spellings.unit_in(counted[0])
    if written is not None and len(counted) == 1 and unit in SECONDS:
        later = columns[counted[0]] * SECONDS[unit]
        if unit != "h" or isinstance(written, np.ndarray):  # hours may be packed, as in 930
            return written + (later if isinstance(written, np.ndarray) else _as_duration(later))
    date = None if isinstance(written, np.ndarray) else written
    fields = {key: columns[name] for key, name in fields_of(table, counted).items()}
    if len(fields) < len(counted):  # then they stand in order, from the largest part down
        if date is None and columns[counted[0]].min() > 9999:
            name = counted.pop(0)
            date = counts.read_numbers(columns[name], name, "", request)
            if isinstance(date, np.ndarray):
                raise request.error(f"the time's first column {name!r} does not hold dates")
            rest = columns[counted[0]] if len(counted) == 1 else None
            if rest is not None and counts.is_day_fraction(rest):
                request.note("the time of day is a share of the day, as in a spreadsheet")
                return date + counts.microseconds_in(rest).astype("m8[us]")
        keys = [*(("year", "month", "day") if date is None else ()), *counts.PARTS]
        if len(counted) > len(keys) or (date is None and len(counted) < 2):
            raise request.error(f"the columns {checks.listed(names)} do not make up a time")
        fields = {key: columns[name] for key, name in zip(keys, counted, strict=False)}
    elif "year" not in fields and {"month", "day", "yearday"} & {*fields}:
        raise request.error(f"the columns {checks.listed(names)} make up no date without a year")
    found = counts.from_fields(fields, date, lines, request)
    if isinstance(written, np.ndarray) and not isinstance(found, np.ndarray):
        return found + _as_duration(np.where(written == 86400, written, written % 86400))
    return found


def _as_duration(seconds: Column) -> Any:
    return np.rint(seconds * 1e6).astype(np.int64).astype("m8[us]")


def _joined(columns: list[Column]) -> Column:
    texts = [numbers.as_text(np.asarray(column, dtype=object)) for column in columns]
    if len(texts) == 1:
        return texts[0]
    return np.array([" ".join(parts) for parts in zip(*texts, strict=True)], dtype=object)


def _in_zone(stamps: Stamps, lines: Places, series: list[Places], request: Request) -> Stamps:
    """Local times in the zone asked for. The order of the rows tells apart a repeated hour."""
    try:
        stamps[:0].tz_localize(None).tz_localize(request.timezone)
    except (LookupError, ValueError, TypeError, OSError):
        raise ValueError(
            f"there is no time zone {request.timezone!r}; name one such as 'Europe/Berlin'"
        ) from None
    if stamps.tz is not None:
        return stamps.tz_convert(request.timezone)
    summer, winter = (
        stamps.tz_localize(request.timezone, ambiguous=np.full(len(stamps), s), nonexistent="NaT")
        for s in (True, False)
    )
    if summer.hasnans:
        k = int(np.argmax(summer.isna()))
        raise request.error(f"clocks in {request.timezone} skip the time {stamps[k]}", lines[k])
    is_late = np.zeros(len(stamps), bool)
    is_twice = summer != winter
    ticks = stamps.asi8
    runs = []
    if is_twice.any():
        for rows in series:
            rows = rows[::-1] if ticks[rows[0]] > ticks[rows[-1]] else rows
            twice = np.flatnonzero(is_twice[rows])
            runs += np.split(rows[twice], np.flatnonzero(np.diff(twice) > 1) + 1)
    for run in filter(len, runs):
        gaps = np.diff(ticks[run])
        turns = np.flatnonzero(gaps < 0 if (gaps < 0).any() else gaps == 0)
        if len(turns) != 1:
            raise request.error(
                f"clocks in {request.timezone} show {stamps[run[0]]} twice, and the rows do not "
                f"tell which is meant; give {request.spell('skip', int(lines[run[0]]))}, or "
                f"a fixed {request.spell('timezone', 'UTC+01:00')} if the clock has no summer time",
                lines[run[0]],
            )
        is_late[run[turns[0] + 1 :]] = True
    return summer.where(~is_late, winter)
