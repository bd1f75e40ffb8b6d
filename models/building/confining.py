"""Builds the map that keeps a function from being called outside its variables' bounds."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from statlin.engine.system import NoiseBuilder, Scope
from statlin.kernels import maps
from statlin.kernels.basics.bounds import Bounds
from statlin.kernels.maps import charts, confined
from statlin.models.building.description import PartDescription
from statlin.models.functions import Formulas, FunctionSpec
from statlin.models.names import ModelNames


def around(
    inner: maps.Map,
    function: FunctionSpec,
    names: ModelNames,
    scope: Scope,
    clipped: Collection[str],
) -> maps.Map:
    """`inner` is the function's own map, and is returned if that will do.

    Beyond its bounds the function is flat in the `clipped` variables, and mirrored in the others.
    """
    ends = scope.bounds
    if isinstance(function, Formulas):
        ends = {name: ends[name] for name in function.symbols & ends.keys()}
    bounds = Bounds.among(names.variables, ends)
    is_mirrored = [names.variables[entry] not in clipped for entry in bounds.entries]
    if not bounds or (all(is_mirrored) and function.is_affine(names.variables)):
        return inner
    outputs = len(inner.value)
    has_slope = inner.slope.flags.writeable
    scope.wants_std |= has_slope
    return confined.Confined(
        evaluate=confined.evaluate.address,
        expand=confined.expand.address if has_slope else 0,
        given=inner.given,
        x=np.zeros(len(inner.x)),
        std=inner.std,
        value=inner.value,
        slope=inner.slope,
        geometry=inner.geometry,
        domain=inner.domain,
        unread=inner.unread,
        inner=inner,
        box=bounds.struct(),
        is_mirrored=np.array(is_mirrored, dtype=np.float64),
        beyond=np.zeros(len(bounds)),
        centre=np.zeros(outputs),
        change=np.zeros(outputs),
        midway=np.zeros((outputs if has_slope else 0, len(bounds))),
    )


@dataclass(frozen=True, eq=False)
class ConfinedNoise:
    """Builds a noise's map, which beyond the bounds has its value on them."""

    build: NoiseBuilder
    description: PartDescription

    def __call__(self, scope: Scope) -> maps.Map:
        noise = self.description.noise
        scope.bounds = self.description.bounds
        inner = self.build(scope)
        if not len(inner.x):
            return inner
        return around(inner, noise.stated.function, noise.names, scope, noise.names.variables)


def bare(f: maps.Map) -> maps.Map:
    """The function's own map."""
    while isinstance(f, (confined.Confined, charts.OfRotations)):
        f = f.inner
    return f
