"""E f(a) and E f′(a) of an activation, for a normal a, as `kernels.networks.activations` has them.

Where a kernel integrates numerically, the expression is a sum over its nodes.
"""

import itertools
import math
from collections.abc import Callable

import sympy
from sympy import Expr
from sympy.core.relational import Relational

from statlin.kernels.networks import activations as kernels
from statlin.models.functions import Formulas
from statlin.models.networks import curves
from statlin.models.networks.architecture import Activation
from statlin.models.symbolic.writing import Max, clipped, number, weighted_sum

WIDE = 0.6  # the deviation from which the kernel of tanh changes its nodes
Moments = tuple[Expr, Expr]


def moments(activation: Activation, mean: Expr, variance: Expr) -> Moments:
    """With no variance nothing needs the slope, which may then be given as zero."""
    if activation is None:
        return mean, sympy.S.One
    if isinstance(activation, Formulas):
        return _by_quadrature(activation.expressions[0], mean, variance)
    return BY_NAME[activation](mean, variance)


def _cdf(x: Expr) -> Expr:
    return (1 + sympy.erf(number(math.sqrt(0.5)) * x, evaluate=False)) / 2


def _pdf(x: Expr) -> Expr:
    return number(1 / math.sqrt(2 * math.pi)) * sympy.exp(-(x**2) / 2, evaluate=False)


def _relu(mu: Expr, v: Expr) -> Moments:
    if v == 0:
        return Max(mu, sympy.S.Zero), sympy.S.Zero
    s = sympy.sqrt(v)
    return mu * _cdf(mu / s) + s * _pdf(mu / s), _cdf(mu / s)


def _erf(mu: Expr, v: Expr) -> Moments:
    gain = 1 / sympy.sqrt(number(2 / math.pi) + v)
    return 2 * _cdf(gain * mu) - 1, 2 * gain * _pdf(gain * mu)


def _gelu(mu: Expr, v: Expr) -> Moments:
    t = 1 / sympy.sqrt(1 + v)
    P = _cdf(mu * t)
    p = t * _pdf(mu * t)
    return mu * P + v * p, P + mu * t**2 * p


def _tanh(mu: Expr, v: Expr) -> Moments:
    if v == 0:
        return sympy.tanh(mu), sympy.S.Zero
    s = sympy.sqrt(v)
    values = [sympy.tanh(mu + s * number(node), evaluate=False) for node in kernels.HERMITE_NODES]
    narrow = (
        weighted_sum(kernels.HERMITE_WEIGHTS, values),
        1 - weighted_sum(kernels.HERMITE_WEIGHTS, [value**2 for value in values]),
    )
    levels = [(mu - number(node)) / s for node in kernels.SECH_NODES]
    wide = (
        2 * weighted_sum(kernels.SECH_WEIGHTS, map(_cdf, levels)) - 1,
        2 * weighted_sum(kernels.SECH_WEIGHTS, map(_pdf, levels)) / s,
    )
    is_narrow = v < number(WIDE**2)
    mean, slope = (
        sympy.Piecewise((first, is_narrow), (second, True))
        for first, second in zip(narrow, wide, strict=True)
    )
    return mean, slope


def _sigmoid(mu: Expr, v: Expr) -> Moments:
    mean, slope = _tanh(mu / 2, v / 4)
    return (1 + mean) / 2, slope / 4


def _by_quadrature(curve: Expr, mu: Expr, v: Expr) -> Moments:
    (a,) = curve.free_symbols
    if v == 0:
        return curve.xreplace({a: mu}), sympy.S.Zero
    s = sympy.sqrt(v)
    if kinks := curves.kinks(curve):
        pieces = itertools.pairwise([-math.inf, *kinks, math.inf])
        means, crosses = zip(*(_over_piece(curve, mu, s, *ends) for ends in pieces), strict=True)
        return sympy.Add(*means), sympy.Add(*crosses) / s
    values = [curve.xreplace({a: mu + s * number(node)}) for node in kernels.FINE_NODES]
    cross = weighted_sum(kernels.FINE_WEIGHTS * kernels.FINE_NODES, values)
    return weighted_sum(kernels.FINE_WEIGHTS, values), cross / s


def _over_piece(curve: Expr, mu: Expr, s: Expr, low: float, high: float) -> tuple[Expr, Expr]:
    """What the stretch between two kinks adds to E f and to E f z, where a = mu + s z."""
    (a,) = curve.free_symbols
    within = (max(low, high - 1 - abs(high)) + high) / 2 if high < math.inf else low + 1 + abs(low)
    switches = [each for each in curve.atoms(Relational) if (each.lhs - each.rhs).diff(a).is_number]
    branch = curve.xreplace({each: each.subs(a, within) for each in switches})
    far = number(kernels.FAR)
    start, stop = (
        clipped((number(end) - mu) / s, -kernels.FAR, kernels.FAR) if math.isfinite(end) else side
        for end, side in ((low, -far), (high, far))
    )
    nodes = [weighted_sum([(1 - t) / 2, (1 + t) / 2], [start, stop]) for t in kernels.PIECE_NODES]
    # A piece that is out of reach has no width, but its branch must still be finite.
    values = [_pdf(z) * branch.xreplace({a: clipped(mu + s * z, low, high)}) for z in nodes]
    crosses = [z * value for z, value in zip(nodes, values, strict=True)]
    half = (stop - start) / 2
    weights = kernels.PIECE_WEIGHTS
    return half * weighted_sum(weights, values), half * weighted_sum(weights, crosses)


BY_NAME: dict[str, Callable[[Expr, Expr], Moments]] = {
    "relu": _relu,
    "tanh": _tanh,
    "sigmoid": _sigmoid,
    "erf": _erf,
    "gelu": _gelu,
}
