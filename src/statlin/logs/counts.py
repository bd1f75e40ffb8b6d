"""Reads times that are written as numbers: seconds, epochs, 20240131, or a column for each part."""

from __future__ import annotations

from typing import Any

import numpy as np

from statlin.logs import dates, spellings
from statlin.logs.dates import DAY, SECOND, Whole
from statlin.logs.request import SECONDS, Column, Mask, Request, Stamps

EPOCHS = (6e8, 2.6e9)  # seconds since 1970 that pass for dates: 1989 to 2052
SERIALS = (25569, 60000)  # a spreadsheet's days that do: 1970 to 2064
DAY_NUMBERS = {"excel": 25569, "matlab": 719529}  # of 1 January 1970
PARTS = {"hour": (3600, 24), "minute": (60, 59), "second": (1, 61), "millisecond": (1e-3, 999.999)}


def epoch_unit(values: Column) -> str | None:
    middle = np.median(values)
    fits = (u for u in ("s", "ms", "us", "ns") if EPOCHS[0] < middle * SECONDS[u] < EPOCHS[1])
    return next(fits, None)


def compact(values: Column) -> Stamps | None:
    """Dates written as YYYYMMDD, with any of HH, MM and SS after it; None if any is not."""
    if not 1.8e7 <= values.min() <= values.max() < 2.2e13 or np.any(values % 1):
        return None
    digits = len(str(int(values.max())))
    if digits % 2:
        return None
    full = values.astype(np.int64) * 10 ** (14 - digits)
    year = full // 10**10
    month, day, h, m, s = (full // 100**k % 100 for k in range(4, -1, -1))
    days, exists = dates.days_of(year, month, day)
    if not np.all(exists & (year >= 1800) & (year < 2200) & (h <= 24) & (m < 60) & (s < 60)):
        return None
    return dates.stamps_of(days, (3600 * h + 60 * m + s) * SECOND)


def may_be_packed(values: Column) -> bool:
    """Whether all could be times of day such as 930 or 093000."""
    is_valid = (values % 100 < 60).all() and (values // 100 % 100 < 60).all()
    return bool(is_valid and values.min() >= 0 and 100 <= values.max() <= 240000)


def is_day_fraction(values: Column) -> bool:
    """Whether these could be a spreadsheet's times of day."""
    return bool(values.min() >= 0 and 0 < values.max() < 1)


def _runs_like_a_clock(values: Column) -> bool:
    """Packed times leap from 59 to the next hundred, and are steadier once unpacked."""
    if len(values) < 3 or not may_be_packed(values):
        return False
    unpacked = values // 10000 * 3600 + values // 100 % 100 * 60 + values % 100
    steps = np.abs(np.diff(unpacked))
    plain = np.abs(np.diff(values))
    is_leap = plain > steps + 1
    if not is_leap.any() or is_leap.all():
        return False
    return bool(np.median(steps[is_leap]) <= 1.5 * np.median(steps[~is_leap]) < 60)


def read_numbers(values: Column, name: str, unit_row: str, request: Request) -> Column | Stamps:
    """A DatetimeIndex where the numbers are calendar times, and else seconds."""
    unit = request.time_unit or spellings.unit_in(unit_row) or spellings.unit_in(name)
    if not unit and (found := compact(values)) is not None:
        request.note("its digits spell dates, year first")
        return found
    if (epoch := epoch_unit(values)) and unit in (None, epoch):
        request.note(f"it counts {epoch} since 1970")
        return _since_1970(values, epoch).tz_localize("UTC")
    is_date = spellings.names_a_date(name)
    if not unit and (is_date or spellings.field_of(name) == "year"):
        if 1000 <= values.min() <= values.max() < 2500:
            request.note("it holds years")
            return _years(values)
        if is_date and values.min() > 180000 and (found := compact(values * 100 + 1)) is not None:
            request.note("its digits spell years and months")
            return found
    may_be_serial = not unit and SERIALS[0] <= values.min() <= values.max() < SERIALS[1]
    if may_be_serial and (is_date or _falls_on_seconds(values)):
        unit = "excel"
    if unit in DAY_NUMBERS:
        if not 0 <= values.min() <= values.max() < 3e6:
            raise request.error(f"the times in {name!r} are beyond the dates of {unit}")
        request.note(f"it counts days as {'a spreadsheet' if unit == 'excel' else 'MATLAB'} does")
        return _since_1970(microseconds_in(values) - DAY_NUMBERS[unit] * (DAY // 1000), "us")
    label = f"{name}{unit_row}".lower()
    if not unit and ("hhmm" in label or _runs_like_a_clock(values)):
        form = "%H%M" if values.max() <= 2400 and "ss" not in label else "%H%M%S"
        form += ".%f" if np.any(values % 1) else ""
        raise request.error(
            f"the times in {name!r}, such as {values[0]:.15g}, look like a clock without colons; "
            f"give {request.spell('time', name)} with {request.spell('time_format', form)} or "
            f"the like, or {request.spell('time_unit', 's')} if they count seconds"
        )
    if not unit and (is_date or np.abs(values).max() > 1e11):
        raise request.error(
            f"the time column {name!r} holds numbers such as {values[0]:.15g}, in no known form; "
            f"give {request.spell('time_unit', ...)}, or {request.spell('time', name)} with "
            + request.spell("time_format", "%d%m%y")
        )
    for program, origin in DAY_NUMBERS.items():
        is_recent = origin + 10957 < values.min() <= values.max() < origin + 34431  # 2000 to 2064
        if not unit and is_recent and np.ptp(values) < 3700:
            request.warn(
                f"the times in {name!r} were taken as seconds, but may be dates as day numbers; "
                f"give {request.spell('time_unit', 's')} or {request.spell('time_unit', program)}"
            )
    if not unit and values.min() > 1e6:
        request.warn(
            f"the times in {name!r} were taken as seconds, but are so large that they may count "
            f"something finer; give {request.spell('time_unit', 's')} or another unit"
        )
    if not unit:
        request.note(
            f"it is taken to count seconds; if not, give {request.spell('time_unit', ...)}"
        )
    elif unit == "s":
        request.note("its unit is s")
    else:
        request.note(f"its unit is {unit}, now seconds")
    scale = SECONDS[unit or "s"]
    return values / round(1 / scale) if scale < 1 else values * scale


def microseconds_in(days: Column) -> Whole:
    """The roundest times that these numbers of days may stand for.

    Days are written with too few digits, or gather a rounding error in each row as a formula is
    filled down. Either way the error changes little from one row to the next.
    """
    decimals = next((n for n in range(6, 16) if np.array_equal(np.round(days, n), days)), 16)
    noise = 86400e6 * (10.0**-decimals + 2 * np.spacing(np.abs(days).max(), dtype=float))
    whole, fraction = np.divmod(days, 1)
    exact = fraction * 86400e6
    for digits in (-6, -3, -2, -1, 0):
        rounded = np.round(exact, digits)
        if np.abs(np.diff(exact - rounded, prepend=0)).max() <= noise:
            break
    found: Whole = whole.astype(np.int64) * (DAY // 1000) + rounded.astype(np.int64)
    return found


def _falls_on_seconds(days: Column) -> bool:
    """Whether these are whole seconds if read as days, and no round numbers as they stand."""
    seconds = days * 86400.0
    scaled = days * 1e4
    is_round = np.abs(scaled - np.rint(scaled)).max() < 1e-3
    return not is_round and len(days) > 2 and np.abs(seconds - np.rint(seconds)).max() < 0.05


def _since_1970(values: Column, unit: str) -> Stamps:
    size = round(SECONDS[unit] * SECOND)
    whole = values if values.dtype.kind in "iu" else np.floor(values)
    days, rest = np.divmod(whole.astype(np.int64), DAY // size)
    # A float near 1e9 seconds holds nothing finer than a microsecond.
    fraction = np.rint((values - whole) * (size / 1000)).astype(np.int64) * 1000
    return dates.stamps_of(days, rest * size + fraction)


def _years(values: Column) -> Stamps:
    year = np.floor(values).astype(np.int64)
    one = np.ones(len(values), np.int64)
    start, end = (dates.days_of(year + k, one, one)[0] for k in (0, 1))
    return dates.stamps_of(
        start, np.rint((values - year) * (end - start) * 86400).astype(int) * SECOND
    )


def from_fields(
    fields: dict[str, Column], date: Any, lines: Whole, request: Request
) -> Column | Stamps:
    """Times from a column for each part, added to any dates. With no day at all, seconds."""

    def check(is_right: Mask) -> None:
        if not np.all(is_right):
            k = int(np.argmin(is_right))
            shown = ", ".join(f"{key} {values[k]:g}" for key, values in fields.items())
            raise request.error(
                f"there is no time with {shown}; name the time's columns with "
                f"{request.spell('time', ...)}, or give {request.spell('skip', int(lines[k]))}",
                lines[k],
            )

    parts = dict(fields)
    if "hour" in parts and "minute" not in parts and parts["hour"].max() > 24:  # 930, or 93000
        packed = parts["hour"] * (1 if parts["hour"].max() > 2400 else 100)
        parts |= {"hour": packed // 10000, "minute": packed // 100 % 100, "second": packed % 100}
        request.note(
            "the time of day is packed as " + ("HHMMSS" if fields["hour"].max() > 2400 else "HHMM")
        )
    nanoseconds = np.zeros(len(lines), np.int64)
    for key, (size, most) in PARTS.items():
        if key in parts:
            check((parts[key] >= 0) & (parts[key] <= most))
            nanoseconds += np.rint(parts[key] * (size * 1e6)).astype(np.int64) * 1000
    if date is not None:
        return date + (nanoseconds // 1000).astype("timedelta64[us]")
    if "year" not in parts:
        return nanoseconds / SECOND
    one = np.ones(len(lines), np.int64)
    numbers = [parts.get(key, one) for key in ("year", "month", "day")]
    check(np.all([(each % 1 == 0) & (np.abs(each) < 1e4) for each in numbers], axis=0))
    year, month, day = (each.astype(np.int64) for each in numbers)
    days, exists = dates.days_of(np.where(year < 100, dates.full_year(year), year), month, day)
    check(exists)
    if "yearday" in parts:
        check((parts["yearday"] >= 1) & (parts["yearday"] < 367))
        nanoseconds += np.rint((parts["yearday"] - 1) * 86400).astype(np.int64) * SECOND
    return dates.stamps_of(days, nanoseconds)
