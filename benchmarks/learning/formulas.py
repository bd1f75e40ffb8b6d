"""How often `formula()` finds the law of a simulated plant, with its default terms."""

from itertools import islice

import known_plants
import more_plants
import numpy as np
import sympy
from common import chosen, each, learn_by, rms, row, table

PLANTS = known_plants.PLANTS | more_plants.PLANTS
COLUMNS = ["True form", "Another form", "Refused", "Error, median", "Error, worst"]
COLUMNS += ["Error of the mean, median", "First record's formula"]


def form(expression):
    """Its terms, once multiplied out, with every fitted number left out."""

    def blurred(factor):
        if not isinstance(factor, (sympy.Function, sympy.Max)):
            return factor
        parts = sympy.Add.make_args(factor.args[-1])
        return type(factor).__name__, frozenset(part.as_coeff_Mul()[1] for part in parts)

    # A hinge is written in two ways, and so is the air drag's |x|.
    expression = expression.replace(sympy.Piecewise, lambda first, _: sympy.Max(0, first[0]))
    expression = expression.replace(
        lambda node: node.is_Pow and node.exp == sympy.S.Half and node.base.is_Add,
        lambda root: sympy.Abs(*root.free_symbols),
    )
    terms = sympy.Add.make_args(sympy.expand(expression))
    return {
        frozenset(blurred(factor) for factor in sympy.Mul.make_args(term) if factor.free_symbols)
        for term in terms
        if not term.is_zero
    }


def run(plant, seed, mode):
    """The formula and its error, which are None if it is refused, and the error of the mean."""
    record = plant.record(seed)
    model = plant.mistuned(seed)
    function = learn_by(mode, model, plant.unknowns, record.y, time=record.t, u=record.u).beliefs[
        "g"
    ]

    def error(values):
        return rms(values - record.function) / (plant.error_unit or record.function.std())

    of_mean = error(function.predict(record.arguments).mean[:, 0])
    try:
        formula = function.formula()
    except ValueError:
        return None, None, of_mean
    return formula, error(sympy.lambdify(plant.arguments, formula)(*record.arguments.T)), of_mean


def summary(plant, runs):
    formulas, errors, of_means = zip(*runs, strict=True)
    found = [formula for formula in formulas if formula is not None]
    errors = [error for error in errors if error is not None]
    true = sum(form(formula) == form(plant.truth) for formula in found)
    return [
        true,
        len(found) - true,
        len(runs) - len(found),
        f"{np.median(errors):.2%}" if found else "–",
        f"{max(errors):.2%}" if found else "–",
        f"{np.median(of_means):.2%}",
        "–" if formulas[0] is None else f"`{formulas[0]}`",
    ]


def report(options):
    plants = [PLANTS[name].stepped() for name in chosen(PLANTS, options)]
    for mode in options.modes if plants else ():
        table(f"Formulas: {mode}, {options.seeds} seeds", "Plant", *COLUMNS)
        cases = [(plant, seed, mode) for plant in plants for seed in range(options.seeds)]
        finished = each(run, cases, options.jobs)
        for plant in plants:
            row(plant.name, *summary(plant, list(islice(finished, options.seeds))))
