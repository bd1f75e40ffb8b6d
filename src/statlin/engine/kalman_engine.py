"""The engine: a state buffer, the plans that work on it, and the driver's struct."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple, NoReturn

import numpy as np

from statlin import interrupts
from statlin.backend import Struct, specialise
from statlin.backend.native import Entry
from statlin.backend.stages import Stage, bound
from statlin.callables import map_functions
from statlin.engine import failures, sizes
from statlin.engine.free_plan import FreePlanner
from statlin.engine.listening import Listening
from statlin.engine.plan import Planner, Stages, addresses, indices
from statlin.engine.rows import Rows
from statlin.engine.state import Layout
from statlin.engine.system import Recipe, System
from statlin.kernels.kalman import driver
from statlin.kernels.kalman.steps import Belief
from statlin.kernels.maps import linear_ode
from statlin.kernels.smoothers.rts import Smoothing
from statlin.support import checks
from statlin.support.checks import Array

WORTH_SPECIALISING = 4000  # rows
SMALL = 16  # states; beyond that, loops are long enough as they are


class Records(NamedTuple):
    """What a run stores for each row."""

    means: Array
    covs: Array
    nis: Array
    whitened: Array
    weights: Array
    scales: Array
    changes: Array = np.zeros(0)  # when a change in the plant was last noticed


class Engine:
    """Not thread safe: each belongs to one stream, or to one call at a time."""

    warned = 0  # the bits of every warning so far, those held back included
    is_heavy = False  # whether one step is too long for Ctrl-C to wait for
    is_abandoned = False  # whether an interrupted step may still be running; then touch nothing
    _before = np.zeros((0, 0))  # see `Run.before`

    def __init__(self, system: System, recipe: Recipe, flat: int) -> None:
        self.system, self.recipe = system, recipe
        sizes.check_filter(system, recipe)
        self.layout = layout = Layout(system, recipe, flat)
        self.buffer = np.zeros(layout.length)
        self.state, self.clock = layout.split(self.buffer), layout.clock(self.buffer)
        self.work = sizes.row_work(system, recipe)
        # Relaying a callback is slow, except beside this much algebra.
        self.callbacks = Listening(relays=self.work > interrupts.HEAVY / 10)
        self._rows_taken = 0
        self._entries: dict[object, Entry] = {}
        planner = FreePlanner if recipe.is_free else Planner
        self.planners = [
            planner(system, recipe, self.state, self.callbacks, is_opening)
            for is_opening in (False, True)[: 1 + bool(flat)]
        ]
        guide = self._guide() if recipe.is_guided else None
        self.plans = [each.plan(guide) for each in self.planners]
        for plan in self.plans:
            self.callbacks.listen(plan.given)
        self.is_heavy = self.callbacks.can_run_aside and self._longest_step() > interrupts.HEAVY
        if self.planners[0].can_settle:
            self._before = np.zeros((layout.total, layout.total))
        self.run = self.new_run(guide=guide or self.plans[0].belief)
        self._empty = self.run.saved()

    def new_run(self, **fields: Any) -> Smoothing:
        return Smoothing(
            clock=self.clock,
            plan=self.plans[0],
            opening=self.plans[-1],
            has_opening=bool(self.layout.flat),
            settle=self.planners[-1].settle,
            work=self.work,
            period=self.system.period,
            needs_even_times=self.system.needs_even_times,
            scales=self.state.scales,
            changed_at=self.state.changed_at,
            **fields,
        )

    def _guide(self) -> Belief:
        n, angles = self.system.size, indices(self.system.angles)
        mean, root = np.zeros(self.layout.total), np.zeros((n, n))
        return Belief(size=n, is_root=True, mean=mean, spread=root, angles=angles)

    def load(self, rows: Rows, kept: int | None = None) -> Records:
        """Point the driver at rows, and at new records of the first `kept` entries, if any."""
        run, system, length = self.run, self.system, 0 if kept is None else len(rows.time)
        kept, scales = kept or 0, len(self.state.scales) if self.recipe.adapt else 0
        sizes.check_result(length, kept, system)
        widths = [(kept,), (kept, kept), (), (system.outputs,), (len(system.sensors),), (scales,)]
        changes = np.empty(length * ("weights" in self.recipe.adapt))
        records = Records._make([*(np.empty((length, *width)) for width in widths), changes])
        run.time, run.index, run.u, run.y = rows.time, rows.numbers, rows.u, rows.y
        run.means, run.covs = records.means, records.covs.reshape(length * kept, kept)
        run.nis, run.whitened, run.weights = records.nis, records.whitened, records.weights
        run.scale_history = records.scales if scales else np.zeros((0, 0))
        run.change_history = changes
        self.record_with([driver.record] if length else [])
        run.loglik, run.reporting = 0.0, -1
        run.before = self._before
        return records

    def record_with(self, stages: Stages) -> None:
        adapts = len(self.run.scale_history) > 0
        self.run.record = addresses([*stages, *[driver.record_scales] * adapts])

    def unload(self) -> None:
        """Let go of the last rows, records and tape."""
        self.run.restore(self._empty)

    def drive(self, start: int, stop: int, first_number: int | None = None) -> None:
        """Take those rows, raising and warning as the kernels report.

        An error counts rows from `first_number`, which is by default the first loaded row's.
        """
        run = self.run
        self._rows_taken += stop - start
        first = start
        while first < stop:
            # A diffuse phase is short as a rule, so look soon whether it has ended.
            run.has_opening = is_diffuse = self.clock.is_diffuse
            length = 16 + first - start if is_diffuse else stop - first
            run.start, run.stop = first, (first := min(first + length, stop))
            drive = driver.drive.entry if is_diffuse else self.entry(driver.drive)
            if code := self.call(drive, run):
                self._fail_at_row(code, first_number)
        run.has_opening = bool(self.layout.flat)
        self.warn()

    def _fail_at_row(self, code: int, first_number: int | None) -> NoReturn:
        run = self.run
        row = run.index[run.at] - (run.index[0] if first_number is None else first_number)
        self.fail(code, run, f"row {row}", run.time[run.at])

    def perform(self, stage: Stage[Any]) -> None:
        """Run a stage over the loaded rows, when only Ctrl-C can make it fail."""
        self.callbacks.reraise(self.call(self.entry(stage), self.run))

    def call(self, entry: Entry, struct: Struct) -> int:
        """A stage's status. Pauses come too seldom in a heavy engine, so there it runs aside."""
        if not self.is_heavy:
            return entry(struct.address)
        self.is_abandoned = True
        code = interrupts.aside(partial(self._call_here, entry, struct), math.inf)
        self.is_abandoned = False
        return code

    def _call_here(self, entry: Entry, struct: Struct) -> int:
        """A method, so that the thread keeps this engine's memory alive."""
        return entry(struct.address)

    def bound(self, run: driver.Run) -> Callable[[], int]:
        """The quickest way to call the driver again and again on one run."""
        if self.is_heavy:
            return partial(self.call, driver.drive.entry, run)
        return bound(driver.drive.entry, run)

    def _longest_step(self) -> int:
        """The work between two pauses, which flows and quadrature add to."""
        plan, work = self.plans[0], self.work
        if plan.prediction.noise is not plan.prediction.scaled:
            work += linear_ode.PRODUCTS * self.system.dynamics.size**2 * len(plan.prediction.map.x)
        for step in (plan.prediction, *plan.updates):
            points = len(vars(step).get("changes", ()))
            work += points * (len(step.value) + len(step.map.x) + 10) ** 2
        return work

    @property
    def gains_by_specialising(self) -> bool:
        is_small = self.system.size <= SMALL and not self.planners[0].has_networks
        return is_small and not (self.callbacks.are_used or self.is_heavy)

    def entry(self, stage: Stage[Any]) -> Entry:
        """A driver's entry: one made for these sizes, once there is enough work to repay it."""
        is_long = self._rows_taken >= WORTH_SPECIALISING and len(self.run.time) > specialise.LONGEST
        if not (is_long and self.gains_by_specialising):
            return stage.entry
        key = stage, self.run.has_opening, specialise.signature(self.run)
        if key not in self._entries:
            self._entries[key] = specialise.specialise(stage, self.run)
        return self._entries[key]

    def warn(self) -> None:
        for plan in self.plans:
            self.warned |= plan.given.warnings
            map_functions.warn(plan.given)

    def fail(self, code: int, run: driver.Run, row: str, t: float) -> NoReturn:
        """Raise for a status. The buffer is left half changed, for its owner to restore."""
        plan = self.plans[self.clock.is_diffuse]
        for each in self.plans:
            each.given.warnings = 0
        where = row + ("" if math.isnan(t) else f" (t = {t:.12g})")
        try:
            self.callbacks.reraise(code)
        except checks.StepError as error:  # from a map, under a rule written in Python
            raise checks.StepError(f"at {where}, {error}") from error
        except Exception as error:
            error.add_note(f"while filtering {where}")
            raise
        is_sensor = run.part >= 0
        part = self.system.sensors[run.part] if is_sensor else self.system.dynamics
        step = plan.updates[run.part] if is_sensor else plan.prediction
        raise failures.explain(code, part, step, self.system.inputs, f"at {where}, ")

    @contextmanager
    def noise_of(self, sensor: int, R: Array) -> Iterator[None]:
        """Use this R for a sensor. The kernels check it."""
        steps = [plan.updates[sensor] for plan in self.plans]
        before = [(s.prepare, s.stated.cov.copy(), s.stated.root.copy()) for s in steps]
        try:
            for step, planner in zip(steps, self.planners, strict=True):
                step.prepare, step.stated.cov[:] = planner.overrides[sensor], R
            yield
        finally:
            if not self.is_abandoned:
                for step, (prepare, cov, root) in zip(steps, before, strict=True):
                    step.prepare, step.stated.cov[:], step.stated.root[:] = prepare, cov, root


class Pool:
    """Idle engines by purpose. Lending one out makes batch calls safe from any thread."""

    def __init__(self) -> None:
        self._idle: dict[object, list[Engine]] = {}

    @contextmanager
    def lend(self, key: object, build: Callable[[], Engine]) -> Iterator[Engine]:
        idle = self._idle.setdefault(key, [])
        try:
            engine = idle.pop()
        except IndexError:
            engine = build()
        yield engine
        engine.unload()
        idle.append(engine)

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return Pool, ()
