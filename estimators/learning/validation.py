"""Prediction far ahead, on rows that were left out.

The likelihood looks one step ahead, and so rewards a function that soaks up a model's other
faults. Here each fold's unknowns are fitted without it, and the model then runs free through it.
"""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from statlin import interrupts
from statlin.backend import Indices
from statlin.engine.free_plan import FreePlanner
from statlin.engine.recipe import Recipe
from statlin.estimators.learning import evidence
from statlin.estimators.learning.evidence import Information, Weights
from statlin.estimators.learning.fitting import Fit
from statlin.estimators.learning.passes import HeldEngine, HeldModel
from statlin.models.data_region import DataRegion
from statlin.support import checks
from statlin.support.checks import Array, StepError

FOLDS = 5
BLOCKS = 2 * FOLDS  # so that no fold leaves a gap of more than a tenth of the rows
OPENING = 8  # rows that the filter sees of a record before anything is predicted
LEADS = (1, 8, 64)  # the ends of the ranges of rows ahead; one more range is open
MOST_STARTS = 1000  # of free runs
SKILL = 0.5  # a range counts if some model's squared error there is under this share of y's
LOST = 100.0  # the squared error of a run that failed, in variances of y


class Folds(NamedTuple):
    of_rows: Indices  # each row's fold, through all the records
    regions: list[list[DataRegion]]  # by fold and function: where the other rows have data
    are_records: bool

    @property
    def total(self) -> int:
        return len(self.regions)


def cut(fit: Fit) -> Folds:
    """Whole records if there are enough, unless they lie too far apart to speak for each other."""
    lengths = [len(record.rows.time) for record in fit.problem.records]
    visits = []
    for function, layout in enumerate(fit.layouts):
        arguments, rows = fit.passes.visited(function)
        visits.append((layout.layer.scaled(arguments), rows))
    if len(lengths) >= 3:
        by_record = np.repeat(np.arange(len(lengths)) % FOLDS, lengths)
        folds = Folds(by_record, _regions(by_record, visits), are_records=True)
        if _share_with_data(folds, visits) > 0.4:
            return folds
    by_block = np.arange(sum(lengths)) * BLOCKS // sum(lengths) % FOLDS
    return Folds(by_block, _regions(by_block, visits), are_records=False)


def _regions(of_rows: Indices, visits: list[tuple[Array, Indices]]) -> list[list[DataRegion]]:
    def around_others(z: Array, is_other: Array) -> DataRegion:
        return DataRegion.around(z[is_other] if is_other.any() else z)

    return [
        [around_others(z, of_rows[rows] != fold) for z, rows in visits]
        for fold in range(of_rows.max() + 1)
    ]


def _share_with_data(folds: Folds, visits: list[tuple[Array, Indices]]) -> float:
    shares = [1.0]
    for function, (z, rows) in enumerate(visits):
        is_trusted = [
            regions[function].trust(z[folds.of_rows[rows] == fold]) > 0.5
            for fold, regions in enumerate(folds.regions)
        ]
        shares.append(float(np.concatenate(is_trusted).mean()))
    return min(shares)


def by_fold(fit: Fit, folds: Folds) -> list[Information]:
    """What each fold's rows say of the unknowns."""
    of_lines = folds.of_rows[fit.passes.line_rows]
    return [Information.of(fit.run, of_lines == fold) for fold in range(folds.total)]


def without_each(fit: Fit, shares: Sequence[Information]) -> list[Weights]:
    """The unknowns as they would be without each fold, to first order about the whole fit."""
    whole = Information(sum(share.J for share in shares), sum(share.b for share in shares))
    variances = fit.prior.variances
    return [evidence.solve(whole.less(share).over(fit.temper), variances) for share in shares]


class Judge:
    """Scores fits of one held model."""

    def __init__(self, held: HeldModel, takes_moments: bool, folds: Folds) -> None:
        self.held = held
        self.folds = folds
        self.filtering = held.engine(held.filter_recipe(takes_moments))
        self.free = held.engine(Recipe(planner=FreePlanner))
        self.stride = max(LEADS[1], len(folds.of_rows) // MOST_STARTS)
        self.worst = LOST * variances_of(held.problem.y)

    def errors(self, fit: Fit, left_out: Sequence[Weights], scales: Array) -> Array:
        """Mean squared errors by fold, range of lead and output. NaN where there are none."""
        sums = np.zeros((2, self.folds.total, len(LEADS) + 1, len(self.worst)))
        first_row = 0
        for record in self.held.problem.records:
            rows = record.rows
            self.filtering.begin(record.start, record.t0, scales)
            self.filtering.engine.load(rows)
            residuals = self.free.engine.load(rows, 0).whitened
            self.free.engine.record_with([])
            of_rows = self.folds.of_rows[first_row : first_row + len(rows.time)]
            first_row += len(rows.time)
            edges = [0, *(np.flatnonzero(np.diff(of_rows)) + 1), len(of_rows)]
            with checks.quietly():
                for start, stop in itertools.pairwise(edges):
                    fold = of_rows[start]
                    for engine in (self.filtering, self.free):
                        _leave_out(engine, fit, left_out[fold], self.folds.regions[fold])
                    self._walk(start, stop, rows.y, residuals, sums[:, fold])
        with np.errstate(invalid="ignore"):
            return np.asarray(sums[0] / sums[1])

    def _walk(self, start: int, stop: int, y: Array, residuals: Array, sums: Array) -> None:
        """Filter one block, and run free from every few rows: mostly briefly, once to its end."""
        engine = self.filtering.engine
        at = start
        for k, first in enumerate(range(max(start, OPENING), stop, self.stride)):
            interrupts.heed()
            self._filter(at, first)
            at = first
            length = stop if k == 0 else LEADS[2] if k % 4 == 0 else LEADS[1]
            last = min(first + length, stop)
            residuals[first:last] = np.inf
            try:
                self.free.engine.run_stretch(engine.buffer, first, last)
            except StepError:
                residuals[self.free.engine.run.at : last] = np.inf
            is_seen = ~np.isnan(y[first:last])
            squares = np.fmin(np.abs(residuals[first:last]), np.sqrt(self.worst)) ** 2
            ranges = np.searchsorted(LEADS, np.arange(1, last - first + 1))
            np.add.at(sums[0], ranges, np.where(is_seen, squares, 0.0))
            np.add.at(sums[1], ranges, is_seen)
        self._filter(at, stop)

    def _filter(self, start: int, stop: int) -> None:
        """A filter that fails stays behind, and all that it predicts from there counts as lost."""
        engine = self.filtering.engine
        try:
            engine.drive(start, stop)
        except StepError:
            engine.state.mean[:] = np.nan


def _leave_out(engine: HeldEngine, fit: Fit, weights: Weights, regions: list[DataRegion]) -> None:
    engine.hold(weights.mean)
    for function, network in engine.each_network():
        network.landmarks = regions[function].landmarks
        network.radius = regions[function].radius
        network.unseen = fit.mean_squares[function]


def variances_of(y: Array) -> Array:
    """Of each output, or 1 for one that never varies or is never seen."""
    variances = np.ma.masked_invalid(y).var(axis=0).filled(0.0)
    return np.where(variances > 0, variances, 1.0)


def ranges_that_count(errors: Sequence[Array], y: Array) -> Array:
    """By range of lead and output: the two longest in which some model still has skill.

    Further ahead, in a chaotic or strongly disturbed plant, a right model does no better than a
    constant.
    """
    pooled = np.ma.masked_invalid(errors).mean(axis=1).min(axis=0).filled(np.inf)
    has_skill = pooled < SKILL * variances_of(y)
    is_shortest = np.cumsum(np.isfinite(pooled), axis=0) == 1
    has_skill |= is_shortest & np.isfinite(pooled)
    return np.asarray(has_skill & (np.cumsum(has_skill[::-1], axis=0)[::-1] <= 2))


def log_gains(worse: Array, better: Array, counts: Array) -> Array:
    """For each fold that has any, the mean log of the ratio of two models' RMS errors."""
    tiny = np.finfo(float).tiny
    ratios = np.ma.masked_invalid(np.log(worse + tiny) - np.log(better + tiny))[:, counts] / 2
    return np.asarray(ratios.mean(axis=1).compressed())
