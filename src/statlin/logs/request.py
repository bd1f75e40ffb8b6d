"""What a caller asks of the reader, and how the reader answers back."""

from __future__ import annotations

import math
import numbers
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from datetime import tzinfo
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from statlin.support import checks

if TYPE_CHECKING:
    import pandas as pd

ORDERS = ("sort", "join", "keep")
SECONDS = {"ns": 1e-9, "us": 1e-6, "ms": 1e-3, "s": 1.0, "min": 60.0, "h": 3600.0, "d": 86400.0}
TIME_UNITS = (*SECONDS, "excel", "matlab")

# Numbers, or objects: text, with numbers and NaN among it. A column of datetimes or durations is a
# pandas index, which is used in the same way.
Column = NDArray[Any]
Stamps: TypeAlias = "pd.DatetimeIndex"
Mask = NDArray[np.bool_]
Places = NDArray[np.int64]  # rows of a table, or lines of a file
Marker = str | float  # a word or a number that may stand for a missing value


class RawTable(NamedTuple):
    """A file's columns, before any of them is known to be the time."""

    columns: dict[str, Column]
    lines: NDArray[np.int64]  # where each row stands in the file
    units: dict[str, str]
    is_named: bool
    decimal: str | None  # the mark that the file as a whole shows

    def rows(self, chosen: Mask | Places) -> RawTable:
        columns = {name: column[chosen] for name, column in self.columns.items()}
        return self._replace(columns=columns, lines=self.lines[chosen])


def as_keyword(name: str, value: object) -> str:
    is_list = name in ("missing", "valid", "skip", "columns")
    shown = "..." if value is ... else repr(value)
    return f"{name}=[{shown}]" if is_list else f"{name}={shown}"


@dataclass
class Request:
    """The arguments of `read_log`. `spell` words an option as this caller would type it."""

    path: Path
    time: Any = None
    missing: Marker | Iterable[Marker] = ()
    dayfirst: bool | None = None
    columns: Any = None
    by: str | None = None
    valid: Marker | Iterable[Marker] = ()
    order: str | None = None
    time_unit: str | None = None
    time_format: str | None = None
    timezone: str | tzinfo | None = None
    separator: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    header: int | None = None
    skip: int | str | Iterable[int | str] = ()
    sheet: str | None = None
    sample_time: float | None = None
    optional: Sequence[str] = ()  # more `columns`, which the file need not have
    takes_by: bool = True  # whether this caller has the option `by`, so that advice may name it
    spell: Callable[[str, object], str] = as_keyword
    place: str = "line"
    notes: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        for name, allowed in (
            ("dayfirst", (True, False)),
            ("order", ORDERS),
            ("time_unit", TIME_UNITS),
            ("decimal", (".", ",")),
        ):
            if (value := getattr(self, name)) not in (None, *allowed):
                raise ValueError(f"{name} must be one of {checks.listed(allowed)}, got {value!r}")
        for name in ("by", "time_format", "separator", "encoding", "sheet"):
            if getattr(self, name) is not None:
                checks.check_type(name, getattr(self, name), str)
        if self.separator is not None and (len(self.separator) != 1 or self.separator in '"\r\n'):
            raise ValueError(f"separator must be one character, got {self.separator!r}")
        if self.header is not None:
            self.header = checks.as_count("header", self.header, least=0)
        if self.time is not None and self.time is not False:
            self.time = checks.as_names("time", self.time) or False
        if self.sample_time is not None:
            if isinstance(self.sample_time, (bool, np.timedelta64)):  # both pass for numbers
                raise TypeError(f"sample_time must be seconds, got {self.sample_time!r}")
            self.sample_time = checks.as_number("sample_time", self.sample_time, above=0)
            for name in ("time", "time_unit", "time_format", "timezone", "order"):
                if getattr(self, name):
                    raise ValueError(
                        f"{self.spell('sample_time', self.sample_time)} counts seconds in place of "
                        f"a column of times, so {self.spell(name, ...)} cannot go with it"
                    )
        if self.columns is not None:
            self.columns = checks.as_names("columns", self.columns)
        self.missing_words, self.missing_numbers = _markers("missing", self.missing)
        self.valid_numbers = _markers("valid", self.valid)[1]
        items = checks.as_items(self.skip)
        self.skips_untimed = "untimed" in items
        self.skipped = {checks.as_count("skip", item) for item in items if item != "untimed"}

    def error(self, text: str, line: int | np.integer[Any] | None = None) -> ValueError:
        return ValueError(self.at(text, line))

    def note(self, text: str) -> None:
        """Record something that the file itself settles."""
        self.notes.append(text)

    def warn(self, text: str, line: int | np.integer[Any] | None = None) -> None:
        """Say something that the user should check."""
        checks.warn(self.at(text, line))

    @property
    def _name(self) -> str:
        """A terminal would obey control characters."""
        name = str(self.path)
        return name if name.isprintable() else repr(name)

    def at(self, text: str, line: int | np.integer[Any] | None) -> str:
        """A message that begins with the file and any line."""
        return f"{self._name}{'' if line is None else f', {self.place} {line}'}: {text}"

    def extra(self, module: str, extra: str) -> ModuleType:
        """Import a module that only this kind of file needs."""
        try:
            return import_module(module)
        except ImportError as error:
            is_absent = isinstance(error, ModuleNotFoundError) and error.name == module
            advice = f"pip install {module}" if is_absent else f"{module} cannot load: {error}"
            raise ImportError(
                f"reading {self._name} needs the extra statlin[{extra}]: {advice}"
            ) from None

    def choose_sheet(self, kind: str, names: Sequence[str], size: Callable[[str], int]) -> str:
        """The part of a file that was asked for, or that holds far more values than any other."""
        if self.sheet is not None:
            if self.sheet not in names:
                raise self.error(
                    f"it has no {kind} {self.sheet!r}; its {kind}s are {checks.listed(names)}"
                )
            return self.sheet
        sizes = {name: size(name) for name in names}
        large = [name for name in names if 3 * sizes[name] > max(sizes.values())]
        if len(large) > 1:
            raise self.error(
                f"the {kind}s {checks.listed(large)} all hold data; "
                f"choose one, as in {self.spell('sheet', large[0])}"
            )
        chosen = (large or names)[0]
        if others := [name for name in names if name != chosen]:
            self.note(f"the {kind}s {checks.listed(others)} were not read")
        return chosen

    def find(self, name: str, names: Sequence[str]) -> str:
        found = matches(name, names)
        if len(found) != 1:
            problem = "more than one column" if found else "no column"
            raise self.error(f"it has {problem} {name!r}; its columns are {checks.listed(names)}")
        return found[0]

    def find_all(self, asked: Sequence[str], names: Sequence[str]) -> list[str]:
        """As `find`, where "a,b" means two columns unless one has that name."""
        parts = ([name] if matches(name, names) else name.split(",") for name in asked)
        return [self.find(name, names) for each in parts for name in each]

    def lines(self, lines: Sequence[int]) -> str:
        shown = ", ".join(str(line) for line in lines[:5])
        more = f" and {len(lines) - 5:,} more" if len(lines) > 5 else ""
        place = f"{self.place}s" if len(lines) > 1 else self.place
        return f"{place} {shown}{more}"


def matches(name: str, names: Sequence[str]) -> list[str]:
    """The columns that a name may mean: itself, else in any case, else without its unit."""
    if name in names:
        return [other for other in names if other in (name, f"{name} #2")]
    wanted = _folded(name)
    return [other for other in names if _folded(other) == wanted] or [
        other for other in names if _folded(other.replace("[", "(").split("(")[0]) == wanted
    ]


def _folded(name: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def _markers(name: str, given: Marker | Iterable[Marker]) -> tuple[set[str], list[float]]:
    """The words and the numbers among some markers. "-999" is the number, however it is spelled."""
    words = set()
    values = []
    for item in checks.as_items(given):
        if isinstance(item, bool) or not isinstance(item, (str, numbers.Real)):
            raise TypeError(f"{name} takes words and numbers, got {checks.brief(item)}")
        try:
            value = float(str(item).replace("−", "-").replace(",", "."))
        except ValueError:
            words.add(str(item).strip().casefold())
        else:
            if not math.isnan(value):
                values.append(value)
            if abs(value) <= 3.4028235e38 and not (value.is_integer() and abs(value) < 1e15):
                values.append(float(np.float32(value)))  # as a file of float32 holds it
    return words, values
