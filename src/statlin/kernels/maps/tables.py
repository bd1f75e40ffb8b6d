"""Interpolation in a table of one or two dimensions, and its slopes of any order.

The arithmetic is written once, with no branches, for any kind of number that has an `Arithmetic`:
NumPy's arrays, the values of LLVM code that is being written, and mpmath's numbers.

Along the last axis, each row of the table is a polynomial between knots, worked out beforehand.
Along the first of two axes, the nearest rows are interpolated in turn, as SciPy does it.
"""

import hashlib
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from statlin.support.caching import cached_property
from statlin.support.checks import Array

Number = Any  # whatever an `Arithmetic` works on; it has + − × ÷, `<`, `>` and `abs`
Series = list[Number]  # Taylor coefficients along the last axis, from the value up


class Arithmetic(Protocol):
    """What a kind of number cannot say with operators. Indices are numbers too."""

    def count(self, knots: Array, x: Number) -> Number:
        """How many of the knots are at most x, by bisection."""

    def take(self, array: Array, index: Number) -> Number:
        """An entry of a flat array."""

    def where(self, condition: Number, yes: Number, no: Number) -> Number: ...


class OnArrays:
    def count(self, knots: Array, x: Number) -> Number:
        return np.searchsorted(knots, x, side="right")

    def take(self, array: Array, index: Number) -> Number:
        return array[index]

    def where(self, condition: Number, yes: Number, no: Number) -> Number:
        return np.where(condition, yes, no)


@dataclass(frozen=True, eq=False)
class Grid:
    """A table's data, already checked."""

    knots: tuple[Array, ...]  # increasing, for each axis
    values: Array
    method: str  # "pchip" or "linear"

    def __reduce__(self) -> tuple[object, ...]:
        """Without what is cached."""
        return Grid, (self.knots, self.values, self.method)

    @cached_property
    def digest(self) -> str:
        """The same for grids with the same content."""
        content = hashlib.sha256(f"{self.method}{self.values.shape}".encode())
        for array in (*self.knots, self.values):
            content.update(array.tobytes())
        return content.hexdigest()[:24]

    @property
    def terms(self) -> int:
        """In the polynomial of a cell."""
        return 4 if self.method == "pchip" else 2

    @cached_property
    def origins(self) -> Array:
        """Of the cells of the last axis. Cell c holds the points that have c knots at or below."""
        return np.append(self.knots[-1][0], self.knots[-1])

    @cached_property
    def polynomials(self) -> Array:
        """[row, cell, power] of the distance from the cell's origin, flattened."""
        knots = self.knots[-1]
        rows = np.atleast_2d(self.values)
        cells = np.zeros((len(rows), len(knots) + 1, self.terms))
        if self.method == "pchip":
            from scipy.interpolate import PchipInterpolator

            curve = PchipInterpolator(knots, rows, axis=1)
            cells[:, 1:-1] = curve.c[::-1].T
            cells[:, -1, 1] = curve(knots[-1], nu=1)
        else:
            cells[:, 1:-1, 0] = rows[:, :-1]
            cells[:, 1:-1, 1] = np.diff(rows) / np.diff(knots)
            cells[:, -1, 1] = cells[:, -2, 1]
        cells[:, 0, :2] = cells[:, 1, :2]
        cells[:, -1, 0] = rows[:, -1]
        return cells.ravel()

    @cached_property
    def widths(self) -> Array:
        """Of the cells of the first axis. The two that have no end count as 1."""
        return np.pad(np.diff(self.knots[0]), 1, constant_values=1.0)

    def at(self, orders: Sequence[int], *point: Number) -> Number:
        """`interpolate`, for numbers or arrays of them."""
        arrays = np.broadcast_arrays(*(np.asarray(each, dtype=np.float64) for each in point))
        with np.errstate(invalid="ignore"):
            found = interpolate(self, orders, arrays, OnArrays())
        return np.where(np.isnan(arrays).any(axis=0), np.nan, found)[()]


def interpolate(
    grid: Grid, orders: Sequence[int], point: Sequence[Number], on: Arithmetic
) -> Number:
    """The table at a point, differentiated as many times along each axis as `orders` says."""
    if len(point) == 1:
        cell = on.count(grid.knots[0], point[0])
        offset = point[0] - on.take(grid.origins, cell)
        return _derivative(_polynomial(grid, cell, on), offset, orders[0])
    x, y = point
    knots = grid.knots[1]
    inside = _clip(y, float(knots[0]), float(knots[-1]), on)
    series = _across_rows(grid, orders[0], x, inside, max(orders[1], 1) + 1, on)
    if orders[1] == 0:
        return series[0] + series[1] * (y - inside)
    if orders[1] == 1:
        return series[1]
    return on.where(abs(y - inside) > 0.0, 0.0, math.factorial(orders[1]) * series[-1])


def _clip(x: Number, low: float, high: float, on: Arithmetic) -> Number:
    return on.where(x < low, low, on.where(x > high, high, x))


def _polynomial(grid: Grid, cell: Number, on: Arithmetic) -> list[Number]:
    return [on.take(grid.polynomials, cell * grid.terms + power) for power in range(grid.terms)]


def _derivative(polynomial: Sequence[Number], offset: Number, order: int) -> Number:
    """By Horner's rule."""
    terms = [math.perm(power, order) * each for power, each in enumerate(polynomial)][order:]
    total = terms.pop() if terms else 0.0
    for term in reversed(terms):
        total = total * offset + term
    return total


def _across_rows(
    grid: Grid, order: int, x: Number, y: Number, length: int, on: Arithmetic
) -> Series:
    """The series in y of a table's derivative in x. y lies within its knots."""
    last = len(grid.knots[0]) - 1
    left = _clip(on.count(grid.knots[0], x) - 1, 0, last - 1, on)
    offset = x - on.take(grid.knots[0], left)
    width = on.take(grid.widths, left + 1)
    cell = on.count(grid.knots[1], y)
    along = y - on.take(grid.origins, cell)

    def row(shift: int) -> Series:
        first_cell = _clip(left + shift, 0, last, on) * len(grid.origins)
        polynomial = _polynomial(grid, first_cell + cell, on)
        return [_derivative(polynomial, along, k) / math.factorial(k) for k in range(length)]

    start = row(0)
    end = row(1)
    secant = _mix(-1.0 / width, start, 1.0 / width, end)
    if grid.method == "linear" or last == 1:
        return [_derivative(line, offset, order) for line in zip(start, secant, strict=True)]

    width_before = on.take(grid.widths, left)
    width_after = on.take(grid.widths, left + 2)
    before = _mix(-1.0 / width_before, row(-1), 1.0 / width_before, start)
    after = _mix(-1.0 / width_after, end, 1.0 / width_after, row(2))
    at_start = _choose(
        left > 0,
        _inner_slope(width, secant, width_before, before, on),
        _end_slope(width, secant, width_after, after, on),
        on,
    )
    at_end = _choose(
        left < last - 1,
        _inner_slope(width, secant, width_after, after, on),
        _end_slope(width, secant, width_before, before, on),
        on,
    )
    series = []
    for k in range(length):
        excess = (at_start[k] + at_end[k] - 2.0 * secant[k]) / width
        cubic = (start[k], at_start[k], (secant[k] - at_start[k]) / width - excess, excess / width)
        below = _derivative((start[k], at_start[k]), offset, order)
        above = _derivative((end[k], at_end[k]), offset - width, order)
        between = _derivative(cubic, offset, order)
        series.append(on.where(offset < 0.0, below, on.where(offset > width, above, between)))
    return series


def _inner_slope(h: Number, m: Series, other_h: Number, other_m: Series, on: Arithmetic) -> Series:
    """At a knot between two secants: their weighted harmonic mean, or zero if the values turn."""
    is_monotone = m[0] * other_m[0] > 0.0
    share = (2.0 * other_h + h) / (3.0 * (h + other_h))
    below = _mix(share, other_m, 1.0 - share, m)
    below[0] = on.where(is_monotone, below[0], 1.0)
    mean: Series = []
    for k in range(len(m)):  # m·other_m / below, by long division
        above = sum(m[j] * other_m[k - j] for j in range(k + 1))
        mean.append((above - sum(mean[j] * below[k - j] for j in range(k))) / below[0])
    slope = _choose(is_monotone, mean, [0.0] * len(m), on)
    if len(m) == 1:
        return slope
    return _unless_level(m, other_m, slope, _inner_slope(h, m[1:], other_h, other_m[1:], on), on)


def _end_slope(h: Number, m: Series, next_h: Number, next_m: Series, on: Arithmetic) -> Series:
    """At the first or last knot: that of a parabola, kept from causing an overshoot."""
    share = h / (h + next_h)
    parabola = _mix(1.0 + share, m, -share, next_m)
    steepest = [3.0 * each for each in m]
    slope = _choose(abs(parabola[0]) > abs(steepest[0]), steepest, parabola, on)
    slope = _choose(parabola[0] * m[0] > 0.0, slope, [0.0] * len(m), on)
    if len(m) == 1:
        return slope
    return _unless_level(m, next_m, slope, _end_slope(h, m[1:], next_h, next_m[1:], on), on)


def _unless_level(m: Series, other: Series, slope: Series, rest: Series, on: Arithmetic) -> Series:
    """Where both secants vanish, as along an edge of x·y, their next terms decide the slope's."""
    return _choose(abs(m[0]) + abs(other[0]) > 0.0, slope, [0.0, *rest], on)


def _mix(a: Number, first: Series, b: Number, second: Series) -> Series:
    return [a * one + b * other for one, other in zip(first, second, strict=True)]


def _choose(condition: Number, yes: Series, no: Series, on: Arithmetic) -> Series:
    return [on.where(condition, one, other) for one, other in zip(yes, no, strict=True)]
