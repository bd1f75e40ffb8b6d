"""KBNN and the learner, against the Kalman update written out, and exact linear posteriors."""

import copy
import pickle
from itertools import pairwise

import numpy as np
import pytest
from filterpy.kalman import KalmanFilter
from scipy import integrate, signal, special, stats
from scipy.linalg import block_diag
from support import OwnRule, close

import statlin as sl

FORMS = ["dense", "layer", "neuron", "kronecker", "diagonal"]


def stream(sizes, count=12, seed=0):
    rng = np.random.default_rng(seed)
    return rng.normal(size=(count, sizes[0])), rng.normal(size=(count, sizes[-1]))


def neuron_mask(sizes):
    return block_diag(*(np.ones((a + 1, a + 1)) for a, b in pairwise(sizes) for _ in range(b)))


def kalman(bnn, x, y, R, how):
    """The update on the linearized network, under each of the three choices of S."""
    at = bnn.weights
    H, b, Omega = bnn.linearize(x, at, rule=sl.Moments())
    S = {
        "full": H @ at.cov @ H.T + Omega,
        "printed": H @ at.cov @ H.T,
        "diagonal": np.diag(np.diag(H @ at.cov @ H.T + Omega)),
    }[how]
    if how == "diagonal":  # the forward pass's own variances
        S = sl.KBNN(bnn, R=R).predict([x]).cov[0] - R * np.eye(len(y))
    K = at.cov @ H.T @ np.linalg.inv(S + R * np.eye(len(y)))
    return at.mean + K @ (y - H @ at.mean - b), (at.cov - K @ H @ at.cov) * neuron_mask(bnn.sizes)


@pytest.mark.parametrize("activation", ["relu", "tanh"])
@pytest.mark.parametrize(
    ("sizes", "output", "agreement"),
    [
        ([3, 2], None, {"printed": "all", "diagonal": "all", "full": "all"}),
        ([3, 1], "sigmoid", {"printed": "none", "diagonal": "all", "full": "all"}),
        ([3, 5, 1], None, {"printed": "none", "diagonal": "all", "full": "all"}),
        ([3, 5, 2], None, {"printed": "none", "diagonal": "all", "full": "none"}),
        ([3, 5, 4, 1], None, {"printed": "none", "diagonal": "means", "full": "none"}),
        ([3, 4, 4, 3, 2], None, {"printed": "none", "diagonal": "means", "full": "none"}),
    ],
)
def test_where_kbnn_equals_the_kalman_update(sizes, output, agreement, activation):
    bnn = sl.BNN(sizes, activation=activation, output_activation=output, seed=0)
    learner, gaps = sl.KBNN(bnn, R=2.0, sequential=False), {how: [] for how in agreement}
    for x, y in zip(*stream(sizes), strict=True):
        expected = {how: kalman(learner.bnn, x, y, 2.0, how) for how in agreement}
        learner.update(x, y)
        found = learner.bnn.weights
        for how, (mean, cov) in expected.items():
            gaps[how].append([np.abs(found.mean - mean).max(), np.abs(found.cov - cov).max()])
    for how, agrees in agreement.items():
        assert list(np.max(gaps[how], axis=0) < 1e-10) == [agrees != "none", agrees == "all"], how


def test_deep_blocks_agree_too_if_the_backward_pass_keeps_its_covariances_dense():
    sizes, x = [2, 4, 3, 2], np.array([0.3, -1.0])
    bnn = sl.BNN(sizes, seed=0)
    cuts = np.cumsum([(a + 1) * b for a, b in pairwise(sizes)])[:-1]
    Ws, Vs = (
        [part.reshape(units, -1) for part, units in zip(np.split(v, cuts), sizes[1:], strict=True)]
        for v in (bnn.weights.mean, bnn.weights.std**2)
    )
    z, vz, tape = np.append(x, 1), np.zeros(3), []
    for W, V in zip(Ws, Vs, strict=True):
        ma, va = W @ z, W**2 @ vz + V @ (z**2 + vz)
        r = ma / np.sqrt(va)
        P, p = stats.norm.cdf(r), stats.norm.pdf(r)
        tape.append((z, np.ones(len(W)) if W is Ws[-1] else P))
        z, vz = (
            np.append(np.sqrt(va) * (r * P + p), 1),
            np.append(va * ((r * r + 1) * P + r * p - (r * P + p) ** 2), 0),
        )
    h, blocks = np.diag(1 / (va + 0.5)), []
    for W, V, (z, F) in reversed(list(zip(Ws, Vs, tape, strict=True))):
        h = h * np.outer(F, F)
        blocks = [np.diag(v) - h[i, i] * np.outer(v * z, v * z) for i, v in enumerate(V)] + blocks
        h = W[:, :-1].T @ h @ W[:, :-1]
    close(kalman(bnn, x, np.zeros(2), 0.5, "diagonal")[1], block_diag(*blocks), 1e-10)


def test_filterpy_does_the_update_from_our_linearization():
    sizes = [2, 6, 1]
    bnn = sl.BNN(sizes, seed=0)
    kbnn, dense = sl.KBNN(bnn, R=0.1), sl.BNNLearner(bnn, R=0.1, rule=sl.Moments())
    by_neuron = sl.BNNLearner(bnn, R=0.1, rule=sl.Moments(), form="neuron")
    for learners, mask in (([kbnn, by_neuron], neuron_mask(sizes)), ([dense], 1)):
        peer = KalmanFilter(25, 1)
        peer.x, peer.P = np.array(bnn.weights.mean), np.array(bnn.weights.cov)
        for x, y in zip(*stream(sizes, 30), strict=True):
            H, b, Omega = bnn.linearize(x, at=sl.Gaussian(peer.x, peer.P))
            peer.update(y - b, R=0.1 + Omega, H=H)
            peer.P *= mask
            for found in [learner.update(x, y) for learner in learners]:
                close(
                    [*found.residual, *found.cov[0], found.loglik],
                    [*peer.y, *peer.S[0], peer.log_likelihood],
                    1e-10,
                )
        for learner in learners:
            close(learner.bnn.weights.mean, peer.x, 1e-10)
            close(learner.bnn.weights.cov, peer.P, 1e-10)
    close(found.gain, peer.K)


def test_kbnn_survives_dead_units_and_several_outputs():
    sizes = [2, 8, 8, 3]
    bnn = sl.BNN(sizes, seed=0)
    mean = np.array(bnn.weights.mean)
    mean[2:12:3] = -1e3
    learner, (X, Y) = (
        sl.KBNN(bnn.with_weights(sl.Gaussian(mean, bnn.weights.std**2)), R=1e-3),
        stream(sizes, 300),
    )
    for x, y in zip(X, Y, strict=True):
        learner.update(x, y)
    close(learner.bnn.weights.mean[:12], mean[:12])
    assert np.linalg.eigvalsh(learner.bnn.weights.cov).min() > 0


def linear_posterior(bnn, X, Y, R):
    H = np.vstack([np.kron(np.eye(len(R)), np.append(x, 1)) for x in X])
    information = H.T @ np.kron(np.eye(len(X)), np.linalg.inv(R))
    P = np.linalg.inv(np.linalg.inv(bnn.weights.cov) + information @ H)
    return bnn.weights.mean + P @ information @ (Y.ravel() - H @ bnn.weights.mean), P


@pytest.mark.parametrize("passes", [1, 2, 7])
@pytest.mark.parametrize("rule", [None, sl.Taylor(), sl.Unscented(), OwnRule()])
def test_passes_count_each_sample_once_and_updates_carry_on(rule, passes):
    bnn, (X, Y), R = (
        sl.BNN([3, 2], prior_var=2, seed=0),
        stream([3, 2], 50),
        np.array([[0.5, 0.2], [0.2, 0.3]]),
    )
    bnn = bnn.with_weights(sl.Gaussian(bnn.weights.mean, np.eye(8) + 0.3 * (passes == 2)))
    learner = (
        sl.BNNLearner(bnn, R=R, rule=rule)
        .fit(X[5:], Y[5:], passes=2)
        .fit(X[:45], Y[:45], passes=passes, learn_prior=False)
    )
    for x, y in zip(X[45:], Y[45:], strict=True):
        learner.update(x, y)
    mean, P = linear_posterior(bnn, X, Y, R)
    close(learner.bnn.weights.mean, mean)
    close(learner.bnn.weights.cov, P)
    H = np.kron(np.eye(2), [1, 2, 3, 1])
    close(learner.predict([[1, 2, 3]]).cov[0], H @ P @ H.T + R)
    close(learner.bnn.predict([[1, 2, 3]]).cov[0], H @ P @ H.T)


def test_tempered_passes_count_each_sample_once():
    bnn, (X, Y) = sl.BNN([3, 2], prior_var=2, seed=0), stream([3, 2], 50)
    found = sl.BNNLearner(bnn, R=0.5, form="neuron").fit(X, Y, passes=4).bnn.weights
    for part, expected in zip(
        (found.mean, found.cov), linear_posterior(bnn, X, Y, 0.5 * np.eye(2)), strict=True
    ):
        close(part, expected)


@pytest.mark.parametrize("form", FORMS)
def test_each_form_steps_its_mean_as_the_kalman_filter_would(form):
    sizes, rule = [3, 4, 2], sl.Moments(spread=0.5, omega_scale=0.5)
    learner = sl.BNNLearner(
        sl.BNN(sizes, activation="tanh", seed=0), R=[0.3, 0.1], form=form, rule=rule
    )
    for x, y in zip(*stream(sizes), strict=True):
        at = sl.Gaussian(learner.bnn.weights.mean, learner.bnn.weights.cov)
        H, b, Omega = learner.bnn.linearize(x, at)
        S = H @ at.cov @ H.T + Omega + np.diag([0.3, 0.1])
        close(learner.predict([x]).cov[0], S)
        learner.update(x, y)
        close(
            learner.bnn.weights.mean,
            at.mean + at.cov @ H.T @ np.linalg.solve(S, y - H @ at.mean - b),
        )
        if form != "kronecker":
            close(
                learner.bnn.weights.std**2,
                np.diag(at.cov - at.cov @ H.T @ np.linalg.solve(S, H @ at.cov)),
            )


@pytest.mark.parametrize("form", ["dense", "layer", "neuron", "diagonal"])
def test_drift_adds_a_share_of_the_prior(form):
    bnn = sl.BNN([2, 3, 1], seed=0)
    still, moving = (sl.BNNLearner(bnn, form=form, drift=drift) for drift in (0, 0.01))
    for learner in (still, moving):
        learner.update([1, 2], 0.5)
    close(moving.bnn.weights.cov - still.bnn.weights.cov, 0.01 * bnn.weights.cov)


@pytest.mark.parametrize(
    ("successes", "trials", "variance"), [(1, 1, 1.0), (0, 1, 9.0), (700, 1000, 25.0), (0, 40, 2.0)]
)
def test_a_binomial_update_gives_the_exact_moments(successes, trials, variance):
    def moment(power):
        density = lambda a: (
            a**power
            * stats.norm.pdf(a, 0.5, np.sqrt(variance))
            * stats.binom.pmf(successes, trials, special.expit(a))
        )
        return integrate.quad(density, -25, 25, points=[-4, 0.7, 1], limit=200)[0]

    learner = sl.BNNLearner(
        sl.BNN([1, 1]).with_weights(sl.Gaussian([0, 0.5], [0, variance])), likelihood="bernoulli"
    )
    found, mean = learner.update([0], successes, trials=trials), moment(1) / moment(0)
    assert [
        learner.bnn.weights.mean[1],
        learner.bnn.weights.cov[1, 1],
        found.loglik,
    ] == pytest.approx([mean, moment(2) / moment(0) - mean**2, np.log(moment(0))], rel=2e-3)


def classes(count, seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(count, 2))
    p = special.softmax(X @ [[2, -1, 0], [0, 1.5, -2]], axis=1)
    return X, (rng.random((count, 1)) > p.cumsum(axis=1)).sum(axis=1), p


@pytest.mark.parametrize("passes", [1, 3])
@pytest.mark.parametrize("form", FORMS)
def test_a_softmax_finds_the_true_probabilities(form, passes):
    learner = sl.BNNLearner(sl.BNN([2, 8, 3], seed=0), likelihood="categorical", form=form, seed=0)
    X, _, p = classes(200, 1)
    assert (
        np.abs(learner.fit(*classes(2000, 0)[:2], passes=passes).predict_proba(X) - p).mean() < 0.04
    )


def test_the_noise_is_learned_overall_and_by_input():
    rng = np.random.default_rng(0)
    X = rng.uniform(-1.7, 1.7, (3000, 1))
    y = np.sin(2 * X) + 0.2 * np.exp(0.6 * X) * rng.normal(size=X.shape)
    for passes in (1, 8):
        plain, local = (
            sl.BNNLearner(sl.BNN([1, 20, 1], seed=0), R=R, seed=0).fit(X, y, passes=passes)
            for R in (None, "by_input")
        )
        assert plain.R[0, 0] == pytest.approx(np.var(y - np.sin(2 * X)), rel=0.2)
        assert local.predict([-1.2, 0, 1.2]).std[:, 0] == pytest.approx(
            0.2 * np.exp([-0.72, 0, 0.72]), rel=0.2
        )


def test_auto_drift_follows_a_change_and_costs_little_without_one():
    rng = np.random.default_rng(0)
    X, noise = rng.normal(size=(4000, 2)), 0.1 * rng.normal(size=4000)

    def error(drift, speed):
        learner, y = (
            sl.BNNLearner(sl.BNN([2, 8, 1], seed=0), drift=drift),
            np.tanh(X[:, 0]) * np.cos(speed * np.arange(4000)) + noise,
        )
        return np.std(
            [learner.update(x, target).residual for x, target in zip(X, y, strict=True)][2000:]
        )

    assert error("auto", 0.003) < 0.13 < 0.4 < error(0, 0.003)
    assert error("auto", 0) < 1.02 * error(0, 0)


@pytest.mark.parametrize("rule", [sl.Taylor(), sl.Moments(spread=0.5)])
def test_the_weights_as_a_state_space_train_as_the_learner_does(rule, form):
    bnn, (X, Y) = sl.BNN([2, 3, 2], activation="tanh", seed=0), stream([2, 3, 2])
    learner = sl.BNNLearner(bnn, R=0.2, rule=rule).fit(X, Y, passes=1)
    f = sl.GaussianFilter(bnn.as_state_space(R=0.2), rule=rule, form=form)
    run = f.smooth(Y, u=X)
    close(run.mean[0], learner.bnn.weights.mean)
    close(run.final.cov, learner.bnn.weights.cov)
    close(bnn.with_weights(run.final).predict(X).mean, learner.predict(X).mean)


def test_sigma_points_train_a_linear_network_exactly():
    bnn, (X, Y) = sl.BNN([3, 2], seed=0), stream([3, 2])
    for preset in (sl.KF, sl.UKF):
        close(
            preset(bnn.as_state_space(R=0.2)).filter(Y, u=X).final.mean,
            linear_posterior(bnn, X, Y, 0.2 * np.eye(2))[0],
        )


def convolved(w, image, kernel, pool):
    """Conv(2), tanh, AvgPool and two outputs, by SciPy. The image has its channels first."""
    size = len(image) * np.prod(kernel) + 1
    maps = np.tanh(
        [
            signal.correlate(image, f[:-1].reshape(-1, *kernel), "valid")[0] + f[-1]
            for f in w[: 2 * size].reshape(2, -1)
        ]
    )
    pooled = [
        signal.correlate(m, np.ones(pool) / np.prod(pool), "valid")[
            tuple(slice(None, None, p) for p in pool)
        ]
        for m in maps
    ]
    return w[2 * size :].reshape(2, -1) @ np.append(pooled, 1)


@pytest.mark.parametrize(
    ("shape", "kernel", "pool"),
    [((2, 9), (3,), (2,)), ((1, 6, 6), (3, 3), (2, 2)), ((2, 5, 7), (2, 3), (1, 2))],
)
def test_convolution_and_pooling(shape, kernel, pool):
    rng, bnn = (
        np.random.default_rng(0),
        sl.BNN(
            [sl.Conv(2, kernel), sl.AvgPool(pool), 2], activation="tanh", input_shape=shape, seed=0
        ),
    )
    image, w = rng.normal(size=shape), bnn.weights.mean
    H, b, _ = bnn.linearize(image, bnn.weights, rule=sl.Taylor())
    close(H @ w + b, convolved(w, image, kernel, pool))
    close(
        H,
        np.array(
            [
                convolved(w + e, image, kernel, pool) - convolved(w - e, image, kernel, pool)
                for e in 1e-6 * np.eye(len(w))
            ]
        ).T
        / 2e-6,
        1e-7,
    )
    at = sl.Gaussian(w, 0.05 * bnn.weights.std**2)
    samples = np.array(
        [convolved(w + at.std * rng.normal(size=len(w)), image, kernel, pool) for _ in range(1500)]
    )
    found = bnn.with_weights(at).predict(image[None])
    close(found.std[0], samples.std(axis=0), 0.06)
    assert np.all(np.abs(found.mean[0] - samples.mean(axis=0)) < 0.1 * found.std[0])
    for form in FORMS:
        learner = sl.BNNLearner(bnn, R=0.1, form=form, rule=sl.Taylor())
        learner.update(image, [1, -1])
        K = bnn.weights.cov @ H.T @ np.linalg.inv(H @ bnn.weights.cov @ H.T + 0.1 * np.eye(2))
        close(learner.bnn.weights.mean, w + K @ ([1, -1] - H @ w - b))
        close(learner.bnn.predict(image).cov + 0.1 * np.eye(2), learner.predict(image).cov)


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda thing: pickle.loads(pickle.dumps(thing))])
@pytest.mark.parametrize(
    "build",
    [lambda bnn: sl.KBNN(bnn, R=1), lambda bnn: sl.BNNLearner(bnn, R="by_input", drift="auto")],
)
def test_a_copy_carries_on_alike_and_apart(build, clone):
    learner, (X, Y) = build(sl.BNN([2, 3, 1], seed=0)), stream([2, 1])
    learner.update(X[0], Y[0])
    other, before = clone(learner), learner.bnn
    for each in (other, learner):
        close(each.bnn.weights.mean, before.weights.mean)
        for x, y in zip(X, Y, strict=True):
            each.update(x, y)
    np.testing.assert_array_equal(other.predict(X).cov, learner.predict(X).cov)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (
            lambda bnn: sl.BNNLearner(sl.BNN([784, 100, 10]), form="dense"),
            'over the limit.*form="kronecker"',
        ),
        (
            lambda bnn: sl.BNNLearner(bnn).fit([[0, 0], [0, np.nan]], [[0, 0]] * 2),
            "row 1, column 1",
        ),
        (lambda bnn: sl.BNNLearner(bnn).fit([[0, 0]], [[0, 0]] * 2), "a row for each"),
        (lambda bnn: sl.BNNLearner(bnn).update([1e200, 0], [0, 0]), "not finite"),
        (lambda bnn: sl.BNNLearner(bnn, R=0), "positive definite"),
        (
            lambda bnn: sl.BNNLearner(bnn, likelihood="categorical").update([0, 0], 2),
            "a class from 0 to 1",
        ),
        (
            lambda bnn: sl.BNNLearner(bnn, likelihood="bernoulli").update([0, 0], [0, 3], trials=2),
            "number of trials",
        ),
        (lambda bnn: sl.BNNLearner(bnn, drift="auto", form="neuron"), "dense"),
        (
            lambda bnn: sl.BNNLearner(bnn, drift=0.1).fit([[0, 0]], [[0, 0]], passes=2),
            "passes must be 1",
        ),
        (lambda bnn: sl.BNN([4, sl.Conv(1, 2), 1]), "input_shape"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call(sl.BNN([2, 3, 2], seed=0))
