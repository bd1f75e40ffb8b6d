"""Turns an architecture into the kernels' structs."""

from typing import NamedTuple

import numpy as np

from statlin.engine.system import Scope
from statlin.kernels import maps
from statlin.kernels.maps.callbacks import Callbacks
from statlin.kernels.networks import activations, layers, moments
from statlin.kernels.networks.layers import Layer
from statlin.kernels.networks.moments import Network
from statlin.models.functions import Formulas
from statlin.models.names import ModelNames
from statlin.models.networks.architecture import Architecture, LayerShape
from statlin.models.networks.covariances import Dense, WeightCovariance
from statlin.support import checks
from statlin.support.checks import Array


class _Port(NamedTuple):
    """The arrays that one layer writes and the next reads."""

    z: Array  # ends in a constant 1
    variance: Array
    J: Array  # the network's slope in z
    Czz: Array  # these two have no rows unless the moments are correlated
    Czw: Array


def build(
    architecture: Architecture,
    w: Array,
    covariance: WeightCovariance | None,
    *,
    is_correlated: bool = False,
    wants_H: bool = True,
) -> Network:
    """A network on these arrays, which it shares. With no covariance it runs only at the mean.

    is_correlated: whether the moments count every correlation, which only a dense form has.
    wants_H: whether the slopes in the weights and the inputs are needed.
    """
    outputs = architecture.outputs
    weights = architecture.weights
    is_dense = isinstance(covariance, Dense)
    is_correlated = is_correlated and is_dense
    has_H = wants_H or is_dense
    _check_size(architecture, has_H, is_correlated)

    sizes = [architecture.inputs, *(shape.units for shape in architecture.layers)]
    ports = [_port(architecture, size, is_correlated) for size in sizes]
    if not wants_H:
        ports[0] = ports[0]._replace(J=ports[0].J[:0])
    widest = max(max(shape.neurons, shape.fan_in) for shape in architecture.layers)
    net = Network(
        forward=(moments.correlated if is_correlated else moments.independent).address,
        plain=moments.independent.address,
        backward=moments.backward.address,
        inputs=ports[0].z[:-1],
        input_cov=ports[0].Czz,
        cross_cov=ports[0].Czw,
        w=w,
        value=ports[-1].z[:-1],
        H=np.zeros((outputs, weights if has_H else 0)),
        J=ports[0].J,
        omega=np.zeros((outputs, outputs)),
        S=np.zeros((outputs, outputs)),
        work=np.zeros((outputs, weights if is_dense else widest)),
    )
    if isinstance(covariance, Dense):
        net.P = covariance.P

    built = []
    start = 0
    for k, shape in enumerate(architecture.layers):
        layer = _layer(net, shape, start, ports[k], ports[k + 1])
        if is_correlated:
            layer.traces = np.zeros((shape.units, shape.units))
        elif covariance is None:
            layer.traces = np.zeros((0, shape.units))
        else:
            layer.traces = np.zeros((1, shape.units))
            if shape.weights:
                covariance.attach(layer, k)
        built.append(layer)
        start += shape.weights
    net.layers = built
    return net


def add_output_cov(net: Network, covariance: WeightCovariance) -> None:
    """Let the network find H P Hᵀ. This stands apart so that other uses compile less."""
    net.output_cov = covariance.output_cov.address
    for layer, part in zip(net.layers, covariance.parts, strict=False):
        if layer.W.size:
            layer.add_output_cov = part.add_output_cov.address


def _check_size(architecture: Architecture, has_H: bool, is_correlated: bool) -> None:
    inputs = architecture.inputs
    outputs = architecture.outputs
    units = sum(layer.units for layer in architecture.layers)
    numbers = outputs * (inputs + units + 2 * outputs) + 5 * units
    if has_H:
        numbers += outputs * architecture.weights
    if is_correlated:
        numbers += (inputs + units) * architecture.weights
    checks.check_size("the network's working arrays", numbers, "use fewer outputs or units")


def _port(architecture: Architecture, size: int, is_correlated: bool) -> _Port:
    rows = size + 1 if is_correlated else 0
    return _Port(
        z=np.append(np.zeros(size), 1.0),
        variance=np.zeros(size + 1),
        J=np.zeros((architecture.outputs, size + 1)),
        Czz=np.zeros((rows, rows)),
        Czw=np.zeros((rows, architecture.weights)),
    )


def _layer(net: Network, shape: LayerShape, start: int, before: _Port, after: _Port) -> Layer:
    where = slice(start, start + shape.weights)
    if net.H.size:
        H = net.H[:, where]
    else:  # a filter's share of H P Hᵀ still needs its slope
        H = np.zeros((len(net.value) if shape.slides else 0, shape.weights))
    layer = Layer(
        start=start,
        fan_in=shape.fan_in,
        bypass=shape.bypass,
        W=net.w[where].reshape(shape.neurons, shape.fan_in),
        z=before.z,
        z_var=before.variance,
        Czz=before.Czz,
        Czw=before.Czw,
        J_in=before.J,
        own=np.zeros(shape.neurons),
        trace=np.zeros(shape.neurons),
        a=np.zeros(shape.units),
        a_var=np.zeros(shape.units),
        slope=np.zeros(shape.units),
        out=after.z,
        out_var=after.variance,
        Caa=after.Czz,
        Caw=after.Czw,
        J=after.J[:, : shape.units],
        H=H,
        S=net.S,
        work=net.work,
    )
    _connect(layer, shape)
    _activate(layer, shape)
    return layer


def _connect(layer: Layer, shape: LayerShape) -> None:
    if shape.patches is None:
        layer.forward = layers.connect.address
        layer.backward = layers.connect_back.address
        layer.seen = layer.z[: shape.fan_in]
        layer.seen_var = layer.z_var[: shape.fan_in]
        layer.Caz = np.zeros((shape.units, len(layer.Czz)))
        return
    if shape.neurons:
        layer.forward = layers.convolve.address
        layer.backward = layers.convolve_back.address
    else:
        layer.forward = layers.pool.address
        layer.backward = layers.pool_back.address
    layer.patches = shape.patches.ravel()
    layer.seen, layer.seen_var = np.zeros((2, shape.patches.shape[1]))
    layer.Caz = np.zeros((len(layer.J_in), shape.fan_in))


def _activate(layer: Layer, shape: LayerShape) -> None:
    if shape.activation is None:
        return
    if isinstance(shape.activation, Formulas):
        from statlin.models.networks import curves  # which loads SymPy

        names = ModelNames(tuple(shape.activation.symbols), (), (), {})
        scope = Scope(maps.Given(u=np.zeros(0)), Callbacks(), np.zeros((0, 0)))
        layer.formula = shape.activation.build("activation", names, 1, scope)
        layer.kinks = np.array(curves.kinks(shape.activation.expressions[0]))
        layer.activate = activations.by_quadrature.address
    elif shape.is_coupled:
        activate, couple = activations.COUPLED[shape.activation]
        layer.activate = activate.address
        layer.couple = couple.address
    else:
        layer.activate = activations.BY_NAME[shape.activation].address
    layer.curved = shape.units - shape.passed
