"""Solutions for lesson 2. In the notebook: %run -i solutions/02-kalman-filter.py"""

import numpy as np


def steady_gain(q, r):
    # p = p r / (p + r) + q, so p² − q p − q r = 0.
    p = (q + np.sqrt(q * q + 4 * q * r)) / 2
    return p / (p + r)


def forecast(m, P, F, Q, steps):
    # Noise is integrated twice on its way to the position, whose variance grows as steps³.
    for _ in range(steps):
        m, P = F @ m, F @ P @ F.T + Q
    return m, P


def observable_rank(F, H):
    views = [H @ np.linalg.matrix_power(F, k) for k in range(len(F))]
    return np.linalg.matrix_rank(np.vstack(views))
