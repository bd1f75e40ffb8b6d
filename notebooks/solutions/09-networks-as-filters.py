"""Solutions for lesson 9. In the notebook: %run -i solutions/09-networks-as-filters.py"""

import numpy as np


def product_moments(m, P, mu, C):
    return m @ mu, m @ C @ m + mu @ P @ mu + np.trace(P @ C)


def probit_mean(mu, v):
    from scipy.special import ndtr

    # a less that normal is N(μ, v + 1), and we ask how often it is positive.
    return ndtr(mu / np.sqrt(1 + v))


def neuron_omega(mean, variance, cross, v):
    # It is the residual variance of a regression; Cauchy-Schwarz says the same.
    return variance - cross**2 / v
