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
from statlin.estimators.dual.tempering import TrainingRecord
from statlin.estimators.learning import evidence
from statlin.estimators.learning.evidence import Information, Weights
from statlin.estimators.learning.fitting import Fit, confined
from statlin.estimators.learning.held import HeldEngine, HeldModel
from statlin.models.data_region import DataRegion
from statlin.support import checks
from statlin.support.checks import Array, Mask, StepError

FOLDS = 5
BLOCKS = 2 * FOLDS  # of a lone record, so that no fold leaves a gap of more than a tenth of it
OPENING = 8  # rows that the filter sees of a record before anything is predicted
LEADS = (1, 8, 64)  # rows ahead. Two more ranges reach to the end of the block, and of the record.
RANGES = len(LEADS) + 2
MOST_STARTS = 700  # of short free runs
SKILL = 0.5  # a range counts if some model's squared error there is under this share of y's
LOST = 100.0  # the squared error of a run that failed, in variances of y


class Block(NamedTuple):
    """Consecutive rows of one record."""

    record: int
    start: int
    stop: int
    fold: int

    @property
    def rows(self) -> int:
        return self.stop - self.start


class Folds(NamedTuple):
    blocks: list[Block]
    of_rows: Indices  # each row's fold, through all the records
    regions: list[list[DataRegion]]  # by fold and function: where the other rows have data
    are_records: bool  # whether some are whole records

    @property
    def total(self) -> int:
        return len(self.regions)


def cut(fit: Fit) -> Folds:
    """A record is left out whole if the others have been where it goes, and else in blocks."""
    lengths = [len(record.rows.time) for record in fit.problem.records]
    pairs = zip(fit.held.layers, fit.visits, strict=True)
    visits = [(layer.scaled(own.arguments), own.rows) for layer, own in pairs]
    groups = np.repeat(np.arange(len(lengths)) % FOLDS, lengths)
    is_covered = [_is_covered(groups == group, visits) for group in range(groups.max() + 1)]
    blocks: list[Block] = []
    for record, length in enumerate(lengths):
        is_whole = is_covered[record % FOLDS]
        count = round(BLOCKS * length / sum(lengths)) if is_whole else BLOCKS
        count = max(1, min(count, length // 2))
        for start, stop in itertools.pairwise(np.arange(count + 1) * length // count):
            fold = record if is_whole else len(blocks)
            blocks.append(Block(record, int(start), int(stop), fold % FOLDS))
    used = sorted({block.fold for block in blocks})
    blocks = [block._replace(fold=used.index(block.fold)) for block in blocks]
    of_rows = np.repeat([b.fold for b in blocks], [b.rows for b in blocks])
    regions = [
        [_around(z, of_rows[rows] != fold) for z, rows in visits] for fold in range(len(used))
    ]
    return Folds(blocks, of_rows, regions, are_records=any(is_covered))


def _around(z: Array, is_chosen: Mask) -> DataRegion:
    return DataRegion.around(z[is_chosen] if is_chosen.any() else z)


def _is_covered(is_left_out: Mask, visits: list[tuple[Array, Indices]]) -> bool:
    """Whether the other rows are as many as these, and have data for most of them."""
    if is_left_out.mean() > 0.6:
        return False
    for z, rows in visits:
        own = z[is_left_out[rows]]
        if len(own) and _around(z, ~is_left_out[rows]).trust(own).mean() < 0.75:
            return False
    return True


def without_each(fit: Fit, folds: Folds) -> list[Weights]:
    """The unknowns as they would be without each fold, to first order about the whole fit."""
    of_lines = folds.of_rows[fit.passes.line_rows]
    shares = [Information.of(fit.run, of_lines == fold) for fold in range(folds.total)]
    whole = Information.total(shares)
    found = (evidence.solve(whole.less(share), fit.prior.variances) for share in shares)
    return [confined(fit.held, weights) for weights in found]


class Misses(NamedTuple):
    """By how much each prediction of a left-out row missed."""

    blocks: Indices
    ranges: Indices
    values: Array  # by output; NaN where it was not measured

    def of(self, reach: int, output: int) -> tuple[Indices, Array]:
        """The blocks and the misses of one range. Every model has them in the same order."""
        is_chosen = (self.ranges == reach) & ~np.isnan(self.values[:, output])
        return self.blocks[is_chosen], self.values[is_chosen, output]

    def mean_squares(self, folds: Folds) -> Array:
        """By block, range of lead and output. NaN where there are none."""
        sums = np.zeros((2, len(folds.blocks), RANGES, self.values.shape[1]))
        np.add.at(sums[0], (self.blocks, self.ranges), np.nan_to_num(self.values) ** 2)
        np.add.at(sums[1], (self.blocks, self.ranges), ~np.isnan(self.values))
        with np.errstate(invalid="ignore"):
            return np.asarray(sums[0] / sums[1])


class Judge:
    """Scores fits of one held model."""

    def __init__(self, held: HeldModel, takes_moments: bool, folds: Folds) -> None:
        self.held = held
        self.folds = folds
        self.filtering = held.engine(held.filter_recipe(takes_moments))
        self.free = held.engine(Recipe(planner=FreePlanner))
        self.stride = 1 + len(folds.of_rows) // MOST_STARTS
        self.ranges = np.ones(RANGES, dtype=bool)  # those that are wanted
        self.worst = np.sqrt(LOST * variances_of(held.problem.y))

    def misses(self, fit: Fit, left_out: Array, scales: Array) -> Misses:
        """left_out: the unknowns with which to predict each fold."""
        self._found: list[Misses] = []
        for engine in (self.filtering, self.free):
            engine.allow(5 * fit.passes.usual_substeps)  # the free runs cover each row many times
        with checks.quietly():
            for number, block in enumerate(self.folds.blocks):
                if block.start == 0:
                    self._begin(self.held.problem.records[block.record], scales)
                for engine in (self.filtering, self.free):
                    _leave_out(engine, fit, left_out[block.fold], self.folds.regions[block.fold])
                self._walk(number, block)
        return Misses._make(map(np.concatenate, zip(*self._found, strict=True)))

    def _begin(self, record: TrainingRecord, scales: Array) -> None:
        self.filtering.begin(record.start, record.t0, scales)
        self.filtering.engine.load(record.rows)
        self._y = record.rows.y
        self._residuals = self.free.engine.load(record.rows, 0).whitened
        self.free.engine.record_with([])
        # One free run goes through the whole record from its prior. A filter would let the
        # states make up for a function that is off by a constant.
        self._roaming = self.filtering.engine.buffer.copy()

    def _walk(self, number: int, block: Block) -> None:
        """Filter one block, and run free from every few rows: mostly briefly, once to its end."""
        if self.ranges[-1]:
            longest = np.full(block.rows, RANGES - 1)
            self._run_free(self._roaming, number, block.start, longest)
            self._roaming = self.free.engine.buffer.copy()
        at = block.start
        for k, first in enumerate(range(max(block.start, OPENING), block.stop, self.stride)):
            interrupts.heed()
            is_long = k % (1 + LEADS[2] // (2 * self.stride)) == 0
            length = block.stop if k == 0 else LEADS[2] if is_long else LEADS[1]
            ranges = np.searchsorted(LEADS, np.arange(1, min(length, block.stop - first) + 1))
            wanted = np.flatnonzero(self.ranges[ranges])
            if len(wanted):
                self._filter(at, first)
                at = first
                state = self.filtering.engine.buffer
                self._run_free(state, number, first, ranges[: wanted[-1] + 1])
        self._filter(at, block.stop)

    def _run_free(self, state: Array, block: int, first: int, ranges: Indices) -> None:
        """Note each row's miss, under its range."""
        engine = self.free.engine
        last = first + len(ranges)
        try:
            engine.run_stretch(state, first, last)
        except StepError:
            self._residuals[engine.run.at : last] = np.inf
            engine.state.mean[:] = np.nan
        misses = np.nan_to_num(self._residuals[first:last], nan=np.inf)
        misses = misses.clip(-self.worst, self.worst)
        misses[np.isnan(self._y[first:last])] = np.nan
        self._found.append(Misses(np.full(len(ranges), block), ranges, misses))

    def _filter(self, start: int, stop: int) -> None:
        """All that a filter predicts after it has failed counts as lost."""
        engine = self.filtering.engine
        try:
            engine.drive(start, stop)
        except StepError:
            engine.state.mean[:] = np.nan


def _leave_out(engine: HeldEngine, fit: Fit, w: Array, regions: list[DataRegion]) -> None:
    engine.hold(w)
    for function, network in engine.each_network():
        network.landmarks = regions[function].landmarks
        network.radius = regions[function].radius
        network.unseen = fit.mean_squares[function]


def variances_of(y: Array) -> Array:
    """Of each output, or 1 for one that never varies or is never seen."""
    variances = np.ma.masked_invalid(y).var(axis=0).filled(0.0)
    return np.where(variances > 0, variances, 1.0)


def ranges_that_count(errors: Sequence[Array], y: Array) -> Mask:
    """By range of lead and output: the two longest in which some model still has skill.

    Further ahead, in a chaotic or strongly disturbed plant, a right model does no better than a
    constant.
    """
    pooled = np.ma.masked_invalid(errors).mean(axis=1).min(axis=0).filled(np.inf)
    has_skill = pooled < SKILL * variances_of(y)
    is_shortest = np.cumsum(np.isfinite(pooled), axis=0) == 1
    has_skill |= is_shortest & np.isfinite(pooled)
    return np.asarray(has_skill & (np.cumsum(has_skill[::-1], axis=0)[::-1] <= 2))


class Margin(NamedTuple):
    """By how much one model beats another, in the log of the RMS error."""

    gain: float
    error: float  # its standard error

    @property
    def assured(self) -> float:
        return self.gain - self.error


def margin(worse: Misses, better: Misses, counts: Mask, folds: Folds) -> Margin:
    """In the ranges and outputs that count. Each block weighs as its rows do."""
    logs = [np.log(each.mean_squares(folds) + np.finfo(float).tiny) for each in (worse, better)]
    ratios = np.ma.masked_invalid(logs[0] - logs[1])[:, counts] / 2
    by_block = ratios.mean(axis=1).filled(np.nan)
    is_scored = ~np.isnan(by_block)
    if is_scored.sum() < 2:
        return Margin(0.0, np.inf)
    gains = by_block[is_scored]
    weights = np.array([block.rows for block in folds.blocks])[is_scored]
    weights = weights / weights.sum()
    gain = weights @ gains
    # The blocks of one fold may err together, so take the larger of the two scatters.
    parts = weights * (gains - gain)
    by_fold = np.bincount(np.array([block.fold for block in folds.blocks])[is_scored], parts)
    variance = max(each @ each * len(each) / max(len(each) - 1, 1) for each in (parts, by_fold))
    return Margin(float(gain), float(np.sqrt(variance)))
