"""What an update of samples leaves behind. S and the gain are formed only if someone asks."""

import math
from typing import NamedTuple

import numpy as np

from statlin.engine.report import Report
from statlin.engine.state import split
from statlin.kernels.kalman.steps import Verdict
from statlin.support import checks
from statlin.support.checks import Array


class CloudFields(NamedTuple):
    """Views of a report's parts; see `Sight`."""

    verdict: Array
    residual: Array
    noise: Array  # R, or one row of its variances
    anomalies: Array  # of [y; x]


class CloudReport(Report):
    def __init__(self, outputs: int, size: int, count: int, noise: tuple[int, ...]) -> None:
        self.outputs, self.size = outputs, size
        self.shapes = [(Verdict.words,), (outputs,), noise, (outputs + size, count)]
        self.buffer = self.head = np.zeros(sum(math.prod(shape) for shape in self.shapes))

    def fields(self, buffer: Array) -> CloudFields:
        return CloudFields(*split(buffer, self.shapes))

    def residual(self, head: Array) -> Array:
        observed = self.verdict(head).observed
        return self.fields(head).residual if observed else np.full(self.outputs, np.nan)

    def cov(self, head: Array) -> Array:
        checks.check_size("the innovation's covariance", self.outputs**2, "use .nis")
        fields, missing = self.fields(head), np.isnan(self.residual(head))
        Y, R = fields.anomalies[: self.outputs], fields.noise
        S: Array = Y @ Y.T + (np.diag(R[0]) if len(R) == 1 else R)
        S[missing] = S[:, missing] = np.nan
        return S

    def gain(self, head: Array) -> Array:
        """Pxy S⁻¹, from the samples. An ensemble's mean moves by it; for particles it is a fit."""
        checks.check_size("the gain", self.size * self.outputs, "use fewer states or outputs")
        S, anomalies = self.cov(head), self.fields(head).anomalies
        seen, gain = np.flatnonzero(np.diagonal(S) > 0), np.zeros((self.size, self.outputs))
        std = np.sqrt(np.diagonal(S)[seen])
        inverse = np.linalg.pinv(S[np.ix_(seen, seen)] / np.outer(std, std), hermitian=True)
        gain[:, seen] = anomalies[self.outputs :] @ (anomalies[seen].T / std) @ inverse / std
        return gain
