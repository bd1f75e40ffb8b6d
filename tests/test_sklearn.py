"""The scikit-learn estimators, and the tools that check their calibration."""

import io

import numpy as np
import pytest
from matplotlib import pyplot
from scipy import stats
from sklearn.datasets import make_moons
from sklearn.metrics import log_loss
from sklearn.utils.estimator_checks import parametrize_with_checks
from support import close

import statlin as sl
from statlin import calibration
from statlin.sklearn import BNNClassifier, BNNRegressor

# scikit-learn 1.6 gives its cases as a generator, which pytest deprecates.
CHECKS = parametrize_with_checks([BNNRegressor((6,), passes=3), BNNClassifier((6,), passes=3)])


@pytest.mark.parametrize(CHECKS.args[0], list(CHECKS.args[1]), **CHECKS.kwargs)
def test_scikit_learns_own_checks(estimator, check):
    check(estimator)


def wave(count, seed, noise=0.1):
    rng = np.random.default_rng(seed)
    X = rng.uniform(-2, 2, (count, 2))
    return X, np.sin(2 * X[:, 0]) + 0.5 * X[:, 1] + noise * rng.normal(size=count)


@pytest.mark.parametrize(
    ("rows", "noise", "options", "limit"),
    [
        (300, 0.1, {}, 0.13),
        (300, 0.0, {}, 0.04),
        (10, 0.1, {}, 1.0),
        (300, 0.1, {"hidden_layer_sizes": (10, 10)}, 0.14),
        (1000, 0.1, {"passes": 1}, 0.16),
    ],
)
def test_sound_predictions(rows, noise, options, limit):
    model = BNNRegressor(**{"hidden_layer_sizes": (20,), "random_state": 0} | options).fit(
        *wave(rows, 0, noise)
    )
    X, y = wave(1000, 1, noise)
    prediction = model.predict(X, return_std=True)
    assert np.sqrt(np.mean((prediction[0] - y) ** 2)) < limit
    assert calibration.coverage(prediction, y) > (0.88 if rows > 10 else 0.7)


@pytest.mark.parametrize("method", ["fit", "partial_fit"])
def test_units_and_constant_columns_do_not_matter(method):
    def run(scales, constant, later):
        (X, y), (test, _) = wave(100, 0), wave(5, 1)
        model = getattr(BNNRegressor((8,), passes=3, random_state=0), method)(
            np.c_[X * scales[:2], np.full(100, constant)], y * scales[2]
        )
        return (
            np.array(model.predict(np.c_[test * scales[:2], np.full(5, later)], return_std=True))
            / scales[2]
        )

    close(run(np.array([1e-6, 1e6, 1e4]), 0.1 + 0.2, 0.31), run(np.ones(3), 0, 0), 1e-6)


def test_partial_fit_does_not_depend_on_the_pieces_and_carries_on_from_fit():
    (X, y), test = wave(400, 0), wave(300, 1)
    whole, pieces = (
        BNNRegressor((20,), random_state=0).partial_fit(X, y),
        BNNRegressor((20,), random_state=0),
    )
    for rows in np.split(np.arange(400), [1, 2, 150]):
        pieces.partial_fit(X[rows], y[rows])
    close(pieces.predict(X), whole.predict(X))
    assert whole.score(*test) > 0.9
    fitted = BNNRegressor((20,), random_state=0).fit(X[:40], y[:40])
    before = fitted.score(*test)
    assert fitted.partial_fit(X[40:], y[40:]).score(*test) > max(before, 0.95)


def test_a_mixture_has_the_moments_of_its_members():
    (X, y), far = wave(60, 0), np.array([[0.0, 0.0], [6.0, 6.0]])
    model = BNNRegressor((8,), members=3, passes=4, random_state=0).fit(X, np.c_[y, -y])
    members = [
        member[0].predict((far - X.mean(axis=0)) / X.std(axis=0)) for member in model.learners_
    ]
    means, stds = (
        np.array([getattr(m, part)[:, 0] for m in members]) * y.std() for part in ("mean", "std")
    )
    mean, std = model.predict(far, return_std=True)
    close(mean[:, 0], y.mean() + means.mean(axis=0))
    close(std[:, 0] ** 2, np.mean(stds**2 + means**2, axis=0) - means.mean(axis=0) ** 2)
    from_weights, from_noise = model.predict_variance(far)
    close(from_weights + from_noise, std**2)
    assert np.all(from_weights[1] > 10 * from_weights[0])


def test_nan_is_refused_by_place_and_the_fit_is_kept(capsys):
    X, y = wave(30, 0)
    model = BNNRegressor((4,), passes=2, verbose=True).fit(X, y)
    assert "100%" in capsys.readouterr().err
    before, bad = model.predict(X), np.c_[X, X]
    bad[7, 1] = np.nan
    with pytest.raises(ValueError, match="row 7, column 1"):
        model.fit(bad, y)
    close(model.predict(X), before)


def test_two_moons_with_string_labels():
    (X, y), (test, truth) = (
        make_moons(500, noise=0.25, random_state=42),
        make_moons(5000, noise=0.25, random_state=0),
    )
    names = np.array(["lower", "upper"])
    model = BNNClassifier((4, 3), activation="tanh", random_state=0).fit(X, names[y])
    assert log_loss(truth, model.predict_proba(test)) < 0.155
    assert model.score(test, names[truth]) > 0.935
    assert (
        BNNClassifier(random_state=0)
        .partial_fit(X, names[y], classes=names)
        .score(test, names[truth])
        > 0.92
    )


def test_calibration_curves():
    rng = np.random.default_rng(0)
    y, honest = rng.normal(size=20_000), (np.zeros(20_000), np.ones(20_000))
    assert calibration.curve(honest, y).error < 0.01
    narrow = calibration.curve(sl.Gaussian(np.zeros((20_000, 1)), 0.25), y)
    close(
        narrow.observed, 2 * stats.norm.cdf(stats.norm.ppf((1 + narrow.nominal) / 2) / 2) - 1, 0.015
    )
    found = calibration.curve([[0.95, 0.05]] * 3 + [[0.35, 0.65]], [0, 0, 1, 1])
    close(
        [*found.nominal, *found.observed, found.error],
        [0.65, 0.95, 1, 2 / 3, (0.35 + 3 * (0.95 - 2 / 3)) / 4],
    )
    close(found.plot().axes[0].lines[1].get_ydata(), found.observed)
    pyplot.close("all")


@pytest.mark.parametrize("is_classes", [False, True])
def test_the_local_test_marks_where_a_model_is_wrong(is_classes):
    rng = np.random.default_rng(0)
    X = rng.uniform(-1, 1, (4000, 2))
    is_bad = X[:, 0] > 0
    if is_classes:
        prediction, y = (
            np.tile([0.9, 0.1], (4000, 1)),
            rng.random(4000) < np.where(is_bad, 0.5, 0.1),
        )
    else:
        prediction, y = (
            (np.zeros(4000), np.ones(4000)),
            rng.normal(size=4000) * np.where(is_bad, 2, 1),
        )
    found = calibration.local_test(X, prediction, y, at=np.vstack([X, [-3, 0]]))
    assert found.trusted[:-1][X[:, 0] < -0.2].mean() > 0.96
    assert found.trusted[:-1][X[:, 0] > 0.2].mean() < 0.01
    assert not found.has_data[-1]
    assert len(found.plot().axes[0].lines[0].get_xdata()) == found.trusted.sum()
    pyplot.close("all")


def test_a_trace_runs_from_prior_to_posterior():
    learner = sl.BNNLearner(sl.BNN([1, 1]).with_weights(sl.Gaussian([0, 0], [0, 1])), R=1)
    trace = calibration.trace_weights(learner, np.zeros(4), np.full(4, 2.0), [1])
    close(trace.mean[:, 0], 2 * np.arange(5) / np.arange(1, 6))
    close(trace.std[:, 0] ** -2, np.arange(1, 6))
    assert learner.bnn.weights.std[1] == 1
    trace.plot().savefig(io.BytesIO())
    pyplot.close("all")


def test_members_fitted_in_other_processes_are_the_same():
    X = np.random.default_rng(0).normal(size=(40, 2))
    Y = np.column_stack([np.sin(X[:, 0]), X.prod(axis=1)])
    one, two = (
        BNNRegressor((4,), members=2, passes=2, n_jobs=n, random_state=0).fit(X, Y) for n in (1, 2)
    )
    assert np.array_equal(one.predict(X, return_std=True), two.predict(X, return_std=True))
