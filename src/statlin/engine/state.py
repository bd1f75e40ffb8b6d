"""A filter's whole mutable state is one buffer. Copying it is a snapshot."""

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple, TypedDict

import numpy as np

from statlin import gaussian
from statlin.engine.system import System
from statlin.gaussian import Contents, Gaussian
from statlin.kernels.diffuse.structs import LedgerProgress
from statlin.kernels.kalman.driver import Clock
from statlin.rules import Rule
from statlin.support.checks import Array

if TYPE_CHECKING:
    from statlin.engine.recipe import Recipe

Shape = tuple[int, ...]

# The parts of a state that hold its belief, and so differ from one layout to another.
BELIEF_PARTS = {"ledger_progress", "ledger_information", "ledger", "mean", "flat", "spread"}


def split(buffer: Array, shapes: Sequence[Shape]) -> list[Array]:
    """Consecutive views of a buffer. The last takes whatever is left."""
    views = []
    start = 0
    for shape in shapes[:-1]:
        stop = start + math.prod(shape)
        views.append(buffer[start:stop].reshape(shape))
        start = stop
    return [*views, buffer[start:].reshape(shapes[-1])]


def split_by_name(buffer: Array, shapes: Mapping[str, Shape]) -> dict[str, Array]:
    return dict(zip(shapes, split(buffer, list(shapes.values())), strict=True))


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


class Origin(TypedDict):
    """What each belief remembers of the filter that it came from."""

    rule: Rule
    has_states: bool


class KalmanLayout:
    """Where the parts of a state lie in its buffer. It holds no compiled code, so it pickles."""

    def __init__(self, system: System, recipe: "Recipe", flat: int) -> None:
        self.size = system.size
        self.total = system.size + recipe.passengers
        self.flat = flat
        self.is_root = recipe.is_root
        self.space = system.space
        self.origin = Origin(rule=recipe.rule, has_states=system.is_joint)
        self.shapes: dict[str, Shape] = {
            "clock": (Clock.words,),
            "u": (len(system.inputs),),
            "scales": (system.dynamics.noise_size + system.outputs,),
            "rejections": (len(system.sensors),),
            "Q_information": (len(system.sensors),),
            "sensitivity": (system.size,),
            "evidence": (2 * system.outputs,),
            "changed_at": (1,),
            "ledger_progress": (LedgerProgress.words if flat else 0,),
            "ledger_information": (2 * flat, flat + 1),
            "ledger": (1 + flat + self.total if flat else 0, self.total),
            "mean": (self.total,),
            "flat": (flat, self.total),
            "spread": (self.total, self.total),
        }
        self.length = sum(math.prod(shape) for shape in self.shapes.values())

    def split(self, buffer: Array) -> State:
        return State(**split_by_name(buffer, self.shapes))

    def clock(self, buffer: Array) -> Clock:
        return Clock(buffer[: Clock.words])

    def fresh(self, belief: Gaussian, t: float = math.nan) -> Array:
        """The buffer of a filter that has seen nothing yet."""
        buffer = np.zeros(self.length)
        state = self.split(buffer)
        state.u[:] = np.nan
        state.changed_at[:] = np.nan
        state.scales[:] = 1.0
        self.clock(buffer).t = t
        self._place(buffer, belief)
        return buffer

    def carried_over(self, source: "KalmanLayout", buffer: Array, belief: Gaussian) -> Array:
        """A buffer with this belief, and the rest as in a buffer of another layout."""
        new = self.fresh(belief)
        old = split_by_name(buffer, source.shapes)
        for name, part in split_by_name(new, self.shapes).items():
            if name not in BELIEF_PARTS:
                part[:] = old[name]
        self.clock(new).is_diffuse = len(gaussian.flat_rows(belief)) > 0
        return new

    def doubled(self, source: "KalmanLayout", buffer: Array) -> Array:
        """A buffer of another layout, with a copy of its state as this one's passengers."""
        new = self.carried_over(source, buffer, source.belief(buffer))
        old = source.split(buffer)
        state = self.split(new)
        n = self.size
        if source.clock(buffer).is_diffuse:
            self.clock(new).is_diffuse = 1
            state.ledger_progress[:] = old.ledger_progress
            state.ledger_information[:] = old.ledger_information
            state.ledger[: len(old.ledger), :n] = old.ledger
        for part in (state.mean, state.spread, state.flat, state.ledger):
            part[..., n:] = part[..., :n]
        return new

    def _place(self, buffer: Array, belief: Gaussian) -> None:
        state = self.split(buffer)
        flat = gaussian.flat_rows(belief)
        n = self.size
        self.clock(buffer).is_diffuse = len(flat) > 0
        state.mean[:n] = belief.mean
        state.flat[: len(flat), :n] = flat
        self.space.normalise(state.mean)
        if self.is_root or len(flat):
            state.spread[:n, :n] = gaussian.upper_root(belief)
        else:
            state.spread[:n, :n] = gaussian.finite_cov(belief)

    def parts(self, buffer: Array) -> Contents:
        state = self.split(buffer)
        n = self.size
        mean = state.mean[:n]
        spread = state.spread[:n, :n]
        flat = state.flat[:, :n]
        if flat.any():
            return Contents(
                mean,
                sources=spread,
                flat=flat[flat.any(axis=1)],
                **self.origin,
            )
        if self.is_root or self.clock(buffer).is_diffuse:
            return Contents(mean, sources=spread, **self.origin)
        return Contents(mean, cov=spread, **self.origin)

    def belief(self, buffer: Array) -> Gaussian:
        """The belief in a buffer that nobody will write to."""
        return gaussian.deferred(self.parts, buffer)
