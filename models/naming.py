"""Works out the names of a model's states, inputs, parameters and sensors."""

from collections.abc import Mapping
from typing import Any

from statlin.models.components import Piece, Sensor
from statlin.models.functions import RESERVED, Names
from statlin.models.networks.bnn import BNN
from statlin.support import checks

LONE_SENSOR = "sensor"


def as_sensors(sensors: Any) -> dict[str, Sensor]:
    if isinstance(sensors, Sensor):
        return {LONE_SENSOR: sensors}
    if not isinstance(sensors, Mapping) or not sensors:
        raise TypeError(
            f"sensors must be a Sensor or a dict of named ones, got {checks.brief(sensors)}"
        )
    for name, sensor in sensors.items():
        checks.check_type(f"the sensor {name!r}", sensor, Sensor)
    return dict(
        zip(checks.as_names("the keys of sensors", sensors.keys()), sensors.values(), strict=True)
    )


def as_params(params: Any) -> dict[str, Any]:
    if params is None:
        return {}
    checks.check_type("params", params, Mapping)
    values = {}
    for name, value in zip(checks.as_names("params", params.keys()), params.values(), strict=True):
        array = checks.as_array(f"the parameter {name!r}", value)
        values[name] = checks.read_only(array) if array.ndim else float(array)
    return values


def resolve_names(dynamics: Piece, size: int, states: Any, inputs: Any, params: Any) -> Names:
    keys, function, B = dynamics._keys, dynamics._function, dynamics._B
    named = keys if states is None else checks.as_names("states", states)
    if keys not in (None, named):
        raise ValueError(f"states must match the keys of the dynamics, {keys}, got {named}")
    named = tuple(f"x{k}" for k in range(size)) if named is None else named
    if len(named) != size:
        raise ValueError(
            f"prior must have one entry for each state {checks.listed(named)}, got {size}"
        )
    implied = (
        function.sizes[0] - size if isinstance(function, BNN) else 0 if B is None else B.shape[-1]
    )
    inputs = checks.as_names("inputs", inputs) or (
        ("u",) if implied == 1 else tuple(f"u{k}" for k in range(implied))
    )
    names = Names(named, (), inputs, as_params(params))
    checks.refuse_repeats("states, inputs and params", [*named, *inputs, *names.params])
    if reserved := [name for name in (*named, *inputs, *names.params) if name in RESERVED]:
        raise ValueError(f"the name {reserved[0]!r} is reserved for time; choose another")
    return names
