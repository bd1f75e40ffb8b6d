"""Every operation that an expression may hold: how it is compiled, and that it can be saved."""

from collections.abc import Callable
from importlib import import_module
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from sympy import Basic


class Operation(NamedTuple):
    """A SymPy class. One with no `library` or `rewrite` is written out by `formulas` itself."""

    library: str = ""  # the C function or LLVM intrinsic that computes it
    inverts_argument: bool = False  # it is library(1/x)
    inverts_result: bool = False  # it is 1/library(x)
    rewrite: Callable[..., "Basic"] | None = None  # the same in other operations
    module: str = "sympy"


def _remainder(x: "Basic", y: "Basic") -> "Basic":
    from statlin.kernels.maps.formulas import Mod

    return Mod(x, y)


def _fraction(x: "Basic") -> "Basic":
    return x - sympy_class("floor")(x)


def _sinc(x: "Basic") -> "Basic":
    import sympy

    return sympy.Piecewise((1 - x**2 / 6, x**2 < 1e-8), (sympy.sin(x) / x, True))


_WRITTEN_OUT = (
    *("Add", "Mul", "Pow", "sign", "Heaviside", "Piecewise", "And", "Or", "Not", "ITE"),
    *("Equality", "Unequality", "LessThan", "StrictLessThan", "GreaterThan", "StrictGreaterThan"),
)
_AS_IN_C = (
    *("exp", "log", "tan", "asin", "acos", "atan", "atan2", "erf", "erfc"),
    *("sinh", "cosh", "tanh", "asinh", "acosh", "atanh"),
)
_FROM_C = ("expm1", "log1p", "log2", "log10", "hypot")

OPERATIONS = {
    **dict.fromkeys(_WRITTEN_OUT, Operation()),
    **{name: Operation(name) for name in _AS_IN_C},
    **{name: Operation(name, module="sympy.codegen.cfunctions") for name in _FROM_C},
    "sin": Operation("llvm.sin.f64"),  # as intrinsics, the two of one angle become one call
    "cos": Operation("llvm.cos.f64"),
    "Abs": Operation("llvm.fabs.f64"),
    "floor": Operation("llvm.floor.f64"),
    "ceiling": Operation("llvm.ceil.f64"),
    "Max": Operation("llvm.maximum.f64"),
    "Min": Operation("llvm.minimum.f64"),
    "gamma": Operation("tgamma"),
    "loggamma": Operation("lgamma"),
    "sec": Operation("llvm.cos.f64", inverts_result=True),
    "csc": Operation("llvm.sin.f64", inverts_result=True),
    "cot": Operation("tan", inverts_result=True),
    "sech": Operation("cosh", inverts_result=True),
    "csch": Operation("sinh", inverts_result=True),
    "coth": Operation("tanh", inverts_result=True),
    "asec": Operation("acos", inverts_argument=True),
    "acsc": Operation("asin", inverts_argument=True),
    "acot": Operation("atan", inverts_argument=True),
    "asech": Operation("acosh", inverts_argument=True),
    "acsch": Operation("asinh", inverts_argument=True),
    "acoth": Operation("atanh", inverts_argument=True),
    "Mod": Operation("fmod", rewrite=_remainder),
    "frac": Operation(rewrite=_fraction),
    "sinc": Operation(rewrite=_sinc),
}


def sympy_class(name: str) -> "type[Basic]":
    found: type[Basic] = getattr(import_module(OPERATIONS[name].module), name)
    return found


def operation_of(node: "Basic") -> Operation | None:
    """None for anything else, such as a user's own function that has one of these names."""
    name = type(node).__name__
    return OPERATIONS[name] if name in OPERATIONS and isinstance(node, sympy_class(name)) else None
