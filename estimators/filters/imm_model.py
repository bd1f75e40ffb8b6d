"""The models of an IMM's modes, taken together as one model."""

import math
from collections.abc import Iterable, Sequence

import numpy as np

from statlin import gaussian
from statlin.engine import sizes
from statlin.engine.imm_state import ImmLayout
from statlin.engine.state import KalmanLayout
from statlin.engine.system import Equation, System
from statlin.estimators.running.kalman_setup import KalmanSetup
from statlin.gaussian import Gaussian
from statlin.kernels.basics.bounds import Bounds, Ends
from statlin.kernels.basics.geometry import Space
from statlin.models.bounds import check_mean
from statlin.models.entries import RotationEntry
from statlin.models.model_spec import ModelSpec
from statlin.models.names import ModelNames
from statlin.models.rotation import axis_names
from statlin.support import checks
from statlin.support.caching import cached_property
from statlin.support.checks import Array
from statlin.support.facade import Facade, inside


class ModeSet:
    """The `ModelFacts` of several models: all their names, in order of appearance.

    setups: the modes' own.
    probabilities: of the modes, at the first row.
    """

    def __init__(self, setups: list[KalmanSetup], probabilities: Array) -> None:
        self.setups = setups
        self.probabilities = probabilities
        specs = self._specs
        self.states = _union(spec.states for spec in specs)
        self.inputs = _union(spec.inputs for spec in specs)
        self.angle_names = _union(setup.model.angles for setup in setups)
        self.angles = tuple(sorted(map(self.states.index, self.angle_names)))
        self.rotation_names = _union(spec.rotation_names for spec in specs)
        self.rotations = tuple(self.states.index(f"{name}_x") for name in self.rotation_names)
        plain = _union(spec.names.states for spec in specs)  # a truth may leave out the rest
        is_leading = plain == self.states[: len(plain)]
        self.names = ModelNames(plain if is_leading else self.states, (), self.inputs, {})
        self.labels: tuple[str, ...] = ()
        place = {name: k for k, name in enumerate(self.states)}
        self.places = [[place[name] for name in spec.states] for spec in specs]
        self.steps_vary_by_row = any(spec.steps_vary_by_row for spec in specs)
        self._best_named = max(range(len(specs)), key=lambda j: _named_sensors(specs[j]))
        self.sensors = self._sensing.sensors
        for j, spec in enumerate(specs):
            self._check_sensors(j, spec)
            self._check_states(j, spec)

    @property
    def _specs(self) -> list[ModelSpec]:
        return [inside(setup.model) for setup in self.setups]

    @property
    def _bounds(self) -> dict[str, Ends]:
        """Of the states."""
        specs = self._specs
        return {
            name: ends
            for spec in specs
            for name, ends in spec.bounds.items()
            if name in spec.states
        }

    @property
    def _sensing(self) -> ModelSpec:
        """The mode whose names for the outputs serve for all."""
        return inside(self.setups[self._best_named].model)

    def _check_sensors(self, j: int, spec: ModelSpec) -> None:
        if list(spec.sensors) != list(self.sensors):
            raise ValueError(
                f"filters must all have the sensors {checks.listed(self.sensors)}, in that order, "
                f"but filter {j} has {checks.listed(spec.sensors)}"
            )
        for k, (name, sensor) in enumerate(spec.sensors.items(), 1):
            theirs = sensor.outputs
            ours = self.sensors[name].outputs
            declared = {spec.declared_size(k), self._sensing.declared_size(k)} - {None}
            if len(declared) > 1 or (theirs and ours and theirs != ours):
                raise _other_outputs(j, spec, self._sensing)

    def _check_states(self, j: int, spec: ModelSpec) -> None:
        own_angles = self.setups[j].model.angles
        if odd := sorted(set(self.angle_names) & set(spec.states) - set(own_angles)):
            raise ValueError(f"{odd[0]!r} is an angle in some filters, but not in filter {j}")
        for name in self.rotation_names:
            if name not in spec.rotation_names and set(axis_names(name)) & set(spec.states):
                raise ValueError(f"{name!r} is a rotation in some filters, but not in filter {j}")
        for i, other in enumerate(self._specs[:j]):
            for name in set(spec.states) & set(other.states):
                if spec.bounds.get(name) != other.bounds.get(name):
                    raise ValueError(f"{name!r} has other bounds in filter {j} than in filter {i}")
        others = _union(other.states for i, other in enumerate(self._specs) if i != j)
        if others and set(others).isdisjoint(spec.states):
            raise ValueError(
                f"states are matched by name, but filter {j} shares none of its "
                f"{checks.listed(spec.states)} with the others; name them with states="
            )

    @property
    def outputs(self) -> tuple[str, ...]:
        return self._sensing.outputs

    @property
    def measured_rotations(self) -> tuple[tuple[RotationEntry, ...], ...]:
        return self._sensing.measured_rotations

    @property
    def uses_time(self) -> bool:
        return any(spec.uses_time for spec in self._specs)

    @cached_property
    def prior(self) -> Gaussian:
        """The mean and covariance of the modes' priors together."""
        layout = self.starting_from([spec.prior for spec in self._specs])
        return layout.belief(layout.fresh(None))

    def as_belief(self, name: str, value: object) -> Gaussian:
        belief = gaussian.as_belief(name, value, len(self.states))
        belief = gaussian.in_order(name, belief, self.states)
        check_mean(name, belief.mean, self.states, self._bounds)
        return belief

    def layout(self, layouts: list[KalmanLayout], beliefs: Sequence[Gaussian] = ()) -> ImmLayout:
        """That of a buffer whose modes have these layouts."""
        return ImmLayout(self.system, layouts, self.places, self.probabilities, beliefs)

    def starting_from(self, beliefs: list[Gaussian]) -> ImmLayout:
        """The layout whose new buffers hold these beliefs, one for each mode."""
        numbers = sum(sizes.filter_numbers(setup.system, setup.recipe) for setup in self.setups)
        what = f"a bank of {len(beliefs):,} filters"
        checks.check_size(what, numbers, "use fewer modes or states")
        pairs = zip(self.setups, beliefs, strict=True)
        return self.layout([setup.layout(belief) for setup, belief in pairs], beliefs)

    @cached_property
    def system(self) -> System:
        systems = [spec.system for spec in self._specs]
        for j, spec in enumerate(self._specs):
            if _shapes(spec) != _shapes(self._sensing):
                raise _other_outputs(j, spec, self._sensing)
        periods = [system.period for system in systems if system.period]
        if periods and not math.isclose(min(periods), max(periods), rel_tol=1e-9):
            raise ValueError(f"filters must all take steps of the same dt, got {periods}")
        return self._sensing.system._replace(
            size=len(self.states),
            states=self.states,
            inputs=self.inputs,
            angles=self.angles,
            bounds=Bounds.among(self.states, self._bounds),
            rotations=self.rotations,
            drift=np.zeros(len(self.states)),
            is_joint=False,
            varies_by_row=any(system.varies_by_row for system in systems),
            period=max(periods, default=0.0),
            needs_even_times=any(system.needs_even_times for system in systems),
            dynamics=self._merged(0),
            sensors=tuple(self._merged(1 + k) for k in range(len(self.sensors))),
        )

    def _merged(self, k: int) -> Equation:
        """The dynamics (k = 0) or a sensor, as one that needs every input that some mode's does."""
        specs = self._specs
        needs = {self.inputs.index(spec.inputs[i]) for spec in specs for i in spec.parts[k].needs}
        may_need = any(spec.parts[k].may_need for spec in specs)
        return self._sensing.parts[k]._replace(needs=tuple(sorted(needs)), may_need=may_need)

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name != "system"}


class Modes(Facade[ModeSet]):
    """An IMM's `model`: the names of all its modes' models, in order of appearance."""

    def __init__(self, modes: ModeSet) -> None:
        self._inner = modes

    @property
    def states(self) -> tuple[str, ...]:
        """The names of the states that any mode has."""
        return self._inner.states

    @property
    def inputs(self) -> tuple[str, ...]:
        """The names of the inputs that any mode takes."""
        return self._inner.inputs

    @property
    def outputs(self) -> tuple[str, ...]:
        """The names of the outputs, which all the modes share."""
        return self._inner.outputs

    @property
    def angles(self) -> tuple[str, ...]:
        """The names of the states that are angles."""
        return self._inner.angle_names

    @property
    def prior(self) -> Gaussian:
        """The mean and covariance of the modes' priors together."""
        return self._inner.prior

    def __repr__(self) -> str:
        return f"Modes({len(self._inner.setups)}, states={checks.listed(self.states)})"


def _union(groups: Iterable[Iterable[str]]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(name for group in groups for name in group))


def _named_sensors(spec: ModelSpec) -> int:
    return sum(sensor.outputs is not None for sensor in spec.sensors.values())


def _shapes(spec: ModelSpec) -> list[tuple[int, Space]]:
    """Each sensor's size, angles and rotations."""
    return [(size, spec.space_of(k, size)) for k, size in enumerate(spec.sizes) if k]


def _other_outputs(j: int, spec: ModelSpec, first: ModelSpec) -> ValueError:
    return ValueError(
        f"filters must all have the outputs {checks.listed(first.outputs)}, with the same angles "
        f"and rotations among them, but filter {j} has {checks.listed(spec.outputs)}"
    )
