"""Networks without biases, the form with a block for each layer, and the further activations."""

import json
from itertools import pairwise

import numpy as np
import pytest
from scipy import integrate, linalg, special, stats
from sklearn.datasets import make_moons
from support import close

import statlin as sl

SIZES = [3, 4, 3, 2]
X, Y = np.hsplit(np.random.default_rng(0).normal(size=(12, 5)), [3])
CURVES = {
    "leaky_relu": lambda a: np.maximum(a, 0.01 * a),
    "elu": lambda a: max(a, 0) + np.expm1(min(a, 0)),
    "selu": lambda a: 1.05070098736 * (max(a, 0) + 1.67326324235 * np.expm1(min(a, 0))),
    "silu": lambda a: a * special.expit(a),
    "mish": lambda a: a * np.tanh(np.logaddexp(0, a)),
    "softplus": lambda a: np.logaddexp(0, a),
    "softsign": lambda a: a / (1 + abs(a)),
    "hardtanh": lambda a: np.clip(a, -1, 1),
    "relu6": lambda a: np.clip(a, 0, 6),
    "hardsigmoid": lambda a: np.clip(a / 6 + 0.5, 0, 1),
    "hardswish": lambda a: a * np.clip(a / 6 + 0.5, 0, 1),
}


@pytest.mark.parametrize("name", CURVES)
def test_moments_of_activations_with_kinks_against_adaptive_quadrature(name):
    bnn = sl.BNN([1, 1], output_activation=name)
    assert name in str(bnn)
    for mu, s in [(0.4, 0.05), (-0.3, 1.0), (2.0, 3.0), (-900.0, 1.0), (900.0, 1.0)]:
        kinks = ((np.array([-3, -1, 0, 1, 3, 6]) - mu) / s).clip(-8, 8)

        def weighted(z, mu=mu, s=s):
            change = CURVES[name](mu + s * z) - CURVES[name](mu)
            return np.array([change, change * z, change**2]) * np.exp(-z * z / 2)

        sums = integrate.quad_vec(weighted, -9, 9, points=kinks, epsabs=1e-10)[0]
        shift, cross, square = sums / np.sqrt(2 * np.pi)
        at = sl.Gaussian([0, mu], [0, s * s])
        H, b, Omega = bnn.linearize([0], at)
        found = [(H @ at.mean + b)[0], H[0, 1] * s, (H[0, 1] * s) ** 2 + Omega[0, 0]]
        assert found == pytest.approx(
            [CURVES[name](mu) + shift, cross, square - shift**2], abs=1e-6
        )


@pytest.mark.parametrize("name", ["softmax", "log_softmax"])
def test_a_softmax_is_taken_to_first_order(name):
    logits = sl.BNN([3, 4, 3], seed=0)
    bnn = sl.BNN([3, 4, 3], output_activation=name, seed=0)
    before = logits.predict(X[0])
    after = bnn.predict(X[0])
    function = getattr(special, name)
    steps = 1e-6 * np.eye(3)
    J = (function(before.mean + steps, axis=1) - function(before.mean - steps, axis=1)).T / 2e-6
    close(after.mean, function(before.mean))
    close(after.cov[0], J @ before.cov[0] @ J.T)
    with pytest.raises(ValueError, match="only for output_activation"):
        sl.BNN([3, 4, 3], activation=name)
    with pytest.raises(ValueError, match="KBNN cannot train a network that ends in a softmax"):
        sl.KBNN(bnn, R=1)


@pytest.mark.parametrize(
    ("likelihood", "ending", "outputs"),
    [("bernoulli", "sigmoid", 1), ("categorical", "softmax", 2)],
)
def test_a_classifier_that_ends_in_probabilities_learns_as_its_logits(likelihood, ending, outputs):
    labels = (X[:, 0] > 0).astype(int)
    bare, ended = (
        sl.BNNLearner(
            sl.BNN([3, 4, outputs], output_activation=each, seed=0), likelihood=likelihood, seed=0
        ).fit(X, labels, passes=3)
        for each in (None, ending)
    )
    close(ended.predict_proba(X), bare.predict_proba(X))
    assert np.array_equal(ended.bnn.predict(X).mean[:, -1].round(), bare.predict_proba(X).argmax(1))
    with pytest.raises(ValueError, match=f"no output_activation but '{ending}'"):
        sl.BNNLearner(sl.BNN([3, 2], output_activation="tanh"), likelihood=likelihood)


@pytest.mark.parametrize("kind", [sl.BNNLearner, sl.KBNN])
def test_a_learner_says_when_no_weight_can_learn(kind):
    with pytest.warns(Warning, match="none can learn; see BNN.with_uncertainty"):
        kind(sl.BNN([1, 1]).with_weights(sl.Gaussian([2, 1], [0, 0])), R=1)


def with_biases_held_at_zero(bnn):
    """The same network as one that has biases, and the places of its weights there."""
    rows = [np.arange(a + 1) < a for a, b in pairwise(bnn.sizes) for _ in range(b)]
    is_weight = np.concatenate(rows)
    mean = np.zeros(len(is_weight))
    variances = np.full(len(is_weight), 1e-30)  # a filter leaves certain weights out of its state
    mean[is_weight] = bnn.weights.mean
    variances[is_weight] = bnn.weights.std**2
    return sl.BNN(bnn.sizes).with_weights(sl.Gaussian(mean, variances)), is_weight


@pytest.mark.parametrize("form", ["dense", "layer", "neuron", "diagonal", "KBNN"])
def test_no_biases_learn_as_biases_that_are_held_at_zero(form, tmp_path):
    def new(bnn):
        return sl.KBNN(bnn, R=1.0) if form == "KBNN" else sl.BNNLearner(bnn, R=1.0, form=form)

    bnn = sl.BNN(SIZES, bias=False, seed=1)
    twin, is_weight = with_biases_held_at_zero(bnn)
    learner = new(bnn)
    other = new(twin)
    for k, (x, y) in enumerate(zip(X, Y, strict=True)):
        if k == 6:
            sl.save(learner, tmp_path / "learner.npz")
            learner = sl.load(tmp_path / "learner.npz")
        learner.update(x, y)
        other.update(x, y)
    close(learner.bnn.weights.mean, other.bnn.weights.mean[is_weight])
    close(learner.bnn.weights.cov, other.bnn.weights.cov[np.ix_(is_weight, is_weight)])
    close(learner.bnn.predict(X).cov, other.bnn.predict(X).cov)


def test_no_biases_in_a_joint_filter():
    bnn = sl.BNN([1, 3, 1], bias=False, seed=1)
    runs = []
    for each in (bnn, with_biases_held_at_zero(bnn)[0]):
        model = sl.StateSpace(sl.Discrete(each, Q=0.1), sl.Sensor(1, R=1), prior=sl.Gaussian(1, 1))
        runs.append(sl.GaussianFilter(sl.augment(model), rule=sl.Moments()).filter(Y[:, 0]))
    close(runs[0].mean[:, 0], runs[1].mean[:, 0])


@pytest.mark.parametrize("form", ["dense", "layer", "kronecker"])
def test_a_line_through_the_origin(form):
    learner = sl.BNNLearner(sl.BNN([3, 1], bias=False, seed=0), R=1e-6, form=form)
    close(learner.fit(X, X @ [1, -2, 3]).bnn.weights.mean, [1, -2, 3], 1e-2)


def test_biases_by_layer_and_in_filters():
    bnn = sl.BNN([sl.Conv(1, 2), 1], input_shape=3, activation=None, bias=[False, True])
    bnn = bnn.with_weights(sl.Gaussian([1, 2, 3, 4, 5], np.zeros(5)))
    close(bnn.predict([1, 10, 100]).mean, [[3 * 21 + 4 * 210 + 5]])
    for bias in ([True], "no", 0.5):
        with pytest.raises(ValueError, match="bias must be True or False, or list"):
            sl.BNN([2, 3, 1], bias=bias)


def test_the_default_prior_without_biases():
    weights = sl.BNN([3, 400, 1], bias=False, seed=0).weights
    close(weights.std**2, np.repeat([1 / 4, 4 / 400], [1200, 400]))
    assert stats.kstest(2 * weights.mean[:1200], "norm").pvalue > 0.01


def test_two_moons_with_23_weights_against_sampling(outside):
    nuts = json.loads(outside("moons_nuts.json").read_text())
    bnn = sl.BNN([2, 4, 3, 1], activation="tanh", bias=False, prior_var=1, seed=0)
    assert len(bnn.weights.mean) == 23
    learner = sl.BNNLearner(bnn, likelihood="bernoulli", seed=0)
    learner.fit(*make_moons(500, noise=0.25, random_state=42))
    grid = [[a, b] for b in nuts["grid_x1"] for a in nuts["grid_x0"]]
    gap = learner.predict_proba(grid)[:, 1] - np.ravel(nuts["no_bias"]["p_grid"])
    assert np.abs(gap).mean() < 0.05


@pytest.mark.parametrize(
    ("layers", "shape", "counts"),
    [(SIZES, None, [16, 15, 8]), ([sl.Conv(2, 2), sl.AvgPool(2), 2], 3, [6, 6])],
)
def test_the_layer_form_is_the_kalman_update_cut_to_each_layer(layers, shape, counts, tmp_path):
    bnn = sl.BNN(layers, input_shape=shape, activation="tanh", seed=0)
    learner = sl.BNNLearner(bnn, R=0.5, form="layer", rule=sl.Moments())
    kept = linalg.block_diag(*(np.ones((count, count)) for count in counts))
    mean = bnn.weights.mean
    P = bnn.weights.cov
    for x, y in zip(X, Y, strict=True):
        H, b, Omega = bnn.linearize(x, sl.Gaussian(mean, P))
        K = P @ H.T @ np.linalg.inv(H @ P @ H.T + Omega + 0.5 * np.eye(2))
        mean = mean + K @ (y - H @ mean - b)
        P = (P - K @ H @ P) * kept
        learner.update(x, y)
    sl.save(learner.bnn, tmp_path / "bnn.npz")
    found = sl.load(tmp_path / "bnn.npz")
    close(found.weights.mean, mean)
    close(found.weights.cov, P)
    close(found.predict(X).cov, bnn.with_weights(sl.Gaussian(mean, P)).predict(X).cov)
    close(sl.BNNLearner(found, form="layer").bnn.weights.cov, P)
