"""Rotations in three dimensions, on tuples, which stay in registers.

A rotation is stored as its rotation vector r: the axis, times the angle θ. exp(r) is the rotation
itself, and is worked on as a quaternion with w first.
"""

import math

from statlin.backend import Matrix, Vector, kernel

Triple = tuple[float, float, float]
Quaternion = tuple[float, float, float, float]
Operator = tuple[Triple, float, float]  # (r, a, b) is the matrix I + a [r]× + b [r]×²

# Added to θ², so that no formula needs a case for zero. Quotients that lose their digits at small
# angles are multiplied by θ² again, so what they lose is only rounding.
TINY = 1e-30


@kernel
def triple(values: Vector, j: int) -> Triple:
    return values[j], values[j + 1], values[j + 2]


@kernel
def put(values: Vector, j: int, v: Triple) -> None:
    values[j], values[j + 1], values[j + 2] = v


@kernel
def column_triple(A: Matrix, j: int, column: int) -> Triple:
    return A[j, column], A[j + 1, column], A[j + 2, column]


@kernel
def put_column(A: Matrix, j: int, column: int, v: Triple) -> None:
    A[j, column], A[j + 1, column], A[j + 2, column] = v


@kernel
def scaled(scale: float, v: Triple) -> Triple:
    return scale * v[0], scale * v[1], scale * v[2]


@kernel
def summed(u: Triple, scale: float, v: Triple) -> Triple:
    """u + scale·v."""
    return u[0] + scale * v[0], u[1] + scale * v[1], u[2] + scale * v[2]


@kernel
def cross(u: Triple, v: Triple) -> Triple:
    return u[1] * v[2] - u[2] * v[1], u[2] * v[0] - u[0] * v[2], u[0] * v[1] - u[1] * v[0]


@kernel
def angle(r: Triple) -> float:
    return math.sqrt(r[0] * r[0] + r[1] * r[1] + r[2] * r[2] + TINY)


@kernel
def exp(r: Triple) -> Quaternion:
    theta = angle(r)
    k = math.sin(theta / 2) / theta
    return math.cos(theta / 2), k * r[0], k * r[1], k * r[2]


@kernel
def log(q: Quaternion) -> Triple:
    """The rotation vector, no longer than π, of a quaternion of either sign and any length."""
    v = q[1], q[2], q[3]
    length = angle(v)
    return scaled(math.copysign(2 * math.atan2(length, abs(q[0])), q[0]) / length, v)


@kernel
def conjugate(q: Quaternion) -> Quaternion:
    return q[0], -q[1], -q[2], -q[3]


@kernel
def product(p: Quaternion, q: Quaternion) -> Quaternion:
    return (
        p[0] * q[0] - p[1] * q[1] - p[2] * q[2] - p[3] * q[3],
        p[0] * q[1] + p[1] * q[0] + p[2] * q[3] - p[3] * q[2],
        p[0] * q[2] + p[2] * q[0] + p[3] * q[1] - p[1] * q[3],
        p[0] * q[3] + p[3] * q[0] + p[1] * q[2] - p[2] * q[1],
    )


@kernel
def composed(r: Triple, turn: Triple) -> Triple:
    """log(exp(r)·exp(turn))."""
    return log(product(exp(r), exp(turn)))


@kernel
def between(origin: Triple, r: Triple) -> Triple:
    """The turn that `composed` would need, to get from `origin` to r."""
    return composed(scaled(-1.0, origin), r)


@kernel
def undoing(r: Triple) -> Operator:
    """The matrix of exp(−r)."""
    theta = angle(r)
    return r, -math.sin(theta) / theta, 2 * (math.sin(theta / 2) / theta) ** 2


@kernel
def jacobian(r: Triple) -> Operator:
    """J, for which exp(r + dr) = exp(r)·exp(J dr)."""
    theta = angle(r)
    return r, -2 * (math.sin(theta / 2) / theta) ** 2, (1 - math.sin(theta) / theta) / theta**2


@kernel
def inverse_jacobian(r: Triple) -> Operator:
    """J⁻¹, which exists for θ under 2π."""
    theta = angle(r)
    return r, 0.5, (1 - theta / 2 / math.tan(theta / 2)) / theta**2


@kernel
def transposed(M: Operator) -> Operator:
    return M[0], -M[1], M[2]


@kernel
def times(M: Operator, v: Triple) -> Triple:
    r, a, b = M
    once = cross(r, v)
    return summed(summed(v, a, once), b, cross(r, once))


@kernel
def apply_to_rows(M: Operator, A: Matrix, j: int) -> None:
    """Multiply by M the three entries from j on, in each row."""
    for i in range(len(A)):
        put(A[i], j, times(M, triple(A[i], j)))


@kernel
def apply_to_columns(M: Operator, A: Matrix, j: int) -> None:
    """The same in each column."""
    for i in range(A.shape[1]):
        put_column(A, j, i, times(M, column_triple(A, j, i)))
