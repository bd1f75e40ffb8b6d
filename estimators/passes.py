"""Offline learning by tempered passes.

Pass i multiplies Q, R and the states' prior covariance by αᵢ, with Σ 1/αᵢ = 1. Each then takes
a share 1/αᵢ of the data's information, so for a linear model the unknowns end exactly where one
ordinary pass would leave them. A nonlinear one gets to linearize again and again on the way.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from statlin import gaussian
from statlin.checks import Array
from statlin.estimators.filters import GaussianFilter
from statlin.gaussian import Gaussian

PASSES = 40
RANGE = 1e4  # of α, from the first pass to the last


def inflations(passes: int, span: float = RANGE) -> Array:
    falling = np.geomspace(span, 1.0, passes)
    return falling * np.sum(1 / falling)


def learn(
    fresh: GaussianFilter, y: Any, u: Any, passes: int, on_pass: Callable[[], None] | None = None
) -> Gaussian:
    """The joint belief after the last pass. Only its unknowns count: its states are inflated."""
    model, stream, rows = fresh.model, fresh._stream, fresh._read(y, None, u).rows
    n = len(model._names.states)
    start, belief = gaussian.marginal(model.prior, slice(n)), model.prior
    with fresh._core.lend(stream.layout.flat, is_scaled=True) as engine:
        engine.load(rows)
        for alpha in inflations(passes):
            unknowns = gaussian.marginal(belief, slice(n, None))
            engine.buffer[:] = engine.layout.fresh(
                gaussian.stacked([_inflated(start, alpha), unknowns])
            )
            engine.state.scales[:] = alpha
            engine.drive(0, len(rows.time))
            belief = engine.layout.belief(engine.buffer.copy())
            if on_pass:
                on_pass()
    return belief


def _inflated(belief: Gaussian, alpha: float) -> Gaussian:
    sources = np.sqrt(alpha) * gaussian.upper_root(belief)
    return gaussian.assemble(gaussian.Parts(belief.mean, sources=sources, flat=belief._parts.flat))
