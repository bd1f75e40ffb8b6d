"""Keeps a wild sample from ruining a network, and applies an outlier rule to its targets.

A long step leaves the linearization behind, while the covariance shrinks as if the step were
right. A linear filter would only be biased, but a network does not recover.
"""

import math

from statlin.backend import Address, Fixed, Matrix, Struct, Vector, call, kernel, stage
from statlin.kernels.basics.linalg import (
    Covariance,
    add,
    assign,
    copy,
    dot,
    solve_lower,
    solve_upper,
)
from statlin.kernels.basics.status import OK
from statlin.kernels.variants.outliers import VARIATIONAL_STEPS

DEFAULT = 0  # the codes of the outlier rules
GATE = 1
HUBER = 2
STUDENT = 3
WILD_NIS = 62.0  # with two more for each output: for one, eight standard deviations
WILD_INPUT = 8.0  # times the reach
LARGEST_TARGET = 1e100  # so that its square is finite
MEMORY = 10.0  # samples, over which the usual surprise is averaged


class Usual(Struct):
    """What the samples have been like. A wild one doubles either measure, so none locks itself."""

    surprise: float  # the mean NIS for each output, and at least 1
    reach: float  # the largest input
    rejections: int  # in a row, by a gate


class Guard(Struct):
    """`weigh` compares a residual with spread + noise, and says what to add to the noise."""

    weigh: Address
    usual: Usual
    rule: Fixed
    threshold: float  # of the NIS, or Student's degrees of freedom
    residual: Vector
    spread: Matrix  # H P Hᵀ
    noise: Matrix  # R + Omega
    total: Covariance
    solved: Vector
    column: Vector
    added: Matrix
    wildness: float  # the NIS over the most that is not wild, and at least 1
    is_changed: int  # whether `added` is to be used
    is_rejected: int


class Guarded(Struct):
    """Many samples. Each matrix but `residuals` stacks one block for each."""

    guard: Guard
    residuals: Matrix
    spreads: Matrix
    noises: Matrix  # which this raises
    wildness: Vector
    is_rejected: Vector


@kernel
def _solve(guard: Guard, noise_weight: float) -> float:
    """With S = spread + noise_weight·noise, leaves S⁻¹ residual in `solved`. Returns the NIS."""
    total = guard.total
    for i in range(len(guard.residual)):
        for j in range(len(guard.residual)):
            total.cov[i, j] = guard.spread[i, j] + noise_weight * guard.noise[i, j]
        guard.solved[i] = min(max(guard.residual[i], -LARGEST_TARGET), LARGEST_TARGET)
    call(total.factorise, total)
    solve_lower(total.root, guard.solved)
    nis = dot(guard.solved, guard.solved)
    solve_upper(total.root, guard.solved)
    return nis


@kernel
def _student_weight(guard: Guard) -> float:
    """The factor on the noise, as in `outliers.student`."""
    outputs = len(guard.residual)
    a = 1.0
    for _ in range(VARIATIONAL_STEPS):
        _solve(guard, a)
        assign(guard.solved, a, guard.solved)
        expected = 0.0
        for i in range(outputs):
            assign(guard.column, 1.0, guard.noise[i])
            expected += guard.solved[i] * dot(guard.column, guard.solved)
            solve_lower(guard.total.root, guard.column)
            solve_upper(guard.total.root, guard.column)
            expected += a * (1 - a * guard.column[i])
        a = (guard.threshold + max(expected, 0.0)) / (guard.threshold + outputs)
    return a


@kernel
def _add_noise(guard: Guard, of_noise: float, of_spread: float) -> None:
    guard.is_changed = True
    for i in range(len(guard.residual)):
        for j in range(len(guard.residual)):
            guard.added[i, j] = of_noise * guard.noise[i, j] + of_spread * guard.spread[i, j]


@stage
def weigh(guard: Guard) -> int:
    """By default S ← wildness·S, so the further off a wild target is, the less it moves."""
    usual = guard.usual
    outputs = len(guard.residual)
    nis = _solve(guard, 1.0)
    guard.wildness = max(nis / (usual.surprise * (WILD_NIS + 2 * outputs)), 1.0)
    seen = min(nis / outputs, (MEMORY + 1) * usual.surprise)
    usual.surprise = max(usual.surprise + (seen - usual.surprise) / MEMORY, 1.0)
    guard.is_changed = False
    guard.is_rejected = False
    if guard.rule == GATE:
        guard.is_rejected = nis > guard.threshold
        usual.rejections = usual.rejections + 1 if guard.is_rejected else 0
    elif guard.rule == STUDENT:
        _add_noise(guard, _student_weight(guard) - 1, 0.0)
    else:
        factor = math.sqrt(nis / guard.threshold) if guard.rule == HUBER else guard.wildness
        if factor > 1.0:
            _add_noise(guard, factor - 1, factor - 1)
    return OK


@kernel
def is_out_of_reach(usual: Usual, x: Vector) -> bool:
    size = 0.0
    for j in range(len(x)):
        size = max(size, abs(x[j]))
    reach = usual.reach
    usual.reach = min(max(size, reach), 2 * reach)
    return size > WILD_INPUT * reach


@stage
def weigh_each(batch: Guarded) -> int:
    guard = batch.guard
    outputs = len(guard.residual)
    for k in range(len(batch.residuals)):
        noise = batch.noises[k * outputs : (k + 1) * outputs]
        assign(guard.residual, 1.0, batch.residuals[k])
        copy(guard.spread, batch.spreads[k * outputs : (k + 1) * outputs])
        copy(guard.noise, noise)
        call(guard.weigh, guard)
        batch.wildness[k] = guard.wildness
        batch.is_rejected[k] = guard.is_rejected
        if guard.is_changed:
            for i in range(outputs):
                add(noise[i], 1.0, guard.added[i])
    return OK
