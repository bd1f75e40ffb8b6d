"""A belief held as samples, and how they move. Particles and ensembles share all of this.

A sample is a column, so that a sum over the samples runs along a packed row. A `Covariance` with
only one row holds variances and their roots, which spares a large model its n × n matrices.
"""

import math

from statlin.backend import (
    Address,
    Addresses,
    Indices,
    Matrix,
    Struct,
    Vector,
    call,
    kernel,
    stage,
    wide,
)
from statlin.kernels.basics.linalg import Covariance, add, assign, copy, dot, wrap, wrapped
from statlin.kernels.basics.products import correlate
from statlin.kernels.basics.status import NOT_FINITE, OK
from statlin.kernels.kalman.driver import Run
from statlin.kernels.kalman.steps import OVERFLOW, Prediction, Step, run_all
from statlin.kernels.maps import Map
from statlin.kernels.samples.rng import Dice, normal


class Cloud(Struct):
    """Samples, and what `summarise` finds of them: P = anomalies · anomaliesᵀ."""

    samples: Matrix
    weights: Vector  # they sum to 1
    log_weights: Vector  # empty for an ensemble, whose weights stay equal
    correction: float  # on the covariance: N/(N − 1) for an ensemble
    angles: Indices
    is_forecast: Vector  # one entry: whether the samples have moved since they were last updated
    summarise: Address
    roots: Vector  # √(correction · weights)
    mean: Vector
    anomalies: Matrix
    cov: Matrix


class Sampler(Struct):
    """How a step evaluates its map at one sample after another."""

    cloud: Cloud
    dice: Dice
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
    tape: Tape


class Move(Prediction):
    """A prediction of each sample."""

    sampler: Sampler
    resampling: Resampling


class CloudRun(Run):
    """A run that records a cloud."""

    cloud: Cloud
    variances: Matrix  # recorded in place of `covs`, for a large state
    sizes: Vector  # the effective sample size after each row


@wide
def shift(out: Vector, values: Vector, by: float) -> None:
    for i in range(len(out)):
        out[i] = values[i] + by


@wide
def _shift_and_scale(values: Vector, by: float, scales: Vector) -> None:
    for i in range(len(values)):
        values[i] = (values[i] + by) * scales[i]


@kernel
def wrap_rows(values: Matrix, angles: Indices) -> None:
    for k in range(len(angles)):
        row = values[angles[k]]
        for i in range(len(row)):
            row[i] = wrapped(row[i])


@kernel
def centre(cloud: Cloud, values: Matrix, angles: Indices, mean: Vector, anomalies: Matrix) -> None:
    """The mean of each row, and the anomalies. Angles are unwrapped about their circular mean."""
    weights = cloud.weights
    for j in range(len(values)):
        mean[j] = dot(weights, values[j])
    for k in range(len(angles)):
        row, sin, cos = values[angles[k]], 0.0, 0.0
        for i in range(len(row)):
            sin, cos = sin + weights[i] * math.sin(row[i]), cos + weights[i] * math.cos(row[i])
        mean[angles[k]] = math.atan2(sin, cos)
    for j in range(len(values)):
        shift(anomalies[j], values[j], -mean[j])
    wrap_rows(anomalies, angles)
    for j in range(len(values)):
        rest = dot(weights, anomalies[j])
        _shift_and_scale(anomalies[j], -rest, cloud.roots)
        mean[j] += rest
    wrap(mean, angles)


@stage
def summarise(cloud: Cloud) -> int:
    for i in range(len(cloud.roots)):
        cloud.roots[i] = math.sqrt(cloud.correction * cloud.weights[i])
    centre(cloud, cloud.samples, cloud.angles, cloud.mean, cloud.anomalies)
    return OK


@kernel
def _covariance(cov: Matrix, anomalies: Matrix) -> None:
    for i in range(len(cov)):
        correlate(cov[i][: i + 1], anomalies, anomalies[i])
        for j in range(i):
            cov[j, i] = cov[i, j]


@stage
def moments(cloud: Cloud) -> int:
    call(cloud.summarise, cloud)
    _covariance(cloud.cov, cloud.anomalies)
    return OK


@kernel
def effective_size(cloud: Cloud) -> float:
    return 1.0 / dot(cloud.weights, cloud.weights)


@stage
def record(run: CloudRun) -> int:
    cloud, kept = run.cloud, run.covs.shape[1]
    call(cloud.summarise, cloud)
    assign(run.means[run.at], 1.0, cloud.mean)
    _covariance(run.covs[run.at * kept : (run.at + 1) * kept], cloud.anomalies)
    for j in range(run.variances.shape[1]):
        run.variances[run.at, j] = dot(cloud.anomalies[j], cloud.anomalies[j])
    run.sizes[run.at] = effective_size(cloud)
    return OK


@kernel
def describe(cloud: Cloud, std: Vector) -> None:
    """The samples' spread, which gives differences and integration errors their units."""
    call(cloud.summarise, cloud)
    for j in range(len(std)):
        std[j] = math.sqrt(dot(cloud.anomalies[j], cloud.anomalies[j]))


@stage
def describe_move(step: Move) -> int:
    describe(step.sampler.cloud, step.map.std)
    return OK


@kernel
def take(step: Step, sampler: Sampler, i: int) -> int:
    """Give the map sample i, and evaluate the noise there."""
    point, samples = sampler.point, sampler.cloud.samples
    for j in range(len(point)):
        point[j] = samples[j, i]
    assign(step.map.x, 1.0, point)
    return run_all(sampler.refresh, step)


@kernel
def add_omega(own: Matrix, noise: Matrix, f: Map) -> None:
    """own = noise + the map's Omega."""
    omega = f.slope[:, len(f.x) :]
    copy(own, noise)
    for i in range(len(own) if omega.shape[1] else 0):
        for j in range(len(own)):
            own[i, j] += dot(omega[i], omega[j])


@kernel
def diagonal(A: Matrix, j: int) -> float:
    return float(A[min(j, len(A) - 1), j])


@kernel
def add_noise(x: Vector, root: Matrix, dice: Dice) -> None:
    """x += rootᵀ z. A direction with no noise uses up no random number."""
    for j in range(len(x)):
        pivot = diagonal(root, j)
        if pivot != 0.0:
            z = normal(dice)
            x[j] += z * pivot
            if len(root) > 1:
                add(x[j + 1 :], z, root[j][j + 1 :])


@kernel
def put(step: Move, i: int) -> int:
    """Make `value` the leading entries of sample i."""
    value, samples = step.value, step.sampler.cloud.samples
    for j in range(len(value)):
        samples[j, i] = value[j]
    return OK if dot(value, value) < OVERFLOW else NOT_FINITE


@stage
def move(step: Move) -> int:
    """x ← f(x) + Omega's noise + Q's, for each sample."""
    f, sampler = step.map, step.sampler
    for i in range(len(sampler.cloud.weights)):
        status = take(step, sampler, i) or call(sampler.apply, f)
        if status:
            return status
        assign(step.value, 1.0, f.value)
        add_noise(step.value, step.noise.root, sampler.dice)
        for k in range(len(f.x), f.slope.shape[1]):
            z = normal(sampler.dice)
            for j in range(len(step.value)):
                step.value[j] += z * f.slope[j, k]
        if put(step, i):
            return NOT_FINITE
    return OK


@stage
def settle(step: Move) -> int:
    """After a move: let the other entries drift, and wrap the angles."""
    cloud = step.sampler.cloud
    for k in range(len(step.drift)):
        row, std = cloud.samples[step.drifting[k]], math.sqrt(step.drift[k] * step.map.given.dt)
        for i in range(len(row)):
            row[i] += std * normal(step.sampler.dice)
    wrap_rows(cloud.samples, cloud.angles)
    cloud.is_forecast[0] = 1.0
    return OK
