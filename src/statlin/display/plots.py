"""Figures of results. Names are drawn as plain text, never as mathtext."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Ellipse
from numpy.typing import ArrayLike, NDArray

from statlin.engine.timestamps import calendar
from statlin.estimators.results.result import Result
from statlin.support import checks
from statlin.support.checks import Array
from statlin.support.facade import inside
from statlin.support.hints import NamesOrIndices, TableLike
from statlin.support.printable import visible

Z95 = 1.959964  # standard deviations in a 95% band
RADIUS95 = 2.447747  # and in a 95% ellipse
ELLIPSES = 25
PANELS = 8  # by default

Panels = Axes | Sequence[Axes] | NDArray[Any]


def plain(text: str) -> str:
    return visible(text).replace("$", r"\$")


def band(axes: Axes, x: ArrayLike, mean: Array, std: Array, label: str, color: str = "C0") -> None:
    """A mean with its 95% band. Where nothing is known yet, nothing is drawn."""
    shown = np.where(np.isfinite(std), mean, np.nan)
    half = Z95 * np.where(np.isfinite(std), std, 0.0)
    axes.fill_between(
        x, shown - half, shown + half, color=color, alpha=0.25, lw=0, label="95% band"
    )
    axes.plot(x, shown, color=color, lw=1.2, label=label)


def plot_result(
    result: Result,
    kind: str,
    states: NamesOrIndices | None,
    truth: TableLike | None,
    axes: Panels | None,
) -> Figure:
    if kind not in ("states", "track", "innovations", "modes"):
        raise ValueError(f'kind must be "states", "track", "innovations" or "modes", got {kind!r}')
    model = inside(result).model
    most = 2 if kind == "track" else PANELS
    default = range(min(len(model.states), most))
    items = default if states is None else checks.as_items(states)
    chosen = [checks.as_indices("states", [item], model.states)[0] for item in items]
    actual = None if truth is None else inside(result).as_truth(truth)
    if kind == "track":
        if len(chosen) != 2:
            raise ValueError(f"a track needs two states, got {len(chosen)}")
        drawn = panels(axes, 1, 5.5)
        _track(drawn[0], result, chosen, actual)
    elif kind == "states":
        drawn = panels(axes, len(chosen), 1.9)
        for panel, k in zip(drawn, chosen, strict=True):
            _state(panel, result, k, actual)
    elif kind == "modes":
        if result.modes is None:
            raise ValueError("only the result of an IMM has modes to plot")
        drawn = panels(axes, 1, 1.9)
        labels = [f"mode {j}" for j in range(result.modes.shape[1])]
        drawn[0].stackplot(_times(result), result.modes.T, labels=labels, alpha=0.6, lw=0)
        drawn[0].set(ylabel="probability", ylim=(0, 1))
    else:
        drawn = panels(axes, len(model.outputs), 1.9)
        for k, panel in enumerate(drawn):
            _innovations(panel, result, k)
    if kind != "track":
        drawn[-1].set_xlabel("time")
    drawn[0].legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=4, frameon=False)
    figure: Figure = drawn[0].figure
    return figure


def panels(axes: Panels | None, count: int, height: float, width: float = 8) -> NDArray[Any]:
    if axes is None:
        from matplotlib import pyplot

        size = (width, 0.8 + count * height)
        axes = pyplot.subplots(count, sharex=True, figsize=size, layout="constrained")[1]
    drawn = np.ravel(np.array(axes, dtype=object))
    if len(drawn) != count:
        raise ValueError(f"axes must hold {count} axes, got {len(drawn)}")
    return drawn


def _times(result: Result) -> Any:
    origin = calendar(inside(result).data.origin)
    if origin is None:
        return result.t
    import pandas as pd

    return origin + pd.to_timedelta(result.t, unit="s")


def _measured(result: Result, k: int) -> Array | None:
    """The data's column that has the same name as state k, if any."""
    model = inside(result).model
    name = model.states[k]
    return (
        inside(result).data.rows.y[:, model.outputs.index(name)] if name in model.outputs else None
    )


def _state(axes: Axes, result: Result, k: int, truth: Array | None) -> None:
    t = _times(result)
    model = inside(result).model
    if (y := _measured(result, k)) is not None:
        axes.plot(t, y, ".", color="0.6", ms=3, label="measured")
    mean = result.mean[:, k]
    rotations = inside(result).after.setup.system.rotations
    is_turn = any(first <= k < first + 3 for first in rotations)
    if is_turn or model.states[k] in model.angles:  # lift the pen where an angle wraps
        mean = np.where(np.abs(np.diff(mean, prepend=mean[0])) > np.pi, np.nan, mean)
    band(axes, t, mean, result.std[:, k], "estimate")
    if truth is not None:
        axes.plot(t, truth[:, k], "k--", lw=1, label="truth")
    axes.set_ylabel(plain(model.states[k]))


def _track(axes: Axes, result: Result, pair: list[int], truth: Array | None) -> None:
    known = np.flatnonzero(np.isfinite(result.std[:, pair]).all(axis=1))
    x, y = (_measured(result, k) for k in pair)
    if x is not None and y is not None:
        axes.plot(x, y, ".", color="0.6", ms=3, label="measured")
    axes.plot(*result.mean[known][:, pair].T, color="C0", lw=1.2, label="estimate")
    if truth is not None:
        axes.plot(*truth[:, pair].T, "k--", lw=1, label="truth")
    stride = max(math.ceil(len(known) / ELLIPSES), 1)
    for count, row in enumerate(known[::stride]):
        variances, directions = np.linalg.eigh(result.cov[row][np.ix_(pair, pair)])
        width, height = 2 * RADIUS95 * np.sqrt(variances.clip(0))
        angle = np.degrees(np.arctan2(directions[1, 0], directions[0, 0]))
        centre = tuple(result.mean[row, pair])
        label = None if count else "95% ellipse"
        axes.add_patch(
            Ellipse(centre, width, height, angle=angle, color="C0", alpha=0.25, lw=0, label=label)
        )
    names = [plain(inside(result).model.states[k]) for k in pair]
    axes.set(xlabel=names[0], ylabel=names[1])
    axes.set_aspect("equal", adjustable="datalim")


def _innovations(axes: Axes, result: Result, k: int) -> None:
    t = _times(result)
    model = inside(result).model
    axes.axhspan(-Z95, Z95, color="C0", alpha=0.15, lw=0, label="95% band")
    axes.plot(
        t, inside(result).records.whitened[:, k], ".", color="C0", ms=3, label="whitened innovation"
    )
    axes.set_ylabel(f"{plain(model.outputs[k])} (σ)")
