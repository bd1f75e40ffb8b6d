"""Runs numba on a stage. Imported only when the cache lacks one."""

from collections.abc import Callable
from typing import Any, get_type_hints

import numba
from numba.extending import register_jitable

from statlin.backend import native
from statlin.backend.lowering import StructType
from statlin.backend.stages import KERNELS, WIDE_KERNELS

OPTIONS = {
    # Without "nnan" and "ninf", because NaN marks missing data.
    "fastmath": {"contract", "reassoc", "nsz"},
    "error_model": "numpy",
    "boundscheck": False,
    "forceinline": True,
    "no_cpython_wrapper": True,
    "no_cfunc_wrapper": True,
    "_nrt": False,  # kernels never allocate
}

# numba's `cfunc` wrapper reports exceptions through numba's runtime. Kernels raise none.
WRAPPER = """
define i64 @{name}(ptr %struct) {{
  %status = alloca i64
  %exception = alloca ptr
  call i32 @"{inner}"(ptr %status, ptr %exception, ptr %struct)
  %result = load i64, ptr %status
  ret i64 %result
}}
"""


def compile_stage(function: Callable[..., int], name: str) -> bytes:
    """The object file that exports `function` as the C function `name`."""
    while KERNELS:
        register_jitable(**OPTIONS)(KERNELS.pop())
    while WIDE_KERNELS:
        register_jitable(**OPTIONS | {"forceinline": False})(WIDE_KERNELS.pop())
    struct: Any = next(iter(get_type_hints(function).values()))
    compiled = numba.njit(numba.int64(StructType(struct)), **OPTIONS)(function)
    [(signature, result)] = compiled.overloads.items()
    wrapper = WRAPPER.format(name=name, inner=result.fndesc.llvm_func_name)
    return native.assemble(compiled.inspect_llvm(signature) + wrapper, {name})
