"""Expectation maximisation for the Q and R of a linear model.

By Fisher's identity, the M step for a covariance C that was drawn N times is

    C ← C + (2/N) C (∂ loglik/∂C) C

which is the usual sum of smoothed second moments. Taking it from the likelihood serves every
model that the filter does: gaps, inputs, diffuse starts and several records. For a density Qc
the step is cut short if need be, so that the likelihood still never falls.
"""

import numpy as np

from statlin.estimators.tuning import maximise as search
from statlin.estimators.tuning.coordinates import CorrelatedBlock, split
from statlin.estimators.tuning.maximise import Objective, Optimum
from statlin.support.checks import Array


def step(f: Objective, point: Array, blocks: list[CorrelatedBlock], draws: list[float]) -> Array:
    """The point after one EM step. Each block was drawn the number of times in `draws`."""
    moved = []
    slopes = split(search.gradient(f, point), blocks)
    for block, count, z, slope in zip(blocks, draws, split(point, blocks), slopes, strict=True):
        C = block.value(z)
        # ∂C/∂z, whitened. The slope in z then gives the gradient's projection on these matrices.
        values, vectors = np.linalg.eigh(C / np.outer(block.std, block.std))
        rank = len(C)
        if block.is_singular:
            rank = 1 + int(np.sum(values[:-1] > 1e-9 * values[-1]))
        whitening = (vectors[:, -rank:] / np.sqrt(values[-rank:].clip(1e-300))).T / block.std
        tangents = np.array(
            [(block.value(z + e) - block.value(z - e)) / 2e-6 for e in 1e-6 * np.eye(len(z))]
        )
        flat = (whitening @ tangents @ whitening.T).reshape(len(z), -1)
        amounts = np.linalg.lstsq(flat @ flat.T, 2 * slope / count, rcond=None)[0]
        change = np.tensordot(amounts, tangents, 1)
        lowest = np.linalg.eigvalsh(whitening @ change @ whitening.T)[0]
        moved.append(block.locate(C + change * min(1.0, 0.999 / max(-lowest, 1e-300))))
    return np.concatenate(moved)


def maximise(
    f: Objective, blocks: list[CorrelatedBlock], draws: list[float], max_iterations: int
) -> Optimum:
    """EM steps, extrapolated in pairs (Varadhan and Roland's SQUAREM) where that does better."""
    is_log = np.concatenate([block.is_log for block in blocks])
    point = search.common_scale(f, np.zeros(len(is_log)), is_log)
    point, value = search.look_around(f, point, f(point), is_log)

    def climb(start: Array, height: float) -> tuple[Array, float]:
        target = step(f, start, blocks, draws)
        for _ in range(8):
            reached = f(target)
            if reached >= height:
                return target, reached
            target = (start + target) / 2
        return start, height

    for _ in range(max_iterations):
        first, height = climb(point, value)
        second, height = climb(first, height)
        pace = first - point
        bend = second - 2 * first + point
        stride = float(np.linalg.norm(pace) / (np.linalg.norm(bend) + 1e-300))
        stride = min(stride, 3 / max(np.abs(pace).max(), 1e-300))
        while stride > 1.5:
            leap = point + 2 * stride * pace + stride**2 * bend
            landed = f(leap)
            if np.isfinite(landed):
                settled, reached = climb(leap, landed)
                if reached > height:
                    second = settled
                    height = reached
                    break
            stride /= 4
        gain = height - value
        point = second
        value = height
        if gain < 1e-6:
            # EM crawls once a variance is nearly zero, whether or not it should be.
            point, value = search.look_around(f, point, value, is_log)
            if gain < 1e-10 and value == height:
                return search.assess(f, point)
    return search.assess(f, point)._replace(converged=False)
