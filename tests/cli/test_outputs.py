"""Where the commands and `save` write: files, pipes, devices, descriptors and terminals."""

import contextlib
import io
import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pandas as pd
import pytest

import statlin as sl
from statlin.cli import main
from statlin.support import destinations

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs FIFOs and /dev/fd")
LOG = "t,a\n" + "".join(f"{k},{k * 7 % 5}\n" for k in range(20))
BELIEF = sl.Gaussian([1.0, 2.0], 3.0)
EVIL = "a\x1b[2J\x9b\u202e\n"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("log.csv").write_text(LOG)


@pytest.fixture
def table(capfd):
    """What an ordinary file receives."""
    assert main(["smooth", "log.csv", "--out", "plain.csv"]) == 0
    capfd.readouterr()
    return Path("plain.csv").read_text()


@pytest.fixture
def terminal():
    screen, device = os.openpty()
    yield screen, f"/dev/fd/{device}"
    os.close(device)
    os.close(screen)


@pytest.mark.parametrize("name", ["-", "/dev/fd/1", "link"])
def test_data_on_standard_output_leave_the_report_to_standard_error(table, capfd, name):
    Path("link").symlink_to("/dev/fd/1")
    os.write(1, b"earlier\n")
    assert main(["smooth", "log.csv", "--out", name, "--json"]) == 0
    out, err = capfd.readouterr()
    assert (out, json.loads(err)["rows"]) == ("earlier\n" + table, 20)
    assert sorted(os.listdir()) == ["link", "log.csv", "plain.csv"]


def test_a_file_can_be_called_a_dash(table):
    assert main(["smooth", "log.csv", "--out", "./-"]) == 0
    assert Path("-").read_text() == table


def test_a_figure_with_no_suffix_is_a_png(capfdbinary):
    assert main(["smooth", "log.csv", "--plot", "-"]) == 0
    out, err = capfdbinary.readouterr()
    assert (out[:4], out[-8:-4], err[:4]) == (b"\x89PNG", b"IEND", b"Read")


@pytest.mark.parametrize("mode", ["ab", "r+b"])
def test_save_carries_on_where_an_open_file_stands(mode):
    sl.save(BELIEF, "plain.npz")
    Path("all").write_bytes(b"before")
    with open("all", mode, buffering=0) as file:
        file.seek(0, os.SEEK_END)
        sl.save(BELIEF, f"/dev/fd/{file.fileno()}")
        file.write(b"after")
    assert Path("all").read_bytes() == b"before" + Path("plain.npz").read_bytes() + b"after"


def test_save_takes_a_dash(capfdbinary):
    sl.save(BELIEF, "-")
    Path("copy.npz").write_bytes(capfdbinary.readouterr().out)
    assert sl.load("copy.npz").mean.tolist() == [1, 2]


@pytest.mark.parametrize("name", ["pipe", "link"])
def test_a_named_pipe_stays_one(table, name):
    os.mkfifo("pipe")
    Path("link").symlink_to("pipe")
    with ThreadPoolExecutor() as pool:
        received = pool.submit(Path("pipe").read_text)
        assert main(["smooth", "log.csv", "--out", name]) == 0
        assert received.result() == table
    assert Path("pipe").is_fifo()
    assert Path("link").is_symlink()


def test_the_null_device_takes_every_output(capfd):
    with open(os.devnull, "wb") as null:  # by descriptor, so that no fault could replace the device
        name = f"/dev/fd/{null.fileno()}"
        assert main(["smooth", "log.csv", "--out", name, "--plot", name]) == 0
    assert capfd.readouterr().out.startswith("Read 20 rows")
    assert destinations.is_stream(Path(os.devnull))


def test_a_link_to_a_file_stays_a_link(table):
    Path("link.csv").symlink_to("new.csv")
    assert main(["smooth", "log.csv", "--out", "link.csv"]) == 0
    assert (Path("link.csv").is_symlink(), Path("new.csv").read_text()) == (True, table)


@pytest.mark.parametrize("more", [[], ["--out", "-"]])
def test_a_closed_pipe_ends_the_command_quietly(more):
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "-m", "statlin", "smooth", "log.csv", *more]
    done = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE, check=False)
    os.close(writer)
    assert (done.returncode, done.stderr) == (141, b"")


@pytest.mark.parametrize(
    "command",
    [
        "demo --plot",
        "smooth absent.csv --out",
        "smooth absent.csv --plot",
        "identify absent.csv --input u --output y --save",
        "simulate absent.npz absent.csv --out",
    ],
)
def test_an_output_that_cannot_be_written_fails_before_anything_is_read(capfd, command):
    Path("folder.svg").mkdir()
    Path("loop.svg").symlink_to("loop.svg")
    Path("astray.svg").symlink_to("nowhere/a.svg")
    with open("log.csv") as only_read:
        for name, cause in {
            "folder.svg": "it is a folder",
            "loop.svg": "symbolic links",
            "astray.svg": "its folder does not exist",
            "log.csv/a.svg": "Not a directory",
            "a" * 300 + ".svg": "too long",
            "/dev/fd/987": "not open for writing",
            f"/dev/fd/{only_read.fileno()}": "not open for writing",
        }.items():
            assert main([*command.split(), name]) == 1
            err = capfd.readouterr().err
            assert err.startswith(f"statlin: error: cannot write {name}: ")
            assert cause in err
    assert len(os.listdir()) == 4


def test_other_names_for_one_place_are_seen_through(capfd):
    with open("log.csv", "a") as log:
        assert main(["smooth", "log.csv", "--out", f"/dev/fd/{log.fileno()}"]) == 1
    assert "over the input log.csv" in capfd.readouterr().err
    assert main(["smooth", "log.csv", "--out", "-", "--plot", "/dev/fd/1"]) == 1
    assert "two outputs" in capfd.readouterr().err


def test_a_terminal_gets_only_text_that_it_will_not_obey(terminal, capfd):
    screen, name = terminal
    Path("log.csv").write_text("t,a\x1b[2J\n0,1\n1,2\n")
    assert main(["smooth", "log.csv", "--plot", name]) == 1
    assert "it is a terminal" in capfd.readouterr().err
    assert main(["smooth", "log.csv", "--out", name]) == 0
    assert pd.read_csv(io.BytesIO(os.read(screen, 4096))).columns[1] == r"a\x1b[2J"


@pytest.mark.filterwarnings("default")
@pytest.mark.parametrize(
    "arguments",
    [
        ["smooth", f"{EVIL}.csv", "--out", f"{EVIL}.out", "--plot", f"{EVIL}.svg"],
        ["smooth", f"{EVIL}.csv", "--columns", EVIL],
        ["smooth", f"{EVIL}.absent"],
        ["smooth", "log.csv", f"{EVIL}.csv"],
        ["smooth", "log.csv", "--out", f"{EVIL}/out.csv"],
        ["simulate", f"{EVIL}.csv", "log.csv"],
    ],
)
def test_control_characters_in_a_name_are_spelled_out(capfd, arguments):
    Path(f"{EVIL}.csv").write_text(LOG)
    with contextlib.suppress(SystemExit):
        main(arguments)
    said = "".join(capfd.readouterr())
    assert r"a\x1b[2J\x9b\u202e\n" in said
    assert said.replace("\n", "").isprintable()


def test_the_library_spells_them_out_too():
    Path(EVIL).write_text("")
    with pytest.raises(ValueError, match=r"a\\x1b\[2J\\x9b\\u202e\\n"):
        sl.load(EVIL)
