"""Solutions for lesson 8. In the notebook: %run -i solutions/08-beyond-gaussians.py"""

import numpy as np


def reweigh(probabilities, transition, logliks):
    # A common factor cancels, so take out the largest.
    weights = (probabilities @ transition) * np.exp(logliks - logliks.max())
    return weights / weights.sum()


def collapse(weights, means, covs):
    mean = weights @ means
    offsets = means - mean
    return mean, np.tensordot(weights, covs, 1) + offsets.T * weights @ offsets


def resample(weights, offset):
    pointers = (offset + np.arange(len(weights))) / len(weights)
    return np.searchsorted(np.cumsum(weights), pointers)
