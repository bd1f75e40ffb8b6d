"""Passing a rule's points through noise symbols.

The rule linearizes a wider map, of [x; z], under a belief in which z is standard normal and each
symbol is its z times its standard deviation. The slope in z then joins the step's noise.
"""

import math

from statlin.backend import Address, Addresses, Matrix, Vector, call, kernel, stage
from statlin.kernels.basics.linalg import assign, copy, fill
from statlin.kernels.basics.status import OK
from statlin.kernels.kalman.belief import Belief
from statlin.kernels.kalman.linear import Linear, RuleWork
from statlin.kernels.kalman.tasks import run_all
from statlin.kernels.maps import Map
from statlin.kernels.maps.noisy import Noisy, add_effects, find_stds


class Widened(Map):
    """narrow(x), with the symbols of the physics inside it set by z."""

    size_symbols: Address  # the stage to call first, with x at the mean
    narrow: Map
    physics: Noisy
    shares: Matrix  # by symbol: the weight of each output's scale in its own
    stretches: Vector  # by symbol: the root of that scale


class Widening(RuleWork):
    """A step's rule, run on `wide`. The step's value, H and omega are parts of that one's."""

    map: Widened
    at: Belief
    UH: Matrix
    wide: Linear
    rule: Addresses  # its stages, which take `wide`
    finds_UH: int


def under_rule(step: Linear) -> Linear:
    """What a step's rule works on: the step itself, unless it is widened."""
    work = getattr(step, "rule_work", None)
    return work.wide if isinstance(work, Widening) else step


@kernel
def _run_narrow(f: Widened, is_expanding: bool) -> int:
    narrow = f.narrow
    physics = f.physics
    width = len(narrow.x)
    assign(narrow.x, 1.0, f.x)
    for j in range(len(physics.n)):
        physics.n[j] = physics.stds[j] * f.stretches[j] * f.x[width + j]
    status = call(narrow.expand if is_expanding else narrow.evaluate, narrow)
    fill(physics.n, 0.0)
    return status


@stage
def evaluate(f: Widened) -> int:
    return _run_narrow(f, False)


@stage
def expand(f: Widened) -> int:
    """slope = [the slope in x, that in z, the narrow map's factor of Omega]."""
    status = _run_narrow(f, True)
    physics = f.physics
    width = len(f.narrow.x)
    copy(f.slope[:, :width], f.narrow.slope)
    copy(f.slope[:, len(f.x) :], f.narrow.slope[:, width:])
    for i in range(len(f.value)):
        for j in range(len(physics.n)):
            f.slope[i, width + j] = physics.G[i, j] * physics.stds[j] * f.stretches[j]
    return status


@stage
def size_symbols(f: Widened) -> int:
    """Find the symbols' spread at the map's x. As with Q, the mean's serves all the points."""
    physics = f.physics
    for j in range(len(f.stretches)):
        log_scale = 0.0
        for i in range(len(physics.scales)):
            log_scale += f.shares[j, i] * math.log(physics.scales[i])
        f.stretches[j] = math.exp(log_scale / 2)
    assign(f.narrow.x, 1.0, f.x)
    # Only evaluating the whole map gives the physics its variables.
    return call(f.narrow.evaluate, f.narrow) or find_stds(physics)


@stage
def widen(work: Widening) -> int:
    """Copy the belief into the wide one, whose part for z never changes."""
    f = work.map
    width = len(f.narrow.x)
    wide = work.wide.at
    assign(wide.mean[:width], 1.0, work.at.mean)
    copy(wide.spread[:width, :width], work.at.spread)
    assign(f.x, 1.0, wide.mean)
    return OK


@stage
def run_wide(work: Widening) -> int:
    return call(work.map.size_symbols, work.map) or run_all(work.rule, work.wide)


@stage
def narrow_down(work: Widening) -> int:
    """Leave the slope in x to the step, and add that in z to its noise."""
    f = work.map
    wide = work.wide
    effects = f.physics.effects
    width = len(f.narrow.x)
    copy(work.UH[:width], wide.UH)
    for i in range(len(effects)):
        for j in range(len(f.stretches)):
            slope = wide.UH[width + j, i] if work.finds_UH else wide.H[i, width + j]
            effects[i, j] = slope / f.stretches[j]
    return add_effects(f.physics)
