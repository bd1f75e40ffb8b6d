"""A C file in the making: named definitions, of which it keeps those that are used.

The templates in `c` are written for float64. Blank lines before the left margin divide them into
definitions, and blocks under `#if HAS_...` are settled here. `prefix` stands for the filter's name.
"""

import math
import re
import textwrap
from collections.abc import Iterable, Sequence
from importlib import resources

import numpy as np
from numpy.typing import ArrayLike

WIDTH = 100
BREAK = 90  # where long lines are broken, which leaves room for the suffixes of float32
INDENT = "    "

# In the order of the file, each with its heading. Those of `TEMPLATES` start from a file in `c`.
SECTIONS = {
    "constants": "Sizes and constants",
    "algebra": "Linear algebra",
    "functions": "Functions and their slopes",
    "geometry": "Angles and rotations",
    "data": "The model's numbers",
    "activations": "Activations",
    "networks": "Networks",
    "kalman": "The Kalman step",
    "model": "The model",
    "flows": "Continuous time",
    "belief": "The belief",
    "steps": "The model's steps",
    "calls": "What the header declares",
}
TEMPLATES = [name for name in SECTIONS if name not in ("constants", "data", "model", "steps")]

IDENTIFIER = re.compile(r"[A-Za-z][A-Za-z0-9]*(_[A-Za-z0-9]+)*", re.ASCII)
LONGEST_NAME = 40

_COMMENT = r"/\*.*?\*/"
_CHOICE = re.compile(r"^#if HAS_(\w+)\n(.*?)(?:^#else\n(.*?))?^#endif\n", re.DOTALL | re.MULTILINE)
_DEFINED = re.compile(r"\A#define (\w+)|^} (\w+);|\Atypedef \w+ \(\*(\w+)\)", re.MULTILINE)
_LITERAL = r"(?<![\w.])(?:\d+\.\d*(?:e[-+]?\d+)?|\d+e[-+]?\d+)"
_FROM_LIBM = (
    "a?(?:sin|cos|tan)h?|atan2|exp|expm1|log|log1p|log2|log10|pow|sqrt|hypot|erfc?|[lt]gamma|"
    "fabs|floor|ceil|fmod|copysign"
)
# What float32 changes. It passes over comments, and the clock, which stays a double.
_WIDE = re.compile(
    rf"{_COMMENT}|^#define FIRST_TIME [^\n]*|(?P<number>{_LITERAL})|\b(?P<call>{_FROM_LIBM})(?=\()",
    re.DOTALL | re.MULTILINE,
)


def is_identifier(name: str) -> bool:
    return len(name) <= LONGEST_NAME and IDENTIFIER.fullmatch(name) is not None


def template(name: str, features: Iterable[str] = ()) -> str:
    text = resources.files(__package__).joinpath("c", name).read_text(encoding="ascii")
    chosen = set(features)
    return _CHOICE.sub(lambda found: found[2] if found[1] in chosen else found[3] or "", text)


def block(head: str, lines: Sequence[str], comment: str = "") -> str:
    """A function. Lines that are too long are broken between their words."""
    body = [part for line in lines for part in _wrapped(line) or [""]]
    return "\n".join([*([f"/* {comment} */"] if comment else []), head, "{", *body, "}"])


def record(kind: str, name: str, **fields: object) -> list[str]:
    """A constant struct, with its fields in their order. C++ could not take them by name."""
    rows = [f"{INDENT}{value}, /* {field} */" for field, value in fields.items()]
    return [f"const {kind} {name} = {{", *rows, "};"]


def _wrapped(line: str) -> list[str]:
    return textwrap.wrap(
        line,
        BREAK,
        initial_indent=INDENT,
        subsequent_indent=2 * INDENT,
        break_long_words=False,
        break_on_hyphens=False,
    )


def _name_of(definition: str) -> str:
    code = re.sub(_COMMENT, "", definition, flags=re.DOTALL).strip()
    found = _DEFINED.search(code) or re.search(r"(\w+)\(", code)
    assert found is not None
    return next(filter(None, found.groups()))


def _narrowed(found: re.Match[str]) -> str:
    return f"{found[0]}f" if found["number"] or found["call"] else found[0]


class Source:
    def __init__(self, is_single: bool) -> None:
        self.is_single = is_single
        self.features: set[str] = set()
        self._sections: dict[str, dict[str, str]] = {name: {} for name in SECTIONS}
        self._sizes: dict[str, int] = {}
        self._names: dict[tuple[str, object], str] = {}

    def number(self, value: float, may_vanish: bool = False) -> str:
        """The shortest literal that gives this number, once it is rounded to the type."""
        value = float(value)
        if not math.isfinite(value):
            return "NAN" if math.isnan(value) else "INFINITY" if value > 0 else "-INFINITY"
        if not self.is_single:
            return repr(value)
        limits = np.finfo(np.float32)
        is_small = abs(value) < float(limits.tiny)
        if abs(value) > float(limits.max) or (is_small and value and not may_vanish):
            raise ValueError(
                f"export_c cannot write {value:g} in float32; change the model's units, or use "
                'dtype="float64"'
            )
        return "0.0" if is_small else repr(float(str(np.float32(value))))

    def add(self, section: str, name: str, text: str) -> str:
        """Returns the name."""
        self._sections[section][name] = text
        return name

    def name_for(self, stem: str, key: object) -> str:
        """A numbered name, which is the same for an equal key."""
        count = sum(other == stem for other, _ in self._names)
        return self._names.setdefault((stem, key), f"{stem}{count}")

    def define(self, name: str, value: float | str, comment: str = "") -> None:
        text = self.number(value) if isinstance(value, float) else str(value)
        text = f"({text})" if text.startswith("-") else text
        remark = f" /* {comment} */" if comment else ""
        self.add("constants", name.partition("(")[0], f"#define {name} {text}{remark}")

    def make_room(self, **sizes: int) -> None:
        """Each MOST_<NAME> is the largest size that has been asked for.

        It is at least 2, since gcc -O2 takes some loops over an array of one for an overrun.
        """
        for name, size in sizes.items():
            self._sizes[name] = max(self._sizes.get(name, 2), size)
            self.define(f"MOST_{name.upper()}", self._sizes[name])

    def table(self, kind: str, name: str, entries: Sequence[str], comment: str = "") -> str:
        """A constant array."""
        head = f"static const {kind} {name}[{len(entries)}] = {{"
        text = ", ".join(entries)
        if len(head + text) > BREAK:
            text = "\n" + textwrap.fill(
                text, BREAK, initial_indent=INDENT, subsequent_indent=INDENT
            )
            text += "\n"
        remark = f"/* {comment} */\n" if comment else ""
        return self.add("data", name, f"{remark}{head}{text}}};")

    def reals(self, name: str, values: ArrayLike, comment: str = "") -> str:
        entries = [self.number(value, may_vanish=True) for value in np.ravel(values)]
        return self.table("real", name, entries, comment) if entries else "NULL"

    def packed(self, name: str, matrix: ArrayLike, comment: str = "") -> str:
        """Its upper half, row after row."""
        square = np.asarray(matrix)
        return self.reals(name, square[np.triu_indices(len(square))], comment)

    def whole_numbers(self, name: str, values: Iterable[int], comment: str = "") -> str:
        entries = [str(int(value)) for value in values]
        return self.table("int", name, entries, comment) if entries else "NULL"

    def used(self) -> dict[str, dict[str, str]]:
        """By section, the definitions that the public functions lead to."""
        sections = dict(self._sections)
        for name in TEMPLATES:
            parts = re.split(r"\n\n(?=\S)", template(f"{name}.c", self.features).strip())
            sections[name] = {_name_of(part): part for part in parts}
        texts = {name: text for each in sections.values() for name, text in each.items()}
        reached: set[str] = set()
        waiting = {name for name in texts if name.startswith("prefix_")}
        while waiting:
            name = waiting.pop()
            reached.add(name)
            code = re.sub(_COMMENT, "", texts[name], flags=re.DOTALL)
            waiting |= texts.keys() & set(re.findall(r"\b[A-Za-z]\w*", code)) - reached
        return {
            section: {name: text for name, text in each.items() if name in reached}
            for section, each in sections.items()
        }

    def text(self) -> str:
        pieces = []
        for section, definitions in self.used().items():
            if definitions:
                pieces.append(f"/* {SECTIONS[section]} ".ljust(WIDTH - 3, "-") + " */")
                pieces.append(
                    ("\n" if section == "constants" else "\n\n").join(definitions.values())
                )
        text = "\n\n".join(pieces) + "\n"
        return _WIDE.sub(_narrowed, text) if self.is_single else text
