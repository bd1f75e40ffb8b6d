"""The dynamics and the sensors of a model, compiled once to be called many times from Python."""

from contextlib import AbstractContextManager
from typing import NamedTuple

import numpy as np

from statlin import gaussian, rules
from statlin.callables.map_functions import MapFunction
from statlin.engine import widened
from statlin.engine.linearizer import step_length, with_resting
from statlin.engine.system import Equation, Scope, System
from statlin.filterpy.conventions import flat_input, flat_state
from statlin.gaussian import Contents, Gaussian
from statlin.kernels import maps
from statlin.kernels.basics.geometry import Space
from statlin.kernels.maps.callbacks import Callbacks
from statlin.models.state_space import StateSpace
from statlin.rules import Linearization, Rule
from statlin.support import checks
from statlin.support.caching import cached_property
from statlin.support.checks import Array
from statlin.support.facade import inside
from statlin.support.hints import RowLike


class Moment(NamedTuple):
    """When the dynamics or the sensors are evaluated, and under what input."""

    u: RowLike | None
    t: float
    dt: float
    row: int


class PartMap:
    """The dynamics or one sensor. Call `at` first, and then any of the others."""

    def __init__(self, system: System, part: Equation, rule: Rule) -> None:
        self.system = system
        self.part = part
        self.rule = rules.Taylor() if part.is_linear else rule
        seen = system.size if rules.sees_spread(self.rule) else 0
        self.given = maps.Given(u=np.zeros(len(system.inputs)), dt=1.0)
        scope = Scope(self.given, Callbacks(), np.zeros((seen, seen)))
        self.varying = None
        if callable(part.noise):
            label = f"{part.noise_name} of {part.label}"
            self.varying = MapFunction(label, part.noise(scope), scope.callbacks, scope.cov)
        stated = np.zeros((part.noise_size,) * 2) if callable(part.noise) else part.noise_matrix
        self.stated = gaussian.factorised(stated)
        f, self.step_noise = part.build(scope, self.stated)
        self.function = MapFunction(part.label, f, scope.callbacks, scope.cov)
        self.symbols = scope.symbols
        self.of_symbols: Array | None = None  # their noise, if this moment's rule has found it

    def at(self, moment: Moment) -> "PartMap":
        u = moment.u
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
        given.t = moment.t
        given.dt = moment.dt
        given.row = moment.row
        self.of_symbols = None
        return self

    def value(self, x: Array) -> Array:
        with self._around(x):
            return self.function(x)

    def linearize(self, at: Gaussian) -> Linearization:
        found, self.of_symbols = widened.linearize(self.rule, self.function, self.symbols, at)
        return found

    def omega(self, x: Array) -> Array:
        """What frozen unknowns add, which no value shows."""
        with self._around(x):
            return self.function.own_omega(x)

    def noise(self, x: Array) -> Array:
        """R, or the Q of a step from x, with what noise symbols add."""
        varying = self.varying
        if varying is not None:
            value = varying(x[: len(varying.map.x)]).reshape(self.stated.cov.shape)
            self.stated.cov[:] = checks.as_covariance(varying.name, value)
        if self.of_symbols is not None:
            return self.stated.cov + self.of_symbols
        if self.step_noise is not self.stated:  # a flow's or the symbols' comes with the slope
            with self._around(x):
                self.function.jacobian(x)
        return np.array(self.step_noise.cov)

    def _around(self, x: Array) -> AbstractContextManager[None]:
        """Forget the last belief, about which angles would be unwrapped."""
        return self.function.around(gaussian.assemble(Contents(x, np.zeros(len(x)))), 0.0, 0.0)


class ModelMaps:
    """A whole model under any rule: what an `Adapter` and its filters evaluate."""

    def __init__(self, model: StateSpace) -> None:
        self.model = model
        self.size = len(model.prior.mean)
        self.period: float | None = getattr(model.dynamics, "dt", None)
        self.state_space = Space(tuple(inside(model).angles))
        self._built: list[tuple[Rule, list[PartMap]]] = []  # a user's rule need not be hashable

    def __reduce__(self) -> tuple[type["ModelMaps"], tuple[StateSpace]]:
        return ModelMaps, (self.model,)  # compiled code does not pickle

    @cached_property
    def output_space(self) -> Space:
        spec = inside(self.model)
        angles = [
            spec.system.columns(k).start + angle
            for k, part in enumerate(spec.system.sensors)
            for angle in spec.angles_of(k + 1, part.size)
        ]
        return Space(tuple(angles))

    def as_state(self, x: RowLike) -> Array:
        return checks.as_vector("x", flat_state(self.model, "x", x), self.size)

    def dynamics(self, rule: Rule, moment: Moment) -> PartMap:
        checked = moment._replace(dt=step_length(self.period, moment.dt))
        return self._under(rule)[0].at(checked)

    def sensors(self, rule: Rule, moment: Moment) -> list[PartMap]:
        return [sensor.at(moment) for sensor in self._under(rule)[1:]]

    def transition(self, at: Gaussian, dynamics: PartMap) -> Linearization:
        """One step of the whole state, in which constants and weights stay where they are."""
        return with_resting(dynamics.linearize(at), self.size)

    def step_noise(self, x: Array, dynamics: PartMap) -> Array:
        Q = dynamics.noise(x)
        drift = np.diag(inside(self.model).system.drift * dynamics.given.dt)
        return np.asarray(np.pad(Q, (0, self.size - len(Q))) + drift)

    def measurement(self, at: Gaussian, sensors: list[PartMap]) -> Linearization:
        """All sensors as one."""
        from scipy.linalg import block_diag

        H, b, Omega = zip(*(sensor.linearize(at) for sensor in sensors), strict=True)
        return Linearization(np.vstack(H), np.concatenate(b), block_diag(*Omega))

    def _under(self, rule: Rule) -> list[PartMap]:
        """The dynamics and then the sensors."""
        for known, found in self._built:
            if known == rule:
                return found
        spec = inside(self.model)
        found = [PartMap(spec.system, part, rule) for part in spec.parts]
        self._built.append((rule, found))
        return found
