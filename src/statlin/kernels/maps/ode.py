"""A nonlinear differential equation, integrated with its slope and its noise.

    dx/dt = rate(x)        dF/dt = A F + ∂rate/∂(fixed variables)        dQ/dt = A Q + Q Aᵀ + Qc

A rotation's rate ω is in the body's frame, which turns, so its block of A gains −[ω]×.

The method is Dormand and Prince's embedded 5(4) pair. Errors are judged against the belief's own
spread, so that the steps do not depend on units.
"""

import math

import numpy as np

from statlin.backend import OPTIONAL, Address, Matrix, Vector, call, kernel, stage
from statlin.kernels.basics import rotations
from statlin.kernels.basics.geometry import rewind, to_rate
from statlin.kernels.basics.linalg import add, assign, clear, copy, dot, fill
from statlin.kernels.basics.products import multiply
from statlin.kernels.basics.status import (
    COARSE_STEPS,
    NOT_FINITE,
    OK,
    OUT_OF_DOMAIN,
    TOO_MANY_STEPS,
    TOO_STIFF,
)
from statlin.kernels.maps import MOST_STEPS_IN_A_GAP, Map, spend
from statlin.kernels.maps.linear_ode import Flow

TOLERANCE = 1e-8
NOISY_TOLERANCE = 1e-3  # of F and Q, when the rate has noise in it
MAX_STEPS = 100_000
REFINEMENT = 16  # with a max_step, steps shrink by no more than this

# Row s weighs the slopes before stage s. Row 6 is the solution and row 7 its error.
TABLEAU = np.array(
    [
        [0, 0, 0, 0, 0, 0, 0],
        [1 / 5, 0, 0, 0, 0, 0, 0],
        [3 / 40, 9 / 40, 0, 0, 0, 0, 0],
        [44 / 45, -56 / 15, 32 / 9, 0, 0, 0, 0],
        [19372 / 6561, -25360 / 2187, 64448 / 6561, -212 / 729, 0, 0, 0],
        [9017 / 3168, -355 / 33, 46732 / 5247, 49 / 176, -5103 / 18656, 0, 0],
        [35 / 384, 0, 500 / 1113, 125 / 192, -2187 / 6784, 11 / 84, 0],
        [71 / 57600, 0, -71 / 16695, 71 / 1920, -17253 / 339200, 22 / 525, -1 / 40],
    ]
)
STAGES = 7


class Integrated(Flow):
    """Z = [x | F | Q], or only its first column when `width` is 1."""

    integrate: Address
    max_step: float  # zero leaves it to the error estimate
    width: int
    tableau: Matrix
    Z: Matrix
    trial: Matrix
    error: Matrix
    slopes: Matrix  # dZ/dt at each stage, stacked
    # A rate in Python may have noise in it, which no shorter step would remove.
    physics: Map = OPTIONAL
    gauge: Address  # the stage that measures it on `physics`; zero for any other rate
    noise: Vector = OPTIONAL  # of each entry of the rate; empty for any other


@kernel
def _stage_slope(f: Integrated, s: int) -> Matrix:
    return f.slopes[s * len(f.Z) : (s + 1) * len(f.Z), : f.width]


@kernel
def _add_spin(f: Integrated, dZ: Matrix) -> None:
    """dZ += −[ω]× Z, in each rotation's rows."""
    firsts = f.geometry.rotations
    for k in range(len(firsts)):
        j = firsts[k]
        spin = rotations.triple(f.rate.value, j)
        for i in range(1, f.width):
            turned = rotations.cross(spin, rotations.column_triple(f.trial, j, i))
            for axis in range(3):
                dZ[j + axis, i] -= turned[axis]


@kernel
def _differentiate(f: Integrated, s: int) -> int:
    """dZ/dt at `trial`, into stage s."""
    rate = f.rate
    Z = f.trial
    dZ = _stage_slope(f, s)
    size = len(f.Z)
    for i in range(size):
        rate.x[i] = Z[i, 0]
    status = call(rate.evaluate if f.width == 1 else rate.expand, rate)
    states = len(rate.value)
    columns = f.slope.shape[1]
    clear(dZ)
    if f.width > 1:
        multiply(dZ[:states], rate.slope[:, :size], Z)
        _add_spin(f, dZ)
        dQ = dZ[:, 1 + columns :]
        for i in range(size):
            for j in range(i + 1):
                dQ[i, j] = dQ[j, i] = dQ[i, j] + dQ[j, i]
            dQ[i, i] += f.drift[i]
        for i in range(states):
            add(dZ[i][1 + size : 1 + columns], 1.0, rate.slope[i][size:])
            add(dQ[i][:states], 1.0, f.Qc.cov[i])
    to_rate(f.geometry, rate.value, rate.x)
    for i in range(states):
        dZ[i, 0] = rate.value[i]
    return status


@kernel
def _rewind(f: Integrated) -> bool:
    """After a step, whose end the rate was last given: keep rotation vectors within π."""
    if not rewind(f.geometry, f.rate.x):
        return False
    for i in range(len(f.Z)):
        f.Z[i, 0] = f.rate.x[i]
    return True


@kernel
def _combine(f: Integrated, total: Matrix, s: int, h: float) -> float:
    """total += h Σ tableau[s, r]·slope r. Returns how far into the step that reaches."""
    reach = 0.0
    for r in range(min(s, STAGES)):
        reach += f.tableau[s, r]
        for i in range(len(total)):
            add(total[i][: f.width], h * f.tableau[s, r], _stage_slope(f, r)[i])
    return reach * h


@kernel
def _unit(f: Integrated, j: int) -> float:
    return float(f.std[j] or abs(f.x[j]) or 1.0)


@kernel
def _ratio(error: float, size: float) -> float:
    if not math.isfinite(error + size):
        return math.inf
    return abs(error) / size if error != 0.0 else 0.0


@kernel
def _relative_error(f: Integrated, h: float) -> float:
    Z = f.trial
    error = f.error
    first_Q = 1 + f.slope.shape[1]
    worst = 0.0
    leeway = NOISY_TOLERANCE / TOLERANCE if dot(f.noise, f.noise) > 0.0 else 1.0
    for i in range(len(Z)):
        size = f.std[i] + abs(Z[i, 0] - f.Z[i, 0]) + abs(Z[i, 0] - f.x[i]) + 1e-6 * abs(Z[i, 0])
        if i < len(f.noise):
            size += h * f.noise[i] / TOLERANCE
        worst = max(worst, _ratio(error[i, 0], size))
        if f.width == 1:
            continue
        for j in range(len(f.x)):
            size = _unit(f, i) / _unit(f, j) + abs(Z[i, 1 + j])
            worst = max(worst, _ratio(error[i, 1 + j], leeway * size))
        size = 1e-4 * _unit(f, i) ** 2 + abs(Z[i, first_Q + i])
        worst = max(worst, _ratio(error[i, first_Q + i], leeway * size))
    return worst / (1.0 + f.given.leeway)


@kernel
def _try_step(f: Integrated, t: float, h: float, first: int) -> int:
    """Write Z(t + h) to `trial`, and its error. Stages before `first` are known already."""
    for s in range(first, STAGES):
        copy(f.trial[:, : f.width], f.Z)
        f.given.t = t + _combine(f, f.trial, s, h)
        status = _differentiate(f, s)
        if status:
            return status
    clear(f.error[:, : f.width])
    _combine(f, f.error, STAGES, h)
    return OK


@stage
def integrate(f: Integrated) -> int:
    start = f.given.t
    left = f.given.dt
    longest = f.max_step or left
    h = longest
    shortest = longest / REFINEMENT if f.max_step else 1e-10 * left
    if left > MOST_STEPS_IN_A_GAP * longest:
        return TOO_MANY_STEPS
    work = STAGES * (100 + len(f.Z) * (len(f.x) + len(f.Z) * f.width))
    first = 0
    rejections = 0
    gauge_at = 4
    fill(f.noise, 0.0)
    most_steps = MAX_STEPS
    if f.max_step:
        most_steps += int(left / shortest)
    for _ in range(most_steps):
        f.given.substeps += 1
        if 0 < f.given.most_substeps < f.given.substeps:
            return TOO_STIFF
        h = left if left <= h * (1 + 1e-9) else min(h, left / 2)
        status = spend(f.given, work) or _try_step(f, start + (f.given.dt - left), h, first)
        f.given.t = start
        first = 0 if status else 1
        if status and (status != OUT_OF_DOMAIN or h <= shortest * (1 + 1e-6)):
            return status
        error = math.inf if status else _relative_error(f, h)
        if f.gauge and TOLERANCE < error < math.inf:
            rejections += 1
            if rejections == gauge_at:
                gauge_at *= 8
                status = call(f.gauge, f.physics)
                if status:
                    return status
                error = _relative_error(f, h)
        if error <= TOLERANCE or h <= shortest * (1 + 1e-6):
            if error == math.inf:
                return NOT_FINITE
            if error > 1e-2 and f.max_step:
                f.given.warnings |= COARSE_STEPS
            copy(f.Z[:, : f.width], f.trial)
            copy(_stage_slope(f, 0), _stage_slope(f, STAGES - 1))
            if _rewind(f):
                first = 0
            left -= h
            if left == 0.0:
                return OK
        growth = min(max(0.9 * (TOLERANCE / error) ** 0.2, 0.1), 5.0)
        h = min(max(h * growth, shortest), longest)
    return TOO_STIFF


@kernel
def _run(f: Integrated, width: int) -> int:
    f.width = width
    assign(f.rate.x, 1.0, f.x)
    clear(f.Z[:, :width])
    for i in range(len(f.Z)):
        f.Z[i, 0] = f.x[i]
        f.Z[i, 1 + i] = 1.0
    status = call(f.integrate, f)
    for i in range(len(f.Z)):
        f.value[i] = f.Z[i, 0]
    return status


@stage
def evaluate(f: Integrated) -> int:
    return _run(f, 1)


@stage
def expand(f: Integrated) -> int:
    status = _run(f, f.Z.shape[1])
    copy(f.slope, f.Z[:, 1:])
    copy(f.Q.cov, f.Z[:, 1 + f.slope.shape[1] :])
    # Truncation can leave Q short of semidefinite. The factor then drops that part.
    for i in range(len(f.Z)):
        f.Q.cov[i, i] = max(f.Q.cov[i, i], 0.0)
    call(f.Q.factorise, f.Q)
    return status
