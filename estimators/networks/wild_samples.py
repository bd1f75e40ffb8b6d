"""The network learners' side of `kernels.guard`."""

import numpy as np

from statlin.estimators.running.outlier_rules import Gate, Huber, OutlierRule, StudentT
from statlin.kernels.basics import linalg
from statlin.kernels.networks import guard
from statlin.support.checks import Array

FIRST_REACH = 3.0  # of standardised inputs
CODES = {Gate: guard.GATE, Huber: guard.HUBER, StudentT: guard.STUDENT}


def usual_at_first() -> Array:
    """The numbers of a `guard.Usual` that has seen no sample."""
    numbers = np.zeros(guard.Usual.words)
    guard.Usual(numbers, surprise=1.0, reach=FIRST_REACH)
    return numbers


def new_guard(rule: OutlierRule | None, outputs: int, usual: Array) -> guard.Guard:
    made = guard.Guard(usual=guard.Usual(usual), weigh=guard.weigh.address)
    made.residual, made.solved, made.column = np.zeros((3, outputs))
    made.spread, made.noise, made.added = np.zeros((3, outputs, outputs))
    made.total = linalg.covariance(np.zeros((outputs, outputs)))
    if rule is not None:
        made.rule = next(code for kind, code in CODES.items() if isinstance(rule, kind))
        made.threshold = rule._weighing(outputs).thresholds[outputs]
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
    batch.wildness, batch.is_rejected = wildness, is_rejected
    guard.weigh_each(batch)
    return raised, wildness, is_rejected
