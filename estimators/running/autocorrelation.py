"""How long errors persist."""

import numpy as np

from statlin.support.checks import Array


def autocorrelation(series: Array) -> Array:
    """About zero, not about the mean, so that a bias counts as correlation."""
    spectrum = np.fft.rfft(series, 2 * len(series), axis=0)
    sums = np.fft.irfft(np.abs(spectrum) ** 2, axis=0)[: len(series)]
    return np.asarray(sums / np.maximum(sums[0], 1e-300))
