"""A cloud is a belief held as samples: weighted particles, or an ensemble.

A sample is a column, so that a sum over the samples runs along a packed row.
"""

import math

from statlin.backend import (
    OPTIONAL,
    Address,
    Matrix,
    Struct,
    Vector,
    call,
    kernel,
    stage,
    wide,
)
from statlin.kernels.basics.bounds import Box, clip
from statlin.kernels.basics.geometry import (
    Geometry,
    normalise,
    straighten_columns,
)
from statlin.kernels.basics.geometry import mean as weighted_mean
from statlin.kernels.basics.linalg import assign, dot
from statlin.kernels.basics.products import correlate
from statlin.kernels.basics.status import OK
from statlin.kernels.kalman.driver import Run


class Cloud(Struct):
    """Samples, and what `summarise` finds of them: P = anomalies · anomaliesᵀ."""

    samples: Matrix
    weights: Vector  # they sum to 1
    log_weights: Vector  # empty for an ensemble, whose weights stay equal
    correction: float  # on the covariance: N/(N − 1) for an ensemble
    geometry: Geometry
    box: Box
    is_forecast: Vector  # one entry: whether the samples have moved since they were last updated
    summarise: Address
    roots: Vector  # √(correction · weights)
    mean: Vector
    anomalies: Matrix
    cov: Matrix


class SampleRun(Run):
    """A run that records a cloud."""

    cloud: Cloud
    variances: Matrix = OPTIONAL  # recorded in place of `covs`, for a large state
    sizes: Vector = OPTIONAL  # the effective sample size after each row


@wide
def shift(out: Vector, values: Vector, by: float) -> None:
    for i in range(len(out)):
        out[i] = values[i] + by


@wide
def _shift_and_scale(values: Vector, by: float, scales: Vector) -> None:
    for i in range(len(values)):
        values[i] = (values[i] + by) * scales[i]


@kernel
def centre(cloud: Cloud, space: Geometry, values: Matrix, mean: Vector, anomalies: Matrix) -> None:
    """The mean of the columns of `values`, which lie in that space, and their anomalies."""
    weights = cloud.weights
    weighted_mean(space, mean, values, weights)
    for j in range(len(values)):
        shift(anomalies[j], values[j], -mean[j])
    straighten_columns(space, anomalies, mean)
    for j in range(len(values)):
        rest = dot(weights, anomalies[j])  # rounding, or what a circular mean leaves
        _shift_and_scale(anomalies[j], -rest, cloud.roots)
        mean[j] += rest
    normalise(space, mean)


@stage
def summarise(cloud: Cloud) -> int:
    for i in range(len(cloud.roots)):
        cloud.roots[i] = math.sqrt(cloud.correction * cloud.weights[i])
    centre(cloud, cloud.geometry, cloud.samples, cloud.mean, cloud.anomalies)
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
    clip(cloud.box, cloud.mean)  # rounding, of a mean that is on a bound
    _covariance(cloud.cov, cloud.anomalies)
    return OK


@kernel
def effective_size(cloud: Cloud) -> float:
    return 1.0 / dot(cloud.weights, cloud.weights)


@stage
def record(run: SampleRun) -> int:
    cloud = run.cloud
    kept = run.covs.shape[1]
    call(cloud.summarise, cloud)
    clip(cloud.box, cloud.mean)
    assign(run.means[run.at], 1.0, cloud.mean)
    _covariance(run.covs[run.at * kept : (run.at + 1) * kept], cloud.anomalies)
    for j in range(run.variances.shape[1]):
        run.variances[run.at, j] = dot(cloud.anomalies[j], cloud.anomalies[j])
    run.sizes[run.at] = effective_size(cloud)
    return OK


@kernel
def measure_spread(cloud: Cloud, std: Vector) -> None:
    """The samples' spread, which gives differences and integration errors their units."""
    call(cloud.summarise, cloud)
    for j in range(len(std)):
        std[j] = math.sqrt(dot(cloud.anomalies[j], cloud.anomalies[j]))
