"""Weighing and resampling particles."""

import math

from statlin.backend import Indices, Matrix, Vector, kernel, stage
from statlin.kernels.basics.geometry import (
    straighten,
)
from statlin.kernels.basics.linalg import add, assign, fill
from statlin.kernels.basics.status import DEGENERATE, IMPOSSIBLE, IMPOVERISHED, NO_DENSITY, OK
from statlin.kernels.kalman.update import LOG_2PI
from statlin.kernels.samples.cloud import Cloud, effective_size
from statlin.kernels.samples.compare import SampleUpdate, factorise_observed
from statlin.kernels.samples.log_weights import from_logs
from statlin.kernels.samples.moves import Move, diagonal
from statlin.kernels.samples.rng import Rng, uniform


class ParticleUpdate(SampleUpdate):
    """An update that weighs the particles, and leaves them where they are."""

    scores: Vector  # each particle's log likelihood
    miss: Vector  # y, less the prediction of the particle in hand
    measured: Vector  # a copy of y that stays in one place, for a likelihood in Python


@kernel
def too_few(count: int) -> float:
    """How many of `count` particles must matter, or the filter has degenerated."""
    return min(10.0, 1.0 + count / 50)


@kernel
def log_det(root: Matrix) -> float:
    """Of a triangular root, over the directions that have noise."""
    total = 0.0
    for j in range(root.shape[1]):
        total += math.log(diagonal(root, j) or 1.0)
    return total


@kernel
def _misfit(step: ParticleUpdate, root: Matrix, i: int) -> float:
    """The squared distance of y from particle i's prediction, in units of the noise."""
    e = step.miss
    total = 0.0
    for j in range(len(e)):
        e[j] = step.predicted[j, i] - step.y[j]
    straighten(step.map.geometry, e, step.y)
    for j in range(len(e)):
        if not math.isnan(step.y[j]):
            z = e[j] / diagonal(root, j)
            total += z * z
            if len(root) > 1:
                add(e[j + 1 :], -z, root[j][j + 1 :])
    return total


@kernel
def _is_singular(step: ParticleUpdate, root: Matrix) -> bool:
    for j in range(len(step.y)):
        if diagonal(root, j) == 0.0 and not math.isnan(step.y[j]):
            return True
    return False


@stage
def score_one(step: ParticleUpdate) -> int:
    """The Gaussian log likelihood of the particle in hand, under its own noise."""
    own = step.sampler.own
    status = factorise_observed(own, step.y)
    if status or _is_singular(step, own.root):
        return status or NO_DENSITY
    misfit = _misfit(step, own.root, step.index)
    step.scores[step.index] = -0.5 * (step.verdict.observed * LOG_2PI + misfit) - log_det(own.root)
    return OK


@stage
def score_all(step: ParticleUpdate) -> int:
    """The Gaussian log likelihood of every particle, under one noise."""
    root = step.noise.root
    if _is_singular(step, root):
        return NO_DENSITY
    peak = -0.5 * step.verdict.observed * LOG_2PI - log_det(root)
    for i in range(len(step.scores)):
        step.scores[i] = peak - 0.5 * _misfit(step, root, i)
    return OK


@stage
def copy_measurement(step: ParticleUpdate) -> int:
    assign(step.measured, 1.0, step.y)
    return OK


@stage
def weigh(step: ParticleUpdate) -> int:
    """Multiply the weights by the likelihoods. Their sum estimates the measurement's density."""
    cloud = step.sampler.cloud
    logs = cloud.log_weights
    weights = cloud.weights
    add(logs, 1.0, step.scores)
    log_total = from_logs(logs, weights)
    if log_total == -math.inf:
        return IMPOSSIBLE
    step.verdict.loglik = log_total
    for i in range(len(logs)):
        logs[i] -= log_total
    if effective_size(cloud) < too_few(len(weights)):
        step.map.given.warnings |= DEGENERATE
    return OK


@kernel
def systematic(picks: Indices, weights: Vector, rng: Rng) -> None:
    """Evenly spaced points, from one random offset, along the running sum of the weights."""
    offset = uniform(rng)
    source = 0
    total = weights[0]
    last = len(weights) - 1
    while weights[last] == 0.0:
        last -= 1
    for i in range(len(picks)):
        while total * len(picks) < i + offset and source < last:
            source += 1
            total += weights[source]
        picks[i] = source


@kernel
def equalise_weights(cloud: Cloud) -> None:
    fill(cloud.weights, 1.0 / len(cloud.weights))
    fill(cloud.log_weights, -math.log(len(cloud.weights)))


@kernel
def _is_varied(values: Vector) -> bool:
    """Whether the effective number of different values is enough.

    Resampling keeps the order, so the copies of one value stand side by side.
    """
    copies = 1
    squares = 1
    for i in range(1, len(values)):
        copies = copies + 1 if values[i] == values[i - 1] else 1
        squares += 2 * copies - 1
    return len(values) ** 2 >= too_few(len(values)) * squares


@stage
def resample(step: Move) -> int:
    """If the weights have grown too uneven, replace the particles by equally weighted copies."""
    cloud = step.sampler.cloud
    resampling = step.resampling
    parents = resampling.parents
    spare = resampling.spare
    fill(resampling.was_varied, 0.0)
    if not effective_size(cloud) < resampling.threshold:
        for i in range(len(parents)):
            parents[i] = i
        return OK
    systematic(parents, cloud.weights, step.sampler.rng)
    for j in range(len(cloud.samples)):
        row = cloud.samples[j]
        resampling.was_varied[j] = 1.0 if _is_varied(row) else 0.0
        assign(spare, 1.0, row)
        for i in range(len(row)):
            row[i] = spare[parents[i]]
    equalise_weights(cloud)
    return OK


@stage
def check_variety(step: Move) -> int:
    """A state that takes no noise can collapse while the weights look healthy."""
    samples = step.sampler.cloud.samples
    for j in range(len(samples)):
        if step.resampling.was_varied[j] and not _is_varied(samples[j]):
            step.map.given.warnings |= IMPOVERISHED
    return OK
