"""Can a network's uncertainty be trusted, and where? Every result here has a `plot()`.

A `prediction` is what `predict` or `predict_proba` returns: a Gaussian of N beliefs, a pair
(mean, std) as from `BNNRegressor.predict(X, return_std=True)`, or an (N, classes) array of
probabilities, with y then holding class indices.
"""

from __future__ import annotations

import copy
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeAlias, cast

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import special
from scipy.spatial import KDTree

from statlin.display import plots
from statlin.estimators.networks.kbnn import KBNN, KbnnCore
from statlin.estimators.networks.learner import BNNLearner
from statlin.estimators.networks.learner_core import LearnerCore
from statlin.gaussian import Gaussian
from statlin.models.networks import columns
from statlin.support import checks
from statlin.support.checks import Array
from statlin.support.facade import inside
from statlin.support.hints import TableLike
from statlin.support.pieces import pieces
from statlin.support.scaling import Scaling

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

__all__ = ["Curve", "Regions", "Trace", "coverage", "curve", "local_test", "trace_weights"]

Prediction: TypeAlias = Gaussian | tuple[ArrayLike, ArrayLike] | ArrayLike


@dataclass(frozen=True, eq=False)
class Curve:
    """What was promised against what happened. `curve` returns one.

    nominal: the intervals' levels, or the confidence in each bin.
    observed: the share of targets covered, or of classes that were right.
    error: the mean distance between the two, 0 at best.
    is_classes: whether it is about classes.

    >>> from statlin import calibration
    >>> calibration.curve([[0.8, 0.2]] * 4, [0, 0, 0, 1]).observed.tolist()
    [0.75]
    """

    nominal: Array
    observed: Array
    error: float
    is_classes: bool

    def plot(self, axes: Axes | None = None) -> Figure:
        """Draw the curve over the diagonal.

        axes: where to draw. The default is a new figure.
        """
        (panel,) = plots.panels(axes, 1, 4.5, width=5.5)
        panel.plot([0, 1], [0, 1], "k--", lw=1, label="calibrated")
        panel.plot(self.nominal, self.observed, "o-", ms=4, label=f"error {self.error:.3f}")
        labels = (
            ("confidence", "accuracy") if self.is_classes else ("interval's level", "share covered")
        )
        panel.set(xlabel=labels[0], ylabel=labels[1], aspect="equal")
        panel.legend()
        return cast("Figure", panel.figure)


@dataclass(frozen=True, eq=False)
class Regions:
    """For each point: whether the predictions near it passed, and whether any data were near.

    points: where the test was made. `local_test` returns them.
    score: how far the nearby errors are from their expected size, in standard deviations. It is
        positive where the network is overconfident.
    has_data: whether any held-out sample was near.
    trusted: whether data were near, and the score was within its band.

    >>> from statlin import calibration
    >>> x = np.linspace(0, 1, 20)
    >>> prediction = np.zeros(20), np.ones(20)
    >>> regions = calibration.local_test(x, prediction, np.ones(20), at=[0.5, 9], neighbours=5)
    >>> regions.has_data.tolist()
    [True, False]
    """

    points: Array
    score: Array
    has_data: NDArray[np.bool_]
    trusted: NDArray[np.bool_]

    def plot(self, axes: Axes | None = None, *, columns: tuple[int, int] = (0, 1)) -> Figure:
        """The points over two input columns; with one input, their scores over it.

        axes: where to draw. The default is a new figure.
        columns: the indices of those two inputs.
        """
        (panel,) = plots.panels(axes, 1, 4.5)
        is_line = self.points.shape[1] == 1
        x, y = (self.points[:, 0], self.score) if is_line else self.points[:, columns].T
        failed = self.has_data & ~self.trusted
        for chosen, color, marker, label in (
            (self.trusted, "C0", "o", "trusted"),
            (failed & (self.score > 0), "C3", "^", "overconfident"),
            (failed & (self.score <= 0), "C1", "v", "too cautious"),
            (~self.has_data, "0.75", ".", "no data near"),
        ):
            panel.plot(x[chosen], y[chosen], marker, color=color, ms=3, label=label)
        panel.set(
            xlabel=f"input {columns[0]}", ylabel="score (σ)" if is_line else f"input {columns[1]}"
        )
        panel.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=2, frameon=False)
        return cast("Figure", panel.figure)


@dataclass(frozen=True, eq=False)
class Trace:
    """Chosen weights' means and deviations, from the prior on. `trace_weights` returns one.

    weights: their indices.
    mean, std: each of shape (samples + 1, weights).

    >>> from statlin import calibration
    >>> learner = sl.BNNLearner(sl.BNN([1, 1], seed=0), R=1.0)
    >>> calibration.trace_weights(learner, [0.0, 1.0], [1.0, 2.0], [0, 1]).mean.shape
    (3, 2)
    """

    weights: tuple[int, ...]
    mean: Array
    std: Array

    def plot(self, axes: Axes | Sequence[Axes] | None = None) -> Figure:
        """Draw each weight's mean with its band.

        axes: one for each weight. The default is a new figure.
        """
        panels = plots.panels(axes, len(self.weights), 1.7)
        for k, panel in enumerate(panels):
            plots.band(panel, np.arange(len(self.mean)), self.mean[:, k], self.std[:, k], "mean")
            panel.set_ylabel(f"weight {self.weights[k]}")
        panels[-1].set_xlabel("samples seen")
        panels[0].legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=2, frameon=False)
        return cast("Figure", panels[0].figure)


def _is_classes(prediction: Prediction) -> bool:
    return not isinstance(prediction, (Gaussian, tuple))


def _standardised(prediction: Any, y: ArrayLike) -> Array:
    mean, std = (
        (prediction.mean, prediction.std) if isinstance(prediction, Gaussian) else prediction
    )
    names: columns.ColumnNames = ()
    if np.ndim(mean) == 2 and np.shape(mean)[1] > 1:  # one column has no order to get wrong
        mean, names = columns.named("mean", mean, names)
        std, names = columns.named("std", std, names)
    y = columns.named("y", y, names)[0]
    mean, std, y = (
        checks.as_rows(name, a, None) for name, a in (("mean", mean), ("std", std), ("y", y))
    )
    if not len(y) or not mean.shape == std.shape == y.shape:
        raise ValueError(
            f"y must have the prediction's shape {mean.shape}, with rows, got {y.shape}"
        )
    checks.refuse_where("std", std <= 0, std, "must be positive")
    return (y - mean) / std


def _confidence(prediction: Any, y: ArrayLike) -> tuple[Array, Array]:
    """The probability of each likeliest class, and whether that class was right."""
    p = checks.as_rows("prediction", prediction, None)
    if not len(p) or p.min() < 0 or not np.allclose(p.sum(axis=1), 1):
        raise ValueError("prediction must be a Gaussian, (mean, std), or rows of probabilities")
    classes = checks.as_vector("y", y, len(p))
    checks.refuse_where(
        "y", ~np.isin(classes, np.arange(p.shape[1])), classes, "must hold class indices"
    )
    return p.max(axis=1), (p.argmax(axis=1) == classes).astype(np.float64)


def _as_level(level: float) -> float:
    if not 0 < checks.as_number("level", level) < 1:
        raise ValueError(f"level must lie between 0 and 1, got {level}")
    return float(special.ndtri((1 + level) / 2))


def coverage(prediction: Prediction, y: ArrayLike, level: float = 0.95) -> float:
    """The share of targets inside their central intervals.

    prediction: a Gaussian of N beliefs, or (mean, std).
    y: the true targets.
    level: the probability that each interval claims.

    >>> from statlin import calibration
    >>> calibration.coverage((np.zeros(4), np.ones(4)), [0.1, -1.0, 1.5, 3.0])
    0.75
    """
    if _is_classes(prediction):
        raise TypeError("coverage needs a Gaussian or (mean, std); for classes, use curve")
    return float(np.mean(np.abs(_standardised(prediction, y)) <= _as_level(level)))


def curve(prediction: Prediction, y: ArrayLike, *, bins: int = 10) -> Curve:
    """Coverage against level; or for classes, accuracy against confidence.

    prediction: a Gaussian of N beliefs, or (mean, std), or (N, classes) probabilities.
    y: the true targets, or class indices.
    bins: how many levels, or bins of confidence.

    For classes, `error` is the expected calibration error of Guo, Pleiss, Sun and Weinberger
    (2017), "On calibration of modern neural networks", ICML.

    >>> from statlin import calibration
    >>> round(calibration.curve([[0.8, 0.2]] * 4, [0, 0, 0, 1]).error, 2)
    0.05
    """
    bins = checks.as_count("bins", bins)
    checks.check_size(f"{bins} bins", 8 * bins, "use fewer")
    if not _is_classes(prediction):
        levels = (np.arange(bins) + 0.5) / bins
        observed = np.array([coverage(prediction, y, level) for level in levels])
        return Curve(levels, observed, float(np.mean(np.abs(observed - levels))), False)
    confidence, is_right = _confidence(prediction, y)
    which = np.minimum((confidence * bins).astype(int), bins - 1)
    counts = np.bincount(which)
    nominal, observed = (
        np.bincount(which, part)[counts > 0] / counts[counts > 0] for part in (confidence, is_right)
    )
    return Curve(
        nominal,
        observed,
        float(np.average(np.abs(observed - nominal), weights=counts[counts > 0])),
        True,
    )


def local_test(
    X: ArrayLike,
    prediction: Prediction,
    y: ArrayLike,
    *,
    at: ArrayLike | None = None,
    neighbours: int = 50,
    level: float = 0.99,
) -> Regions:
    """Test calibration on the held-out samples nearest to each point of `at`, or of X itself.

    For regression, their squared errors are held against the chi-square band; for classes, their
    count of mistakes against its expectation. Distance is in standardised inputs. A point has no
    data if its nearest sample is further off than the samples' own neighbourhoods typically reach.

    X: the held-out samples' inputs.
    prediction: a Gaussian of N beliefs, or (mean, std), or (N, classes) probabilities.
    y: the true targets, or class indices.
    at: the points to test.
    neighbours: how many samples each test takes.
    level: the probability that a calibrated neighbourhood passes.

    >>> from statlin import calibration
    >>> x = np.linspace(0, 1, 100)
    >>> errors = np.where(x < 0.5, 1.0, 5.0)
    >>> prediction = np.zeros(100), np.ones(100)
    >>> calibration.local_test(x, prediction, errors, at=[0.1, 0.9], neighbours=20).trusted.tolist()
    [True, False]
    """
    X, names = columns.named("X", X, ())
    at = columns.named("at", at, names)[0]
    inputs = checks.as_rows("X", X, None)
    k = checks.as_count("neighbours", neighbours, least=2)
    points = inputs if at is None else checks.as_rows("at", at, inputs.shape[1])
    if len(inputs) != len(np.atleast_1d(y)) or len(inputs) < k:
        raise ValueError(
            f"X must have a row for each y, and at least {k} of them, got {len(inputs)}"
        )
    size = max(np.size(y) // len(inputs), 1)
    what = f"{k} neighbours of {len(points)} points"
    checks.check_size(what, (1 + 2 * size) * k * len(points), "use fewer, or give fewer as at=")
    scaling = Scaling(inputs.shape[1])
    scaling.add_tame(inputs)
    tree = KDTree(inputs / scaling.scale)
    nearest = np.empty((len(points), k), dtype=np.intp)
    closest = np.empty(len(points))
    for rows in pieces(len(points)):
        distances, nearest[rows] = tree.query(points[rows] / scaling.scale, k)
        closest[rows] = distances[:, 0]
    reaches = [tree.query(tree.data[rows], [k])[0] for rows in pieces(len(inputs))]
    has_data = closest <= np.median(np.concatenate(reaches))
    if _is_classes(prediction):
        confidence, is_right = (part[nearest] for part in _confidence(prediction, y))
        excess = np.sum(confidence - is_right, axis=1)
        variance = np.sum(confidence * (1 - confidence), axis=1)
        # Mistakes are counted in whole numbers, hence the continuity correction.
        score = np.sign(excess) * (np.abs(excess) - 0.5).clip(0) / np.sqrt(variance + 1e-12)
    else:
        squares = _standardised(prediction, y)[nearest] ** 2
        # Wilson and Hilferty: the cube root of a chi-square is nearly normal.
        spread = 2 / (9 * squares[0].size)
        score = (np.cbrt(squares.mean(axis=(1, 2))) - 1 + spread) / np.sqrt(spread)
    return Regions(points, score, has_data, has_data & (np.abs(score) <= _as_level(level)))


def trace_weights(
    learner: BNNLearner | KBNN, X: TableLike, Y: TableLike, weights: int | Sequence[int]
) -> Trace:
    """Follow some weights as a copy of a learner takes the samples, one at a time.

    learner: it is left as it is.
    X, Y: the samples' inputs and targets.
    weights: indices into `BNN.weights`.

    >>> from statlin import calibration
    >>> learner = sl.BNNLearner(sl.BNN([1, 1], prior_var=1.0, seed=0), R=1.0)
    >>> trace = calibration.trace_weights(learner, [0.0, 0.0], [1.0, 1.0], [1])
    >>> trace.std.ravel().round(2).tolist()
    [1.0, 0.71, 0.58]
    """
    learner = copy.deepcopy(learner)
    chosen = [checks.as_count("weights", k, least=0) for k in checks.as_items(weights)]
    network = inside(learner.bnn)
    shape = network.architecture
    inputs, _ = network.as_inputs(X, network.input_names)
    core = cast("LearnerCore | KbnnCore", inside(learner))
    targets = checks.as_rows("Y", columns.named("Y", Y, core.target_names)[0], None)
    if not chosen or max(chosen) >= shape.weights or len(inputs) != len(targets):
        raise ValueError(
            f"weights must be indices below {shape.weights}, and X and Y of one length"
        )
    what = f"a trace of {len(chosen)} weights over {len(inputs)} rows"
    checks.check_size(what, 4 * len(chosen) * len(inputs), "follow fewer weights")
    rows = []
    for k in range(len(inputs) + 1):
        if k:
            learner.update(inputs[k - 1], targets[k - 1])
        belief = learner.bnn.weights
        rows.append((belief.mean[chosen], belief.std[chosen]))
    return Trace(tuple(chosen), *np.swapaxes(rows, 0, 1))
