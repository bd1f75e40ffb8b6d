"""The shape of a network, and its struct for the kernels."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from statlin import gaussian
from statlin.engine.system import Scope
from statlin.gaussian import Block, Gaussian, Parts
from statlin.kernels import maps
from statlin.kernels.maps.callbacks import Callbacks
from statlin.kernels.networks import activations, layers, moments
from statlin.kernels.networks.layers import Layer
from statlin.models.functions import Formulas, Names
from statlin.rules import Rule, network_settings
from statlin.support import checks
from statlin.support.checks import Array
from statlin.support.pieces import pieces

Activation = str | Formulas | None
BRIEF_WORK = 10**8  # rows × outputs × weights², which no network takes long over


def as_activation(name: str, value: Any) -> Activation:
    if value is None or (isinstance(value, str) and value == "identity"):
        return None
    if isinstance(value, str) and value == "logistic":  # scikit-learn's name
        return "sigmoid"
    if isinstance(value, str) and value in activations.BY_NAME:
        return value
    if len(getattr(value, "free_symbols", ())) == 1:
        return Formulas(name, [value])
    names = [*activations.BY_NAME, "logistic", "identity"]
    raise ValueError(
        f"{name} must be one of {checks.listed(names)} or a SymPy "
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

    @property
    def is_linear(self) -> bool:
        """Whether the outputs are linear in the weights, so that no linearization goes stale."""
        weighted = [layer for layer in self.layers if layer.neurons]
        return len(weighted) == 1 and weighted[0].activation is None

    def by_layer(self, vector: Array) -> list[Array]:
        """Views of a vector over the weights, each as (neurons, fan_in)."""
        parts = np.split(vector, np.cumsum([s.neurons * s.fan_in for s in self.layers])[:-1])
        return [p.reshape(s.neurons, s.fan_in) for p, s in zip(parts, self.layers, strict=True)]

    def build(
        self, w: Array, P: Covariance | None, *, is_correlated: bool = False, wants_H: bool = True
    ) -> moments.Network:
        """A network on these arrays, which it shares. Without P it is only ever run at the mean."""
        outputs, is_dense = self.outputs, isinstance(P, np.ndarray)
        self._check_size(is_dense, is_correlated, wants_H)
        is_correlated, forward = is_correlated and is_dense, moments.independent.address
        net = moments.Network(w=w, plain=forward, backward=moments.backward.address)
        net.forward = moments.correlated.address if is_correlated else forward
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

    def _check_size(self, is_dense: bool, is_correlated: bool, wants_H: bool) -> None:
        units = sum(layer.units for layer in self.layers)
        numbers = self.outputs * (self.inputs + units + 2 * self.outputs) + 5 * units
        if wants_H or is_dense:
            numbers += self.outputs * self.weights
        if is_correlated and is_dense:
            numbers += (self.inputs + units) * self.weights
        checks.check_size("the network's working arrays", numbers, "use fewer outputs or units")

    def _port(self, size: int, with_covariances: bool) -> tuple[Array, ...]:
        """Between two layers: z with its 1, its variance, the slope in it, Czz and Czw."""
        rows = (size + 1) * with_covariances
        z, J = np.append(np.zeros(size), 1.0), np.zeros((self.outputs, size + 1))
        return z, np.zeros(size + 1), J, np.zeros((rows, rows)), np.zeros((rows, self.weights))

    def neuron_blocks(self, belief: Gaussian) -> list[Block]:
        """A copy of each neuron's own block of the covariance."""
        numbers = sum(layer.neurons * layer.fan_in**2 for layer in self.layers)
        checks.check_size("the neurons' covariances", numbers, "use narrower layers")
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
            numbers = sum(s.neurons * s.fan_in**2 for s in self.layers if s.patches is not None)
            checks.check_size("the filters' covariances", numbers, "use smaller kernels")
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
    ) -> moments.Network:
        """A network on a fixed belief."""
        P = self.covariance(weights)
        P = np.ascontiguousarray(gaussian.finite_cov(weights)) if is_correlated else P
        w = np.ascontiguousarray(weights.mean)
        net = self.build(w, P, is_correlated=is_correlated, wants_H=wants_H)
        net.spread, net.omega_scale = network_settings(rule)
        return net

    def as_inputs(self, X: Any) -> Array:
        """X as (N, inputs). An X in the shape of one input is one sample."""
        array = checks.as_array("X", X, finite=False)
        shape = array.shape
        if self.inputs > 1 and shape in ((self.inputs,), self.input_shape):
            array = array.reshape(1, -1)
        elif (
            len(shape) > 2 and math.prod(shape[1:]) == self.inputs and shape[1:] == self.input_shape
        ):
            array = array.reshape(-1, self.inputs)
        return checks.as_rows("X", np.atleast_1d(array), self.inputs)


def brief_pieces(net: moments.Network, rows: int) -> Iterator[slice]:
    """The rows, cut up so that Ctrl-C is heard while this network works through them."""
    work = len(net.value) * len(net.w) ** 2
    return pieces(rows, first=min(1 + BRIEF_WORK // work, 64))


def check_prediction_size(rows: int, outputs: int) -> None:
    what = f"the covariances of {rows} rows of {outputs} outputs"
    checks.check_size(what, 3 * rows * outputs**2, "predict fewer rows at a time")


def run_forward(net: moments.Network, X: Array) -> Array:
    """The mean for each row of X."""
    means = np.empty((len(X), len(net.value)))
    for rows in brief_pieces(net, len(X)):
        if code := moments.run_forward(moments.Batch(network=net, X=X[rows], means=means[rows])):
            vars(net)["callbacks"].reraise(code)
    return means


def run_batch(net: moments.Network, X: Array, *, wants_H: bool) -> tuple[Array, Array, Array]:
    """For each row of X: the mean, Omega, and either H or H P Hᵀ."""
    outputs, weights = net.H.shape
    width = weights if wants_H else outputs
    means = np.zeros((len(X), outputs))
    omegas = np.zeros((len(X), outputs, outputs))
    last = np.empty((len(X), outputs, width))
    for rows in brief_pieces(net, len(X)):
        batch = moments.Batch(network=net, X=X[rows], means=means[rows])
        batch.omegas = omegas[rows].reshape(-1, outputs)
        if wants_H:
            batch.Hs = last[rows].reshape(-1, width)
        else:
            batch.covs = last[rows].reshape(-1, width)
            net.output_cov = moments.output_cov.address
        if code := moments.run_batch(batch):  # only a rule written in Python can fail
            vars(net)["callbacks"].reraise(code)
    return means, omegas, last


def predict(net: moments.Network, X: Array) -> Gaussian:
    check_prediction_size(len(X), len(net.value))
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
