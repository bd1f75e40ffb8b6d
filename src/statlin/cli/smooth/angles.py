"""Finds the columns of a log that are angles which wrap, and takes the wraps out."""

import math
import re
from typing import Any, NamedTuple

import numpy as np

from statlin.cli.reading import LogFile, as_flag
from statlin.logs.request import Mask, Places
from statlin.support.checks import Array

DEGREES = re.compile(r"[°º](?!\s*[cfk]\b)|\bdeg(?:t|s|rees?)?\b(?!\s*(?:[cfk]|celsius)\b)")
RADIANS = re.compile(r"\brad(?:ians?)?\b")
NAMES = re.compile(
    r"angle|azimuth|bearing|course|direction|heading|longitude|phase|yaw"
    r"|\b(?:az|cog|w?dir|hdg|lon|phi|psi|roll|theta|wd)\b"
)
NEIGHBOURS = 11  # whose median says where a value belongs; a spike fills less than half of them


class Circle(NamedTuple):
    """The values run from `low` to `low + turn`, which is the same direction."""

    low: float
    turn: float

    def holds(self, values: Array) -> Mask:
        return np.abs(values - self.low - self.turn / 2) <= 0.51 * self.turn

    def wrapped(self, values: Array) -> Array:
        return (values - self.low) % self.turn + self.low

    def shortest(self, steps: Array) -> Array:
        return steps - self.turn * np.round(steps / self.turn)

    def unwrapped(self, t: Array, values: Array) -> Array:
        """Each value on the turn nearest to its neighbours, so that a spike adds no turn.

        A value off the scale keeps its distance from them, and so can be found to be an outlier.
        """
        from scipy.ndimage import median_filter

        def usual(each: Array, window: int = NEIGHBOURS) -> Any:
            return median_filter(each, min(window, 2 * len(each) - 1), mode="mirror")

        rows = np.flatnonzero(self.holds(values))
        if len(rows) < 2:
            return values
        y = values[rows]
        gaps = np.diff(t[rows])
        slopes = np.divide(self.shortest(np.diff(y)), gaps, out=np.zeros_like(gaps), where=gaps > 0)
        # Only a steady spin is carried over a gap. Otherwise the angle takes the shorter way.
        slope = usual(slopes, 2 * NEIGHBOURS + 1)
        slope[np.abs(slope) < 3 * usual(np.abs(slopes - slope), 2 * NEIGHBOURS + 1)] = 0
        rest = (y - np.append(0, np.cumsum(slope * gaps))) * (math.tau / self.turn)
        middle = np.unwrap(np.arctan2(usual(np.sin(rest)), usual(np.cos(rest))))
        turns = np.round((middle - rest) / math.tau)
        turns = np.round(np.interp(np.arange(len(values)), rows, turns))
        return np.asarray(values + self.turn * turns)


def find(log: LogFile, name: str, series: list[Places], is_told: bool) -> Circle | None:
    """The scale on which a column wraps, if it is an angle. If only its values say so, warn."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|[_\d]", " ", name)
    words = f"{words} {log.frame.attrs['units'].get(name, '')}".lower()
    stated = [turn for turn, unit in ((math.tau, RADIANS), (360.0, DEGREES)) if unit.search(words)]
    values = log.numbers([name], may_be_missing=True)[:, 0]
    seen = values[np.isfinite(values)]
    circle = _scale(seen, stated or [math.tau, 360.0])
    if not circle:
        return None
    steps = np.concatenate([np.diff(values[rows][circle.holds(values[rows])]) for rows in series])
    is_wrap = np.abs(steps) > circle.turn / 2
    sizes = np.abs(circle.shortest(steps))
    if not is_wrap.any():
        return None
    is_full = np.ptp(seen[circle.holds(seen)]) > 0.8 * circle.turn
    is_smooth = max(np.median(sizes), np.median(sizes[is_wrap])) < circle.turn / 8
    # With no unit, noise on a small angle in degrees could pass for radians that wrap.
    is_named = stated or (NAMES.search(words) and (is_smooth or circle.turn == 360))
    scale = f"from {circle.low:.4g} to {circle.low + circle.turn:.4g}"
    if is_told or (is_named and is_full):
        undo = "" if is_told else "; --no-angles prevents that"
        log.request.note(f"{name!r} wraps, so it was smoothed as an angle {scale}{undo}")
        return circle
    if is_full and is_smooth:
        log.request.warn(
            f"{name!r} jumps as an angle {scale} would, but was smoothed as a plain number; "
            f"give {as_flag('angles', name)} if it is one, or else --no-angles"
        )
    return None


def _scale(seen: Array, turns: list[float]) -> Circle | None:
    """The smallest usual scale that holds the values, but for a few spikes."""
    if len(seen):
        for turn in turns:
            circles = [Circle(low * turn, turn) for low in (0.0, -0.5, -0.25)]
            best = max(circles, key=lambda circle: np.count_nonzero(circle.holds(seen)))
            if best.holds(seen).mean() >= 0.9:
                return best
    return None
