"""Solutions for lesson 5. In the notebook: %run -i solutions/05-linearization.py"""

import numpy as np


def linearize_square(m, v):
    # With x = m + d, x² = (m² + v) + 2 m d + (d² − v), and the last term is uncorrelated with d.
    return 2 * m, v - m * m, 2 * v * v


def update(m, P, y, R, H, b, Omega):
    S = H @ P @ H.T + Omega + R
    K = np.linalg.solve(S, H @ P).T
    return m + K @ (y - H @ m - b), P - K @ S @ K.T


def slope_of_sine(m, v):
    # E cos x is the real part of E exp(i x) = exp(i m − v/2).
    return np.cos(m) * np.exp(-v / 2)
