"""Many series in a Dask DataFrame, against the same call on pandas data."""

import re
import time
import uuid

import joblib
import numpy as np
import pandas as pd
import pytest
import sympy
from support import ROOT

import statlin as sl
from statlin.sklearn import BNNRegressor

dask = pytest.importorskip("dask")
dd = pytest.importorskip("dask.dataframe")
distributed = pytest.importorskip("distributed")

TRACKER = sl.constant_velocity(["x"], Qc=0.5, R=4.0)


@pytest.fixture
def log():
    """Twelve series of unequal lengths, interleaved, with two rows at each time."""
    rng = np.random.default_rng(0)
    ids = pd.Series(rng.integers(12, size=300)).map("car {}".format)
    t = pd.Timestamp("2024-01-01") + pd.to_timedelta(ids.groupby(ids).cumcount() // 2, "s")
    x = np.where(rng.random(300) < 0.1, np.nan, rng.normal(size=300))
    return pd.DataFrame({"id": ids, "t": t, "x": x, "note": "text"})


def same(found, expected):
    pd.testing.assert_frame_equal(found, expected, rtol=1e-10, check_index_type=False)


@pytest.fixture
def in_turn():
    with dask.config.set(scheduler="synchronous"):
        yield


@pytest.mark.usefixtures("in_turn")
@pytest.mark.parametrize(
    "layout", ["plain", "categories", "time index", "id index", "sparse", "whole"]
)
def test_the_lazy_frame_is_the_pandas_one(log, layout):
    options = {"by": "id", "time": None if layout == "time index" else "t"}
    log = {
        "categories": log.astype({"id": "category"}).set_axis(log.index[::-1] % 7),
        "time index": log.set_index("t"),
        "id index": log.set_index("id"),
    }.get(layout, log)
    data = dd.from_pandas(log, npartitions=1 if layout == "whole" else 4, sort=False)
    if layout == "sparse":  # empty partitions, and fewer series than partitions
        log, data = (
            part[(part["id"] == "car 3") & (part["t"].dt.second < 2)] for part in (log, data)
        )
    f = sl.KF(TRACKER)
    result, expected = f.smooth(data, **options), f.smooth(log, **options)
    frame = result.to_frame()
    assert isinstance(result, sl.Result)
    assert isinstance(frame, dd.DataFrame)
    assert frame.divisions == data.divisions
    same(frame.compute(), expected.to_frame())
    assert list(result.ids) == list(expected.ids)
    assert result.loglik == pytest.approx(expected.loglik)
    same(result["car 3"].to_frame(), expected["car 3"].to_frame())


@pytest.mark.usefixtures("in_turn")
def test_a_bad_series_is_named_when_computed_and_can_be_skipped(log):
    f, is_bad = sl.KF(TRACKER), log["id"] == "car 5"
    expected = f.filter(log, by="id", time="t").to_frame().mask(is_bad)
    log.loc[is_bad.idxmax(), "x"] = np.inf
    data = dd.from_pandas(log, npartitions=3)
    frame = f.filter(data, by="id", time="t").to_frame()
    with pytest.raises(ValueError, match="series 'car 5': data must be finite"):
        frame.compute()
    result = f.filter(data, by="id", time="t", errors="skip")
    with pytest.warns(RuntimeWarning, match="car 5"):
        found, failures = result.to_frame().compute(), result.failures
    same(found, expected)
    assert list(failures) == ["car 5"]


@pytest.mark.usefixtures("in_turn")
@pytest.mark.parametrize(
    "kinds",
    [("M8[ns]", "M8[us]"), ("M8[ms]", "M8[ns]"), ("m8[ns]", "m8[ms]"), ("i4", "f8")],
)
def test_an_id_is_one_series_whatever_type_each_partition_gives_it(log, kinds):
    numbers = log["id"].str[4:].astype(int)
    ids = numbers if kinds[0] == "i4" else numbers.to_numpy().astype(kinds[0][:2] + "[D]")
    log = log.assign(id=ids)
    parts = [log[:150].astype({"id": kinds[0]}), log[150:].astype({"id": kinds[1]})]
    data = dd.from_delayed([*map(dask.delayed, parts)], meta=parts[0][:0], verify_meta=False)
    f = sl.KF(TRACKER)
    result = f.filter(data, by="id", time="t")
    assert len(result.ids) == 12
    same(result.to_frame().compute(), f.filter(log, by="id", time="t").to_frame())


@pytest.mark.usefixtures("in_turn")
def test_the_manuals_way_to_put_estimates_beside_the_data(log, tmp_path, monkeypatch):
    page = (ROOT / "docs/many-series.md").read_text("utf-8")
    (recipe,) = (code for code in re.findall(r"```py\n(.*?)```", page, re.S) if "concat" in code)
    # Dask merges small files when few of their columns are read.
    unread = {f"z{k}": np.sin(log.index + k) for k in range(30)}
    log = log.rename(columns={"id": "car"}).assign(y=1.0, **unread)
    (tmp_path / "logs").mkdir()
    for k in range(6):
        log[50 * k : 50 * k + 50].to_parquet(tmp_path / f"logs/{k}.parquet", index=False)
    monkeypatch.chdir(tmp_path)
    names = {"dd": dd, "pd": pd, "kf": sl.KF(TRACKER)}
    exec(recipe, names)
    expected = names["kf"].smooth(log, time="t", by="car").to_frame()
    for both in (names["both"], names["both"][["x", "est_x"]]):
        found = both.compute()
        np.testing.assert_array_equal(found["x"], log["x"])
        np.testing.assert_allclose(found["est_x"], expected["x"], rtol=1e-10)


def test_what_the_columns_show_to_be_wrong_is_refused_at_once(log):
    f, data = sl.KF(TRACKER), dd.from_pandas(log, npartitions=2)
    for options, words in [
        ({}, "needs by="),
        ({"by": "name"}, "no by column 'name'"),
        ({"by": "id", "time": "when"}, "no time column 'when'"),
        ({"by": "id", "time": data["t"]}, "names of its columns"),
    ]:
        with pytest.raises((TypeError, ValueError), match=words):
            f.filter(data, **options)
    with pytest.raises(AttributeError, match="or to_frame"):
        _ = f.filter(data, by="id").mean


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    with (
        distributed.LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            processes=True,
            host="127.0.0.1",
            dashboard_address=None,
            # Dask serves status pages even with no dashboard; these keep them on loopback.
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
            worker_dashboard_address="127.0.0.1:0",
            local_directory=tmp_path_factory.mktemp("dask"),
        ) as cluster,
        distributed.Client(cluster) as client,
    ):
        yield client


def parquet_to_parquet(f, log, folder):
    """The lazy write, and a function that checks what it wrote."""
    dd.from_pandas(log, npartitions=6).to_parquet(folder / "in")
    frame = f.smooth(dd.read_parquet(folder / "in"), by="id", time="t").to_frame()

    def check():
        expected = f.smooth(log, by="id", time="t").to_frame()
        same(pd.read_parquet(folder / "out").rename_axis(None), expected)

    return frame.to_parquet(folder / "out", compute=False), check


def test_two_worker_processes_go_from_parquet_to_parquet(client, log, tmp_path):
    """The model has SymPy, a network and a lambda in it, and each worker builds it once."""
    x, v, drag = sympy.symbols("x v drag")
    plain = sl.StateSpace(
        sl.Discrete({x: x + v, v: v - drag}, Q=0.1),
        sl.Sensor(lambda s: s[:1], R=4.0, outputs=["x"]),
        params={drag: 0.0},
        prior=sl.Gaussian([0, 0], 1),
    )
    model = sl.augment(plain, {drag: sl.UnknownFunction([v], hidden=2, scale=0.1, seed=0)})

    def count_engines():
        from statlin.estimators.running.kalman_setup import KalmanSetup

        build, KalmanSetup.built = KalmanSetup.build, []
        KalmanSetup.build = lambda *given, **named: (
            KalmanSetup.built.append(1) or build(*given, **named)
        )

    client.run(count_engines)
    write, check = parquet_to_parquet(sl.EKF(model), log, tmp_path)
    write.compute()
    check()
    built = client.run(lambda: len(sl.estimators.running.kalman_setup.KalmanSetup.built))
    assert set(built.values()) <= {0, 1}
    assert any(built.values())


def test_joblib_spreads_members_over_the_cluster_and_changes_nothing(client):
    u = np.random.default_rng(0).normal(size=60)
    y = np.tanh(np.convolve(u, 0.5 ** np.arange(5))[:60])

    def fit(n_jobs):
        plant = sl.identify(u, y, order=2, members=2, n_jobs=n_jobs)
        network = BNNRegressor((4,), members=2, passes=2, n_jobs=n_jobs, random_state=0)
        return plant.simulate(u, y_init=y[:5]).mean, network.fit(u[:, None], y).predict(u[:, None])

    with joblib.parallel_config(backend="dask"), distributed.get_task_stream(client) as stream:
        spread = fit(-1)
    assert len(stream.data) >= 2
    for found, expected in zip(spread, fit(1), strict=True):
        assert np.array_equal(found, expected)


def test_the_result_is_whole_when_a_worker_is_stopped_mid_run(client, log, tmp_path):
    def h(s):
        """Says which worker is at work, and holds it there until the test lets go."""
        if not (tmp_path / "go").exists():
            draft = tmp_path / uuid.uuid4().hex
            draft.write_text(str(distributed.get_worker().name))
            draft.replace(tmp_path / "busy")
            wait_for(tmp_path / "go")
        return s[:1]

    def wait_for(path):
        for _ in range(6000):
            if path.exists():
                return
            time.sleep(0.01)
        raise TimeoutError(path)

    model = TRACKER.replace(sensors=sl.Sensor(h, R=4, outputs=["x"]), prior=sl.Gaussian([0, 0], 1))
    write, check = parquet_to_parquet(sl.EKF(model), log, tmp_path)
    running = client.compute(write)
    wait_for(tmp_path / "busy")
    name = int((tmp_path / "busy").read_text())
    nanny = client.cluster.workers[name]
    nanny.status = distributed.Status.closing_gracefully  # so that it starts no other
    client.sync(nanny.process.process.kill)
    client.sync(nanny.process.stopped.wait)
    assert not running.done()
    (tmp_path / "go").touch()
    running.result(timeout=60)
    assert len(client.nthreads()) == 1
    check()
