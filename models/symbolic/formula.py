"""A short expression that a function belief supports, or a refusal."""

import numpy as np
import sympy
from scipy.spatial import KDTree
from sympy import Expr

from statlin import gaussian
from statlin.models.open_functions import refuse_unlearned
from statlin.models.symbolic import dictionary, search
from statlin.models.symbolic.dictionary import Term
from statlin.models.symbolic.search import Search, Sum, Target
from statlin.models.unknown_function import FunctionPosterior
from statlin.support import checks
from statlin.support.checks import Array
from statlin.support.hints import TableLike

MOST_TERMS = 4  # from the default dictionary
MOST_GIVEN_TERMS = 8
FEWEST_POINTS = 100  # with fewer landmarks, points are added between them
MOST_POINTS = 400
ROUNDING = 0.05  # the χ² that may be spent on dropping digits


def formulas(function: FunctionPosterior, terms: object, over: TableLike | None) -> list[Expr]:
    """One for each of its outputs."""
    refuse_unlearned(function, "write a formula for")
    points = _points(function, over)
    arguments = function.term.own_arguments()
    if terms is None:
        candidates = dictionary.default_terms(arguments, points)
    else:
        candidates = dictionary.given_terms(terms, arguments, points)
    most_terms = MOST_TERMS if terms is None else MOST_GIVEN_TERMS

    found = []
    for output, target in zip(function.outputs, _targets(function, points), strict=True):
        sums = list(Search(target, candidates).sums(most_terms))
        if terms is None:
            sums.append(_nominal(target, function.nominal[output]))
        # Only the best is judged. Among hundreds of others, one might keep to the band by luck.
        best = min(sums, key=lambda each: each.score)
        if not target.admits(best.values):
            source = "the default terms" if terms is None else "these terms"
            raise _refusal(function.term.names[output], source, most_terms, target, best)
        found.append(_written(_rounded(target, best)))
    return found


def _points(function: FunctionPosterior, over: TableLike | None) -> Array:
    """Rows of arguments at which the formula must hold."""
    if over is not None:
        points = np.unique(function.as_inputs(over) * function.term.input_scale, axis=0)
        if len(points) < 2:
            raise ValueError(f"over must have at least 2 different rows, got {len(points)}")
        if function.visited is not None and not (has_data := function.has_data(points)).all():
            raise ValueError(
                f"over must lie where the data do, but has {points[~has_data][0].tolist()}; "
                "has_data tells where"
            )
        return points[np.linspace(0, len(points) - 1, min(len(points), MOST_POINTS), dtype=int)]
    points = function.examples()
    if function.visited is None or not 2 < len(points) < FEWEST_POINTS:
        return points
    # A formula with a sharp bend could hide it between landmarks.
    scaled = points / np.where(np.ptp(points, axis=0), np.ptp(points, axis=0), 1.0)
    neighbours = points[KDTree(scaled).query(scaled, k=3)[1][:, 1:].T]
    between = np.vstack(2 / 3 * points + neighbours / 3)
    return np.vstack([points, between[function.has_data(between)]])


def _targets(function: FunctionPosterior, points: Array) -> list[Target]:
    """What a straight line in the weights leaves out counts as independent between points."""
    term = function.term
    belief = function.predict(points)
    slopes = term.network.slopes(function.weights, function.rule, function.as_inputs(points))
    root = gaussian.upper_root(function.weights)
    targets = []
    for column, output in enumerate(function.outputs):
        sources = term.scale[output] * slopes[:, output] @ root.T
        cov = sources @ sources.T
        np.fill_diagonal(cov, np.maximum(np.diagonal(cov), belief.std[:, column] ** 2))
        targets.append(Target(belief.mean[:, column], cov))
    return targets


def _nominal(target: Target, value: float) -> Sum:
    """The physics as it was, which costs nothing since nothing in it is fitted."""
    values = np.full(len(target.mean), value)
    term = Term(lambda: values, lambda: sympy.Float(value), cost=0.0)
    return Sum((term,), (), np.ones(1), values, target.misfit(values))


def _rounded(target: Target, exact: Sum) -> Sum:
    """With as few digits as change nothing that the data can tell."""
    if not any(term.cost for term in exact.terms):
        return exact

    def is_as_good(values: Array) -> bool:
        return target.misfit(values) <= exact.misfit + ROUNDING and target.admits(values)

    def with_digits(numbers: Array | tuple[float, ...], digits: int) -> list[float]:
        return [float(f"{number:.{digits}g}") for number in numbers]

    all_digits = range(3, 16)
    refitted = (
        search.fitted(target, exact.terms, with_digits(exact.constants, digits))
        for digits in all_digits
    )
    best = next((each for each in refitted if is_as_good(each.values)), exact)
    columns = search.columns_of(best.terms, best.constants, len(target.mean))
    for digits in all_digits:
        coefficients = np.array(with_digits(best.coefficients, digits))
        if is_as_good(columns @ coefficients):
            return best._replace(coefficients=coefficients)
    return best


def _written(found: Sum) -> Expr:
    return sympy.Add(
        *(
            sympy.Float(coefficient) * term.written(*found.constants[: len(term.grids)])
            for term, coefficient in zip(found.terms, found.coefficients, strict=True)
        )
    )


def _refusal(name: str, source: str, most: int, target: Target, best: Sum) -> ValueError:
    misses = target.misses(best.values)
    return ValueError(
        f"no formula for {checks.brief(name)} fits within its 95% band: the best sum of up to "
        f"{most} of {source} leaves it at {np.mean(misses > 1):.0%} of the points, and is up to "
        f"{misses.max():.3g} times as far from the mean as the band's edge; give other terms, or "
        "use to_sympy()"
    )
