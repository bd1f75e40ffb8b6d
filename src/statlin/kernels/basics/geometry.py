"""The space in which a state, or a map's outputs, lie: how its points are added and compared.

Most entries are plain numbers. An angle lies on a circle, so that 3.1 and −3.1 are close. Two kinds
of vector must therefore be told apart:

    a point     a state or a measurement; `normalise` brings it to its standard form
    an offset   the way from one point to another; `shorten` makes it the shortest such way

A rotation takes three entries. Its point is a rotation vector r, and its offset is the small turn δ
in exp(r)·exp(δ), so the two cannot be added entry by entry. Code that has done so anyway mends the
sum with `bend`, and a difference with `straighten`. `plus` and `minus` do both steps.

`Space` does this for NumPy arrays. The kernels below do it for a `Geometry`, which is its struct.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from statlin.backend import Indices, Matrix, Struct, Vector, kernel
from statlin.kernels.basics import rotations
from statlin.kernels.basics.linalg import dot
from statlin.kernels.basics.rotations import column_triple, put, put_column, summed, triple
from statlin.support.checks import Array


class Geometry(Struct):
    """Which entries are not plain numbers."""

    angles: Indices
    rotations: Indices  # the first of each one's three entries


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
    return len(geometry.angles) == 0 and len(geometry.rotations) == 0


@kernel
def normalise(geometry: Geometry, point: Vector) -> None:
    """Bring a point to its standard form, with angles in [−π, π)."""
    angles = geometry.angles
    for k in range(len(angles)):
        point[angles[k]] = _on_circle(point[angles[k]])


@kernel
def shorten(geometry: Geometry, offset: Vector) -> None:
    """Make the angles in an offset the shortest way round."""
    normalise(geometry, offset)


@kernel
def _is_zero(v: rotations.Triple) -> bool:
    return v[0] == 0.0 and v[1] == 0.0 and v[2] == 0.0


@kernel
def straighten(geometry: Geometry, offset: Vector, origin: Vector) -> None:
    """Turn a difference from `origin` that was taken entry by entry into the shortest offset."""
    shorten(geometry, offset)
    for k in range(len(geometry.rotations)):
        j = geometry.rotations[k]
        start = triple(origin, j)
        if not _is_zero(triple(offset, j)):
            put(offset, j, rotations.between(start, summed(start, 1.0, triple(offset, j))))


@kernel
def bend(geometry: Geometry, point: Vector, origin: Vector) -> None:
    """Mend the rotations of a point that is `origin` plus an offset, entry by entry."""
    for k in range(len(geometry.rotations)):
        j = geometry.rotations[k]
        turn = summed(triple(point, j), -1.0, triple(origin, j))
        if not _is_zero(turn):
            put(point, j, rotations.composed(triple(origin, j), turn))


@kernel
def carry_rows(geometry: Geometry, offsets: Matrix, shift: Vector) -> None:
    """Write rows that are offsets at one point in the frames of that point plus `shift`."""
    for k in range(len(geometry.rotations)):
        j = geometry.rotations[k]
        rotations.apply_to_rows(rotations.undoing(triple(shift, j)), offsets, j)


@kernel
def carry_columns(geometry: Geometry, offsets: Matrix, shift: Vector) -> None:
    """The same for columns."""
    for k in range(len(geometry.rotations)):
        j = geometry.rotations[k]
        rotations.apply_to_columns(rotations.undoing(triple(shift, j)), offsets, j)


@kernel
def to_rate(geometry: Geometry, rate: Vector, point: Vector) -> None:
    """Turn an offset per unit time into the rate at which the point's entries change."""
    for k in range(len(geometry.rotations)):
        j = geometry.rotations[k]
        J = rotations.inverse_jacobian(triple(point, j))
        put(rate, j, rotations.times(J, triple(rate, j)))


@kernel
def rewind(geometry: Geometry, point: Vector) -> bool:
    """Shorten the rotation vectors that have grown past π, and say whether there were any."""
    has_changed = False
    for k in range(len(geometry.rotations)):
        j = geometry.rotations[k]
        if rotations.angle(triple(point, j)) > math.pi:
            put(point, j, rotations.log(rotations.exp(triple(point, j))))
            has_changed = True
    return has_changed


@kernel
def splits_a_rotation(geometry: Geometry, point: Vector) -> bool:
    """Whether some of a rotation's entries are NaN, but not all."""
    for k in range(len(geometry.rotations)):
        x, y, z = triple(point, geometry.rotations[k])
        if math.isnan(x) != math.isnan(y) or math.isnan(y) != math.isnan(z):
            return True
    return False


@kernel
def minus(geometry: Geometry, offset: Vector, point: Vector, origin: Vector) -> None:
    """offset = point − origin, over the length of `offset`."""
    for j in range(len(offset)):
        offset[j] = point[j] - origin[j]
    straighten(geometry, offset, origin)


@kernel
def plus(geometry: Geometry, point: Vector, origin: Vector, offset: Vector) -> None:
    """point = origin + offset, over the length of `point`, which may be the offset itself."""
    for j in range(len(point)):
        point[j] = origin[j] + offset[j]
    bend(geometry, point, origin)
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
def straighten_columns(geometry: Geometry, offsets: Matrix, origin: Vector) -> None:
    """`straighten` each column."""
    normalise_columns(geometry, offsets)
    for k in range(len(geometry.rotations)):
        j = geometry.rotations[k]
        start = triple(origin, j)
        for i in range(offsets.shape[1]):
            end = summed(start, 1.0, column_triple(offsets, j, i))
            put_column(offsets, j, i, rotations.between(start, end))


@kernel
def bend_columns(geometry: Geometry, points: Matrix, origin: Vector) -> None:
    """`bend` each column."""
    for k in range(len(geometry.rotations)):
        j = geometry.rotations[k]
        start = triple(origin, j)
        for i in range(points.shape[1]):
            turn = summed(column_triple(points, j, i), -1.0, start)
            put_column(points, j, i, rotations.composed(start, turn))


@kernel
def _mean_rotation(points: Matrix, j: int, weights: Vector) -> rotations.Triple:
    """That of the quaternions' sum, to which each is added with the sign that lies nearer."""
    w = x = y = z = 0.0
    for i in range(len(weights)):
        q = rotations.exp(column_triple(points, j, i))
        weight = math.copysign(weights[i], w * q[0] + x * q[1] + y * q[2] + z * q[3])
        w += weight * q[0]
        x += weight * q[1]
        y += weight * q[2]
        z += weight * q[3]
    return rotations.log((w, x, y, z))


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
    for k in range(len(geometry.rotations)):
        put(centre, geometry.rotations[k], _mean_rotation(points, geometry.rotations[k], weights))


@kernel
def is_too_far(geometry: Geometry, point: Vector, origin: Vector) -> bool:
    """Whether a point that was stepped to from `origin`, entry by entry, has a shorter way back."""
    for k in range(len(geometry.angles)):
        j = geometry.angles[k]
        if abs(point[j] - origin[j]) > math.pi:
            return True
    for k in range(len(geometry.rotations)):
        j = geometry.rotations[k]
        if rotations.angle(summed(triple(point, j), -1.0, triple(origin, j))) > math.pi:
            return True
    return False


@dataclass(frozen=True)
class Space:
    """The same for NumPy arrays, with the entries along the last axis. Results are new arrays."""

    angles: tuple[int, ...] = ()
    rotations: tuple[int, ...] = ()

    @classmethod
    def of(cls, geometry: Geometry) -> "Space":
        return cls(tuple(geometry.angles.tolist()), tuple(geometry.rotations.tolist()))

    def struct(self) -> Geometry:
        return Geometry(
            angles=np.array(self.angles, dtype=np.int64),
            rotations=np.array(self.rotations, dtype=np.int64),
        )

    @property
    def is_plain(self) -> bool:
        return not (self.angles or self.rotations)

    @property
    def _turns(self) -> list[slice]:
        return [slice(first, first + 3) for first in self.rotations]

    def normalised(self, points: Array) -> Array:
        result = np.array(points, dtype=np.float64)
        self.normalise(result)
        return result

    def normalise(self, points: Array) -> None:
        """In place."""
        for where in self._turns:
            vectors = points[..., where]
            is_long = np.linalg.norm(vectors, axis=-1) > np.pi
            vectors[is_long] = _composed(vectors[is_long], np.zeros(3))
        if not self.angles:
            return
        angles = points[..., self.angles]
        is_outside = (angles < -np.pi) | (angles >= np.pi)
        turned = np.where(is_outside, (angles + np.pi) % (2 * np.pi) - np.pi, angles)
        points[..., self.angles] = np.where(turned >= np.pi, -np.pi, turned)

    def minus(self, points: Array, origins: Array) -> Array:
        offsets = np.subtract(points, origins, dtype=np.float64)
        for where in self._turns:
            offsets[..., where] = _composed(-origins[..., where], points[..., where])
        self.normalise(offsets)
        return offsets

    def plus(self, origins: Array, offsets: Array) -> Array:
        points = np.add(origins, offsets, dtype=np.float64)
        for where in self._turns:
            points[..., where] = _composed(origins[..., where], offsets[..., where])
        self.normalise(points)
        return points

    def bent(self, points: Array, origin: Array) -> Array:
        """See the kernel `bend`. It undoes what `near` does to rotations."""
        result = np.array(points, dtype=np.float64)
        for where in self._turns:
            result[..., where] = _composed(origin[where], points[..., where] - origin[where])
        return result

    def carried(self, offsets: Array, shift: Array) -> Array:
        """See the kernel `carry_rows`."""
        result = np.array(offsets, dtype=np.float64)
        carry_rows(self.struct(), result, shift)
        return result

    def mean(self, points: Array, weights: Array) -> Array:
        """The weighted mean of the rows; see the kernel."""
        centre: Array = weights @ points
        angles = points[:, self.angles]
        centre[..., self.angles] = np.arctan2(weights @ np.sin(angles), weights @ np.cos(angles))
        for where in self._turns:
            centre[where] = _mean_rotation(points.T, where.start, weights)
        return centre

    def near(self, points: Array, origin: Array) -> Array:
        """The same points, written so close to `origin` that plain arithmetic on them is right."""
        result = np.array(points, dtype=np.float64)
        if not self.is_plain:
            curved = [*self.angles, *(first + k for first in self.rotations for k in range(3))]
            result[..., curved] = (origin + self.minus(points, origin))[..., curved]
        return result


def _composed(first: Array, second: Array) -> Array:
    """log(exp(first)·exp(second)) along the last axis, or NaN where either is not finite."""
    first, second = np.broadcast_arrays(first, second)
    result = np.full(first.shape, np.nan)
    is_known = np.isfinite(first + second).all(axis=-1)
    if is_known.any():
        from scipy.spatial.transform import Rotation

        product = Rotation.from_rotvec(first[is_known]) * Rotation.from_rotvec(second[is_known])
        result[is_known] = product.as_rotvec()
    return result


def with_angles(angles: Iterable[int] = ()) -> Geometry:
    """The struct of a space whose entries at these indices are angles."""
    return Space(tuple(angles)).struct()
