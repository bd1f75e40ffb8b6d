"""Reads a column of dates and times of day, and settles which number is the day."""

from __future__ import annotations

import datetime
import re
from typing import Any

import numpy as np
from numpy.typing import NDArray

from statlin.logs import spellings
from statlin.logs.request import Column, Mask, Places, Request, Stamps
from statlin.logs.spellings import Date
from statlin.support import checks

Whole = NDArray[np.int64]

SECOND = 10**9
DAY = 86400 * SECOND
LAST_SHORT_YEAR = 68  # 68 is 2068 and 69 is 1969, as in POSIX
_ISO = re.compile(r"\d{4}-\d\d-\d\d[ T]\d\d:\d\d(:\d\d(\.\d+)?)?Z?")
_ORDER_NAMES = {"dmy": "day first", "mdy": "month first", "ymd": "year first"}


def by_format(
    texts: Column | list[str], lines: Whole, series: list[Places], request: Request
) -> Column | Stamps:
    """A DatetimeIndex, or an array of seconds if the format has no date."""
    import pandas as pd

    form = request.time_format or ""
    if packed := re.fullmatch(r"((?:%[ymdHMS])+)(\.%f)?", form):
        # As numbers they lose their zeros, and 13000 would be read as 13:00:0.
        parts = (text.partition(".") for text in texts)
        texts = [
            whole.zfill(len(packed[1])) + (f".{rest or 0}" if packed[2] else point + rest)
            for whole, point, rest in parts
        ]
    found = pd.to_datetime(texts, format=form, errors="coerce", utc="%z" in form.lower())
    _refuse(found.isna(), texts, lines, request, f"does not have the form {form!r}")
    if re.search("%[YymdbBjcxG]", form) or "%" not in form:
        return found
    clocks = (found - found.normalize()).as_unit("ns").asi8
    return _past_midnight(clocks, series, request)


def read_stamps(
    texts: Column, lines: Whole, series: list[Places], request: Request, label: str
) -> Column | Stamps:
    """A DatetimeIndex, or seconds if there are only times of day. `label` may state their form."""
    import pandas as pd

    first = texts[0]
    if _ISO.fullmatch(first) and len({(len(t), t[-1] == "Z") for t in texts}) == 1:
        found = pd.to_datetime(texts, format="ISO8601", errors="coerce", utc=True)
        if not found.hasnans:
            return found if first[-1] == "Z" else found.tz_localize(None)
    stated = re.search(r"(?i)(h:mm)|m:ss", label)
    unit = request.time_unit or (stated and ("h" if stated[1] else "min"))
    clocks, codes, rests = _split(texts, unit == "min")
    zones, leftovers = zip(*(spellings.split_zone(after) for _, after in rests), strict=True)
    written = [f"{rest[0]} {more}".strip() for rest, more in zip(rests, leftovers, strict=True)]
    if not any(written):
        _refuse(clocks < 0, texts, lines, request)
        if not unit and re.fullmatch(r"\d+:\d+", first):
            request.warn(
                f"times such as {first!r} were taken as hours and minutes; give "
                f"{request.spell('time_unit', 'h')}, or {request.spell('time_unit', 'min')} if "
                "they are minutes and seconds"
            )
        return _past_midnight(clocks, series, request)
    spans = [spellings.DAYS.fullmatch(text or "0 days") for text in written]
    if all(spans):
        _refuse(clocks < 0, texts, lines, request)
        return np.array([86400.0 * int(span[1]) for span in spans if span])[codes] + clocks / SECOND
    dates = [spellings.as_date(text) for text in written]
    is_wrong = np.array([date is None for date in dates])[codes]
    _refuse(is_wrong | (clocks < 0) | (clocks > DAY + SECOND), texts, lines, request)
    days = _days([date for date in dates if date], codes, clocks, texts, lines, request)
    return _zoned(stamps_of(days, clocks), zones, codes, texts, lines, request)


def _refuse(
    is_bad: Mask, texts: Column | list[str], lines: Whole, request: Request, why: str = ""
) -> None:
    if is_bad.any():
        k = int(np.argmax(is_bad))
        raise request.error(
            f"the time {checks.brief(texts[k])} {why or 'is not a date or a time of day'}. Give "
            f"its form, as in {request.spell('time_format', '%d/%m/%Y %H:%M')}, or leave it "
            f"out with {request.spell('skip', int(lines[k]))}",
            lines[k],
        )


def _split(texts: Column, is_minutes: bool) -> tuple[Whole, Whole, list[tuple[str, str]]]:
    """Each time of day in nanoseconds, or −1 if it is impossible, and the text around it.

    That text changes once a day, so it is numbered, and parsed once.
    """
    clocks, codes = np.zeros((2, len(texts)), np.int64)
    rests: dict[tuple[str, str], int] = {}
    for k, text in enumerate(texts):
        rest = (text, "")
        if found := spellings.find_clock(text):
            rest = text[: found.start(1)], text[found.end() :]
            hours, minutes, seconds, fraction, half = found.groups()
            if seconds is None and (fraction or is_minutes) and rest == ("", ""):
                h, m = divmod(int(hours), 60)  # a stopwatch: 12:30.5
                s = int(minutes)
            else:
                h = int(hours)
                m = int(minutes or 0)
                s = int(seconds or 0)
                if fraction and seconds is None:
                    m = 60  # only seconds have a fraction, so this is impossible
            is_possible = m < 60 and s <= 60 and not (half and h > 12)
            if half:
                h = h % 12 + (12 if half in "Pp" else 0)
            part = int(fraction[:9].ljust(9, "0")) if fraction else 0
            if fraction and len(fraction) < 3 and text[found.start(4) - 1] == ":":
                is_possible = False  # frames, hundredths or unpadded milliseconds
            clocks[k] = (3600 * h + 60 * m + s) * SECOND + part if is_possible else -1
        codes[k] = rests.setdefault(rest, len(rests))
    return clocks, codes, list(rests)


def _past_midnight(clocks: Whole, series: list[Places], request: Request) -> Any:
    """Seconds since the start of each series' first day."""
    days = np.zeros_like(clocks)
    if clocks.max() <= DAY:
        for rows in series:
            days[rows] = _midnights(clocks[rows])
    if days.any():
        request.note(f"the time of day passes midnight {days.max()} time(s)")
    return (clocks + DAY * days) / SECOND


def _midnights(clocks: Whole) -> Whole:
    """A time of day that falls by a day, less an ordinary step, has passed midnight."""
    steps = np.diff(clocks)
    is_rising = np.sign((steps + DAY // 2) % DAY - DAY // 2).sum() >= 0
    steps = steps if is_rising else -steps
    wraps = (steps < -DAY / 2) & (steps + DAY <= max(3 * steps.max(initial=0), DAY / 24))
    days: Whole = np.append(0, np.cumsum(wraps))
    return days if is_rising else days[-1] - days


def days_of(year: Any, month: Any, day: Any) -> tuple[Whole, NDArray[np.bool_]]:
    """Days since 1970, and whether each date exists."""
    months = ((year - 1970) * 12 + month - 1).astype("datetime64[M]")
    days = months.astype("datetime64[D]") + (day - 1).astype("timedelta64[D]")
    exists = (month >= 1) & (month <= 12) & (days.astype("datetime64[M]") == months)
    return days.astype(np.int64), exists & (year >= 1) & (year <= 9999)


def full_year(year: Any) -> Any:
    return year + np.where(year > LAST_SHORT_YEAR, 1900, 2000)


def stamps_of(days: Whole, nanoseconds: Whole) -> Stamps:
    """In microseconds where they suffice, since nanoseconds span only a few centuries."""
    import pandas as pd

    if np.any(nanoseconds % 1000) and np.abs(days).max() < 100_000:
        return pd.DatetimeIndex((days * DAY + nanoseconds).astype("datetime64[ns]"))
    return pd.DatetimeIndex((days * (DAY // 1000) + nanoseconds // 1000).astype("datetime64[us]"))


def _reading(dates: list[Date], order: str) -> tuple[Whole, NDArray[np.bool_]]:
    """The dates under one order. Those that spell out their own keep it."""
    fields = []
    for date in dates:
        own = order if order in date.orders else date.orders[0]
        fields.append([date.numbers[own.index(letter)] for letter in "ymd"])
    year, month, day = np.array(fields).T
    return days_of(np.where([date.is_short for date in dates], full_year(year), year), month, day)


def _days(
    dates: list[Date], codes: Whole, clocks: Whole, texts: Column, lines: Whole, request: Request
) -> Whole:
    orders = max((date.orders for date in dates), key=len)
    is_open = len(orders) > 1
    if is_open and request.dayfirst is not None:
        orders = ("dmy" if request.dayfirst else "mdy",)
    readings = {order: _reading(dates, order) for order in orders}
    best = max(orders, key=lambda order: readings[order][1].sum())
    why = f"is no date{f' when read {_ORDER_NAMES[best]}' if is_open else ''}"
    _refuse(~readings[best][1][codes], texts, lines, request, why)
    possible: dict[str, Whole] = {}
    for order, (days, exists) in readings.items():
        if exists.all() and not any(np.array_equal(days[codes], d) for d in possible.values()):
            possible[order] = days[codes]
    reason = ""
    if len(possible) > 1:
        possible = _likelier(possible, clocks)
        reason = ", since only then do the rows follow on"
    k = int(np.argmax(np.array([len(date.orders) > 1 for date in dates])[codes]))
    if len(possible) > 1 and "ymd" in possible and "-" not in texts[k][:3]:
        year_last = {order: days for order, days in possible.items() if order != "ymd"}
        if not any(map(_is_yearly, year_last.values())):
            possible = year_last
            reason = ""
    if len(possible) > 1:
        options = [
            request.spell("time_format", _year_first(texts[k]))
            if order == "ymd"
            else request.spell("dayfirst", order == "dmy")
            for order in possible
        ]
        text = f"the date in {texts[k]!r} may be " + " or ".join(_ORDER_NAMES[o] for o in possible)
        if "dmy" not in possible or not re.search(r"\d\. ?\d+\. ?\d", texts[k]):
            raise request.error(f"{text}; give {' or '.join(options)}", lines[k])
        request.warn(
            f"{text}, and was read day first, as dots suggest; give {' or '.join(options)}"
        )
        reason = ""
    order, days = next(iter(possible.items()))
    if is_open:
        request.note(f"dates are {_ORDER_NAMES[order]}{reason}")
    if any(date.is_short for date in dates):
        request.note(
            f"two-digit years lie from {1901 + LAST_SHORT_YEAR} to {2000 + LAST_SHORT_YEAR}"
        )
    return days


def _year_first(text: str) -> str:
    """The format of a stamp that begins with a year of two digits."""
    text, has_half = re.subn(r"(?i)[AP]M\b", "%p", text)
    text = re.sub(r"(:\d\d[\d.]* ?)(Z|[-+]\d\d:?\d\d)$", r"\1%z", text)
    fields = iter(["%y", "%m", "%d", "%I" if has_half else "%H", "%M", "%S", "%f"])
    return re.sub(r"\d+", lambda digits: next(fields, digits[0]), text)


def _is_yearly(days: Whole) -> bool:
    """Rows a year apart suggest that the day was taken for the year."""
    gaps = np.diff(np.unique(days))
    return bool(len(gaps) and gaps.min() > 364)


def _likelier(possible: dict[str, Whole], clocks: Whole) -> dict[str, Whole]:
    """Drop a reading that runs to and fro, or leaps, where another runs on steadily."""
    steps = {order: np.diff(days * 86400.0 + clocks / SECOND) for order, days in possible.items()}
    ordered = [order for order, gaps in steps.items() if (gaps >= 0).all() or (gaps <= 0).all()]
    left = ordered or list(possible)
    leaps = {}
    steady = []
    for order in left:
        gaps = np.abs(steps[order][steps[order] != 0])
        if len(gaps) > 1:
            at_midnight = np.abs(steps[order][np.diff(possible[order]) != 0]).max(initial=0)
            usual = np.quantile(gaps, 0.5, method="lower")
            leaps[order] = at_midnight / usual
            if at_midnight <= max(4 * usual, 6 * 3600):
                steady.append(leaps[order])
    if steady:
        left = [order for order in left if leaps.get(order, 0) <= 8 * max(min(steady), 1)]
    return {order: possible[order] for order in left}


def _zoned(
    stamps: Stamps,
    zones: tuple[Any, ...],
    codes: Whole,
    texts: Column,
    lines: Whole,
    request: Request,
) -> Any:
    """One offset is kept. Several, as across a change to summer time, become UTC."""
    distinct = set(zones)
    if distinct == {None}:
        return stamps
    if names := sorted(zone for zone in distinct if isinstance(zone, str)):
        if request.timezone is None:
            text = (
                f"the time zone {names[0]!r} is unknown or names several; say which, as in "
                + request.spell("timezone", "America/Chicago")
            )
            if len(distinct) > 1:
                raise request.error(text)
            request.warn(f"{text}. The times were kept as written")
        return stamps
    is_bare = np.array([zone is None for zone in zones])[codes]
    why = "has no time zone, though others have"
    _refuse(is_bare, texts, lines, request, why)
    offsets = np.array(zones)[codes]
    _refuse(np.abs(offsets) >= 86400, texts, lines, request)
    utc = (stamps - offsets.astype("timedelta64[s]")).tz_localize("UTC")
    return utc.tz_convert(fixed_zone(zones[0])) if len(distinct) == 1 else utc


def fixed_zone(seconds_east: int) -> datetime.timezone:
    return datetime.timezone(datetime.timedelta(seconds=seconds_east))
