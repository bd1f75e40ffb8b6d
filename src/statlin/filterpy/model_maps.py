"""The dynamics or one sensor of a model, compiled once to be called many times from Python."""

from contextlib import AbstractContextManager
from typing import Any

import numpy as np

from statlin import gaussian, rules
from statlin.callables.map_functions import MapFunction
from statlin.engine.system import Part, Scope, System
from statlin.filterpy.conventions import flat_input
from statlin.gaussian import Gaussian, Parts
from statlin.kernels import maps
from statlin.kernels.maps.callbacks import Callbacks
from statlin.rules import Linearization, Rule
from statlin.support import checks
from statlin.support.checks import Array


class PartMap:
    """Call `at` to say when and under what input, and then any of the others."""

    def __init__(self, system: System, part: Part, rule: Rule) -> None:
        self.system = system
        self.part = part
        self.rule = rules.Taylor() if part.is_linear else rule
        sees_spread = not rules.compiled(self.rule) or rules.network_settings(self.rule)[0] > 0
        self.given = maps.Given(u=np.zeros(len(system.inputs)), dt=1.0)
        scope = Scope(self.given, Callbacks(), np.zeros((system.size * sees_spread,) * 2))
        self.varying = None
        if callable(part.noise):
            label = f"{part.noise_name} of {part.label}"
            self.varying = MapFunction(label, part.noise(scope), scope.callbacks, scope.cov)
        stated = np.zeros((part.noise_size,) * 2) if callable(part.noise) else part.noise_matrix
        self.stated = gaussian.factorised(stated)
        f, self.step_noise = part.build(scope, self.stated)
        self.function = MapFunction(part.label, f, scope.callbacks, scope.cov)

    def at(self, u: Any, t: float, dt: float, row: int) -> "PartMap":
        given = self.given
        names = self.system.inputs
        if u is not None and not names:
            raise ValueError("u was given, but the model has no inputs")
        if u is not None:
            given.u[:] = checks.as_vector("u", flat_input(names, u), len(names))
        elif self.part.needs or self.part.may_need:
            raise ValueError(
                f"u must be given: {self.part.label} depends on {checks.listed(names)}"
            )
        given.t = t
        given.dt = dt
        given.row = row
        return self

    def value(self, x: Array) -> Array:
        with self._around(x):
            return self.function(x)

    def linearize(self, at: Gaussian) -> Linearization:
        return rules.apply(self.rule, self.function, at)

    def omega(self, x: Array) -> Array:
        """What frozen unknowns add, which no value shows."""
        with self._around(x):
            return self.function.own_omega(x)

    def noise(self, x: Array) -> Array:
        """R, or the Q of a step from x."""
        if (varying := self.varying) is not None:
            value = varying(x[: len(varying.map.x)]).reshape(self.stated.cov.shape)
            self.stated.cov[:] = checks.as_covariance(varying.name, value)
        if self.step_noise is not self.stated:  # a flow integrates its noise with its slope
            with self._around(x):
                self.function.jacobian(x)
        return np.array(self.step_noise.cov)

    def _around(self, x: Array) -> AbstractContextManager[None]:
        """Forget the last belief, about which angles would be unwrapped."""
        return self.function.around(gaussian.assemble(Parts(x, np.zeros(len(x)))), 0.0, 0.0)
