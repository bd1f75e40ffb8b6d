"""Moments of an activation f(a), for a ~ N(μ, v).

Each gives E f, the slope E f′, which is Cov(a, f)/v by Stein's lemma, and Var f. With v = 0
these are f(μ), f′(μ) and 0.
"""

import math

import numpy as np

from statlin.backend import Vector, call, kernel, stage
from statlin.kernels.basics.status import OK
from statlin.kernels.networks.layers import Layer


def normal_grid(order: int) -> tuple[Vector, Vector]:
    """Gauss-Hermite nodes and weights for the standard normal."""
    nodes, weights = np.polynomial.hermite_e.hermegauss(order)
    return nodes, weights / weights.sum()


def _mills_series() -> Vector:
    """Taylor coefficients of M = Φ(−x)/φ(x) at each eighth of x, which follow from M′ = x M − 1."""
    x = np.arange(8 * FAR + 1) / 8
    tails = np.array([math.erfc(node / math.sqrt(2)) for node in x])
    series = [tails * np.exp(x * x / 2) * math.sqrt(math.pi / 2)]
    series.append(x * series[0] - 1)
    for k in range(2, MILLS_TERMS):
        series.append((x * series[-1] + series[-2]) / k)
    return np.column_stack(series[::-1]).ravel()


FAR = 7  # standard deviations from its bend, where a ReLU is straight
MILLS_TERMS = 10
MILLS_SERIES = _mills_series()
HERMITE_NODES, HERMITE_WEIGHTS = normal_grid(16)
FINE_NODES, FINE_WEIGHTS = normal_grid(64)
LEGENDRE_NODES, LEGENDRE_WEIGHTS = np.polynomial.legendre.leggauss(5)
PIECE_NODES, PIECE_WEIGHTS = np.polynomial.legendre.leggauss(32)
SECH_NODES = np.linspace(-9.0, 9.0, 46)
SECH_WEIGHTS = np.cosh(SECH_NODES) ** -2 / np.sum(np.cosh(SECH_NODES) ** -2)


@kernel
def _cdf(x: float) -> float:
    return 0.5 * math.erfc(-x / math.sqrt(2.0))


@kernel
def _pdf(x: float) -> float:
    return math.exp(-0.5 * x * x) / math.sqrt(2 * math.pi)


@kernel
def _mills(x: float) -> float:
    """Φ(−x)/φ(x) from 0 to `FAR`. Where φ is at hand, this is several times quicker than erfc."""
    node = int(8 * x + 0.5) if x < FAR else 8 * FAR  # a NaN must not become an index
    d = x - node / 8
    odd = 0.0
    even = 0.0
    for k in range(node * MILLS_TERMS, (node + 1) * MILLS_TERMS, 2):
        odd = odd * (d * d) + MILLS_SERIES[k]
        even = even * (d * d) + MILLS_SERIES[k + 1]
    return odd * d + even


@kernel
def _store(layer: Layer, i: int, mean: float, slope: float, var: float) -> None:
    layer.out[i] = mean
    layer.slope[i] = slope
    layer.out_var[i] = max(var, slope * slope * layer.a_var[i])  # Cauchy-Schwarz, against rounding


@kernel
def _cdf_variance(b: float, rho: float) -> float:
    """Φ₂(b, b; ρ) − Φ(b)² = (1/2π) ∫ exp(−b²/(1 + sin θ)) dθ from 0 to asin ρ."""
    if rho == 0.0:
        return 0.0
    half = math.asin(rho) / 2
    total = 0.0
    for k in range(len(LEGENDRE_NODES)):
        angle = half * (1 + LEGENDRE_NODES[k])
        total += LEGENDRE_WEIGHTS[k] * math.exp(-b * b / (1 + math.sin(angle)))
    return half * total / (2 * math.pi)


@stage
def relu(layer: Layer) -> int:
    for i in range(layer.curved):
        mu = layer.a[i]
        v = layer.a_var[i]
        if mu * mu >= FAR * FAR * v:
            _store(layer, i, max(mu, 0.0), 1.0 if mu > 0 else 0.0, 0.0)
        else:
            r = mu / math.sqrt(v)
            ratio = _mills(abs(r))
            p = _pdf(r)
            P = (0.5 + math.copysign(0.5, r)) - math.copysign(p * ratio, r)  # Φ(r), with no branch
            mean = r * P + p
            _store(layer, i, math.sqrt(v) * mean, P, v * (P + (r - mean) * mean))
    return OK


@stage
def erf(layer: Layer) -> int:
    """f(a) = erf(√π a / 2) = 2Φ(c a) − 1 with c = √(π/2), which has unit slope at zero."""
    c = math.sqrt(math.pi / 2)
    for i in range(layer.curved):
        v = c * c * layer.a_var[i]
        t = 1 / math.sqrt(1 + v)
        b = c * layer.a[i] * t
        mean = math.erf(b / math.sqrt(2.0))
        _store(layer, i, mean, 2 * c * t * _pdf(b), 4 * _cdf_variance(b, v * t * t))
    return OK


@kernel
def _gelu_variance(mu: float, v: float, P: float, p: float) -> float:
    """E a²g = (μ² + v) E g + 2μv E g′ + v² E g″ for g = Φ², given P = E Φ(a) and p = E φ(a)."""
    # a's moments once its density is weighted by φ(a)
    mu_in = mu / (1 + v)
    v_in = v / (1 + v)
    t_in = 1 / math.sqrt(1 + v_in)
    P_in = _cdf(mu_in * t_in)
    p_in = t_in * _pdf(mu_in * t_in)
    var_cdf = _cdf_variance(mu / math.sqrt(1 + v), v_in)
    bend = 2 * p * (p_in - mu_in * P_in - v_in * p_in)
    cross = 2 * mu * v * p * (2 * P_in - P)
    return (mu * mu + v) * var_cdf + v * P * P + cross + v * v * (bend - p * p)


@stage
def gelu(layer: Layer) -> int:
    """f(a) = a Φ(a)."""
    for i in range(layer.curved):
        mu = layer.a[i]
        v = layer.a_var[i]
        t = 1 / math.sqrt(1 + v)
        P = _cdf(mu * t)
        p = t * _pdf(mu * t)
        var = _gelu_variance(mu, v, P, p) if v > 0.0 else 0.0
        _store(layer, i, mu * P + v * p, P + mu * t * t * p, var)
    return OK


@kernel
def _tanh_moments(mu: float, v: float) -> tuple[float, float, float]:
    centre = math.tanh(mu)
    s = math.sqrt(v)
    if v == 0.0:
        return centre, 1 - centre * centre, 0.0
    first = 0.0
    second = 0.0
    if s < 0.6:
        for k in range(len(HERMITE_NODES)):
            change = math.tanh(mu + s * HERMITE_NODES[k]) - centre
            first += HERMITE_WEIGHTS[k] * change
            second += HERMITE_WEIGHTS[k] * change * change
        mean = centre + first
        var = second - first * first
        return mean, 1 - mean * mean - var, var
    # A wide Gaussian's nodes would step over the bend. Integrate against tanh′ = sech² instead.
    for k in range(len(SECH_NODES)):
        r = (mu - SECH_NODES[k]) / s
        first += SECH_WEIGHTS[k] * _cdf(r)
        second += SECH_WEIGHTS[k] * _pdf(r)
    mean = 2 * first - 1
    slope = 2 * second / s
    return mean, slope, 1 - slope - mean * mean


@stage
def tanh(layer: Layer) -> int:
    for i in range(layer.curved):
        mean, slope, var = _tanh_moments(layer.a[i], layer.a_var[i])
        _store(layer, i, mean, slope, var)
    return OK


@stage
def sigmoid(layer: Layer) -> int:
    """f(a) = (1 + tanh(a/2))/2."""
    for i in range(layer.curved):
        mean, slope, var = _tanh_moments(layer.a[i] / 2, layer.a_var[i] / 4)
        _store(layer, i, (1 + mean) / 2, slope / 4, var / 4)
    return OK


@kernel
def _change(layer: Layer, i: int, z: float, centre: float) -> float:
    """f − centre, at z standard deviations from unit i's mean."""
    f = layer.formula
    f.x[0] = layer.a[i] + math.sqrt(layer.a_var[i]) * z
    call(f.evaluate, f)
    return float(f.value[0] - centre)


@kernel
def _smooth_sums(layer: Layer, i: int, centre: float) -> tuple[float, float, float]:
    """E d, E d² and E d z, for d = f − centre and the standardised pre-activation z."""
    first = 0.0
    second = 0.0
    cross = 0.0
    for k in range(len(FINE_NODES)):
        change = _change(layer, i, FINE_NODES[k], centre)
        first += FINE_WEIGHTS[k] * change
        second += FINE_WEIGHTS[k] * change * change
        cross += FINE_WEIGHTS[k] * change * FINE_NODES[k]
    return first, second, cross


@kernel
def _piecewise_sums(layer: Layer, i: int, centre: float) -> tuple[float, float, float]:
    """The same with nodes for each piece, since those of one rule would step over the kinks."""
    s = math.sqrt(layer.a_var[i])
    first = 0.0
    second = 0.0
    cross = 0.0
    low = -float(FAR)
    for piece in range(len(layer.kinks) + 1):
        high = float(FAR)
        if piece < len(layer.kinks):
            high = min((layer.kinks[piece] - layer.a[i]) / s, high)
        if high <= low:
            continue
        half = (high - low) / 2
        for k in range(len(PIECE_NODES)):
            z = low + half * (1 + PIECE_NODES[k])
            weight = half * PIECE_WEIGHTS[k] * _pdf(z)
            change = _change(layer, i, z, centre)
            first += weight * change
            second += weight * change * change
            cross += weight * change * z
        low = high
    return first, second, cross


@kernel
def _is_near_a_kink(layer: Layer, i: int) -> bool:
    for k in range(len(layer.kinks)):
        if (layer.kinks[k] - layer.a[i]) ** 2 < FAR * FAR * layer.a_var[i]:
            return True
    return False


@stage
def by_quadrature(layer: Layer) -> int:
    f = layer.formula
    for i in range(layer.curved):
        f.x[0] = layer.a[i]
        s = math.sqrt(layer.a_var[i])
        call(f.expand, f)
        centre = f.value[0]
        if not s > 1e-6 * abs(layer.a[i]) + 1e-9:  # so narrow that differences are rounding
            _store(layer, i, centre, f.slope[0, 0], 0.0)
            continue
        if _is_near_a_kink(layer, i):
            first, second, cross = _piecewise_sums(layer, i, centre)
        else:
            first, second, cross = _smooth_sums(layer, i, centre)
        _store(layer, i, centre + first, cross / s, second - first * first)
    return OK


@kernel
def _take_log_shares(layer: Layer) -> None:
    """out = a − log Σ exp a."""
    top = layer.a[0]
    for i in range(layer.curved):
        top = max(top, layer.a[i])
    total = 0.0
    for i in range(layer.curved):
        total += math.exp(layer.a[i] - top)
    for i in range(layer.curved):
        layer.out[i] = layer.a[i] - top - math.log(total)


@stage
def softmax(layer: Layer) -> int:
    """To first order. Its slope is (I − p 1ᵀ) diag(p), and `couple_softmax` is the first factor."""
    _take_log_shares(layer)
    for i in range(layer.curved):
        share = math.exp(layer.out[i])
        _store(layer, i, share, share, 0.0)
    return OK


@stage
def couple_softmax(layer: Layer) -> int:
    for p in range(layer.curved):
        for i in range(layer.curved):
            layer.J[p, i] -= layer.out[p]
    return OK


@stage
def log_softmax(layer: Layer) -> int:
    """To first order. Its slope is I − 1 pᵀ."""
    _take_log_shares(layer)
    for i in range(layer.curved):
        _store(layer, i, layer.out[i], 1.0, 0.0)
    return OK


@stage
def couple_log_softmax(layer: Layer) -> int:
    for i in range(layer.curved):
        share = math.exp(layer.out[i])
        for p in range(layer.curved):
            layer.J[p, i] -= share
    return OK


BY_NAME = {"relu": relu, "tanh": tanh, "sigmoid": sigmoid, "erf": erf, "gelu": gelu}
# For the last layer alone: each with the stage that couples its units.
COUPLED = {"softmax": (softmax, couple_softmax), "log_softmax": (log_softmax, couple_log_softmax)}
