"""Offline learning by tempered passes.

Pass i multiplies Q, R, the Omega of anything frozen and the states' prior covariance by αᵢ, with
Σ 1/αᵢ = 1. Each then takes a share 1/αᵢ of the data's information, so for a linear model the
unknowns end exactly where one ordinary pass would leave them. A nonlinear one gets to linearize
again and again on the way.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from statlin import gaussian
from statlin.engine.rows import Rows
from statlin.estimators.running.kalman_setup import KalmanSetup
from statlin.gaussian import Contents, Gaussian
from statlin.support.checks import Array
from statlin.support.facade import inside

RANGE = 1e4  # of α, from the first pass to the last


class TrainingRecord(NamedTuple):
    """Rows, and the belief about the states at `t0`, or else at the first row."""

    rows: Rows
    start: Gaussian
    t0: float = math.nan

    def with_unknowns(self, unknowns: Gaussian, alpha: float = 1.0) -> Gaussian:
        """The whole first belief, with the states' covariance multiplied by α."""
        sources = math.sqrt(alpha) * gaussian.upper_root(self.start)
        states = Contents(self.start.mean, sources=sources, flat=inside(self.start).flat)
        return gaussian.stacked([gaussian.assemble(states), unknowns])


def state_count(setup: KalmanSetup) -> int:
    """How many entries of a joint belief come before the unknowns."""
    return len(inside(setup.model).names.states)


def unknowns_in(belief: Gaussian, setup: KalmanSetup) -> Gaussian:
    return gaussian.marginal(belief, slice(state_count(setup), None))


def inflations(passes: int, span: float = RANGE) -> Array:
    """Each pass's α, falling geometrically by `span` in all."""
    falling = np.geomspace(span if passes > 1 else 1.0, 1.0, passes)
    return falling * np.sum(1 / falling)


def temper(
    setup: KalmanSetup,
    records: Sequence[TrainingRecord],
    alphas: Array,
    on_pass: Callable[[], None],
) -> Gaussian:
    """The belief about the unknowns after a pass for each α."""
    unknowns = unknowns_in(setup.model.prior, setup)
    for alpha in alphas:
        for record in records:
            start = record.with_unknowns(unknowns, alpha)
            outcome = setup.run(
                record.rows, start, t0=record.t0, noise_scales=alpha, surplus=alpha - 1.0
            )
            unknowns = unknowns_in(outcome.final.belief, setup)
        on_pass()
    return unknowns
