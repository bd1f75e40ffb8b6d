"""The terms from which a short formula is built, and what each costs.

A cost is in units of χ²: a term must explain that much to be worth its place. Constants inside a
term are tried relative to the range of the data, so that units do not matter.
"""

import itertools
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
import sympy
from sympy import Expr

from statlin.models.symbolic.evaluating import at_points
from statlin.support import checks
from statlin.support.checks import Array

TERM_COST = 9.0
DEGREE_COST = 1.0  # for each power in a product
CURVE_COST = 4.0  # for anything but a product of powers
CONSTANT_COST = 5.0  # for each constant inside a term
LARGEST_EXPONENT = 200.0  # whose exponential can still be squared
FEW_ARGUMENTS = 3  # with more, the dictionary is thinned

x, k, c = sympy.symbols("x k c", cls=sympy.Dummy)


class Term(NamedTuple):
    """A function of the arguments, and of up to two constants that are searched for."""

    values: Callable[..., Array]  # constants -> its value at each point
    written: Callable[..., Expr]  # constants -> an expression
    cost: float
    grids: tuple[Array, ...] = ()  # the values to try of each constant; they rise, and bound it
    is_curve: bool = False  # whether it is a default term other than a product of powers


class Curve(NamedTuple):
    """An expression in x, with a grid for k if it has one, and then for c."""

    expression: Expr
    grids: tuple[Array, ...] = ()


def default_terms(arguments: Sequence[Expr], points: Array) -> list[Term]:
    """Products of powers; and curves in one argument, alone or times a low power of any."""
    moving = [int(j) for j in np.flatnonzero(np.ptp(points, axis=0))]
    has_few = len(moving) <= FEW_ARGUMENTS
    products = [
        factors
        for degree in range(5 if has_few else 4)
        for factors in itertools.combinations_with_replacement(moving, degree)
    ]
    products += [(j,) * degree for j in moving for degree in range(5 if has_few else 4, 8)]
    terms = [_product(factors, arguments, points) for factors in products]
    for j in moving:
        multipliers: list[tuple[int, ...]] = [(), (j,)]
        multipliers += [(other,) for other in moving if other != j]
        multipliers += [(other, other) for other in moving if other != j and has_few]
        for curve in _curves(points[:, j]):
            for factors in multipliers if has_few or not curve.grids else [()]:
                multiplier = _product(factors, arguments, points)
                terms.append(_curved(curve, arguments[j], points[:, j], multiplier))
    return terms


def _product(factors: tuple[int, ...], arguments: Sequence[Expr], points: Array) -> Term:
    values = points[:, list(factors)].prod(axis=1)
    written = sympy.Mul(*(arguments[j] for j in factors))
    return Term(lambda: values, lambda: written, TERM_COST + DEGREE_COST * len(factors))


def _curved(curve: Curve, argument: Expr, column: Array, multiplier: Term) -> Term:
    function = _compiled(curve.expression)
    factor = multiplier.values()

    def values(*constants: float) -> Array:
        return np.asarray(factor * function(column, *constants))

    def written(*constants: float) -> Expr:
        numbers = dict(zip((k, c), map(sympy.Float, constants), strict=False))
        return multiplier.written() * curve.expression.xreplace({x: argument, **numbers})

    cost = multiplier.cost + CURVE_COST + CONSTANT_COST * len(curve.grids)
    return Term(values, written, cost, curve.grids, is_curve=True)


@cache
def _compiled(curve: Expr) -> Callable[..., Array]:
    function: Callable[..., Array] = sympy.lambdify(
        [x, *(constant for constant in (k, c) if curve.has(constant))], curve, "numpy"
    )
    return function


def _curves(column: Array) -> Iterator[Curve]:
    """Those that suit the range of an argument."""
    low = column.min()
    high = column.max()
    span = high - low
    size = max(-low, high)
    places = low + span * np.linspace(0.05, 0.95, 13)

    yield Curve(sympy.tanh(k * x), (np.geomspace(0.5, 200, 18) / size,))
    yield Curve(sympy.tanh(k * (x - c)), (np.geomspace(2, 100, 8) / span, places))
    yield Curve(sympy.exp(-((k * (x - c)) ** 2)), (np.geomspace(2, 30, 6) / span, places))
    yield Curve(sympy.Max(x - k, 0), (places,))
    yield Curve(sympy.Max(k - x, 0), (places,))
    rates = np.geomspace(0.01, 1, 14) * min(30 / span, LARGEST_EXPONENT / size)
    yield Curve(sympy.exp(k * x), (rates,))
    yield Curve(sympy.exp(-k * x), (rates,))
    if size < 2 * span:  # far from zero, a wave's phase there means nothing
        frequencies = np.linspace(3, 40, 38) / span
        yield Curve(sympy.sin(k * x), (frequencies,))
        yield Curve(sympy.cos(k * x), (frequencies,))
    if 1 < span < 40:  # it may be an angle in radians
        yield Curve(sympy.sin(x))
        yield Curve(sympy.cos(x))
    if low < 0 < high:
        yield Curve(sympy.Abs(x))
        yield Curve(sympy.sign(x))
        yield Curve(sympy.sign(x) * sympy.sqrt(sympy.Abs(x)))
    if low >= 0:
        yield Curve(sympy.sqrt(x))
        yield Curve(x**k, (np.linspace(0.1, 6, 20),))
        yield Curve(x / (x + k), (np.geomspace(0.01, 5, 14) * high,))
    if low > 0:
        yield Curve(sympy.log(x))
        yield Curve(1 / x)
        yield Curve(1 / x**2)
        largest = min(30 * high / span, LARGEST_EXPONENT) * low
        yield Curve(sympy.exp(-k / x), (np.geomspace(0.01, 1, 14) * largest,))


def given_terms(terms: object, arguments: Sequence[Expr], points: Array) -> list[Term]:
    """A user's expressions, whose symbols are told apart by name, as in a model."""
    is_matrix = isinstance(terms, sympy.MatrixBase)
    items = list(terms) if is_matrix else checks.as_items(terms)  # type: ignore[call-overload]
    if not items:
        raise ValueError("terms must not be empty; leave it out for the default ones")
    return [_given(item, arguments, points) for item in items]


def _given(item: object, arguments: Sequence[Expr], points: Array) -> Term:
    if not isinstance(item, (Expr, int, float, np.number)) or getattr(item, "is_Matrix", False):
        raise TypeError(f"terms takes SymPy expressions and numbers, got {checks.brief(item)}")
    own = {symbol.name: symbol for each in arguments for symbol in each.free_symbols}
    expression = sympy.sympify(item)
    written = expression.xreplace({s: own.get(s.name, s) for s in expression.free_symbols})
    values = at_points(written, arguments, points)
    return Term(lambda: values, lambda: written, TERM_COST)
