"""How long errors persist."""

import numpy as np

from statlin.support.checks import Array


def autocorrelation(series: Array) -> Array:
    """About zero, not about the mean, so that a bias counts as correlation."""
    spectrum = np.fft.rfft(series, 2 * len(series), axis=0)
    sums = np.fft.irfft(np.abs(spectrum) ** 2, axis=0)[: len(series)]
    return np.asarray(sums / np.maximum(sums[0], 1e-300))


def persistence(series: Array) -> float:
    """How many entries are worth one independent one: twice the autocorrelation's sum, less 1.

    The sum stops where it first falls to its own noise.
    """
    correlations = autocorrelation(series)
    is_lost = np.append(correlations < 1 / np.sqrt(len(series)), True)
    return max(1.0, float(2 * correlations[: is_lost.argmax()].sum() - 1))
