"""What the particle and ensemble filters share: a belief that is held as samples."""

import dataclasses
from typing import Any, Generic, Self, TypeVar

import numpy as np

from statlin.engine import sizes
from statlin.engine.samples.method import SampleMethod
from statlin.engine.samples.sample_engine import SampleEngine
from statlin.engine.samples.sample_state import SampleLayout, SampleState, refuse_diffuse
from statlin.estimators.results.result import ResultData
from statlin.estimators.running.estimator import Estimator
from statlin.estimators.running.setup import PLAIN, FilterSetup, Variant
from statlin.gaussian import Gaussian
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
        equations = inside(self.model).sampled_parts()
        return self._engine(self.system, variant.applied_to(self.recipe), equations, self.method)

    def with_prior(self, prior: Gaussian) -> Self:
        refuse_diffuse("prior", prior)
        return super().with_prior(prior)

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
