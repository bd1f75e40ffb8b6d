"""What a model leaves unknown, constants and networks, and where each lies in its state."""

from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

import numpy as np

from statlin import gaussian
from statlin.gaussian import Contents, Gaussian
from statlin.models.terms import BNNTerm, FunctionTerm, ModelTerm
from statlin.rules import Rule
from statlin.support.checks import Array
from statlin.support.facade import inside

Unknown = str | ModelTerm  # a string names a constant


def names_of(unknown: Unknown) -> tuple[str, ...]:
    return (unknown,) if isinstance(unknown, str) else unknown.names


def places(unknowns: Iterable[Unknown], start: int) -> dict[Unknown, slice]:
    """Where each unknown lies in a vector in which they follow `start` other entries."""
    found = {}
    for unknown in unknowns:
        size = 1 if isinstance(unknown, str) else unknown.network.weights
        found[unknown] = slice(start, start + size)
        start += size
    return found


class Group(NamedTuple):
    """A belief about [`start` other entries; these unknowns]."""

    unknowns: tuple[Unknown, ...] = ()
    belief: Gaussian = gaussian.assemble(Contents(np.zeros(0), np.zeros(0)))
    start: int = 0

    @property
    def constants(self) -> tuple[str, ...]:
        return tuple(unknown for unknown in self.unknowns if isinstance(unknown, str))

    @property
    def terms(self) -> tuple[ModelTerm, ...]:
        return tuple(unknown for unknown in self.unknowns if isinstance(unknown, ModelTerm))

    @property
    def places(self) -> dict[Unknown, slice]:
        return places(self.unknowns, self.start)

    def about(self, unknown: Unknown) -> Gaussian:
        return gaussian.marginal(self.belief, self.places[unknown])

    def only(self, keep: Callable[[Unknown], bool]) -> "Group":
        """The group of some of the unknowns, constants first."""
        return self._select(filter(keep, self.unknowns), self.start)

    def without_start(self) -> "Group":
        """The belief about the unknowns alone."""
        return self._select(self.unknowns, 0)

    def plus(self, *others: "Group") -> "Group":
        """This group with independent ones added."""
        if not others:
            return self
        groups = (self, *others)
        unknowns = tuple(unknown for group in groups for unknown in group.unknowns)
        belief = gaussian.stacked([group.belief for group in groups])
        # Weights mean what they do under the rule that fitted them.
        stated = [inside(group.belief).rule for group in groups if group.terms]
        fitted = [rule for rule in stated if rule]
        if fitted and all(rule == fitted[0] for rule in fitted):
            belief = gaussian.assemble(inside(belief)._replace(rule=fitted[0]))
        return Group(unknowns, belief, self.start).only(lambda _: True)

    def saved_unknowns(self) -> list[dict[str, object]]:
        return [
            {"names": [unknown]} if isinstance(unknown, str) else unknown.saved_fields()
            for unknown in self.unknowns
        ]

    def _select(self, unknowns: Iterable[Unknown], start: int) -> "Group":
        chosen = sorted(unknowns, key=lambda unknown: isinstance(unknown, ModelTerm))
        where = self.places
        entries = list(range(start))
        for unknown in chosen:
            entries += range(where[unknown].start, where[unknown].stop)
        return Group(tuple(chosen), gaussian.marginal(self.belief, entries), start)


class Unknowns(NamedTuple):
    """All of a model's unknowns. A learned one is in the state, and a frozen one is not."""

    learned: Group  # it starts with the plain states, so its belief is the model's prior
    drift: Mapping[Unknown, Array]  # of the learned ones, as variances per unit time
    frozen: Group
    rules: Mapping[ModelTerm, Rule]  # of the frozen networks
    is_uncertain: bool = True  # whether what is frozen adds to Omega
    first_variances: Array | None = None  # of the learned group, if its prior has seen data since

    @property
    def variances_to_reopen(self) -> Array:
        """Those of the learned group, of which a change in the plant brings back a share."""
        variances = self.learned.belief.std**2
        first = self.first_variances
        return first if first is not None and len(first) == len(variances) else variances

    @property
    def terms(self) -> tuple[ModelTerm, ...]:
        return self.learned.terms + self.frozen.terms

    @property
    def functions(self) -> tuple[FunctionTerm, ...]:
        return tuple(term for term in self.terms if isinstance(term, FunctionTerm))

    @property
    def networks(self) -> tuple[BNNTerm, ...]:
        """Those that have uncertain weights."""
        return tuple(term for term in self.terms if isinstance(term, BNNTerm))

    @property
    def trained_networks(self) -> tuple[BNNTerm, ...]:
        """Those that were trained at a point, and that the model learns on from."""
        learned = [term for term in self.networks if term in self.learned.terms]
        return tuple(term for term in learned if inside(term.source).is_at_mean)

    @property
    def function_params(self) -> set[str]:
        """The parameters that are unknown functions, and so have no one value."""
        return {name for term in self.functions for name in term.names}
