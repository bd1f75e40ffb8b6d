"""Training a network one sample at a time: match its site, guard it, and take the step."""

import math

from statlin.backend import OPTIONAL, Fixed, Matrix, Struct, Vector, call, kernel, stage
from statlin.kernels.basics.linalg import add, assign, clear, copy, dot, fill
from statlin.kernels.basics.status import OK
from statlin.kernels.networks.conditioning import Learner
from statlin.kernels.networks.guard import DEFAULT, LARGEST_TARGET, Guard, is_out_of_reach
from statlin.kernels.networks.likelihoods import LARGEST_NIS, Site
from statlin.kernels.networks.moments import linearize
from statlin.kernels.variants.outliers import MANY_REJECTIONS

SMALLEST_R = 1e-6
LARGEST_LOG_RATIO = 50.0  # of R(x) to R
LARGEST_NIS_UNDER_A_RULE = 9.0  # so that many outliers cannot raise R until they look usual


class StreamState(Struct):
    """The numbers that a stream of samples changes."""

    count: int
    drift: float
    score_variance: float


class Training(Struct):
    """Rows `start` to `stop`. `at` says where it has got to."""

    learner: Learner
    progress: StreamState
    start: int
    stop: int
    at: int
    X: Matrix = OPTIONAL  # the samples are set for each call
    Y: Matrix = OPTIONAL
    trials: Vector = OPTIONAL
    R: Matrix
    learns_R: int
    sensitivity: Vector  # of the weights to the gain; empty unless the drift tunes itself
    has_noise_model: Fixed
    noise_model: Learner  # of log(R(x)/R)
    guard: Guard
    is_gaussian: Fixed
    is_accepted: int  # of the last sample: not rejected, nor wild where no rule deals with that
    is_usual: int  # and neither rejected nor wild
    is_wild: int  # whether the guard itself, and not a rule, left it out or discounted it
    is_locked_out: int  # whether a gate has rejected many in a row
    defers: int  # whether to leave a sample's step on the weights to `settle`
    deferred: int  # the count at which one was left


@kernel
def _tune_drift(run: Training) -> None:
    """Raise the drift while a larger gain would have helped:  score = gᵀ H ψ,  ψ += K (e − H ψ)."""
    learner = run.learner
    progress = run.progress
    psi = run.sensitivity
    net = learner.network
    site = learner.site
    c = learner.small[0]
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
    noise = run.noise_model
    site = run.learner.site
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
    learner = run.learner
    noise = run.noise_model
    guard = run.guard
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
    run.is_wild = is_wild
    if run.is_gaussian and not is_wild:
        status = _weigh_target(site, guard)
        if status:
            return status
        is_wild = guard.wildness > 1.0
        run.is_wild = is_wild and guard.rule == DEFAULT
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
