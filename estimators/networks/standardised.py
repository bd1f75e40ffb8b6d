"""Learners that take raw rows, and standardise them as they come."""

import copy
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from statlin.estimators.networks.forgetting import Memory
from statlin.estimators.networks.learner import BNNLearner
from statlin.estimators.networks.samples import Samples
from statlin.support import scaling
from statlin.support.checks import Array
from statlin.support.facade import around, inside
from statlin.support.scaling import Scaling

OPENING = 16  # rows, before which there are too few to call one of them wild
LARGEST_SCALED = 1e50  # far enough to be wild, and near enough for the outputs to stay finite
STALE = 1.3  # the ratio of two scales at which one no longer serves for the other


class Scales(NamedTuple):
    inputs: Scaling
    targets: Scaling | None  # None for classes

    def apply(self, X: Array, Y: Array) -> tuple[Array, Array]:
        X = self.inputs(X).clip(-LARGEST_SCALED, LARGEST_SCALED)
        if self.targets:
            Y = self.targets(Y).clip(-LARGEST_SCALED, LARGEST_SCALED)
        return X, Y

    def copy(self) -> "Scales":
        """A `Scaling` replaces its arrays and never writes to them."""
        return Scales(copy.copy(self.inputs), copy.copy(self.targets))

    def emptied(self) -> "Scales":
        inputs = Scaling(len(self.inputs.mean), self.inputs.tames_rare)
        return Scales(inputs, self.targets and Scaling(len(self.targets.mean)))

    @property
    def unit(self) -> Array:
        """Of the targets."""
        return self.targets.scale if self.targets else np.ones(1)


def _restarted(learner: BNNLearner, kept: Samples | None = None) -> BNNLearner:
    return around(BNNLearner, inside(learner).restarted(kept))


@dataclass
class ScaledLearners:
    """`learners[member][target]`, with one memory of raw rows for them all.

    Weights mean what they do under the scales that they learned with. Running scales soon settle
    when the rows come in random order, but not when they are sorted. Then the scales are `held`
    still, and change only when the kept rows are learned again.
    """

    learners: list[list[BNNLearner]]
    running: Scales
    held: Scales | None
    memory: Memory | None  # None if it came from a file that holds no rows

    @property
    def scales(self) -> Scales:
        return self.held or self.running

    def fit(self, X: Array, Y: Array, fit_each: Callable[[Array, Array], list[BNNLearner]]) -> None:
        """`fit_each` takes scaled rows, and returns the fitted learners member by member."""
        is_tame = self.running.inputs.add_tame(X)
        if self.running.targets:
            is_tame &= self.running.targets.add_tame(Y)
        fitted = fit_each(*self.running.apply(X, Y))
        count = Y.shape[1]
        self.learners = [fitted[k : k + count] for k in range(0, len(fitted), count)]
        assert self.memory is not None
        rows = np.hstack([X, Y])[is_tame]
        kept = rows[self.memory.choose(len(rows))]
        self.memory.fill(kept, self._errors(self.learners, self.running, kept), len(rows))

    def stream(self, X: Array, Y: Array) -> None:
        """Row by row, so that the result does not depend on how the rows are split into calls."""
        for row in np.hstack([X, Y]):
            self._take(row)
            if not self.memory:
                continue
            if self.memory.seen == OPENING and self.running.inputs.count <= OPENING:
                self._check_opening(self.memory)
            elif self.learners[0][0].drift == 0:
                self._review(self.memory)

    def _split(self, rows: Array) -> tuple[Array, Array]:
        width = len(self.running.inputs.mean)
        return rows[:, :width], rows[:, width:]

    def _take(self, row: Array) -> None:
        x, y = self._split(row[None])
        is_opening = self.running.inputs.count < OPENING
        for scale, values in zip(self.running, (x, y), strict=True):
            if scale and is_opening:
                scale.add(values)
            elif scale:
                scale.add_if_tame(values[0])
        x, y = self.scales.apply(x, y)
        errors = np.zeros(y.shape[1])
        is_usual = True
        for member in self.learners:
            for k, learner in enumerate(member):
                core = inside(learner)
                core.trainer.step(x[0], core.samples(x, y[:, k], None).Y[0])
                run = core.trainer.run
                errors[k] += np.abs(run.learner.site.residual).mean() / len(self.learners)
                is_usual = is_usual and bool(run.is_usual)
        if self.memory and (is_usual or is_opening):
            self.memory.add(row, errors * self.scales.unit)

    def _check_opening(self, memory: Memory) -> None:
        """If a wild row has got into the scales, start again without it."""
        is_wild = scaling.far_out(memory.rows).any(axis=1)
        if not 0 < is_wild.sum() < OPENING / 2:
            return
        self.running = self.running.emptied()
        self.memory = Memory(memory.width, memory.errors.shape[1])
        self.learners = [[_restarted(learner) for learner in member] for member in self.learners]
        for row in memory.rows[~is_wild]:
            self._take(row)

    def _review(self, memory: Memory) -> None:
        if not memory.review() and not (memory.seen % 64 == 0 and self._is_stale()):
            return
        errors = self._errors(self.learners, self.scales, memory.rows)
        # While every row is kept, nothing is lost by starting again under scales that hold still.
        should_hold = not self.held and memory.seen <= memory.room
        if should_hold or self._is_stale() or memory.is_forgotten(errors):
            scales = self.running.copy()
            fresh = [
                [_restarted(learner, kept) for learner, kept in member]
                for member in self._with_samples(self.learners, scales, memory.rows)
            ]
            new_errors = self._errors(fresh, scales, memory.rows)
            gain = (errors - new_errors).mean(axis=0) / scales.unit
            if self._is_stale() or gain.sum() > 0:
                self.learners = fresh
                self.held = scales
                errors = new_errors
            memory.set_errors(errors)
        for member in self._with_samples(self.learners, self.scales, memory.rows):
            for learner, kept in member:
                inside(learner).trainer.cover(kept)

    def _is_stale(self) -> bool:
        pairs = zip(self.held, self.running, strict=True) if self.held else ()
        return any(
            np.any((held.varies != running.varies) | (running.scale > STALE * held.scale))
            for held, running in pairs
            if held and running
        )

    def _with_samples(
        self, learners: list[list[BNNLearner]], scales: Scales, rows: Array
    ) -> list[list[tuple[BNNLearner, Samples]]]:
        X, Y = scales.apply(*self._split(rows))
        samples = [
            inside(learner).samples(X, y, None) for learner, y in zip(learners[0], Y.T, strict=True)
        ]
        return [list(zip(member, samples, strict=True)) for member in learners]

    def _errors(self, learners: list[list[BNNLearner]], scales: Scales, rows: Array) -> Array:
        """For each row and target, in the target's own units, as a mean over the members."""
        errors = [
            [inside(learner).trainer.errors(samples).mean(axis=1) for learner, samples in member]
            for member in self._with_samples(learners, scales, rows)
        ]
        return np.asarray(np.mean(errors, axis=0).T * scales.unit)
