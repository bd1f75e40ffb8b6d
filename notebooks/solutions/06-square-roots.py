"""Solutions for lesson 6. In the notebook: %run -i solutions/06-square-roots.py"""

import numpy as np


def root_predict(U, F, Q_root):
    # The old sources, carried through F, and those of the noise.
    return np.linalg.qr(np.vstack([U @ F.T, Q_root]), mode="r")


def joseph(P, K, H, R):
    rest = np.eye(len(P)) - K @ H
    return rest @ P @ rest.T + K @ R @ K.T


def givens(a, b):
    r = np.hypot(a, b)
    return a / r, b / r
