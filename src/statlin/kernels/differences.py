"""Slopes by central differences, with a step that each column finds for itself.

The step starts from the belief's own units. It shrinks where the function bends, and grows where
the change is lost in the rounding of the function's value.
"""

import math

import numpy as np

from statlin.backend import Address, Fixed, Vector, call, kernel, stage
from statlin.kernels.linalg import assign, dot, fill
from statlin.kernels.maps import Given, Map, buffers, probe
from statlin.kernels.status import OK, OUT_OF_DOMAIN

ERROR = 1e-9  # a bound on the rounding in such a slope, as a share of its size
ROUNDING = 1e-15  # of the function's value


class Differenced(Map):
    """A map whose slope, from column `known` on, comes from differences."""

    jacobian: Address
    known: Fixed
    centre: Vector
    ahead: Vector
    behind: Vector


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
    bend, rise = f.ahead[i] + f.behind[i], f.ahead[i] - f.behind[i]
    return bool(abs(bend) <= 1e-4 * abs(rise) + 1e3 * ROUNDING * abs(f.centre[i]))


@kernel
def _agrees(f: Differenced, i: int, j: int, span: float, short: float, share: float) -> bool:
    """Whether new probes match the slope so far, within the rounding of the shorter span."""
    slope = (f.ahead[i] - f.behind[i]) / span
    return bool(
        abs(slope - f.slope[i, j]) <= share * abs(slope) + ROUNDING * abs(f.centre[i]) / short
    )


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
    """Whether some output moved by less than this share of its value, or none moved at all."""
    is_flat, is_faint = True, False
    for i in range(len(f.centre)):
        is_flat &= f.slope[i, j] == 0.0
        is_faint |= 0.0 < abs(f.slope[i, j]) * step < share * abs(f.centre[i])
    return is_faint or (is_flat and dot(f.centre, f.centre) > 0.0)


@kernel
def _difference(f: Differenced, j: int) -> int:
    std = f.std[j]
    status, step = _shrink(f, j, max(6e-6 * abs(f.x[j]), 1e-5 * (std or 1.0)))
    for _ in range(5):
        if status or 0.0 < std <= step or not _is_lost(f, j, step, 1e-7 if std else 1e-4):
            break
        longer = std or 1e4 * step
        status, span = _probe_both(f, j, longer)
        is_better = False
        for i in range(len(f.centre)):
            if _is_straight(f, i) and _agrees(f, i, j, span, 2 * step, 0.0):
                f.slope[i, j], is_better = (f.ahead[i] - f.behind[i]) / span, True
        if not is_better:
            break
        step = longer
    return status


@stage
def differentiate(f: Differenced) -> int:
    status = call(f.evaluate, f)
    assign(f.centre, 1.0, f.value)
    if f.jacobian:
        status = status or call(f.jacobian, f)
    if math.isfinite(dot(f.centre, f.centre)):
        for j in range(f.known, len(f.x)):
            status = status or _difference(f, j)
    assign(f.value, 1.0, f.centre)
    return status


def differenced(variables: int, outputs: int, given: Given, has_slope: bool) -> Differenced:
    """A map that lacks only its `evaluate`."""
    probes = {name: np.zeros(outputs) for name in ("centre", "ahead", "behind")}
    arrays = buffers(variables, outputs, has_slope=has_slope)
    return Differenced(expand=differentiate.address, given=given, **arrays, **probes)
