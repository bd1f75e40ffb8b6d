"""Running medians, where only a few rows need one."""

import numpy as np
from numpy.typing import NDArray

from statlin.support.checks import Array


def at(values: Array, window: int, rows: NDArray[np.intp], origin: int = 0) -> Array:
    """These rows of SciPy's `median_filter`, with its ends mirrored."""
    from scipy.ndimage import median_filter

    if len(rows) * window >= len(values):
        return np.asarray(median_filter(values, window, origin=origin, mode="mirror")[rows])
    places = np.abs(rows[:, None] + np.arange(window) - (window // 2 + origin))
    last = len(values) - 1
    return np.sort(values[last - np.abs(last - places)], axis=1)[:, window // 2]
