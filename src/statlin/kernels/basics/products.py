"""Products with matrices. Taking four rows a pass shares the loads and the loop's ends."""

from statlin.backend import Matrix, Vector, four, kernel, wide
from statlin.kernels.basics.linalg import LONG, At, add, clear, dot, fill

NARROW = 8  # columns of a product whose sums are better kept in registers


@kernel
def _fours(length: int) -> range:
    return range(0, length & -4, 4)


@kernel
def _rest(length: int) -> range:
    return range(length & -4, length)


@kernel
def _gather_at(y: Vector, a: float, b: float, c: float, d: float, X: Matrix, at: At) -> None:
    y[at] += a * X[0][at] + b * X[1][at] + (c * X[2][at] + d * X[3][at])


@kernel
def accumulate(y: Vector, factors: Vector, X: Matrix) -> None:
    """y += factorsᵀ X, skipping runs of zero factors."""
    for k in _fours(len(factors)):
        a = factors[k]
        b = factors[k + 1]
        c = factors[k + 2]
        d = factors[k + 3]
        if a != 0.0 or b != 0.0 or c != 0.0 or d != 0.0:
            for i in _fours(len(y)):
                _gather_at(y, a, b, c, d, X[k:], four(i))
            for i in _rest(len(y)):
                _gather_at(y, a, b, c, d, X[k:], i)
    for k in _rest(len(factors)):
        if factors[k] != 0.0:
            add(y, factors[k], X[k])


@kernel
def _scatter_at(Y: Matrix, a: float, b: float, c: float, d: float, x: Vector, at: At) -> None:
    z = x[at]
    Y[0][at] += a * z
    Y[1][at] += b * z
    Y[2][at] += c * z
    Y[3][at] += d * z


@kernel
def add_outer(Y: Matrix, scale: float, column: Vector, x: Vector) -> None:
    """Y += scale · column xᵀ. It starts at the end, which a product has just left in the cache."""
    for k in _rest(len(Y)):
        add(Y[k], scale * column[k], x)
    for k in range((len(Y) & -4) - 4, -1, -4):
        a = scale * column[k]
        b = scale * column[k + 1]
        c = scale * column[k + 2]
        d = scale * column[k + 3]
        if a != 0.0 or b != 0.0 or c != 0.0 or d != 0.0:
            for i in _fours(Y.shape[1]):
                _scatter_at(Y[k:], a, b, c, d, x, four(i))
            for i in _rest(Y.shape[1]):
                _scatter_at(Y[k:], a, b, c, d, x, i)


@kernel
def _product_at(y: Vector, factors: Vector, X: Matrix, at: At) -> None:
    found = factors[0] * X[0][at]
    for k in range(1, len(factors)):
        found += factors[k] * X[k][at]
    y[at] = found


@kernel
def combine(y: Vector, factors: Vector, X: Matrix) -> None:
    """y = factorsᵀ X, for at least one factor."""
    if len(y) >= LONG:
        fill(y, 0.0)
        accumulate(y, factors, X)
        return
    for i in _fours(len(y)):
        _product_at(y, factors, X, four(i))
    for i in _rest(len(y)):
        _product_at(y, factors, X, i)


@kernel
def multiply(C: Matrix, A: Matrix, B: Matrix) -> None:
    """C = A B. If it is wide, each row of B is read once, and runs of zeros in A are skipped."""
    inner = A.shape[1]
    width = C.shape[1]
    if inner and width < NARROW:
        for i in range(len(C)):
            if width >= 4:
                _product_at(C[i], A[i], B, four(0))
            for j in _rest(width):
                _product_at(C[i], A[i], B, j)
        return
    clear(C)
    for k in range(0, inner, 4):
        for i in range(len(C)):
            accumulate(C[i], A[i][k : min(k + 4, inner)], B[k:])


@wide
def _correlate_fours(out: Vector, A: Matrix, x: Vector) -> None:
    for k in range(0, len(out) - 3, 4):
        a = A[k]
        b = A[k + 1]
        c = A[k + 2]
        d = A[k + 3]
        p = q = r = s = 0.0
        for i in range(len(x)):
            p += a[i] * x[i]
            q += b[i] * x[i]
            r += c[i] * x[i]
            s += d[i] * x[i]
        out[k] = p
        out[k + 1] = q
        out[k + 2] = r
        out[k + 3] = s


@kernel
def correlate(out: Vector, A: Matrix, x: Vector) -> None:
    """out = A x, over the length of out."""
    _correlate_fours(out, A, x)
    for k in _rest(len(out)):
        out[k] = dot(x, A[k])
