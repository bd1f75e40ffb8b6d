"""The Bayesian neural network."""

import copy
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from statlin import checks, gaussian, rules
from statlin.backend import call
from statlin.checks import Array, Immutable
from statlin.gaussian import Gaussian
from statlin.kernels.network import Network
from statlin.models.architecture import Architecture, Shape, as_activation
from statlin.rules import Linearization, Moments, Rule


class BNN(Immutable):
    """A fully connected network with a Gaussian belief about its weights.

    sizes: inputs, the units of each hidden layer, and outputs.
    activation: "relu", "tanh", "sigmoid", "erf" (scaled to unit slope), "gelu", "identity", a
        SymPy expression in one symbol, or a list of those with one for each hidden layer.
    prior_var: one variance for every weight and for the draw of its mean. By default, with D a
        hidden layer's fan-in plus one and U the output layer's fan-in, hidden weights have 1/D,
        hidden biases 4/D, output weights 4/U and output biases 1.
    seed: for the prior mean, which is a random draw: a zero mean never breaks the symmetry.

    `weights` lists the first layer first, neuron by neuron, each bias last.
    """

    sizes: tuple[int, ...]
    weights: Gaussian
    _architecture: Architecture
    _rule: Rule
    _is_joint = False  # whether a joint filter learned the weights, counting their correlations

    def __init__(
        self,
        sizes: Sequence[int],
        *,
        activation: Any = "relu",
        output_activation: Any = None,
        prior_var: float | None = None,
        seed: Any = None,
    ) -> None:
        sizes = tuple(checks.as_count("each of sizes", size) for size in checks.as_items(sizes))
        if len(sizes) < 2:
            raise ValueError(f"sizes must give at least the inputs and the outputs, got {sizes}")
        hidden = len(sizes) - 2
        if isinstance(activation, (list, tuple)):
            if len(activation) != hidden:
                raise ValueError(
                    f"activation must list {hidden} hidden layers, got {len(activation)}"
                )
            curves = [as_activation("activation", item) for item in activation]
        else:
            curves = [as_activation("activation", activation)] * hidden
        curves.append(as_activation("output_activation", output_activation))
        layers = [Shape(sizes[k + 1], sizes[k] + 1, curve) for k, curve in enumerate(curves)]
        architecture = Architecture(sizes[0], tuple(layers))
        weights = _prior(layers, prior_var, np.random.default_rng(seed))
        self._set(sizes=sizes, weights=weights, _architecture=architecture, _rule=Moments())

    def with_weights(self, belief: Gaussian) -> "BNN":
        """The same network with another belief. One from a filter brings that filter's rule."""
        belief = gaussian.as_belief("belief", belief, self._architecture.weights)
        network = copy.copy(self)
        network._set(weights=belief, _rule=rules.learned_with(belief, self._rule))
        network._set(_is_joint=belief._parts.rule is not None)
        return network

    def predict(self, X: ArrayLike) -> Gaussian:
        """N beliefs about the outputs, for X of shape (N, inputs). They hold no sensor noise."""
        spread, omega_scale = rules.network_settings(self._rule)
        net = self._architecture.at(self.weights, spread, is_correlated=self._is_joint)
        return self._architecture.predict(net, self._architecture.as_inputs(X), omega_scale)

    def linearize(self, x: ArrayLike, at: Gaussian, *, rule: Rule | None = None) -> Linearization:
        """y ≈ H w + b + e for one input x, around the belief `at` about the weights w.

        Under `Moments` the activations within a layer are taken as independent, and the moments
        read only each neuron's own block of the covariance. A network from a joint filter keeps
        to that filter's moments, which count every correlation.
        """
        rule = self._rule if rule is None else rules.as_rule(rule)
        x = checks.as_vector("x", x, self.sizes[0])
        at = gaussian.as_belief("at", at, self._architecture.weights)
        if not isinstance(rules.compiled(rule), (rules.Taylor, Moments)):
            return rule.linearize(_InWeights(self._architecture, x), at)
        spread, omega_scale = rules.network_settings(rule)
        net = self._architecture.at(at, spread, is_correlated=self._is_joint)
        value = _run(net, x)
        return Linearization(net.H, value - net.H @ at.mean, omega_scale * net.omega)

    def __repr__(self) -> str:
        return f"BNN({list(self.sizes)}, {self._architecture.weights} weights)"


class _InWeights:
    """The network at one input, as a function of its weights."""

    def __init__(self, architecture: Architecture, x: Array) -> None:
        w, P = np.zeros(architecture.weights), np.zeros((0, 0))
        self._net, self._x = architecture.build(w, P, is_correlated=False, has_spread=False), x

    def __call__(self, w: ArrayLike) -> Array:
        self._net.w[:] = checks.as_vector("w", w, len(self._net.w))
        return _run(self._net, self._x)

    def jacobian(self, w: ArrayLike) -> Array:
        self(w)
        return self._net.H.copy()


def _run(net: Network, x: Array) -> Array:
    net.layers[0].z[:-1] = x
    call(net.forward, net)
    call(net.backward, net)
    value = net.layers[-1].out[:-1].copy()
    if not np.isfinite(value.sum() + net.H.sum() + net.omega.sum()):
        raise ValueError(f"the network's output or slope is not finite at x = {x}")
    return value


def _prior(layers: list[Shape], prior_var: float | None, rng: np.random.Generator) -> Gaussian:
    variances, draws = [], []
    for layer in layers:
        D, U = layer.fan_in, layer.fan_in - 1
        is_output = layer is layers[-1]
        variances.append(
            np.tile([4 / U] * U + [1] if is_output else [1 / D] * U + [4 / D], layer.units)
        )
        draws.append(np.tile([1 / U] * U + [0], layer.units) if is_output else variances[-1])
    variance, draw = np.concatenate(variances), np.concatenate(draws)
    if prior_var is not None:
        variance = draw = np.full(len(variance), checks.as_number("prior_var", prior_var, least=0))
    return Gaussian(np.sqrt(draw) * rng.standard_normal(len(draw)), variance)
