"""The Kalman Bayesian neural network of Wagner, Wu and Huber, layer by layer.

The backward pass is arranged to need no division by a unit's variance, which is zero for a dead
ReLU. It never forms H or Omega, so that its equivalence to the Kalman step can be tested.
"""

from statlin.backend import Matrix, Struct, Vector, call, kernel, stage
from statlin.kernels.basics.linalg import assign, fill
from statlin.kernels.basics.status import OK
from statlin.kernels.networks.layers import Layer
from statlin.kernels.networks.moments import Network
from statlin.kernels.networks.training import update_neuron


class Kbnn(Struct):
    """Fuses outputs `first` to `last` of y, after a forward pass."""

    network: Network
    y: Vector
    R: Vector
    first: int
    last: int
    g: Matrix  # for each layer's outputs: the change in mean, over the variance
    h: Matrix  # and the fall in variance, over its square
    X: Matrix
    means: Matrix
    variances: Matrix


@stage
def forward(run: Kbnn) -> int:
    net = run.network
    for k in range(len(run.X)):
        assign(net.layers[0].z[: run.X.shape[1]], 1.0, run.X[k])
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
        pull, curvature = g[i] * layer.slope[i], h[i] * layer.slope[i] ** 2
        for j in range(layer.fan_in - 1):
            g_in[j] += pull * layer.W[i, j]
            h_in[j] += curvature * layer.W[i, j] ** 2
        update_neuron(layer, i, pull, curvature)


@stage
def backward(run: Kbnn) -> int:
    layers, g, h = run.network.layers, run.g, run.h
    depth = len(layers)
    fill(g[depth], 0.0)
    fill(h[depth], 0.0)
    for i in range(run.first, run.last):
        h[depth, i] = 1 / (layers[depth - 1].out_var[i] + run.R[i])
        g[depth, i] = h[depth, i] * (run.y[i] - run.network.value[i])
    for k in range(depth - 1, -1, -1):
        _smooth_layer(layers[k], g[k + 1], h[k + 1], g[k], h[k])
    return OK
