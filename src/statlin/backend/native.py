"""LLVM: from intermediate code to an object file, and from that into memory."""

import ctypes
import math
import os
import sys
import threading
from collections.abc import Callable
from functools import cache
from typing import Any, Protocol, TypeVar, cast

from llvmlite import binding as llvm

from statlin import interrupts

T = TypeVar("T")

SIGNATURE = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p)

# Held while compiling or loading. Its holder takes no other lock of ours, so it cannot deadlock.
LOCK = threading.RLock()

# How hard to optimise.
DONE = 0
USUAL = 2
FOR_SIZES = 3

_C_FUNCTIONS = (
    "sin cos tan asin acos atan atan2 sinh cosh tanh asinh acosh atanh "
    "exp exp2 expm1 log log2 log10 log1p pow sqrt cbrt fmod floor ceil "
    "hypot ldexp erf erfc tgamma lgamma"
)

if hasattr(os, "register_at_fork"):  # a child would wait for ever on a lock that a thread held
    _renew = LOCK._at_fork_reinit  # type: ignore[attr-defined]  # noqa: SLF001
    os.register_at_fork(before=LOCK.acquire, after_in_parent=LOCK.release, after_in_child=_renew)


class Entry(Protocol):
    """A stage that is ready to run: from a struct's address to a status."""

    address: int

    def __call__(self, struct: int, /) -> int: ...


def aside(work: Callable[[], T]) -> T:
    """Do slow work under the lock, but not on the main thread, which must hear Ctrl-C.

    LLVM cannot be interrupted, and numba must not be: it would be left half set up.
    """

    def locked() -> T:
        with LOCK:
            return work()

    return interrupts.aside(locked, math.inf, is_daemon=False)


def _bind_c_library() -> None:
    """Windows has two C libraries. LLVM would find the old one, which rounds differently."""
    if sys.platform == "win32":
        library = ctypes.CDLL("ucrtbase")
        for name in _C_FUNCTIONS.split():
            llvm.add_symbol(name, ctypes.cast(library[name], ctypes.c_void_p).value)


@cache
def host() -> tuple[str, str, str]:
    """The triple, processor and features that code is compiled for."""
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    _bind_c_library()
    try:
        features = llvm.get_host_cpu_features().flatten()
    except RuntimeError:  # LLVM cannot read them on every platform
        features = ""
    return llvm.get_process_triple(), llvm.get_host_cpu_name(), features


def _machine() -> Any:
    triple, cpu, features = host()
    target = llvm.Target.from_triple(triple)
    reloc = "static" if target.name.startswith("x86") else "default"
    return target.create_target_machine(
        cpu=cpu, features=features, opt=2, reloc=reloc, codemodel="jitdefault", jit=True
    )


def forwarder(name: str, body: str, shadow: str) -> str:
    """Source for a stage's C entry, which runs its body with this shadow."""
    return f"""
define i64 @{name}(ptr %struct) alwaysinline {{
  %status = call i64 @{body}(ptr %struct, ptr {shadow})
  ret i64 %status
}}
"""


def _link(sources: list[str], exports: set[str], machine: Any, level: int) -> Any:
    context = llvm.create_context()
    module, *others = (llvm.parse_assembly(source, context) for source in sources)
    for each in (module, *others):
        each.triple = host()[0]
        each.data_layout = str(machine.target_data)
    for other in others:
        module.link_in(other)
    for item in (*module.functions, *module.global_variables):
        if item.name not in exports and not item.is_declaration:
            item.linkage = "internal"
    tuning = llvm.PipelineTuningOptions(speed_level=level)
    # A loop that was unrolled for any length can no longer be unrolled for a known one.
    tuning.loop_unrolling = level == FOR_SIZES
    # Loading a vector of entries that were just stored one by one stalls the processor.
    tuning.loop_vectorization = tuning.slp_vectorization = False
    builder = llvm.create_pass_builder(machine, tuning)
    if level:
        passes = builder.getModulePassManager()
    else:
        passes = llvm.create_new_module_pass_manager()
        passes.add_always_inliner_pass()
        passes.add_global_dead_code_eliminate_pass()
    passes.run(module, builder)
    module.verify()
    return module


def prune(source: str, export: str) -> str:
    """Optimised LLVM source, with only one function and what it needs."""
    with LOCK:
        module = _link([source], {export}, _machine(), USUAL)
        for function in module.functions:
            # A helper of numba's would be missing from a process that only reads the cache.
            if function.is_declaration and function.name.startswith(("numba", "NRT", "Py")):
                raise RuntimeError(f"compiled code must not depend on {function.name}")
        return str(module)


def assemble(sources: list[str], exports: set[str], level: int = USUAL) -> bytes:
    """Compile LLVM sources to an object file that holds `exports` and what they need."""

    def emit() -> bytes:
        machine = _machine()
        return bytes(machine.emit_object(_link(sources, exports, machine, level)))

    return aside(emit)


class Code:
    """An object file, loaded. Its addresses are valid for as long as this object lives."""

    def __init__(self, binary: bytes) -> None:
        with LOCK:
            self._engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), _machine())
            self._engine.add_object_file(llvm.ObjectFileRef.from_data(binary))
            self._engine.finalize_object()

    def address(self, name: str) -> int:
        with LOCK:
            return int(self._engine.get_function_address(name))

    def entry(self, name: str) -> Entry:
        """The stage of that name. It keeps this code alive."""
        address = self.address(name)
        function: Any = SIGNATURE(address)
        function.address = address
        function.code = self
        return cast(Entry, function)
