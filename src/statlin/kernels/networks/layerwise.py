"""The Kalman Bayesian neural network of Wagner, Wu and Huber, layer by layer.

The backward pass is arranged to need no division by a unit's variance, which is zero for a dead
ReLU. It never forms H or Omega, so that its equivalence to the Kalman step can be tested.
"""

from statlin.backend import OPTIONAL, Matrix, Struct, Vector, call, kernel, stage
from statlin.kernels.basics.linalg import assign, fill
from statlin.kernels.basics.status import OK
from statlin.kernels.networks.conditioning import update_neuron
from statlin.kernels.networks.layers import Layer
from statlin.kernels.networks.moments import Network


class LayerwiseRun(Struct):
    """Fuses outputs `first` to `last` of y, after a forward pass."""

    network: Network
    y: Vector = OPTIONAL  # y and R are set for each call of `backward`
    R: Vector = OPTIONAL
    first: int
    last: int
    g: Matrix  # for each layer's outputs: the change in mean, over the variance
    h: Matrix  # and the fall in variance, over its square
    X: Matrix = OPTIONAL  # and these for each call of `forward`
    means: Matrix = OPTIONAL
    variances: Matrix = OPTIONAL


@stage
def forward(run: LayerwiseRun) -> int:
    net = run.network
    for k in range(len(run.X)):
        assign(net.inputs, 1.0, run.X[k])
        call(net.forward, net)
        assign(run.means[k], 1.0, net.value)
        assign(run.variances[k], 1.0, net.layers[len(net.layers) - 1].out_var)
    return OK


@kernel
def _smooth_layer(layer: Layer, g: Vector, h: Vector, g_in: Vector, h_in: Vector) -> None:
    """Through the activation, then to the inputs (by W as it was), then to the weights."""
    fill(g_in, 0.0)
    fill(h_in, 0.0)
    for i in range(len(layer.W)):
        pull = g[i] * layer.slope[i]
        curvature = h[i] * layer.slope[i] ** 2
        for j in range(min(layer.fan_in, len(layer.z) - 1)):  # all but a bias
            g_in[j] += pull * layer.W[i, j]
            h_in[j] += curvature * layer.W[i, j] ** 2
        update_neuron(layer, i, pull, curvature)


@stage
def backward(run: LayerwiseRun) -> int:
    layers = run.network.layers
    g = run.g
    h = run.h
    depth = len(layers)
    fill(g[depth], 0.0)
    fill(h[depth], 0.0)
    for i in range(run.first, run.last):
        h[depth, i] = 1 / (layers[depth - 1].out_var[i] + run.R[i])
        g[depth, i] = h[depth, i] * (run.y[i] - run.network.value[i])
    for k in range(depth - 1, -1, -1):
        _smooth_layer(layers[k], g[k + 1], h[k + 1], g[k], h[k])
    return OK
