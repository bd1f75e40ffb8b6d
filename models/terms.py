"""Networks inside a model, and all that a model asks of them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol, Self

import numpy as np
from numpy.typing import ArrayLike

from statlin import gaussian
from statlin.backend import Indices
from statlin.gaussian import Gaussian
from statlin.kernels.networks.approximator import Approximator
from statlin.models.fixed_layer import FixedLayer
from statlin.models.functions import Formulas
from statlin.models.networks.architecture import Activation, Architecture, LayerShape
from statlin.models.networks.bnn import BNN
from statlin.models.networks.covariances import PerNeuron
from statlin.models.networks.partly_certain import MaskedNetwork, PartlyCertainNetwork
from statlin.models.networks.runner import LayeredNetwork, at_belief
from statlin.models.rotation import abridged
from statlin.rules import Rule, Taylor
from statlin.support.checks import Array
from statlin.support.facade import around, inside

if TYPE_CHECKING:
    import sympy


BNNNetwork = LayeredNetwork | PartlyCertainNetwork | MaskedNetwork


class TermNetwork(Protocol):
    """The shape of a term's network, without its weights."""

    @property
    def inputs(self) -> int: ...

    @property
    def outputs(self) -> int: ...

    @property
    def weights(self) -> int:
        """How many entries it adds to the state."""

    @property
    def keeps_omega(self) -> bool:
        """Whether it has an Omega under every rule, which no omega_scale changes."""

    def build(self, w: Array, P: Array | None, *, is_correlated: bool) -> Approximator:
        """Its struct, which shares the weights w and their covariance. Without P it has none."""


class FunctionNetwork(TermNetwork, Protocol):
    """The network of an unknown function, which users also question and save."""

    def as_inputs(self, X: ArrayLike) -> Array:
        """A user's X as (N, inputs)."""

    def predict(self, weights: Gaussian, rule: Rule, X: Array) -> Gaussian:
        """A belief about its outputs for each row of X."""

    def slopes(self, weights: Gaussian, rule: Rule, X: Array) -> Array:
        """Those of its outputs in its weights, as (rows, outputs, weights)."""

    def saved_fields(self) -> Mapping[str, object]:
        """What a file needs to make it again, besides its counts of inputs and outputs."""


class OneHiddenLayer:
    """V φ(W z) + L z, where z is the inputs and then a 1. Its weights are [W; L; V]."""

    keeps_omega = False

    def __init__(self, inputs: int, hidden: int, outputs: int, activation: Activation) -> None:
        self.inputs = inputs
        self.hidden = hidden
        self.outputs = outputs
        self.activation = activation
        # L z is the first layer's last units, which skip both φ and V.
        first = LayerShape(hidden + outputs, inputs + 1, activation, passed=outputs)
        second = LayerShape(outputs, hidden, None, bypass=True)
        self.architecture = Architecture(inputs, (first, second))
        self._layers = LayeredNetwork(self.architecture)
        self.weights = self._layers.weights

    def prior(self, W: Array) -> Gaussian:
        """The belief about its weights that is centred on W, and on zero for L and V."""
        fan_in = self.inputs + 1
        counts = [W.size, self.outputs * fan_in, self.outputs * self.hidden]
        variances = np.repeat([1 / fan_in, 1, 1 / self.hidden], counts)
        return Gaussian(np.append(W, np.zeros(self.weights - W.size)), variances)

    def places(self) -> tuple[Indices, Indices, Indices]:
        """Where each entry of W, L and V lies among its weights."""
        first, V = self.architecture.by_layer(np.arange(self.weights))
        return first[: self.hidden], first[self.hidden :], V

    def build(self, w: Array, P: Array | None, *, is_correlated: bool) -> Approximator:
        return self._layers.build(w, P, is_correlated=is_correlated)

    def as_inputs(self, X: ArrayLike) -> Array:
        return self._layers.as_inputs(X)

    def predict(self, weights: Gaussian, rule: Rule, X: Array) -> Gaussian:
        return self._layers.predict(weights, rule, X)

    def slopes(self, weights: Gaussian, rule: Rule, X: Array) -> Array:
        shape = self.architecture
        return at_belief(shape, weights, rule, is_correlated=True, wants_H=True).linearize(X)[2]

    def saved_fields(self) -> Mapping[str, object]:
        curve = self.activation
        return {
            "hidden": self.hidden,
            "activation": curve.expressions[0] if isinstance(curve, Formulas) else curve,
        }


@dataclass(frozen=True, eq=False)
class ModelTerm:
    """A network inside a model. Two terms are the same unknown only if they are one object."""

    names: tuple[str, ...]
    network: TermNetwork
    scale: Array  # of each output

    def rule_after(self, rule: Rule) -> Rule:
        """The rule under which its weights hold, once a filter with this one has learned them."""
        return rule

    def saved_fields(self) -> dict[str, object]:
        raise NotImplementedError


@dataclass(frozen=True, eq=False)
class FunctionTerm(ModelTerm):
    """An unknown function: scale·network(arguments) is added to the parameters in `names`."""

    network: FunctionNetwork
    arguments: Formulas  # already divided by input_scale
    input_scale: Array

    def argument_names(self) -> list[str]:
        return [str(abridged(item)) for item in self._unscaled(self.arguments.expressions)]

    def own_arguments(self) -> list["sympy.Expr"]:
        """The arguments as the user wrote them."""
        return self._unscaled(self.arguments.in_own_symbols())

    def _unscaled(self, arguments: Sequence["sympy.Expr"]) -> list["sympy.Expr"]:
        import sympy

        if isinstance(self.network, FixedLayer):  # which does its own scaling
            return list(arguments)
        scaled = zip(arguments, self.input_scale, strict=True)
        return [sympy.nsimplify(item * float(scale), rational=True) for item, scale in scaled]

    def saved_fields(self) -> dict[str, object]:
        function = {
            "scaled_arguments": self.arguments.expressions,
            "input_scale": self.input_scale,
            "scale": self.scale,
            **self.arguments.saved_symbols(),
            **self.network.saved_fields(),
        }
        return {"names": self.names, "function": function}

    @classmethod
    def from_saved(
        cls,
        names: tuple[str, ...],
        network: FunctionNetwork,
        scaled_arguments: Sequence["sympy.Expr"],
        input_scale: Array,
        scale: Array,
        symbols: Sequence["sympy.Symbol"],
    ) -> Self:
        arguments = Formulas.from_normal_form("arguments", scaled_arguments, symbols)
        return cls(names, network, scale, arguments, input_scale)


@dataclass(frozen=True, eq=False)
class BNNTerm(ModelTerm):
    """A BNN in a model. Its one name is that of its calls, or else "dynamics" or its sensor's."""

    network: BNNNetwork
    source: BNN
    part: int | None  # if it is a whole f or h: 0 for the dynamics, then the sensors
    entries: Indices  # the weights that are unknowns

    @classmethod
    def of(
        cls, bnn: BNN, name: str, part: int | None = None, entries: Indices | None = None
    ) -> Self:
        """By default its uncertain weights are the unknowns.

        A whole f or h that was not trained at a point brings its certain ones too, so that a joint
        state can be read as its `weights`.
        """
        belief = inside(bnn)
        shape = belief.architecture
        if entries is None:
            is_kept_whole = part is not None and not belief.is_at_mean
            entries = np.arange(shape.weights) if is_kept_whole else belief.uncertain
        partly = PartlyCertainNetwork(belief, entries)
        network: BNNNetwork = partly
        if len(entries) == shape.weights and shape.is_plain and not belief.is_at_mean:
            network = LayeredNetwork(shape)
        elif MaskedNetwork.suits(partly):
            network = MaskedNetwork(partly)
        return cls((name,), network, np.ones(network.outputs), bnn, part, entries)

    @property
    def rule(self) -> Rule:
        """The rule that its weights were fitted under."""
        return inside(self.source).rule

    @property
    def is_first_order(self) -> bool:
        """Whether every rule learns it at its mean weights."""
        return isinstance(self.network, PartlyCertainNetwork)

    @property
    def prior(self) -> Gaussian:
        """Its source's belief about the unknowns."""
        weights = self.source.weights
        if len(self.entries) < len(weights.mean):
            weights = gaussian.marginal(weights, self.entries)
        # One that suits every rule has no say in the choice of a filter's.
        return gaussian.with_rule(weights, None) if self.is_first_order else weights

    @property
    def variances_to_reopen(self) -> Array:
        return inside(self.source).variances_to_reopen[self.entries]

    def stands_for(self, other: "BNNTerm") -> bool:
        """Whether both are the same network, in the same place or under the same name."""
        is_same_place = self.part == other.part and (
            self.part is not None or self.names == other.names
        )
        return is_same_place and inside(self.source).digest == inside(other.source).digest

    def learned(self, belief: Gaussian) -> Self:
        """The term whose source has this belief about the unknowns."""
        if self.is_first_order:
            whole = self._with_certain(gaussian.with_rule(belief, Taylor()))
            bnn = around(type(self.source), inside(self.source).adapted(whole))
        else:
            bnn = self.source.with_weights(self._with_certain(belief))
        return self.of(bnn, self.names[0], self.part, self.entries)

    def _with_certain(self, belief: Gaussian) -> Gaussian:
        """A belief about the unknowns, as one about all its weights."""
        return gaussian.embedded(belief, self.entries, self.source.weights.mean)

    def rule_after(self, rule: Rule) -> Rule:
        return Taylor() if self.is_first_order else rule

    @property
    def has_independent_neurons(self) -> bool:
        """Whether, on its own, it predicts from each neuron's block of the covariance alone."""
        return not inside(self.source).is_joint

    def by_neuron(self, weights: Gaussian) -> Gaussian:
        """This belief without the correlations between neurons."""
        whole = self._with_certain(weights)
        apart = PerNeuron.of(inside(self.source).architecture, whole).belief(whole.mean)
        return gaussian.marginal(apart, self.entries)

    def saved_fields(self) -> dict[str, object]:
        fields: dict[str, object] = {"names": self.names}
        fields |= {"network": self.source} if self.part is None else {"part": self.part}
        if len(self.entries) < inside(self.source).architecture.weights:
            fields["entries"] = self.entries
        return fields
