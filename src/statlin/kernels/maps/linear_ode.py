"""A linear differential equation, discretised exactly for any time step.

    x' = F x + Γ c       F = exp(A dt)       Γ = ∫ exp(A τ) dτ       Q = ∫ exp(A τ) Qc exp(A τ)ᵀ dτ

Taylor series give these for a short step, and doubling extends it. Van Loan's block exponential
would need exp(−A dt), which overflows when a stable system crosses a long gap.
"""

import math

from statlin.backend import Matrix, Vector, call, kernel, stage
from statlin.kernels.basics.linalg import Covariance, add, assign, copy, dot
from statlin.kernels.basics.products import multiply
from statlin.kernels.basics.status import NOT_FINITE, OK
from statlin.kernels.maps import Map, spend

PRODUCTS = 40  # about how many products of matrices a discretisation takes


class Flow(Map):
    """One step of dx/dt = rate(x) + noise. `expand` also writes the step's Q.

    Entries of `value` past the rate's own are constants that drift.
    """

    rate: Map
    Qc: Covariance
    drift: Vector
    Q: Covariance


class Exact(Flow):
    """Square matrices cover all of x. They are kept until A, Qc or dt changes."""

    dt: float
    A: Matrix
    density: Matrix
    E: Matrix  # F − I, so that a slow mode loses no digits beside a fast one
    Gamma: Matrix
    integral: Matrix
    term: Matrix
    noise_term: Matrix
    product: Matrix


@kernel
def _take(kept: Matrix, new: Matrix) -> bool:
    """Copy `new` into the corner of `kept`, and say whether that changed anything."""
    changed = False
    for i in range(len(new)):
        for j in range(new.shape[1]):
            changed |= kept[i, j] != new[i, j]
            kept[i, j] = new[i, j]
    return changed


@kernel
def _accumulate(total: Matrix, scale: float, term: Matrix) -> bool:
    """total += scale·term. Says whether any entry noticed."""
    noticed = False
    for i in range(len(total)):
        for j in range(len(total)):
            total[i, j] += scale * term[i, j]
            noticed |= abs(scale * term[i, j]) > 1e-17 * abs(total[i, j])
    return noticed


@kernel
def _series(f: Exact, h: float) -> None:
    size = len(f.A)
    term = f.term
    noise_term = f.noise_term
    product = f.product
    for i in range(size):
        for j in range(size):
            term[i, j] = 1.0 if i == j else 0.0
            f.E[i, j] = 0.0
            f.Gamma[i, j] = h if i == j else 0.0
            noise_term[i, j] = f.integral[i, j] = h * f.density[i, j]
    for k in range(1, 40 + 2 * size):
        multiply(product, f.A, term)
        for i in range(size):
            assign(term[i], h / k, product[i])
        multiply(product, f.A, noise_term)
        for i in range(size):
            for j in range(size):
                noise_term[i, j] = h / (k + 1) * (product[i, j] + product[j, i])
        noticed = _accumulate(f.E, 1.0, term) | _accumulate(f.Gamma, h / (k + 1), term)
        if not (_accumulate(f.integral, 1.0, noise_term) or noticed):
            break


@kernel
def _double(f: Exact) -> None:
    """Q ← Q + F Q Fᵀ,  Γ ← Γ + F Γ,  F ← F F."""
    E = f.E
    Q = f.integral
    product = f.product
    multiply(product, E, Q)
    for i in range(len(E)):
        add(product[i], 1.0, Q[i])
    for i in range(len(E)):
        for j in range(i + 1):
            Q[i, j] = Q[j, i] = Q[i, j] + product[i, j] + dot(product[i], E[j])
    for A in (f.Gamma, E):
        multiply(product, E, A)
        for i in range(len(E)):
            add(product[i], 2.0, A[i])
        copy(A, product)


@kernel
def _discretise(f: Exact) -> int:
    for i in range(len(f.rate.value), len(f.value)):
        f.density[i, i] = f.drift[i]
    norm = 0.0
    for i in range(len(f.A)):
        norm += dot(f.A[i], f.A[i])
    norm = math.sqrt(norm)
    h = f.dt
    doublings = 0
    if not math.isfinite(norm * h):
        return NOT_FINITE
    while norm * h > 0.5:
        h /= 2
        doublings += 1
    _series(f, h)
    for _ in range(doublings):
        _double(f)
    copy(f.slope, f.E)
    for i in range(len(f.slope)):
        f.slope[i, i] += 1.0
    copy(f.Q.cov, f.integral)
    return NOT_FINITE if call(f.Q.factorise, f.Q) else OK


@stage
def step_exactly(f: Exact) -> int:
    rate = f.rate
    status = call(rate.expand, rate)  # at x = 0, so that its value is c
    if status:
        return status
    if _take(f.A, rate.slope) | _take(f.density, f.Qc.cov) | (f.dt != f.given.dt):
        f.dt = f.given.dt
        if _discretise(f):
            f.dt = math.nan
            return NOT_FINITE
        status = spend(f.given, PRODUCTS * len(f.A) ** 3)
    for i in range(len(f.value)):
        f.value[i] = dot(f.x, f.slope[i]) + dot(rate.value, f.Gamma[i])
    return status
