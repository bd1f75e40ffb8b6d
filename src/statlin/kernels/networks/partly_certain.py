"""A network inside a model, of whose weights only some, or none, are variables."""

from statlin.backend import OPTIONAL, Indices, Matrix, Vector, call, kernel, stage
from statlin.kernels.basics.linalg import add, dot, fill
from statlin.kernels.basics.status import OK
from statlin.kernels.networks.approximator import Approximator
from statlin.kernels.networks.moments import Network, _activate


class PartlyCertain(Approximator):
    """`w` and the columns of H are some of the weights of `whole`, whose other arrays it shares."""

    whole: Network
    entries: Indices  # of w, among the whole network's weights
    centre: Vector = OPTIONAL  # if given, the network is taken as linear in w about these weights
    P: Matrix = OPTIONAL  # the covariance of w, for `with_moments`


@kernel
def _place(net: PartlyCertain, w: Vector) -> None:
    for k in range(len(w)):
        net.whole.w[net.entries[k]] = w[k]
    net.whole.spread = net.spread


@kernel
def _run_at(net: PartlyCertain, w: Vector) -> int:
    _place(net, w)
    return call(net.whole.at_mean, net.whole)


@stage
def forward(net: PartlyCertain) -> int:
    return _run_at(net, net.w)


@stage
def with_moments(net: PartlyCertain) -> int:
    """The whole network's, under a covariance that is zero for its other weights."""
    whole = net.whole
    entries = net.entries
    _place(net, net.w)
    for k in range(len(entries)):
        for j in range(len(entries)):
            whole.P[entries[k], entries[j]] = net.P[k, j]
        for i in range(len(net.cross_cov)):
            whole.cross_cov[i, entries[k]] = net.cross_cov[i, k]
    return call(whole.forward, whole)


@stage
def backward(net: PartlyCertain) -> int:
    status = call(net.whole.backward, net.whole)
    for p in range(len(net.H)):
        slopes = net.whole.H[p]
        for k in range(len(net.entries)):
            net.H[p, k] = slopes[net.entries[k]]
    return status


@stage
def along_tangent(net: PartlyCertain) -> int:
    """f(z; centre) + H (w − centre), whose average over the weights is its value at their mean."""
    status = _run_at(net, net.centre) or call(net.backward, net)
    for p in range(len(net.value)):
        for k in range(len(net.w)):
            net.value[p] += net.H[p, k] * (net.w[k] - net.centre[k])
    return status


@stage
def over_inputs(net: PartlyCertain) -> int:
    """`moments.correlated` for weights that are all certain, where Cov(a) = W Cov(z) Wᵀ."""
    for index in range(len(net.whole.layers)):
        layer = net.whole.layers[index]
        units = len(layer.a)
        Caa = layer.Caa
        for i in range(units):
            w = layer.W[i]
            Caz = layer.Caz[i]
            layer.a[i] = dot(w, layer.z)
            fill(Caz, 0.0)
            for j in range(len(w)):
                add(Caz, w[j], layer.Czz[j])
            for k in range(i + 1):
                Caa[i, k] = Caa[k, i] = dot(layer.W[k], Caz)
            layer.a_var[i] = max(Caa[i, i], 0.0)
        _activate(layer)
        for i in range(units):
            for k in range(units):
                Caa[i, k] *= layer.slope[i] * layer.slope[k]
            Caa[i, i] = layer.out_var[i]
    return OK
