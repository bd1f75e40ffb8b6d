"""`identify`, and the command line around it."""

import json

import numpy as np
import pandas as pd
import pytest
from support import close

import statlin as sl
from statlin.cli import main
from statlin.tables import read_columns


def tank(seed, rows=400):
    """A tank that drains as the square root of its level, in awkward units."""
    rng = np.random.default_rng(seed)
    u, level = np.repeat(rng.uniform(0.2, 2, rows // 20), 20), np.ones(rows)
    for k in range(rows - 1):
        level[k + 1] = level[k] + 0.4 * (u[k] - np.sqrt(level[k]))
    return pd.DataFrame(
        {"pump": 1e3 * u, "$level$": 50 + 1e-2 * (level + 0.01 * rng.normal(size=rows))}
    )


def test_a_nonlinear_plant_is_simulated_far_better_than_by_a_linear_model():
    (u, y), (test_u, test_y), shares = tank(0).to_numpy().T, tank(1).to_numpy().T, []
    plant = sl.identify(u, y, members=3, progress=shares.append)
    simulated = plant.simulate(test_u, y_init=test_y[:20])
    theta = np.linalg.lstsq(np.column_stack([y[:-1], u[:-1], u[:-1] ** 0]), y[1:], rcond=None)[0]
    linear = test_y.copy()
    for k in range(19, len(linear) - 1):
        linear[k + 1] = theta @ [linear[k], test_u[k], 1]
    assert simulated.mean.shape == (400, 1)
    assert np.std(simulated.mean[:, 0] - test_y) < 0.3 * np.std(linear - test_y)
    assert shares == sorted(shares)
    assert shares[-1] == 1
    tracked = sl.UKF(plant.members[0]).filter(test_y, u=test_u)
    assert np.std(tracked.outputs.mean[50:, 0] - test_y[50:]) < 0.1 * np.std(test_y)


@pytest.mark.parametrize(
    ("u", "y", "message"),
    [
        (np.ones(100), np.arange(100.0) ** 2, "u is constant"),
        (np.arange(10.0), np.arange(10.0), "at least 30 rows"),
        (np.arange(100.0), np.arange(99.0), "same number of rows"),
        (np.arange(100.0), np.r_[np.nan, np.arange(99.0)], "y must be finite"),
        (np.arange(100.0), np.sin(np.arange(100.0)), "lower the order"),
    ],
)
def test_records_that_cannot_serve(u, y, message):
    with pytest.raises(ValueError, match=message):
        sl.identify(u, y)


def test_the_cascaded_tanks(outside, capsys):
    folder = outside("sysid/cascaded_tanks")
    arguments = [
        str(folder / "train.csv"),
        "--test",
        str(folder / "test.csv"),
        "--init",
        "50",
        "--json",
    ]
    assert main(["identify", *arguments, "--input", "u", "--output", "y"]) == 0
    assert json.loads(capsys.readouterr().out)["test_rmse"]["y"] <= 0.35


def test_the_command_scores_what_the_library_simulates(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    train, test = tank(0, 100), tank(1, 60)
    train.to_csv("train.csv", index=False)
    test.to_csv("test.csv", index=False, sep=";")
    arguments = "identify train.csv --input pump --output $level$ --test test.csv"
    arguments += " --init 9 --seed 3 --plot fit.png --json"
    assert main(arguments.split()) == 0
    simulated = sl.identify(train.pump, train["$level$"], seed=3).simulate(
        test.pump, y_init=test["$level$"][:9]
    )
    expected = np.sqrt(np.mean((simulated.mean[9:, 0] - test["$level$"][9:]) ** 2))
    close(json.loads(capsys.readouterr().out)["test_rmse"]["$level$"], expected)
    assert (tmp_path / "fit.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("content", "more", "message"),
    [
        (None, "", "log.csv: No such file"),
        (b"", "", "is empty"),
        (b"u,z\n1,2\n", "", "no column 'y'; its first line names ['u', 'z']"),
        (b"u,y,y\n1,2,3\n", "", "more than one column 'y'"),
        (b"u,y\n1,2\n3,n/a\n", "", "line 3: column 'y' needs a number, got 'n/a'"),
        (b"u,y\n1,5,2,5\n", "", "line 2: 4 values under 2 names"),
        (b"u;y\n1,5;2\n", "", "decimal point"),
        (b"\xff\xfeu\x00", "", "not UTF-8"),
        (b"u,y\n1,2\n", "", "leaves none to score"),
        (b"u,y\n1,2\n3,4\n", "--init 1 --plot nowhere/fit.png", "cannot write nowhere/fit.png"),
        (b"u,y\n1,2\n3,4\n", "--init 1 --plot log.csv", "cannot save a figure"),
        (b"u,y\n1,2\n3,4\n", "--init 1", "at least 30 rows"),
    ],
)
def test_errors_are_one_line(tmp_path, monkeypatch, capsys, content, more, message):
    monkeypatch.chdir(tmp_path)
    if content is not None:
        (tmp_path / "log.csv").write_bytes(content)
    assert main(f"identify log.csv --input u --output y --json {more}".split()) == 1
    out, err = capsys.readouterr()
    assert (out, err.count("\n")) == ("", 1)
    assert message in err


@pytest.mark.parametrize(
    "content",
    [
        b'\xef\xbb\xbf"y","u"\r\n2,1\r\n4,3e0\r\n,\r\n',
        b"u\tnote\ty\n1\ta, b\t2\n\n3\t\t4",
        b"u ; y;\n 1; 2;\n3 ;4;\n",
    ],
)
def test_ordinary_dialects(tmp_path, content):
    (tmp_path / "log.csv").write_bytes(content)
    close(read_columns(tmp_path / "log.csv", ["u", "y"]), [[1, 2], [3, 4]])
