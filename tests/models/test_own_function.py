"""A way to write a function that no other file knows of: a polynomial in the first state."""

import numpy as np
import pytest
import sympy

import statlin as sl
from statlin.backend import Vector, stage
from statlin.files.kinds.models import register_function
from statlin.files.objects import KINDS
from statlin.kernels import maps
from statlin.models.functions import FunctionSpec

COEFFICIENTS = [-0.1, 0.8, 0.2]  # of x², x and 1
Y = [0.5, 0.7, np.nan, 0.6, 0.9]


class PolynomialMap(maps.Map):
    coefficients: Vector


@stage
def horner(f: PolynomialMap) -> int:
    value = 0.0
    slope = 0.0
    for k in range(len(f.coefficients)):
        slope = slope * f.x[0] + value
        value = value * f.x[0] + f.coefficients[k]
    f.value[0] = value
    f.slope[0, 0] = slope
    return 0


class Polynomial(FunctionSpec):
    size = 1

    def __init__(self, coefficients):
        self.coefficients = np.array(coefficients, dtype=float)

    def build(self, name, names, size, scope):
        return PolynomialMap(
            evaluate=horner.address,
            expand=horner.address,
            given=scope.given,
            coefficients=self.coefficients,
            **maps.buffers(len(names.variables), size),
        )

    def saved_fields(self):
        return {"coefficients": self.coefficients}


def model_of(function, is_continuous=False):
    dynamics = sl.Continuous(function, Qc=0.01) if is_continuous else sl.Discrete(function, Q=0.01)
    sensor = sl.Sensor(function, R=0.1)
    return sl.StateSpace(dynamics, sensor, prior=sl.Gaussian([0.4], 0.2), states=["x"])


@pytest.mark.parametrize("is_continuous", [False, True])
@pytest.mark.parametrize(
    "make",
    [sl.EKF, sl.UKF, lambda model: sl.EnKF(model, members=20, seed=0)],
    ids=["EKF", "UKF", "EnKF"],
)
def test_it_filters_as_the_same_formula_does(make, is_continuous):
    x = sympy.Symbol("x")
    formula = [sympy.Poly(COEFFICIENTS, x).as_expr()]
    found = make(model_of(Polynomial(COEFFICIENTS), is_continuous)).filter(Y)
    expected = make(model_of(formula, is_continuous)).filter(Y)
    np.testing.assert_allclose(found.mean, expected.mean, rtol=1e-7)
    np.testing.assert_allclose(found.std, expected.std, rtol=1e-7)


def test_it_is_shown_by_its_name():
    assert "next x = Polynomial(x)" in str(model_of(Polynomial(COEFFICIENTS)))


def test_one_call_lets_files_hold_it(tmp_path, monkeypatch):
    model = model_of(Polynomial(COEFFICIENTS))
    path = tmp_path / "model.statlin"
    with pytest.raises(TypeError, match="Polynomial"):
        sl.save(model, path)
    monkeypatch.setitem(KINDS, "Polynomial", None)  # so that it is forgotten afterwards
    register_function("Polynomial", Polynomial)
    sl.save(model, path)
    loaded = sl.load(path)
    np.testing.assert_array_equal(sl.EKF(loaded).filter(Y).mean, sl.EKF(model).filter(Y).mean)
