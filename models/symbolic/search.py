"""Finds the few terms whose sum explains a belief about a function best, for what they cost.

A sum's misfit is χ²: its distance from the belief's mean under the belief's covariance between
points. So it may depart from the mean in the ways that the data leave open, and in no others.
"""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy import linalg, optimize

from statlin.models.symbolic.dictionary import Term
from statlin.support.checks import Array

# A belief is a smooth network, and is far too sure of its fine detail. Patterns that hold less
# than this share of its variance count as if they held that much.
DETAIL = 0.003
BAND = 1.96  # deviations
# The shares of the points at which a formula must lie within 1, 2 and 4 bands of the mean. Errors
# along a curve are correlated, so even the truth often leaves the band for a stretch, and it goes
# further at a kink, which a network rounds off.
SHARES = (0.75, 0.95, 1.0)
BANDS = (1.0, 2.0, 4.0)
MOST_CURVES = 2
MOST_CANCELLING = 4.0  # how many times the parts of a sum may vary more than the sum does
BEAM = 60  # sums of each length that are extended
REFINED = 20  # of those, how many have their constants improved
DEPENDENT = 1e-7  # a term with less than this share of it outside the others adds only rounding


class Target:
    """A belief about a function's values at some points."""

    def __init__(self, mean: Array, cov: Array) -> None:
        self.mean = mean
        rounding = 1e-9 * (np.abs(mean).max() or 1e-100)
        self.std = np.maximum(np.sqrt(np.diagonal(cov)), rounding)
        correlation = cov / np.outer(self.std, self.std)
        np.fill_diagonal(correlation, 1 + DETAIL * len(mean))
        root = linalg.cholesky(correlation, lower=True)
        self.whitening = linalg.solve_triangular(root, np.diag(1 / self.std), lower=True)
        self.white = self.whitening @ mean

    def misfit(self, values: Array) -> float:
        return float(np.sum((self.whitening @ (values - self.mean)) ** 2))

    def misses(self, values: Array) -> Array:
        """At each point, in bands."""
        return np.asarray(np.abs(values - self.mean) / (BAND * self.std))

    def admits(self, values: Array) -> bool:
        return bool((np.quantile(self.misses(values), SHARES) <= BANDS).all())


class Sum(NamedTuple):
    """Some terms, fitted. At most one has constants inside it, or a sum could mimic anything."""

    terms: tuple[Term, ...]
    constants: tuple[float, ...]
    coefficients: Array
    values: Array
    misfit: float

    @property
    def score(self) -> float:
        return self.misfit + sum(term.cost for term in self.terms)

    @property
    def is_mimicry(self) -> bool:
        """Whether its curves are many or nearly cancel, as when they copy a shape that none has.

        The other terms count as one part, since powers must cancel to move their origin.
        """
        is_curve = np.array([term.is_curve for term in self.terms], dtype=bool)
        if is_curve.sum() > MOST_CURVES:
            return True
        parts = columns_of(self.terms, self.constants, len(self.values)) * self.coefficients
        apart = parts[:, is_curve].std(axis=0).sum() + parts[:, ~is_curve].sum(axis=1).std()
        return bool(is_curve.any() and apart > MOST_CANCELLING * self.values.std())


def columns_of(terms: Sequence[Term], constants: Sequence[float], count: int) -> Array:
    values = [term.values(*constants[: len(term.grids)]) for term in terms]
    return np.reshape(values, (len(terms), count)).T


def fitted(target: Target, terms: tuple[Term, ...], constants: Sequence[float]) -> Sum:
    columns = columns_of(terms, constants, len(target.mean))
    white, norms = _normalised(target.whitening @ columns)
    coefficients = np.linalg.lstsq(white, target.white, rcond=None)[0] / norms
    values = columns @ coefficients
    return Sum(terms, tuple(constants), coefficients, values, target.misfit(values))


def _normalised(columns: Array) -> tuple[Array, Array]:
    norms = np.hypot.reduce(columns, axis=0)  # which cannot overflow
    norms[norms == 0] = 1.0
    return columns / norms, norms


def _refined(target: Target, start: Sum) -> Sum:
    """With the best constants near its own. They move along their grids, which have no units."""
    grids = [grid for term in start.terms for grid in term.grids]
    if not grids:
        return start

    def at(places: Array) -> Sum:
        pairs = zip(places, grids, strict=True)
        constants = [float(np.interp(place, np.arange(len(grid)), grid)) for place, grid in pairs]
        return fitted(target, start.terms, constants)

    pairs = zip(start.constants, grids, strict=True)
    found = optimize.least_squares(
        lambda places: target.whitening @ at(places).values - target.white,
        [np.interp(constant, grid, np.arange(len(grid))) for constant, grid in pairs],
        bounds=(0, [len(grid) - 1 for grid in grids]),
        ftol=1e-5,
        max_nfev=20,
    )
    return at(found.x)


class Search:
    """A beam search: the best sums of each length are each extended by every term."""

    def __init__(self, target: Target, terms: Sequence[Term]) -> None:
        self.target = target
        # A column is a term with one choice of its constants.
        self.choices = [
            (term, constants) for term in terms for constants in itertools.product(*term.grids)
        ]
        values = np.column_stack([term.values(*constants) for term, constants in self.choices])
        self.columns, _ = _normalised(target.whitening @ values)
        self.costs = np.array([term.cost for term, _ in self.choices])
        self.is_plain = np.array([not term.grids for term, _ in self.choices])

    def sums(self, most_terms: int) -> Iterator[Sum]:
        """The best of each length, the shortest first."""
        beam = [fitted(self.target, (), ())]
        yield from beam
        for _ in range(most_terms):
            beam = self._longer(beam)
            beam[:REFINED] = [_refined(self.target, each) for each in beam[:REFINED]]
            yield from (each for each in beam if not each.is_mimicry)

    def _longer(self, beam: list[Sum]) -> list[Sum]:
        options = [(*option, shorter) for shorter in beam for option in self._additions(shorter)]
        options.sort(key=lambda option: option[0])
        found: dict[frozenset[int], Sum] = {}
        for _, column, shorter in options:
            term, constants = self.choices[column]
            terms = (*shorter.terms, term)
            key = frozenset(map(id, terms))
            if key not in found:
                found[key] = fitted(self.target, terms, shorter.constants or constants)
            if len(found) == BEAM:
                break
        return list(found.values())

    def _additions(self, shorter: Sum) -> list[tuple[float, int]]:
        """The best columns to add to a sum, each with the score that it would give."""
        target = self.target
        own = columns_of(shorter.terms, shorter.constants, len(target.mean))
        basis = np.linalg.qr(_normalised(target.whitening @ own)[0])[0]
        allowed = np.flatnonzero(self.is_plain | (not shorter.constants))
        columns = self.columns[:, allowed] if shorter.constants else self.columns
        outside = columns - basis @ (basis.T @ columns)
        squares = np.einsum("ij,ij->j", outside, outside)
        is_new = squares > DEPENDENT**2
        residual = target.white - basis @ (basis.T @ target.white)
        gains = (residual @ outside)[is_new] ** 2 / squares[is_new]
        allowed = allowed[is_new]
        scores = shorter.score - gains + self.costs[allowed]
        return [(scores[k], allowed[k]) for k in np.argsort(scores)[: 5 * BEAM]]
