"""Wild samples, sorted rows, interruptions, names, masks and sizes, in the networks' methods."""

import copy
import pickle
import signal
import time
from contextlib import contextmanager

import numpy as np
import pandas as pd
import pytest
import saving
import sympy
from numpy.testing import assert_array_equal
from support import close

import statlin as sl
from statlin import calibration
from statlin.estimators.networks import inverse
from statlin.sklearn import BNNClassifier, BNNRegressor


def wave(count, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.uniform(-2, 2, (count, 2))
    return X, np.sin(2 * X[:, 0]) + 0.5 * X[:, 1] + 0.1 * rng.normal(size=count)


def learner(**options):
    return sl.BNNLearner(sl.BNN([2, 16, 1], seed=0), seed=0, **options)


def kbnn():
    return sl.KBNN(sl.BNN([2, 16, 1], seed=0), R=0.01)


def regressor(**options):
    return BNNRegressor((16,), **{"random_state": 0} | options)


def updated(model, X, y):
    for x, target in zip(X, y, strict=True):
        model.update(x, target)
    return model


def scores(model):
    """The RMSE on new rows, where the noise alone gives 0.1, and the 95% band's coverage."""
    X, y = wave(500, seed=1)
    if isinstance(model, BNNRegressor):
        mean, std = model.predict(X, return_std=True)
    else:
        belief = model.predict(X)
        mean, std = belief.mean[:, 0], belief.std[:, 0]
    return np.sqrt(np.mean((mean - y) ** 2)), np.mean(np.abs(mean - y) < 1.96 * std)


WAYS = {
    "update": lambda X, y: updated(learner(), X, y),
    "by input": lambda X, y: updated(learner(R="by_input"), X, y),
    "neuron": lambda X, y: learner(form="neuron").fit(X, y),
    "kronecker": lambda X, y: learner(form="kronecker").fit(X, y),
    "diagonal passes": lambda X, y: learner(form="diagonal").fit(X, y, passes=3),
    "dense passes": lambda X, y: learner().fit(X, y, passes=4),
    "passes by input": lambda X, y: learner(R="by_input").fit(X, y, passes=4),
    "KBNN": lambda X, y: updated(kbnn(), X, y),
    "fit": lambda X, y: regressor(passes=4).fit(X, y),
    "partial_fit": lambda X, y: regressor().partial_fit(X, y),
}


@pytest.mark.parametrize("way", WAYS)
def test_one_wild_value_costs_little(way):
    X, y = wave(300)
    clean = scores(WAYS[way](X, y))[0]
    for row, column, size in [(0, 2, 999), (290, 2, -1e120), (1, 0, 1e30), (290, 1, -999)]:
        rows = np.column_stack([X, y])
        rows[row, column] = size
        assert scores(WAYS[way](rows[:, :2], rows[:, 2]))[0] < 1.3 * clean, (row, column)


@pytest.mark.parametrize("method", ["fit", "partial_fit"])
@pytest.mark.parametrize("row", [0, 250])
def test_a_wild_input_does_not_blind_a_classifier(method, row):
    (X, y), (test, truth) = wave(300), wave(500, seed=1)
    options = {"classes": [False, True]} if method == "partial_fit" else {}
    fit = getattr(BNNClassifier((16,), passes=5, random_state=0), method)
    clean = copy.deepcopy(fit)(X, y > 0, **options).score(test, truth > 0)
    X[row, 0] = 1e9
    assert fit(X, y > 0, **options).score(test, truth > 0) > clean - 0.03 > 0.8


def test_a_wild_sample_is_reported_and_a_lasting_change_gets_through():
    X, y = wave(700)
    model = updated(learner(drift=1e-4), X[:100], y[:100])
    found = model.update(X[0], 1e308)
    assert not found.accepted
    assert found.residual[0] == 1e308
    assert not model.update([1e6, 0], 0).accepted
    assert model.update(X[1], y[1]).accepted
    updated(model, X[100:], y[100:] + 10)
    assert np.mean(model.predict(X).mean[:, 0] - y) == pytest.approx(10, abs=0.5)


@pytest.mark.parametrize("rule", [sl.Gate(0.9), sl.Huber(), sl.StudentT(3)], ids=repr)
def test_an_outlier_rule_is_the_filters(rule):
    rng = np.random.default_rng(0)
    bnn, R = sl.BNN([2, 2], seed=0), [[0.5, 0.2], [0.2, 0.3]]
    X, Y = rng.normal(size=(30, 2)), 0.5 * rng.standard_t(2, size=(30, 2))
    Y[12] = 400
    ours, kf = sl.BNNLearner(bnn, R=R, outliers=rule), sl.KF(bnn.as_state_space(R=R), outliers=rule)
    for x, y in zip(X, Y, strict=True):
        found, expected = ours.update(x, y), kf.update(y, u=x)
        assert found.accepted == expected.accepted
        close(found.cov, expected.cov)
        assert found.loglik == pytest.approx(expected.loglik)
    close(ours.bnn.weights.mean, kf.state.mean)
    close(ours.bnn.weights.cov, kf.state.cov)


@pytest.mark.parametrize("passes", [1, 8])
@pytest.mark.parametrize("rule", [sl.Gate(0.999), sl.Huber(), sl.StudentT()], ids=repr)
def test_an_outlier_rule_copes_with_many(rule, passes):
    X, y = wave(1000)
    y[10::20] += 5
    assert scores(learner(outliers=rule).fit(X, y, passes=passes))[0] < 0.16


def test_a_gate_that_locks_out_warns():
    model = updated(learner(R=0.01, outliers=sl.Gate(0.9999)), *wave(5))
    with pytest.warns(RuntimeWarning, match="locking out"):
        updated(model, np.zeros((10, 2)), np.full(10, 99))


@pytest.mark.parametrize("way", ["update", "neuron", "kronecker", "partial_fit"])
def test_sorted_rows_end_with_a_good_fit(way):
    X, y = wave(800)
    order = np.argsort(X[:, 0])
    error, covered = scores(WAYS[way](X[order], y[order]))
    assert error < 0.2
    assert covered > 0.85


def test_kbnn_does_as_well_on_sorted_rows():
    X, y = wave(500)
    order = np.argsort(X[:, 0])
    error, covered = scores(updated(kbnn(), X[order], y[order]))
    assert error < 1.5 * scores(updated(kbnn(), X, y))[0]
    assert covered > 0.85


def test_sorted_targets_do_not_blow_up_the_kronecker_form():
    X, y = wave(1500)
    order = np.argsort(y)
    assert scores(updated(learner(form="kronecker"), X[order], y[order]))[0] < 0.3


def test_a_linear_model_keeps_up_with_its_scaling():
    X, y = wave(500)
    order = np.argsort(X[:, 1])
    plane = np.linalg.lstsq(np.c_[X, np.ones(500)], y, rcond=None)[0]
    model = BNNRegressor((), random_state=0).partial_fit(X[order], y[order])
    fitted = X @ plane[:2] + plane[2]
    at_a_corner = np.std(y - fitted) * np.sqrt(7 / 500)  # the plane's own standard error
    assert np.abs(model.predict(X) - fitted).max() < 2 * at_a_corner


def test_sorted_chunks_give_the_same_through_a_file(tmp_path):
    X, y = wave(500)
    X, y = X[np.argsort(X[:, 0])], y[np.argsort(X[:, 0])]
    again = saving.reloader(tmp_path / "model.npz")
    chunked, streamed = regressor(), learner(outliers=sl.StudentT())
    for rows in np.split(np.arange(500), [3, 70, 333]):
        chunked = again(chunked.partial_fit(X[rows], y[rows]))
        streamed = again(updated(streamed, X[rows], y[rows]))
    assert_array_equal(chunked.predict(X), regressor().partial_fit(X, y).predict(X))
    saving.same(streamed.predict(X), updated(learner(outliers=sl.StudentT()), X, y).predict(X))


@pytest.mark.parametrize("key", ["input", "class"])
def test_a_classifier_learns_from_sorted_rows(key):
    (X, y), (test, truth) = wave(600), wave(500, seed=1)
    order = np.argsort(X[:, 0] if key == "input" else y > 0, kind="stable")
    model = BNNClassifier((16,), random_state=0)
    model.partial_fit(X[order], y[order] > 0, classes=[False, True])
    assert model.score(test, truth > 0) > 0.88


@contextmanager
def interrupted(after):
    """Ctrl-C after so much CPU time, which other processes do not use up."""
    before = signal.signal(signal.SIGPROF, signal.default_int_handler)
    try:
        signal.setitimer(signal.ITIMER_PROF, after)
        with pytest.raises(KeyboardInterrupt):
            yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        signal.signal(signal.SIGPROF, before)


needs_timer = pytest.mark.skipif(not hasattr(signal, "SIGPROF"), reason="needs a CPU timer")


@needs_timer
@pytest.mark.parametrize("method", ["fit", "partial_fit"])
def test_an_interrupted_estimator_is_as_it_was(method):
    X, y = wave(200_000)
    model = regressor(random_state=np.random.RandomState(0)).partial_fit(X[:50], y[:50])
    twin = copy.deepcopy(model)
    with interrupted(0.2):
        getattr(model, method)(3 * X, 10 * y)
    assert vars(model).keys() == vars(twin).keys()
    assert model.random_state.rand() == twin.random_state.rand()
    assert_array_equal(*(each.partial_fit(X[:99], y[:99]).predict(X[:9]) for each in (model, twin)))


@needs_timer
@pytest.mark.parametrize("call", ["predict", "KBNN", "fit"])
def test_ctrl_c_is_heard(call):
    bnn, (X, y) = sl.BNN([2, 200, 1], activation="tanh", seed=0), wave(400_000)
    work = {
        "predict": lambda rows: bnn.predict(X[rows]),
        "KBNN": lambda rows: sl.KBNN(bnn, R=1).predict(X[rows]),
        "fit": lambda rows: sl.BNNLearner(bnn, form="diagonal").fit(X[rows], y[rows]),
    }[call]
    work(slice(2))
    start = time.process_time()
    with interrupted(0.2):
        work(slice(None))
    assert time.process_time() - start < 1.2


@pytest.mark.parametrize(
    ("build", "last_step"),
    [
        (
            lambda: learner(R="by_input", drift="auto"),
            "statlin.estimators.networks.learner_core.from_fields",
        ),
        (lambda: learner(form="kronecker"), "statlin.estimators.networks.forgetting.Memory.review"),
        (kbnn, "statlin.estimators.networks.wild_samples.from_fields"),
    ],
)
def test_an_update_interrupted_at_its_end_changes_nothing(build, last_step, monkeypatch, tmp_path):
    def interrupt(*_):
        raise KeyboardInterrupt

    model = updated(build(), *wave(20))
    sl.save(model, tmp_path / "before")
    monkeypatch.setattr(last_step, interrupt)
    with pytest.raises(KeyboardInterrupt):
        model.update({"p": 3.5, "q": 0.0}, 1.0)
    sl.save(model, tmp_path / "after")
    assert (tmp_path / "after").read_bytes() == (tmp_path / "before").read_bytes()


def test_the_inverse_by_panels():
    root = np.random.default_rng(0).normal(size=(23, 40))
    close(
        inverse.by_panels(np.tril(root @ root.T) + np.tri(23, k=-1).T, 5),
        np.linalg.inv(root @ root.T),
    )


def test_logistic_is_the_sigmoid():
    X, y = wave(20)
    models = (regressor(activation=name, passes=2) for name in ("logistic", "sigmoid"))
    assert_array_equal(*(model.fit(X, y).predict(X) for model in models))


@pytest.mark.parametrize("build", [lambda bnn: sl.BNNLearner(bnn), lambda bnn: sl.KBNN(bnn, R=1)])
def test_columns_are_read_by_name(build, tmp_path):
    X, bnn = wave(9)[0], sl.BNN([2, 3, 2], seed=0)
    frame = pd.DataFrame(X, columns=["p", "q"])
    named, plain = build(bnn), updated(build(bnn), X[:2], X[:2] ** 2)
    named.update(frame.iloc[0], frame.iloc[0] ** 2)
    named = saving.reloader(tmp_path / "model.npz")(named)
    named.update({"q": X[1, 1], "p": X[1, 0]}, frame.iloc[1, ::-1] ** 2)
    for swapped in (frame[["q", "p"]], frame[["q", "p"]].to_dict("records")):
        saving.same(named.predict(swapped), plain.predict(X))
        saving.same(pickle.loads(pickle.dumps(named.bnn)).predict(swapped), plain.bnn.predict(X))
    traces = (calibration.trace_weights(named, rows, rows, [0]) for rows in (X, frame[["q", "p"]]))
    assert_array_equal(*(trace.mean for trace in traces))
    with pytest.raises(ValueError, match="has no 'q'"):
        named.predict(frame.rename(columns={"q": "r"}))


def test_fits_and_checks_read_columns_by_name():
    X, y = wave(60)
    frame, targets = pd.DataFrame(X, columns=["p", "q"]), pd.DataFrame({"a": y, "b": X[:, 0]})
    fitted = learner().fit(frame, y, passes=1)
    belief = fitted.predict(X)
    saving.same(fitted.predict(frame[["q", "p"]]), belief)
    assert_array_equal(calibration.local_test(frame, belief, y, at=frame[["q", "p"]]).points, X)
    assert calibration.coverage((targets, np.full((60, 2), 0.01)), targets[["b", "a"]]) == 1
    first, second = (regressor(passes=1).fit(X, targets) for _ in range(2))
    first.partial_fit(X, targets)
    assert_array_equal(first.predict(X), second.partial_fit(X, targets[["b", "a"]]).predict(X))


def test_a_function_belief_reads_its_arguments_by_name():
    a, w, drag = saving.a, saving.w, saving.drag
    function = sl.UnknownFunction([w, sympy.sin(a) + 2 * w], input_scale=[3, 0.7], hidden=2, seed=0)
    joint = sl.augment(saving.pendulum(), {drag: function})
    belief = joint.posterior(joint.prior)[drag]
    saving.same(belief.predict({"2*w + sin(a)": [2.0], "w": [1.0]}), belief.predict([[1, 2]]))
    with pytest.raises(ValueError, match="has no"):
        belief.predict(pd.DataFrame({"a": [2.0], "w": [1.0]}))


def test_masked_entries_are_never_read():
    X, y = wave(20)
    holed, gappy = np.ma.masked_equal(X, X[0, 1]), np.ma.masked_equal(y, y[0])
    image = sl.BNN([sl.Conv(1, 2), 1], input_shape=X.shape)
    for call in (
        lambda: learner().update(holed[0], 0),
        lambda: learner().update(X[0], gappy[0]),
        lambda: learner().update(X[0], gappy[:1]),
        lambda: learner().fit(X, gappy),
        lambda: kbnn().predict(holed),
        lambda: image.linearize(holed, image.weights),
        lambda: regressor().fit(holed, y),
        lambda: regressor().fit(list(holed), y),
        lambda: regressor().partial_fit(X, gappy),
        lambda: BNNClassifier().fit(X, gappy > 0),
        lambda: calibration.coverage((y, np.ones(20)), gappy),
    ):
        with pytest.raises(ValueError, match=r"masked|finite"):
            call()


def test_nothing_is_shared_with_the_caller():
    X, y = wave(70)
    R = np.eye(1)
    models = learner(R=R).fit(X, y, passes=1), regressor().partial_fit(X, y)
    twins = copy.deepcopy(models)
    found = models[0].update(X[0], y[0])
    residual = found.residual.copy()
    twins[0].update(X[0], y[0])
    X[:], y[:], R[:], models[0].R[:] = 9, 9, 9, 9
    more = np.sort(wave(60)[0], axis=0), np.arange(60) / 30
    assert scores(updated(models[0], *more)) == scores(updated(twins[0], *more))
    assert scores(models[1].partial_fit(*more)) == scores(twins[1].partial_fit(*more))
    assert found.residual == residual


@pytest.mark.parametrize(
    "call",
    [
        lambda: sl.BNN([10**5, 10**5, 1]),
        lambda: sl.BNN([sl.Conv(1, 100), 1], input_shape=(10**4, 10**4)),
        lambda: sl.UnknownFunction(["x"], hidden=10**10),
        lambda: sl.KBNN(sl.BNN([1, 40_000]), R=1),
        lambda: sl.BNNLearner(sl.BNN([1, 40_000])),
        lambda: sl.BNNLearner(sl.BNN([5000, 1]), form="diagonal", R="by_input"),
        lambda: sl.BNN([1, 1000]).predict(np.zeros(10**4)),
        lambda: regressor(members=10**7).fit(*wave(9)),
        lambda: calibration.curve(([0], [1]), [0], bins=10**10),
        lambda: calibration.local_test(*[np.ones(10**5)] * 3, neighbours=10**5),
    ],
)
def test_sizes_are_refused_before_the_memory_is_taken(call):
    with pytest.raises(ValueError, match="over the limit"):
        call()


def test_a_large_network_still_recalls_sorted_rows():
    """It first looks at a few of the kept rows, which must not hide the forgetting."""
    X, y = wave(600)
    order = np.argsort(X[:, 0])
    bnn = sl.BNN([2, 64, 64, 1], seed=0)
    shuffled, in_order = (
        scores(updated(sl.BNNLearner(bnn, form="kronecker", seed=0), X[rows], y[rows]))[0]
        for rows in (slice(None), order)
    )
    assert in_order < 1.5 * shuffled
