"""Activations as SymPy expressions. Those with no kernel of their own run as these."""

import math
from collections.abc import Callable
from functools import lru_cache

import sympy
from sympy import Expr, Piecewise
from sympy.codegen.cfunctions import expm1, log1p

from statlin.kernels.maps.operations import sympy_class

a = sympy.Symbol("a", real=True)

SELU_ALPHA = 1.6732632423543772
SELU_SCALE = 1.0507009873554805
PROBES = [sign * 0.7 * 1.6**k for k in (*range(-3, 8), 14, 28) for sign in (-1, 1)]


def leaky_relu(slope: float = 0.01) -> Expr:
    return Piecewise((a, a > 0), (slope * a, True))


def elu(alpha: float = 1, scale: float = 1, rate: float = 1) -> Expr:
    """SELU is this with a scale, and CELU with a rate of 1/alpha."""
    return Piecewise((scale * a, a > 0), (scale * alpha * expm1(rate * a), True))


def softplus(beta: float = 1, threshold: float | None = None) -> Expr:
    """log(1 + exp(βa))/β, in pieces that cannot overflow. Beyond βa = `threshold` it is a."""
    straight = [] if threshold is None else [(a, beta * a > threshold)]
    above = a + log1p(sympy.exp(-beta * a)) / beta
    below = log1p(sympy.exp(beta * a)) / beta
    return Piecewise(*straight, (above, beta * a > 0), (below, True))


def hardtanh(low: float = -1, high: float = 1) -> Expr:
    """Either end may be infinite."""
    return Piecewise((low, a <= low), (high, a >= high), (a, True))


def hardsigmoid(slope: float = 1 / 6, centre: float = 0.5) -> Expr:
    line = slope * a + centre
    return Piecewise((0, line <= 0), (1, line >= 1), (line, True))


def _gelu_tanh() -> Expr:
    return a * (1 + sympy.tanh(sympy.sqrt(2 / sympy.pi) * (a + 0.044715 * a**3))) / 2


def _silu() -> Expr:
    return Piecewise(
        (a / (1 + sympy.exp(-a)), a > 0), (a * sympy.exp(a) / (1 + sympy.exp(a)), True)
    )


_BY_NAME: dict[str, Callable[[], Expr]] = {
    "relu": lambda: Piecewise((a, a > 0), (0, True)),
    "tanh": lambda: sympy.tanh(a),
    "sigmoid": lambda: (1 + sympy.tanh(a / 2)) / 2,
    "erf": lambda: sympy.erf(sympy.sqrt(sympy.pi) * a / 2),
    "gelu": lambda: a * (1 + sympy.erf(a / sympy.sqrt(2))) / 2,
    "gelu_tanh": _gelu_tanh,
    "leaky_relu": leaky_relu,
    "elu": elu,
    "selu": lambda: elu(SELU_ALPHA, SELU_SCALE),
    "silu": _silu,
    "mish": lambda: sympy.piecewise_fold(a * sympy.tanh(softplus())),
    "softplus": softplus,
    "softsign": lambda: Piecewise((a / (1 + a), a > 0), (a / (1 - a), True)),
    "hardtanh": hardtanh,
    "relu6": lambda: hardtanh(0, 6),
    "hardsigmoid": hardsigmoid,
    "hardswish": lambda: sympy.piecewise_fold(a * hardsigmoid()),
}
NAMES = tuple(_BY_NAME)


def expression(name: str) -> Expr:
    """The activation of this name, in the symbol `a`."""
    return _BY_NAME[name]()


def name_of(curve: Expr) -> str | None:
    """The name of an activation, if it is written just as that one is."""
    return next((name for name in NAMES if expression(name) == curve), None)


def function(name: str) -> Expr:
    """A function of mathematics, by its name in C, in the symbol `a`."""
    if name == "abs":
        return Piecewise((a, a > 0), (-a, True))
    return sympy.sqrt(a) if name == "sqrt" else sympy_class(name)(a)


@lru_cache(maxsize=256)
def kinks(curve: Expr) -> tuple[float, ...]:
    """Where a `Piecewise` in one symbol passes from one piece to the next, as far as that shows."""
    switches = [each.lhs - each.rhs for each in curve.atoms(sympy.core.relational.Relational)]
    found = set()
    for symbol in curve.free_symbols:
        for switch in switches:
            slope = switch.diff(symbol)
            if slope.is_number and not slope.is_zero:
                found.add(float(-switch.subs(symbol, 0) / slope))
    return tuple(sorted(found))


def _value(curve: Expr, at: float) -> complex:
    value = curve.xreplace({a: sympy.Float(at)}).evalf()
    return complex(value) if value.is_finite else math.nan


def recognise(curve: Expr) -> tuple[str | Expr, int]:
    """The named activation that an expression in `a` spells out, and its factor; or else itself.

    Files hold GELU and its like as arithmetic on float32 constants, often with the ½ left for
    last. The named ones have exact constants, cannot overflow, and may have a kernel.
    """
    for name in ("gelu", "gelu_tanh", "silu", "mish", "softsign", "hardswish"):
        named = expression(name)
        for factor in (1, 2):
            gaps = (abs(_value(curve, at) / factor - _value(named, at)) / abs(at) for at in PROBES)
            if all(gap < 1e-7 for gap in gaps):
                return name, factor
    return sympy.piecewise_fold(curve), 1
