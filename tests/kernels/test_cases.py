"""Faults reported against other filter libraries, each with its exact answer."""

from functools import partial

import numpy as np
import pytest
import sympy
from support import WRITINGS, close, linear_model

import statlin as sl

NAN, I2, P2 = np.nan, np.eye(2), [[2, 1], [1, 2]]


@pytest.fixture(params=WRITINGS)
def make(request, rule, form):
    def build(*numbers, model=None, **options):
        described = linear_model(request.param, *numbers, **(model or {}))
        return sl.GaussianFilter(described, rule=rule, form=form, **options)

    return build


def is_normal(belief, mean, cov):
    close(belief.mean, np.atleast_1d(mean))
    close(belief.cov, np.atleast_2d(cov))


def test_sigma_points_see_Q(make):
    run = make(1, 1, 1, 1, 0, 1).filter([NAN, 1])
    is_normal(run.final, 2 / 3, 2 / 3)
    close(run.loglik, -1.63491134421)


@pytest.mark.parametrize("order", [slice(None), slice(None, None, -1)])
def test_one_channel_missing(make, order):
    f = make(I2, I2, 0, [[1, 0.5], [0.5, 1]], [0, 0], P2)
    close(f.update([3, NAN][order]).loglik, -2.96824467754)
    is_normal(f.state, [2, 1][order], np.array([[2, 1], [1, 5]])[order, order] / 3)


def test_the_smoother_knows_the_input(make):
    run = make(1, 1, 1, 1, 0, 1, np.eye(1)).smooth([NAN, 11, 20], u=[10, 10, 10])
    close([run.mean[1, 0], run.cov[1, 0, 0]], [21 / 2, 1 / 2])


@pytest.mark.parametrize("is_stack", [True, False])
@pytest.mark.parametrize(("F", "Q", "expected"), [(2, 1, [10 / 7, 2 / 7]), (1, 9, [7 / 8, 5 / 8])])
def test_the_smoother_knows_changing_F_and_Q(rule, form, F, Q, expected, is_stack):
    if is_stack:
        dynamics = sl.Discrete([[[1]], [[F]]], Q=[[[1]], [[Q]]])
    else:
        dynamics = sl.Discrete(lambda x, t: (F if t else 1) * x, Q=lambda x, t: Q if t else 1)
    model = sl.StateSpace(dynamics, sl.Sensor(1, R=1), prior=sl.Gaussian(0, 1))
    run = sl.GaussianFilter(model, rule=rule, form=form).smooth([NAN, 1, 4])
    close([run.mean[1, 0], run.cov[1, 0, 0]], expected)


@pytest.mark.parametrize("z", [(1, 2), (2, 1)])
def test_two_sensors_at_one_instant(make, z):
    f, stacked = make(1, 1, 1, 1, 0, 4), make(1, [[1], [1]], 1, 1, 0, 4)
    batch = f.filter(z, time=[5, 5]).final
    f.update(z[0])
    f.update(z[1])
    stacked.update(z)
    for belief in (f.state, stacked.state, batch):
        is_normal(belief, 4 / 3, 4 / 9)


def test_angles(make):
    variance, angles = np.radians(2) ** 2, {"angles": [0], "sensor_angles": [0]}
    f = make(1, 1, 0, variance, np.radians(179), variance, model=angles)
    f.update(np.radians(-177))
    is_normal(f.state, np.radians(-179), variance / 2)


@pytest.mark.parametrize("f", [1, lambda x: x, lambda x: (x + np.pi) % (2 * np.pi) - np.pi])
def test_angles_under_negative_weights(form, f):
    model = sl.StateSpace(
        sl.Discrete(f, Q=0), sl.Sensor(1, R=1), prior=sl.Gaussian(0, 2.25), angles=[0]
    )
    belief = sl.UKF(model, alpha=0.1, form=form).predict()
    np.testing.assert_allclose([belief.mean[0], belief.cov[0, 0]], [0, 2.25], atol=1e-10)


@pytest.mark.parametrize("h", [{"z": sympy.Symbol("x0") ** 2}, lambda x: x**2])
def test_linearize_at_the_prediction(form, h):
    model = sl.StateSpace(sl.Discrete(2, Q=0), sl.Sensor(h, R=1), prior=sl.Gaussian(1, 1))
    is_normal(sl.EKF(model, form=form).filter([NAN, 5]).final, 146 / 65, 4 / 65)


def test_square_root_likelihood(make):
    f = make(I2, I2, 0, 1, [0, 0], P2)
    close(f.update([1, 2]).loglik, -3.56509783725)
    is_normal(f.state, [7 / 8, 11 / 8], np.array([[5, 1], [1, 5]]) / 8)


def test_noise_as_one_number(make):
    close(make(I2, I2, 0.1, 1, [0, 0], 1).predict().cov, 1.1 * I2)


@pytest.mark.parametrize("steps", [[2], [0.5, 1.5]])
def test_irregular_steps(make, steps):
    f = make([[0, 1], [0, 0]], I2, [0, 1], 1, [0, 1], 1, model={"kind": sl.Continuous})
    for dt in steps:
        f.predict(dt=dt)
    is_normal(f.state, [2, 1], [[23 / 3, 4], [4, 3]])


def test_a_late_measurement(make):
    f = make(0, 1, 1, 1, 0, 1, model={"kind": sl.Continuous}, t0=0, max_delay=1)
    f.update(2, t=2)
    f.update(4, t=1)
    assert f.t == 2
    is_normal(f.state, 9 / 4, 5 / 8)


def test_a_gate_uses_the_squared_distance(make):
    f = make(1, 1, 0, 1, 0, 1, outliers=sl.Gate(0.99))
    rejected = f.update(4)
    close(rejected.nis, 8)
    assert not rejected.accepted
    is_normal(f.state, 0, 1)
    assert f.update(3).accepted
    is_normal(f.state, 1.5, 0.5)


def test_unknown_start(make):
    run = make([[1, 1], [0, 1]], [1, 0], 0, 1, [0, 0], np.inf).smooth([51, 53, 52, 56])
    close(run.mean[0], [50.9, 1.4])
    close(run.cov[0], [[0.7, -0.3], [-0.3, 0.2]])


def test_iterating_counts_the_data_once(make):
    f = make(1, 1, 0, 1, 0, 1, iterations=5)
    f.update(1)
    is_normal(f.state, 1 / 2, 1 / 2)


def test_no_hidden_jitter(make):
    f = make(1, 1, 0, 1e-12, 0, 1e-12)
    f.update(1e-6)
    is_normal(f.state, 5e-7, 5e-13)


@pytest.mark.parametrize("scale", [1e-18, 1.0, 1e18])
@pytest.mark.parametrize(
    ("matrix", "fault"),
    [
        ([[1, 0.5], [0.2, 1]], "symmetric"),
        ([[1, 2], [2, 1]], "indefinite"),
        ([[0, 1], [1, 1]], "indefinite"),
    ],
)
@pytest.mark.parametrize(
    ("name", "build"),
    [
        ("Q", partial(sl.Discrete, I2)),
        ("Qc", partial(sl.Continuous, I2)),
        ("R", partial(sl.Sensor, I2)),
        ("cov", partial(sl.Gaussian, [0, 0])),
    ],
)
def test_bad_covariances_are_refused(name, build, matrix, fault, scale):
    with pytest.raises(ValueError, match=f"^{name} .*{fault}"):
        build(**{name: scale * np.array(matrix)})


def test_bad_data_are_refused(make):
    f = make(I2, I2, 1, 1, [0, 0], 1)
    with pytest.raises(ValueError, match=r"data must have shape \(rows, 2\), got shape \(3, 1\)"):
        f.filter(np.zeros((3, 1)))
    with pytest.raises(ValueError, match=r"y must have shape \(2,\)"):
        f.update(1.0)
    with pytest.raises(ValueError, match=r"data must be finite.*row 1, column 0"):
        f.smooth([[0, 0], [np.inf, 0]])
    with pytest.raises(ValueError, match="infinite y"):
        f.update(np.array([0, -np.inf]))
    with pytest.raises(ValueError, match="time runs backwards at row 2"):
        f.filter(np.zeros((3, 2)), time=[0, 2, 1])


@pytest.mark.parametrize(
    ("f", "message"),
    [
        (lambda x: x[:1], r"f must return shape \(2,\), got shape \(1,\)"),
        (lambda x: 1.0, r"f must return shape \(2,\), got shape \(\)"),
        (lambda x: x[:, None], r"f must return shape \(2,\), got shape \(2, 1\)"),
        (lambda x: x * NAN, "f returned NaN"),
    ],
)
def test_bad_callables_are_refused(rule, form, f, message):
    model = sl.StateSpace(sl.Discrete(f, Q=1), sl.Sensor(I2, R=1), prior=sl.Gaussian([0, 0], 1))
    with pytest.raises(ValueError, match=message):
        sl.GaussianFilter(model, rule=rule, form=form).filter(np.zeros((2, 2)))
