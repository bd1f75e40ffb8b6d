"""A table inside an expression: one SymPy node, whatever its size, and the code that reads it."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import ClassVar, SupportsIndex
from weakref import WeakValueDictionary

import sympy
from llvmlite import ir
from sympy import Basic
from sympy.core.function import FunctionClass
from sympy.printing.printer import Printer

from statlin.kernels.maps.tables import Grid, interpolate
from statlin.support.checks import Array

DOUBLE = ir.DoubleType()
WORD = ir.IntType(64)


class Lookup(sympy.Function):  # type: ignore[misc]
    """A table, or a derivative of one, at its arguments. `lookup` makes a subclass for each."""

    grid: ClassVar[Grid]
    orders: ClassVar[tuple[int, ...]]  # how often it is differentiated along each axis

    @classmethod
    def eval(cls, *point: Basic) -> Basic | None:
        if all(each.is_number and each.is_real for each in point):
            return sympy.Float(cls.grid.at(cls.orders, *map(float, point)))
        return None

    def fdiff(self, argindex: int = 1) -> Basic:
        orders = list(self.orders)
        orders[argindex - 1] += 1
        return lookup(self.grid, orders, *self.args)

    def _eval_is_real(self) -> bool:
        return True

    def _eval_evalf(self, precision: int) -> Basic | None:
        return self.eval(*self.args)

    def __reduce_ex__(self, protocol: SupportsIndex) -> tuple[object, ...]:
        """Its class has no name by which pickle could find it."""
        return lookup, (self.grid, self.orders, *self.args)

    def _marks(self) -> str:
        """Primes for the slopes of a curve, and the axes' numbers for those of a surface."""
        if len(self.orders) == 1:
            return "'" * self.orders[0]
        axes = "1" * self.orders[0] + "2" * self.orders[1]
        return f"_{axes}" if axes else ""

    def _sympystr(self, printer: Printer) -> str:
        return f"table{self._marks()}({', '.join(map(printer.doprint, self.args))})"

    def _latex(self, printer: Printer, exp: str | None = None) -> str:
        marks = self._marks()
        if marks.startswith("_"):
            marks = f"_{{{marks[1:]}}}"
        arguments = ", ".join(map(printer.doprint, self.args))
        call = rf"\operatorname{{table}}{marks}\left({arguments}\right)"
        return call if exp is None else f"{call}^{{{exp}}}"


# SymPy tells functions apart by their class, so equal tables must share one.
_CLASSES: WeakValueDictionary[str, type[Lookup]] = WeakValueDictionary()


def lookup(grid: Grid, orders: Sequence[int], *point: object) -> Basic:
    name = "_".join(["table", grid.digest, *map(str, orders)])
    function = _CLASSES.get(name)
    if function is None:
        members = {
            "grid": grid,
            "orders": tuple(orders),
            "nargs": len(orders),
            "_imp_": staticmethod(partial(grid.at, tuple(orders))),  # what lambdify calls
        }
        function = _CLASSES.setdefault(name, FunctionClass(name, (Lookup,), members))
    return function(*point)


def write_lookup(builder: ir.IRBuilder, node: Lookup, point: Sequence[ir.Value]) -> ir.Value:
    """The code reads the grid's arrays where they lie, so the node must outlive it."""
    on = _InCode(builder)
    numbers = [_Written(on, each) for each in point]
    return on.value(interpolate(node.grid, node.orders, numbers, on), DOUBLE)


class _InCode:
    """The `Arithmetic` that writes each operation down as an instruction."""

    def __init__(self, builder: ir.IRBuilder) -> None:
        self.builder = builder

    def value(self, number: "_Written | float", kind: ir.Type) -> ir.Value:
        return number.value if isinstance(number, _Written) else kind(number)

    def count(self, knots: Array, x: "_Written") -> "_Written":
        first = _Written(self, WORD(0))
        left = len(knots)
        while left > 1:
            half = left // 2
            first = self.where(x < self.take(knots, first + half), first, first + half)
            left -= half
        return self.where(x < self.take(knots, first), first, first + 1)

    def take(self, array: Array, index: "_Written") -> "_Written":
        start = WORD(array.ctypes.data).inttoptr(DOUBLE.as_pointer())
        entry = self.builder.load(self.builder.gep(start, [index.value]))
        # It never changes, so a value and its slopes can share one search.
        entry.set_metadata("invariant.load", self.builder.module.add_metadata([]))
        return _Written(self, entry)

    def where(
        self, condition: "_Written", yes: "_Written | float", no: "_Written | float"
    ) -> "_Written":
        kinds = [each.value.type for each in (yes, no) if isinstance(each, _Written)]
        kind = kinds[0] if kinds else DOUBLE
        chosen = self.builder.select(condition.value, self.value(yes, kind), self.value(no, kind))
        return _Written(self, chosen)


def _operator(name: str, is_reflected: bool = False) -> Callable[..., "_Written"]:
    """`name` is that of the instruction for whole numbers, or a comparison's sign."""

    def apply(number: "_Written", other: "_Written | float") -> "_Written":
        builder = number.on.builder
        kind = number.value.type
        operands = [number.value, number.on.value(other, kind)]
        if is_reflected:
            operands.reverse()
        if name in ("<", ">"):
            compare = builder.icmp_signed if kind == WORD else builder.fcmp_ordered
            return _Written(number.on, compare(name, *operands))
        instruction = getattr(builder, name if kind == WORD else f"f{name}")
        return _Written(number.on, instruction(*operands))

    return apply


class _Written:
    """A float, an index or a condition in the code that is being written."""

    def __init__(self, on: _InCode, value: ir.Value) -> None:
        self.on = on
        self.value = value

    __add__ = __radd__ = _operator("add")
    __mul__ = __rmul__ = _operator("mul")
    __sub__ = _operator("sub")
    __rsub__ = _operator("sub", is_reflected=True)
    __truediv__ = _operator("div")
    __rtruediv__ = _operator("div", is_reflected=True)
    __lt__ = _operator("<")
    __gt__ = _operator(">")

    def __neg__(self) -> "_Written":
        return 0.0 - self

    def __abs__(self) -> "_Written":
        return self.on.where(self < 0.0, -self, self)
