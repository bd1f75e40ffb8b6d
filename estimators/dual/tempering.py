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
from statlin.estimators.running.setup import Core
from statlin.gaussian import Gaussian
from statlin.support.checks import Array

RANGE = 1e4  # of α, from the first pass to the last


class Record(NamedTuple):
    """Rows, and the belief about the states at `t0`, or else at the first row."""

    rows: Rows
    start: Gaussian
    t0: float = math.nan

    def with_unknowns(self, unknowns: Gaussian, alpha: float = 1.0) -> Gaussian:
        sources = math.sqrt(alpha) * gaussian.upper_root(self.start)
        parts = gaussian.Parts(self.start.mean, sources=sources, flat=self.start._parts.flat)
        return gaussian.stacked([gaussian.assemble(parts), unknowns])


def unknowns_in(belief: Gaussian, core: Core) -> Gaussian:
    return gaussian.marginal(belief, slice(len(core.model._names.states), None))


def inflations(passes: int, span: float = RANGE) -> Array:
    falling = np.geomspace(span if passes > 1 else 1.0, 1.0, passes)
    return falling * np.sum(1 / falling)


def temper(
    core: Core, records: Sequence[Record], alphas: Array, on_pass: Callable[[], None]
) -> Gaussian:
    """The belief about the unknowns after a pass for each α."""
    prior = core.model.prior
    unknowns = unknowns_in(prior, core)
    with core.lend(len(gaussian.flat_rows(prior)), is_scaled=True) as engine:
        for alpha in alphas:
            for plan in engine.plans:
                plan.given.surplus = alpha - 1.0
            for record in records:
                engine.buffer[:] = engine.layout.fresh(
                    record.with_unknowns(unknowns, alpha), record.t0
                )
                engine.state.scales[:] = alpha
                engine.load(record.rows)
                engine.drive(0, len(record.rows.time))
                unknowns = unknowns_in(engine.layout.belief(engine.buffer.copy()), core)
            on_pass()
    return unknowns
