"""`to_sympy` against the compiled networks, and `formula` against the laws that made the data."""

from functools import cache

import numpy as np
import pytest
import sympy
from support import ROOT, close

import statlin as sl
from statlin.kernels.networks import activations

x, g, h, z = sympy.symbols("x g h z")
p = sympy.Symbol("p", real=True)
q = sympy.Symbol("q")
WIDE = np.random.default_rng(0).normal(0, 1.5, (200, 2))


def gauge(outputs=(g,), **more):
    """It reads the unknown functions of its inputs directly."""
    sensor = sl.Sensor({f"y{k}": each for k, each in enumerate(outputs)}, R=1e-4)
    known = {"prior": sl.Gaussian(0, 1), "inputs": [p, q], "params": {g: 0.5, h: 0.0}}
    return sl.StateSpace(sl.Discrete({x: x}, Q=0), sensor, **known | more)


def record(laws, low=-1.0, high=1.0, rows=300):
    rng = np.random.default_rng(1)
    u = rng.uniform(low, high, (rows, 2))
    return values(sympy.Matrix(laws), u) + rng.normal(0, 0.01, (rows, len(laws))), u


def values(expression, points, **options):
    """As (points, outputs)."""
    listed = list(expression) if expression.is_Matrix else [expression]
    found = sympy.lambdify([p, q], listed, **options)(*points.T)
    return np.column_stack([np.broadcast_to(each, len(points)) for each in found])


@cache
def learned(law, arguments=(p,), low=-1.0, high=1.0):
    y, u = record([law], low, high)
    return sl.learn(gauge(), {g: list(arguments)}, y, u=u)[g]


@cache
def learned_pair():
    y, u = record([p * q - 2 * p**3, 1 + q**2], rows=120)
    return sl.learn(gauge((g, h)), {(g, h): [p, q]}, y, u=u)


def filtered(unknown, rule, rows=6, law=p * q):
    joint = sl.augment(gauge((g, h)), {(g, h): unknown})
    y, u = record([law, p], rows=rows)
    return joint.posterior(sl.DualFilter(joint, rule=rule).filter(y, u=u).final)


def coefficients(formula):
    return {term: float(number) for term, number in formula.as_coefficients_dict().items()}


def test_a_learned_function_inside_and_outside_its_data():
    function = learned_pair()[g, h]
    expression = function.to_sympy()
    expected = function.predict(WIDE).mean
    is_fading = ~function.has_data(WIDE) & (expected[:, 0] != 0.5)
    assert min(function.has_data(WIDE).sum(), is_fading.sum(), (expected[:, 0] == 0.5).sum()) > 20
    assert expression.shape == (2, 1)
    assert expression.free_symbols == {p, q}
    close(values(expression, WIDE), expected, 1e-11)


def test_a_straight_function_carries_on_beyond_its_data():
    function = learned(3 * p - 1)
    expression = function.to_sympy()
    close(values(expression, WIDE), function.predict(WIDE[:, :1]).mean, 1e-11)
    assert values(expression, np.array([[4.0, 0.0]])).item() == pytest.approx(11, rel=0.01)


def test_numbers_can_be_substituted():
    function = learned(sympy.tanh(4 * p) + p)
    expression = function.to_sympy()
    points = np.array([0.3, 1.3, 3.0])
    expected = function.predict(points).mean
    close([[float(expression.subs(p, point))] for point in points], expected, 1e-11)


def test_casadi_gets_the_mean_and_its_slope():
    casadi = pytest.importorskip("casadi")
    function = learned(sympy.tanh(4 * p) + p)
    names = {"erf": casadi.erf, "sqrt": casadi.sqrt, "Min": casadi.fmin, "Max": casadi.fmax}
    symbol = casadi.SX.sym("p")
    mean = sympy.lambdify(p, function.to_sympy(), [names])(symbol)
    both = casadi.Function("both", [symbol], [mean, casadi.jacobian(mean, symbol)])
    for point in (0.3, 1.3, 3.0):
        below, at, above = function.predict(point + np.array([-1e-6, 0, 1e-6])).mean[:, 0]
        close([float(each) for each in both(point)], [at, (above - below) / 2e-6], 1e-6)


def test_a_stream_before_and_after_its_first_fit_and_through_a_file(tmp_path):
    joint = sl.augment(gauge(), {g: [p]})
    dual = sl.DualFilter(joint)
    y, u = record([2 * p**2], rows=70)
    dual.advance(y[:5], u=u[:5])
    early = joint.posterior(dual.state)[g]
    assert float(early.to_sympy()) == 0.5
    with pytest.raises(ValueError, match="nothing has been learned"):
        early.formula()
    sl.save(dual, tmp_path / "dual.npz")
    dual = sl.load(tmp_path / "dual.npz")
    dual.advance(y[5:], u=u[5:])
    function = dual.model.posterior(dual.state)[g]
    close(values(function.to_sympy(), WIDE), function.predict(WIDE[:, :1]).mean, 1e-11)
    assert coefficients(function.formula()) == pytest.approx({p**2: 2}, rel=0.02)


def test_a_file_keeps_the_symbols(tmp_path):
    sl.save(learned_pair()[g], tmp_path / "function.npz")
    found = sl.load(tmp_path / "function.npz").formula([p * q, p**3, q])
    assert coefficients(found) == pytest.approx({p * q: 1, p**3: -2}, rel=0.01)
    real = sl.load(ROOT / "tests/saved/0.2/FunctionBelief-symbols.npz")
    assert real.to_sympy().free_symbols == {sympy.Symbol("x", real=True)}
    named = sl.load(ROOT / "tests/saved/0.2/FunctionBelief.npz")
    assert named.to_sympy().free_symbols == {x}
    close(float(named.to_sympy().subs(x, 0.9)), named.predict([0.9]).mean[0, 0], 1e-11)


@pytest.mark.parametrize("rule", [sl.Taylor(), sl.Moments()], ids=["taylor", "moments"])
@pytest.mark.parametrize("activation", [*activations.BY_NAME, None, sympy.sin(z), "elu", "relu6"])
def test_a_hidden_layer(activation, rule):
    unknown = sl.UnknownFunction(
        [p, q], input_scale=[0.7, 3], scale=[2, 0.5], hidden=1, activation=activation, seed=0
    )
    function = filtered(unknown, rule)[h]
    close(values(function.to_sympy(), WIDE, cse=True), function.predict(WIDE).mean, 1e-9)


def test_several_units_and_outputs_of_arguments_that_are_expressions():
    unknown = sl.UnknownFunction([sympy.sin(p), "q"], hidden=4, seed=0)
    function = filtered(unknown, sl.Moments(spread=0.5))[h, g]
    arguments = np.column_stack([np.sin(WIDE[:, 0]), WIDE[:, 1]])
    assert function.to_sympy().free_symbols == {p, q}
    close(values(function.to_sympy(), WIDE), function.predict(arguments).mean, 1e-11)


def test_bounds_and_certain_weights():
    unknown = sl.UnknownFunction([p, q], hidden=3, activation="relu", seed=0)
    joint = sl.augment(gauge(bounds={g: (0, 1)}), {g: unknown})
    weights = np.cos(np.arange(len(joint.prior.mean)))
    function = joint.posterior(sl.Gaussian(weights, 0.0))[g]
    expected = function.predict(WIDE).mean
    assert {0.0, 1.0} < set(expected.ravel())
    close(values(function.to_sympy(), WIDE), expected, 1e-11)
    dynamics = sl.Discrete({p: function.to_sympy(), q: q}, Q=1)
    model = sl.StateSpace(dynamics, sl.Sensor([[1, 0]], R=1), prior=sl.Gaussian([0, 0], 1))
    close(model.step(WIDE)[:, :1], expected, 1e-11)


def test_formulas_of_two_outputs():
    first, second = learned_pair()[g, h].formula()
    assert coefficients(first) == pytest.approx({p * q: 1, p**3: -2}, rel=0.01)
    assert coefficients(second) == pytest.approx({1: 1, q**2: 1}, rel=0.01)


@pytest.mark.parametrize("unit", [1e-9, 1.0, 1e7])
def test_a_constant_inside_a_term_in_any_units(unit):
    found = learned(sympy.tanh(4 * p / unit) + p / unit, (p,), -unit, unit).formula()
    (curve,) = found.atoms(sympy.tanh)
    assert float(curve.args[0] / p) == pytest.approx(4 / unit, rel=0.02)
    assert coefficients(found) == pytest.approx({curve: 1, p: 1 / unit}, rel=0.02)


def test_a_function_that_was_not_needed_is_its_nominal_value():
    assert float(learned(sympy.Float(0.5)).formula()) == 0.5


def test_it_invents_nothing():
    wiggle = sympy.sin(9 * p**2 + 3 * p) + sympy.Abs(p - 0.4)
    with pytest.raises(ValueError, match=r"no formula for 'g' fits.*default terms"):
        learned(wiggle).formula()
    with pytest.raises(ValueError, match=r"no formula for 'g' fits.*these terms"):
        learned(sympy.tanh(4 * p) + p).formula([1, p, p**2, p**3])


def test_given_terms_and_points():
    function = learned(sympy.tanh(4 * p) + p)
    plain = sympy.Symbol("p")
    found = function.formula([1, plain, 2 * plain, plain**2, sympy.tanh(4 * plain), 0])
    assert coefficients(found) == pytest.approx({p: 1, sympy.tanh(4 * p): 1}, rel=0.01)
    line = function.formula([1, p], over=np.linspace(0.8, 1, 30))
    assert float(line.subs(p, 0.9)) == pytest.approx(np.tanh(3.6) + 0.9, abs=0.01)


def test_terms_in_arguments_that_are_expressions():
    function = learned(3 * sympy.sin(2 * p) ** 2, (sympy.sin(2 * p),))
    expected = pytest.approx({sympy.sin(2 * p) ** 2: 3}, rel=0.01)
    assert coefficients(function.formula()) == expected
    assert coefficients(function.formula([sympy.sin(2 * p), sympy.sin(2 * p) ** 2])) == expected
    with pytest.raises(ValueError, match="must be a function of the arguments"):
        function.formula([p])
    shifted = learned(p**2, (p - 2,), 1.0, 3.0)
    assert coefficients(shifted.formula([p, p**2])) == pytest.approx({p**2: 1}, rel=0.01)


def test_the_formula_of_a_hidden_layer():
    unknown = sl.UnknownFunction([p, q], input_scale=[0.8, 0.9], scale=2, hidden=4, seed=0)
    found = filtered(unknown, sl.Taylor(), rows=300, law=1 - 2 * q)[g].formula()
    assert coefficients(found) == pytest.approx({1: 1, q: -2}, rel=0.01)


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"terms": []}, ValueError, "must not be empty"),
        ({"terms": ["p**2"]}, TypeError, "terms takes SymPy expressions"),
        ({"terms": [p > 0]}, TypeError, "terms takes SymPy expressions"),
        ({"terms": [p * z]}, ValueError, r"p\*z must be a function of the arguments \['p'\]"),
        ({"terms": [sympy.log(p)]}, ValueError, r"log\(p\) is not a finite real number"),
        ({"over": [0.1, 0.1]}, ValueError, "at least 2 different rows"),
        ({"over": np.linspace(5, 6, 9)}, ValueError, "over must lie where the data do"),
    ],
)
def test_bad_arguments(arguments, error, message):
    with pytest.raises(error, match=message):
        learned(sympy.tanh(4 * p) + p).formula(**arguments)
