"""`statlin identify` and `statlin simulate`."""

import contextlib
import io
import json

import numpy as np
import pandas as pd
import pytest
from plants import mixer, rms
from support import close

import statlin as sl
from statlin.cli import main

COLUMNS = "--input p --input q --output $a$ --output =b"


def log(seed, rows):
    u, y = mixer(seed, rows)
    return u.assign(**{"$a$": y.a, "=b": y.b}).set_index(pd.Index(0.5 * np.arange(rows), name="t"))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Logs, and what `identify` made of them."""
    with contextlib.chdir(made := tmp_path_factory.mktemp("plant")):
        log(0, 60).to_csv("one.csv")
        log(1, 50).to_csv("two.csv", sep=";", decimal=",")
        test = log(2, 40)
        test.iloc[20, 2] = np.nan
        test.to_csv("test.csv")
        arguments = (
            f"identify one.csv two.csv {COLUMNS} --test test.csv --init 9 --seed 3 --order 2"
        )
        arguments += " --members 2 --steps 3 --plot fit.png --save plant.npz --json"
        with contextlib.redirect_stdout(out := io.StringIO()):
            assert main(arguments.split()) == 0
        (made / "out.json").write_text(out.getvalue())
    return made


def test_identify_scores_what_the_library_simulates(folder):
    train, test = [log(0, 60), log(1, 50)], log(2, 40)
    u, y = (["p", "q"], ["$a$", "=b"])
    plant = sl.identify([r[u] for r in train], [r[y] for r in train], order=2, members=2, seed=3)
    found = json.loads((folder / "out.json").read_text())
    for key, each in {"test_rmse": plant, "linear_test_rmse": plant.linear}.items():
        errors = each.simulate(test[u], y_init=test[y].head(9)).mean - test[y].to_numpy()
        expected = rms(np.delete(errors[:, 0], 20)[9:]), rms(errors[9:, 1])
        close([found[key][name] / e for name, e in zip(y, expected, strict=True)], [1, 1], 1e-5)
    assert (found["order"], found["members"]) == (2, 2)
    assert found["test_ahead_rmse"].keys() == found["train_rmse"].keys() == set(y)
    assert (folder / "fit.png").read_bytes().startswith(b"\x89PNG")


def test_simulate_repeats_it_from_the_saved_plant(folder, monkeypatch, capsys):
    monkeypatch.chdir(folder)
    assert (
        main(["simulate", "plant.npz", "test.csv", "--init", "9", "--out", "y.csv", "--json"]) == 0
    )
    found, before = (
        json.loads(capsys.readouterr().out),
        json.loads((folder / "out.json").read_text()),
    )
    assert found["rmse"] == before["test_rmse"]
    written = pd.read_csv("y.csv")
    assert list(written) == ["t", "$a$", "$a$_std", "'=b", "'=b_std"]
    close(rms((written["'=b"] - log(2, 40)["=b"].to_numpy())[9:]), found["rmse"]["=b"])


@pytest.mark.filterwarnings("default:no output is known")
def test_simulate_needs_no_outputs_and_says_how_it_started(folder, monkeypatch, capsys):
    monkeypatch.chdir(folder)
    (plan := log(2, 40))[["p", "q"]].rename(columns={"q": "valve"}).to_csv("plan.csv")
    arguments = "simulate plant.npz plan.csv --input p --input valve --out plan-out.csv"
    assert main(arguments.split()) == 0
    assert "starts from the middle" in capsys.readouterr().err
    error = pd.read_csv("plan-out.csv")["$a$"] - plan["$a$"].to_numpy()
    assert rms(error[15:]) < 0.5 * plan["$a$"].std()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("plant.npz test.csv --out test.csv", "over the input"),
        ("plant.npz test.csv --out same.png --plot same.png", "two outputs"),
        ("test.csv test.csv", "cannot load"),
        ("belief.npz test.csv", "holds a Gaussian"),
        ("plant.npz test.csv --input p", "each of ['p', 'q']"),
        ("plant.npz slow.csv", "a row every 1 s, but"),
    ],
)
def test_simulate_refuses(folder, monkeypatch, capsys, arguments, message):
    monkeypatch.chdir(folder)
    sl.save(sl.Gaussian(0, 1), "belief.npz")
    log(2, 40)[::2].to_csv("slow.csv")
    assert main(["simulate", *arguments.split()]) == 1
    assert message in capsys.readouterr().err


@pytest.mark.parametrize(
    ("content", "more", "message"),
    [
        (None, "", "log.csv: No such file"),
        (b"", "", "empty"),
        (b"u,z\n1,2\n", "", "no column 'y'"),
        (b"u,y,y\n1,2,3\n", "", "more than one column 'y'"),
        (b"u,y\n1,2\nn/a,3\n", "", "line 3: column 'u' needs a number"),
        (b"u,y\n1,2\n", "", "leaves none to score"),
        (b"u,y\n1,2\n3,4\n", "--init 1 --plot nowhere/fit.png", "cannot write nowhere/fit.png"),
        (b"u,y\n1,2\n3,4\n", "--init 1 --plot log.csv", "cannot save a figure"),
        (b"u,y\n1,2\n3,4\n", "--init 1 --save log.csv", "over the input"),
        (b"u,y\n1,2\n3,4\n", "--init 1", "at least 30 rows"),
    ],
)
def test_errors_are_one_line(tmp_path, monkeypatch, capsys, content, more, message):
    monkeypatch.chdir(tmp_path)
    if content is not None:
        (tmp_path / "log.csv").write_bytes(content)
    assert main(f"identify log.csv --input u --output y --no-time --json {more}".split()) == 1
    out, err = capsys.readouterr()
    assert (out, err.count("\n")) == ("", 1)
    assert message in err


def test_a_saved_plant_knows_its_columns_in_full(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    log(0, 60).rename(columns={"p": "P (V)"}).to_csv("volts.csv")
    log(0, 60).rename(columns={"p": "P (mV)"}).to_csv("millivolts.csv")
    assert main(f"identify volts.csv {COLUMNS} --order 2 --members 1 --save p.npz".split()) == 0
    assert [main(["simulate", "p.npz", f"{name}volts.csv"]) for name in ("", "milli")] == [0, 1]
    assert "no column 'P (V)'" in capsys.readouterr().err


@pytest.mark.filterwarnings("default:the plant has 13 rows")
def test_dead_time_is_found_or_given_and_kept(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    u = np.random.default_rng(0).normal(size=110)
    pd.DataFrame({"t": np.arange(110), "u": u, "y": np.roll(u, 13)}).to_csv("log.csv", index=False)
    command = "identify log.csv --input u --output y --order 1 --members 1 --save plant.npz"
    assert main(command.split()) == 0
    assert "Dead time of u: 12 rows" in capsys.readouterr().out
    assert main(["simulate", "plant.npz", "log.csv", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["rmse"]["y"] < 0.05
    assert main(f"{command} --delay 13 --init 5 --json".split()) == 0
    printed = capsys.readouterr()
    assert json.loads(printed.out)["delay"] == {"u": 13}
    assert "give a longer --init" in printed.err
    assert main(f"{command} --delay 1 --delay 2".split()) == 1
    assert "once for each --input" in capsys.readouterr().err


def test_a_log_with_no_input_is_forecast_over_its_empty_rows(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    wave = np.sin(0.4 * np.arange(120))
    y = np.append(wave[:100] + np.random.default_rng(0).normal(0, 0.02, 100), [np.nan] * 20)
    table = pd.DataFrame({"t": np.arange(120), "y": y})
    table[:100].to_csv("log.csv", index=False)
    table.to_csv("plan.csv", index=False)
    assert (
        main(
            [
                "identify",
                "log.csv",
                "--output",
                "y",
                "--steps",
                "3",
                "--plot",
                "f.png",
                "--save",
                "plant.npz",
            ]
        )
        == 0
    )
    assert "100 rows with no input" in capsys.readouterr().out
    assert main(["simulate", "plant.npz", "plan.csv", "--init", "100", "--out", "out.csv"]) == 0
    assert rms(pd.read_csv("out.csv").y[100:] - wave[100:]) < 0.05
    assert main(["simulate", "plant.npz", "plan.csv", "--input", "t"]) == 1
    assert "the plant has no input" in capsys.readouterr().err
