"""The particle filter's stages, in order, and the engine that runs them forwards and back."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

import numpy as np

from statlin import interrupts
from statlin.engine import sizes
from statlin.engine.plan import Stages, addresses
from statlin.engine.samples.method import ParticleMethod
from statlin.engine.samples.sample_engine import SampleEngine
from statlin.kernels import maps
from statlin.kernels.basics import linalg
from statlin.kernels.kalman import update
from statlin.kernels.samples import cloud, compare, moves, particle_smoother, particles, solving
from statlin.support import checks
from statlin.support.caching import cached_property
from statlin.support.checks import Array


class ParticleEngine(SampleEngine[ParticleMethod]):
    """Resamples when due, moves each particle, and weighs it by its likelihood."""

    def prediction(self) -> moves.Move:
        count = self.method.count
        step, moving = self.builder.new_move()
        step.resampling = moves.Resampling(
            threshold=self.method.resample_below * count,
            parents=np.zeros(count, dtype=np.int64),
            spare=np.zeros(count),
            was_varied=np.zeros(self.system.size),
        )
        step.linearize = addresses([particles.resample])
        step.propagate = addresses([*moving, particles.check_variety])
        return step

    def update(self, sensor: int) -> particles.ParticleUpdate:
        is_solvable = self.builder.equations[1 + sensor].is_solvable
        kind = solving.SolvingUpdate if is_solvable else particles.ParticleUpdate
        step = kind(scores=np.zeros(self.method.count))
        is_own = sensor in self.method.likelihoods  # which stands for all the sensor's noise
        symbols = self.builder.equip_update(step, sensor, moved=0, first=[], draws=not is_own)
        outputs = len(step.y)
        step.miss, step.measured = np.zeros((2, outputs))
        if symbols and isinstance(step, solving.SolvingUpdate):
            step.physics = symbols.physics
            step.z, step.change = np.zeros((2, outputs))
            step.E = np.zeros((outputs, outputs))
        step.linearize = addresses([compare.observe, compare.gather, update.subtract])
        if self.learns:
            step.compare = addresses([compare.decorrelate, compare.sweep])  # only for the NIS
            step.condition = addresses([*self._scoring(step, sensor), particles.weigh])
        return step

    def _scoring(self, step: particles.ParticleUpdate, sensor: int) -> Stages:
        """The stages that find each particle's log likelihood."""
        if sensor in self.method.likelihoods:
            self.calls_for_all += 1
            score = self.method.likelihoods[sensor](step)
            return [particles.copy_measurement, self.callbacks.stage(score)]
        if isinstance(step, solving.SolvingUpdate):
            step.at_each_sample = solving.score_one.address
            return []
        if len(step.sampler.own.cov):  # each has a noise of its own, known only within `observe`
            step.at_each_sample = particles.score_one.address
            return []
        return [particles.score_all]

    @contextmanager
    def noise_of(self, sensor: int, R: Array) -> Iterator[None]:
        if sensor in self.method.likelihoods:
            raise ValueError("R cannot be given for a sensor that has its own log_likelihood")
        step = self.updates[sensor]
        scoring = step.at_each_sample
        try:
            if scoring and R.any():  # which leaves no symbols to solve for
                step.at_each_sample = particles.score_one.address
            with super().noise_of(sensor, R):
                yield
        finally:
            if not self.is_abandoned:
                step.at_each_sample = scoring

    def drive_taped(self, start: float) -> moves.Tape:
        """Take all the loaded rows, from the time `start`, and keep the particles of every move."""
        tape = self._new_tape(start)
        step = self.move
        plain = step.linearize
        try:
            step.resampling.tape = tape
            step.linearize = addresses(
                [
                    particle_smoother.tape_particles,
                    particles.resample,
                    particle_smoother.tape_parents,
                ]
            )
            self.drive(0, len(self.run.time))
        finally:
            if not self.is_abandoned:
                step.linearize = plain
                step.resampling.tape = moves.Tape()
        size = self.system.size
        tape.samples[tape.length * size :][:size] = self.builder.cloud.samples
        return tape

    def _new_tape(self, start: float) -> moves.Tape:
        size = self.system.size
        count = self.method.count
        inputs = len(self.system.inputs)
        period = self.system.period
        time = self.run.time
        sizes.check_squares(f"smoothing particles of {size:,} states", size)
        gaps = np.diff(time, prepend=time[0] if np.isnan(start) else start)
        steps = int(np.sum(np.floor(gaps / period + 0.5) if period else gaps > 0))
        checks.check_size(
            f"smoothing {count:,} particles over {steps:,} steps",
            steps * (count * (size + 2) + 4 + inputs),
            "use fewer particles or fewer rows",
        )
        return moves.Tape(
            run=self.run,
            samples=np.empty(((steps + 1) * size, count)),
            weights=np.empty((steps, count)),
            parents=np.empty((steps, count)),
            moves=np.empty((steps, 4)),
            inputs=np.empty((steps, inputs)),
        )

    @cached_property
    def _backward(self) -> particle_smoother.BackwardMove:
        """A move with a density. For an SDE or noise symbols, a first-order Q stands in."""
        count = self.method.count
        size = self.system.size
        sampled = self.builder.equations[0]
        is_first_order = sampled.is_rate or bool(sampled.equation.symbols)
        if is_first_order:
            sampled = sampled._replace(equation=self.system.dynamics)
        step = particle_smoother.BackwardMove(propagate=addresses([]))
        self.builder.equip_move(step, sampled, is_compact=False)
        moving = len(step.value)
        if is_first_order:
            step.sampler.apply = step.map.expand
        if is_first_order or sampled.noise_follows_state or maps.noise_columns(step.map):
            step.sampler.own = linalg.covariance(np.zeros((moving, moving)))
            checks.check_size("a Q for each particle", count * moving**2, "smooth with fewer")
            step.roots = np.zeros((count * moving, moving))
        step.picks = np.zeros(count, dtype=np.int64)
        step.centres = np.zeros((count, size))
        step.log_dets, step.is_used, step.totals = np.zeros((3, count))
        step.ahead, step.rest, step.work, step.floor = np.zeros((4, size))
        step.require_complete()
        return step

    def walk_back(self, tape: moves.Tape) -> Iterator[int]:
        """From the last row to the first, each time with the smoothed samples in the buffer."""
        run = self.run
        run.part = -1
        step = self._backward
        step.tape = tape
        step.move = tape.length
        work = particle_smoother.PROPOSALS * len(step.picks) * (200 + self.system.size**2)
        step_back = partial(particle_smoother.step_back, step)
        self.call(particle_smoother.start.entry, step)
        for k in reversed(range(len(run.time))):
            while step.move and tape.moves[step.move - 1, 0] > k:
                step.move -= 1
                code = self.call(particle_smoother.recall.entry, step)
                code = code or interrupts.aside(step_back, work)
                if code:
                    self.fail(code, run, f"row {k}", run.time[k])
            self.clock.t = run.time[k]
            yield k
        step.tape = moves.Tape()
        self.warn()

    def path_states(self) -> Array:
        """During `walk_back`: each path's state at the row in hand, as a column."""
        step = self._backward
        size = self.system.size
        return np.asarray(step.tape.samples[step.move * size :][:size, step.picks])

    def record(self, k: int) -> None:
        """Store the moments of the samples in the buffer as row k's."""
        self.run.at = k
        self.call(cloud.record.entry, self.run)
