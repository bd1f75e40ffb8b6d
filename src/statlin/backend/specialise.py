"""Compiles a stage, and every stage that it reaches, for the sizes in one struct.

A small filter spends most of its time starting and ending tiny loops. With their lengths known,
LLVM unrolls them. The arithmetic and its order stay the same, and so does every bit of the result.
"""

import hashlib
import warnings
from collections.abc import Callable
from functools import lru_cache
from typing import Any

from statlin.backend import disk, interpreter, native
from statlin.backend.native import Entry
from statlin.backend.stages import LOADED, Stage, describe_failure
from statlin.backend.structs import UNKNOWN, WORDS, Field, Struct

LONGEST = 64  # longer lengths, such as counts of rows, stay variable


def specialise(stage: Stage[Any], struct: Struct) -> Entry:
    """An entry like the stage's own. It serves while the struct's `signature` stays the same."""
    return order(stage, struct)()


def order(stage: Stage[Any], struct: Struct) -> Callable[[], Entry]:
    """The slow half of `specialise`, for any thread to do. It no longer reads the struct."""
    if interpreter.is_on:
        return lambda: stage.entry
    writer = _ShadowWriter()
    entry = writer.clone(stage, struct)

    def deliver() -> Entry:
        try:
            return _load("\n".join(writer.lines), tuple(writer.stages), entry)
        except Exception as error:  # the general code is loaded already, and only slower
            text = f"long runs of statlin stay slower, because {describe_failure(error)}"
            warnings.warn(text, RuntimeWarning, stacklevel=2)
            return stage.entry

    return deliver


def signature(struct: Struct) -> tuple[Any, ...]:
    """What a specialised entry takes for granted about the struct's own arrays."""
    return tuple(
        (
            value.tobytes()
            if struct.layout[name].kind == "addresses"
            else tuple(map(_size, value.shape))
        )
        for name, value in vars(struct).items()
        if name in struct.layout and hasattr(value, "shape")
    )


def _size(length: int) -> int:
    return length if length <= LONGEST else UNKNOWN


@lru_cache(maxsize=64)
def _load(shadows: str, stages: tuple[Stage[Any], ...], entry: str) -> Entry:
    def build() -> bytes:
        declarations = "".join(f"declare i64 @{stage.name}_body(ptr, ptr)\n" for stage in stages)
        bodies = [stage.source().replace(" optsize", "") for stage in stages]
        return native.assemble([declarations + shadows, *bodies], {entry}, native.FOR_SIZES)

    names = "".join(stage.name for stage in stages)
    digest = hashlib.sha256((shadows + names).encode()).hexdigest()[:32]
    key = f"for_{digest}" if all(stage.key for stage in stages) else None
    return native.Code(disk.cached(key, build)).entry(entry)


class _ShadowWriter:
    """Writes a constant shadow of each struct, and a clone of each stage for its struct."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self.stages: dict[Stage[Any], None] = {}
        self.names: dict[object, str] = {}

    def _name(self, key: object) -> tuple[str, bool]:
        is_new = key not in self.names
        return self.names.setdefault(key, f"g{len(self.names)}"), is_new

    def clone(self, stage: Stage[Any], struct: Struct) -> str:
        name, is_new = self._name((stage, struct))
        if is_new:
            self.stages[stage] = None
            self.lines.append(native.forwarder(name, f"{stage.name}_body", self.shadow(struct)))
        return name

    def shadow(self, struct: Struct) -> str:
        name, is_new = self._name(struct)
        if is_new:
            self._constant(
                name, [w for item in struct.layout.items() for w in self._words(struct, *item)]
            )
        return f"@{name}"

    def _constant(self, name: str, words: list[str]) -> str:
        kinds = ", ".join(word.split()[0] for word in words)
        self.lines.append(f"@{name} = private constant {{{kinds}}} {{{', '.join(words)}}}")
        return f"ptr @{name}"

    def _stage(self, address: int, struct: Struct) -> str:
        """Callbacks, formulas, and stages that are called on some other struct stay as they are."""
        stage = LOADED.get(address)
        is_ours = stage is not None and isinstance(struct, stage.takes)
        return f"ptr @{self.clone(stage, struct)}" if stage and is_ours else "ptr null"

    def _words(self, struct: Struct, name: str, field: Field) -> list[str]:
        value = vars(struct).get(name)
        first = struct.ints[field.offset]
        if field.kind == "address":
            return [self._stage(first, struct)]
        if field.kind in ("int", "float", "fixed"):
            return [f"i64 {first if field.kind == 'fixed' else UNKNOWN}"]
        if field.kind == "struct":
            return ["ptr null" if value is None else f"ptr {self.shadow(value)}"]
        items = []
        if field.kind == "list" and value:
            items = [f"ptr {self.shadow(item)}" for item in value]
        elif field.kind == "addresses" and value is not None:
            items = [self._stage(int(address), struct) for address in value]
        is_known = items and "ptr null" not in items
        data = self._constant(self._name((struct, name))[0], items) if is_known else "ptr null"
        sizes = struct.ints[field.offset + 1 : field.offset + WORDS[field.kind]]
        return [data, *(f"i64 {_size(size)}" for size in sizes)]
