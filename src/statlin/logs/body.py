"""Gathers rows of cells into columns, and accounts for every row that is not data."""

import csv
import io
import re
from collections import defaultdict
from collections.abc import Iterator
from itertools import chain, islice
from typing import Any

import numpy as np

from statlin.logs import cells, layout, numbers
from statlin.logs.cells import BLANK, NUMBER, STAMP, WORD
from statlin.logs.request import Column, RawTable, Request, matches
from statlin.logs.splitting import Row, filled_width, is_comment
from statlin.support import checks

SAMPLE = 2000  # rows that settle the layout
CHUNK = 500_000  # cells parsed at once
FOOTER = 40  # rows at the end that may be no data
CELL = "\x1f"
RECORD = "\x1e"
SUMMARY = re.compile(
    r"(?i)(grand |sub)?(totals?|sum|summe|gesamt|mean|average|avg|mittelwert|min(imum)?|max(imum)?"
    r"|median|count|std\.? ?dev|end)\b"
)


def gather(rows: Iterator[Row], request: Request, separator: str) -> RawTable:
    sample = list(islice(rows, SAMPLE))
    plan = layout.find(sample, request, is_spaced=separator == " ")
    data = [row for row in sample if row[0] >= plan.start]
    decimal = request.decimal or _decimal(data, plan, separator, request)
    sieve = _Sieve(plan, request, separator)
    kept = sieve.records(chain(data, rows))
    pieces = []
    lines = []
    size = max(CHUNK // len(plan.names), 2 * FOOTER)
    chunk = list(islice(kept, size))
    while chunk:
        following = list(islice(kept, size))
        if len(following) < size:
            chunk = sieve.without_footer(chunk + following)
            following = []
        pieces.append(_parse([text for _, text in chunk], plan, decimal, request))
        lines.append(np.array([line for line, _ in chunk]))
        chunk = following
    if not pieces:
        raise request.error("it has no rows of data below its names")
    sieve.report()
    if decimal == ",":
        request.note("numbers have decimal commas")
    columns = {name: _joined([piece.pop(0) for piece in pieces]) for name in plan.names}
    return RawTable(columns, np.concatenate(lines), plan.units, plan.is_named, decimal)


def _decimal(
    data: list[Row], plan: layout.TextLayout, separator: str, request: Request
) -> str | None:
    """The file's decimal mark. 1,234 and 1.234 prove nothing, but how they are used may."""
    rows = [row for row in data if len(row[1]) == plan.width and not is_comment(row[1])]
    places = [k for k, kind in enumerate(plan.kinds) if kind == NUMBER]
    rows = rows[:: 1 + len(rows) * len(places) // 20_000]
    if shown := numbers.decimal_shown(row[k] for _, row in rows for k in places):
        return shown
    marks = set()
    if separator == ";":
        for k in places:
            found = [(line, n) for line, row in rows if (n := cells.as_number(row[k].strip()))]
            unsure = [(line, number) for line, number in found if number.is_ambiguous]
            if unsure and all(number.marks == ".," for _, number in found):
                if len(unsure) < len(found):  # 998 next to 1.002
                    raise numbers.ambiguous(
                        request, plan.names[k], unsure[0][1].digits, unsure[0][0]
                    )
                marks.add(unsure[0][1].digits[-4])
    return marks.pop() if len(marks) == 1 else None


class _Sieve:
    """Passes on the rows of data, each as one text with a cell for every column."""

    def __init__(self, plan: layout.TextLayout, request: Request, separator: str) -> None:
        self.plan = plan
        self.request = request
        self.is_spaced = separator == " "
        self.aside: defaultdict[str, list[int]] = defaultdict(list)
        self.example = ""

    def records(self, rows: Iterator[Row]) -> Iterator[tuple[int, str]]:
        plan = self.plan
        skipped = self.request.skipped
        width = plan.width
        size = len(plan.names)
        padding = CELL * (size - width)
        firsts = {row[0] for row in plan.above} | {""}
        for line, row in rows:
            if line in skipped:
                self.aside["asked"].append(line)
            elif (
                len(row) == width
                and (first := row[0].strip()) not in firsts
                and first[0] not in "#/%;!*`"
            ):
                yield line, CELL.join(row) + padding
            else:
                stripped = [cell.strip() for cell in row]
                if self._is_data(line, stripped):
                    yield line, CELL.join((stripped + [""] * size)[:size])

    def _is_data(self, line: int, row: list[str]) -> bool:
        plan = self.plan
        request = self.request
        filled = filled_width(row)
        if not filled:  # the reader decides, once it knows whether rows have times
            return len(row) > 1 or plan.width == 1
        found = layout.tally(row, plan.kinds, request)
        has_values = NUMBER in found or STAMP in found
        is_labelled = plan.kinds[0] == WORD and has_values and len(row) == plan.width  # as in #12
        is_rule = len(row) != plan.width and re.fullmatch(r"[-=_+*:]{3,}", "".join(row))
        if is_rule or (is_comment(row) and not is_labelled):
            self.aside["comment"].append(line)
        elif row in plan.above:
            self.aside["header"].append(line)
        elif len(row) == plan.width:
            return True
        elif (not has_values and (WORD in found or not found)) or (
            self.is_spaced and found[0] == WORD
        ):
            self._set_aside(line, row)
        elif filled > len(plan.names) or (self.is_spaced and len(row) < plan.width):
            raise request.error(
                f"{filled} values under {len(plan.names)} names, so it is unclear which is which. "
                f"Correct the line, or leave it out with {request.spell('skip', line)}",
                line,
            )
        else:
            if NUMBER in plan.kinds[len(row) :]:
                self.aside["short"].append(line)
            return True
        return False

    def _set_aside(self, line: int, row: list[str]) -> None:
        self.aside["text"].append(line)
        self.example = self.example or " ".join(filter(None, row))

    def without_footer(self, records: list[tuple[int, str]]) -> list[tuple[int, str]]:
        """Drop the empty rows, totals and closing words at the end."""
        plan = self.plan
        limit = FOOTER
        while len(records) > 1 and limit:
            line = records[-1][0]
            row = [cell.strip() for cell in records[-1][1].split(CELL)]
            if any(row):
                found = layout.tally(row, plan.kinds, self.request)
                is_summary = SUMMARY.match(next(filter(None, row))) and (
                    found[0] in (WORD, BLANK) or row[0].casefold() in ("total", "sum")
                )
                is_bare = {*found[1:]} <= {BLANK} or line in self.aside["short"][-FOOTER:]
                is_prose = found[0] == WORD and len(row) > 1 and is_bare
                if not (is_summary or is_prose):
                    break
                self._set_aside(line, row)
                limit -= 1
            records.pop()
        self.aside["short"] = [line for line in self.aside["short"] if line <= records[-1][0]]
        return records

    def report(self) -> None:
        request = self.request
        aside = self.aside
        for key, what in (("asked", "as asked"), ("comment", "as comments")):
            if aside[key]:
                request.note(f"left out {what}: {request.lines(aside[key])}")
        if aside["header"]:
            request.note(f"the header is repeated on {request.lines(aside['header'])}")
        if aside["text"]:
            asked = aside["text"][0] if len(aside["text"]) == 1 else ...
            request.warn(
                f"left out as text or totals, not data: {request.lines(sorted(aside['text']))}, "
                f"such as {checks.brief(self.example)}; "
                f"{request.spell('skip', asked)} confirms that"
            )
        if aside["short"]:
            request.warn(
                f"too few values on {request.lines(aside['short'])}, so the last columns were "
                f"taken as missing; if a line was cut short, give {request.spell('skip', ...)}"
            )


def _parse(
    records: list[str], plan: layout.TextLayout, decimal: str | None, request: Request
) -> list[Any]:
    """Columns of plain numbers come back as numbers, and all others as text."""
    import pandas as pd

    ids = matches(request.by, plan.names) if request.by else []
    if request.time_format:  # then leading zeros count
        ids += request.find_all(request.time or (), plan.names)
    places = range(len(plan.names))
    texts = {k for k in places if plan.kinds[k] in (STAMP, WORD) or plan.names[k] in ids}
    words = [form(w) for w in cells.MISSING for form in (str, str.upper, str.title)] + ["NaN"]
    content = (RECORD.join(records) + RECORD).replace("\0", "").encode(errors="replace")

    is_old = tuple(map(int, pd.__version__.split(".")[:2])) < (3, 1)
    exactly = {"float_precision": "round_trip"} if is_old else {}  # later versions always are

    def read() -> Any:
        return pd.read_csv(
            io.BytesIO(content),
            sep=CELL,
            lineterminator=RECORD,
            quoting=csv.QUOTE_NONE,
            names=places,
            index_col=False,
            dtype=dict.fromkeys(texts, object),
            na_values={k: [""] if k in texts else words for k in places},
            keep_default_na=False,
            skip_blank_lines=False,
            skipinitialspace=True,
            decimal=decimal or ".",
            low_memory=False,
            **exactly,
        )

    if content.count(RECORD.encode()) + content.count(CELL.encode()) != len(records) * len(places):
        raise request.error("it holds control characters, so it does not seem to be a text file")
    frame = read()
    if others := {k for k in places if not _is_faithful(frame[k].to_numpy())} - texts:
        texts |= others
        frame = read()
    return [frame[k].to_numpy(copy=True) for k in places]


def _is_faithful(column: Column) -> bool:
    """pandas turns True into 1, and rounds long whole numbers if there is a gap among them."""
    if column.dtype.kind != "f":
        return column.dtype.kind in "iu"
    return not ((np.abs(column) > 2**53) & (np.abs(column) < 1e25)).any()


def _joined(pieces: list[Column]) -> Column:
    is_text = any(piece.dtype == object for piece in pieces)
    return np.concatenate(pieces, dtype=object if is_text else None)
