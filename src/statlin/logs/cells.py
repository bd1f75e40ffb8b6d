"""What one cell of text is: missing, a number, a time stamp or a word."""

import re
import unicodedata
from functools import lru_cache
from typing import NamedTuple

from statlin.logs import spellings

BLANK = "blank"
NUMBER = "number"
STAMP = "stamp"
WORD = "word"

_MISSING = (
    "|nan|-nan|+nan|nan(ind)|-nan(ind)|1.#qnan|-1.#qnan|1.#ind|-1.#ind|nat|na|n/a|n.a.|n.a|<na>|nd"
    "|n/d|n.d.|n.v.|k.a.|null|(null)|\\n|nil|none|missing|(missing)|no data|nodata|no value"
    "|not available|unavailable|unknown|undefined|(blank)|(empty)|mm|#n/a|#na|#n/a n/a|#nv|#n/d"
    "|#value!|#div/0!|#num!|#ref!|#null!|#name?|#wert!|#zahl!"
)
MISSING = frozenset(_MISSING.split("|"))
_SYMBOLS = re.compile(r"[-–—−_.?*/…]+|-+[.,:]-+")
_UNIT = re.compile(
    r"[°º].{0,2}|deg ?[cfk]?|degrees?|%.{0,3}|‰|[kmµμun]?(?:m|g|s|v|a|w|wh|ah|hz|pa|bar|l|n|t|j)"
    r"|k?ω|ohm|hpa|cm|ft|in|mi|lbs?|k|c|f|h|d|sec|secs|seconds?|min|minutes?|hours?|days?|rad|rpm|pp[mb]|psi"
    r"|db[ma]?|lu?x|mph|kph|kn|bpm|[kmg]b|volts?|counts?|ts|rn|utc|[\wµ°]{1,4}/[\w²³^/]{1,5}",
    re.IGNORECASE,
)
_NUMBER = re.compile(
    r"(?P<open>\()?(?P<sign>[-+]?) ?(?P<money>[$€£¥]?) ?(?P<after>-?)"
    r"(?P<digits>\d+(?:[.,]\d*)?|[.,]\d+|[1-9]\d{0,2}(?P<group>[ ',.])(?:\d{2,3}(?P=group))*\d{3}"
    r"(?:(?!(?P=group))[.,]\d*)?)(?:[eEdD](?P<power>[-+]\d+)|[eE](?P<plain>\d+))?"
    r"(?P<minus>-?) ?(?P<unit>[^\d\s.,:+()-][^\s,;|()]{0,7})?(?(open)\))",
    re.ASCII,
)
_EITHER = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")
_INFINITE = re.compile(r"[-+]?(?:inf|infinity|∞|1\.#inf)", re.IGNORECASE)
_SHAPE = str.maketrans("023456789", "111111111")
_TYPOGRAPHY = str.maketrans("−–’", "--'")


class Number(NamedTuple):
    """`marks` has the decimal marks that the spelling allows: 1,234 allows both."""

    sign: str
    digits: str
    power: str
    unit: str
    marks: str

    def value(self, decimal: str) -> float:
        digits = self.digits.replace("," if decimal == "." else ".", "").replace(",", ".")
        return float(self.sign + digits + self.power)

    @property
    def is_ambiguous(self) -> bool:
        return len(self.marks) == 2 and ("." in self.digits or "," in self.digits)


def is_missing(cell: str) -> bool:
    return cell.casefold() in MISSING or bool(_SYMBOLS.fullmatch(cell))


def is_unit(cell: str) -> bool:
    return cell[:1] + cell[-1:] in ("()", "[]") or bool(_UNIT.fullmatch(cell))


def as_number(cell: str) -> Number | None:
    if not cell.isascii():
        if re.search(r"\d[²³¹⁰-⁹¼-¾]", cell):  # normalising would make these digits
            return None
        cell = unicodedata.normalize("NFKC", cell).translate(_TYPOGRAPHY)
    found = _NUMBER.fullmatch(cell)
    if not found:
        if not _INFINITE.fullmatch(cell):
            return None
        return Number("-" if cell[0] == "-" else "", "inf", "", "", ".,")
    bracket, sign, money, after, digits, group, power, plain, minus, unit = found.groups("")
    signs = bracket + sign + after + minus
    if len(signs) > 1 or (unit and unit not in "$€£¥" and not _UNIT.fullmatch(unit)):
        return None
    power = power or plain
    if group in (".", ","):
        marks = "," if group == "." else "."
    elif not power and _EITHER.fullmatch(digits):
        marks = ".,"
    else:
        marks = "." if "." in digits else "," if "," in digits else ".,"
    digits = digits.replace(" ", "").replace("'", "")
    return Number("" if signs in "+" else "-", digits, power and f"e{power}", money + unit, marks)


def kind(cell: str) -> str:
    cell = cell.strip()
    return BLANK if is_missing(cell) else _kind_of_shape(cell.translate(_SHAPE))


@lru_cache(maxsize=4096)
def _kind_of_shape(shape: str) -> str:
    if len(shape) > 80:
        return WORD
    if as_number(shape):
        return NUMBER
    return STAMP if "1" in shape and spellings.form_of(shape) else WORD
