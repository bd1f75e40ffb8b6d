"""Samples of a stochastic differential equation, which need no slope and no n × n matrix.

A gap is cut into spans. Over one of length T, white noise is replaced by three Legendre terms,

    w(τ) = (w₀ + √3 s w₁ + √5 (3s² − 1)/2 w₂) / √T,      s = 2τ/T − 1,      wₖ ~ N(0, Qc),

and dx/dt = rate(x) + w is integrated as in `flow`. That is exact for up to three integrators in a
chain. Spans are kept to a few integration steps, judging by the spans before: to take one back
for its own noise would thin the noise's tails.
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
STEPS_PER_SPAN = 3
REHEARSALS = 2  # samples on which the first span is tried out


class Path(Move):
    """`map` is the rate. Entries of `value` past the rate's own are constants that drift."""

    attempt: Address
    cross: Address
    max_step: float
    is_noisy: Fixed
    wander: Vector  # √drift of those constants
    tableau: Matrix
    start: float  # the span: when it starts,
    span: float  # how long it is,
    budget: int  # how many attempts are left,
    steps: int  # and how many steps it took
    done: float  # the step to attempt: how far into the span it starts,
    h: float  # and how long it is
    guess: float  # at a good step
    error: float
    jitter: Vector  # how far the span's noise moves each state
    forcing: Matrix
    held: Vector  # Omega's white noise, which keeps its value over the whole gap
    slopes: Matrix
    trial: Vector
    errors: Vector


@kernel
def _differentiate(step: Path, slope: Vector, elapsed: float) -> int:
    """dx/dt at `trial`, this far into the span."""
    f, s = step.map, 2.0 * elapsed / step.span - 1.0
    assign(f.x[: len(slope)], 1.0, step.trial)
    f.given.t = step.start + elapsed
    status = call(step.sampler.apply, f)
    assign(slope[: len(f.value)], 1.0, f.value)
    fill(slope[len(f.value) :], 0.0)
    for j in range(len(f.value) if len(step.held) else 0):
        slope[j] += dot(step.held, f.slope[j][len(f.x) :])
    for k in range(len(step.forcing) if step.is_noisy else 0):
        shape = math.sqrt(1.25) * (3 * s * s - 1) if k == 2 else math.sqrt(3.0) * s if k else 1.0
        add(slope, shape, step.forcing[k])
    return status


@stage
def attempt(step: Path) -> int:
    """Write the end of the step to `trial`, and its relative error."""
    x, trial, errors, std = step.value, step.trial, step.errors, step.map.std
    step.error = math.inf
    for s in range(STAGES):
        assign(trial, 1.0, x)
        share = 0.0
        for r in range(s):
            share += step.tableau[s, r]
            add(trial, step.h * step.tableau[s, r], step.slopes[r])
        status = _differentiate(step, step.slopes[s], step.done + share * step.h)
        if status:
            return status
    fill(errors, 0.0)
    for r in range(STAGES):
        add(errors, step.h * step.tableau[STAGES, r], step.slopes[r])
    if math.isfinite(dot(errors, errors) + dot(trial, trial)):
        worst = 0.0
        for j in range(len(x)):
            # A state that has come to rest may have left its spread behind, so trust that less.
            travel = step.h * (abs(step.slopes[0, j]) + abs(step.slopes[STAGES - 1, j]))
            spread = min(std[j], 10.0 * travel + TOLERANCE * std[j]) + step.jitter[j]
            size = spread + CHANGE * (abs(trial[j] - x[j]) + 1e-6 * abs(trial[j]))
            if abs(errors[j]) > worst * size:
                worst = abs(errors[j]) / size
        step.error = worst
    return OK


@kernel
def _draw(step: Path) -> None:
    """A span's noise, whose size counts as spread."""
    dice, states, root_span = step.sampler.dice, len(step.map.value), math.sqrt(step.span)
    for k in range(len(step.forcing)):
        w = step.forcing[k]
        fill(w, 0.0)
        add_noise(w[:states], step.noise.root, dice)
        for j in range(len(step.wander)):
            w[states + j] = step.wander[j] * normal(dice)
        assign(w, 1.0 / root_span, w)
    for j in range(states):
        step.jitter[j] = root_span * math.sqrt(diagonal(step.noise.cov, j))
    step.guess = max(step.guess, step.span / STEPS_PER_SPAN)


@stage
def cross(step: Path) -> int:
    """Carry `value` across the span."""
    gap, left, step.steps = step.map.given.dt, step.span, 0
    longest = step.max_step or gap
    shortest = longest / REFINEMENT if step.max_step else 1e-10 * gap
    if step.is_noisy:
        _draw(step)
    while step.budget > 0:
        step.budget -= 1
        step.done, step.h = step.span - left, left / math.ceil(left / step.guess * (1 - 1e-9))
        is_last_resort = step.guess <= shortest
        status = call(step.attempt, step)
        if status and (status != OUT_OF_DOMAIN or is_last_resort):
            return status
        growth = min(max(0.9 * (TOLERANCE / step.error) ** 0.2, 0.1), 5.0)
        step.guess = min(max(step.h * growth, shortest), longest)
        if step.error <= TOLERANCE or is_last_resort:
            if step.error == math.inf:
                return NOT_FINITE
            if step.error > 0.1 and step.max_step:
                step.map.given.warnings |= COARSE_STEPS
            assign(step.value, 1.0, step.trial)
            left, step.steps = left - step.h, step.steps + 1
            if left == 0.0:
                return OK
    return TOO_STIFF


@kernel
def _rehearse(step: Path, start: float, span: float, shortest: float) -> tuple[int, float]:
    """Shorten a span until the sample in hand crosses it in few enough steps."""
    while span > shortest:
        assign(step.value, 1.0, step.sampler.point)
        step.start, step.span, step.guess, step.budget = start, span, span, 2 * STEPS_PER_SPAN
        status = call(step.cross, step)
        if status != TOO_STIFF and (status or step.steps <= STEPS_PER_SPAN):
            return status, span
        span /= 2
    return OK, shortest


@stage
def move(step: Path) -> int:
    given, sampler, start, gap = step.map.given, step.sampler, step.map.given.t, step.map.given.dt
    longest = min(step.max_step or gap, gap) if step.is_noisy else gap
    shortest = min(step.max_step / 4 or gap / MAX_STEPS, longest)
    span, step.guess = longest, step.max_step or gap
    for i in range(len(sampler.cloud.weights)):
        status, left = take(step, sampler, i), gap
        for k in range(len(step.held)):
            step.held[k] = normal(sampler.dice)
        if step.is_noisy and i < REHEARSALS and not status:
            status, span = _rehearse(step, start, span, shortest)
        assign(step.value, 1.0, sampler.point)
        step.budget = MAX_STEPS + int(2 * REFINEMENT * gap / step.max_step if step.max_step else 0)
        while left > 0.0 and not status:
            step.start, step.span = start + (gap - left), left / math.ceil(left / span * (1 - 1e-9))
            status, left = call(step.cross, step), left - step.span
            if step.is_noisy:
                span = step.span / 2 if step.steps > STEPS_PER_SPAN else 1.2 * span
                span = min(max(span, shortest), longest)
        given.t = start
        if status or put(step, i):
            return status or NOT_FINITE
    return OK
