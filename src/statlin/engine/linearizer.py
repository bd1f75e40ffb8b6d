"""Linearizes one part of a model outside any filter."""

from typing import Any

import numpy as np

from statlin import gaussian, rules
from statlin.callables.map_functions import MapFunction
from statlin.engine.listening import Listening
from statlin.engine.system import Part, Scope, System
from statlin.gaussian import Gaussian
from statlin.kernels import maps
from statlin.rules import Linearization, Rule
from statlin.support import checks, labels
from statlin.support.checks import Array


def as_function(part: Part, given: maps.Given, moments_of: int = 0) -> MapFunction:
    """A part's map. Its networks can take moments of a belief of `moments_of` entries."""
    callbacks = Listening()
    callbacks.listen(given)
    scope = Scope(given, callbacks, np.zeros((moments_of, moments_of)))
    f, _ = part.build(scope, gaussian.factorised(np.zeros((part.noise_size, part.noise_size))))
    return MapFunction(part.label, f, scope.callbacks, scope.cov)


class Linearizer:
    """`in_inputs` is the same part with the inputs as variables, after the states."""

    def __init__(self, system: System, part: Part, in_inputs: Part, *, is_step: bool) -> None:
        self.system, self.part, self.in_inputs, self.is_step = system, part, in_inputs, is_step

    def around(self, at: Gaussian, rule: Rule, u: Any, dt: Any, t: Any) -> Linearization:
        size, inputs = self.system.size, self._inputs(u)
        given = maps.Given(u=inputs, t=checks.as_number("t", t), dt=self._step(dt))
        rule = rules.Taylor() if self.part.is_linear else rule
        sees_spread = not rules.compiled(rule) or rules.network_settings(rule)[0] > 0
        function = as_function(self.part, given, size * sees_spread)
        H, b, Omega = rules.apply(rule, function, at)
        if len(inputs):
            function = as_function(self.in_inputs, given)
            point = gaussian.stacked([at, Gaussian(inputs, 0.0)])
            with function.around(point, 0.0, 0.0):
                B = function.jacobian(point.mean)[:, size:]
            H, b = np.hstack([H, B]), b - B @ inputs
        if self.is_step and (resting := size - len(H)):
            H = np.vstack([H, np.eye(resting, H.shape[1], len(H))])
            b, Omega = np.pad(b, (0, resting)), np.pad(Omega, (0, resting))
        return Linearization(H, b, Omega)

    def _inputs(self, u: Any) -> Array:
        names, part = self.system.inputs, self.part
        if u is not None:
            return checks.as_vector("u", labels.inputs_in_order(u, names, is_row=True), len(names))
        if (part.needs or part.may_need) and not self.in_inputs.is_linear:
            raise ValueError(f"u must be given: {part.label} depends on {checks.listed(names)}")
        return np.zeros(len(names))

    def _step(self, dt: Any) -> float:
        period = self.system.period
        step = (period or 1.0) if dt is None else checks.as_number("dt", dt, above=0)
        if period and abs(step / period - 1) > 1e-9:
            raise ValueError(f"dt must be the model's own step of {period}, got {step}")
        return step
