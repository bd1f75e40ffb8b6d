"""Training a network one sample at a time: the Kalman step in each form of covariance."""

import math

from statlin.backend import Address, Fixed, Matrix, Struct, Vector, call, kernel, stage
from statlin.kernels.basics.linalg import add, assign, clear, copy, dot, fill
from statlin.kernels.basics.products import multiply
from statlin.kernels.basics.status import OK
from statlin.kernels.kalman.dense import downdate
from statlin.kernels.networks.guard import DEFAULT, LARGEST_TARGET, Guard, is_out_of_reach
from statlin.kernels.networks.layers import Layer, block
from statlin.kernels.networks.likelihoods import LARGEST_NIS, Site, soften
from statlin.kernels.networks.moments import Network, add_product, filter_slope, linearize
from statlin.kernels.variants.outliers import MANY_REJECTIONS

SMALLEST_R = 1e-6
FAST_GROWTH = 1.1  # of a Kronecker factor in one step, beyond which it is checked
LARGEST_LOG_RATIO = 50.0  # of R(x) to R
LARGEST_NIS_UNDER_A_RULE = 9.0  # so that many outliers cannot raise R until they look usual


class Learner(Struct):
    """A network with the site that updates it. Their mean, S and Omega are the same arrays."""

    network: Network
    site: Site
    condition: Address
    in_precision: Fixed  # whether a factorised form keeps blocks of the precision, not of P
    W: Matrix
    small: Matrix
    drift: float  # each sample adds drift·prior to the variances
    prior: Vector


class Progress(Struct):
    """The numbers that a stream of samples changes."""

    count: int
    drift: float
    score_variance: float


class Training(Struct):
    """Rows `start` to `stop`. `at` says where it has got to."""

    learner: Learner
    progress: Progress
    start: int
    stop: int
    at: int
    X: Matrix
    Y: Matrix
    trials: Vector
    R: Matrix
    learns_R: int
    sensitivity: Vector  # of the weights to the gain; empty unless the drift tunes itself
    has_noise_model: Fixed
    noise_model: Learner  # of log(R(x)/R)
    guard: Guard
    is_gaussian: Fixed
    is_accepted: int  # of the last sample: not rejected, nor wild where no rule deals with that
    is_usual: int  # and neither rejected nor wild
    is_locked_out: int  # whether a gate has rejected many in a row
    defers: int  # whether to leave a sample's step on the weights to `settle`
    deferred: int  # the count at which one was left


@kernel
def _condition_block(site: Site, m: Vector, P: Matrix, HP: Matrix, W: Matrix) -> None:
    """m += P Hᵀ g,  P −= P Hᵀ Dᵀ D H P."""
    for p in range(len(HP)):
        add(m, site.g[p], HP[p])
    multiply(W, site.D, HP)
    downdate(P, W)


@stage
def condition_dense(learner: Learner) -> int:
    net = learner.network
    _condition_block(learner.site, net.w, net.P, net.work, learner.W)
    for j in range(len(net.w) if learner.drift else 0):
        net.P[j, j] += learner.drift * learner.prior[j]
    return OK


@kernel
def _unit_terms(learner: Learner, layer: Layer, i: int) -> tuple[float, float]:
    """The pull on pre-activation i, and the curvature there."""
    site, J, pull, curvature = learner.site, layer.J, 0.0, 0.0
    root = site.root if learner.in_precision else site.D
    for p in range(len(J)):
        pull += site.g[p] * J[p, i]
        reach = 0.0
        for q in range(len(J)):
            reach += root[p, q] * J[q, i]
        curvature += reach * reach
    return pull, curvature


@kernel
def update_neuron(layer: Layer, i: int, pull: float, curvature: float) -> None:
    """With u = Cᵢ z:  wᵢ += pull·u,  Cᵢ −= curvature·u uᵀ."""
    u = layer.Cz[i : i + 1]
    add(layer.W[i], pull, u[0])
    assign(u[0], math.sqrt(curvature), u[0])
    downdate(block(layer, i), u)


@kernel
def _condition_neurons(learner: Learner, layer: Layer) -> None:
    for i in range(len(layer.W) - 1, -1, -1):
        pull, curvature = _unit_terms(learner, layer, i)
        if learner.in_precision:
            curvature /= 1 + curvature * layer.own[i]
        update_neuron(layer, i, pull, curvature)


@kernel
def _condition_variances(learner: Learner, layer: Layer) -> None:
    for i in range(len(layer.W)):
        pull, curvature = _unit_terms(learner, layer, i)
        C, u = layer.C[i], layer.Cz[i]
        add(layer.W[i], pull, u)
        for j in range(len(C) if curvature else 0):
            share = curvature * u[j] * layer.seen[j]
            C[j] = C[j] / (1 + share) if learner.in_precision else C[j] * max(1 - share, 0.0)


@kernel
def _room_to_grow(learner: Learner, layer: Layer) -> float:
    """The factor that would take the layer's total variance to twice the prior's.

    To stay a Kronecker product, a step raises the variances that it says nothing about. After a
    very precise sample that makes the next step raise them more, without end.
    """
    prior, of_neurons, of_inputs = 0.0, 0.0, 0.0
    for j in range(len(layer.W) * layer.fan_in):
        prior += learner.prior[layer.start + j]
    for i in range(len(layer.B)):
        of_neurons += layer.B[i, i]
    for j in range(layer.fan_in):
        of_inputs += layer.C[j, j]
    return 2 * prior / max(of_neurons * of_inputs, 1e-300)


@kernel
def _condition_kronecker(learner: Learner, layer: Layer) -> None:
    """The nearest step within B ⊗ C. With u = C z, s = zᵀu, S = J B Jᵀ and a = tr(T S)/units:

    W += (B Jᵀ g) uᵀ        C −= a u uᵀ/(1 + a s)
    B ← (1 + a s/fan_in) [B − B Jᵀ (I + T′ S)⁻¹ T′ J B],    T′ = T s/fan_in
    """
    site, u, units, outputs = learner.site, layer.Cz, len(layer.W), len(layer.J)
    JB, S, D = learner.network.work[:, :units], learner.small[:outputs], learner.small[outputs:]
    clear(S)
    add_product(S, layer.J, layer.B, JB)
    multiply(D, site.root, S)
    s, a = dot(u[0], layer.seen), 0.0
    for p in range(outputs):
        a += dot(D[p], site.root[p]) / units
        assign(D[p], math.sqrt(max(s, 0.0) / layer.fan_in), site.root[p])
    for i in range(units):
        pull = 0.0
        for p in range(outputs):
            pull += site.g[p] * JB[p, i]
        add(layer.W[i], pull, u[0])
    assign(u[0], math.sqrt(max(a, 0.0) / (1 + a * s)), u[0])
    downdate(layer.C, u)
    soften(site, D, site.pull, S)
    multiply(learner.W[:, :units], D, JB)
    downdate(layer.B, learner.W[:, :units])
    growth = 1 + a * s / layer.fan_in
    if growth > FAST_GROWTH:
        growth = min(growth, max(_room_to_grow(learner, layer), 1.0))
    for i in range(units):
        assign(layer.B[i], growth, layer.B[i])


@kernel
def _drift(learner: Learner, layer: Layer) -> None:
    size, is_diagonal = layer.fan_in, len(layer.C) < len(layer.W) * layer.fan_in
    for i in range(len(layer.W)):
        for j in range(size):
            row = i if is_diagonal else i * size + j
            layer.C[row, j] += learner.drift * learner.prior[layer.start + i * size + j]


@stage
def condition_layers(learner: Learner) -> int:
    """The forms without covariance between layers. A filter keeps a block of its own in each."""
    net = learner.network
    for k in range(len(net.layers) - 1, -1, -1):  # the forward pass left the last in the cache
        layer = net.layers[k]
        size = layer.fan_in
        if len(layer.patches):
            for i in range(len(layer.W)):
                multiply(net.work[:, :size], filter_slope(layer, i), block(layer, i))
                _condition_block(
                    learner.site,
                    layer.W[i],
                    block(layer, i),
                    net.work[:, :size],
                    learner.W[:, :size],
                )
        elif len(layer.B):
            _condition_kronecker(learner, layer)
        elif len(layer.C) == len(layer.W) * size:
            _condition_neurons(learner, layer)
        else:
            _condition_variances(learner, layer)
        if learner.drift:
            _drift(learner, layer)
    return OK


@kernel
def _tune_drift(run: Training) -> None:
    """Raise the drift while a larger gain would have helped:  score = gᵀ H ψ,  ψ += K (e − H ψ)."""
    learner, progress, psi = run.learner, run.progress, run.sensitivity
    net, site, c = learner.network, learner.site, learner.small[0]
    for p in range(len(c)):
        c[p] = dot(psi, net.H[p])
    score = dot(c, site.g)
    progress.score_variance += max(1 / progress.count, 0.01) * (score**2 - progress.score_variance)
    if progress.score_variance > 0.0:
        step = 0.05 * min(max(score / math.sqrt(progress.score_variance), -3.0), 3.0)
        progress.drift = min(max(progress.drift * math.exp(step), 1e-9), 1e-2)
    assign(site.pull, 1.0, site.g)
    for p in range(len(c)):
        add(site.pull, -dot(site.D[p], c), site.D[p])
    for p in range(len(c)):
        add(psi, site.pull[p], net.work[p])


@kernel
def _limited_nis(run: Training, i: int) -> float:
    site = run.learner.site
    largest = LARGEST_NIS if run.guard.rule == DEFAULT else LARGEST_NIS_UNDER_A_RULE
    return float(min(site.residual[i] ** 2 / site.cov[i, i], largest))


@kernel
def _learn_noise(run: Training) -> None:
    """R ← R [1 + rate (e²/S − 1)]. The rate falls with the count, but not to zero under drift."""
    R = run.R
    rate = max(6 / (run.progress.count + 20), 0.005 if run.progress.drift else 0.0)
    for i in range(len(R)):
        R[i, i] = max(R[i, i] * (1 + rate * (_limited_nis(run, i) - 1)), SMALLEST_R)


@kernel
def _prepare(learner: Learner, x: Vector) -> int:
    net = learner.network
    return linearize(net, x) or call(net.output_cov, net)


@kernel
def _weigh_target(site: Site, guard: Guard) -> int:
    """Match again if the guard adds noise. What is reported stays that of the plain match."""
    assign(guard.residual, 1.0, site.residual)
    copy(guard.spread, site.S)
    for i in range(len(site.R)):
        assign(guard.noise[i], 1.0, site.R[i])
        add(guard.noise[i], 1.0, site.omega[i])
    call(guard.weigh, guard)
    if not guard.is_changed:
        return OK
    loglik = site.loglik
    copy(guard.spread, site.cov)
    for i in range(len(site.R)):
        add(site.R[i], 1.0, guard.added[i])
    status = call(site.match, site)
    site.loglik = loglik
    copy(site.cov, guard.spread)
    return status


@kernel
def _match_sample(run: Training, k: int) -> int:
    noise, site = run.noise_model, run.learner.site
    copy(site.R, run.R)
    if run.has_noise_model:
        _prepare(noise, run.X[k])
        for i in range(len(site.R)):
            log_ratio = min(noise.site.mean[i] + noise.site.S[i, i] / 2, LARGEST_LOG_RATIO)
            site.R[i, i] = max(site.R[i, i] * math.exp(log_ratio), SMALLEST_R)
    for i in range(len(site.y)):
        site.y[i] = min(max(run.Y[k, i], -LARGEST_TARGET), LARGEST_TARGET)
    site.trials = run.trials[k]
    return _prepare(run.learner, run.X[k]) or call(site.match, site)


@kernel
def _settle(run: Training) -> None:
    """Take the deferred step, unless its sample has been withdrawn by putting the count back."""
    if run.deferred and run.deferred == run.progress.count:
        call(run.learner.condition, run.learner)
    run.deferred = 0


@stage
def settle(run: Training) -> int:
    _settle(run)
    return OK


@kernel
def _take_sample(run: Training, k: int) -> int:
    learner, noise, guard = run.learner, run.noise_model, run.guard
    site = learner.site
    _settle(run)
    status = _match_sample(run, k)
    if status:
        return status
    if run.has_noise_model:
        for i in range(len(site.R)):
            noise.site.y[i] = _limited_nis(run, i)
            noise.site.R[i, i] = site.R[i, i] / site.cov[i, i]
    is_wild = is_rejected = is_out_of_reach(guard.usual, run.X[k])
    if run.is_gaussian and not is_wild:
        status = _weigh_target(site, guard)
        if status:
            return status
        is_wild = guard.wildness > 1.0
        is_rejected = guard.is_rejected != 0
        if guard.usual.rejections == MANY_REJECTIONS:
            run.is_locked_out = True
    run.is_usual = not (is_rejected or is_wild)
    run.is_accepted = run.is_usual if guard.rule == DEFAULT else not is_rejected
    if is_rejected:  # the step below then only adds the drift
        fill(site.g, 0.0)
        clear(site.D)
        clear(site.root)
    run.progress.count += 1
    if len(run.sensitivity):
        _tune_drift(run)
    learner.drift = run.progress.drift
    if run.defers:
        run.deferred = run.progress.count
    else:
        call(learner.condition, learner)
    if run.learns_R and not is_wild:
        _learn_noise(run)
    if run.has_noise_model and not is_wild:
        noise.drift = run.progress.drift
        if call(noise.site.match, noise.site) == OK:
            call(noise.condition, noise)
    return OK


@stage
def train(run: Training) -> int:
    for k in range(run.start, run.stop):
        run.at = k
        status = _take_sample(run, k)
        if status:
            return status
    return OK


@stage
def train_noise(run: Training) -> int:
    """The noise model alone, on known squared errors Y."""
    noise = run.noise_model
    site = noise.site
    for k in range(run.start, run.stop):
        _prepare(noise, run.X[k])
        for i in range(len(site.y)):
            site.y[i] = run.Y[k, i] / (run.R[i, i] * math.exp(site.mean[i] + site.S[i, i] / 2))
            site.R[i, i] = 1.0
        if call(site.match, site) == OK:
            call(noise.condition, noise)
    return OK
