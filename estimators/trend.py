"""Smooths one measured signal with nothing given: its noise is fitted, and its spikes left out.

The model's R and Qc are both 1. Stretching time sets their ratio, and their common scale has a
closed form, so maximum likelihood is a search along one line with one compiled filter.
"""

import math
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from statlin.checks import Array
from statlin.estimators.presets import KF
from statlin.models import ready

Mask = NDArray[np.bool_]

MODELS = {"random_walk": 1, "constant_velocity": 2, "constant_acceleration": 3}  # and their states
STRETCH, STRETCHES = 1000, 30  # a longer signal's noise is fitted on this many stretches of rows
SIGMAS = 4.0  # how far an outlier lies from its neighbours, and from the fit without it
NEIGHBOURS = 40  # on each side, for that fit
ROUGHEST = 1e6  # the most that Qc may add in a usual step, as a multiple of R


class Trend(NamedTuple):
    """`mean` and `std` have a column for the value and for each derivative.

    `noise` is the measurements' standard deviation, and `drive` the root of Qc. `remark` says why
    there was no ordinary fit, if there was none.
    """

    mean: Array
    std: Array
    is_outlier: Mask
    noise: float = math.nan
    drive: float = math.nan
    remark: str = ""


class _Fit(NamedTuple):
    pace: float  # what time is multiplied by
    noise: float


def smooth(t: Array, values: Array, model: str) -> Trend:
    """`t` never falls. Values that are not finite are missing."""
    order = MODELS[model]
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
        return Trend(mean, std, is_outlier, 0.0, 0.0, "constant")
    size = np.abs(y[rows]).max()
    y /= size
    fit, result = _fit_and_smooth(t, y, rows, model)
    units = size * fit.pace ** np.arange(order)
    mean, std = result.mean * units, result.std * (units * fit.noise)
    mean[:, 0] += centre
    noise = float(size * fit.noise)
    usual = fit.pace * _usual_step(t[rows])
    is_exact = fit.noise < 1e-12 or usual ** (2 * order - 1) > ROUGHEST / 100
    remark = "no noise to be seen, so it follows the values" * is_exact
    return Trend(mean, std, is_outlier, noise, noise * fit.pace ** (order - 0.5), remark)


@cache
def _filter(model: str) -> KF:
    return KF(getattr(ready, model)("y", Qc=1.0, R=1.0))


def _copies(t: Array, y: Array) -> Mask:
    """Rows written twice would pass for measurements that agree, and so have no noise."""
    is_repeat = np.diff(t, prepend=-np.inf) == 0
    is_copy: Mask = is_repeat & (y == np.roll(y, 1))
    return is_copy if is_copy.sum() > 0.9 * is_repeat.sum() else np.zeros_like(is_copy)


def _usual_step(t: Array) -> float:
    steps = np.diff(t)
    return float(np.median(steps[steps > 0]))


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
        fit = _fit(t[part], y[part], model)
        result = _filter(model).smooth(y, time=t * fit.pace)
        if is_last:
            break
        # Whatever happens only between the stretches, such as a step, would be smoothed away.
        surprise = np.add.reduceat(result.nis[rows], np.arange(0, len(rows), STRETCH))
        worst = np.argsort(surprise)[-3:]
        worst = worst[surprise[worst] > 2 * surprise[chosen].max()]
        if not len(worst):
            break
        chosen[worst] = chosen[np.maximum(worst - 1, 0)] = True
        del result
    return fit, result


def _fit(t: Array, y: Array, model: str) -> _Fit:
    """Maximum likelihood, from a diffuse start."""
    from scipy.optimize import minimize_scalar

    order, step = MODELS[model], _usual_step(t) if t[-1] > t[0] else 1.0
    power, count, noises = 2 * order - 1, len(y) - order, {}

    def cost(log_pace: float) -> float:
        result = _filter(model).filter(y, time=t * (math.exp(log_pace) / step))
        misfit = float(result.nis.sum())
        variance = max(misfit / count, 1e-32)  # rounding, for y of size 1
        noises[log_pace] = math.sqrt(variance)
        # The last term undoes what stretching time does to the diffuse derivatives.
        spread = -result.loglik - misfit / 2 - order * (order - 1) / 2 * log_pace
        return spread + count / 2 * math.log(variance)

    stiffest = math.log(1e-2 / len(y)) / power - math.log(max((t[-1] - t[0]) / step, 1))
    grid = np.linspace(stiffest, math.log(ROUGHEST) / power, 14)
    costs = [cost(point) for point in grid]
    k = int(np.argmin(costs))
    bounds = grid[max(k - 1, 0)], grid[min(k + 1, len(grid) - 1)]
    found = minimize_scalar(cost, bounds=bounds, method="bounded", options={"xatol": 3e-3 / power})
    best = found.x if found.fun < costs[k] else grid[k]
    return _Fit(math.exp(best) / step, noises[best])


def _outliers(t: Array, y: Array, model: str) -> Mask:
    """Values that stand out from their neighbours, and that a fit to the others cannot explain.

    Medians choose the suspects, so that outliers cannot hide each other, and a step has none.
    """
    from scipy.ndimage import maximum_filter1d

    is_suspect = _suspects(t, y)
    rows = np.flatnonzero(~is_suspect)
    if not is_suspect.any() or np.count_nonzero(np.diff(t[rows])) < MODELS[model] + 2:
        return np.zeros_like(is_suspect)
    if not (size := np.ptp(y[rows])):
        return is_suspect & (y != y[rows[0]])
    part = _rows_in(_stretches(len(rows)), rows)
    fit = _fit(t[part], y[part] / size, model)
    near = np.flatnonzero(maximum_filter1d(is_suspect, 2 * NEIGHBOURS + 1))
    others = np.where(is_suspect[near], np.nan, y[near] / size)
    result = _filter(model).smooth(others, time=t[near] * fit.pace)
    spread = fit.noise * np.hypot(1, result.std[:, 0]) * (1 + 5 / len(rows))  # as Student's t
    is_suspect[near] &= np.abs(y[near] / size - result.mean[:, 0]) > SIGMAS * spread
    return is_suspect


def _suspects(t: Array, y: Array) -> Mask:
    from scipy.ndimage import median_filter

    found, steps, rises = np.zeros(len(y), bool), np.diff(t), np.diff(y)
    if not rises.any():
        return found
    # A flickering last digit is no outlier, though the usual deviation may be zero.
    least = max(min(np.abs(rises[rises != 0]).min(), 1) / 2, 1e-12 * np.median(np.abs(y)))
    slopes = np.divide(rises, steps, out=np.zeros_like(rises), where=steps > 0)
    for window in (window for window in (5, 11) if window < len(y)):
        slope = median_filter(slopes, window + 2, mode="mirror")
        level = y - np.append(0, np.cumsum(slope * steps))
        off = np.abs(level - median_filter(level, window, mode="mirror"))
        usual = np.maximum(median_filter(off, min(51, len(y)), mode="mirror"), np.median(off))
        found |= off > SIGMAS * np.maximum(1.4826 * usual, least)
    return found
