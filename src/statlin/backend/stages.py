"""Marks functions for compiling, and calls compiled code."""

import ctypes
import sys
from collections.abc import Callable
from functools import cache, cached_property
from types import FunctionType
from typing import Any, Generic, TypeVar, cast

from statlin.backend.structs import Address, Struct

F = TypeVar("F", bound=Callable[..., Any])
S = TypeVar("S", bound=Struct)

SIGNATURE = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p)
KERNELS: list[Callable[..., Any]] = []
WIDE_KERNELS: list[Callable[..., Any]] = []


def kernel(function: F) -> F:
    """Let stages call this function. From Python it still runs as written, on NumPy arrays."""
    KERNELS.append(function)
    return function


def wide(function: F) -> F:
    """A twin of a kernel, for long loops. Only these are unrolled and vectorised.

    On the short loops of a small filter that is slower to run, and many times slower to compile.
    """
    twin: Any = FunctionType(function.__code__, function.__globals__)
    twin.__qualname__ = f"wide{function.__qualname__}"
    WIDE_KERNELS.append(twin)
    return cast(F, twin)


def call(address: Address, struct: Struct) -> int:
    """Run the stage at an address and return its status, from a kernel or from Python."""
    return int(SIGNATURE(address)(struct.address))


class Stage(Generic[S]):
    """A function from a struct to a status, compiled or loaded when first needed."""

    def __init__(self, function: Callable[[S], int]) -> None:
        self.function = function
        self.__doc__ = function.__doc__

    @cached_property
    def address(self) -> Address:
        from statlin.backend import disk, native

        name = f"{self.function.__module__}.{self.function.__name__}".replace(".", "_")
        with native.LOCK:
            if "_code" not in vars(self):
                binary = disk.read(name)
                if binary is None:
                    _announce()
                    # numba takes longer to import than a cached filter takes to run.
                    from statlin.backend.compiler import compile_stage

                    binary = compile_stage(self.function, name)
                    disk.write(name, binary)
                self._code = native.Code(binary)
            return self._code.address(name)

    @cached_property
    def entry(self) -> Callable[[int], int]:
        """The compiled function of a struct's address. It releases the GIL."""
        return SIGNATURE(self.address)

    def __call__(self, struct: S) -> int:
        return self.entry(struct.address)


def stage(function: Callable[[S], int]) -> Stage[S]:
    """Make a function a separately compiled and cached unit."""
    return Stage(function)


@cache
def _announce() -> None:
    if sys.stderr is not None and sys.stderr.isatty():
        print("statlin: compiling for this machine; later runs reuse the result", file=sys.stderr)
