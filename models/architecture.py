"""The shape of a network, and its struct for the kernels."""

from typing import Any, NamedTuple

import numpy as np

from statlin import checks, gaussian
from statlin.checks import Array
from statlin.engine.system import Scope
from statlin.gaussian import Gaussian, Parts
from statlin.kernels import activations, maps, network
from statlin.kernels.activations import Layer
from statlin.kernels.callbacks import Callbacks
from statlin.models.writings import Formulas, Names

Activation = str | Formulas | None


def as_activation(name: str, value: Any) -> Activation:
    if value is None or (isinstance(value, str) and value == "identity"):
        return None
    if isinstance(value, str) and value in activations.BY_NAME:
        return value
    if len(getattr(value, "free_symbols", ())) == 1:
        return Formulas(name, [value])
    raise ValueError(
        f"{name} must be one of {checks.listed([*activations.BY_NAME, 'identity'])} or a SymPy "
        f"expression in one symbol, got {checks.brief(value)}"
    )


class Shape(NamedTuple):
    """One layer; see `Layer`."""

    units: int
    fan_in: int
    activation: Activation
    passed: int = 0  # trailing units that skip the activation
    bypass: bool = False


class Architecture(NamedTuple):
    inputs: int
    layers: tuple[Shape, ...]

    @property
    def outputs(self) -> int:
        return self.layers[-1].units

    @property
    def weights(self) -> int:
        return sum(layer.units * layer.fan_in for layer in self.layers)

    def build(
        self, w: Array, P: Array, *, is_correlated: bool, has_spread: bool
    ) -> network.Network:
        """A network on these weights, which it shares. Without spread it skips Omega."""
        net = network.Network(backward=network.backward.address, w=w, P=P)
        forward = network.correlated if is_correlated else network.independent
        net.forward = (forward if has_spread else network.at_mean).address
        net.H, net.omega = np.zeros((self.outputs, self.weights)), np.zeros((self.outputs,) * 2)
        ports = [self._port(size, is_correlated and has_spread) for size in self._sizes()]
        layers, start = [], 0
        for shape, before, after in zip(self.layers, ports, ports[1:], strict=False):
            layer, units = _layer(shape, start), shape.units
            layer.z, layer.z_var, layer.J_in, layer.Czz, layer.Czw = before
            layer.out, layer.out_var, layer.J, layer.Caa, layer.Caw = after
            layer.J = layer.J[:, :units]
            layer.traces = np.zeros(((units if is_correlated else 1) * has_spread, units))
            layer.Caz = np.zeros((units, len(layer.Czz)))
            layers.append(layer)
            start += units * shape.fan_in
        net.layers = layers
        return net

    def neuron_blocks(self, P: Array) -> Array:
        """P without the covariances between neurons."""
        fan_ins = [layer.fan_in for layer in self.layers for _ in range(layer.units)]
        neuron = np.repeat(np.arange(len(fan_ins)), fan_ins)
        return np.where(neuron[:, None] == neuron, P, 0.0)

    def _sizes(self) -> list[int]:
        return [self.inputs, *(layer.units for layer in self.layers)]

    def _port(self, size: int, with_covariances: bool) -> tuple[Array, ...]:
        """Between two layers: z with its 1, its variance, the slope in it, Czz and Czw."""
        rows = (size + 1) * with_covariances
        z, J = np.append(np.zeros(size), 1.0), np.zeros((self.outputs, size + 1))
        return z, np.zeros(size + 1), J, np.zeros((rows, rows)), np.zeros((rows, self.weights))

    def at(self, weights: Gaussian, spread: float, *, is_correlated: bool) -> network.Network:
        """A network on a fixed belief."""
        if not np.isfinite(weights.std).all():
            raise ValueError("a network's weights must have finite variances")
        variances = weights._parts.variances
        is_diagonal = variances is not None and not is_correlated
        P = np.atleast_2d(np.asarray(variances)) if is_diagonal else gaussian.finite_cov(weights)
        arrays = np.ascontiguousarray(weights.mean), np.ascontiguousarray(P)
        net = self.build(*arrays, is_correlated=is_correlated, has_spread=spread > 0)
        net.spread = spread
        return net

    def predict(self, net: network.Network, X: Array, omega_scale: float) -> Gaussian:
        means, covs = (
            np.zeros((len(X), self.outputs)),
            np.zeros((len(X), self.outputs, self.outputs)),
        )
        batch = network.Batch(network=net, omega_scale=omega_scale, X=X, means=means)
        batch.covs, batch.HP = covs.reshape(-1, self.outputs), np.zeros(self.weights)
        network.predict(batch)
        bad = ~np.isfinite(means + covs.sum(axis=2))
        checks.refuse_where("the network's output", bad, means, "must be finite, with its variance")
        return gaussian.assemble(Parts(means, cov=covs))

    def as_inputs(self, X: Any) -> Array:
        """X as (N, inputs). For a network with several inputs, a 1-D X is one sample."""
        is_one_sample = self.inputs > 1 and np.shape(X) == (self.inputs,)
        return checks.as_rows(
            "X", np.atleast_2d(X) if is_one_sample else np.atleast_1d(X), self.inputs
        )


def _layer(shape: Shape, start: int) -> Layer:
    layer = Layer(start=start, fan_in=shape.fan_in, bypass=shape.bypass)
    layer.a, layer.a_var, layer.slope = np.zeros((3, shape.units))
    if isinstance(shape.activation, Formulas):
        names = Names(tuple(shape.activation.symbols), (), (), {})
        scope = Scope(maps.Given(), Callbacks(), np.zeros((0, 0)))
        layer.formula = shape.activation.build("activation", names, 1, scope)
        layer.activate = activations.by_quadrature.address
    elif shape.activation:
        layer.activate = activations.BY_NAME[shape.activation].address
    layer.curved = shape.units - shape.passed if shape.activation else 0
    return layer
