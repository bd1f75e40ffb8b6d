"""The models and helpers that the tests of saved files share."""

import runpy

import numpy as np
import sympy
from numpy.testing import assert_array_equal
from support import ROOT

import statlin as sl

MAKE = runpy.run_path(str(ROOT / "tests" / "saved" / "make.py"))
RNG = np.random.default_rng(0)
X, Y = RNG.normal(size=(16, 2)), RNG.normal(size=16)
a, w, push, drag, gain, t, dt = sympy.symbols("a w push drag gain t dt")


def same(first, second):
    assert_array_equal(first.mean, second.mean, strict=True)
    assert_array_equal(first.cov, second.cov, strict=True)


def pendulum(**changes):
    return sl.StateSpace(
        sl.Continuous({a: w, w: gain * push - 9.81 * sympy.sin(a) - drag}, Qc=[0, 0.01]),
        sl.Sensor({"angle": a}, R=0.1, angles=[0]),
        inputs=[push],
        params={drag: 0.0, gain: 1.0},
        angles=[a],
        prior=sl.Gaussian([0.1, 0], 0.1),
    ).replace(**changes)


def joint():
    function = sl.UnknownFunction(
        [w, 3 * (a + push)], input_scale=[2, 7], scale=0.3, hidden=2, activation=w / (1 + w**2)
    )
    return sl.augment(pendulum(), {drag: function, gain: sl.Gaussian(1, 0.1)}, drift={gain: 0.1})


def frozen(model, **options):
    return model.freeze(sl.DualFilter(model).filter(Y[:4], u=X[:4, 0]).final, **options)


def networks():
    f, h = sl.BNN([3, 2, 2], activation="tanh"), sl.BNN([3, 1])
    return sl.StateSpace(sl.Discrete(f, Q=0.1), sl.Sensor(h, R=0.1), prior=sl.Gaussian([0, 1], 1))


def by_hand(rate=0.9, **changes):
    return sl.StateSpace(
        sl.Discrete(lambda x, u, p: [rate * x[0] + p["gain"] * u[0]], Q=0.1),
        sl.Sensor(lambda x: np.tanh(x), R=lambda x: 0.1 + x**2),
        inputs=["push"],
        params={"gain": 0.5, "table": [[1.0, 2.0]]},
        prior=sl.Gaussian(0.2, 1.0),
    ).replace(**changes)


MODELS = {
    "matrices by row": lambda: sl.StateSpace(
        sl.Discrete(RNG.normal(size=(9, 2, 2)), Q=[1, 2], B=[1, 0], dt=1),
        {"one": sl.Sensor([1, 0], R=np.arange(1, 10).reshape(9, 1, 1), outputs=["=1+1"])},
        prior=sl.Gaussian.from_factor([0, 1], [[1], [2]]),
    ),
    "matrices of symbols": lambda: pendulum(
        dynamics=sl.Discrete(
            sympy.Matrix([[1, dt], [0, gain]]), Q=sympy.diag(dt, 1), B=[0, sympy.cos(t)]
        ),
        sensors=sl.Sensor([a * w], R=[push**2 + 1]),
        states=[a, w],
    ),
    "expressions": pendulum,
    "max_step": lambda: pendulum(dynamics=sl.Continuous({a: w, "w": -1.5}, Qc=1, max_step=0.5)),
    "velocity": lambda: sl.constant_velocity("x", Qc=0.5, R=2),
    "seasons": lambda: sl.seasonal_trend("y", period=4, Qc=[1, 0.1, 0.1], R=1),
    "turn": lambda: sl.coordinated_turn(
        ["x", "y"], Qc=1, turn_Qc=0.1, R=1, prior=sl.Gaussian([5, 5, 1, 0, 0], 0.1)
    ).replace(sensors=sl.range_bearing(["x", "y"], R=[1, 0.1])),
    "networks": networks,
    "weights": lambda: sl.BNN([1, 2, 1]).as_state_space(R=0.1, drift=0.01),
    "joint": joint,
    "joint networks": lambda: sl.augment(networks(), drift=0.01),
    "frozen": lambda: frozen(joint()),
    "frozen and certain": lambda: frozen(joint(), uncertainty=False),
    "frozen networks": lambda: frozen(sl.augment(networks())),
    "frozen and joint": lambda: sl.augment(
        frozen(sl.augment(pendulum(), {gain: sl.Gaussian(1, 0.1)})), {drag: sl.Gaussian(0, 1)}
    ),
}


def load_sample(path):
    """A file of tests/saved, with the model that lends it any callables."""
    lender = {"EKF": "with_callables", "Learned": "tank"}.get(path.stem)
    return sl.load(path, model=MAKE[lender]() if lender else None)


def reloader(path):
    def through_a_file(thing, **options):
        sl.save(thing, path)
        loaded = sl.load(path, **options)
        assert type(loaded) is type(thing)
        return loaded

    return through_a_file
