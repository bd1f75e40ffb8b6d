"""Training a network one sample at a time: the Kalman step in each form of covariance."""

import math

from statlin.backend import Address, Fixed, Matrix, Struct, Vector, call, kernel, stage
from statlin.kernels.dense import downdate
from statlin.kernels.layers import Layer, block
from statlin.kernels.likelihoods import LARGEST_NIS, Site, soften
from statlin.kernels.linalg import add, assign, clear, copy, dot
from statlin.kernels.network import Network, add_product, filter_slope, linearize
from statlin.kernels.products import multiply
from statlin.kernels.status import OK

SMALLEST_R = 1e-6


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
    for i in range(units):
        assign(layer.B[i], 1 + a * s / layer.fan_in, layer.B[i])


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
def _learn_noise(run: Training) -> None:
    """R ← R [1 + rate (e²/S − 1)]. The rate falls with the count, but not to zero under drift."""
    site, R = run.learner.site, run.R
    rate = max(6 / (run.progress.count + 20), 0.005 if run.progress.drift else 0.0)
    for i in range(len(R)):
        nis = min(site.residual[i] ** 2 / site.cov[i, i], LARGEST_NIS)
        R[i, i] = max(R[i, i] * (1 + rate * (nis - 1)), SMALLEST_R)


@kernel
def _prepare(learner: Learner, x: Vector) -> int:
    net = learner.network
    return linearize(net, x) or call(net.output_cov, net)


@kernel
def _take_sample(run: Training, k: int) -> int:
    learner, noise = run.learner, run.noise_model
    site = learner.site
    copy(site.R, run.R)
    if run.has_noise_model:
        _prepare(noise, run.X[k])
        for i in range(len(site.R)):
            site.R[i, i] = max(
                site.R[i, i] * math.exp(noise.site.mean[i] + noise.site.S[i, i] / 2), SMALLEST_R
            )
    assign(site.y, 1.0, run.Y[k])
    site.trials = run.trials[k]
    status = _prepare(learner, run.X[k]) or call(site.match, site)
    if status:
        return status
    run.progress.count += 1
    if len(run.sensitivity):
        _tune_drift(run)
    learner.drift = run.progress.drift
    call(learner.condition, learner)
    if run.learns_R:
        _learn_noise(run)
    if run.has_noise_model:
        for i in range(len(site.R)):
            noise.site.y[i] = site.residual[i] ** 2 / site.cov[i, i]
            noise.site.R[i, i] = site.R[i, i] / site.cov[i, i]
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
