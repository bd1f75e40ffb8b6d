"""Runs numba on a stage. Imported only when the cache lacks one."""

from collections.abc import Callable
from typing import Any

import numba
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.extending import register_jitable

from statlin.backend import lanes, native  # noqa: F401
from statlin.backend.lowering import StructType
from statlin.backend.stages import KERNELS, WIDE_KERNELS
from statlin.backend.structs import Struct


class _Unloaded:
    """numba's code generator, less the one step that needs a function to be in memory."""

    def __init__(self, codegen: Any) -> None:
        self._inner = codegen

    def __getattr__(self, name: str) -> Any:
        return getattr(self._inner, name)

    def _add_module(self, module: Any) -> None:
        pass

    def set_env(self, name: str, environment: Any) -> None:
        pass


class _SourceOnly(JITCodeLibrary):  # type: ignore[misc]
    """numba would optimise and assemble every kernel, and again inside each of its callers.

    Only a stage's source is ever used, and that is optimised once, as a whole.
    """

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout  # noqa: SLF001

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_specific(self) -> None:
        pass


class _Translator(Compiler):  # type: ignore[misc]
    def define_pipelines(self) -> Any:
        codegen = _Unloaded(self.state.targetctx.codegen())
        self.state.library = _SourceOnly(codegen, self.state.func_id.func_qualname)
        return super().define_pipelines()


# Strict arithmetic, so that specialising a stage cannot change a bit of its results.
OPTIONS = {
    "fastmath": False,
    "error_model": "numpy",
    "boundscheck": False,
    "forceinline": True,
    "no_cpython_wrapper": True,
    "no_cfunc_wrapper": True,
    "_nrt": False,  # kernels never allocate
}
WIDE_OPTIONS = OPTIONS | {"fastmath": {"reassoc", "contract"}, "forceinline": False}
PLAIN_OPTIONS = OPTIONS | {"pipeline_class": _Translator}

# numba's `cfunc` wrapper reports exceptions through numba's runtime. Kernels raise none.
BODY = """
define i64 @{name}(ptr %struct, ptr %shadow) alwaysinline {{
  %status = alloca i64
  %exception = alloca ptr
  call i32 @"{inner}"(ptr %status, ptr %exception, ptr %struct, ptr %shadow)
  %result = load i64, ptr %status
  ret i64 %result
}}
"""


def _check_numba() -> None:
    """An override of a method that numba has renamed would be passed over in silence."""
    if numba.config.DISABLE_JIT:
        raise RuntimeError("numba's DISABLE_JIT is set")
    for hook in ("_optimize_functions", "_optimize_final_module", "_finalize_specific"):
        if not hasattr(JITCodeLibrary, hook):
            raise RuntimeError(f"numba {numba.__version__} has no {hook}")


def translate(function: Callable[..., int], takes: type[Struct], name: str) -> str:
    """LLVM source that defines `function` as name(struct, shadow)."""
    _check_numba()
    for kernels, options in ((KERNELS, PLAIN_OPTIONS), (WIDE_KERNELS, WIDE_OPTIONS)):
        while kernels:
            register_jitable(**options)(kernels.pop())
    compiled = numba.njit(numba.int64(StructType(takes)), **PLAIN_OPTIONS)(function)
    [(signature, result)] = compiled.overloads.items()
    source = compiled.inspect_llvm(signature) + BODY.format(
        name=name, inner=result.fndesc.llvm_func_name
    )
    # The wide kernels are vectorised by now; from here on their order of summing must stay.
    source = source.replace(" reassoc ", " ").replace(" noimplicitfloat", "")
    # The C library's square root sets errno, which keeps it from being one instruction.
    return native.prune(source.replace("call double @sqrt(", "call double @llvm.sqrt.f64("), name)
