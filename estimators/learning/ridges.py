"""Finds that a function of several arguments is nearly one of a single mixture of them.

Much physics turns on a difference: of two angles, speeds or temperatures. The units across
arguments are too coarse for a sharp bend in that, so it gets units of its own.
"""

import numpy as np

from statlin.models.fixed_layer import FixedLayer
from statlin.support.checks import Array

ALIGNED = 0.9  # the share of the squared slopes that must lie along one direction
ALONG_ONE = 0.97  # a direction's largest entry, beyond which it is just that argument
BENT = 0.97  # the most of the function's variance that a plane may explain
STEP = 1e-4  # of a difference, in half ranges


def directions(layer: FixedLayer, w: Array, visited: Array) -> list[Array]:
    """Unit vectors in the scaled arguments, at most one for each output."""
    found = []
    features = layer.features(visited)
    lines = features[:, : 1 + layer.inputs]
    rises = [layer.features(visited + step) - features for step in np.diag(STEP * layer.reach)]
    for weights in w.reshape(layer.outputs, -1):
        slopes = np.array(rises) @ weights
        squares, vectors = np.linalg.eigh(slopes @ slopes.T)
        direction = vectors[:, -1]
        is_ridge = squares[-1] > ALIGNED * squares.sum() and np.abs(direction).max() < ALONG_ONE
        if is_ridge and _is_bent(lines, features @ weights):
            found.append(direction)
    return found


def _is_bent(lines: Array, values: Array) -> bool:
    plane = lines @ np.linalg.lstsq(lines, values, rcond=None)[0]
    return bool(plane.var() < BENT * values.var())
