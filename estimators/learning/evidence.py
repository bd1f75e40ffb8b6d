"""The belief about the unknowns, and the prior on the weights that the data favour.

A pass makes the problem least squares, with a likelihood of exp(bᵀw − wᵀJw/2). The prior's few
numbers θ then maximise the evidence, which is that likelihood with w integrated out. This needs
no further pass. See MacKay (1992), "Bayesian interpolation", Neural Computation 4.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from scipy import linalg

from statlin.backend import Indices
from statlin.estimators.learning.layers import Layout
from statlin.estimators.learning.passes import Pass
from statlin.support.checks import Array, Mask, StepError

USUAL_SMOOTHNESS = 2.0  # γ is normal about this, with variance 1
PUSH = 0.25  # the slope of log p(α). It has no units, and keeps a group from collapsing.
LONGEST_STEP = 3.0
DAMPING = (0.1, 1.0)  # added to the information on α and on γ


class Information(NamedTuple):
    J: Array
    b: Array

    @classmethod
    def of(cls, run: Pass, lines: Mask | slice = slice(None)) -> Self:
        E = run.E[lines]
        return cls(E.T @ E, E.T @ (run.residuals[lines] + E @ run.w))

    @classmethod
    def total(cls, shares: Sequence["Information"]) -> Self:
        return cls(np.sum([each.J for each in shares], 0), np.sum([each.b for each in shares], 0))

    def less(self, other: "Information") -> Self:
        return type(self)(self.J - other.J, self.b - other.b)


class Weights(NamedTuple):
    """A Gaussian belief about w, with cov = root rootᵀ."""

    mean: Array
    root: Array
    log_evidence: float  # over that of w = 0


def solve(data: Information, variances: Array) -> Weights:
    """Through B = I + V^½ J V^½, which stays well scaled however small a variance is."""
    std = np.sqrt(variances)
    if len(std) == 0:
        return Weights(np.zeros(0), np.zeros((0, 0)), 0.0)
    B = data.J * np.outer(std, std)
    # With precise data the rounding of J exceeds the I, and B must stay positive.
    B[np.diag_indices_from(B)] = 1.0 + np.diagonal(B).clip(0) * (1.0 + 1e-12)
    try:
        U = linalg.cholesky(B)
    except ValueError as error:  # which a LinAlgError is too
        raise StepError("the data's information on the unknowns overflowed") from error
    root = std[:, None] * linalg.lapack.dtrtri(U)[0]
    whitened = root.T @ data.b
    log_evidence = whitened @ whitened / 2 - np.log(np.diagonal(U)).sum()
    return Weights(root @ whitened, root, float(log_evidence))


@dataclass(frozen=True, eq=False)
class Prior:
    """log v = base + design θ, where θ holds (α, γ) for each function, output and group."""

    base: Array
    design: Array
    theta: Array

    @classmethod
    def of(cls, stated: int, layouts: Sequence[Layout], sizes: Sequence[Array]) -> Self:
        """sizes: a variance for each output of each function, from which to start."""
        bases = [np.zeros(stated)]
        blocks = [np.zeros((stated, 0))]
        theta: list[float] = []
        for layout, variances in zip(layouts, sizes, strict=True):
            groups = len(layout.members)
            block = np.zeros((len(layout.groups), 2 * groups))
            features = np.arange(len(block))
            block[features, 2 * layout.groups] = 1.0
            block[features, 2 * layout.groups + 1] = -layout.levels
            for variance in variances:
                bases.append(-np.log(layout.counts))
                blocks.append(block)
                theta += [np.log(variance), USUAL_SMOOTHNESS] * groups
        return cls(np.concatenate(bases), linalg.block_diag(*blocks), np.array(theta))

    @property
    def variances(self) -> Array:
        return np.exp(self.base + self.design @ self.theta)

    @property
    def log_density(self) -> float:
        alphas = self.theta[::2]
        gammas = self.theta[1::2]
        return float(PUSH * alphas.sum() - np.sum((gammas - USUAL_SMOOTHNESS) ** 2) / 2)

    def only(self, kept: Indices) -> Self:
        return type(self)(self.base[kept], self.design[kept], self.theta)

    def improved(self, data: Information, steps: int) -> tuple[Self, Weights]:
        """Take up to so many steps of Fisher's scoring on the evidence."""
        prior = self
        weights = solve(data, prior.variances)
        for _ in range(steps if len(self.theta) else 0):
            step = prior._step(weights)
            before = weights.log_evidence + prior.log_density
            for share in (1.0, 0.5, 0.25, 0.1):
                trial = type(self)(self.base, self.design, prior.theta + share * step)
                tried = solve(data, trial.variances)
                gain = tried.log_evidence + trial.log_density - before
                if gain > 0:
                    prior = trial
                    weights = tried
                    break
            if gain < 0.02:
                break
        return prior, weights

    def _step(self, weights: Weights) -> Array:
        variances = self.variances
        scaled = weights.root / np.sqrt(variances)[:, None]
        learned = np.eye(len(scaled)) - scaled @ scaled.T  # the share that the data determine
        design = self.design
        gradient = design.T @ (weights.mean**2 / variances - np.diagonal(learned)) / 2
        # A group that the data say nothing of would be pushed up for ever.
        is_seen = design[:, ::2].T @ np.diagonal(learned) > 1e-12
        gradient[::2] += np.where(is_seen, PUSH, 0.0)
        gradient[1::2] -= self.theta[1::2] - USUAL_SMOOTHNESS
        information = design.T @ learned**2 @ design / 2
        information += np.diag(np.tile(DAMPING, len(gradient) // 2))
        return np.clip(np.linalg.solve(information, gradient), -LONGEST_STEP, LONGEST_STEP)
