"""An engine whose belief is no single Gaussian. It keeps the driver, and brings its own steps."""

from typing import Any, Protocol

import numpy as np

from statlin.checks import Array
from statlin.engine.engine import WORK_PER_CALL, Engine, Records
from statlin.engine.report import Report
from statlin.engine.system import Recipe, System
from statlin.kernels import driver
from statlin.kernels.callbacks import Callbacks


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
        self.callbacks = Callbacks()

    def adopt(self, planner: Planning) -> None:
        self.planners, self.plans = [planner], [planner.plan()]
        self.unload()

    def new_run(self, kind: type[driver.Run] = driver.Run, **fields: Any) -> Any:
        return kind(
            clock=self.clock,
            plan=self.plans[0],
            opening=self.plans[0],
            period=self.system.period,
            needs_even_times=self.system.needs_even_times,
            **fields,
        )

    def unload(self) -> None:
        self.run = self.new_run()

    def drive(self, start: int, stop: int) -> None:
        run, stride = self.run, 1 + WORK_PER_CALL // self.work
        for first in range(start, stop, stride):
            run.start, run.stop = first, min(first + stride, stop)
            if code := driver.drive(run):
                self.fail(code, run, f"row {run.index[run.at] - run.index[0]}", run.time[run.at])
        self.warn()
