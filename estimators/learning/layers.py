"""Where a function's hidden units go, and the shape of the prior on their weights.

Units come in groups: one along each argument, one across each pair, and one across all. Each
straight line is a group too, so that a steep function need not be a curved one. Within a group
each level is twice as fine as the last. A weight's prior variance v is

    log v = α − γ·level − log(units in its level)

with a size α and a smoothness γ for each group and output, which `evidence` finds.
"""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from statlin.backend import Indices
from statlin.models.fixed_layer import FixedLayer
from statlin.support.checks import Array, Mask

STEEPNESS = 0.7  # of a unit, in spacings between units
MARGIN = 1.25  # how far the units along an argument go, where its data end at 1
ACROSS = 1.4  # and those across several
GOLDEN = 0.618034
SAMPLE = 1000  # rows from which the density of an argument is taken


class Level(NamedTuple):
    group: int
    level: int
    A: Array
    c: Array


@dataclass(frozen=True, eq=False)
class Layout:
    """A layer, and for each of its features the group, level and count of its level."""

    layer: FixedLayer
    members: tuple[tuple[int, ...], ...]  # the arguments of each group; the constant has none
    groups: Indices
    levels: Array
    counts: Array

    def sum_by_level(self, values: Array) -> Array:
        """For each feature, the sum of these values over its level of its group."""
        _, level = np.unique([self.groups, self.levels], axis=1, return_inverse=True)
        return np.asarray(np.bincount(level.ravel(), values)[level.ravel()], dtype=float)

    def only(self, is_kept: Mask) -> Self:
        """With only some features. Those before the units always stay."""
        plain = 1 + self.layer.inputs
        units = is_kept[plain:]
        layer = replace(self.layer, A=self.layer.A[units], c=self.layer.c[units])
        return replace(
            self,
            layer=layer,
            groups=self.groups[is_kept],
            levels=self.levels[is_kept],
            counts=self.counts[is_kept],
        )


def lay_out(visited: Array, outputs: int, seed: int, ridges: Sequence[Array] = ()) -> Layout:
    """A layer for a function whose arguments took these values. See `ridges` for those."""
    size = visited.shape[1]
    low = visited.min(axis=0)
    high = visited.max(axis=0)
    centre = (low + high) / 2
    # An argument that never moved gets so short a reach that any other value is far away.
    reach = np.maximum((high - low) / 2, 1e-9 * np.maximum(np.abs(centre), 1e-100))
    z = ((visited - centre) / reach)[:: 1 + len(visited) // SAMPLE]

    singles = [(i,) for i in range(size)]
    members: list[tuple[int, ...]] = [(), *singles, *singles]
    members += itertools.combinations(range(size), 2)
    if size > 2:
        members.append(tuple(range(size)))
    rng = np.random.default_rng(seed)
    levels: list[Level] = []
    for group, arguments in enumerate(members[1 + size :], 1 + size):
        if len(arguments) == 1:
            levels += _along(group, arguments[0], z)
        else:
            levels += _across(group, arguments, size, rng)
    for direction in ridges:
        levels += _along_ridge(len(members), direction, z)
        members.append(tuple(range(size)))

    A = np.vstack([each.A for each in levels])
    c = np.concatenate([each.c for each in levels])
    sizes = [len(each.c) for each in levels]
    return Layout(
        FixedLayer(centre, reach, A, c, unseen=np.zeros(outputs)),
        tuple(members),
        groups=np.append(np.arange(1 + size), np.repeat([each.group for each in levels], sizes)),
        levels=np.append(np.zeros(1 + size), np.repeat([each.level for each in levels], sizes)),
        counts=np.append(np.ones(1 + size), np.repeat(sizes, sizes)),
    )


def _along(group: int, argument: int, z: Array) -> Iterator[Level]:
    """Units that are evenly spaced in a blend of the argument and its rank among the data."""
    from scipy.special import erf

    size = z.shape[1]
    grid = np.linspace(-4, 4, 801)
    warped = grid / 2 + erf((grid[:, None] - z[:, argument]) / 0.1).mean(axis=1) / 2
    density = np.gradient(warped, grid)
    finest = 5 if size == 1 else 3
    for level in range(-1, finest + 1):
        half = int(np.ceil(MARGIN * 2.0**level))
        centres = np.interp(np.arange(-half, half + 1) / 2.0**level, warped, grid)
        slopes = STEEPNESS * 2.0**level * np.interp(centres, grid, density)
        A = np.zeros((len(centres), size))
        A[:, argument] = slopes
        yield Level(group, level, A, -slopes * centres)


def _along_ridge(group: int, direction: Array, z: Array) -> Iterator[Level]:
    """As for a function whose one argument is z · direction."""
    mixed = z @ direction
    centre = (mixed.min() + mixed.max()) / 2
    reach = np.ptp(mixed) / 2
    for each in _along(group, 0, (mixed[:, None] - centre) / reach):
        yield each._replace(A=each.A * direction / reach, c=each.c - each.A[:, 0] * centre / reach)


def _across(
    group: int, arguments: tuple[int, ...], size: int, rng: np.random.Generator
) -> Iterator[Level]:
    """Ridges in all directions. With many arguments each pair gets fewer."""
    counts = {2: (24, 24, 24, 48), 3: (16, 16, 24)}.get(size, (10, 12))
    if len(arguments) > 2:
        counts = (16, 24, 32)
    for level, count in enumerate(counts, -1):
        if len(arguments) == 2:
            angles = np.pi * ((GOLDEN * np.arange(count) + 0.1) % 1)
            directions = np.column_stack([np.cos(angles), np.sin(angles)])
        else:
            directions = rng.standard_normal((count, len(arguments)))
            directions /= np.linalg.norm(directions, axis=1, keepdims=True)
        slope = STEEPNESS * 2.0**level
        A = np.zeros((count, size))
        A[:, arguments] = slope * directions
        yield Level(group, level, A, -slope * np.linspace(-ACROSS, ACROSS, count))
