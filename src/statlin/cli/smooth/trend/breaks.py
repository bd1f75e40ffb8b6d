"""Where a signal jumps, turns a corner or changes its character.

One noise level must otherwise explain these and the calm rows alike, and suits neither.
"""

import numpy as np

from statlin.cli.smooth.trend import medians, noise_fit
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
    least = max(OBVIOUS * 1.4826 * np.median(off), 1.5 * resolution(y), 1e-9 * np.abs(y).max())
    sizes = np.minimum(off, np.abs(rises))  # a slope from short steps says little about a long one
    at = np.flatnonzero((sizes > least) & (steps > 0))
    at = at[sizes[at] > OBVIOUS * 1.4826 * medians.at(off, min(41, len(off)), at)]
    return Breaks(t[at], t[at + 1], sizes[at], np.zeros(len(at)))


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
        is_free = breaks.variances(t) > 0
        changes = np.count_nonzero(is_free != was_free)
        is_settled = changes <= len(y) // 5_000  # too few to change the fit
        if changes and is_settled and not np.any(is_free & ~was_free):
            # A long log has some obvious jumps by chance. Without them, only the cost is new.
            fit = noise_fit.at_pace(t[part], y[part], CURVING, fit.pace, breaks)
        elif changes:
            fit = noise_fit.search(t[part], y[part], CURVING, breaks)
        if is_settled:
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
    dt = chain.F[:, 0, 1]
    early, late = before.mean[:-1].T, after.mean[-2::-1].T
    P, Q, later = before.cov[:-1].T, chain.Q.T, after.cov[-2::-1].T
    level = late[0] - early[0] - dt * early[1] + np.diff(y - closed)
    rate = -late[1] - early[1]  # the rate changes sign with time
    # Entry by entry, since NumPy is slow on stacks of small matrices.
    shared = P[0, 1] + dt * P[1, 1]
    cov = np.array(
        [
            P[0, 0] + dt * (P[0, 1] + shared) + Q[0, 0] + later[0, 0],
            shared + Q[0, 1] - later[0, 1],
            P[1, 1] + Q[1, 1] + later[1, 1],
        ]
    )
    floor = max(rounding, 1e-18) * np.array([[1.0], [0.0], [1.0]])
    chi = _chi_squared(level, rate, fit.noise**2 * cov + floor)
    # Where the signal is rougher than the fit says, a break must stand out from that.
    at = np.flatnonzero(chi[0] > BREAK)
    local = np.maximum(_recent(before.nis, at), _recent(after.nis, len(y) - 2 - at))
    scale = np.maximum(local / 2, fit.noise**2)
    chi[:, at] = _chi_squared(level[at], rate[at], scale * cov[:, at] + floor)
    return np.vstack([level, rate, chi])


def _chi_squared(level: Array, rate: Array, cov: Array) -> Array:
    """Of both together, and of the rate. The rows of `cov` are its entries 00, 01 and 11."""
    of_rate = rate**2 / cov[2]
    lever = cov[1] / cov[2]
    left = np.maximum(cov[0] - lever * cov[1], 1e-14 * cov[0])
    return np.array([of_rate + (level - lever * rate) ** 2 / left, of_rate])


def _recent(nis: Array, rows: Rows) -> Array:
    """A robust mean of the last few squared innovations, at these rows."""
    return medians.at(nis, 9, rows, origin=4) / 0.455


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
