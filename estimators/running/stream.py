"""A filter in mid-stream: where it stands, and the one path by which events move it."""

import math
from collections.abc import Callable
from copy import copy as shallow_copy
from math import ulp
from operator import attrgetter
from typing import Any, Concatenate, ParamSpec, Self, TypeVar, overload

import numpy as np

from statlin.engine.protocols import Checkpoint
from statlin.engine.rows import Rows
from statlin.engine.timestamps import Origin
from statlin.estimators.running.counting import ALL_SENSORS, Arrival, RowCounter
from statlin.estimators.running.history import History, PastEvent
from statlin.estimators.running.innovation import Innovation
from statlin.estimators.running.setup import FilterSetup
from statlin.estimators.running.stepper import NAN, Event, Stepper, row_of
from statlin.gaussian import Gaussian, deferred
from statlin.kernels.kalman.driver import Clock
from statlin.support import checks
from statlin.support.checks import Array

P = ParamSpec("P")
T = TypeVar("T")
IN_USE = (
    "the filter is in the middle of another call, so neither its model's callables nor a second "
    "thread may use its stream; give them a copy() of it, or hold a lock around each call"
)
# The kernels' own refusals. Any other exception may have left the engine half set up.
_ORDERLY = (ValueError, checks.StepError)
_SETTINGS = ("t0", "max_delay", "lag", "remembers", "counter", "slots", "period")
_PROGRESS = ("setup", "layout", "snapshot", "t", "slack", "origin", "marks", "history", "notes")
_COPIED = (*_SETTINGS, *_PROGRESS)
_copied = attrgetter(*_COPIED)  # reads them in one call, so that no other thread comes between
USUAL_GAP = Clock.layout["usual_gap"].offset


class Stream:
    """Its attributes are replaced, never written into, so failures and copies are free.

    Only `take` and `change` replace them. Each serves one caller at a time, and is all or
    nothing. Python neither switches threads nor raises Ctrl-C between statements that call
    nothing, so their tests of `is_busy` and their handlers must stay free of calls.
    """

    # Slots are quicker to reach than the attributes of an object that has been copied.
    __slots__ = (*_COPIED, "is_busy", "own_stepper")

    def __init__(
        self, setup: FilterSetup[Any, Any], t0: float, origin: Origin, max_delay: float, lag: int
    ) -> None:
        system = setup.system
        self.setup = setup
        self.t0 = t0
        self.max_delay = max_delay
        self.lag = lag
        self.remembers = max_delay > 0 or lag > 0
        self.counter = RowCounter(system) if system.varies_by_row else None
        self.slots = setup.slots
        self.period = system.period

        self.layout, self.snapshot = setup.start(t0)
        self.t = t0
        self.slack = 0.0  # the rounding that adding up steps has put into t
        self.origin = origin  # the datetime, or large whole number, at which t is zero
        # They count only once the clock says that the row is measured; see `counting`.
        self.marks = self.counter.full if self.counter else b""
        self.history = History([])
        self.notes: Any = None  # for a subclass, which may replace them and `setup` in a `change`

        self.own_stepper: Stepper | None = None
        self.is_busy = False

    def copy(self) -> Self:
        other = object.__new__(type(self))
        other.__setstate__(_copied(self))
        return other

    __copy__ = copy

    def __getstate__(self) -> tuple[object, ...]:
        state: tuple[object, ...] = _copied(self)
        return state

    def __setstate__(self, state: tuple[object, ...]) -> None:
        for name, value in zip(_COPIED, state, strict=True):
            setattr(self, name, value)
        self.own_stepper = None
        self.is_busy = False

    @overload
    def take(
        self,
        t: float | None,
        gap: float | None,
        u_before: Array | None,
        u: Array | None,
        y: None,
        sensor: int,
        R: Array | None,
        arrival: Arrival,
        origin: Origin,
    ) -> Gaussian: ...

    @overload
    def take(
        self,
        t: float | None,
        gap: float | None,
        u_before: Array | None,
        u: Array | None,
        y: Array,
        sensor: int,
        R: Array | None,
        arrival: Arrival,
        origin: Origin,
    ) -> Innovation: ...

    def take(
        self,
        t: float | None,
        gap: float | None,
        u_before: Array | None,
        u: Array | None,
        y: Array | None,
        sensor: int,
        R: Array | None,
        arrival: Arrival,
        origin: Origin,
    ) -> Gaussian | Innovation:
        """Run an `Event`, which moves to t, or by `gap`, or stays. With no y, return the belief.

        This is the hot path, so it takes the fields one by one and calls as little as it can.
        """
        if self.is_busy:
            raise RuntimeError(IN_USE)
        before = self.snapshot
        start = self.t
        slack = self.slack
        marks = self.marks
        history = self.history
        first_date = self.origin
        if t is not None and start - t > slack:
            late = Event(t, NAN, u_before, u, y, sensor, R)
            return self.change(Stream.insert_late, late, arrival)
        try:
            self.is_busy = True
            stepper = self.own_stepper
            if stepper is None or stepper.loaded is not before:
                stepper = self.stepper()
                stepper.buffer[:] = before
            stepper.loaded = None
            if origin is not first_date:
                self._start_calendar(origin)

            if gap is not None:
                t = start + gap
                new_slack = slack + 2.0 * ulp(t)
            elif t is None or t - start <= slack:
                t = start
                gap = NAN
                new_slack = slack
            else:
                gap = NAN
                new_slack = 0.0

            number = None
            new_marks = marks
            new_history = history
            if self.counter:
                has_moved = t > start or gap > 0.0
                number, new_marks = self._count(self.counter, has_moved, y, sensor, arrival)
            if self.remembers:
                # The caller may reuse its arrays.
                event = Event._make(map(shallow_copy, (t, gap, u_before, u, y, sensor, R, number)))
                new_history = self._with(PastEvent(event, t, before, start, slack, marks))

            reports = stepper.take(t, gap, u_before, u, y, sensor, R, number)
            after = stepper.loaded = stepper.buffer.copy()
            found: Gaussian | Innovation
            if y is None:
                found = deferred(self.layout.parts, after)
            else:
                found = Innovation()  # `from_reports`, without the call
                found.__dict__["_inner"] = reports
            self.snapshot = after
            self.t = t
            self.slack = new_slack
            self.marks = new_marks
            self.history = new_history
            self.is_busy = False
            return found
        except BaseException as error:
            self.snapshot = before
            self.t = start
            self.slack = slack
            self.marks = marks
            self.history = history
            self.origin = first_date
            if error.__class__ not in _ORDERLY:
                self.own_stepper = None
            self.is_busy = False
            raise

    def change(
        self, work: Callable[Concatenate[Self, P], T], *args: P.args, **options: P.kwargs
    ) -> T:
        """Do work of many steps on a copy, and go to where that ends up if all goes well."""
        if self.is_busy:
            raise RuntimeError(IN_USE)
        before = self.layout, self.snapshot, self.t, self.slack
        marks = self.marks
        history = self.history
        origin = self.origin
        setup = self.setup
        notes = self.notes
        try:
            self.is_busy = True
            trial = self._trial()
            found = work(trial, *args, **options)
            self.setup = trial.setup
            self.notes = trial.notes
            self.layout = trial.layout
            self.snapshot = trial.snapshot
            self.t = trial.t
            self.slack = trial.slack
            self.origin = trial.origin
            self.marks = trial.marks
            self.history = trial.history
            self.own_stepper = trial.own_stepper
            self.is_busy = False
            return found
        except BaseException as error:
            if error.__class__ not in _ORDERLY:
                self.own_stepper = None
            self.setup = setup
            self.notes = notes
            self.layout, self.snapshot, self.t, self.slack = before
            self.marks = marks
            self.history = history
            self.origin = origin
            self.is_busy = False
            raise

    def checkpoint(self) -> Checkpoint:
        return Checkpoint(self.layout, self.snapshot)

    def stepper(self) -> Stepper:
        if self.own_stepper is None or self.own_stepper.engine.is_abandoned:
            self.own_stepper = Stepper(self.setup.build(self.layout.flat))
        return self.own_stepper

    def scratch(self) -> "Stream":
        """A copy for work that is thrown away. It borrows the stepper, so use it in a `change`."""
        self.stepper()
        other = self._trial()
        other.remembers = False
        return other

    def _trial(self) -> Self:
        other = self.copy()
        other.own_stepper = self.own_stepper
        return other

    def restart(self, belief: Gaussian) -> None:
        """Replace the belief. The past no longer leads here, so it is forgotten."""
        layout = self.setup.layout(belief)
        self.snapshot = layout.carried_over(self.layout, self.snapshot, belief)
        if layout.flat != self.layout.flat:
            self.own_stepper = None
        self.layout = layout
        self.history = History([])

    def start_clock(self) -> None:
        """Call the present time zero, unless it has a value."""
        if math.isnan(self.t):
            self.snapshot = self.snapshot.copy()
            self.t = self.layout.clock(self.snapshot).t = 0.0

    def _start_calendar(self, origin: Origin) -> None:
        if self.origin not in (None, origin):  # another thread has, since the caller read its time
            raise RuntimeError(IN_USE)
        self.origin = origin

    def has_begun(self) -> bool:
        """Whether it stands on a row. As for a record, t0 is none unless it is measured."""
        row, is_measured = row_of(self.snapshot)
        return row > 0 or is_measured or not (self.t == self.t0 or math.isnan(self.t))

    def next_row(self, counter: RowCounter, t: float) -> int:
        """The number of a whole row of data at this time."""
        return self._row(counter, t > self.t, ALL_SENSORS, Arrival.IN_TURN)[0]

    def _row(
        self, counter: RowCounter, has_moved: bool, sensor: int, arrival: Arrival
    ) -> tuple[int, bytes]:
        """The row that a measurement would go to, and the marks that it would find there."""
        row, is_measured = row_of(self.snapshot)
        if has_moved:
            # Dynamics that vary by row need an entry for every step, so for them t0 is row 0.
            if row or self.has_begun() or self.setup.facts.steps_vary_by_row:
                row += 1
            return row, counter.empty
        if not is_measured:
            return row, counter.empty
        if counter.is_taken(self.marks, sensor, arrival):
            return row + 1, counter.empty
        return row, self.marks

    def _count(
        self, counter: RowCounter, has_moved: bool, y: Array | None, sensor: int, arrival: Arrival
    ) -> tuple[int, bytes]:
        """An event's row, and that row's marks after it."""
        row, marks = self._row(counter, has_moved, sensor, arrival)
        if y is None or arrival is Arrival.NONE:
            return row, marks
        return row, counter.marked(marks, sensor, y)

    def _with(self, entry: PastEvent) -> History:
        """The history with this entry at its end."""
        horizon = self._horizon(entry.end, entry.slack) if self.max_delay else math.inf
        return self.history.plus(entry, self.lag, horizon)

    def _horizon(self, t: float, slack: float) -> float:
        """The earliest time that late data may have, with room for rounding."""
        return t - self.max_delay - slack - 4 * ulp(abs(t) + self.max_delay)

    def insert_late(self, late: Event, arrival: Arrival) -> Gaussian | Innovation:
        """Go back to just before a late event, and run everything since again."""
        if late.y is None:
            raise ValueError(f"time runs backwards: to = {late.t} is before the filter's {self.t}")
        if late.t < self._horizon(self.t, self.slack):
            raise ValueError(
                f"time runs backwards: t = {late.t} is before the filter's {self.t}, by more "
                f"than max_delay = {self.max_delay}"
            )
        self.history, undone = self.history.split(late.t, self.slack)
        if not undone or undone[0].start - late.t > undone[0].slack:
            raise ValueError(f"t = {late.t} is before the filter started, or its state was set")
        first = undone[0]
        present = self.t, self.slack, self.marks
        old_row, _ = row_of(undone[1].snapshot if len(undone) > 1 else self.snapshot)

        self.snapshot = first.snapshot
        self.t = first.start
        self.slack = first.slack
        self.marks = first.marks
        move = first.event
        u_before = None
        if not late.t - first.start <= first.slack:
            # It splits a move. That move's input holds up to it, and on unless it has its own.
            u_before = move.u_before
            move = move._replace(gap=NAN, u_before=None)
        if arrival is Arrival.IN_TURN:
            arrival = Arrival.LATE
        found = self.take(
            late.t, None, u_before, late.u, late.y, late.sensor, late.R, arrival, self.origin
        )

        undone[0] = first._replace(event=move, start=self.t, slack=self.slack, marks=self.marks)
        self._run_again(undone, new_rows=row_of(self.snapshot)[0] + 1 - old_row)
        self.t, self.slack, self.marks = present
        return found

    def _run_again(self, entries: list[PastEvent], new_rows: int) -> None:
        """Run past events from the present snapshot, after this many rows were put before them."""
        stepper = self.stepper()
        stepper.loaded = None
        stepper.buffer[:] = self.snapshot
        for entry in entries:
            event = entry.event
            if event.number is not None:
                event = event._replace(number=event.number + new_rows)
            if self.remembers:
                self.history = self._with(entry._replace(event=event, snapshot=self.snapshot))
            stepper.take(*event)
            self.snapshot = stepper.buffer.copy()

    def move_from_zero(self, gap: float, u: Array | None) -> Gaussian:
        self.start_clock()
        return self.take(None, gap, u, None, None, ALL_SENSORS, None, Arrival.NONE, self.origin)

    def move_to(self, t: float) -> Gaussian:
        return self.take(t, None, None, None, None, ALL_SENSORS, None, Arrival.NONE, self.origin)

    def take_row(self, rows: Rows, k: int) -> Innovation:
        t = float(rows.time[k])
        u = rows.u[k] if len(rows.u) else None
        y: Array = rows.y[k]
        return self.take(t, None, None, u, y, ALL_SENSORS, None, Arrival.IN_TURN, self.origin)

    def rows_to_remember(self, time: Array) -> int:
        """The first of these rows that the history will need, once they have all been taken."""
        if not self.remembers:
            return len(time)
        first = int(np.searchsorted(time, time[-1] - self.max_delay, side="right"))
        if self.lag:
            steps = np.flatnonzero(np.diff(time)) + 1
            first = min(first, steps[-self.lag] if len(steps) >= self.lag else 0)
        return first

    def remember(self, rows: Rows, first: int, snapshot: Array, is_counted: bool) -> None:
        """Move on to `snapshot`, the state before row `first`, and stream the rows from there.

        is_counted: whether the times were worked out from a step, which rounds them.
        """
        slack = 0.0
        if is_counted:
            slack = self.slack + 4 * ulp(max(abs(rows.time[0]), abs(rows.time[-1])))
        if first:
            t = float(rows.time[first - 1])
            if is_counted or t != self.t:
                self.slack = slack
            self.snapshot = snapshot
            self.t = t
            self.history = History([])
            if self.counter:
                self.marks = self.counter.marked(self.marks, ALL_SENSORS, rows.y[first - 1])
        for k in range(first, len(rows.time)):
            with checks.quietly():
                self.take_row(rows, k)
            self.slack = max(self.slack, slack)

    def forget_past(self) -> None:
        self.max_delay = 0.0
        self.lag = 0
        self.remembers = False
        self.history = History([])
