"""Where a signal jumps, turns a corner or changes its character.

One noise level must otherwise explain these and the calm rows alike, and suits neither.
"""

import numpy as np

from statlin.cli.smooth.trend import noise_fit
from statlin.cli.smooth.trend.noise_fit import (
    CURVING,
    UNBROKEN,
    Breaks,
    Chain,
    Mask,
    NoiseFit,
    Rows,
)
from statlin.support.checks import Array

OBVIOUS = 5.0  # standard deviations of the neighbouring changes
BREAK = 25.0  # chi-squared of a break
TURN = 9.0  # chi-squared of a change of rate in a break
ROUNDS = 4  # of fitting the noise and judging every step
FEWEST = 12  # values, under which there is no telling what is usual
BLOCK = 100_000  # steps judged at once, which bounds the memory
MARGIN = 2_000  # steps on each side of a block that its filters settle on
SHORTEST = 30  # values in a regime
CHANGE = 20.0  # the least that a new regime must gain in log-likelihood
RATIO = 1.5  # the least ratio of a new regime's variance to the old one's, either way


def resolution(y: Array) -> float:
    """The step of a scale on which the values are rounded; next to nothing if there is none."""
    rises = np.abs(np.diff(y))
    is_held = np.mean(rises == 0) > 0.05
    sizes = rises if is_held else np.diff(np.unique(rises), prepend=0)
    sizes = sizes[sizes > 1e-12 * np.abs(y).max()]
    return float(sizes.min()) if len(sizes) else 0.0


def obvious(t: Array, y: Array) -> Breaks:
    """Jumps that stand out from the changes around them, with no fit for them to spoil."""
    from scipy.ndimage import median_filter

    if len(y) < FEWEST:
        return UNBROKEN
    steps = np.diff(t)
    rises = np.diff(y)
    slopes = np.divide(rises, steps, out=np.zeros_like(rises), where=steps > 0)
    off = np.abs(rises - median_filter(slopes, 11, mode="mirror") * steps)
    nearby = median_filter(off, min(41, len(off)), mode="mirror")
    usual = 1.4826 * np.maximum(nearby, np.median(off))
    least = max(1.5 * resolution(y), 1e-9 * np.abs(y).max())
    off = np.minimum(off, np.abs(rises))  # a slope from short steps says little about a long one
    at = np.flatnonzero((off > np.maximum(OBVIOUS * usual, least)) & (steps > 0))
    return Breaks(t[at], t[at + 1], off[at], np.zeros(len(at)))


def find(t: Array, y: Array, part: Rows) -> tuple[Breaks, NoiseFit]:
    """The steps at which a smooth curve from before and one from after do not meet.

    With them comes the curves' noise, fitted on the rows in `part` with those steps left free.
    """
    breaks = obvious(t, y)
    fit = noise_fit.search(t[part], y[part], CURVING, breaks)
    if len(y) < FEWEST:
        return breaks, fit
    rounding = resolution(y) ** 2 / 12
    for _ in range(ROUNDS):
        was_free = breaks.variances(t) > 0
        breaks = _judged(t, y, fit, was_free, rounding)
        changes = np.count_nonzero((breaks.variances(t) > 0) != was_free)
        if changes:
            fit = noise_fit.search(t[part], y[part], CURVING, breaks)
        if changes <= len(y) // 5_000:  # too few to change the fit
            break
    return breaks, fit


def _judged(t: Array, y: Array, fit: NoiseFit, was_free: Mask, rounding: float) -> Breaks:
    from scipy.ndimage import maximum_filter1d

    unit = noise_fit.usual_step(t)
    blocks = []
    for start in range(0, len(was_free), BLOCK):
        first = max(start - MARGIN, 0)
        last = start + BLOCK + MARGIN
        rows = slice(first, last + 1)
        found = _mismatches(t[rows], y[rows], fit, unit, was_free[first:last], rounding)
        blocks.append(found[:, start - first :][:, :BLOCK])
    level, rate, whole, of_rate = np.hstack(blocks)
    whole[np.diff(t) == 0] = 0  # rows that share a time measure one value
    # A break that is not yet free shows in all the steps within the curve's reach.
    reach = int(min(2 + 3 * fit.roughness(unit) ** -0.25, len(y)))
    fresh = np.where(was_free[:, 0], 0, whole)
    is_peak = fresh == maximum_filter1d(fresh, 2 * reach + 1)
    at = np.flatnonzero((whole > BREAK) & (is_peak | was_free[:, 0]))
    turns = np.where(of_rate[at] > TURN, np.abs(rate[at]) / unit, 0.0)
    return Breaks(t[at], t[at + 1], np.hypot(level[at], fit.noise), turns)


def _mismatches(
    t: Array, y: Array, fit: NoiseFit, unit: float, is_free: Mask, rounding: float
) -> Array:
    """For each step, how the rows after it differ from what the rows before it predict.

    The answer's rows are the difference in level and in rate, the chi-squared of both together,
    and that of the rate.
    """
    chain = Chain(t, fit, unit)
    mirrored = Chain(-t[::-1], fit, unit)
    added = np.where(is_free, chain.free, 0.0)
    closed = noise_fit.closed_up(y, is_free)
    before = chain.filter(added, chain.free).filter(closed)
    after = mirrored.filter(added[::-1], chain.free).filter(closed[::-1])
    mirror = np.array([1.0, -1.0])  # the rate changes sign with time
    gap = mirror * after.mean[-2::-1] - np.einsum("kij,kj->ki", chain.F, before.mean[:-1])
    cov = chain.F @ before.cov[:-1] @ chain.F.transpose(0, 2, 1) + chain.Q
    cov += np.outer(mirror, mirror) * after.cov[-2::-1]
    # Where the signal is rougher than the fit says, a break must stand out from that.
    local = np.maximum(_recent(before.nis)[:-1], _recent(after.nis)[-2::-1])
    cov *= np.maximum(local / 2, fit.noise**2)[:, None, None]
    cov += max(rounding, 1e-18) * np.eye(2)
    level = gap[:, 0] + np.diff(y - closed)
    rate = gap[:, 1]
    of_rate = rate**2 / cov[:, 1, 1]
    lever = cov[:, 0, 1] / cov[:, 1, 1]
    left = np.maximum(cov[:, 0, 0] - lever * cov[:, 0, 1], 1e-14 * cov[:, 0, 0])
    return np.array([level, rate, of_rate + (level - lever * rate) ** 2 / left, of_rate])


def _recent(nis: Array) -> Array:
    """A robust mean of the last few squared innovations."""
    from scipy.ndimage import median_filter

    return np.asarray(median_filter(nis, 9, origin=4, mode="mirror") / 0.455)


def change_of_regime(y: Array, nis: Array, fit: NoiseFit, step: float) -> int | None:
    """The row from which the fit's innovations are clearly larger or smaller, if there is one."""
    n = len(y)
    if n < 2 * SHORTEST:
        return None
    variance = fit.noise**2
    # Values that rounding holds still are no calmer than their neighbours.
    rounding = resolution(y) ** 2 / 12 / (1 + fit.roughness(step))
    sums = np.cumsum(np.clip((nis + rounding) / variance, 1e-6, BREAK))
    cuts = np.arange(SHORTEST, n - SHORTEST + 1)
    early = sums[cuts - 1] / cuts
    late = (sums[-1] - sums[cuts - 1]) / (n - cuts)
    gain = (n * np.log(sums[-1] / n) - cuts * np.log(early) - (n - cuts) * np.log(late)) / 2
    gain[np.abs(np.log(early / late)) < np.log(RATIO)] = 0
    return int(cuts[gain.argmax()]) if gain.max() > CHANGE else None
