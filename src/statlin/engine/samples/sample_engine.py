"""The engine of the particle and ensemble filters."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np

from statlin import interrupts
from statlin.engine import sizes
from statlin.engine.base_engine import Host, extended
from statlin.engine.kalman_engine import Records
from statlin.engine.plan import addresses
from statlin.engine.rows import Rows
from statlin.engine.samples.sample_plan import CloudPlanner, Method, Sampled
from statlin.engine.samples.sample_state import LARGE, CloudLayout
from statlin.engine.system import Recipe, System
from statlin.kernels.kalman import steps
from statlin.kernels.samples import cloud, particle_smoother, particles
from statlin.support import checks
from statlin.support.caching import cached_property
from statlin.support.checks import Array

WORTH_RELAYING = 100_000_000  # multiplications for each sample


class CloudEngine(Host):
    def __init__(
        self,
        system: System,
        recipe: Recipe,
        layout: CloudLayout,
        parts: list[Sampled],
        method: Method,
    ) -> None:
        _check_sizes(system, parts, method.count)
        work = 20 * method.count * (system.size + system.outputs) * (1 + system.outputs)
        work += method.count * sum(map(_square_work, parts))
        super().__init__(system, recipe, layout, work)
        self.planner = CloudPlanner(
            system, parts, method, layout, self.buffer, self.callbacks, recipe.only_compares
        )
        self.adopt(self.planner)
        # A callable that is called for each sample hears Ctrl-C by itself.
        calls_often = self.callbacks.count > len(method.likelihoods)
        is_heard = calls_often and work / method.count < WORTH_RELAYING
        self.is_heavy = work > interrupts.HEAVY and not is_heard

    def new_run(self, kind: Any = cloud.CloudRun, **fields: Any) -> Any:
        return super().new_run(kind, cloud=self.planner.cloud, **fields)

    def load(self, rows: Rows, kept: int | None = None) -> Records:
        """Of a large state, only the variances are recorded."""
        is_large, run, extras = (kept or 0) > LARGE, self.run, {}
        records = super().load(rows, 0 if is_large else kept)
        length = len(records.nis)
        if kept and is_large:
            what, advice = f"a result of {length:,} rows", "filter it in pieces with advance"
            checks.check_size(what, 2 * length * kept, advice, sizes.RESULT_BYTES)
            run.means, run.variances = np.empty((2, length, kept))
            records, extras["variances"] = records._replace(means=run.means), run.variances
        run.sizes = np.empty(length)
        if self.layout.is_weighted:
            extras["ess"] = run.sizes
        return extended(records, **extras)

    def record_with(self, stages: Any) -> None:
        self.run.record = addresses([cloud.record] * bool(stages))

    @contextmanager
    def noise_of(self, sensor: int, R: Array) -> Iterator[None]:
        step: Any = self.plans[0].updates[sensor]
        stated, checking = step.stated, self.planner.checks[sensor]
        if sensor in self.planner.method.likelihoods:
            raise ValueError("R cannot be given for a sensor that has its own log_likelihood")
        if len(stated.cov) < len(R):
            if np.count_nonzero(R) > np.count_nonzero(np.diagonal(R) > 0) or np.isinf(R).any():
                raise ValueError(
                    f"R must hold only variances, since the sensor has over {LARGE} outputs and "
                    "its own R is diagonal"
                )
            R = np.diagonal(R)
        else:
            checking = [*checking, steps.factorise_noise]
        before = step.prepare, step.sampler.refresh, stated.cov.copy(), stated.root.copy()
        try:
            step.prepare, step.sampler.refresh = addresses(checking), addresses([])
            stated.cov[:] = R
            yield
        finally:
            if not self.is_abandoned:
                step.prepare, step.sampler.refresh, stated.cov[:], stated.root[:] = before

    @cached_property
    def _backward(self) -> particle_smoother.Backward:
        return self.planner.backward()

    def drive_taped(self, start: float) -> cloud.Tape:
        """Take all the loaded rows, from the time `start`, and keep the particles of every move."""
        sizes.check_squares(f"smoothing particles of {self.system.size:,} states", self.system.size)
        time, period, (size, count) = self.run.time, self.system.period, self.state.samples.shape
        gaps = np.diff(time, prepend=time[0] if np.isnan(start) else start)
        moves = int(np.sum(np.floor(gaps / period + 0.5) if period else gaps > 0))
        checks.check_size(
            f"smoothing {count:,} particles over {moves:,} steps",
            moves * (count * (size + 2) + 4 + len(self.system.inputs)),
            "use fewer particles or fewer rows",
        )
        step: Any = self.plans[0].prediction
        tape = cloud.Tape(
            run=self.run,
            samples=np.empty(((moves + 1) * size, count)),
            weights=np.empty((moves, count)),
            parents=np.empty((moves, count)),
            moves=np.empty((moves, 4)),
            inputs=np.empty((moves, len(self.system.inputs))),
        )
        plain, step.resampling.tape = step.linearize, tape
        try:
            stages = [
                particle_smoother.tape_particles,
                particles.resample,
                particle_smoother.tape_parents,
            ]
            step.linearize = addresses(stages)
            self.drive(0, len(time))
        finally:
            if not self.is_abandoned:
                step.linearize, step.resampling.tape = plain, cloud.Tape()
        tape.samples[tape.length * size :][:size] = self.state.samples
        return tape

    def walk_back(self, tape: cloud.Tape) -> Iterator[int]:
        """From the last row to the first, each time with the smoothed samples in the buffer."""
        step, run = self._backward, self.run
        step.tape, step.move, run.part = tape, tape.length, -1
        work = particle_smoother.PROPOSALS * len(step.picks) * (200 + self.system.size**2)
        self.call(particle_smoother.start.entry, step)
        for k in reversed(range(len(run.time))):
            while step.move and tape.moves[step.move - 1, 0] > k:
                step.move -= 1
                code = self.call(particle_smoother.recall.entry, step)
                if code := code or interrupts.aside(
                    partial(particle_smoother.step_back, step), work
                ):
                    self.fail(code, run, f"row {k}", run.time[k])
            self.clock.t = run.time[k]
            yield k
        step.tape = cloud.Tape()
        self.warn()

    def record(self, k: int) -> None:
        self.run.at = k
        self.call(cloud.record.entry, self.run)


def _check_sizes(system: System, parts: list[Sampled], count: int) -> None:
    what = f"{count:,} samples of {system.outputs:,} outputs"
    checks.check_size(what, 4 * count * system.outputs, "use fewer")
    for sampled in parts:
        if sampled.variances is None:
            part = sampled.part
            what = f"a full {part.noise_name} of size {part.noise_size:,}"
            checks.check_size(what, 5 * part.noise_size**2, "give its variances as numbers")


def _square_work(sampled: Sampled) -> int:
    """For one sample: a product with a matrix, or factorising a noise of its own."""
    size = sampled.part.size
    if sampled.noise_follows_state:
        return size**3
    return size**2 if sampled.part.is_linear or sampled.variances is None else 0
