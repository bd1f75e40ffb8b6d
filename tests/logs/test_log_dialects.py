"""Random tables, written in random dialects, come back as they were."""

import csv
import io
import random

import numpy as np
import pandas as pd
import pytest

import statlin as sl

NAMES = ["x", "Temp (°C)", "flow rate", "p_1", "Größe", "a,b", "=1+1", "$v$", "speed [m/s]", "RH %"]
WORDS = ["ok", "door open", "a, b; c", 'said "no"', "room 12"]
DATES = [
    ["%Y-%m-%d %H:%M:%S"],
    ["%Y-%m-%dT%H:%M:%S.%f"],
    ["%d.%m.%Y %H:%M:%S"],
    ["%m/%d/%Y %I:%M:%S %p"],
    ["%d/%m/%y %H:%M:%S"],
    ["%d %b %Y %H:%M:%S"],
    ["%Y%m%d%H%M%S"],
    ["%Y/%m/%d", "%H:%M:%S"],
    ["%Y", "%m", "%d", "%H", "%M", "%S"],
]
TITLES = {1: ["time"], 2: ["date", "time"], 6: ["year", "month", "day", "hour", "minute", "second"]}
PREAMBLES = [["Export of logger 7"], ["# by A. Smith, 2024"], ["Rate:", "10"], [], ["Site", "Oslo"]]


def time_columns(pick, seconds):
    """Their names, their cells by row, and the index that they stand for."""
    stamps = pd.Timestamp("2023-11-27 22:00") + pd.to_timedelta(seconds, unit="s")
    style = pick(["dates"] * 4 + ["seconds", "epoch", "zoned"])
    if style == "seconds":
        return ["t"], [[float(s) / 4] for s in seconds], seconds / 4
    if style == "epoch":
        zeros = "0" * pick([0, 3, 6, 9])
        return (
            ["timestamp"],
            [[f"{t.timestamp():.0f}{zeros}"] for t in stamps],
            stamps.tz_localize("UTC"),
        )
    if style == "zoned":
        stamps = stamps.tz_localize(pick(["Asia/Kolkata", "America/Denver"]))
        return ["time"], [[t.isoformat()] for t in stamps], stamps
    forms = pick(DATES)
    return TITLES[len(forms)], [[t.strftime(form) for form in forms] for t in stamps], stamps


def written(rows, separator, pick):
    if separator == "aligned":
        widths, align = (
            [max(map(len, c)) for c in zip(*rows, strict=True)],
            pick([str.ljust, str.rjust]),
        )
        return ["  ".join(map(align, row, widths)) for row in rows]
    text, quoting = io.StringIO(), pick([csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
    extra = pick([[], [], [""]])
    csv.writer(text, delimiter=separator, quoting=quoting).writerows(row + extra for row in rows)
    return text.getvalue().splitlines()


@pytest.mark.parametrize("seed", range(100))
def test_round_trip(tmp_path, seed):
    rng, pick = np.random.default_rng(seed), random.Random(seed).choice
    length, names = pick([4, 9, 30]), list(map(str, rng.permutation(NAMES)[: pick([1, 2, 5])]))
    separator, decimal = pick([",", ";", "\t", "|", "aligned"]), pick(".,")
    gap = pick(["", "NaN", "NA", "n/a", "null", "-", "#N/A", "?"])
    values = rng.normal(size=(length, len(names))) * 10.0 ** rng.integers(-2, 6, len(names))
    form = pick(["{!r}", "{:.2f}", "{:.4E}", "{:,.4f}", "{:+.0f}"])
    values = np.vectorize(lambda v: float(form.format(float(v)).replace(",", "")))(values)
    values[1:][rng.random((length - 1, len(names))) < 0.1] = np.nan

    def spelled(value, form=form):
        marks = str.maketrans(".,", ",." if decimal == "," else ".,")
        return gap if np.isnan(value) else form.format(float(value)).translate(marks)

    seconds = np.cumsum(rng.integers(1, 4000, length))
    titles, times, index = time_columns(pick, seconds)
    times = [[spelled(c, "{:.2f}") if isinstance(c, float) else c for c in row] for row in times]
    notes = [[pick(WORDS)] for _ in range(length)] if pick([0, 0, 1]) else [[]] * length
    is_first = pick([True, True, False])
    rows = [
        time + cells if is_first else cells + time
        for time, row, note in zip(times, values, notes, strict=True)
        for cells in [[*map(spelled, row), *note]]
    ][:: pick([1, 1, -1])]
    columns = names + ["note"] * len(notes[0])
    header = [titles + columns if is_first else columns + titles]
    if pick([0, 0, 1]):
        header.append(["[-]" if name in titles else "[V]" for name in header[0]])
    between = " " if separator == "aligned" else separator
    lines = [between.join(pick(PREAMBLES)) for _ in range(pick([0, 0, 1, 3]))]
    lines += written(header + rows, separator, pick) + pick([[], [""], ["", between * 2, ""]])
    encoding = pick(["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "cp1252"])
    (path := tmp_path / "log.txt").write_bytes(
        pick(["\n", "\r\n", "\r"]).join(lines).encode(encoding)
    )

    frame = sl.read_log(path)
    assert list(frame.columns) == columns
    assert list(frame.index) == list(index)
    np.testing.assert_array_equal(frame[names], values)
    assert frame[columns[len(names) :]].to_numpy().tolist() == notes
