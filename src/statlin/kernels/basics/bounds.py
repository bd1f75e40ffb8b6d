"""Bounds on some entries of a vector, and the two ways to bring a point within them.

    clip       moves only the entries that are outside, as a machine does that meets its stop
    project    finds the likeliest point inside under a covariance, so correlated entries move too

`Bounds` does this for NumPy arrays. The kernels do it for a `Box`, which is its struct.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from statlin.backend import Address, Indices, Matrix, Struct, Vector, call, kernel, stage
from statlin.kernels.basics import linalg
from statlin.kernels.basics.geometry import Geometry, Space, plus
from statlin.kernels.basics.linalg import Covariance, add, assign, fill, solve_lower, solve_upper
from statlin.kernels.basics.status import OK
from statlin.support.checks import Array

Ends = tuple[float, float]  # low and high

BOLD_ROUNDS = 8  # that change every wrong guess at once, which is quick but may cycle


class Box(Struct):
    """low[i] ≤ x[entries[i]] ≤ high[i]. An open end is infinite."""

    entries: Indices
    low: Vector
    high: Vector


@kernel
def clip(box: Box, x: Vector) -> None:
    """NaN stays NaN."""
    for i in range(len(box.entries)):
        j = box.entries[i]
        if x[j] < box.low[i]:
            x[j] = box.low[i]
        elif x[j] > box.high[i]:
            x[j] = box.high[i]


@kernel
def is_outside(box: Box, x: Vector) -> bool:
    for i in range(len(box.entries)):
        j = box.entries[i]
        if x[j] < box.low[i] or x[j] > box.high[i]:
            return True
    return False


@kernel
def touches(box: Box, x: Vector) -> bool:
    """Whether some entry is on a bound, or beyond it."""
    for i in range(len(box.entries)):
        j = box.entries[i]
        if x[j] <= box.low[i] or x[j] >= box.high[i]:
            return True
    return False


class Projection(Struct):
    """The x in the box that minimises (x − point)ᵀ P⁻¹ (x − point). It is point + rowsᵀ pulls."""

    solve: Address
    box: Box
    point: Vector
    rows: Matrix  # of P, one for each bounded entry
    sides: Vector  # −1 for an entry that is held at its low end, 1 at its high end, or else 0
    pulls: Vector
    held: Covariance  # of the entries that are held
    move: Vector  # x − point


@kernel
def _end(p: Projection, i: int) -> float:
    return float(p.box.low[i] if p.sides[i] < 0.0 else p.box.high[i])


@kernel
def _guess_again(p: Projection, is_bold: bool) -> bool:
    """Hold what has got outside, and let go of what is pulled outward. False if all is right."""
    box = p.box
    has_changed = False
    for i in range(len(p.sides)):
        j = box.entries[i]
        reached = p.point[j] + p.move[j]
        side = p.sides[i]
        if side != 0.0:
            side = 0.0 if side * p.pulls[i] > 0.0 else side
        elif reached < box.low[i]:
            side = -1.0
        elif reached > box.high[i]:
            side = 1.0
        has_changed |= side != p.sides[i]
        p.sides[i] = side
        if has_changed and not is_bold:
            break
    return has_changed


@kernel
def _hold(p: Projection) -> None:
    """Find the move that puts each held entry on its bound."""
    entries = p.box.entries
    for i in range(len(entries)):
        p.pulls[i] = _end(p, i) - p.point[entries[i]] if p.sides[i] != 0.0 else 0.0
        for k in range(len(entries)):
            is_held = p.sides[i] != 0.0 and p.sides[k] != 0.0
            p.held.cov[i, k] = p.rows[i, entries[k]] if is_held else 0.0
    call(p.held.factorise, p.held)  # semidefinite by construction
    solve_lower(p.held.root, p.pulls)
    solve_upper(p.held.root, p.pulls)
    fill(p.move, 0.0)
    for i in range(len(entries)):
        if p.pulls[i] != 0.0:
            add(p.move, p.pulls[i], p.rows[i])


@stage
def solve(p: Projection) -> int:
    """Guess which bounds hold, and mend the guess: at first all over, then its first error only."""
    fill(p.sides, 0.0)
    fill(p.pulls, 0.0)
    fill(p.move, 0.0)
    for attempt in range(BOLD_ROUNDS + 10 * len(p.sides)):
        if not _guess_again(p, attempt < BOLD_ROUNDS):
            break
        _hold(p)
    return OK


@kernel
def project(p: Projection, geometry: Geometry) -> None:
    """Move the point, once `rows` are filled in. What has no variance can only be clipped."""
    call(p.solve, p)
    plus(geometry, p.move, p.point, p.move)
    assign(p.point, 1.0, p.move)
    for i in range(len(p.sides)):
        if p.pulls[i] != 0.0 and p.sides[i] != 0.0:
            p.point[p.box.entries[i]] = _end(p, i)
    clip(p.box, p.point)


@dataclass(frozen=True)
class Bounds:
    """The same for NumPy arrays, with the entries along the last axis. It is false if empty."""

    entries: tuple[int, ...] = ()
    low: tuple[float, ...] = ()
    high: tuple[float, ...] = ()

    @classmethod
    def among(cls, names: Sequence[str], ends: Mapping[str, Ends]) -> Self:
        """Of a vector whose leading entries have these names."""
        found = [(k, *ends[name]) for k, name in enumerate(names) if name in ends]
        return cls(*zip(*found, strict=True))

    def __len__(self) -> int:
        return len(self.entries)

    def by_name(self, names: Sequence[str]) -> dict[str, Ends]:
        """The inverse of `among`."""
        found = zip(self.entries, self.low, self.high, strict=True)
        return {names[entry]: (low, high) for entry, low, high in found}

    def before(self, stop: int) -> Self:
        """Those on the entries before this one."""
        count = sum(entry < stop for entry in self.entries)
        return type(self)(self.entries[:count], self.low[:count], self.high[:count])

    def struct(self) -> Box:
        return Box(
            entries=np.array(self.entries, dtype=np.int64),
            low=np.array(self.low, dtype=np.float64),
            high=np.array(self.high, dtype=np.float64),
        )

    def projection(self, point: Array) -> Projection:
        """The struct for projecting this array, which it shares."""
        count = len(self)
        return Projection(
            solve=solve.address,
            box=self.struct(),
            point=point,
            rows=np.zeros((count, len(point))),
            sides=np.zeros(count),
            pulls=np.zeros(count),
            held=linalg.covariance(np.zeros((count, count))),
            move=np.zeros(len(point)),
        )

    def are_broken(self, points: Array) -> NDArray[np.bool_]:
        """For each point, whether it is outside."""
        own = points[..., list(self.entries)]
        return np.asarray(((own < self.low) | (own > self.high)).any(axis=-1))

    def clipped(self, points: Array) -> Array:
        result = np.array(points, dtype=np.float64)
        entries = list(self.entries)
        result[..., entries] = np.clip(result[..., entries], self.low, self.high)
        return result

    def pull_back(self, point: Array, slopes: Array, covs: Array) -> Array:
        """The likeliest move of some coordinates that brings a point inside.

        slopes, covs: each bounded entry's slope in the coordinates, and covariance with them.
        """
        p = self.projection(np.array(point, dtype=np.float64))
        p.rows[:, list(self.entries)] = covs @ slopes.T
        solve(p)
        return np.asarray(p.pulls @ covs)

    def project(self, means: Array, covs: Array, space: Space) -> None:
        """Project each of a stack of means, in place, under its own covariance."""
        if not self:
            return
        p = self.projection(np.zeros(means.shape[1]))
        for k in np.flatnonzero(self.are_broken(means)):
            p.point[:] = means[k]
            rows = covs[k][list(self.entries)]
            p.rows[:] = np.where(rows == math.inf, 1.0, rows)  # such a row is otherwise zero
            solve(p)
            means[k] = self.clipped(space.plus(p.point, p.move))
