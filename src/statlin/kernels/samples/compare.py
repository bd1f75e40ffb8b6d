"""How samples compare with a measurement. Particles and ensembles share this.

Outputs are made independent and then taken one at a time, on the anomalies alone. That equals the
update with K = Pxy (Pyy + R)⁻¹, forms none of those matrices, and costs O(N m (n + m)).
"""

import math

from statlin.backend import OPTIONAL, Address, Matrix, Vector, call, kernel, stage
from statlin.kernels.basics.linalg import Covariance, add, assign, clear, copy, dot, fill
from statlin.kernels.basics.products import add_outer, correlate
from statlin.kernels.basics.status import BAD_NOISE, CONTRADICTION, NOT_FINITE, OK
from statlin.kernels.kalman.belief import OVERFLOW
from statlin.kernels.kalman.steps import Update
from statlin.kernels.kalman.update import LOG_2PI
from statlin.kernels.samples.cloud import centre, measure_spread
from statlin.kernels.samples.moves import Sampler, add_omega, diagonal, load_sample


class SampleUpdate(Update):
    """`joint` holds the anomalies of [y; x], and `noise` the samples' mean R + Omega."""

    sampler: Sampler
    whole: Covariance  # R at the sample in hand, with what noise symbols add to it
    predicted: Matrix  # h at each sample
    reported: Matrix  # `joint` as it was before the update
    perturbed: Matrix = OPTIONAL  # a second set of anomalies, for `sweep` to condition alongside
    at_each_sample: Address  # a stage that `observe` calls with the sample in hand, or zero
    index: int  # which sample that is


@kernel
def factorise_observed(noise: Covariance, y: Vector) -> int:
    """Factorise, as if the missing outputs had no noise."""
    cov = noise.cov
    root = noise.root
    is_diagonal = True
    if len(cov) > 1:
        for j in range(len(y)):
            if math.isnan(y[j]):
                for k in range(len(y)):
                    cov[j, k] = cov[k, j] = 0.0
            for k in range(j):
                is_diagonal &= cov[k, j] == 0.0
                root[k, j] = 0.0
    if not is_diagonal:
        return BAD_NOISE if call(noise.factorise, noise) else OK
    for j in range(len(y)):
        root[min(j, len(root) - 1), j] = 0.0 if math.isnan(y[j]) else math.sqrt(diagonal(cov, j))
    return OK


@stage
def observe(step: SampleUpdate) -> int:
    """Evaluate h at each sample, and pool the samples' noises."""
    f = step.map
    sampler = step.sampler
    pooled = step.noise.cov
    own = step.sampler.own.cov
    measure_spread(sampler.cloud, f.std)
    clear(pooled)
    for i in range(len(sampler.cloud.weights)):
        status = load_sample(step, sampler, i) or call(sampler.apply, f)
        if status:
            return status
        for j in range(len(f.value)):
            value = 0.0 if math.isnan(step.y[j]) else f.value[j]
            step.predicted[j, i] = value
            if not value * value < OVERFLOW:
                return NOT_FINITE
        add_omega(own, step.whole.cov, f)
        for j in range(len(own)):
            add(pooled[j], sampler.cloud.weights[i], own[j])
        if step.at_each_sample:
            step.index = i
            status = call(step.at_each_sample, step)
            if status:
                return status
    if len(own) == 0:
        copy(pooled, step.stated.cov)
    return factorise_observed(step.noise, step.y)


@stage
def gather(step: SampleUpdate) -> int:
    """The mean prediction, and the anomalies of [y; x]."""
    cloud = step.sampler.cloud
    outputs = len(step.y)
    centre(cloud, step.map.geometry, step.predicted, step.value, step.reported[:outputs])
    copy(step.reported[outputs:], cloud.anomalies)
    copy(step.joint, step.reported)
    return OK


@stage
def decorrelate(step: SampleUpdate) -> int:
    """With R = L D Lᵀ, take L⁻¹ y as the measurement. Its noise is D, the root's pivots squared."""
    root = step.noise.root
    joint = step.joint
    unexplained = step.unexplained
    for j in range(len(step.y)):
        step.floor[j] = step.precision * (math.sqrt(dot(joint[j], joint[j])) + abs(step.value[j]))
        if len(root) == 1:  # a diagonal R
            continue
        for k in range(j):
            if root[k, j] != 0.0:
                add(joint[j], -root[k, j] / root[k, k], joint[k])
                unexplained[j] -= root[k, j] / root[k, k] * unexplained[k]
    return OK


@kernel
def _eliminate(step: SampleUpdate, j: int, variance: float, noise_std: float) -> None:
    """Condition the later rows on output j. With gain g, anomalies take the reduced gain α g:

    α = 1 / (1 + √(r/s)),  for a noise r and an innovation variance s.
    """
    joint = step.joint
    perturbed = step.perturbed
    gains = step.work[j + 1 :]  # negated
    correlate(gains, joint[j + 1 :], joint[j])
    assign(gains, -1.0 / variance, gains)
    later = step.unexplained[j + 1 :]
    add(later, step.unexplained[j], gains[: len(later)])
    add(step.shift, -step.unexplained[j], gains[len(later) :])
    add_outer(joint[j + 1 :], 1.0 / (1.0 + noise_std / math.sqrt(variance)), gains, joint[j])
    if len(perturbed):
        add_outer(perturbed[j + 1 :], 1.0, gains, perturbed[j])


@stage
def sweep(step: SampleUpdate) -> int:
    """Whiten the residual, and condition as many rows as `joint` has."""
    root = step.noise.root
    verdict = step.verdict
    is_ensemble = len(step.shift) > 0
    verdict.dof = 0
    verdict.nis = 0.0
    fill(step.whitened, math.nan)
    for j in range(len(step.y)):
        if math.isnan(step.y[j]):
            continue
        noise_std = diagonal(root, j)
        variance = dot(step.joint[j], step.joint[j]) + noise_std**2
        if noise_std == 0.0 and variance <= step.floor[j] ** 2:
            size = abs(step.y[j]) + step.floor[j] / step.precision
            if is_ensemble and abs(step.unexplained[j]) > 1e-6 * size:
                return CONTRADICTION
            continue
        e = step.unexplained[j] / math.sqrt(variance)
        step.whitened[j] = e
        verdict.dof += 1
        verdict.nis += e * e
        verdict.loglik -= 0.5 * (LOG_2PI + math.log(variance) + e * e)
        _eliminate(step, j, variance, noise_std)
    return OK if verdict.nis < math.inf else NOT_FINITE
