"""What is given to a model or a Gaussian is read by name, kept apart, and never dropped."""

import pickle

import numpy as np
import pandas as pd
import pytest
import sympy

import statlin as sl

STATES, INPUTS, OUTPUTS = ["a", "b", "c"], ["push", "pull"], ["near", "far"]
RNG = np.random.default_rng(0)
F, B, H, L = (RNG.normal(size=shape) / 2 for shape in [(3, 3), (3, 2), (2, 3), (3, 3)])
MEAN, P, Q, R = np.array([1.0, 2, 3]), L @ L.T, np.diag([0.1, 0.2, 0.3]), [[1, 0.3], [0.3, 2]]
Y, U = RNG.normal(size=(2, 5, 2))


def frame(values, rows, columns):
    """With each axis in another order."""
    return pd.DataFrame(values, rows, columns).loc[rows[::-1], columns[1:] + columns[:1]]


def series(values, names=STATES):
    return pd.Series(values, names)[names[::-1]]


def model(F=F, B=B, Q=Q, H=H, R=R, mean=MEAN, P=P, states=STATES):
    return sl.StateSpace(
        sl.Discrete(F, B=B, Q=Q),
        sl.Sensor(H, R=R, outputs=OUTPUTS),
        prior=sl.Gaussian(mean, P),
        states=states,
        inputs=INPUTS,
    )


def means(model):
    return sl.KF(model).filter(Y, u=U).mean


@pytest.mark.parametrize(
    "labelled",
    [
        {"F": frame(F, STATES, STATES)},
        {"F": [frame(F, STATES, STATES), pd.DataFrame(F, STATES, STATES)] * 3},
        {"B": frame(B, STATES, INPUTS)},
        {"Q": frame(Q, STATES, STATES)},
        {"Q": series(np.diag(Q))},
        {"Q": {"c": 0.3, "a": 0.1, "b": 0.2}},
        {"H": frame(H, OUTPUTS, STATES)},
        {"R": frame(R, OUTPUTS, OUTPUTS)},
        {"R": pd.DataFrame(np.flip(R), columns=OUTPUTS[::-1])},
        {"mean": series(MEAN), "P": frame(P, STATES, STATES)},
    ],
    ids=lambda labelled: "+".join(labelled),
)
def test_labelled_matrices_are_read_by_name(labelled):
    np.testing.assert_allclose(means(model(**labelled)), means(model()), rtol=1e-12)


def test_labels_match_each_other_when_the_states_have_no_names():
    unnamed = model(
        F=pd.DataFrame(F, STATES, STATES),
        H=frame(H, OUTPUTS, STATES),
        mean=series(MEAN),
        P=frame(P, STATES, STATES),
        states=None,
    )
    np.testing.assert_allclose(means(unnamed), means(model()), rtol=1e-12)
    assert unnamed.replace(prior=sl.Gaussian(series([4, 5, 6]), 1)).prior.mean.tolist() == [4, 5, 6]


@pytest.mark.parametrize(
    "labelled",
    [
        {"mean": series(MEAN, ["a", "b", "z"])},
        {"mean": series(MEAN), "P": series([1, 1, 1], ["p", "q", "r"])},
        {"Q": pd.Series([1, 1, 1], ["a", "a", "b"])},
        {"H": frame(H, ["near", "wide"], STATES)},
        {"B": frame(B, STATES, ["push", "tug"])},
    ],
)
def test_wrong_labels_are_refused(labelled):
    with pytest.raises(ValueError, match=r"must have the names|used twice"):
        model(**labelled)


def test_a_belief_keeps_its_names():
    factored = sl.Gaussian.from_factor(series(MEAN), frame(L, STATES, ["p", "q", "r"]))
    prior = model().replace(prior=pickle.loads(pickle.dumps(factored))).prior
    np.testing.assert_allclose(prior.mean, MEAN)
    np.testing.assert_allclose(prior.cov, P)
    diffuse = sl.Gaussian(series(MEAN), series([np.inf, 4, 9]))
    assert model().replace(prior=diffuse).prior.std.tolist() == [np.inf, 2, 3]


def test_a_point_to_linearize_about_is_read_by_name():
    x, v = sympy.symbols("x v")
    dynamics = sl.Discrete({x: x * v**2, v: v}, Q=1)
    plant = sl.StateSpace(dynamics, sl.Sensor([1, 0], R=1), prior=sl.Gaussian([0, 0], 1))
    point = pd.Series({"v": 3.0, "x": 2.0})
    for at in (point, sl.Gaussian(point, 1)):
        assert plant.linearize(at).H[0].tolist() == [9, 12]


def test_ready_models_read_by_name():
    walk = sl.random_walk(["x", "y"], Qc=pd.Series({"y": 2, "x": 1}), R={"y": 4, "x": 3})
    assert np.diag(walk.dynamics.Qc).tolist() == [1, 2]
    assert walk.sensors.R.tolist() == [3, 4]
    Qc = pd.Series({"season": 3, "level": 1, "slope": 2})
    assert sl.seasonal_trend("y", period=7, Qc=Qc, R=1).dynamics.Qc.tolist() == [1, 2, 3, 3]
    sensor = sl.range_bearing(["x", "y"], target={"y": 4, "x": 3}, R=1)
    assert float(sensor.h["range"].subs({"x": 0, "y": 4})) == 3
    with pytest.raises(TypeError, match="needs an order"):
        sl.range_bearing({"x", "y"}, R=1)


@pytest.mark.parametrize(
    "changes",
    [
        {"inputs": {"push": 4.0, "pull": 1}},
        {"states": dict.fromkeys(STATES, 1)},
        {"angles": {"a": 0}},
    ],
)
def test_the_values_of_a_dict_of_names_are_not_dropped_silently(changes):
    with pytest.warns(RuntimeWarning, match="are ignored"):
        model().replace(**changes)


def test_parameters_that_have_no_effect_are_pointed_out():
    def plant(f):
        parts = sl.Discrete(f, Q=1), sl.Sensor(1, R=1)
        return sl.StateSpace(*parts, prior=sl.Gaussian(0, 1), params={"k": 0.5})

    with pytest.warns(RuntimeWarning, match=r"its own default for \['k'\]"):
        plant(lambda x, k=1.0: k * x)
    x, k = sympy.symbols("x k")
    with pytest.warns(RuntimeWarning, match=r"reads the new params \['K'\]"):
        plant({x: k * x}).replace(params={"K": 0.9})


def test_a_model_shares_nothing_with_its_caller():
    given = {"F": F.copy(), "Q": Q.copy(), "mean": series(MEAN), "P": frame(P, STATES, STATES)}
    made = model(**given)
    for array in given.values():
        array *= 0
    np.testing.assert_allclose(means(made), means(model()), rtol=1e-12)
    noise = [[sympy.Symbol("dt")]]
    dynamics = sl.Discrete(1, Q=noise)
    noise[0][0] = 0
    assert dynamics.Q[0][0] == sympy.Symbol("dt")


def test_an_xarray_matrix_is_read_by_name():
    xarray = pytest.importorskip("xarray")
    labelled = model(B=xarray.DataArray(frame(B, STATES, INPUTS)))
    np.testing.assert_allclose(means(labelled), means(model()), rtol=1e-12)
