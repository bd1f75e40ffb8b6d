"""Reads numeric columns from a delimited text file."""

import csv
import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from statlin.checks import Array, listed

SEPARATORS = ",;\t"


def read_columns(path: Path, names: Sequence[str]) -> Array:
    """The named columns of a UTF-8 file whose first line names them. Every value must be there."""
    try:
        lines = path.read_text(encoding="utf-8-sig").splitlines(keepends=True)
    except UnicodeDecodeError:
        raise ValueError(f"{path} is not UTF-8 text; save it as CSV UTF-8") from None
    try:
        # The separator is whichever finds the most of the wanted names in the header.
        tables = [_split(lines, separator) for separator in SEPARATORS]
    except csv.Error as error:
        raise ValueError(f"{path} is not a CSV file: {error}") from None
    if not tables[0]:
        raise ValueError(f"{path} is empty")
    (_, header), *rows = max(tables, key=lambda t: (len({*names} & {*t[0][1]}), len(t[0][1])))
    for name in names:
        if header.count(name) != 1:
            problem = "more than one column" if name in header else "no column"
            raise ValueError(
                f"{path} has {problem} {name!r}; its first line names {listed(header)}"
            )
    while rows and not any(rows[-1][1]):
        rows.pop()
    if not rows:
        raise ValueError(f"{path} has no rows below its header")
    values, places = np.empty((len(rows), len(names))), [header.index(name) for name in names]
    for k, (line, cells) in enumerate(rows):
        if len(cells) <= max(places) or any(cells[len(header) :]):
            raise ValueError(f"{path}, line {line}: {len(cells)} values under {len(header)} names")
        values[k] = [_number(cells[j], path, line, header[j]) for j in places]
    return values


def _split(lines: list[str], separator: str) -> list[tuple[int, list[str]]]:
    """The line number and cells of each row, without the blank lines."""
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    rows = ((reader.line_num, [cell.strip() for cell in row]) for row in reader)
    return [(line, cells) for line, cells in rows if cells not in ([], [""])]


def _number(cell: str, path: Path, line: int, name: str) -> float:
    try:
        value = float(cell)
    except ValueError:
        value = math.nan
    if not math.isfinite(value):
        hint = "; write it with a decimal point and no other marks" if "," in cell else ""
        raise ValueError(f"{path}, line {line}: column {name!r} needs a number, got {cell!r}{hint}")
    return value
