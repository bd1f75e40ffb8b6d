"""The space in which a state, or a map's outputs, lie: how its points are added and compared.

Most entries are plain numbers. An angle lies on a circle, so that 3.1 and −3.1 are close. Two kinds
of vector must therefore be told apart:

    a point     a state or a measurement; `normalise` brings it to its standard form
    an offset   the way from one point to another; `shorten` makes it the shortest such way

`Space` does this for NumPy arrays. The kernels below do it for a `Geometry`, which is its struct.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from statlin.backend import Indices, Matrix, Struct, Vector, kernel
from statlin.kernels.basics.linalg import dot
from statlin.support.checks import Array


class Geometry(Struct):
    """Which entries are not plain numbers."""

    angles: Indices


@kernel
def _on_circle(angle: float) -> float:
    """The same angle in [−π, π). One that is already there keeps every bit."""
    if -math.pi <= angle < math.pi:
        return angle
    angle = (angle + math.pi) % (2 * math.pi) - math.pi
    return -math.pi if angle >= math.pi else angle


@kernel
def is_plain(geometry: Geometry) -> bool:
    """Whether every entry is a plain number."""
    return len(geometry.angles) == 0


@kernel
def normalise(geometry: Geometry, point: Vector) -> None:
    """Bring a point to its standard form, with angles in [−π, π)."""
    angles = geometry.angles
    for k in range(len(angles)):
        point[angles[k]] = _on_circle(point[angles[k]])


@kernel
def shorten(geometry: Geometry, offset: Vector) -> None:
    """Turn a difference that was taken entry by entry into the shortest offset."""
    normalise(geometry, offset)


@kernel
def minus(geometry: Geometry, offset: Vector, point: Vector, origin: Vector) -> None:
    """offset = point − origin, over the length of `offset`."""
    for j in range(len(offset)):
        offset[j] = point[j] - origin[j]
    shorten(geometry, offset)


@kernel
def plus(geometry: Geometry, point: Vector, origin: Vector, offset: Vector) -> None:
    """point = origin + offset, over the length of `point`, which may be either of the two."""
    for j in range(len(point)):
        point[j] = origin[j] + offset[j]
    normalise(geometry, point)


@kernel
def normalise_entry(geometry: Geometry, j: int, value: float) -> float:
    """`normalise` for entry j alone."""
    for k in range(len(geometry.angles)):
        if geometry.angles[k] == j:
            return _on_circle(value)
    return value


@kernel
def shorten_entry(geometry: Geometry, j: int, value: float) -> float:
    """`shorten` for entry j alone."""
    return normalise_entry(geometry, j, value)


@kernel
def normalise_with(geometry: Geometry, point: Vector, follower: Vector) -> None:
    """Normalise a point, and turn another by the same whole turns, so that their gap is kept."""
    for k in range(len(geometry.angles)):
        j = geometry.angles[k]
        angle = _on_circle(point[j])
        follower[j] += angle - point[j]
        point[j] = angle


@kernel
def normalise_columns(geometry: Geometry, points: Matrix) -> None:
    """`normalise` each column."""
    for k in range(len(geometry.angles)):
        row = points[geometry.angles[k]]
        for i in range(len(row)):
            row[i] = _on_circle(row[i])


@kernel
def shorten_columns(geometry: Geometry, offsets: Matrix) -> None:
    """`shorten` each column."""
    normalise_columns(geometry, offsets)


@kernel
def mean(geometry: Geometry, centre: Vector, points: Matrix, weights: Vector) -> None:
    """centre = the weighted mean of the columns. An angle's is the direction of their resultant."""
    for j in range(len(points)):
        centre[j] = dot(weights, points[j])
    for k in range(len(geometry.angles)):
        row = points[geometry.angles[k]]
        sin = 0.0
        cos = 0.0
        for i in range(len(row)):
            sin += weights[i] * math.sin(row[i])
            cos += weights[i] * math.cos(row[i])
        centre[geometry.angles[k]] = math.atan2(sin, cos)


@kernel
def is_too_far(geometry: Geometry, point: Vector, origin: Vector) -> bool:
    """Whether a point that was stepped to from `origin` has a shorter way back."""
    for k in range(len(geometry.angles)):
        j = geometry.angles[k]
        if abs(point[j] - origin[j]) > math.pi:
            return True
    return False


@dataclass(frozen=True)
class Space:
    """The same for NumPy arrays, with the entries along the last axis. Results are new arrays."""

    angles: tuple[int, ...] = ()

    @classmethod
    def of(cls, geometry: Geometry) -> "Space":
        return cls(tuple(geometry.angles.tolist()))

    def struct(self) -> Geometry:
        return with_angles(self.angles)

    @property
    def is_plain(self) -> bool:
        return not self.angles

    def normalised(self, points: Array) -> Array:
        result = np.array(points, dtype=np.float64)
        self.normalise(result)
        return result

    def normalise(self, points: Array) -> None:
        """In place."""
        if self.is_plain:
            return
        angles = points[..., self.angles]
        is_outside = (angles < -np.pi) | (angles >= np.pi)
        turned = np.where(is_outside, (angles + np.pi) % (2 * np.pi) - np.pi, angles)
        points[..., self.angles] = np.where(turned >= np.pi, -np.pi, turned)

    def minus(self, points: Array, origins: Array) -> Array:
        offsets = np.subtract(points, origins, dtype=np.float64)
        self.normalise(offsets)
        return offsets

    def plus(self, origins: Array, offsets: Array) -> Array:
        points = np.add(origins, offsets, dtype=np.float64)
        self.normalise(points)
        return points

    def mean(self, points: Array, weights: Array) -> Array:
        """The weighted mean of the rows; see the kernel."""
        centre: Array = weights @ points
        angles = points[:, self.angles]
        centre[..., self.angles] = np.arctan2(weights @ np.sin(angles), weights @ np.cos(angles))
        return centre

    def near(self, points: Array, origin: Array) -> Array:
        """The same points, written so close to `origin` that plain arithmetic on them is right."""
        result = np.array(points, dtype=np.float64)
        if not self.is_plain:
            result[..., self.angles] = (origin + self.minus(points, origin))[..., self.angles]
        return result


def with_angles(angles: Iterable[int] = ()) -> Geometry:
    """The struct of a space whose entries at these indices are angles."""
    return Geometry(angles=np.array(list(angles), dtype=np.int64))
