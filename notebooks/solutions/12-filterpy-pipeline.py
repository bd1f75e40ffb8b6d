"""Solutions for lesson 12. In the notebook: %run -i solutions/12-filterpy-pipeline.py"""

import numpy as np

import statlin as sl


def two_variances(a, Omega, k):
    reach = a ** np.arange(k)
    return Omega * np.sum(reach**2), Omega * np.sum(reach) ** 2


def holding_rate(model, level):
    ((of_level, of_pump),), (b,), _ = model.linearize([level], u=0)
    return (level - of_level * level - b) / of_pump


def teach(kf, bnn, x, y, R):
    # Linearize about the filter's present belief, and not about the network's prior.
    H, b, Omega = bnn.linearize(x, at=sl.Gaussian(kf.x, kf.P))
    kf.update(y - b, R=R + Omega, H=H)
    return kf.x
