"""Smooths one measured signal with nothing given: its noise is fitted, and its spikes left out."""

import math
from typing import NamedTuple

import numpy as np

from statlin.cli.smooth.trend import breaks, noise_fit, spikes
from statlin.cli.smooth.trend.noise_fit import (
    MODELS,
    UNBROKEN,
    Breaks,
    Estimates,
    Mask,
    NoiseFit,
    Rows,
)
from statlin.support.checks import Array

SPLITS = 4  # how often a signal may be cut in two, and its parts again


class Trend(NamedTuple):
    """`mean` and `std` have a column for the value and for each derivative.

    `noise` is the measurements' standard deviation, and `drive` the root of Qc's diagonal, both
    in the longest of the `regimes`. `remark` says why there was no ordinary fit, if there was none.
    """

    mean: Array
    std: Array
    is_outlier: Mask
    noise: float = math.nan
    drive: tuple[float, ...] = ()
    remark: str = ""
    breaks: int = 0
    regimes: int = 1


def smooth(t: Array, values: Array, model: str) -> Trend:
    """`t` never falls. Values that are not finite are missing."""
    order = len(MODELS[model])
    y = np.where(np.isfinite(values), values, np.nan)
    is_outlier = np.zeros(len(t), bool)
    rows = np.flatnonzero(~np.isnan(y))
    is_copy = _copies(t[rows], y[rows])
    copies = rows[is_copy]
    rows = rows[~is_copy]
    if not _can_fit(t[rows], order):
        mean, std = np.full((2, len(t), order), np.nan)
        mean[:, 0] = y
        remark = "too few values or times to fit; copied as it is" if len(rows) else "no values"
        return Trend(mean, std, is_outlier, remark=remark)
    t = t - t[rows[0]]
    centred = y[rows] - np.quantile(y[rows], 0.5, method="lower")
    is_outlier[rows] = spikes.find(t[rows], centred, _held_until(t, y)[rows], model)
    is_outlier[copies] = is_outlier[rows[np.searchsorted(rows, copies) - 1]]
    y[copies] = y[is_outlier] = np.nan
    return _joined(t, y, _regimes(t, y, model, 0))._replace(is_outlier=is_outlier)


def _can_fit(t: Array, order: int) -> bool:
    return len(t) >= order + 2 and int(np.count_nonzero(np.diff(t))) >= order


def _copies(t: Array, y: Array) -> Mask:
    """Rows written twice would pass for measurements that agree, and so have no noise."""
    is_repeat = np.diff(t, prepend=-np.inf) == 0
    is_copy: Mask = is_repeat & (y == np.roll(y, 1))
    return is_copy if is_copy.sum() > 0.9 * is_repeat.sum() else np.zeros_like(is_copy)


def _held_until(t: Array, y: Array) -> Array:
    """The time of each row's successor.

    An empty cell ends a value, unless most are empty, as when only what changes is written.
    """
    is_empty = np.isnan(y)
    ends = t[~is_empty] if is_empty.mean() > 0.5 else t
    return ends.take(np.searchsorted(ends, t, side="right"), mode="clip")


def _regimes(t: Array, values: Array, model: str, splits: int) -> list[Trend]:
    """Consecutive parts of the signal, each smoothed with a noise of its own."""
    order = len(MODELS[model])
    rows = np.flatnonzero(~np.isnan(values))
    centre = np.quantile(values[rows], 0.5, method="lower")
    none = np.zeros(len(t), bool)
    size = np.abs(values[rows] - centre).max()
    if not size:
        mean, std = np.zeros((2, len(t), order))
        mean[:, 0] = centre
        return [Trend(mean, std, none, 0.0, (0.0,) * order, "constant")]
    y = (values - centre) / size
    step = noise_fit.usual_step(t[rows])
    fit, found, smoothed = _fit_and_smooth(t, y, rows, model, share=0.5**splits)
    if model == "auto" and splits < SPLITS:
        change = breaks.change_of_regime(y[rows], smoothed.nis[rows], fit, step)
        cut = 0 if change is None else np.searchsorted(t, t[rows[change]])
        if _can_fit(t[rows[rows < cut]], order) and _can_fit(t[rows[rows >= cut]], order):
            del smoothed, y  # a long log's arrays are large
            early = _regimes(t[:cut], values[:cut], model, splits + 1)
            return early + _regimes(t[cut:], values[cut:], model, splits + 1)
    mean = smoothed.mean * size
    std = smoothed.std * size
    mean[:, 0] += centre
    noise = float(size * fit.noise)
    is_exact = fit.noise < 1e-12 or fit.roughness(step) > noise_fit.ROUGHEST / 100
    remark = "no noise to be seen, so it follows the values" if is_exact else ""
    drive = tuple(noise * q**0.5 * fit.pace ** (k + 0.5) for k, q in enumerate(fit.shape))
    return [Trend(mean, std, none, noise, drive, remark, len(found.start))]


def _fit_and_smooth(
    t: Array, y: Array, rows: Rows, model: str, share: float
) -> tuple[NoiseFit, Breaks, Estimates]:
    chosen = noise_fit.stretches(len(rows), share)
    for is_last in (chosen.all(), True):
        among = noise_fit.rows_in(chosen, np.arange(len(rows)))
        part = rows[among]
        if model == "auto":
            found, curve = breaks.find(t[rows], y[rows], among)
            fit = noise_fit.or_wandering(curve, t[part], y[part], found)
        else:
            found = UNBROKEN
            fit = noise_fit.best(t[part], y[part], model, found)
        fit = noise_fit.with_evident_noise(fit, y[part])
        smoothed = noise_fit.estimates(t, y, fit, found)
        if is_last:
            break
        # Whatever happens only between the stretches would be smoothed away.
        more = noise_fit.with_rougher(chosen, smoothed.nis[rows])
        if (more == chosen).all():
            break
        chosen = more
    return fit, found, smoothed


def _joined(t: Array, y: Array, regimes: list[Trend]) -> Trend:
    if len(regimes) == 1:
        return regimes[0]
    mean = np.vstack([each.mean for each in regimes])
    std = np.vstack([each.std for each in regimes])
    rows = np.flatnonzero(~np.isnan(y))
    for cut in np.cumsum([len(each.mean) for each in regimes[:-1]]):
        # Rows with no value between two regimes may belong to either.
        last = rows[np.searchsorted(rows, cut) - 1]
        between = slice(last + 1, cut)
        share = (t[between, None] - t[last]) / (t[cut] - t[last])
        doubt = np.hypot(mean[cut] - mean[between], std[cut])
        std[between] = np.hypot(std[between], np.sqrt(share) * doubt)
    longest = max(regimes, key=lambda each: (each.noise > 0, len(each.mean)))
    count = sum(each.breaks for each in regimes)
    return longest._replace(mean=mean, std=std, breaks=count, regimes=len(regimes))
