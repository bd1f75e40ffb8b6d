"""Differences of callables with noise in them, against the slopes of their exact twins."""

import numpy as np
import pytest
from scipy.integrate import odeint

import statlin as sl
from statlin.estimators.tuning import maximise
from statlin.filterpy import Adapter

W = np.array([[0.9, -0.4], [0.3, 0.8]])
POINTS = np.random.default_rng(0).uniform(-1, 1, size=(6, 2))
NORTH = np.array([5e5, 6.4e6])


def wave(x):
    return np.sin(W.astype(x.dtype) @ x)


def wave_slope(x):
    return np.cos(W @ x)[:, None] * W


def slope_of(f, mean, std):
    return sl.Taylor().linearize(f, sl.Gaussian(mean, std**2)).H


def single(f):
    return lambda x: f(x.astype(np.float32))


@pytest.mark.parametrize("std", [0, 1e-3, 0.1, 10])
@pytest.mark.parametrize(
    ("f", "tolerance"),
    [
        (single(wave), 1e-4),
        (lambda x: (single(wave)(x).astype(float) * 3.7 + 20) / 3.7, 1e-4),
        (lambda x: single(wave)(x) + np.float32(300), 2e-3),
        (lambda x: wave(x.astype(np.float16)), 1e-2),
        (lambda x: wave(x).round(5), 1e-3),
        (lambda x: wave(x).round(2), 3e-2),
        (lambda x: [wave(x)[0], round(wave(x)[1], 4)], 2e-3),
    ],
    ids=["float32", "rescaled", "offset", "float16", "5 places", "2 places", "one output"],
)
def test_differences_step_above_the_noise(f, tolerance, std):
    for x in POINTS:
        np.testing.assert_allclose(slope_of(f, x, std), wave_slope(x), atol=tolerance)


def test_a_rounded_term_is_seen_beside_an_exact_one():
    for x in POINTS:
        found = slope_of(lambda x: x + 0.1 * wave(x).round(3), x, 0.1)
        np.testing.assert_allclose(found, np.eye(2) + 0.1 * wave_slope(x), atol=1e-3)


@pytest.mark.parametrize("std", [0, 0.01, 1, 10, 100])
def test_map_coordinates_cast_to_float32(std):
    for x in POINTS:
        offset = x + np.array([300, 400])
        found = slope_of(single(lambda x: np.hypot(*(x - NORTH))), NORTH + offset, std)
        np.testing.assert_allclose(found[0], offset / np.hypot(*offset), atol=1e-2)


def test_a_loose_solver_inside():
    def step(x):
        return odeint(lambda x, t: -(x**3), x, [0, 1], rtol=1e-4, atol=1e-4)[-1]

    for x in np.linspace(0.5, 1.5, 20):
        assert slope_of(step, x, 0.1).item() == pytest.approx((1 + 2 * x**2) ** -1.5, abs=5e-3)


@pytest.mark.parametrize("std", [0.1, 1, 100])
@pytest.mark.parametrize(
    ("f", "slope"),
    [
        (lambda x: x + np.sign(x), np.ones_like),
        (lambda x: 3 * x % 2, lambda x: 3),
        (lambda x: x + 0.01 * np.sin(100 * x), lambda x: 1 + np.cos(100 * x)),
        (lambda x: x.clip(-0.5, 0.5), lambda x: float(abs(x) < 0.5)),
        (lambda x: np.sqrt(1 - x), lambda x: -0.5 / np.sqrt(1 - x)),
    ],
    ids=["friction", "sawtooth", "ripple", "limiter", "edge"],
)
def test_an_exact_functions_shape_is_not_taken_for_noise(f, slope, std):
    for x in POINTS[:, 0]:
        assert slope_of(f, x, std).item() == pytest.approx(slope(x), abs=1e-5)


@pytest.mark.parametrize("terms", [1e3, 1e6, 1e9])
def test_slopes_are_right_where_the_terms_cancel(terms):
    rng = np.random.default_rng(2)
    for _ in range(5):
        weights = rng.uniform(0.5, 1.0, size=20)
        x = np.concatenate([terms * rng.normal(size=15), rng.normal(size=5)])
        x[0] -= (weights @ x - 1) / weights[0]
        found = slope_of(weights.dot, x, np.inf)
        np.testing.assert_allclose(found[0], weights, rtol=1e-9)


def test_a_diffuse_regression_through_a_callable_matches_least_squares():
    t = np.arange(400.0)
    angles = 2 * np.pi * np.outer(t, np.outer([1 / 365.25, 1 / 29.5], np.arange(1, 6)))
    X = np.column_stack([np.ones_like(t), t, np.sin(angles), np.cos(angles)])
    y = np.random.default_rng(3).normal(size=len(t))
    size = X.shape[1]
    model = sl.StateSpace(
        sl.Discrete(np.eye(size), Q=0),
        sl.Sensor(lambda x, u: [u @ x], R=1),
        prior=sl.Gaussian(np.zeros(size), np.inf),
        inputs=[f"u{k}" for k in range(size)],
    )
    found = sl.EKF(model).filter(y, u=X).final
    np.testing.assert_allclose(
        (found.mean - np.linalg.lstsq(X, y, rcond=None)[0]) / found.std, 0, atol=1e-3
    )


def blind_to_one_direction(**more):
    sensor = sl.Sensor(single(lambda x: W[:1].astype(np.float32) @ x), R=0.01, **more)
    prior = sl.Gaussian([0.3, 0.7], np.inf)
    return sl.EKF(sl.StateSpace(sl.Discrete(np.eye(2), Q=1e-3), sensor, prior=prior))


def test_noisy_slopes_in_a_diffuse_start_are_warned_of():
    with pytest.warns(RuntimeWarning, match="seem to resolve a diffuse direction"):
        blind_to_one_direction().filter(SWING)
    assert np.isinf(blind_to_one_direction(jacobian=lambda x: W[:1]).filter(SWING).std).all()


def test_one_diffuse_state_needs_no_such_warning():
    sensor = sl.Sensor(single(lambda x: 0.7 * x), R=0.01)
    model = sl.StateSpace(sl.Discrete(1.0, Q=0), sensor, prior=sl.Gaussian(0.3, np.inf))
    assert sl.EKF(model).filter(SWING).final.mean == pytest.approx(SWING.mean() / 0.7, abs=1e-3)


def test_an_exact_function_costs_few_more_calls():
    calls = []
    sensor = sl.Sensor(lambda x: calls.append(x) or wave(x), R=[0.01, 0.01])
    model = sl.StateSpace(sl.Discrete(np.eye(2), Q=1e-3), sensor, prior=sl.Gaussian([0, 0], 0.1))
    sl.EKF(model).filter(np.full((100, 2), 0.4))
    assert len(calls) < 100 * (5 + 2.5)


def pendulum(spoil, kind=sl.Continuous, **more):
    def rate(x, p):
        return spoil(np.array([x[1], -p["g"] * np.sin(x[0])]))

    def step(x, p):
        return spoil(x + 0.1 * rate(x, p))

    dynamics = kind(rate, Qc=0.01, **more) if kind is sl.Continuous else kind(step, Q=1e-3)
    sensor = sl.Sensor(lambda x: spoil(np.sin(x[:1])), R=0.01)
    return sl.StateSpace(dynamics, sensor, prior=sl.Gaussian([1, 0], 0.04), params={"g": 4.0})


def exact(value):
    return value


TIMES = np.arange(12) / 10
SWING = np.sin(np.cos(2 * TIMES)) + 0.1 * np.random.default_rng(1).normal(size=12)


@pytest.mark.parametrize("make", [sl.EKF, sl.UKF])
@pytest.mark.parametrize("spoil", [np.float32, np.float16, lambda value: value.round(3)])
def test_a_noisy_rate_is_integrated(make, spoil):
    calls = []
    model = pendulum(lambda value: calls.append(1) or spoil(value))
    found = make(model).filter(SWING[:6], time=TIMES[:6])
    expected = make(pendulum(exact)).filter(SWING[:6], time=TIMES[:6])
    np.testing.assert_allclose(found.mean, expected.mean, atol=3e-3)
    np.testing.assert_allclose(found.std, expected.std, rtol=0.02)
    assert len(calls) < 30_000


def test_a_parameter_is_learned_through_float32():
    found, expected = (
        sl.EKF(sl.augment(pendulum(spoil, sl.Discrete), {"g": sl.Gaussian(3, 1)})).smooth(SWING)
        for spoil in (np.float32, exact)
    )
    np.testing.assert_allclose(found.mean, expected.mean, atol=1e-3)


def test_the_adapter_steps_above_the_noise():
    kf = Adapter(pendulum(np.float32, sl.Discrete)).ekf()
    kf.predict()
    np.testing.assert_allclose(kf.F, [[1, 0.1], [-0.4 * np.cos(1), 1]], atol=1e-4)


def test_a_noisy_slope_does_not_depend_on_what_came_before():
    model = pendulum(np.float32, sl.Discrete)
    ekf = sl.EKF(model)
    ekf.filter(SWING[::-1])
    np.testing.assert_array_equal(ekf.filter(SWING).mean, sl.EKF(model).filter(SWING).mean)


def test_the_search_in_tune_steps_above_a_likelihoods_noise():
    summit, std = np.array([0.7, -1.2]), np.array([0.1, 0.3])

    def loglik(point):
        return -0.5 * np.sum(((point - summit) / std) ** 2) + 1e-3 * np.sin(1e9 * point @ [1, 0.37])

    found = maximise.maximise(loglik, np.zeros(2), np.zeros(2, dtype=bool), 100)
    assert found.converged
    np.testing.assert_allclose((found.point - summit) / std, 0, atol=0.1)
    np.testing.assert_allclose(np.sqrt(np.diag(found.cov)), std, rtol=0.05)
