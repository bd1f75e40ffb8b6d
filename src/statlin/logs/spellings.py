"""The ways to spell a date, a time of day, a time zone, and the name of a time column."""

import re
import unicodedata
from functools import lru_cache
from typing import NamedTuple

# English, German, French, Spanish, Italian, Portuguese and Dutch. Three letters or more suffice.
_MONTH_NAMES = (
    "january januar janner janvier enero gennaio janeiro januari",
    "february februar fevrier febrero febbraio fevereiro februari",
    "march marz mrz mars marzo marco maart mrt",
    "april avril abril aprile",
    "may mai mayo maggio maio mei",
    "june juni juin junio giugno junho",
    "july juli juillet julio luglio julho",
    "august aout agosto augustus",
    "september septembre septiembre settembre setembro",
    "october oktober octobre octubre ottobre outubro",
    "november novembre noviembre novembro",
    "december dezember decembre diciembre dicembre dezembro",
)
MONTHS = {
    name[:length]: month
    for month, names in enumerate(_MONTH_NAMES, 1)
    for name in names.split()
    for length in range(3, len(name) + 1)
    if name[:length] != "jui"
}
_FILLERS = re.compile(
    r"t|at|of|de|um|uhr|st|nd|rd|th|(mon|tues?|wed(nes)?|thu(rs?)?|fri|sat(ur)?|sun)(day)?"
    r"|mo|di|mi|do|fr|sa|so|(mon|diens|donners|frei|sams|sonn)tag|mittwoch"
)
# Hours east of Greenwich. CST, IST and BST each name several zones, so they are not here.
ZONES = {"z": 0, "utc": 0, "ut": 0, "gmt": 0, "wet": 0, "west": 1, "cet": 1, "cest": 2, "mez": 1}
ZONES |= {"mesz": 2, "eet": 2, "eest": 3, "msk": 3, "jst": 9, "kst": 9, "aest": 10, "aedt": 11}
ZONES |= {"nzst": 12, "nzdt": 13, "est": -5, "edt": -4, "mst": -7, "mdt": -6, "pst": -8, "pdt": -7}

_HALF = r"(?:[\s\xa0\u202f]*([AaPp])(?:\.? ?[Mm])?\b\.?)?"
CLOCK = re.compile(
    r"(?<!\d)(?<!^\d{4}:)(\d{1,3}):(\d\d?)(?::(\d\d?))?(?:[.,:](\d+))?(?!\d)" + _HALF, re.ASCII
)
# Without colons, a time of day is known only by the date before it: 12.30.00, T123000, 12h30, 3 PM.
_LOOSE_CLOCK = re.compile(
    r"(?:\d{8}|\d{1,4}[-./]\w{1,3}[-./]\d{1,4})[ T_-](\d\d?)"
    r"(?:[-._h]?(\d\d)(?:[-._m]?(\d\d)s?(?:[.,](\d+))?)?)?(?!\d)" + _HALF,
    re.ASCII,
)
DAYS = re.compile(r"(\d+) days?,?")  # as pandas and Python write a long duration
_OFFSET = r"([-+])(\d\d?)(?::?(\d\d))?(?![\d/.-])"
_ZONE = re.compile(
    rf"\s*(?:UTC|GMT)?\s*{_OFFSET}(?:\s*[(\[].*[)\]]|\s+[A-Z]{{3,5}}\b)?|\s*\(?(Z|UTC?|[A-Z]{{1,3}}[TZ])\b\)?"
)
_NAMED_ZONE = re.compile(rf"(?<![A-Za-z])(?:UTC|GMT)(?![a-z])(?: ?{_OFFSET})?", re.IGNORECASE)


class Date(NamedTuple):
    """Three numbers, and the orders that they may stand in, such as "dmy"."""

    numbers: tuple[int, int, int]
    orders: tuple[str, ...]
    is_short: bool  # the year has two digits


class StampForm(NamedTuple):
    date: Date | None
    has_clock: bool


def find_clock(cell: str) -> re.Match[str] | None:
    return CLOCK.search(cell) or _LOOSE_CLOCK.match(cell)


def form_of(cell: str) -> StampForm | None:
    """What a stamp holds, going by its form alone. None if it is no stamp."""
    clock = find_clock(cell)
    before, after = (cell[: clock.start(1)], cell[clock.end() :]) if clock else (cell, "")
    rest = f"{before} {split_zone(after)[1]}".strip()
    if clock and (not rest or DAYS.fullmatch(rest)):
        return StampForm(None, True)
    date = as_date(rest)
    return StampForm(date, bool(clock)) if date else None


def split_zone(text: str) -> tuple[int | str | None, str]:
    """The zone at the start of a text, as seconds east or else its name, and what follows."""
    found = _ZONE.match(text)
    if not found or (found[4] or "").lower() in (*MONTHS, "sat"):
        return None, text
    if found[4]:
        hours = ZONES.get(found[4].lower())
        return found[4] if hours is None else 3600 * hours, text[found.end() :]
    return _seconds_east(found), text[found.end() :]


def zone_in_name(name: str) -> int | None:
    found = _NAMED_ZONE.search(name)
    return None if not found else _seconds_east(found) if found[1] else 0


def _seconds_east(found: re.Match[str]) -> int:
    return (-60 if found[1] == "-" else 60) * (60 * int(found[2]) + int(found[3] or 0))


def _unaccented(text: str) -> str:
    return re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFKD", text)).casefold()


@lru_cache(maxsize=4096)
def as_date(text: str) -> Date | None:
    text = re.sub("[年月日년월일]", " ", _unaccented(text))
    if re.search(r"[^a-z0-9\s,./:_'\[\]-]|\d,\d", text):
        return None
    digits = re.findall(r"\d+", text)
    words = [word for word in re.findall("[a-z]+", text) if not _FILLERS.fullmatch(word)]
    if len(words) > 1 or (words and words[0] not in MONTHS):
        return None
    if not words and [len(each) for each in digits] == [8]:
        digits = [digits[0][:4], digits[0][4:6], digits[0][6:]]
    shape = "".join("Y" if len(each) == 4 else "n" if len(each) < 3 else "?" for each in digits)
    numbers = [int(each) for each in digits]
    shapes: dict[str, tuple[str, ...]]
    if words:
        shapes = {"nY": ("dmy",), "Yn": ("ymd",), "Y": ("ymd",), "nn": ("dmy",)}
        numbers.insert(1, MONTHS[words[0]])
    else:
        shapes = {"Ynn": ("ymd",), "nnY": ("dmy", "mdy"), "nnn": ("dmy", "mdy", "ymd")}
        if re.fullmatch(r"\d+[-/]\d+|\d+ \d+ ", text):  # a month of a year
            shapes = {"Yn": ("ymd",), "nY": ("myd",)}
    if shape not in shapes or (shape == "nnn" and len(digits[0]) < 2 > len(digits[2])):
        return None
    first, second, third = (*numbers, 1)[:3]
    return Date((first, second, third), shapes[shape], "Y" not in shape)


_DATE_NAMES = (
    r"dates?|datum|fecha|dato|дата|日期|日付|날짜|datetime|datumzeit|yyyymm(dd)?(hh(mm)?)?"
)
_TIME_NAMES = (
    r"t|ts|time|times|timestamp|stamp|epoch|unix|unixtime|utc|clock|elapsed|uptime|runtime|millis"
    r"|micros|nanos|zeit|uhrzeit|zeitstempel|messzeit|temps|heure|tiempo|hora|tempo|ora|tijd|tid"
    r"|hhmmss|aika|czas|cas|время|时间|時間|時刻|시간"
)
_UNIT_NAMES = {
    "ns": "ns|nsec|nanos|nanoseconds?",
    "us": "us|μs|usec|micros|microseconds?",
    "ms": "ms|msec|millis|millisecs?|milliseconds?|мс",
    "s": "s|secs?|seconds?|sek|sekunden?|с",
    "min": "mins?|minutes?|minuten",
    "h": "h|hrs?|hours?|stunden?",
    "d": "d|days?|tage",
}
_FIELD_NAMES = {
    "year": "year|yr|yyyy|yy|jahr|annee|ano|anno|jaar|年",
    "month": "month|mon|mo|mnth|mm|monat|mois|mes|mese|maand|月",
    "day": "day|dd|dy|da|tag|jour|dia|giorno|dag|日",
    "yearday": "doy|day of year|dayofyear|yday|jday|julian day",
    "hour": "hour|hr|hh|stunde|heure|hora|hhmm|hrmn|時",
    "minute": "minute|min|mn|mi|分",
    "second": "second|sec|ss|sekunde|秒",
    "millisecond": "millisecond|milliseconds|msec|ms",
}


def _words(name: str) -> list[str]:
    return re.findall(r"[^\W\d_]+", _unaccented(re.sub("(?<=[a-z])(?=[A-Z])", " ", name)))


def names_a_date(name: str) -> bool:
    return any(re.fullmatch(_DATE_NAMES, word) for word in _words(name))


def unit_in(name: str) -> str | None:
    """The unit of time that a name such as "t_ms" or "Time (min)" states."""
    if re.search(r"[(\[][^)\]]*/|\bper\b|_per_", name):
        return None
    words = _words(name)
    for word in reversed(words):
        for unit, pattern in _UNIT_NAMES.items():
            if re.fullmatch(pattern, word) and (len(word) > 1 or word == words[-1]):
                return unit
    return None


def time_likeness(name: str, unit: str = "") -> int:
    """2 if a name says only that it is the time, 1 if it may be ("rise time"), else 0."""
    words = _words(name)
    patterns = f"{_TIME_NAMES}|{_DATE_NAMES}"
    units = "|".join(_UNIT_NAMES.values())
    is_time = [bool(re.fullmatch(patterns, word)) for word in words]
    rest = [w for w, yes in zip(words, is_time, strict=True) if not (yes or re.fullmatch(units, w))]
    if {"t", "ts"} & {*words}:  # also a temperature: T, T1, t (°C)
        if rest or re.search(r"\d", name) or (unit and not unit_in(unit)):
            return 0
        return 2 if name != "T" or unit else 0
    if any(is_time):
        return 1 if rest else 2
    if words and not rest and len(words[0]) > 2 and words[0] != "min":
        return 2 if words[0].endswith("s") else 1
    # tout is a simulation's time, and Tout the temperature outside.
    return int(name == "tout" or bool(re.search("time|zeit|duration|^xvalue$", "".join(words))))


def field_of(name: str) -> str | None:
    """Which part of a date a column of this name holds."""
    text = " ".join(_words(re.sub(r"[(\[].*", "", name))).removesuffix(" utc")
    return next((key for key, names in _FIELD_NAMES.items() if re.fullmatch(names, text)), None)
