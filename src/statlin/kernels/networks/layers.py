"""One layer of a network: its pre-activations' moments, and its step of backpropagation.

A layer's inputs are taken as independent of each other and of its weights, so

    Var aᵢ = Σⱼ wᵢⱼ² Var zⱼ + zᵀ Cᵢ z + tᵢ,      tᵢ = Σⱼ Cᵢ[j, j] Var zⱼ

where Cᵢ is neuron i's own block of the weights' covariance.
"""

from statlin.backend import (
    OPTIONAL,
    Address,
    Fixed,
    Indices,
    Matrix,
    Struct,
    Vector,
    call,
    kernel,
    stage,
)
from statlin.kernels.basics.linalg import add, clear, dot
from statlin.kernels.basics.products import combine, multiply
from statlin.kernels.basics.status import OK
from statlin.kernels.maps import Map


class Layer(Struct):
    """a = W z, then f(a). z ends in a constant 1, which a layer with no bias does not read.

    The first `curved` units go through f and the others pass unchanged. A `bypass` layer has no
    bias, and adds the units that the layer before it passed on to its own.
    """

    forward: Address
    backward: Address
    variance: Address  # writes `own`, `trace` and `Cz` for the form in which C is held
    add_output_cov: Address  # adds this layer's share of H P Hᵀ to S, likewise
    activate: Address
    couple: Address  # for a last layer whose f mixes its units: adds that to J
    formula: Map = OPTIONAL  # f, when it is an expression
    kinks: Vector = OPTIONAL  # where that passes from one piece to the next, in order
    start: Fixed  # of this layer's weights
    fan_in: Fixed  # weights per neuron
    curved: Fixed
    bypass: Fixed
    patches: Indices = OPTIONAL  # of a sliding layer: the entries of z that each position reads
    spread: float
    W: Matrix
    C: Matrix = OPTIONAL  # a neuron's block starts `block_step` columns after the one before
    block_step: Fixed
    B: Matrix = OPTIONAL  # in the Kronecker form, the covariance is B ⊗ C
    Cz: Matrix = OPTIONAL  # Cᵢ z for each neuron; set with C
    own: Vector  # zᵀ Cᵢ z
    trace: Vector
    seen: Vector  # the z, or the patch of it, that the weights multiply
    seen_var: Vector
    is_certain: int  # whether that variance is all zero
    z: Vector
    z_var: Vector
    a: Vector
    a_var: Vector
    out: Vector  # the next layer's z
    out_var: Vector
    slope: Vector
    traces: Matrix  # Cov(a) from products of deviations; one row if only its diagonal
    Czz: Matrix
    Czw: Matrix
    Caz: Matrix
    Caa: Matrix  # the next layer's Czz
    Caw: Matrix  # the next layer's Czw
    H: Matrix  # the network's slope in these weights; empty if it is not wanted
    J: Matrix  # its slope in `out`, and then in `a`
    J_in: Matrix  # its slope in z, which is the J of the layer before; empty if not wanted
    S: Matrix  # the network's own S and work
    work: Matrix


@kernel
def block(layer: Layer, i: int) -> Matrix:
    size = layer.fan_in
    first = i * layer.block_step
    return layer.C[i * size : (i + 1) * size, first : first + size]


@kernel
def _times_seen(layer: Layer, C: Matrix, Cz: Vector) -> tuple[float, float]:
    """Cz = C z. Returns zᵀ C z and Σ C[j, j] Var zⱼ."""
    z = layer.seen
    trace = 0.0
    if not layer.is_certain:
        for j in range(len(Cz)):
            trace += C[j, j] * layer.seen_var[j]
    combine(Cz, z[: len(Cz)], C)
    return dot(Cz, z), trace


@stage
def of_blocks(layer: Layer) -> int:
    for i in range(len(layer.W)):
        layer.own[i], layer.trace[i] = _times_seen(layer, block(layer, i), layer.Cz[i])
    return OK


@stage
def of_variances(layer: Layer) -> int:
    for i in range(len(layer.W)):
        C = layer.C[i]
        Cz = layer.Cz[i]
        for j in range(len(C)):
            Cz[j] = C[j] * layer.seen[j]
        layer.own[i] = dot(Cz, layer.seen)
        layer.trace[i] = dot(C, layer.seen_var)
    return OK


@stage
def of_kronecker(layer: Layer) -> int:
    own, trace = _times_seen(layer, layer.C, layer.Cz[0])
    for i in range(len(layer.W)):
        layer.own[i] = own * layer.B[i, i]
        layer.trace[i] = trace * layer.B[i, i]
    return OK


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
def add_cov_of_neurons(layer: Layer) -> int:
    """S += J diag(own) Jᵀ, for neurons that are independent of each other."""
    S = layer.S
    scaled = layer.work[:, : len(layer.W)]
    for p in range(len(S)):
        for i in range(len(layer.W)):
            scaled[p, i] = layer.J[p, i] * layer.own[i]
        for q in range(len(S)):
            S[p, q] += dot(scaled[p], layer.J[q])
    return OK


@stage
def add_cov_of_kronecker(layer: Layer) -> int:
    """S += (zᵀ C z) J B Jᵀ."""
    S = layer.S
    JB = layer.work[:, : len(layer.W)]
    multiply(JB, layer.J, layer.B)
    own = dot(layer.Cz[0], layer.seen)
    for p in range(len(S)):
        for q in range(len(S)):
            S[p, q] += own * dot(JB[p], layer.J[q])
    return OK


@stage
def add_cov_of_layer(layer: Layer) -> int:
    """S += H C Hᵀ, for one block over all of the layer's weights."""
    add_product(layer.S, layer.H, layer.C, layer.work)
    return OK


@stage
def add_cov_of_filters(layer: Layer) -> int:
    """S += Hᵢ Cᵢ Hᵢᵀ for each filter, whose positions share its weights."""
    for i in range(len(layer.W)):
        add_product(layer.S, filter_slope(layer, i), block(layer, i), layer.work[:, : layer.fan_in])
    return OK


@kernel
def _weigh(layer: Layer, position: int, positions: int) -> None:
    """Every neuron's moments for the input in `seen`."""
    z_var = layer.seen_var
    layer.is_certain = dot(z_var, z_var) == 0.0
    if layer.variance:
        call(layer.variance, layer)
    for i in range(len(layer.W)):
        w = layer.W[i]
        unit = i * positions + position
        variance = layer.spread * (layer.own[i] + layer.trace[i])
        if not layer.is_certain:
            for j in range(len(w)):
                variance += w[j] * w[j] * z_var[j]
        layer.a[unit] = dot(w, layer.seen)
        layer.a_var[unit] = max(variance, 0.0)
        if len(layer.traces):
            layer.traces[0, unit] = layer.spread * layer.trace[i]


@kernel
def _spread_back(layer: Layer, i: int, unit: int, J_in: Matrix) -> None:
    """Add one unit's terms: to H through the input it saw, and to J_in through its weights."""
    size = layer.fan_in
    for p in range(len(layer.J)):
        g = layer.J[p, unit]
        if g != 0.0 and len(layer.H):
            add(layer.H[p][i * size : (i + 1) * size], g, layer.seen)
        if g != 0.0 and len(J_in):
            add(J_in[p][:size], g, layer.W[i])


@stage
def connect(layer: Layer) -> int:
    _weigh(layer, 0, 1)
    if layer.bypass:
        for i in range(len(layer.W)):
            layer.a[i] += layer.z[layer.fan_in + i]
    return OK


@stage
def connect_back(layer: Layer) -> int:
    for i in range(len(layer.W)):
        _spread_back(layer, i, i, layer.J_in)
        if layer.bypass:
            for p in range(len(layer.J_in)):
                layer.J_in[p, layer.fan_in + i] = layer.J[p, i]
    return OK


@kernel
def _gather(layer: Layer, position: int) -> Indices:
    size = len(layer.seen)
    patch = layer.patches[position * size : (position + 1) * size]
    for j in range(size):
        layer.seen[j] = layer.z[patch[j]]
        layer.seen_var[j] = layer.z_var[patch[j]]
    return patch


@stage
def convolve(layer: Layer) -> int:
    positions = len(layer.a) // len(layer.W)
    for position in range(positions):
        _gather(layer, position)
        _weigh(layer, position, positions)
    return OK


@stage
def convolve_back(layer: Layer) -> int:
    """A filter's slope sums over its positions, which is what makes them correlated."""
    positions = len(layer.a) // len(layer.W)
    in_patch = layer.Caz
    for position in range(positions):
        patch = _gather(layer, position)
        clear(in_patch)
        for i in range(len(layer.W)):
            _spread_back(layer, i, i * positions + position, in_patch)
        for p in range(len(in_patch)):
            for j in range(len(patch)):
                layer.J_in[p, patch[j]] += in_patch[p, j]
    return OK


@stage
def pool(layer: Layer) -> int:
    size = len(layer.seen)
    for unit in range(len(layer.a)):
        _gather(layer, unit)
        layer.a[unit] = 0.0
        layer.a_var[unit] = 0.0
        for j in range(size):
            layer.a[unit] += layer.seen[j] / size
            layer.a_var[unit] += layer.seen_var[j] / size**2
    return OK


@stage
def pool_back(layer: Layer) -> int:
    size = len(layer.seen)
    for p in range(len(layer.J_in)):
        for k in range(len(layer.patches)):
            layer.J_in[p, layer.patches[k]] += layer.J[p, k // size] / size
    return OK
