"""Where the data of a learned function lie, in all its arguments together."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from statlin.kernels.networks.fixed_units import FADE
from statlin.support.checks import Array

MOST_LANDMARKS = 400
NEAR = 0.1  # for one argument, in half ranges. It grows as the root of their number.


@dataclass(frozen=True, eq=False)
class DataRegion:
    """Balls of one radius around landmarks, which are points that the data visited.

    Both are in arguments that have been scaled to run from −1 to 1.
    """

    landmarks: Array
    radius: float

    @classmethod
    def around(cls, points: Array) -> Self:
        """Choose each landmark as the point furthest from those so far."""
        near = NEAR * np.sqrt(points.shape[1])
        # A long record is thinned to one point in each cell of a grid much finer than that.
        cells = np.round(points * (4 / NEAR))
        points = points[np.sort(np.unique(cells, axis=0, return_index=True)[1])]
        distances = np.full(len(points), np.inf)
        chosen = [0]
        while True:
            offsets = points - points[chosen[-1]]
            distances = np.minimum(distances, np.sqrt(np.einsum("ij,ij->i", offsets, offsets)))
            if distances.max() <= near / 2 or len(chosen) == MOST_LANDMARKS:
                return cls(points[chosen], float(max(near, 1.2 * distances.max())))
            chosen.append(int(distances.argmax()))

    def distance(self, points: Array) -> Array:
        """To the nearest landmark."""
        from scipy.spatial import KDTree

        return np.asarray(KDTree(self.landmarks).query(points)[0])

    def trust(self, points: Array) -> Array:
        """1 within the region, falling smoothly to 0 beyond it."""
        gone = np.clip((self.distance(points) - self.radius) / FADE, 0, 1)
        return np.asarray(1 - gone**2 * (3 - 2 * gone))
