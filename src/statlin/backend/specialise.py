"""Compiles a stage, and every stage that it reaches, for the sizes in one struct.

A small filter spends most of its time starting and ending tiny loops. With their lengths known,
LLVM unrolls them. The arithmetic and its order stay the same, and so does every bit of the result.
"""

import hashlib
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

from statlin.backend import disk, native
from statlin.backend.stages import LOADED, SIGNATURE, Stage
from statlin.backend.structs import UNKNOWN, WORDS, Field, Struct

LONGEST = 64  # longer lengths, such as counts of rows, stay variable


def specialise(stage: Stage[Any], struct: Struct) -> Callable[[int], int]:
    """An entry like the stage's own. It serves while the struct's `signature` stays the same."""
    return order(stage, struct)()


def order(stage: Stage[Any], struct: Struct) -> Callable[[], Callable[[int], int]]:
    """The slow half of `specialise`, for any thread to do. It no longer reads the struct."""
    writer = _Writer()
    entry = writer.clone(stage, struct)
    return partial(_load, "\n".join(writer.lines), tuple(writer.stages), entry)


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
def _load(shadows: str, stages: tuple[Stage[Any], ...], entry: str) -> Callable[[int], int]:
    def build() -> bytes:
        declarations = "".join(f"declare i64 @{stage.name}_body(ptr, ptr)\n" for stage in stages)
        bodies = [stage.source().replace(" optsize", "") for stage in stages]
        return native.assemble([declarations + shadows, *bodies], {entry}, native.FOR_SIZES)

    key = hashlib.sha256("".join([shadows, *(stage.key for stage in stages)]).encode())
    code = native.Code(disk.cached(f"for_{key.hexdigest()[:32]}", build))
    function: Any = SIGNATURE(code.address(entry))
    function.code = code
    return function  # type: ignore[no-any-return]


class _Writer:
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
        value, first = vars(struct).get(name), struct.ints[field.offset]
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
