"""SymPy expressions give the values and slopes that mpmath or a derivation does."""

import mpmath
import numpy as np
import pytest
import sympy
from sympy import Abs, Max, Min, Mod, Piecewise, exp, log, sqrt
from sympy.codegen import cfunctions

import statlin as sl
from statlin.filterpy import Adapter

x, y, n = sympy.symbols("x y n")


def model_of(expression, at=(0, 0), **params):
    dynamics = sl.Discrete({x: expression, y: y}, Q=0.01)
    sensor = sl.Sensor({"z": expression}, R=1)
    return sl.StateSpace(dynamics, sensor, prior=sl.Gaussian(at, 0.01), params=params)


def value_and_slope(model, at):
    return Adapter(model).hx(at)[0], model.linearize(at).H[0]


INSIDE, OUTSIDE = (0.3, 0.9), (-2.5, 1.2)
FUNCTIONS = {
    **dict.fromkeys(["sec", "csc", "cot", "sech", "csch", "coth", "acot", "acsch"], (-2.5, 0.3)),
    **dict.fromkeys(["asec", "acsc", "acoth"], OUTSIDE),
    **dict.fromkeys(["asech", "log10"], INSIDE),
    **dict.fromkeys(["expm1", "log1p", "sinc"], (1e-12, 0.7)),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_an_elementary_function_is_right_and_can_be_saved(name, tmp_path):
    function = getattr(sympy, name, None) or getattr(cfunctions, name)
    sl.save(model_of(function(x)), tmp_path / "model")
    model, exact = sl.load(tmp_path / "model"), getattr(mpmath, name)
    for at in FUNCTIONS[name]:
        value, slope = value_and_slope(model, [at, 0])
        assert value == pytest.approx(float(exact(at)), rel=1e-14, abs=0)
        assert slope[0] == pytest.approx(float(mpmath.diff(exact, at)), rel=1e-12)


@pytest.mark.parametrize(
    ("expression", "at", "value", "slope"),
    [
        (sqrt(Max(x, 0)) + y, (-0.1, 1), 1, (0, 1)),
        (sqrt(1 - Min(x, 1)), (2, 0), 0, (0, 0)),
        (sqrt(Piecewise((x, x > 0), (0, True))), (-1, 0), 0, (0, 0)),
        (x**n + 3 * x, (0, 0), 0, (3, 0)),
        (x**n / (1 + x**n), (0, 0), 0, (0, 0)),
        (x**y, (0, 2), 0, (0, 0)),
        (x * Abs(x), (0, 0), 0, (0, 0)),
        (x * sqrt(Abs(x)), (0, 0), 0, (0, 0)),
        (sympy.sign(x) * Abs(x) ** n, (0, 0), 0, (0, 0)),
        (y - x * sqrt(x**2 + y**2), (0, 0), 0, (0, 1)),
        (x * cfunctions.hypot(x, y), (0, 0), 0, (0, 0)),
        (sympy.cos(sqrt(x)), (0, 0), 1, (-0.5, 0)),
        (1 / (1 + exp(-1000 * x)) + sympy.sin(x), (-1, 0), -np.sin(1), (np.cos(1), 0)),
        (exp(x) / (1 + exp(x)), (800, 0), 1, (0, 0)),
        (log(1 + exp(50 * x)) / 50, (20, 0), 20, (1, 0)),
        (log(exp(x) + exp(y)), (-900, -900), np.log(2) - 900, (0.5, 0.5)),
        (log(sympy.cosh(x)), (-1000, 0), 1000 - np.log(2), (-1, 0)),
        (exp(-exp(-x)), (-800, 0), 0, (0, 0)),
        (sympy.coth(x) + sympy.csch(x), (900, 0), 1, (0, 0)),
        (sympy.sinc(x), (0, 0), 1, (0, 0)),
        (Mod(x, y), (-7, 3), 2, (1, 3)),
    ],
    ids=str,
)
def test_a_smooth_function_has_its_slope(expression, at, value, slope):
    found = value_and_slope(model_of(expression, n=2.5), at)
    np.testing.assert_allclose(found[0], value, rtol=1e-14)
    np.testing.assert_allclose(found[1], slope, rtol=1e-14)


@pytest.mark.parametrize(
    "expression", [sqrt(x), sqrt(Max(x, 0)), sqrt(Abs(x)), x**n, sqrt(x**2 + y**2)], ids=str
)
def test_a_slope_that_does_not_exist_is_refused(expression):
    with pytest.raises(ValueError, match=r"slope .* NaN or infinite"):
        sl.EKF(model_of(expression, n=0.9)).filter([1.0])


def test_a_tank_drains_and_stays_empty():
    tank = sl.StateSpace(
        sl.Continuous({x: -sqrt(Max(x, 0))}, Qc=0, max_step=0.01),
        sl.Sensor([[1]], R=1),
        prior=sl.Gaussian(-0.1, 0.01),
    )
    result = sl.EKF(tank).filter([np.nan, np.nan], time=[0, 0.05])
    np.testing.assert_allclose([result.mean[-1, 0], result.std[-1, 0]], [-0.1, 0.1])


def test_mod_and_floor_agree_with_python():
    remainder, fixed = Adapter(model_of(Mod(x, y))), Adapter(model_of(Mod(x, 49)))
    quotient, whole = Adapter(model_of(sympy.floor(x / y))), Adapter(model_of(sympy.floor(x / 49)))
    for a in (0.0, 49.0, -49.0, 98.0, 5.5, -5.5, 1e17):
        assert fixed.hx([a, 0])[0] == a % 49
        assert whole.hx([a, 0])[0] == np.floor(a / 49)
        for b in (49.0, -49.0, 0.1, -3.0):
            assert remainder.hx([a, b])[0] == a % b
            assert quotient.hx([a, b])[0] == np.floor(a / b)


def test_a_users_own_function_is_not_taken_for_one_of_the_same_name():
    with pytest.raises(ValueError, match="cannot compile"):
        sl.EKF(model_of(sympy.Function("sinc")(x))).filter([1.0])
