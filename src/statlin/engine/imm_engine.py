"""The buffer and the engine of a bank of Gaussian filters that may switch."""

import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import NamedTuple, NoReturn

import numpy as np

from statlin import gaussian, interrupts
from statlin.engine.base_engine import Host, extended
from statlin.engine.kalman_engine import Engine, Records
from statlin.engine.plan import addresses, indices
from statlin.engine.report import Report
from statlin.engine.rows import Rows
from statlin.engine.state import Layout, split
from statlin.engine.system import Recipe, System
from statlin.gaussian import Gaussian, Parts
from statlin.kernels import maps
from statlin.kernels.basics import linalg
from statlin.kernels.imm import mixture, modes
from statlin.kernels.kalman import driver, steps
from statlin.kernels.kalman.driver import Clock, Plan
from statlin.support.checks import Array


class BankState(NamedTuple):
    """Views of a buffer's parts. The mean, cov and probabilities follow from the rest."""

    clock: Array
    u: Array
    log_probabilities: Array
    probabilities: Array
    mean: Array
    cov: Array
    modes: Array  # their own buffers, end to end


class BankLayout:
    """As `Layout`. `names[j]` says where mode j's named states are among the system's."""

    def __init__(
        self, system: System, layouts: list[Layout], names: list[list[int]], probabilities: Array
    ) -> None:
        self.layouts, self.names, self.start = layouts, names, probabilities
        self.size, self.angles, count = system.size, system.angles, len(layouts)
        self.flat = tuple(layout.flat for layout in layouts)
        lengths = Clock.words, len(system.inputs), count, count, self.size
        self.shapes: list[tuple[int, ...]] = [(length,) for length in lengths]
        self.shapes += [(self.size, self.size), (sum(layout.length for layout in layouts),)]
        self.length = sum(math.prod(shape) for shape in self.shapes)

    def split(self, buffer: Array) -> BankState:
        return BankState(*split(buffer, self.shapes))

    def clock(self, buffer: Array) -> Clock:
        return Clock(buffer[: Clock.words])

    def modes(self, buffer: Array) -> list[Array]:
        return split(self.split(buffer).modes, [(layout.length,) for layout in self.layouts])

    def joined(self, buffers: Sequence[Array], rest: Array | None = None) -> Array:
        """A buffer of these modes', and otherwise as `rest`, which may have another layout."""
        state = self.split(buffer := np.zeros(self.length))
        if rest is None:
            with np.errstate(divide="ignore"):
                state.u[:], state.log_probabilities[:] = np.nan, np.log(self.start)
        else:
            head = self.length - len(state.modes)
            buffer[:head] = rest[:head]
        state.modes[:] = np.concatenate(buffers)
        mixture.combine(self.mixture(buffer))
        return buffer

    def mixture(self, buffer: Array) -> mixture.Mixture:
        state, components = self.split(buffer), []
        for layout, names, own in zip(self.layouts, self.names, self.modes(buffer), strict=True):
            view, places = layout.split(own), np.full(self.size, -1)
            places[names] = range(len(names))
            belief = steps.Belief(is_root=layout.is_root, angles=indices(layout.angles))
            belief.mean, belief.spread, belief.flat = view.mean, view.spread, view.flat
            component = mixture.Component(buffer=own, clock=layout.clock(own), belief=belief)
            component.places = indices(places)
            component.names = indices(names + [-1] * (layout.size - len(names)))
            components.append(component)
        shares, offsets = np.zeros((2, len(components), self.size))
        return mixture.Mixture(
            components=components,
            log_probabilities=state.log_probabilities,
            probabilities=state.probabilities,
            angles=indices(self.angles),
            mean=state.mean,
            cov=state.cov,
            shares=shares,
            offsets=offsets,
        )

    def parts(self, buffer: Array) -> Parts:
        state = self.split(buffer)
        if math.isfinite(state.cov.trace()):
            return Parts(state.mean, cov=state.cov)
        flat = np.eye(self.size)[np.isinf(np.diagonal(state.cov))]
        return Parts(state.mean, cov=np.nan_to_num(state.cov, posinf=0.0), flat=flat)

    def belief(self, buffer: Array) -> Gaussian:
        """The mixture's mean and covariance, in a buffer that nobody will write to."""
        return gaussian.deferred(self.parts, buffer)


class BankReport(Report):
    """That of the mixture, matched in its moments."""

    def gain(self, head: Array) -> Array:
        """Pxy S⁻¹. It is NaN for an output that some mode knew nothing about."""
        gain = super().gain(head)
        gain[:, (self.split(head).unbounded > 0) & ~np.isnan(self.residual(head))] = np.nan
        return gain


class BankEngine(Host):
    """It plans for itself: every step hands on to the modes' own engines."""

    def __init__(
        self,
        system: System,
        recipe: Recipe,
        layout: BankLayout,
        engines: list[Engine],
        transition: Array,
    ) -> None:
        work = len(engines) * sum(engine.layout.total**3 + engine.work for engine in engines)
        super().__init__(system, recipe, layout, work)
        self.engines, self.given = engines, maps.Given(u=self.state.u)
        is_long = work > interrupts.HEAVY or any(engine.is_heavy for engine in engines)
        self.is_heavy = is_long and all(engine.callbacks.can_run_aside for engine in engines)
        self.reports: list[Report] = []
        whole = layout.mixture(self.buffer)
        factors = [
            linalg.Covariance(root=own.spread) if own.is_root else linalg.covariance(own.spread)
            for own in (component.belief for component in whole.components)
        ]
        with np.errstate(divide="ignore"):
            self.bank = modes.Bank(mixture=whole, at=-1, log_transition=np.log(transition))
        bank = self.bank
        bank.modes = [self._mode(j, whole, factors) for j in range(len(engines))]
        bank.given, (bank.logs, bank.predicted) = self.given, np.zeros((2, len(engines)))
        bank.changed_at = np.zeros(1)
        bank.drive, bank.combine = driver.drive.address, mixture.combine.address
        bank.factorise, bank.mix = mixture.factorise_modes.address, mixture.mix.address
        self.adopt(self)

    def _mode(self, j: int, whole: mixture.Mixture, factors: list[linalg.Covariance]) -> modes.Mode:
        engine, count, size = self.engines[j], len(self.engines), self.engines[j].system.size
        mixing = mixture.Mixing(mixture=whole, factors=factors, target=j, weights=np.zeros(count))
        mixing.mean, mixing.row = np.zeros((2, size))
        mixing.root, mixing.offsets = np.zeros((size, size)), np.zeros((count, size))
        y = np.zeros((1, self.system.outputs))
        run = engine.new_run(stop=1, time=np.zeros(1), gap=np.zeros(1), y=y)
        run.changed_at = engine.state.changed_at
        inputs = indices([self.system.inputs.index(name) for name in engine.system.inputs])
        return modes.Mode(buffer=engine.buffer, run=run, inputs=inputs, mixing=mixing)

    def plan(self) -> Plan:
        # Of size zero, since the modes check their own. The driver records it as it is.
        belief = steps.Belief(mean=self.state.mean, spread=self.state.cov)
        prediction = modes.Switch(bank=self.bank, propagate=addresses([modes.switch]))
        updates = [self._update(k) for k in range(len(self.system.sensors))]
        return Plan(belief=belief, given=self.given, prediction=prediction, updates=updates)

    def _update(self, k: int) -> modes.Contest:
        outputs, size, count = self.system.sensors[k].size, self.system.size, len(self.engines)
        report = BankReport(outputs, size, outputs + size, True, False, True)
        self.reports.append(report)
        view = report.split(report.buffer)
        step = modes.Contest(bank=self.bank, sensor=k, column=self.system.columns(k).start)
        step.verdict = steps.Verdict(view.verdict)
        step.map = self.engines[0].plans[0].updates[k].map  # for its angles
        step.residual, step.joint, step.unbounded = view.residual, view.joint, view.unbounded
        step.y, step.value, step.whitened, step.solved = np.zeros((4, outputs))
        step.carried, step.residuals = np.zeros(outputs + size), np.zeros((count, outputs))
        step.used, step.perform = np.zeros(count, dtype=np.int64), modes.contest.address
        stages = [modes.update_modes, modes.pool_residuals, modes.pool_spreads]
        step.compare = addresses(stages + [modes.reweigh] * (not self.recipe.only_compares))
        return step

    def load(self, rows: Rows, kept: int | None = None) -> Records:
        records, run = super().load(rows, kept), self.run
        # The driver copies any vector of the state into a history of it.
        run.scales = self.state.probabilities
        run.scale_history = np.empty((len(records.nis), len(self.engines)))
        if any("weights" in engine.recipe.adapt for engine in self.engines):
            records = records._replace(changes=np.empty(len(records.nis)))
            run.changed_at, run.change_history = self.bank.changed_at, records.changes
            run.changed_at[:] = -np.inf
        self.record_with([driver.record] if len(records.nis) else [])
        return extended(records, modes=run.scale_history)

    def fail(self, code: int, run: driver.Run, row: str, t: float) -> NoReturn:
        j, self.bank.at, self.given.warnings = self.bank.at, -1, 0
        if j >= 0:
            self.engines[j].fail(code, self.bank.modes[j].run, f"{row} of mode {j}", t)
        self.callbacks.check_pause(code)
        self.engines[0].fail(code, run, row, t)

    @contextmanager
    def noise_of(self, sensor: int, R: Array) -> Iterator[None]:
        with ExitStack() as stack:
            for engine in self.engines:
                stack.enter_context(engine.noise_of(sensor, R))
            try:
                yield
            finally:
                for engine in self.engines:
                    engine.is_abandoned = self.is_abandoned
