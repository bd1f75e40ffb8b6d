"""Reads measured rotations that come as quaternions. Filters take rotation vectors."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from statlin.estimators.running.counting import ALL_SENSORS
from statlin.estimators.running.filter_model import ModelFacts
from statlin.models.entries import RotationEntry
from statlin.support import checks, labels
from statlin.support.checks import Array


def measured(facts: ModelFacts, sensor: int = ALL_SENSORS) -> tuple[RotationEntry, ...]:
    """The rotations among one sensor's outputs, or among all."""
    if sensor != ALL_SENSORS:
        return facts.measured_rotations[sensor]
    return sum(facts.measured_rotations, ())


def with_scalars(
    outputs: Sequence[str], rotations: Sequence[RotationEntry], present: Collection[Any] | None
) -> list[str]:
    """The columns to read from data with these labels. With none, every rotation takes four."""
    if rotations:
        checks.refuse_repeats("the outputs of a model that measures rotations", outputs)
    names = list(outputs)
    for rotation in rotations:
        is_there = present is None or (
            rotation.scalar in present and rotation.scalar not in outputs
        )
        if is_there or rotation.needs_scalar:
            names.insert(names.index(rotation.names[0]), rotation.scalar)
    return names


def narrowed(
    name: str, values: Array, columns: Sequence[str], rotations: Sequence[RotationEntry]
) -> Array:
    """Values with these columns on their last axis, with each quaternion as a rotation vector."""
    scalars: list[int] = []
    for rotation in rotations:
        first = columns.index(rotation.names[0]) - 1
        if first >= 0 and columns[first] == rotation.scalar:
            values = values if scalars else values.copy()
            quaternions = values[..., first : first + 4]
            what = f"the quaternion {checks.listed(columns[first : first + 4])} in {name}"
            quaternions[..., 1:] = _rotation_vectors(what, quaternions)
            scalars.append(first)
    return np.delete(values, scalars, axis=-1) if scalars else values


def by_width(name: str, value: Any, facts: ModelFacts, sensor: int = ALL_SENSORS) -> Any:
    """An array with no labels holds quaternions if it has a column more for each rotation."""
    rotations = measured(facts, sensor)
    if not rotations or value is None:
        return value
    values = checks.as_array(name, value, finite=False)
    columns = with_scalars(_outputs(facts, sensor), rotations, None)
    if values.shape[-1:] != (len(columns),):
        return value
    return narrowed(name, values, columns, rotations)


def by_label(value: Any, facts: ModelFacts, sensor: int, is_row: bool) -> Any:
    """A streamed y that may have labels, from a sensor that measures some rotation."""
    frame = None if isinstance(value, (Mapping, tuple)) and is_row else labels.as_frame("y", value)
    found = labels.as_pairs(value) if frame is None else frame.items()
    names = [getattr(label, "name", label) for label, _ in found or ()]
    if not any(isinstance(label, str) for label in names):
        return by_width("y", value, facts, sensor)
    rotations = measured(facts, sensor)
    columns = with_scalars(_outputs(facts, sensor), rotations, names)
    ordered = labels.in_order("y", value, columns, is_row=is_row)
    return narrowed("y", checks.as_array("y", ordered, finite=False), columns, rotations)


def _outputs(facts: ModelFacts, sensor: int) -> tuple[str, ...]:
    return facts.outputs if sensor == ALL_SENSORS else facts.outputs[facts.system.columns(sensor)]


def _rotation_vectors(what: str, quaternions: Array) -> Array:
    from scipy.spatial.transform import Rotation

    is_missing = np.isnan(quaternions)
    faults = {
        "is partly NaN; give all four entries, or none": is_missing.any(-1) & ~is_missing.all(-1),
        "is zero, which is no rotation; use NaN where it is missing": ~quaternions.any(axis=-1),
    }
    for fault, is_faulty in faults.items():
        if is_faulty.any():
            where = f" at row {np.argwhere(is_faulty)[0, -1]}" if is_faulty.ndim else ""
            raise ValueError(f"{what}{where} {fault}")
    vectors = np.full((*quaternions.shape[:-1], 3), np.nan)
    vectors[np.isinf(quaternions).any(axis=-1)] = np.inf  # which is refused as other data are
    is_known = np.isfinite(quaternions).all(axis=-1)
    if is_known.any():
        vectors[is_known] = Rotation.from_quat(quaternions[is_known][:, [1, 2, 3, 0]]).as_rotvec()
    return vectors
