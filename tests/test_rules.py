import numpy as np
import pytest
import sympy
from filterpy.kalman import MerweScaledSigmaPoints, unscented_transform
from support import close, random_cov, swing, swing_step

import statlin as sl

AT = sl.Gaussian([0.3, -0.5], [[0.4, 0.1], [0.1, 0.2]])


def moments(linear, at):
    return linear.H @ at.mean + linear.b, linear.H @ at.cov @ linear.H.T + linear.Omega


def curved(x):
    return np.array([np.sin(x[0]) * x[1], np.exp(x[1]) + x[0] ** 2, x[0]])


@pytest.mark.parametrize("settings", [(1, 2, 0), (0.3, 2, 1), (1, 0, 0), (1e-2, 2, 0), (1, 2, -1)])
def test_unscented_matches_filterpy(settings):
    points = MerweScaledSigmaPoints(2, *settings)
    values = np.array([curved(x) for x in points.sigma_points(np.array(AT.mean), np.array(AT.cov))])
    rule = sl.Unscented(**dict(zip(("alpha", "beta", "kappa"), settings, strict=True)))
    for found, expected in zip(
        moments(rule.linearize(curved, AT), AT),
        unscented_transform(values, points.Wm, points.Wc),
        strict=True,
    ):
        close(found, expected)


def test_gauss_hermite_is_exact_for_a_polynomial():
    m, v = 0.7, 0.3
    H, b, Omega = sl.GaussHermite(4).linearize(lambda x: x**3, sl.Gaussian(m, v))
    close(H, [[3 * m**2 + 3 * v]])
    close(H @ [m] + b, [m**3 + 3 * m * v])
    close(Omega, [[18 * m**2 * v**2 + 6 * v**3]])


@pytest.mark.parametrize("rule", [sl.Taylor(), sl.Moments()])
def test_first_order(rule):
    (a, b), found = AT.mean, rule.linearize(curved, AT)
    close(found.H, [[np.cos(a) * b, np.sin(a)], [2 * a, np.exp(b)], [1, 0]])
    close(found.H @ AT.mean + found.b, curved(AT.mean))
    assert not found.Omega.any()


def test_a_slope_is_found_where_the_belief_has_no_spread():
    A = np.array([[1.0, 2.0], [3.0, -1.0]])
    close(sl.Unscented().linearize(lambda x: A @ x, sl.Gaussian([1, 2], [[1, 1], [1, 1]])).H, A)


@pytest.mark.parametrize(("offset", "std"), [(6e6, 1.0), (0.0, 1e6), (0.0, 1e-9)])
def test_differences_find_their_own_step(offset, std):
    """A landmark 5 m away: at UTM coordinates, under a vague prior, and under a sharp one."""
    found = sl.Taylor().linearize(
        lambda x: np.hypot(*(x - offset)), sl.Gaussian(offset + np.array([3, 4]), std**2)
    )
    close(found.H, [[0.6, 0.8]], 1e-6)


def test_a_users_statistical_rule_equals_the_built_in_one(form):
    class Cubature:
        def linearize(self, f, at):
            steps = np.sqrt(2) * np.linalg.cholesky(at.cov).T
            steps = np.vstack([steps, -steps])
            values = np.array([f(at.mean + step) for step in steps])
            mean, centred = values.mean(axis=0), values - values.mean(axis=0)
            H = np.linalg.solve(at.cov, steps.T @ centred / 4).T
            return H, mean - H @ at.mean, centred.T @ centred / 4 - H @ at.cov @ H.T

    y = swing().simulate(20, seed=0)[1]
    own, ours = (
        sl.GaussianFilter(swing(), rule=r, form=form).smooth(y)
        for r in (Cubature(), sl.Unscented(beta=0))
    )
    close(own.mean, ours.mean)
    close(own.cov, ours.cov)


def test_a_subclass_that_overrides_linearize_is_obeyed():
    class Padded(sl.Taylor):
        def linearize(self, f, at):
            H, b, Omega = super().linearize(f, at)
            return sl.Linearization(H, b, Omega + np.eye(len(b)))

    close(
        sl.GaussianFilter(swing(), rule=Padded()).predict().cov,
        sl.EKF(swing()).predict().cov + np.eye(2),
    )


@pytest.mark.parametrize(
    ("answer", "message"),
    [
        ((np.eye(3), np.zeros(2), np.eye(2)), "H must have shape"),
        ((np.eye(2), np.zeros(2), -np.eye(2)), "indefinite"),
    ],
)
def test_a_users_rule_is_checked(answer, message):
    rule = type("Broken", (), {"linearize": lambda self, f, at: answer})()
    with pytest.raises(ValueError, match=message):
        sl.GaussianFilter(swing(), rule=rule).predict()


def test_settings_that_cannot_work_are_refused_at_once():
    with pytest.raises(ValueError, match="indefinite"):
        sl.Unscented(beta=0, kappa=-1)
    with pytest.raises(ValueError, match=r"n \+ kappa"):
        sl.UKF(swing(), kappa=-2)
    big = sl.StateSpace(
        sl.Discrete(np.sin, Q=1), sl.Sensor(np.ones(30), R=1), prior=sl.Gaussian(np.zeros(30), 1)
    )
    with pytest.raises(ValueError, match=r"3\^30 points, over the limit of 1,000,000"):
        sl.GaussianFilter(big, rule=sl.GaussHermite())


def test_a_sigma_point_that_wraps_warns():
    model = sl.StateSpace(
        sl.Discrete(lambda x: x, Q=0), sl.Sensor(1, R=1), prior=sl.Gaussian(0, 16), angles=[0]
    )
    with pytest.warns(RuntimeWarning, match="more than π"):
        sl.UKF(model).predict()


def test_a_bearing_across_the_cut_is_the_same_as_one_away_from_it(rule, form):
    def run(sign):
        sensor = sl.Sensor(lambda x: np.arctan2(x[1], x[0]), R=0.01, angles=[0])
        model = sl.StateSpace(
            sl.Discrete(np.eye(2), Q=0), sensor, prior=sl.Gaussian([5 * sign, 0], 1)
        )
        return sl.GaussianFilter(model, rule=rule, form=form).filter(
            [0.2 if sign > 0 else 0.2 - np.pi]
        )

    close(run(-1).mean, -run(1).mean)
    close(run(-1).cov, run(1).cov)


@pytest.mark.parametrize("writing", ["sympy", "callable"])
def test_a_model_linearizes_for_a_controller(writing):
    x, v, force, dt = sympy.symbols("x v force dt")
    f = {x: x + dt * v, v: v + dt * force**2 * sympy.cos(x)}
    if writing == "callable":
        f = lambda x, u, dt: [x[0] + dt * x[1], x[1] + dt * u[0] ** 2 * np.cos(x[0])]
    sensors = {"speed": sl.Sensor([0, 2], R=1)}
    model = sl.StateSpace(sl.Discrete(f, Q=1), sensors, prior=AT, inputs=[force])
    H, b, Omega = model.linearize([0.5, 1], u=3, dt=0.1)
    close(H, [[1, 0.1, 0], [-0.9 * np.sin(0.5), 1, 0.6 * np.cos(0.5)]])
    close(H @ [0.5, 1, 3] + b, [0.6, 1 + 0.9 * np.cos(0.5)])
    assert not Omega.any()
    close(model.linearize(AT, sensor="speed").H, [[0, 2, 0]])
    with pytest.raises(ValueError, match="u must be given"):
        model.linearize(AT)


def test_a_model_linearizes_by_any_rule():
    at = sl.Gaussian([1, 0], random_cov(np.random.default_rng(0), 2))
    for found, expected in zip(
        swing().linearize(at, rule=sl.Unscented()),
        sl.Unscented().linearize(swing_step, at),
        strict=True,
    ):
        close(found, expected)
