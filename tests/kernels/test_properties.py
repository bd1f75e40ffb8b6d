"""What must hold for any model."""

import dataclasses

import numpy as np
import sympy
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from support import FORMS, RULES, WRITINGS, Problem, close, swing

import statlin as sl

seeds, writings = st.integers(0, 10_000), st.sampled_from(WRITINGS)
options = st.fixed_dictionaries(
    {"rule": st.sampled_from(list(RULES.values())), "form": st.sampled_from(FORMS)}
)
runs = st.sampled_from(["filter", "smooth"])


def units(count):
    return st.lists(st.integers(-9, 9), min_size=count, max_size=count).map(
        lambda k: 10.0 ** np.array(k)
    )


def transformed(p, T, inverse, D):
    """The same problem in states T x and measurements D y."""
    return dataclasses.replace(
        p,
        F=T @ p.F @ inverse,
        H=D[:, None] * p.H @ inverse,
        Q=T @ p.Q @ T.T,
        R=p.R * np.outer(D, D),
        mean=T @ p.mean,
        P=T @ p.P @ T.T,
        B=T @ p.B,
        y=p.y * D,
    )


def estimate(p, writing, options, run):
    return getattr(sl.GaussianFilter(p.model(writing), **options), run)(p.y, u=p.u)


@given(seeds, writings, options, runs, units(3), units(2))
def test_units_do_not_matter(seed, writing, options, run, S, D):
    p = Problem.random(seed)
    plain = estimate(p, writing, options, run)
    scaled = estimate(transformed(p, np.diag(S), np.diag(1 / S), D), writing, options, run)
    close(scaled.mean / S, plain.mean, 1e-7)
    close(scaled.cov / np.outer(S, S), plain.cov, 1e-7)
    close(scaled.loglik + np.sum(~np.isnan(p.y) * np.log(D)), plain.loglik, 1e-7)


@given(seeds, options, units(3), units(2))
def test_units_do_not_matter_to_a_diffuse_start(seed, options, S, D):
    p = Problem.random(seed)
    q = transformed(p, np.diag(S), np.diag(1 / S), D)
    p.P = q.P = np.inf
    plain, scaled = (estimate(each, "matrix", options, "smooth") for each in (p, q))
    close(scaled.mean / S, plain.mean, 1e-6)
    close(scaled.cov / np.outer(S, S), plain.cov, 1e-6)


@given(seeds, options, runs, units(2), st.booleans(), st.sampled_from([1, 3]))
def test_units_do_not_matter_to_a_nonlinear_continuous_model(
    seed, options, run, S, is_symbolic, iterations
):
    def result(a, b):
        q, w = sympy.symbols("q w")
        f = (
            {q: a * w / b, w: -9.81 * b * sympy.sin(q / a)}
            if is_symbolic
            else lambda x: [a * x[1] / b, -9.81 * b * np.sin(x[0] / a)]
        )
        sensor, prior = (
            sl.Sensor(lambda x: np.sin(x[0] / a), R=0.01),
            sl.Gaussian([0.5 * a, 0], [0.05 * a * a, 0.1 * b * b]),
        )
        model = sl.StateSpace(sl.Continuous(f, Qc=[0, 0.1 * b * b]), sensor, prior=prior)
        return getattr(sl.GaussianFilter(model, iterations=iterations, **options), run)(
            y, time=0.1 * np.arange(5)
        )

    y = swing().simulate(5, seed=seed)[1]
    plain, scaled = result(1.0, 1.0), result(*S)
    close(scaled.mean / S, plain.mean, 1e-5)
    close(scaled.cov / np.outer(S, S), plain.cov, 1e-5)


@given(seeds, writings, options, runs)
def test_a_rotation_of_the_state_does_not_matter(seed, writing, options, run):
    p, T = Problem.random(seed), stats.ortho_group.rvs(3, random_state=seed)
    plain, turned = (
        estimate(each, writing, options, run) for each in (p, transformed(p, T, T.T, np.ones(2)))
    )
    close(turned.mean @ T, plain.mean)
    close(T.T @ turned.cov @ T, plain.cov)
    close(turned.loglik, plain.loglik)


@given(seeds, options, runs, st.permutations(range(3)), st.booleans())
def test_the_order_of_sensors_does_not_matter(seed, options, run, order, is_diffuse):
    p = Problem.random(seed, m=3)
    p.P = np.inf if is_diffuse else p.P

    def result(order):
        sensors = {f"s{k}": sl.Sensor(lambda x, k=k: p.H[k] @ x, R=p.R[k, k]) for k in order}
        return getattr(sl.GaussianFilter(p.model().replace(sensors=sensors), **options), run)(
            p.y[:, order], u=p.u
        )

    one, other = result([0, 1, 2]), result(order)
    close(one.mean, other.mean, 1e-6)
    close(one.cov, other.cov, 1e-6)
    close(one.loglik, other.loglik, 1e-6)


@given(seeds, options, st.sampled_from([1, 3]), st.sampled_from([None, sl.Huber(), sl.StudentT()]))
def test_streaming_equals_batch(seed, options, iterations, outliers):
    y = swing().simulate(12, seed=seed)[1]
    y[seed % 12] = np.nan
    f = sl.GaussianFilter(swing(), iterations=iterations, outliers=outliers, adapt="R", **options)
    batch = f.filter(y)
    for k, z in enumerate(y):
        np.testing.assert_array_equal(f.update(z, t=k).nis, batch.nis[k])
        np.testing.assert_array_equal(f.state.mean, batch.mean[k])
        close(f.state.cov, batch.cov[k], 1e-14)


@given(seeds, options, st.booleans())
def test_smoothing_never_widens(seed, options, is_linear):
    p = Problem.random(seed)
    model, y, u = (
        (p.model(), p.y, p.u) if is_linear else (swing(), swing().simulate(15, seed=seed)[1], None)
    )
    f = sl.GaussianFilter(model, **options)
    filtered = f.filter(y, u=u).cov
    assert np.linalg.eigvalsh(filtered - f.smooth(y, u=u).cov).min() > -1e-10 * filtered.max()


@given(seeds, options, runs)
def test_nees_lies_in_its_band(seed, options, run):
    """One row of each of many independent records, so that the sum is exactly chi-square."""
    p, total, count = Problem.random(seed), 0.0, 60
    f = sl.GaussianFilter(p.model(), **options)
    for k in range(count):
        truth, y = f.model.simulate(8, u=p.u, seed=[seed, k])
        result = getattr(f, run)(y, u=p.u)
        error = result.mean[4] - truth[4]
        total += error @ np.linalg.solve(result.cov[4], error)
    assert 1e-5 < stats.chi2.cdf(total, 3 * count) < 1 - 1e-5
