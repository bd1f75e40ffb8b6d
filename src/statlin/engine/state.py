"""A filter's whole mutable state is one buffer. Copying it is a snapshot."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from statlin import gaussian
from statlin.engine.system import Recipe, System
from statlin.gaussian import Gaussian, Parts
from statlin.kernels.kalman.driver import Clock
from statlin.kernels.kalman.steps import Standing
from statlin.support.checks import Array

BELIEF_PARTS = 6  # how many parts at the end of a state hold its belief


def split(buffer: Array, shapes: Sequence[tuple[int, ...]]) -> list[Array]:
    """Consecutive views of a buffer. The last takes whatever is left."""
    views, start = [], 0
    for shape in shapes[:-1]:
        views.append(buffer[start : (start := start + math.prod(shape))].reshape(shape))
    return [*views, buffer[start:].reshape(shapes[-1])]


class State(NamedTuple):
    """Views of a buffer's parts."""

    clock: Array
    u: Array
    scales: Array  # on the variances of Q, then of each sensor's R
    rejections: Array  # by sensor
    Q_information: Array  # by sensor
    sensitivity: Array
    evidence: Array  # of a change in the plant: two sums for each output
    changed_at: Array  # when the last was noticed
    ledger_progress: Array  # these three are empty unless the prior is diffuse; see `Ledger`
    ledger_information: Array  # [R, q], above the terms of R
    ledger: Array  # its belief: [mean; flat; spread]
    mean: Array
    flat: Array
    spread: Array


class Layout:
    """Where the parts of a state lie in its buffer. It holds no compiled code, so it pickles."""

    def __init__(self, system: System, recipe: Recipe, flat: int) -> None:
        self.size, self.is_root, self.angles = system.size, recipe.is_root, list(system.angles)
        self.origin: dict[str, Any] = {"rule": recipe.rule, "has_states": system.is_joint}
        self.flat, self.total = flat, system.size + recipe.passengers
        self.shapes = [
            (Clock.words,),
            (len(system.inputs),),
            (system.dynamics.noise_size + system.outputs,),
            (len(system.sensors),),
            (len(system.sensors),),
            (system.size,),
            (2 * system.outputs,),
            (1,),
            (Standing.words if flat else 0,),
            (2 * flat, flat + 1),
            (1 + flat + self.total if flat else 0, self.total),
            (self.total,),
            (flat, self.total),
            (self.total, self.total),
        ]
        self.length = sum(math.prod(shape) for shape in self.shapes)

    def split(self, buffer: Array) -> State:
        return State(*split(buffer, self.shapes))

    def clock(self, buffer: Array) -> Clock:
        return Clock(buffer[: Clock.words])

    def fresh(self, belief: Gaussian, t: float = math.nan) -> Array:
        """The buffer of a filter that has seen nothing yet."""
        buffer = np.zeros(self.length)
        state = self.split(buffer)
        state.u[:], state.changed_at[:], state.scales[:] = np.nan, np.nan, 1.0
        self.clock(buffer).t = t
        self._place(buffer, belief)
        return buffer

    def carried_over(self, source: "Layout", buffer: Array, belief: Gaussian) -> Array:
        """A buffer with this belief, and the rest as in a buffer of another layout."""
        new = self.fresh(belief)
        for target, old in zip(self.split(new)[:-BELIEF_PARTS], source.split(buffer), strict=False):
            target[:] = old
        self.clock(new).is_diffuse = len(gaussian.flat_rows(belief)) > 0
        return new

    def doubled(self, source: "Layout", buffer: Array) -> Array:
        """A buffer of another layout, with a copy of its state as this one's passengers."""
        new = self.carried_over(source, buffer, source.belief(buffer))
        old, state, n = source.split(buffer), self.split(new), self.size
        if source.clock(buffer).is_diffuse:
            self.clock(new).is_diffuse = 1
            state.ledger_progress[:] = old.ledger_progress
            state.ledger_information[:] = old.ledger_information
            state.ledger[: len(old.ledger), :n] = old.ledger
        for part in (state.mean, state.spread, state.flat, state.ledger):
            part[..., n:] = part[..., :n]
        return new

    def _place(self, buffer: Array, belief: Gaussian) -> None:
        state, flat, n = self.split(buffer), gaussian.flat_rows(belief), self.size
        self.clock(buffer).is_diffuse = len(flat) > 0
        state.mean[:n], state.flat[: len(flat), :n] = belief.mean, flat
        state.mean[self.angles] = gaussian.wrap(state.mean[self.angles])
        as_root = self.is_root or len(flat)
        state.spread[:n, :n] = (gaussian.upper_root if as_root else gaussian.finite_cov)(belief)

    def parts(self, buffer: Array) -> Parts:
        state, n = self.split(buffer), self.size
        mean, spread, flat = state.mean[:n], state.spread[:n, :n], state.flat[:, :n]
        if flat.any():
            return Parts(mean, sources=spread, flat=flat[flat.any(axis=1)], **self.origin)
        if self.is_root or self.clock(buffer).is_diffuse:
            return Parts(mean, sources=spread, **self.origin)
        return Parts(mean, cov=spread, **self.origin)

    def belief(self, buffer: Array) -> Gaussian:
        """The belief in a buffer that nobody will write to."""
        return gaussian.deferred(self.parts, buffer)
