"""The particle and ensemble filters, against the Kalman filter, grids and hand derivations."""

import tracemalloc

import numpy as np
import pytest
import sympy
from scipy import stats
from support import WRITINGS, Problem, close, linear_model

import statlin as sl

KINDS = {
    "particles": lambda model, n, seed=0, **more: sl.ParticleFilter(
        model, particles=n, seed=seed, **more
    ),
    "sqrt": lambda model, n, seed=0, **more: sl.EnKF(model, members=n, seed=seed, **more),
    "stochastic": lambda model, n, seed=0, **more: sl.EnKF(
        model, members=n, seed=seed, method="stochastic", **more
    ),
}


@pytest.fixture(params=KINDS)
def make(request):
    return KINDS[request.param]


def problem():
    """Data drawn from the model itself, with a missing row and a missing component."""
    p = Problem.random(0)
    p.y = np.where(np.isnan(p.y), np.nan, p.model().simulate(8, u=p.u, seed=1)[1])
    return p


def walk(Q=1.0, R=1.0, mean=0.0, P=1.0, **more):
    return linear_model("matrix", 1, 1, Q, R, [mean], P, **more)


def agrees(found, exact, share):
    """Means and standard deviations, to a share of the exact standard deviation."""
    assert np.abs((found.mean - exact.mean) / exact.std).max() < share
    assert np.abs(found.std / exact.std - 1).max() < share


def test_errors_fall_at_the_monte_carlo_rate(make):
    p, counts, errors = problem(), [250, 1000, 4000, 16000], []
    exact, model = p.exact(), p.model()
    for count in counts:
        runs = [make(model, count, seed).filter(p.y, u=p.u) for seed in range(8)]
        misses = [(r.mean - exact.filtered[0], r.cov - exact.filtered[1]) for r in runs]
        errors.append([np.sqrt(np.mean(np.square(part))) for part in zip(*misses, strict=True)])
    assert np.polyfit(np.log(counts), np.log(errors), 1)[0] == pytest.approx(-0.5, abs=0.1)
    assert np.mean([run.loglik for run in runs]) == pytest.approx(exact.loglik, abs=0.04)


@pytest.mark.parametrize("writing", WRITINGS[1:])
def test_every_writing_gives_the_same_draws(make, writing):
    p = problem()
    found, plain = (make(p.model(w), 100).filter(p.y, u=p.u) for w in (writing, "matrix"))
    close(found.mean, plain.mean)


def test_the_noise_is_normal_into_its_tails():
    f = sl.EnKF(walk(P=0.0), members=1_000_000, seed=0)
    f.predict()
    draws, edges = f.members[:, 0], np.r_[-np.inf, np.linspace(-4, 4, 81), np.inf]
    expected = len(draws) * np.diff(stats.norm.cdf(edges))
    assert stats.chisquare(np.histogram(draws, edges)[0], expected).pvalue > 0.001
    assert abs(np.mean(draws[1:] * draws[:-1])) < 0.004


@pytest.mark.parametrize("method", ["sqrt", "stochastic"])
def test_an_update_is_kalmans_on_the_ensembles_moments(method):
    p = Problem.random(3, n=6, m=4)
    f, y = sl.EnKF(p.model(), members=5, seed=0, method=method), np.array([1, np.nan, -2, 0.5])
    kf = sl.KF(p.model())
    kf.state = sl.Gaussian(f.members.mean(axis=0), np.cov(f.members.T))
    found, exact = f.update(y), kf.update(y)
    for field in ("residual", "cov", "gain", "nis", "loglik"):
        close(getattr(found, field), getattr(exact, field))
    close(f.members.mean(axis=0), kf.state.mean)
    assert np.allclose(np.cov(f.members.T), kf.state.cov) == (method == "sqrt")


def test_inflation_applies_once_to_each_measured_forecast():
    model = walk(Q=0.0).replace(sensors={name: sl.Sensor(1, R=2.0) for name in "ab"})
    f = sl.EnKF(model, members=10, seed=0, inflation=1.5)
    P, run = f.state.cov[0, 0], f.filter([[np.nan] * 2, [np.nan] * 2, [0, 0]])
    close(run.cov[:, 0, 0], [P, P, 1 / (1 / (2.25 * P) + 1)])


def test_an_exact_sensor():
    f = sl.EnKF(walk(R=0.0), members=10, seed=0)
    f.update(0.7)
    close(f.members[:, 0], np.full(10, 0.7))
    with pytest.raises(ValueError, match="has no noise, yet disagrees"):
        f.update(0.9)
    with pytest.raises(ValueError, match="singular R"):
        sl.ParticleFilter(walk(R=0.0), particles=10).update(0.7)


@pytest.mark.parametrize("is_exact", [True, False])
def test_continuous_time_with_uneven_gaps(make, is_exact):
    """A damped spring. The tiny cubic term leaves the answer alone, but calls for integrating."""
    x, v, u = sympy.symbols("x v u")
    rates = {x: v, v: u - 4 * x - 0.6 * v}
    linear = sl.StateSpace(
        sl.Continuous(rates, Qc=[0, 1.0]),
        sl.Sensor({"y": x}, R=0.2),
        prior=sl.Gaussian([1, 0], 0.2),
        inputs=[u],
    )
    bent = linear.replace(dynamics=sl.Continuous(rates | {x: v + 1e-12 * x**3}, Qc=[0, 1.0]))
    given = {"time": [0, 0.1, 0.1, 1.5, 6.0], "u": [1.0, 0, -2, 3, 0]}
    y = [1.5, 1.2, 1.3, -1.2, 1.0]
    found = make(linear if is_exact else bent, 3000).filter(y, **given)
    agrees(found, sl.KF(linear).filter(y, **given), 0.1)


def test_a_double_well_reaches_its_stationary_density():
    """p ∝ exp(−2 U / Qc). Noise added to first order about each sample would not get there."""
    x, grid = sympy.Symbol("x"), np.linspace(-4, 4, 2001)
    model = walk(P=0.0).replace(dynamics=sl.Continuous({x: x - x**3}, Qc=0.5))
    f = sl.ParticleFilter(model, particles=2000, seed=0)
    f.predict(dt=8.0)
    below = np.cumsum(np.exp(2 * grid**2 - grid**4))
    cdf = lambda at: np.interp(at, grid, below / below[-1])
    assert stats.kstest(f.particles[:, 0], cdf).pvalue > 0.01


@pytest.mark.parametrize("max_step", [None, 0.05])
def test_dry_friction_reaches_its_stationary_density(max_step):
    """Laplace's. A step that is judged on one side of the jump must not be trusted across it."""
    x = sympy.Symbol("x")
    dynamics = sl.Continuous({x: -sympy.sign(x)}, Qc=0.5, max_step=max_step)
    f = sl.EnKF(walk(mean=0.5, P=0.0).replace(dynamics=dynamics), members=600, seed=0)
    f.predict(dt=2.5)
    assert stats.kstest(f.members[:, 0], stats.laplace(scale=0.25).cdf).pvalue > 0.01


def test_noise_follows_the_state_within_a_gap():
    x = sympy.Symbol("x")
    growth = sl.Continuous({x: -0.5 * x}, Qc=0.25 * x**2, max_step=0.02)
    model = sl.StateSpace(growth, sl.Sensor({"y": x}, R=1), prior=sl.Gaussian(1, 0))
    found = sl.ParticleFilter(model, particles=10_000, seed=0, t0=0).predict(to=2.0)
    assert found.cov[0, 0] == pytest.approx(np.exp(-2) * np.expm1(0.5), rel=0.15)  # lognormal


def test_a_wide_prior_that_contracts_within_one_gap():
    x = sympy.Symbol("x")
    model = walk(P=1e8).replace(dynamics=sl.Continuous({x: -10 * x - 1e-18 * x**3}, Qc=1))
    found = sl.EnKF(model, members=3000, seed=0).predict(dt=3.0)
    assert found.cov[0, 0] == pytest.approx(1 / 20, rel=0.08)


def test_integration_sees_time_and_refuses_what_is_too_stiff():
    x, t = sympy.symbols("x t")
    driven = walk(P=0.0).replace(dynamics=sl.Continuous({x: sympy.cos(t)}, Qc=0))
    close(sl.EnKF(driven, members=2, t0=1).predict(to=20).mean, [np.sin(20) - np.sin(1)], 1e-6)
    stiff = walk().replace(dynamics=sl.Continuous({x: -1e8 * sympy.sin(x)}, Qc=1))
    with pytest.raises(ValueError, match="too stiff"):
        sl.EnKF(stiff, members=2, seed=0).predict()


def test_angles_across_the_cut(make):
    degree = np.pi / 180
    model = walk(R=4 * degree**2, mean=179 * degree, P=4 * degree**2, angles=[0], sensor_angles=[0])
    run = make(model, 5000).filter([-177 * degree])
    assert run.mean[0, 0] / degree == pytest.approx(-179, abs=0.1)
    assert run.cov[0, 0, 0] / degree**2 == pytest.approx(2, rel=0.1)


def test_matrices_that_vary_by_row(make):
    stack = lambda *values: np.reshape(values, (-1, 1, 1))
    dynamics = sl.Discrete(stack(1.0, 2, 1), Q=stack(1.0, 4, 1))
    model = walk().replace(dynamics=dynamics, sensors=sl.Sensor(1, R=stack(1.0, 2, 3)))
    agrees(make(model, 5000).filter([0.5, 1, 3]), sl.KF(model).filter([0.5, 1, 3]), 0.08)


def on_a_grid(grid, prior, transition, likelihoods):
    """Filtered and smoothed means and the log likelihood. transition[i, j] is from i to j."""
    transition, filtered, loglik = transition / transition.sum(axis=1, keepdims=True), [], 0.0
    for likelihood in likelihoods:
        joint = (filtered[-1] @ transition if filtered else prior / prior.sum()) * likelihood
        filtered.append(joint / joint.sum())
        loglik += np.log(joint.sum())
    smoothed = [filtered[-1]]
    for p in filtered[-2::-1]:
        smoothed.append(p * (transition @ (smoothed[-1] / (p @ transition + 1e-300))))
    return np.array(filtered) @ grid, np.array(smoothed[::-1]) @ grid, loglik


def test_noise_that_depends_on_the_state_against_a_grid():
    """Stochastic volatility: only the size of y tells of x, so a Gaussian filter learns nothing."""
    x, grid, y = sympy.Symbol("x0"), np.linspace(-9, 9, 601), [2.5, -3.0, 0.1, 0.2, 4.0]
    model = walk().replace(
        dynamics=sl.Discrete(0.8, Q=0.2 + 0.1 * x**2), sensors=sl.Sensor(0, R=sympy.exp(x))
    )
    transition = stats.norm.pdf(grid, 0.8 * grid[:, None], np.sqrt(0.2 + 0.1 * grid[:, None] ** 2))
    likelihoods = [stats.norm.pdf(z, 0, np.exp(grid / 2)) for z in y]
    filtered, smoothed, loglik = on_a_grid(grid, stats.norm.pdf(grid), transition, likelihoods)
    f = sl.ParticleFilter(model, particles=20000, seed=0)
    assert f.filter(y).mean[:, 0] == pytest.approx(filtered, abs=0.03)
    assert f.smooth(y).mean[:, 0] == pytest.approx(smoothed, abs=0.03)
    assert f.filter(y).loglik == pytest.approx(loglik, abs=0.06)


def test_own_likelihood_against_a_grid():
    grid, y = np.linspace(-12, 12, 601), [0.5, 30.0, np.nan, 1.0]
    likelihoods = [1.0 if np.isnan(z) else stats.cauchy.pdf(z - grid) for z in y]
    transition = stats.norm.pdf(grid, grid[:, None])
    filtered, _, loglik = on_a_grid(grid, stats.norm.pdf(grid), transition, likelihoods)
    by_residual = lambda x, residual: stats.cauchy.logpdf(residual[:, 0])
    for own in (by_residual, {"sensor": lambda x, y: stats.cauchy.logpdf(y - x[:, 0])}):
        run = sl.ParticleFilter(walk(), particles=20000, seed=0, log_likelihood=own).filter(y)
        assert run.mean[:, 0] == pytest.approx(filtered, abs=0.05)
        assert run.loglik == pytest.approx(loglik, abs=0.03)


def test_log_weights_outlast_underflow():
    f = sl.ParticleFilter(walk(R=1e-4), particles=500, seed=0)
    start = f.particles[:, 0]
    with pytest.warns(RuntimeWarning, match="degenerated"):
        found = f.update(50.0)
    close(found.loglik, stats.norm.logpdf(50, start.max(), 0.01) - np.log(500))
    with pytest.warns(RuntimeWarning, match="degenerated"):
        f.update(-50.0)
    close(f.weights, np.exp(-1e4 * start**2) / np.exp(-1e4 * start**2).sum(), 1e-6)


@pytest.mark.parametrize("share", [0.2, 0.9])
def test_resampling_is_systematic_and_only_when_due(share):
    f = sl.ParticleFilter(walk(Q=0.0), particles=1000, seed=0, resample_below=share)
    run = f.advance([1.5])
    before, weights = f.particles[:, 0], f.weights
    close(run.ess, [1 / np.sum(weights**2)])
    assert 200 < run.ess[0] < 900
    f.predict()
    copies = (f.particles == before).sum(axis=0)
    assert np.abs(copies - (1000 * weights if share > 0.5 else 1)).max() < 1
    close(f.weights, np.full(1000, 0.001) if share > 0.5 else weights)


def test_a_constant_that_collapses_is_reported():
    f = sl.ParticleFilter(walk(Q=0.0), particles=500, seed=0)
    with pytest.warns(RuntimeWarning, match="only a few values of a state"):
        f.filter(np.linspace(0, 12, 300))


def test_the_smoother_matches_the_exact_one():
    p = problem()
    f, (means, covs) = sl.ParticleFilter(p.model(), particles=20000, seed=0), p.exact().smoothed
    run, filtered = f.smooth(p.y, u=p.u), f.filter(p.y, u=p.u)
    agrees(run, sl.Gaussian(means, covs), 0.07)
    assert run.loglik == filtered.loglik
    assert np.array_equal(run.ess, filtered.ess)
    assert np.array_equal(run.forecast(1, u=[[0, 0]]).mean, filtered.forecast(1, u=[[0, 0]]).mean)
    close(run.outputs.mean, run.mean @ p.H.T)


def test_the_smoother_keeps_many_paths_over_a_long_record():
    """Following parents alone would leave one path at the start, and a spread of zero."""
    y = walk().simulate(300, seed=0)[1]
    found = sl.ParticleFilter(walk(), particles=500, seed=0).smooth(y)
    exact = sl.KF(walk()).smooth(y)
    assert np.mean(found.std[:50] / exact.std[:50]) == pytest.approx(1, abs=0.05)


def test_paths_that_merge_are_reported():
    """With a position that takes no noise, only a particle's own parent can lead to it."""
    model = linear_model("matrix", [[1, 1], [0, 1]], [1, 0], [0, 0.1], 1.0, [0, 0], 1.0)
    with pytest.warns(RuntimeWarning, match="smoother has degenerated"):
        sl.ParticleFilter(model, particles=500, seed=0).smooth(model.simulate(100, seed=0)[1])


@pytest.mark.parametrize("case", ["singular", "steps", "flow", "drift"])
def test_the_smoother_on_awkward_dynamics(case):
    x, v, b = sympy.symbols("x v b")
    dynamics = {
        "singular": sl.Discrete({x: x + v + b, v: v}, Q=[0, 0.1], dt=1),
        "steps": sl.Discrete({x: 0.9 * x + v + b, v: 0.5 * v}, Q=0.3, dt=0.5),
        "flow": sl.Continuous({x: v + b + 1e-12 * x**2, v: -v}, Qc=[0.1, 1]),
        "drift": sl.Continuous({x: v + b + 1e-12 * x**2, v: -v}, Qc=0.3),
    }[case]
    prior, time = sl.Gaussian([0, 0], 0.5), [1, 2, 2, 4, 5]
    model = sl.StateSpace(dynamics, sl.Sensor({"y": x}, R=1.0), prior=prior, params={b: 0.0})
    if case in ("steps", "drift"):
        model = sl.augment(model, {b: sl.Gaussian(0, 0.3)}, drift=0.2)
    y = [0.5, 1.0, 2.0, 1.5, 3.0]
    found = sl.ParticleFilter(model, particles=4000, seed=0, t0=0).smooth(y, time=time)
    agrees(found, sl.EKF(model, t0=0).smooth(y, time=time), 0.13)


@pytest.mark.parametrize("kind", [sl.Discrete, sl.Continuous])
def test_frozen_uncertainty_enters_as_noise(make, kind):
    x, a, b = sympy.symbols("x a b")
    dynamics = kind({x: a - 0.5 * x}, **{"Q" if kind is sl.Discrete else "Qc": 0.1})
    model = sl.StateSpace(
        dynamics, sl.Sensor({"y": x + b}, R=0.2), prior=sl.Gaussian(0, 1), params={a: 0, b: 0}
    )
    joint = sl.augment(model, {(a, b): sl.Gaussian([1, 0], [1, 0.5])})
    frozen, y = joint.freeze(joint.prior), [0.5, np.nan, 2.0]
    agrees(make(frozen, 4000).filter(y), sl.EKF(frozen).filter(y), 0.08)


def test_an_ensemble_trains_a_network():
    rng, bnn = np.random.default_rng(0), sl.BNN([1, 40, 1], activation="tanh", seed=0)
    bnn = bnn.with_weights(sl.Gaussian(bnn.weights.mean, 0.1 * bnn.weights.std**2))
    X, grid = rng.uniform(-2, 2, (400, 1)), np.linspace(-1.8, 1.8, 20)[:, None]
    f = sl.EnKF(bnn.as_state_space(R=0.01), members=100, seed=0)
    run = f.filter(np.sin(2 * X) + 0.1 * rng.normal(size=X.shape), u=X)
    learned = bnn.with_weights(run.final).predict(grid).mean
    assert np.sqrt(np.mean((learned - np.sin(2 * grid)) ** 2)) < 0.1  # the noise on one sample


def test_an_ensemble_learns_an_unknown_function():
    x, u, g = sympy.symbols("x u g")
    plant = lambda term, **more: sl.StateSpace(
        sl.Discrete({x: 0.5 * x + term}, Q=1e-3),
        sl.Sensor({"y": x}, R=1e-3),
        prior=sl.Gaussian(0, 0.1),
        inputs=[u],
        **more,
    )
    drive, grid = np.random.default_rng(0).uniform(-1, 1, 300), np.linspace(-0.9, 0.9, 9)
    y = plant(u**2).simulate(300, u=drive, seed=0)[1]
    joint = sl.augment(plant(g, params={g: 0.0}), {g: sl.UnknownFunction([u], seed=0)})
    run = sl.EnKF(joint, members=300, seed=0).filter(y, u=drive)
    assert run.mean.shape == (300, 1)
    assert joint.posterior(run.final)["g"].predict(grid).mean.ravel() == pytest.approx(
        grid**2, abs=0.07
    )


@pytest.mark.parametrize("dynamics", [sl.Discrete(np.cos, Q=0.1), sl.Continuous(np.cos, Qc=0.1)])
def test_a_large_step_forms_no_square_matrix(dynamics):
    n = 1500
    sensor = sl.Sensor(lambda x: x[::5], R=1.0, outputs=[f"y{k}" for k in range(n // 5)])
    model = sl.StateSpace(dynamics, sensor, prior=sl.Gaussian(np.zeros(n), 1))
    f, y = sl.EnKF(model, members=10, seed=0), np.zeros((3, n // 5))
    f.advance(y[:1], time=[0])
    f.update(y[0])
    tracemalloc.start()
    run = f.advance(y, time=[0.1, 0.2, 0.3])
    close(run.std[-1], f.members.std(axis=0, ddof=1))
    assert f.update(y[0], t=0.4, R=2.0).nis > 0
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * n**2 / 4


def test_a_large_ensemble_is_set_up_without_a_square_matrix():
    def peak(n):
        tracemalloc.start()
        model = sl.StateSpace(
            sl.Discrete(lambda x: np.roll(x, 1), Q=0.01),
            sl.Sensor(lambda x: x[:5], R=np.ones(5)),
            prior=sl.Gaussian(np.zeros(n), 1),
        )
        sl.EnKF(model, members=10, seed=0).filter(np.zeros((3, 5)))
        found = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return found

    peak(200)  # compiles
    assert peak(4000) < 4000**2


def test_a_large_sparse_model_and_its_covariance_on_demand():
    n, rng = 120, np.random.default_rng(0)
    F, B = 0.5 * np.eye(n) + 0.3 * np.eye(n, k=1), np.eye(n, 1)
    model = linear_model("matrix", F, np.eye(n), 0.0, rng.uniform(1, 2, n), np.zeros(n), 1.0, B)
    f, y, u = sl.EnKF(model, members=8, seed=0), rng.normal(size=(3, n)), [1.0, 2.0, 3.0]
    y[1, ::3] = np.nan
    exact = sl.KF(model.replace(prior=f.state)).filter(y, u=u)
    found = f.filter(y, u=u)
    for field in ("mean", "std", "cov", "nis", "loglik"):
        close(getattr(found, field), getattr(exact, field))
    with pytest.raises(ValueError, match="R must hold only variances"):
        f.update(y[0], R=np.eye(n) + 0.1)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: sl.EnKF(walk(P=np.inf), members=5), "diffuse"),
        (lambda: sl.ParticleFilter(walk(P=np.inf), particles=5), "diffuse"),
        (lambda: sl.EnKF(walk(), members=1), "members must be at least 2"),
        (lambda: sl.EnKF(walk(), members=5, inflation=0.05), "inflation must be at least 1"),
        (lambda: sl.EnKF(walk(), members=5, method="etkf"), "method must be"),
        (lambda: sl.EnKF(walk(), members=5, seed=-1), "seed must be"),
        (lambda: sl.EnKF(walk(), members=5).smooth([1.0]), "EnKF has no smoother"),
        (lambda: sl.ParticleFilter(walk(), particles=1e3), "particles must be a whole number"),
        (lambda: sl.ParticleFilter(walk(), particles=10**10), "GiB"),
        (lambda: sl.ParticleFilter(walk(), particles=5, resample_below=50), "a share"),
        (lambda: sl.ParticleFilter(sl.KF(walk()), particles=5), "model must be a StateSpace"),
    ],
)
def test_refusals(build, message):
    with pytest.raises((TypeError, ValueError), match=message):
        build()


@pytest.mark.parametrize(
    ("own", "message"),
    [
        (lambda y, x: 0, "x as its first argument"),
        (lambda x, z: 0, "asks for 'z'"),
        ({"gps": lambda x, y: 0}, "sensor must be one of"),
        (lambda x, y: 0.0, r"must return shape \(5,\)"),
        (lambda x, y: np.full(5, np.nan), "returned NaN"),
        (lambda x, y: np.full(5, -np.inf), "zero for every particle"),
    ],
)
def test_bad_likelihoods(own, message):
    with pytest.raises((TypeError, ValueError), match=message):
        sl.ParticleFilter(walk(), particles=5, log_likelihood=own).update(1.0)
