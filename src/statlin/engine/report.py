"""What an update leaves behind, in one buffer that is cheap to copy and read only on demand."""

import math
from typing import NamedTuple

import numpy as np

from statlin.engine.state import split
from statlin.kernels.kalman.steps import Verdict
from statlin.support.checks import Array


class Fields(NamedTuple):
    """Views of a report's parts; see `Update`."""

    verdict: Array
    residual: Array
    unbounded: Array
    pivot_outputs: Array
    pivots: Array
    plain: Array
    joint: Array


class Report:
    """The layout of one sensor's report, with the live buffer. `head` is the part worth copying."""

    def __init__(
        self, outputs: int, size: int, width: int, is_root: bool, is_weighed: bool, is_opening: bool
    ) -> None:
        self.outputs, self.size = outputs, size
        flat = outputs if is_opening else 0
        self.shapes = [(Verdict.words,), (outputs,), (flat,), (flat,), (flat, width)]
        self.shapes += [(outputs if is_weighed else 0, width), (-1, width)]
        head = sum(math.prod(shape) for shape in self.shapes[:-1]) + outputs * width
        self.buffer = np.zeros(head + ((width - outputs) * width if is_root else 0))
        self.head = self.buffer[:head]

    def split(self, buffer: Array) -> Fields:
        return Fields(*split(buffer, self.shapes))

    def verdict(self, head: Array) -> Verdict:
        return Verdict(head[: Verdict.words])

    def residual(self, head: Array) -> Array:
        observed = self.verdict(head).observed
        return self.split(head).residual if observed else np.full(self.outputs, np.nan)

    def cov(self, head: Array) -> Array:
        """S: NaN for missing outputs, and `inf` for those that the belief knew nothing about."""
        fields, missing = self.split(head), np.isnan(self.residual(head))
        root = fields.plain if len(fields.plain) and self.verdict(head).dof else fields.joint
        S = root[:, : self.outputs].T @ root[:, : self.outputs]
        unbounded = np.flatnonzero(fields.unbounded)
        S[unbounded] = S[:, unbounded] = 0.0
        S[unbounded, unbounded] = np.inf
        S[missing] = S[:, missing] = np.nan
        return S

    def gain(self, head: Array) -> Array:
        """The K that was applied: the update's own elimination, run on unit residuals."""
        fields, verdict, outputs = self.split(head), self.verdict(head), self.outputs
        if not (verdict.observed and verdict.weight):
            return np.zeros((self.size, outputs))
        carried = np.eye(outputs, fields.joint.shape[1])
        for j, pivot in zip(fields.pivot_outputs[: verdict.resolved], fields.pivots, strict=False):
            carried -= np.outer(carried[:, int(j)], pivot)
        for j, row in enumerate(fields.joint):
            if row[j]:
                carried[:, j:] -= np.outer(carried[:, j] / row[j], row[j:])
        return 0.0 - carried[:, outputs : outputs + self.size].T
