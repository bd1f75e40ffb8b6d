"""Samples of a stochastic differential equation, which need no slope and no n × n matrix.

Over one step of length h, white noise is replaced by its first three Legendre terms,

    w(τ) = (w₀ + √3 s w₁ + √5 (3s² − 1)/2 w₂) / √h,      s = 2τ/h − 1,      wₖ ~ N(0, Qc),

and dx/dt = rate(x) + w is integrated as in `flow`. That is exact for up to three integrators in a
chain. The step is chosen under a steady push of the noise's size, before the noise is drawn:
rejecting steps for their own noise would thin its tails.
"""

import math

from statlin.backend import Address, Fixed, Matrix, Vector, call, kernel, stage
from statlin.kernels.cloud import Move, add_noise, diagonal, put, take
from statlin.kernels.dice import normal
from statlin.kernels.flow import MAX_STEPS, REFINEMENT, STAGES
from statlin.kernels.linalg import add, assign, dot, fill
from statlin.kernels.status import COARSE_STEPS, NOT_FINITE, OK, OUT_OF_DOMAIN, TOO_STIFF

TOLERANCE = 1e-4  # of the samples' spread, and so far below their sampling error
CHANGE = 1e-3  # the share of a step's own change that counts as spread
WILD = 1.0  # an error at which even a step that has drawn its noise is taken back


class Path(Move):
    """`map` is the rate. Entries of `value` past the rate's own are constants that drift."""

    attempt: Address
    max_step: float
    is_noisy: Fixed
    wander: Vector  # √drift of those constants
    tableau: Matrix
    start: float  # the step to attempt: when it starts,
    h: float  # how long it is,
    terms: int  # and how many rows of `forcing` it uses
    error: float
    push: Vector
    forcing: Matrix
    held: Vector  # Omega's white noise, which keeps its value over the whole gap
    slopes: Matrix
    trial: Vector
    errors: Vector


@kernel
def _differentiate(step: Path, slope: Vector, share: float) -> int:
    """dx/dt at `trial`, this share of the way through the step."""
    f, s, scale = step.map, 2.0 * share - 1.0, 1.0 / math.sqrt(step.h)
    assign(f.x[: len(slope)], 1.0, step.trial)
    f.given.t = step.start + share * step.h
    status = call(step.sampler.apply, f)
    assign(slope[: len(f.value)], 1.0, f.value)
    fill(slope[len(f.value) :], 0.0)
    for j in range(len(f.value) if len(step.held) else 0):
        slope[j] += dot(step.held, f.slope[j][len(f.x) :])
    for k in range(step.terms):
        shape = math.sqrt(1.25) * (3 * s * s - 1) if k == 2 else math.sqrt(3.0) * s if k else 1.0
        add(slope, scale * shape, step.forcing[k])
    return status


@stage
def attempt(step: Path) -> int:
    """Write the end of the step to `trial`, and its relative error."""
    x, trial, errors = step.value, step.trial, step.errors
    step.error = math.inf
    for s in range(STAGES):
        assign(trial, 1.0, x)
        share = 0.0
        for r in range(s):
            share += step.tableau[s, r]
            add(trial, step.h * step.tableau[s, r], step.slopes[r])
        status = _differentiate(step, step.slopes[s], share)
        if status:
            return status
    fill(errors, 0.0)
    for r in range(STAGES):
        add(errors, step.h * step.tableau[STAGES, r], step.slopes[r])
    if math.isfinite(dot(errors, errors) + dot(trial, trial)):
        worst, root_h = 0.0, math.sqrt(step.h)
        for j in range(len(x)):
            size = step.map.std[j] + CHANGE * (abs(trial[j] - x[j]) + 1e-6 * abs(trial[j]))
            size += step.push[j] * root_h
            if abs(errors[j]) > worst * size:
                worst = abs(errors[j]) / size
        step.error = worst
    return OK


@kernel
def _push(step: Path) -> None:
    """A steady forcing of the noise's size, uneven so that no symmetry of the rate hides it."""
    cov, push, states = step.noise.cov, step.push, len(step.map.value)
    for j in range(len(push)):
        std = math.sqrt(diagonal(cov, j)) if j < states else step.wander[j - states]
        push[j] = std * (1.0 + 0.1 * (j % 7))
    assign(step.forcing[0], 1.0, push)
    step.terms = 1


@kernel
def _draw(step: Path) -> None:
    dice, states = step.sampler.dice, len(step.map.value)
    for k in range(len(step.forcing)):
        w = step.forcing[k]
        fill(w, 0.0)
        add_noise(w[:states], step.noise.root, dice)
        for j in range(len(step.wander)):
            w[states + j] = step.wander[j] * normal(dice)
    step.terms = len(step.forcing)


@kernel
def _cross(step: Path, start: float, gap: float) -> int:
    """Carry `value` across the gap. `h` comes in, and goes out, as a guess at a good step."""
    longest = step.max_step or gap
    shortest = longest / REFINEMENT if step.max_step else 1e-10 * gap
    left, guess = gap, step.h
    for _ in range(MAX_STEPS + int(gap / shortest if step.max_step else 0)):
        step.start, step.h = start + (gap - left), left / math.ceil(left / guess * (1 - 1e-9))
        is_last_resort = guess <= shortest
        if step.is_noisy:
            _push(step)
        status = call(step.attempt, step)
        error = step.error
        if step.is_noisy and not status and (error <= TOLERANCE or is_last_resort):
            _draw(step)
            status = call(step.attempt, step)
            error = step.error if step.error > WILD else error
        if status and (status != OUT_OF_DOMAIN or is_last_resort):
            return status
        growth = min(max(0.9 * (TOLERANCE / error) ** 0.2, 0.1), 5.0)
        guess = min(max(step.h * growth, shortest), longest)
        if error <= TOLERANCE or is_last_resort:
            if error == math.inf:
                return NOT_FINITE
            if error > 0.1 and step.max_step:
                step.map.given.warnings |= COARSE_STEPS
            assign(step.value, 1.0, step.trial)
            left -= step.h
            if left == 0.0:
                step.h = guess
                return OK
    return TOO_STIFF


@stage
def move(step: Path) -> int:
    given, sampler = step.map.given, step.sampler
    start, step.h = given.t, step.max_step or given.dt
    for i in range(len(sampler.cloud.weights)):
        status = take(step, sampler, i)
        assign(step.value, 1.0, sampler.point)
        for k in range(len(step.held)):
            step.held[k] = normal(sampler.dice)
        status = status or _cross(step, start, given.dt) or put(step, i)
        given.t = start
        if status:
            return status
    return OK
