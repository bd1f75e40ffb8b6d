"""Unconstrained coordinates for what `tune` fits. Zero is the model's own value.

Each class has `value(z)`, and `is_log`: 1 for each coordinate that is the logarithm of a variance.
"""

import math
from collections.abc import Sequence

import numpy as np

from statlin.backend import Indices
from statlin.kernels.basics.bounds import Ends
from statlin.support.checks import Array


class ParameterCoordinate:
    """start·exp(power·z) for a variance (power 1) or a standard deviation (power ½).

    With no power it is linear near zero, and logarithmic far out.
    """

    def __init__(self, start: float, power: float) -> None:
        self.start = start
        self.power = power
        self.is_log = np.array([float(power > 0)])

    def value(self, z: Array) -> float:
        if self.power:
            return self.start * float(np.exp(self.power * z[0]))
        unit = abs(self.start) or 1.0
        return unit * float(np.sinh(z[0] + np.arcsinh(self.start / unit)))


class BoundedCoordinate(ParameterCoordinate):
    """The same, bent so that it nears each bound as a variance nears zero.

    A start on a bound would never move, so zero is then a little way inside.
    """

    def __init__(self, start: float, power: float, ends: Ends) -> None:
        from scipy.optimize import brentq

        super().__init__(start, power)
        self.ends = ends
        self.low, self.high = map(self._locate, ends)
        margin = min(0.01, (self.high - self.low) / 100)
        target = float(np.clip(0.0, self.low + margin, self.high - margin))
        self.offset = brentq(lambda z: self._bent(z) - target, -30.0, 30.0)

    def _locate(self, value: float) -> float:
        """The inverse of the unbounded `value`."""
        if self.power:
            return math.log(value / self.start) / self.power if value > 0 else -math.inf
        unit = abs(self.start) or 1.0
        return math.asinh(value / unit) - math.asinh(self.start / unit)

    def _bent(self, z: float) -> float:
        """z, clipped with rounded corners."""
        corners = np.logaddexp(0, -abs(z - self.low)) - np.logaddexp(0, -abs(z - self.high))
        return float(np.clip(z, self.low, self.high) + corners)

    def value(self, z: Array) -> float:
        bent = np.array([self._bent(z[0] + self.offset)])
        return float(np.clip(super().value(bent), *self.ends))


class CorrelatedBlock:
    """Entries of a covariance that are correlated with each other, and with no others.

    Each has its log variance. With correlations I + A, the others are the entries of A stretched
    along its ray until the edge of definiteness lies at infinity; that keeps A's zeros. A singular
    block, such as G Gᵀ q, is on that edge already, and has only a common scale.
    """

    def __init__(self, entries: Indices, start: Array) -> None:
        self.entries = entries
        self.where = np.ix_(entries, entries)
        self.start = start[np.ix_(entries, entries)]
        self.std = np.sqrt(np.diag(self.start))
        A = self.start / np.outer(self.std, self.std) - np.eye(len(entries))
        self.pairs = np.nonzero(np.triu(A, 1))
        depth = -np.linalg.eigvalsh(A)[0]
        self.is_singular = depth > 1 - 1e-9
        if self.is_singular:
            self.is_log = np.ones(1)
        else:
            stretch = np.arctanh(depth) / depth if len(entries) > 1 else 1
            self.stretched = A[self.pairs] * stretch
            self.is_log = np.repeat([1.0, 0.0], [len(entries), len(self.stretched)])

    def value(self, z: Array) -> Array:
        if self.is_singular:
            return np.asarray(self.start * np.exp(z[0]))
        size = len(self.std)
        A = np.zeros((size, size))
        A[self.pairs] = self.stretched + z[size:]
        A += A.T
        depth = -np.linalg.eigvalsh(A)[0]
        std = self.std * np.exp(z[:size] / 2)
        correlation = np.eye(size) + (A * np.tanh(depth) / depth if depth > 0 else A)
        return np.asarray(np.outer(std, std) * correlation)

    def locate(self, matrix: Array) -> Array:
        """The inverse of `value`."""
        if self.is_singular:
            return np.log([matrix[0, 0] / self.start[0, 0]])
        std = np.sqrt(np.diag(matrix))
        A = matrix / np.outer(std, std) - np.eye(len(std))
        depth = min(-np.linalg.eigvalsh(A)[0], 1 - 1e-15)
        stretched = A[self.pairs] * (np.arctanh(depth) / depth if depth > 0 else 1)
        return np.concatenate([2 * np.log(std / self.std), stretched - self.stretched])


class NoiseCoordinates:
    """A whole Q or R. Whatever starts at zero stays zero."""

    def __init__(self, start: Array) -> None:
        from scipy.sparse.csgraph import connected_components

        count, labels = connected_components(start != 0, directed=False)
        groups = [np.flatnonzero(labels == label) for label in range(count)]
        self.start = start
        self.blocks = [CorrelatedBlock(g, start) for g in groups if start[g[0], g[0]] > 0]
        self.is_log = np.concatenate([np.zeros(0), *(block.is_log for block in self.blocks)])

    def value(self, z: Array) -> Array:
        matrix = np.zeros_like(self.start)
        for block, part in zip(self.blocks, split(z, self.blocks), strict=True):
            matrix[block.where] = block.value(part)
        return matrix


Coordinates = ParameterCoordinate | CorrelatedBlock | NoiseCoordinates


def split(z: Array, owners: Sequence[Coordinates]) -> list[Array]:
    """Each owner's own part of a point."""
    return np.split(z, np.cumsum([len(owner.is_log) for owner in owners]))[:-1]
