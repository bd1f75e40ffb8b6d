"""Works out the names of a model's states, inputs, parameters and sensors."""

from collections.abc import Mapping

from statlin.models.component_specs import GivenFunction
from statlin.models.components import Sensor
from statlin.models.names import RESERVED, ModelNames, ParamValue, made_up_inputs
from statlin.models.rotation import Rotation, axis_names
from statlin.support import checks
from statlin.support.facade import inside

LONE_SENSOR = "sensor"


def as_sensors(sensors: object) -> dict[str, Sensor]:
    if isinstance(sensors, Sensor):
        return {LONE_SENSOR: sensors}
    if not isinstance(sensors, Mapping) or not sensors:
        raise TypeError(
            f"sensors must be a Sensor or a dict of named ones, got {checks.brief(sensors)}"
        )
    for name, sensor in sensors.items():
        checks.check_type(f"the sensor {name!r}", sensor, Sensor)
    names = checks.as_names("the keys of sensors", sensors.keys())
    return dict(zip(names, sensors.values(), strict=True))


def as_params(params: object) -> dict[str, ParamValue]:
    if params is None:
        return {}
    checks.check_type("params", params, Mapping)
    assert isinstance(params, Mapping)
    values: dict[str, ParamValue] = {}
    pairs = [pair for key, value in params.items() for pair in _by_entry(key, value)]
    names = checks.as_names("params", [key for key, _ in pairs])
    for name, (_, value) in zip(names, pairs, strict=True):
        array = checks.as_array(f"the parameter {name!r}", value)
        values[name] = checks.read_only(array) if array.ndim else float(array)
    return values


def _by_entry(key: object, value: object) -> list[tuple[object, object]]:
    """A SymPy vector of parameters takes one value for each, or one for all."""
    if not getattr(key, "is_Matrix", False):
        return [(key, value)]
    keys = _spread(key)
    what = f"the parameters {checks.listed(checks.as_names('params', keys))}"
    values = checks.as_array(what, value)
    values = checks.as_vector(what, values if values.ndim else [values] * len(keys), len(keys))
    return list(zip(keys, values, strict=True))


def resolve_names(
    f: GivenFunction, size: int, states: object, inputs: object, params: object
) -> ModelNames:
    """The names in a model with the dynamics `f` and a prior of this size."""
    state_names = _state_names(f.keys, size, states)
    input_names = _input_names(inputs) or made_up_inputs(_implied_inputs(f, size))
    names = ModelNames(state_names, (), input_names, as_params(params))
    every = [*state_names, *input_names, *names.params]
    checks.refuse_repeats("states, inputs and params", every)
    if reserved := [name for name in every if name in RESERVED]:
        raise ValueError(f"the name {reserved[0]!r} is reserved for time; choose another")
    return names


def _input_names(inputs: object) -> tuple[str, ...]:
    """A list may hold SymPy vectors, and rotations, whose vectors are then inputs."""
    if isinstance(inputs, (list, tuple)):
        inputs = [name for item in inputs for name in _spread(item)]
    return checks.as_names("inputs", inputs)


def _spread(item: object) -> list[object]:
    if isinstance(item, Rotation) and (name := inside(item).name) is not None:
        return list(axis_names(name))
    return checks.as_items(item) if getattr(item, "is_Matrix", False) else [item]


def _state_names(keys: tuple[str, ...] | None, size: int, states: object) -> tuple[str, ...]:
    if isinstance(states, (list, tuple)):
        if keys is None and any(isinstance(item, Rotation) for item in states):
            raise TypeError("a Rotation can be a state only as a key of a dict f of expressions")
        states = [name for item in states for name in _spread(item)]
    names = keys if states is None else checks.as_names("states", states)
    if keys not in (None, names):
        raise ValueError(f"states must match the keys of the dynamics, {keys}, got {names}")
    if names is None:
        return tuple(f"x{k}" for k in range(size))
    if len(names) != size:
        raise ValueError(
            f"prior must have one entry for each state {checks.listed(names)}, got {size}"
        )
    return names


def _implied_inputs(f: GivenFunction, states: int) -> int:
    if f.bnn is not None:
        return inside(f.bnn).architecture.inputs - states
    return 0 if f.B is None else f.B.shape[-1]
