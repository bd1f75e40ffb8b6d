"""An engine whose belief is no single Gaussian. It keeps the driver, and brings its own steps."""

from typing import Any, Protocol

import numpy as np

from statlin import interrupts
from statlin.engine.kalman_engine import Engine, Records
from statlin.engine.listening import Listening
from statlin.engine.report import Report
from statlin.engine.system import Recipe, System
from statlin.kernels.kalman import driver
from statlin.support.checks import Array


class Extended(Records):
    """Records, with what only some filters store for each row, by name."""

    extras: dict[str, Array]


def extended(records: Records, **extras: Array) -> Extended:
    whole = Extended(*records)
    whole.extras = extras
    return whole


class Planning(Protocol):
    reports: list[Report]

    def plan(self) -> driver.Plan: ...


class Host(Engine):
    """`work` is a rough count of the operations in one row."""

    layout: Any
    state: Any
    planners: list[Any]
    run: Any
    gains_by_specialising = False

    def __init__(self, system: System, recipe: Recipe, layout: Any, work: int) -> None:
        self.system, self.recipe, self.layout, self.work = system, recipe, layout, work
        self.buffer = np.zeros(layout.length)
        self.state, self.clock = layout.split(self.buffer), layout.clock(self.buffer)
        self.callbacks = Listening(relays=work > interrupts.HEAVY)

    def adopt(self, planner: Planning) -> None:
        self.planners, self.plans = [planner], [planner.plan()]
        self.callbacks.listen(self.plans[0].given)
        self.unload()

    def new_run(self, kind: type[driver.Run] = driver.Run, **fields: Any) -> Any:
        return kind(
            clock=self.clock,
            plan=self.plans[0],
            opening=self.plans[0],
            work=self.work,
            period=self.system.period,
            needs_even_times=self.system.needs_even_times,
            **fields,
        )

    def unload(self) -> None:
        self.run = self.new_run()

    def drive(self, start: int, stop: int, first_number: int | None = None) -> None:
        run = self.run
        run.start, run.stop = start, stop
        if code := self.call(driver.drive.entry, run):
            self._fail_at_row(code, first_number)
        self.warn()
