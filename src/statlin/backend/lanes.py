"""Teaches numba `four`: an index that reads or writes four entries, and sums and products of those.

LLVM's own vector loops first check that their arrays do not overlap, which on a short row costs
more than the work. These do not ask, and they round exactly as single entries do.

`prefetch` is here too, as the other thing that a kernel may ask of the processor directly.
"""

import operator
from functools import partial
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import models, register_model

from statlin.backend.lowering import DOUBLE, WORD, ViewType, define, tagged, trap_unless
from statlin.backend.stages import four, prefetch

VECTOR = ir.VectorType(DOUBLE, 4)
INT = ir.IntType(32)
ARITHMETIC = {
    operator.add: "fadd",
    operator.iadd: "fadd",
    operator.sub: "fsub",
    operator.mul: "fmul",
}


class FourType(types.Type):  # type: ignore[misc]
    """The index of four entries."""


class LanesType(types.Type):  # type: ignore[misc]
    """Their values."""


FOUR = FourType("Four")
LANES = LanesType("Lanes")


def _address(builder: Any, view: Any, start: Any) -> Any:
    data, size = (builder.extract_value(view, k) for k in (0, 1))
    trap_unless(builder, (start, "<", size), (builder.add(start, WORD(4)), "<=", size))
    return builder.bitcast(builder.gep(data, [start], inbounds=True), VECTOR.as_pointer())


def _get(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    return tagged(builder.load(_address(builder, *args), align=8), DOUBLE)


def _set(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    tagged(builder.store(args[2], _address(builder, *args[:2]), align=8), DOUBLE)
    return context.get_dummy_value()


def _prefetch(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    entry = builder.gep(builder.extract_value(args[0], 0), [args[1]])
    kind = ir.FunctionType(ir.VoidType(), [entry.type, INT, INT, INT])
    hint = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
    builder.call(hint, [entry, INT(0), INT(2), INT(1)])  # as data to read, into the second cache
    return context.get_dummy_value()


def _widened(builder: Any, value: Any) -> Any:
    if value.type == VECTOR:
        return value
    first = builder.insert_element(VECTOR(ir.Undefined), value, INT(0))
    return builder.shuffle_vector(first, first, ir.VectorType(INT, 4)(None))


def _combine(instruction: str, context: Any, builder: Any, signature: Any, args: Any) -> Any:
    return getattr(builder, instruction)(*(_widened(builder, arg) for arg in args))


def _type_get(view: Any, index: Any) -> Any:
    return LANES(view, index) if view == ViewType(types.float64, 1) and index == FOUR else None


def _type_set(view: Any, index: Any, value: Any) -> Any:
    return types.none(view, index, value) if _type_get(view, index) and value == LANES else None


def _type_combine(left: Any, right: Any) -> Any:
    return LANES(left, right) if left in (LANES, types.float64) and right == LANES else None


register_model(FourType)(lambda manager, kind: models.PrimitiveModel(manager, kind, WORD))
register_model(LanesType)(lambda manager, kind: models.PrimitiveModel(manager, kind, VECTOR))
define(four, lambda start: FOUR(types.int64), lambda *given: given[3][0], types.int64)
define(prefetch, lambda view, at: types.none(view, types.int64), _prefetch, ViewType, types.int64)
define(operator.getitem, _type_get, _get, ViewType, FourType)
define(operator.setitem, _type_set, _set, ViewType, FourType, LanesType)
for _function, _instruction in ARITHMETIC.items():
    define(_function, _type_combine, partial(_combine, _instruction), types.Any, LanesType)
