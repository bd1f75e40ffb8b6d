"""Slopes by central differences, with a step that each column finds for itself.

The step starts from the belief's own units. It shrinks where the function bends, and grows where
the change is lost in the rounding of the function's value. Such short steps are misled by a
function with noise in it, so one to three further calls check the slopes across the belief. Outputs
that fail go to `callables.roughness`.

A value whose terms cancel is rounded as coarsely as those terms are. They show only once the slopes
are known, so the slopes are then taken a second time.
"""

import math

import numpy as np

from statlin.backend import Address, Fixed, Vector, call, kernel, stage
from statlin.kernels.basics.geometry import shorten
from statlin.kernels.basics.linalg import add, assign, dot, fill
from statlin.kernels.basics.status import OK, OUT_OF_DOMAIN
from statlin.kernels.maps import Given, Map, buffers, probe

ERROR = 1e-9  # a bound on the rounding in such a slope, as a share of its size
ROUNDING = 1e-15  # of an output's size
NEAR = 2.0**-8  # shares of the reach
NUDGE = 2.0**-14
CANCELLED = 10.0  # terms have cancelled if they add up to this many times their sum
DROWNED = 1e-8  # and a change of under this share of them has lost too many digits


class Differenced(Map):
    """A map whose slope, from column `known` on, comes from differences."""

    jacobian: Address
    known: Fixed
    centre: Vector
    size: Vector  # of each output, which its rounding is a share of
    steps: Vector  # that each column was taken over
    ahead: Vector
    behind: Vector
    explore: Address  # `evaluate` away from the mean, where any failure only gives NaN
    mend: Address  # takes the slopes of the `doubted` outputs again
    gauge: Address  # measures the noise of every output
    noise: Vector  # the most that was measured since it was last cleared, for an integrator
    origin: Vector
    reach: Vector  # the move over which slopes are checked
    curve: Vector  # what the bends seen so far would add over that move
    far: Vector  # what the slopes miss over it
    stalled: Vector  # 1 for each output that stopped moving as a step shrank, as on a stair
    doubted: Vector  # positive for each output that has not passed the check


@kernel
def _probe_both(f: Differenced, j: int, step: float) -> tuple[int, float]:
    """The changes on both sides, NaN outside the domain, and the exact distance between them."""
    x = f.x[j]
    f.x[j] = high = x + step
    status = probe(f, f.centre, f.ahead)
    f.x[j] = low = x - step
    status = status or probe(f, f.centre, f.behind)
    f.x[j] = x
    if status == OUT_OF_DOMAIN:
        fill(f.ahead, math.nan)
    return OK if status == OUT_OF_DOMAIN else status, high - low


@kernel
def _is_straight(f: Differenced, i: int) -> bool:
    bend = f.ahead[i] + f.behind[i]
    rise = f.ahead[i] - f.behind[i]
    return bool(abs(bend) <= 1e-4 * abs(rise) + 1e3 * ROUNDING * f.size[i])


@kernel
def _agrees(f: Differenced, i: int, j: int, span: float, short: float, share: float) -> bool:
    """Whether new probes match the slope so far, within the rounding of the shorter span."""
    slope = (f.ahead[i] - f.behind[i]) / span
    return bool(abs(slope - f.slope[i, j]) <= share * abs(slope) + ROUNDING * f.size[i] / short)


@kernel
def _shrink(f: Differenced, j: int, step: float) -> tuple[int, float]:
    """With no spread to go by, an odd function can look straight, so two steps must agree."""
    for attempt in range(6):
        status, span = _probe_both(f, j, step)
        is_settled = f.std[j] > 0.0 or attempt > 0
        for i in range(len(f.centre)):
            is_settled &= _is_straight(f, i) and (
                f.std[j] > 0.0 or _agrees(f, i, j, span, span, 1e-6)
            )
            if attempt > 0 and f.slope[i, j] != 0.0 and f.ahead[i] == f.behind[i] == 0.0:
                f.stalled[i] = 1.0
        if is_settled and f.std[j] == 0.0:
            return status, 100 * step
        for i in range(len(f.centre)):
            f.slope[i, j] = (f.ahead[i] - f.behind[i]) / span
        if status or is_settled or step < 1e-11 * abs(f.x[j]) or (attempt == 3 and f.std[j] > 0.0):
            return status, step
        step /= 100.0
    return OK, 100 * step


@kernel
def _is_lost(f: Differenced, j: int, step: float, share: float) -> bool:
    """Whether some output moved by less than this share of its size, or none moved at all."""
    is_flat = True
    is_faint = False
    for i in range(len(f.centre)):
        is_flat &= f.slope[i, j] == 0.0
        is_faint |= 0.0 < abs(f.slope[i, j]) * step < share * f.size[i]
    return is_faint or (is_flat and dot(f.centre, f.centre) > 0.0)


@kernel
def _difference(f: Differenced, j: int) -> int:
    std = f.std[j]
    unit = std or 1.0
    status, step = _shrink(f, j, max(6e-6 * abs(f.x[j]), 1e-5 * unit))
    for i in range(len(f.centre)):
        f.curve[i] += 0.5 * (f.ahead[i] + f.behind[i]) * (f.reach[j] / step) ** 2
    for _ in range(5):
        if status or 0.0 < std <= step or not _is_lost(f, j, step, 1e-7 if std else 1e-4):
            break
        longer = std or 1e4 * step
        status, span = _probe_both(f, j, longer)
        is_better = False
        for i in range(len(f.centre)):
            if _is_straight(f, i) and _agrees(f, i, j, span, 2 * step, 0.0):
                f.slope[i, j] = (f.ahead[i] - f.behind[i]) / span
                is_better = True
        if not is_better:
            break
        step = longer
    f.steps[j] = step
    return status


@kernel
def _terms(f: Differenced, i: int) -> float:
    """The size of the terms that output i is a sum of, as far as its slopes show them."""
    total = abs(f.centre[i])
    for j in range(f.known, len(f.x)):
        total += abs(f.slope[i, j] * f.x[j])
    return float(total)


@kernel
def _allow_for_terms(f: Differenced) -> bool:
    """Enlarge the size of each output whose terms drown a step. Returns whether there is any."""
    is_any_drowned = False
    for i in range(len(f.centre)):
        terms = _terms(f, i)
        if not CANCELLED * f.size[i] < terms < math.inf:
            continue
        is_drowned = f.stalled[i] > 0.0
        for j in range(f.known, len(f.x)):
            is_drowned |= 0.0 < abs(f.slope[i, j]) * f.steps[j] < DROWNED * terms
        if is_drowned:
            f.size[i] = terms
            is_any_drowned = True
    return is_any_drowned


@kernel
def _difference_all(f: Differenced) -> int:
    for i in range(len(f.centre)):
        f.size[i] = abs(f.centre[i])
    for _ in range(2):
        fill(f.curve, 0.0)
        fill(f.stalled, 0.0)
        for j in range(f.known, len(f.x)):
            f.reach[j] = reach_of(f.x[j], f.std[j], j)
            status = _difference(f, j)
            if status:
                return status
        if not _allow_for_terms(f):
            break
    return OK


@kernel
def reach_of(x: float, std: float, j: int) -> float:
    """A std or a few, and uneven, so that the errors of two columns do not cancel."""
    reach = max(std, min(10.0 * std, 0.02 * abs(x))) or 0.05 * max(abs(x), 1.0)
    return reach * (1.0 - 0.4 * (0.618034 * j % 1.0))


@kernel
def remote_of(x: float, reach: float) -> float:
    """How far to look for the next stair of an output that seems flat."""
    return max(30.0 * reach, 0.3 * max(abs(x), 1.0))


@kernel
def _miss(f: Differenced, share: float, missed: Vector) -> int:
    """What the slopes miss over that share of the reach. An infinite share is a remote move."""
    for j in range(f.known, len(f.x)):
        f.x[j] += share * f.reach[j] if share < math.inf else remote_of(f.x[j], f.reach[j])
    status = call(f.explore, f)
    for i in range(len(missed)):
        missed[i] = f.value[i] - f.centre[i]
        for j in range(f.known, len(f.x)):
            missed[i] -= f.slope[i, j] * (f.x[j] - f.origin[j])
    shorten(f.geometry, missed)
    assign(f.x, 1.0, f.origin)
    return status


@kernel
def _clear_curved(f: Differenced, gentle: float) -> bool:
    """Clear the outputs whose miss is slight, or is a curve of no more than `gentle` of their rise.

    Returns whether any doubt is left.
    """
    for i in range(len(f.centre)):
        rise = 0.0
        for j in range(f.known, len(f.x)):
            rise += abs(f.slope[i, j]) * f.reach[j]
        slack = 1e-5 * rise + ROUNDING / NEAR**2 * _terms(f, i)
        is_curve = abs(f.far[i] - f.curve[i]) <= 0.3 * abs(f.curve[i]) + slack
        if abs(f.far[i]) <= slack or (is_curve and not abs(f.curve[i]) > gentle * rise):
            f.doubted[i] = 0.0
    return dot(f.doubted, f.doubted) > 0.0


@kernel
def _check(f: Differenced) -> int:
    """Doubt each output until a curve or a kink accounts for what its slopes miss."""
    fill(f.doubted, 1.0)
    status = _miss(f, 1.0, f.far)
    for _ in range(3):  # the domain may end within reach
        if status or math.isfinite(dot(f.far, f.far)):
            break
        assign(f.reach, 1.0 / 8.0, f.reach)
        assign(f.curve, 1.0 / 64.0, f.curve)
        status = _miss(f, 1.0, f.far)
    if status or not _clear_curved(f, 0.05):  # a strong curve could hide a wrong slope
        return status
    status = _miss(f, NEAR, f.ahead)  # this sees the terms that mix two variables too
    assign(f.curve, NEAR**-2, f.ahead)
    if status or not _clear_curved(f, math.inf):
        return status
    status = _miss(f, 1.0 - NUDGE, f.behind)
    for i in range(len(f.centre)):
        # What a continuous function has gained on its curve, it is still gaining. Stairs are not.
        turn = (f.far[i] - f.behind[i]) / NUDGE
        gained = abs(f.far[i] - f.curve[i])
        gaining = abs(turn - 2.0 * f.curve[i])
        is_right_nearby = abs(f.curve[i]) <= 4.0 * max(abs(f.far[i]), abs(turn))
        if is_right_nearby and 0.3 * gained <= gaining <= 50.0 * gained:
            f.doubted[i] = 0.0
    return status


@kernel
def _is_flat(f: Differenced, i: int) -> bool:
    row = f.slope[i][f.known :]
    return f.doubted[i] == 0.0 and dot(row, row) == 0.0


@kernel
def _check_flat(f: Differenced) -> int:
    """An output that nothing moves may rest on a stair that is wider than the belief."""
    is_any_flat = False
    for i in range(len(f.centre)):
        is_any_flat |= _is_flat(f, i)
    if not is_any_flat:
        return OK
    status = _miss(f, math.inf, f.far)
    for i in range(len(f.centre)):
        if _is_flat(f, i) and f.far[i] != 0.0:
            f.doubted[i] = 1.0
    return status


@stage
def differentiate(f: Differenced) -> int:
    status = call(f.evaluate, f)
    assign(f.centre, 1.0, f.value)
    if f.jacobian:
        status = status or call(f.jacobian, f)
    if f.known < len(f.x) and math.isfinite(dot(f.centre, f.centre)):
        assign(f.origin, 1.0, f.x)
        status = status or _difference_all(f) or _check(f) or _check_flat(f)
        add(f.doubted, 1.0, f.stalled)
        if not status and dot(f.doubted, f.doubted) > 0.0:
            status = call(f.mend, f)
    assign(f.value, 1.0, f.centre)
    return status


def differenced(variables: int, outputs: int, given: Given, has_slope: bool) -> Differenced:
    """A map that lacks only its stages in Python."""
    by_output = ("centre", "size", "ahead", "behind", "curve", "far", "stalled", "doubted", "noise")
    probes = {name: np.zeros(outputs) for name in by_output}
    probes |= {name: np.zeros(variables) for name in ("origin", "reach", "steps")}
    arrays = buffers(variables, outputs, has_slope=has_slope)
    return Differenced(expand=differentiate.address, given=given, **arrays, **probes)
