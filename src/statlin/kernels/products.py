"""Products with a matrix's rows. Taking four rows a pass shares the loads and the loop's ends."""

from statlin.backend import Matrix, Vector, kernel, wide
from statlin.kernels.linalg import dot


@wide
def _correlate_fours(out: Vector, A: Matrix, x: Vector) -> None:
    for k in range(0, len(out) - 3, 4):
        a, b, c, d = A[k], A[k + 1], A[k + 2], A[k + 3]
        p = q = r = s = 0.0
        for i in range(len(x)):
            p, q, r, s = p + a[i] * x[i], q + b[i] * x[i], r + c[i] * x[i], s + d[i] * x[i]
        out[k], out[k + 1], out[k + 2], out[k + 3] = p, q, r, s


@kernel
def correlate(out: Vector, A: Matrix, x: Vector) -> None:
    """out = A x, over the length of out."""
    _correlate_fours(out, A, x)
    for k in range(len(out) - len(out) % 4, len(out)):
        out[k] = dot(x, A[k])


@wide
def add_outer(A: Matrix, scale: float, column: Vector, x: Vector) -> None:
    """A += scale · column xᵀ. Every entry is rounded alike, so a symmetric A can stay so."""
    done = len(A) - len(A) % 4
    for k in range(0, done, 4):
        a, b, c, d = A[k], A[k + 1], A[k + 2], A[k + 3]
        p, q = scale * column[k], scale * column[k + 1]
        r, s = scale * column[k + 2], scale * column[k + 3]
        for i in range(len(a) if p != 0.0 or q != 0.0 or r != 0.0 or s != 0.0 else 0):
            z = x[i]
            a[i], b[i], c[i], d[i] = a[i] + p * z, b[i] + q * z, c[i] + r * z, d[i] + s * z
    for k in range(done, len(A)):
        a, p = A[k], scale * column[k]
        for i in range(len(a)):
            a[i] += p * x[i]
