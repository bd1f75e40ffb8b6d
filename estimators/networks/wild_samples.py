"""The network learners' side of `kernels.guard`."""

from typing import NamedTuple, TypedDict

import numpy as np

from statlin.estimators.running.innovation import Innovation, from_fields
from statlin.estimators.running.outlier_rules import Gate, Huber, OutlierRule, StudentT, weighing
from statlin.kernels.basics import linalg
from statlin.kernels.networks import guard
from statlin.support.checks import Array

CODES = {Gate: guard.GATE, Huber: guard.HUBER, StudentT: guard.STUDENT}


class Limits(NamedTuple):
    """What the guard takes for usual before it has seen a sample; see `guard.Usual`."""

    reach: float
    surprise: float


STANDARD = Limits(reach=3.0, surprise=1.0)  # for standardised data


class SavedUsual(TypedDict):
    surprise: float
    reach: float
    rejections: int


def usual_at_first(limits: Limits = STANDARD) -> Array:
    """The numbers of a `guard.Usual` that has seen no sample."""
    numbers = np.zeros(guard.Usual.words)
    guard.Usual(numbers, surprise=limits.surprise, reach=limits.reach)
    return numbers


def saved_usual(numbers: Array) -> SavedUsual:
    usual = guard.Usual(numbers)
    return {"surprise": usual.surprise, "reach": usual.reach, "rejections": usual.rejections}


def restore_usual(numbers: Array, saved: SavedUsual | None) -> None:
    """The first release's files hold none."""
    if saved is not None:
        guard.Usual(numbers, **saved)


def of_unusual(
    residual: Array, cov: Array, gain: Array | None, loglik: float, is_accepted: bool
) -> Innovation:
    """The innovation of a sample that may be so far off that its NIS is infinite."""
    with np.errstate(over="ignore", invalid="ignore"):
        return from_fields(residual, cov, gain, loglik, is_accepted)


def new_guard(rule: OutlierRule | None, outputs: int, usual: Array) -> guard.Guard:
    made = guard.Guard(usual=guard.Usual(usual), weigh=guard.weigh.address)
    made.residual, made.solved, made.column = np.zeros((3, outputs))
    made.spread, made.noise, made.added = np.zeros((3, outputs, outputs))
    made.total = linalg.covariance(np.zeros((outputs, outputs)))
    if rule is not None:
        made.rule = next(code for kind, code in CODES.items() if isinstance(rule, kind))
        made.threshold = weighing(rule, outputs).thresholds[outputs]
    return made


def weigh_each(
    judge: guard.Guard, residuals: Array, spreads: Array, noises: Array
) -> tuple[Array, Array, Array]:
    """For each sample: the noise to use, how wild it is, and 1 if it is rejected."""
    rows, outputs = residuals.shape
    raised = np.array(noises, order="C")
    wildness, is_rejected = np.zeros((2, rows))
    batch = guard.Guarded(guard=judge, residuals=residuals)
    batch.spreads = np.ascontiguousarray(spreads).reshape(-1, outputs)
    batch.noises = raised.reshape(-1, outputs)
    batch.wildness = wildness
    batch.is_rejected = is_rejected
    guard.weigh_each(batch)
    return raised, wildness, is_rejected
