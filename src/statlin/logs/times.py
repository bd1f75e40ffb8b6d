"""Finds the columns that hold the time, and reads them as one."""

import re
from typing import Any

import numpy as np

from statlin import checks
from statlin.logs import cells, counts, dates, numbers, spellings
from statlin.logs.request import SECONDS, Request, Table

DATE, CLOCK, BOTH, SUFFIX, NUMBER = "date", "clock", "both", "suffix", "number"


def role(column: Any) -> str | None:
    """What most of a column holds, going by a sample."""
    import pandas as pd

    if column.dtype.kind in "Mm":
        return BOTH
    seen = column[~pd.isna(column)]
    if column.dtype != object or not len(seen):
        return NUMBER if len(seen) else None
    sample = [str(cell).strip() for cell in seen[:: 1 + len(seen) // 30]]
    roles = [_role_of(cell) for cell in sample if not cells.is_missing(cell)]
    return max(roles, key=roles.count, default=None)


def _role_of(cell: str) -> str | None:
    if cells.kind(cell) == cells.STAMP and (parts := spellings.parts_of(cell)):
        return CLOCK if not parts.date else BOTH if parts.has_clock else DATE
    if re.fullmatch(r"[AP]M|[-+]\d\d:\d\d", cell) or (
        len(cell) > 2 and cell.lower() in spellings.ZONES
    ):
        return SUFFIX
    return None


def choose(table: Table, reserved: list[str], request: Request) -> list[str]:
    """The names of the time's columns, which are none of the `reserved`."""
    if request.time is not None:
        return request.find_all(request.time or (), list(table.columns))
    roles = {name: role(column) for name, column in table.columns.items() if name not in reserved}
    for name in [name for name, kind in roles.items() if kind in (DATE, BOTH)]:
        # A version or an address has the form of a date too.
        if roles[name] == DATE and re.search(r"(?i)version|firmware|serial|\bip\b", name):
            roles[name] = None
    seen = {name: _finite(table.columns[name]) for name, kind in roles.items() if kind == NUMBER}
    seen = {name: values for name, values in seen.items() if len(values)}
    fields = _fields(
        table, [name for name in roles if name in seen or _months(table, name) is not None]
    )
    clock = [fields[key] for key in counts.PARTS if key in fields] if "hour" in fields else []
    likeness = {name: spellings.time_likeness(name, table.units.get(name, "")) for name in roles}

    def having(*kinds: str) -> list[str]:
        """Those that change come first, and then those named like a time."""
        found = [name for name, kind in roles.items() if kind in kinds]
        return sorted(found, key=lambda n: (_is_constant(table.columns[n]), not likeness[n]))

    def suffixed(names: list[str]) -> list[str]:
        following = list(roles)[list(roles).index(names[-1]) + 1 :][:1]
        return names + [name for name in following if roles[name] == SUFFIX]

    calendar = [n for n in seen if likeness[n] and _is_calendar(seen[n])]
    days = having(DATE) + [n for n in calendar if seen[n].max() < 1e8]
    days += [n for n in seen if spellings.names_a_date(n) and seen[n].max() < counts.SERIALS[1]]
    parts = [fields[key] for key in ("year", "month", "day") if key in fields]
    if "year" not in fields or "month" not in fields:
        parts = [fields["year"], fields["yearday"]] if {"year", "yearday"} <= {*fields} else []
    elapsed = [n for n in seen if likeness[n] == 2 and n not in days and n not in clock]
    elapsed.sort(key=lambda n: (_is_constant(seen[n]), not _is_monotonic(seen[n])))
    elapsed += [n for n in seen if likeness[n] == 1 and _is_monotonic(seen[n]) and n not in days]
    options = [suffixed([name]) for name in having(BOTH)]
    if having(CLOCK):
        options += [
            suffixed([*day, having(CLOCK)[0]]) for day in ([days[:1]] if days else [parts]) if day
        ]
    options += [[name] for name in calendar if name not in days]
    if days and clock:
        options.append(days[:1] + clock)
    if days and elapsed and _is_packed_clock(elapsed[0], seen[elapsed[0]], table):
        options.append([days[0], elapsed[0]])
    if parts and not (days and "day" not in fields):
        options.append(parts + clock)
    alone = [[name] for name in days[:1]], [[name] for name in elapsed]
    options += (
        alone[1] + alone[0] if days and _repeats(table.columns[days[0]]) else alone[0] + alone[1]
    )
    options += [suffixed([name]) for name in having(CLOCK)]
    options += [clock] if len(clock) > 1 else []
    options += [[fields["year"]]] if "year" in fields and seen[fields["year"]].min() > 999 else []
    moving = (o for o in options if not all(_is_constant(table.columns[name]) for name in o))
    return next(moving, options[0] if options else None) or _unnamed(table, roles, seen, request)


def _unnamed(
    table: Table, roles: dict[str, Any], seen: dict[str, Any], request: Request
) -> list[str]:
    """With no name to go by, only a first column that keeps rising may be the time."""
    for name, kind in roles.items():
        is_named = spellings.time_likeness(name) == 2 and table.columns[name].dtype == object
        if is_named and kind is None and len(name) > 2:
            return [name]  # reading it will say what is wrong
    name = next(iter(table.columns))
    if name not in seen or len(table.columns) < 2 or not _is_monotonic(seen[name]):
        return []
    if spellings.unit_in(table.units.get(name, "") or "".join(re.findall(r"[(\[].*", name))):
        return [name]
    options = f"give {request.spell('time', name)} or {request.spell('time', False)}"
    if _is_calendar(seen[name]) or (not table.is_named and seen[name][0] < seen[name][-1]):
        request.warn(f"{name!r} was taken as the time, since it runs one way; {options}")
        return [name]
    if len(seen[name]) > 5 and np.all(np.diff(seen[name]) > 0):
        request.warn(f"{name!r} keeps rising, but was not taken as the time; {options}")
    return []


def _finite(column: Any) -> Any:
    return column[np.isfinite(column)]


def _is_calendar(values: Any) -> bool:
    return counts.epoch_unit(values) is not None or counts.compact(values) is not None


def _is_constant(column: Any) -> bool:
    return bool((column == column[0]).all())


def _repeats(column: Any) -> bool:
    return bool((column[1:] == column[:-1]).any())


def _is_monotonic(values: Any) -> bool:
    later, earlier = values[1:], values[:-1]
    return bool(values[0] != values[-1] and ((later >= earlier).all() or (later <= earlier).all()))


def _is_packed_clock(name: str, values: Any, table: Table) -> bool:
    """Such as 930 or 093000: it has no unit, and skips from 59 to the next hundred."""
    if spellings.unit_in(f"{name} {table.units.get(name, '')}") or values.min() < 0:
        return False
    is_valid = (values % 100 < 60).all() and (values // 100 % 100 < 60).all()
    return bool(is_valid and 100 <= values.max() <= 240000)


def _months(table: Table, name: str) -> Any:
    """A column of months' names as numbers, or None."""
    column = table.columns[name]
    if column.dtype != object or spellings.field_of(name) != "month":
        return None
    found = [spellings.MONTHS.get(str(cell).casefold().rstrip("."), np.nan) for cell in column]
    return None if np.isnan(found).all() else np.array(found, dtype=float)


def _fields(table: Table, names: list[str]) -> dict[str, str]:
    """The column of each part of a date. After an hour, "mm" is the minute."""
    fields: dict[str, str] = {}
    for name in names:
        key = spellings.field_of(name)
        key = "minute" if key == "month" and name[:2].lower() == "mm" and "hour" in fields else key
        smaller = {"minute": "hour", "second": "minute", "millisecond": "second"}
        if key and (key not in smaller or smaller[key] in fields):
            fields.setdefault(key, name)
    return fields


def is_untimed(table: Table, names: list[str], request: Request) -> Any:
    import pandas as pd

    found = np.zeros(len(table.lines), bool)
    for column in (table.columns[name] for name in names):
        found |= pd.isna(column)
        if column.dtype.kind in "iuf":
            found |= np.isinf(column) | np.isin(column, request.missing_numbers)
        elif column.dtype == object:
            words = {cell for cell in column if isinstance(cell, str) and not cell[0].isdigit()}
            gaps = [
                w for w in words if cells.is_missing(w) or w.casefold() in request.missing_words
            ]
            found |= pd.Series(column, dtype=object).isin(gaps).to_numpy()
    return found


def read(table: Table, names: list[str], request: Request) -> Any:
    """The time of every row: a DatetimeIndex, or an array of seconds."""
    request.note(f"the time is in {' and '.join(map(repr, names))}")
    found = _combined(table, names, request)
    if isinstance(found, np.ndarray):
        if request.timezone is not None:
            raise request.error(
                f"it has no dates, so {request.spell('timezone', ...)} cannot apply"
            )
        return found
    if found.tz is None and request.timezone is None:
        labels = " ".join(f"{name} {table.units.get(name, '')}" for name in names)
        offset = spellings.zone_in_name(labels)
        found = found if offset is None else found.tz_localize(dates.fixed_zone(offset))
    elif request.timezone is not None:
        found = _in_zone(found, table, request)
    if found.tz is not None:
        request.note(f"times are in {found.tz}")
    return found if found.unit == "ns" and found.nanosecond.any() else found.as_unit("us")


def _combined(table: Table, names: list[str], request: Request) -> Any:
    columns, lines = {name: table.columns[name] for name in names}, table.lines
    first = columns[names[0]]
    if len(names) == 1 and first.dtype.kind in "Mm":
        return first if first.dtype.kind == "M" else first.total_seconds().to_numpy()
    if request.time_format:
        return dates.read_stamps(_joined(list(columns.values())), lines, request)
    if len(names) == 1 and first.dtype != object:
        return counts.read_numbers(first, names[0], table.units.get(names[0], ""), request)
    columns |= {name: found for name in names if (found := _months(table, name)) is not None}
    texts = [column for column in columns.values() if column.dtype.kind in "OM"]
    counted = [name for name, column in columns.items() if column.dtype.kind not in "OM"]
    if len(texts) > 1 and role(texts[0]) == BOTH and role(texts[1]) == CLOCK:
        texts[0] = [re.sub(r"[ T]00:00:00$", "", str(cell)) for cell in texts[0]]  # from a sheet
    written = dates.read_stamps(_joined(texts), lines, request) if texts else None
    if not counted:
        return written
    date = None if isinstance(written, np.ndarray) else written
    fields = {key: columns[name] for key, name in _fields(table, counted).items()}
    if len(fields) < len(counted):  # then they stand in order, from the largest part down
        if date is None and columns[counted[0]].min() > 9999:
            name = counted.pop(0)
            date = counts.read_numbers(columns[name], name, "", request)
            if isinstance(date, np.ndarray):
                raise request.error(f"the time's first column {name!r} does not hold dates")
        keys = [*(("year", "month", "day") if date is None else ()), *counts.PARTS]
        if len(counted) > len(keys) or (date is None and len(counted) < 2):
            raise request.error(f"the columns {checks.listed(names)} do not make up a time")
        unit = spellings.unit_in(counted[0]) if date is not None and len(counted) == 1 else None
        if unit:
            return date + np.rint(columns[counted[0]] * (SECONDS[unit] * 1e6)).astype("m8[us]")
        fields = {key: columns[name] for key, name in zip(keys, counted, strict=False)}
    elif "year" not in fields and {"month", "day", "yearday"} & {*fields}:
        raise request.error(f"the columns {checks.listed(names)} make up no date without a year")
    found = counts.from_fields(fields, date, lines, request)
    if isinstance(written, np.ndarray) and not isinstance(found, np.ndarray):
        return found + np.rint(written % 86400 * 1e6 + (written == 86400) * 86400e6).astype(
            "m8[us]"
        )
    return found


def _joined(columns: list[Any]) -> Any:
    texts = [numbers.as_text(np.asarray(column, dtype=object)) for column in columns]
    if len(texts) == 1:
        return texts[0]
    return np.array([" ".join(parts) for parts in zip(*texts, strict=True)], dtype=object)


def _in_zone(stamps: Any, table: Table, request: Request) -> Any:
    """Local times in the zone asked for. The order of the rows tells apart a repeated hour."""
    try:
        stamps[:0].tz_localize(None).tz_localize(request.timezone)
    except (LookupError, ValueError, TypeError, OSError):
        raise ValueError(
            f"there is no time zone {request.timezone!r}; name one such as 'Europe/Berlin'"
        ) from None
    if stamps.tz is not None:
        return stamps.tz_convert(request.timezone)
    step = -1 if stamps[0] > stamps[-1] else 1
    local, lines = stamps[::step], table.lines[::step]
    summer, winter = (
        local.tz_localize(request.timezone, ambiguous=np.full(len(local), s), nonexistent="NaT")
        for s in (True, False)
    )
    if summer.hasnans:
        k = int(np.argmax(summer.isna()))
        raise request.error(f"clocks in {request.timezone} skip the time {local[k]}", lines[k])
    is_late = np.zeros(len(local), bool)
    twice = np.flatnonzero(summer != winter)
    for run in np.split(twice, np.flatnonzero(np.diff(twice) > 1) + 1) if len(twice) else ():
        gaps = np.diff(local[run].asi8)
        turns = np.flatnonzero(gaps < 0 if (gaps < 0).any() else gaps == 0)
        if len(turns) != 1:
            raise request.error(
                f"clocks in {request.timezone} show {local[run[0]]} twice, and the order of the rows "
                f"does not tell which is meant; give a fixed {request.spell('timezone', 'UTC+01:00')}",
                lines[run[0]],
            )
        is_late[run[turns[0] + 1 :]] = True
    return summer.where(~is_late, winter)[::step]
