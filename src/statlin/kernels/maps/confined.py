"""A map that is called only within bounds, wherever it is asked for its value.

Sigma points and ensemble members may lie beyond a bound. To clip them would squeeze the variance
at every step. So the map is continued by its mirror image through the nearest point c inside,

    f(c + d) = f(c) − (f(c − d) − f(c)),

which leaves a straight line straight, and needs no slope. An entry that `is_mirrored` does not mark
is only clipped, as suits the state in a rate of change.
"""

from statlin.backend import Matrix, Vector, call, kernel, stage
from statlin.kernels.basics.bounds import Box, clip, touches
from statlin.kernels.basics.geometry import minus, plus
from statlin.kernels.basics.linalg import assign
from statlin.kernels.basics.status import OK
from statlin.kernels.maps import Map

# How far inside a bound a slope is taken, in standard deviations.
NEAR = 1e-9
MIDWAY = 1e-3
FAR = 0.25  # the slope of √x there is that of its chord over one deviation
STEEPENING = 3.0  # from MIDWAY to NEAR, beyond which a slope counts as infinite on the bound
LEAST_DEVIATION = 1e-6


class Confined(Map):
    """It shares `std`, `value` and `slope` with `inner`."""

    inner: Map
    box: Box
    is_mirrored: Vector  # by bounded entry: 1 or 0
    beyond: Vector  # d, by bounded entry
    centre: Vector
    change: Vector
    midway: Matrix  # the slope in each bounded entry


@kernel
def _enter(f: Confined) -> float:
    """Give `inner` c. Returns the share of d that fits in the box on the other side, or zero."""
    box = f.box
    c = f.inner.x
    assign(c, 1.0, f.x)
    clip(box, c)
    share = 0.0
    for i in range(len(box.entries)):
        j = box.entries[i]
        f.beyond[i] = f.x[j] - c[j] if f.is_mirrored[i] else 0.0
        if abs(f.beyond[i]) > 0.0:
            share = min(share or 1.0, (box.high[i] - box.low[i]) / abs(f.beyond[i]))
    return share


@stage
def evaluate(f: Confined) -> int:
    inner = f.inner
    share = _enter(f)
    status = call(inner.evaluate, inner)
    if status or share == 0.0:
        return status
    assign(f.centre, 1.0, f.value)
    for i in range(len(f.beyond)):
        inner.x[f.box.entries[i]] -= share * f.beyond[i]
    clip(f.box, inner.x)
    status = call(inner.evaluate, inner)
    minus(inner.geometry, f.change, f.value, f.centre)
    assign(f.change, -1.0 / share, f.change)
    plus(inner.geometry, f.value, f.centre, f.change)
    return status


@kernel
def _expand_inside(f: Confined, depth: float) -> int:
    """With each entry that touches a bound moved that far inside."""
    box = f.box
    x = f.inner.x
    for i in range(len(box.entries)):
        j = box.entries[i]
        width = box.high[i] - box.low[i]
        unit = min(max(f.std[j], LEAST_DEVIATION * min(width, 1.0)), width)
        if f.x[j] <= box.low[i]:
            x[j] = box.low[i] + max(depth * unit, 1e-15 * abs(box.low[i]))
        elif f.x[j] >= box.high[i]:
            x[j] = box.high[i] - max(depth * unit, 1e-15 * abs(box.high[i]))
    clip(box, x)
    return call(f.inner.expand, f.inner)


@kernel
def _slope_on_bound(f: Confined) -> int:
    """The limit from inside. If that is infinite, as for √x, the slope across the belief."""
    entries = f.box.entries
    status = _expand_inside(f, MIDWAY)
    for k in range(len(f.midway)):
        for i in range(len(entries)):
            f.midway[k, i] = f.slope[k, entries[i]]
    status = status or _expand_inside(f, NEAR)
    for k in range(len(f.midway)):
        for i in range(len(entries)):
            if abs(f.slope[k, entries[i]]) > STEEPENING * abs(f.midway[k, i]):
                return status or _expand_inside(f, FAR)
    return status


@stage
def expand(f: Confined) -> int:
    """Beyond a bound, it follows the tangent at c."""
    inner = f.inner
    _enter(f)
    if not touches(f.box, f.x):
        return call(inner.expand, inner)
    status = _slope_on_bound(f)
    _enter(f)
    status = status or call(inner.evaluate, inner)
    if status:
        return status
    for k in range(len(f.change)):
        f.change[k] = 0.0
        for i in range(len(f.beyond)):
            f.change[k] += f.slope[k, f.box.entries[i]] * f.beyond[i]
    assign(f.centre, 1.0, f.value)
    plus(inner.geometry, f.value, f.centre, f.change)
    return OK
