"""A function with noise symbols in it: f(x, n), where each n is white and has a variance.

To first order the symbols add G diag(variances) Gᵀ to the stated noise, with G = ∂f/∂n. Samples
draw them instead, and sigma points pass through them by way of `kalman.widening`.
"""

import math

from statlin.backend import OPTIONAL, Fixed, Indices, Matrix, Vector, call, kernel, stage
from statlin.kernels.basics.linalg import Covariance, assign, dot
from statlin.kernels.basics.status import BAD_NOISE, NOT_FINITE, OK
from statlin.kernels.maps import Map
from statlin.kernels.samples.rng import Rng, normal


class Noisy(Map):
    """inner([x; n]) as a map of x, whose arrays are parts of `inner`'s. `expand` writes `whole`."""

    inner: Map
    n: Vector  # zero, unless they are drawn or sigma points move them
    G: Matrix
    variances: Map  # of x
    factors: Vector  # on each of those
    stds: Vector
    stated: Covariance  # Q, Qc or R, after any scaling
    scales: Vector = OPTIONAL  # a factor on each output's variance
    effects: Matrix  # on each output, of one deviation of each symbol; empty if all are drawn
    whole: Covariance  # stated + effects·effectsᵀ
    needs_root: Fixed  # a flow reads only the covariance
    is_widened: int  # then the rule finds `stds` and `whole`, and `expand` leaves them alone
    drawn: Indices = OPTIONAL  # the symbols that each call draws, which `whole` then leaves out
    rng: Rng = OPTIONAL


@kernel
def find_stds(f: Noisy) -> int:
    """At the map's x."""
    variances = f.variances
    assign(variances.x, 1.0, f.x)
    status = call(variances.evaluate, variances)
    if status:
        return status
    for j in range(len(f.stds)):
        if not 0.0 <= variances.value[j] < math.inf:
            return BAD_NOISE
        f.stds[j] = math.sqrt(f.factors[j] * variances.value[j])
    return OK


@kernel
def _draw(f: Noisy) -> None:
    for k in range(len(f.drawn)):
        j = f.drawn[k]
        f.n[j] = f.stds[j] * normal(f.rng)
        f.stds[j] = 0.0


@kernel
def add_effects(f: Noisy) -> int:
    """Scale `effects` as the stated noise was, and bring `whole` up to date."""
    effects = f.effects
    whole = f.whole
    for i in range(len(f.scales)):
        assign(effects[i], math.sqrt(f.scales[i]), effects[i])
    has_changed = False
    trace = 0.0
    for i in range(len(effects)):
        for j in range(i + 1):
            entry = f.stated.cov[i, j] + dot(effects[i], effects[j])
            has_changed |= entry != whole.cov[i, j]
            whole.cov[i, j] = whole.cov[j, i] = entry
        trace += whole.cov[i, i]
    if not f.needs_root:  # an integrator meets a NaN with a shorter step
        return OK
    if not math.isfinite(trace):
        whole.cov[0, 0] = math.nan  # so that the next call counts as a change
        return NOT_FINITE
    if has_changed:
        call(whole.factorise, whole)  # semidefinite by construction
    return OK


@stage
def evaluate(f: Noisy) -> int:
    if len(f.drawn):
        status = find_stds(f)
        if status:
            return status
        _draw(f)
    return call(f.inner.evaluate, f.inner)


@stage
def expand(f: Noisy) -> int:
    if f.is_widened:
        return call(f.inner.expand, f.inner)
    status = find_stds(f)
    if status:
        return status
    if len(f.drawn):
        _draw(f)
    status = call(f.inner.expand, f.inner)
    for i in range(len(f.effects)):
        for j in range(len(f.stds)):
            f.effects[i, j] = f.G[i, j] * f.stds[j] if f.stds[j] != 0.0 else 0.0
    return status or add_effects(f)
