"""Maps that give a function of rotations the slopes that filters need.

Every map's slope is in offsets at both ends, and a rotation's offset is a small turn δ in
R·exp(δ). A function as it is written knows nothing of that: it reads rotation vectors, and
writes quaternions. These maps stand on either side of it.
"""

from statlin.backend import Indices, call, kernel, stage
from statlin.kernels.basics import rotations
from statlin.kernels.basics.linalg import assign, copy
from statlin.kernels.maps import Map


class OfRotations(Map):
    """`inner`, whose slope is in the entries of rotation vectors. They share x, std and value."""

    inner: Map


class ToRotations(Map):
    """`inner`, which has four outputs, a quaternion, for each rotation. They share x and std."""

    inner: Map
    sources: Indices  # for each output: the inner one, which for a rotation is its x, y or z


@stage
def evaluate_of(f: OfRotations) -> int:
    return call(f.inner.evaluate, f.inner)


@stage
def expand_of(f: OfRotations) -> int:
    """dr = J⁻¹ δ."""
    status = call(f.inner.expand, f.inner)
    copy(f.slope, f.inner.slope)
    firsts = f.domain.rotations
    for k in range(len(firsts)):
        J = rotations.inverse_jacobian(rotations.triple(f.x, firsts[k]))
        rotations.apply_to_rows(rotations.transposed(J), f.slope, firsts[k])
    return status


@kernel
def _quaternion(f: ToRotations, j: int) -> rotations.Quaternion:
    """That of the rotation whose first output is j."""
    x, y, z = rotations.triple(f.inner.value, f.sources[j])
    return f.inner.value[f.sources[j] - 1], x, y, z


@kernel
def _take_values(f: ToRotations) -> None:
    for j in range(len(f.value)):
        f.value[j] = f.inner.value[f.sources[j]]
    firsts = f.geometry.rotations
    for k in range(len(firsts)):
        rotations.put(f.value, firsts[k], rotations.log(_quaternion(f, firsts[k])))


@stage
def evaluate_to(f: ToRotations) -> int:
    status = call(f.inner.evaluate, f.inner)
    _take_values(f)
    return status


@stage
def expand_to(f: ToRotations) -> int:
    """δ is twice the vector part of q⁻¹·dq."""
    status = call(f.inner.expand, f.inner)
    _take_values(f)
    slope = f.inner.slope
    for j in range(len(f.value)):
        assign(f.slope[j], 1.0, slope[f.sources[j]])
    firsts = f.geometry.rotations
    for k in range(len(firsts)):
        j = firsts[k]
        inverse = rotations.conjugate(_quaternion(f, j))
        for i in range(slope.shape[1]):
            x, y, z = rotations.column_triple(f.slope, j, i)
            _, x, y, z = rotations.product(inverse, (slope[f.sources[j] - 1, i], x, y, z))
            rotations.put_column(f.slope, j, i, (2 * x, 2 * y, 2 * z))
    return status
