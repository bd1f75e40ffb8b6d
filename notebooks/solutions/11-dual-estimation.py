"""Solutions for lesson 11. In the notebook: %run -i solutions/11-dual-estimation.py"""

import numpy as np

import statlin as sl


def predict_joint(P, F_top, Q):
    n, T, new = len(F_top), F_top @ P, P.copy()
    new[:n], new[:, :n] = T, T.T
    new[:n, :n] = T @ F_top.T + Q
    return new


def wakeful(model, c):
    # drift=1e-3 works too, at the price of a noisier estimate while nothing changes.
    return sl.DualFilter(sl.augment(model, {c: sl.Gaussian(0, 1)}), adapt="weights")


def final_covariance():
    # The sum becomes known. The difference is never seen, and keeps its prior variance of 2.
    return np.array([[0.5, -0.5], [-0.5, 0.5]])
