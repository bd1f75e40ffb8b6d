"""`StateSpace.step`, against SciPy and steps written out by hand."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
import sympy
from scipy.integrate import solve_ivp
from scipy.linalg import expm
from scipy.spatial.transform import Rotation
from support import ROOT, WRITINGS, close, linear_model

import statlin as sl

x, v, u, w, g, t, dt = sympy.symbols("x v u w g t dt")
RNG = np.random.default_rng(0)
X = RNG.normal(size=(6, 2))
U = RNG.normal(size=(6, 1))
A = np.array([[0.0, 1.0], [-2.0, -0.3]])
B = np.array([[0.0], [1.5]])


def model_of(dynamics, size=2, **more):
    sensor = sl.Sensor(np.eye(1, size), R=1)
    return sl.StateSpace(dynamics, sensor, prior=sl.Gaussian(np.zeros(size), 1), **more)


def pushed(**more):
    return model_of(sl.Discrete({x: x + v, v: v + u}, Q=1, **more), inputs=[u, w])


@pytest.mark.parametrize("writing", WRITINGS)
@pytest.mark.parametrize("kind", [sl.Discrete, sl.Continuous])
def test_a_linear_model(writing, kind):
    model = linear_model(writing, A, [[1, 0]], np.eye(2), 1, [0, 0], np.eye(2), B=B, kind=kind)
    whole = np.hstack([A, B])
    if kind is sl.Continuous:
        whole = expm(0.3 * np.vstack([whole, np.zeros(3)]))[:2]
    expected = np.hstack([X, U]) @ whole.T
    close(model.step(X, u=U, dt=0.3), expected)
    close(model.step(X, u=U[:, 0], dt=0.3), expected)
    close(model.step(X[2], u=U[2], dt=0.3), expected[2])
    close(model.step(X, u=0.5, dt=0.3), X @ whole[:, :2].T + 0.5 * whole[:, 2])
    close(model.step(X[0], u=U, dt=0.3), whole[:, :2] @ X[0] + U * whole[:, 2])
    assert model.step(X[:0], u=U[:0]).shape == (0, 2)


def test_a_differential_equation_with_time_a_table_and_a_noise_symbol():
    drag = sl.Table([-9, 0, 9], [-3, 0, 3], kind="linear")
    rates = {x: v, v: (1 + w) * u - sympy.sin(x) - drag(v) + sympy.cos(3 * t)}
    model = model_of(sl.Continuous(rates, noise={w: 4.0}), inputs=[u])

    def rate(time, state, push):
        return [state[1], push - np.sin(state[0]) - state[1] / 3 + np.cos(3 * time)]

    expected = [
        solve_ivp(rate, (2, 2.7), start, args=tuple(push), rtol=1e-11, atol=1e-12).y[:, -1]
        for start, push in zip(X, U, strict=True)
    ]
    close(model.step(X, u=U, dt=0.7, t=2), expected, 1e-7)


def test_a_state_at_rest_whose_rate_is_only_rounding():
    nothing = sympy.sin(x) ** 2 + sympy.cos(x) ** 2 - 1
    close(model_of(sl.Continuous({x: 1, v: nothing}, Qc=1)).step([0, 0], dt=5), [5, 0])


def test_several_steps_of_a_discrete_model():
    model = model_of(sl.Discrete({x: x + dt * t, v: 2 * v}, Q=1, dt=0.1))
    close(model.step([0, 1], t=5), [0.5, 2])
    close(model.step([0, 1], t=5, dt=0.3), [0.5 + 0.51 + 0.52, 8])


@pytest.mark.parametrize("kind", [sl.Discrete, sl.Continuous])
def test_angles_wrap_and_bounds_hold(kind):
    f = {x: x + 1, v: v - 1} if kind is sl.Discrete else {x: 1, v: -1}
    model = model_of(sl.Discrete(f, Q=1) if kind is sl.Discrete else sl.Continuous(f, Qc=1))
    model = model.replace(angles=[x], bounds={v: (0, None)})
    close(model.step([[3, 0.4], [0, 2]]), [[4 - 2 * np.pi, 0], [1, 1]])
    with pytest.raises(ValueError, match=r"bounds of 'v', got -1\.0 at row 1"):
        model.step([[0, 1], [0, -1]])


@pytest.mark.parametrize("is_continuous", [False, True])
def test_rotations_compose(is_continuous):
    attitude = sl.Rotation("att")
    spin = sympy.Matrix(sympy.symbols("p q r"))
    dynamics = sl.Discrete({attitude: attitude * sl.Rotation.from_rotvec(spin * dt)}, Q=1)
    if is_continuous:
        dynamics = sl.Continuous({attitude: spin}, Qc=1)
    sensor = sl.Sensor({"seen": attitude}, R=1)
    model = sl.StateSpace(dynamics, sensor, prior=sl.Gaussian(np.zeros(3), 1), inputs=list(spin))
    start = Rotation.random(8, random_state=0)
    rates = np.random.default_rng(1).normal(0, 2, (8, 3))
    expected = (start * Rotation.from_rotvec(0.8 * rates)).as_rotvec()
    close(model.step(start.as_rotvec(), u=rates, dt=0.8), expected, 1e-6)


def test_a_learned_function_is_at_its_mean():
    leak = sl.load(ROOT / "tests/saved/0.2/FunctionBelief.npz")
    tank = model_of(sl.Discrete({x: x + u - g}, Q=1), size=1, inputs=[u], params={g: 0.1})
    joint = sl.augment(tank, {g: leak})
    levels = np.linspace(0.2, 2, 7)[:, None]
    frozen = joint.freeze(joint.prior)
    close(frozen.step(levels, u=0.9), levels + 0.9 - leak.predict(levels).mean, 1e-12)
    with pytest.warns(RuntimeWarning, match="well outside its data"):
        close(frozen.step(np.full((20, 1), 9.0), u=0), np.full((20, 1), 8.9))


@pytest.mark.parametrize("rule", [sl.Taylor(), sl.Moments()])
def test_a_network_frozen_and_in_the_state(rule):
    model = model_of(sl.Discrete({x: 0.5 * x + v, v: g}, Q=0.1), params={g: 0.3})
    joint = sl.augment(model, {g: sl.UnknownFunction([x], hidden=3, seed=0)})
    final = sl.DualFilter(joint, rule=rule).filter(np.sin(np.arange(20.0))).final
    learned = joint.posterior(final)[g].predict(X[:, :1]).mean[:, 0]
    close(joint.freeze(final).step(X), np.column_stack([X @ [0.5, 1], learned]))
    moved = joint.step(final.mean)
    close(moved[0], final.mean[:2] @ [0.5, 1])
    assert (moved[2:] == final.mean[2:]).all()
    with pytest.raises(ValueError, match="holds weights too, so freeze it"):
        joint.step(X)


def test_names_are_read_and_nothing_given_is_changed():
    model = pushed()
    close(model.step({v: 2, "x": 1}, u={"w": np.nan, "u": 3}), [3, 5])
    frame = pd.DataFrame({"v": [2.0, 0.0], "x": [1.0, 7.0]})
    close(model.step(frame, u={"w": [0, 0], "u": [3, 4]}), [[3, 5], [7, 4]])
    close(model.step(frame[:1], u=[3, 0]), [[3, 5]])
    given = np.asfortranarray(X)
    first = model.step(given, u=[0, 0])
    pickle.loads(pickle.dumps(model)).step(first, u=[1, 1])
    model.step(first, u=[1, 1])
    close(first, np.column_stack([X.sum(axis=1), X[:, 1]]))
    assert (given == X).all()


def test_threads_share_a_model():
    model = pushed()
    states = np.tile(X, (2000, 1))
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda push: model.step(states, u=[push, 0]), range(12)))
    for push, moved in enumerate(found):
        close(moved[:, 1], states[:, 1] + push)


@pytest.mark.parametrize(
    ("state", "arguments", "message"),
    [
        ([1, 2, 3], {}, r"x must have shape \(2,\) or \(K, 2\)"),
        (np.zeros((2, 2, 2)), {}, "x must have shape"),
        ([1, np.nan], {}, "x must be finite"),
        ({"x": 1, "speed": 2}, {}, "x has no 'v'"),
        (X, {"u": None}, r"u must be given.*\['u'\]"),
        (X, {"u": np.zeros((5, 2))}, r"u must have shape \(2,\) or \(6, 2\)"),
        (X, {"u": [np.inf, 0]}, "u must be finite"),
        (X, {"dt": 0}, "dt must be above 0"),
        (X, {"dt": 0.25}, "whole number of the model's own steps of 0.1"),
        (X, {"t": np.nan}, "t must be finite"),
    ],
)
def test_bad_input(state, arguments, message):
    with pytest.raises(ValueError, match=message):
        pushed(dt=0.1).step(state, **{"u": [0, 0]} | arguments)


def test_models_that_have_no_such_step():
    with pytest.raises(ValueError, match="varies by row"):
        model_of(sl.Discrete(np.stack([A, A, A]), Q=1)).step(X)
    with pytest.raises(ValueError, match="has no inputs"):
        model_of(sl.Discrete(A, Q=1)).step(X, u=1)
    model = model_of(sl.Discrete({x: v, v: g}, Q=1), params={g: 0})
    with pytest.raises(TypeError, match="only a list of arguments"):
        sl.augment(model, {g: [x]}).step(X)


def test_a_failure_names_its_row_and_the_next_call_works():
    model = model_of(sl.Discrete({x: sympy.log(x), v: v}, Q=1))
    with pytest.raises(ValueError, match="NaN or infinity, from row 1 of x"):
        model.step([[1, 0], [-1, 0]])
    close(model.step([np.e, 2]), [1, 2])
    with pytest.raises(ZeroDivisionError):
        model_of(sl.Discrete(lambda x: x * (1 / float(x[0])), Q=1)).step([0, 1])
