"""Solutions for lesson 3. In the notebook: %run -i solutions/03-modelling.py"""

import numpy as np

import statlin as sl


def wandering_bias(tau, q, dt):
    F = np.exp(-dt / tau)
    return F, q * tau / 2 * (1 - F**2)


def compose(first, second):
    (F1, Q1), (F2, Q2) = first, second
    return F2 @ F1, F2 @ Q1 @ F2.T + Q2


def with_offset(A, Qc):
    # An unknown constant is a state with no dynamics and no noise.
    sensors = {
        "camera": sl.Sensor([1, 0, 0], R=0.05**2),
        "tachometer": sl.Sensor([0, 1, 1], R=0.09),
    }
    dynamics = sl.Continuous(np.pad(A, (0, 1)), Qc=np.pad(Qc, (0, 1)))
    return sl.StateSpace(dynamics, sensors, prior=sl.Gaussian([2, 0, 0], [0.1, 0.1, 1]))
