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
from statlin.estimators.results import Result
from statlin.gaussian import Gaussian

PASSES = 40
RANGE = 1e4  # of α, from the first pass to the last


def inflations(passes: int, span: float = RANGE) -> Array:
    falling = np.geomspace(span, 1.0, passes)
    return falling * np.sum(1 / falling)


def learn(
    fresh: GaussianFilter,
    data: Any,
    time: Any,
    u: Any,
    passes: int,
    on_pass: Callable[[], None] | None = None,
) -> Result:
    model, stream, read = fresh.model, fresh._stream, fresh._read(data, time, u)
    n = len(model._names.states)
    if len(model.prior.mean) == n:
        raise ValueError("learn needs a model with unknowns; see augment")
    if any(drift.any() for drift in model._hidden.drift.values()) or fresh._core.recipe.adapt:
        raise ValueError(
            "learn takes the unknowns and the noise as constant, so drift and adapt must be off"
        )
    start, belief = gaussian.marginal(model.prior, slice(n)), model.prior
    with fresh._core.lend(stream.layout.flat, is_scaled=True) as engine:
        for number, alpha in enumerate(inflations(passes), 1):
            unknowns = gaussian.marginal(belief, slice(n, None))
            prior = gaussian.stacked([_inflated(start, alpha), unknowns])
            engine.buffer[:] = engine.layout.fresh(prior, stream.t)
            engine.state.scales[:] = alpha
            records = engine.load(read.rows, len(model.states) if number == passes else None)
            engine.drive(0, len(read.rows.time))
            engine.state.scales[:] = 1.0
            snapshot, loglik = engine.buffer.copy(), engine.run.loglik
            belief = engine.layout.belief(snapshot)
            if on_pass:
                on_pass()
    return Result(records, loglik, read, (fresh, fresh._ended(read, engine.layout, snapshot)), None)


def _inflated(belief: Gaussian, alpha: float) -> Gaussian:
    sources = np.sqrt(alpha) * gaussian.upper_root(belief)
    return gaussian.assemble(gaussian.Parts(belief.mean, sources=sources, flat=belief._parts.flat))
