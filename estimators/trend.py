"""Smooths one measured signal with nothing given: its noise is fitted, and its spikes left out.

Stretching time sets the ratio of Qc to R, and their common scale has a closed form. So maximum
likelihood is a search along one line with one filter, which is cheap enough for many series.
"""

import math
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from statlin.checks import Array
from statlin.estimators.presets import KF
from statlin.gaussian import Gaussian
from statlin.models.parts import Continuous, Sensor
from statlin.models.state_space import StateSpace

Mask = NDArray[np.bool_]
Shape = tuple[float, ...]  # the noise density on the value and on each derivative, when R is 1

MODELS: dict[str, Shape] = {
    "auto": (0.0, 1.0),
    "random_walk": (1.0,),
    "constant_velocity": (0.0, 1.0),
    "constant_acceleration": (0.0, 0.0, 1.0),
}
DRIFTING = (1.0, 0.0)
CLEARLY = 3.0  # in log-likelihood
STRETCH, STRETCHES = 1000, 30  # a longer signal's noise is fitted on this many stretches of rows
SUSPECT, SIGMAS = 4.0, 5.0  # how far an outlier lies from its neighbours, and from a fit without it
HEARINGS = 4  # of the suspects, each with the noise fitted anew
NEIGHBOURS = 40  # on each side, for that fit
ROUGHEST = 1e6  # the most that Qc may add in a usual step, as a multiple of R


class Trend(NamedTuple):
    """`mean` and `std` have a column for the value and for each derivative.

    `noise` is the measurements' standard deviation, and `drive` the root of Qc's diagonal.
    `remark` says why there was no ordinary fit, if there was none.
    """

    mean: Array
    std: Array
    is_outlier: Mask
    noise: float = math.nan
    drive: tuple[float, ...] = ()
    remark: str = ""


class _Fit(NamedTuple):
    cost: float  # minus the log-likelihood, but for a constant
    shape: Shape
    pace: float  # what time is multiplied by
    noise: float


def smooth(t: Array, values: Array, model: str) -> Trend:
    """`t` never falls. Values that are not finite are missing."""
    order = len(MODELS[model])
    y, is_outlier = np.where(np.isfinite(values), values, np.nan), np.zeros(len(t), bool)
    rows = np.flatnonzero(~np.isnan(y))
    is_copy = _copies(t[rows], y[rows])
    copies, rows = rows[is_copy], rows[~is_copy]
    if len(rows) < order + 2 or np.count_nonzero(np.diff(t[rows])) < order:
        mean, std = np.full((2, len(t), order), np.nan)
        mean[:, 0] = y
        remark = "too few values or times to fit; copied as it is" if len(rows) else "no values"
        return Trend(mean, std, is_outlier, remark=remark)
    centre = np.quantile(y[rows], 0.5, method="lower")
    y, t = y - centre, t - t[rows[0]]
    is_outlier[rows] = _outliers(t[rows], y[rows], model)
    is_outlier[copies] = is_outlier[rows[np.searchsorted(rows, copies) - 1]]
    rows = rows[~is_outlier[rows]]
    y[copies] = y[is_outlier] = np.nan
    if not np.ptp(y[rows]):
        mean, std = np.zeros((2, len(t), order))
        mean[:, 0] = centre + y[rows[0]]
        return Trend(mean, std, is_outlier, 0.0, (0.0,) * order, "constant")
    size = np.abs(y[rows]).max()
    y /= size
    fit, result = _fit_and_smooth(t, y, rows, model)
    units = size * fit.pace ** np.arange(order)
    mean, std = result.mean * units, result.std * (units * fit.noise)
    mean[:, 0] += centre
    noise = float(size * fit.noise)
    usual = fit.pace * _usual_step(t[rows])
    is_exact = fit.noise < 1e-12 or usual ** _power(fit.shape) > ROUGHEST / 100
    remark = "no noise to be seen, so it follows the values" * is_exact
    drive = tuple(noise * q**0.5 * fit.pace ** (k + 0.5) for k, q in enumerate(fit.shape))
    return Trend(mean, std, is_outlier, noise, drive, remark)


@lru_cache(maxsize=64)
def _filter(shape: Shape) -> KF:
    """A chain of integrators, of which the first is measured."""
    n = len(shape)
    dynamics, sensor = Continuous(np.eye(n, k=1), Qc=shape), Sensor(np.eye(1, n), R=1.0)
    return KF(StateSpace(dynamics, sensor, prior=Gaussian(np.zeros(n), np.inf)))


def _copies(t: Array, y: Array) -> Mask:
    """Rows written twice would pass for measurements that agree, and so have no noise."""
    is_repeat = np.diff(t, prepend=-np.inf) == 0
    is_copy: Mask = is_repeat & (y == np.roll(y, 1))
    return is_copy if is_copy.sum() > 0.9 * is_repeat.sum() else np.zeros_like(is_copy)


def _usual_step(t: Array) -> float:
    steps = np.diff(t)
    return float(np.median(steps[steps > 0])) if steps.any() else 1.0


def _stretches(length: int) -> Mask:
    """Whether each stretch is among those spread evenly over the rows."""
    chosen = np.zeros(-(-length // STRETCH), bool)
    chosen[np.linspace(0, len(chosen) - 1, STRETCHES).round().astype(int)] = True
    return chosen


def _rows_in(stretches: Mask, rows: Any) -> Any:
    return rows[np.repeat(stretches, STRETCH)[: len(rows)]]


def _fit_and_smooth(t: Array, y: Array, rows: Any, model: str) -> tuple[_Fit, Any]:
    chosen = _stretches(len(rows))
    for is_last in (chosen.all(), True):
        part = _rows_in(chosen, rows)
        fit = _no_quieter_than(_evident_noise(y[part]), _fit(t[part], y[part], model))
        result = _filter(fit.shape).smooth(y, time=t * fit.pace)
        if is_last:
            break
        # Whatever happens only between the stretches, such as a step, would be smoothed away.
        surprise = np.add.reduceat(result.nis[rows], np.arange(0, len(rows), STRETCH))
        worst = np.argsort(surprise)[-3:]
        worst = worst[surprise[worst] > 2 * surprise[chosen].max()]
        if not len(worst):
            break
        chosen[worst] = chosen[np.maximum(worst - 1, 0)] = True
    return fit, result


def _fit(t: Array, y: Array, model: str) -> _Fit:
    """Maximum likelihood, from a diffuse start."""
    plain = _search(t, y, MODELS[model])
    if model != "auto":
        return plain
    # A smooth curve blurs steps and rings after them, so a level that wanders gets a try too.
    rough = _search(t, y, DRIFTING)
    if rough.cost > plain.cost - CLEARLY:
        return plain
    slopes = np.geomspace(0.01 / len(y) ** 2, 1, 8) / (rough.pace * _usual_step(t)) ** 2
    shapes = [(1.0, 10.0 ** round(math.log10(slope))) for slope in slopes]
    best = min(_at(t, y, shape, rough.pace) for shape in shapes)
    return _search(t, y, best.shape) if best.cost < rough.cost - 0.5 else rough


def _evident_noise(y: Array) -> float:
    """Noise makes each change undo the one before. Steps are clipped, so that they hide none."""
    rises = np.diff(y) - np.median(np.diff(y))
    rises = rises.clip(*np.array([-5, 5]) * np.median(np.abs(rises)))
    products = rises[1:] * rises[:-1]
    is_evident = len(y) > 30 and -products.sum() > 4 * np.sqrt(np.sum(products**2))
    return math.sqrt(-products.mean()) if is_evident else 0.0


def _no_quieter_than(noise: float, fit: _Fit) -> _Fit:
    """A few large steps swamp the likelihood, which may then put the noise near zero."""
    if fit.noise >= noise / 2:
        return fit
    return fit._replace(pace=fit.pace * (fit.noise / noise) ** (2 / _power(fit.shape)), noise=noise)


def _at(t: Array, y: Array, shape: Shape, pace: float) -> _Fit:
    order = len(shape)
    result, count = _filter(shape).filter(y, time=t * pace), len(y) - order
    misfit = float(result.nis.sum())
    variance = max(misfit / count, 1e-32)  # rounding, for y of size 1
    # The last term undoes what stretching time does to the diffuse derivatives.
    spread = -result.loglik - misfit / 2 - order * (order - 1) / 2 * math.log(pace)
    return _Fit(spread + count / 2 * math.log(variance), shape, pace, math.sqrt(variance))


def _power(shape: Shape) -> int:
    """The power of a short time step with which the level's variance grows."""
    return 2 * int(np.flatnonzero(shape)[0]) + 1


def _search(t: Array, y: Array, shape: Shape) -> _Fit:
    from scipy.optimize import minimize_scalar

    step, power, tried = _usual_step(t), _power(shape), []

    def cost(log_step: float) -> float:
        tried.append(_at(t, y, shape, math.exp(log_step) / step))
        return tried[-1].cost

    stiffest = math.log(1e-2 / len(y)) / power - math.log(max((t[-1] - t[0]) / step, 1))
    grid = np.linspace(stiffest, math.log(ROUGHEST) / power, 12)
    k = int(np.argmin([cost(point) for point in grid]))
    bounds = grid[max(k - 1, 0)], grid[min(k + 1, len(grid) - 1)]
    minimize_scalar(cost, bounds=bounds, method="bounded", options={"xatol": 5e-3 / power})
    return min(tried)


def _outliers(t: Array, y: Array, model: str) -> Mask:
    """Values that stand out from their neighbours, and that a fit to the others cannot explain.

    Medians choose the suspects, so that outliers cannot hide each other, and a step has none.
    """
    from scipy.ndimage import maximum_filter1d

    off = _standing_out(t, y)
    is_suspect = off > 0
    for _ in range(HEARINGS):
        rows, count = np.flatnonzero(~is_suspect), is_suspect.sum()
        if not count or np.count_nonzero(np.diff(t[rows])) < len(MODELS[model]) + 2:
            return np.zeros_like(is_suspect)
        if not (size := np.ptp(y[rows])):
            is_suspect &= y != y[rows[0]]
            break
        part = _rows_in(_stretches(len(rows)), rows)
        fit = _fit(t[part], y[part] / size, model)
        is_suspect &= off > 0.7 * SIGMAS * fit.noise * size  # most need no smoothing to be cleared
        if not is_suspect.any():
            break
        near = np.flatnonzero(maximum_filter1d(is_suspect, 2 * NEIGHBOURS + 1))
        others = np.where(is_suspect[near], np.nan, y[near] / size)
        result = _filter(fit.shape).smooth(others, time=t[near] * fit.pace)
        spread = fit.noise * np.hypot(1, result.std[:, 0]) * (1 + 7 / len(rows))  # as Student's t
        is_suspect[near] &= np.abs(y[near] / size - result.mean[:, 0]) > SIGMAS * spread
        if count - is_suspect.sum() < 0.03 * len(y):  # too few were cleared to change the fit
            break
    return is_suspect


def _standing_out(t: Array, y: Array) -> Array:
    """How far each suspect lies from the median of its neighbours, and 0 for the other values."""
    from scipy.ndimage import median_filter

    found, steps, rises = np.zeros(len(y)), np.diff(t), np.diff(y)
    if not rises.any():
        return found
    # A flickering last digit is no outlier, though the usual deviation may be zero.
    least = max(min(np.abs(rises[rises != 0]).min(), 1) / 2, 1e-12 * np.median(np.abs(y)))
    slopes = np.divide(rises, steps, out=np.zeros_like(rises), where=steps > 0)
    for window in (window for window in (5, 11) if window < len(y)):
        slope = median_filter(slopes, window + 2, mode="mirror")
        level = y - np.append(0, np.cumsum(slope * steps))
        middle = median_filter(level, window, mode="mirror")
        off = np.abs(level - middle)
        usual = np.maximum(median_filter(off, min(51, len(y)), mode="mirror"), np.median(off))
        rows = np.flatnonzero(off > SUSPECT * np.maximum(1.4826 * usual, least))
        # At the edge of a step, a value goes with those before it or with those after.
        before, after = (
            middle.take(rows + side * (window // 2 + 1), mode="clip") for side in (-1, 1)
        )
        rows = rows[np.abs(level[rows] - (before + after) / 2) > 0.75 * np.abs(after - before)]
        found[rows] = np.maximum(found[rows], off[rows])
    return found
