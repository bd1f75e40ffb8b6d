"""What one sample says about a network's outputs a ~ N(mean, S + Omega).

Every likelihood is matched by a Gaussian site  exp(pullᵀ d − ½ dᵀ T d)  in d = a − mean, so that
one Kalman step serves them all.
"""

import math

from statlin.backend import OPTIONAL, Address, Matrix, Struct, Vector, call, kernel, stage
from statlin.kernels.basics.linalg import (
    Covariance,
    add,
    assign,
    clear,
    copy,
    dot,
    fill,
    solve_lower,
    solve_upper,
)
from statlin.kernels.basics.products import multiply
from statlin.kernels.basics.status import NOT_FINITE, OK
from statlin.kernels.kalman.dense import downdate
from statlin.kernels.kalman.update import LOG_2PI
from statlin.kernels.networks.activations import normal_grid

NODES, WEIGHTS = normal_grid(32)
LARGEST_NIS = 25.0  # in learning the noise


class Site(Struct):
    """`match` takes y through `likelihood`. The step is then  m += P Hᵀ g,  P −= P Hᵀ Dᵀ D H P."""

    likelihood: Address
    match: Address
    mean: Vector
    S: Matrix
    omega: Matrix
    y: Vector  # targets, counts, or one-hot
    trials: float
    weight: float  # the share of the sample that this step counts
    is_damped: int  # for batches, whose shared linearization a long step would leave behind
    R: Matrix
    draws: Matrix = OPTIONAL  # fixed standard normal points, for the softmax
    curvature: Covariance  # T
    pull: Vector
    root: Matrix  # of T, once Omega has softened it
    D: Matrix
    g: Vector
    scratch: Covariance
    product: Matrix
    point: Vector
    residual: Vector  # what is reported: y less its prediction, with its covariance and density
    cov: Matrix
    loglik: float


class Sites(Struct):
    """A batch that shares one linearization. `means` and S cover all its outputs at once."""

    site: Site
    Y: Matrix
    trials: Vector
    means: Vector
    S: Matrix
    omegas: Matrix
    shift: Vector
    W: Matrix
    roots: Matrix  # of each sample's T, stacked
    pulls: Matrix


@kernel
def _set_sum(total: Matrix, A: Matrix, B: Matrix) -> None:
    for i in range(len(total)):
        for j in range(len(total)):
            total[i, j] = A[i, j] + B[i, j]


@stage
def gaussian(site: Site) -> int:
    """T = weight·R⁻¹ and pull = T (y − mean)."""
    T = site.curvature.cov
    scratch = site.scratch
    e = site.residual
    copy(scratch.cov, site.R)
    call(scratch.factorise, scratch)
    for i in range(len(e)):
        e[i] = site.y[i] - site.mean[i]
        fill(T[i], 0.0)
        T[i, i] = site.weight
        solve_lower(scratch.root, T[i])
        solve_upper(scratch.root, T[i])
    for i in range(len(e)):
        site.pull[i] = dot(T[i], e)
    _set_sum(site.cov, site.S, site.omega)
    _set_sum(site.cov, site.cov, site.R)
    copy(scratch.cov, site.cov)
    call(scratch.factorise, scratch)
    assign(site.point, 1.0, e)
    solve_lower(scratch.root, site.point)
    site.loglik = -0.5 * (len(e) * LOG_2PI + dot(site.point, site.point))
    for i in range(len(e)):
        site.loglik -= math.log(scratch.root[i, i])
    return OK


@stage
def log_variance(site: Site) -> int:
    """Fisher scoring of log R. y is e²/S, and R's diagonal the share of S that is noise."""
    clear(site.curvature.cov)
    for i in range(len(site.y)):
        share = site.R[i, i]
        site.curvature.cov[i, i] = 0.5 * share * share
        site.pull[i] = 0.5 * share * (min(site.y[i], LARGEST_NIS) - 1)
    return OK


@kernel
def _sigmoid(a: float) -> float:
    return 1 / (1 + math.exp(-a))


@kernel
def _log_counts(a: float, successes: float, trials: float) -> float:
    return successes * a - trials * (max(a, 0.0) + math.log1p(math.exp(-abs(a))))


@kernel
def _tilted(mu: float, s: float, successes: float, trials: float) -> tuple[float, float, float]:
    """N(a; mu, s) times the counts' likelihood: its mean less mu, its variance, its log mass.

    The nodes sit on the mode, because many trials make a peak that the prior's nodes would miss.
    """
    low = s * (successes - trials)
    high = s * successes
    for _ in range(60):
        mode = (low + high) / 2
        if mode < s * (successes - trials * _sigmoid(mu + mode)):
            low = mode
        else:
            high = mode
        if (high - low) ** 2 * (1 / s + trials) < 1e-4:
            break
    p = _sigmoid(mu + mode)
    width = 1 / math.sqrt(1 / s + trials * p * (1 - p))
    top = _log_counts(mu + mode, successes, trials)
    mass = 0.0
    first = 0.0
    second = 0.0
    for k in range(len(NODES)):
        step = width * NODES[k]
        exponent = _log_counts(mu + mode + step, successes, trials) - top
        q = WEIGHTS[k] * math.exp(exponent + 0.5 * (NODES[k] ** 2 - step * (step + 2 * mode) / s))
        mass = mass + q
        first = first + q * step
        second = second + q * step * step
    log_mass = top - 0.5 * mode * mode / s + math.log(mass * width / math.sqrt(s))
    return mode + first / mass, second / mass - (first / mass) ** 2, log_mass


@stage
def bernoulli(site: Site) -> int:
    """Each output is a logit. The site gives it the exact posterior's mean and variance."""
    n = site.trials
    T = site.curvature.cov
    clear(T)
    clear(site.cov)
    site.loglik = 0.0
    for i in range(len(site.y)):
        mu = site.mean[i]
        s = site.S[i, i] + site.omega[i, i]
        y = site.y[i]
        p = _sigmoid(mu / math.sqrt(1 + math.pi * s / 8))
        site.residual[i] = y - n * p
        site.cov[i, i] = n * p * (1 - p)
        if s * n < 1e-8:  # as good as known
            T[i, i] = site.weight * site.cov[i, i]
            site.pull[i] = site.weight * site.residual[i]
            log_mass = _log_counts(mu, y, n)
        else:
            shift, variance, log_mass = _tilted(mu, s, site.weight * y, site.weight * n)
            T[i, i] = max(1 / variance - 1 / s, 0.0)
            site.pull[i] = shift / min(variance, s)
        site.loglik += log_mass + math.lgamma(n + 1) - math.lgamma(y + 1) - math.lgamma(n - y + 1)
    return OK


@stage
def categorical(site: Site) -> int:
    """With p = softmax(a) over the draws:  T = E[diag p − p pᵀ]  and  pull = y − E p."""
    T = site.curvature.cov
    scratch = site.scratch
    p = site.point
    mean_p = site.residual
    _set_sum(scratch.cov, site.S, site.omega)
    call(scratch.factorise, scratch)
    clear(T)
    fill(mean_p, 0.0)
    share = 1 / len(site.draws)
    for q in range(len(site.draws)):
        assign(p, 1.0, site.mean)
        for i in range(len(p)):
            add(p, site.draws[q, i], scratch.root[i])
        top = p[0]
        total = 0.0
        for i in range(len(p)):
            top = max(top, p[i])
        for i in range(len(p)):
            p[i] = math.exp(p[i] - top)
            total += p[i]
        assign(p, 1 / total, p)
        add(mean_p, share, p)
        for i in range(len(p)):
            for j in range(i):
                T[i, j] -= share * p[i] * p[j]
    site.loglik = math.log(dot(site.y, mean_p) + 1e-300)
    for i in range(len(p)):
        for j in range(len(p)):
            site.cov[i, j] = mean_p[i] * (1.0 - mean_p[j] if i == j else -mean_p[j])
        for j in range(i):  # rows sum to zero, which gives the diagonal without cancelling
            T[j, i] = T[i, j] = site.weight * T[i, j]
            T[i, i] -= T[i, j]
            T[j, j] -= T[i, j]
    for i in range(len(p)):
        site.residual[i] = site.y[i] - mean_p[i]
        site.pull[i] = site.weight * site.residual[i]
    if site.is_damped:
        _limit_step(site)
    return OK


@kernel
def _limit_step(site: Site) -> None:
    """A confident mistake has a full pull and almost no curvature, so its step would overshoot.

    Add curvature along the pull until the step only just puts the true class ahead.
    """
    T = site.curvature.cov
    r = site.residual
    present = 0.0
    for i in range(len(r)):
        present += r[i] * dot(T[i], r)
    lacking = site.weight / (2 - site.loglik) - present / (dot(r, r) ** 2 + 1e-300)
    if lacking > 0.0 and dot(r, r) > 0.5:
        for i in range(len(r)):
            add(T[i], lacking * r[i], r)


@kernel
def soften(site: Site, D: Matrix, g: Vector, S: Matrix) -> None:
    """A site (Dᵀ D, g), seen through added spread S:  T ← (I + T S)⁻¹ T,  g ← (I + T S)⁻¹ g."""
    M = site.scratch
    DS = site.product
    Sg = site.point
    multiply(DS, D, S)
    for i in range(len(D)):
        Sg[i] = dot(S[i], g)
        for j in range(i + 1):
            M.cov[i, j] = M.cov[j, i] = dot(DS[i], D[j])
        M.cov[i, i] += 1.0
    call(M.factorise, M)
    for i in range(len(D)):
        for k in range(i):
            add(D[i], -M.root[k, i], D[k])
        assign(D[i], 1 / M.root[i, i] if M.root[i, i] else 0.0, D[i])
    for i in range(len(D)):
        add(g, -dot(D[i], Sg), D[i])


@stage
def match(site: Site) -> int:
    total = 0.0
    for i in range(len(site.mean)):
        total += site.mean[i] ** 2 + site.S[i, i] + site.omega[i, i]
    if not total < 1e200:
        return NOT_FINITE
    call(site.likelihood, site)
    call(site.curvature.factorise, site.curvature)
    copy(site.root, site.curvature.root)
    soften(site, site.root, site.pull, site.omega)
    copy(site.D, site.root)
    assign(site.g, 1.0, site.pull)
    soften(site, site.D, site.g, site.S)
    return OK if math.isfinite(dot(site.g, site.g)) else NOT_FINITE


@stage
def match_in_turn(batch: Sites) -> int:
    """Each sample's site, matched after those before it have had their say about its outputs."""
    site = batch.site
    size = batch.Y.shape[1]
    fill(batch.shift, 0.0)
    for k in range(len(batch.Y)):
        first = k * size
        last = (k + 1) * size
        shift = batch.shift[first:last]
        later = batch.S[first:last, last:]
        assign(site.mean, 1.0, batch.means[first:])
        add(site.mean, 1.0, shift)
        assign(site.y, 1.0, batch.Y[k])
        copy(site.S, batch.S[first:, first:])
        copy(site.omega, batch.omegas[first:])
        site.trials = batch.trials[k]
        status = call(site.match, site)
        if status:
            return status
        copy(batch.roots[first:last], site.root)
        assign(batch.pulls[k], 1.0, site.pull)
        for i in range(size):  # the pull as it is at the linearization's own mean
            add(batch.pulls[k], dot(site.root[i], shift), site.root[i])
            add(batch.shift[last:], site.g[i], later[i])
        W = batch.W[:, : later.shape[1]]
        multiply(W, site.D, later)
        downdate(batch.S[last:, last:], W)
    return OK
