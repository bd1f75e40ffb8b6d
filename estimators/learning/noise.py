"""The factors on Q, R and the noise symbols that the data favour.

Looking back over a pass gives, for each source of noise, how much of it the data `found`, and how
much was `expected`. At the likelihood's maximum the two are equal, and their ratio is the factor
that leads there. The user's own values count as a guess that is good to a factor of ten.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import optimize
from scipy.sparse import csgraph

from statlin.backend import Indices
from statlin.estimators.learning import factors
from statlin.estimators.learning.passes import Passes
from statlin.models.noise import Noise, ScaledNoise
from statlin.models.state_space import StateSpace, with_components
from statlin.support.checks import Array
from statlin.support.facade import inside

TRUST = 2 / np.log(10) ** 2  # twice the precision of the guess, in log variance
LONGEST_STEP = 5.0
MOST_BOOST = 8.0


class Balance(NamedTuple):
    found: Array
    expected: Array


class _Adjoints(NamedTuple):
    """Of one part's steps, in its own outputs."""

    pulls: Array  # (steps, size)
    spreads: Array  # (steps, size, size)


def _adjoints(passes: Passes) -> Iterator[_Adjoints]:
    for part, (tape, steps) in enumerate(zip(passes.tapes, passes.taken, strict=True)):
        pulls = tape.pulls.reshape(-1, tape.size)[:steps]
        spreads = _by_step(tape.spreads, tape.size, steps)
        if part:
            yield _turned(_Adjoints(pulls, spreads), _by_step(tape.whiteners, tape.size, steps))
        else:
            yield _Adjoints(pulls, spreads)


def _by_step(lines: Array, size: int, steps: int) -> Array:
    return lines[: steps * size].reshape(steps, size, lines.shape[1])


def _turned(adjoints: _Adjoints, M: Array) -> _Adjoints:
    pulls = np.einsum("kij,kj->ki", M, adjoints.pulls)
    return _Adjoints(pulls, M @ adjoints.spreads @ M.transpose(0, 2, 1))


def white_balance(passes: Passes) -> Balance:
    """For white noise of unit variance in place of each function's each output."""
    found = np.zeros(passes.tapes[0].levers.shape[1])
    expected = np.zeros(len(found))
    for tape, steps, adjoints in zip(passes.tapes, passes.taken, _adjoints(passes), strict=True):
        levers = _by_step(tape.levers, tape.size, steps)
        pulls, spreads = _turned(adjoints, levers.transpose(0, 2, 1))
        found += np.sum(pulls**2, axis=0)
        expected += np.einsum("kii->i", spreads)
    return Balance(found, expected)


def rescaled(passes: Passes, scales: Array, free: tuple[str, ...]) -> tuple[Array, float]:
    """Better factors after a look back, and how far that move was, in squared standard errors."""
    better = scales.copy()
    moved = 0.0
    for part, adjoints in enumerate(_adjoints(passes)):
        if ("R" if part else "Q") not in free or passes.taken[part] == 0:
            continue
        for members, balance in _balances(passes, part, adjoints):
            if balance.expected > 0:
                step = _step(balance, np.log(scales[members[0]]))
                better[members] *= np.exp(step)
                moved += float(balance.expected) * step**2
    return better, moved


def _balances(passes: Passes, part: int, adjoints: _Adjoints) -> Iterator[tuple[Indices, Balance]]:
    """Each source of noise in a part, with the places of the factors that it moves."""
    tape = passes.tapes[part]
    steps = passes.taken[part]
    places = passes.run_on.places[part]
    noises = _by_step(tape.noises, tape.size, steps)
    effects = _by_step(tape.effects, tape.size, steps)
    if passes.system.equations[part].is_flow:
        # The noise of a step enters half way through it, on average.
        halfway = (np.eye(tape.size) + _by_step(tape.slopes, tape.size, steps)) / 2
        adjoints = _turned(adjoints, halfway.transpose(0, 2, 1))
        noises = noises * tape.durations[:steps, None, None]
        effects = effects * np.sqrt(tape.durations[:steps, None, None])
    found = np.einsum("ki,kij,kj->i", adjoints.pulls, noises, adjoints.pulls)
    expected = np.einsum("kij,kji->i", noises, adjoints.spreads)
    # Correlated entries share a factor, so that their noise keeps its directions.
    count, groups = csgraph.connected_components(noises.any(axis=0))
    for group in range(count):
        members = np.flatnonzero(groups == group)
        yield places.entries.start + members, Balance(found[members].sum(), expected[members].sum())
    pulls, spreads = _turned(adjoints, effects.transpose(0, 2, 1))
    found = np.sum(pulls**2, axis=0)
    expected = np.einsum("kii->i", spreads)
    for j in range(len(found)):
        yield np.array([places.symbols.start + j]), Balance(found[j], expected[j])


class Pace:
    """Lengthens the steps of a factor that keeps going one way, and halves them if it turns.

    A noise that is a small share of what the filter sees would otherwise creep.
    """

    def __init__(self, size: int) -> None:
        self.boosts = np.ones(size)
        self.last = np.zeros(size)

    def hastened(self, scales: Array, better: Array) -> Array:
        steps = np.log(better / scales)
        ratios = np.divide(steps, self.last, out=np.zeros(len(steps)), where=self.last != 0)
        self.last = steps
        # Steps that shrink by a steady ratio have this much further to go.
        self.boosts = np.clip(self.boosts / np.clip(1 - ratios, 0.5, 2.0), 0.25, MOST_BOOST)
        longest = np.maximum(np.abs(steps), 1.0)
        return np.asarray(scales * np.exp(np.clip(self.boosts * steps, -longest, longest)))


def _step(balance: Balance, so_far: float) -> float:
    """In log variance. Newton's method can run away here, so the root is bracketed."""

    def slope(step: float) -> float:
        return float(balance.found * np.exp(-step) - balance.expected - TRUST * (so_far + step))

    if slope(LONGEST_STEP) > 0:
        return LONGEST_STEP
    if slope(-LONGEST_STEP) < 0:
        return -LONGEST_STEP
    return float(optimize.brentq(slope, -LONGEST_STEP, LONGEST_STEP, xtol=1e-6))


def with_scales(model: StateSpace, scales: Array) -> StateSpace:
    """The model with each variance multiplied by its factor; see `factors`."""
    if (scales == 1).all():
        return model
    components = []
    for component, places in zip(inside(model).components, factors.places(model), strict=True):
        if (scales[places.entries] != 1).any():
            component = component.with_noise(_scaled(component.noise, scales[places.entries]))
        if component.symbols:
            by_name = zip(component.symbols.names, scales[places.symbols], strict=True)
            component = component.with_symbol_factors(dict(by_name))
        components.append(component)
    return with_components(model, components, {})


def _scaled(noise: Noise, scales: Array) -> object:
    entries = noise.entries
    if entries is None:
        return ScaledNoise(noise.name, noise.given, scales)
    if entries.ndim >= 2:
        return entries * np.sqrt(np.outer(scales, scales))
    return entries * scales
