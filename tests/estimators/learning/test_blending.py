"""The shares of a blend, and its band."""

from types import SimpleNamespace

import numpy as np
import pytest
from scipy import optimize

from statlin.estimators.learning import blending
from statlin.estimators.learning.evidence import Weights


@pytest.mark.parametrize("seed", range(5))
def test_shares_match_a_general_solver(seed):
    rng = np.random.default_rng(seed)
    misses = rng.normal(size=(6, 8)) + rng.normal(size=8)
    product = misses @ misses.T
    expected = optimize.minimize(
        lambda shares: shares @ product @ shares,
        np.full(6, 1 / 6),
        bounds=[(0, 1)] * 6,
        constraints=optimize.LinearConstraint(np.ones(6), 1, 1),
        tol=1e-12,
    ).x
    np.testing.assert_allclose(blending._shares(product), expected, atol=1e-5)


def test_hedging_gives_up_two_percent_for_the_physics():
    """A function removes 3 of the physics' miss, and leaves 4 that are at right angles to that."""
    misses = np.array([[3.0, 4.0], [0.0, 4.0]])
    physics, _ = blending._hedged_shares(misses @ misses.T)
    assert np.hypot(3 * physics, 4) == pytest.approx(4 * 1.02)


def test_a_mixture_has_the_moments_of_its_draws():
    rng = np.random.default_rng(0)
    beliefs = [Weights(rng.normal(size=2), rng.normal(size=(2, 2)), 0.0) for _ in range(2)]
    parts = [SimpleNamespace(fit=SimpleNamespace(weights=each), widening=4.0) for each in beliefs]
    draws = [
        each.mean + 2 * rng.normal(size=(count, 2)) @ each.root.T
        for each, count in zip(beliefs, [50_000, 150_000], strict=True)
    ]
    mixed = blending._mixture(parts, np.array([0.25, 0.75]))
    np.testing.assert_allclose(mixed.mean, np.vstack(draws).mean(axis=0), atol=0.02)
    np.testing.assert_allclose(mixed.root @ mixed.root.T, np.cov(np.vstack(draws).T), atol=0.1)
