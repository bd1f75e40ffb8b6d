"""Outliers in one measured signal: values that stand far out, and not for long."""

import numpy as np

from statlin.cli.smooth.trend import breaks, medians, noise_fit
from statlin.cli.smooth.trend.noise_fit import MODELS, UNBROKEN, Breaks, Chain, Mask, NoiseFit
from statlin.support.checks import Array

SUSPECT = 4.0  # how far an outlier lies from its neighbours
SIGMAS = 5.0  # how far it lies from a fit without it
AGREES = 2.5  # how near a value lies to the line from one side, if it is none
HEARINGS = 4  # of the suspects, each with the noise fitted anew
NEIGHBOURS = 40  # on each side, for that fit and for the usual step
LONGEST = 5.5  # usual steps that a spike may last


def find(t: Array, y: Array, until: Array, model: str) -> Mask:
    """Values that stand out from their neighbours, and that a fit to the others cannot explain.

    Medians choose the suspects, so that outliers cannot hide each other, and a step has none.
    `until` is the time to which each value may have held.
    """
    from scipy.ndimage import maximum_filter1d

    off = np.maximum(_standing_out(t, y, np.ones(len(t), bool)), _in_bursts(t, y))
    is_suspect = off > 0
    is_suspect &= ~_lasting(t, until, off)
    for _ in range(HEARINGS):
        rows = np.flatnonzero(~is_suspect)
        count = is_suspect.sum()
        if not count or np.count_nonzero(np.diff(t[rows])) < len(MODELS[model]) + 2:
            return np.zeros_like(is_suspect)
        size = np.ptp(y[rows])
        if not size:
            is_suspect &= y != y[rows[0]]
            break
        jumps = breaks.obvious(t[rows], y[rows] / size) if model == "auto" else UNBROKEN
        share = 1 / 3 if len(jumps.start) else 1.0  # a fit with jumps costs three times as much
        part = noise_fit.rows_in(noise_fit.stretches(len(rows), share), rows)
        fit = noise_fit.best(t[part], y[part] / size, model, jumps)
        is_suspect &= off > 0.7 * SIGMAS * fit.noise * size  # most need no smoothing to be cleared
        if not is_suspect.any():
            break
        near = np.flatnonzero(maximum_filter1d(is_suspect, 2 * NEIGHBOURS + 1))
        others = np.where(is_suspect[near], np.nan, y[near] / size)
        found = noise_fit.estimates(t[near], others, fit, jumps)
        spread = np.hypot(fit.noise, found.std[:, 0]) * (1 + 7 / len(rows))  # as Student's t
        is_suspect[near] &= np.abs(y[near] / size - found.mean[:, 0]) > SIGMAS * spread
        if model == "auto":
            is_suspect[near] &= ~_on_a_side(t[near], y[near] / size, others, fit, jumps)
        if count - is_suspect.sum() < 0.03 * len(y):  # too few were cleared to change the fit
            break
    return is_suspect


def _on_a_side(t: Array, y: Array, others: Array, fit: NoiseFit, jumps: Breaks) -> Mask:
    """The values that carry on from the others before them or after them, as at a corner."""
    unit = noise_fit.usual_step(t)
    is_on = np.zeros(len(t), bool)
    for way in (1, -1):
        chain = Chain(way * t[::way], fit, unit)
        added = jumps.variances(t)[::way] / fit.noise**2
        side = chain.filter(added, np.inf).filter(others[::way])
        std = side.std[::way, 0]
        is_near = np.abs(y - side.mean[::way, 0]) < AGREES * fit.noise * np.hypot(1, std)
        # A side that knows little, as beyond a jump, would agree with anything.
        is_on |= is_near & (std < 3 * np.sqrt(1 + fit.roughness(unit)))
    return is_on


def _runs(is_in: Mask) -> list[tuple[int, int]]:
    """The start and the stop of each run of rows."""
    edges = np.flatnonzero(np.diff(is_in, prepend=False, append=False)).tolist()
    return list(zip(edges[::2], edges[1::2], strict=True))


def _lasting(t: Array, until: Array, off: Array) -> Mask:
    """The suspects in runs that last too long for a spike, as in a log written on change."""
    is_lasting = np.zeros(len(t), bool)
    steps = np.diff(t, append=t[-1])
    shortest = LONGEST * noise_fit.usual_step(t)
    for start, stop in _runs(off > 0):
        held = until[stop - 1] - t[start]
        if held <= shortest:
            continue
        near = slice(max(start - NEIGHBOURS, 0), stop + NEIGHBOURS)
        around = np.sort(steps[near][(off[near] == 0) & (steps[near] > 0)])
        if len(around) < 2:
            continue
        # Uneven rows have longer steps by chance, and a log written in bursts has them by design.
        limit = LONGEST * np.quantile(around, 0.75)
        was_seen = t[stop - 1] - t[start] > limit
        is_lasting[start:stop] = was_seen or held > max(limit, 1.5 * around[-2])
    return is_lasting


def _in_bursts(t: Array, y: Array) -> Array:
    """As `_standing_out`, for spikes that take many rows because the logger sped up for them."""
    found = np.zeros(len(y))
    step = np.median(np.diff(t))
    if not step or not (t[5:] - t[:-5] < (LONGEST - 1) * step).any():
        return found
    off = _standing_out(t, y, np.diff(t // step, prepend=-np.inf) > 0)
    for start, stop in _runs(off > 0):
        if start > 0 and stop < len(y):
            edges = abs(y[start] - y[start - 1]), abs(y[stop] - y[stop - 1])
            # What the rows trace on its way out or back is a fast signal, not a spike.
            if min(edges) > np.median(off[start:stop]) / 2:
                found[start:stop] = off[start:stop]
    return found


def _standing_out(t: Array, y: Array, is_voter: Mask) -> Array:
    """How far each suspect lies from the median of the voters around it, and 0 for the others."""
    from scipy.ndimage import median_filter

    found = np.zeros(len(y))
    steps = np.diff(t[is_voter])
    rises = np.diff(y[is_voter])
    if not rises.any():
        return found
    voter = np.cumsum(is_voter) - 1  # each row goes with the last voter
    voters = len(rises) + 1
    since = t - t[is_voter][voter]
    # A flickering last digit is no outlier, though the usual deviation may be zero.
    least = max(min(np.abs(rises[rises != 0]).min(), 1) / 2, 1e-12 * np.median(np.abs(y)))
    slopes = np.divide(rises, steps, out=np.zeros_like(rises), where=steps > 0)
    for window in (window for window in (5, 11) if window < voters):
        slope = median_filter(slopes, window + 2, mode="mirror")
        climb = np.append(0, np.cumsum(slope * steps))
        level = y - climb[voter] - slope.take(voter, mode="clip") * since
        middle = median_filter(level[is_voter], window, mode="mirror")
        off = np.abs(level - middle[voter])
        rows = np.flatnonzero(off > SUSPECT * max(1.4826 * np.median(off[is_voter]), least))
        nearby = medians.at(off[is_voter], min(51, voters), voter[rows])
        rows = rows[off[rows] > SUSPECT * 1.4826 * nearby]
        # At the edge of a step, a value goes with those before it or with those after.
        before, after = (
            middle.take(voter[rows] + side * (window // 2 + 1), mode="clip") for side in (-1, 1)
        )
        rows = rows[np.abs(level[rows] - (before + after) / 2) > 0.75 * np.abs(after - before)]
        found[rows] = np.maximum(found[rows], off[rows])
    return found
