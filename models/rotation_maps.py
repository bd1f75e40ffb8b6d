"""Functions that read rotations or give them; `kernels.maps.charts` has their arithmetic."""

import copy
from collections.abc import Sequence
from typing import Self

import numpy as np

from statlin.engine.plan import indices
from statlin.engine.system import Scope
from statlin.kernels import maps
from statlin.kernels.basics.geometry import Space
from statlin.kernels.maps import charts
from statlin.models.functions import Formulas, FunctionSpec, Matrices, ShownCall
from statlin.models.names import ModelNames


class RotationFormulas(FunctionSpec):
    """Expressions, some of whose outputs are rotations.

    formulas: one for each plain output, and four for each rotation: its quaternion, with w first.
    rotations: the first of each rotation's three outputs.
    """

    size: int

    def __init__(self, formulas: Formulas, rotations: Sequence[int]) -> None:
        self.formulas = formulas
        self.rotations = tuple(rotations)
        self.symbols = formulas.symbols
        self.size = formulas.size - len(rotations)

    @property
    def sources(self) -> list[int]:
        """For each output, its place among the formulas. A quaternion's w has no output."""
        return [j + sum(first <= j for first in self.rotations) for j in range(self.size)]

    def check(self, name: str, names: ModelNames) -> None:
        self.formulas.check(name, names)

    def outputs_with(self, name: str, size: int) -> tuple[int, ...]:
        inner = set(self.formulas.outputs_with(name, self.formulas.size))
        for first in self.rotations:
            quaternion = range(self.sources[first] - 1, self.sources[first] + 3)
            if inner.intersection(quaternion):
                inner.update(quaternion)
        return tuple(j for j, source in enumerate(self.sources) if source in inner)

    def slope_symbols(self, name: str) -> frozenset[str]:
        return self.symbols

    def build(self, name: str, names: ModelNames, size: int, scope: Scope) -> maps.Map:
        inner = self.formulas.build(name, names, self.formulas.size, scope)
        fields = maps.buffers(len(inner.x), size, has_slope=self.formulas.has_slope) | {
            "x": inner.x,
            "std": inner.std,
            "geometry": Space(rotations=self.rotations).struct(),
        }
        return charts.ToRotations(
            evaluate=charts.evaluate_to.address,
            expand=charts.expand_to.address if inner.expand else 0,
            given=scope.given,
            unread=inner.unread,
            inner=inner,
            sources=indices(self.sources),
            **fields,
        )

    def for_samples(self, *, may_be_random: bool) -> Self:
        twin = copy.copy(self)
        twin.formulas = self.formulas.for_samples(may_be_random=may_be_random)
        return twin

    def summary(self, names: ModelNames) -> ShownCall | str:
        return self.formulas.summary(names)


def reads_rotation(function: FunctionSpec, names: ModelNames) -> bool:
    """Whether it may depend on any rotation in the state."""
    places = [first + axis for first in names.rotations for axis in range(3)]
    if isinstance(function, Matrices):
        return bool(function.A[..., places].any())
    if isinstance(function, (Formulas, RotationFormulas)):
        return any(names.states[k] in function.symbols for k in places)
    return bool(places)


def around(inner: maps.Map, function: FunctionSpec, names: ModelNames) -> maps.Map:
    """The function's map, with a slope that is in the small turns of the state's rotations."""
    is_expanded = inner.expand and inner.slope.flags.writeable
    if not (is_expanded and reads_rotation(function, names)):
        return inner
    # An output may mention only some of a rotation's entries, but a turn moves all three.
    unread = min(inner.unread, len(inner.x) - max(names.rotations) - 3)
    return charts.OfRotations(
        evaluate=charts.evaluate_of.address,
        expand=charts.expand_of.address,
        given=inner.given,
        x=inner.x,
        std=inner.std,
        value=inner.value,
        slope=np.zeros_like(inner.slope),
        geometry=inner.geometry,
        domain=Space(rotations=names.rotations).struct(),
        unread=unread,
        inner=inner,
    )
