"""Unknown functions of which only the arguments are given. Their scales are left to the data."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from statlin.gaussian import Gaussian
from statlin.models.data_region import DataRegion
from statlin.models.fixed_layer import FixedLayer
from statlin.models.functions import Formulas
from statlin.models.rotation import abridged
from statlin.models.terms import FunctionTerm
from statlin.models.unknown_function import FunctionBelief, FunctionPosterior
from statlin.rules import Taylor
from statlin.support import checks
from statlin.support.facade import around

if TYPE_CHECKING:
    from statlin.models.augment import JointModel
    from statlin.models.state_space import StateSpace

MOST_ARGUMENTS = 10


@dataclass(frozen=True, eq=False)
class OpenFunction:
    names: tuple[str, ...]  # the parameters that it adds to
    arguments: Formulas
    drift: float = 0.0  # a variance per unit time, relative to the prior that the data choose

    @classmethod
    def read(cls, key: object, arguments: list[Any] | tuple[Any, ...]) -> Self:
        from sympy import Symbol

        names = checks.as_names("the keys of unknowns", key)
        label = f"the unknown function {checks.listed(names)}"
        if not 0 < len(arguments) <= MOST_ARGUMENTS:
            raise ValueError(
                f"{label} must have 1 to {MOST_ARGUMENTS} arguments, got {len(arguments)}; for an "
                "unknown constant give a Gaussian"
            )
        symbols = [Symbol(item) if isinstance(item, str) else item for item in arguments]
        for symbol in symbols:
            if not getattr(symbol, "free_symbols", None):
                raise TypeError(
                    f"the arguments of {label} must be names or expressions of states and inputs, "
                    f"got {checks.brief(symbol)}"
                )
        formulas = Formulas("arguments", symbols)
        checks.refuse_repeats(f"the arguments of {label}", map(str, formulas.expressions))
        return cls(names, formulas)

    @property
    def size(self) -> int:
        """How many arguments it has."""
        return len(self.arguments.expressions)

    @property
    def argument_names(self) -> list[str]:
        return [str(abridged(expression)) for expression in self.arguments.expressions]

    def bare_layer(self) -> FixedLayer:
        """A layer with no units, which stands in until the data have shown where to put them."""
        size = self.size
        no_units = np.zeros((0, size))
        unseen = np.zeros(len(self.names))
        return FixedLayer(np.zeros(size), np.ones(size), no_units, np.zeros(0), unseen)

    def belief_without_data(self, model: "StateSpace") -> FunctionBelief:
        """The nominal values, with an infinite band."""
        nowhere = DataRegion(np.zeros((0, self.size)), 0.0)
        layer = replace(self.bare_layer(), region=nowhere, unseen=np.full(len(self.names), np.inf))
        return self.belief(model, layer, Gaussian(np.zeros(layer.weights), 0.0))

    def belief(self, model: "StateSpace", layer: FixedLayer, weights: Gaussian) -> FunctionBelief:
        """It as this layer with these weights, on top of the model's nominal values."""
        outputs = len(self.names)
        term = FunctionTerm(self.names, layer, np.ones(outputs), self.arguments, np.ones(self.size))
        # `augment` has the message for a name that is no parameter.
        nominal = np.array([model.params.get(name, 0.0) for name in self.names])
        found = FunctionPosterior(term, weights, Taylor(), nominal, tuple(range(outputs)))
        return around(FunctionBelief, found)


def is_unlearned(function: FunctionPosterior) -> bool:
    """Whether it is a stream's belief from before its first fit."""
    return function.visited is not None and not len(function.visited)


def refuse_unlearned(function: FunctionPosterior, verb: str) -> None:
    if is_unlearned(function):
        raise ValueError(
            f"nothing has been learned about {checks.listed(function.names)} yet, so there is no "
            f"function to {verb}; the filter needs more rows"
        )


class FittedLayers(ABC):
    """What a stream has chosen for a model's open functions. Each of its beliefs carries one."""

    @property
    @abstractmethod
    def is_blank(self) -> bool:
        """Whether it only stands in until the first fit. Its weights are then known zeros."""

    @abstractmethod
    def joint_for(self, model: "JointModel") -> "JointModel":
        """The open model with these layers, whose weights come last, and the fitted noise."""


def split(unknowns: Mapping[Any, Any]) -> tuple[dict[Any, Any], tuple[OpenFunction, ...]]:
    """The unknowns that have a prior, and the functions that are only a list of arguments."""
    stated = {}
    functions = []
    for key, value in unknowns.items():
        if isinstance(value, (list, tuple)):
            functions.append(OpenFunction.read(key, value))
        else:
            stated[key] = value
    return stated, tuple(functions)
