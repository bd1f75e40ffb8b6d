"""Puts rows oldest first, or says why their order is in doubt."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from statlin.logs.request import Places, RawTable, Request, Stamps


def series_of(ids: ArrayLike) -> list[Places]:
    """The rows of each series, in the order in which the series first appear."""
    import pandas as pd

    codes = pd.factorize(ids, use_na_sentinel=False)[0]
    rows = np.argsort(codes, kind="stable")
    return np.split(rows, np.flatnonzero(np.diff(codes[rows])) + 1)


def arrange(times: Stamps, table: RawTable, by: str | None, request: Request) -> tuple[Any, Any]:
    """Which row goes in each place, and the times in that order. Each series keeps its places."""
    is_dated = not isinstance(times, np.ndarray)
    ticks = np.array(times.asi8 if is_dated else times)
    rows = np.arange(len(ticks))
    shifts = np.zeros_like(ticks)
    done: dict[str, None] = {}
    for places in (
        [] if request.order == "keep" else series_of(table.columns[by]) if by else [rows.copy()]
    ):
        own = places
        steps = np.diff(ticks[places])
        if np.count_nonzero(steps < 0) > np.count_nonzero(steps > 0):
            own = places[::-1]
            steps = -steps[::-1]
            done["the newest row came first, so the rows were reversed"] = None
        back = np.flatnonzero(steps < 0)
        if len(back) and request.order == "sort":
            own = own[np.argsort(ticks[own], kind="stable")]
            done["the rows were sorted by time"] = None
        elif len(back) and request.order == "join":
            forward = np.sort(steps[steps > 0])
            jumps = np.where(steps < 0, forward[len(forward) // 2] - steps, 0)
            shifts[own[1:]] = np.cumsum(jumps)
            done["where the clock restarts, it carries on one usual step later"] = None
        elif len(back):
            raise _backwards(times, own[back], own[back + 1], table, request)
        rows[places] = own
    for text in done:
        request.note(text)
    times = (times + (shifts.astype(f"m8[{times.unit}]") if is_dated else shifts))[rows]
    if not by and (repeats := np.count_nonzero(times[1:] == times[:-1])):
        request.note(f"{repeats:,} row(s) repeat the time of the row before")
    return rows, times


def _backwards(
    times: Stamps, before: Places, after: Places, table: RawTable, request: Request
) -> ValueError:
    earlier = times[before[0]]
    later = times[after[0]]
    spell = request.spell
    options = [
        f"{spell('order', 'join')} if the clock restarted",
        f"{spell('order', 'sort')} if the rows are out of order",
    ]
    if request.takes_by and not request.by:
        ids = (
            name
            for name, column in table.columns.items()
            if np.array_equal(
                np.flatnonzero(column[1:] != column[:-1]), np.sort(np.minimum(before, after))
            )
        )
        options.append(f"{spell('by', next(ids, ...))} if there are several series")
    is_local = not isinstance(times, np.ndarray) and times.tz is None
    if is_local and later.hour < 4 and (earlier - later).total_seconds() <= 3600:
        options.append(
            f"the zone, as in {spell('timezone', 'Europe/Berlin')}, if summer time ended"
        )
    more = f", and {len(before) - 1:,} more time(s) later" if len(before) > 1 else ""
    return request.error(
        f"the time runs backwards, from {earlier} to {later}{more}. Give {', or '.join(options)}",
        table.lines[after[0]],
    )
