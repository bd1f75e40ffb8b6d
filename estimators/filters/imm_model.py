"""What the modes of an IMM have in common, and the core that runs them."""

import dataclasses
import math
from collections.abc import Iterable
from typing import Any, cast

import numpy as np

from statlin import gaussian
from statlin.engine import sizes
from statlin.engine.imm_engine import BankEngine, BankLayout
from statlin.engine.state import Layout
from statlin.engine.system import System
from statlin.estimators.running.setup import Core
from statlin.gaussian import Gaussian
from statlin.models.functions import Names
from statlin.models.state_space import StateSpace
from statlin.support import checks
from statlin.support.caching import cached_property
from statlin.support.checks import Array


def _union(groups: Iterable[Iterable[str]]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(name for group in groups for name in group))


class _PlainNames:  # SHIM
    def __init__(self, modes: "Modes") -> None:
        self.modes = modes

    def __getattr__(self, name: str) -> Any:
        if name == "uses_time":
            return any(model._uses_time for model in self.modes._models)
        is_public = name in ("prior", "states", "inputs", "outputs")
        return getattr(self.modes, name if is_public else "_" + name)


class Modes:
    """The models of an IMM as data and results see them: all their names, in order of appearance.

    It stands where other filters have a `StateSpace`.
    """

    def __init__(self, cores: list[Core], probabilities: Array) -> None:
        self._cores, self._probabilities = cores, probabilities
        self._models = models = [core.model for core in cores]
        self.states = _union(model.states for model in models)
        self.inputs = _union(model.inputs for model in models)
        self.angles = _union(model.angles for model in models)
        self._angles = tuple(sorted(map(self.states.index, self.angles)))
        plain = _union(model._names.states for model in models)  # a truth may leave out the rest
        is_leading = plain == self.states[: len(plain)]
        self._names = Names(plain if is_leading else self.states, (), self.inputs, {})
        place = {name: k for k, name in enumerate(self.states)}
        self._places = [[place[name] for name in model.states] for model in models]
        self._steps_vary_by_row = any(model._steps_vary_by_row for model in models)
        self._sensing = max(models, key=_named_sensors)
        self._sensors = self._sensing._sensors
        for j, model in enumerate(models):
            self._check(j, model)

    @property
    def _inner(self) -> _PlainNames:  # SHIM
        return _PlainNames(self)

    def _check(self, j: int, model: StateSpace) -> None:
        if list(model._sensors) != list(self._sensors):
            raise ValueError(
                f"filters must all have the sensors {checks.listed(self._sensors)}, in that order, "
                f"but filter {j} has {checks.listed(model._sensors)}"
            )
        for k, (name, sensor) in enumerate(model._sensors.items(), 1):
            theirs, ours = sensor.outputs, self._sensors[name].outputs
            sizes = {model._declared_size(k), self._sensing._declared_size(k)} - {None}
            if len(sizes) > 1 or (theirs and ours and theirs != ours):
                raise _other_outputs(j, model, self._sensing)
        if odd := sorted(set(self.angles) & set(model.states) - set(model.angles)):
            raise ValueError(f"{odd[0]!r} is an angle in some filters, but not in filter {j}")
        others = _union(other.states for i, other in enumerate(self._models) if i != j)
        if others and set(others).isdisjoint(model.states):
            raise ValueError(
                f"states are matched by name, but filter {j} shares none of its "
                f"{checks.listed(model.states)} with the others; name them with states="
            )

    @property
    def outputs(self) -> tuple[str, ...]:
        return self._sensing.outputs

    @cached_property
    def prior(self) -> Gaussian:
        """The mean and covariance of the modes' priors together."""
        layout = Start(self, [model.prior for model in self._models])
        return layout.belief(layout.fresh(None))

    def _as_belief(self, name: str, value: Any) -> Gaussian:
        return gaussian.in_order(
            name, gaussian.as_belief(name, value, len(self.states)), self.states
        )

    def _layout(self, layouts: list[Layout]) -> BankLayout:
        return BankLayout(self._system, layouts, self._places, self._probabilities)

    @cached_property
    def _system(self) -> System:
        systems = [model._system for model in self._models]
        first = self._sensing._system
        for j, model in enumerate(self._models):
            if _shapes(model) != _shapes(self._sensing):
                raise _other_outputs(j, model, self._sensing)
        periods = [system.period for system in systems if system.period]
        if periods and not math.isclose(min(periods), max(periods), rel_tol=1e-9):
            raise ValueError(f"filters must all take steps of the same dt, got {periods}")

        def merged(k: int) -> Any:
            parts = [(model.inputs, model._parts[k]) for model in self._models]
            needs = {self.inputs.index(names[i]) for names, part in parts for i in part.needs}
            may_need = any(part.may_need for _, part in parts)
            return self._sensing._parts[k]._replace(needs=tuple(sorted(needs)), may_need=may_need)

        return first._replace(
            size=len(self.states),
            states=self.states,
            inputs=self.inputs,
            angles=self._angles,
            drift=np.zeros(len(self.states)),
            is_joint=False,
            varies_by_row=any(system.varies_by_row for system in systems),
            period=max(periods, default=0.0),
            needs_even_times=any(system.needs_even_times for system in systems),
            dynamics=merged(0),
            sensors=tuple(merged(1 + k) for k in range(len(first.sensors))),
        )

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_system"}

    def __repr__(self) -> str:
        return f"Modes({len(self._models)}, states={checks.listed(self.states)})"


def _named_sensors(model: StateSpace) -> int:
    return sum(sensor.outputs is not None for sensor in model._sensors.values())


def _shapes(model: StateSpace) -> list[tuple[int, tuple[int, ...]]]:
    """Each sensor's size and angles."""
    return [(size, model._check_size(k, size)) for k, size in enumerate(model._sizes) if k]


def _other_outputs(j: int, model: StateSpace, first: StateSpace) -> ValueError:
    return ValueError(
        f"filters must all have the outputs {checks.listed(first.outputs)}, with the same angles "
        f"among them, but filter {j} has {checks.listed(model.outputs)}"
    )


def _with_weights(belief: Gaussian, named: int, whole: Gaussian) -> Gaussian:
    """The named states of one belief, and the weights of another."""
    if len(whole.mean) == named:
        return belief
    parts = gaussian.marginal(belief, slice(named)), gaussian.marginal(whole, slice(named, None))
    return gaussian.stacked(list(parts))


class Start(BankLayout):
    """The layout for modes that start from these beliefs, which it puts in new buffers."""

    def __init__(self, modes: Modes, beliefs: list[Gaussian]) -> None:
        numbers = sum(sizes.filter_numbers(c.model._system, c.recipe) for c in modes._cores)
        checks.check_size(
            f"a bank of {len(beliefs):,} filters", numbers, "use fewer modes or states"
        )
        layouts = [core.layout(belief) for core, belief in zip(modes._cores, beliefs, strict=True)]
        super().__init__(modes._system, layouts, modes._places, modes._probabilities)
        self.beliefs = beliefs

    def fresh(self, belief: Gaussian | None, t: float = math.nan) -> Array:
        pairs = zip(self.layouts, self.beliefs, strict=True)
        buffer = self.joined([layout.fresh(own, t) for layout, own in pairs])
        self.clock(buffer).t = t
        return buffer

    def carried_over(self, source: BankLayout, buffer: Array, belief: Gaussian) -> Array:
        """Weights have no names, so a new belief about the states leaves them as they were."""
        news, olds = [], source.modes(buffer)
        for j, (layout, own) in enumerate(zip(self.layouts, self.beliefs, strict=True)):
            learned = _with_weights(own, len(self.names[j]), source.layouts[j].belief(olds[j]))
            news.append(layout.carried_over(source.layouts[j], olds[j], learned))
        return self.joined(news, buffer)


class BankCore(Core):
    def __init__(self, cores: list[Core], transition: Array, probabilities: Array) -> None:
        self.modes = Modes(cores, probabilities)
        super().__init__(cast(StateSpace, self.modes), {})
        self.cores, self.transition = cores, transition

    def layout(self, belief: Gaussian) -> Any:
        """Each mode takes its own states from the belief, and any weights from its prior."""
        if belief is self.modes.prior:
            return Start(self.modes, [core.model.prior for core in self.cores])
        beliefs = [
            _with_weights(gaussian.marginal(belief, places), len(places), core.model.prior)
            for core, places in zip(self.cores, self.modes._places, strict=True)
        ]
        return Start(self.modes, beliefs)

    def build(self, flat: Any, **changes: Any) -> BankEngine:
        if changes.get("only_compares"):
            changes |= {"iterations": 1}
        engines = [core.build(n, **changes) for core, n in zip(self.cores, flat, strict=True)]
        layout = self.modes._layout([engine.layout for engine in engines])
        recipe = dataclasses.replace(self.recipe, **changes)
        return BankEngine(self.modes._system, recipe, layout, engines, self.transition)
