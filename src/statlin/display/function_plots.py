"""Figures of a learned function: a curve, a surface, or a slice along each argument."""

import math
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator
from numpy.typing import NDArray

from statlin.display.notation import number
from statlin.display.plots import Z95, Panels, band, panels, plain
from statlin.display.report import argument_labels
from statlin.models.open_functions import refuse_unlearned
from statlin.models.unknown_function import FunctionPosterior

ALONG = 301  # points on a curve
ACROSS = 81  # and along each side of a surface
COLUMNS = 4  # of slices
NO_DATA = "0.88"


def plot_function(function: FunctionPosterior, axes: Panels | None) -> Figure:
    refuse_unlearned(function, "draw")
    size = function.term.network.inputs
    outputs = len(function.outputs)
    if size == 1:
        drawn = _grid(axes, outputs, 1, (6.5, 3.0))
    elif size == 2:
        drawn = _grid(axes, outputs, 2, (5.0, 3.6))
    else:
        drawn = _grid(axes, outputs, size, (2.8, 2.3))
    for output, row in zip(function.outputs, drawn, strict=True):
        own = function.with_outputs((output,))
        if size == 2:
            _surface(row[0], row[1], own)
        else:
            _slices(row, own)
    first = drawn[0, 0]
    handles = first.get_legend_handles_labels()[0]
    if function.visited is not None:
        handles.append(Patch(color=NO_DATA, label="no data"))
    if handles:
        legend = first.legend(
            handles=handles, loc="lower left", bbox_to_anchor=(0, 1), ncols=4, frameon=False
        )
        # One that is wider than its panel would push the next panel away.
        legend.set_in_layout(size < 3)
    figure: Figure = first.figure
    if size > 2 and axes is None:
        figure.suptitle("Along each argument, with the others held at their dots\n", fontsize=11)
    return figure


def _grid(axes: Panels | None, outputs: int, each: int, size: tuple[float, float]) -> NDArray[Any]:
    """A row of `each` axes for each output. On a new figure a long row wraps."""
    if axes is not None:
        return panels(axes, outputs * each, size[1]).reshape(outputs, each)
    from matplotlib import pyplot

    lines = math.ceil(each / COLUMNS)
    columns = math.ceil(each / lines)
    figsize = (0.4 + columns * size[0], 0.8 + outputs * lines * size[1])
    _, made = pyplot.subplots(
        outputs * lines, columns, squeeze=False, figsize=figsize, layout="constrained"
    )
    rows: NDArray[Any] = made.reshape(outputs, -1)
    for spare in rows[:, each:].flat:
        spare.remove()
    return rows[:, :each]


def _slices(row: NDArray[Any], function: FunctionPosterior) -> None:
    """With one argument, the one slice is the whole curve."""
    point = function.usual_point()
    visited = function.visited
    low, high = function.extent()
    arguments = argument_labels(function.term.argument_names())
    for i, (axes, argument) in enumerate(zip(row, arguments, strict=True)):
        x = np.linspace(low[i], high[i], ALONG)
        X = np.tile(point, (ALONG, 1))
        X[:, i] = x
        belief = function.predict(X)
        band(axes, x, belief.mean[:, 0], belief.std[:, 0], "learned")
        axes.set(xlabel=plain(argument), xlim=(low[i], high[i]))
        height = axes.get_xaxis_transform()  # which runs from 0 to 1
        if visited is not None:
            is_empty = ~function.has_data(X)
            axes.fill_between(x, 0, 1, is_empty, transform=height, color=NO_DATA, lw=0, zorder=0)
        if len(row) > 1:
            axes.plot(point[i], function.predict(point).mean[0, 0], "ko", ms=4)
            axes.set_xlabel(f"{plain(argument)} (dot at {number(point[i], 4)})")
        elif visited is not None:
            floor = np.full(len(visited), 0.03)
            axes.plot(visited[:, 0], floor, "|", color="0.4", transform=height, label="data")
    # A common scale shows which arguments matter.
    limits = [axes.get_ylim() for axes in row]
    for axes in row:
        axes.set_ylim(np.min(limits), np.max(limits))
        if axes is row[0] or axes.get_position().x0 <= row[0].get_position().x0:
            axes.set_ylabel(plain(function.names[0]))


def _surface(left: Axes, right: Axes, function: FunctionPosterior) -> None:
    x, y = np.meshgrid(*np.linspace(*function.extent(), ACROSS).T)
    X = np.column_stack([x.ravel(), y.ravel()])
    belief = function.predict(X)
    visited = function.visited
    has_data = np.ones(len(X), bool) if visited is None else function.has_data(X)
    name = plain(function.names[0])
    arguments = [plain(argument) for argument in argument_labels(function.term.argument_names())]
    for axes, values, label, colours in (
        (left, belief.mean[:, 0], name, "viridis"),
        (right, Z95 * belief.std[:, 0], f"95% band of {name} (±)", "YlOrRd"),
    ):
        # What lies outside the data would use up the colours.
        known = np.ma.masked_where(~has_data, values)
        levels = MaxNLocator(12).tick_values(known.min(), known.max())
        filled = axes.contourf(x, y, known.reshape(x.shape), levels=levels, cmap=colours)
        axes.figure.colorbar(filled, ax=axes, label=label)
        axes.set(xlabel=arguments[0], ylabel=arguments[1], facecolor=NO_DATA)
        if visited is not None:
            axes.plot(*visited.T, "o", ms=2.5, mfc="w", mec="k", mew=0.4, label="data")
