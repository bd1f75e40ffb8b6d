"""Solutions for lesson 4. In the notebook: %run -i solutions/04-tuning.py"""

import numpy as np


def nees(errors, covs):
    whitened = np.linalg.solve(covs, errors[..., None])[..., 0]
    return np.mean(np.sum(errors * whitened, axis=1))


def best_scale(v, s):
    # The slope in c of Σ (log c + v²/(c s)) is zero at the mean NIS.
    return np.mean(v * v / s)


def nis_band(count):
    from scipy.stats import chi2

    # The innovations are independent, so their squares add up to a chi-square.
    return chi2.ppf([0.005, 0.995], count) / count
