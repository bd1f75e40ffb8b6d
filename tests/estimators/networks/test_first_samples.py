"""A stream that is far from standardised loses none of its first samples."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import statlin as sl

PRIOR = sl.Gaussian([0.0, 0.0, 0.0], [1.0, 1.0, 1.0])
LINE = sl.BNN([2, 1]).with_weights(PRIOR)
LEARNERS = {
    "dense": lambda: sl.BNNLearner(LINE, R=1.0),
    "neuron": lambda: sl.BNNLearner(LINE, R=1.0, form="neuron"),
    "KBNN": lambda: sl.KBNN(LINE, R=1.0),
}
each_learner = pytest.mark.parametrize("build", LEARNERS.values(), ids=LEARNERS)


def raw(count, input_scale, target_scale):
    rng = np.random.default_rng(0)
    X = rng.uniform(1, 3, (count, 2))
    return input_scale * X, target_scale * (X @ [2.0, 1.0] + 0.1 * rng.normal(size=count))


def exact_mean(X, y):
    """Of Bayesian linear regression, with unit prior and noise."""
    H = np.column_stack([X, np.ones(len(X))])
    return np.linalg.solve(np.eye(3) + H.T @ H, H.T @ y)


def accepted(learner, X, y):
    return [learner.update(x, target).accepted for x, target in zip(X, y, strict=True)]


@each_learner
@pytest.mark.parametrize("count", [3, 30])
@pytest.mark.parametrize("scales", [(1000, 1), (1, 1000), (1000, 1e4)])
def test_every_sample_counts_in_full(build, count, scales):
    X, y = raw(count, *scales)
    learner = build()
    assert all(accepted(learner, X, y)[2:])
    assert_allclose(learner.bnn.weights.mean, exact_mean(X, y), rtol=1e-6)


@each_learner
@pytest.mark.parametrize("wild", [[0], [1], [0, 1], [5]])
def test_a_wild_input_among_them_is_still_left_out(build, wild):
    X, y = raw(20, 1000, 1)
    X[wild] = 1e9
    learner = build()
    accepted(learner, X, y)
    expected = exact_mean(np.delete(X, wild, axis=0), np.delete(y, wild))
    assert_allclose(learner.bnn.weights.mean, expected, rtol=1e-6)


@each_learner
def test_a_file_keeps_them(build, tmp_path):
    X, y = raw(6, 1000, 1000)
    learner = build()
    accepted(learner, X[:2], y[:2])
    sl.save(learner, tmp_path / "learner")
    loaded = sl.load(tmp_path / "learner")
    for each in (learner, loaded):
        accepted(each, X[2:], y[2:])
    assert_array_equal(loaded.bnn.weights.mean, learner.bnn.weights.mean)


@each_learner
def test_a_later_change_of_scale_warns(build):
    X, y = raw(30, 1, 0.2)
    learner = build()
    accepted(learner, X, y)
    with pytest.warns(RuntimeWarning, match="3 samples in a row"):
        found = accepted(learner, 1000 * X, 1000 * y)
    assert not found[0]
    assert found[-1]
