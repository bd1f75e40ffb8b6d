"""The values of a user's term, where only those of a function's arguments are known."""

from collections.abc import Sequence

import numpy as np
import sympy
from sympy import Expr

from statlin.backend import call
from statlin.engine.system import Scope
from statlin.kernels import maps
from statlin.kernels.maps.callbacks import Callbacks
from statlin.models.functions import Formulas
from statlin.models.names import ModelNames
from statlin.support import checks
from statlin.support.checks import Array


def at_points(term: Expr, arguments: Sequence[Expr], points: Array) -> Array:
    """It is compiled as a model's expression is, so it may hold all that those may."""
    names = tuple(f"argument {j}" for j in range(len(arguments)))
    formula = Formulas("terms", [_in_names(term, arguments, names)], has_slope=False)
    if not formula.symbols <= set(names):
        raise ValueError(
            f"the term {checks.brief(term)} must be a function of the arguments "
            f"{checks.listed(map(str, arguments))} alone"
        )
    scope = Scope(maps.Given(u=np.zeros(0)), Callbacks(), np.zeros((0, 0)))
    f = formula.build("terms", ModelNames(names, (), (), {}), 1, scope)
    values = np.empty(len(points))
    for row, point in enumerate(points):
        f.x[:] = point
        scope.callbacks.reraise(call(f.evaluate, f))
        values[row] = f.value[0]
        if not np.isfinite(values[row]):
            raise ValueError(
                f"the term {checks.brief(term)} is not a finite real number where "
                f"{checks.listed(map(str, arguments))} = {point.tolist()}; change it, or choose "
                "other points with over="
            )
    return values


def _in_names(term: Expr, arguments: Sequence[Expr], names: tuple[str, ...]) -> Expr:
    """The longest arguments go first, so that x does not take its part out of sin(x)."""
    pairs = sorted(zip(arguments, names, strict=True), key=lambda pair: -sympy.count_ops(pair[0]))
    for argument, name in pairs:
        symbol = sympy.Symbol(name)
        term = term.subs(argument, symbol)
        # An argument that is a shifted or scaled symbol tells that symbol too.
        if len(argument.free_symbols) == 1:
            (inner,) = argument.free_symbols
            slope = argument.diff(inner)
            if slope.is_number and slope != 0 and inner not in arguments:
                term = term.subs(inner, (symbol - argument.subs(inner, 0)) / slope)
    return term
