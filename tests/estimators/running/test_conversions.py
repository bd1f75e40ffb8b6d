"""No conversion loses anything, and nothing that we keep is the caller's."""

import datetime
from collections import deque

import numpy as np
import pandas as pd
import pytest
import sympy

import statlin as sl
from statlin.filterpy import Adapter

WALK = sl.random_walk(["x", "y"], Qc=1, R=1)
LINE = sl.constant_velocity("x", Qc=1e-9, R=1e-4, prior=sl.Gaussian([0, 0], 1.0))
GAPPED = np.array([[1.0, 2], [np.nan, np.nan], [4, 6]])
MASKED = np.ma.masked_equal([[1, 2], [-999, -999], [4, 6]], -999)
EPOCH = 1_700_000_000_000_000_001
TICKS = np.cumsum([0, 1000, 900, 1100, 1000, 30, 1000])
RAMP = TICKS / 1000


def same(found, expected):
    np.testing.assert_allclose(found, expected, rtol=1e-10, atol=1e-14)


@pytest.mark.parametrize(
    "data",
    [
        MASKED,
        list(MASKED),
        deque(MASKED),
        [list(row) for row in MASKED],
        [[1, 2], None, [4, 6]],
        [[1, 2], np.ma.masked, [4, 6]],
        [[1, 2], [None, pd.NA], [4, 6]],
        [{"y": 2, "x": 1}, None, {"x": 4, "y": 6}],
        {"y": MASKED[:, 1], "x": MASKED[:, 0]},
        np.ma.array([(1, 2), (9, 9), (4, 6)], "i8,i8", mask=[0, 1, 0]).view(
            [("x", "i8"), ("y", "i8")]
        ),
    ],
)
def test_gaps_are_found_at_any_depth(data):
    kf = sl.KF(WALK)
    expected = kf.filter(GAPPED).mean
    same(kf.filter(data).mean, expected)
    same(kf.filter([data, data]).mean[1], expected)


def test_the_first_row_may_be_none():
    kf = sl.KF(sl.random_walk(["x", "y"], Qc=1, R=1, prior=sl.Gaussian([0, 0], 1)))
    expected = kf.filter(GAPPED[1:]).mean
    same(kf.filter([None, [4, 6]]).mean, expected)
    same(kf.filter([None, None]).mean, np.zeros((2, 2)))
    same(kf.filter([[None, [4, 6]]] * 2).mean[0], expected)


@pytest.mark.parametrize("kind", ["f8", "i8", "M8[s]", "m8[s]"])
def test_a_masked_time_is_refused(kind):
    time, kf = np.ma.array(np.arange(3).astype(kind), mask=[0, 1, 0]), sl.KF(WALK)
    frame = pd.DataFrame(GAPPED, columns=["x", "y"]).assign(id=0)
    for call in (
        lambda: kf.filter(GAPPED, time=time),
        lambda: kf.filter(GAPPED, time=list(time)),
        lambda: kf.filter([GAPPED] * 2, time=time),
        lambda: kf.filter([GAPPED] * 2, time=[time, time]),
        lambda: kf.filter([GAPPED] * 2, time=np.ma.stack([time, time])),
        lambda: kf.filter(frame, time=time, by="id"),
        lambda: WALK.simulate(time),
    ):
        with pytest.raises(ValueError, match="time must be finite, got nan at row 1"):
            call()


@pytest.mark.parametrize(
    "odd",
    [np.complex128(1 + 2j), 1 + 2j, np.timedelta64(1, "ns"), pytest.param(10**400, id="huge")],
)
def test_what_no_float_holds_is_refused(odd):
    column = np.array([1.0, odd], dtype=object)
    for data in (column, pd.DataFrame({"x": pd.Series(column, dtype=object)})):
        with pytest.raises(TypeError, match="numbers"):
            sl.KF(LINE).filter(data)


def test_a_rounded_measurement_warns():
    for data in ([EPOCH], [0.5, EPOCH], [None, EPOCH], pd.DataFrame({"x": [EPOCH]})):
        with pytest.warns(RuntimeWarning, match="can only round"):
            sl.KF(LINE).filter(data)


@pytest.mark.parametrize(
    "make",
    [
        np.array,
        np.uint64,
        pd.Series,
        lambda t: pd.array(t, "Int64"),
        lambda t: [k + 2**70 for k in t],
    ],
)
def test_large_whole_times_keep_their_steps(make):
    kf, time = sl.KF(LINE), make((EPOCH + TICKS).tolist())
    expected, found = kf.smooth(RAMP, time=TICKS), kf.smooth(RAMP, time=time)
    same(found.mean, expected.mean)
    np.testing.assert_allclose(found.t, np.array(time, dtype=float), rtol=1e-15)
    same(found.forecast(2).mean, expected.forecast(2).mean)
    same(found.forecast([int(time[6]) + 7]).mean, expected.forecast([TICKS[6] + 7]).mean)
    stack = np.stack([RAMP, RAMP])[..., None]
    for given in (time, [time, time]):
        many = kf.smooth(stack, time=given)
        same(many.mean[1], expected.mean)
        assert np.array_equal(many.t[1], found.t)
    frame = pd.DataFrame({"x": RAMP, "t": time})
    both = pd.concat([frame.assign(id=0), frame.assign(id=1)])
    same(kf.smooth(both, time="t", by="id").mean[7:], expected.mean)


def test_large_whole_times_are_streamed_and_saved(tmp_path):
    kf, time = sl.KF(LINE, t0=EPOCH), EPOCH + TICKS
    kf.advance(RAMP[:2], time=time[:2])
    kf.update(RAMP[2], t=time[2])
    sl.save(kf, tmp_path / "kf.npz")
    kf = sl.load(tmp_path / "kf.npz")
    kf.predict(to=int(time[3]))
    kf.update(RAMP[3])
    sl.save(kf.advance(RAMP[4:], time=time[4:]), tmp_path / "result.npz")
    result = sl.load(tmp_path / "result.npz")
    same(result.mean, sl.KF(LINE).filter(RAMP, time=TICKS).mean[4:])
    assert kf.t == result.t[-1] == pytest.approx(float(time[-1]), abs=256, rel=0)
    assert np.array_equal(LINE.simulate(time, seed=0)[0], LINE.simulate(TICKS, seed=0)[0])


def test_large_whole_times_label_the_rows_exactly():
    result = sl.KF(LINE).filter(RAMP, time=EPOCH + TICKS)
    assert result.to_frame().index.tolist() == (EPOCH + TICKS).tolist()


def test_a_model_that_reads_the_time_sees_it_whole():
    x, t = sympy.symbols("x t")
    sensor = sl.Sensor({"y": x + t / 1e18}, R=1)
    model = sl.StateSpace(sl.Continuous({x: 0}, Qc=0), sensor, prior=sl.Gaussian(0, 1))
    with pytest.warns(RuntimeWarning, match="can only round"):
        same(sl.KF(model).filter([1.7 + 2], time=[EPOCH]).mean, [[1]])


AWARE = [datetime.datetime.fromisoformat(f"2024-03-31T{s}") for s in ("01:59+01:00", "03:00+02:00")]
PERIODS = pd.period_range("2024", periods=2, freq="min")


@pytest.mark.parametrize("time", [AWARE, PERIODS, list(PERIODS), pd.Series(PERIODS), PERIODS.array])
def test_offsets_and_periods_are_times(time):
    kf, frame = sl.KF(LINE), pd.DataFrame({"x": [0.0, 1], "t": time, "id": 0})
    for result in (
        kf.filter([0.0, 1], time=time),
        kf.filter(frame, time="t"),
        kf.filter(frame.set_index("t")),
        kf.filter(frame, time="t", by="id"),
        kf.filter(np.zeros((1, 2, 1)), time=[time]),
    ):
        assert result.t.ravel().tolist() == [0, 60]
        assert len(result.to_frame()) == 2
    for t in time:
        kf.update(0.0, t=t)
    assert kf.t == 60


@pytest.mark.parametrize("other", [datetime.datetime(2025, 1, 1), 5])
def test_times_of_two_kinds_are_refused(other):
    with pytest.raises(TypeError, match="time mixes"):
        sl.KF(LINE).filter([0.0, 1], time=[AWARE[0], other])


def test_results_outlive_the_buffers_of_their_data():
    values, ticks = np.arange(4.0)[:, None], np.arange(4).astype("M8[s]")
    index = pd.DatetimeIndex(ticks, copy=False)
    frame = pd.DataFrame(values, index, ["x"], copy=False)
    grouped = frame.set_index(pd.Index([0] * 4, name="id"), append=True)
    kf = sl.KF(LINE)
    results = [
        kf.filter(values, time=ticks),
        kf.filter(frame),
        kf.filter([frame, frame]),
        kf.filter(values[None], time=ticks),
        kf.filter(grouped, time=index, by="id"),
    ]
    expected = kf.filter(values.copy(), time=ticks.copy()).to_frame()
    values[:], ticks[:] = -1, np.datetime64("2000")
    for result in [*results[:2], *(many[0] for many in results[2:])]:
        found = result.to_frame()
        same(found, expected)
        assert list(found.index) == list(expected.index)


def test_a_tuning_is_not_changed_through_arrays_that_went_in_or_came_out():
    R, y = np.array([[1.0]]), np.random.default_rng(0).normal(size=20)
    model = sl.StateSpace(sl.Discrete([[0.0]], Q=0), sl.Sensor(1, R=R), prior=sl.Gaussian(0, 0))
    tuning = sl.tune(model, y, free="R")
    R[:] = tuning.values["R"][:] = 99.0
    same(model.sensors.R, [[1]])
    np.testing.assert_allclose(tuning.model.sensors.R, [[np.mean(y**2)]], rtol=1e-4)


@pytest.mark.parametrize("kind", ["kf", "ekf"])
def test_kept_filterpy_matrices_stay_as_they_were(kind):
    model = sl.constant_velocity("x", Qc=3.0, R=1.0, prior=sl.Gaussian([0, 0], 1.0))
    kf, kept = getattr(Adapter(model), kind)(), []
    for dt in (1, 2, 3):
        kf.predict(dt=dt)
        kept.append((kf.F, kf.Q))
    same([F[0, 1] for F, _ in kept], [1, 2, 3])
    same([Q[1, 1] for _, Q in kept], [3, 6, 9])
