"""Statistical linearization of a network: moments forward, then slopes and Omega backward."""

from statlin.backend import OPTIONAL, Address, Matrix, Struct, Vector, call, kernel, stage
from statlin.kernels.basics.linalg import Covariance, add, assign, clear, copy, dot, fill
from statlin.kernels.basics.status import OK
from statlin.kernels.maps import Map
from statlin.kernels.networks.approximator import Approximator
from statlin.kernels.networks.layers import Layer, add_product


class Network(Approximator):
    """Layers in a chain. `inputs`, its covariances and J are views of the first layer's arrays."""

    plain: Address  # the forward pass that takes the units as independent
    output_cov: Address  # writes S, after `backward`
    layers: list[Layer]
    omega_scale: float
    P: Matrix = OPTIONAL  # the weights' covariance if it is dense; the layers hold any other form
    S: Matrix  # H P Hᵀ
    work: Matrix


class Batch(Struct):
    """Results for many inputs. Each matrix but `means` stacks one block for each."""

    network: Network
    X: Matrix
    means: Matrix
    omegas: Matrix = OPTIONAL  # `run_forward` needs none
    covs: Matrix = OPTIONAL
    Hs: Matrix = OPTIONAL


class WeightMap(Map):
    """A network at the input u, as a map of its weights, which are x."""

    network: Network
    omega: Covariance


@kernel
def _first_weight(layer: Layer, i: int) -> int:
    return layer.start + i * layer.fan_in


@kernel
def _activate(layer: Layer) -> None:
    for i in range(layer.curved, len(layer.a)):
        layer.out[i] = layer.a[i]
        layer.out_var[i] = layer.a_var[i]
        layer.slope[i] = 1.0
    if layer.curved:
        call(layer.activate, layer)


@stage
def independent(net: Network) -> int:
    """Moments as in `layers`. With no spread, this is the ordinary forward pass."""
    for k in range(len(net.layers)):
        layer = net.layers[k]
        layer.spread = net.spread
        call(layer.forward, layer)
        _activate(layer)
    return OK


@stage
def at_mean(net: Network) -> int:
    """The ordinary forward pass of a network that may last have been run by `correlated`."""
    for k in range(len(net.layers)):
        clear(net.layers[k].traces)
        fill(net.layers[k].out_var, 0.0)
    return call(net.plain, net)


@kernel
def _first_order(net: Network, layer: Layer, i: int) -> None:
    """E aᵢ = wᵢ·z + tr C[wᵢ, z],  and  C[aᵢ, s] = wᵢᵀ C[z, s] + zᵀ C[wᵢ, s] for s = z, w."""
    w = layer.W[i]
    first = _first_weight(layer, i)
    z = layer.z
    Czw = layer.Czw
    # earlier weights are not needed again
    Caz = layer.Caz[i]
    Caw = layer.Caw[i][layer.start :]
    layer.a[i] = dot(w, z) + (z[len(w) + i] if layer.bypass else 0.0)
    fill(Caw, 0.0)
    for j in range(len(z)):
        Caz[j] = dot(z[: len(w)], Czw[j][first:])
    for j in range(len(w)):
        layer.a[i] += Czw[j, first + j]
        add(Caz, w[j], layer.Czz[j])
        add(Caw, w[j], Czw[j][layer.start :])
        add(Caw, net.spread * z[j], net.P[first + j][layer.start :])
    if layer.bypass:
        add(Caz, 1.0, layer.Czz[len(w) + i])
        add(Caw, 1.0, Czw[len(w) + i][layer.start :])


@kernel
def _second_order(net: Network, layer: Layer, i: int, k: int) -> None:
    """C[aᵢ, aₖ] = its first-order part + tr(C[wᵢ, wₖ] C[z, z]) + tr(C[wᵢ, z] C[wₖ, z])."""
    mine = _first_weight(layer, i)
    other = _first_weight(layer, k)
    size = layer.fan_in
    Czz = layer.Czz
    Czw = layer.Czw
    trace = 0.0
    for j in range(size):
        row = net.P[mine + j][other:]
        for m in range(size):
            trace += net.spread * row[m] * Czz[j, m] + Czw[m, mine + j] * Czw[j, other + m]
    total = dot(layer.W[k], layer.Caz[i]) + dot(layer.z[:size], layer.Caw[i][other:])
    if layer.bypass:
        total += layer.Caz[i, size + k]
    layer.traces[i, k] = layer.traces[k, i] = trace
    layer.Caa[i, k] = layer.Caa[k, i] = total + trace


@stage
def correlated(net: Network) -> int:
    """Moments when inputs and weights are jointly Gaussian, as they are in a joint filter."""
    for index in range(len(net.layers)):
        layer = net.layers[index]
        units = len(layer.a)
        Caa = layer.Caa
        slope = layer.slope
        for i in range(units):
            _first_order(net, layer, i)
            for k in range(i + 1):
                _second_order(net, layer, i, k)
            layer.a_var[i] = max(Caa[i, i], 0.0)
        _activate(layer)
        for i in range(units):
            assign(layer.Caw[i][layer.start :], slope[i], layer.Caw[i][layer.start :])
            for k in range(units):
                Caa[i, k] *= slope[i] * slope[k]
            Caa[i, i] = layer.out_var[i]
    return OK


@kernel
def _add_omega(omega: Matrix, layer: Layer) -> None:
    """Omega += J (diag(Var f − slope² Var a) + slope·traces·slope) Jᵀ; then J ← J diag(slope)."""
    J = layer.J
    traces = layer.traces
    for i in range(len(layer.a)):
        left = layer.out_var[i] - layer.slope[i] * layer.slope[i] * layer.a_var[i]
        if left > 0.0:
            for p in range(len(J)):
                for q in range(len(J)):
                    omega[p, q] += J[p, i] * J[q, i] * left
        for p in range(len(J)):
            J[p, i] *= layer.slope[i]
    if len(traces) == 0:
        return
    for i in range(len(layer.a)):
        for q in range(len(J)):
            reach = traces[0, i] * J[q, i] if len(traces) == 1 else dot(traces[i], J[q])
            for p in range(len(J)):
                omega[p, q] += J[p, i] * reach


@stage
def backward(net: Network) -> int:
    """Backpropagation with mean activations and expected slopes."""
    last = net.layers[len(net.layers) - 1]
    clear(net.omega)
    clear(last.J)
    for p in range(len(last.J)):
        last.J[p, p] = 1.0
    if last.couple:
        call(last.couple, last)
    for k in range(len(net.layers) - 1, -1, -1):
        layer = net.layers[k]
        _add_omega(net.omega, layer)
        clear(layer.J_in)
        clear(layer.H)
        call(layer.backward, layer)
    return OK


@kernel
def _tidy(S: Matrix) -> None:
    """Undo what rounding has done to a covariance."""
    for p in range(len(S)):
        S[p, p] = max(S[p, p], 0.0)
        for q in range(p):
            S[q, p] = S[p, q]


@stage
def dense_output_cov(net: Network) -> int:
    """S = H P Hᵀ, which leaves H P in `work`."""
    clear(net.S)
    add_product(net.S, net.H, net.P, net.work)
    _tidy(net.S)
    return OK


@stage
def layered_output_cov(net: Network) -> int:
    """S = H P Hᵀ for a covariance that has no blocks between layers."""
    clear(net.S)
    for k in range(len(net.layers)):
        layer = net.layers[k]
        if layer.add_output_cov:
            call(layer.add_output_cov, layer)
    _tidy(net.S)
    return OK


@kernel
def linearize(net: Network, x: Vector) -> int:
    """Both passes at one input, with Omega scaled."""
    assign(net.inputs, 1.0, x)
    status = call(net.forward, net) or call(net.backward, net)
    for p in range(len(net.omega)):
        assign(net.omega[p], net.omega_scale, net.omega[p])
    return status


@stage
def run_forward(batch: Batch) -> int:
    """The means alone."""
    net = batch.network
    for k in range(len(batch.X)):
        assign(net.inputs, 1.0, batch.X[k])
        status = call(net.forward, net)
        if status:
            return status
        assign(batch.means[k], 1.0, net.value)
    return OK


@stage
def run_batch(batch: Batch) -> int:
    """For each row of X: the mean and Omega, and H and H P Hᵀ where they have room."""
    net = batch.network
    outputs = batch.means.shape[1]
    for k in range(len(batch.X)):
        status = linearize(net, batch.X[k])
        if status:
            return status
        first = k * outputs
        last = first + outputs
        assign(batch.means[k], 1.0, net.value)
        copy(batch.omegas[first:last], net.omega)
        if len(batch.Hs):
            copy(batch.Hs[first:last], net.H)
        if len(batch.covs):
            call(net.output_cov, net)
            copy(batch.covs[first:last], net.S)
    return OK


@stage
def in_weights(f: WeightMap) -> int:
    net = f.network
    size = len(f.x)
    net.spread = f.given.spread
    net.omega_scale = f.given.omega_scale
    linearize(net, f.given.u)
    assign(f.value, 1.0, net.value)
    copy(f.slope[:, :size], net.H)
    call(f.omega.factorise, f.omega)
    for j in range(f.slope.shape[1] - size):
        for i in range(len(f.value)):
            f.slope[i, size + j] = f.omega.root[j, i]
    return OK
