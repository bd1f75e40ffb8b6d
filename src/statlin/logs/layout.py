"""Finds, in the first rows of a file, where the data begin and what the columns are called."""

import re
import unicodedata
from collections import Counter
from itertools import islice
from typing import NamedTuple

from statlin.logs import cells, spellings
from statlin.logs.cells import BLANK, NUMBER, STAMP, WORD
from statlin.logs.request import Request
from statlin.logs.splitting import COMMENT, Row, count_values, filled_width, is_comment, usual_width

HEADER_ROWS = 8  # how far above the data the names may stand
MANY = 10  # rows like the data, which are too many for details of the export


class TextLayout(NamedTuple):
    start: int  # the first line of data
    names: list[str]
    units: dict[str, str]
    kinds: list[str]  # of each column
    width: int  # of most rows
    above: list[list[str]]  # the rows before the data, which some loggers repeat
    is_named: bool


def find(sample: list[Row], request: Request, is_spaced: bool) -> TextLayout:
    rows = [
        (line, [cell.strip() for cell in row])
        for line, row in sample
        if filled_width(row) and line not in request.skipped
    ]
    if not rows:
        raise request.error("it is empty")
    rows_below = [row for row in rows if row[0] > (request.header or 0)]
    plain = [row for row in rows_below if not is_comment(row[1])]
    if labelled := _labelled(rows_below):
        plain = sorted(plain + labelled)
    width = usual_width(row for _, row in plain[-200:])
    usual = [
        row for _, row in plain if len(row) == width and count_values(row[:20] + row[20:][-20:])
    ]
    kinds = _kinds(usual, request)
    kinds[0] = WORD if labelled else kinds[0]
    is_keyed = not any(row[0] for row in _last_third(usual))
    start = _start(plain, kinds, is_keyed, request)
    data = [row for line, row in plain if line >= start and len(row) == width]
    aligned = data if is_spaced else []
    above = [(line, _shifted(row, kinds, aligned)) for line, row in rows if line < start]
    needed = max(map(filled_width, data), default=width)
    titles = [(line, _stamp_as_one(row, kinds)) for line, row in above] if is_spaced else above
    block = _header(titles, needed, width, start, request)
    if is_spaced and block and request.header is None and filled_width(block[0][1]) > width:
        line, row = block[0]
        raise request.error(
            f"{filled_width(row)} names over {width} values, with only spaces to tell which is "
            "which. Put quotation marks around a name that has spaces. If the last columns are "
            f"empty, give {request.spell('header', line)}; if these are no names, "
            + request.spell("header", 0),
            line,
        )
    names, units = _names(block, max([width, *(filled_width(row) for _, row in block[:1])]))
    for name, kind, *column in zip(names, kinds, *(row for _, row in block[1:]), strict=False):
        label = " ".join(column)
        if kind == STAMP and spellings.zone_in_name(label) is not None:
            units[name] = label  # any header row may state the zone
    if block:
        request.note(f"names are on {request.place} {block[0][0]}")
    else:
        request.note("there is no row of names, so the columns are numbered")
    if rest := [line for line, _ in above if not block or line != block[0][0]]:
        request.note(f"titles, units or comments above the data: {request.lines(rest)}")
    for line, row in block[1:]:
        values = [
            cell for cell in row if cells.kind(cell) in (NUMBER, STAMP) and cell[-1].isdigit()
        ]
        is_units = sum(map(cells.is_unit, row)) > 2 * len(values)
        if line > block[0][0] and values and not (is_units or row[0].startswith("#")):
            request.warn(
                f"this has values such as {values[0]!r}, but does not look like the rows after it, "
                f"so it was taken as a header row; {request.spell('skip', line)} confirms that",
                line,
            )
    _check_passed_over([row for row in plain if row[0] < start], block, kinds, request)
    kinds += [BLANK] * (len(names) - width)
    return TextLayout(start, names, units, kinds, width, [row for _, row in above], bool(block))


def _labelled(rows: list[Row]) -> list[Row]:
    """The rows that begin with an id such as #2, if there are too many to be comments."""
    valued = [row for row in rows if count_values(row[1][1:20])]
    marked = [row for row in valued if re.fullmatch(r"#\w+", row[1][0])]
    is_recurring = 3 * len({row[0] for _, row in marked}) <= len(marked) > len(valued) / 10
    return marked if is_recurring or len(marked) == len(valued) else []


def _check_passed_over(
    rows: list[Row], block: list[Row], kinds: list[str], request: Request
) -> None:
    """Rows of values above the data may be data too, from before a column was added."""
    first = next(kind for kind in kinds if kind != BLANK)
    lines = [
        line
        for line, row in rows
        if count_values(row) > 1
        and cells.kind(row[0]) == first
        and WORD not in tally(row, kinds, request)
        and (first != WORD or len(row) > 2)
    ]
    if {*lines} <= {line for line, _ in block}:
        return
    text = f"there are values on {request.lines(lines)}, above rows that are laid out differently"
    if len(lines) >= MANY:
        raise request.error(
            f"{text}. Split the file where its layout changes. Or give "
            f"{request.spell('header', lines[0] - 1)} if all are one table, or "
            f"{request.spell('skip', ...)} to leave those lines out"
        )
    request.warn(
        f"{text}. They were left out as titles; {request.spell('skip', ...)} confirms that"
    )


def _kinds(rows: list[list[str]], request: Request) -> list[str]:
    """The later rows count first, since the earlier may be titles."""
    if not rows:
        raise request.error(
            "it has no rows of data: no line holds a number or a date. If some should, "
            f"give {request.spell('separator', ...)} or {request.spell('encoding', ...)}"
        )
    found = []
    for column in zip(*rows, strict=True):
        seen = (_kind(cell, request) for cell in reversed(column))
        counts = Counter(islice((kind for kind in seen if kind != BLANK), 25))
        found.append(max((NUMBER, STAMP, WORD), key=counts.__getitem__) if counts else BLANK)
    for k in range(1, len(found)):
        if found[k - 1] == WORD and not any(row[k - 1] or row[k] for row in _last_third(rows)):
            found[k] = WORD  # settings beside the data, which may be of any kind
    if NUMBER not in found and STAMP not in found:
        return [WORD if (kind := _kind(cell, request)) == BLANK else kind for cell in rows[-1]]
    return found


def _last_third(rows: list[list[str]]) -> list[list[str]]:
    return rows[2 * len(rows) // 3 :]


def _kind(cell: str, request: Request) -> str:
    return BLANK if cell.casefold() in request.missing_words else cells.kind(cell)


def tally(row: list[str], kinds: list[str], request: Request) -> list[str]:
    """What a row has in the columns that hold values."""
    pairs = zip(row, kinds, strict=False)
    return [_kind(cell.strip(), request) for cell, kind in pairs if kind in (NUMBER, STAMP)]


def _start(rows: list[Row], kinds: list[str], is_keyed: bool, request: Request) -> int:
    """The first line of data. Numbers above the names are details of the export.

    `is_keyed` says that the data leave the first column empty, so that a word there is a detail's
    key. Such a row holds data only if no names follow it.
    """
    expected = [kind for kind in kinds if kind in (NUMBER, STAMP)]
    start = None
    taken = 0
    names: list[list[str]] = []
    for k, (line, row) in enumerate(rows):
        found = tally(row, kinds, request)
        values = found.count(NUMBER) + found.count(STAMP)
        words = found.count(WORD)
        is_full = len(found) == len(expected)
        is_sure = is_full and not words and not (is_keyed and cells.kind(row[0]) == WORD)
        if start is not None:
            is_names = is_full and words == len(found) and len(row) > 1 and row not in names
            is_settled = taken and (names or request.header is not None or len({*row}) == 1)
            is_better = not is_settled or (
                request.header is None and _has_time(row, 2) and not any(map(_has_time, names))
            )
            if is_names and is_better and taken < min(3, len(rows) - k - 1):
                start = None
                taken = 0
                names = [row]
            taken += is_sure
            if taken > 3:
                break
        elif values and {(STAMP, WORD), (STAMP, NUMBER)} & {*zip(expected, found, strict=False)}:
            continue
        elif values and (found[0] == expected[0] or (not words and is_full)):
            if is_full or names or request.header is not None:
                start = line
                taken = int(is_sure)
        elif is_full and not words and names and not _is_decoration(row):
            start = line  # every value is missing
        elif (
            is_full
            and values >= words > 0
            and expected[0] == NUMBER
            and _is_spoilt(row, names, kinds)
        ):
            start = line
        elif is_full and words and not values:
            names.append(row)
        elif is_full and len(found) == 2:  # a key and its value: any names are yet to come
            names = []
    if start is None:
        raise request.error("it has no rows of data below its names")
    return start


def _is_decoration(row: list[str]) -> bool:
    """A rule under the names, or units such as "-" and "mm" that also spell missing."""
    least = 1 if any(re.fullmatch(r"-{4,}", cell) for cell in row) else 3
    return all(re.fullmatch(rf"[-=_+: ]{{{least},}}|mm|", cell) for cell in row)


def _is_spoilt(row: list[str], names: list[list[str]], kinds: list[str]) -> bool:
    """Whether a row with a word before its numbers is data, rather than names or details."""
    word = row[kinds.index(NUMBER)]
    if word.endswith((":", "=")) or spellings.time_likeness(word):
        return False
    return len(names) == 1 or any(map(_has_time, names[-1:]))


def _has_time(row: list[str], least: int = 1) -> bool:
    return "t" in row or any(
        spellings.time_likeness(name) >= least and not cells.is_unit(name) for name in row
    )


def _shifted(row: list[str], kinds: list[str], spaced: list[list[str]]) -> list[str]:
    """R gives its first column, the rows' labels, no name. The time's name then shows that.

    Between spaces, where no decimal comma can have added a cell, so do labels that count from 1.
    """
    is_short = len(row) == len(kinds) - 1 and kinds[0] != STAMP
    is_counted = len(spaced) > 2 and all(each[0] == str(k) for k, each in enumerate(spaced, 1))
    if is_short and is_counted and len(row) > 1 and not count_values(row):
        seconds = [number.value(".") for each in spaced if (number := cells.as_number(each[1]))]
        if not _has_time(row[:1]) or seconds == sorted(seconds):
            return ["", *row]
    stamps = [k for k in range(len(row)) if is_short and kinds[k : k + 2] == [NUMBER, STAMP]]
    return ["", *row] if any(spellings.time_likeness(row[k]) == 2 for k in stamps) else row


def _stamp_as_one(row: list[str], kinds: list[str]) -> list[str]:
    """Between spaces, "Date Time" may name a stamp that was read as one cell."""
    k = kinds.index(STAMP) if kinds.count(STAMP) == 1 else len(row)
    if len(row) > max(len(kinds), k + 1) and all(map(spellings.time_likeness, row[k : k + 2])):
        return [*row[:k], " ".join(row[k : k + 2]), *row[k + 2 :]]
    return row


def _header(above: list[Row], needed: int, width: int, start: int, request: Request) -> list[Row]:
    """The row of names, followed by the other header rows next to it."""
    if request.header == 0:
        return []
    rows = [
        (line, [COMMENT.sub("", row[0], 1), *row[1:]] if is_comment(row) else row)
        for line, row in above
        if not all(re.fullmatch(r"[-=_+:#* ]*", cell) for cell in row)
    ]
    comments = {line for line, row in above if is_comment(row)}
    if request.header:
        fitting = [row for row in rows if row[0] == request.header]
        if not fitting:
            raise request.error("there are no names here", request.header)
    else:
        fitting = [
            (line, row)
            for line, row in rows
            if len(row) >= needed
            and (sum(map(bool, row)) > 1 or needed == 1 or (needed == 2 and line == start - 1))
            and not (row[0].endswith((":", "=")) and not spellings.time_likeness(row[0]))
            and not (line in comments and (filled_width(row) > width or count_values(row)))
        ][-HEADER_ROWS:]
        fitting = [row for row in fitting if row[0] not in comments] or fitting
    if not fitting:
        line, row = rows[-1] if rows else (0, [])
        is_like_names = 2 * len(row) >= needed or _has_time(row[:1])
        if (
            line not in comments
            and needed > len(row) > 1
            and is_like_names
            and not count_values(row)
        ):
            raise request.error(
                f"{needed} values under {len(row)} names. Decimal commas need another separator, "
                "or quotation marks. If the last columns have no names, give "
                f"{request.spell('header', line)}; if none has, {request.spell('header', 0)}",
                start,
            )
        return []
    best = max(fitting, key=lambda row: (_merit(row[1], width), row[0]))
    if len(fitting) > 2 and best == fitting[-1] and _is_units(fitting[-2][1]):
        upper = fitting[-3]  # names stand over their units, and what follows describes them
        if _merit(upper[1], width) >= max(_merit(best[1], width) - 1, 0.9 * needed):
            request.note(f"{request.spell('header', best[0])} gives other names")
            best = upper
    near = [row for row in rows if row[0] >= best[0] - 1 and row != best and len(row[1]) > 1]
    return [best, *(row for row in near if needed - 1 <= len(row[1]) or row[0] > best[0])]


def _merit(row: list[str], width: int) -> float:
    """Names differ from each other, are not units or numbers, and often include the time."""
    names = {cell for cell in row[:width] if cell}
    doubtful = sum(cells.is_unit(name) or cells.kind(name) != WORD for name in names)
    return len(names) - 0.6 * doubtful + _has_time(row) - 0.1 * max(filled_width(row) - width, 0)


def _names(block: list[Row], width: int) -> tuple[list[str], dict[str, str]]:
    """Other header rows serve to tell apart names that are empty or repeated."""
    rows = [(line, [_tidy(cell) for cell in (row + [""] * width)[:width]]) for line, row in block]
    line, names = rows[0] if rows else (0, [""] * width)
    units = [""] * width
    for other, row in rows[1:]:
        if other > line and not any(units) and _is_units(row):
            units = [cell.strip("()[]") for cell in row]
            continue
        upper, lower = (list(each) for each in ((row, names) if other < line else (names, row)))
        for k in range(1, width):  # a group's name stands over its first column only
            upper[k] = upper[k] or (upper[k - 1] if lower[k] else "")
        own = upper if other > line else names
        names = [
            f"{upper[k]} {lower[k]}".strip() if not name or own.count(name) > 1 else name
            for k, name in enumerate(own)
        ]
    names = distinct([name or f"column {k}" for k, name in enumerate(names, 1)])
    return names, {name: unit for name, unit in zip(names, units, strict=True) if unit.strip("-")}


def _is_units(row: list[str]) -> bool:
    return 2 * sum(map(cells.is_unit, row)) >= len({*row} - {""})


def _tidy(name: str) -> str:
    return re.sub(r"\s*\n\s*", " ", unicodedata.normalize("NFC", name)).strip()


def distinct(names: list[str]) -> list[str]:
    """The second "x" becomes "x #2"."""
    found: dict[str, None] = {}
    for name in names:
        chosen = name
        count = 1
        while chosen in found or (count > 1 and chosen in names):
            count += 1
            chosen = f"{name} #{count}"
        found[chosen] = None
    return list(found)
