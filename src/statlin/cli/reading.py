"""The options that say how to read a log, which every command with a log shares."""

from __future__ import annotations

import argparse
import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from statlin.estimators.identification.plant_records import EVEN
from statlin.logs import cells, reader
from statlin.logs.request import ORDERS, TIME_UNITS, Places, Request
from statlin.support import checks
from statlin.support.checks import Array
from statlin.support.progress import progress_bar

if TYPE_CHECKING:
    import pandas as pd

PASSED_ON = (
    *("missing", "valid", "dayfirst", "order", "time_unit", "time_format", "timezone"),
    *("separator", "decimal", "encoding", "header", "skip", "sheet", "sample_time"),
)


def add_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group(
        "reading a log",
        "All of this is detected. Where a file is ambiguous, a message names the option.",
    )
    add = group.add_argument
    time = group.add_mutually_exclusive_group()
    first = group.add_mutually_exclusive_group()
    time.add_argument(
        "--time",
        action="append",
        metavar="COL",
        help="the time's column; repeat for date and clock",
    )
    time.add_argument("--no-time", action="store_true", help="take the rows as one step apart")
    add("--sample-time", type=float, metavar="SECONDS", help="between rows, if there is no clock")
    add("--time-unit", choices=TIME_UNITS, help="of times that are numbers")
    add("--time-format", metavar="FORMAT", help="of times that are text, such as %%d/%%m/%%Y")
    add("--timezone", metavar="ZONE", help="of times that state none, such as Europe/Berlin")
    for flag, value, month in (
        ("--dayfirst", True, "1 February"),
        ("--monthfirst", False, "2 January"),
    ):
        first.add_argument(
            flag, dest="dayfirst", action="store_const", const=value, help=f"01/02 is {month}"
        )
    add(
        "--time-order",
        dest="order",
        choices=ORDERS,
        help="if time runs backwards; join carries a restarted clock on",
    )
    many: dict[str, Any] = {"action": "append", "default": []}
    add(
        "--missing", **many, metavar="VALUE", help="a word or number that means missing; repeatable"
    )
    add("--valid", **many, metavar="NUMBER", help="a number such as -999 that is a measurement")
    add("--separator", type=_separator, metavar="CHAR", help="one character, tab or space")
    add("--decimal", choices=[".", ","], metavar="MARK", help="a point or a comma")
    add("--encoding", metavar="NAME", help="such as cp1250")
    add("--header", type=int, metavar="LINE", help="the line with the names; 0 for none")
    add(
        "--skip",
        type=_lines,
        action="extend",
        default=[],
        metavar="LINES",
        help="lines to leave out, such as 7,20-25, or untimed for rows with no time",
    )
    add("--sheet", metavar="NAME", help="of a workbook, or a struct of a .mat file")


def _separator(text: str) -> str:
    return {"tab": "\t", "\\t": "\t", "space": " "}.get(text, text)


def _lines(text: str) -> list[int | str]:
    found: list[int | str] = []
    for item in text.split(","):
        if span := re.fullmatch(r"([0-9]{1,7})-([0-9]{1,7})", item):
            found += range(int(span[1]), int(span[2]) + 1)
        elif re.fullmatch("[0-9]+|untimed", item):
            found.append(item if item == "untimed" else int(item))
        else:
            raise argparse.ArgumentTypeError(
                f"takes lines such as 7,20-25, or untimed; got {text!r}"
            )
    return found


def as_flag(name: str, value: object) -> str:
    if name == "dayfirst":
        return "--dayfirst" if value else "--monthfirst"
    name = "time_order" if name == "order" else name  # identify has an --order of its own
    if value is False:
        return f"--no-{name}"
    text = "…" if value is ... else shlex.quote(str(value))
    is_flaglike = text.startswith("-") and not re.fullmatch(r"-\d*\.?\d+", text)
    return f"--{name.replace('_', '-')}{'=' if is_flaglike else ' '}{text}"


@dataclass(frozen=True)
class LogFile:
    """`frame` is what `read_log` gives, and `lines` says where each row stood in the file."""

    frame: pd.DataFrame
    lines: Places
    is_timed: bool
    request: Request

    @property
    def seconds(self) -> Array:
        """Since the first row. With no clock, these count the rows."""
        elapsed = self.frame.index - self.frame.index[0]
        return np.asarray(elapsed.total_seconds() if elapsed.dtype.kind == "m" else elapsed)

    def name(self, asked: str) -> str:
        """The column's own name, for one that may differ in case or lack its unit."""
        return self.request.find(asked, list(self.frame.columns))

    def numbers(self, names: Sequence[str], *, may_be_missing: bool = False) -> Array:
        """The named columns, with shape (rows, names)."""
        values = np.empty((len(self.frame), len(names)))
        for k, name in enumerate(map(self.name, names)):
            column = self.frame[name]
            if column.dtype.kind not in "iuf":
                is_word = column.notna() & (column.map(str).map(cells.kind) != cells.NUMBER)
                row = int(np.argmax(is_word))
                got = checks.brief(str(column.iloc[row]))
                raise self.request.error(
                    f"column {name!r} needs a number, got {got}", self.lines[row]
                )
            values[:, k] = column
            gaps = np.flatnonzero(~np.isfinite(values[:, k]))
            if len(gaps) and not may_be_missing:
                what = "is missing" if np.isnan(values[gaps[0], k]) else "is infinite"
                raise self.request.error(
                    f"column {name!r} needs a number in every row, but one {what}",
                    self.lines[gaps[0]],
                )
        return values

    def unevenness(self) -> str | None:
        """Where the rows are first unevenly spaced in time, in words; None if they are even."""
        steps = np.diff(self.seconds)
        usual = np.median(steps[steps > 0]) if (steps > 0).any() else 0.0
        odd = np.flatnonzero((np.abs(steps - usual) > EVEN * usual) | (steps <= 0))
        if not len(odd):
            return None
        return self.request.at(
            f"the time step is {steps[odd[0]]:g} s, but usually {usual:g} s; "
            f"{len(odd):,} step(s) are uneven",
            self.lines[odd[0] + 1],
        )


def read(
    path: Path,
    options: argparse.Namespace,
    columns: Sequence[str] | None = None,
    by: str | None = None,
    optional: Sequence[str] = (),
) -> LogFile:
    """Read under the options of `add_options`. The `columns` are data, and so never the time."""
    chosen = {name: getattr(options, name) for name in PASSED_ON}
    time = False if options.no_time else options.time
    request = Request(
        path,
        time=time,
        columns=columns,
        by=by,
        optional=optional,
        takes_by="by" in options,
        spell=as_flag,
        **chosen,
    )
    with progress_bar("Reading") as show:
        frame, lines, is_timed = reader.read(request, show)
    return LogFile(frame, lines, is_timed, request)
