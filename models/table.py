"""Measured curves and maps, for use inside a model's expressions."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from statlin.kernels.maps.tables import Grid
from statlin.support import checks
from statlin.support.checks import Array, Immutable
from statlin.support.facade import Facade

if TYPE_CHECKING:
    import sympy

KINDS = ("pchip", "linear")


class Table(Facade[Grid], Immutable):
    """A function of one or two variables that is known at some points, and interpolated between.

    Beyond its ends it carries on in a straight line. Its slopes are exact, and the time to
    evaluate it grows with the logarithm of its size.

    knots: the points, in increasing order. For two variables, a pair of such axes.
    values: one for each knot. For two variables, a row for each knot of the first axis.
    kind: "pchip" for smooth cubic pieces that never overshoot the values, or "linear".

    >>> import sympy
    >>> voltage = sl.Table([0, 0.5, 1], [3.0, 3.7, 4.2], kind="linear")
    >>> voltage([0.25, 1.1]).round(2).tolist()
    [3.35, 4.3]
    >>> voltage(sympy.Symbol("charge")) - 1
    table(charge) - 1
    """

    def __init__(
        self,
        knots: ArrayLike | tuple[ArrayLike, ArrayLike],
        values: ArrayLike,
        *,
        kind: Literal["pchip", "linear"] = "pchip",
    ) -> None:
        self._set(_inner=as_grid(knots, values, kind))

    @property
    def knots(self) -> Array | tuple[Array, ...]:
        """The knots, or for two variables the pair of axes."""
        axes = tuple(map(checks.read_only, self._inner.knots))
        return axes[0] if len(axes) == 1 else axes

    @property
    def values(self) -> Array:
        """The values at the knots."""
        return checks.read_only(self._inner.values)

    @property
    def kind(self) -> str:
        """How it interpolates."""
        return self._inner.method

    def __call__(self, *point: ArrayLike | sympy.Expr) -> Any:
        """An expression if any argument is one, and otherwise numbers.

        point: an expression, a number or an array for each variable. Arrays are broadcast.

        >>> area = sl.Table(([0, 2], [0, 3]), [[0, 0], [0, 6]])
        >>> float(area(1, 1.5))
        1.5
        """
        grid = self._inner
        if len(point) != len(grid.knots):
            expected = "one argument" if len(grid.knots) == 1 else "two arguments"
            raise TypeError(f"this table takes {expected}, got {len(point)}")
        orders = (0,) * len(point)
        name = "a table's argument"
        if not any(map(_is_expression, point)):
            return grid.at(orders, *(checks.as_array(name, each, finite=False) for each in point))
        from statlin.kernels.maps.table_formulas import lookup

        arguments = [x if _is_expression(x) else checks.as_number(name, x) for x in point]
        return lookup(grid, orders, *arguments)

    def __repr__(self) -> str:
        spans = (
            f"{len(axis)} knots from {axis[0]:g} to {axis[-1]:g}" for axis in self._inner.knots
        )
        return f"Table({' by '.join(spans)}, kind={self.kind!r})"


def _is_expression(value: object) -> bool:
    is_sympy = "sympy" in sys.modules and isinstance(value, sys.modules["sympy"].Expr)
    return is_sympy and not getattr(value, "is_Matrix", False)


def as_grid(knots: object, values: object, kind: object) -> Grid:
    """From the arguments of `Table`, which it checks."""
    if not isinstance(kind, str) or kind not in KINDS:
        raise ValueError(f"kind must be one of {checks.listed(KINDS)}, got {checks.brief(kind)}")
    axes = _as_axes(knots)
    array = checks.as_array("values", values)
    shape = tuple(len(axis) for axis in axes)
    if array.shape != shape:
        advice = "; transpose it" if array.shape == shape[::-1] else ""
        raise ValueError(
            f"values must have shape {shape}, to match the knots, got shape {array.shape}{advice}"
        )
    checks.check_size(f"a table of shape {shape}", 16 * array.size, "use fewer knots")
    return Grid(axes, array, kind)


def _as_axes(knots: object) -> tuple[Array, ...]:
    is_listed = isinstance(knots, (list, tuple)) or np.ndim(knots) == 2  # type: ignore[arg-type]
    items = checks.as_items(knots) if is_listed else []
    if not items or np.ndim(items[0]) == 0:
        return (_as_axis("knots", knots),)
    if len(items) == 1:
        return (_as_axis("knots[0]", items[0]),)
    if len(items) > 2:
        raise ValueError(f"knots must be one axis or a pair of axes, got {len(items)} axes")
    return _as_axis("knots[0]", items[0]), _as_axis("knots[1]", items[1])


def _as_axis(name: str, value: object) -> Array:
    axis = checks.as_vector(name, value)
    if len(axis) < 2:
        raise ValueError(f"{name} must have at least two entries, got {len(axis)}")
    steps = np.diff(axis)
    if (steps > 0).all():
        return axis
    k = int(np.argmax(steps <= 0))
    if steps[k] == 0:
        raise ValueError(f"{name} must be increasing, but {axis[k]:g} is repeated at entry {k + 1}")
    advice = "reverse" if (steps < 0).all() else "sort"
    raise ValueError(
        f"{name} must be increasing, but entry {k + 1} is out of order: {axis[k + 1]:g} follows "
        f"{axis[k]:g}; {advice} the knots and the values"
    )
