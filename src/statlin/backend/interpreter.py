"""Runs stages as plain Python, on the very memory that machine code would work on.

`STATLIN_INTERPRET=1` chooses this, and so does a compiler that fails. It is hundreds of times
slower, but breakpoints work, coverage sees the kernels, and a bad index is an `IndexError`.
"""

import ctypes
import math
import os
import warnings
from collections.abc import Callable, Iterable
from functools import cache, lru_cache, wraps
from types import ModuleType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from statlin.backend.structs import NUMBERS, WORDS, Field

is_on = os.environ.get("STATLIN_INTERPRET", "") not in ("", "0")


def fall_back(cause: str) -> None:
    """Interpret from now on, and say why."""
    global is_on
    if is_on:
        return
    warnings.warn(
        f"statlin cannot compile its kernels, because {cause}. It will run them as plain Python, "
        "which gives the same results but is hundreds of times slower. "
        "Set STATLIN_INTERPRET=1 to choose that without this warning.",
        RuntimeWarning,
        stacklevel=2,
    )
    is_on = True


class View:
    """A struct as a kernel sees it. Every field is read from its memory, and written there."""

    __slots__ = ("_floats", "_ints", "address")

    def __init__(self, address: int, words: int) -> None:
        self.address = address
        self._ints = (ctypes.c_int64 * words).from_address(address)
        self._floats = np.ctypeslib.as_array(self._ints).view(np.float64)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} at {self.address:#x}>"

    def read(self, name: str, field: Field) -> object:
        first = self._ints[field.offset]
        if field.kind == "float":
            return self._floats[field.offset]  # NumPy's, which may be divided by zero
        if field.kind in NUMBERS:
            return first
        if field.kind == "struct":
            if not first:
                raise AttributeError(f"the field {name} of {type(self).__name__} was never set")
            return view(field.target, first)
        sizes = self._ints[field.offset + 1 : field.offset + WORDS[field.kind]]
        array = _array(field.kind, first, *sizes)
        if field.kind == "list":
            return [view(field.target, int(address)) for address in array]
        return array

    def write(self, name: str, field: Field, value: Any) -> None:
        if field.kind == "float":
            self._floats[field.offset] = value
        elif field.kind == "int":
            self._ints[field.offset] = int(value)
        elif field.kind == "vector":
            self._ints[field.offset] = value.ctypes.data
        else:
            raise TypeError(f"a kernel cannot set the field {name}")


def view(kind: Any, address: int) -> Any:
    """The `Struct` of that class at that address."""
    return _view(kind, address)


# A view owns no memory, and is the same for the same numbers, so a cached one is never stale.
@lru_cache(maxsize=4096)
def _view(kind: Any, address: int) -> Any:
    return _view_class(kind)(address, kind.words)


@lru_cache(maxsize=4096)
def _array(kind: str, address: int, rows: int, columns: int = 1, stride: int = 1) -> NDArray[Any]:
    dtype = np.float64 if kind in ("vector", "matrix") else np.int64
    shape = (rows, columns) if kind == "matrix" else (rows,)
    if rows * columns == 0:
        return np.zeros(shape, dtype)
    lowest = min(0, (rows - 1) * stride)  # rows may run backward
    length = abs((rows - 1) * stride) + columns
    memory = (ctypes.c_int64 * length).from_address(address + 8 * lowest)
    strides = (8 * stride, 8)[: len(shape)]
    return np.ndarray(shape, dtype, memoryview(memory), -8 * lowest, strides)


@cache
def _view_class(kind: Any) -> type[View]:
    """With a property for each field, so that a debugger lists them."""

    def accessor(name: str, field: Field) -> property:
        return property(
            lambda struct: struct.read(name, field),
            lambda struct, value: struct.write(name, field, value),
        )

    fields = {name: accessor(name, field) for name, field in kind.layout.items()}
    return type(kind.__name__, (View,), {"__slots__": (), **fields})


def _as_in_c(exact: Callable[..., float], beyond: Callable[..., float]) -> Callable[..., float]:
    @wraps(exact)
    def function(*arguments: float) -> float:
        try:
            return np.float64(exact(*arguments))
        except (ValueError, OverflowError):
            return beyond(*arguments)

    return function


def _c_math() -> ModuleType:
    """`math`, but NaN or infinity where Python would raise. Kernels count on those."""
    module = ModuleType("math")
    vars(module).update(vars(math))
    for name in ("sqrt", "exp", "expm1", "log", "log1p", "log2", "log10", "sin", "cos", "tan"):
        setattr(module, name, _as_in_c(getattr(math, name), getattr(np, name)))
    for name in ("asin", "acos"):
        setattr(module, name, _as_in_c(getattr(math, name), lambda x: np.float64(math.nan)))
    vars(module)["lgamma"] = _as_in_c(math.lgamma, lambda x: np.float64(math.inf))
    return module


C_MATH = _c_math()


def adopt(functions: Iterable[Callable[..., object]]) -> None:
    """Give the modules of these kernels the `math` that their machine code has."""
    for function in functions:
        if function.__globals__.get("math") is math:
            function.__globals__["math"] = C_MATH
