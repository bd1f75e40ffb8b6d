"""Released files open, and models and beliefs come back as they were saved."""

import json

import numpy as np
import pytest
import sympy
from hypothesis import given, settings
from hypothesis import strategies as st
from saving import (
    MAKE,
    MODELS,
    X,
    Y,
    a,
    drag,
    dt,
    joint,
    load_sample,
    pendulum,
    reloader,
    same,
    t,
    w,
)
from support import ROOT, OwnRule, close

import statlin as sl
from statlin.files import objects

SAVED = ROOT / "tests" / "saved"


@pytest.fixture(scope="module")
def again(tmp_path_factory):
    return reloader(tmp_path_factory.mktemp("files") / "thing.npz")


@pytest.mark.parametrize("path", sorted(SAVED.glob("[0-9]*/*.npz")), ids=lambda path: path.stem)
def test_a_released_file_opens_and_carries_on(path):
    thing = load_sample(path)
    assert type(thing).__name__ == path.stem.partition("-")[0]
    expected = json.loads((path.parent / "expected.json").read_text())[path.stem]
    for found, value in zip(MAKE["what_it_does"](thing), expected, strict=True):
        close(np.asarray(found, dtype=float), value, 1e-7)


@pytest.mark.parametrize(
    ("name", "rows_seen"),
    [("by-0.1/mid-start-sqrt", 2), ("by-0.1/mid-start-dense", 2), ("0.2/GaussianFilter-ledger", 6)],
)
def test_a_stream_saved_in_an_ill_conditioned_start_ends_at_least_squares(name, rows_seen):
    """Release 0.1 kept no ledger, so its files start one afresh."""
    kf = sl.load(SAVED / f"{name}.npz")
    y = MAKE["Y"]
    for k in range(rows_seen, len(y)):
        kf.update(y[k], t=0.5 * k)
    H = sympy.Matrix(len(y), 4, lambda k, power: (30 + sympy.Rational(k, 4)) ** power)
    cov = (H.T * H).inv()
    mean = cov * H.T * sympy.Matrix([sympy.Rational(value) for value in y])
    np.testing.assert_allclose(kf.state.mean, np.array(mean, float).ravel(), rtol=1e-6)
    np.testing.assert_allclose(kf.state.cov, np.array(cov, float), rtol=1e-6)


def test_every_kind_is_in_some_released_file():
    found = set()
    for path in SAVED.glob("[0-9]*/*.npz"):
        with np.load(path) as arrays:
            found |= {item["kind"] for item in json.loads(arrays["header"].item())["objects"]}
    assert found == set(objects.KINDS)


@pytest.mark.parametrize("name", MODELS)
def test_a_model_filters_as_it_did(name, again):
    model = MODELS[name]()
    loaded = again(model)
    for names in ("states", "inputs", "outputs", "angles", "params"):
        assert getattr(loaded, names) == getattr(model, names)
    y, u = X[:6, : len(model.outputs)], Y[:6] if model.inputs else None
    runs = [sl.DualFilter(each).filter(y, u=u) for each in (model, loaded, loaded.replace())]
    for run in runs[1:]:
        same(run.final, runs[0].final)
        assert run.loglik == runs[0].loglik


def test_a_loaded_joint_model_reads_a_loaded_belief(again):
    model = joint()
    final = sl.EKF(model).filter(Y, u=X[:, 0]).final
    same(
        again(model).posterior(again(final))[drag].predict(X),
        model.posterior(final)[drag].predict(X),
    )


def test_a_noise_matrix_changed_later_does_not_change_the_file(again):
    Q = sympy.diag(dt, dt)
    model = pendulum(dynamics=sl.Discrete({a: a, w: w}, Q=Q))
    Q[0, 0] = 100 * dt
    assert again(model).dynamics.Q[0, 0] == dt


LEAVES = st.one_of(
    st.sampled_from([a, w, sympy.Symbol("push", positive=True), sympy.pi, sympy.Float("0.1", 30)]),
    st.fractions(-3, 3, max_denominator=5).map(sympy.Rational),
    st.floats(-9, 9).map(sympy.Float),
)
UNARY = [sympy.sin, sympy.tanh, sympy.erf, sympy.Abs, sympy.sign, sympy.Heaviside, sympy.sinc]
UNARY += [lambda x: sympy.sqrt(1 + x**2), lambda x: sympy.exp(-(x**2) / 99), sympy.floor]
BINARY = [sympy.Add, sympy.Mul, sympy.Max, lambda x, y: sympy.atan2(x, 1 + y**2)]
BINARY += [lambda x, y: sympy.Piecewise((x, (a > 0) & (w <= 1) | (a < -2)), (y, True))]
BINARY += [lambda x, y: sympy.Mod(x, 2) - y]
EXPRESSIONS = st.recursive(
    LEAVES,
    lambda inner: (
        st.builds(lambda f, x: f(x), st.sampled_from(UNARY), inner)
        | st.builds(lambda f, x, y: f(x, y), st.sampled_from(BINARY), inner, inner)
    ),
    max_leaves=5,
)


@settings(max_examples=15)
@given(EXPRESSIONS)
def test_an_expression_comes_back_equal(again, expression):
    model = pendulum(sensors=sl.Sensor({"y": expression}, R=1))
    assert again(model).sensors.h == {"y": expression}


@pytest.mark.parametrize(
    "expression",
    [
        sympy.Mod(a + dt * (w + dt * w**2 / 2) + sympy.pi, 2 * sympy.pi),
        2 ** (-t / 31557600),
        sympy.exp(-sympy.log(2) * t / 5730),
        (1 - a / 44330) ** sympy.Rational(5255, 1000),
        sympy.exp(-5000 / a + 2 * sympy.log(a / 300)),
        10**30 * a + 1e-320 * w + 1e308,
        sympy.sqrt(2) * sympy.cbrt(3) * sympy.gamma(a) / sympy.log(10),
        sympy.Min(a, sympy.oo, w) + sympy.Piecewise((a, sympy.Ne(a, w))),
    ],
    ids=str,
)
def test_the_limits_leave_room_for_real_formulas(again, expression):
    assert again(pendulum(sensors=sl.Sensor({"y": expression}, R=1))).sensors.h["y"] == expression


def test_a_symbols_name_is_only_a_name(again, tmp_path):
    name = f"__import__('pathlib').Path({str(tmp_path / 'ran')!r}).touch()"
    x = sympy.Symbol(name)
    model = sl.StateSpace(
        sl.Discrete({x: x / 2}, Q=1), sl.Sensor([x], R=1), prior=sl.Gaussian(4, 0)
    )
    assert sl.EKF(again(model)).predict().mean == [2]
    assert again(model).states == (name,)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    "belief",
    [
        sl.Gaussian([1, 2], [np.inf, 3]),
        sl.Gaussian(X, [[2, 1], [1, 2]]),
        sl.Gaussian(X[:2], [np.eye(2), 3 * np.eye(2)]),
        sl.Gaussian.from_factor([1, 2], [[1e-9, 0], [1e9, 1]]),
    ],
)
def test_a_gaussian_comes_back(again, belief):
    same(again(belief), belief)


def test_what_a_file_cannot_hold_is_refused_by_name(tmp_path):
    class Mine(sl.KF):
        pass

    model = MODELS["velocity"]()
    for thing, message in [
        ({"a": 1}, "cannot save a dict; save takes .*Result"),
        (sl.Taylor(), "cannot save a Taylor"),
        (Mine(model), "cannot save a Mine"),
        (sl.GaussianFilter(model, rule=OwnRule()), r"GaussianFilter\.rule.*OwnRule"),
        (pendulum(sensors=sl.Sensor({"y": sympy.besselj(0, a)}, R=1)), "besselj"),
        (pendulum(sensors=sl.Sensor({"y": sympy.Function("sin")(a)}, R=1)), "with sin in it"),
    ]:
        with pytest.raises(TypeError, match=message):
            sl.save(thing, tmp_path / "thing.npz")
    with pytest.raises(ValueError, match=r"cannot save this StateSpace.*over the limit"):
        sl.save(pendulum(sensors=sl.Sensor({"y": a**5000}, R=1)), tmp_path / "thing.npz")
    with pytest.raises(TypeError, match="path must be"):
        sl.save(tmp_path / "thing.npz", model)
    assert not list(tmp_path.iterdir())
