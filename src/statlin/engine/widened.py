"""Gives a rule a map and a belief that take in the noise symbols; see `kalman.widening`."""

from collections.abc import Callable

import numpy as np

from statlin import gaussian, rules
from statlin.backend import Address
from statlin.callables.map_functions import MapFunction
from statlin.engine.system import Symbols
from statlin.gaussian import Gaussian
from statlin.kernels import maps
from statlin.kernels.kalman import widening
from statlin.kernels.kalman.belief import Belief
from statlin.kernels.kalman.linear import Linear, run_rule
from statlin.kernels.kalman.tasks import addresses
from statlin.rules import CompiledRule, Linearization, Rule
from statlin.support.checks import Array


def is_wanted(symbols: Symbols, rule: CompiledRule | None) -> bool:
    """Whether a rule could find more in the symbols than their slope. None is a Python rule."""
    return not symbols.is_first_order and (rule is None or not rule.is_first_order)


def _widened(narrow: maps.Map, symbols: Symbols) -> widening.Widened:
    physics = symbols.physics
    count = len(physics.n)
    f = widening.Widened(
        evaluate=widening.evaluate.address,
        expand=widening.expand.address,
        size_symbols=widening.size_symbols.address,
        given=narrow.given,
        narrow=narrow,
        physics=physics,
        shares=symbols.shares,
        stretches=np.ones(count),
        **maps.buffers(len(narrow.x) + count, len(narrow.value), maps.noise_columns(narrow)),
    )
    f.value = narrow.value
    f.geometry = narrow.geometry
    f.domain = narrow.domain
    return f


def wire(
    step: Linear, symbols: Symbols, wire_rule: Callable[[Linear], list[Address]], finds_UH: bool
) -> list[Address]:
    """As `CompiledRule.wire`, where `wire_rule` connects the rule itself to a wider linear."""
    f = _widened(step.map, symbols)
    symbols.physics.is_widened = True
    width = len(step.map.x)
    size = step.at.size + len(f.stretches)
    spread = np.zeros((size, size))
    white = np.arange(width, len(f.x))
    spread[white, white] = 1.0
    at = Belief(
        size=size,
        is_root=step.at.is_root,
        mean=np.zeros(size),
        spread=spread,
        geometry=step.at.geometry,
    )
    wide = Linear(map=f, at=at)
    rule = addresses(wire_rule(wide))
    step.value = wide.value
    step.H = wide.H[:, :width]
    step.omega = wide.omega
    step.UH = np.zeros((len(step.at.mean), len(f.value)))
    step.rule_work = widening.Widening(
        stages=addresses([widening.widen, widening.run_wide, widening.narrow_down]),
        map=f,
        at=step.at,
        UH=step.UH,
        wide=wide,
        rule=rule,
        finds_UH=finds_UH,
    )
    return [run_rule.address]


def linearize(
    rule: Rule, narrow: MapFunction, symbols: Symbols | None, at: Gaussian
) -> tuple[Linearization, Array | None]:
    """Any rule on any map, outside a filter.

    If the rule's points passed through symbols, this also gives the covariance that its slope in
    them adds to the noise. Like Q and R, that is no part of Omega.
    """
    if symbols is None or not is_wanted(symbols, rules.compiled(rule)):
        return rules.apply(rule, narrow, at), None
    f = _widened(narrow.map, symbols)
    function = MapFunction(narrow.name, f, narrow.callbacks, narrow.cov)
    width = len(narrow.map.x)
    count = len(f.stretches)
    unread = len(at.mean) - width
    white = Gaussian(np.zeros(count + unread), np.repeat([1.0, 0.0], [count, unread]))
    wide = gaussian.stacked([gaussian.marginal(at, slice(width)), white])
    f.x[:width] = at.mean[:width]
    symbols.physics.is_widened = True
    try:
        function.run(f.size_symbols, f)
        H, b, Omega = rules.apply(rule, function, wide)
    finally:
        symbols.physics.is_widened = False
    effects = H[:, width : width + count]
    found = Linearization(np.pad(H[:, :width], ((0, 0), (0, unread))), b, Omega)
    return found, effects @ effects.T
