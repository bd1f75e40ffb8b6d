"""The rows that a learning stream keeps, and when it is due to fit them again.

Rows are kept in short blocks, each with the belief at its start, so that any block can begin a
record. Nothing here is ever written into: a copy or a failed call costs nothing.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from statlin import gaussian
from statlin.engine.rows import Rows
from statlin.engine.system import System
from statlin.estimators.dual.tempering import TrainingRecord
from statlin.estimators.learning.problem import measured_rows
from statlin.gaussian import Contents, Gaussian
from statlin.support.checks import Array

BLOCK = 16  # rows
UNMEASURED = 8  # rows with no measurement that count as one; a fast input has many between two
FIRST_FIT = 32  # rows. The later fits come each time that they have doubled.
FIRST_FIT_AFTER_CHANGE = 256  # until then, the reopened weights know more than a fit would
OPENING = 4096  # the first rows, which are all kept
MOST_NOVEL = 4096  # later rows that are kept because they reached new ground
RECENT = 32  # the latest blocks, which are kept so that a fit ends at the present
GROWTH = 1 / 8  # of the rows, before another fit is worth its time
MANY_STRAYS = 128  # rows outside the region, which are worth one at once
FEW_WEIGHTS = 128  # a fit of more takes longer, so those two are multiplied in proportion


class Row(NamedTuple):
    t: float  # NaN if the clock had not started
    number: int
    u: Array  # held from this row on
    y: Array
    is_stray: bool = False  # whether a function's arguments were outside its region

    @property
    def is_empty(self) -> bool:
        return bool(np.isnan(self.y).all())

    def has_room_for(self, u: Array, y: Array, system: System) -> bool:
        """Whether another event at this row's time is just the rest of the row."""
        if self.is_empty:
            return True
        reads_inputs = any(sensor.needs or sensor.may_need for sensor in system.sensors)
        if reads_inputs and not np.array_equal(u, self.u, equal_nan=True):
            return False
        if np.isnan(y).all():
            return True
        sensors = np.repeat(np.arange(len(system.sensors)), [each.size for each in system.sensors])
        is_later = sensors[~np.isnan(y)].min() > sensors[~np.isnan(self.y)].max()
        return bool(is_later) and not system.varies_by_row


class Start(NamedTuple):
    """Where the filter stood before a block."""

    mean: Array  # of the plain states
    cov: Array
    row: Row  # the time and the held input, with no measurement
    follows: bool  # whether the block before it leads straight here

    @property
    def belief(self) -> Gaussian:
        is_flat = np.isinf(np.diagonal(self.cov))
        flat = np.eye(len(self.mean))[is_flat] if is_flat.any() else None
        cov = np.nan_to_num(self.cov, posinf=0.0)
        return gaussian.assemble(Contents(self.mean, cov=cov, flat=flat))


class Block(NamedTuple):
    start: Start
    rows: Rows
    is_lasting: bool  # whether it stays once it is no longer recent


def as_rows(rows: Sequence[Row]) -> Rows:
    return Rows(
        time=np.array([row.t for row in rows], dtype=np.float64),
        numbers=np.array([row.number for row in rows], dtype=np.int64),
        u=np.array([row.u for row in rows]),
        y=np.array([row.y for row in rows]),
    )


def joined(each: Sequence[Rows]) -> Rows:
    return Rows._make(map(np.concatenate, zip(*each, strict=True)))


class Tally(NamedTuple):
    """Counts of rows, from the stream's start or the plant's last change."""

    seen: int = 0
    next_fit: int = FIRST_FIT
    fitted: int = 0  # how many had been seen at the last fit, whether or not it worked
    measured: int = 0  # since then
    strays: int = 0  # likewise, and only those that were kept
    novel: int = 0  # kept beyond the opening

    @property
    def is_full(self) -> bool:
        return self.novel >= MOST_NOVEL

    def is_due(self, weights: int) -> bool:
        if not self.measured:
            return False
        unfitted = self.seen - self.fitted
        if self.next_fit <= min(self.seen, OPENING) and unfitted >= GROWTH * self.fitted:
            return True
        if not (self.fitted and self.strays):
            return False
        patience = max(weights / FEW_WEIGHTS, 1.0)
        wait = min(patience * GROWTH, 1.0) * min(self.fitted, patience * OPENING)
        return unfitted >= wait or self.strays >= patience * MANY_STRAYS

    def after_fit(self) -> Self:
        next_fit = self.next_fit
        while next_fit <= min(self.seen, OPENING):
            next_fit *= 2
        return self._replace(next_fit=next_fit, fitted=self.seen, measured=0, strays=0)


class Journal(NamedTuple):
    start: Start  # of the block that is being written
    rows: tuple[Row, ...] = ()  # of that block
    blocks: tuple[Block, ...] = ()
    tally: Tally = Tally()
    first_time: float = math.nan  # at which the clock started
    changed_at: float = -math.inf  # the last change in the plant that it has dealt with

    def starts_row(self, has_moved: bool, u: Array, y: Array, system: System) -> bool:
        return has_moved or not self.rows or not self.rows[-1].has_room_for(u, y, system)

    def plus(self, row: Row, is_new: bool, since: float) -> Self:
        """With an event that began at the time `since`, as a new row or the rest of the last."""
        rows = self.rows
        if not is_new:
            last = rows[-1]
            y = np.where(np.isnan(row.y), last.y, row.y)
            row = row._replace(y=y, is_stray=row.is_stray or last.is_stray)
            rows = rows[:-1]
        first_time = self.first_time
        if math.isnan(first_time):
            first_time = row.t if math.isnan(since) else since
        return self._replace(rows=(*rows, row), first_time=first_time)

    def holding(self, u: Array, system: System) -> Self:
        """With another input from the present on."""
        if not self.rows:
            return self._replace(start=self.start._replace(row=self.start.row._replace(u=u)))
        last = self.rows[-1]
        row = Row(last.t, last.number, u, self.start.row.y)
        return self.plus(row, not last.has_room_for(u, row.y, system), last.t)

    def turned(self, start: Start) -> Self:
        """With the present block closed, and a new one begun."""
        if not self.rows:
            return self._replace(start=start)
        rows = as_rows(self.rows)
        tally = self.tally
        measured = measured_rows(rows.y)
        strays = sum(row.is_stray for row in self.rows) if measured else 0
        blocks = [*self.blocks, Block(self.start, rows, is_lasting=tally.seen < OPENING)]
        novel = tally.novel
        if tally.is_full:
            strays = 0
        if strays:
            # The block before comes too, since a fit passes over a record's first rows.
            for k, block in list(enumerate(blocks))[-2:]:
                if not block.is_lasting:
                    blocks[k] = block._replace(is_lasting=True)
                    novel += len(block.rows.time)
        if len(blocks) > RECENT and not blocks[-RECENT - 1].is_lasting:
            del blocks[-RECENT - 1]
            after = blocks[-RECENT]
            blocks[-RECENT] = after._replace(start=after.start._replace(follows=False))
        tally = tally._replace(
            seen=tally.seen + measured + math.ceil((len(self.rows) - measured) / UNMEASURED),
            measured=tally.measured + measured,
            strays=tally.strays + strays,
            novel=novel,
        )
        return self._replace(start=start, rows=(), blocks=tuple(blocks), tally=tally)

    def forgotten(self, next_fit: int) -> Self:
        """Without its closed blocks, and counting afresh."""
        return self._replace(blocks=(), tally=Tally(next_fit=next_fit))

    def records(self) -> list[TrainingRecord]:
        """The closed blocks, with those that follow each other joined."""
        stretches: list[list[Block]] = []
        for block in self.blocks:
            if not (stretches and block.start.follows):
                stretches.append([])
            stretches[-1].append(block)
        return [self._record(stretch) for stretch in stretches]

    def _record(self, stretch: list[Block]) -> TrainingRecord:
        start = stretch[0].start
        rows = joined([as_rows([start.row]), *(block.rows for block in stretch)])
        first_time = 0.0 if math.isnan(self.first_time) else self.first_time
        rows = rows._replace(time=np.nan_to_num(rows.time, nan=first_time))
        if rows.time[0] == rows.time[1]:  # then no step needs the start's input
            rows = Rows._make(part[1:] for part in rows)
        if not rows.u.size:
            rows = rows._replace(u=np.zeros((0, 0)))
        return TrainingRecord(rows, start.belief)
