"""Iterating, outliers, adapting and diverging."""

import numpy as np
import pytest
import sympy
from scipy import optimize, stats
from support import Problem, close, swing, swing_step

import statlin as sl

x = sympy.Symbol("x")


def static(h, R, prior):
    return sl.StateSpace(sl.Discrete({x: x}, Q=0), sl.Sensor(h, R=R), prior=prior)


@pytest.mark.parametrize("h", [{"y": sympy.atan(x)}, np.arctan])
def test_the_iterated_ekf_finds_the_mode_where_undamped_steps_diverge(form, h):
    model, cost = (
        static(h, 1e-4, sl.Gaussian(3, 25)),
        lambda x: (x - 3) ** 2 / 25 + np.arctan(x) ** 2 / 1e-4,
    )
    costs = [
        cost(sl.EKF(model, form=form, iterations=k).filter([0.0]).mean[0, 0]) for k in range(2, 12)
    ]
    assert np.all(np.diff([cost(3), *costs]) <= 1e-9)
    mode = optimize.brentq(
        lambda x: (x - 3) / 25 + np.arctan(x) / (1 + x * x) / 1e-4, -1, 1, xtol=1e-16
    )
    final = sl.EKF(model, form=form, iterations=20).filter([0.0]).final
    close(final.mean, [mode], 1e-6)
    close(final.cov, [[1 / (1 / 25 + 1e4 / (1 + mode**2) ** 2)]], 1e-6)


@pytest.mark.parametrize("rule", [sl.Unscented(), sl.GaussHermite(5)])
def test_posterior_linearization_reaches_its_fixed_point(rule, form):
    def h(x):
        return np.array([np.hypot(*x), x[0] * x[1]])

    prior, y = sl.Gaussian([2, 1], [[0.5, 0.1], [0.1, 0.3]]), np.array([3.0, 3.5])
    model = sl.StateSpace(sl.Discrete(np.eye(2), Q=0), sl.Sensor(h, R=0.05), prior=prior)
    final = sl.GaussianFilter(model, rule=rule, form=form, iterations=60).filter([y]).final
    H, b, Omega = rule.linearize(h, final)
    K = prior.cov @ H.T @ np.linalg.inv(H @ prior.cov @ H.T + Omega + 0.05 * np.eye(2))
    close(final.mean, prior.mean + K @ (y - H @ prior.mean - b), 1e-6)
    close(final.cov, prior.cov - K @ H @ prior.cov, 1e-6)


def test_iterating_from_a_diffuse_start(form):
    final = (
        sl.UKF(static(np.exp, 0.01, sl.Gaussian(0, np.inf)), form=form, iterations=30)
        .filter([50.0])
        .final
    )
    close(final.mean, [np.log(50)])
    close(final.std, [0.1 / 50], 1e-6)


@pytest.mark.parametrize("writing", ["sympy", "callable"])
def test_the_iterated_smoother_finds_the_most_probable_trajectory(form, writing):
    model = swing(writing)
    y = model.simulate(25, seed=3)[1][:, 0]
    y[5:9] = np.nan

    def residuals(path):
        path = path.reshape(-1, 2)
        steps = (path[1:] - swing_step(path[:-1].T).T) / np.sqrt([1e-3, 1e-2])
        return np.r_[
            (path[0] - model.prior.mean) / model.prior.std,
            steps.ravel(),
            np.nan_to_num(y - np.sin(path[:, 0])) / 0.1,
        ]

    run = sl.EKF(model, form=form, iterations=40).smooth(y)
    best = optimize.least_squares(
        residuals,
        sl.EKF(model).smooth(y).mean.ravel(),
        jac="3-point",
        xtol=1e-15,
        ftol=1e-15,
        gtol=1e-15,
    )
    close(run.mean.ravel(), best.x, 1e-6)
    close(run.std.ravel() ** 2, np.diag(np.linalg.inv(best.jac.T @ best.jac)), 1e-5)


def test_the_iterated_smoother_is_damped():
    """Far from the data, full Gauss-Newton steps on an arctangent overshoot further each time."""
    model = sl.StateSpace(
        sl.Discrete(1, Q=0.01), sl.Sensor(np.arctan, R=1e-2), prior=sl.Gaussian(30, 1e4)
    )
    assert np.abs(sl.EKF(model).smooth(np.zeros(4)).mean).min() > 10
    assert np.abs(sl.EKF(model, iterations=12).smooth(np.zeros(4)).mean).max() < 1e-3


def test_the_iterated_smoother_with_no_process_noise_and_gaps_in_time(rule):
    dynamics = sl.Discrete(swing_step, Q=0, dt=0.1)
    model, time = swing(dynamics=dynamics), 0.1 * np.array([2, 3, 6, 7, 8, 12, 13])
    y = model.simulate(np.append(0, time), seed=1)[1][1:, 0]

    def path(start):
        states = [start]
        for _ in range(13):
            states.append(swing_step(states[-1]))
        return np.array(states)[np.round(10 * time).astype(int)]

    best = optimize.least_squares(
        lambda s: np.r_[(s - [0.8, 0]) / model.prior.std, (y - np.sin(path(s)[:, 0])) / 0.1],
        [0.8, 0],
        xtol=1e-14,
        ftol=1e-14,
    )
    run = sl.GaussianFilter(model, rule=rule, iterations=25, t0=0).smooth(y, time=time)
    close(
        run.mean, path(best.x), 0.02 if isinstance(rule, (sl.Unscented, sl.GaussHermite)) else 1e-6
    )


@pytest.mark.parametrize("iterations", [1, 3])
@pytest.mark.parametrize("y", [[9.0, -7.0], [9.0, np.nan]])
def test_huber_scales_the_innovation_covariance(rule, form, y, iterations):
    p, seen = Problem.random(0), ~np.isnan(y)
    H, residual = p.H[seen], (y - p.H @ p.mean)[seen]
    S = H @ p.P @ H.T + p.R[np.ix_(seen, seen)]
    nis = residual @ np.linalg.solve(S, residual)
    K = p.P @ H.T @ np.linalg.inv(S * np.sqrt(nis / stats.chi2.ppf(0.865, seen.sum())))
    f = sl.GaussianFilter(
        p.model("callable"), rule=rule, form=form, outliers=sl.Huber(), iterations=iterations
    )
    found = f.update(y)
    close(f.state.mean, p.mean + K @ residual)
    close(f.state.cov, p.P - K @ H @ p.P)
    close(found.gain[:, seen], K)
    close(found.cov[np.ix_(seen, seen)], S)
    close([found.nis, found.loglik], [nis, stats.multivariate_normal(cov=S).logpdf(residual)])


@pytest.mark.parametrize("y", [[9.0, -7.0], [0.1, 0.2]])
def test_student_t_follows_the_variational_equations(rule, form, y):
    p, weight = Problem.random(0), 1.0
    for _ in range(6):
        K = p.P @ p.H.T @ np.linalg.inv(p.H @ p.P @ p.H.T + p.R / weight)
        m, P = p.mean + K @ (y - p.H @ p.mean), p.P - K @ p.H @ p.P
        weight = (3 + 2) / (
            3 + np.trace(np.linalg.solve(p.R, np.outer(y - p.H @ m, y - p.H @ m) + p.H @ P @ p.H.T))
        )
    final = (
        sl.GaussianFilter(p.model("callable"), rule=rule, form=form, outliers=sl.StudentT(3))
        .filter([y], u=p.u[:1])
        .final
    )
    close(final.mean, m)
    close(final.cov, P)


def test_a_rejected_measurement_is_as_if_missing_but_counts_in_the_likelihood(rule, form):
    model = swing()
    y = model.simulate(20, seed=0)[1]
    y[7] = 30
    gated = sl.GaussianFilter(model, rule=rule, form=form, outliers=sl.Gate(0.99999)).smooth(y)
    y[7] = np.nan
    plain = sl.GaussianFilter(model, rule=rule, form=form).smooth(y)
    close(gated.mean, plain.mean)
    assert gated.loglik < plain.loglik - gated.nis[7] / 2 + 5
    assert np.flatnonzero(gated.weights == 0).tolist() == [7]


def test_outlier_rules_by_sensor():
    sensors = {"guarded": sl.Sensor(1, R=1), "open": sl.Sensor(1, R=1)}
    f = sl.KF(
        static(1, 1, sl.Gaussian(0, 1)).replace(sensors=sensors),
        outliers={"guarded": sl.Gate(0.99)},
    )
    assert [f.innovation(9.0, sensor=name).accepted for name in sensors] == [False, True]
    for _ in range(9):
        f.update(9.0, sensor="guarded")
    with pytest.warns(RuntimeWarning, match="in a row"):
        f.update(9.0, sensor="guarded")


@pytest.mark.parametrize("factor", [25, 1 / 25])
@pytest.mark.parametrize("adapt", [("R",), ("Q",), ("Q", "R")])
@pytest.mark.parametrize("preset", [sl.EKF, sl.UKF])
def test_adaptation_follows_noise_that_changes(preset, form, adapt, factor):
    scale, name = np.repeat([1.0, factor], 2000)[:, None, None], adapt[0]
    F, noise = np.array([[1, 0.1], [0, 0.99]]), {"Q": np.diag([1e-3, 0.1]), "R": np.eye(1)}

    def model(Q, R):
        return sl.StateSpace(
            sl.Discrete(lambda x: F @ x, Q=Q, jacobian=lambda x: F),
            sl.Sensor([1, 0], R=R),
            prior=sl.Gaussian([0, 0], 1),
        )

    real = model(**noise | {name: scale * noise[name]})
    truth, y = real.simulate(4000, seed=0)
    run = preset(model(**noise), form=form, adapt=adapt).filter(y)
    errors = [
        np.sqrt(np.mean((r.mean - truth)[3000:, 0] ** 2)) for r in (run, sl.EKF(real).filter(y))
    ]
    assert errors[0] < 1.12 * errors[1]
    assert 0.5 < np.median(run.noise_scales[name][3000:]) / factor < 2
    assert 0.85 < run.nis[3000:].mean() < 1.15


def test_a_filter_that_diverges_names_the_row_and_the_cause(rule, form):
    model = sl.StateSpace(
        sl.Discrete(np.diag([0.5, 1e3]), Q=1), sl.Sensor([1, 0], R=1), prior=sl.Gaussian([0, 0], 1)
    )
    with pytest.raises(ValueError, match=r"row 49.*diverged.*covariance.*unstable mode"):
        sl.GaussianFilter(model, rule=rule, form=form).filter(np.zeros(200))


@pytest.mark.parametrize("run", ["filter", "smooth"])
def test_nan_from_a_model_names_the_row_and_the_part(rule, form, run):
    dynamics = sl.Discrete({x: x - 1}, Q=0)
    model = sl.StateSpace(
        dynamics, {"depth": sl.Sensor({"y": sympy.log(x)}, R=1e6)}, prior=sl.Gaussian(3.5, 1e-4)
    )
    with pytest.raises(ValueError, match=r"row 4.*'depth' returned NaN"):
        getattr(sl.GaussianFilter(model, rule=rule, form=form), run)(np.zeros(9))


def test_a_slope_that_does_not_exist_is_named(form):
    model = sl.constant_velocity(["x", "y"], Qc=1, R=1, prior=sl.Gaussian(np.zeros(4), 1))
    with pytest.raises(ValueError, match="slope"):
        sl.EKF(model.replace(sensors=sl.range_bearing(["x", "y"], R=1)), form=form).update([1, 0])


def test_the_dense_form_says_when_it_loses_its_digits():
    model = sl.constant_velocity("x", Qc=1e-7, R=1e-6, prior=sl.Gaussian([0, 0], 1e12))
    with pytest.warns(RuntimeWarning, match='form="sqrt"'):
        sl.KF(model, form="dense").update(1.0)
