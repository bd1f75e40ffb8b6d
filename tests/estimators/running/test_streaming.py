import copy
import pickle
import threading
import traceback
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from support import Problem, close, swing

import statlin as sl
from statlin.support.facade import inside


def same(one, other):
    close(one.mean, other.mean)
    close(one.cov, other.cov)


@pytest.fixture
def y():
    return swing().simulate(30, seed=0)[1]


def test_batch_calls_leave_the_filter_alone(y):
    f = sl.UKF(swing())
    f.update(y[0], t=5)
    before = f.state
    same(f.filter(y), sl.UKF(swing()).filter(y))
    f.smooth(y)
    assert f.t == 5
    same(f.state, before)


def test_advance_in_pieces_equals_one_run(rule, form, y):
    f = sl.GaussianFilter(swing(), rule=rule, form=form, outliers=sl.Huber(), adapt=("Q", "R"))
    whole, pieces = f.filter(y), [f.advance(piece) for piece in np.split(y, [1, 12])]
    for field in ("t", "mean", "cov", "nis"):
        np.testing.assert_array_equal(
            np.concatenate([getattr(p, field) for p in pieces]), getattr(whole, field)
        )
    same(f.state, whole.final)


@pytest.mark.parametrize(
    "clone",
    [sl.GaussianFilter.copy, copy.copy, copy.deepcopy, lambda f: pickle.loads(pickle.dumps(f))],
)
def test_a_copy_is_independent(clone, y):
    f = sl.EKF(swing(), lag=2, outliers=sl.Huber())
    f.advance(y[:10])
    other, before = clone(f), f.state
    other.advance(y[10:])
    same(f.state, before)
    f.advance(y[10:])
    same(f.state, other.state)
    same(f.lagged, other.lagged)


def test_what_is_handed_out_never_changes(y):
    f = sl.EKF(swing())
    belief, found = f.predict(), f.update(y[0])
    f.predict()
    f.update(y[1])
    same(belief, sl.EKF(swing()).predict())
    close(found.residual, y[0] - np.sin(belief.mean[0]))
    with pytest.raises(ValueError, match="read-only"):
        belief.mean[0] = 1


def test_scoring_candidates_changes_nothing(rule, form):
    p = Problem.random(0)
    f = sl.GaussianFilter(p.model("callable"), rule=rule, form=form, outliers=sl.Gate(0.9))
    f.update(p.y[0], t=0, u=p.u[0])
    candidates, before = np.array([[0.0, 0.0], [50, 50], [1, -1]]), f.state
    scores = f.innovation(candidates, t=1, R=2.0)
    assert f.t == 0
    same(f.state, before)
    for k, candidate in enumerate(candidates):
        real = f.copy().update(candidate, t=1, R=2.0)
        close(
            [scores.nis[k], scores.loglik[k], *scores.residual[k]],
            [real.nis, real.loglik, *real.residual],
        )
        assert scores.accepted[k] == real.accepted
        close(scores.cov, real.cov)
    assert not scores.accepted[1]
    assert f.innovation(np.zeros((0, 2))).nis.shape == (0,)


def test_R_for_one_measurement_only():
    f = sl.KF(sl.random_walk("x", Qc=0, R=1, prior=sl.Gaussian(0, 1)))
    close(f.update(0.0, R=3).cov, [[4]])
    close(f.update(0.0).cov, [[1.75]])
    with pytest.raises(ValueError, match="R of the sensor h must be"):
        f.update(0.0, R=-1)
    close(f.update(0.0).cov, [[1 + 3 / 7]])


def test_steps_show_every_prediction_and_innovation(form):
    p = Problem.random(0)
    sensors = {"a": sl.Sensor(p.H[0], R=1), "b": sl.Sensor(p.H[1], R=2)}
    run = sl.KF(p.model().replace(sensors=sensors), form=form).filter(p.y, u=p.u, steps=True)
    close(run.steps[0].predicted.mean, p.mean)
    for k, step in enumerate(run.steps[1:], 1):
        close(step.predicted.mean, p.F @ run.mean[k - 1] + p.B @ p.u[k - 1])
        close(step.filtered.cov, run.cov[k])
    assert [len(step.innovations) for step in run.steps[1:5]] == [2, 0, 2, 1]
    assert run.steps[4].innovations["b"] is run.steps[4].innovations[0]
    close(sum(found.loglik for step in run.steps for found in step.innovations), run.loglik)


@pytest.mark.parametrize("lag", [1, 4])
def test_fixed_lag_equals_smoothing_what_has_arrived(rule, form, lag, y):
    f = sl.GaussianFilter(swing(), rule=rule, form=form, lag=lag)
    for k in range(9):
        f.update(y[k], t=k)
        if k < lag:
            assert f.lagged is None
        else:
            smoothed = f.smooth(y[: k + 1])
            same(f.lagged, sl.Gaussian(smoothed.mean[k - lag], smoothed.cov[k - lag]))
    f.advance(y[9:])
    close(f.lagged.mean, f.smooth(y).mean[-1 - lag])
    assert len(inside(f).stream.history) == lag


def test_fixed_lag_from_a_diffuse_start(form):
    f, y = sl.KF(sl.constant_velocity("x", Qc=1, R=1), form=form, lag=2), [1.0, 3.0, 2.0]
    f.advance(y)
    close(f.lagged.cov, f.smooth(y).cov[0])


def test_late_measurements_equal_sorted_ones(rule, form):
    rng, time = np.random.default_rng(0), np.cumsum(np.random.default_rng(1).uniform(0.05, 0.3, 25))
    dynamics = sl.Discrete(
        lambda x, u, dt: [x[0] + dt * x[1], x[1] + dt * (u[0] - np.sin(x[0]))],
        Q=lambda x, dt: 0.1 * dt,
    )
    model, u = swing(dynamics=dynamics, inputs="u"), rng.normal(size=25)
    y, f = (
        model.simulate(time, u=u, seed=0)[1],
        sl.GaussianFilter(model, rule=rule, form=form, max_delay=0.8),
    )
    for k in np.argsort(time + rng.uniform(0, 0.8, 25)):
        f.update(y[k], t=time[k], u=u[k])
        assert len(inside(f).stream.history) <= 17
    same(f.state, f.filter(y, time=time, u=u).final)
    with pytest.raises(ValueError, match="max_delay"):
        f.update(0.0, t=f.t - 0.81)


def test_a_late_measurement_splits_a_prediction_and_keeps_its_input():
    model = sl.StateSpace(sl.Continuous(0, Qc=1, B=1), sl.Sensor(1, R=1), prior=sl.Gaussian(0, 1))
    f = sl.KF(model, max_delay=5)
    f.advance([0.5, 0.7], time=[0, 1], u=[1, 1])
    f.predict(dt=2, u=3)
    f.update(4.0, t=2)
    f.update(0.0, t=0.5)
    same(
        f.state, f.filter([0.5, 0, 0.7, 4, np.nan], time=[0, 0.5, 1, 2, 3], u=[1, 1, 3, 3, 3]).final
    )


def test_datetimes_keep_their_precision():
    stamps = pd.Timestamp("2031-03-30 00:59:59.9", tz="UTC") + pd.to_timedelta(
        [0, 1, 3, 7], unit="us"
    )
    f = sl.KF(sl.constant_velocity("x", Qc=1, R=1))
    for stamp, z in zip(stamps, [1.0, 2, 4, 8], strict=True):
        f.update(z, t=stamp.tz_convert("Europe/Berlin").to_pydatetime())
    close(f.state.mean, [8, 1e6])
    with pytest.raises(TypeError, match="time zone"):
        f.update(0.0, t=np.datetime64("2032-01-01"))


class Boom(Exception):
    pass


@pytest.mark.parametrize("error", [Boom, KeyboardInterrupt])
def test_an_exception_comes_out_of_a_callable_and_changes_nothing(rule, error, y):
    def fragile_sensor(x, t):
        if t == 3:
            raise error("no luck")
        return np.sin(x[0])

    f = sl.GaussianFilter(swing(sensors=sl.Sensor(fragile_sensor, R=0.01)), rule=rule)
    f.advance(y[:2])
    before = f.state
    for call in (lambda: f.advance(y), lambda: f.update(y[0], t=3 if f.predict() else None)):
        with pytest.raises(error, match="no luck") as caught:
            call()
        assert "fragile_sensor" in "".join(traceback.format_tb(caught.tb))
        if f.t == 1:
            same(f.state, before)
    assert f.t == 2
    f.update(y[2])
    same(f.state, f.filter(y[:3]).final)


def test_a_failed_first_prediction_does_not_start_the_clock():
    f = sl.KF(Problem.random(0).model())
    with pytest.raises(ValueError, match="needs an input"):
        f.predict()
    assert f.t is None


def test_one_filter_serves_several_threads():
    model = sl.constant_velocity("x", Qc=1, R=1)
    f, records = sl.KF(model), [model.simulate(2000, seed=seed)[1] for seed in range(12)]
    with ThreadPoolExecutor(4) as pool:
        assert [run.loglik for run in pool.map(f.filter, records)] == [
            f.filter(y).loglik for y in records
        ]


def test_a_stream_that_is_compiled_for_its_sizes_changes_no_bit():
    model = sl.constant_velocity("x", Qc=0.3, R=2.0)
    quick, plain, y = sl.KF(model), sl.KF(model), np.sin(np.arange(30.0))
    for k, z in enumerate(y):
        if k == 10:
            inside(quick).stream.stepper().specialise()
            for thread in threading.enumerate():
                if thread.name == "statlin compiler":
                    thread.join()
        for kf in (quick, plain):
            kf.predict(dt=0.1)
            kf.update(z, R=0.5 if k == 20 else None)
        assert np.array_equal(quick.state.cov, plain.state.cov)
        assert np.array_equal(quick.state.mean, plain.state.mean)
        assert quick.t == plain.t
