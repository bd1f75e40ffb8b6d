"""Cuts lines of text into cells, and finds the separator that does it best."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import NamedTuple

from statlin.logs import cells
from statlin.logs.request import Request

Row = tuple[int, list[str]]  # a line's number, and its cells

NAMES = {"\t": "tabs", ";": "semicolons", ",": "commas", "|": "bars", " ": "spaces"}
NO_SEPARATOR = "\x1d"
PADDING = "".join(NAMES) + "\n"
COMMENT = re.compile(r"\s*(?:#+|//+|%+|;+|!+|\*+|```)\s*")
_DATE = r"\d{1,4}[-./]\w{1,3}[-./]\d{1,4}|(?:\w{3},? +)?(?:\d\d? \w{3,9}|\w{3,9} +\d\d?,?) \d{4}"
# After a space, +0100 needs its zero or its plus to be told from a measurement such as -1200.
_OFFSET = r"[-+]\d\d(?:\d\d)?(?![\d.,])| (?:[-+]0\d|\+1[0-4])(?:00|30|45)(?![\d.,])"
_CLOCK = rf"\d\d?:\d\d[\d:.,]*(?: [AP]M\b)?(?:Z| ?[-+]\d\d:\d\d|{_OFFSET}| [A-Z]{{2,3}}T\b| UTC\b)?"
_WORD = r'"[^"]*"(?!\S)|\S+(?: [(\[][^\d()\[\]][^()\[\]]*[)\]](?!\S))?'
# Between spaces a cell is whatever stands two spaces apart; or a whole time stamp; or a word.
TOKENS = (
    re.compile(r"\S+(?: \S+)*"),
    re.compile(rf"\[?(?:{_DATE})(?: +{_CLOCK})?\]?(?!\S)|{_CLOCK}(?!\S)|{_WORD}"),
    re.compile(_WORD),
)


class Splitter(NamedTuple):
    separator: str
    token: re.Pattern[str] | None = None
    spans: tuple[tuple[int, int], ...] = ()  # of the columns, if they are aligned

    def rows(self, lines: Iterable[str], request: Request) -> Iterator[Row]:
        if self.token:
            return ((number, self._words(line)) for number, line in enumerate(lines, 1))
        return self._delimited(iter(lines), request)

    def _delimited(self, lines: Iterator[str], request: Request) -> Iterator[Row]:
        separator = self.separator
        number = 0

        def continued(line: str) -> Iterator[str]:
            """The lines of one record, which a quoted line break prolongs."""
            nonlocal number
            yield line
            start = number
            full = max(line.count(separator), 1)
            if COMMENT.match(line) or number in request.skipped:
                return
            for more in lines:
                number += 1
                if '"' not in more and more.count(separator) >= full and more[:1].isdigit():
                    break
                yield more
            raise request.error(
                "a quotation mark opens here and does not close; remove it, "
                f"or leave the line out with {request.spell('skip', start)}",
                start,
            )

        for line in lines:
            number += 1
            if not line[-2:-1].isdigit():
                line = _unpadded(line, separator)
            if '"' not in line:
                yield number, line.rstrip("\n").split(separator)
                continue
            start = number
            try:
                row = next(csv.reader(continued(line), delimiter=separator, skipinitialspace=True))
            except csv.Error as error:
                raise request.error(f"it is not a table: {error}", start) from None
            yield start, row

    def _words(self, line: str) -> list[str]:
        assert self.token
        if not line.strip(PADDING):
            return []
        mark = COMMENT.match(line)
        if mark and cells.kind(line.split()[0]) != cells.BLANK:
            first, *rest = self._words(" " * mark.end() + line[mark.end() :]) or [""]
            return [f"{mark[0].strip()} {first}", *rest]
        words = self.token.findall(line)
        if self.spans and words and len(words) != len(self.spans):
            words = self._placed(line) or words
        return [re.sub(r'^"(.*)"$', r"\1", word) for word in words] if '"' in line else words

    def _placed(self, line: str) -> list[str] | None:
        """Each word under the column that it stands in. Only names may share a column."""
        placed: list[list[str]] = [[] for _ in self.spans]
        for word in re.finditer(r"\S+", line):
            overlaps = [
                min(word.end(), end) - max(word.start(), start) for start, end in self.spans
            ]
            k = overlaps.index(max(overlaps))
            if cells.kind(word[0]) == cells.NUMBER and overlaps[k] <= 0 and k < len(placed) - 1:
                return None
            placed[k].append(word[0])
        return [" ".join(words) for words in placed]


def _unpadded(line: str, separator: str) -> str:
    """Cells of nothing but separators are empty: a spreadsheet pads lines with its own kind."""
    filled = len(line.rstrip(PADDING))
    start = line.find(separator, filled) if filled else 0
    return line if start < 0 else line[:start] + separator * line.count(separator, start) + "\n"


def choose(lines: list[str], request: Request) -> Splitter:
    """The splitter under which the first lines of a file look most like a table."""
    hint = re.fullmatch(r'"?sep=(.)"?[,;\s]*', lines[0])
    given = request.separator or (hint and hint[1])
    text = "".join(lines)
    separators = [given] if given else [*(each for each in NAMES if each in text), NO_SEPARATOR]
    splitters = [
        Splitter(separator, token)
        for separator in separators
        for token in (TOKENS if separator == " " else [None])
    ]
    best = max(splitters, key=lambda splitter: _merit(splitter, lines, request))
    return best._replace(spans=_spans(best.token, lines)) if best.token else best


def usual_width(rows: Iterable[list[str]]) -> int:
    """The length of the rows that hold the most values."""
    weights: Counter[int] = Counter()
    for row in rows:
        weights[len(row)] += count_values(row) ** 2
    return max(weights, key=lambda width: (weights[width], width), default=0)


def count_values(row: list[str]) -> int:
    return sum(cells.kind(cell) in (cells.NUMBER, cells.STAMP) for cell in row)


def filled_width(row: list[str]) -> int:
    return next((k + 1 for k in reversed(range(len(row))) if row[k].strip()), 0)


def _merit(splitter: Splitter, lines: list[str], request: Request) -> float:
    """High if the digits fall into whole values, in rows of one length, under as many names."""
    rows = []
    for line in lines:
        try:
            rows += [row for _, row in splitter.rows([line], request) if filled_width(row)]
        except ValueError:  # part of a quoted text
            continue
    wordy = [row for row in rows[:300] if not any(map(str.isdigit, "".join(row)))]
    last = [row for row in rows if re.search(r"\d", "".join(row)) and not is_comment(row)][-60:]
    width = usual_width(last)
    if splitter.token is TOKENS[0]:  # aligned rows may have gaps, so their names tell the width
        width = max({width} | ({*map(len, last)} & {*map(len, wordy)}))
    usual = [row for row in last if len(row) == width and count_values(row)][-20:]
    if not usual:
        return -0.9 if width > 1 else -1.0
    last = last[last.index(usual[0]) :][-20:]
    texts = [(cell, cells.kind(cell) == cells.WORD) for row in last for cell in row]
    digits = [(len(re.findall(r"\d", cell)), is_word) for cell, is_word in texts]
    whole = sum(n for n, is_word in digits if not is_word) / max(sum(n for n, _ in digits), 1)
    uncut = sum(bool(is_word and re.search(r"\d[,;|\t]|[,;|\t]\d", c)) for c, is_word in texts)
    is_named = any(
        width in (len(row), filled_width(row), filled_width(row) + 1 - bool(usual[-1][-1]))
        and 2 * count_values(row) < len(row)
        and cells.WORD in map(cells.kind, row)
        for row in rows[: rows.index(usual[0])][:300] + wordy
    )
    steady = sum(len(row) == width for row in last) / len(last)
    share_uncut = min(uncut / len(last), 1)
    merit = whole + (0.3 if is_named else 0.0) + 0.2 * steady - 0.5 * share_uncut
    # Padding and one-column readings fit almost anything, so a true separator goes first.
    if width == 1:
        merit -= 0.25
    if splitter.separator in (" ", NO_SEPARATOR):
        merit -= 0.5 * share_uncut
        if width == 1 and any(re.search(r"\w,\w", row[0]) for row in wordy):
            merit -= 0.3
        if width > 1 and 2 * sum("\t" in line for line in lines) > len(rows):
            merit -= 0.6
        if any(re.fullmatch(r"[-+]?\d+( \d[\d.,]*)+", cell) for cell, _ in texts):
            merit -= 1.0
        # Names and notes may have spaces in them, if wider gaps give as many names as values.
        if splitter.token is TOKENS[0] and is_named and width > 1 and whole > 0.6:
            merit += 0.3
    return merit


def is_comment(row: list[str]) -> bool:
    """A lone mark is a column's name or unit, and #N/A is a value."""
    mark = COMMENT.match(row[0]) if row else None
    if not mark or cells.is_missing(row[0].strip()):
        return False
    return filled_width(row) == 1 or len(row[0].strip()) > len(mark[0].strip())


def _spans(token: re.Pattern[str], lines: list[str]) -> tuple[tuple[int, int], ...]:
    """Where the columns stand, if all full rows keep to the same places."""
    found = [list(token.finditer(line)) for line in lines if not COMMENT.match(line)]
    width = usual_width([word[0] for word in words] for words in found)
    full = [w for w in found if len(w) == width and 2 * count_values([m[0] for m in w]) >= width]
    spans = [
        (min(word.start() for word in column), max(word.end() for word in column))
        for column in zip(*full, strict=True)
    ]
    is_apart = all(left[1] < right[0] for left, right in pairwise(spans))
    is_padded = any("  " in line and count_values(line.split()) for line in lines[-20:])
    return tuple(spans) if is_apart and is_padded else ()
