"""Maps with unknown parts: networks inside physics, and unknowns that are no longer learned."""

import math

from statlin.backend import (
    OPTIONAL,
    Address,
    Fixed,
    Indices,
    Matrix,
    Struct,
    Vector,
    call,
    kernel,
    stage,
)
from statlin.kernels.basics.linalg import Covariance, add, assign, clear, copy, dot, fill
from statlin.kernels.basics.status import OK, OUTSIDE_DATA
from statlin.kernels.maps import Map
from statlin.kernels.networks.approximator import Approximator

MANY_STRAYS = 10  # fewer may be only a vague prior, or a sigma point


class NetworkTerm(Struct):
    """Parameters of the physics given as nominal + scale·network(arguments)."""

    arguments: Map  # of the plain variables, and perhaps of the outputs of earlier terms
    network: Approximator
    first_weight: Fixed  # in x
    first_output: Fixed  # in the physics' variables
    first_column: Fixed  # of the slope, for this term's factor of Omega; zero if it has none
    is_held: Fixed  # then the network has its own covariance, spread and omega_scale
    keeps_omega: Fixed  # then omega_scale is its own too, whatever the rule
    omega_scale: float
    nominal: Vector
    scale: Vector
    omega: Covariance


class Composite(Map):
    """physics(x[plain], terms). The physics is differentiated in the terms, never in weights."""

    physics: Map
    plain: Indices
    terms: list[NetworkTerm]
    reach: Matrix  # the slope in the physics' variables, by way of later terms' arguments too
    cov: Matrix  # of the learned part of x, which leads; may be empty if given.spread is zero


class Held(Map):
    """inner([x; θ]) for a fixed belief about θ, whose covariance enters as Omega."""

    inner: Map
    P: Matrix = OPTIONAL  # empty if that uncertainty is to be ignored
    JP: Vector
    omega: Covariance


@kernel
def _spread_arguments(f: Composite, term: NetworkTerm, spread: float) -> None:
    """Cov(z, z) = A P Aᵀ and Cov(z, w) = A P[:, w], to first order in the arguments z."""
    A = term.arguments.slope
    P = f.cov
    net = term.network
    if len(net.input_cov) == 0:  # it takes no moments over its arguments
        return
    clear(net.input_cov)
    clear(net.cross_cov)
    if not spread > 0.0:
        return
    for j in range(len(f.plain)):
        if f.plain[j] >= len(P):  # an input, or an unknown that is frozen
            continue
        row = P[f.plain[j]]
        for i in range(len(A)):
            if A[i, j] == 0.0:
                continue
            if not term.is_held:
                add(net.cross_cov[i], spread * A[i, j], row[term.first_weight :])
            for k in range(len(f.plain)):
                if f.plain[k] < len(P):
                    for m in range(len(A)):
                        net.input_cov[i, m] += spread * A[i, j] * row[f.plain[k]] * A[m, k]


@kernel
def _forward(f: Composite, expanding: bool) -> int:
    """Fill in the physics' variables."""
    physics = f.physics
    spread = f.given.spread if expanding else 0.0
    for j in range(len(f.plain)):
        physics.x[j] = f.x[f.plain[j]]
        physics.std[j] = f.std[f.plain[j]]
    for k in range(len(f.terms)):
        term = f.terms[k]
        net = term.network
        arguments = term.arguments
        assign(arguments.x, 1.0, physics.x)
        status = call(arguments.expand if expanding else arguments.evaluate, arguments)
        if status:
            return status
        assign(net.inputs, 1.0, arguments.value)
        if not term.is_held:
            net.spread = spread
            if not term.keeps_omega:
                term.omega_scale = f.given.omega_scale
        if net.spread > 0.0 or spread > 0.0:
            _spread_arguments(f, term, spread)
            call(net.forward, net)
        else:
            call(net.at_mean, net)
        if net.strays >= MANY_STRAYS:
            f.given.warnings |= OUTSIDE_DATA
        for i in range(len(term.scale)):
            physics.x[term.first_output + i] = term.nominal[i] + term.scale[i] * net.value[i]
    return OK


@stage
def evaluate(f: Composite) -> int:
    status = _forward(f, False) or call(f.physics.evaluate, f.physics)
    assign(f.value, 1.0, f.physics.value)
    return status


@kernel
def _chain(f: Composite, term: NetworkTerm) -> None:
    """Add what reaches the outputs through one term: from its weights, arguments and Omega."""
    net = term.network
    A = term.arguments.slope
    times_counted = 1.0 + f.given.surplus if term.is_held else 1.0
    size = math.sqrt(term.omega_scale * times_counted)
    for i in range(len(f.value)):
        row = f.slope[i]
        for k in range(len(term.scale)):
            g = f.reach[i, term.first_output + k] * term.scale[k]
            if g == 0.0:
                continue
            add(row[term.first_weight : term.first_weight + len(net.w)], g, net.H[k])
            for m in range(len(A)):
                for j in range(len(f.plain)):
                    row[f.plain[j]] += g * net.J[k, m] * A[m, j]
                for j in range(len(f.plain), A.shape[1]):
                    f.reach[i, j] += g * net.J[k, m] * A[m, j]
            if term.first_column:
                for m in range(k + 1):
                    row[term.first_column + m] += g * size * term.omega.root[m, k]


@stage
def expand(f: Composite) -> int:
    physics = f.physics
    status = _forward(f, True) or call(physics.expand, physics)
    if status:
        return status
    assign(f.value, 1.0, physics.value)
    for i in range(len(f.value)):
        fill(f.slope[i], 0.0)
        for j in range(len(f.plain)):
            f.slope[i, f.plain[j]] = physics.slope[i, j]
    copy(f.reach, physics.slope)
    for k in range(len(f.terms) - 1, -1, -1):
        term = f.terms[k]
        call(term.network.backward, term.network)
        if term.first_column:
            _factorise_omega(term.omega)
        _chain(f, term)
    return OK


@kernel
def _factorise_omega(omega: Covariance) -> None:
    """Omega is semidefinite by construction, so what the factor cannot hold is rounding."""
    for i in range(len(omega.cov)):
        omega.cov[i, i] = max(omega.cov[i, i], 0.0)
    call(omega.factorise, omega)


@kernel
def _run_inner(f: Held, address: Address) -> int:
    assign(f.inner.x[: len(f.x)], 1.0, f.x)
    assign(f.inner.std[: len(f.x)], 1.0, f.std)
    status = call(address, f.inner)
    assign(f.value, 1.0, f.inner.value)
    return status


@stage
def evaluate_held(f: Held) -> int:
    return _run_inner(f, f.inner.evaluate)


@stage
def expand_held(f: Held) -> int:
    """slope = [the inner slope in x, its factor of Omega, a factor of Jθ P Jθᵀ]."""
    status = _run_inner(f, f.inner.expand)
    size = len(f.x)
    outputs = len(f.value)
    J = f.inner.slope[:, size : len(f.inner.x)]
    own = f.inner.slope[:, len(f.inner.x) :]
    last = size + own.shape[1]
    copy(f.slope[:, :size], f.inner.slope)
    copy(f.slope[:, size:last], own)
    if status or len(f.P) == 0:
        return status
    for i in range(outputs):
        for k in range(len(f.P)):
            f.JP[k] = dot(J[i], f.P[k])
        for j in range(i + 1):
            f.omega.cov[i, j] = f.omega.cov[j, i] = (1.0 + f.given.surplus) * dot(f.JP, J[j])
    _factorise_omega(f.omega)
    for i in range(outputs):
        for j in range(outputs):
            f.slope[i, last + j] = f.omega.root[j, i]
    return OK
