"""What the particle and ensemble filters share: a belief that is held as samples."""

import dataclasses
from typing import Any, Generic, TypeVar

import numpy as np

from statlin.engine import sizes
from statlin.engine.samples.method import SampledEquation, SampleMethod
from statlin.engine.samples.sample_engine import SampleEngine
from statlin.engine.samples.sample_state import LARGE, SampleLayout, SampleState, refuse_diffuse
from statlin.engine.system import Equation
from statlin.estimators.results.result import ResultData
from statlin.estimators.running.estimator import Estimator
from statlin.estimators.running.setup import PLAIN, FilterSetup, Variant
from statlin.gaussian import Gaussian
from statlin.models.functions import Python
from statlin.models.model_spec import ModelSpec
from statlin.models.state_space import StateSpace
from statlin.support import checks
from statlin.support.checks import Array
from statlin.support.facade import inside

MethodT = TypeVar("MethodT", bound=SampleMethod)
EngineT = TypeVar("EngineT", bound=SampleEngine[Any])


class SampleSetup(FilterSetup[StateSpace, EngineT], Generic[MethodT, EngineT]):
    """A model, a way to treat its samples, and the kind of engine that does so."""

    def __init__(self, model: StateSpace, method: MethodT, engine: type[EngineT]) -> None:
        refuse_diffuse("the model's prior", model.prior)
        size = len(model.prior.mean)
        what = f"{method.count:,} samples of {size:,} states"
        checks.check_size(what, 8 * method.count * size, "use fewer")
        super().__init__(model)
        self.method = method
        self._engine = engine

    def layout(self, belief: Gaussian) -> SampleLayout:
        return SampleLayout(self.system, self.method)

    def build(self, flat: int, variant: Variant = PLAIN) -> EngineT:
        spec = inside(self.model)
        equations = [_sampled(spec, k) for k in range(len(spec.components))]
        return self._engine(self.system, variant.applied_to(self.recipe), equations, self.method)

    def restore(self, *, key: int) -> None:
        """Take up the random numbers of a saved filter, before anything is drawn."""
        self.method = dataclasses.replace(self.method, key=key)


class SampleEstimator(Estimator[SampleSetup[MethodT, EngineT]]):
    """Its state, and the rows of its results, are the samples' mean and covariance."""

    @property
    def layout(self) -> SampleLayout:
        return SampleLayout(self.setup.system, self.setup.method)

    @property
    def arrays(self) -> SampleState:
        """The present samples and weights."""
        snapshot = self.stream.snapshot
        return self.layout.split(snapshot)

    def covs(self, result: ResultData) -> Array:
        """The covariances that a large result leaves out, from a second run."""
        length, kept = result.records.means.shape
        sizes.check_result(length, kept, self.setup.system, "use .std")
        covs = np.empty((length, kept, kept))
        layout = self.layout
        with checks.quietly():
            for k, state in self.visit(result):
                sources = np.asarray(layout.parts(state).sources)[:, :kept]
                covs[k] = sources.T @ sources
        return covs


def _sampled(spec: ModelSpec, k: int) -> SampledEquation:
    """The dynamics (k = 0) or a sensor, in the form that is cheapest to sample."""
    component = spec.components[k]
    whole = spec.parts[k]
    function = spec.describe(k)
    noise = component.noise.function
    follows = isinstance(noise, Python) or not noise.symbols.isdisjoint(spec.states)
    is_rate = component.is_continuous
    max_step = component.max_step or 0.0
    is_exact = function.is_direct and function.is_linear and not function.uses("t")
    if is_rate and is_exact and function.width <= LARGE and not (follows and max_step):
        return SampledEquation(whole, follows, None)  # a linear flow is sampled in one jump
    constants = spec.states[whole.noise_size : whole.size] if is_rate else ()
    wander = tuple(spec.unknowns.drift[name][0] for name in constants)
    bare = spec.part_for_samples(k)
    return SampledEquation(bare, follows, _variances(whole), is_rate, max_step, wander)


def _variances(equation: Equation) -> Array | None:
    """Those of a noise that is constant and diagonal."""
    noise = equation.noise
    if callable(noise):
        return None
    variances = noise if noise.ndim == 1 else np.diagonal(noise)
    return variances if np.count_nonzero(noise) == np.count_nonzero(variances) else None
