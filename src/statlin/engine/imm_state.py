"""The buffer of an interacting multiple model filter, which holds the buffers of its modes."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from statlin import gaussian
from statlin.engine.plan import indices
from statlin.engine.state import KalmanLayout, split
from statlin.engine.system import System
from statlin.gaussian import Contents, Gaussian
from statlin.kernels.imm import mixture
from statlin.kernels.kalman.belief import Belief
from statlin.kernels.kalman.driver import Clock
from statlin.support.checks import Array


class ImmState(NamedTuple):
    """Views of a buffer's parts. The mean, cov and probabilities follow from the rest."""

    clock: Array
    u: Array
    log_probabilities: Array
    probabilities: Array
    mean: Array
    cov: Array
    modes: Array  # their own buffers, end to end


class ImmLayout:
    """The `StateLayout` of a mixture of modes.

    layouts: the modes' own.
    places: for each mode, where its named states are among the system's.
    probabilities: of the modes, in a new buffer.
    beliefs: from which the modes start in a new buffer. They stand in for the one belief that
        `fresh` and `carried_over` are given, which holds only their moments together.
    """

    def __init__(
        self,
        system: System,
        layouts: list[KalmanLayout],
        places: list[list[int]],
        probabilities: Array,
        beliefs: Sequence[Gaussian] = (),
    ) -> None:
        self.layouts = layouts
        self.places = places
        self.probabilities = probabilities
        self.beliefs = beliefs
        self.size = system.size
        self.space = system.space
        self.flat = tuple(layout.flat for layout in layouts)
        self.shapes: list[tuple[int, ...]] = [
            (Clock.words,),
            (len(system.inputs),),
            (len(layouts),),
            (len(layouts),),
            (self.size,),
            (self.size, self.size),
            (sum(layout.length for layout in layouts),),
        ]
        self.length = sum(math.prod(shape) for shape in self.shapes)

    def split(self, buffer: Array) -> ImmState:
        return ImmState(*split(buffer, self.shapes))

    def clock(self, buffer: Array) -> Clock:
        return Clock(buffer[: Clock.words])

    def modes(self, buffer: Array) -> list[Array]:
        return split(self.split(buffer).modes, [(layout.length,) for layout in self.layouts])

    def joined(self, buffers: Sequence[Array], rest: Array | None = None) -> Array:
        """A buffer of these modes', and otherwise as `rest`, which may have another layout."""
        buffer = np.zeros(self.length)
        state = self.split(buffer)
        if rest is None:
            state.u[:] = np.nan
            with np.errstate(divide="ignore"):
                state.log_probabilities[:] = np.log(self.probabilities)
        else:
            head = self.length - len(state.modes)
            buffer[:head] = rest[:head]
        state.modes[:] = np.concatenate(buffers)
        mixture.combine(self.mixture(buffer))
        return buffer

    def fresh(self, belief: Gaussian | None, t: float = math.nan) -> Array:
        pairs = zip(self.layouts, self.beliefs, strict=True)
        buffer = self.joined([layout.fresh(own, t) for layout, own in pairs])
        self.clock(buffer).t = t
        return buffer

    def carried_over(self, source: "ImmLayout", buffer: Array, belief: Gaussian) -> Array:
        """Weights have no names, so a new belief about the states leaves them as they were."""
        buffers = []
        for j, old in enumerate(source.modes(buffer)):
            before = source.layouts[j]
            learned = with_weights(self.beliefs[j], len(self.places[j]), before.belief(old))
            buffers.append(self.layouts[j].carried_over(before, old, learned))
        return self.joined(buffers, buffer)

    def _mode_belief(self, j: int, buffer: Array) -> mixture.ModeBelief:
        layout = self.layouts[j]
        named = self.places[j]
        view = layout.split(buffer)
        own_places = np.full(self.size, -1)
        own_places[named] = range(len(named))
        belief = Belief(
            is_root=layout.is_root,
            geometry=layout.space.struct(),
            mean=view.mean,
            spread=view.spread,
            flat=view.flat,
        )
        return mixture.ModeBelief(
            buffer=buffer,
            clock=layout.clock(buffer),
            belief=belief,
            places=indices(own_places),
            names=indices(named + [-1] * (layout.size - len(named))),
        )

    def mixture(self, buffer: Array) -> mixture.Mixture:
        """The struct over a buffer."""
        state = self.split(buffer)
        components = [self._mode_belief(j, own) for j, own in enumerate(self.modes(buffer))]
        shares, offsets = np.zeros((2, len(components), self.size))
        return mixture.Mixture(
            components=components,
            log_probabilities=state.log_probabilities,
            probabilities=state.probabilities,
            geometry=self.space.struct(),
            mean=state.mean,
            cov=state.cov,
            shares=shares,
            offsets=offsets,
        )

    def parts(self, buffer: Array) -> Contents:
        state = self.split(buffer)
        if math.isfinite(state.cov.trace()):
            return Contents(state.mean, cov=state.cov)
        flat = np.eye(self.size)[np.isinf(np.diagonal(state.cov))]
        return Contents(state.mean, cov=np.nan_to_num(state.cov, posinf=0.0), flat=flat)

    def belief(self, buffer: Array) -> Gaussian:
        """The mixture's mean and covariance, in a buffer that nobody will write to."""
        return gaussian.deferred(self.parts, buffer)


def with_weights(belief: Gaussian, named: int, whole: Gaussian) -> Gaussian:
    """The `named` leading states of one belief, and the weights of another."""
    if len(whole.mean) == named:
        return belief
    states = gaussian.marginal(belief, slice(named))
    weights = gaussian.marginal(whole, slice(named, None))
    return gaussian.stacked([states, weights])
