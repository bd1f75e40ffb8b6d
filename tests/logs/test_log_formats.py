"""MATLAB files and workbooks give the table that was saved, or a message that names the file."""

import datetime
import re
import struct
import zipfile

import numpy as np
import pandas as pd
import pytest
from scipy.io import savemat
from scipy.sparse import eye

import statlin as sl
from statlin.logs import matlab

T = np.arange(12) / 4
X = np.cos(T)
GYRO = np.sin(T[:, None] * [1, 2, 3])
AXES = {f"gyro {k + 1}": GYRO[:, k] for k in range(3)}


@pytest.fixture
def saved(tmp_path):
    def save(variables, **options):
        savemat(tmp_path / "log.mat", variables, **options)
        return tmp_path / "log.mat"

    return save


def check(frame, index, columns):
    np.testing.assert_array_equal(frame.index, index)
    np.testing.assert_equal({name: frame[name].to_numpy() for name in frame}, columns)


def structs(**fields):
    return np.array(list(zip(*fields.values(), strict=True)), [(name, object) for name in fields])


@pytest.mark.parametrize(
    ("variables", "options"),
    [
        ({"t": T[:, None], "gyro": GYRO, "x": X[:, None]}, {}),
        ({"gyro": GYRO.T, "x": X, "time": T}, {"do_compression": True}),
        ({"tout": T, "gyro": GYRO, "x": X}, {"format": "4"}),
        ({"time_ms": (1000 * T).astype("u2"), "gyro": GYRO, "x": X}, {}),
        ({"t": T, "gyro": GYRO, "x": X, "fs": 4, "by": "me", "bias": [1, 2, 3], "no": []}, {}),
        ({"log": {"t": T, "gyro": GYRO, "x": X, "about": {"gain": 2}}, "fs": 4}, {}),
        ({"log": structs(t=T, gyro=GYRO, x=X)}, {}),
        ({"t": T.astype(object), "gyro": GYRO, "x": X.astype(object)}, {}),
    ],
    ids=["columns", "rows", "version 4", "integers", "settings", "struct", "structs", "cells"],
)
def test_the_ways_to_save_one_log(saved, variables, options):
    check(sl.read_log(saved(variables, **options)), T, AXES | {"x": X})


@pytest.mark.parametrize("matrix", [np.c_[T, X], np.c_[T, X].T])
def test_a_lone_matrix_is_a_table_with_no_header(saved, matrix):
    with pytest.warns(RuntimeWarning, match="'data 1' was taken as the time"):
        check(sl.read_log(saved({"data": matrix})), T, {"data 2": X})


def test_vectors_with_no_clock(saved):
    path = saved({"z": X + 2j, "on": X > 0})
    with pytest.warns(RuntimeWarning, match="sample_time="):
        sl.read_log(path)
    check(sl.read_log(path, sample_time=0.25), T, {"z real": X, "z imag": [2] * 12, "on": X > 0})


def test_several_logs_in_one_file(saved):
    runs = {"a": {"t": T, "x": X}, "b": {"t": T + 9, "x": -X}}
    listed = {"run": structs(t=[T, T + 9], x=[X, -X])}
    for variables, first, second in ((runs, "a", "b"), (listed, "run(1)", "run(2)")):
        with pytest.raises(ValueError, match=re.escape(f"sheet={first!r}")):
            sl.read_log(saved(variables))
        check(sl.read_log(saved(variables), sheet=second), T + 9, {"x": -X})
    path = saved({"time": T, "gyro": GYRO, "t_gps": T[:10], "x": X[:10]})
    with pytest.warns(RuntimeWarning, match=r"left out .*\['t_gps', 'x'\].*time="):
        check(sl.read_log(path), T, AXES)
    check(sl.read_log(path, time="t_gps"), T[:10], {"x": X[:10]})


def test_dates_as_text_and_as_day_numbers(saved):
    stamps = pd.date_range("2024-01-31", periods=12, freq="10min")
    check(sl.read_log(saved({"when": list(stamps.astype(str)), "x": X})), stamps, {"x": X})
    # MATLAB counts from the year 0, which has 366 days, and Python from the year 1.
    path = saved({"t": stamps[0].toordinal() + 366 + np.arange(12) / 144, "x": X})
    with pytest.warns(RuntimeWarning, match="time_unit='matlab'"):
        sl.read_log(path)
    check(sl.read_log(path, time_unit="matlab"), stamps, {"x": X})


def test_what_cannot_be_read_is_named(saved):
    with pytest.warns(RuntimeWarning, match=r"\['links'\] left out"):
        check(sl.read_log(saved({"t": T, "x": X, "links": eye(12)})), T, {"x": X})
    with pytest.raises(ValueError, match="writetable"):
        sl.read_log(path := saved({"links": eye(12)}))
    path.write_bytes(b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\2IM" + bytes(384) + b"\x89HDF")
    with pytest.raises(ValueError, match=r"log\.mat.*7\.3.*-v7"):
        sl.read_log(path)
    path.write_text("# Created by Octave\n# name: t\n# columns: 1\n 0\n 1\n# name: x\n 5\n 6\n")
    with pytest.raises(ValueError, match=r"Octave.*-v7"):
        sl.read_log(path)


def test_sizes_and_types_are_checked_before_scipy_reads(saved, monkeypatch):
    monkeypatch.setattr("scipy.io.matlab.loadmat", lambda file: pytest.fail("it was read"))
    path = saved({"s": {"x": X.astype(object)}})
    whole = path.read_bytes()
    vast = whole.replace(struct.pack("2i", 1, 12), struct.pack("2i", 40_000, 40_000))
    untyped = whole.replace(struct.pack("2i", 9, 8), struct.pack("2i", 99, 8))
    halved = whole.replace(struct.pack("3i", 6, 8, 6), struct.pack("3i", 6, 8, 0x806))  # complex
    for content in (vast, untyped, halved, whole[:-4]):
        path.write_bytes(content)
        with pytest.raises(ValueError, match=r"log\.mat: it is a damaged MATLAB file"):
            sl.read_log(path)
    monkeypatch.setattr(matlab, "MOST_BYTES", 2**20)
    halves = {"a": {"x": np.zeros(70_000)}, "b": np.zeros(70_000)}
    for is_packed in (True, False):
        with pytest.raises(ValueError, match="limit of 1 MiB"):
            sl.read_log(saved(halves, do_compression=is_packed))


@pytest.fixture
def book(tmp_path):
    def save(days, form, epoch=None):
        made = pytest.importorskip("openpyxl").Workbook()
        made.epoch = epoch or made.epoch
        made.active.append(["time", "x"])
        for k, day in enumerate(days):
            made.active.append([day, k])
            made.active.cell(k + 2, 1).number_format = form
        made.save(tmp_path / "log.xlsx")
        return tmp_path / "log.xlsx"

    return save


@pytest.mark.parametrize("step", [250, 5, 2500, 1_000_001])
@pytest.mark.parametrize(
    ("day", "form"),
    [(0, "hh:mm:ss.000"), (2, "[h]:mm:ss"), (45322, "yyyy-mm-dd hh:mm:ss"), (45322, "General")],
)
def test_times_finer_than_a_millisecond_survive(book, step, day, form):
    ticks = 123 + step * np.arange(12)
    unit = "excel" if form == "General" else None
    index = sl.read_log(book(day + ticks / 86400e6, form), time_unit=unit).index
    if day > 2:
        found = (index - pd.Timestamp("2024-01-31")).total_seconds()
        # Sixteen digits of such a day number hold about a microsecond.
        np.testing.assert_allclose(1e6 * found, ticks, rtol=0, atol=1.01)
    else:
        np.testing.assert_allclose(1e6 * (index - 86400 * day), ticks, rtol=0, atol=1e-3)


@pytest.mark.parametrize("form", ["yyyy-mm-dd hh:mm", "General"])
@pytest.mark.parametrize("decimals", [6, 8, 10, 16])
def test_rounding_in_day_numbers_is_not_taken_for_time(book, form, decimals):
    filled_down = np.cumsum([45322] + [1 / 24] * 99).round(decimals)
    expected = pd.date_range("2024-01-31", periods=100, freq="h")
    np.testing.assert_array_equal(sl.read_log(book(filled_down, form)).index, expected)


def test_a_workbook_that_counts_from_1904(book):
    index = sl.read_log(book([1.5, 2], "yyyy-mm-dd hh:mm", datetime.datetime(1904, 1, 1))).index
    assert list(index) == [pd.Timestamp("1904-01-02 12:00"), pd.Timestamp("1904-01-03")]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (rb"schemas.openxmlformats.org/(spreadsheetml|officeDocument)/2006", rb"purl.oclc.org/\1"),
        (rb"<fill><patternFill ?/></fill>", b"<fill/>"),
        (rb"<v>3</v>", b"<v>NaN</v>"),
        (rb'r="B3"', b'r="3B"'),
        (rb' s="1"', b' s="77"'),
        (rb"</sheetData>", b""),
    ],
)
def test_a_workbook_that_cannot_be_parsed_is_named(book, tmp_path, old, new):
    path = tmp_path / "odd.xlsx"
    with zipfile.ZipFile(book(T, "0.00")) as plain, zipfile.ZipFile(path, "w") as odd:
        for name in plain.namelist():
            odd.writestr(name, re.sub(old, new, plain.read(name)))
    with pytest.raises(ValueError, match=r"odd\.xlsx: it is a damaged or unusual workbook"):
        sl.read_log(path)
