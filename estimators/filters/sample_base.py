"""What the particle and ensemble filters share: a belief that is held as samples."""

import copy
import dataclasses
from typing import Any, cast

import numpy as np

from statlin.engine import sizes
from statlin.engine.samples.sample_engine import CloudEngine
from statlin.engine.samples.sample_plan import Method, Sampled
from statlin.engine.samples.sample_state import LARGE, CloudLayout, CloudState, refuse_diffuse
from statlin.engine.system import Part
from statlin.estimators.filters.base import Filter
from statlin.estimators.results.result import Result
from statlin.estimators.running.setup import Core
from statlin.gaussian import Gaussian
from statlin.models.components import Continuous
from statlin.models.functions import Formulas, Python
from statlin.models.state_space import StateSpace
from statlin.support import checks
from statlin.support.checks import Array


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
    """Part k, built again without what samples do not need: slopes, and the flow around a rate."""
    piece, whole, assembly = model._pieces[k], model._parts[k], model._assembly(k)
    noise = piece._noise.writing
    follows = isinstance(noise, Python) or not noise.symbols.isdisjoint(model.states)
    is_rate = isinstance(piece, Continuous)
    is_exact = assembly.is_direct and assembly.is_linear and not assembly.uses("t")
    max_step = getattr(piece, "max_step", None) or 0.0
    if is_rate and is_exact and assembly.width <= LARGE and not (follows and max_step):
        return Sampled(whole, follows, None)
    if isinstance(assembly.writing, (Formulas, Python)) and not assembly.is_held:
        assembly.writing = copy.copy(assembly.writing)
        assembly.writing.has_slope = False
        assembly.writing.may_be_random = k == 0 and not is_rate
    assembly.is_flow, size = False, whole.noise_size
    angles = model._check_size(k, size) if k else ()
    part = whole._replace(build=lambda scope, Q: assembly._build(scope, Q, size, angles))
    constants = model.states[size : whole.size] if is_rate else ()
    wander = tuple(model._hidden.drift[name][0] for name in constants)
    return Sampled(part, follows, _variances(whole), is_rate, max_step, wander)


def _variances(part: Part) -> Array | None:
    """Those of a noise that is constant and diagonal."""
    if callable(part.noise):
        return None
    variances = part.noise if part.noise.ndim == 1 else np.diagonal(part.noise)
    return variances if np.count_nonzero(part.noise) == np.count_nonzero(variances) else None


class SampleFilter(Filter):
    """`state`, and the rows of a result, are the samples' mean and covariance."""

    _core: CloudCore

    def __init__(self, model: StateSpace, method: Method, t0: Any, max_delay: Any) -> None:
        refuse_diffuse("the model's prior", model.prior)
        numbers = 8 * method.count * len(model.prior.mean)
        checks.check_size(
            f"{method.count:,} samples of {len(model.prior.mean):,} states", numbers, "use fewer"
        )
        super().__init__(CloudCore(model, method), t0, max_delay)

    @property
    def _arrays(self) -> CloudState:
        return cast(CloudLayout, self._stream.layout).split(self._stream.snapshot)

    def _covs(self, result: Result) -> Array:
        """The covariances that a large result leaves out, from a second run."""
        length, kept = result.mean.shape
        sizes.check_result(length, kept, self.model._system, "use .std")
        covs, layout = np.empty((length, kept, kept)), self._stream.layout
        with checks.quietly():
            for k, state in self._visit(result):
                sources = np.asarray(layout.parts(state).sources)[:, :kept]
                covs[k] = sources.T @ sources
        return covs
