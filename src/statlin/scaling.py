"""Standardises columns, from running moments."""

import numpy as np

from statlin.checks import Array


class Scaling:
    """A column that has never varied becomes zero, so that a new value in it does no harm.

    With `tames_rare`, no column is stretched to a range of more than four: a pixel that is almost
    always blank would otherwise become huge whenever it is not.
    """

    def __init__(self, width: int, tames_rare: bool = False) -> None:
        self.count, self.tames_rare = 0, tames_rare
        self.mean, self.squares = np.zeros((2, width))
        self.low, self.high = np.full(width, np.inf), np.full(width, -np.inf)

    def add(self, rows: Array) -> None:
        mean, count = rows.mean(axis=0), self.count + len(rows)
        between = (mean - self.mean) ** 2 * self.count * len(rows) / count
        self.squares = self.squares + np.sum((rows - mean) ** 2, axis=0) + between
        self.mean, self.count = self.mean + (mean - self.mean) * len(rows) / count, count
        self.low, self.high = (
            np.minimum(self.low, rows.min(axis=0)),
            np.maximum(self.high, rows.max(axis=0)),
        )

    @property
    def varies(self) -> Array:
        """Rounding gives a constant column a spread of its own, so judge it against the mean."""
        return np.asarray(self.high - self.low > 1e-10 * np.abs(self.mean))

    @property
    def scale(self) -> Array:
        std = np.sqrt(self.squares / self.count)
        std = np.maximum(std, (self.high - self.low) / 4) if self.tames_rare else std
        return np.where(self.varies, std, 1.0)

    def __call__(self, rows: Array) -> Array:
        return np.ascontiguousarray(np.where(self.varies, (rows - self.mean) / self.scale, 0.0))
