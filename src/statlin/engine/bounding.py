"""Builds the tasks that keep a belief within its model's bounds, and draws from within them."""

from collections.abc import Callable

import numpy as np

from statlin import gaussian
from statlin.gaussian import Gaussian
from statlin.kernels.basics.bounds import Bounds
from statlin.kernels.kalman.belief import Belief
from statlin.kernels.kalman.steps import Update
from statlin.kernels.kalman.tasks import Task
from statlin.kernels.samples import confine as samples
from statlin.kernels.samples.cloud import Cloud
from statlin.kernels.variants import confine
from statlin.kernels.variants.iterate import IteratedUpdate
from statlin.support.checks import Array

MANY = 100  # bounded states, beyond which an ensemble's mean is clipped and not projected
REDRAWS = 30


def after_prediction(bounds: Bounds, belief: Belief) -> list[Task]:
    if not bounds:
        return []
    return [confine.Clipper(stage=confine.clip_mean.address, belief=belief, box=bounds.struct())]


def after_update(bounds: Bounds, step: Update, learning: int, refines: bool) -> list[Task]:
    """Only the `learning` leading entries move. An iterated update `refines`."""
    bounds = bounds.before(learning)
    if not bounds:
        return []
    belief = step.belief
    projection = bounds.projection(belief.mean[:learning])
    if refines and isinstance(step, IteratedUpdate):
        stage = confine.refine.address
        return [confine.Refiner(stage=stage, belief=belief, projection=projection, step=step)]
    stage = confine.project_mean.address
    return [confine.Projector(stage=stage, belief=belief, projection=projection)]


def for_samples(bounds: Bounds, cloud: Cloud, *, is_weighted: bool, is_update: bool) -> list[Task]:
    """What follows a step of particles, which no update moves, or of an ensemble."""
    if not bounds or (is_weighted and is_update):
        return []
    point, move, member = np.zeros((3, len(cloud.mean)))
    task = samples.Confiner(cloud=cloud, point=point, move=move, member=member)
    if is_weighted:
        task.stage = samples.clip_particles.address
    elif is_update and len(bounds) <= MANY:
        task.stage = samples.project_ensemble.address
        task.projection = bounds.projection(point)
    else:
        task.stage = samples.clip_ensemble.address
    return [task]


def truncate(
    offsets: Array,
    belief: Gaussian,
    bounds: Bounds,
    draw: Callable[[int], Array],
    rng: np.random.Generator,
) -> None:
    """Make draws from a belief into draws from its part within bounds, but for rounding.

    offsets: the draws less the mean, one in each row.
    draw: gives that many more.
    """
    outside = np.flatnonzero(bounds.are_broken(belief.mean + offsets))
    for _ in range(REDRAWS):
        if not len(outside):
            return
        offsets[outside] = draw(len(outside))
        outside = outside[bounds.are_broken(belief.mean + offsets[outside])]
    offsets[outside] = _forced_inside(offsets[outside], belief, bounds, rng)


def _forced_inside(
    offsets: Array, belief: Gaussian, bounds: Bounds, rng: np.random.Generator
) -> Array:
    """For a belief that is far wider than its bounds: redraw each bounded entry in turn.

    Each is drawn given those before it, which is exact if they are uncorrelated with each other.
    """
    from scipy.stats import truncnorm

    rows = gaussian.finite_cov(belief)[list(bounds.entries)]
    expected = np.tile(belief.mean, (len(offsets), 1))
    rest = offsets.copy()
    for i, j in enumerate(bounds.entries):
        if not rows[i, j] > 1e-12 * belief.std[j] ** 2:
            continue
        std = np.sqrt(rows[i, j])
        gain = rows[i] / rows[i, j]
        ends = ((end - expected[:, j]) / std for end in (bounds.low[i], bounds.high[i]))
        white = truncnorm.ppf(rng.random(len(offsets)), *ends)
        expected += np.outer(std * white, gain)
        rest -= np.outer(rest[:, j], gain)
        rows -= np.outer(rows[:, j], gain)
    return np.asarray(expected + rest - belief.mean)
