"""Finds the columns that hold the time, by their content and their names."""

import re
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np

from statlin.logs import cells, counts, spellings
from statlin.logs.namesakes import may_be_time, repeats, rising_share
from statlin.logs.request import Column, RawTable, Request, Stamps
from statlin.support import checks

DATE = "date"
CLOCK = "clock"
BOTH = "both"
SUFFIX = "suffix"
NUMBER = "number"
# How a spreadsheet or database ends a date.
MIDNIGHT = re.compile(r"[ T](00:00(:00)?|12:00:00 AM)\s*$")


def role(column: Column) -> str | None:
    """What most of a column holds, going by a sample."""
    import pandas as pd

    seen = column[~pd.isna(column)]
    if column.dtype.kind == "M":
        stamps: Stamps = column
        return DATE if stamps.tz is None and seen.is_normalized else BOTH
    if column.dtype.kind == "m":
        return CLOCK
    if column.dtype != object or not len(seen):
        return NUMBER if len(seen) else None
    sample = [str(cell).strip() for cell in seen[:: 1 + len(seen) // 30]]
    roles = [_role_of(cell) for cell in sample if not cells.is_missing(cell)]
    found = max(roles, key=roles.count, default=None)
    is_date = found == BOTH and all(MIDNIGHT.search(str(cell)) for cell in seen)
    return DATE if is_date else found


def _role_of(cell: str) -> str | None:
    if cells.kind(cell) == cells.STAMP and (parts := spellings.form_of(cell)):
        return CLOCK if not parts.date else BOTH if parts.has_clock else DATE
    if re.fullmatch(r"[AP]M|[-+]\d\d:\d\d", cell) or (
        len(cell) > 2 and cell.lower() in spellings.ZONES
    ):
        return SUFFIX
    return None


def choose(table: RawTable, reserved: list[str], request: Request) -> list[str]:
    """The names of the time's columns, which are none of the `reserved`."""
    if request.time is None:
        names, others = _detect(table, reserved, request)
    else:
        names = request.find_all(request.time or (), list(table.columns))
        others = []
    if names and request.sample_time:
        raise request.error(
            f"it has times of its own, in {checks.listed(names)}. To use "
            f"{request.spell('sample_time', request.sample_time)} in their place, "
            f"add {request.spell('time', False)}"
        )
    if names:
        other = f"; {request.spell('time', others[0])} is another choice" if others else ""
        request.note(f"the time is in {' and '.join(map(repr, names))}{other}")
    return names


def _detect(table: RawTable, reserved: list[str], request: Request) -> tuple[list[str], list[str]]:
    """The likeliest columns, and any others that could each be the time."""
    roles = {name: role(column) for name, column in table.columns.items() if name not in reserved}
    for name in roles:
        if roles[name] == DATE and not may_be_time(name, table):
            roles[name] = None
    seen = {name: _finite(table.columns[name]) for name, kind in roles.items() if kind == NUMBER}
    seen = {name: values for name, values in seen.items() if len(values)}
    options = list(_options(table, roles, seen))
    if not options:
        names = [] if request.sample_time else _unnamed(table, roles, seen, request)
        if not (names or request.sample_time):
            request.warn(_no_clock(table, roles, seen, request))
        return names, []
    best = min(options, key=lambda names: _flaws([table.columns[name] for name in names]))
    return best, [names[0] for names in options if len(names) == 1 and names[0] not in best]


def _flaws(columns: list[Column]) -> tuple[bool, bool]:
    """Mostly empty or never changing, like the date of a calibration."""
    import pandas as pd

    return any(pd.isna(c).mean() > 0.5 for c in columns), all(map(_is_constant, columns))


def _options(
    table: RawTable, roles: dict[str, str | None], seen: dict[str, Column]
) -> Iterator[list[str]]:
    """The sets of columns that could be the time, best first. `seen` has the numeric ones."""
    likeness = {name: spellings.time_likeness(name, table.units.get(name, "")) for name in roles}
    fields = fields_of(table, [n for n in roles if n in seen or months(table, n) is not None])

    def having(kind: str) -> list[str]:
        found = [name for name in roles if roles[name] == kind]
        return sorted(found, key=lambda n: (_is_constant(table.columns[n]), not likeness[n]))

    def continued(*names: str) -> list[str]:
        """With the next column, if it holds AM or PM, a zone, or the stamps' milliseconds."""
        name = dict(pairwise(roles)).get(names[-1])
        if name is None:
            return list(names)
        is_fraction = spellings.field_of(name) == "millisecond" and name in seen
        if roles[name] == SUFFIX or (is_fraction and _is_fraction(seen[name], table, names[-1])):
            return [*names, name]
        return list(names)

    calendar = [n for n in seen if likeness[n] and _is_calendar(seen[n])]
    days = sorted(having(DATE), key=lambda name: not spellings.names_a_date(name))
    days += [n for n in calendar if seen[n].max() < 1e8]
    days += [n for n in seen if spellings.names_a_date(n) and seen[n].max() < counts.SERIALS[1]]
    keys = ("year", "month", "day") if "month" in fields else ("year", "yearday")
    date_parts = [fields[key] for key in keys if key in fields] if {*keys[:2]} <= {*fields} else []
    clock_parts = [fields[key] for key in counts.PARTS if key in fields]
    others = [name for name in seen if name not in (*days, *clock_parts)]
    elapsed = [name for name in others if likeness[name] == 2]
    elapsed.sort(key=lambda name: not _is_monotonic(seen[name]))

    # A date with a time of day, in one column or several.
    yield from map(continued, having(BOTH))
    if having(CLOCK) and (days or date_parts):
        yield continued(*(days[:1] or date_parts), having(CLOCK)[0])
    if days:
        for name in roles:  # a time of day that only its date tells from a date
            is_text = table.columns[name].dtype == object and name != days[0]
            if is_text and likeness[name] == 2 and not spellings.names_a_date(name):
                yield [days[0], name]
    yield from ([name] for name in calendar if name not in days)
    if (
        days
        and clock_parts
        and (len(clock_parts) > 1 or may_be_time(clock_parts[0], table, days[0]))
    ):
        yield days[:1] + clock_parts
    if days and days[0] in seen and elapsed and counts.is_day_fraction(seen[elapsed[0]]):
        yield [days[0], elapsed[0]]
    if (days or "day" in fields) and elapsed and _is_packed_clock(elapsed[0], seen, table):
        yield (days[:1] or date_parts) + elapsed[:1]
    if date_parts and ("day" in fields or not days):
        yield date_parts + clock_parts
    # Dates or elapsed time alone, whichever tells the rows apart; then a time of day alone.
    is_coarse = days and repeats(table.columns[days[0]])
    yield from ([name] for name in (elapsed + days[:1] if is_coarse else days[:1] + elapsed))
    yield from map(continued, having(CLOCK))
    if len(clock_parts) > 1:
        yield clock_parts
    # Last, a name that only may mean time, and years.
    yield from ([n] for n in seen if likeness[n] == 1 and _is_monotonic(seen[n]))
    if "year" in fields and seen[fields["year"]].min() > 999:
        yield [fields["year"]]


def _unnamed(
    table: RawTable, roles: dict[str, str | None], seen: dict[str, Column], request: Request
) -> list[str]:
    """With no name to go by, only a first column that runs one way may be the time."""
    import pandas as pd

    for name in roles:
        is_text = table.columns[name].dtype == object
        if is_text and len(name) > 2 and spellings.time_likeness(name) == 2:
            return [name]  # reading it will say what is wrong
    # Margins, and settings beside the data, are mostly empty.
    name = next((n for n, column in table.columns.items() if pd.isna(column).mean() < 0.5), "")
    if name not in seen or len(table.columns) < 2 or not _is_monotonic(seen[name]):
        return []
    unit = table.units.get(name, "") or "".join(re.findall(r"[(\[].*", name))
    if spellings.unit_in(unit):
        return [name]
    is_rising = seen[name][0] < seen[name][-1]
    if (
        _is_calendar(seen[name])
        or (not table.is_named and is_rising)
        or (spellings.time_likeness(name.lower(), unit) == 2 and may_be_time(name, table))
    ):
        request.warn(
            f"{name!r} was taken as the time, since it runs one way; give "
            f"{request.spell('time', name)} if it is, and else "
            f"{request.spell('sample_time', ...)} or {request.spell('time', False)}"
        )
        return [name]
    return []


def _no_clock(
    table: RawTable, roles: dict[str, str | None], seen: dict[str, Column], request: Request
) -> str:
    """What to do about a log with no clock, and which column may be one after all."""
    spell = request.spell
    text = (
        "no column was found to be the time, so the rows count as one step apart. Give the seconds "
        f"between rows with {spell('sample_time', ...)}, or {spell('time', False)} to count rows"
    )
    for name in roles:
        first = table.columns[name][0]
        share = rising_share(seen[name]) if name in seen else 0
        if share >= 0.9:
            is_restarted = not _is_monotonic(seen[name])
            return (
                f"{text}. {name!r} keeps rising{', but for restarts' if is_restarted else ''}; "
                f"if it is the clock, give {spell('time', name)}"
                + (f" and {spell('order', 'join')}" if is_restarted else "")
                + f", with {spell('time_unit', 'ms')} or the like unless it counts seconds"
            )
        if isinstance(first, str) and re.search(r"\d[-/:]\d|\d\.\d+\.|^\w{3}[- ]\d\d$", first):
            return (
                f"{text}. {name!r} is in no known form of time, so it was kept as text; if it is "
                f"the clock, give {spell('time', name)} with {spell('time_format', ...)}"
            )
    return text


def _is_fraction(values: Column, table: RawTable, stamps: str) -> bool:
    """Milliseconds within a second start again, and go with stamps that have none of their own."""
    is_whole = not re.search(r":\d\d[.,:]\d+[.,:]\d|:\d\d[.,]\d", str(table.columns[stamps][0]))
    return bool(
        is_whole and 0 <= values.min() <= values.max() < 1000 and repeats(table.columns[stamps])
    )


def _finite(column: Column) -> Column:
    return column[np.isfinite(column)]


def _is_calendar(values: Column) -> bool:
    return counts.epoch_unit(values) is not None or counts.compact(values) is not None


def _is_constant(column: Column) -> bool:
    return bool((column == column[0]).all())


def _is_monotonic(values: Column) -> bool:
    later = values[1:]
    earlier = values[:-1]
    return bool(values[0] != values[-1] and ((later >= earlier).all() or (later <= earlier).all()))


def _is_packed_clock(name: str, seen: dict[str, Column], table: RawTable) -> bool:
    """Such as 930 or 093000: it has no unit, and skips from 59 to the next hundred."""
    values = seen[name]
    if spellings.unit_in(f"{name} {table.units.get(name, '')}"):
        return False
    return counts.may_be_packed(values)


def months(table: RawTable, name: str) -> Any:
    """A column of months' names as numbers, or None."""
    column = table.columns[name]
    if column.dtype != object or spellings.field_of(name) != "month":
        return None
    found = [spellings.MONTHS.get(str(cell).casefold().rstrip("."), np.nan) for cell in column]
    return None if np.isnan(found).all() else np.array(found, dtype=float)


def fields_of(table: RawTable, names: list[str]) -> dict[str, str]:
    """The column of each part of a date."""
    fields: dict[str, str] = {}
    for name in names:
        key = spellings.field_of(name)
        hour = fields.get("hour") if key == "month" and name[:2].lower() == "mm" else None
        if not key or not may_be_time(name, table, hour):
            continue
        key = "minute" if hour else key
        smaller = {"minute": "hour", "second": "minute", "millisecond": "second"}
        if key not in smaller or smaller[key] in fields:
            fields.setdefault(key, name)
    return fields
