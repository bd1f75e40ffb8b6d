"""Numbers that mean "missing": those that the user names, and those that look like it."""

import numpy as np

from statlin.logs.request import Column, Mask, Places, RawTable, Request
from statlin.support import checks
from statlin.support.checks import Array

# Hardly ever measurements when they stand apart from the rest; the others may be spikes or limits.
MARKERS = (-999, -999.9, -999.99, -999.25, -9999, -9999.9, -9999.99, -99999, -999999, -6999, -7999)
MARKERS_TOO = (9.9e37, -9.9e37, 9.91e37, 9.96921e36, -3.4028235e38, 3.4028235e38, 1e30, -1e30)
SUSPECTS = (-99, -99.9, -99.99, 99.99, 999, 999.9, 999.99, 9999, 9999.9, 99999, 999999, -888.88)
SUSPECTS_TOO = (-8888, -32768, -32767, 32767, 65535)
KNOWN = np.array([*MARKERS, *MARKERS_TOO, *SUSPECTS, *SUSPECTS_TOO])


def among_times(column: Column, markers: list[float]) -> Mask:
    """A clock passes through 0 and 999 like any number, so only a marker off its course counts."""
    is_marked = np.isin(column, markers)
    if not is_marked.any():
        return is_marked
    others = np.unique(column[~is_marked & np.isfinite(column)])
    if len(others) < 2:
        return np.asarray(is_marked & (column != 0))
    reach = 3 * np.median(np.diff(others))
    low = max(others[0] - reach, 0) if others[0] >= 0 else others[0] - reach
    is_off_course = (column < low) | (column > others[-1] + reach)
    return np.asarray(is_marked & is_off_course)


def find_shared(table: RawTable, names: list[str], request: Request) -> None:
    """A marker of the logger's own is plain if it fills one column, and stands apart in another."""
    columns = {n: table.columns[n] for n in names if table.columns[n].dtype.kind in "if"}
    filling = {float(c[0]) for c in columns.values() if c[0] <= -99 and (c == c[0]).all()}
    for marker in sorted(filling - {*KNOWN, *request.valid_numbers, *request.missing_numbers}):
        marked = {n: c[np.isfinite(c)] for n, c in columns.items() if (c == marker).any()}
        if any(_recurs(marker, seen) and _is_apart(marker, seen) for seen in marked.values()):
            request.missing_numbers.append(marker)
            request.warn(
                f"{marker:.0f} was taken to mean missing in {checks.listed(marked)}, since it "
                "fills one column and is far from another's values; "
                + _options(int(marker), request)
            )


def _options(marker: float, request: Request) -> str:
    return (
        f"give {request.spell('missing', marker)} if it does, "
        f"or {request.spell('valid', marker)} if it is a measurement"
    )


def taken_out(column: Column, name: str, lines: Places, request: Request) -> Column:
    """A numeric column as floats, with NaN for the numbers that mean missing."""
    values = column.astype(np.float64)
    is_marked = np.isin(values, request.missing_numbers)
    if column.dtype.kind in "iu" and np.abs(values).max() > 2**53 and not is_marked.any():
        return column  # floats would round it
    values[is_marked] = np.nan
    _point_out(values, name, lines, request)
    return values


def _recurs(end: float, seen: Array) -> bool:
    """Loggers have markers of their own, such as -200 or -127. Zero is too often just "off"."""
    return bool(end and end.is_integer() and 3 <= np.count_nonzero(seen == end) < len(seen))


def _is_measured(rest: Array, gap: float) -> bool:
    """Whether these vary far more finely than the gap, as the levels of a setting do not."""
    steps = np.diff(np.unique(rest))
    return len(steps) >= 10 and bool(gap > 20 * np.median(steps))


def _known_as(end: float) -> float | None:
    """The usual marker that this is, perhaps in single precision."""
    close = KNOWN[np.isclose(end, KNOWN, rtol=1e-7, atol=0)]
    return float(close[0]) if len(close) else None


def _is_apart(end: float, seen: Array) -> bool:
    """Whether a column's least or greatest value is too far from the rest to be one of them."""
    known = _known_as(end)
    rest = seen[seen != end]
    unmarked = rest[~np.isin(rest, KNOWN)]
    if len(unmarked):
        rest = unmarked
    gap = np.abs(rest - end).min()
    is_telling = known in (*MARKERS, *MARKERS_TOO) or (end < 0 and known is None)
    is_far = gap > max((0.1 if is_telling else 1) * np.ptp(rest), 0.3 * abs(end))
    return bool(is_far and (known is not None or _is_measured(rest, gap)))


def _point_out(values: Array, name: str, lines: Places, request: Request) -> None:
    seen = values[np.isfinite(values)]
    if not len(seen):
        return
    for end in dict.fromkeys((seen.min(), seen.max())):
        known = _known_as(end)
        if end in request.valid_numbers or not (known or _recurs(end, seen)):
            continue
        is_likely = known in (*MARKERS, *MARKERS_TOO)
        marker = int(end) if end.is_integer() and abs(end) < 1e9 else known or float(end)
        options = _options(marker, request)
        if (seen == end).all():
            if is_likely:
                values[values == end] = np.nan
                request.warn(
                    f"column {name!r} holds only {marker}, which was taken to mean missing; "
                    + options
                )
        elif _is_apart(end, seen):
            text = (
                f"column {name!r} has {marker}, far from its other values, so it may mean missing; "
                + options
            )
            line = lines[np.argmax(values == end)]
            if is_likely:
                raise request.error(text, line)
            request.warn(text, line)
