"""Writes a CSV file, whole or not at all, in which text stays text."""

import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from statlin.support import destinations
from statlin.support.printable import visible

CHUNK = 200_000  # cells formatted at once

# From some rows of a column to a format, and the values to put through it.
Speller = Callable[[slice], tuple[str, list[object]]]


def write_csv(
    path: Path,
    columns: Mapping[str, Any],
    *,
    digits: Mapping[str, int] | None = None,
    progress: Callable[[float], None] = lambda share: None,
) -> None:
    """Columns are arrays of numbers or text, or a DatetimeIndex. NaN is an empty cell.

    Numbers are exact, except in the columns for which `digits` gives the significant digits.
    """
    lengths = {len(column) for column in columns.values()}
    if len(lengths) != 1:
        raise ValueError(f"the columns must have one length, got {sorted(lengths)}")
    length = lengths.pop()
    size = max(CHUNK // len(columns), 1)
    cell = _as_shown_cell if destinations.is_terminal(path) else as_cell
    spellers = [
        _speller(column, (digits or {}).get(name), cell) for name, column in columns.items()
    ]
    with destinations.writing(path) as file:
        file.write((",".join(map(cell, columns)) + "\n").encode())
        for start in range(0, length, size):
            forms, cells = zip(
                *(spell(slice(start, start + size)) for spell in spellers), strict=True
            )
            # One format for a whole row is several times faster than pandas' writer.
            rows = map((",".join(forms) + "\n").__mod__, zip(*cells, strict=True))
            file.write("".join(rows).encode())
            progress(min(start + size, length) / length)


def as_cell(text: str) -> str:
    """An apostrophe stops a spreadsheet from taking the text as a formula."""
    if re.match(r"\s*[-=+@＝＋－＠]|[\t\r]", text) and not re.fullmatch(r"[-+]\d+\.?\d*", text):
        text = f"'{text}"
    return '"' + text.replace('"', '""') + '"' if re.search(r'[",;\t\r\n]', text) else text


def _as_shown_cell(text: str) -> str:
    return as_cell(visible(text))


def _speller(column: Any, digits: int | None, cell: Callable[[str], str]) -> Speller:
    """A function of some rows, which gives a format and the values for it."""
    import pandas as pd

    if column.dtype.kind == "M":
        return _stamp_speller(pd.DatetimeIndex(column))
    values = np.asarray(column)
    if values.dtype.kind in "biu":
        return lambda rows: ("%d", values[rows].tolist())
    if values.dtype.kind != "f":
        codes, distinct = pd.factorize(values)
        texts = np.array([*(cell(str(text)) for text in distinct), ""], dtype=object)
        return lambda rows: ("%s", texts[codes[rows]].tolist())
    form = f"%.{digits}g" if digits else "%r"

    def spell(rows: slice) -> tuple[str, list[object]]:
        if np.isnan(values[rows]).any():
            return "%s", [form % value if value == value else "" for value in values[rows].tolist()]
        return form, values[rows].tolist()

    return spell


def _stamp_speller(stamps: Any) -> Speller:
    """ISO 8601, with as many decimals as the column needs, and any offset from UTC."""
    local = stamps.tz_localize(None).to_numpy()
    units = ("s", "ms", "us", "ns") if stamps.tz else ("D", "s", "ms", "us", "ns")
    unit: Any = next(u for u in units if (local.astype(f"M8[{u}]") == local).all())

    def spell(rows: slice) -> tuple[str, list[object]]:
        texts = np.datetime_as_string(local[rows], unit).tolist()
        if stamps.tz is None:
            return "%s", texts
        east = (local[rows] - stamps[rows].tz_convert(None).to_numpy()).astype("m8[m]")
        minutes = east.astype(int).tolist()
        ends = {m: f"{'-' if m < 0 else '+'}{abs(m) // 60:02}:{abs(m) % 60:02}" for m in {*minutes}}
        return "%s", [text + ends[m] for text, m in zip(texts, minutes, strict=True)]

    return spell
