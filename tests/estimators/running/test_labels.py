"""Whatever has names is read by them. The reference is always a plain array in the right order."""

import warnings
from collections import deque, namedtuple

import numpy as np
import pandas as pd
import pytest
import sympy

import statlin as sl
from statlin.filterpy import Adapter, wrap

pl = pytest.importorskip("polars")
pa = pytest.importorskip("pyarrow")
xr = pytest.importorskip("xarray")

x, y, a, b, gain = sympy.symbols("x y a b gain")
MODEL = sl.StateSpace(
    sl.Discrete({x: gain * x + a, y: 0.5 * y - 3 * b}, Q=1.0),
    sl.Sensor({"x": x, "y": y}, R=[1.0, 4.0]),
    inputs=[a, b],
    params={gain: 0.9},
    prior=sl.Gaussian([0.0, 0.0], 10.0),
)
Y, U = np.random.default_rng(0).normal(size=(2, 6, 2))
TIME = np.array([0.0, 1, 2, 3, 4, 5])
LOG = pd.DataFrame({"b": U[:, 1], "y": Y[:, 1], "a": U[:, 0], "x": Y[:, 0]})

TABLES = {
    "pandas": lambda frame: frame,
    "polars": lambda frame: pl.DataFrame(frame.to_dict("list")),
    "lazy": lambda frame: pl.LazyFrame(frame.to_dict("list")),
    "struct": lambda frame: pl.DataFrame(frame.to_dict("list")).to_struct(),
    "arrow": lambda frame: pa.table(frame.to_dict("list")),
    "batch": lambda frame: pa.record_batch(frame.to_dict("list")),
    "dataset": lambda frame: frame.to_xarray(),
    "data array": xr.DataArray,
    "transposed": lambda frame: xr.DataArray(frame).T,
    "structured": lambda frame: frame.to_records(index=False),
    "dict": lambda frame: frame.to_dict("list"),
    "dicts": lambda frame: frame.to_dict("records"),
    "named tuples": lambda frame: list(frame.itertuples(index=False)),
    "series": lambda frame: [row for _, row in frame.iterrows()],
    "deque": lambda frame: deque(row for _, row in frame.iterrows()),
}
ROWS = {
    "dict": dict,
    "symbols": lambda row: {sympy.Symbol(name): value for name, value in row.items()},
    "series": pd.Series,
    "named tuple": lambda row: namedtuple("Row", row)(**row),
    "structured": lambda row: pd.DataFrame([row]).to_records(index=False)[0],
    "data array": lambda row: xr.DataArray(pd.Series(row)),
    "dataset": xr.Dataset,
    "polars": lambda row: pl.DataFrame([row]),
}
each_table = pytest.mark.parametrize("table", TABLES.values(), ids=TABLES)
each_row = pytest.mark.parametrize("row", ROWS.values(), ids=ROWS)


def same(found, expected):
    np.testing.assert_allclose(found, expected, rtol=1e-10, atol=1e-12)


@each_table
def test_a_table_is_read_by_name(table):
    kf, outputs, inputs = sl.KF(MODEL), table(LOG[["y", "x"]]), table(LOG[["b", "a"]])
    expected = kf.filter(Y, u=U)
    same(kf.filter(table(LOG)).mean, expected.mean)
    same(kf.filter(outputs, u=inputs).mean, expected.mean)
    same(kf.copy().advance(table(LOG)).mean, expected.mean)
    same(kf.smooth(table(LOG.assign(t=TIME)), time="t").mean, kf.smooth(Y, u=U).mean)
    same(expected.forecast(6, u=inputs).mean, expected.forecast(6, u=U).mean)
    same(kf.innovation(outputs).nis, kf.innovation(Y).nis)
    assert str(expected.diagnose(outputs)) == str(expected.diagnose(Y))
    same(MODEL.simulate(6, u=inputs, seed=0)[0], MODEL.simulate(6, u=U, seed=0)[0])


@each_table
def test_many_tables_are_read_by_name(table):
    kf, inputs = sl.KF(MODEL), table(LOG[["b", "a"]])
    expected = kf.filter(np.stack([Y, -Y]), u=np.stack([U, -U]))
    same(kf.filter([table(LOG), table(-LOG.iloc[:, ::-1])]).mean, expected.mean)
    both = [inputs, table(-LOG[["a", "b"]])]
    same(kf.filter(np.stack([Y, -Y]), u=both).mean, expected.mean)
    same(kf.filter([Y, -Y], u=inputs).mean[0], expected.mean[0])
    same(expected.forecast(6, u=both).mean, expected.forecast(6, u=np.stack([U, -U])).mean)
    long = pd.concat([LOG.assign(id=1.0), (-LOG).assign(id=2.0)], ignore_index=True)
    same(kf.filter(table(long), by="id").mean, np.vstack(expected.mean))


@each_table
def test_wrong_names_are_refused(table):
    kf, wrong = sl.KF(MODEL), table(pd.DataFrame(Y, columns=["p", "q"]))
    with pytest.raises(ValueError, match="no output column 'x'"):
        kf.filter(wrong, u=U)
    with pytest.raises(ValueError, match=r"series 0: .* no output column 'x'"):
        kf.filter([wrong, wrong], u=U)
    with pytest.raises(ValueError, match="u has no 'a'"):
        kf.filter(Y, u=wrong)
    with pytest.raises(ValueError, match="truth has no 'x'"):
        kf.filter(Y, u=U).diagnose(wrong)


@each_row
def test_a_row_is_read_by_name(row):
    z, u = row({"y": 2.0, "x": 1.0}), row({"b": 4.0, "a": 3.0})
    named, plain = sl.KF(MODEL), sl.KF(MODEL)
    same(np.ravel(named.innovation(z).residual), [1, 2])
    same(named.update(z, u=u).residual, plain.update([1, 2], u=[3, 4]).residual)
    same(named.predict().mean, plain.predict().mean)
    same(named.predict(u=u).mean, plain.predict(u=[3, 4]).mean)
    same(MODEL.linearize(z, u=u).b, MODEL.linearize([1, 2], u=[3, 4]).b)
    with pytest.raises(ValueError, match="y has no 'x'"):
        named.update(row({"y": 2.0, "z": 1.0}))
    for make in (Adapter(MODEL).kf, Adapter(MODEL).ukf, lambda: wrap(sl.KF(MODEL))):
        named, plain = make(), make()
        named.predict(u=u)
        named.update(z)
        plain.predict(u=[3, 4])
        plain.update([1, 2])
        same(named.x, plain.x)
        same(named.z, [1, 2])
    same(np.ravel(Adapter(MODEL).fx(z, u=u)), [0.9 + 3, 1 - 12])


@each_table
def test_filterpy_batches_are_read_by_name(table):
    found = Adapter(MODEL).kf().batch_filter(table(LOG[["y", "x"]]), us=table(LOG[["b", "a"]]))
    same(found[0], Adapter(MODEL).kf().batch_filter(Y, us=U)[0])


def test_a_labelled_column_vector_is_read_by_name():
    kf = wrap(sl.KF(MODEL))
    kf.update(pd.Series({"y": 2.0, "x": 1.0}).to_frame())
    same(kf.z, [1, 2])


@pytest.mark.parametrize("kind", ["kf", "ekf", "ukf", "wrap"])
def test_filterpy_states_and_covariances_are_read_by_name(kind):
    named, plain = (
        wrap(sl.KF(MODEL)) if kind == "wrap" else getattr(Adapter(MODEL), kind)() for _ in range(2)
    )
    cov = pd.DataFrame([[9.0, 1], [1, 2]], ["y", "x"], ["y", "x"])
    ordered = np.array([[2.0, 1], [1, 9]])
    for kf, mean, matrix in ((named, cov["y"], cov), (plain, ordered[1], ordered)):
        kf.x, kf.P = mean, matrix
        if kind != "wrap":
            kf.Q = matrix
        kf.predict(u=[3, 4])
        kf.update([1, 2], R=matrix)
    same(named.x, plain.x)
    same(named.P, plain.P)


def test_xarray_says_which_axis_is_which():
    kf = sl.KF(sl.constant_velocity(["x", "y"], Qc=1, R=1))
    stamps = pd.date_range("2024", periods=6, freq="10s")
    coords = {"car": ["p", "q"], "when": stamps, "axis": ["y", "x"]}
    cube = xr.DataArray(np.stack([Y, -Y])[..., ::-1], coords)
    expected = kf.filter(np.stack([Y, -Y]), time=10 * TIME).mean
    for order in (("car", "when", "axis"), ("axis", "when", "car"), ("when", "car", "axis")):
        same(kf.filter(cube.transpose(*order)).mean, expected)
    with pytest.raises(ValueError, match="dimensions"):
        kf.filter(cube.to_dataset("axis"))


def test_a_list_of_frames_keeps_its_dates():
    kf = sl.KF(sl.constant_velocity(["x", "y"], Qc=1, R=1))
    frames = [
        LOG.set_axis(pd.date_range("2024", periods=6, freq=f, tz="CET")) for f in ("2s", "5s")
    ]
    result = kf.filter(frames)
    same(result.mean, kf.filter(np.stack([Y, Y]), time=[2 * TIME, 5 * TIME]).mean)
    assert list(result.to_frame().loc[1].index) == list(frames[1].index)
    with pytest.raises(ValueError, match="same kind of time"):
        kf.filter([frames[0], LOG])


def test_polars_keeps_its_time_zone_and_nulls():
    stamps = pd.date_range("2024-03-31 01:00", periods=3, freq="h", tz="Europe/Paris")
    frame = pl.DataFrame({"t": stamps.to_pydatetime().tolist(), "x": [1, None, 3]})
    kf = sl.KF(sl.random_walk("x", Qc=1, R=1))
    result = kf.filter(frame, time="t")
    same(result.mean, kf.filter([1, np.nan, 3], time=[0, 3600, 7200]).mean)
    assert result.forecast(1).to_frame().index[0] == stamps[-1] + pd.Timedelta(hours=1)


def test_frames_agree_on_an_order_where_the_model_names_none():
    model = sl.StateSpace(sl.Discrete(np.eye(2), Q=1), sl.Sensor(np.eye(2), R=1), prior=MODEL.prior)
    frame = LOG[["x", "y"]]
    result = sl.KF(model).filter([frame, frame[["y", "x"]]])
    same(result.mean[1], sl.KF(model).filter(Y).mean)


@pytest.mark.parametrize(
    ("data", "time", "u"),
    [
        ([Y, -Y], TIME, U),
        ([Y, -Y], list(TIME), [U, U]),
        (np.stack([Y, -Y]), np.stack([TIME, TIME]), np.stack([U, U])),
        ([Y.tolist(), (-Y).tolist()], TIME, U.tolist()),
        ([Y, -Y], pd.Series(TIME), TABLES["lazy"](LOG[["b", "a"]])),
        ([LOG.assign(t=TIME), TABLES["arrow"](LOG.assign(t=TIME, x=-LOG.x, y=-LOG.y))], "t", None),
    ],
)
def test_filter_tune_and_learn_see_the_same_records(data, time, u):
    expected = sum(sl.KF(MODEL).filter(each, u=U).loglik for each in (Y, -Y))
    assert sl.KF(MODEL).filter(data, time=time, u=u).loglik.sum() == pytest.approx(expected)
    tuned = sl.tune(MODEL, data, free="gain", time=time, u=u)
    best = sum(sl.KF(tuned.model).filter(each, u=U).loglik for each in (Y, -Y))
    assert tuned.loglik == pytest.approx(best)
    dual = sl.DualFilter(sl.augment(MODEL, {gain: sl.Gaussian(0.9, 0.1)}))
    found = dual.learn(data, time=time, u=u, passes=1)
    same(found.mean, dual.learn([Y, -Y], time=[TIME, TIME], u=[U, U], passes=1).mean)


@pytest.fixture(scope="module")
def plant():
    u = np.random.default_rng(1).normal(size=(60, 2))
    y = np.roll(u * [1, 50], 1, axis=0) + 0.01 * np.sin(np.arange(120)).reshape(60, 2)
    inputs, outputs = pd.DataFrame(u, columns=["a", "b"]), pd.DataFrame(y, columns=["x", "y"])
    halves = [TABLES["lazy"](inputs[:30]), TABLES["dicts"](inputs[["b", "a"]][30:])]
    found = sl.identify(
        halves, [outputs[:30], outputs[["y", "x"]][30:]], order=2, members=1, polish=False
    )
    expected = sl.identify([u[:30], u[30:]], [y[:30], y[30:]], order=2, members=1, polish=False)
    return found, expected


@each_table
def test_a_plant_reads_tables_by_name(plant, table):
    (found, expected), u, y = plant, table(LOG[["b", "a"]]), table(LOG[["y", "x"]])
    same(found.predict(u, y).mean, expected.predict(U, Y).mean)
    same(found.simulate(u, y_init=y).mean, expected.simulate(U, y_init=Y).mean)


@each_row
def test_a_plant_starts_from_a_named_row(plant, row):
    found = plant[0].simulate(U, y_init=row({"y": 2.0, "x": 1.0}))
    same(found.mean, plant[1].simulate(U, y_init=[1, 2]).mean)


@pytest.mark.parametrize(
    ("name", "times"),
    [
        ("t", [0, 0.1, 0.2]),
        ("Time", pd.array([0, 5, 10], dtype="Int64")),
        ("when", pd.date_range("2026", periods=3, freq="5s", tz="UTC")),
    ],
)
def test_times_that_are_left_unused_get_a_warning(name, times):
    kf = sl.KF(sl.constant_velocity("x", Qc=1, R=1))
    log = pd.DataFrame({name: times, "x": [1.0, 2.0, 3.0]})
    with pytest.warns(RuntimeWarning, match=f"taken as 1 apart.*time='{name}'"):
        kf.filter(log)
    with warnings.catch_warnings(action="error"):
        kf.filter(log, time=name)
        kf.filter(log.set_index(name), time=name)
        kf.filter(log.assign(**{name: [7, 8, 9]}))
