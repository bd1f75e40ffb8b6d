"""Diffuse starts whose first rows barely tell the flat directions apart."""

import math
from typing import NamedTuple

import mpmath
import numpy as np
import pytest

import statlin as sl

LOG_2PI = math.log(2 * math.pi)


class Fit(NamedTuple):
    mean: np.ndarray
    cov: np.ndarray
    loglik: float


def least_squares(X, y, R=1.0):
    """By QR, on the rows that are observed."""
    seen = ~np.isnan(y)
    Q, T = np.linalg.qr(X[seen])
    inverse = np.linalg.inv(T)
    mean = inverse @ (Q.T @ y[seen])
    misses = y[seen] - X[seen] @ mean
    log_det = np.log(np.abs(np.diag(T))).sum() - X.shape[1] / 2 * math.log(R)
    loglik = -0.5 * (seen.sum() * (LOG_2PI + math.log(R)) + misses @ misses / R) - log_det
    return Fit(mean, R * inverse @ inverse.T, loglik)


def agree(mean, cov, fit, tolerance=1e-5):
    """In units of the fit's standard deviations."""
    std = np.sqrt(np.diagonal(fit.cov, axis1=-2, axis2=-1))
    assert np.max(np.abs(mean - fit.mean) / std) < tolerance
    assert np.max(np.abs(cov - fit.cov) / (std[..., None] * std[..., None, :])) < tolerance


def regression(X, R=1.0, Q=0.0, variances=np.inf):
    n = X.shape[1]
    prior = sl.Gaussian(np.zeros(n), variances)
    return sl.StateSpace(sl.Discrete(np.eye(n), Q=Q), sl.Sensor(X[:, None, :], R=R), prior=prior)


def seasons(t, periods, harmonics):
    angles = np.concatenate([np.outer(t, np.arange(1, harmonics + 1)) / p for p in periods], axis=1)
    return np.c_[np.ones(len(t)), t, np.cos(2 * np.pi * angles), np.sin(2 * np.pi * angles)]


def design(name):
    rng, t = np.random.default_rng(3), np.arange(400.0)
    X = rng.normal(size=(len(t), 5))
    if name == "powers":
        X = np.vander(t / 400, 10, increasing=True)
    elif name == "raw powers":
        X = np.vander(t + 1, 9)
    elif name == "bumps":  # whose tails are as small as numbers get
        X = np.exp(-(((t[:, None] - np.linspace(0, 400, 20)) / 18) ** 2))
    elif name == "seasons":
        X = seasons(t, (365.25, 29.5), 5)
    elif name == "collinear at first":
        X[:60] = X[0] + 1e-10 * X[:60]
    elif name == "faint at first":
        X[:60] *= 10.0 ** -np.arange(0, 15, 3)
    elif name == "always nearly collinear":
        X[:, 4] = X[:, 0] - X[:, 1] + 1e-7 * X[:, 4]
    y = X @ (rng.normal(size=X.shape[1]) / np.abs(X).max(axis=0)) + rng.normal(size=len(t))
    y[rng.random(len(t)) < 0.1] = np.nan
    return X, y


DESIGNS = [
    "powers",
    "raw powers",
    "bumps",
    "seasons",
    "collinear at first",
    "faint at first",
    "always nearly collinear",
]


@pytest.mark.parametrize("name", DESIGNS)
def test_regression_is_least_squares(form, name):
    X, y = design(name)
    f, fit = sl.KF(regression(X), form=form), least_squares(X, y)
    filtered, smoothed = f.filter(y), f.smooth(y)
    agree(filtered.mean[-1], filtered.cov[-1], fit)
    agree(filtered.mean[379], filtered.cov[379], least_squares(X[:380], y[:380]))
    agree(smoothed.mean, smoothed.cov, fit)
    assert [filtered.loglik, smoothed.loglik] == pytest.approx([fit.loglik] * 2, abs=1e-5)
    assert np.nansum(filtered.nis) == pytest.approx(np.nansum((y - X @ fit.mean) ** 2), abs=1e-5)


def many_digits(Fs, Qs, H, R, variances, y):
    """The textbook filter and smoother, with a variance of 1e100 for `inf`."""
    with mpmath.workdps(400):
        kappa, H, R = mpmath.mpf(10) ** 100, mpmath.matrix(H), mpmath.matrix(R)
        m, P = mpmath.zeros(H.cols, 1), mpmath.diag([min(v, kappa) for v in variances])
        loglik, steps = np.isinf(variances).sum() * mpmath.log(kappa) / 2, []
        for F, Q, row in zip(map(mpmath.matrix, Fs), map(mpmath.matrix, Qs), y, strict=True):
            m, P = F * m, F * P * F.T + Q
            predicted = m, P
            for j in np.flatnonzero(~np.isnan(row)).tolist():
                h = H[j, :]
                S, v = (h * P * h.T)[0] + R[j, j], row[j] - (h * m)[0]
                K = P * h.T / S
                m, P = m + K * v, P - K * S * K.T
                loglik -= (LOG_2PI + mpmath.log(S) + v * v / S) / 2
            steps.append((F, predicted, (m, P)))
        smoothed = [(m, P)]
        for (F, (ahead, wide), _), (_, _, (m, P)) in zip(steps[:0:-1], steps[-2::-1], strict=True):
            G, (later, narrow) = P * F.T * wide**-1, smoothed[-1]
            smoothed.append((m + G * (later - ahead), P + G * (narrow - wide) * G.T))
        means, covs = (np.array([s[k].tolist() for s in smoothed[::-1]], float) for k in (0, 1))
        return Fit(means[..., 0], covs, float(loglik))


def integrator_steps(order, time, Qc):
    i, j = np.indices((order, order))
    factorial = np.array([math.factorial(k) for k in range(order)], float)
    a, b, gaps = order - 1 - i, order - 1 - j, np.diff(time, prepend=time[0])
    Fs = [np.triu(dt ** np.abs(j - i) / factorial[np.abs(j - i)]) for dt in gaps]
    Qs = [Qc * dt ** (a + b + 1) / ((a + b + 1) * factorial[a] * factorial[b]) for dt in gaps]
    return Fs, Qs


TIMES = {
    "tiny": 1e-4 * np.arange(24),
    "burst": np.r_[1e-6 * np.arange(10), 1 + np.arange(14)],
    "two bursts": np.r_[1e-5 * np.arange(7), 1 + 1e-5 * np.arange(7), 2 + np.arange(10)],
}


@pytest.mark.parametrize("times", TIMES)
@pytest.mark.parametrize(
    ("Qc", "R", "unknown"), [(0, [1], 5), (1, [1], 5), (1, [1], 3), (1, [1, 0], 5)]
)
def test_integrators_against_many_digits(times, Qc, R, unknown):
    order, time, rng = 5, TIMES[times], np.random.default_rng(4)
    H, y = np.eye(order)[[0, 4][: len(R)]], rng.normal(size=(len(time), len(R)))
    y[[2, 17], 0] = np.nan
    y[np.arange(len(time)) % 9 != 5, 1:] = np.nan  # a noise-free sensor reports now and then
    y[:, 1:] *= 1e-2
    variances = np.where(np.arange(order) < unknown, np.inf, 2.0)
    dynamics = sl.Continuous(np.eye(order, k=1), Qc=Qc * np.eye(order)[-1])
    model = sl.StateSpace(dynamics, sl.Sensor(H, R=R), prior=sl.Gaussian([0] * order, variances))
    fit = many_digits(*integrator_steps(order, time, Qc), H, np.diag(R), variances, y)
    kept = order + 1 - len(R)  # what is measured exactly has no deviation to compare with
    fit = Fit(fit.mean[:, :kept], fit.cov[:, :kept, :kept], fit.loglik)
    for form in ("sqrt", "dense"):
        f = sl.KF(model, form=form)
        filtered, smoothed = f.filter(y, time=time), f.smooth(y, time=time)
        agree(smoothed.mean[:, :kept], smoothed.cov[:, :kept, :kept], fit)
        last = Fit(fit.mean[-1], fit.cov[-1], fit.loglik)
        agree(filtered.mean[-1, :kept], filtered.cov[-1, :kept, :kept], last)
        assert [filtered.loglik, smoothed.loglik] == pytest.approx([fit.loglik] * 2, abs=1e-5)


@pytest.mark.parametrize("run", ["filter", "smooth"])
def test_what_is_never_seen_stays_infinite(form, run):
    X, y = design("seasons")
    n, fit = X.shape[1], least_squares(X, y)
    padded = np.c_[np.zeros(len(X)), X, 3 * X[:, -1]]
    found = getattr(sl.KF(regression(padded), form=form), run)(y)
    assert np.flatnonzero(np.isinf(found.std[-1])).tolist() == [0, n, n + 1]
    known = Fit(fit.mean[:-1], fit.cov[:-1, :-1], fit.loglik)
    agree(found.mean[-1, 1:n], found.cov[-1, 1:n, 1:n], known)
    assert found.loglik == pytest.approx(fit.loglik - math.log(10) / 2, abs=1e-5)


def test_noise_free_rows_are_constraints(form):
    X, y = design("powers")
    exact, R = [3, 390], np.ones(len(X))
    y[exact], R[exact] = [0.5, -1.0], 0.0
    free = np.linalg.svd(X[exact])[2][2:].T
    start = np.linalg.lstsq(X[exact], y[exact], rcond=None)[0]
    fit = least_squares(X @ free, np.where(R > 0, y - X @ start, np.nan))
    loglik = fit.loglik - LOG_2PI - np.linalg.slogdet(X[exact] @ X[exact].T)[1] / 2
    found = sl.KF(regression(X, R[:, None, None]), form=form).smooth(y)
    agree(found.mean, found.cov, Fit(start + free @ fit.mean, free @ fit.cov @ free.T, loglik))
    assert found.loglik == pytest.approx(loglik, abs=1e-5)


def test_a_very_precise_row_hides_no_other():
    X, y = design("collinear at first")
    R = np.r_[1e-24, np.ones(len(X) - 1)]
    found = sl.KF(regression(X, R[:, None, None])).filter(y)
    exact = sl.KF(regression(X, np.floor(R)[:, None, None])).filter(y)
    agree(found.mean[-1], found.cov[-1], Fit(exact.mean[-1], exact.cov[-1], exact.loglik))


def test_units_do_not_matter(form):
    X, y = design("seasons")
    units = 10.0 ** np.random.default_rng(5).integers(-9, 10, X.shape[1])
    found = sl.KF(regression(1e4 * X / units, R=1e8), form=form).smooth(1e4 * y)
    agree(found.mean / units, found.cov / np.outer(units, units), least_squares(X, y))


def test_a_stream_is_saved_continued_and_lagged_in_mid_start(form, tmp_path):
    X, y = design("seasons")
    f, fit = sl.KF(regression(X), form=form, lag=3), least_squares(X, y)
    for k, value in enumerate(y):
        f.update(value, t=k)
        if k == 30:
            sl.save(f, tmp_path / "stream.npz")
            f = sl.load(tmp_path / "stream.npz")
        if k == 200:
            assert f.lagged.mean == pytest.approx(f.state.mean, rel=1e-6)
    agree(f.state.mean, f.state.cov, fit)
    pieces = sl.KF(regression(X), form=form)
    for rows in np.split(np.arange(len(y)), [10, 40]):
        pieces.advance(y[rows], time=rows)
    agree(pieces.state.mean, pieces.state.cov, fit)


@pytest.mark.parametrize("run", ["filter", "smooth"])
def test_many_series(form, run):
    X, y = design("seasons")
    ys = y + np.random.default_rng(6).normal(size=(3, len(y)))
    found = getattr(sl.KF(regression(X), form=form), run)(ys[..., None])
    for k, series in enumerate(ys):
        fit = least_squares(X, series)
        agree(found[k].mean[-1], found[k].cov[-1], fit)
        assert found[k].loglik == pytest.approx(fit.loglik, abs=1e-5)


@pytest.mark.filterwarnings("ignore:.*cannot mix")
def test_modes(form):
    X, y = design("seasons")
    same = sl.IMM([sl.KF(regression(X), form=form)] * 2, transition=[[0.9, 0.1], [0.2, 0.8]])
    found, fit = same.filter(y), least_squares(X, y)
    agree(found.mean[-1], found.cov[-1], fit)
    assert found.loglik == pytest.approx(fit.loglik, abs=1e-5)
    noises = (0.9, 1.1)
    bank = sl.IMM([sl.KF(regression(X, R), form=form) for R in noises], transition=np.eye(2))
    found, logliks = bank.filter(y), [least_squares(X, y, R).loglik for R in noises]
    assert -np.diff(np.log(found.modes[-1])) == pytest.approx(-np.diff(logliks), abs=1e-5)
    assert found.loglik == pytest.approx(np.logaddexp(*logliks) - math.log(2), abs=1e-5)


def test_modes_after_a_burst_of_tiny_steps():
    time, y = TIMES["burst"], np.random.default_rng(8).normal(size=24)
    prior = sl.Gaussian(np.zeros(5), np.inf)
    model = sl.StateSpace(
        sl.Continuous(np.eye(5, k=1), Qc=0), sl.Sensor(np.eye(5)[0], R=1), prior=prior
    )
    found = sl.IMM([sl.KF(model)] * 2, transition=[[0.9, 0.1], [0.2, 0.8]]).filter(y, time=time)
    X = np.vander(time - time[-1], 5, increasing=True) / [1, 1, 2, 6, 24]
    agree(found.mean[-1], found.cov[-1], least_squares(X, y))


def test_tuning_finds_the_unbiased_variance():
    X, y = design("seasons")
    misses = (y - X @ least_squares(X, y).mean)[~np.isnan(y)]
    found = sl.tune(regression(X, R=3.0), y, free="R")
    assert found.values["R"] == pytest.approx(misses @ misses / (len(misses) - X.shape[1]), 1e-4)


def test_a_callable_sensor():
    X, y = design("seasons")
    n = X.shape[1]
    model = sl.StateSpace(
        sl.Discrete(np.eye(n), Q=0),
        sl.Sensor(lambda x, u: [u @ x], R=1, jacobian=lambda x, u: [u]),
        prior=sl.Gaussian(np.zeros(n), np.inf),
        inputs=[f"u{k}" for k in range(n)],
    )
    found = sl.EKF(model).smooth(y, u=X)
    agree(found.mean, found.cov, least_squares(X, y))


@pytest.mark.parametrize("rule", [sl.Gate(0.9999), sl.Huber(0.99), sl.StudentT(4)])
def test_outlier_rules_see_the_whole_belief(rule):
    X, y = design("seasons")
    y[330] = 60.0
    found = sl.KF(regression(X), outliers=rule).filter(y)
    clean = least_squares(X, np.where(np.arange(len(y)) == 330, np.nan, y))
    assert found.weights[330, 0] < 0.1
    assert np.abs(found.mean[-1] - clean.mean).max() < 2 * found.std[-1].max()


def test_unstable_dynamics_beside_a_state_that_is_never_seen():
    turn = np.array([[0.6, 0.8, 0], [-0.8, 0.6, 0], [0, 0, 1]])
    F, y = turn @ np.diag([3.0, 0.9, 1]) @ turn.T, np.random.default_rng(7).normal(size=(60, 1))
    H, prior = np.array([[1e-6, 0, 0]]), sl.Gaussian(np.zeros(3), np.inf)
    found = sl.KF(sl.StateSpace(sl.Discrete(F, Q=0), sl.Sensor(H, R=1), prior=prior)).filter(y)
    Fs = [np.eye(2)] + [F[:2, :2]] * 59
    fit = many_digits(Fs, np.zeros((60, 2, 2)), H[:, :2], [[1]], [np.inf] * 2, y)
    agree(found.mean[-1, :2], found.cov[-1, :2, :2], Fit(fit.mean[-1], fit.cov[-1], 0.0), 1e-3)
    assert found.std[-1, 2] == np.inf
