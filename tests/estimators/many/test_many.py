"""Many series in one call: each must come out as it does alone, and as direct conditioning says."""

import dataclasses
import pickle

import numpy as np
import pandas as pd
import pytest
import sympy
from support import Problem, close, condition, swing

import statlin as sl
from statlin.estimators.many import threads
from statlin.estimators.many.many_result import series_of
from statlin.kernels.runs.followers import TILE

TRACKER = sl.constant_velocity(["x", "y"], Qc=0.5, R=4.0)
x, v, a, t = sympy.symbols("x v a t")
both = pytest.mark.parametrize("method", ["filter", "smooth"])


def noise(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape)


def same(result, alone, where=()):
    for name in ("t", "mean", "cov", "std", "nis"):
        close(getattr(result, name)[where], getattr(alone, name), 1e-11)


def check_stacked(run, y, time=None, u=None):
    result = run(y, time=time, u=u)
    for k in range(len(y)):
        own = {"time": time[k] if np.ndim(time) == 2 else time, "u": u[k] if np.ndim(u) == 3 else u}
        alone = run(y[k], **own)
        same(result, alone, k)
        close(result.loglik[k], alone.loglik, 1e-11)
        close(result.final.mean[k], alone.final.mean, 1e-11)
        close(result.final.cov[k], alone.final.cov, 1e-11)
    return result


def is_shared(result):
    return result.cov.strides[0] == 0 and not result.cov.flags.writeable


def fleet(lengths=(9, 4, 1, 9), is_even=False):
    """Interleaved rows, on an index that is neither sorted nor unique."""
    rng = np.random.default_rng(1)
    ids = rng.permutation(np.repeat([f"car {k}" for k in range(len(lengths))], lengths))
    frame = pd.DataFrame({"id": ids, "x": noise(len(ids)), "y": noise(len(ids), seed=1)})
    gaps = pd.Series(np.ones(len(ids)) if is_even else rng.uniform(0.5, 2, len(ids)))
    frame["t"] = gaps.groupby(ids).cumsum() + 100 * pd.factorize(ids)[0]
    return frame.set_axis(rng.integers(5, size=len(ids)))


def check_grouped(run, frame, **options):
    result = run(frame, by="id", **options)
    assert list(result.ids) == list(frame["id"].unique())
    for name, loglik in zip(result.ids, result.logliks, strict=True):
        rows = (frame["id"] == name).to_numpy()
        alone = run(frame[rows], **options)
        same(result, alone, rows)
        same(result[name], alone)
        close(loglik, alone.loglik, 1e-11)
        pd.testing.assert_frame_equal(result.to_frame()[rows], alone.to_frame())
    assert result.loglik == pytest.approx(sum(result.logliks))
    return result


@pytest.mark.parametrize("gaps", ["shared", "own", "one differs"])
def test_each_series_matches_direct_conditioning(form, gaps):
    p = Problem.random(0)
    y, u = p.y + noise(7, 8, 2), noise(7, 8, 2, seed=1)
    for k in {"shared": [], "own": range(7), "one differs": [0]}[gaps]:
        y[k, k, 1] = np.nan
    f = sl.KF(p.model(), form=form)
    for kind, result in {"filtered": f.filter(y, u=u), "smoothed": f.smooth(y, u=u)}.items():
        assert isinstance(result, sl.Result)
        assert is_shared(result) == (gaps == "shared")
        for k in range(7):
            exact = dataclasses.replace(p, y=y[k], u=u[k]).exact()
            close(result.mean[k], getattr(exact, kind)[0])
            close(result.cov[k], getattr(exact, kind)[1])
            close(result.loglik[k], exact.loglik)
            exact.check(result[k], kind)


@both
def test_matrices_that_vary_by_row_count_each_series_rows(method):
    F, R, y = 1 + noise(5, 1, 1) / 4, 1 + noise(5, 1, 1) ** 2, noise(3, 5, 1)
    model = sl.StateSpace(sl.Discrete(F, Q=1), sl.Sensor([[1]], R=R), prior=sl.Gaussian([2], 1))
    run = getattr(sl.KF(model), method)
    assert is_shared(check_stacked(run, y))
    y[1, 2] = y[2, 3] = np.nan
    exact = condition(F, 1, 1, R, [2], 1, y[2])
    close(check_stacked(run, y).mean[2], getattr(exact, f"{method}ed")[0])


@both
@pytest.mark.parametrize("rows", [1, 7])
def test_a_diffuse_start_is_shared(method, form, rows):
    y = noise(35, 7, 2)  # more series than are walked side by side
    y[:, 0, 1] = y[:, 2] = np.nan
    time = np.array([0, 1, 1.5, 1.5, 4, 5, 9])[:rows]
    assert is_shared(check_stacked(getattr(sl.KF(TRACKER, form=form), method), y[:, :rows], time))


def cart(f=None, h=None, Q=(0.1, 0.2), R=0.5, kind=sl.Discrete, prior=None, **options):
    noise = {"Q" if kind is sl.Discrete else "Qc": Q}
    return sl.StateSpace(
        kind(f or {x: x + v, v: 0.9 * v + a - 2}, **noise, **options),
        h or sl.Sensor({"z": x + 3 * a + 1e3}, R=R),
        prior=prior or sl.Gaussian([1, 2], 3),
        inputs=[a],
    )


TWO = {"p": sl.Sensor({"p": x + v}, R=1), "q": sl.Sensor({"q": v - a, "r": x + t}, R=[1, 2])}
BIASED = sl.Sensor({"z": x + sympy.Symbol("b")}, R=1)
SHARING = {  # and whether that holds with inputs in common, and with each series' own
    "offsets": (cart(), True, True),
    "continuous": (cart({x: v, v: a - x + 1}, kind=sl.Continuous), True, True),
    "steps between rows": (cart({x: x + v + t, v: v + a}, dt=0.5), True, True),
    "two sensors, diffuse": (cart(h=TWO, prior=sl.Gaussian([5, 1], np.inf)), True, True),
    "an unknown constant": (
        sl.augment(cart().replace(params={"b": 0}, sensors=BIASED), {"b": sl.Gaussian(1, 2)}),
        True,
        True,
    ),
    "an input in the slope": (cart({x: x + a * v, v: v}), True, False),
    "an input in the noise": (cart(R=1 + a**2), True, False),
    "a state in the noise": (cart(R=1 + v**2), False, False),
    "an angle": (cart(h=sl.Sensor({"z": x}, R=1, angles=[0])), False, False),
    "an exact sensor": (cart(R=0), False, False),
}


@both
@pytest.mark.parametrize("case", SHARING)
def test_covariances_are_shared_just_where_they_are_the_same(method, case):
    model, *expected = SHARING[case]
    y, run = 3 * noise(3, 6, len(model.outputs)), getattr(sl.KF(model), method)
    y[:, 3, 0] = np.nan
    found = [check_stacked(run, y, np.arange(6.0), u) for u in (noise(6, 1), noise(3, 6, 1))]
    assert [is_shared(result) for result in found] == expected


@both
def test_t0_and_times_by_series(method):
    run, y = (
        getattr(sl.KF(TRACKER.replace(prior=sl.Gaussian([1] * 4, 2)), t0=-2), method),
        noise(3, 5, 2),
    )
    time = np.tile(np.arange(5.0), (3, 1))
    assert is_shared(check_stacked(run, y, time))
    assert not is_shared(check_stacked(run, y, time + np.arange(3)[:, None]))


@both
@pytest.mark.parametrize(
    "f",
    [
        sl.UKF(swing()),
        sl.EKF(swing("callable")),
        sl.EKF(swing(), iterations=3),
        sl.EKF(swing(), outliers=sl.Huber(), adapt=("R",)),
    ],
    ids=["unscented", "callable", "iterated", "robust"],
)
def test_nonlinear_and_adaptive_filters(f, method):
    y, run = np.stack([swing().simulate(8, seed=k)[1] for k in range(3)]), getattr(f, method)
    y[1, 4] += 3
    result, alone = check_stacked(run, y), run(y[1])
    close(result.weights[1], alone.weights)
    close(result.outputs.cov[1], alone.outputs.cov)
    assert result.noise_scales.keys() == alone.noise_scales.keys()
    for name, scales in alone.noise_scales.items():
        close(result.noise_scales[name][1], scales)


@both
def test_final_holds_each_series_weights(method):
    unknown = {"b": sl.UnknownFunction([v], hidden=2, seed=0)}
    model = sl.augment(cart().replace(params={"b": 0}, sensors=BIASED), unknown)
    result = check_stacked(getattr(sl.EKF(model), method), noise(3, 4, 1), u=noise(4, 1))
    assert result.final.mean.shape == (3, len(model.prior.mean))


def test_an_input_may_be_missing_where_its_sensor_is_silent():
    f, y, u = sl.KF(cart({x: x + v, v: v})), noise(4, 5, 1), noise(4, 5, 1, seed=1)
    y[:, 2] = u[:, 2] = np.nan
    assert is_shared(check_stacked(f.filter, y, u=u))
    u[2, 3] = np.nan
    with pytest.raises(ValueError, match=r"series 2: u must be finite.* at row 3"):
        f.filter(y, u=u)


@both
@pytest.mark.parametrize("is_even", [False, True])
def test_interleaved_series_of_unequal_lengths(method, is_even):
    run, frame = getattr(sl.KF(TRACKER), method), fleet((9, 4, 1, 9, 9, 9), is_even)
    result = check_grouped(run, frame, time="t")
    close(result.final.mean[1], result[result.ids[1]].final.mean)
    check_grouped(run, frame.drop(columns="t").sort_values("id", kind="stable"))


def test_dates_count_from_each_series_first():
    frame = fleet().rename(columns={"x": "a", "y": "z"})
    frame["t"] = pd.Timestamp("2024-03-31", tz="Europe/Paris") + pd.to_timedelta(frame["t"], "s")
    run = sl.KF(cart({x: v, v: a - x}, sl.Sensor({"z": x + t}, R=1), kind=sl.Continuous)).filter
    result = check_grouped(run, frame, time="t")
    same(check_grouped(run, frame.set_index("t")), result)
    same(run(frame.set_index(["id", "t"]), by="id"), result)
    same(run(frame.assign(k=1), by=["k", "id"], time=frame["t"], u=frame["a"].to_numpy()), result)


@both
@pytest.mark.parametrize(("gaps", "adapt"), [(False, ()), (True, ()), (False, "R")])
def test_the_number_of_threads_changes_no_bit(method, gaps, adapt, monkeypatch):
    monkeypatch.setattr(threads, "LEAST_WORK", 1)
    y, run = noise(150, 6, 2), getattr(sl.KF(TRACKER, adapt=adapt), method)
    y[(noise(150, 6, 2, seed=1) > 1) & gaps] = np.nan
    one = run(y, n_jobs=1)
    for other in (run(y, n_jobs=3), run(y, n_jobs=-1)):
        for name in ("mean", "cov", "nis", "loglik"):
            np.testing.assert_array_equal(getattr(other, name), getattr(one, name))


@both
def test_series_that_end_on_either_side_of_a_tile(method):
    lengths = (2 * TILE + 3, TILE - 1, TILE, TILE + 1, TILE // 2, TILE // 4, 2 * TILE + 3) * 5
    frame = fleet(lengths if method == "filter" else lengths[::7], is_even=True)
    result = check_grouped(getattr(sl.KF(TRACKER), method), frame, time="t")
    assert len(series_of(result).found.covs) == lengths[0]  # so all of them followed one leader


def test_a_large_fleet_runs_on_code_made_for_its_sizes():
    model, y = sl.random_walk("x", Qc=1, R=2), noise(50, 100, 1)
    f, first = sl.KF(model), sl.KF(model).filter(y[:2])
    for _ in range(41):  # a leader's rows add up too
        again = f.filter(y[:2])
    np.testing.assert_array_equal(again.mean, first.mean)
    y[noise(50, 100, 1, seed=1) > 1] = np.nan
    result = f.filter(y)
    np.testing.assert_array_equal(result.mean[-1], sl.KF(model).filter(y[-1]).mean)


@both
@pytest.mark.parametrize("is_even", [False, True])
@pytest.mark.parametrize(
    ("column", "value", "words"),
    [
        ("z", np.inf, "data must be finite"),
        ("z", 1e200, "diverged|infinity"),
        ("t", -5.0, "time runs backwards at row 2"),
        ("t", np.nan, "time must be finite"),
        ("a", np.nan, "u must be finite"),
    ],
)
def test_a_bad_series_is_named_and_can_be_skipped(method, is_even, column, value, words):
    frame = fleet((5, 5, 5, 5), is_even).rename(columns={"x": "a", "y": "z"})
    run = getattr(sl.KF(cart({x: v, v: a}, kind=sl.Continuous)), method)
    is_bad, sound = (frame["id"] == "car 2").to_numpy(), run(frame, by="id", time="t")
    frame.iloc[np.flatnonzero(is_bad)[2], frame.columns.get_loc(column)] = value
    with pytest.raises(ValueError, match=f"series 'car 2': .*({words})"):
        run(frame, by="id", time="t")
    with pytest.warns(RuntimeWarning, match=r"skipped the series \['car 2'\]"):
        result = run(frame, by="id", time="t", errors="skip")
    assert list(result.failures) == ["car 2"]
    assert result.to_frame()[is_bad].isna().all(axis=None)
    close(result.to_frame()[~is_bad], sound.to_frame()[~is_bad], 1e-11)
    assert result.loglik == pytest.approx(sound.loglik - sound["car 2"].loglik)
    with pytest.raises(ValueError, match=words):
        result["car 2"]


def test_a_word_among_the_numbers_fails_only_its_own_series():
    frame = pd.DataFrame({"id": list("aabb"), "x": [1.0, 3, 4, "ERR"]})
    f = sl.KF(sl.random_walk("x", Qc=0, R=1))
    with pytest.raises(TypeError, match=r"series 'b': .*'ERR' at row 1"):
        f.filter(frame, by="id")
    with pytest.warns(RuntimeWarning, match="skipped"):
        found = f.filter(frame, by="id", errors="skip")
    np.testing.assert_allclose(found.mean[:, 0], [1, 2, np.nan, np.nan])


@pytest.mark.parametrize("kind", [ZeroDivisionError, KeyError, KeyboardInterrupt])
def test_a_callable_that_raises_keeps_its_own_exception(kind):
    def h(x):
        if x[0] > 50:
            raise kind("too far")
        return x

    model = sl.StateSpace(sl.Discrete([[1]], Q=1), sl.Sensor(h, R=1), prior=sl.Gaussian([0], 1))
    f, y = sl.EKF(model), noise(3, 4, 1)
    y[1, 1] = 1000
    with pytest.raises(kind, match="too far" if kind is KeyboardInterrupt else "in series 1"):
        f.filter(y, errors="skip" if kind is KeyboardInterrupt else "raise")
    if kind is not KeyboardInterrupt:
        with pytest.warns(RuntimeWarning, match="skipped"):
            same(f.filter(y, errors="skip"), f.filter(y[2]), 2)


def test_a_kernels_warning_is_given_once():
    y = np.zeros((4, 40, 1))
    y[1:3, 5:] = 1e3
    with pytest.warns(RuntimeWarning, match="gate has rejected") as caught:
        sl.KF(sl.random_walk("x", Qc=1e-3, R=1), outliers=sl.Gate(0.99)).filter(y)
    assert len(caught) == 1


@pytest.mark.parametrize("gaps", [False, True])
def test_a_result_outlives_changes_to_the_data_and_pickles(gaps, monkeypatch):
    monkeypatch.setattr(threads, "LEAST_WORK", 1 if gaps else 1000)
    y = noise(3, 5, 2)
    y[0, 1] = y[1, 2] = np.nan if gaps else 0
    result, alone = sl.KF(TRACKER).filter(y, n_jobs=2), sl.KF(TRACKER).filter(y[2])
    y[:] = 0
    same(pickle.loads(pickle.dumps(result))[2], alone)
    with pytest.raises(ValueError, match="read-only"):
        result.mean[0] = 1


def test_frames_forecasts_and_steps():
    f, y, days = sl.KF(TRACKER), noise(3, 5, 2), pd.date_range("2024-01-01", periods=5)
    result, alone = f.filter(y, time=days, steps=True), f.filter(y[1], time=days, steps=True)
    assert result.to_frame().index.names == ["series", "t"]
    close(result.to_frame().loc[1].loc[days], alone.to_frame(), 1e-11)
    same(result.forecast(2), alone.forecast(2), 1)
    assert list(result.forecast(2).to_frame().loc[1].index) == list(
        alone.forecast(2).to_frame().index
    )
    close(result.steps[1][3].predicted.mean, alone.steps[3].predicted.mean)
    grouped = f.filter(fleet(), by="id", time="t", steps=True)
    close([step.filtered.mean for step in grouped.steps], grouped.mean)
    close(
        grouped.forecast([1e3]).to_frame().loc["car 0"], grouped["car 0"].forecast([1e3]).to_frame()
    )
    for refused in (result.plot, result.diagnose):
        with pytest.raises(TypeError, match=r"result\[id\]"):
            refused()
    with pytest.raises(KeyError, match="no series has the id 3"):
        result[3]


@pytest.mark.parametrize(
    ("data", "options", "words"),
    [
        (noise(2, 4, 3), {}, r"shape \(series, rows, 2\)"),
        (noise(0, 4, 2), {}, "at least one series"),
        ([noise(4, 2), noise(3, 2)], {}, "pad them with NaN"),
        (noise(2, 4, 2), {"time": noise(3, 4)}, r"time must have shape \(4,\) or \(2, 4\)"),
        (noise(2, 4, 2), {"time": [0, 2, 1, 3]}, "^time runs backwards"),
        (noise(2, 4, 2), {"u": noise(2, 4)}, "u must have shape"),
        (noise(2, 4, 2), {"u": noise(4)}, "no inputs"),
        (noise(2, 4, 2), {"by": "id"}, "must be a DataFrame"),
        (noise(2, 4, 2), {"n_jobs": 0}, "n_jobs"),
        (noise(2, 4, 2), {"errors": "ignore"}, "errors must be"),
        (fleet(), {"by": "name", "time": "t"}, "no by column 'name'"),
        (fleet(), {"by": fleet()["id"], "time": "t"}, "by must be a column's name"),
        (fleet(), {"by": "id", "time": [1, 2]}, "one row for each"),
        (fleet().drop(columns="y"), {"by": "id", "time": "t"}, "no output column 'y'"),
        (fleet().replace("car 1", None), {"by": "id", "time": "t"}, "has no id at row"),
    ],
)
def test_what_is_wrong_with_the_whole_call_is_never_skipped(data, options, words):
    with pytest.raises((TypeError, ValueError), match=words):
        sl.KF(TRACKER).filter(data, **{"errors": "skip"} | options)


def test_a_list_of_masked_series_keeps_its_masks():
    y = np.ma.masked_equal([1.0, 2, -999, 4], -999)[:, None]
    found = sl.KF(sl.constant_velocity("x", Qc=1, R=1)).smooth([y, y])
    np.testing.assert_allclose(found.mean[..., 0], [[1, 2, 3, 4]] * 2)
