"""A filter in mid-stream: its state, and as much of its past as late data and `lag` need."""

import copy
import math
from collections import deque
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from statlin import checks, gaussian
from statlin.checks import Array
from statlin.engine.rows import Rows
from statlin.estimators.core import Core
from statlin.estimators.innovation import Heads
from statlin.estimators.stepper import NAN, WARNINGS, Event, Stepper, event_of
from statlin.gaussian import Gaussian
from statlin.kernels.driver import Clock

_USUAL_GAP = Clock.layout["usual_gap"].offset


class Entry(NamedTuple):
    """An event, with the snapshot and the time before it, and the time after."""

    event: Event
    snapshot: Array
    start: float
    end: float


class Stream:
    """`snapshot` is the state. It is replaced, never written, so failures and copies are free."""

    def __init__(self, core: Core, t: float, max_delay: float, lag: int) -> None:
        self.core, self.max_delay, self.lag = core, max_delay, lag
        (self.layout, self.snapshot), self.t = core.start(t), t
        self.slack = 0.0  # the rounding that adding up steps has put into t
        self._period = core.model._system.period
        self.remembers = max_delay > 0 or lag > 0
        self.history: deque[Entry] = deque()
        self._loaded: Array | None = None  # the snapshot that the stepper's buffer equals
        self._plain: Stepper | None = None  # the stepper, if `step` and `measure` may then serve

    @cached_property
    def stepper(self) -> Stepper:
        return Stepper(self.core.build(self.layout.flat))

    def __copy__(self) -> "Stream":
        other = object.__new__(Stream)
        vars(other).update(self.__getstate__())
        return other

    def __getstate__(self) -> dict[str, Any]:
        state = {name: value for name, value in vars(self).items() if name != "stepper"}
        return state | {"history": deque(self.history), "_loaded": None, "_plain": None}

    def restart(self, belief: Gaussian) -> None:
        """Replace the belief. The past no longer leads here, so it is forgotten."""
        layout = self.core.layout(belief)
        self.snapshot = layout.carried_over(self.layout, self.snapshot, belief)
        if layout.flat != self.layout.flat:
            vars(self).pop("stepper", None)
        self.layout, self.history = layout, deque()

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
        """Run the fields of an `Event`, all or nothing."""
        stepper, before, start = self.stepper, self.snapshot, self.t
        if gap > 0.0:
            slack = self.slack + 2.0 * math.ulp(t)
        elif abs(t - start) <= self.slack:
            t, slack = start, self.slack
        elif t < start:
            return self._take_late(Event(t, gap, u_before, u, y, sensor, R, number))
        else:
            slack = 0.0
        if self._loaded is not before:
            stepper.buffer[:] = before
        self._loaded = None
        heads = stepper.take(t, gap, u_before, u, y, sensor, R, number)
        self.snapshot = self._loaded = stepper.buffer.copy()
        if t == t:
            self.t, self.slack = t, slack
        if self.remembers:
            event = t, gap, u_before, u, y, sensor, R, number
            kept = Event._make(map(copy.copy, event))  # the caller may reuse its arrays
            self.history.append(Entry(kept, before, start, self.t))
            self._forget()
        is_plain = not (self.remembers or math.isnan(self.t)) and stepper.is_plain()
        self._plain = stepper if is_plain else None
        return heads

    def step(self, gap: float | None) -> Gaussian | None:
        """A shortcut of `take` for a bare prediction, or None if it cannot serve."""
        stepper = self._plain
        if stepper is None or self._loaded is not self.snapshot:
            return None
        gap = gap or self._period or stepper.times[_USUAL_GAP] or 1.0
        t, cells, self._loaded = self.t + gap, stepper.cells, None
        cells[0], cells[1] = t, gap
        if (code := stepper.move()) or stepper.settled[WARNINGS]:
            stepper.finish(code, stepper.moving)
        self.snapshot = self._loaded = snapshot = stepper.buffer.copy()
        self.t, self.slack = t, self.slack + 2.0 * math.ulp(t)
        return gaussian.deferred(self.layout.parts, snapshot)

    def measure(self, y: Array) -> Heads | None:
        """The same for the only sensor's measurement, at the present time."""
        stepper = self._plain
        if stepper is None or self._loaded is not self.snapshot or not stepper.is_alone:
            return None
        cells, self._loaded, (report, head) = stepper.cells, None, stepper.reports[0][0]
        cells[0] = cells[1] = NAN
        stepper.y[...] = y
        if (code := stepper.measure()) or stepper.settled[WARNINGS]:
            stepper.finish(code, stepper.measuring)
        stepper.patience -= 1
        if not stepper.patience:
            stepper.specialise()
        self.snapshot = self._loaded = stepper.buffer.copy()
        return ((report, head.copy()),)

    def trial(self) -> "Stream":
        """A copy that borrows this one's stepper, for work that may be thrown away."""
        other = copy.copy(self)
        other.stepper, self._loaded = self.stepper, None
        return other

    def _take_late(self, event: Event) -> Heads:
        """Go back to just before it, and run everything since again."""
        if event.t < self.t - self.max_delay - self._leeway():
            raise ValueError(
                f"time runs backwards: t = {event.t} is before the filter's {self.t}, by more "
                f"than max_delay = {self.max_delay}"
            )
        past, undone = self.trial(), []
        while past.history and past.history[-1].end > event.t:
            undone.append(past.history.pop())
        if not undone or undone[-1].start > event.t:
            raise ValueError(f"t = {event.t} is before the filter started, or its state was set")
        first, *rest = reversed(undone)
        past.snapshot, past.t = first.snapshot, first.start
        heads = past.take(*event._replace(u_before=first.event.u_before))
        is_held = event.u is not None
        past.take(
            *first.event._replace(gap=NAN, u_before=None if is_held else first.event.u_before)
        )
        for entry in rest:
            past.take(*entry.event)
        self.snapshot, self.history = past.snapshot, past.history
        return heads

    def _leeway(self) -> float:
        return self.slack + 4 * math.ulp(abs(self.t) + self.max_delay)

    def _lag_start(self) -> int | None:
        """Where in the history the last `lag` steps begin, if there have been that many."""
        steps = 0
        for back, entry in enumerate(reversed(self.history), 1):
            steps += entry.end > entry.start
            if steps == self.lag:
                return len(self.history) - back
        return None

    def _forget(self) -> None:
        unneeded = (self._lag_start() or 0) if self.lag else len(self.history)
        for _ in range(unneeded):
            if self.max_delay and self.history[0].end > self.t - self.max_delay - self._leeway():
                break
            self.history.popleft()

    def lagged(self) -> Gaussian | None:
        """Run the last `lag` steps again, with a copy of the state at their start as passengers."""
        if not self.lag:
            return self.layout.belief(self.snapshot)
        if (first := self._lag_start()) is None:
            return None
        entries, n = list(self.history)[first:], self.layout.size
        start = entries[0].snapshot
        with self.core.lend(self.layout.flat, is_root=True, passengers=n) as engine:
            engine.buffer[:] = engine.layout.carried_over(
                self.layout, start, self.layout.belief(start)
            )
            state, stepper = engine.state, Stepper(engine)
            for part in (state.mean, state.spread, state.flat):
                part[..., n:] = part[..., :n]
            with checks.quietly():
                for entry in entries:
                    stepper.take(*entry.event)
            mean, sources, flat = (
                np.array(a[..., n:]) for a in (state.mean, state.spread, state.flat)
            )
        angles = list(engine.system.angles)
        mean[angles] = gaussian.wrap(mean[angles])
        whole = gaussian.Parts(mean, sources=sources, flat=flat, **self.layout.origin)
        return gaussian.marginal(gaussian.assemble(whole), slice(None))

    def rows_to_remember(self, time: Array) -> int:
        """The first of these rows that the history will need, once they have all been taken."""
        first = int(np.searchsorted(time, time[-1] - self.max_delay, side="right"))
        if self.lag:
            steps = np.flatnonzero(np.diff(time)) + 1
            first = min(first, steps[-self.lag] if len(steps) >= self.lag else 0)
        return first

    def remember(self, rows: Rows, first: int, snapshot: Array) -> None:
        """Move on to `snapshot`, the state before row `first`, and stream the rows from there."""
        past = self.trial() if first < len(rows.time) else self
        if first:
            past.snapshot, past.t, past.history = snapshot, float(rows.time[first - 1]), deque()
        with checks.quietly():
            for k in range(first, len(rows.time)):
                past.take(*event_of(rows, k))
        self.snapshot, self.t, self.history = past.snapshot, past.t, past.history

    def forget_past(self) -> None:
        self.max_delay, self.lag, self.remembers, self.history = 0.0, 0, False, deque()

    def started(self) -> "Stream":
        """A trial of this stream, with its clock at zero."""
        other = self.trial()
        other.snapshot, other.t = self.snapshot.copy(), 0.0
        other.layout.clock(other.snapshot).t = 0.0
        return other

    def usual_step(self) -> float:
        """The model's step, or else the one that this stream has kept to, or else 1."""
        return self._period or self.snapshot.item(_USUAL_GAP) or 1.0
