"""Statistical linearization of a network: moments forward, then slopes and Omega backward."""

from statlin.backend import Address, Matrix, Struct, Vector, call, kernel, stage
from statlin.kernels.basics.linalg import Covariance, add, assign, clear, copy, dot, fill
from statlin.kernels.basics.products import multiply
from statlin.kernels.basics.status import OK
from statlin.kernels.maps import Map
from statlin.kernels.networks.layers import Layer, block


class Network(Struct):
    """y ≈ value + H (w − mean) + layers[0].J_in (z − its mean) + e, with e ~ N(0, omega).

    The caller writes the input into the first layer's z, and for `correlated` its Czz and Czw.
    """

    forward: Address
    backward: Address
    plain: Address
    output_cov: Address
    layers: list[Layer]
    spread: float
    omega_scale: float
    w: Vector
    P: Matrix  # the weights' covariance if it is dense; the layers hold any other form
    value: Vector
    H: Matrix
    omega: Matrix
    S: Matrix
    work: Matrix


class Batch(Struct):
    """Results for many inputs. Each matrix but `means` stacks one block for each."""

    network: Network
    X: Matrix
    means: Matrix
    omegas: Matrix
    covs: Matrix
    Hs: Matrix


class InWeights(Map):
    """A network at the input u, as a map of its weights, which are x."""

    network: Network
    omega: Covariance


@kernel
def _first_weight(layer: Layer, i: int) -> int:
    return layer.start + i * layer.fan_in


@kernel
def _activate(layer: Layer) -> None:
    for i in range(layer.curved, len(layer.a)):
        layer.out[i], layer.out_var[i], layer.slope[i] = layer.a[i], layer.a_var[i], 1.0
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
    w, first, z, Czw = layer.W[i], _first_weight(layer, i), layer.z, layer.Czw
    Caz, Caw = layer.Caz[i], layer.Caw[i][layer.start :]  # earlier weights are not needed again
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
    mine, other, size = _first_weight(layer, i), _first_weight(layer, k), layer.fan_in
    Czz, Czw, trace = layer.Czz, layer.Czw, 0.0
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
        units, Caa, slope = len(layer.a), layer.Caa, layer.slope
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
    J, traces = layer.J, layer.traces
    for i in range(len(layer.a)):
        left = layer.out_var[i] - layer.slope[i] * layer.slope[i] * layer.a_var[i]
        for p in range(len(J) if left > 0.0 else 0):
            for q in range(len(J)):
                omega[p, q] += J[p, i] * J[q, i] * left
        for p in range(len(J)):
            J[p, i] *= layer.slope[i]
    for i in range(len(layer.a) if len(traces) else 0):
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
    for k in range(len(net.layers) - 1, -1, -1):
        layer = net.layers[k]
        _add_omega(net.omega, layer)
        clear(layer.J_in)
        clear(layer.H)
        call(layer.backward, layer)
    return OK


@kernel
def _add_layer_cov(net: Network, layer: Layer) -> None:
    """S += H P Hᵀ for one layer of a covariance that has no blocks between layers."""
    S, J, JB = net.S, layer.J, net.work[:, : len(layer.W)]
    if len(layer.patches):
        for i in range(len(layer.W)):
            add_product(S, filter_slope(layer, i), block(layer, i), net.work[:, : layer.fan_in])
    elif len(layer.B):
        multiply(JB, J, layer.B)
        for p in range(len(S)):
            for q in range(len(S)):
                S[p, q] += dot(layer.Cz[0], layer.seen) * dot(JB[p], J[q])
    else:
        for p in range(len(S)):
            for i in range(len(layer.W)):
                JB[p, i] = J[p, i] * layer.own[i]
            for q in range(len(S)):
                S[p, q] += dot(JB[p], J[q])


@kernel
def filter_slope(layer: Layer, i: int) -> Matrix:
    return layer.H[:, i * layer.fan_in : (i + 1) * layer.fan_in]


@kernel
def add_product(S: Matrix, H: Matrix, P: Matrix, HP: Matrix) -> None:
    """HP = H P, and S += HP Hᵀ."""
    multiply(HP, H, P)
    for p in range(len(S)):
        for q in range(len(S)):
            S[p, q] += dot(HP[p], H[q])


@stage
def output_cov(net: Network) -> int:
    """S = H P Hᵀ, after `backward`. A dense P leaves H P in `work`."""
    clear(net.S)
    if len(net.P):
        add_product(net.S, net.H, net.P, net.work)
    for k in range(0 if len(net.P) else len(net.layers)):
        _add_layer_cov(net, net.layers[k])
    for p in range(len(net.S)):
        net.S[p, p] = max(net.S[p, p], 0.0)
        for q in range(p):
            net.S[q, p] = net.S[p, q]
    return OK


@kernel
def linearize(net: Network, x: Vector) -> int:
    """Both passes at one input, with Omega scaled."""
    assign(net.layers[0].z[: len(x)], 1.0, x)
    status = call(net.forward, net) or call(net.backward, net)
    for p in range(len(net.omega)):
        assign(net.omega[p], net.omega_scale, net.omega[p])
    return status


@stage
def run_forward(batch: Batch) -> int:
    """The means alone."""
    net = batch.network
    for k in range(len(batch.X)):
        assign(net.layers[0].z[: batch.X.shape[1]], 1.0, batch.X[k])
        status = call(net.forward, net)
        if status:
            return status
        assign(batch.means[k], 1.0, net.value)
    return OK


@stage
def run_batch(batch: Batch) -> int:
    """For each row of X: the mean and Omega, and H and H P Hᵀ where they have room."""
    net, outputs = batch.network, batch.means.shape[1]
    for k in range(len(batch.X)):
        status = linearize(net, batch.X[k])
        if status:
            return status
        rows = k * outputs, (k + 1) * outputs
        assign(batch.means[k], 1.0, net.value)
        copy(batch.omegas[rows[0] : rows[1]], net.omega)
        if len(batch.Hs):
            copy(batch.Hs[rows[0] : rows[1]], net.H)
        if len(batch.covs):
            call(net.output_cov, net)
            copy(batch.covs[rows[0] : rows[1]], net.S)
    return OK


@stage
def in_weights(f: InWeights) -> int:
    net, size = f.network, len(f.x)
    net.spread, net.omega_scale = f.given.spread, f.given.omega_scale
    linearize(net, f.given.u)
    assign(f.value, 1.0, net.value)
    copy(f.slope[:, :size], net.H)
    call(f.omega.factorise, f.omega)
    for j in range(f.slope.shape[1] - size):
        for i in range(len(f.value)):
            f.slope[i, size + j] = f.omega.root[j, i]
    return OK
