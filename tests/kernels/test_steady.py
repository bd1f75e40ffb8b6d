"""Skipping the covariance once it has settled must change results by rounding at most."""

import numpy as np
import pytest
import sympy
from support import close

import statlin as sl

F, H, B = np.array([[0.9, 0.2], [0.0, 0.7]]), np.array([[1.0, 0], [1, 1]]), np.array([[0.0], [1]])


def model(unit=1.0, rows=None):
    """With `rows`, F is a stack, which keeps the filter on its general path."""
    return sl.StateSpace(
        sl.Discrete(F if rows is None else np.tile(F, (rows, 1, 1)), Q=0.1 * unit**2, B=B),
        sl.Sensor(H, R=[unit**2, 0.5 * unit**2]),
        prior=sl.Gaussian([0, 0], unit**2),
    )


def data(rows=600):
    rng = np.random.default_rng(0)
    y, u = rng.normal(size=(rows, 2)), rng.normal(size=rows)
    y[150:300, 0] = y[400:403] = np.nan
    return y, u


@pytest.mark.parametrize("method", ["filter", "smooth"])
@pytest.mark.parametrize("unit", [1e-9, 1e9])
def test_it_equals_the_general_path_in_any_units(form, method, unit):
    y, u = (unit * part for part in data())
    quick, general = (
        getattr(sl.KF(model(unit, rows), form=form), method)(y, u=u) for rows in (None, len(y))
    )
    close(quick.mean / unit, general.mean / unit, 1e-12)
    close(quick.cov / unit**2, general.cov / unit**2, 1e-12)
    close(np.nan_to_num(quick.nis), np.nan_to_num(general.nis), 1e-12)
    close(quick.loglik, general.loglik, 1e-12)


def test_where_a_record_is_cut_changes_no_bit(form):
    (y, u), kf = data(), sl.KF(model(), form=form)
    whole = kf.filter(y, u=u)
    assert np.array_equal(whole.cov[120], whole.cov[149])
    parts = [kf.advance(y[k : k + 7], u=u[k : k + 7]) for k in range(0, len(y), 7)]
    assert np.array_equal(np.vstack([part.mean for part in parts]), whole.mean)
    assert np.array_equal(np.vstack([part.cov for part in parts]), whole.cov)


def test_a_change_of_step_is_followed(form):
    time = np.append(0.1 * np.arange(400), 40 + 0.5 * np.arange(200))
    y, track = (
        np.sin(time),
        sl.constant_velocity(["x"], Qc=2.0, R=0.1, prior=sl.Gaussian([0, 0], 1)),
    )
    run, P = sl.KF(track, form=form).filter(y, time=time), np.eye(2)
    for k, dt in enumerate(np.diff(time, prepend=0)):
        step = np.array([[1, dt], [0, 1]])
        P = step @ P @ step.T + 2 * np.array([[dt**3 / 3, dt**2 / 2], [dt**2 / 2, dt]])
        P = P - np.outer(P[0], P[0]) / (P[0, 0] + 0.1)
        close(run.cov[k], P, 1e-11)


@pytest.mark.parametrize("varies", ["slope", "noise"])
def test_a_slope_or_noise_that_follows_the_input_is_never_taken_for_steady(form, varies):
    x, u = sympy.symbols("x u")
    slope, noise = (u, 1) if varies == "slope" else (1, u**2)
    changing = sl.StateSpace(
        sl.Discrete({x: 0.5 * slope * x}, Q=noise),
        sl.Sensor({"y": x}, R=1),
        inputs=[u],
        prior=sl.Gaussian(0, 1),
    )
    inputs, P = np.repeat([1.0, 2.0], 100), 1.0
    for _ in range(100):
        P = P + 1 if varies == "slope" else 0.25 * P + 4
        P = P / (P + 1)
    close(sl.KF(changing, form=form).filter(np.zeros(200), u=inputs).cov[-1, 0, 0], P)
