"""Reads a sheet of an .xlsx workbook as rows of text."""

from __future__ import annotations

import datetime
import re
import warnings
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import lru_cache
from itertools import islice
from typing import IO, TYPE_CHECKING

import numpy as np

from statlin.logs import body, counts, splitting
from statlin.logs.request import RawTable, Request

if TYPE_CHECKING:
    from openpyxl.worksheet.worksheet import Worksheet

LAST_DAY = 2_958_465  # 31 December 9999; a larger number is no date, whatever its format


def read(file: IO[bytes], request: Request) -> RawTable:
    openpyxl = request.extra("openpyxl", "excel")
    request.place = "row"
    with _opening(request):
        book = openpyxl.load_workbook(file, read_only=True, data_only=True)
        if not book.worksheets:
            raise ValueError("no sheet was found")

    def size(name: str) -> int:
        if book[name].sheet_state != "visible":
            return 0
        return sum(map(splitting.count_values, _rows(book[name], request, most=500)))

    with closing(book):
        # openpyxl would round times to milliseconds, and has no public way to hand over numbers.
        book._date_formats = set()  # noqa: SLF001
        name = request.choose_sheet("sheet", [sheet.title for sheet in book.worksheets], size)
        rows = _rows(book[name], request)
    request.note(f"sheet {name!r} of a workbook")
    width = max(map(splitting.filled_width, rows[: body.SAMPLE]), default=0)
    padded = (row + [""] * (width - len(row)) for row in rows)
    return body.gather(enumerate(padded, 1), request, "")


@contextmanager
def _opening(request: Request) -> Iterator[None]:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="openpyxl")  # about styles, which we do not use
        try:
            yield
        except Exception as error:  # openpyxl has no error of its own for a file it cannot parse
            raise request.error(
                "it is a damaged or unusual workbook, or another kind of archive; unpack it, or "
                f"save it as CSV or as a plain .xlsx, not Strict Open XML ({error!r})"
            ) from None


def _rows(sheet: Worksheet, request: Request, most: int | None = None) -> list[list[str]]:
    """Times are spelled last, since it takes their whole column to tell digits from rounding."""
    sheet.reset_dimensions()  # the stated size is often wrong, and would cut rows off
    rows: list[list[str]] = []
    times: defaultdict[tuple[int, str], dict[int, float]] = defaultdict(dict)
    with _opening(request):
        for line, row in enumerate(islice(sheet.iter_rows(), most)):
            rows.append([_spelled(cell.value) for cell in row])
            for place, cell in enumerate(row):
                is_number = cell.data_type == "n" and cell.value is not None
                kind = _kind_of_time(cell.number_format) if is_number else None
                if kind and abs(cell.value) <= LAST_DAY:
                    times[place, kind][line] = cell.value
        for (place, kind), days in times.items():
            ticks = counts.microseconds_in(np.array(list(days.values()), dtype=float))
            for line, tick in zip(days, ticks.tolist(), strict=True):
                span = datetime.timedelta(microseconds=tick)
                rows[line][place] = _spelled(span if kind == "duration" else _moment(span, sheet))
    return rows


@lru_cache(maxsize=256)
def _kind_of_time(number_format: str) -> str | None:
    from openpyxl.styles.numbers import is_date_format, is_timedelta_format

    if not is_date_format(number_format):
        return None
    return "duration" if is_timedelta_format(number_format) else "moment"


def _moment(span: datetime.timedelta, sheet: Worksheet) -> object:
    """A date and time, or on day 0 a time of day."""
    from openpyxl.utils.datetime import from_excel

    if span.days == 0:
        return (datetime.datetime.min + span).time()
    try:
        return from_excel(span.days, sheet.parent.epoch) + span % datetime.timedelta(days=1)
    except OverflowError:
        return "#VALUE!"


def _spelled(value: object) -> str:
    """A cell as text that can be read in only one way."""
    if isinstance(value, float):
        return re.sub(r"\.\d{3}$", r"\g<0>0", repr(value))
    if isinstance(value, datetime.timedelta):
        minutes, seconds = divmod(value.total_seconds(), 60)
        return f"{minutes // 60:.0f}:{minutes % 60:02.0f}:{seconds:09.6f}"
    return "" if value is None else str(value)
