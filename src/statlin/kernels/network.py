"""Statistical linearization of a network: moments forward, then slopes and Omega backward."""

from statlin.backend import Address, Matrix, Struct, Vector, call, kernel, stage
from statlin.kernels.activations import Layer
from statlin.kernels.linalg import add, assign, clear, dot, fill
from statlin.kernels.status import OK


class Network(Struct):
    """y ≈ value + H (w − mean) + layers[0].J_in (z − its mean) + e, with e ~ N(0, omega).

    The caller writes the input into the first layer's z, and for `correlated` its Czz and Czw.
    """

    forward: Address
    backward: Address
    layers: list[Layer]
    spread: float
    w: Vector
    P: Matrix  # the weights' covariance; a single row holds only their variances
    H: Matrix
    omega: Matrix


class Batch(Struct):
    """Predictions for many inputs. `covs` stacks one block for each."""

    network: Network
    omega_scale: float
    X: Matrix
    means: Matrix
    covs: Matrix
    HP: Vector


@kernel
def _first_weight(layer: Layer, i: int) -> int:
    return layer.start + i * layer.fan_in


@kernel
def _weights(net: Network, layer: Layer, i: int) -> Vector:
    return net.w[_first_weight(layer, i) : _first_weight(layer, i + 1)]


@kernel
def _mean(net: Network, layer: Layer, i: int) -> float:
    passed = layer.z[layer.fan_in + i] if layer.bypass else 0.0
    return dot(_weights(net, layer, i), layer.z) + passed


@kernel
def _activate(layer: Layer) -> None:
    for i in range(layer.curved, len(layer.a)):
        layer.out[i], layer.out_var[i], layer.slope[i] = layer.a[i], layer.a_var[i], 1.0
    if layer.curved:
        call(layer.activate, layer)


@stage
def at_mean(net: Network) -> int:
    """The ordinary forward pass."""
    for k in range(len(net.layers)):
        layer = net.layers[k]
        for i in range(len(layer.a)):
            layer.a[i], layer.a_var[i] = _mean(net, layer, i), 0.0
        clear(layer.traces)
        _activate(layer)
    return OK


@stage
def independent(net: Network) -> int:
    """Moments when a layer's inputs are independent of each other and of its weights:

    Var aᵢ = Σⱼ wᵢⱼ² Var zⱼ + zᵀ Cᵢ z + tᵢ,      tᵢ = Σⱼ Cᵢ[j, j] Var zⱼ
    """
    P = net.P
    for k in range(len(net.layers)):
        layer = net.layers[k]
        z, z_var = layer.z[: layer.fan_in], layer.z_var
        for i in range(len(layer.a)):
            w, first = _weights(net, layer, i), _first_weight(layer, i)
            from_inputs, from_weights, trace = 0.0, 0.0, 0.0
            for j in range(len(z)):
                from_inputs += w[j] * w[j] * z_var[j]
                if len(P) == 1:
                    from_weights += z[j] * P[0, first + j] * z[j]
                    trace += P[0, first + j] * z_var[j]
                else:
                    from_weights += z[j] * dot(z, P[first + j][first:])
                    trace += P[first + j, first + j] * z_var[j]
            layer.traces[0, i] = net.spread * trace
            layer.a[i] = _mean(net, layer, i)
            layer.a_var[i] = max(from_inputs + net.spread * (from_weights + trace), 0.0)
        _activate(layer)
    return OK


@kernel
def _first_order(net: Network, layer: Layer, i: int) -> None:
    """E aᵢ = wᵢ·z + tr C[wᵢ, z],  and  C[aᵢ, s] = wᵢᵀ C[z, s] + zᵀ C[wᵢ, s] for s = z, w."""
    w, first, z, Czw = _weights(net, layer, i), _first_weight(layer, i), layer.z, layer.Czw
    Caz, Caw = layer.Caz[i], layer.Caw[i][layer.start :]  # earlier weights are not needed again
    layer.a[i] = _mean(net, layer, i)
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
    total = dot(_weights(net, layer, k), layer.Caz[i]) + dot(layer.z[:size], layer.Caw[i][other:])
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
        left = layer.out_var[i] - layer.slope[i] ** 2 * layer.a_var[i]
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
        for p in range(len(layer.J)):
            for i in range(len(layer.a)):
                g, first = layer.J[p, i], _first_weight(layer, i)
                assign(net.H[p][first : first + layer.fan_in], g, layer.z)
                add(layer.J_in[p][: layer.fan_in], g, _weights(net, layer, i))
                if layer.bypass:
                    layer.J_in[p, layer.fan_in + i] = g
    return OK


@stage
def predict(batch: Batch) -> int:
    """The mean, and H P Hᵀ + omega_scale·Omega, for each row of X."""
    net, outputs = batch.network, batch.means.shape[1]
    H, P, HP = net.H, net.P, batch.HP
    for k in range(len(batch.X)):
        assign(net.layers[0].z[: batch.X.shape[1]], 1.0, batch.X[k])
        call(net.forward, net)
        call(net.backward, net)
        assign(batch.means[k], 1.0, net.layers[len(net.layers) - 1].out)
        cov = batch.covs[k * outputs :]
        for p in range(outputs):
            for j in range(len(HP)):
                HP[j] = H[p, j] * P[0, j] if len(P) == 1 else dot(H[p], P[j])
            for q in range(p + 1):
                cov[p, q] = cov[q, p] = dot(HP, H[q]) + batch.omega_scale * net.omega[p, q]
            cov[p, p] = max(cov[p, p], 0.0)
    return OK
