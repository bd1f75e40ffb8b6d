import numpy as np
import pytest
import sympy
from scipy import integrate, special, stats
from support import CURVES, close, forward

import statlin as sl


@pytest.mark.parametrize("v", [1e-6, 0.1, 0.36, 2.0, 100.0])
@pytest.mark.parametrize("mu", [-3.0, 0.0, 0.4, 8.0])
@pytest.mark.parametrize("name", CURVES)
def test_one_unit_against_adaptive_quadrature(name, mu, v):
    def expect(g):
        integrand = lambda z: g(CURVES[name](mu + np.sqrt(v) * z), z) * np.exp(-z * z / 2)
        return integrate.quad(integrand, -9, 9, points=[np.clip(-mu / np.sqrt(v), -8, 8)])[
            0
        ] / np.sqrt(2 * np.pi)

    at = sl.Gaussian([0, mu], [0, v])
    H, b, Omega = sl.BNN([1, 1], output_activation=name).linearize([0], at)
    mean = expect(lambda f, z: f)
    assert (H @ at.mean + b)[0] == pytest.approx(mean, abs=1e-6)
    assert H[0, 1] == pytest.approx(expect(lambda f, z: (f - mean) * z) / np.sqrt(v), abs=1e-6)
    assert H[0, 1] ** 2 * v + Omega[0, 0] == pytest.approx(
        expect(lambda f, z: (f - mean) ** 2), rel=1e-4, abs=1e-6 * v
    )


def test_relu_has_the_slope_of_the_normal_distribution_to_rounding():
    means = np.linspace(-6.999, 6.999, 401)
    at = sl.Gaussian(np.kron(means, [0, 1]), np.tile([0.0, 1.0], len(means)))
    H, _, _ = sl.BNN([1, len(means)], output_activation="relu").linearize([0], at)
    np.testing.assert_allclose(np.diag(H[:, 1::2]), special.ndtr(means), rtol=1e-13)


@pytest.mark.parametrize(
    ("sizes", "tolerance"), [([2, 3], 0.01), ([3, 8, 2], 0.015), ([2, 16, 16, 3], 0.06)]
)
@pytest.mark.parametrize("name", CURVES)
def test_moments_match_sampling(name, sizes, tolerance):
    rng, bnn = np.random.default_rng(0), sl.BNN(sizes, activation=name, seed=1)
    at, x = sl.Gaussian(bnn.weights.mean, 0.2 * bnn.weights.std**2), rng.normal(size=sizes[0])
    w = at.mean + at.std * rng.normal(size=(100_000 if len(sizes) < 4 else 30_000, len(at.mean)))
    y = forward(sizes, CURVES[name], w, x)
    H, b, Omega = bnn.linearize(x, at)
    std, predicted = y.std(axis=0), bnn.with_weights(at).predict([x])
    assert np.abs((H @ at.mean + b - y.mean(axis=0)) / std).max() < tolerance
    close(H @ at.cov @ H.T + Omega, np.cov(y.T), tolerance)
    cross = (y - y.mean(axis=0)).T @ (w - at.mean) / len(w)
    assert np.abs((H @ at.cov - cross) / np.outer(std, at.std)).max() < max(tolerance, 0.02)
    close(predicted.mean[0], H @ at.mean + b)
    close(predicted.cov[0], H @ at.cov @ H.T + Omega)


@pytest.mark.parametrize("name", CURVES)
def test_taylor_is_backpropagation(name):
    sizes, x = [2, 4, 3, 2], np.array([0.3, -1.1])
    bnn = sl.BNN(sizes, activation=name, seed=0)
    w, step = bnn.weights.mean, 1e-6 * np.eye(len(bnn.weights.mean))
    H, b, Omega = bnn.linearize(x, bnn.weights, rule=sl.Taylor())
    close(
        H,
        (forward(sizes, CURVES[name], w + step, x) - forward(sizes, CURVES[name], w - step, x)).T
        / 2e-6,
        1e-7,
    )
    close(H @ w + b, forward(sizes, CURVES[name], w[None], x)[0])
    assert not Omega.any()


def test_spread_and_omega_scale():
    bnn = sl.BNN([2, 5, 1], seed=0)
    narrow = bnn.linearize([1, 2], sl.Gaussian(bnn.weights.mean, 0.3 * bnn.weights.cov))
    found = bnn.linearize([1, 2], bnn.weights, rule=sl.Moments(spread=0.3, omega_scale=0.5))
    close(found.H, narrow.H)
    close(found.Omega, 0.5 * narrow.Omega)


def test_any_rule_serves_a_small_network():
    bnn = sl.BNN([1, 1, 1], activation="erf", prior_var=0.2, seed=0)
    found, exact = (bnn.linearize([0.7], bnn.weights, rule=r) for r in (sl.GaussHermite(15), None))
    for one, other in zip(found, exact, strict=True):
        close(one, other, 1e-5)


def test_activations_as_expressions_and_by_layer():
    a = sympy.Symbol("a")
    written = sl.BNN(
        [2, 3, 3, 1], activation=[sympy.tanh(a), 1 / (1 + sympy.exp(-a))], prior_var=0.3, seed=0
    )
    named = sl.BNN([2, 3, 3, 1], activation=["tanh", "sigmoid"], prior_var=0.3, seed=0)
    X = [[0.2, -0.4], [1.0, 0.5]]
    close(written.predict(X).mean, named.predict(X).mean, 1e-6)
    close(written.predict(X).cov, named.predict(X).cov, 1e-6)


def test_the_default_prior():
    weights = sl.BNN([3, 400, 1], seed=0).weights
    close(weights.std**2, np.r_[np.tile([1 / 4] * 3 + [1], 400), [4 / 400] * 400, 1])
    assert stats.kstest(weights.mean[:1600] / weights.std[:1600], "norm").pvalue > 0.01
    assert weights.mean[1600:-1].std() == pytest.approx(1 / 20, rel=0.15)
    assert weights.mean[-1] == 0


def test_a_large_network_predicts_without_a_dense_covariance():
    bnn = sl.BNN([784, 100, 10], seed=0)
    assert bnn.predict(np.zeros((2, 784))).cov.shape == (2, 10, 10)
    with pytest.raises(ValueError, match="over the limit"):
        _ = bnn.weights.cov


def test_bad_input():
    bnn = sl.BNN([2, 3, 1])
    with pytest.raises(ValueError, match=r"X must have shape \(rows, 2\)"):
        bnn.predict(np.zeros((4, 3)))
    with pytest.raises(ValueError, match="row 1, column 0"):
        bnn.predict([[0, 0], [np.nan, 0]])
    with pytest.raises(ValueError, match=r"at must have a mean of shape \(13,\)"):
        bnn.linearize([0, 0], sl.Gaussian([0], 1))
    with pytest.raises(ValueError, match="activation must be one of"):
        sl.BNN([2, 3, 1], activation="swish")
