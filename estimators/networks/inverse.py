"""The inverse of a precision matrix, in steps that Ctrl-C can come between."""

import numpy as np
from scipy import linalg

from statlin.support.checks import Array

LARGEST_WHOLE = 1500  # rows, which LAPACK inverts in a fraction of a second
PANEL_WORK = 4e9  # multiplications


def invert(upper: Array) -> Array:
    """The inverse of the positive definite matrix with this upper triangle, which it uses up."""
    if len(upper) > LARGEST_WHOLE:
        return by_panels(upper.T, max(int(PANEL_WORK / len(upper) ** 2), 8))
    factor = linalg.cholesky(upper.T, lower=True, overwrite_a=True, check_finite=False)
    lower = linalg.lapack.dpotri(factor, lower=True, overwrite_c=True)[0]
    inverse: Array = lower + lower.T
    inverse[np.diag_indices_from(inverse)] /= 2
    return inverse


def by_panels(L: Array, width: int) -> Array:
    """A's lower triangle becomes its factor L, then L⁻¹, then the whole of A⁻¹ = L⁻ᵀ L⁻¹."""
    edges = [(a, min(a + width, len(L))) for a in range(0, len(L), width)]
    for a, b in edges:
        L[:a, a:b] = 0.0
        L[a:, a:b] -= L[a:, :a] @ L[a:b, :a].T
        L[a:b, a:b] = linalg.cholesky(L[a:b, a:b], lower=True, check_finite=False)
        L[b:, a:b] = linalg.solve_triangular(L[a:b, a:b], L[b:, a:b].T, lower=True).T
    for a, b in edges:
        L[a:b, a:b] = linalg.solve_triangular(L[a:b, a:b], np.eye(b - a), lower=True)
        L[a:b, :a] = -L[a:b, a:b] @ (L[a:b, :a] @ L[:a, :a])
    for a, b in edges:
        L[a:b, :b] = L[a:, a:b].T @ L[a:, :b]
        L[:a, a:b] = L[a:b, :a].T
    return L
