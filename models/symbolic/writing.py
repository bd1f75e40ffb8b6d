"""Pieces of expressions that keep every digit, and that stay quick however many there are."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import sympy
from sympy import Expr


def number(value: float) -> Expr:
    """With the 17 digits that it takes to print a double, as `lambdify` does."""
    return sympy.Float(float(value), 17) if value else sympy.S.Zero


def weighted_sum(weights: Iterable[float], items: Iterable[Expr]) -> Expr:
    pairs = zip(weights, items, strict=True)
    return sympy.Add(*(number(weight) * item for weight, item in pairs if weight))


class Min(sympy.Min):  # type: ignore[misc]
    """It compares only numbers, and has the name of SymPy's own, so that it prints the same.

    SymPy's tries to order its operands at every `subs` or `cse`, which here would take minutes.
    """

    def __new__(cls, *items: Any, **_: Any) -> Any:
        if all(sympy.sympify(item, strict=True).is_number for item in items):
            return sympy.Min(*items)
        return super().__new__(cls, *items, evaluate=False)


class Max(sympy.Max):  # type: ignore[misc]
    """Likewise."""

    def __new__(cls, *items: Any, **_: Any) -> Any:
        if all(sympy.sympify(item, strict=True).is_number for item in items):
            return sympy.Max(*items)
        return super().__new__(cls, *items, evaluate=False)


def clipped(item: Expr, low: float, high: float) -> Expr:
    """Either end may be infinite."""
    if low > -math.inf:
        item = Max(item, number(low))
    return Min(item, number(high)) if high < math.inf else item


def least(items: Sequence[Expr]) -> Expr:
    """The minimum as a tree of pairs, which is all that C's and CasADi's fmin take."""
    if len(items) == 1:
        return items[0]
    half = len(items) // 2
    return Min(least(items[:half]), least(items[half:]))
