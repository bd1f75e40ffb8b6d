"""The Kalman step on a network's weights, in each form of their covariance."""

import math

from statlin.backend import OPTIONAL, Address, Fixed, Matrix, Struct, Vector, call, kernel, stage
from statlin.kernels.basics.linalg import add, assign, clear, dot
from statlin.kernels.basics.products import multiply
from statlin.kernels.basics.status import OK
from statlin.kernels.kalman.dense import downdate
from statlin.kernels.networks.layers import Layer, add_product, block, filter_slope
from statlin.kernels.networks.likelihoods import Site, soften
from statlin.kernels.networks.moments import Network

FAST_GROWTH = 1.1  # of a Kronecker factor in one step, beyond which it is checked


class LayerStep(Struct):
    """One layer's share of the step, in a form that has no covariance between layers."""

    condition: Address
    add_drift: Address  # zero in a form that cannot drift
    layer: Layer
    site: Site
    in_precision: Fixed  # whether the form keeps blocks of the precision, not of P
    drift: float
    prior: Vector  # the variances of this layer's weights
    W: Matrix
    small: Matrix


class Learner(Struct):
    """A network with the site that updates it. Their mean, S and Omega are the same arrays."""

    network: Network
    site: Site
    condition: Address
    steps: list[LayerStep] = OPTIONAL  # for `condition_layers`: one for each layer with weights
    W: Matrix
    small: Matrix
    drift: float  # each sample adds drift·prior to the variances
    prior: Vector


@kernel
def _condition_block(site: Site, m: Vector, P: Matrix, HP: Matrix, W: Matrix) -> None:
    """m += P Hᵀ g,  P −= P Hᵀ Dᵀ D H P."""
    for p in range(len(HP)):
        add(m, site.g[p], HP[p])
    multiply(W, site.D, HP)
    downdate(P, W)


@stage
def condition_dense(learner: Learner) -> int:
    net = learner.network
    _condition_block(learner.site, net.w, net.P, net.work, learner.W)
    if learner.drift:
        for j in range(len(net.w)):
            net.P[j, j] += learner.drift * learner.prior[j]
    return OK


@kernel
def _unit_terms(step: LayerStep, layer: Layer, i: int) -> tuple[float, float]:
    """The pull on pre-activation i, and the curvature there."""
    site = step.site
    J = layer.J
    pull = 0.0
    curvature = 0.0
    root = site.root if step.in_precision else site.D
    for p in range(len(J)):
        pull += site.g[p] * J[p, i]
        reach = 0.0
        for q in range(len(J)):
            reach += root[p, q] * J[q, i]
        curvature += reach * reach
    return pull, curvature


@kernel
def update_neuron(layer: Layer, i: int, pull: float, curvature: float) -> None:
    """With u = Cᵢ z:  wᵢ += pull·u,  Cᵢ −= curvature·u uᵀ."""
    u = layer.Cz[i : i + 1]
    add(layer.W[i], pull, u[0])
    assign(u[0], math.sqrt(curvature), u[0])
    downdate(block(layer, i), u)


@stage
def condition_neurons(step: LayerStep) -> int:
    layer = step.layer
    for i in range(len(layer.W) - 1, -1, -1):
        pull, curvature = _unit_terms(step, layer, i)
        if step.in_precision:
            curvature /= 1 + curvature * layer.own[i]
        update_neuron(layer, i, pull, curvature)
    return OK


@stage
def condition_variances(step: LayerStep) -> int:
    layer = step.layer
    for i in range(len(layer.W)):
        pull, curvature = _unit_terms(step, layer, i)
        C = layer.C[i]
        u = layer.Cz[i]
        add(layer.W[i], pull, u)
        if curvature == 0.0:
            continue
        for j in range(len(C)):
            share = curvature * u[j] * layer.seen[j]
            C[j] = C[j] / (1 + share) if step.in_precision else C[j] * max(1 - share, 0.0)
    return OK


@kernel
def _room_to_grow(step: LayerStep, layer: Layer) -> float:
    """The factor that would take the layer's total variance to twice the prior's.

    To stay a Kronecker product, a step raises the variances that it says nothing about. After a
    very precise sample that makes the next step raise them more, without end.
    """
    prior = 0.0
    of_neurons = 0.0
    of_inputs = 0.0
    for j in range(len(layer.W) * layer.fan_in):
        prior += step.prior[j]
    for i in range(len(layer.B)):
        of_neurons += layer.B[i, i]
    for j in range(layer.fan_in):
        of_inputs += layer.C[j, j]
    return 2 * prior / max(of_neurons * of_inputs, 1e-300)


@stage
def condition_kronecker(step: LayerStep) -> int:
    """The nearest step within B ⊗ C. With u = C z, s = zᵀu, S = J B Jᵀ and a = tr(T S)/units:

    W += (B Jᵀ g) uᵀ        C −= a u uᵀ/(1 + a s)
    B ← (1 + a s/fan_in) [B − B Jᵀ (I + T′ S)⁻¹ T′ J B],    T′ = T s/fan_in
    """
    layer = step.layer
    site = step.site
    u = layer.Cz
    units = len(layer.W)
    outputs = len(layer.J)
    JB = layer.work[:, :units]
    S = step.small[:outputs]
    D = step.small[outputs:]
    clear(S)
    add_product(S, layer.J, layer.B, JB)
    multiply(D, site.root, S)
    s = dot(u[0], layer.seen)
    a = 0.0
    for p in range(outputs):
        a += dot(D[p], site.root[p]) / units
        assign(D[p], math.sqrt(max(s, 0.0) / layer.fan_in), site.root[p])
    for i in range(units):
        pull = 0.0
        for p in range(outputs):
            pull += site.g[p] * JB[p, i]
        add(layer.W[i], pull, u[0])
    assign(u[0], math.sqrt(max(a, 0.0) / (1 + a * s)), u[0])
    downdate(layer.C, u)
    soften(site, D, site.pull, S)
    multiply(step.W[:, :units], D, JB)
    downdate(layer.B, step.W[:, :units])
    growth = 1 + a * s / layer.fan_in
    if growth > FAST_GROWTH:
        growth = min(growth, max(_room_to_grow(step, layer), 1.0))
    for i in range(units):
        assign(layer.B[i], growth, layer.B[i])
    return OK


@stage
def condition_filters(step: LayerStep) -> int:
    layer = step.layer
    HP = layer.work[:, : layer.fan_in]
    for i in range(len(layer.W)):
        multiply(HP, filter_slope(layer, i), block(layer, i))
        _condition_block(step.site, layer.W[i], block(layer, i), HP, step.W[:, : layer.fan_in])
    return OK


@stage
def condition_whole_layer(step: LayerStep) -> int:
    """The layer's own block of the dense step. `add_cov_of_layer` has left H C in `work`."""
    layer = step.layer
    size = layer.fan_in
    for p in range(len(layer.work)):
        for i in range(len(layer.W)):
            add(layer.W[i], step.site.g[p], layer.work[p][i * size : (i + 1) * size])
    multiply(step.W, step.site.D, layer.work)
    downdate(layer.C, step.W)
    return OK


@stage
def drift_blocks(step: LayerStep) -> int:
    size = step.layer.C.shape[1]
    for k in range(len(step.prior)):
        step.layer.C[k, k % size] += step.drift * step.prior[k]
    return OK


@stage
def drift_variances(step: LayerStep) -> int:
    C = step.layer.C
    size = step.layer.fan_in
    for i in range(len(C)):
        for j in range(size):
            C[i, j] += step.drift * step.prior[i * size + j]
    return OK


@stage
def condition_layers(learner: Learner) -> int:
    for k in range(len(learner.steps) - 1, -1, -1):  # the forward pass left the last in the cache
        step = learner.steps[k]
        call(step.condition, step)
        if learner.drift and step.add_drift:
            step.drift = learner.drift
            call(step.add_drift, step)
    return OK
