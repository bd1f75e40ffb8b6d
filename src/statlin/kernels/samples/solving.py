"""A particle's likelihood under a sensor whose only noises are symbols, one for each output.

With each symbol as its deviation times a standard normal z, y = h(x, z) is a change of variables:

    p(y | x) = N(z; 0, I) / |E|        at the z that gives y, where E = ∂h/∂z

Newton's method finds that z from zero. A particle for which it finds none cannot have given y.
"""

import math

from statlin.backend import Matrix, Vector, call, kernel, stage
from statlin.kernels.basics.geometry import minus
from statlin.kernels.basics.linalg import (
    add,
    assign,
    dot,
    fill,
    solve_lower,
    solve_upper,
)
from statlin.kernels.basics.status import OK
from statlin.kernels.kalman.update import LOG_2PI
from statlin.kernels.maps.noisy import Noisy, find_stds
from statlin.kernels.samples.compare import factorise_observed
from statlin.kernels.samples.particles import ParticleUpdate, log_det

LONGEST_STEP = 2.0  # in deviations
MOST_STEPS = 50
SETTLED = 1e-6


class SolvingUpdate(ParticleUpdate):
    physics: Noisy
    z: Vector
    change: Vector  # Newton's step in z
    E: Matrix  # with zeros for a missing output


@kernel
def _find_change(step: SolvingUpdate) -> bool:
    """After the map is expanded at z: the way to the least z that fits its line, if any does."""
    physics = step.physics
    own = step.sampler.own
    E = step.E
    miss = step.miss
    minus(step.map.geometry, miss, step.y, step.map.value)
    for i in range(len(E)):
        is_missing = math.isnan(step.y[i])
        for j in range(len(step.z)):
            E[i, j] = 0.0 if is_missing else physics.G[i, j] * physics.stds[j]
        miss[i] = 0.0 if is_missing else miss[i] + dot(E[i], step.z)
        for k in range(i + 1):
            own.cov[i, k] = own.cov[k, i] = dot(E[i], E[k])
    if factorise_observed(own, step.y):
        return False
    for i in range(len(E)):
        if not (own.root[i, i] > 0.0 or math.isnan(step.y[i])):
            return False
    solve_lower(own.root, miss)
    solve_upper(own.root, miss)
    assign(step.change, -1.0, step.z)
    for i in range(len(E)):
        add(step.change, miss[i], E[i])
    return math.isfinite(dot(step.change, step.change))


@kernel
def _search(step: SolvingUpdate) -> int:
    physics = step.physics
    z = step.z
    fill(z, 0.0)
    step.scores[step.index] = -math.inf
    for _ in range(MOST_STEPS):
        for j in range(len(z)):
            physics.n[j] = physics.stds[j] * z[j]
        status = call(step.map.expand, step.map)
        if status or not _find_change(step):
            return status
        length = math.sqrt(dot(step.change, step.change))
        if length < SETTLED:
            misfit = step.verdict.observed * LOG_2PI + dot(z, z)
            step.scores[step.index] = -0.5 * misfit - log_det(step.sampler.own.root)
            break
        add(z, min(1.0, LONGEST_STEP / length), step.change)
    return OK


@stage
def score_one(step: SolvingUpdate) -> int:
    """In place of `particles.score_one`."""
    physics = step.physics
    physics.is_widened = True
    status = find_stds(physics) or _search(step)
    physics.is_widened = False
    fill(physics.n, 0.0)
    return status
