"""The state-space model: dynamics, sensors and a prior, with the names that join them."""

import difflib
import inspect
from collections.abc import Iterable, Mapping
from types import MappingProxyType
from typing import Any, Self, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from statlin import gaussian, rules
from statlin.engine import simulation, sizes
from statlin.engine.linearizer import Linearizer
from statlin.engine.system import Part, System
from statlin.gaussian import Gaussian
from statlin.kernels import maps
from statlin.models import naming
from statlin.models.building.assembly import Assembly, Hidden
from statlin.models.components import Continuous, Discrete, Piece, Sensor
from statlin.models.functions import ByName, Names, Python, Writing
from statlin.models.model_spec import ModelSpec
from statlin.models.networks.bnn import BNN
from statlin.models.unknowns import Group, Term, Unknown, places
from statlin.rules import Linearization, Rule
from statlin.support import checks, labels
from statlin.support.caching import cached_property
from statlin.support.checks import Array, Immutable
from statlin.support.printable import Printable

Model = TypeVar("Model", bound="StateSpace")


class StateSpace(Immutable, Printable):
    """An immutable model that every estimator takes.

    dynamics: a `Discrete` or a `Continuous`.
    sensors: a `Sensor`, or a dict of named ones, which update in that order.
    prior: the belief about the state at the first row.
    states, inputs: names, as strings or SymPy symbols. A dict of dynamics names the states itself.
    params: values by name, for expressions and for callables that take `p`.
    angles: the states, by name or index, that wrap to [−π, π).
    """

    dynamics: Discrete | Continuous
    _sensors: dict[str, Sensor]
    _is_lone: bool
    _names: Names
    _angles: tuple[int, ...]
    _writings: list[Writing]
    _hidden: Hidden
    _labels: tuple[str, ...] = ()  # what labelled arrays call states that have no other names

    def __init__(
        self,
        dynamics: Discrete | Continuous,
        sensors: Sensor | Mapping[str, Sensor],
        *,
        prior: Gaussian,
        states: Any = None,
        inputs: Any = (),
        params: Mapping[Any, Any] | None = None,
        angles: Any = (),
    ) -> None:
        checks.check_type("dynamics", dynamics, Discrete, Continuous)
        prior = gaussian.as_belief("prior", prior)
        names = naming.resolve_names(dynamics, len(prior.mean), states, inputs, params)
        self._set(dynamics=dynamics, _sensors=naming.as_sensors(sensors), _names=names)
        prior = self._match_labels(prior)
        checks.warn_of_values("angles", angles)
        self._set(_is_lone=isinstance(sensors, Sensor))
        self._set(_angles=checks.as_indices("angles", checks.as_items(angles), names.states))
        self._set(_writings=[self._bind(k) for k in range(len(self._pieces))])
        self._warn_of_defaults()
        terms = [
            Term.of(piece._function, name, k)
            for k, (name, piece) in enumerate(
                zip(("dynamics", *self._sensors), self._pieces, strict=True)
            )
            if isinstance(piece._function, BNN)
        ]
        frozen = Group().plus(*(Group((term,), term.bnn.weights) for term in terms if term.bnn))
        trained = {term: term.bnn._rule for term in terms if term.bnn}
        self._set(_hidden=Hidden(Group((), prior, len(prior.mean)), {}, frozen, trained))
        for k in range(len(self._pieces)):
            if (size := self._declared_size(k)) is not None:
                self._check_size(k, size)

    def _match_labels(self, prior: Gaussian) -> Gaussian:
        """Put labelled matrices in the order of the states, and return the prior in it too."""
        states, inputs = self._names.states, self._names.inputs
        given = [*(piece._state_labels() for piece in self._pieces), gaussian.names_of(prior)]
        is_unnamed = gaussian.are_made_up(states)
        if is_unnamed and (first := next(filter(None, given), None)) and set(first) != set(states):
            states = first
            self._set(_labels=first)
        dynamics, *sensors = (
            piece._in_order(states, inputs, is_unnamed) if piece._labelled else piece
            for piece in self._pieces
        )
        self._set(dynamics=dynamics, _sensors=dict(zip(self._sensors, sensors, strict=True)))
        return gaussian.with_names("prior", prior, states, is_unnamed)

    def _as_belief(self, name: str, value: Any) -> Gaussian:
        """A belief about this model's whole state, read by name if it came with names."""
        belief = gaussian.as_belief(name, value, len(self.prior.mean))
        if not self._labels:
            return gaussian.in_order(name, belief, self.states)
        states = self._labels + self._hidden.learned.constants
        return gaussian.with_names(name, belief, states, is_unnamed=True)

    @property
    def sensors(self) -> Sensor | Mapping[str, Sensor]:
        return (
            self._sensors[naming.LONE_SENSOR] if self._is_lone else MappingProxyType(self._sensors)
        )

    @property
    def prior(self) -> Gaussian:
        return self._hidden.learned.belief

    @property
    def states(self) -> tuple[str, ...]:
        """The names of a result's columns: the states, then any unknown constants."""
        return self._names.states + self._hidden.learned.constants

    @property
    def inputs(self) -> tuple[str, ...]:
        return self._names.inputs

    @property
    def outputs(self) -> tuple[str, ...]:
        """The names of all sensors' outputs, side by side."""
        return tuple(
            name for k in range(1, len(self._pieces)) for name in self._outputs(k, self._sizes[k])
        )

    @property
    def params(self) -> Mapping[Any, Any]:
        return MappingProxyType(ByName(self._names.params))

    @property
    def angles(self) -> tuple[str, ...]:
        return tuple(self._names.states[k] for k in self._angles)

    def simulate(
        self, time: Any, *, u: ArrayLike | None = None, seed: Any = None
    ) -> tuple[Array, Array]:
        """Draw (states, measurements) at these times, or for this many rows a step apart.

        A state with an infinite prior variance starts at the prior's mean. Nonlinear continuous
        dynamics take their noise to first order over each row, or over each `max_step`.
        """
        dynamics, system = self.dynamics, self._system
        is_stepped = isinstance(dynamics, Continuous) and not system.dynamics.is_linear
        step = getattr(dynamics, "max_step", None) if is_stepped else system.period
        times = simulation.as_times(system, time, self._uses_time)
        return simulation.simulate(system, self.prior, times, u, step or 0.0, seed)

    def linearize(
        self,
        at: Gaussian | ArrayLike,
        *,
        u: ArrayLike | None = None,
        dt: float | None = None,
        t: float = 0,
        sensor: str | None = None,
        rule: Rule | None = None,
    ) -> Linearization:
        """One step of the dynamics, or the named sensor, as H [x; u] + b around `at`.

        The default rule is `Taylor`, and the inputs' columns are always first order. A lone
        sensor's name is "sensor". `u` may be left out where it cannot change the answer.
        """
        k, size = 0 if sensor is None else 1 + self._sensor_index(sensor), len(self.prior.mean)
        if not isinstance(at, Gaussian):
            point = labels.states_in_order("at", at, self._labels or self.states, is_row=True)
            at = Gaussian(checks.as_vector("at", point, size), 0.0)
        widest = max(size + len(self.inputs), self._sizes[k])
        sizes.check_squares(f"a linearization of size {widest:,}", widest)
        if self._writings[k].varies_by_row:
            raise ValueError("a matrix that varies by row has no single linearization")
        linearizer = Linearizer(
            self._system, self._parts[k], self._parts_in_inputs[k], is_step=not k
        )
        rule = rules.Taylor() if rule is None else rules.as_rule(rule)
        return linearizer.around(self._as_belief("at", at), rule, u, dt, t)

    def replace(self, **changes: Any) -> Self:
        """A copy with some of the constructor's arguments changed. `params` may give only a few."""
        names, hidden = self._names, self._hidden
        arguments: dict[str, Any] = {
            "dynamics": self.dynamics,
            "sensors": self.sensors,
            "prior": self.prior,
            "states": names.states,
            "inputs": names.inputs,
            "params": names.params,
            "angles": self._angles,
        }
        if unknown := sorted(changes.keys() - arguments.keys()):
            raise TypeError(
                f"replace takes {checks.listed(arguments)}, got {checks.listed(unknown)}"
            )
        changed = naming.as_params(changes.get("params"))
        if learned := sorted(changed.keys() & hidden.learned.constants):
            raise ValueError(f"{checks.listed(learned)} is being learned; change the prior instead")
        arguments |= changes | {"params": {**names.params, **changed}}
        prior = gaussian.as_belief("prior", arguments["prior"])
        if len(prior.mean) == len(self.prior.mean) and not changes.keys() & {"states", "dynamics"}:
            arguments["prior"] = prior = self._as_belief("prior", prior)
        is_joint = bool(hidden.learned.unknowns) and len(prior.mean) == len(self.prior.mean)
        if is_joint:
            arguments["prior"] = gaussian.marginal(prior, slice(len(names.states)))
        if "states" not in changes and not hidden.learned.unknowns:
            is_same = len(prior.mean) == len(names.states) and not getattr(
                arguments["dynamics"], "_keys", 0
            )
            arguments["states"] = names.states if is_same else None
        model = StateSpace(**arguments)
        if is_joint:
            group = hidden.learned._replace(belief=prior)
        else:
            rest = hidden.learned.only(lambda _: True, with_start=False)
            group = model._hidden.learned.plus(*[rest] * bool(rest.unknowns))
        if self._labels and not model._labels and model._names.states == names.states:
            model._set(_labels=self._labels)
        added = changed.keys() - names.params.keys()
        model._warn_of_unread({name for name in added if _resembles(name, names.params)})
        return model._inheriting(type(self), hidden._replace(learned=group), set(changed))

    def _warn_of_unread(self, added: set[str]) -> None:
        """A new parameter that nothing reads, and that resembles an old one, is a misspelling."""
        writings = [*self._writings, *(piece._noise.writing for piece in self._pieces)]
        if unread := sorted(name for name in added if not any(w.uses(name) for w in writings)):
            checks.warn(f"no dynamics or sensor reads the new params {checks.listed(unread)}")

    def _warn_of_defaults(self) -> None:
        """A callable's own argument is never filled in, whatever its name."""
        known = {*self._names.params, *self._names.inputs}
        for k, piece in enumerate(self._pieces):
            for writing in (self._writings[k], piece._noise.writing):
                if not isinstance(writing, Python) or writing.takes & {"p", "u"}:
                    continue
                if shadowed := sorted(known & _defaulted(writing.function)):
                    checks.warn(
                        f"a callable in {self._label(k)} keeps its own default for "
                        f"{checks.listed(shadowed)}; ask for p to read params, or u for inputs"
                    )

    def _with_pieces(self, pieces: list[Piece], params: Mapping[str, Any]) -> Self:
        named = dict(zip(self._sensors, pieces[1:], strict=True))
        return self.replace(
            dynamics=pieces[0], sensors=pieces[1] if self._is_lone else named, params=params
        )

    def _inheriting(self, kind: type[Model], old: Hidden, changed: set[str]) -> Model:
        """This new model, with those of an older one's unknowns that still belong in it."""
        pieces, fresh = self._pieces, self._hidden

        def belongs(unknown: Unknown) -> bool:
            if isinstance(unknown, str) or unknown.part is None:
                return unknown not in changed
            return unknown.part < len(pieces) and pieces[unknown.part]._function is unknown.bnn

        learned, frozen = old.learned.only(belongs), old.frozen.only(belongs)
        served = {term.part for term in (*learned.terms, *frozen.terms)}
        frozen = frozen.plus(fresh.frozen.only(lambda u: getattr(u, "part", None) not in served))
        trained = {**fresh.rules, **old.rules}
        return self._with(kind, old._replace(learned=learned, frozen=frozen, rules=trained))

    def _with(self, kind: type[Model], hidden: Hidden) -> Model:
        """The same physics, as a `kind`, with other unknowns."""
        model = object.__new__(kind)
        model._set(**self.__getstate__() | {"_hidden": hidden})
        for term in (*hidden.learned.terms, *hidden.frozen.terms):
            if term.arguments:
                term.arguments.check(
                    f"the unknown function {checks.listed(term.names)}", self._names
                )
        return model

    def __getstate__(self) -> dict[str, Any]:
        cached = {
            name for name, item in vars(StateSpace).items() if isinstance(item, cached_property)
        }
        return {name: value for name, value in vars(self).items() if name not in cached}

    def __repr__(self) -> str:
        names = {"states": self.states, "inputs": self.inputs, "sensors": tuple(self._sensors)}
        fields = [f"{key}={checks.listed(value)}" for key, value in names.items() if value]
        weights = len(self.prior.mean) - len(self.states)
        fields += [f"weights={weights}"] * bool(weights)
        return f"StateSpace({type(self.dynamics).__name__}, {', '.join(fields)})"

    @property
    def _inner(self) -> ModelSpec:  # SHIM
        return ModelSpec(self)

    @property
    def _pieces(self) -> list[Piece]:
        return [self.dynamics, *self._sensors.values()]

    @property
    def _steps_vary_by_row(self) -> bool:
        return self._writings[0].varies_by_row or self.dynamics._noise.varies_by_row

    @property
    def _uses_time(self) -> bool:
        """Whether it matters to the model where time starts."""
        return any(
            self._assembly(k).uses("t") or piece._noise.writing.uses("t")
            for k, piece in enumerate(self._pieces)
        )

    @property
    def _holds_weights(self) -> bool:
        return bool(self._hidden.learned.terms) or any(w.holds_weights for w in self._writings)

    def _label(self, k: int) -> str:
        if k == 0:
            return "the dynamics f"
        return "the sensor h" if self._is_lone else f"the sensor {list(self._sensors)[k - 1]!r}"

    def _sensor_index(self, name: Any) -> int:
        if name not in self._sensors:
            raise ValueError(f"sensor must be one of {checks.listed(self._sensors)}, got {name!r}")
        return list(self._sensors).index(name)

    def _bind(self, k: int) -> Writing:
        names, label = self._names, self._label(k)
        writing = self._pieces[k]._writing_for(label, names.states, names.inputs)
        writing.check(label, names)
        return writing

    def _declared_size(self, k: int) -> int | None:
        """The size of a part's output. Only a callable sensor may leave it to be found."""
        piece, function = self._pieces[k], self._pieces[k]._function
        size = function.sizes[-1] if isinstance(function, BNN) else self._writings[k].size
        if not isinstance(piece, Sensor):
            expected, source = len(self._names.states), "states in the prior"
        elif piece.outputs is None:
            return size or piece._noise.size
        else:
            expected, source = len(piece.outputs), "names in outputs"
        if size not in (None, expected):
            raise ValueError(
                f"{self._label(k)} has {size} outputs, but there are {expected} {source}"
            )
        return expected

    def _probed_size(self, k: int) -> int:
        writing, names = self._writings[k], self._names
        assert isinstance(writing, Python)
        function = writing.bind(names, maps.Given(u=np.zeros(len(names.inputs)), dt=1.0))
        try:
            with np.errstate(all="ignore"):
                return max(int(np.size(function(self.prior.mean))), 1)
        except Exception as error:
            error.add_note(
                f"while counting the outputs of {self._label(k)}; outputs= avoids this call"
            )
            raise

    def _check_size(self, k: int, size: int) -> tuple[int, ...]:
        """Check what depends on a part's size, and return its angles."""
        piece = self._pieces[k]
        piece._noise.check(self._names, size)
        if not isinstance(piece, Sensor):
            return self._angles
        return checks.as_indices(
            f"the angles of {self._label(k)}", piece.angles, self._outputs(k, size)
        )

    def _outputs(self, k: int, size: int) -> tuple[str, ...]:
        name, sensor = list(self._sensors.items())[k - 1]
        stem = "y" if self._is_lone else name
        return sensor.outputs or (
            (stem,) if size == 1 else tuple(f"{stem}{j}" for j in range(size))
        )

    @cached_property
    def _sizes(self) -> list[int]:
        return [self._declared_size(k) or self._probed_size(k) for k in range(len(self._pieces))]

    def _assembly(self, k: int, in_inputs: bool = False) -> Assembly:
        return Assembly(self._pieces[k], self._writings[k], k, self._names, self._hidden, in_inputs)

    def _nonlinear_part(self) -> str | None:
        """The label of the first part that is not known to be linear."""
        parts = range(len(self._pieces))
        return next((self._label(k) for k in parts if not self._assembly(k).is_linear), None)

    def _part(self, k: int, in_inputs: bool) -> Part:
        size = self._sizes[k]
        return self._assembly(k, in_inputs).part(self._label(k), size, self._check_size(k, size))

    @cached_property
    def _parts(self) -> list[Part]:
        return [self._part(k, False) for k in range(len(self._pieces))]

    @cached_property
    def _parts_in_inputs(self) -> list[Part]:
        return [self._part(k, True) for k in range(len(self._pieces))]

    def _reopening(self) -> Array:
        return np.zeros(0)

    @cached_property
    def _system(self) -> System:
        learned, dynamics, (moving, *sensors) = self._hidden.learned, self.dynamics, self._parts
        drift = np.zeros(len(self.prior.mean))
        for unknown, where in places(learned.unknowns, learned.start).items():
            drift[where] = self._hidden.drift[unknown]
        drift[: moving.size] = 0.0  # a flow integrates the drift of the constants that it moves
        uses_dt = self._assembly(0).uses("dt") or dynamics._noise.writing.uses("dt")
        knows_time = uses_dt or self._steps_vary_by_row
        return System(
            size=len(drift),
            states=self.states,
            inputs=self.inputs,
            angles=self._angles,
            drift=drift,
            is_joint=bool(learned.terms),
            varies_by_row=any(
                w.varies_by_row or p._noise.varies_by_row
                for w, p in zip(self._writings, self._pieces, strict=True)
            ),
            period=getattr(dynamics, "dt", None) or 0.0,
            needs_even_times=isinstance(dynamics, Discrete) and not knows_time,
            dynamics=moving,
            sensors=tuple(sensors),
            reopening=self._reopening(),
        )


def _defaulted(function: Any) -> set[str]:
    """The arguments after x that have a default, other than those bound by `functools.partial`."""
    try:
        _, *rest = inspect.signature(function).parameters.values()
    except ValueError:  # a built-in with no signature
        return set()
    bound = getattr(function, "keywords", ())
    return {p.name for p in rest if p.default is not p.empty and p.name not in bound}


def _resembles(name: str, others: Iterable[str]) -> bool:
    return bool(difflib.get_close_matches(name.lower(), [other.lower() for other in others]))


def with_noises(model: Model, noises: Mapping[int, Any], params: Mapping[str, float]) -> Model:
    pieces = [p._with_noise(noises[k]) if k in noises else p for k, p in enumerate(model._pieces)]
    return model._with_pieces(pieces, params)


def without_uncertainty(model: StateSpace) -> StateSpace:
    return model._with(StateSpace, model._hidden._replace(is_uncertain=False))
