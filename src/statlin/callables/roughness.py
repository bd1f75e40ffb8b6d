"""Measures the noise in a function's values, and takes differences that step above it.

Noise is whatever makes a function jump again and again: arithmetic in float32, rounded outputs, the
tolerance of a solver inside. Nothing is remembered from one point to the next, so a slope depends
only on where it is taken, and a filter that is resumed or replayed gives the same bits.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from statlin.support.checks import Array

Change = Callable[[Array], Array]  # f(x + move) − f(x), which is NaN outside the domain
Line = Callable[[float], Array]  # the same along one direction
Flags = NDArray[np.bool_]

# Uneven, so that no staircase can keep in step with them.
NODES = np.array([0.0, 0.1459, 0.3262, 0.4721, 0.6738, 0.8197, 1.0])
NUDGE = 2.0**-12  # of a window: the step of a local slope
WIDENING = 8.0  # from one window to the next
RUNG = 2.718  # from one step to the next
COARSEST = 0.01  # the share of itself to which a variable may have been rounded
ENOUGH = 2e-5  # a slope with no more than this share of noise needs no longer step
POOR = 3e-3  # and one with more than this is worth more points


def _leftover(degree: int) -> Array:
    """Rows that take from values at the nodes what no polynomial of this degree explains."""
    basis = np.linalg.svd(np.vander(NODES, degree + 1))[0]
    return np.array(basis[:, degree + 1 :].T / np.sqrt(len(NODES) - degree - 1))


PAST_CUBIC = _leftover(3)
PAST_QUADRATIC = _leftover(2)


def measure(
    change: Change, reach: Array, farthest: float, rounding: Array, wanted: Flags
) -> tuple[Array, Array]:
    """Each output's noise, or zero, and the multiple of `reach` at which it showed.

    It must show on both sides of x, which a lone jump such as dry friction's does not. The search
    widens until the `wanted` outputs are settled, and once more past any noise that it has found.
    """
    noise, found_at, bends = np.zeros((3, len(wanted)))
    left = np.isfinite(rounding)

    def window(start: float, width: float, outputs: Flags) -> tuple[Array, Array]:
        """On the other side, if the domain ends on this one."""
        for side in (1.0, -1.0):
            places = side * (start + width * NODES)
            values = np.array([change(place * reach) for place in places])
            if np.isfinite(values[:, outputs]).all():
                break
        scatter = np.linalg.norm(PAST_CUBIC @ values, axis=0)
        scatter[~outputs | ~(scatter > rounding + 1e-13 * np.abs(values).max(axis=0))] = 0.0
        if not scatter.any():
            return scatter, scatter
        nudged = np.array([change((place + width * NUDGE) * reach) for place in places])
        is_noise = _is_noise(scatter, (nudged - values) / NUDGE, bends)
        return np.where(is_noise, scatter, 0.0), np.where(is_noise, 0.0, scatter)

    scale = min(WIDENING**-4, 1e-3 / np.abs(reach).max())  # a vague belief's reach is no guide
    while scale <= farthest and (left & (wanted | (scale <= WIDENING * found_at.max()))).any():
        ahead, bend = window(scale, 2 * scale, left)
        is_rough = ahead > 0
        if is_rough.any():
            behind, _ = window(-3 * scale, -6 * scale, is_rough)
            is_noisy = behind > 0
            noise[is_noisy] = np.maximum(ahead, behind)[is_noisy]
            found_at[is_noisy] = scale
            left &= ~is_noisy
        left &= ~((bends > 0) & (bend > 0) & (bend < 100 * bends))  # past the scale of its shape
        bends = np.maximum(bends, bend)
        scale *= WIDENING
    return noise, found_at


def _is_noise(scatter: Array, slopes: Array, bends: Array) -> Flags:
    """Whether the local slopes in a window fail to account for the scatter of its values.

    Bends and kinks scatter the slopes in proportion. Stairs leave them all alike, and finer noise
    throws them about far more. So does a ripple seen from afar, but narrower windows have then
    shown `bends` of its size.
    """
    expected = np.linalg.norm(PAST_QUADRATIC @ slopes, axis=0)
    is_far_off = (expected > 300 * scatter) & (scatter > 10 * bends)
    return np.asarray((expected < scatter) | is_far_off)


def mend(
    change: Change, x: Array, value: Array, reach: Array, slope: Array, noise: Array, at: Array
) -> NDArray[np.int64]:
    """Replace the slopes of noisy outputs, and return their rows. `measure` gave noise and at."""
    rows = np.flatnonzero(noise)
    mended = slope[rows]
    swing = np.zeros(len(rows))

    def along(j: int, step: float) -> Array:
        move = np.zeros(len(x))
        move[j] = step
        return change(move)[rows]

    for j in np.flatnonzero(reach).tolist():
        steps = at[rows] * reach[j]
        found, doubt, largest = _climb(
            partial(along, j),
            noise[rows],
            steps.min(),
            max(reach[j], 30 * steps.max()),
            abs(x[j]),
        )
        is_better = np.isfinite(found) & ~(np.abs(found - mended[:, j]) <= doubt)
        mended[is_better, j] = found[is_better]
        swing = np.fmax(swing, largest)
    # Jumps as large as all that the function does, like a sawtooth's, are its shape.
    is_noise = (swing > 10 * noise[rows]) | (np.abs(value[rows]) > 1000 * noise[rows])
    slope[rows[is_noise]] = mended[is_noise]
    return rows[is_noise]


class Rung(NamedTuple):
    """What a step and the next longer one show of each output."""

    step: float
    slope: Array  # to fourth order
    least: Array  # the smaller of the changes on the two sides, over the shorter step
    most: Array  # the larger, over the longer step


def _rungs(line: Line, step: float) -> Iterator[Rung]:
    ahead = line(step)
    behind = line(-step)
    while True:
        shorter = (ahead - behind) / (2 * step)
        least = np.minimum(abs(ahead), abs(behind))
        ahead = line(RUNG * step)
        behind = line(-RUNG * step)
        longer = (ahead - behind) / (2 * RUNG * step)
        slope = np.where(np.isnan(longer), shorter, shorter + (shorter - longer) / (RUNG**2 - 1))
        yield Rung(step, slope, least, np.fmax(abs(ahead), abs(behind)))
        step *= RUNG


def _climb(
    line: Line, noise: Array, first: float, ample: float, size: float
) -> tuple[Array, Array, Array]:
    """Lengthen the step for as long as noise explains how the slope changes with it.

    Returns the slopes, their doubt, and the largest change seen. An output that a step of `ample`
    does not move is flat, unless that is lost in a variable of this `size`.
    """
    rungs = _rungs(line, first)
    rung = next(rungs)
    best = rung.slope
    steps = np.full(len(best), first)  # that each output's best slope was taken over
    swing = rung.most
    is_open = np.isfinite(best)
    while is_open.any() and rung.step < 30 * max(ample, size):
        longer = next(rungs)
        misfit = np.abs(longer.slope - rung.slope) * rung.step
        # A variable may have coarser stairs than those measured, as when it is itself rounded.
        is_short = rung.step < COARSEST * max(size, 1.0)
        is_resting = is_short & (longer.least == 0)
        is_stair = is_short & ((rung.least == 0) | ((misfit > 5 * noise) & (swing < 100 * noise)))
        noise = np.where(is_stair, np.fmax(noise, longer.least / 2), noise)
        is_open &= (misfit <= 5 * noise) | is_resting | is_stair
        is_better = is_open & (misfit <= 5 * noise)
        trust = 1 / (1 + (misfit / (2 * noise)) ** 4)  # in the longer step
        best = np.where(is_better, rung.slope + trust * (longer.slope - rung.slope), best)
        steps = np.where(is_better, np.where(trust > 0.7, longer.step, rung.step), steps)
        swing = np.fmax(swing, longer.most)
        is_open &= (noise > ENOUGH * np.abs(best) * steps) | is_resting
        is_open &= (swing > 0) | (longer.step < max(ample, COARSEST * size))
        rung = longer
    is_coarse = (noise > POOR * np.abs(best) * steps) & (best != 0)
    for step in np.unique(steps[is_coarse]):
        fitted = _fit(line, 1.5 * step)
        best = np.where(is_coarse & (steps == step) & np.isfinite(fitted), fitted, best)
    return best, 0.3 * noise / steps, swing


def _fit(line: Line, half_width: float) -> Array:
    """The slope of a cubic through many points, which averages out much of their noise."""
    places = np.sqrt(np.linspace(0.03, 1.0, 12))
    rises = np.array([line(half_width * place) - line(-half_width * place) for place in places])
    weights = np.linalg.pinv(np.column_stack([places, places**3]))[0]
    return np.array(weights @ rises / (2 * half_width))
