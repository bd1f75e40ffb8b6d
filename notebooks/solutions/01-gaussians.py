"""Solutions for lesson 1. In the notebook: %run -i solutions/01-gaussians.py"""

import numpy as np


def fuse(m1, v1, m2, v2):
    # Precisions add, and the mean is weighted by them.
    variance = 1 / (1 / v1 + 1 / v2)
    return variance * (m1 / v1 + m2 / v2), variance


def condition_by_information(m, P, y, H, R):
    # It inverts n × n where the gain inverts m × m, so it wins with many outputs and a diagonal R.
    weighted = np.linalg.solve(R, H).T
    P_new = np.linalg.inv(np.linalg.inv(P) + weighted @ H)
    return P_new @ (np.linalg.solve(P, m) + weighted @ y), P_new


def regressors(load):
    # The model must be linear in θ, but need not be linear in the load.
    return np.column_stack([np.ones_like(load), load, load**2])
