"""What `identify` returns."""

from typing import Any

import numpy as np

from statlin.estimators.identification.plant import Plant
from statlin.estimators.identification.plant_records import Units
from statlin.files.kinds import indexes
from statlin.files.objects import Fields, register, shaped
from statlin.models.state_space import StateSpace
from statlin.support import checks


def _write_units(units: Units) -> Fields:
    names = indexes.as_index(list(units.names)) if units.names else None
    return {"names": names, "mean": units.mean, "std": units.std, "extent": units.extent}


def _read_units(names: Any, mean: Any, std: Any, extent: Any) -> Units:
    size, names = len(shaped("mean", mean, None)), () if names is None else tuple(names)
    for name, values in (("std", std), ("extent", extent)):
        checks.refuse_where(name, ~(shaped(name, values, size) > 0), values, "must be positive")
    if len(names) not in (0, size):
        raise ValueError(f"names must label the {size} columns")
    return Units(names, checks.as_array("mean", mean), std, extent)


def _write(plant: Plant) -> Fields:
    return {
        "members": plant.members,
        "at_rest": plant._at_rest,
        "inputs": _write_units(plant._inputs),
        "outputs": _write_units(plant._outputs),
        "variance": plant._variance,
        "held_out": plant.held_out,
        "linear": plant.linear,
        "period": plant._period,
    }


def _read(
    members: list[StateSpace],
    at_rest: list[Any],
    inputs: Fields,
    outputs: Fields,
    variance: Any,
    held_out: Any,
    linear: Plant | None,
    period: float | None,
) -> Plant:
    u, y = _read_units(**inputs), _read_units(**outputs)
    checks.check_type("linear", linear, Plant, type(None))
    checks.as_count("the number of members", len(members))
    for model, start in zip(members, at_rest, strict=True):
        checks.check_type("each member", model, StateSpace)
        shaped("at_rest", start, len(model.prior.mean), len(y.mean))
        if model._sizes[1:] != [len(y.mean)] or len(model.inputs) != len(u.mean):
            raise ValueError(
                "each member must have the plant's inputs, and one sensor for its outputs"
            )
    return Plant(
        members,
        held_out=shaped("held_out", held_out, len(y.mean)),
        linear=linear,
        _inputs=u,
        _outputs=y,
        _at_rest=tuple(at_rest),
        _variance=checks.as_covariance(
            "variance", shaped("variance", np.asarray(variance), len(y.mean))
        ),
        _period=None if period is None else checks.as_number("period", period, above=0),
    )


register("Plant", Plant, _write, _read)
