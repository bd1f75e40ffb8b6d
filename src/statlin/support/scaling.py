"""Standardises columns, from running moments."""

import numpy as np
from numpy.typing import NDArray

from statlin.support.checks import Array

GAP = 4.0  # between a wild value's distance from the median and the next value's
FEWEST = 4, 30  # other values off the median to judge a gap by: a quarter of the rows, within these
LARGEST = 1e150  # so that squares are finite


def far_out(rows: Array, gap: float = GAP) -> NDArray[np.bool_]:
    """The few entries that lie `gap` times further from their column's median than all the rest.

    A long tail has no such gap, and a cluster of more than two rows and 0.2% is taken as real.
    """
    found = np.zeros(rows.shape, dtype=bool)
    fewest = int(np.clip(len(rows) // 4, *FEWEST))
    for j, column in enumerate(rows.T):
        distances = np.abs(column / 2 - np.median(column / 2))  # halved, against overflow
        ranked = -np.sort(-distances[distances > 0])
        most = min(2 + len(rows) // 500, len(ranked) - fewest)
        if most <= 0:
            continue
        gaps = np.flatnonzero(ranked[:most] / gap > ranked[1 : most + 1])
        if len(gaps):
            found[:, j] = distances >= ranked[gaps[-1]]
    return found


class Scaling:
    """A column that has never varied becomes zero, so that a new value in it does no harm.

    With `tames_rare`, no column is stretched to a range of more than four: a pixel that is almost
    always blank would otherwise become huge whenever it is not.
    """

    def __init__(self, width: int, tames_rare: bool = False) -> None:
        self.count = 0
        self.tames_rare = tames_rare
        self.patience = 1.0  # how many leeways outside the range a streamed value may lie
        self.mean = np.zeros(width)
        self.squares = np.zeros(width)
        self.low = np.full(width, np.inf)
        self.high = np.full(width, -np.inf)

    def add(self, rows: Array) -> None:
        mean = rows.mean(axis=0)
        count = self.count + len(rows)
        between = (mean - self.mean) ** 2 * self.count * len(rows) / count
        self.squares = self.squares + np.sum((rows - mean) ** 2, axis=0) + between
        self.mean = self.mean + (mean - self.mean) * len(rows) / count
        self.count = count
        self.low = np.minimum(self.low, rows.min(axis=0))
        self.high = np.maximum(self.high, rows.max(axis=0))

    def add_tame(self, rows: Array) -> NDArray[np.bool_]:
        """Add the rows that hold no wild value, and say which those are."""
        is_tame = np.asarray(~far_out(rows).any(axis=1))
        if 2 * is_tame.sum() <= len(rows):  # few rows of many columns: too few to judge by
            is_tame[:] = True
        self.add(rows[is_tame])
        return is_tame

    def add_if_tame(self, row: Array) -> None:
        """Each wild row doubles the patience, so that a real change gets through."""
        outside = np.maximum(row - self.high, self.low - row)
        if np.any(outside > 0) and np.any(self.varies & (outside > self.patience * self._leeway)):
            self.patience *= 2
        else:
            self.patience = max(0.9 * self.patience, 1.0)
            self.add(row[None])

    @property
    def _leeway(self) -> Array:
        """A range; or many, for a column that so rarely moves that its range says little."""
        extent = self.high - self.low
        rarity = extent / (np.sqrt(self.squares / self.count) + 1e-300) / 4
        return np.asarray(extent * np.maximum(rarity, 1.0) ** 4)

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
