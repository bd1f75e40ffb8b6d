"""Draws states and measurements from a model, on the filter's own driver."""

import numpy as np

from statlin import gaussian
from statlin.backend import Indices
from statlin.engine import bounding, rows, sizes
from statlin.engine.free_plan import DrawingPlanner
from statlin.engine.kalman_engine import KalmanEngine
from statlin.engine.plan import addresses
from statlin.engine.recipe import Recipe
from statlin.engine.system import System
from statlin.engine.timestamps import as_seconds, large_origin
from statlin.gaussian import Gaussian
from statlin.kernels.basics import status
from statlin.kernels.maps import MOST_STEPS_IN_A_GAP
from statlin.kernels.runs import simulate as sampling
from statlin.kernels.variants import confine
from statlin.support import checks
from statlin.support.checks import Array
from statlin.support.hints import Seed, TableLike, Times

PIECE = 1_000_000  # numbers drawn at a time, so that a long gap takes no memory


def simulate(
    system: System, prior: Gaussian, times: Array, u: TableLike | None, step: float, seed: Seed
) -> tuple[Array, Array]:
    """Noise is drawn after every `step`, where there is one, and not only at the rows."""
    recipe = Recipe(planner=DrawingPlanner)
    rng = np.random.default_rng(seed)
    sizes.check_filter(system, recipe)
    y = np.zeros((len(times), system.outputs))
    states = np.empty((len(times), len(system.states)))
    data = rows.Rows(times, np.arange(len(times)), rows.as_inputs(u, system, y), y)
    places = _places(times, step)
    for piece in np.array_split(y, 1 + y.size // PIECE):
        rng.standard_normal(out=piece)
    engine = KalmanEngine(system, recipe, flat=0)
    planner = engine.planners[0]
    if planner.symbols and planner.rng:
        planner.rng.counter.key = int(rng.integers(2**63))
    engine.begin(gaussian.without_flat(prior))
    total = int(places[-1]) + 1 if len(places) else 0
    length = 1 + PIECE // (system.size + sizes.row_width(system))
    clipping = [confine.clip_draw] if system.bounds else []
    for start in range(0, total, length):
        stop = min(start + length, total)
        first, last = np.searchsorted(places, [start, stop])
        own = places[first:last] - start
        steps = _steps(data, places, step, np.arange(start, stop))
        steps.y[own] = y[first:last]
        drawn = rng.standard_normal((stop - start, system.size))
        if start == 0 and system.bounds:
            engine.begin(_start_within(system, gaussian.without_flat(prior), drawn[0], rng))
        engine.load(steps)
        engine.run.means = drawn
        engine.run.arrive = addresses([sampling.draw_state, *clipping])
        engine.drive(0, stop - start, first_number=0)
        states[first:last] = drawn[own, : len(system.states)]
        y[first:last] = steps.y[own]
    return states, y


def _start_within(
    system: System, prior: Gaussian, white: Array, rng: np.random.Generator
) -> Gaussian:
    """A point from the prior's part within bounds: the one that `white` gives, if that will do."""
    root = gaussian.upper_root(prior)

    def draw(count: int) -> Array:
        return rng.standard_normal((count, system.size)) @ root

    offsets = white[None] @ root
    bounding.truncate(offsets, prior, system.bounds, draw, rng)
    return Gaussian(system.bounds.clipped(system.space.plus(prior.mean, offsets[0])), 0.0)


def as_times(system: System, time: int | Times, uses_time: bool) -> Array:
    """From a count of rows, or from their times."""
    advice = "simulate fewer rows"
    if checks.is_whole(time):
        count = checks.as_count("time", time)
        sizes.check_result(count, 0, system, advice)
        step = system.period or 1.0
        return step * np.arange(count, dtype=np.float64)
    origin = None if uses_time else large_origin("time", time)
    times = checks.as_vector("time", as_seconds("time", time, origin)[0])
    sizes.check_result(len(times), 0, system, advice)
    rows.check_order(times, np.nan)
    return times


def _places(times: Array, step: float) -> Indices:
    """How many steps come before each row."""
    if not (step and len(times)):
        return np.arange(len(times))
    if times[-1] - times[0] > MOST_STEPS_IN_A_GAP * step:
        raise ValueError(f"the dynamics f {status.REASONS[status.TOO_MANY_STEPS]}")
    counts = np.maximum(np.round(np.diff(times) / step), 1).astype(np.int64)
    return np.append(0, np.cumsum(counts))


def _steps(data: rows.Rows, places: Indices, step: float, chosen: Indices) -> rows.Rows:
    """Some of the steps, as rows that measure nothing."""
    source = np.searchsorted(places, chosen, side="right") - 1
    time = data.time[source] + step * (chosen - places[source])
    u = data.u[source] if len(data.u) else data.u
    return rows.Rows(time, source, u, np.full((len(source), data.y.shape[1]), np.nan))
