"""What the engines of the particle and ensemble filters share."""

from abc import abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Generic, TypeVar

import numpy as np

from statlin import interrupts
from statlin.engine import sizes
from statlin.engine.base_engine import BaseEngine
from statlin.engine.plan import Stages, addresses
from statlin.engine.recipe import Recipe
from statlin.engine.records import Records
from statlin.engine.rows import Rows
from statlin.engine.samples.method import SampledEquation, SampleMethod
from statlin.engine.samples.sample_state import LARGE, SampleLayout
from statlin.engine.samples.step_builder import StepBuilder
from statlin.engine.system import System
from statlin.kernels.kalman import steps
from statlin.kernels.kalman.driver import Plan
from statlin.kernels.samples import cloud, compare, moves
from statlin.support import checks
from statlin.support.checks import Array

WORTH_RELAYING = 100_000_000  # multiplications for each sample

MethodT = TypeVar("MethodT", bound=SampleMethod)


class SampleEngine(BaseEngine[SampleLayout, cloud.SampleRun], Generic[MethodT]):
    """A subclass lists its stages in `prediction` and `update`."""

    calls_for_all = 0  # how many of its callbacks take all the samples at once

    def __init__(
        self,
        system: System,
        recipe: Recipe,
        equations: list[SampledEquation],
        method: MethodT,
    ) -> None:
        _check_sizes(system, equations, method.count)
        work = 20 * method.count * (system.size + system.outputs) * (1 + system.outputs)
        work += method.count * sum(map(_square_work, equations))
        super().__init__(system, recipe, SampleLayout(system, method), work)
        self.method = method
        self.learns = recipe.planner.learns  # if not, measurements are only predicted
        builder = StepBuilder(system, equations, self.layout, self.buffer, self.callbacks)
        self.builder = builder
        self.updates = [self.update(k) for k in range(len(system.sensors))]
        self.move = self.prediction()
        plan = Plan(
            belief=builder.belief, given=builder.given, prediction=self.move, updates=self.updates
        )
        self.adopt(plan, builder.reports)
        # A callable that is called for each sample hears Ctrl-C by itself.
        calls_often = self.callbacks.count > self.calls_for_all
        is_heard = calls_often and work / method.count < WORTH_RELAYING
        self.is_heavy = work > interrupts.HEAVY and not is_heard

    @abstractmethod
    def prediction(self) -> moves.Move:
        """The step that moves the samples, with its stages."""

    @abstractmethod
    def update(self, sensor: int) -> compare.SampleUpdate:
        """The step that takes a sensor's measurement, with its stages."""

    def new_run(self, **fields: object) -> cloud.SampleRun:
        return cloud.SampleRun(cloud=self.builder.cloud, **self.run_fields(), **fields)

    def load(self, rows: Rows, kept: int | None = None) -> Records:
        """Of a large state, only the variances are recorded."""
        is_large = kept is not None and kept > LARGE
        records = super().load(rows, 0 if is_large else kept)
        length = len(records.nis)
        if kept and is_large:
            advice = "filter it in pieces with advance"
            numbers = 2 * length * kept
            checks.check_size(f"a result of {length:,} rows", numbers, advice, sizes.RESULT_BYTES)
            self.run.means, self.run.variances = np.empty((2, length, kept))
            records.means = self.run.means
            records.extras["variances"] = self.run.variances
        self.run.sizes = np.empty(length)
        if self.layout.is_weighted:
            records.extras["ess"] = self.run.sizes
        return records

    def record_with(self, stages: Stages) -> None:
        """There is no Gaussian to record, so any stages stand for the cloud's own."""
        self.run.record = addresses([cloud.record] if stages else [])

    @contextmanager
    def noise_of(self, sensor: int, R: Array) -> Iterator[None]:
        step = self.updates[sensor]
        stated = step.stated
        preparing = self.builder.before_noise[sensor]
        if len(stated.cov) < len(R):
            if np.count_nonzero(R) > np.count_nonzero(np.diagonal(R) > 0) or np.isinf(R).any():
                raise ValueError(
                    f"R must hold only variances, since the sensor has over {LARGE} outputs and "
                    "its own R is diagonal"
                )
            R = np.diagonal(R)
        else:
            preparing = [*preparing, steps.factorise_noise]
        before = step.prepare, step.sampler.refresh, stated.cov.copy(), stated.root.copy()
        try:
            step.prepare = addresses(preparing)
            step.sampler.refresh = addresses([])
            stated.cov[:] = R
            yield
        finally:
            if not self.is_abandoned:
                step.prepare, step.sampler.refresh, stated.cov[:], stated.root[:] = before


def _check_sizes(system: System, equations: list[SampledEquation], count: int) -> None:
    what = f"{count:,} samples of {system.outputs:,} outputs"
    checks.check_size(what, 4 * count * system.outputs, "use fewer")
    for sampled in equations:
        if sampled.variances is None:
            equation = sampled.equation
            what = f"a full {equation.noise_name} of size {equation.noise_size:,}"
            checks.check_size(what, 5 * equation.noise_size**2, "give its variances as numbers")


def _square_work(sampled: SampledEquation) -> int:
    """For one sample: a product with a matrix, or factorising a noise of its own."""
    size = sampled.equation.size
    if sampled.noise_follows_state:
        return size**3
    return size**2 if sampled.equation.is_linear or sampled.variances is None else 0
