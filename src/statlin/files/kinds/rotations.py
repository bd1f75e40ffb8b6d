"""The rotations and SymPy vectors in a dict f or h."""

import sys

from statlin.files.kinds.expressions import as_entry, is_expression
from statlin.files.objects import Fields, Loaded, register
from statlin.models.rotation import Rotation, of_quaternion
from statlin.support.facade import inside


def _write_rotation(rotation: Rotation) -> Fields:
    quaternion, name = inside(rotation)
    return {"quaternion": quaternion} if name is None else {"name": name}


def _read_rotation(name: Loaded = None, quaternion: Loaded = None) -> Rotation:
    if quaternion is None:
        return Rotation(name)
    if name is not None or len(quaternion) != 4 or not all(map(is_expression, quaternion)):
        raise ValueError("a Rotation has a name, or else four expressions")
    return of_quaternion(tuple(quaternion))


def _is_vector(thing: object) -> bool:
    return "sympy" in sys.modules and isinstance(thing, sys.modules["sympy"].ImmutableMatrix)


def _write_vector(vector: Loaded) -> Fields:
    return {"entries": list(vector), "is_row": vector.rows == 1}


def _read_vector(entries: Loaded, is_row: Loaded) -> Loaded:
    import sympy

    column = sympy.ImmutableMatrix([as_entry(entry) for entry in entries])
    return column.T if is_row else column


def as_key(key: Loaded) -> Loaded:
    """A key of a dict f or h. A tuple was saved as a list."""
    return tuple(key) if isinstance(key, list) else key


def as_value(value: Loaded) -> Loaded:
    """A value of such a dict. Text must never reach SymPy, which would run it."""
    if isinstance(value, list):
        return tuple(map(as_entry, value))
    return value if isinstance(value, Rotation) or _is_vector(value) else as_entry(value)


register("Rotation", Rotation, _write_rotation, _read_rotation, is_part=True)
register("Vector", _is_vector, _write_vector, _read_vector, is_part=True)
