"""Solutions for lesson 7. In the notebook: %run -i solutions/07-smoothing.py"""

import numpy as np


def smooth_at_once(y, q, r):
    # The normal equations are tridiagonal. The filter and smoother solve them in linear time.
    D = np.diff(np.eye(len(y)), axis=0)
    return np.linalg.solve(np.eye(len(y)) / r + D.T @ D / q, y / r)


def coverage(mean, std, actual):
    # One forecast's errors are strongly correlated, so they count as a handful of samples.
    return np.mean(np.abs(actual - mean) < 1.96 * std)


def given_the_next(m, P, F, Q, x_next):
    ahead = F @ P @ F.T + Q
    J = np.linalg.solve(ahead, F @ P).T
    return m + J @ (x_next - F @ m), P - J @ ahead @ J.T
