"""What the particle and ensemble filters share: a belief that is held as samples."""

import dataclasses
from typing import Any, cast

import numpy as np

from statlin import checks
from statlin.checks import Array
from statlin.engine.cloud_engine import CloudEngine
from statlin.engine.cloud_plan import Method, Sampled
from statlin.engine.cloud_state import LARGE, CloudLayout, CloudState, refuse_diffuse
from statlin.estimators.base import Filter
from statlin.estimators.core import Core
from statlin.estimators.results import Result
from statlin.gaussian import Gaussian
from statlin.models.parts import Continuous
from statlin.models.state_space import StateSpace
from statlin.models.writings import Python


class CloudCore(Core):
    def __init__(self, model: StateSpace, method: Method) -> None:
        super().__init__(model, {})
        self.method = method

    def layout(self, belief: Gaussian) -> Any:
        method = self.method
        return CloudLayout(self.model._system, method.count, method.key, method.is_weighted)

    def build(self, flat: int, **changes: Any) -> CloudEngine:
        model, recipe = self.model, dataclasses.replace(self.recipe, **changes)
        parts = [_sampled(model, k) for k in range(len(model._pieces))]
        return CloudEngine(model._system, recipe, self.layout(model.prior), parts, self.method)


def _sampled(model: StateSpace, k: int) -> Sampled:
    piece, part, assembly = model._pieces[k], model._parts[k], model._assembly(k)
    noise, variances = piece._noise.writing, None
    follows = isinstance(noise, Python) or not noise.symbols.isdisjoint(model.states)
    if not callable(part.noise) and (
        len(piece._noise.shape) < 2
        or np.count_nonzero(part.noise) == np.count_nonzero(np.diagonal(part.noise))
    ):
        variances = np.diagonal(part.noise)
    if not isinstance(piece, Continuous):
        return Sampled(part, follows, variances)
    is_exact = assembly.is_direct and assembly.is_linear and not assembly.uses("t")
    if is_exact and assembly.width <= LARGE:
        return Sampled(part, follows, None)
    assembly.is_flow = False  # so that it builds the rate alone
    rate = assembly.part(part.label, part.noise_size, ())._replace(noise=part.noise)
    wander = [model._hidden.drift[name][0] for name in model.states[part.noise_size : part.size]]
    return Sampled(rate, follows, variances, True, piece.max_step or 0.0, tuple(wander))


class SampleFilter(Filter):
    """`state`, and the rows of a result, are the samples' mean and covariance."""

    _core: CloudCore

    def __init__(self, model: StateSpace, method: Method, t0: Any, max_delay: Any) -> None:
        refuse_diffuse("the model's prior", model.prior)
        numbers = 8 * method.count * len(model.prior.mean)
        checks.check_size(f"{method.count} samples of the state", numbers, "use fewer")
        super().__init__(CloudCore(model, method), t0, max_delay)

    @property
    def _arrays(self) -> CloudState:
        return cast(CloudLayout, self._stream.layout).split(self._stream.snapshot)

    def _covs(self, result: Result) -> Array:
        """The covariances that a large result leaves out, from a second run."""
        length, kept = result.mean.shape
        checks.check_size(f"{length} covariances of size {kept}", length * kept**2, "use .std")
        covs, layout = np.empty((length, kept, kept)), self._stream.layout
        with checks.quietly():
            for k, state in self._visit(result):
                sources = np.asarray(layout.parts(state).sources)[:, :kept]
                covs[k] = sources.T @ sources
        return covs
