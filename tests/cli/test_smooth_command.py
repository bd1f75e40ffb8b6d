"""`statlin smooth`, and what the commands share."""

import argparse
import csv
import json
import re
import shlex
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import statlin as sl
from statlin.cli import main, reading, writing
from statlin.cli.smooth import smooth_command
from statlin.cli.smooth.trend import noise_fit, signal

T = np.arange(400.0)
NOISE = np.random.default_rng(1).standard_normal(len(T))
WAVE = 10 * np.sin(T / 20)


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def run(log, arguments=""):
        Path("log.csv").write_text(
            log if isinstance(log, str) else log.to_csv(index=False), "utf-8"
        )
        status = main(["smooth", "log.csv", *shlex.split(arguments)])
        return status, *capsys.readouterr()

    return run


def rmse(error):
    return np.sqrt(np.mean(error**2))


@pytest.mark.parametrize("name", ["random_walk", "constant_velocity", "constant_acceleration"])
def test_the_fit_is_the_maximum_of_the_library_models_likelihood(name):
    t, y = np.cumsum(np.random.default_rng(2).uniform(1, 9, len(T))), WAVE + NOISE
    found = signal.smooth(t, y, name)

    def smoothed(q=1.0, r=1.0):
        model = getattr(sl, name)("y", Qc=q * found.drive[-1] ** 2, R=r * found.noise**2)
        return sl.KF(model).smooth(y, time=t)

    best = smoothed()
    np.testing.assert_allclose(found.mean, best.mean, rtol=1e-6, atol=1e-9)
    np.testing.assert_allclose(found.std, best.std, rtol=1e-6)
    for change in ({"q": 0.95}, {"q": 1.05}, {"r": 0.99}, {"r": 1.01}):
        assert smoothed(**change).loglik < best.loglik


@pytest.mark.parametrize(
    ("unit", "tick", "offset"), [(1, 1, 0), (1e200, 1e-9, 0), (1e-200, 1e7, 0), (1, 1, 1e12)]
)
def test_spikes_are_left_out_in_any_units(unit, tick, offset):
    spikes, y = [0, 50, 51, 52, 200, 399], WAVE + NOISE
    y[spikes] += [30, -15, -15, -15, 1e9, 12]
    found = signal.smooth(T * tick, y * unit + offset, "auto")
    error, std = (found.mean[:, 0] - offset) / unit - WAVE, found.std[:, 0] / unit
    assert list(np.flatnonzero(found.is_outlier)) == spikes
    assert rmse(error) < 0.35
    assert np.mean(np.abs(error) < 1.96 * std) > 0.88
    assert rmse(found.mean[:, 1] * tick / unit - np.cos(T / 20) / 2) < 0.12


def test_steps_and_pulses_are_not_blurred_or_called_outliers():
    for truth, noise in ((50.0 * (T > 200), NOISE), (1.0 * (T % 50 < 3), 0)):
        found = signal.smooth(T, truth + noise, "auto")
        assert not found.is_outlier.any()
        assert rmse(found.mean[:, 0] - truth) < rmse(noise) + 1e-3


@pytest.mark.parametrize("seed", range(3))
def test_a_few_large_steps_do_not_hide_the_noise(seed):
    rng = np.random.default_rng(seed)
    t = np.cumsum(rng.uniform(0.05, 0.15, 2000))
    truth = 5 * (t // 45 % 2)
    found = signal.smooth(t, truth + rng.normal(0, 0.05, len(t)), "auto")
    assert np.mean(np.abs(found.mean[:, 0] - truth) < 1.96 * found.std[:, 0]) > 0.9


def test_devices_that_take_turns_are_pointed_out(run):
    log = pd.DataFrame({"t": T, "unit": ["a", "b"] * 200, "y": WAVE + NOISE})
    assert run(log)[::2] == (0, "")
    log.loc[1::2, "y"] += 30
    with warnings.catch_warnings(action="default"):
        assert "give --by unit" in run(log)[2]


def test_a_step_between_the_fitted_stretches_is_noticed(monkeypatch):
    monkeypatch.setattr(noise_fit, "STRETCH", 40)
    monkeypatch.setattr(noise_fit, "STRETCHES", 2)
    truth = 100.0 * (np.abs(T - 220) < 10)
    assert np.abs(signal.smooth(T, truth + NOISE, "auto").mean[:, 0] - truth).max() < 10


def test_rows_written_twice_count_once():
    once = signal.smooth(T, WAVE + NOISE, "auto")
    twice = signal.smooth(T.repeat(2), (WAVE + NOISE).repeat(2), "auto")
    np.testing.assert_allclose(twice.std[::2], once.std, rtol=1e-6)


def test_every_numeric_column_gets_something_sensible(run):
    t = T[:60] // 2
    log = pd.DataFrame({"t": t, "flat": 7, "count": 3 * t, "none": np.nan, "note": "hello"})
    log["once"], log["y"] = np.where(T[:60] == 3, 5.0, np.nan), t + NOISE[:60]
    log.loc[9, "y"] = np.inf
    status, out, err = run(log, "--out out.csv --json")
    report, found = json.loads(out), pd.read_csv("out.csv")
    assert (status, err, report["rows"], report["text_columns"]) == (0, "", 60, ["note"])
    assert report["columns"] == ["flat", "count", "none", "once", "y"]
    assert "1 infinite" in report["fits"][-1]["remark"]
    np.testing.assert_allclose(
        found[["t", "flat", "flat_rate", "flat_std", "count", "count_rate", "once"]],
        np.column_stack(np.broadcast_arrays(t, 7, 0, 0, 3 * t, 3, log.once)),
        atol=1e-8,
    )
    assert found[["none", "none_std", "once_std"]].isna().all(axis=None)
    assert rmse(found.y - t) < 0.5


def test_series_are_smoothed_apart_and_keep_their_rows(run):
    log = pd.DataFrame({"id": ["=a", "007"] * 30, "t": T[:60] // 2, "y": NOISE[:60]})
    log.loc[1::2, "y"] += 100
    with warnings.catch_warnings(action="default"):
        assert "give --by id" in run(log.replace("007", "b"))[2]
    assert run(log, "--by id --out out.csv --plot out.png")[::2] == (0, "")
    found = pd.read_csv("out.csv", dtype={"id": str})
    assert found.id.tolist() == ["'=a", "007"] * 30
    for k in (0, 1):
        alone = signal.smooth(T[:30], log.y.to_numpy()[k::2], "auto")
        np.testing.assert_allclose(found.y[k::2], alone.mean[:, 0], rtol=1e-8)


def around(angle, low, turn):
    return (angle - low) % turn + low


@pytest.mark.parametrize(
    ("name", "low", "turn", "arguments"),
    [
        ("Direction (°)", 0, 360, ""),
        ("windDir", 0, 360, ""),
        ("x [deg]", -180, 360, ""),
        ("yaw_1", -np.pi, 2 * np.pi, ""),
        ("rotor", 0, 2 * np.pi, "--angles rotor"),
    ],
)
def test_an_angle_is_smoothed_through_its_wraps(run, name, low, turn, arguments):
    unit = turn / 360
    truth, rate = (low + 25 * unit * WAVE), 12.5 * unit * np.cos(T / 20)
    y = around(truth + 3 * unit * NOISE, low, turn)
    y[100], y[200], y[300:305] = around(y[100] + turn / 2, low, turn), 7.3 * turn, np.nan
    status, out, err = run(pd.DataFrame({"t": T, name: y}), f"--out out.csv --json {arguments}")
    found = pd.read_csv("out.csv")
    assert (status, err, json.loads(out)["angles"]) == (0, "", [name])
    assert found[name].between(low, low + turn).all()
    assert rmse(around(found[name] - truth, -turn / 2, turn)) < 2 * unit
    assert rmse(found[f"{name}_rate"] - rate) < unit
    assert list(np.flatnonzero(found[f"{name}_outlier"])) == [100, 200]


def test_a_steady_spin_is_carried_over_a_gap(run):
    t = np.delete(T, range(200, 230))
    log = pd.DataFrame({"t": t, "shaft (deg)": (70 * t + NOISE[: len(t)]) % 360})
    assert run(log, "--out out.csv")[0] == 0
    np.testing.assert_allclose(pd.read_csv("out.csv")["shaft (deg)_rate"], 70, atol=0.1)


def test_what_only_looks_like_an_angle_stays_a_number(run):
    log = pd.DataFrame({"t": T, "oven (°C)": 350.0 * (T > 200) + 2 + NOISE / 2})
    log["servo (deg)"], log["angle"] = 270.0 * (T > 200), 1.2 * NOISE
    status, out, err = run(log.drop(columns="oven (°C)"), "--json")
    assert (status, err, json.loads(out)["angles"]) == (0, "", [])
    with warnings.catch_warnings(action="default"):
        _, out, err = run(log, "--json")
    assert ("give --angles 'oven (°C)'" in err, json.loads(out)["angles"]) == (True, [])
    log["heading"] = 5 * T % 360
    status, out, err = run(log, "--json --no-angles")
    assert (status, err, json.loads(out)["angles"]) == (0, "", [])


def test_text_stays_text(run):
    names = ["=cmd()", r"$\nope$", "x", "x_rate", "\x1b[2J"]
    log = pd.DataFrame({"t": T[:9]} | {name: k + T[:9] for k, name in enumerate(names)})
    status, out, _ = run(log, "--out out.csv --plot out.svg")
    header, first, *_ = csv.reader(Path("out.csv").read_text("utf-8").splitlines())
    row = dict(zip(header, map(float, first), strict=True))
    assert (status, len(row), "\x1b" in out) == (0, 26, False)
    assert not [name for name in header if name.startswith("=")]
    assert [row["'=cmd()_rate"], row["x_rate"], row["x_rate #2"]] == pytest.approx([1, 3, 1])
    assert "nope" in Path("out.svg").read_text("utf-8")


LOG = "t,y,note\n0,1,a\n1,2,b\n"


@pytest.mark.parametrize(
    ("log", "arguments", "message"),
    [
        (LOG, "--out log.csv", "over the input"),
        (LOG, "--out link.csv", "over the input"),
        (LOG, "--out nowhere/out.csv", "cannot write nowhere"),
        (LOG, "--out out.xlsx", "writes CSV"),
        (LOG, "--out a.svg --plot a.svg", "two outputs"),
        (LOG, "--columns z", "no column 'z'"),
        (LOG, "--columns y,note", "line 2: column 'note' needs a number, got 'a'"),
        ("t,note\n0,a\n", "", "no numeric column"),
        ("date,y\n01/02/2024,1\n", "", "give --dayfirst or --monthfirst"),
        ("t,y\n0,1\n1,-999\n", "", "--missing -999"),
        ("t,y\n0,1\n1,2\n2,3\n0,4\n", "", "--time-order join"),
        ("t,y\n0,1\n1,2\n2,3\n0,4\n", "--time-order keep", "line 5: the time runs backwards"),
        ("t,y\n0,1\n", "--sheet A", "no workbook"),
    ],
)
def test_errors_are_one_line_and_change_nothing(run, log, arguments, message):
    Path("link.csv").symlink_to("log.csv")
    status, out, err = run(log, arguments)
    assert (status, out, err.count("\n")) == (1, "", 1)
    assert message in err
    assert Path("log.csv").read_text() == log
    assert sorted(path.name for path in Path().iterdir()) == ["link.csv", "log.csv"]


def test_the_examples_in_the_help_parse(capsys):
    with pytest.raises(SystemExit):
        main(["smooth", "--help"])
    examples = re.findall(r"^  statlin (smooth .*)", capsys.readouterr().out, re.MULTILINE)
    parser = argparse.ArgumentParser()
    smooth_command.register(parser.add_subparsers())
    assert [parser.parse_args(each.split()).run for each in examples] == [smooth_command.run] * 4


def test_a_written_table_reads_back_and_a_failed_write_leaves_the_old_one(tmp_path):
    path = tmp_path / "out.csv"
    stamps = pd.date_range("2023-10-29 00:30:00.25Z", periods=3, freq="h").tz_convert(
        "Europe/Berlin"
    )
    columns = {"time": stamps, "a,b": np.array([1 / 3, np.nan, 1e-300])}
    writing.write_csv(path, columns)
    with pytest.raises(ZeroDivisionError):
        writing.write_csv(path, {"x": T}, progress=lambda share: 1 / 0)
    found = sl.read_log(path)
    assert (list(found.index), list(tmp_path.iterdir())) == (list(stamps), [path])
    np.testing.assert_array_equal(found["a,b"], columns["a,b"])


def test_a_command_can_tell_gaps_and_uneven_rows(tmp_path):
    parser, path = argparse.ArgumentParser(), tmp_path / "log.csv"
    reading.add_options(parser)
    path.write_text("t,u,y\n0,1,2\n1,3,\n2,5,6\n4,7,8\n")
    log = reading.read(path, parser.parse_args([]), ["u", "y"])
    assert "line 5: the time step is 2 s, but usually 1 s" in log.unevenness()
    with pytest.raises(ValueError, match="line 3: column 'y' needs a number in every row"):
        log.numbers(["u", "y"])
    with pytest.warns(RuntimeWarning, match="--sample-time"):
        log = reading.read(path, parser.parse_args([]), ["t", "u"])
    assert (log.is_timed, log.unevenness()) == (False, None)
    assert log.numbers(["U", "t"]).tolist() == [[1, 0], [3, 1], [5, 2], [7, 4]]
