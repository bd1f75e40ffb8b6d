"""What every engine is: a state buffer, a plan of stages that work on it, and the driver."""

import math
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from functools import partial
from typing import Generic, NoReturn, TypeVar, cast

import numpy as np

from statlin import interrupts
from statlin.backend import Struct
from statlin.backend.native import Entry
from statlin.backend.stages import bound
from statlin.callables import map_functions
from statlin.engine import failures, sizes
from statlin.engine.listening import Listening
from statlin.engine.plan import Stages, addresses
from statlin.engine.protocols import Checkpoint, SensorReport, StateLayout
from statlin.engine.recipe import Recipe
from statlin.engine.records import Outcome, Records
from statlin.engine.rows import Rows
from statlin.engine.system import System
from statlin.gaussian import Gaussian
from statlin.kernels.kalman import driver
from statlin.support import checks
from statlin.support.checks import Array

LayoutT = TypeVar("LayoutT", bound=StateLayout)
RunT = TypeVar("RunT", bound=driver.Run)

_NO_HISTORY = np.zeros((0, 0))


class BaseEngine(Generic[LayoutT, RunT]):
    """Walks rows of data through a plan. A subclass builds the plan on `buffer`, and `adopt`s it.

    An engine is not thread safe: each belongs to one stream, or to one call at a time.

    work: a rough count of the multiplications in one row.
    """

    # Relaying a callback to the caller's thread is slow, except beside this much work in a row.
    WORTH_RELAYING: float = interrupts.HEAVY

    run: RunT  # the driver's struct, for the rows that are loaded

    def __init__(self, system: System, recipe: Recipe, layout: LayoutT, work: int) -> None:
        self.system = system
        self.recipe = recipe
        self.layout = layout
        self.work = work
        self.buffer = np.zeros(layout.length)
        self.clock = layout.clock(self.buffer)
        self.callbacks = Listening(relays=work > self.WORTH_RELAYING)
        self.plans: list[driver.Plan] = []  # the second, if any, serves while the belief is diffuse
        self.sensor_reports: list[Sequence[SensorReport]] = []  # for each plan
        self.warned = 0  # the bits of every warning so far, those held back included
        self.is_heavy = False  # whether one step is too long for Ctrl-C to wait for
        self.is_abandoned = False  # whether an interrupted step may still run; then touch nothing

    # What a subclass calls, or may override.

    def new_run(self, **fields: object) -> RunT:
        """A driver's struct with these fields. Override it for a run with fields of its own."""
        return cast(RunT, driver.Run(**self.run_fields(), **fields))

    def adopt(self, plan: driver.Plan, reports: Sequence[SensorReport]) -> None:
        """Finish building, with this plan and a report for each of its updates."""
        self.add_plan(plan, reports)
        self.run = self.new_run()
        self.run.require_complete()

    def add_plan(self, plan: driver.Plan, reports: Sequence[SensorReport]) -> None:
        self.plans.append(plan)
        self.sensor_reports.append(reports)
        self.callbacks.listen(plan.given)

    def run_fields(self) -> dict[str, object]:
        """The fields that every run needs."""
        return {
            "clock": self.clock,
            "plan": self.plans[0],
            "opening": self.plans[-1],
            "work": self.work,
            "period": self.system.period,
            "needs_even_times": self.system.needs_even_times,
            "scale_history": _NO_HISTORY,
        }

    def noise_of(self, sensor: int, R: Array) -> AbstractContextManager[None]:
        """Use this R for a sensor, in place of its own."""
        raise ValueError("this filter cannot be given R with a measurement")

    @property
    def calls_python(self) -> bool:
        """Whether a run may call its user's code."""
        return self.callbacks.are_used

    @property
    def gains_by_specialising(self) -> bool:
        """Whether a driver compiled for these very sizes would be quicker."""
        return False

    # Running over rows.

    def begin(self, start: Gaussian | Checkpoint, t0: float = math.nan) -> None:
        """Stand at a checkpoint, or else hold this belief at time t0 and have seen nothing."""
        if isinstance(start, Checkpoint):
            self.buffer[:] = start.buffer
        else:
            self.buffer[:] = self.layout.fresh(start, t0)

    def checkpoint(self) -> Checkpoint:
        return Checkpoint(self.layout, self.buffer.copy())

    def run_rows(
        self, rows: Rows, kept: int | None = None, only_residuals: bool = False
    ) -> Outcome:
        """Take all these rows, from where the engine stands. See `FilterSetup.run`."""
        if only_residuals:
            records = self.load(rows, 0)
            self.record_with([])
        else:
            records = self.load(rows, kept)
        self.drive(0, len(rows.time))
        return Outcome(self.run.loglik, records, self.checkpoint())

    def run_stretch(self, snapshot: Array, start: int, stop: int) -> float:
        """Take some of the loaded rows, from a snapshot. Returns their log likelihood."""
        self.buffer[:] = snapshot
        self.run.loglik = 0.0
        self.drive(start, stop)
        return self.run.loglik

    def load(self, rows: Rows, kept: int | None = None) -> Records:
        """Point the driver at rows, and at new records of the first `kept` entries, if any."""
        records = self.new_records(0 if kept is None else len(rows.time), kept or 0)
        self.point_at(rows, records)
        return records

    def new_records(self, length: int, kept: int) -> Records:
        system = self.system
        sizes.check_result(length, kept, system)
        return Records(
            means=np.empty((length, kept)),
            covs=np.empty((length, kept, kept)),
            nis=np.empty(length),
            whitened=np.empty((length, system.outputs)),
            weights=np.empty((length, len(system.sensors))),
            scales=np.empty((length, 0)),
        )

    def point_at(self, rows: Rows, records: Records) -> None:
        """Make the driver read these rows, and write these records."""
        run = self.run
        run.time = rows.time
        run.index = rows.numbers
        run.u = rows.u
        run.y = rows.y
        length, kept = records.means.shape
        run.means = records.means
        run.covs = records.covs.reshape(length * kept, kept)
        run.nis = records.nis
        run.whitened = records.whitened
        run.weights = records.weights
        if records.scales.shape[1]:  # the filter adapts
            run.scale_history = records.scales
            run.change_history = records.changes
        self.record_with([driver.record] if length else [])
        run.loglik = 0.0
        run.reporting = -1

    def record_with(self, stages: Stages) -> None:
        """Choose the stages that run after each row's updates."""
        if len(self.run.scale_history):
            stages = [*stages, driver.record_scales]
        self.run.record = addresses(stages)

    def unload(self) -> None:
        """Let go of the last rows and records."""
        self.run = self.new_run()

    def drive(self, start: int, stop: int, first_number: int | None = None) -> None:
        """Take those of the loaded rows, raising and warning as the kernels report.

        An error counts rows from `first_number`, which is by default the first loaded row's.
        """
        self._drive_with(driver.drive.entry, start, stop, first_number)
        self.warn()

    def _drive_with(self, entry: Entry, start: int, stop: int, first_number: int | None) -> None:
        run = self.run
        run.start = start
        run.stop = stop
        code = self.call(entry, run)
        if code:
            row = run.index[run.at] - (run.index[0] if first_number is None else first_number)
            self.fail(code, run, f"row {row}", run.time[run.at])

    # Calling the kernels, and reporting what they say.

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

    def warn(self) -> None:
        """Pass on the kernels' warnings."""
        for plan in self.plans:
            self.warned |= plan.given.warnings
            map_functions.warn(plan.given)

    def fail(self, code: int, run: driver.Run, row: str, t: float) -> NoReturn:
        """Raise for a status. The buffer is left half changed, for its owner to restore."""
        plan = self.plans[self.clock.is_diffuse]
        for each in self.plans:
            each.given.warnings = 0
        where = row if math.isnan(t) else f"{row} (t = {t:.12g})"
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
