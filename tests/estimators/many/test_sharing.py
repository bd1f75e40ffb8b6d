"""Which series share one leader's covariances, and that a hard diffuse start does too."""

import dataclasses
from typing import NamedTuple

import numpy as np
import pytest
from support import close

import statlin as sl
from statlin.estimators.many import leader, sharing_rules
from statlin.support.facade import inside

both = pytest.mark.parametrize("method", ["filter", "smooth"])


def noise(*shape):
    return np.random.default_rng(0).normal(size=shape)


def is_shared(result):
    return result.cov.strides[0] == 0


def regression(rows, degree, sensors=1):
    """Constant coefficients of powers of time, which the first rows barely tell apart."""
    times = 1 + np.arange(rows * sensors).reshape(rows, sensors) / (rows * sensors)
    H = times[..., None] ** np.arange(degree + 1)
    model = sl.StateSpace(
        sl.Discrete(np.eye(degree + 1), Q=0),
        {f"s{k}": sl.Sensor(H[:, k : k + 1], R=0.25) for k in range(sensors)},
        prior=sl.Gaussian(np.zeros(degree + 1), np.inf),
    )
    return model, H.reshape(-1, degree + 1)


@both
@pytest.mark.parametrize("sensors", [1, 3])
@pytest.mark.parametrize("rows", [12, 150])  # the start has not ended, and has
def test_an_ill_conditioned_start_is_shared_and_is_least_squares(method, form, rows, sensors):
    model, H = regression(rows, 7, sensors)
    y = noise(5, rows, sensors)
    y[:, 7] = np.nan
    run = getattr(sl.KF(model, form=form), method)
    result = run(y)
    assert is_shared(result)
    for k, series in enumerate(y):
        seen = ~np.isnan(series.ravel())
        best = np.linalg.lstsq(H[seen], series.ravel()[seen], rcond=None)[0]
        row = -1 if method == "filter" else 0
        assert np.abs((result.mean[k, row] - best) / result.std[k, row]).max() < 1e-5
        alone = run(series)
        close(result.loglik[k], alone.loglik, 1e-6)
        close(result.nis[k, 9:], alone.nis[9:], 1e-5)


@both
def test_a_slow_season_is_shared_from_its_first_row(method):
    model = sl.seasonal_trend("y", period=365.25, harmonics=3, Qc=1e-3, R=1)
    y = noise(4, 200, 1).cumsum(axis=1)
    run = getattr(sl.KF(model), method)
    result = run(y)
    assert is_shared(result)
    alone = run(y[3])
    known = np.isfinite(alone.std)
    assert np.abs((result.mean[3] - alone.mean)[known] / alone.std[known]).max() < 1e-2
    close(result.mean[3, -1], alone.mean[-1], 1e-6)


def test_a_start_that_fills_the_script_goes_through_the_driver(monkeypatch):
    model, _ = regression(12, 7)
    y = noise(3, 12, 1)
    monkeypatch.setattr(leader, "MOST_STEPS", 1200)  # just enough for 12 rows with no ledger
    result = sl.KF(model).filter(y)
    assert not is_shared(result)
    close(result.mean[1], sl.KF(model).filter(y[1]).mean)


@pytest.mark.parametrize(
    ("default", "used"), [((), (0,)), (None, np.ones(2)), (False, True), (1.0, 0.0), ("a", "")]
)
def test_a_new_option_is_not_shared_until_it_is_allowed(default, used, monkeypatch):
    def shares_with(bounds):
        f = sl.KF(sl.random_walk("x", Qc=1, R=2))
        setup = inside(f).setup
        extended = dataclasses.make_dataclass(
            "Extended", [("bounds", object, default)], bases=(type(setup.recipe),), frozen=True
        )
        setup.recipe = extended(**vars(setup.recipe), bounds=bounds)
        return is_shared(f.filter(noise(3, 5, 1)))

    assert shares_with(default)
    assert not shares_with(used)
    monkeypatch.setattr(sharing_rules, "RECIPE_FIELDS", {*sharing_rules.RECIPE_FIELDS, "bounds"})
    assert shares_with(used)


def test_a_new_feature_of_a_model_counts_once_it_is_used():
    class Bounded(NamedTuple):
        size: int
        rotations: tuple
        bounds: np.ndarray = np.zeros(0)

    assert sharing_rules.uses_only(Bounded(3, ()), {"size"})
    assert not sharing_rules.uses_only(Bounded(3, (0,)), {"size"})
    assert not sharing_rules.uses_only(Bounded(3, (), np.zeros(3)), {"size"})


@pytest.mark.parametrize("allowed", ["SYSTEM_FIELDS", "EQUATION_FIELDS", "MAPS"])
def test_a_model_is_shared_only_by_what_is_listed(allowed, monkeypatch):
    model = sl.random_walk("x", Qc=1, R=2)
    assert is_shared(sl.KF(model).filter(noise(3, 5, 1)))
    monkeypatch.setattr(sharing_rules, allowed, ())
    assert not is_shared(sl.KF(model).filter(noise(3, 5, 1)))
