"""What `learn` found comes back from a file, a pickle or a copy as it was."""

import copy
import json
import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from saving import MAKE, X, Y, drag, joint, reloader, same
from support import ROOT

import statlin as sl
from statlin.support.facade import inside

SAVED = ROOT / "tests" / "saved"
LEVELS = np.linspace(0, 2, 21)
PUMP = np.ones(30)
JUMP = np.repeat([1.0, 1.5], 15)


def gauge_noise(x):
    return 1e-3


def tank():
    """With a callable that pickle can name."""
    model = MAKE["tank"]()
    return model.replace(sensors=sl.Sensor(model.sensors.h, R=gauge_noise))


@pytest.fixture(scope="module")
def fit():
    return MAKE["learned"](tank())


@pytest.fixture
def again(tmp_path):
    return reloader(tmp_path / "thing.npz")


def same_runs(make_filter, first, second):
    runs = [make_filter(model).filter(JUMP, u=PUMP) for model in (first, second)]
    same(runs[0], runs[1])
    same(runs[0].final, runs[1].final)


def same_fit(first, second):
    assert inside(first).findings == inside(second).findings
    assert str(first) == str(second)
    same(first["gain"], second["gain"])
    same(first["leak"].predict(LEVELS), second["leak"].predict(LEVELS))
    same(first.result, second.result)
    same_runs(sl.EKF, first.model, second.model)
    same_runs(lambda model: sl.DualFilter(model, adapt="weights"), first.joint, second.joint)


pytestmark = pytest.mark.filterwarnings("ignore:.*outside")


def test_a_fit_loads_with_the_users_own_model_or_the_fitted_one(fit, again):
    assert fit.model.sensors.R(np.ones(1)) < 0.5 * gauge_noise(1)
    for model in (MAKE["tank"](), fit.model):
        same_fit(again(fit, model=model), fit)


def test_a_fit_refuses_another_noise_or_none(fit, again):
    other = tank().replace(sensors=sl.Sensor(tank().sensors.h, R=lambda x: 2e-3))
    with pytest.raises(ValueError, match="not the one that was saved: at x"):
        again(fit, model=other)
    with pytest.raises(ValueError, match="has Python callables"):
        again(fit)


def test_a_fit_pickles_and_copies(fit):
    assert list(fit) == ["gain", "leak"]
    for twin in (pickle.loads(pickle.dumps(fit)), copy.deepcopy(fit), copy.copy(fit)):
        same_fit(twin, fit)


def test_a_loaded_fit_pickles(fit, again):
    same_fit(pickle.loads(pickle.dumps(again(fit, model=tank()))), fit)


def test_a_loaded_joint_model_reopens_as_widely(fit, again):
    loaded = again(fit.joint, model=tank())
    assert_array_equal(inside(loaded).system.reopening, inside(fit.joint).system.reopening)


def test_a_filter_on_a_fitted_model_resumes_with_the_loaded_model(fit, again):
    kf = sl.EKF(fit.model)
    kf.update(1.0, u=1.0)
    resumed = again(kf, model=again(fit.model, model=tank()))
    for each in (kf, resumed):
        each.update(1.01, t=1, u=1.0)
    same(resumed.state, kf.state)


def test_a_noise_that_was_fitted_twice_keeps_both_factors(again):
    y = 1 + np.random.default_rng(0).normal(0, 0.01, 30)
    once = sl.learn(tank(), {"gain": sl.Gaussian(0.1, 1e-4)}, y, u=PUMP).model
    twice = sl.learn(once, {"leak": sl.Gaussian(0.1, 1e-4)}, 3 * y - 2, u=PUMP).model
    same_runs(sl.EKF, again(twice, model=tank()), twice)


def test_a_function_belief_needs_no_model(fit, again):
    loaded = again(fit["leak"])
    same(loaded.predict(LEVELS), fit["leak"].predict(LEVELS))
    assert_array_equal(loaded.has_data(LEVELS), fit["leak"].has_data(LEVELS))


@pytest.mark.parametrize("kind", [sl.EKF, sl.DualFilter])
def test_the_belief_about_an_unknown_function_comes_back(kind, again):
    model = joint()
    belief = model.posterior(kind(model).filter(Y, u=X[:, 0]).final)[drag]
    same(again(belief).predict(X), belief.predict(X))


def load_changed(folder, name, field, change):
    """A sample, with each field of this name changed."""
    with np.load(SAVED / "0.2" / f"{name}.npz") as file:
        arrays = dict(file)

    def visit(fields):
        if field in fields and isinstance(fields[field], dict) and "$array" in fields[field]:
            key = fields[field]["$array"]
            arrays[key] = change(arrays[key])
        elif fields.get(field) is not None:
            fields[field] = change(fields[field])
        return fields

    header = json.dumps(json.loads(arrays.pop("header").item(), object_hook=visit))
    np.savez(folder / "changed.npz", header=header, **arrays)
    return sl.load(folder / "changed.npz", model=tank() if name == "Learned" else None)


@pytest.mark.parametrize(
    ("name", "field", "change", "message"),
    [
        ("FunctionBelief", "A", lambda A: A[1:], "A must have shape"),
        ("FunctionBelief", "centre", lambda centre: centre * np.nan, "centre must be finite"),
        ("FunctionBelief", "reach", lambda reach: 0 * reach, "reach must be positive"),
        ("FunctionBelief", "unseen", lambda unseen: -1 - unseen, "unseen"),
        ("FunctionBelief", "landmarks", lambda rows: rows[:0], "number of landmarks"),
        ("FunctionBelief", "landmarks", lambda rows: rows[:, [0, 0]], "landmarks must have shape"),
        ("FunctionBelief", "radius", lambda radius: -radius, "radius"),
        ("FunctionBelief", "outputs", lambda _: [1], "outputs must choose"),
        ("FunctionBelief", "nominal", lambda values: values[:0], "nominal must have shape"),
        ("FunctionBelief", "fixed_layer", lambda layer: layer | {"B": 1}, "unknown field 'B'"),
        ("Learned", "first_variances", lambda values: values[1:], "first_variances must have"),
        ("Learned", "first_variances", lambda values: -values, "first_variances must be"),
        ("Learned", "best_gain", lambda _: "much", "best_gain"),
        ("Learned", "rows", lambda _: -1, "rows"),
        ("Learned", "shares", lambda _: [["leak", 1, 0.5]], "each name in shares"),
    ],
)
def test_a_damaged_field_is_refused_by_name(tmp_path, name, field, change, message):
    with pytest.raises(ValueError, match=f"cannot load .*{message}"):
        load_changed(tmp_path, name, field, change)
