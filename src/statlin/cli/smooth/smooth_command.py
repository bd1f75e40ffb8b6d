"""`statlin smooth`: estimates, rates and their uncertainty for the columns of a log."""

from __future__ import annotations

import argparse
import json
import math
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from statlin.cli import common, reading, writing
from statlin.cli.reading import LogFile
from statlin.cli.smooth import angles
from statlin.cli.smooth.trend import signal
from statlin.cli.smooth.trend.noise_fit import MODELS
from statlin.cli.smooth.trend.spikes import SIGMAS
from statlin.display.alignment import aligned
from statlin.logs.layout import distinct
from statlin.logs.order import series_of
from statlin.logs.request import Mask, Places
from statlin.models.ready import SUFFIXES
from statlin.support import checks, destinations
from statlin.support.checks import Array
from statlin.support.progress import progress_bar

if TYPE_CHECKING:
    import pandas as pd

DESCRIPTION = """\
Smooth the numeric columns of a log: text, .xlsx, .mat or Parquet. The noise of each
column is fitted by maximum likelihood, and its outliers are left out."""
EXAMPLES = """\
examples:
  statlin smooth log.csv
  statlin smooth log.csv --columns temp humidity --out smooth.csv --plot smooth.png
  statlin smooth station.txt --missing -999 --dayfirst --model random_walk --json
  statlin smooth fleet.xlsx --time stamp --by vehicle --out tracks.csv"""
SHOWN = 60  # rows of the printed table


class Smoothed(NamedTuple):
    """One column, over all the series. `fits` has each series' facts for the report."""

    mean: Array
    std: Array
    is_outlier: Mask
    fits: list[dict[str, Any]]
    circle: angles.Circle | None


def register(commands: common.Commands) -> None:
    parser = commands.add_parser(
        "smooth",
        help="smooth the columns of a log, with rates and standard deviations",
        usage="%(prog)s LOG [--time COL] [--columns COL ...] [--model MODEL] [--out F.csv]\n"
        "                      [--plot F.png] [--by COL] [--angles COL ...] [--json]\n"
        "                      [options for reading]",
        description=DESCRIPTION,
        epilog=EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("log", type=Path, metavar="LOG")
    add(
        "--columns", nargs="+", action="extend", metavar="COL", help="default: all that are numeric"
    )
    add(
        "--model",
        type=lambda text: text.replace("-", "_"),
        choices=list(MODELS),
        default="auto",
        metavar="MODEL",
        help="auto (the default), random_walk, constant_velocity or constant_acceleration",
    )
    add(
        "--out",
        type=destinations.named,
        metavar="F.csv",
        help="save one row for each row of the log; - is standard output",
    )
    add("--plot", type=destinations.named, metavar="F.png", help="save a figure")
    add("--by", metavar="COL", help="a column that tells several series apart")
    wrapping = parser.add_mutually_exclusive_group().add_argument
    wrapping(
        "--angles",
        nargs="+",
        action="extend",
        default=[],
        metavar="COL",
        help="angles that wrap, beside those whose name or unit says so",
    )
    wrapping("--no-angles", action="store_true", help="take every column as a plain number")
    add("--json", action="store_true", help="print the report as JSON, and nothing else")
    reading.add_options(parser)
    parser.set_defaults(run=run)


def run(options: argparse.Namespace) -> None:
    common.check_outputs([options.log], figure=options.plot, table=options.out)
    log = reading.read(options.log, options, options.columns, options.by)
    by = log.name(options.by) if options.by else None
    names = _chosen(log, by, is_asked=options.columns is not None)
    ids = log.frame[by].to_numpy(object, na_value=None) if by else None
    series = [np.arange(len(log.frame))] if ids is None else series_of(ids)
    labels = [None if ids is None else ids[rows[0]] for rows in series]
    told = log.request.find_all(options.angles, names)
    seconds = log.seconds
    found = {}
    _check_order(log, seconds, series)
    if not by:
        _check_one_series(log, seconds)
    with progress_bar("Smoothing") as show:
        for k, name in enumerate(names):
            values = log.numbers([name], may_be_missing=True)[:, 0]
            mean, std = np.empty((2, len(values), len(MODELS[options.model])))
            circle = None if options.no_angles else angles.find(log, name, series, name in told)
            found[name] = column = Smoothed(mean, std, np.empty(len(values), bool), [], circle)
            for j, (label, rows) in enumerate(zip(labels, series, strict=True)):
                one = _smooth(seconds[rows], values[rows], options.model, circle)
                mean[rows] = one.mean
                std[rows] = one.std
                column.is_outlier[rows] = one.is_outlier
                column.fits.append({"column": name, "series": label} | _facts(one, values[rows]))
                show((k + (j + 1) / len(series)) / len(names))
    if options.plot:
        from statlin.cli.smooth.figure import draw

        common.save_figure(draw(log, found, series, labels), options.plot)
    if options.out:
        _write(options.out, log, by, found)
    report = _report(log, by, found, options)
    text = json.dumps(report, indent=2) if options.json else _in_words(report, options)
    common.report(text, options.out, options.plot)


def _smooth(t: Array, values: Array, model: str, circle: angles.Circle | None) -> signal.Trend:
    if not circle:
        return signal.smooth(t, values, model)
    one = signal.smooth(t, circle.unwrapped(t, values), model)
    one.mean[:, 0] = circle.wrapped(one.mean[:, 0])
    return one


def _chosen(log: LogFile, by: str | None, is_asked: bool) -> list[str]:
    names = [name for name in log.frame.columns if name != by]
    if is_asked:
        for name in names:
            log.numbers([name], may_be_missing=True)
    else:
        names = [name for name in names if log.frame[name].dtype.kind in "iuf"]
    if not names:
        raise log.request.error(
            f"it has no numeric column to smooth, only {checks.listed(log.frame.columns)} "
            f"beside the time {log.frame.index.name!r}"
        )
    return names


def _check_order(log: LogFile, seconds: Array, series: list[Places]) -> None:
    for rows in series:
        back = np.flatnonzero(np.diff(seconds[rows]) < 0)
        if len(back):
            raise log.request.error(
                "the time runs backwards, which cannot be smoothed; give --time-order sort or join",
                log.lines[rows[back[0] + 1]],
            )


def _check_one_series(log: LogFile, seconds: Array) -> None:
    """Warn if something like an id tells apart rows that share a time, or that take turns."""
    import pandas as pd

    first = log.frame.iloc[:10_000]
    is_shared = np.mean(np.diff(seconds, prepend=-1) == 0) >= 0.25
    for name, column in first.items():
        if column.hasnans or not 1 < column.nunique() < len(column) / 4:
            continue
        pairs = pd.DataFrame({"time": seconds[: len(column)], "id": column.to_numpy()})
        is_id = column.nunique() <= 2 * pairs.time.value_counts().max() < len(column) / 2
        if (is_shared and is_id and not pairs.duplicated().any()) or _take_turns(first, name):
            log.request.warn(
                f"neighbouring rows differ in {name!r}, but were smoothed as one series; "
                f"if they are several, give {reading.as_flag('by', name)}"
            )
            return


def _take_turns(frame: pd.DataFrame, name: str) -> bool:
    """Whether values are far closer to the last with the same label than to the row before."""
    if frame[name].dtype.kind == "f" or (frame[name] != frame[name].shift()).mean() < 0.25:
        return False
    values = frame.reset_index(drop=True).select_dtypes(float)
    within = values.groupby(frame[name].to_numpy()).diff().abs().mean()
    return bool(((within > 0) & (3 * within < values.diff().abs().mean())).any())


def _facts(one: signal.Trend, values: Array) -> dict[str, Any]:
    def finite(value: float) -> float | None:
        return float(value) if math.isfinite(value) else None

    infinite = np.isinf(values).sum()
    remarks = [
        f"{one.regimes} regimes, of which this is the longest" if one.regimes > 1 else "",
        one.remark,
        f"{one.breaks:,} break(s)" if one.breaks else "",
        f"{infinite} infinite, taken as missing" if infinite else "",
    ]
    return {
        "model": _model_of(one),
        "values": int(np.isfinite(values).sum()),
        "outliers": int(one.is_outlier.sum()),
        "breaks": one.breaks,
        "regimes": one.regimes,
        "noise_std": finite(one.noise),
        "Qc": [finite(root * root) for root in one.drive],
        "last": finite(one.mean[-1, 0]),
        "last_std": finite(one.std[-1, 0]),
        "remark": "; ".join(filter(None, remarks)),
    }


def _model_of(one: signal.Trend) -> str | None:
    driven = [k for k, root in enumerate(one.drive) if root]
    if not driven:
        return None
    if driven[0] == 0 and len(one.drive) > 1:
        return "random_walk with drift"
    return ("random_walk", "constant_velocity", "constant_acceleration")[driven[0]]


def _write(path: Path, log: LogFile, by: str | None, found: dict[str, Smoothed]) -> None:
    index = log.frame.index if log.is_timed else log.frame.index.astype(int)
    columns = {index.name: index} | ({by: log.frame[by]} if by else {})
    digits = {}
    taken = [*columns, *found]

    def add(name: str, suffix: str, values: Array | Mask, places: int) -> None:
        """The log's own names stay, so that a column called x_rate is not taken for x's rate."""
        title = distinct([*taken, name + suffix])[-1] if name + suffix in taken else name + suffix
        title = title if suffix else name
        if title != name + suffix:
            log.request.note(f"{name + suffix!r} is taken, so that output is called {title!r}")
        if suffix:
            taken.append(title)
        columns[title] = values
        digits[title] = places

    for name, column in found.items():
        for suffix, mean, std in zip(SUFFIXES, column.mean.T, column.std.T, strict=False):
            add(name, suffix, mean, 10 if suffix or np.all(np.abs(mean) < 1e6 * std) else 15)
            add(name, f"{suffix}_std", std, 6)
        add(name, "_outlier", column.is_outlier, 1)
    with progress_bar("Writing", enabled=not destinations.is_terminal(path)) as show:
        writing.write_csv(path, columns, digits=digits, progress=show)


def _report(
    log: LogFile, by: str | None, found: dict[str, Smoothed], options: argparse.Namespace
) -> dict[str, Any]:
    index = log.frame.index
    seconds = log.seconds
    start, end = (
        t.isoformat() if index.dtype.kind == "M" else float(t) for t in (index.min(), index.max())
    )
    return {
        "log": str(options.log),
        "rows": len(index),
        "time": index.name if log.is_timed else None,
        "start": start,
        "end": end,
        "span": float(np.ptp(seconds)),
        "by": by,
        "columns": list(found),
        "angles": [name for name, column in found.items() if column.circle],
        "text_columns": [name for name in log.frame.columns if name not in (*found, by)],
        "notes": log.request.notes,
        "model": options.model,
        "fits": [fit for column in found.values() for fit in column.fits],
        "out": options.out and str(options.out),
        "plot": options.plot and str(options.plot),
    }


def _in_words(report: dict[str, Any], options: argparse.Namespace) -> str:
    span = f", from {report['start']} to {report['end']}" if report["time"] else ""
    lines = [f"Read {report['rows']:,} rows of {report['log']}{span}."]
    lines += [f"  {note}" for note in report["notes"]]
    if report["text_columns"]:
        lines.append(f"  not numbers, so not smoothed: {checks.listed(report['text_columns'])}")
    rates = ""
    if len(MODELS[report["model"]]) > 1:
        rates = f" Rates are per {'second' if report['time'] else 'row'}."
    each = "column" + (f" of each {report['by']!r}" if report["by"] else "")
    lines += [
        "",
        f"Smoothed each {each} with its noise fitted by maximum likelihood.",
        f"Spikes beyond {SIGMAS:g} standard deviations are outliers, and were left out.{rates}",
        "",
    ]
    table: list[tuple[str, ...]] = [
        ("column", "values", "outliers", "noise std", "last estimate", "its std", "model")
    ]
    for fit in report["fits"][:SHOWN]:
        figures = [
            "" if fit[key] is None else f"{fit[key]:.{digits}g}"
            for key, digits in (("noise_std", 3), ("last", 8), ("last_std", 3))
        ]
        name = fit["column"] + (f" [{fit['series'] or ''}]" if report["by"] else "")
        counts = f"{fit['values']:,}", f"{fit['outliers']:,}"
        remark = "; ".join(filter(None, (fit["model"], fit["remark"])))
        table.append((name, *counts, *figures, remark))
    lines += aligned(table, on_left=(0, len(table[0]) - 1))
    if len(report["fits"]) > SHOWN:
        lines.append(f"and {len(report['fits']) - SHOWN:,} more, which --json lists")
    lines.append("")
    lines += common.saved(estimates=options.out, figure=options.plot)
    if not report["out"]:
        lines.append("To save the estimates, give --out FILE.csv")
    return common.as_text(lines)
