"""The noise of one measured signal, by maximum likelihood.

Stretching time sets the ratio of Qc to R, and their common scale has a closed form. So maximum
likelihood is a search along one line with one filter, which is cheap enough for many series.
"""

import math
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from statlin.estimators.filters.presets import KF
from statlin.gaussian import Gaussian
from statlin.models.components import Continuous, Discrete, Sensor, with_spec
from statlin.models.noise import Noise
from statlin.models.state_space import StateSpace
from statlin.support.checks import Array
from statlin.support.facade import inside

Mask = NDArray[np.bool_]
Rows = NDArray[np.intp]
Shape = tuple[float, ...]  # the noise density on the value and on each derivative, when R is 1

CURVING = (0.0, 1.0)
DRIFTING = (1.0, 0.0)
MODELS: dict[str, Shape] = {
    "auto": CURVING,
    "random_walk": (1.0,),
    "constant_velocity": CURVING,
    "constant_acceleration": (0.0, 0.0, 1.0),
}
CLEARLY = 3.0  # in log-likelihood
STRETCH = 1000  # rows
STRETCHES = 30  # a longer signal's noise is fitted on this many stretches
ROUGHEST = 1e6  # the most that Qc may add in a usual step, as a multiple of R
FREE = 1e8  # a variance that lets a state start afresh, as a multiple of an innovation's


class NoiseFit(NamedTuple):
    cost: float  # minus the log-likelihood, but for a constant
    shape: Shape
    pace: float  # what time is multiplied by
    noise: float

    def roughness(self, step: float) -> float:
        """About what Qc adds to the level's variance in a step, as a multiple of R."""
        return float((self.pace * step) ** _power(self.shape))


class Breaks(NamedTuple):
    """Spans of time, in order, over which the level jumps and the rate may, and by how much."""

    start: Array
    end: Array
    level: Array
    rate: Array

    def variances(self, t: Array) -> Array:
        """What they add to the level and to the rate, in each step between these times."""
        added = np.zeros((len(t) - 1, 2))
        if len(self.start):
            k = np.searchsorted(self.end, t[:-1], side="right").clip(max=len(self.end) - 1)
            overlap = np.minimum(self.end[k], t[1:]) - np.maximum(self.start[k], t[:-1])
            share = overlap.clip(0) / (self.end[k] - self.start[k])
            added[:, 0] = share * self.level[k] ** 2
            added[:, 1] = share * self.rate[k] ** 2
        return added


UNBROKEN = Breaks(*np.empty((4, 0)))


class Estimates(NamedTuple):
    """In the units of the times and the values. `nis` is that of the forward pass."""

    mean: Array
    std: Array
    nis: Array


class Chain:
    """A level and its rate, step by step, when R is 1. The rate is per `unit` of time."""

    def __init__(self, t: Array, fit: NoiseFit, unit: float) -> None:
        dt = np.diff(t) / unit
        wander = fit.shape[0] * fit.pace * unit
        bend = fit.shape[1] * (fit.pace * unit) ** 3
        self.F = np.tile(np.eye(2), (len(dt), 1, 1))
        self.F[:, 0, 1] = dt
        self.Q = np.empty_like(self.F)
        self.Q[:, 0, 0] = wander * dt + bend * dt**2 * dt / 3  # a cube calls pow
        self.Q[:, 0, 1] = self.Q[:, 1, 0] = bend * dt**2 / 2
        self.Q[:, 1, 1] = bend * dt
        self.free = FREE * (1 + fit.roughness(unit))

    def filter(self, added: Array, start: float) -> KF:
        """With variances added in each step, and the variance to start from."""
        # The last row needs a step out of it too, which is never taken.
        F, Q = (np.vstack([steps, steps[-1:]]) for steps in (self.F, self.Q))
        Q[:-1, 0, 0] += added[:, 0]
        Q[:-1, 1, 1] += added[:, 1]
        still = Discrete(F, Q=0)
        dynamics = with_spec(still, replace(inside(still), noise=Noise.unchecked("Q", Q)))
        sensor = Sensor(np.eye(1, 2), R=1.0)
        return KF(StateSpace(dynamics, sensor, prior=Gaussian(np.zeros(2), start)))


@lru_cache(maxsize=64)
def _filter(shape: Shape) -> KF:
    """A chain of integrators, of which the first is measured."""
    n = len(shape)
    dynamics = Continuous(np.eye(n, k=1), Qc=shape)
    sensor = Sensor(np.eye(1, n), R=1.0)
    return KF(StateSpace(dynamics, sensor, prior=Gaussian(np.zeros(n), np.inf)))


def estimates(t: Array, y: Array, fit: NoiseFit, breaks: Breaks) -> Estimates:
    if len(breaks.start):
        unit = usual_step(t)
        added = breaks.variances(t) * [1, unit**2] / fit.noise**2
        # A break of far more than the noise is as good as free, and more would cost precision.
        chain = Chain(t, fit, unit)
        result = chain.filter(added.clip(max=FREE * chain.free), np.inf).smooth(y)
        units = np.array([1, 1 / unit])
    else:
        result = _filter(fit.shape).smooth(y, time=t * fit.pace)
        units = fit.pace ** np.arange(len(fit.shape))
    return Estimates(result.mean * units, result.std * (units * fit.noise), result.nis)


def closed_up(y: Array, is_free: Mask) -> Array:
    """With the jumps taken out, so that a finite variance frees them however large they are."""
    rises = np.where(is_free[:, 0], 0, np.diff(y))
    return np.append(0, np.cumsum(rises))


def usual_step(t: Array) -> float:
    steps = np.diff(t)
    return float(np.median(steps[steps > 0])) if steps.any() else 1.0


def stretches(length: int, share: float = 1.0) -> Mask:
    """Whether each stretch is among those spread evenly over the rows, or a share of as many."""
    chosen = np.zeros(-(-length // STRETCH), bool)
    count = max(round(share * STRETCHES), 2)
    chosen[np.linspace(0, len(chosen) - 1, count).round().astype(int)] = True
    return chosen


def rows_in(chosen: Mask, rows: Rows) -> Rows:
    return rows[np.repeat(chosen, STRETCH)[: len(rows)]]


def with_rougher(chosen: Mask, nis: Array) -> Mask:
    """Those stretches, and up to three that a fit to them explains far worse."""
    surprise = np.add.reduceat(nis, np.arange(0, len(nis), STRETCH))
    worst = np.argsort(surprise)[-3:]
    worst = worst[surprise[worst] > 2 * surprise[chosen].max()]
    more = chosen.copy()
    more[worst] = more[np.maximum(worst - 1, 0)] = True
    return more


def best(t: Array, y: Array, model: str, breaks: Breaks) -> NoiseFit:
    """Maximum likelihood, from a diffuse start and with every break free."""
    plain = search(t, y, MODELS[model], breaks)
    return or_wandering(plain, t, y, breaks) if model == "auto" else plain


def or_wandering(plain: NoiseFit, t: Array, y: Array, breaks: Breaks) -> NoiseFit:
    """A smooth curve blurs many small steps, so a level that wanders gets a try too."""
    rough = search(t, y, DRIFTING, breaks)
    if rough.cost > plain.cost - CLEARLY:
        return plain
    slopes = np.geomspace(0.01 / len(y) ** 2, 1, 8) / (rough.pace * usual_step(t)) ** 2
    shapes = [(1.0, 10.0 ** round(math.log10(slope))) for slope in slopes]
    mixed = min(at_pace(t, y, shape, rough.pace, breaks) for shape in shapes)
    return search(t, y, mixed.shape, breaks) if mixed.cost < rough.cost - 0.5 else rough


def with_evident_noise(fit: NoiseFit, y: Array) -> NoiseFit:
    """A few large steps swamp the likelihood, which may then put the noise near zero."""
    noise = _evident_noise(y)
    if fit.noise >= noise / 2:
        return fit
    return fit._replace(pace=fit.pace * (fit.noise / noise) ** (2 / _power(fit.shape)), noise=noise)


def _evident_noise(y: Array) -> float:
    """Noise makes each change undo the one before. Steps are clipped, so that they hide none."""
    rises = np.diff(y) - np.median(np.diff(y))
    rises = rises.clip(*np.array([-5, 5]) * np.median(np.abs(rises)))
    products = rises[1:] * rises[:-1]
    is_evident = len(y) > 30 and -products.sum() > 4 * np.sqrt(np.sum(products**2))
    return math.sqrt(-products.mean()) if is_evident else 0.0


def at_pace(t: Array, y: Array, shape: Shape, pace: float, breaks: Breaks) -> NoiseFit:
    if len(breaks.start):
        chain = Chain(t, NoiseFit(math.nan, shape, pace, 1.0), usual_step(t))
        is_free = breaks.variances(t) > 0
        result = chain.filter(np.where(is_free, chain.free, 0.0), chain.free).filter(
            closed_up(y, is_free)
        )
        unknowns = _unknowns(chain.F[:, 0, 1], is_free)
        widening = unknowns / 2 * math.log(chain.free)
    else:
        result = _filter(shape).filter(y, time=t * pace)
        unknowns = len(shape)
        # What stretching time does to the diffuse derivatives.
        widening = unknowns * (unknowns - 1) / 2 * math.log(pace)
    count = max(len(y) - unknowns, 1)
    misfit = float(result.nis.sum())
    variance = max(misfit / count, 1e-32)  # rounding, for y of size 1
    spread = -result.loglik - misfit / 2 - widening
    return NoiseFit(spread + count / 2 * math.log(variance), shape, pace, math.sqrt(variance))


def _unknowns(dt: Array, is_free: Mask) -> int:
    """How many fresh levels and rates the values settle. A rate takes a step with no jump."""
    is_jump, is_turn = is_free.T
    is_telling = ~is_jump & (dt > 1e-3)
    return 1 + int(is_jump.sum()) + len(np.unique(np.cumsum(is_turn)[is_telling]))


def _power(shape: Shape) -> int:
    """The power of a short time step with which the level's variance grows."""
    return 2 * int(np.flatnonzero(shape)[0]) + 1


def search(t: Array, y: Array, shape: Shape, breaks: Breaks) -> NoiseFit:
    from scipy.optimize import minimize_scalar

    step = usual_step(t)
    power = _power(shape)
    tried = []

    def cost(log_step: float) -> float:
        tried.append(at_pace(t, y, shape, math.exp(log_step) / step, breaks))
        return tried[-1].cost

    stiffest = math.log(1e-2 / len(y)) / power - math.log(max((t[-1] - t[0]) / step, 1))
    grid = np.linspace(stiffest, math.log(ROUGHEST) / power, 12)
    k = int(np.argmin([cost(point) for point in grid]))
    bounds = grid[max(k - 1, 0)], grid[min(k + 1, len(grid) - 1)]
    minimize_scalar(cost, bounds=bounds, method="bounded", options={"xatol": 5e-3 / power})
    return min(tried)
