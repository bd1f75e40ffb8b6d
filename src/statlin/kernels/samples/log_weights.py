"""Weights that are kept as logarithms, so that none underflows for good."""

import math

from statlin.backend import Vector, kernel
from statlin.kernels.basics.linalg import fill


@kernel
def from_logs(logs: Vector, weights: Vector) -> float:
    """weights ∝ exp(logs), summing to 1. Returns log Σ exp(logs); if that is −∞, they are zero."""
    top = -math.inf
    for j in range(len(logs)):
        top = max(top, logs[j])
    if top == -math.inf:
        fill(weights, 0.0)
        return top
    total = 0.0
    for j in range(len(logs)):
        weights[j] = math.exp(logs[j] - top)
        total += weights[j]
    for j in range(len(logs)):
        weights[j] /= total
    return top + math.log(total)
