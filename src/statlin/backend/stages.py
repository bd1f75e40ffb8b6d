"""Marks functions for compiling, and calls them: as machine code, or else as plain Python."""

import ctypes
import gc
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from types import FunctionType
from typing import Any, Generic, TypeVar, cast

import numpy as np

from statlin.backend import disk, interpreter, native
from statlin.backend.native import SIGNATURE, Entry
from statlin.backend.structs import Address, Struct, Vector

F = TypeVar("F", bound=Callable[..., Any])
S = TypeVar("S", bound=Struct)

RAISED = 1  # the status of a stage in Python that raised
KERNELS: list[Callable[..., Any]] = []
WIDE_KERNELS: list[Callable[..., Any]] = []
LOADED: dict[int, "Stage[Any]"] = {}  # by address
ESCAPED: list[BaseException] = []  # what an interpreted stage raised under compiled code
_UNADOPTED: list[Callable[..., Any]] = []  # see `interpreter.adopt`
_ENTRIES: list[Entry] = []  # kept alive, since structs hold only their addresses


def kernel(function: F) -> F:
    """Let stages call this function. From Python it still runs as written, on NumPy arrays."""
    KERNELS.append(function)
    _UNADOPTED.append(function)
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
    if not address:
        raise ValueError(f"a stage of {type(struct).__name__} was never chosen")
    if interpreter.is_on and address in LOADED:
        return LOADED[address].interpret(struct.address)
    return int(SIGNATURE(int(address))(struct.address))


def bound(entry: Entry, struct: Struct, is_brief: bool = False) -> Callable[[], int]:
    """An entry for one struct. Sparing ctypes the conversion of its argument halves a call.

    A brief call keeps the GIL, which a busy thread would not give back for milliseconds.
    """
    if interpreter.is_on:
        return partial(call, entry.address, struct)
    kind = ctypes.PYFUNCTYPE if is_brief else ctypes.CFUNCTYPE
    function: Any = kind(ctypes.c_int64)(entry.address)
    function.owners = (entry, struct)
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


class _InterpretedEntry:
    """Stands in for a stage's machine code."""

    def __init__(self, interpret: Callable[[int], int]) -> None:
        self.interpret = interpret
        # Code that was loaded before the compiler failed may still call this address.
        self._callback = SIGNATURE(self._from_machine_code)
        self.address = ctypes.c_void_p.from_buffer(self._callback).value or 0

    def __call__(self, struct: int, /) -> int:
        return self.interpret(struct)

    def _from_machine_code(self, struct: int) -> int:
        try:
            return self.interpret(struct)
        except BaseException as error:
            ESCAPED[:] = [error]
            return RAISED


class Stage(Generic[S]):
    """A function from a struct to a status, compiled or loaded when first needed."""

    def __init__(self, function: Callable[[S], int]) -> None:
        self.function = function
        self.__doc__ = function.__doc__
        self.name = f"{function.__module__}.{function.__name__}".replace(".", "_")
        self.takes: type[Struct] = next(iter(function.__annotations__.values()))
        self._entry: Entry | None = None
        self._interpreted: Entry | None = None
        _UNADOPTED.append(function)

    @property
    def key(self) -> str | None:
        """Its name in the cache. One from outside the kernels could go stale, and has none."""
        return self.name if disk.covers(self.function.__module__) else None

    def source(self) -> str:
        """LLVM source that defines <name>_body(struct, shadow); see `lowering`."""

        def translate() -> bytes:
            # numba takes longer to import than a cached filter takes to run.
            with _without_collecting():
                from statlin.backend.compiler import translate

                return translate(self.function, self.takes, f"{self.name}_body").encode()

        return disk.cached(self.key and f"{self.key}.ll", translate).decode()

    @property
    def entry(self) -> Entry:
        """The function of a struct's address. Machine code releases the GIL."""
        if self._entry is None and not interpreter.is_on:
            self._entry = self._load()
        if self._entry is not None and not interpreter.is_on:
            return self._entry
        if self._interpreted is None:
            self._interpreted = self._register(_InterpretedEntry(self.interpret))
        return self._interpreted

    @property
    def address(self) -> Address:
        return self.entry.address

    def __call__(self, struct: S) -> int:
        return self.entry(struct.address)

    def interpret(self, struct: int) -> int:
        """Run it as Python, on the struct at that address."""
        if _UNADOPTED:
            _adopt_new_kernels()
        with np.errstate(all="ignore"):  # kernels look for NaN themselves
            return int(self.function(interpreter.view(self.takes, struct)))

    def _load(self) -> Entry | None:
        """Its machine code, or None if the process has had to fall back on the interpreter."""

        def build() -> bytes:
            entry = native.forwarder(self.name, f"{self.name}_body", "%struct")
            return native.assemble([self.source() + entry], {self.name}, native.DONE)

        if os.environ.get("NUMBA_DISABLE_JIT", "") not in ("", "0"):
            interpreter.fall_back("NUMBA_DISABLE_JIT is set")
            return None
        try:
            return self._register(native.Code(disk.cached(self.key, build)).entry(self.name))
        except Exception as error:  # numba's private parts may fail in any way
            interpreter.fall_back(describe_failure(error))
            return None

    def _register(self, entry: Entry) -> Entry:
        """Threads may race to make an entry. Each one's address stays valid."""
        _ENTRIES.append(entry)
        LOADED[entry.address] = self
        return entry


def _adopt_new_kernels() -> None:
    with native.LOCK:
        interpreter.adopt(_UNADOPTED)
        _UNADOPTED.clear()


def describe_failure(error: Exception) -> str:
    """One line of what may be pages, with the usual cure."""
    words = " ".join(str(error).split())[:300]
    return (
        f"the compiler failed ({type(error).__name__}: {words}); "
        "`pip check` tells whether numba and llvmlite are versions that it supports"
    )


def stage(function: Callable[[S], int]) -> Stage[S]:
    """Make a function a separately compiled and cached unit."""
    return Stage(function)
