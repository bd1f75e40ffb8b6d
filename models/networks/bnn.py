"""The Bayesian neural network."""

import copy
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from statlin import gaussian, rules
from statlin.gaussian import Gaussian, Parts
from statlin.kernels.networks.moments import Network
from statlin.models.networks import columns, convolution, priors
from statlin.models.networks.architecture import (
    Architecture,
    Shape,
    as_activation,
    check_prediction_size,
    predict,
    run_batch,
)
from statlin.models.networks.convolution import AvgPool, Conv
from statlin.rules import Linearization, Moments, Rule
from statlin.support import checks, labels
from statlin.support.checks import Array, Immutable
from statlin.support.printable import Printable

if TYPE_CHECKING:
    from statlin.models.state_space import StateSpace


class BNN(Immutable, Printable):
    """A network with a Gaussian belief about its weights.

    sizes: inputs, the units of each hidden layer, and outputs. With `input_shape`, `Conv` and
        `AvgPool` layers may come first, and the count of inputs may be left out.
    activation: "relu", "tanh", "sigmoid" or "logistic", "erf" (scaled to unit slope), "gelu",
        "identity", a SymPy expression in one symbol, or a list of those with one for each hidden
        layer that has weights.
    prior_var: one variance for every weight and for the draw of its mean. By default, with D a
        hidden layer's fan-in plus one and U the output layer's fan-in, hidden weights have 1/D,
        hidden biases 4/D, output weights 4/U and output biases 1.
    input_shape: (length,), (height, width) or (channels, height, width). For (channels, length),
        give the first kernel as a tuple of one.
    seed: for the prior mean, which is a random draw: a zero mean never breaks the symmetry.

    `weights` lists the first layer first, neuron by neuron, each bias last.
    """

    sizes: tuple[Any, ...]
    weights: Gaussian
    _architecture: "LaidOut"
    _rule: Rule
    _has_default_prior: bool
    _input_names: columns.Names = ()  # of the labelled data that it learned from
    _is_joint = False  # whether a joint filter learned the weights, counting their correlations

    def __init__(
        self,
        sizes: Sequence[int | Conv | AvgPool],
        *,
        activation: Any = "relu",
        output_activation: Any = None,
        prior_var: float | None = None,
        input_shape: Any = None,
        seed: Any = None,
    ) -> None:
        listed = checks.as_items(sizes)
        if input_shape is not None and listed and not checks.is_whole(listed[0]):
            listed.insert(0, math.prod(convolution.first_grid(input_shape, None)))
        architecture = lay_out(listed, input_shape, activation, output_activation)
        what = f"a network of {architecture.weights:,} weights"
        checks.check_size(what, 8 * architecture.weights, "use fewer units")  # to draw its prior
        rng = np.random.default_rng(seed)
        if prior_var is None:
            weights = priors.default(architecture, rng)
        else:
            variance = checks.as_number("prior_var", prior_var, least=0)
            weights = priors.uniform(architecture, rng, variance, variance)
        self._set(sizes=tuple(listed), weights=weights, _architecture=architecture, _rule=Moments())
        self._set(_has_default_prior=prior_var is None)

    def with_weights(self, belief: Gaussian) -> "BNN":
        """The same network with another belief. One from a filter brings that filter's rule."""
        belief = gaussian.as_belief("belief", belief, self._architecture.weights)
        is_joint = belief._parts.rule is not None and belief._parts.has_states
        return self._with(belief, rules.learned_with(belief, self._rule), is_joint)

    def _with(self, belief: Gaussian, rule: Rule, is_joint: bool = False) -> "BNN":
        network = copy.copy(self)
        is_joint = is_joint and self._architecture.is_plain  # sliding layers have no such kernel
        network._set(weights=belief, _rule=rule, _is_joint=is_joint, _has_default_prior=False)
        return network

    def _named(self, names: columns.Names) -> "BNN":
        network = copy.copy(self)
        network._set(_input_names=names)
        return network

    def predict(self, X: ArrayLike) -> Gaussian:
        """N beliefs about the outputs, for X of shape (N, inputs). They hold no sensor noise."""
        inputs, at = self._as_inputs(X, self._input_names)[0], self.weights
        if rules.has_closed_form(self._rule):
            return predict(
                self._architecture.at(at, self._rule, is_correlated=self._is_joint), inputs
            )
        check_prediction_size(len(inputs), self._architecture.outputs)
        found, outputs = [self.linearize(x, at) for x in inputs], self._architecture.outputs
        means = np.reshape([H @ at.mean + b for H, b, _ in found], (-1, outputs))
        covs = np.reshape(
            [H @ at.cov @ H.T + Omega for H, _, Omega in found], (-1, outputs, outputs)
        )
        return gaussian.assemble(Parts(means, cov=covs))

    def linearize(self, x: ArrayLike, at: Gaussian, *, rule: Rule | None = None) -> Linearization:
        """y ≈ H w + b + e for one input x, around the belief `at` about the weights w.

        Under `Moments` the activations within a layer are taken as independent, and the moments
        read only each neuron's own block of the covariance. A network from a joint filter keeps
        to that filter's moments, which count every correlation.
        """
        rule, shape = self._rule if rule is None else rules.as_rule(rule), self._architecture
        x = self._as_input(x, self._input_names)[0]
        at = gaussian.as_belief("at", at, shape.weights)
        if not rules.has_closed_form(rule):
            return rules.checked(rule.linearize(_InWeights(shape, x), at), at, shape.outputs)
        value, Omega, H = _run(shape.at(at, rule, is_correlated=self._is_joint, wants_H=True), x)
        return Linearization(H, value - H @ at.mean, Omega)

    def as_state_space(self, *, R: Any, drift: float = 0) -> "StateSpace":
        """The weights as the state of a model, with the network's input as u and its output as y.

        Any filter or smoother can then train a small network. `drift` is a variance per row,
        relative to the prior's.
        """
        from statlin.models.networks.weight_space import weight_space

        return weight_space(self, R, checks.as_number("drift", drift, least=0))

    def _as_input(self, x: Any, known: columns.Names) -> tuple[Array, columns.Names]:
        """One sample's inputs, and their names. An image's axes are not read by name."""
        shape = self._architecture
        if len(shape.input_shape) > 1 and np.shape(x) == shape.input_shape:
            return checks.as_array("x", x).ravel(), known
        x, known = columns.named("x", x, known, is_row=True)
        return checks.as_vector("x", x, shape.inputs), known

    def _as_inputs(self, X: Any, known: columns.Names) -> tuple[Array, columns.Names]:
        is_row = not labels.is_plain(X) and labels.as_frame("X", X) is None
        X, known = columns.named("X", X, known, is_row=is_row)
        return self._architecture.as_inputs(X), known

    def __repr__(self) -> str:
        return f"BNN({list(self.sizes)}, {self._architecture.weights} weights)"


class LaidOut(Architecture):
    """An architecture with the `arguments` of `lay_out` that give it, for files and display."""

    arguments: tuple[Any, ...]


def lay_out(sizes: list[Any], input_shape: Any, activation: Any, output_activation: Any) -> LaidOut:
    if len(sizes) < 2:
        raise ValueError(f"sizes must give at least the inputs and the outputs, got {sizes}")
    inputs = checks.as_count("the first of sizes, without an input_shape,", sizes[0])
    checks.as_count("the last of sizes", sizes[-1])
    hidden = sum(not isinstance(item, AvgPool) for item in sizes[1:-1])
    each = (
        list(activation) if isinstance(activation, (list, tuple)) else [activation] * max(hidden, 1)
    )
    if isinstance(activation, (list, tuple)) and len(each) != hidden:
        raise ValueError(f"activation must list {hidden} hidden layers, got {len(each)}")
    curves = [as_activation("activation", item) for item in each][:hidden]
    curves.append(as_activation("output_activation", output_activation))
    grid = (inputs,) if input_shape is None else convolution.first_grid(input_shape, sizes[1])
    if math.prod(grid) != inputs:
        raise ValueError(f"input_shape must hold the {inputs} inputs, got {input_shape}")
    layers = []
    for item in sizes[1:]:
        curve = None if isinstance(item, AvgPool) else curves.pop(0)
        if isinstance(item, (Conv, AvgPool)):
            layer, grid = convolution.slide(item, grid, curve)
        else:
            layer = Shape(checks.as_count("each of sizes", item), math.prod(grid) + 1, curve)
            grid = (layer.units,)
        layers.append(layer)
    given = () if input_shape is None else tuple(checks.as_items(input_shape))
    found = LaidOut(inputs, tuple(layers), given)
    found.arguments = tuple(sizes), given or None, tuple(each[:hidden]), output_activation
    return found


class _InWeights:
    """The network at one input, as a function of its weights."""

    def __init__(self, architecture: Architecture, x: Array) -> None:
        self._net, self._x = architecture.build(np.zeros(architecture.weights), None), x

    def _at(self, w: ArrayLike) -> tuple[Array, Array, Array]:
        self._net.w[:] = checks.as_vector("w", w, len(self._net.w))
        return _run(self._net, self._x)

    def __call__(self, w: ArrayLike) -> Array:
        return self._at(w)[0]

    def jacobian(self, w: ArrayLike) -> Array:
        return self._at(w)[2]


def _run(net: Network, x: Array) -> tuple[Array, Array, Array]:
    value, Omega, H = (part[0] for part in run_batch(net, x[None], wants_H=True))
    if not np.isfinite(value.sum() + H.sum() + Omega.sum()):
        raise ValueError(f"the network's output or slope is not finite at x = {x}")
    return value, Omega, H
