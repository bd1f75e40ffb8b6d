"""Marks functions for compiling, and calls compiled code."""

import ctypes
import gc
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property, partial
from types import FunctionType
from typing import Any, Generic, TypeVar, cast

from statlin.backend import disk, native
from statlin.backend.structs import Address, Struct, Vector

F = TypeVar("F", bound=Callable[..., Any])
S = TypeVar("S", bound=Struct)

SIGNATURE = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p)
KERNELS: list[Callable[..., Any]] = []
WIDE_KERNELS: list[Callable[..., Any]] = []
LOADED: dict[int, "Stage[Any]"] = {}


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


def four(start: int) -> Any:
    """An index of four entries, which a kernel then works on at once; see `lanes`."""
    return slice(start, start + 4)


def prefetch(values: Vector, index: int) -> None:
    """Start an entry on its way from memory, without waiting."""


def call(address: Address, struct: Struct) -> int:
    """Run the stage at an address and return its status, from a kernel or from Python."""
    return int(SIGNATURE(address)(struct.address))


def bound(entry: Any, struct: Struct, is_brief: bool = False) -> Callable[[], int]:
    """An entry for one struct. Sparing ctypes the conversion of its argument halves a call.

    A brief call keeps the GIL, which a busy thread would not give back for milliseconds.
    """
    kind = ctypes.PYFUNCTYPE if is_brief else ctypes.CFUNCTYPE
    function: Any = ctypes.cast(entry, kind(ctypes.c_int64))
    function.owners = entry, struct
    return partial(function, ctypes.byref(ctypes.c_char.from_address(struct.address)))


@contextmanager
def _without_collecting() -> Iterator[None]:
    """numba makes millions of objects that last, and the collector would keep going over them."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


class Stage(Generic[S]):
    """A function from a struct to a status, compiled or loaded when first needed."""

    def __init__(self, function: Callable[[S], int]) -> None:
        self.function, self.__doc__ = function, function.__doc__
        self.name = f"{function.__module__}.{function.__name__}".replace(".", "_")
        self.takes: type[Struct] = next(iter(function.__annotations__.values()))

    @property
    def key(self) -> str:
        """Its name in the cache, which changes with its code."""
        return f"{self.name}_{disk.fingerprint(self.function.__module__)}"

    def source(self) -> str:
        """LLVM source that defines <name>_body(struct, shadow); see `lowering`."""

        def translate() -> bytes:
            # numba takes longer to import than a cached filter takes to run.
            with _without_collecting():
                from statlin.backend.compiler import translate

                return translate(self.function, self.takes, f"{self.name}_body").encode()

        return disk.cached(f"{self.key}.ll", translate).decode()

    @cached_property
    def address(self) -> Address:
        def build() -> bytes:
            entry = native.forwarder(self.name, f"{self.name}_body", "%struct")
            return native.assemble([self.source() + entry], {self.name}, native.DONE)

        with native.LOCK:
            if "_code" not in vars(self):
                self._code = native.Code(disk.cached(self.key, build))
            address = self._code.address(self.name)
            LOADED[address] = self
            return address

    @cached_property
    def entry(self) -> Callable[[int], int]:
        """The compiled function of a struct's address. It releases the GIL."""
        return SIGNATURE(self.address)

    def __call__(self, struct: S) -> int:
        return self.entry(struct.address)


def stage(function: Callable[[S], int]) -> Stage[S]:
    """Make a function a separately compiled and cached unit."""
    return Stage(function)
