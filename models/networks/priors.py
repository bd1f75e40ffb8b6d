"""Priors for a network's weights, on standardised data.

D is a hidden layer's fan-in plus one, and U the output layer's fan-in. Each prior's mean is a
random draw, since a zero mean never breaks the symmetry between units.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from statlin.gaussian import Gaussian
from statlin.models.networks.architecture import Architecture


class _LayerPrior(NamedTuple):
    """Variances: of the weights and biases, and of the draws of their means."""

    weights: float
    biases: float
    weight_draws: float
    bias_draws: float


def _drawn(
    shape: Architecture,
    rng: np.random.Generator,
    hidden: Callable[[int, int], _LayerPrior],
    output: _LayerPrior,
) -> Gaussian:
    variance, draw = np.zeros((2, shape.weights))
    parts = zip(shape.layers, shape.by_layer(variance), shape.by_layer(draw), strict=True)
    weighted = [part for part in parts if part[0].weights]
    for k, (layer, v, d) in enumerate(weighted):
        prior = output if k == len(weighted) - 1 else hidden(k, layer.reads + 1)
        v[:, : layer.reads] = prior.weights
        v[:, layer.reads :] = prior.biases
        d[:, : layer.reads] = prior.weight_draws
        d[:, layer.reads :] = prior.bias_draws
    return Gaussian(np.sqrt(draw) * rng.standard_normal(len(draw)), variance)


def _hidden(_: int, D: int) -> _LayerPrior:
    return _LayerPrior(1 / D, 4 / D, 1 / D, 4 / D)


def uniform(
    shape: Architecture, rng: np.random.Generator, variance: float, draw: float
) -> Gaussian:
    every = _LayerPrior(variance, variance, draw, draw)
    return _drawn(shape, rng, lambda *_: every, every)


def default(shape: Architecture, rng: np.random.Generator) -> Gaussian:
    """For one pass of regression."""
    U = shape.layers[-1].reads
    return _drawn(shape, rng, _hidden, _LayerPrior(4 / U, 1, 1 / U, 0))


def for_regression_passes(shape: Architecture, rng: np.random.Generator) -> Gaussian:
    U = shape.layers[-1].reads
    return _drawn(shape, rng, _hidden, _LayerPrior(1 / U, 1, 0.25 / U, 0))


def for_class_passes(shape: Architecture, rng: np.random.Generator) -> Gaussian:
    """Unit variances, around a mean that is small enough to start with no confident mistakes."""

    def layer(_: int, D: int) -> _LayerPrior:
        return _LayerPrior(1.0, 1.0, min(0.25, 4 / D), min(0.25, 4 / D))

    return _drawn(shape, rng, layer, layer(0, shape.layers[-1].reads + 1))


def for_one_pass_of_classes(
    shape: Architecture, rng: np.random.Generator, input_power: float
) -> Gaussian:
    """A unit gets a variance of 20, but no weight more than 1. `input_power` is E input²."""
    if len(shape.layers) == 1 or not shape.is_plain:
        return for_class_passes(shape, rng)

    def hidden(k: int, D: int) -> _LayerPrior:
        variance = min(20 / (1 + (D - 1) * (1.0 if k else input_power)), 1.0)
        return _LayerPrior(variance, variance, 4 / D, 4 / D)

    U = shape.layers[-1].reads
    return _drawn(shape, rng, hidden, _LayerPrior(min(8 / U, 1.0), min(8 / U, 1.0), 4 / U, 0))
