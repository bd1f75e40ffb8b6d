"""Linearizes one equation of a model outside any filter."""

import numpy as np

from statlin import gaussian, rules
from statlin.callables.map_functions import MapFunction
from statlin.engine import widened
from statlin.engine.listening import Listening
from statlin.engine.system import Equation, Scope, Symbols, System
from statlin.gaussian import Gaussian
from statlin.kernels import maps
from statlin.rules import Linearization, Rule
from statlin.support import checks, labels
from statlin.support.checks import Array
from statlin.support.hints import RowLike


def as_function(equation: Equation, given: maps.Given) -> MapFunction:
    """An equation's map, with any noise symbols at zero."""
    return _built(equation, given, 0)[0]


def _built(
    equation: Equation, given: maps.Given, moments_of: int
) -> tuple[MapFunction, Symbols | None]:
    """Its networks can take moments of a belief of `moments_of` entries."""
    callbacks = Listening()
    callbacks.listen(given)
    scope = Scope(given, callbacks, np.zeros((moments_of, moments_of)))
    f, _ = equation.build(
        scope, gaussian.factorised(np.zeros((equation.noise_size, equation.noise_size)))
    )
    return MapFunction(equation.label, f, scope.callbacks, scope.cov), scope.symbols


def step_length(period: float | None, dt: float | None) -> float:
    """The time that one step takes. A model that has a `period` of its own allows no other."""
    step = (period or 1.0) if dt is None else checks.as_number("dt", dt, above=0)
    if period and abs(step / period - 1) > 1e-9:
        raise ValueError(f"dt must be the model's own step of {period}, got {step}")
    return step


def with_resting(step: Linearization, size: int) -> Linearization:
    """A step of the leading entries, as one of all `size`. The others keep their value."""
    H, b, Omega = step
    resting = size - len(H)
    if not resting:
        return step
    H = np.vstack([H, np.eye(resting, H.shape[1], len(H))])
    return Linearization(H, np.pad(b, (0, resting)), np.pad(Omega, (0, resting)))


class Linearizer:
    """`in_inputs` is the same equation with the inputs as variables, after the states."""

    def __init__(
        self, system: System, equation: Equation, in_inputs: Equation, *, is_step: bool
    ) -> None:
        self.system = system
        self.equation = equation
        self.in_inputs = in_inputs
        self.is_step = is_step

    def around(
        self, at: Gaussian, rule: Rule, u: RowLike | None, dt: float | None, t: float
    ) -> Linearization:
        size = self.system.size
        inputs = self._inputs(u)
        given = maps.Given(
            u=inputs, t=checks.as_number("t", t), dt=step_length(self.system.period, dt)
        )
        rule = rules.Taylor() if self.equation.is_linear else rule
        function, symbols = _built(self.equation, given, size if rules.sees_spread(rule) else 0)
        found, _ = widened.linearize(rule, function, symbols, at)
        if len(inputs):
            B = self._slope_in_inputs(at, given)
            found = Linearization(np.hstack([found.H, B]), found.b - B @ inputs, found.Omega)
        return with_resting(found, size) if self.is_step else found

    def _slope_in_inputs(self, at: Gaussian, given: maps.Given) -> Array:
        function = as_function(self.in_inputs, given)
        point = gaussian.stacked([at, Gaussian(given.u, 0.0)])
        with function.around(point, 0.0, 0.0):
            return function.jacobian(point.mean)[:, self.system.size :]

    def _inputs(self, u: RowLike | None) -> Array:
        names = self.system.inputs
        equation = self.equation
        if u is not None:
            return checks.as_vector("u", labels.inputs_in_order(u, names, is_row=True), len(names))
        if (equation.needs or equation.may_need) and not self.in_inputs.is_linear:
            raise ValueError(f"u must be given: {equation.label} depends on {checks.listed(names)}")
        return np.zeros(len(names))
