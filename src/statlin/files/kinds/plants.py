"""What `identify` returns."""

import numpy as np

from statlin.estimators.identification import dead_time
from statlin.estimators.identification.plant import Plant
from statlin.estimators.identification.plant_records import Units
from statlin.estimators.identification.simulator import Simulator
from statlin.files.kinds import indexes
from statlin.files.objects import Fields, Loaded, register, shaped
from statlin.models.state_space import StateSpace
from statlin.support import checks
from statlin.support.facade import around, inside


def _write_units(units: Units) -> Fields:
    names = indexes.as_index(list(units.names)) if units.names else None
    return {"names": names, "mean": units.mean, "std": units.std, "extent": units.extent}


def _read_units(names: Loaded, mean: Loaded, std: Loaded, extent: Loaded) -> Units:
    size = len(shaped("mean", mean, None))
    names = () if names is None else tuple(names)
    for name, values in (("std", std), ("extent", extent)):
        checks.refuse_where(name, ~(shaped(name, values, size) > 0), values, "must be positive")
    if len(names) not in (0, size):
        raise ValueError(f"names must label the {size} columns")
    return Units(names, checks.as_array("mean", mean), std, extent)


def _write(plant: Plant) -> Fields:
    simulator = inside(plant)
    units = {"inputs": _write_units(simulator.inputs), "outputs": _write_units(simulator.outputs)}
    fields = simulator.saved_fields() | units
    if not simulator.delay:
        del fields["delay"]
    return fields


def _read(
    members: list[StateSpace],
    at_rest: list[Loaded],
    inputs: Fields,
    outputs: Fields,
    variance: Loaded,
    held_out: Loaded,
    linear: Plant | None,
    period: float | None,
    delay: list[int] | None = None,
) -> Plant:
    u = _read_units(**inputs)
    y = _read_units(**outputs)
    checks.check_type("linear", linear, Plant, type(None))
    checks.as_count("the number of members", len(members))
    for model, start in zip(members, at_rest, strict=True):
        checks.check_type("each member", model, StateSpace)
        shaped("at_rest", start, len(model.prior.mean), len(y.mean))
        if inside(model).sizes[1:] != [len(y.mean)] or len(model.inputs) != len(u.mean):
            raise ValueError(
                "each member must have the plant's inputs, and one sensor for its outputs"
            )
    rows = () if delay is None else dead_time.as_delay(list(delay), u)
    variance = shaped("variance", np.asarray(variance), len(y.mean))
    simulator = Simulator(
        members=tuple(members),
        at_rest=tuple(at_rest),
        inputs=u,
        outputs=y,
        variance=checks.as_covariance("variance", variance),
        held_out=shaped("held_out", held_out, len(y.mean)),
        linear=linear,
        period=None if period is None else checks.as_number("period", period, above=0),
        delay=rows if any(rows) else (),
    )
    return around(Plant, simulator)


register("Plant", Plant, _write, _read)
