"""One event at a time through the driver. This is the hot path of streaming."""

import math
import os
import sys
import threading
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from statlin.backend import native, specialise
from statlin.backend.stages import bound
from statlin.checks import Array
from statlin.engine.engine import WORTH_SPECIALISING, Engine
from statlin.engine.rows import Rows
from statlin.estimators.innovation import Heads
from statlin.kernels import driver
from statlin.kernels.maps import Given

NAN = math.nan
ALL_SENSORS = -1
_IS_DIFFUSE = driver.Clock.layout["is_diffuse"].offset
WARNINGS = Given.layout["warnings"].offset


class Event(NamedTuple):
    """Hold `u_before`, move to `t`, hold `u`, and fuse y. Each may be absent."""

    t: float = NAN
    gap: float = NAN  # the exact step, where the caller gave one
    u_before: Array | None = None
    u: Array | None = None
    y: Array | None = None
    sensor: int = ALL_SENSORS  # whose outputs y holds
    R: Array | None = None
    number: int | None = None  # the row, where it is not simply the count of steps


def event_of(rows: Rows, k: int) -> Event:
    u = rows.u[k] if len(rows.u) else None
    return Event(float(rows.time[k]), u=u, y=rows.y[k], number=int(rows.numbers[k]))


class Stepper:
    """Runs events on an engine. After an error the caller must restore the engine's buffer."""

    def __init__(self, engine: Engine) -> None:
        self.engine, self.buffer, self.u, system = (
            engine,
            engine.buffer,
            engine.state.u,
            engine.system,
        )
        cells, self.y = np.zeros(2), np.zeros(system.outputs)
        self.cells: Any = cells.data  # a memoryview is quicker to write than an array
        self.moving = engine.new_run(stop=1, time=cells[:1], gap=cells[1:])
        self.measuring = engine.new_run(
            stop=1, time=cells[:1], gap=cells[1:], y=self.y[None], reporting=-1
        )
        self.slots = [*(self.y[system.columns(k)] for k in range(len(system.sensors))), self.y]
        self.is_alone, self.counts_rows = len(system.sensors) == 1, system.varies_by_row
        self.move = bound(driver.drive.entry, self.moving)
        self.measure = bound(driver.drive.entry, self.measuring)
        self.settled = engine.plans[0].given.ints
        self.patience = WORTH_SPECIALISING  # counts down with each call
        self.reports = [[(report, report.head) for report in p.reports] for p in engine.planners]
        self.times = engine.clock.floats
        self.clock, self.opening = engine.clock.ints, engine.plans[-1].given.ints

    def take(
        self,
        t: float,
        gap: float,
        u_before: Array | None,
        u: Array | None,
        y: Array | None,
        sensor: int,
        R: Array | None,
        number: int | None,
    ) -> Heads:
        """Run an `Event`, and return copies of its sensors' reports."""
        cells = self.cells
        cells[0], cells[1] = t, gap
        if u_before is not None:
            self.u[:] = u_before
        if y is None or u is not None or number is not None or self.clock[_IS_DIFFUSE]:
            self._run(self.moving)
            if u is not None:
                self.u[:] = u
            if y is None:
                return ()
            if number is not None:
                self.engine.clock.row, self.engine.clock.is_measured = number, 0
            cells[1] = NAN
        if self.counts_rows:
            bits = -1 if sensor == ALL_SENSORS else 1 << sensor % 62
            self.measuring.reporting = 0 if number is None and np.isnan(y).all() else bits
        if not self.is_alone:
            self.y.fill(NAN)
        self.slots[sensor][...] = y
        if self.clock[_IS_DIFFUSE]:
            return self._open(y, sensor, R)
        self._measure(sensor, R)
        if sensor == ALL_SENSORS:
            return [(report, head.copy()) for report, head in self.reports[0]]
        report, head = self.reports[0][sensor]
        return ((report, head.copy()),)

    def is_plain(self) -> bool:
        """Whether events need no more than their cells filled in."""
        return not (self.counts_rows or self.clock[_IS_DIFFUSE])

    def _open(self, y: Array, sensor: int, R: Array | None) -> Heads:
        """The diffuse phase may end between two sensors, so take them one by one."""
        heads, system = [], self.engine.system
        for k in range(len(system.sensors)) if sensor == ALL_SENSORS else [sensor]:
            self.y.fill(NAN)
            self.slots[k][...] = y[system.columns(k)] if sensor == ALL_SENSORS else y
            report, head = self.reports[self.engine.clock.is_diffuse][k]
            self._measure(k, R)
            self.measuring.reporting = 0  # the other sensors belong to the same row
            heads.append((report, head.copy()))
        self.measuring.reporting = -1
        return heads

    def _measure(self, sensor: int, R: Array | None) -> None:
        if R is None:
            self._run(self.measuring)
            return
        with self.engine.noise_of(sensor, R):  # which swaps stages that `measure` may take as fixed
            self.finish(driver.drive(self.measuring), self.measuring)

    def _run(self, run: driver.Run) -> None:
        code = self.move() if run is self.moving else self.measure()
        if code or self.settled[WARNINGS] or self.opening[WARNINGS]:
            self.finish(code, run)
        self.patience -= 1
        if not self.patience:
            self.specialise()

    def finish(self, code: int, run: driver.Run) -> None:
        if code:
            self.engine.fail(code, run, f"row {self.engine.clock.row}", self.cells[0])
        self.engine.warn()

    def specialise(self) -> None:
        """On another thread, since a stream may have deadlines. It changes no bit of a result."""
        if not self.engine.gains_by_specialising:
            return
        runs = self.moving, self.measuring
        orders = [specialise.order(driver.drive, run) for run in runs]

        def fill() -> None:
            if sys.platform == "linux":  # where priorities are by thread
                with suppress(OSError):
                    os.setpriority(os.PRIO_PROCESS, threading.get_native_id(), 19)
            with native.LOCK:  # so that only the first of many like streams compiles
                entries = [order() for order in orders]
            self.move, self.measure = map(partial(bound, is_brief=True), entries, runs)

        with suppress(RuntimeError):  # no thread can start, as when Python is ending
            threading.Thread(target=fill, name="statlin compiler").start()
