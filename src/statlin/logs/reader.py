"""From a file to a DataFrame indexed by time."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterable, Sequence
from datetime import tzinfo
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from statlin.logs import markers, numbers, order, sources, spellings, time_columns, times
from statlin.logs.request import Marker, Places, RawTable, Request, matches
from statlin.support import checks

if TYPE_CHECKING:
    import pandas as pd


def read_log(
    path: str | os.PathLike[str],
    *,
    time: str | Sequence[str] | Literal[False] | None = None,
    missing: Marker | Iterable[Marker] = (),
    dayfirst: bool | None = None,
    columns: Iterable[str] | None = None,
    by: str | None = None,
    valid: Marker | Iterable[Marker] = (),
    order: Literal["sort", "join", "keep"] | None = None,
    time_unit: Literal["ns", "us", "ms", "s", "min", "h", "d", "excel", "matlab"] | None = None,
    time_format: str | None = None,
    timezone: str | tzinfo | None = None,
    separator: str | None = None,
    decimal: Literal[".", ","] | None = None,
    encoding: str | None = None,
    header: int | None = None,
    skip: int | Literal["untimed"] | Iterable[int | Literal["untimed"]] = (),
    sheet: str | None = None,
    sample_time: float | None = None,
) -> pd.DataFrame:
    r"""Read a text log, or an .xlsx, .mat or Parquet file, into a DataFrame, oldest row first.

    The index is a DatetimeIndex, or float seconds where the file has no calendar time. With no
    time at all, it counts the rows, with a warning. `attrs["notes"]` says what was found and
    assumed, and `attrs["units"]` has any units. What the file leaves open is a ValueError or a
    warning that names the argument to give, so start with none.

    path: the file.
    time: the time's column, or its columns from the largest part down; False for none.
    sample_time: the seconds from one row to the next, for a log that has no column of times.
    missing: more words and numbers that mean missing.
    valid: numbers like −999 that would be taken to mean missing, but do not.
    dayfirst: whether 01/02/2024 is the first of February.
    columns: the only columns to return and to check. They are never taken as the time.
    by: a column that tells several series apart, each with a clock of its own. It stays text.
    order: for time that runs backwards: "sort" the rows, "join" a clock that restarts onto what
        came before, or "keep" the file's order.
    time_unit: of times that are numbers: "ns", "us", "ms", "s", "min", "h" or "d"; or "excel" or
        "matlab" for those programs' day numbers.
    time_format: of times that are text, as for `strptime`.
    timezone: the zone of times that state none, and the zone to convert others to.
    separator, decimal, encoding: in place of what is detected. " " is any run of spaces.
    sheet: the sheet of a workbook, or the struct or variable of a .mat file.
    header: the line with the columns' names, counting from 1; 0 if there is none.
    skip: numbers of lines to leave out, and "untimed" for all rows that have no time.

    >>> with open("tank.csv", "w") as file:
    ...     _ = file.write("time (ms);level\n0;1,5\n500;n/a\n1000;1,75\n")
    >>> log = sl.read_log("tank.csv")
    >>> log.index.tolist(), log["level"].tolist()
    ([0.0, 0.5, 1.0], [1.5, nan, 1.75])
    """
    arguments: dict[str, Any] = dict(locals())
    checks.check_type("path", path, str, os.PathLike)
    arguments["path"] = Path(path).expanduser()
    return read(Request(**arguments))[0]


def read(
    request: Request, progress: Callable[[float], None] = lambda share: None
) -> tuple[pd.DataFrame, Places, bool]:
    """The frame, the line of each of its rows, and whether the file has times."""
    import pandas as pd

    table = sources.read_table(request, lambda share: progress(0.8 * share))
    names = list(table.columns)
    by = request.find(request.by, names) if request.by else None
    asked = request.find_all(request.columns or (), names)
    asked += [request.find(name, names) for name in request.optional if matches(name, names)]
    checks.refuse_repeats("columns", asked)
    reserved = [*asked, by] if by and by not in asked else asked
    verbatim = [by, *request.find_all(request.time or () if request.time_format else (), names)]
    raw = dict(table.columns)
    for name in names:
        table.columns[name] = (
            numbers.as_text(raw[name])
            if name in verbatim
            else numbers.convert(table, name, request, is_checked=False)
        )
    timing = time_columns.choose(table, reserved, request)
    if clash := [name for name in timing if name in reserved]:
        raise request.error(f"the column {clash[0]!r} cannot be both the time and data")
    kept = reserved if request.columns is not None else [n for n in names if n not in timing]
    for name in kept if request.time_format else kept + timing:
        if name not in verbatim and table.columns[name].dtype == object:
            unread = table._replace(columns=raw)
            table.columns[name] = numbers.convert(unread, name, request, is_checked=True)
    for name in kept:
        if numbers.is_rounded(table.columns[name], raw[name]):
            table.columns[name] = numbers.as_text(raw[name])
    del raw
    if timing:
        table = _timed_rows(table, timing, request)
        rows, index = order.arrange(times.read(table, timing, by, request), table, by, request)
    else:
        rows = slice(None)
        index = _counted(table, by, request)
    markers.find_shared(table, kept, request)
    found = {}
    for name in kept:
        column = table.columns.pop(name)
        if column.dtype.kind in "iuf":
            column = markers.taken_out(column, name, table.lines, request)
        is_padding = re.fullmatch(r"column \d+", name)
        if name in reserved or not (is_padding and pd.isna(column).all()):
            found[name] = column[rows]
    frame = pd.DataFrame(found, index=pd.RangeIndex(len(index)), copy=False)
    name = _index_name(timing, list(found), index.dtype.kind == "M", request)
    frame.index = pd.Index(index, name=name)
    frame.attrs = {
        "notes": request.notes,
        "units": {n: u for n, u in table.units.items() if n in found},
    }
    progress(1.0)
    return frame, table.lines[rows], bool(timing or request.sample_time)


def _counted(table: RawTable, by: str | None, request: Request) -> checks.Array:
    """The index of a log with no clock: the rows' numbers, or each series' own seconds."""
    index = np.arange(len(table.lines), dtype=np.float64)
    if request.sample_time is None:
        request.note("there is no time column, so the rows are one step apart")
        return index
    request.note(f"the rows are {request.sample_time:g} s apart, as asked")
    if by:
        for rows in order.series_of(table.columns[by]):
            index[rows] = np.arange(len(rows))
    return index * request.sample_time


def _index_name(timing: list[str], taken: list[str], is_dated: bool, request: Request) -> str:
    """The column's own, unless that would now state the wrong unit or zone."""
    is_apt = len(timing) == 1 and (is_dated or spellings.unit_in(timing[0]) in (None, "s"))
    if is_apt and request.timezone is not None:
        is_apt = spellings.zone_in_name(timing[0]) is None
    name = timing[0] if is_apt else "time" if timing or request.sample_time else "row"
    while name in taken:
        name += "_"
    return name


def _timed_rows(table: RawTable, timing: list[str], request: Request) -> RawTable:
    """Empty rows go. A row that has something, but no time, goes only when the caller says so."""
    import pandas as pd

    is_untimed = times.is_untimed(table, timing, request)
    if not is_untimed.any():
        return table
    if is_untimed.all():
        raise request.error(
            f"no row has a time in {checks.listed(timing)}; "
            f"give {request.spell('time', ...)} or {request.spell('time', False)}"
        )
    rest = table.rows(is_untimed)
    is_empty = np.all([pd.isna(column) for column in rest.columns.values()], axis=0)
    lines = rest.lines[~is_empty].tolist()
    if len(lines):
        if not request.skips_untimed:
            text = (
                f"there is no time in {checks.listed(timing)} on {request.lines(lines)}. Leave "
                f"such rows out with {request.spell('skip', 'untimed')}, "
                f"or give {request.spell('time', ...)}"
            )
            if is_untimed[0] and not table.is_named:
                text += f". If that line has the names, give {request.spell('header', lines[0])}"
            raise request.error(text)
        request.note(f"left out for having no time: {request.lines(lines)}")
    if is_empty.any():
        request.note(f"left out as empty: {request.lines(rest.lines[is_empty].tolist())}")
    return table.rows(~is_untimed)
