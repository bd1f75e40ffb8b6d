import pickle

import numpy as np
import pytest
import sympy
from support import Problem, close, swing

import statlin as sl

x, y, dt = sympy.symbols("x y dt")
ONE, TWO = sl.Gaussian(0, 1), sl.Gaussian([0, 0], 1)


def test_the_ways_to_give_a_belief():
    L = np.array([[1.0, 2, 0], [0, 1, 3]])
    close(sl.Gaussian.from_factor([1, 2], L).cov, L @ L.T)
    close(sl.Gaussian([1, 2], [4, np.inf]).std, [2, np.inf])
    close(sl.Gaussian([1, 2], np.diag([np.inf, 9])).cov, np.diag([np.inf, 9]))
    many = sl.Gaussian(np.zeros((3, 2)), [1, 4])
    assert many.cov.shape == (3, 2, 2)
    close(many.std, [[1, 2]] * 3)


def test_beliefs_and_models_are_immutable():
    F, mean = np.eye(2), np.zeros(2)
    model = sl.StateSpace(sl.Discrete(F, Q=1), sl.Sensor(F, R=1), prior=sl.Gaussian(mean, 1))
    F[0, 0] = mean[0] = 9
    close(sl.KF(model).predict().cov, 2 * np.eye(2))
    close(model.prior.mean, [0, 0])
    for thing, name in ((model, "prior"), (model.prior, "mean"), (model.dynamics, "Q")):
        with pytest.raises(AttributeError):
            setattr(thing, name, None)
    with pytest.raises(ValueError, match="read-only"):
        model.dynamics.f[0, 0] = 2


def test_a_factor_of_a_nearly_singular_covariance():
    """A smooth kernel has a few real directions and many at the level of rounding."""
    grid = np.linspace(0, 1, 40)
    P = np.exp(-((grid[:, None] - grid) ** 2) / 0.1)
    model = sl.StateSpace(
        sl.Discrete(np.eye(40), Q=P), sl.Sensor(grid, R=1), prior=sl.Gaussian(grid, P)
    )
    close(sl.KF(model).predict().cov, 2 * P, 1e-12)


FUNCTIONS = [
    *(
        f(x / 2)
        for f in (sympy.sin, sympy.cos, sympy.tan, sympy.asin, sympy.acos, sympy.atan, sympy.sinh)
    ),
    *(
        f(x / 2)
        for f in (
            sympy.cosh,
            sympy.tanh,
            sympy.asinh,
            sympy.atanh,
            sympy.erf,
            sympy.erfc,
            sympy.exp,
        )
    ),
    *(
        f(x)
        for f in (
            sympy.sec,
            sympy.csc,
            sympy.cot,
            sympy.sech,
            sympy.coth,
            sympy.sinc,
            sympy.floor,
            sympy.ceiling,
        )
    ),
    sympy.log(2 + x, 10) * sympy.pi,
    sympy.atan2(x, y)
    + sympy.sqrt(x**2 + y**2) ** -3
    + y**x
    + y ** sympy.Rational(1, 3)
    + x**-2
    + y**2.5,
    sympy.Abs(x * sympy.sqrt(y)) * sympy.sign(x) + sympy.Heaviside(x) * x**20,
    sympy.Max(x, 0, -y) + sympy.Min(x, y / 9) + sympy.Mod(x, y),
    sympy.Piecewise((x**2, (x > 0) & (y > 1)), (sympy.sqrt(-x), True)),
]


@pytest.mark.parametrize("expression", FUNCTIONS, ids=str)
@pytest.mark.parametrize("point", [(0.7, 1.3), (-1.2, 2.0)])
def test_compiled_expressions_match_sympy(expression, point):
    def exact(a, b):
        return float(expression.subs({x: a, y: b}))

    model = sl.StateSpace(
        sl.Discrete({x: expression, y: y}, Q=0), sl.Sensor([1, 0], R=1), prior=TWO
    )
    H, b, _ = model.linearize(point)
    assert (H @ point + b)[0] == pytest.approx(exact(*point), abs=1e-12)
    assert H[0] == pytest.approx(
        [(exact(*(point + e)) - exact(*(point - e))) / 2e-6 for e in 1e-6 * np.eye(2)],
        rel=1e-6,
        abs=1e-8,
    )


def test_names_are_only_names():
    odd = sympy.Symbol('"); import os #\n', positive=True)
    model = sl.StateSpace(
        sl.Discrete({odd.name: odd**2}, Q=0), sl.Sensor(1, R=1), prior=sl.Gaussian(3, 1)
    )
    close(sl.EKF(model).predict().cov, [[36]])
    with pytest.raises(TypeError, match="SymPy expressions"):
        sl.Discrete({"x": "__import__('os')"}, Q=0)


def test_matrices_may_hold_symbols():
    dynamics = sl.Discrete(sympy.Matrix([[1, dt], [0, 1]]), B=[dt**2 / 2, dt], Q=[0, dt])
    belief = sl.KF(
        sl.StateSpace(dynamics, sl.Sensor([1, 0], R=1), prior=sl.Gaussian([0, 1], 0))
    ).predict(dt=2, u=3)
    close(belief.mean, [8, 7])
    close(belief.cov, np.diag([0, 2]))


def test_a_callable_gets_what_it_asks_for_and_cannot_harm_the_filter():
    seen = []

    def f(x, *, p, dt, t, u, extra=5):
        seen.append((t, dt, u[0], p["k"], extra))
        x *= 2
        u *= 0
        return list(x)

    model = sl.StateSpace(
        sl.Discrete(f, Q=0),
        sl.Sensor(1, R=1),
        prior=sl.Gaussian(1, 1),
        inputs="push",
        params={"k": 7},
    )
    close(sl.UKF(model).filter([np.nan] * 2, time=[2, 5], u=[4, 9]).mean, [[1], [2]])
    assert set(seen) == {(2, 3, 4, 7, 5)}


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: sl.Discrete(np.ones((2, 3)), Q=1), "f must be a square matrix"),
        (lambda: sl.Discrete(lambda x, speed: x, Q=1), "asks for 'speed'"),
        (lambda: sl.Discrete({x: x}, Q=1, B=1), "B goes with a matrix"),
        (lambda: sl.Discrete(1, Q=np.nan), "Q must be finite"),
        (lambda: sl.Discrete(1, Q=1, dt=0), "dt must be above 0"),
        (
            lambda: swing(dynamics=sl.Discrete(np.eye(3), Q=1)),
            r"2 states in the prior, got shape \(3, 3\)",
        ),
        (
            lambda: swing(
                dynamics=sl.Discrete(np.eye(2), Q=[1, 1, 1]), sensors=sl.Sensor([1, 0], R=1)
            ),
            "Q must be a number, 2 variances",
        ),
        (lambda: swing(sensors=sl.Sensor([1, 0], R=np.eye(2))), r"R must be .* got shape \(2, 2\)"),
        (lambda: swing(sensors=sl.Sensor({"y": x}, R=1)), r"mentions \['x'\]"),
        (lambda: swing(sensors=sl.Sensor(lambda x, u: x, R=1)), "names no inputs"),
        (lambda: swing(sensors=sl.Sensor([1, 0], R=1, outputs=["a", "b"])), "2 names in outputs"),
        (lambda: swing(prior=ONE), "one entry for each state"),
        (lambda: swing(angles=["phi"]), "angles must be names or indices"),
        (lambda: swing(params={"q": 1}), "'q' is used twice"),
        (lambda: swing(inputs=["t"]), "reserved"),
        (lambda: swing(noise=1), "replace takes"),
        (lambda: sl.KF(swing()), "KF needs a linear model"),
        (lambda: sl.KF(swing("callable")), "KF needs a linear model"),
        (
            lambda: sl.KF(
                swing(
                    dynamics=sl.Discrete({x: sympy.sign(x), y: y}, Q=1),
                    sensors=sl.Sensor([1, 0], R=1),
                )
            ),
            "KF needs",
        ),
        (lambda: sl.EKF(swing(), form="joseph"), "form must be"),
        (lambda: sl.GaussianFilter(swing(), rule=sl.Taylor), "such as Taylor"),
        (lambda: sl.EKF(swing()).update(0.0, sensor="gps"), "sensor must be one of"),
        (lambda: sl.EKF(swing()).predict(dt=-1), "dt must be at least 0"),
        (lambda: sl.EKF(swing()).predict(u=1), "no inputs"),
        (
            lambda: sl.EKF(
                swing(sensors=sl.Sensor({"y": sympy.besselj(0, sympy.Symbol("q"))}, R=1))
            ).predict(),
            "cannot compile",
        ),
        (lambda: sl.Gaussian([0, 0], np.eye(3)), "cov must be 2 × 2"),
        (lambda: sl.Gaussian([0, 0], [[np.inf, 1], [1, 1]]), "infinite variance"),
        (lambda: sl.Gaussian([0, 1j], 1), "real numbers"),
    ],
)
def test_mistakes_are_named(build, message):
    with pytest.raises((ValueError, TypeError), match=message):
        build()


def test_simulation_has_the_models_moments():
    p = Problem.random(0, rows=3, gaps=False)
    model, rng = p.model(), np.random.default_rng(0)
    draws = np.array([np.hstack(model.simulate(3, u=p.u, seed=rng))[2] for _ in range(1500)])
    mean, cov = p.mean, p.P
    for k in range(2):
        mean, cov = p.F @ mean + p.B @ p.u[k], p.F @ cov @ p.F.T + p.Q
    both = np.vstack([np.eye(3), p.H])
    cov = both @ cov @ both.T + np.pad(p.R, (3, 0))
    white = np.linalg.solve(np.linalg.cholesky(cov), (draws - both @ mean).T)
    assert np.abs(white.mean(axis=1)).max() < 0.1
    close(np.cov(white), np.eye(5), 0.12)
    np.testing.assert_array_equal(*(model.simulate(3, u=p.u, seed=5)[1] for _ in range(2)))


def test_a_model_pickles_after_use():
    model = swing()
    data = model.simulate(5, seed=0)[1]
    assert (
        sl.EKF(pickle.loads(pickle.dumps(model))).filter(data).loglik
        == sl.EKF(model).filter(data).loglik
    )


def test_kinematic_models():
    model = sl.constant_acceleration(
        ["x", "y"], Qc=[2, 3], R=1, prior=sl.Gaussian([0, 0, 1, 0, 0, 4], 0)
    )
    assert model.states == ("x", "y", "x_rate", "y_rate", "x_acceleration", "y_acceleration")
    belief, h = sl.KF(model).predict(dt=0.5), 0.5
    block = [
        [h**5 / 20, h**4 / 8, h**3 / 6],
        [h**4 / 8, h**3 / 3, h**2 / 2],
        [h**3 / 6, h**2 / 2, h],
    ]
    close(belief.mean, [0.5, 0.5, 1, 2, 0, 4])
    close(belief.cov, np.kron(block, np.diag([2, 3])))


@pytest.mark.parametrize("turn", [0.0, 1e-9, 0.0158, 0.0159, -0.8])
def test_the_coordinated_turn_solves_its_differential_equation(turn):
    prior = sl.Gaussian([1, 2, 3, -1, turn], 1)
    model = sl.coordinated_turn(["x", "y"], Qc=0, turn_Qc=0, R=1, prior=prior)
    rate = lambda s: [s[2], s[3], -s[4] * s[3], s[4] * s[2], 0]
    found, expected = (
        sl.EKF(m).predict(dt=2) for m in (model, model.replace(dynamics=sl.Continuous(rate, Qc=0)))
    )
    close(found.mean, expected.mean, 1e-7)
    close(found.cov, expected.cov, 1e-7)


def test_a_seasonal_trend_without_process_noise_is_a_regression():
    rng = np.random.default_rng(0)
    t, data = np.append(0, np.sort(rng.uniform(0, 30, 40))), rng.normal(size=41)
    phases = [2 * np.pi * k * t / 7 for k in (1, 2)]
    X = np.column_stack([t**0, t, *(f(phase) for phase in phases for f in (np.cos, np.sin))])
    run = sl.KF(sl.seasonal_trend("sales", period=7, harmonics=2, Qc=0, R=2)).smooth(data, time=t)
    close(run.mean[0], np.linalg.lstsq(X, data, rcond=None)[0])
    close(run.cov[0], 2 * np.linalg.inv(X.T @ X))


def test_range_and_bearing_from_a_station_and_from_a_robot():
    def reading(**options):
        sensor = sl.range_bearing(["x", "y"], R=1, **options)
        model = sl.StateSpace(
            sl.Discrete(np.eye(3), Q=0),
            sensor,
            prior=sl.Gaussian([4, 5, 0.5], 0),
            states=["x", "y", "theta"],
        )
        return -sl.EKF(model).update([0, 0]).residual

    close(reading(target=(1, 1)), [5, np.arctan2(4, 3)])
    close(reading(target=(1, 1), heading="theta"), [5, np.arctan2(-4, -3) - 0.5])
