"""How a map is evaluated at each sample, and how samples take a step of discrete dynamics.

A `Covariance` with only one row holds variances and their roots, which spares a large model its
n × n matrices.
"""

import math

from statlin.backend import (
    OPTIONAL,
    Address,
    Addresses,
    Indices,
    Matrix,
    Struct,
    Vector,
    call,
    kernel,
    stage,
)
from statlin.kernels.basics.bounds import Box, clip
from statlin.kernels.basics.geometry import (
    bend,
    normalise_columns,
)
from statlin.kernels.basics.linalg import Covariance, add, assign, copy, dot
from statlin.kernels.basics.status import NOT_FINITE, OK
from statlin.kernels.kalman.belief import OVERFLOW
from statlin.kernels.kalman.driver import Run
from statlin.kernels.kalman.steps import FilterStep, Prediction
from statlin.kernels.kalman.tasks import run_all
from statlin.kernels.maps import Map
from statlin.kernels.samples.cloud import Cloud, measure_spread
from statlin.kernels.samples.rng import Rng, normal


class Sampler(Struct):
    """How a step evaluates its map at one sample after another."""

    cloud: Cloud
    rng: Rng
    stops: Box  # the bounds on the entries that the dynamics move; none for an ensemble
    point: Vector  # the sample in hand, as far as the map and the noise read it
    apply: Address  # the map's `evaluate`, or `expand` where that alone gives Omega or Q
    refresh: Addresses  # stages that bring a noise that depends on the state up to date
    own: Covariance  # the noise plus Omega at the sample in hand; empty if all have the same


class Tape(Struct):
    """For each move: the particles before it, and which one each particle after it came from."""

    run: Run
    length: int
    samples: Matrix  # stacked, with the last particles of all at the end
    weights: Matrix
    parents: Matrix
    moves: Matrix  # the row that it leads to, and the t, dt and row that it was given
    inputs: Matrix


class Resampling(Struct):
    """What a particle filter does before a move."""

    threshold: float  # on the effective sample size
    parents: Indices
    spare: Vector
    was_varied: Vector  # by state: whether it had enough different values before resampling
    tape: Tape = OPTIONAL  # only while smoothing


class Move(Prediction):
    """A prediction of each sample."""

    sampler: Sampler
    resampling: Resampling = OPTIONAL  # only for particles


@stage
def find_spread(step: Move) -> int:
    measure_spread(step.sampler.cloud, step.map.std)
    return OK


@kernel
def load_sample(step: FilterStep, sampler: Sampler, i: int) -> int:
    """Give the map sample i, and evaluate the noise there."""
    point = sampler.point
    samples = sampler.cloud.samples
    for j in range(len(point)):
        point[j] = samples[j, i]
    assign(step.map.x, 1.0, point)
    return run_all(sampler.refresh, step)


@kernel
def add_omega(own: Matrix, noise: Matrix, f: Map) -> None:
    """own = noise + the map's Omega."""
    omega = f.slope[:, len(f.x) :]
    copy(own, noise)
    if omega.shape[1] == 0:
        return
    for i in range(len(own)):
        for j in range(len(own)):
            own[i, j] += dot(omega[i], omega[j])


@kernel
def diagonal(A: Matrix, j: int) -> float:
    """Entry (j, j) of a square matrix, or of one that is held as its diagonal."""
    return float(A[min(j, len(A) - 1), j])


@kernel
def add_noise(x: Vector, root: Matrix, rng: Rng) -> None:
    """x += rootᵀ z. A direction with no noise uses up no random number."""
    for j in range(len(x)):
        pivot = diagonal(root, j)
        if pivot != 0.0:
            z = normal(rng)
            x[j] += z * pivot
            if len(root) > 1:
                add(x[j + 1 :], z, root[j][j + 1 :])


@kernel
def store_sample(step: Move, i: int) -> int:
    """Make `value` the leading entries of sample i."""
    value = step.value
    samples = step.sampler.cloud.samples
    for j in range(len(value)):
        samples[j, i] = value[j]
    return OK if dot(value, value) < OVERFLOW else NOT_FINITE


@stage
def move(step: Move) -> int:
    """x ← f(x) + Omega's noise + Q's, for each sample."""
    f = step.map
    sampler = step.sampler
    for i in range(len(sampler.cloud.weights)):
        status = load_sample(step, sampler, i) or call(sampler.apply, f)
        if status:
            return status
        clip(sampler.stops, f.value)  # before the noise, which may take a particle off its bound
        assign(step.value, 1.0, f.value)
        add_noise(step.value, step.noise.root, sampler.rng)
        for k in range(len(f.x), f.slope.shape[1]):
            z = normal(sampler.rng)
            for j in range(len(step.value)):
                step.value[j] += z * f.slope[j, k]
        bend(sampler.cloud.geometry, step.value, f.value)
        if store_sample(step, i):
            return NOT_FINITE
    return OK


@stage
def settle(step: Move) -> int:
    """After a move: let the other entries drift, and bring the angles back into range."""
    cloud = step.sampler.cloud
    for k in range(len(step.drift)):
        row = cloud.samples[step.drifting[k]]
        std = math.sqrt(step.drift[k] * step.map.given.dt)
        for i in range(len(row)):
            row[i] += std * normal(step.sampler.rng)
    normalise_columns(cloud.geometry, cloud.samples)
    cloud.is_forecast[0] = 1.0
    return OK
