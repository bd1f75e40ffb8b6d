"""Notices when rows that come in order have made a network forget the earlier ones.

Each sample's information is about the weights as they were linearized then. When the inputs sweep
through their range, the units move on to serve the newest rows and the old linearizations go
stale, but the covariance does not know. The cure is to learn some kept rows again, shuffled.
"""

import copy
from typing import NamedTuple, Self

import numpy as np

from statlin.backend import Indices
from statlin.support.checks import Array

MOST_ROWS = 2000
MOST_NUMBERS = 1_000_000
FIRST_REVIEW = 32
FEWEST_NEW = 8  # rows between reviews
WORSE = 1.2  # the growth in the kept rows' mean error that counts as forgetting


def is_ordered(rows: Array) -> bool:
    """Whether some column follows its own last value more closely than chance allows."""
    centred = np.array(rows.T, order="C")  # NumPy sums along a row many times faster
    centred -= centred.mean(axis=1, keepdims=True)
    centred /= np.abs(centred).max(axis=1, keepdims=True) + 1e-300
    following = np.einsum("ij,ij->i", centred[:, 1:], centred[:, :-1])
    least = max(0.6, 5 / np.sqrt(len(rows)))
    return bool(np.any(following > least * np.einsum("ij,ij->i", centred, centred)))


class Mark(NamedTuple):
    """What `Memory.go_back` needs to undo one `add`, and any review after it."""

    seen: int
    reviewed: int
    recent: Array
    table: Array
    slot: int
    row: Array  # that the slot held


class Memory:
    """An even sample of the rows seen, each with the errors that were made on it when learned."""

    def __init__(self, width: int, errors: int) -> None:
        self.width = width
        self.room = max(min(MOST_ROWS, MOST_NUMBERS // width), FIRST_REVIEW)
        self.table = np.zeros((1, width + errors))  # it doubles as it fills
        self.seen = 0
        self.reviewed = 0  # `seen` at the last review
        self.recent = np.zeros(width)  # the sum of the rows since then
        self.is_scored = True  # whether the errors have been filled in

    @property
    def rows(self) -> Array:
        return self.table[: min(self.seen, self.room), : self.width]

    @property
    def errors(self) -> Array:
        return self.table[: min(self.seen, self.room), self.width :]

    def add(self, row: Array, errors: Array | float) -> None:
        slot = self._slot()
        if len(self.table) <= slot < self.room:
            self.table = np.resize(self.table, (min(2 * slot, self.room), self.table.shape[1]))
        if slot < self.room:
            self.table[slot, : self.width] = row
            self.table[slot, self.width :] = errors
        self.recent = self.recent + row
        self.seen += 1

    def copy(self) -> "Memory":
        other = copy.copy(self)
        other.table = np.array(self.table)
        return other

    def choose(self, count: int) -> Indices:
        """Which of a whole training set's rows to `fill` with."""
        if count <= self.room:
            return np.arange(count)
        return np.sort(np.random.default_rng(0).permutation(count)[: self.room])

    def fill(self, rows: Array, errors: Array, seen: int) -> None:
        if len(rows):
            self.table = np.hstack([rows, errors])
        self.seen = self.reviewed = seen

    def fill_unscored(self, rows: Array, seen: int) -> None:
        """The errors are to follow, through `set_errors`."""
        self.fill(rows, np.zeros((len(rows), self.errors.shape[1])), seen)
        self.is_scored = False

    def review(self) -> bool:
        """Whether a review is due, and finds the latest rows unlike the kept ones."""
        count = self.seen - self.reviewed
        due = max(FEWEST_NEW, min(self.seen, 2 * self.room) / 20)
        if count < due or self.seen < FIRST_REVIEW:
            return False
        rows = self.rows
        mean = rows.mean(axis=0)
        shift = np.abs(self.recent / count - mean)
        self.reviewed = self.seen
        self.recent = np.zeros(self.width)
        allowed = max(0.5, 4 / np.sqrt(count))  # standard deviations
        # A quick lower bound on the variances clears most columns of wide rows.
        with np.errstate(over="ignore", invalid="ignore"):
            squares = np.einsum("ij,ij->j", rows, rows) / len(rows)
            is_clear = (shift / allowed) ** 2 <= (1 - 1e-9) * squares - mean**2
        if is_clear.all():
            return False
        suspects = rows[:, ~is_clear]
        rounding = 1e-9 * np.abs(suspects).max(axis=0)
        return bool(np.any(shift[~is_clear] > allowed * suspects.std(axis=0) + rounding))

    def is_forgotten(self, errors: Array) -> bool:
        """Given the errors that are made on the kept rows at present."""
        return bool(np.any(errors.mean(axis=0) > WORSE * self.errors.mean(axis=0)))

    def set_errors(self, errors: Array) -> None:
        self.table = np.hstack([self.rows, errors])
        self.is_scored = True

    def mark(self) -> Mark:
        slot = min(self._slot(), len(self.table) - 1)
        row = self.table[slot].copy()
        return Mark(self.seen, self.reviewed, self.recent, self.table, slot, row)

    def go_back(self, mark: Mark) -> None:
        self.seen = mark.seen
        self.reviewed = mark.reviewed
        self.recent = mark.recent
        self.table = mark.table
        self.table[mark.slot] = mark.row

    def saved_fields(self) -> dict[str, object]:
        return {
            "rows": self.rows,
            "errors": self.errors,
            "seen": self.seen,
            "reviewed": self.reviewed,
            "recent": self.recent,
        }

    @classmethod
    def from_saved(
        cls, *, rows: Array, errors: Array, seen: int, reviewed: int, recent: Array
    ) -> Self:
        memory = cls(rows.shape[1], errors.shape[1])
        memory.fill(rows, errors, seen)
        memory.reviewed = reviewed
        memory.recent[:] = recent
        return memory

    def _slot(self) -> int:
        """Reservoir sampling. Multiples of the golden ratio stand in for random numbers."""
        if self.seen < self.room:
            return self.seen
        return int((self.seen * 0.6180339887498949) % 1 * (self.seen + 1))
