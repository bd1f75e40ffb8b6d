"""A part's description is enough to compute it: these tests walk it with no map or kernel."""

import numpy as np
import pytest
import sympy
from scipy.integrate import solve_ivp
from scipy.special import erf

import statlin as sl
from statlin.support.facade import inside

x, v, stiffness, drag = sympy.symbols("x v stiffness drag")
STEP = 0.3


def formulas_at(function, values):
    known = {symbol: values[symbol.name] for e in function.expressions for symbol in e.free_symbols}
    return np.array([float(expression.subs(known)) for expression in function.expressions])


def network_at(network, weights, inputs):
    """V φ(W z) + L z, where φ is erf scaled to unit slope."""
    z = np.append(inputs, 1)
    first, V = np.split(weights, [(network.hidden + network.outputs) * len(z)])
    hidden, linear = np.split(first.reshape(-1, len(z)) @ z, [network.hidden])
    return V.reshape(network.outputs, -1) @ erf(np.sqrt(np.pi) / 2 * hidden) + linear


def physics_at(part, vector):
    names = part.variables.names
    values = dict(names.params)
    values.update(zip(names.variables, vector[list(part.variables.places)], strict=True))
    for each in part.terms:
        inputs = formulas_at(each.arguments, values)
        outputs = network_at(each.term.network, vector[each.weights], inputs)
        values.update(zip(each.term.names, each.nominal + each.term.scale * outputs, strict=True))
    return formulas_at(part.physics, values)


def value_of(part, state):
    vector = state if part.held is None else np.append(state, part.held.belief.mean)
    if part.flow is None:
        return physics_at(part, vector)

    def rate(_, moving):
        return physics_at(part, np.append(moving, vector[part.size :]))

    return solve_ivp(rate, (0, STEP), vector[: part.size], rtol=1e-9, atol=1e-11).y[:, -1]


@pytest.mark.parametrize("is_frozen", [False, True])
def test_walking_the_tree_gives_what_the_kernels_give(is_frozen):
    nominal = sl.StateSpace(
        sl.Continuous({x: v, v: -stiffness * sympy.sin(x) - drag}, Qc=0.01),
        sl.Sensor({"force": stiffness * x + drag}, R=0.01),
        prior=sl.Gaussian([0, 0], 1),
        params={stiffness: 2, drag: 0.1},
    )
    unknown = sl.UnknownFunction(v, input_scale=2, scale=0.5, hidden=3, seed=0)
    model = sl.augment(nominal, {stiffness: sl.Gaussian([2], 1), drag: unknown})
    state = np.random.default_rng(0).normal(size=len(model.prior.mean))
    if is_frozen:
        model = model.freeze(sl.Gaussian(state, 1e-20))
        state = state[:2]

    for k, sensor in enumerate([None, "sensor"]):
        part = inside(model).describe(k)
        assert part.is_held == is_frozen
        linear = model.linearize(state, dt=STEP, sensor=sensor)
        expected = (linear.H @ state + linear.b)[: part.size]
        np.testing.assert_allclose(value_of(part, state), expected, rtol=1e-6)


def test_describing_calls_no_callable():
    def never(x):
        raise AssertionError("it was called")

    model = sl.StateSpace(sl.Discrete(never, Q=1), sl.Sensor(never, R=1), prior=sl.Gaussian([0], 1))
    dynamics, sensor = inside(model).descriptions
    assert dynamics.size == 1
    assert sensor.size is None
    assert sensor.physics.function is never
