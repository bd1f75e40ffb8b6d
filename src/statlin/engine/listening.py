"""The Python side of the pauses that kernels make for Ctrl-C."""

import time
from collections.abc import Callable
from functools import partial

from statlin import interrupts
from statlin.backend import Address
from statlin.kernels.basics import status
from statlin.kernels.maps import Given
from statlin.kernels.maps.callbacks import Callbacks

INTERVAL = 0.05  # seconds between pauses
FIRST_CREDIT = 10_000.0
MOST_CREDIT = 200_000_000.0
GROWTH = 8.0  # of the credit, at most, from one pause to the next


class Pace:
    """Spaces pauses by the clock, since kernels only guess at their work."""

    def __init__(self) -> None:
        self.credit = FIRST_CREDIT
        self.last = time.perf_counter()

    def next_credit(self) -> float:
        now = time.perf_counter()
        growth = INTERVAL / max(now - self.last, INTERVAL / GROWTH)
        self.credit = min(max(self.credit * growth, 1.0), MOST_CREDIT)
        self.last = now
        return self.credit


class Listening(Callbacks):
    """Callbacks, and pauses. With `relays`, kernels that call back can still run aside."""

    def __init__(self, relays: bool = False) -> None:
        super().__init__()
        self.relays = relays
        self.count = 0
        self._pauses = Callbacks()

    def stage(self, function: Callable[[], None]) -> Address:
        self.count += 1
        return super().stage(partial(interrupts.at_home, function) if self.relays else function)

    @property
    def can_run_aside(self) -> bool:
        return self.relays or not self.are_used

    def listen(self, given: Given) -> None:
        """Make the kernels that share `given` pause."""
        pace = Pace()

        def pause() -> None:
            interrupts.heed()
            given.credit = pace.next_credit()

        given.credit = pace.credit
        given.pause = self._pauses.stage(pause)

    def check_pause(self, code: int) -> None:
        """If the status says that a pause was interrupted, raise what interrupted it."""
        if code == status.INTERRUPTED:
            self._pauses.reraise(status.RAISED)

    def reraise(self, status: int) -> None:
        self.check_pause(status)
        super().reraise(status)
