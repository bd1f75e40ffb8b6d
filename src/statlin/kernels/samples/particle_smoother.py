"""Backward sampling: paths drawn from the last particles back to the first.

Given a path's next state x', its particle i is due with probability ∝ wᵢ p(x' | xᵢ). Drawing that
outright costs N² a step. Instead a Metropolis chain starts at the true parent of x', which has that
distribution already, and proposes by the weights. That costs N log N.
"""

import math

from statlin.backend import OPTIONAL, Indices, Matrix, Vector, call, kernel, stage
from statlin.kernels.basics.bounds import clip
from statlin.kernels.basics.geometry import (
    minus,
)
from statlin.kernels.basics.linalg import add, assign, copy, fill
from statlin.kernels.basics.status import FEW_PATHS, OK
from statlin.kernels.kalman.tasks import run_all
from statlin.kernels.samples.cloud import measure_spread
from statlin.kernels.samples.moves import Move, Tape, add_omega, load_sample
from statlin.kernels.samples.particles import equalise_weights, log_det, systematic, too_few
from statlin.kernels.samples.rng import uniform

PROPOSALS = 8  # for each path at each step


class BackwardMove(Move):
    """Paths that have come back to the particles after a move."""

    tape: Tape = OPTIONAL  # only during a walk back
    move: int
    picks: Indices  # each path's particle
    centres: Matrix  # by particle: where it leads without noise,
    roots: Matrix = OPTIONAL  # its noise's root, stacked, unless all have the same,
    log_dets: Vector  # that root's log determinant,
    is_used: Vector  # and whether some path passes through it
    totals: Vector  # running sums of the weights
    ahead: Vector  # the next state of the path in hand
    rest: Vector  # the noise's standard deviation, for entries that the dynamics do not move


@stage
def tape_particles(step: Move) -> int:
    """Before resampling."""
    tape = step.resampling.tape
    cloud = step.sampler.cloud
    given = step.map.given
    k = tape.length
    size = len(cloud.samples)
    copy(tape.samples[k * size : (k + 1) * size], cloud.samples)
    assign(tape.weights[k], 1.0, cloud.weights)
    assign(tape.inputs[k], 1.0, given.u)
    tape.moves[k, 0] = float(tape.run.at)
    tape.moves[k, 1] = given.t
    tape.moves[k, 2] = given.dt
    tape.moves[k, 3] = float(given.row)
    return OK


@stage
def tape_parents(step: Move) -> int:
    """After resampling."""
    tape = step.resampling.tape
    parents = step.resampling.parents
    for i in range(len(parents)):
        tape.parents[tape.length, i] = float(parents[i])
    tape.length += 1
    return OK


@stage
def start(step: BackwardMove) -> int:
    """Choose the last particle of each path."""
    systematic(step.picks, step.sampler.cloud.weights, step.sampler.rng)
    return OK


@stage
def recall(step: BackwardMove) -> int:
    """Put back the particles of before the move, and find each one's transition density."""
    tape = step.tape
    k = step.move
    f = step.map
    sampler = step.sampler
    cloud = sampler.cloud
    own = sampler.own
    moving = len(step.value)
    copy(cloud.samples, tape.samples[k * len(cloud.samples) :])
    assign(cloud.weights, 1.0, tape.weights[k])
    assign(f.given.u, 1.0, tape.inputs[k])
    f.given.t = tape.moves[k, 1]
    f.given.dt = tape.moves[k, 2]
    f.given.row = int(tape.moves[k, 3])
    measure_spread(cloud, f.std)
    for j in range(len(step.drift)):
        step.rest[step.drifting[j]] = math.sqrt(step.drift[j] * f.given.dt)
    status = run_all(step.prepare, step)
    total = 0.0
    for i in range(len(cloud.weights)):
        status = status or load_sample(step, sampler, i) or call(sampler.apply, f)
        if status:
            return status
        clip(sampler.stops, f.value)
        for j in range(len(cloud.samples)):
            step.centres[i, j] = f.value[j] if j < moving else cloud.samples[j, i]
        total += cloud.weights[i]
        step.totals[i] = total
        if len(step.roots):
            add_omega(own.cov, step.noise.cov, f)
            call(own.factorise, own)  # semidefinite by construction
            copy(step.roots[i * moving : (i + 1) * moving], own.root)
            step.log_dets[i] = log_det(own.root)
    return OK


@kernel
def _log_density(step: BackwardMove, i: int) -> float:
    """log p(ahead | particle i), up to a constant. Where there is no noise, they must agree."""
    e = step.work
    centre = step.centres[i]
    moving = len(step.value)
    root = step.roots[i * moving : (i + 1) * moving] if len(step.roots) else step.noise.root
    minus(step.sampler.cloud.geometry, e, step.ahead, centre)
    for j in range(len(e)):
        step.floor[j] = 1e-9 * abs(e[j]) + 1e-13 * abs(centre[j])
    total = -step.log_dets[i]
    for j in range(len(e)):
        pivot = root[j, j] if j < moving else step.rest[j]
        if pivot != 0.0:
            z = e[j] / pivot
            total -= 0.5 * z * z
            if j < moving:
                add(e[j + 1 : moving], -z, root[j][j + 1 :])
        elif abs(e[j]) > step.floor[j]:
            return -math.inf
    return float(total)


@kernel
def _was_clipped(step: BackwardMove, i: int) -> bool:
    """Whether noise has left `ahead` on a bound, where it has no density to compare parents by."""
    box = step.sampler.cloud.box
    moving = len(step.value)
    root = step.roots[i * moving : (i + 1) * moving] if len(step.roots) else step.noise.root
    for k in range(len(box.entries)):
        j = box.entries[k]
        is_noisy = (root[j, j] if j < moving else step.rest[j]) != 0.0
        if is_noisy and not box.low[k] < step.ahead[j] < box.high[k]:
            return True
    return False


@kernel
def _propose(step: BackwardMove) -> int:
    """A particle, by its weight."""
    totals = step.totals
    target = uniform(step.sampler.rng) * totals[len(totals) - 1]
    low = 0
    high = len(totals) - 1
    while low < high:
        middle = (low + high) >> 1
        is_below = totals[middle] < target
        # Two selections, where an `if` would be a branch that is mispredicted half the time.
        low = middle + 1 if is_below else low
        high = high if is_below else middle
    return low


@stage
def step_back(step: BackwardMove) -> int:
    """After `recall`: extend each path, and leave the paths' states in the cloud."""
    tape = step.tape
    cloud = step.sampler.cloud
    picks = step.picks
    is_used = step.is_used
    size = len(cloud.samples)
    used = 0
    before = tape.samples[step.move * size :]
    after = tape.samples[(step.move + 1) * size :]
    fill(is_used, 0.0)
    for path in range(len(picks)):
        for j in range(size):
            step.ahead[j] = after[j, picks[path]]
        pick = int(tape.parents[step.move, picks[path]])
        density = _log_density(step, pick)
        for _ in range(0 if _was_clipped(step, pick) else PROPOSALS):
            other = _propose(step)
            rival = _log_density(step, other)
            if uniform(step.sampler.rng) < math.exp(rival - density):
                pick = other
                density = rival
        for j in range(size):
            cloud.samples[j, path] = before[j, pick]
        picks[path] = pick
        if is_used[pick] == 0.0:
            is_used[pick] = 1.0
            used += 1
    if used < too_few(len(picks)):
        step.map.given.warnings |= FEW_PATHS
    equalise_weights(cloud)
    return OK
