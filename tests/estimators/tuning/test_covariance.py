"""`Tuning.cov`, against closed forms."""

import numpy as np
import pytest
import sympy
from support import ROOT, close

import statlin as sl

x, u, a, b = sympy.symbols("x u a b")
KNOWN = sl.Gaussian(0, 0)


@pytest.mark.parametrize("method", ["mle", "em"])
def test_a_sample_covariance_scatters_as_wisharts_law_says(method):
    y = np.random.default_rng(0).multivariate_normal([0, 0], [[4, -0.9], [-0.9, 0.5]], 400)
    sensor = sl.Sensor(np.zeros((2, 1)), R=[[1, 0.1], [0.1, 1]])
    model = sl.StateSpace(sl.Discrete(0, Q=0), sensor, prior=KNOWN)
    fit = sl.tune(model, y, free="R", method=method)
    S = y.T @ y / 400
    pairs = [(0, 0), (0, 1), (1, 1)]
    expected = [[S[i, k] * S[j, m] + S[i, m] * S[j, k] for k, m in pairs] for i, j in pairs]
    assert list(fit.cov.index) == list(fit.cov.columns) == ["R[0, 0]", "R[0, 1]", "R[1, 1]"]
    np.testing.assert_allclose(fit.cov, np.divide(expected, 400), rtol=0.02)
    close(np.sqrt(np.diag(fit.cov)), [fit.stderr["R"][pair] for pair in pairs])


def test_a_straight_line_has_the_covariance_of_least_squares(tmp_path):
    rng = np.random.default_rng(1)
    inputs = rng.uniform(2, 5, 200)
    y = 1 + 3 * inputs + rng.normal(0, 0.5, 200)
    dynamics, sensor = sl.Discrete({x: x}, Q=0), sl.Sensor(x + a + b * u, R=1)
    model = sl.StateSpace(dynamics, sensor, prior=KNOWN, inputs=[u], params={a: 0.5, b: 1})
    fit = sl.tune(model, y, u=inputs, free=[b, "R", a])
    X = np.column_stack([np.ones(200), inputs])
    R = np.linalg.lstsq(X, y, rcond=None)[1][0] / 200
    assert list(fit.cov.index) == ["b", "R", "a"]
    line = fit.cov.loc[["a", "b"], ["a", "b"]]
    np.testing.assert_allclose(line, R * np.linalg.inv(X.T @ X), rtol=0.01)
    np.testing.assert_allclose(fit.cov["R"], [0, 2 * R**2 / 200, 0], atol=1e-5)
    sl.save(fit, tmp_path / "fit.npz")
    assert sl.load(tmp_path / "fit.npz").cov.equals(fit.cov)


def test_fixed_zeros_are_left_out_and_a_vanished_variance_is_open():
    y = np.column_stack([np.resize([1.0, -1.0], 60), np.resize([2.0, -2.0], 60)])
    sensor = sl.Sensor([[1], [0]], R=np.eye(2))
    fit = sl.tune(sl.StateSpace(sl.Continuous(0, Qc=1), sensor, prior=KNOWN), y, free=["Qc", "R"])
    assert list(fit.cov.index) == ["Qc", "R[0, 0]", "R[1, 1]"]
    np.testing.assert_allclose(fit.cov, np.diag([np.inf, 2 / 60, 32 / 60]), rtol=0.01, atol=1e-4)


def test_a_file_from_before_it_was_kept_has_none():
    assert sl.load(ROOT / "tests/saved/0.1/Tuning.npz").cov is None
