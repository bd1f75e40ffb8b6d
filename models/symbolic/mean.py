"""A function belief's mean, written out in full."""

import math

import numpy as np
import sympy
from sympy import Expr

from statlin import gaussian, rules
from statlin.gaussian import Gaussian
from statlin.kernels.networks.fixed_units import FADE
from statlin.models.data_region import DataRegion
from statlin.models.fixed_layer import FixedLayer
from statlin.models.symbolic import activations
from statlin.models.symbolic.writing import Max, Min, clipped, least, number, weighted_sum
from statlin.models.terms import OneHiddenLayer
from statlin.models.unknown_function import FunctionPosterior


def means(function: FunctionPosterior) -> list[Expr]:
    """One for each of its outputs, in the user's symbols."""
    term = function.term
    network = term.network
    inputs = term.arguments.in_own_symbols()
    ends = function.bounds.by_name(term.names)
    found = []
    for k in function.outputs:
        if isinstance(network, FixedLayer):
            raw = _of_fixed_layer(network, function.weights, inputs, k)
        else:
            assert isinstance(network, OneHiddenLayer)
            spread, _ = rules.network_settings(function.rule)
            raw = _of_hidden_layer(network, function.weights, spread, inputs, k)
        mean = number(function.nominal[k]) + number(term.scale[k]) * raw
        found.append(clipped(mean, *ends.get(term.names[k], (-math.inf, math.inf))))
    return found


def _of_fixed_layer(layer: FixedLayer, weights: Gaussian, inputs: list[Expr], output: int) -> Expr:
    scales = zip(inputs, layer.centre, layer.reach, strict=True)
    z = [(item - number(centre)) / number(reach) for item, centre, reach in scales]
    units = [
        sympy.erf(weighted_sum(a, z) + number(c), evaluate=False)
        for a, c in zip(layer.A, layer.c, strict=True)
    ]
    w = weights.mean.reshape(layer.outputs, -1)[output]
    untrusted = weighted_sum(w, [sympy.S.One, *z, *units])
    plane = weighted_sum(layer.plane[output], [sympy.S.One, *z])
    if layer.region is None or untrusted == plane:
        return untrusted
    return plane + _trust(layer.region, z) * (untrusted - plane)


def _trust(region: DataRegion, z: list[Expr]) -> Expr:
    """As `DataRegion.trust`. The root is never of zero, where its slope would be NaN."""
    squares = [
        sympy.Add(*((item - number(at)) ** 2 for item, at in zip(z, landmark, strict=True)))
        for landmark in region.landmarks
    ]
    radius = number(region.radius)
    distance = sympy.Pow(Max(least(squares), radius**2), sympy.S.Half, evaluate=False)
    gone = Min((distance - radius) / number(FADE), sympy.S.One)
    return 1 - 3 * gone**2 + 2 * gone**3


def _of_hidden_layer(
    network: OneHiddenLayer, weights: Gaussian, spread: float, inputs: list[Expr], output: int
) -> Expr:
    """L z + Σ E[V φ(a)] with a = W z. By Stein's lemma each is E V · E φ + Cov(V, a) · E φ′."""
    z = [*inputs, sympy.S.One]
    w = weights.mean
    P = spread * gaussian.finite_cov(weights)
    W, L, V = network.places()
    parts = [weighted_sum(w[L[output]], z)]
    for unit, v in zip(W, V[output], strict=True):
        # As a sum of squares, which rounding cannot make negative.
        root = gaussian.factorised(P[np.ix_(unit, unit)]).root
        variance = sympy.Add(*(weighted_sum(row, z) ** 2 for row in root))
        mean, slope = activations.moments(network.activation, weighted_sum(w[unit], z), variance)
        parts += [number(w[v]) * mean, weighted_sum(P[v, unit], z) * slope]
    return sympy.Add(*parts)
