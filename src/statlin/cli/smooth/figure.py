"""The figure of `statlin smooth`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib import dates

from statlin.cli import common
from statlin.cli.reading import LogFile
from statlin.display.plots import band, plain
from statlin.logs.request import Places
from statlin.support import checks
from statlin.support.checks import Array

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from statlin.cli.smooth.smooth_command import Smoothed

PANELS = 12
SERIES = 10
POINTS = 4000  # of a line, beyond which a screen shows no more


def draw(
    log: LogFile, found: dict[str, Smoothed], series: list[Places], labels: Sequence[str | None]
) -> Figure:
    """A row for each column: its values and estimate, and beside them its rate."""
    names = [name for name, column in found.items() if _varies(column.mean[:, 0])] or list(found)
    if len(names) > PANELS or len(series) > SERIES:
        checks.warn(
            f"the figure shows only the first {PANELS} columns and {SERIES} series; "
            "choose columns with --columns"
        )
    names = names[:PANELS]
    index = log.frame.index
    is_dated = index.dtype.kind == "M"
    has_rate = found[names[0]].mean.shape[1] > 1
    times = (index.tz_localize(None) if is_dated else index).to_numpy()
    figure = common.new_figure(12 if has_rate else 8, 0.9 + 2 * len(names))
    panels = figure.subplots(len(names), 1 + has_rate, sharex=True, squeeze=False)
    for name, row in zip(names, panels, strict=True):
        column = found[name]
        values = log.numbers([name], may_be_missing=True)[:, 0]
        for k, (rows, label) in enumerate(zip(series[:SERIES], labels, strict=False)):
            shown = rows[_telling(column.mean[rows, 0])]
            color = f"C{k}"
            dots = rows[_telling(np.where(column.is_outlier[rows], np.nan, values[rows]))]
            dots = dots[~column.is_outlier[dots]]
            row[0].plot(
                times[dots], values[dots], ".", color="0.6", ms=2.5, label="measured", zorder=0
            )
            for j, panel in enumerate(row):
                # A leading space keeps matplotlib from hiding a name that begins with _.
                title = "estimate" if len(series) == 1 else f" {_label(label or '')}"
                band(panel, times[shown], column.mean[shown, j], column.std[shown, j], title, color)
        if column.is_outlier.any():  # at the edge if they are far off, so that they set no scale
            spikes = np.flatnonzero(column.is_outlier)
            limits = row[0].get_ylim()
            heights = values[spikes].clip(*limits)
            row[0].plot(times[spikes], heights, "kx", ms=5, label="outlier", clip_on=False)
            row[0].set_ylim(limits)
        row[0].set_title(_label(name), loc="left", fontsize="medium")
        if has_rate:
            unit = "second" if log.is_timed else "row"
            row[1].set_title(f"its rate, per {unit}", loc="left", fontsize="medium")
    concise: Any = dates.ConciseDateFormatter
    for panel in panels[-1]:
        panel.set_xlabel(_label(index.name))
        if is_dated:
            panel.xaxis.set_major_formatter(concise(panel.xaxis.get_major_locator()))
    keys: dict[str, Any] = {}
    for panel in panels[:, 0]:
        for handle, text in zip(*panel.get_legend_handles_labels(), strict=True):
            keys.setdefault(text, handle)
    figure.legend(keys.values(), keys, loc="outside upper center", ncols=7, frameon=False)
    return figure


def _label(text: str) -> str:
    return plain(text if len(text) <= 70 else text[:69] + "…")


def _varies(values: Array) -> bool:
    seen = values[np.isfinite(values)]
    return bool(len(seen) and np.ptp(seen))


def _telling(values: Array) -> Places:
    """The rows worth drawing: the first, the lowest and the highest of each stretch."""
    size = len(values) // POINTS
    if size < 3:
        return np.arange(len(values))
    starts = np.arange(0, len(values) - size + 1, size)
    blocks = values[: len(starts) * size].reshape(-1, size)
    lowest = np.where(np.isnan(blocks), np.inf, blocks).argmin(axis=1)
    highest = np.where(np.isnan(blocks), -np.inf, blocks).argmax(axis=1)
    return np.unique(np.concatenate([starts, starts + lowest, starts + highest, [len(values) - 1]]))
