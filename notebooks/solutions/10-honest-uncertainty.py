"""Solutions for lesson 10. In the notebook: %run -i solutions/10-honest-uncertainty.py"""

import numpy as np


def log_loss(p, labels):
    return -np.mean(np.log(np.where(labels == 1, p, 1 - p)))


def moderated(mu, std):
    return 1 / (1 + np.exp(-mu / np.sqrt(1 + np.pi / 8 * std**2)))


def tempered_noise(R, passes):
    # Information adds, so the inverses must sum to 1/R.
    shares = 2.0 ** np.arange(passes)
    return R * shares.sum() / shares
