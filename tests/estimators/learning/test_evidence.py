"""The parts of `learn`, against quadrature and against Gaussian algebra on the whole record."""

from dataclasses import replace

import numpy as np
import pytest
import sympy
from scipy.stats import multivariate_normal

import statlin as sl
from statlin.estimators.learning import evidence, noise, request
from statlin.estimators.learning.held import HeldModel
from statlin.estimators.learning.layers import lay_out
from statlin.estimators.learning.passes import Passes
from statlin.models.data_region import DataRegion
from statlin.models.fixed_layer import FixedLayer
from statlin.models.open_functions import OpenFunction

x, v, u, g = sympy.symbols("x v u g")
RNG = np.random.default_rng(0)
LAYER = FixedLayer(
    np.array([0.2]), np.array([1.5]), RNG.normal(size=(4, 1)), RNG.normal(size=4), np.ones(1)
)
ROWS = 25
U = RNG.uniform(-1, 1, ROWS)
Y = RNG.normal(size=(ROWS, 2))
Y[[3, 9], 0] = Y[[9, 14], 1] = np.nan
F = np.array([[0.9, 0.2], [-0.1, 0.8]])
Q = np.array([0.1, 0.3])
R = np.array([0.2, 0.5])
VARIANCES = RNG.uniform(0.5, 2, 6)


def passes():
    """A function of the input, in both f and h. The model is then linear, and all is exact."""
    model = sl.StateSpace(
        sl.Discrete({x: 0.9 * x + 0.2 * v, v: -0.1 * x + 0.8 * v + g}, Q=Q),
        sl.Sensor({"a": x, "b": v + 2 * g}, R=R),
        inputs=[u],
        params={g: 0},
        prior=sl.Gaussian([0, 0], 1),
    )
    problem = request.read(model, {g: [u]}, Y, None, U, None, ("Q", "R"), None).problem
    return Passes(HeldModel(problem, [LAYER]), takes_moments=True)


def whole_record(scales):
    """The observed y as A w + e, and the covariance of e."""
    features = LAYER.features(U[:, None])
    in_w = np.zeros((2, 6))
    in_noise = np.eye(2, 2 * ROWS)
    A, B = [], []
    for k in range(ROWS):
        A.append(in_w + np.outer([0, 2], features[k]))
        B.append(in_noise)
        in_w = F @ in_w + np.outer([0, 1], features[k])
        in_noise = F @ in_noise + np.sqrt(scales[:2] * Q)[:, None] * np.eye(2, 2 * ROWS, 2 * k + 2)
    seen = ~np.isnan(Y.ravel())
    A, B = np.vstack(A)[seen], np.vstack(B)[seen]
    return Y.ravel()[seen], A, B @ B.T + np.diag(np.tile(scales[2:] * R, ROWS)[seen])


def log_evidence(scales):
    y, A, C = whole_record(scales)
    return multivariate_normal(cov=C + A * VARIANCES @ A.T).logpdf(y)


def test_one_pass_from_anywhere_gives_the_exact_posterior_and_evidence():
    run = passes().run(np.arange(6.0), np.ones(4))
    weights = evidence.solve(evidence.Information.of(run), VARIANCES)
    y, A, C = whole_record(np.ones(4))
    cov = np.linalg.inv(A.T @ np.linalg.solve(C, A) + np.diag(1 / VARIANCES))
    np.testing.assert_allclose(weights.mean, cov @ A.T @ np.linalg.solve(C, y), rtol=1e-7)
    np.testing.assert_allclose(weights.root @ weights.root.T, cov, rtol=1e-7)
    at_zero = multivariate_normal(cov=C).logpdf(y)
    assert weights.log_evidence == pytest.approx(log_evidence(np.ones(4)) - at_zero)


def test_the_noise_settles_where_the_evidence_and_its_prior_peak():
    each = passes()
    scales = np.ones(4)
    for _ in range(200):
        run = each.run(np.zeros(6), scales)
        weights = evidence.solve(evidence.Information.of(run), VARIANCES)
        each.look_back(run.residuals - run.E @ weights.mean, run.E @ weights.root)
        scales, _ = noise.rescaled(each, scales, ("Q", "R"))

    def log_posterior(logs):
        return log_evidence(np.exp(logs)) - logs @ logs / (2 * np.log(10) ** 2)

    logs = np.log(scales)
    slopes = [log_posterior(logs + step) - log_posterior(logs - step) for step in 1e-4 * np.eye(4)]
    assert np.abs(logs).max() > 0.3
    np.testing.assert_allclose(np.array(slopes) / 2e-4, 0, atol=1e-3)


def frozen(layer, w):
    model = sl.StateSpace(
        sl.Discrete({x: g, v: v}, Q=0),
        sl.Sensor({"y": x}, R=1),
        params={g: 0.5},
        prior=sl.Gaussian([0, 0], 1),
    )
    function = OpenFunction.read(g, [x, v]).belief(model, layer, sl.Gaussian(w, 0.0))
    joint = sl.augment(model, {g: function})
    return joint.freeze(joint.prior), function


def surface():
    points = np.random.default_rng(1).uniform(-2, 2, (300, 2))
    layout = lay_out(points, 1, seed=0)
    w = np.random.default_rng(2).normal(size=len(layout.levels)) * 8.0**-layout.levels / 50
    return layout.layer, w, points


def test_moments_in_the_arguments_against_quadrature():
    layer, w, _ = surface()
    model, function = frozen(layer, w)
    at = sl.Gaussian([0.3, -0.4], [[0.09, 0.03], [0.03, 0.04]])
    nodes, masses = np.polynomial.hermite_e.hermegauss(60)
    z = np.stack(np.meshgrid(nodes, nodes), -1).reshape(-1, 2)
    masses = np.outer(masses, masses).ravel() / (2 * np.pi)
    offsets = z @ np.linalg.cholesky(at.cov).T
    values = function.predict(at.mean + offsets).mean[:, 0]
    mean = masses @ values
    slope = np.linalg.solve(at.cov, offsets.T @ (masses * values))
    H, b, Omega = model.linearize(at, rule=sl.Moments())
    assert H[0] @ at.mean + b[0] == pytest.approx(mean, rel=1e-8)
    np.testing.assert_allclose(H[0], slope, rtol=1e-6)
    # The series for Omega stops early, so it falls a little short.
    assert Omega[0, 0] == pytest.approx(masses @ (values - mean - offsets @ slope) ** 2, rel=0.2)


@pytest.mark.parametrize("at", [[0.1, 0.2], [2.6, 0.3], [9.0, 9.0]])
def test_a_filter_and_predict_agree_inside_at_the_edge_and_far_away(at):
    layer, w, points = surface()
    region = DataRegion.around(layer.scaled(points))
    trend = np.array([[0.3, -0.2, 0.5]])
    layer = replace(layer, region=region, trend=trend, unseen=np.ones(1), warns=False)
    model, function = frozen(layer, w)
    trust = region.trust(layer.scaled(np.array([at])))
    H, b, Omega = model.linearize(at)
    belief = function.predict([at])
    steps = 1e-6 * np.eye(2)
    rises = (layer.features(at + steps) - layer.features(at - steps)) @ w
    assert H[0] @ at + b[0] == pytest.approx(belief.mean[0, 0])
    assert Omega[0, 0] == pytest.approx(belief.cov[0, 0, 0])
    # The fading itself has no slope, since it says nothing about the state.
    slopes = trust * rises / 2e-6 + (1 - trust) * trend[0, 1:] / layer.reach
    np.testing.assert_allclose(H[0], slopes, atol=1e-6)
