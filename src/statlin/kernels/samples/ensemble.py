"""The stages that only the ensemble Kalman filter has."""

from statlin.backend import OPTIONAL, Matrix, Vector, call, kernel, stage
from statlin.kernels.basics.geometry import (
    bend,
    bend_columns,
    carry_columns,
    normalise_columns,
)
from statlin.kernels.basics.linalg import add, assign, copy, dot
from statlin.kernels.basics.status import OK
from statlin.kernels.samples.cloud import shift
from statlin.kernels.samples.compare import SampleUpdate
from statlin.kernels.samples.moves import diagonal
from statlin.kernels.samples.rng import normal


class EnsembleUpdate(SampleUpdate):
    """An update that moves the members. `joint` has rows for the state as well as the outputs."""

    inflation: float
    draws: Vector = OPTIONAL  # of the stochastic update: one output's noise, for each member


@kernel
def _rebuild(step: EnsembleUpdate, anomalies: Matrix, factor: float) -> None:
    """The members with the cloud's mean and these anomalies, times a factor."""
    cloud = step.sampler.cloud
    for j in range(len(anomalies)):
        assign(cloud.samples[j], factor / cloud.roots[0], anomalies[j])
        shift(cloud.samples[j], cloud.samples[j], cloud.mean[j])
    bend_columns(cloud.geometry, cloud.samples, cloud.mean)
    normalise_columns(cloud.geometry, cloud.samples)


@stage
def inflate(step: EnsembleUpdate) -> int:
    """Once for each forecast that is measured, so that neither gaps nor more sensors add to it."""
    cloud = step.sampler.cloud
    if cloud.is_forecast[0]:
        call(cloud.summarise, cloud)
        _rebuild(step, cloud.anomalies, step.inflation)
        cloud.is_forecast[0] = 0.0
    return OK


@stage
def perturb(step: EnsembleUpdate) -> int:
    """Give each member its own draw of the noise, centred so that the mean moves as it should."""
    cloud = step.sampler.cloud
    root = step.noise.root
    draws = step.draws
    copy(step.perturbed, step.joint)
    for j in range(len(step.y)):
        if diagonal(root, j) != 0.0:
            for i in range(len(draws)):
                draws[i] = normal(step.sampler.rng)
            shift(draws, draws, -dot(cloud.weights, draws))
            add(step.perturbed[j], diagonal(root, j) * cloud.roots[0], draws)
    return OK


@stage
def condition(step: EnsembleUpdate) -> int:
    """Rebuild the members from the mean and the anomalies that `sweep` has conditioned."""
    outputs = len(step.y)
    anomalies = step.perturbed if len(step.perturbed) else step.joint
    cloud = step.sampler.cloud
    before = step.work[: len(cloud.mean)]
    assign(before, 1.0, cloud.mean)
    add(cloud.mean, 1.0, step.shift)
    bend(cloud.geometry, cloud.mean, before)
    carry_columns(cloud.geometry, anomalies[outputs:], step.shift)
    _rebuild(step, anomalies[outputs:], 1.0)
    return OK
