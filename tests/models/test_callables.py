"""What a callable is given, and what becomes of its answer."""

import numpy as np
import pandas as pd
import pytest

import statlin as sl

RNG = np.random.default_rng(0)
Y = np.ones((3, 2))


def model_with(f=np.eye(2), h=np.eye(2), Q=1.0, R=1.0, jacobian=None, **more):  # noqa: B008
    sensor = sl.Sensor(h, R=R, outputs=["p", "q"], jacobian=jacobian)
    prior = sl.Gaussian([1, 2], 1)
    return sl.StateSpace(sl.Discrete(f, Q=Q), sensor, prior=prior, states=["a", "b"], **more)


def jitter(x):
    return x + 0.01 * RNG.normal(size=2)


def random_variance(x):
    return RNG.uniform(1, 2)


@pytest.mark.parametrize("make", [sl.EKF, sl.UKF])
@pytest.mark.parametrize(
    ("name", "function"),
    [("f", jitter), ("h", jitter), ("Q", random_variance), ("R", random_variance)],
)
def test_a_random_callable_warns(make, name, function):
    with pytest.warns(RuntimeWarning, match=f"^{name} gave two different answers"):
        make(model_with(**{name: function})).filter(Y)


def test_a_callable_that_turns_random_later_warns():
    model = model_with(h=lambda x, t: jitter(x) if t > 5 else x)
    with pytest.warns(RuntimeWarning, match="random"):
        sl.EKF(model).filter(np.ones((30, 2)))


def test_a_simulation_may_draw_its_own_noise():
    states, _ = model_with(f=jitter, Q=0).simulate(np.arange(300), seed=0)
    assert np.diff(states, axis=0).std() == pytest.approx(0.01, rel=0.15)


def test_samples_may_draw_their_own_step_but_not_their_measurement():
    result = sl.EnKF(model_with(f=jitter), members=200, seed=0).filter(Y)
    np.testing.assert_allclose(result.mean, sl.KF(model_with()).filter(Y).mean, atol=0.4)
    with pytest.warns(RuntimeWarning, match="random"):
        sl.EnKF(model_with(h=jitter), members=200, seed=0).filter(Y)


@pytest.mark.parametrize("name", ["f", "h", "Q", "R"])
@pytest.mark.parametrize(
    "answer",
    [
        np.ma.masked_array([1.0, 1.0], [0, 1]),
        [1.0, np.ma.masked],
        pd.Series([1, None], dtype="Int64"),
        np.array([1, 1 + 1j]),
        [1.0, np.complex128(1j)],
    ],
    ids=["masked", "masked item", "missing", "complex", "complex item"],
)
def test_an_answer_that_is_not_all_real_numbers_is_refused(name, answer):
    with pytest.raises((ValueError, TypeError), match=r"NaN|real numbers|finite"):
        sl.EKF(model_with(**{name: lambda x: answer})).filter(Y)


def test_labelled_answers_are_read_by_name():
    labelled = model_with(
        f=lambda x: pd.Series({"b": 0.5 * x[1], "a": x[0]}),
        h=lambda x: pd.Series({"q": x[1], "p": 2 * x[0] + x[1]}),
        jacobian=lambda x: pd.DataFrame([[1, 0], [1, 2]], index=["q", "p"], columns=["b", "a"]),
        Q=lambda x: pd.Series({"b": 2, "a": 1}),
        R=lambda x: pd.DataFrame([[4, 1], [1, 3]], index=["q", "p"], columns=["q", "p"]),
    )
    plain = model_with(np.diag([1, 0.5]), [[2, 1], [0, 1]], Q=[1, 2], R=[[3, 1], [1, 4]])
    np.testing.assert_allclose(sl.EKF(labelled).filter(Y).mean, sl.KF(plain).filter(Y).mean)
    with pytest.raises(ValueError, match="must have the names"):
        sl.EKF(model_with(h=lambda x: pd.Series({"q": x[0], "r": x[1]}))).filter(Y)


def test_a_callable_may_keep_or_overwrite_its_arguments():
    kept = []

    def careless(x, u, p):
        answer = x**2 + u * p["gain"]
        for array in (x, u):
            array[:] = -1
            kept.append(array)
        p["gain"] = 0
        return answer

    def careful(x, u, p):
        return x**2 + u * p["gain"]

    found, expected = (
        sl.EKF(model_with(f, f, f, f, inputs=["u"], params={"gain": 2})).filter(Y, u=[1, 2, 3])
        for f in (careless, careful)
    )
    np.testing.assert_array_equal(found.mean, expected.mean)
    assert (np.concatenate(kept) == -1).all()
