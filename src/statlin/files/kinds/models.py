"""State-space models, as their constructors' arguments and the unknowns that `augment` added."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial

import numpy as np

from statlin import gaussian, rules
from statlin.files.kinds import callables, functions, networks  # noqa
from statlin.files.kinds.beliefs import as_entries
from statlin.files.kinds.callables import LeftOut, Mismatch, users_own
from statlin.files.kinds.rotations import as_key, as_value
from statlin.files.limits import Refusal
from statlin.files.objects import LOADING, Fields, Loaded, kind_of, refuse_unknown, register, shaped
from statlin.models.augment import JointModel
from statlin.models.bounds import from_saved as bounds_from_saved
from statlin.models.component_specs import PythonArgument
from statlin.models.components import Component, Continuous, Discrete, Sensor
from statlin.models.functions import FunctionSpec, is_callable
from statlin.models.model_reading import read_model
from statlin.models.model_spec import ModelSpec
from statlin.models.names import ByName
from statlin.models.naming import LONE_SENSOR
from statlin.models.networks.bnn import BNN
from statlin.models.state_space import StateSpace
from statlin.models.terms import BNNTerm
from statlin.models.unknowns import Group, Unknown, Unknowns
from statlin.support import checks
from statlin.support.facade import around, inside

# By the name in a file: the class, and the arguments that a file may give it.
COMPONENTS: dict[str, tuple[type[Component], tuple[str, ...]]] = {
    "Discrete": (Discrete, ("f", "Q", "B", "jacobian", "dt", "noise")),
    "Continuous": (Continuous, ("f", "Qc", "B", "jacobian", "max_step", "noise")),
    "Sensor": (Sensor, ("h", "R", "outputs", "angles", "jacobian", "noise")),
}
ROUNDING = 1e-12  # by which a model that was built again, perhaps elsewhere, may differ


def register_function(name: str, kind: type[FunctionSpec]) -> None:
    """Let files hold an f or h of this class, under a name that must never change."""
    register(name, kind, lambda spec: dict(spec.saved_fields()), kind.from_saved, is_part=True)


def lends(model: StateSpace) -> bool:
    """Whether it has callables, which `load` must be given again."""
    return bool(callables.in_model(inside(model)))


def _write_component(component: Component) -> Fields:
    name = next((name for name, (cls, _) in COMPONENTS.items() if type(component) is cls), None)
    if name is None:
        raise TypeError(f"cannot save a model with a {type(component).__name__} in it")
    fields: Fields = {"type": name}
    for argument, value in inside(component).saved_fields().items():
        if isinstance(value, Mapping):
            value = {"keys": list(value), "values": list(value.values())}
        fields[argument] = LeftOut.of(value) if is_callable(value) else value
    return fields


def _read_component(
    fields: Fields, part: int, lent: Mapping[tuple[int, str], PythonArgument]
) -> Loaded:
    arguments = dict(fields)
    kind = arguments.pop("type")
    cls, known = COMPONENTS[kind]
    refuse_unknown(kind, arguments, known)
    for name, value in arguments.items():
        if isinstance(value, LeftOut):
            arguments[name] = value.filled(name, lent[part, name].function)
        elif isinstance(value, dict):
            arguments[name] = dict(
                zip(map(as_key, value["keys"]), map(as_value, value["values"]), strict=True)
            )
    return cls(**arguments)


def _read_unknown(
    model: ModelSpec,
    room: int,
    names: Loaded,
    part: Loaded = None,
    function: Loaded = None,
    network: Loaded = None,
    entries: Loaded = None,
) -> Unknown:
    """`room` is the size of the belief that holds it."""
    names = checks.as_names("names", names)
    if part is not None:
        network = model.components[checks.as_count("part", part, least=0)].function.value
    if part is not None or network is not None:
        checks.check_type("the network of an unknown", network, BNN)
        count = inside(network).architecture.weights
        chosen = np.arange(count) if entries is None else as_entries(entries, count)
        return BNNTerm.of(network, names[0], part, chosen)
    for name in names:
        checks.as_number(f"the parameter {name!r}", ByName(model.names.params)[name])
    return str(names[0]) if function is None else functions.read_term(names, room, **function)


def _read_group(model: ModelSpec, entries: list[Fields], belief: Loaded, start: int) -> Group:
    room = len(gaussian.as_belief("the belief about the unknowns", belief).mean)
    group = Group(tuple(_read_unknown(model, room, **entry) for entry in entries), belief, start)
    if group.unknowns != (*group.constants, *group.terms):
        raise ValueError("unknown constants must come before networks")
    checks.refuse_repeats("the unknowns", group.constants)
    size = start + len(group.constants) + sum(term.network.weights for term in group.terms)
    gaussian.as_belief("the belief about the unknowns", belief, size)
    return group


def _fields(model: StateSpace) -> Fields:
    spec = inside(model)
    unknowns = spec.unknowns
    has_seen_data = unknowns.variances_to_reopen is unknowns.first_variances
    return spec.saved_fields() | {
        "first_variances": unknowns.first_variances if has_seen_data else None,
        "dynamics": _write_component(spec.dynamics),
        "sensors": [_write_component(sensor) for sensor in spec.sensors.values()],
    }


def _read(
    cls: type[StateSpace],
    /,
    states: Loaded,
    inputs: Loaded,
    sensor_names: Loaded,
    angles: Loaded,
    params: Loaded,
    dynamics: Fields,
    sensors: list[Fields],
    learned: list[Fields],
    drift: Loaded,
    prior: Loaded,
    frozen: list[Fields],
    frozen_belief: Loaded,
    frozen_rules: Loaded,
    uncertainty: bool,
    probes: list[Fields],
    first_variances: Loaded = None,
    open_functions: Loaded = (),
    stationary: bool = False,
    bounds: Loaded = (),
) -> StateSpace:
    loading = LOADING.get()
    loading.has_model = True
    components = [dynamics, *sensors]
    n = len(states)
    checks.check_size(f"a model with {n} states", n**2, "no filter could run it")
    if first_variances is not None:
        first = shaped("first_variances", first_variances, len(prior.mean))
        checks.refuse_where("first_variances", ~(first >= 0), first, "must be at least 0")
    needed = {
        (k, name)
        for k, component in enumerate(components)
        for name, value in component.items()
        if isinstance(value, LeftOut)
    }

    def borrow(given: ModelSpec) -> Mapping[tuple[int, str], PythonArgument]:
        """The callables of a model that the caller gave, if they are those that the file lacks."""
        _check_names(given, states, inputs, sensor_names or [LONE_SENSOR])
        lent = callables.in_model(given)
        if odd := sorted(needed ^ lent.keys()):
            k, name = odd[0]
            verb = "is not" if (k, name) in needed else "was not"
            raise Mismatch(f"in {given.label(k)}, {name} {verb} a Python callable")
        return lent

    def build(given: StateSpace | None) -> StateSpace:
        lent = {} if given is None else borrow(inside(given))
        moving, *sensing = (_read_component(each, k, lent) for k, each in enumerate(components))
        start = gaussian.marginal(prior, slice(n)) if learned else prior
        plain = read_model(
            moving,
            dict(zip(sensor_names, sensing, strict=True)) if sensor_names else sensing[0],
            prior="stationary" if stationary else start,
            states=states,
            inputs=inputs,
            params=dict(zip(params["keys"], params["values"], strict=True)),
            angles=angles,
            bounds=bounds_from_saved(bounds),
        )
        moved = _read_group(plain, learned, prior, n)
        held = _read_group(plain, frozen, frozen_belief, 0) if frozen else Group()
        rates = {
            unknown: checks.as_covariance("drift", shaped("drift", rate, where.stop - where.start))
            for (unknown, where), rate in zip(moved.places.items(), drift, strict=True)
        }
        trained = dict(zip(held.terms, map(rules.as_rule, frozen_rules), strict=True))
        unknowns = Unknowns(moved, rates, held, trained, bool(uncertainty), first_variances)
        model = plain.with_unknowns(unknowns, is_augmented=cls is JointModel)
        model = model.with_open_functions(open_functions)
        callables.check(model, probes)
        return around(cls, model)

    if loading.models:
        return _first(build, loading.models)
    if needed:
        raise Refusal(
            "its model has Python callables, which a file cannot hold; build the model again and "
            "pass it as load(path, model=...)"
        )
    return build(None)


def _check_names(given: ModelSpec, *saved: Loaded) -> None:
    found = {"states": given.names.states, "inputs": given.inputs, "sensors": given.sensors}
    for (what, names), expected in zip(found.items(), saved, strict=True):
        if list(names) != list(expected):
            raise Mismatch(f"its {what} are {checks.listed(names)}, not {checks.listed(expected)}")


def _first(
    attempt: Callable[[StateSpace], StateSpace], candidates: Sequence[StateSpace]
) -> StateSpace:
    """A thing with several models has a candidate for each, in no set order."""
    failures = []
    for candidate in candidates:
        try:
            return attempt(candidate)
        except Mismatch as failure:
            failures.append(failure)
    raise failures[0]


def confirmed(saved: Loaded) -> StateSpace:
    """The model for a filter. Its state belongs to the saved one, so a given one must be equal."""
    checks.check_type("model", saved, StateSpace)
    model: StateSpace = saved

    def confirm(given: StateSpace) -> StateSpace:
        fields = _fields(model), _fields(given)
        if where := _difference(*fields, "model", ROUNDING):
            raise Mismatch(f"{where} differs")
        pairs = zip(inside(model).callables(), inside(given).callables(), strict=True)
        if any(users_own(a.function) is not users_own(b.function) for (_, a), (_, b) in pairs):
            raise Mismatch("its callables differ")
        is_exact = type(given) is type(model) and not _difference(*fields, "model", 0.0)
        return given if is_exact else model

    loading = LOADING.get()
    if loading.has_own_models or not loading.models:
        return model
    return _first(confirm, loading.models)


def _difference(a: Loaded, b: Loaded, where: str, tolerance: float) -> str | None:
    """The path to the first field that differs."""
    if isinstance(a, np.ndarray) and isinstance(b, np.ndarray) and object not in (a.dtype, b.dtype):
        is_same = a.shape == b.shape and np.allclose(a, b, rtol=tolerance, atol=0)
        return None if is_same else where
    kind = kind_of(a)
    if kind is not kind_of(b):
        return where
    if kind is not None:
        inner = _difference(kind.write(a), kind.write(b), where, tolerance)
        return inner and (where if kind.is_part else inner)
    if isinstance(a, dict) and isinstance(b, dict) and a.keys() == b.keys():
        pairs = [(a[name], b[name], f"{where}.{name}") for name in a]
    elif isinstance(a, (list, tuple)) and isinstance(b, (list, tuple)) and len(a) == len(b):
        pairs = [(a[k], b[k], f"{where}[{k}]") for k in range(len(a))]
    elif isinstance(a, float) and isinstance(b, float):
        return None if math.isclose(a, b, rel_tol=tolerance) else where
    else:
        is_plain = all(item is None or np.isscalar(item) for item in (a, b))
        return None if is_plain and a == b else where
    return next(filter(None, (_difference(*pair, tolerance) for pair in pairs)), None)


def _write(model: StateSpace) -> Fields:
    return _fields(model) | {"probes": callables.probes(inside(model))}


register("StateSpace", StateSpace, _write, partial(_read, StateSpace))
register("JointModel", JointModel, _write, partial(_read, JointModel))
