"""Loaded filters, results and learners carry on bit for bit."""

import copy
import datetime

import numpy as np
import pandas as pd
import pytest
import sympy
from hypothesis import given, settings
from hypothesis import strategies as st
from matplotlib import pyplot
from numpy.testing import assert_array_equal
from saving import (
    MODELS,
    RNG,
    X,
    Y,
    a,
    by_hand,
    gain,
    joint,
    pendulum,
    reloader,
    same,
    w,
)
from support import RULES

import statlin as sl
from statlin.sklearn import BNNClassifier, BNNRegressor


@pytest.fixture(scope="module")
def again(tmp_path_factory):
    return reloader(tmp_path_factory.mktemp("files") / "thing.npz")


def two_sensors(prior):
    return sl.StateSpace(
        sl.Continuous([[0, 1], [0, -0.1]], Qc=[0, 0.5], B=[0, 1]),
        {"near": sl.Sensor([1, 0], R=0.1), "far": sl.Sensor([[1, 0], [1, 1]], R=[1, 2])},
        prior=sl.Gaussian([0, 0], prior),
    )


STREAMED = [two_sensors(1.0), two_sensors(np.inf)]
CALLS = st.tuples(st.sampled_from(["near", "far", "late", "predict", "all"]), st.floats(-30, 30))


def call(kf, what, value):
    if what == "predict":
        return kf.predict(dt=0.1, u=value / 9).mean
    if what == "late":
        return kf.update(value, t=max(kf.t - 0.25, 0.0), sensor="near", R=0.7).nis
    if what == "all":
        return kf.update([value, np.nan, 1.0], t=kf.t + 0.3, u=1.0).residual
    return kf.update([value] * (1 + (what == "far")), t=kf.t + 0.2, sensor=what).nis


@pytest.mark.filterwarnings("ignore:the gate has rejected")
@settings(max_examples=20)
@given(
    model=st.sampled_from(STREAMED),
    form=st.sampled_from(["sqrt", "dense"]),
    outliers=st.sampled_from([None, sl.Huber(0.9), {"far": sl.Gate(0.9)}, sl.StudentT(3)]),
    adapt=st.sampled_from([(), ("R",), ("R", "Q")]),
    lag=st.sampled_from([0, 2]),
    before=st.lists(CALLS, max_size=8),
    after=st.lists(CALLS, min_size=2, max_size=5),
)
def test_a_stream_resumes_bit_for_bit(again, model, before, after, **options):
    kf = sl.KF(model, t0=0, max_delay=0.5, **options)
    kf.update(None, u=0.5)
    for each in before:
        call(kf, *each)
    loaded = again(kf)
    for each in after:
        assert_array_equal(call(loaded, *each), call(kf, *each))
        same(loaded.state, kf.state)
        assert loaded.t == kf.t
    if kf.lagged is not None:
        same(loaded.lagged, kf.lagged)


@pytest.mark.parametrize("rule", [name for name in RULES if name != "own"])
def test_a_nonlinear_stream_resumes_bit_for_bit(again, rule, form):
    model = joint() if rule == "moments" else pendulum()
    kf = sl.GaussianFilter(model, rule=RULES[rule], form=form, iterations=2, lag=2)
    kf.advance(Y[:8] / 3, time=0.1 * np.arange(8), u=X[:8, 0])
    loaded = again(kf)
    same(loaded.lagged, kf.lagged)
    same(
        *(each.advance(Y[8:] / 3, time=1 + 0.1 * np.arange(8), u=X[8:, 0]) for each in (kf, loaded))
    )
    same(loaded.filter(Y[:3], u=X[:3, 0]), kf.filter(Y[:3], u=X[:3, 0]))


def test_the_row_count_and_the_usual_step_are_kept(again):
    by_row, even = sl.KF(MODELS["matrices by row"]()), sl.EKF(by_hand())
    by_row.advance(Y[:3], u=Y[:3])
    even.advance(Y[:3], time=[0, 0.25, 0.5], u=Y[:3])
    for kf in (by_row, even):
        loaded = again(kf, model=kf.model)
        same(loaded.advance(Y[3:6], u=Y[:3]), kf.advance(Y[3:6], u=Y[:3]))
        assert loaded.t == kf.t


def test_a_gate_keeps_its_count_of_rejections(again):
    kf = sl.KF(sl.random_walk("x", Qc=0, R=1, prior=sl.Gaussian(0, 1)), outliers=sl.Gate(0.9))
    kf.advance(np.full(9, 100.0))
    with pytest.warns(RuntimeWarning, match="rejected many"):
        again(kf).update(100.0)


@pytest.mark.parametrize(
    "zone", [None, "UTC", "Europe/Oslo", "dateutil/Asia/Tokyo", datetime.timezone.min]
)
@pytest.mark.parametrize("has_t0", [False, True])
def test_a_calendar_is_kept(again, zone, has_t0):
    start = pd.Timestamp("2024-03-31 01:59:58.000000001", tz=zone)
    kf = sl.KF(MODELS["velocity"](), t0=start - pd.Timedelta("1h") if has_t0 else None)
    kf.update(1.0, t=start)
    loaded, later = again(kf), [start + pd.Timedelta("3s")]
    for method in ("filter", "advance"):
        runs = [getattr(each, method)([2.0], time=later) for each in (kf, loaded)]
        same(*runs)
        assert runs[0].t == runs[1].t
    assert loaded.t == 3 + 3600 * has_t0


def test_callables_come_from_the_model_given(again):
    kf, model = sl.UKF(by_hand(), adapt=["R"], max_delay=2), by_hand()
    kf.advance(Y[:5], u=X[:5, 0])
    loaded = again(kf, model=model)
    assert loaded.model is model
    for each in (kf, loaded):
        each.update(0.3, t=3.0)
        each.predict()
    same(loaded.state, kf.state)
    same(again(kf, model=by_hand(prior=sl.Gaussian(0.2, 1 + 2e-16))).predict(), kf.predict())


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (None, r"has Python callables.*model="),
        (by_hand(0.9001), r"the dynamics f returns \[.*saved one returned"),
        (by_hand(sensors=sl.Sensor(np.tanh, R=lambda x: 0.2 + x**2)), "R of the sensor h returns"),
        (by_hand(sensors=sl.Sensor(lambda x: x[3], R=lambda x: 1)), "the sensor h fails"),
        (by_hand(sensors=sl.Sensor(np.tanh, R=0.1)), "R is not a Python callable"),
        (by_hand(params={"gain": 0.6}), r"model\.params\.values\[0\] differs"),
        (by_hand(prior=sl.Gaussian(0.3, 1)), r"model\.prior\.mean differs"),
        (by_hand(states=["z"]), r"its states are \['z'\], not \['x0'\]"),
    ],
)
def test_another_model_is_refused(again, model, message):
    with pytest.raises(ValueError, match=message):
        again(sl.EKF(by_hand()), model=model)


def test_a_model_given_is_checked_even_if_it_is_not_needed(again):
    with pytest.raises(ValueError, match=r"model\.sensors\[0\]\.R differs"):
        again(sl.KF(sl.random_walk("x", Qc=1, R=1)), model=sl.random_walk("x", Qc=1, R=2))
    with pytest.raises(ValueError, match=r"model\.sensors\[0\]\.h.* differs"):
        again(sl.EKF(pendulum()), model=pendulum(sensors=sl.Sensor({"angle": w}, R=0.1)))
    with pytest.raises(ValueError, match="no use for model="):
        again(sl.Gaussian(0, 1), model=pendulum())


def test_a_tuning_keeps_its_numbers_and_borrows_only_callables(again):
    tuning = sl.tune(by_hand(), Y[:6], u=X[:6, 0], free=["gain"])
    loaded = again(tuning, model=by_hand())
    assert (loaded.loglik, loaded.converged) == (tuning.loglik, tuning.converged)
    assert (loaded.values[gain], loaded.stderr[gain]) == (tuning.values[gain], tuning.stderr[gain])
    same(*(sl.EKF(each.model).filter(Y, u=X[:, 0]) for each in (tuning, loaded)))


@pytest.mark.parametrize("method", ["filter", "smooth", "advance"])
def test_a_result_does_all_that_it_did(again, method):
    y = 5 * RNG.normal(size=(16, 3))
    y[3], y[5, 1:] = np.nan, np.nan
    kf = sl.KF(two_sensors(np.inf), outliers=sl.Huber(), adapt=["R"] * (method == "filter"), lag=1)
    result = getattr(kf, method)(
        y, time=pd.date_range("2024", periods=16, freq="s"), u=Y, steps=True
    )
    loaded = again(result)
    pd.testing.assert_frame_equal(loaded.to_frame(), result.to_frame(), check_exact=True)
    for view in (lambda r: r.final, lambda r: r.outputs, lambda r: r.forecast(2, u=[0, 1])):
        same(view(loaded), view(result))
    assert loaded.diagnose(X) == result.diagnose(X)
    np.testing.assert_equal(
        *((r.loglik, r.nis, r.weights, r.noise_scales) for r in (result, loaded))
    )
    for found, step in zip(loaded.steps, result.steps, strict=True):
        same(found.predicted, step.predicted)
        same(found.filtered, step.filtered)
        assert found.innovations.names == step.innovations.names
        for one, other in zip(found.innovations, step.innovations, strict=True):
            for name in ("residual", "cov", "gain", "nis", "loglik", "accepted"):
                assert_array_equal(getattr(one, name), getattr(other, name))
    if method == "smooth":
        lines = [r.plot().axes[0].lines[-1].get_xydata() for r in (result, loaded)]
        pyplot.close("all")
        assert_array_equal(*lines)


DAYS = pd.date_range("2024-01-31", periods=4, freq="ME", tz="America/New_York", name="when")


@pytest.mark.parametrize(
    "index",
    [
        pd.RangeIndex(3, 11, 2, name="k"),
        pd.Index([0.5, np.nan, 2, 3]),
        pd.Index(["a", "=b", "ü", ""]),
        pd.Index(["a", None, "c", "d"], dtype="string"),
        pd.Index(["a", 1, (2, "b"), 2.5]),
        pd.Index([1, None, 3, 4], dtype="Int64"),
        pd.Index(DAYS.date),
        DAYS,
        DAYS.tz_localize(None).as_unit("s"),
        DAYS - DAYS[0],
        pd.period_range("2024Q1", periods=4, freq="Q"),
        pd.CategoricalIndex(list("abab"), ordered=True),
        pd.interval_range(0, 4),
        pd.MultiIndex.from_arrays([list("aabb"), DAYS], names=["id", None]),
    ],
    ids=lambda index: f"{type(index).__name__}-{index.dtype}",
)
def test_a_results_index_is_kept(again, index):
    result = sl.KF(sl.random_walk("x", Qc=1, R=1)).filter(pd.Series(Y[:4], index))
    loaded = again(result)
    for view in (lambda r: r, lambda r: r.forecast(2)):
        pd.testing.assert_frame_equal(view(loaded).to_frame(), view(result).to_frame())


def test_dates_given_as_times_forecast_as_they_did(again):
    result = sl.KF(sl.random_walk("x", Qc=1, R=1)).filter(Y[:4], time=list(DAYS))
    pd.testing.assert_frame_equal(*(r.forecast(2).to_frame() for r in (result, again(result))))


@settings(max_examples=16)
@given(
    form=st.sampled_from(["dense", "neuron", "kronecker", "diagonal"]),
    task=st.sampled_from([None, 0.3, "by_input", "bernoulli", "categorical"]),
    drift=st.sampled_from([0, 0.01, "auto"]),
    is_sliding=st.booleans(),
    is_fitted=st.booleans(),
)
def test_a_learner_resumes_bit_for_bit(again, form, task, drift, is_sliding, is_fitted):
    is_classes = task in ("bernoulli", "categorical")
    sizes = [sl.Conv(2, (2, 1)), sl.AvgPool(2), 2] if is_sliding else [6, 3, 2]
    bnn = sl.BNN(sizes, input_shape=(3, 2) if is_sliding else None, seed=0)
    drift = drift if form == "dense" or (drift != "auto" and form != "kronecker") else 0
    options = {"likelihood": task} if is_classes else {"R": task}
    learner = sl.BNNLearner(bnn, form=form, drift=drift, **options)
    inputs = np.column_stack([X, X**2, np.sin(X)])
    targets = np.eye(2)[(Y > 0).astype(int)]
    if is_fitted:
        learner.fit(inputs, targets, passes=1 if drift else 2)
    learner.update(inputs[0], targets[0])
    loaded = again(learner)
    for x, y in zip(inputs[:4], targets, strict=False):
        assert loaded.update(x, y).loglik == learner.update(x, y).loglik
    same(loaded.predict(inputs), learner.predict(inputs))
    same(again(learner.bnn).predict(inputs), learner.bnn.predict(inputs))
    assert loaded.drift == learner.drift
    same(
        *(
            each.fit(inputs, targets, passes=1 if drift else 2).bnn.weights
            for each in (learner, loaded)
        )
    )


def test_kbnn_resumes_bit_for_bit(again):
    bnn = sl.BNN([2, 3, 2, 2], activation=[sympy.tanh(a) + a / 9, "relu"], output_activation="tanh")
    kbnn = sl.KBNN(bnn, R=[0.1, 0.2])
    kbnn.update(X[0], X[1])
    loaded = again(kbnn)
    for each in (kbnn, loaded):
        each.update(X[2], X[3])
    same(loaded.predict(X), kbnn.predict(X))


def test_scikit_learn_estimators_resume_bit_for_bit(again):
    frame, labels = pd.DataFrame(X, columns=["p", "q"]), pd.Series(np.where(Y > 0, "up", "down"))
    regressor = BNNRegressor((3,), members=2, passes=2, noise_by_input=True, random_state=1)
    assert again(regressor).get_params() == regressor.get_params()
    for estimator, y, method in (
        (regressor, X**2, "predict_variance"),
        (BNNClassifier(3, passes=2), labels, "predict_proba"),
    ):
        loaded = again(estimator.fit(frame, y))
        for name in ("predict", method):
            assert_array_equal(
                *(getattr(each.partial_fit(frame, y), name)(frame) for each in (estimator, loaded))
            )
        with pytest.raises(ValueError, match="feature names"):
            loaded.predict(frame[["q", "p"]])


def test_saving_changes_nothing_and_repeats_itself(tmp_path):
    kf = sl.KF(two_sensors(1.0), max_delay=1)
    kf.advance(RNG.normal(size=(3, 3)), u=Y[:3])
    untouched = copy.deepcopy(kf)
    sl.save(kf, tmp_path / "first")
    sl.save(sl.load(tmp_path / "first"), str(tmp_path / "second"))
    assert (tmp_path / "first").read_bytes() == (tmp_path / "second").read_bytes()
    same(kf.predict(), untouched.predict())
