"""Inputs that are easy to get silently wrong, each with its right value."""

import datetime
import math
from functools import partial

import numpy as np
import pandas as pd
import pytest
import sympy
from plants import NILE, nile_model
from support import close

import statlin as sl

x, a, b = sympy.symbols("x a b")
FLAT = sl.Gaussian([0, 0], np.inf)


def scalar(dynamics, sensor=None, prior=(0, 1), **more):
    return sl.StateSpace(dynamics, sensor or sl.Sensor(1, R=1), prior=sl.Gaussian(*prior), **more)


def test_rounding_in_differences_does_not_resolve_an_unseen_direction(rule):
    y, models = [5.1, 4.9, 5.6, 5.1, 4.5, 5.4], ([0.3, 0.7], lambda x: 0.3 * x[0] + 0.7 * x[1])
    exact, found = (
        sl.GaussianFilter(
            sl.StateSpace(sl.Discrete(np.eye(2), Q=0.1), sl.Sensor(h, R=1), prior=FLAT), rule=rule
        ).smooth(y)
        for h in models
    )
    assert np.isinf(found.std).all()
    close(found.loglik, exact.loglik)


@pytest.mark.parametrize(("offset", "unit"), [(6.4e6, 1.0), (1e12, 1e9)])
def test_differences_see_through_an_offset(offset, unit):
    model = sl.StateSpace(
        sl.Discrete([[1, 1], [0, 1]], Q=0),
        sl.Sensor(lambda x: x[0] + offset, R=unit**2),
        prior=FLAT,
    )
    close(
        sl.EKF(model).smooth(offset + unit * np.array([51, 53, 52, 56])).mean[0] / unit,
        [50.9, 1.4],
        1e-6,
    )


def test_differences_of_a_far_range_a_fine_ripple_and_a_dead_zone():
    close(
        sl.Taylor()
        .linearize(lambda x: np.hypot(*(x - [1.2e7, 1.6e7])), sl.Gaussian([0, 0], 1e-8))
        .H,
        [[-0.6, -0.8]],
        1e-4,
    )
    close(
        sl.Taylor().linearize(lambda x: 1e-6 * np.sin(x / 1e-6), sl.Gaussian(0, 0)).H, [[1]], 1e-6
    )
    assert sl.Taylor().linearize(lambda x: 5 + x - x.clip(-1, 1), sl.Gaussian(0, 100)).H == 0


def test_a_diffuse_start_far_from_a_nonlinear_sensors_answer_warns():
    model = sl.StateSpace(
        sl.Discrete(np.eye(2), Q=0),
        sl.range_bearing(["x0", "x1"], R=[1, 1e-4]),
        prior=sl.Gaussian([1, 1], np.inf),
    )
    y = [np.hypot(100, 50), np.arctan2(50, -100)]
    with pytest.warns(RuntimeWarning, match="iterations"):
        sl.EKF(model).update(y)
    close(sl.EKF(model, iterations=20).filter([y]).mean, [[-100, 50]])


@pytest.mark.parametrize("f", [a, [a], [[a]], a * x, [a * x], sympy.Matrix([a * x])], ids=repr)
def test_symbols_are_coefficients_unless_they_mention_a_state(f):
    close(
        sl.KF(scalar(sl.Discrete(f, Q=0), prior=(10, 1), states=[x], params={a: 0.5}))
        .predict()
        .mean,
        [5],
    )


def test_labels_decide_the_order_everywhere():
    model = scalar(sl.Discrete({x: x + a - 10 * b}, Q=0), prior=(0, 0), inputs=[a, b])
    u = pd.DataFrame({"b": [0.0] * 3, "a": [1.0] * 3})
    close(model.simulate(3, u=u)[0][:, 0], [0, 1, 2])
    close(sl.KF(model).predict(u=u.iloc[0]).mean, [1])
    f = sl.KF(sl.random_walk(["x", "y"], Qc=1, R=1))
    f.update(pd.Series({"y": 2.0, "x": 1.0}))
    close(f.state.mean, [1, 2])
    assert a in model.replace(inputs=[b], params={a: 1}).params


def test_a_stream_counts_rows_that_share_a_time():
    R = np.array([1, 100, 1e4, 1e6]).reshape(-1, 1, 1)
    sensors = {"one": sl.Sensor(1, R=R), "two": sl.Sensor(1, R=2 * R)}
    f, time, y = (
        sl.KF(scalar(sl.Discrete(1, Q=1), sensors)),
        [0, 0, 1, 2],
        np.arange(8.0).reshape(4, 2),
    )
    for t, row in zip(time, y, strict=True):
        f.update(row[0], t=t, sensor="one")
        f.update(row[1], t=t, sensor="two")
    close(f.state.mean, f.filter(y, time=time).mean[-1])


def test_advance_comes_a_step_after_an_update_with_no_time():
    f = sl.KF(scalar(sl.Discrete(1, Q=1)))
    f.update(1.0)
    close(f.advance([2.0]).mean, [[1.4]])


def test_a_bound_argument_is_not_overridden():
    close(
        sl.EKF(scalar(sl.Discrete(partial(lambda x, dt: x + dt, dt=0.1), Q=0))).predict().mean,
        [0.1],
    )


@pytest.mark.parametrize("steps", [3, 8])
def test_rounding_in_the_clock_is_no_step_and_no_error(steps):
    f = sl.KF(scalar(sl.Discrete(1, Q=1)), t0=0)
    for _ in range(steps):
        f.predict(dt=0.1)
    close(f.update(0.0, t=steps / 10).cov, [[steps + 2]])


def test_a_delay_of_exactly_max_delay_is_accepted():
    f = sl.KF(sl.random_walk("x", Qc=0, R=1), max_delay=0.1, t0=0)
    f.update(1.0, t=0.8)
    f.update(3.0, t=0.7)
    close(f.state.mean, [2])


def test_a_prior_angle_is_wrapped():
    close(sl.KF(scalar(sl.Discrete(1, Q=0), prior=(7, 1), angles=[0])).state.mean, [7 - 2 * np.pi])


def test_calendars():
    f, days = (
        sl.KF(sl.random_walk("x", Qc=1, R=1)),
        [datetime.date(2020, m, 1) for m in (1, 2, 3, 4)],
    )
    for index in (days, pd.PeriodIndex(days, freq="M"), pd.DatetimeIndex(days)):
        run = f.filter(pd.DataFrame({"x": 1.0}, index=index))
        close(run.t / 86400, [0, 31, 60, 91])
    assert list(run.forecast(2).to_frame().index) == [pd.Timestamp(2020, m, 1) for m in (5, 6)]


@pytest.mark.parametrize(
    ("f", "start", "end"),
    [({x: -(x**3)}, 10, 1 / math.sqrt(10.01)), (lambda x: -math.sqrt(x[0]), 9, 0.25)],
)
def test_a_trial_step_that_overflows_or_leaves_the_domain_is_only_shortened(f, start, end):
    close(
        sl.EKF(scalar(sl.Continuous(f, Qc=0), prior=(start, 1e-4))).predict(dt=5).mean, [end], 1e-6
    )


@pytest.mark.parametrize("start", [(1e12, 1e-12), (1e-30, 1)])
def test_tuning_from_variances_thirty_orders_apart(start):
    assert sl.tune(nile_model(*start), NILE).loglik == pytest.approx(-633.4645636, abs=1e-4)


def test_tuning_standard_deviations_and_offsets_in_large_units():
    model = scalar(
        sl.Discrete(1, Q=a**2), sl.Sensor(1, R=b**2), prior=(0, np.inf), params={a: 1, b: 1}
    )
    values = sl.tune(model, 1e3 * NILE.volume, free=[a, b]).values
    close([values[a] ** 2, values[b] ** 2], [1469.18e6, 15098.52e6], 1e-4)
    model = scalar(
        sl.Discrete({x: 0}, Q=0), sl.Sensor({"y": x + b}, R=1), prior=(0, 0), params={b: 0}
    )
    close(
        sl.tune(model, 1e4 * NILE.volume, free=[b, "R"]).values[b], 1e4 * NILE.volume.mean(), 1e-5
    )


def test_advice_for_a_lost_gate_zero_noise_and_one_bad_output():
    walk = sl.random_walk("x", Qc=1e-3, R=1)
    y = walk.simulate(1000, seed=0)[1] + 30 * (np.arange(1000) >= 900)[:, None]
    with pytest.warns(RuntimeWarning):
        assert "was lost" in sl.KF(walk, outliers=sl.Gate(0.99)).filter(y).diagnose().advice
    assert "Qc is zero" in sl.KF(sl.random_walk("x", Qc=0, R=1)).filter(y).diagnose().advice
    y = sl.constant_velocity(["x", "y"], Qc=0.5, R=4).simulate(1500, seed=0)[1]
    found = sl.KF(sl.constant_velocity(["x", "y"], Qc=0.5, R=[1, 16])).filter(y).diagnose()
    assert found.factors == pytest.approx({"R of 'x'": 4, "R of 'y'": 0.25}, rel=0.2)


def test_the_truth_may_leave_out_the_unknown_constants():
    model = scalar(sl.Discrete({x: 0.5 * x + a}, Q=1), params={a: 1})
    truth, y = model.simulate(500, seed=0)
    assert sl.KF(sl.augment(model, {a: sl.Gaussian(0, 4)})).filter(y).diagnose(
        truth
    ).nees == pytest.approx(1, abs=0.2)
