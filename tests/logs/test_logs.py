"""Logs as they are really saved give the right table, or a message that names cause and cure."""

import argparse
import gzip
import json
import re
import sys

import numpy as np
import pandas as pd
import pytest

import statlin as sl
from statlin.cli import reading
from statlin.logs import body

NAN = np.nan


@pytest.fixture
def read(tmp_path):
    def read(content, **options):
        path = tmp_path / "log"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return sl.read_log(path, **options)

    return read


def check(frame, index, **columns):
    is_dated = isinstance(index[0], str)
    assert isinstance(frame.index, pd.DatetimeIndex) if is_dated else frame.index.dtype == float
    assert list(frame.index) == [pd.Timestamp(t) if is_dated else t for t in index]
    assert list(frame.columns) == list(columns)
    for name, values in columns.items():
        np.testing.assert_equal(frame[name].tolist(), values)


@pytest.mark.parametrize(
    ("path", "options"),
    [
        ("messy_logs/phyphox_gps.csv", {}),
        ("messy_logs/hobo_humidity.txt", {}),
        ("messy_logs/dwd_solar.txt", {"missing": -999}),
        ("more_logs/air_quality.csv", {"missing": -200}),
        ("more_logs/arduino_repeated_seconds.csv", {}),
        ("more_logs/campbell_toa5.dat", {}),
        ("more_logs/dwd_current_weather.csv", {}),
        ("more_logs/hobo_temperature.csv", {}),
        ("more_logs/ndbc_buoy.txt", {}),
        ("more_logs/phyphox_gps_walk.csv", {"missing": -1}),
        ("more_logs/sensor_logger_accelerometer.csv", {}),
        ("more_logs/witrox_oxygen.txt", {"dayfirst": False}),
    ],
)
def test_real_logs(outside, path, options):
    """The options are those that each file's own message advises."""
    folder, name = path.split("/")
    expected = json.loads(outside(f"{folder}/expected.json").read_text("utf-8"))[name]
    frame = sl.read_log(outside(path), **options)
    steps = frame.index[1:] - frame.index[:-1]
    steps = np.asarray(steps / np.timedelta64(1, "s") if steps.dtype.kind == "m" else steps)
    column = frame[expected["mean_column"]]
    assert [frame.index.name] == expected["time_column"] or len(expected["time_column"]) > 1
    assert (len(frame), column.count()) == (expected["data_rows"], expected["mean_count"])
    assert [column.mean(), steps.sum(), np.median(steps)] == pytest.approx(
        [expected[key] for key in ("mean", "time_span_s", "median_abs_step_s")], rel=1e-9
    )
    values = frame[expected["value_columns"]]
    assert (values.dtypes == "float64").all()
    assert list(values.columns[values.isna().all()]) == expected["wholly_missing_value_columns"]


@pytest.mark.parametrize(
    "content",
    [
        "t,x,y\n0,1.5,2\n1,,-3\n2,1200.25,4",
        "sep=;\r\nt;x;y;\r\n0;1,5;2;\r\n1;n/a;(3);\r\n;;;\r\n2;1.200,25;4;\r\n;;;\r\n",
        '"t","x","y"\r"0","1,5","2"\r"1","#N/A","−3"\r"2","1 200,25","4"\r',
        't,x,y\n0,1.5,2\n1,--,3-\n2,"1,200.25",4\n\0\0\0\x1a',
        "t       x    y\n0     1.5    2\n1           -3\n2 1200.25    4\n",
        "# by 2 sensors\n# t x y\n0 15D-1 2\n# a remark\n1 NaN -3\n2 1200.25 4\n",
        "Model,A7\nRate,100\nStart,2024-01-01\n\nt,x,y\ns,V,V\n0,1.5,2\n1,?,-3\n2,1200.25,4\n",
        "Device,Serial,Gain\n7,8,9\nt,x,y\n0,1.5,2\n1,?,-3\nt,x,y\n2,1200.25,4\n",
        ",Tank,\nt,x,y\n[s],[m],[-]\n2,1200.25,4\n1,NULL,-3\n0,1.5,2\n",
        "|t|x|y|\n|---|---|---|\n| 0 | 1.5 kg | 2 |\n| 1 | - | -3 |\n| 2 | 1200.25 kg | 4 |\n",
        "t\tx\ty\n0\t1.5\t2\n1\t\t-3\n2\t1200.25\t4\n".encode("utf-16-be"),
        "t;x;y;;,,,\n0;1,5;2;;\n;;;;,,,\n,,,\n1;;-3;;,\n2;1200,25;4;;\n;;;;,,,\n",
        't,x,y,;;\n"0",1.5,2,;;\n1,,-3,\n,,,;;\n2,1200.25,4,\n\t\t\n|||\n',
        "t x y\n0 1.5 2\n,,,\n1 NaN -3\n2 1200.25 4\n",
        "t;x;y\ns;V;V\nZeit;Spannung;Rest\n0;1,5;2\n1;;-3\n2;1200,25;4\n",
        gzip.compress(b"t,x,y\n0,1.5,2\n1,,-3\n2,1200.25,4", mtime=0),
    ],
    ids=lambda content: repr(content[:24]),
)
def test_layouts(read, content):
    check(read(content), [0, 1, 2], x=[1.5, NAN, 1200.25], y=[2, -3, 4])


@pytest.mark.parametrize(
    ("names", "cells", "first"),
    [
        ("when", "Mon Jan 15 13:05:0{} 2024", "2024-01-15 13:05"),
        ("when", "Mon Jan 15 13:05:0{} CET 2024", "2024-01-15 12:05Z"),
        ("when", "Mon Jan 15 2024 13:05:0{} GMT+0530 (India Standard Time)", "2024-01-15 07:35Z"),
        ("when", "January 15th, 2024 at 12:05:0{} AM", "2024-01-15 00:05"),
        ("when", "15/Jan/2024:13:05:0{} -0800", "2024-01-15 21:05Z"),
        ("when", "15. März 2024 13:05:0{},25", "2024-03-15 13:05:00.25"),
        ("when", "2024年1月5日 13:05:0{}", "2024-01-05 13:05"),
        ("when", "20240105T13050{}Z", "2024-01-05 13:05Z"),
        ("when", "2024-01-05_13-05-0{}", "2024-01-05 13:05"),
        ("when", "2024:01:05 13:05:0{}.123456789", "2024-01-05 13:05:00.123456789"),
        ("Date Time, GMT-05:00", "06/13/19 01:05:0{} PM", "2019-06-13 18:05Z"),
        ("Date;Time;zone", "2024-01-05;13:05:0{};EST", "2024-01-05 18:05Z"),
        ("Date;Time", "15/01/2024;13.05.0{}", "2024-01-15 13:05"),
        ("Date;Time", "1/15/24;1:05:0{} p", "2024-01-15 13:05"),
        ("when", "[2024-01-15 13:05:0{}]", "2024-01-15 13:05"),
        ("Date;Time", "20240105;09050{}", "2024-01-05 09:05"),
        ("YY;MM;DD;hh;mm;ss", "2024;1;5;13;5;{}", "2024-01-05 13:05"),
        ("Year;Month;Day;Time", "2024;Feb;5;13:05:0{}", "2024-02-05 13:05"),
        ("year;doy;hour;minute;second", "2024;60;13;5;{}", "2024-02-29 13:05"),
        ("MESS_DATUM", "2024010513050{}", "2024-01-05 13:05"),
        ("timestamp", "170000000{}.25", "2023-11-14 22:13:20.25Z"),
        ("timestamp", "170000000{}123", "2023-11-14 22:13:20.123Z"),
        ("timestamp", "170000000{}123456", "2023-11-14 22:13:20.123456Z"),
        ("timestamp", "170000000{}123456789", "2023-11-14 22:13:20.123456789Z"),
        ("Time", "13:05:0{}:250", 47100.25),
        ("Time", "2 days 00:00:0{}", 172800),
        ("Time", "01:0{}.5", 60.5),
        ("t_ms", "1{}000", 10),
        ("uptime (ns)", "170{}000000000", 1700),
    ],
)
def test_times(read, names, cells, first):
    frame = read(f"{names};x\n" + "".join(f"{cells.format(k)};{k}.5\n" for k in range(3)))
    if isinstance(first, str):
        times = [str(pd.Timestamp(first) + pd.Timedelta(seconds=k)) for k in range(3)]
    else:
        times = [first + k for k in range(3)]
    check(frame, times, x=[0.5, 1.5, 2.5])


@pytest.mark.parametrize(
    ("stamps", "expected"),
    [
        ("01/02/2024 23:00|01/02/2024 23:30|02/02/2024 00:00", "2024-02-01 23:00"),
        ("01/02/2024 23:00|01/02/2024 23:30|01/03/2024 00:00", "2024-01-02 23:00"),
        ("01/02/2024|13/02/2024|14/02/2024", "2024-02-01"),
        ("24-01-30|24-01-31|24-02-01", "2024-01-30"),
        ("45296.25|45296.5|45297", "2024-01-05 06:00"),
        ("1700|1871|2020", "1700-01-01"),
        ("2024-01-05 24:00|2024-01-06 01:00|2024-01-06 02:00", "2024-01-06"),
    ],
)
def test_dates_that_the_file_settles(read, stamps, expected):
    frame = read("date,x\n" + "".join(f"{stamp},1\n" for stamp in stamps.split("|")))
    assert frame.index[0] == pd.Timestamp(expected)
    assert frame.index.is_monotonic_increasing


AUTUMN = "time,x\n" + "".join(f"2023-10-29 02:{m},1\n" for m in ("00", "30", "00", "30"))
RESTART = "t,x\n5,1\n7,2\n9,3\n0,4\n2,5\n"
DAILY = "date,x\n01/02/2024,1\n01/03/2024,2\n"


@pytest.mark.parametrize(
    ("content", "message", "options", "index", "x"),
    [
        (DAILY, "dayfirst=True", {"dayfirst": True}, ["2024-02-01", "2024-03-01"], [1, 2]),
        (DAILY, "dayfirst=False", {"dayfirst": False}, ["2024-01-02", "2024-01-03"], [1, 2]),
        (RESTART, "line 5.*order='join'", {"order": "join"}, [5, 7, 9, 11, 13], [1, 2, 3, 4, 5]),
        (RESTART, "order='sort'", {"order": "sort"}, [0, 2, 5, 7, 9], [4, 5, 1, 2, 3]),
        (
            AUTUMN,
            "timezone=",
            {"timezone": "Europe/Berlin"},
            [f"2023-10-29 {t}Z" for t in ("00:00", "00:30", "01:00", "01:30")],
            [1] * 4,
        ),
        ("t;x\n0;1,5\n1;-999,0\n", r"3.*missing=\[-999\]", {"missing": -999}, [0, 1], [1.5, NAN]),
        ("t,x\n0,1.5\n1,-999\n", r"valid=\[-999\]", {"valid": [-999]}, [0, 1], [1.5, -999]),
        ("t,x\n0,ERR\n1,2\n", r"2.*missing=\['ERR'\]", {"missing": "err"}, [0, 1], [NAN, 2]),
        ('t,x\n0,"1,234"\n1,998\n', "decimal='.'", {"decimal": "."}, [0, 1], [1234, 998]),
        ("t;x\n0;1.002\n1;998\n", "decimal=','", {"decimal": ","}, [0, 1], [1002, 998]),
        ("t,x\n0,1\n,2\n2,3\n", "line 3.*untimed", {"skip": "untimed"}, [0, 2], [1, 3]),
        ("t,x\n0,1\n1,2,5\n2,3\n3,4\n", r"3 values.*skip=\[3\]", {"skip": 3}, [0, 2, 3], [1, 3, 4]),
        ('t,x\n0,1\n1,"2\n2,3\n', "line 3.*quotation", {"skip": [3]}, [0, 2], [1, 3]),
        ("time,x\n5000000000000,1\n", "time_unit", {"time_unit": "ns"}, [5000], [1]),
        (
            "Time,x\n130558,1\n130559,2\n130600,3\n",
            "clock without colons",
            {"time": "Time", "time_format": "%H%M%S"},
            [47158, 47159, 47160],
            [1, 2, 3],
        ),
        (
            "date,x\n24/01/13,1\n24/01/14,2\n",
            "year first",
            {"time": "date", "time_format": "%y/%m/%d"},
            ["2024-01-13", "2024-01-14"],
            [1, 2],
        ),
        (
            "date,x\n050124,1\n060124,2\n070124,3\n",
            "time_format",
            {"time": "date", "time_format": "%d%m%y"},
            ["2024-01-05", "2024-01-06", "2024-01-07"],
            [1, 2, 3],
        ),
    ],
)
def test_what_is_ambiguous_is_settled_by_the_option_named(
    read, content, message, options, index, x
):
    with pytest.raises(ValueError, match=message):
        read(content)
    check(read(content, **options), index, x=x)


@pytest.mark.parametrize(
    ("content", "message", "index", "x"),
    [
        ("t,x\n0,1\n1,2\nTotal,3\n", "line 4.*Total", [0, 1], [1, 2]),
        ("t,x\n0,1\nLogger restarted\n1,2\n", "line 3", [0, 1], [1, 2]),
        ("t,x\n0,1\n1,2\n2", "too few values on line 4", [0, 1, 2], [1, 2, NAN]),
        ("t,x\n0,-999\n1,-999\n", "only -999", [0, 1], [NAN, NAN]),
        ("t,x\n0,1\n1,9999\n", r"missing=\[9999\]", [0, 1], [1, 9999]),
        (
            "date,x\nsoon,1\n2024-01-02,2\n2024-01-03,3\n",
            "line 2",
            ["2024-01-02", "2024-01-03"],
            [2, 3],
        ),
        ("timestamp,x\n112574307,1\n", "time_unit", [112574307], [1]),
        ("t;x\n0.5;7,870\n", "separate thousands", [0.5], [7870]),
        ("date,x\n01.02.2024,1\n", "dayfirst", ["2024-02-01"], [1]),
        ("time,x\n23:59,1\n00:00,2\n", "hours and minutes", [86340, 86400], [1, 2]),
    ],
)
def test_nothing_is_dropped_or_guessed_in_silence(read, content, message, index, x):
    with pytest.warns(RuntimeWarning, match=message):
        check(read(content), index, x=x)


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (" \n", {}, "is empty"),
        ("t,x\n", {}, "no rows of data"),
        ("Time  Wind speed  Temp\n0 20.5 50.5\n1 21.5 51.5\n", {}, "4 names over 3 values"),
        ("Time Wind speed Temp\n0 20.5 50.5\n1 21.5 51.5\n", {}, "4 names over 3 values"),
        (",0,1\n" + "".join(f"{k},0.5,0.1\n" for k in range(9)), {"time": "column 1"}, "header=1"),
        ("u,y\n1,5,2,5\n", {}, "line 2: 4 values under 2 names"),
        ("t;x\n0;1,5\n1;2.25\n", {}, "line 3.*decimal mark"),
        ("t,x\n0,1 kg\n1,2 kg\n2,5 g\n", {}, "line 4.*in kg"),
        ("date,x\n2024-02-28,1\n2024-02-30,2\n", {}, "line 3.*no date"),
        ("date,x\n13/02/2024,1\n", {"dayfirst": False}, "no date when read month first"),
        ("time,x\n2024-01-01 10:00Z,1\n2024-01-01 11:00,2\n", {}, "line 3.*no time zone"),
        ("time,x\n2024-03-31 02:30,1\n", {"timezone": "Europe/Berlin"}, "skip the time"),
        ("time,x\n2024-03-31 02:30,1\n", {"timezone": "Mars"}, "no time zone 'Mars'"),
        ("t,x\n0,1\n", {"time": "when"}, r"no column 'when'; its columns are \['t', 'x'\]"),
        ("t,x,x\n0,1,2\n", {"columns": ["x"]}, "more than one column 'x'"),
        ("t,x\n0,1\n", {"time": "t", "columns": ["t"]}, "both the time and data"),
        ("t,x\n0,1\n", {"order": "up"}, "order must be one of"),
        ("t,x\n0,1\n", {"encoding": "klingon"}, "no text encoding"),
        (b"t,x \xb0C\n0,1\n", {"encoding": "utf-8"}, "not utf-8 text"),
        (bytes(range(256)), {}, "not a text file"),
        ('[{"t": 0, "x": 1}]', {}, "JSON"),
        (gzip.compress(b"t,x\n0,1\n" * 99, mtime=0)[:-12], {}, "cannot be unpacked"),
    ],
    ids=lambda value: repr(value)[:24],
)
def test_refusals(read, content, options, message):
    with pytest.raises(ValueError, match=message):
        read(content, **options)


@pytest.mark.skipif(sys.platform == "win32", reason="Windows allows no such name")
def test_a_files_name_cannot_steer_the_terminal(tmp_path):
    (path := tmp_path / "a\x1b[2J.csv").write_text("")
    with pytest.raises(ValueError, match=r"a\\x1b\[2J\.csv': it is empty"):
        sl.read_log(path)


def test_a_file_with_no_time_keeps_its_order_and_its_gaps(read):
    def unclocked(content, **options):
        with pytest.warns(RuntimeWarning, match="no column was found to be the time.*sample_time="):
            return read(content, **options)

    check(unclocked("u,y\n3,1\n,\n2,5\n"), [0, 1, 2], u=[3, NAN, 2], y=[1, NAN, 5])
    check(unclocked("Gain,2\nu,y\n1,2\n3,4\n"), [0, 1], u=[1, 3], y=[2, 4])
    check(unclocked("flow rate\n1,5\n\n3,25\n"), [0, 1, 2], **{"flow rate": [1.5, NAN, 3.25]})
    check(unclocked("T,p\n21,1\n20,2\n"), [0, 1], T=[21, 20], p=[1, 2])
    check(unclocked("time,y\n2,1\n1,5\n", columns=["time", "y"]), [0, 1], time=[2, 1], y=[1, 5])


def test_sample_time_is_the_clock_of_a_log_that_has_none(read):
    frame = read("u,y\n3,1\n,\n2,5\n", sample_time=0.25)
    check(frame, [0, 0.25, 0.5], u=[3, NAN, 2], y=[1, NAN, 5])
    assert frame.index.name == "time"
    check(
        read("id,x\n" + "a,1\nb,1\n" * 2, by="id", sample_time=2),
        [0, 0, 2, 2],
        id=list("abab"),
        x=[1] * 4,
    )
    check(read("1,5\n2,4\n", sample_time=3), [0, 3], **{"column 1": [1, 2], "column 2": [5, 4]})
    with pytest.raises(ValueError, match=r"times of its own, in \['t'\].*time=False"):
        read("t,x\n7,1\n7,2\n", sample_time=0.5)
    check(read("t,x\n7,1\n7,2\n", sample_time=0.5, time=False), [0, 0.5], t=[7, 7], x=[1, 2])
    for wrong in (0, -1, NAN, np.inf, "fast", True, np.timedelta64(10, "ms"), [1, 2]):
        with pytest.raises((ValueError, TypeError), match="sample_time"):
            read("x\n1\n", sample_time=wrong)
    with pytest.raises(ValueError, match=r"time_unit=\.\.\. cannot go with it"):
        read("x\n1\n", sample_time=10, time_unit="ms")


def test_the_commands_take_a_sample_time_and_advise_only_their_own_options(tmp_path):
    parser = argparse.ArgumentParser()
    reading.add_options(parser)
    path = tmp_path / "log.csv"
    path.write_text("u,y\n3,1\n2,5\n")
    with pytest.warns(RuntimeWarning, match="--sample-time …, or --no-time"):
        reading.read(path, parser.parse_args([]))
    log = reading.read(path, parser.parse_args(["--sample-time", "0.1"]))
    assert (log.is_timed, list(log.seconds)) == (True, [0, 0.1])
    path.write_text(RESTART)
    with pytest.raises(ValueError, match=r"rows are out of order$"):
        reading.read(path, parser.parse_args([]))


def test_a_clock_with_no_name_that_restarts_is_pointed_out(read):
    content = lines(lambda k: f"{500 * (k % 15)},{k % 4}", 30)
    with pytest.warns(RuntimeWarning, match="time='column 1' and order='join', with time_unit="):
        read(content)
    frame = read(content, time="column 1", order="join", time_unit="ms")
    check(frame, np.arange(30) / 2, **{"column 2": np.arange(30) % 4})


@pytest.mark.parametrize("first", range(3))
def test_settings_beside_the_data_are_text(read, first):
    settings = ["Source,A", "Points,30", "Mode,Peak", *(f"Gain {c},2.5" for c in "uvwxyz")][first:]
    settings += [","] * 30
    with pytest.warns(RuntimeWarning, match="'column 4' was taken as the time"):
        frame = read(lines(lambda k: f"{settings[k]},,{k / 4},{k % 3},", 30))
    check(frame[["column 5"]], np.arange(30) / 4, **{"column 5": np.arange(30) % 3})
    frame = read("t,x,key,value\n" + lines(lambda k: f"{k},{k % 3},{settings[k]}", 30))
    check(frame[["x"]], range(30), x=np.arange(30) % 3)


def test_details_above_a_table_whose_first_column_is_empty(read):
    details = "Samples,9,9\nDate,2021/03/15,2021/03/15\nStart,0,0\nGain,1,1\nStep,0.5,0.5\n"
    frame = read(
        details.replace("\n", ",\n") + "X,u,y,Comment\n" + lines(lambda k: f",{k},7", 9),
        sample_time=0.5,
    )
    check(frame[["u", "y"]], np.arange(9) / 2, u=np.arange(9), y=[7] * 9)


def test_a_zone_may_stand_in_any_header_row(read):
    content = "day;clock;x;y;z\n7;unit;V;V;V\nDatum;Zeit (UTC);p;q;r\n31.01.2024;10:00;1;2;3\n"
    check(read(content), ["2024-01-31 10:00Z"], x=[1], y=[2], z=[3])
    check(read(content, header=3), ["2024-01-31 10:00Z"], p=[1], q=[2], r=[3])


@pytest.mark.parametrize(
    ("name", "cells", "index"),
    [
        ("time", "12958 12959 13000", [5398, 5399, 5400]),
        ("time", "130559.5 130600 130600.5", [47159.5, 47160, 47160.5]),
        ("time (hhmm)", "50 100 1305", [3000, 3600, 47100]),
        ("date", "24/01/13 24/01/14", ["2024-01-13", "2024-01-14"]),
        ("date", "24-01-13_1:05PM 24-01-14_1:05PM", ["2024-01-13 13:05", "2024-01-14 13:05"]),
    ],
)
def test_the_format_that_is_advised_fits_the_file(read, name, cells, index):
    content = f"{name},x\n" + "".join(f"{cell},1\n" for cell in cells.split())
    with pytest.raises(ValueError, match="time_format=") as caught:
        read(content)
    form = re.search("time_format='(.*?)'", str(caught.value))[1]
    check(read(content, time=name, time_format=form), index, x=[1] * len(index))


def test_a_marker_that_fills_one_column_is_missing_in_all(read):
    x = np.random.default_rng(0).uniform(18, 25, 50).round(2)
    x[[7, 8, 30]] = -127
    content = pd.DataFrame({"t": range(50), "x": x, "dead": -127}).to_csv(index=False)
    with pytest.warns(RuntimeWarning, match=r"-127 was taken to mean missing in \['x', 'dead'\]"):
        check(read(content), range(50), x=np.where(x < 0, NAN, x), dead=[NAN] * 50)
    check(read(content, valid=-127), range(50), x=x, dead=[-127] * 50)


def test_numbers_near_a_marker_are_numbers(read):
    check(read("t,x,p\n0,-999,998\n1,-950,999\n"), [0, 1], x=[-999, -950], p=[998, 999])


@pytest.mark.parametrize(
    ("marker", "usual"), [(-200, (2, 1400)), (-127, (18, 25)), (-1, (0, 3)), (99, (0, 12))]
)
def test_a_loggers_own_marker_is_pointed_out(read, marker, usual):
    x = np.random.default_rng(0).uniform(*usual, 500).round(2)
    x[[7, 8, 90]] = marker
    content = pd.DataFrame({"t": range(500), "x": x}).to_csv(index=False)
    with pytest.warns(RuntimeWarning, match=rf"line 9.*missing=\[{marker}\]"):
        np.testing.assert_array_equal(read(content).x, x)
    np.testing.assert_array_equal(read(content, valid=marker).x, x)
    assert list(np.flatnonzero(read(content, missing=marker).x.isna())) == [7, 8, 90]


def test_a_marker_that_the_clock_passes_through_is_a_time(read):
    check(read("t,x\n0,1\n1,0\n2,3\n3,2\n", missing=[0, 2]), [0, 1, 2, 3], x=[1, NAN, 3, NAN])
    content = "date,hour,minute,x\n2024-01-31,0,0,0\n2024-01-31,1,0,5\n2024-01-31,2,0,6\n"
    check(read(content, missing=0), [f"2024-01-31 0{k}:00" for k in range(3)], x=[NAN, 5, 6])
    for marker in (-1, 999):
        with pytest.raises(ValueError, match=r"no time in .* line 3"):
            read(f"t,x\n0,1\n{marker},2\n2,3\n", missing=marker)


def test_levels_limits_and_zeros_are_no_markers(read):
    wave = np.sin(np.arange(300) / 9)
    columns = {
        "levels": np.repeat([-5, *range(14)], 20),
        "clipped": np.clip(12 * wave, -10, 10).round(3),
        "switched": np.where(wave > 0, 1000 + wave, 0).round(3),
    }
    frame = read(pd.DataFrame({"t": range(300)} | columns).to_csv(index=False))
    np.testing.assert_array_equal(frame, pd.DataFrame(columns))


@pytest.mark.parametrize("zone", [" +0100", "+0100", " -0530", " +1000", "+01", " +01:00"])
def test_an_offset_between_spaces_belongs_to_the_time(read, zone):
    stamps = [f"2024-01-31 10:0{k}:00{zone}" for k in range(3)]
    rows = "".join(f"{stamp} -1200 {k}.5\n" for k, stamp in enumerate(stamps))
    check(read("time x y\n" + rows), stamps, x=[-1200] * 3, y=[0.5, 1.5, 2.5])


def lines(row, count):
    return "".join(f"{row(k)}\n" for k in range(count))


@pytest.mark.parametrize("header", ["", "t,x\n"])
def test_rows_from_before_a_column_was_added_are_not_titles(read, header):
    content = header + lines(lambda k: f"{k},1.5" + ",7" * (k >= 12), 60)
    with pytest.raises(ValueError, match=f"values on lines .*header={len(header) // 4} "):
        read(content)
    with pytest.warns(RuntimeWarning, match="too few values|as the time"):
        assert len(read(content, header=len(header) // 4)) == 60
    with pytest.warns(RuntimeWarning, match="values on lines 2, 3, .* left out"):
        assert len(read("t,x\n0,1\n1,2\nt,x,y\n" + lines(lambda k: f"{k + 2},1,2", 9))) == 9


@pytest.mark.parametrize(
    "start",
    [
        "n,x\n0,1\n1,1\nSensor timeout, retrying\n",
        "t,x\ns,V\n0,1\n1,1\nERROR,time\n",
        "0,1\n1,1\novf,ovf\n",
    ],
)
def test_an_early_line_of_text_is_not_the_header(read, start):
    line = start.count("\n")
    content = start + lines(lambda k: f"{k + 2},1", 9)
    with pytest.raises(ValueError, match=rf"skip=\[{line}\]"):
        read(content, time=False)
    assert read(content, skip=line, time=False).to_numpy().tolist() == [[k, 1] for k in range(11)]


def test_a_zone_in_the_name_is_converted_from(read):
    frame = read("Time (GMT+02:00),x\n2024-03-01 10:00,1\n", timezone="UTC")
    check(frame, ["2024-03-01 08:00Z"], x=[1])
    assert frame.index.name == "time"


def test_each_series_passes_midnight_and_the_end_of_summer_by_itself(read):
    rows = "".join(f"{k},2024-10-27 0{hour}:00\n" for hour in (1, 2, 2, 3) for k in "ab")
    found = read("id,time\n" + rows, by="id", timezone="Europe/Berlin").index
    assert list(found) == list(pd.date_range("2024-10-26 23:00Z", periods=4, freq="h").repeat(2))
    rows = "".join(f"{k},{clock}\n" for k in "ab" for clock in ("23:59:59", "0:00:00", "0:00:01"))
    assert list(read("id,time\n" + rows, by="id").index) == [86399, 86400, 86401] * 2


@pytest.mark.parametrize("form", ["csv", "parquet"])
def test_long_ids_stay_whole_beside_a_gap(read, form):
    ids = [89490200001234561, None, 89490200001234562]
    frame = pd.DataFrame({"t": range(3), "id": pd.array(ids, "Int64")})
    frame["n"] = pd.array([1, None, 2], "Int64")
    found = read(getattr(frame, f"to_{form}")(index=False))
    check(found, [0, 1, 2], id=[str(ids[0]), NAN, str(ids[2])], n=[1, NAN, 2])


@pytest.mark.parametrize("dtype", ["string", "string[pyarrow]", "category", object])
def test_a_gap_in_a_parquet_column_of_any_type(read, dtype):
    frame = pd.DataFrame({"t": range(3), "on": pd.array([True, None, False], "boolean")})
    frame["name"] = pd.Series(["a", None, "b"], dtype=dtype)
    frame["x"] = pd.Series(["1.5", None, "2"], dtype=dtype)
    found = read(frame.to_parquet())
    assert found.isna().to_numpy().tolist() == [[False] * 3, [True] * 3, [False] * 3]
    assert list(found["name"].dropna()) == ["a", "b"]
    assert list(found["x"].dropna()) == [1.5, 2]


def test_a_marker_is_found_in_single_precision(read):
    content = pd.DataFrame({"t": [0, 1], "x": np.float32([-999.9, 1.5])}).to_parquet()
    with pytest.raises(ValueError, match=r"missing=\[-999.9\]"):
        read(content)
    check(read(content, missing=-999.9), [0, 1], x=[NAN, 1.5])


def test_exports_and_names_that_look_like_something_else(read):
    t, x = [0, 0.5, 1], [7.5, 3.5, 4.5]
    from_r = '"t" "x"\n' + lines(lambda k: f'"{k + 1}" {t[k]} {x[k]}', 3)
    check(read(from_r), t, **{"column 1": [1, 2, 3]}, x=x)
    check(read("id,t,x\n--,-,----\n" + lines(lambda k: f"1,{t[k]},{x[k]}", 3)), t, id=[1] * 3, x=x)
    for ids in (["#1", "#2", "#3"] * 2, ["1", "#2"] * 3):
        content = "id,t\n" + "".join(f"{name},{k}\n" for k, name in enumerate(ids))
        check(read(content, by="id"), range(6), id=ids)
    rain = read("Year,Month,Day,Hour,mm\n" + lines(lambda k: f"2024,3,1,{k},{k * k}", 3))
    check(rain, [f"2024-03-01 0{k}:00" for k in range(3)], mm=[0, 1, 4])
    with pytest.raises(ValueError, match=r"line 22.*ERR"):
        read("t,x\n" + lines(lambda k: f"{k},{1.5 if k < 20 else 'ERR'}", 90))


def test_repeated_stamps_and_text_are_kept(read):
    frame = read('t,x,note\n0,1,5" pipe\n0,2,"a,\nb"\n1,3,NA\n')
    check(frame, [0, 0, 1], x=[1, 2, 3], note=['5" pipe', "a,\nb", "NA"])


def test_each_series_has_its_own_clock(read):
    content = "id,t,x\n07,0,1\n07,1,2\n07,2,3\n7,0,4\n7,1,5\n"
    with pytest.raises(ValueError, match="by="):
        read(content)
    check(read(content, by="id"), [0, 1, 2, 0, 1], id=["07"] * 3 + ["7"] * 2, x=[1, 2, 3, 4, 5])


def test_names_stay_over_their_columns(read):
    check(
        read('"date","x"\n"1","2024-01-05",2.5\n'), ["2024-01-05"], **{"column 1": [1], "x": [2.5]}
    )
    aligned = read("t  air temp  note\n0       1.5  room 12\n1            ok\n2       2.5  ok\n")
    check(aligned, [0, 1, 2], **{"air temp": [1.5, NAN, 2.5], "note": ["room 12", "ok", "ok"]})


def test_several_header_rows(read):
    frame = read(",Accel,,Gyro,\ntime,x,y,x,y\nms,g,g,rad/s,rad/s\n0,1,2,3,4\n500,1,2,3,4\n")
    assert list(frame.columns) == ["Accel x", "Accel y", "Gyro x", "Gyro y"]
    assert (frame.index[1], frame.attrs["units"]["Gyro y"]) == (0.5, "rad/s")


@pytest.mark.parametrize(
    ("encoding", "name"),
    [("cp1252", "Größe (°C)"), ("cp1250", "Wilgotność i prędkość"), ("cp1251", "Температура")],
)
def test_code_pages(read, encoding, name):
    assert list(read(f"t;{name}\n0;1\n".encode(encoding)).columns) == [name]


def test_what_comes_after_the_sample_is_read_with_the_same_care(read, monkeypatch):
    monkeypatch.setattr(body, "SAMPLE", 20)
    monkeypatch.setattr(body, "CHUNK", 1)
    lines = ["t;x;note", *(f"{k};{k};" for k in range(400)), "400;0,5;°", "401;--;"]
    frame = read("\n".join(lines).encode("cp1252"))
    check(frame, list(range(402)), x=[*range(400), 0.5, NAN], note=[NAN] * 400 + ["°", NAN])
    with pytest.raises(ValueError, match="line 404: column 'x' needs a number, got 'oops'"):
        read("\n".join([*lines, "402;oops;"]))


CLEAN = pd.DataFrame(
    {"x": [1.234, NAN, 1e-30], "n": [1.0, 2.0, 3.0]},
    index=pd.DatetimeIndex(["2024-01-02", "2024-01-02 00:00:01.5", "2024-01-03"], name="when"),
)


def test_workbooks(tmp_path):
    pytest.importorskip("openpyxl")
    path = tmp_path / "log.xlsx"
    with pd.ExcelWriter(path) as book:
        pd.DataFrame({"about": ["nothing"]}).to_excel(book, sheet_name="Notes", index=False)
        CLEAN.to_excel(book, sheet_name="A", startrow=2, startcol=1)
    check(sl.read_log(path), list(map(str, CLEAN.index)), **CLEAN.to_dict("list"))
    with pd.ExcelWriter(path, mode="a") as book:
        (2 * CLEAN).to_excel(book, sheet_name="B")
    with pytest.raises(ValueError, match="sheet='A'"):
        sl.read_log(path)
    assert sl.read_log(path, sheet="B").n.tolist() == [2, 4, 6]
    path.write_bytes(path.read_bytes()[:-99])
    with pytest.raises(ValueError, match="damaged"):
        sl.read_log(path)


def test_parquet(tmp_path):
    pytest.importorskip("pyarrow")
    path, zoned = tmp_path / "log.parquet", CLEAN.tz_localize("Asia/Tokyo")
    zoned[::-1].astype({"n": "Int64"}).to_parquet(path)
    check(sl.read_log(path), list(map(str, zoned.index)), **CLEAN.to_dict("list"))
    path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(ValueError, match="damaged"):
        sl.read_log(path)


@pytest.mark.parametrize(
    ("start", "module", "extra"),
    [(b"PK\3\4", "openpyxl", "excel"), (b"PAR1", "pyarrow", "parquet")],
)
def test_a_missing_extra_is_named(read, monkeypatch, start, module, extra):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(ImportError, match=rf"statlin\[{extra}\]: pip install"):
        read(start)


def test_an_extra_that_cannot_load_says_why(read, monkeypatch, tmp_path):
    (tmp_path / "pyarrow.py").write_text("raise ImportError('it wants another NumPy')")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "pyarrow", raising=False)
    with pytest.raises(ImportError, match="pyarrow cannot load: it wants another NumPy"):
        read(b"PAR1")


NOON = ["2024-01-31 12:00", "2024-01-31 13:00", "2024-01-31 14:00"]


@pytest.mark.parametrize(
    ("names", "row"),
    [
        ("Date,Time,x", "2024-01-31 00:00:00,{hour}:00:00,{x}"),
        ("Date,Time,x", "1/31/2024 12:00:00 AM,{hour}:00:00,{x}"),
        ("Date,Time,x", "45322,{share:.7f},{x}"),
        ("Date,HR,x", "2024-01-31,{hour},{x}"),
        ("time,x", "1/31/24 {half}:00:00\u202fPM,{x}"),
        ("Date Time x", "01/31/2024 {half}:00:00 PM {x}"),
        ("Date Time x", "31 Jan 2024 {hour}:00:00 {x}"),
    ],
)
def test_a_date_and_its_time_of_day_are_joined(read, names, row):
    rows = [row.format(hour=h, half=h % 12 or 12, share=h / 24, x=h - 11) for h in (12, 13, 14)]
    check(read("\n".join([names, *rows])), NOON, x=[1, 2, 3])


def test_a_header_with_two_names_for_a_stamp_may_repeat(read):
    names, rows = "Date Time x\n", [f"31 Jan 2024 {11 + k}:00:00 {k}\n" for k in range(1, 7)]
    frame = read("".join([names, *rows[:5], names, rows[5]]))
    assert frame["x"].tolist() == [1, 2, 3, 4, 5, 6]
    assert "the header is repeated on line 7" in frame.attrs["notes"]


@pytest.mark.parametrize("kind", ["xlsx", "parquet", "durations"])
def test_cells_that_hold_dates_and_times_of_day_are_joined(tmp_path, kind):
    stamps, path = pd.DatetimeIndex(NOON), tmp_path / "log.xlsx"
    days = stamps.normalize()
    clocks = stamps - days if kind == "durations" else stamps.time
    frame = pd.DataFrame({"Date": days, "Time": clocks, "x": [1, 2, 3]})
    (frame.to_excel if kind == "xlsx" else frame.to_parquet)(path, index=False)
    check(sl.read_log(path), NOON, x=[1, 2, 3])


@pytest.mark.parametrize("values", [[63, 64], [13, 12]])
def test_a_heart_rate_or_humidity_is_not_the_hour(read, values):
    frame = read("Date,HR\n2024-01-01,{}\n2024-01-02,{}\n".format(*values))
    check(frame, ["2024-01-01", "2024-01-02"], HR=values)


def test_short_years_stand_last_if_that_gives_daily_rows(read):
    check(read("date,x\n13/01/24,1\n14/01/24,2\n"), ["2024-01-13", "2024-01-14"], x=[1, 2])


def test_a_filter_says_when_it_leaves_a_logs_seconds_unused(read):
    log, kf = read("t,id,x\n0,a,0\n0.1,a,1\n0.2,a,2\n"), sl.KF(sl.constant_velocity("x", Qc=1, R=1))
    for options in ({}, {"by": "id"}):
        with pytest.warns(RuntimeWarning, match="give time='t'"):
            kf.smooth(log, **options)
        assert kf.smooth(log, time="t", **options).mean[-1] == pytest.approx([2, 10])
