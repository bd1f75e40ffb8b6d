"""The shape of a network, and its struct for the kernels."""

import math
from typing import Any, NamedTuple

import numpy as np

from statlin import checks, gaussian
from statlin.checks import Array
from statlin.engine.system import Scope
from statlin.gaussian import Block, Gaussian, Parts
from statlin.kernels import activations, layers, maps, network
from statlin.kernels.callbacks import Callbacks
from statlin.kernels.layers import Layer
from statlin.models.writings import Formulas, Names
from statlin.rules import Rule, network_settings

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
    """One layer; see `Layer`. Pooling has no neurons."""

    neurons: int
    fan_in: int
    activation: Activation
    passed: int = 0  # trailing units that skip the activation
    bypass: bool = False
    patches: Any = None  # (positions, entries of z) for convolution and pooling

    @property
    def units(self) -> int:
        return self.neurons if self.patches is None else max(self.neurons, 1) * len(self.patches)


Covariance = Array | list[Block | Array]
"""Dense; or by layer, as a `Block` or as variances in the shape of its weights."""


class Architecture(NamedTuple):
    inputs: int
    layers: tuple[Shape, ...]
    input_shape: tuple[int, ...] = ()

    @property
    def outputs(self) -> int:
        return self.layers[-1].units

    @property
    def weights(self) -> int:
        return sum(layer.neurons * layer.fan_in for layer in self.layers)

    @property
    def is_plain(self) -> bool:
        return all(layer.patches is None for layer in self.layers)

    def by_layer(self, vector: Array) -> list[Array]:
        """Views of a vector over the weights, each as (neurons, fan_in)."""
        parts = np.split(vector, np.cumsum([s.neurons * s.fan_in for s in self.layers])[:-1])
        return [p.reshape(s.neurons, s.fan_in) for p, s in zip(parts, self.layers, strict=True)]

    def build(
        self, w: Array, P: Covariance | None, *, is_correlated: bool = False, wants_H: bool = True
    ) -> network.Network:
        """A network on these arrays, which it shares. Without P it is only ever run at the mean."""
        outputs, is_dense = self.outputs, isinstance(P, np.ndarray)
        is_correlated, forward = is_correlated and is_dense, network.independent.address
        net = network.Network(w=w, plain=forward, backward=network.backward.address)
        net.forward = network.correlated.address if is_correlated else forward
        net.H = np.zeros((outputs, self.weights * (wants_H or is_dense)))
        net.omega, net.S = np.zeros((2, outputs, outputs))
        widest = max(max(shape.neurons, shape.fan_in) for shape in self.layers)
        net.work = np.zeros((outputs, self.weights if is_dense else widest))
        if isinstance(P, np.ndarray):
            net.P = P
        ports = [
            self._port(s, is_correlated) for s in (self.inputs, *(s.units for s in self.layers))
        ]
        built, start = [], 0
        for k, (shape, W) in enumerate(zip(self.layers, self.by_layer(w), strict=True)):
            layer = Layer(start=start, fan_in=shape.fan_in, bypass=shape.bypass, W=W)
            layer.z, layer.z_var, J_in, layer.Czz, layer.Czw = ports[k]
            layer.out, layer.out_var, J, layer.Caa, layer.Caw = ports[k + 1]
            layer.J, layer.J_in = J[:, : shape.units], J_in[: outputs * bool(k or wants_H)]
            layer.traces = np.zeros(
                (shape.units if is_correlated else int(P is not None), shape.units)
            )
            where = slice(start, start := start + W.size)
            needs_H = net.H.size or shape.patches is not None
            layer.H = net.H[:, where] if net.H.size else np.zeros((outputs * needs_H, W.size))
            _connect(layer, shape)
            _activate(layer, shape)
            if P is not None and not is_correlated and W.size:
                _give_covariance(layer, P[where, where] if isinstance(P, np.ndarray) else P[k])
            built.append(layer)
        net.layers, net.value = built, built[-1].out[:outputs]
        return net

    def _port(self, size: int, with_covariances: bool) -> tuple[Array, ...]:
        """Between two layers: z with its 1, its variance, the slope in it, Czz and Czw."""
        rows = (size + 1) * with_covariances
        z, J = np.append(np.zeros(size), 1.0), np.zeros((self.outputs, size + 1))
        return z, np.zeros(size + 1), J, np.zeros((rows, rows)), np.zeros((rows, self.weights))

    def neuron_blocks(self, belief: Gaussian) -> list[Block]:
        """A copy of each neuron's own block of the covariance."""
        held, blocks, start = self.covariance(belief), [], 0
        for k, shape in enumerate(self.layers):
            entries = start + np.arange(shape.neurons * shape.fan_in).reshape(
                shape.neurons, shape.fan_in
            )
            start += entries.size
            if isinstance(held, np.ndarray):
                blocks.append(Block(held[entries[:, :, None], entries[:, None, :]]))
            elif isinstance(part := held[k], np.ndarray):
                blocks.append(Block(part[:, :, None] * np.eye(shape.fan_in)))
            else:
                blocks.append(
                    Block(
                        part.C.copy() if part.B is None else np.diag(part.B)[:, None, None] * part.C
                    )
                )
        return blocks

    def covariance(self, belief: Gaussian) -> Covariance:
        """The belief's covariance, in the form in which it is held if the layers can take that."""
        if not np.isfinite(belief.std).all():
            raise ValueError("a network's weights must have finite variances")
        parts = belief._parts
        if parts.variances is not None:
            pairs = zip(self.by_layer(parts.variances), self.layers, strict=True)
            return [
                v if s.patches is None else Block(v[:, :, None] * np.eye(s.fan_in))
                for v, s in pairs
            ]
        sizes = [(s.neurons * s.fan_in, s.fan_in) for s in self.layers]
        if parts.blocks and sizes == [(len(b.variances()), b.C.shape[-1]) for b in parts.blocks]:
            return list(parts.blocks)
        return np.ascontiguousarray(gaussian.finite_cov(belief))

    def at(
        self, weights: Gaussian, rule: Rule, *, is_correlated: bool, wants_H: bool = False
    ) -> network.Network:
        """A network on a fixed belief."""
        P = self.covariance(weights)
        P = np.ascontiguousarray(gaussian.finite_cov(weights)) if is_correlated else P
        w = np.ascontiguousarray(weights.mean)
        net = self.build(w, P, is_correlated=is_correlated, wants_H=wants_H)
        net.spread, net.omega_scale = network_settings(rule)
        return net

    def as_inputs(self, X: Any) -> Array:
        """X as (N, inputs). An X in the shape of one input is one sample."""
        shape, array = np.shape(X), checks.as_array("X", X, finite=False)
        if self.inputs > 1 and shape in ((self.inputs,), self.input_shape):
            array = array.reshape(1, -1)
        elif (
            len(shape) > 2 and math.prod(shape[1:]) == self.inputs and shape[1:] == self.input_shape
        ):
            array = array.reshape(-1, self.inputs)
        return checks.as_rows("X", np.atleast_1d(array), self.inputs)


def run_batch(net: network.Network, X: Array, *, wants_H: bool) -> tuple[Array, Array, Array]:
    """For each row of X: the mean, Omega, and either H or H P Hᵀ."""
    (outputs, weights), rows = net.H.shape, len(X)
    means, omegas = np.zeros((rows, outputs)), np.zeros((rows * outputs, outputs))
    last = np.empty((rows * outputs, weights if wants_H else outputs))
    batch = network.Batch(network=net, X=X, means=means, omegas=omegas)
    if wants_H:
        batch.Hs = last
    else:
        batch.covs, net.output_cov = last, network.output_cov.address
    if code := network.run_batch(batch):  # only a rule written in Python can fail
        vars(net)["callbacks"].reraise(code)
    return means, omegas.reshape(rows, outputs, outputs), last.reshape(rows, outputs, last.shape[1])


def predict(net: network.Network, X: Array) -> Gaussian:
    means, omegas, covs = run_batch(net, X, wants_H=False)
    bad = ~np.isfinite(means + (covs + omegas).sum(axis=2))
    checks.refuse_where("the network's output", bad, means, "must be finite, with its variance")
    return gaussian.assemble(Parts(means, cov=covs + omegas))


def _connect(layer: Layer, shape: Shape) -> None:
    layer.a, layer.a_var, layer.slope = np.zeros((3, shape.units))
    layer.own, layer.trace = np.zeros((2, shape.neurons))
    if shape.patches is None:
        stages = layers.connect, layers.connect_back
        layer.seen, layer.seen_var = layer.z[: shape.fan_in], layer.z_var[: shape.fan_in]
        layer.Caz = np.zeros((shape.units, len(layer.Czz)))
    else:
        stages = (
            (layers.convolve, layers.convolve_back)
            if shape.neurons
            else (layers.pool, layers.pool_back)
        )
        layer.patches = shape.patches.ravel()
        layer.seen, layer.seen_var = np.zeros((2, shape.patches.shape[1]))
        layer.Caz = np.zeros((len(layer.J_in), shape.fan_in))
    layer.forward, layer.backward = (stage.address for stage in stages)


def _activate(layer: Layer, shape: Shape) -> None:
    if isinstance(shape.activation, Formulas):
        names = Names(tuple(shape.activation.symbols), (), (), {})
        scope = Scope(maps.Given(), Callbacks(), np.zeros((0, 0)))
        layer.formula = shape.activation.build("activation", names, 1, scope)
        layer.activate = activations.by_quadrature.address
    elif shape.activation:
        layer.activate = activations.BY_NAME[shape.activation].address
    layer.curved = shape.units - shape.passed if shape.activation else 0


def _give_covariance(layer: Layer, part: Block | Array) -> None:
    """An array is either variances in the shape of W, or the layer's square of a dense P."""
    layer.Cz, stage = np.zeros(layer.W.shape), layers.of_blocks
    if isinstance(part, np.ndarray):
        layer.C, layer.block_step = part, layer.fan_in
        stage = layers.of_blocks if len(part) == layer.W.size else layers.of_variances
    elif part.B is None:
        layer.C = part.C.reshape(-1, layer.fan_in)
    else:
        layer.C, layer.B, layer.Cz, stage = part.C, part.B, layer.Cz[:1], layers.of_kronecker
    layer.variance = stage.address
