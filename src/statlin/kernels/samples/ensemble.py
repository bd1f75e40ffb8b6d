"""How samples compare with a measurement, and the ensemble Kalman update.

Outputs are made independent and then taken one at a time, on the anomalies alone. That equals the
update with K = Pxy (Pyy + R)⁻¹, forms none of those matrices, and costs O(N m (n + m)).
"""

import math

from statlin.backend import Address, Matrix, Vector, call, kernel, stage
from statlin.kernels.basics.linalg import Covariance, add, assign, clear, copy, dot, fill
from statlin.kernels.basics.products import add_outer, correlate
from statlin.kernels.basics.status import BAD_NOISE, CONTRADICTION, NOT_FINITE, OK
from statlin.kernels.kalman.steps import OVERFLOW, Update
from statlin.kernels.kalman.update import LOG_2PI
from statlin.kernels.samples.cloud import (
    Sampler,
    add_omega,
    centre,
    describe,
    diagonal,
    shift,
    take,
    wrap_rows,
)
from statlin.kernels.samples.rng import normal


class Sight(Update):
    """`joint` holds the anomalies of [y; x], and `noise` the samples' mean R + Omega."""

    sampler: Sampler
    measured: Vector  # a copy of y that stays in one place, for a likelihood in Python
    predicted: Matrix  # h at each sample
    reported: Matrix  # `joint` as it was before the update
    inflation: float
    perturbed: Matrix  # the stochastic update's own anomalies; else empty
    score: Address  # for particles whose noises differ: the likelihood of the one in hand
    index: int  # which one that is
    scores: Vector


@kernel
def factorise_observed(noise: Covariance, y: Vector) -> int:
    """Factorise, as if the missing outputs had no noise."""
    cov, root, is_diagonal = noise.cov, noise.root, True
    for j in range(len(y) if len(cov) > 1 else 0):
        for k in range(len(y) if math.isnan(y[j]) else 0):
            cov[j, k] = cov[k, j] = 0.0
        for k in range(j):
            is_diagonal &= cov[k, j] == 0.0
            root[k, j] = 0.0
    if not is_diagonal:
        return BAD_NOISE if call(noise.factorise, noise) else OK
    for j in range(len(y)):
        root[min(j, len(root) - 1), j] = 0.0 if math.isnan(y[j]) else math.sqrt(diagonal(cov, j))
    return OK


@kernel
def _rebuild(step: Sight, anomalies: Matrix, factor: float) -> None:
    """The members with the cloud's mean and these anomalies, times a factor."""
    cloud = step.sampler.cloud
    for j in range(len(anomalies)):
        assign(cloud.samples[j], factor / cloud.roots[0], anomalies[j])
        shift(cloud.samples[j], cloud.samples[j], cloud.mean[j])
    wrap_rows(cloud.samples, cloud.angles)


@stage
def inflate(step: Sight) -> int:
    """Once for each forecast that is measured, so that neither gaps nor more sensors add to it."""
    cloud = step.sampler.cloud
    if cloud.is_forecast[0]:
        call(cloud.summarise, cloud)
        _rebuild(step, cloud.anomalies, step.inflation)
        cloud.is_forecast[0] = 0.0
    return OK


@stage
def observe(step: Sight) -> int:
    f, sampler, pooled, own = step.map, step.sampler, step.noise.cov, step.sampler.own.cov
    describe(sampler.cloud, f.std)
    clear(pooled)
    for i in range(len(sampler.cloud.weights)):
        status = take(step, sampler, i) or call(sampler.apply, f)
        if status:
            return status
        for j in range(len(f.value)):
            step.predicted[j, i] = value = 0.0 if math.isnan(step.y[j]) else f.value[j]
            if not value * value < OVERFLOW:
                return NOT_FINITE
        add_omega(own, step.stated.cov, f)
        for j in range(len(own)):
            add(pooled[j], sampler.cloud.weights[i], own[j])
        step.index = i
        status = call(step.score, step) if step.score else OK
        if status:
            return status
    if len(own) == 0:
        copy(pooled, step.stated.cov)
    return factorise_observed(step.noise, step.y)


@stage
def gather(step: Sight) -> int:
    cloud, outputs = step.sampler.cloud, len(step.y)
    centre(cloud, step.predicted, step.map.angles, step.value, step.reported[:outputs])
    copy(step.reported[outputs:], cloud.anomalies)
    copy(step.joint, step.reported)
    assign(step.measured, 1.0, step.y)
    return OK


@stage
def decorrelate(step: Sight) -> int:
    """With R = L D Lᵀ, take L⁻¹ y as the measurement. Its noise is D, the root's pivots squared."""
    root, joint, carried = step.noise.root, step.joint, step.carried
    for j in range(len(step.y)):
        step.floor[j] = step.precision * (math.sqrt(dot(joint[j], joint[j])) + abs(step.value[j]))
        for k in range(j if len(root) > 1 else 0):
            if root[k, j] != 0.0:
                add(joint[j], -root[k, j] / root[k, k], joint[k])
                carried[j] -= root[k, j] / root[k, k] * carried[k]
    return OK


@stage
def perturb(step: Sight) -> int:
    """Give each member its own draw of the noise, centred so that the mean moves as it should."""
    cloud, root, draws = step.sampler.cloud, step.noise.root, step.scores
    copy(step.perturbed, step.joint)
    for j in range(len(step.y)):
        if diagonal(root, j) != 0.0:
            for i in range(len(draws)):
                draws[i] = normal(step.sampler.dice)
            shift(draws, draws, -dot(cloud.weights, draws))
            add(step.perturbed[j], diagonal(root, j) * cloud.roots[0], draws)
    return OK


@kernel
def _eliminate(step: Sight, j: int, variance: float, noise_std: float) -> None:
    """Condition the later rows on output j. With gain g, anomalies take the reduced gain α g:

    α = 1 / (1 + √(r/s)),  for a noise r and an innovation variance s.
    """
    joint, perturbed, gains = step.joint, step.perturbed, step.work[j + 1 :]
    correlate(gains, joint[j + 1 :], joint[j])
    assign(gains, -1.0 / variance, gains)
    add(step.carried[j + 1 :], step.carried[j], gains)
    add_outer(joint[j + 1 :], 1.0 / (1.0 + noise_std / math.sqrt(variance)), gains, joint[j])
    if len(perturbed):
        add_outer(perturbed[j + 1 :], 1.0, gains, perturbed[j])


@stage
def sweep(step: Sight) -> int:
    """Whiten the residual, and condition as many rows as `joint` has."""
    root, verdict, is_ensemble = step.noise.root, step.verdict, len(step.joint) > len(step.y)
    verdict.dof, verdict.nis = 0, 0.0
    fill(step.whitened, math.nan)
    for j in range(len(step.y)):
        if math.isnan(step.y[j]):
            continue
        noise_std = diagonal(root, j)
        variance = dot(step.joint[j], step.joint[j]) + noise_std**2
        if noise_std == 0.0 and variance <= step.floor[j] ** 2:
            size = abs(step.y[j]) + step.floor[j] / step.precision
            if is_ensemble and abs(step.carried[j]) > 1e-6 * size:
                return CONTRADICTION
            continue
        step.whitened[j] = e = step.carried[j] / math.sqrt(variance)
        verdict.dof, verdict.nis = verdict.dof + 1, verdict.nis + e * e
        verdict.loglik -= 0.5 * (LOG_2PI + math.log(variance) + e * e)
        _eliminate(step, j, variance, noise_std)
    return OK if verdict.nis < math.inf else NOT_FINITE


@stage
def condition(step: Sight) -> int:
    outputs, anomalies = len(step.y), step.perturbed if len(step.perturbed) else step.joint
    add(step.sampler.cloud.mean, -1.0, step.carried[outputs:])
    _rebuild(step, anomalies[outputs:], 1.0)
    return OK
