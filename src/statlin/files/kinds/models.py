"""State-space models, as their constructors' arguments and the unknowns that `augment` added."""

import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np

from statlin import gaussian, rules
from statlin.files.kinds import callables, networks
from statlin.files.kinds.callables import LeftOut, Mismatch
from statlin.files.kinds.expressions import as_entry
from statlin.files.limits import Refusal
from statlin.files.objects import LOADING, Fields, kind_of, refuse_unknown, register, shaped
from statlin.models.augment import JointModel
from statlin.models.building.assembly import Hidden
from statlin.models.components import Continuous, Discrete, Piece, Sensor
from statlin.models.functions import is_callable
from statlin.models.naming import LONE_SENSOR
from statlin.models.networks.bnn import BNN
from statlin.models.state_space import StateSpace
from statlin.models.unknowns import Group, Term, Unknown, places
from statlin.support import checks

PIECES: dict[str, tuple[Any, tuple[str, ...]]] = {
    "Discrete": (Discrete, ("f", "Q", "B", "jacobian", "dt")),
    "Continuous": (Continuous, ("f", "Qc", "B", "jacobian", "max_step")),
    "Sensor": (Sensor, ("h", "R", "outputs", "angles", "jacobian")),
}
ROUNDING = 1e-12  # by which a model that was built again, perhaps elsewhere, may differ


def lends(model: StateSpace) -> bool:
    return any(callables.in_model(model))


def _write_piece(piece: Piece) -> Fields:
    name = next((name for name, (cls, _) in PIECES.items() if type(piece) is cls), None)
    if name is None:
        raise TypeError(f"cannot save a model with a {type(piece).__name__} in it")
    fields: Fields = {"type": name}
    for argument in PIECES[name][1]:
        value = getattr(piece, argument)
        if argument == piece._noise.name and piece._symbolic_noise is not None:
            value = piece._symbolic_noise
        if isinstance(value, Mapping):
            value = {"keys": list(value), "values": list(value.values())}
        fields[argument] = LeftOut() if is_callable(value) else value
    return fields


def _read_piece(fields: Fields, part: int, lent: Mapping[tuple[int, str], Any]) -> Any:
    arguments = dict(fields)
    cls, known = PIECES[arguments.pop("type")]
    refuse_unknown(cls.__name__, arguments, known)
    for name, value in arguments.items():
        if isinstance(value, LeftOut):
            arguments[name] = lent[part, name].function
        elif isinstance(value, dict):
            arguments[name] = dict(zip(value["keys"], map(as_entry, value["values"]), strict=True))
    return cls(**arguments)


def _write_unknown(unknown: Unknown) -> Fields:
    if isinstance(unknown, str):
        return {"names": [unknown]}
    if unknown.bnn:
        return {"names": unknown.names, "part": unknown.part}
    return {"names": unknown.names, "function": networks.write_function(unknown)}


def _read_unknown(
    model: StateSpace, room: int, names: Any, part: Any = None, function: Any = None
) -> Unknown:
    names = checks.as_names("names", names)
    if part is not None:
        bnn = model._pieces[checks.as_count("part", part, least=0)]._function
        checks.check_type("the network of an unknown", bnn, BNN)
        return Term.of(bnn, names[0], part)
    for name in names:
        checks.as_number(f"the parameter {name!r}", model.params[name])
    return names[0] if function is None else networks.read_function(names, room, **function)


def _describe(model: StateSpace) -> Fields:
    hidden, names = model._hidden, model._names
    learned, frozen = hidden.learned, hidden.frozen
    return {
        "states": names.states,
        "inputs": names.inputs,
        "sensor_names": None if model._is_lone else list(model._sensors),
        "angles": model.angles,
        "params": {"keys": list(names.params), "values": list(names.params.values())},
        "dynamics": _write_piece(model.dynamics),
        "sensors": [_write_piece(sensor) for sensor in model._sensors.values()],
        "learned": [_write_unknown(unknown) for unknown in learned.unknowns],
        "drift": [hidden.drift[unknown] for unknown in learned.unknowns],
        "prior": model.prior,
        "frozen": [_write_unknown(unknown) for unknown in frozen.unknowns],
        "frozen_belief": frozen.belief if frozen.unknowns else None,
        "frozen_rules": [hidden.rules[term] for term in frozen.terms],
        "uncertainty": hidden.is_uncertain,
    }


def _read(
    cls: type[StateSpace],
    /,
    states: Any,
    inputs: Any,
    sensor_names: Any,
    angles: Any,
    params: Any,
    dynamics: Fields,
    sensors: list[Fields],
    learned: list[Fields],
    drift: Any,
    prior: Any,
    frozen: list[Fields],
    frozen_belief: Any,
    frozen_rules: Any,
    uncertainty: bool,
    probes: list[Fields],
) -> StateSpace:
    loading, pieces, n = LOADING.get(), [dynamics, *sensors], len(states)
    loading.has_model = True
    checks.check_size(f"a model with {n} states", n**2, "no filter could run it")
    needed = {
        (k, name)
        for k, piece in enumerate(pieces)
        for name, value in piece.items()
        if isinstance(value, LeftOut)
    }

    def build(given: StateSpace | None) -> StateSpace:
        lent = {} if given is None else dict(callables.in_model(given))
        if given is not None:
            _check_names(given, states, inputs, sensor_names or [LONE_SENSOR])
        if odd := sorted(needed ^ lent.keys()):
            assert given is not None
            (k, name), verb = odd[0], "is not" if odd[0] in needed else "was not"
            raise Mismatch(f"in {given._label(k)}, {name} {verb} a Python callable")
        moving, *sensing = (_read_piece(piece, k, lent) for k, piece in enumerate(pieces))
        plain = StateSpace(
            moving,
            dict(zip(sensor_names, sensing, strict=True)) if sensor_names else sensing[0],
            prior=gaussian.marginal(prior, slice(n)) if learned else prior,
            states=states,
            inputs=inputs,
            params=dict(zip(params["keys"], params["values"], strict=True)),
            angles=angles,
        )
        moved = _group(plain, learned, prior, n)
        held = _group(plain, frozen, frozen_belief, 0) if frozen else Group()
        rates = {
            unknown: checks.as_covariance("drift", shaped("drift", rate, where.stop - where.start))
            for (unknown, where), rate in zip(places(moved.unknowns, 0).items(), drift, strict=True)
        }
        trained = dict(zip(held.terms, map(rules.as_rule, frozen_rules), strict=True))
        model = plain._with(cls, Hidden(moved, rates, held, trained, bool(uncertainty)))
        callables.check(model, probes)
        return model

    if loading.models:
        return _first(build, loading.models)
    if needed:
        raise Refusal(
            "its model has Python callables, which a file cannot hold; build the model again and "
            "pass it as load(path, model=...)"
        )
    return build(None)


def _check_names(given: StateSpace, *saved: Any) -> None:
    found = {"states": given._names.states, "inputs": given.inputs, "sensors": given._sensors}
    for (what, names), expected in zip(found.items(), saved, strict=True):
        if list(names) != list(expected):
            raise Mismatch(f"its {what} are {checks.listed(names)}, not {checks.listed(expected)}")


def _group(model: StateSpace, entries: list[Fields], belief: Any, start: int) -> Group:
    room = len(gaussian.as_belief("the belief about the unknowns", belief).mean)
    group = Group(tuple(_read_unknown(model, room, **entry) for entry in entries), belief, start)
    if group.unknowns != (*group.constants, *group.terms):
        raise ValueError("unknown constants must come before networks")
    checks.refuse_repeats("the unknowns", group.constants)
    size = start + len(group.constants) + sum(term.architecture.weights for term in group.terms)
    gaussian.as_belief("the belief about the unknowns", belief, size)
    return group


def _first(attempt: Callable[[StateSpace], StateSpace], candidates: Any) -> StateSpace:
    """A thing with several models has a candidate for each, in no set order."""
    failures = []
    for candidate in candidates:
        try:
            return attempt(candidate)
        except Mismatch as failure:
            failures.append(failure)
    raise failures[0]


def confirmed(saved: Any) -> StateSpace:
    """The model for a filter. Its state belongs to the saved one, so a given one must be equal."""
    checks.check_type("model", saved, StateSpace)

    def confirm(given: StateSpace) -> StateSpace:
        fields = _describe(saved), _describe(given)
        if where := _difference(*fields, "model", ROUNDING):
            raise Mismatch(f"{where} differs")
        pairs = zip(callables.in_model(saved), callables.in_model(given), strict=True)
        if any(a.function is not b.function for (_, a), (_, b) in pairs):
            raise Mismatch("its callables differ")
        is_exact = type(given) is type(saved) and not _difference(*fields, "model", 0.0)
        return given if is_exact else model

    model: StateSpace = saved
    return _first(confirm, candidates) if (candidates := LOADING.get().models) else model


def _difference(a: Any, b: Any, where: str, tolerance: float) -> str | None:
    """The path to the first field that differs."""
    if isinstance(a, np.ndarray) and isinstance(b, np.ndarray) and object not in (a.dtype, b.dtype):
        is_same = a.shape == b.shape and np.allclose(a, b, rtol=tolerance, atol=0)
        return None if is_same else where
    if (kind := kind_of(a)) is not kind_of(b):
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
    return _describe(model) | {"probes": callables.probes(model)}


register("StateSpace", StateSpace, _write, partial(_read, StateSpace))
register("JointModel", JointModel, _write, partial(_read, JointModel))
