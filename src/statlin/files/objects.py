"""Turns things into the header's list of objects, and back.

A kind is a name, a function from a thing to its fields, and a function that takes those fields as
arguments. Fields may hold numbers, text, arrays, lists, dicts with fixed keys, and other kinds.
Once released, a field keeps its name and meaning for good, and a new one needs a default.
"""

import dataclasses
import inspect
import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextvars import ContextVar
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray

from statlin.files import limits
from statlin.files.archive import PLAIN, Arrays
from statlin.files.limits import Refusal
from statlin.support import checks

Fields = dict[str, Any]
Loaded: TypeAlias = Any  # a value from a file, which may be anything until it is checked
NEWER = "a newer statlin may have written it"


class Kind(NamedTuple):
    name: str
    fits: Callable[[Any], bool]
    write: Callable[[Any], Fields]
    read: Callable[..., Any]
    is_part: bool  # whether it only ever stands inside something else
    has_own_models: bool  # whether its filters take only the callables of a model that is given


KINDS: dict[str, Kind] = {}


def register(
    name: str,
    what: type | Callable[[Any], bool],
    write: Callable[[Any], Fields],
    read: Callable[..., Any],
    *,
    is_part: bool = False,
    has_own_models: bool = False,
) -> None:
    """`what` is a class, or a test. A subclass does not fit, since it may hold more."""
    fits = (lambda thing: type(thing) is what) if isinstance(what, type) else what
    KINDS[name] = Kind(name, fits, write, read, is_part, has_own_models)


def register_plain(name: str, cls: type, *names: str) -> None:
    """A part that is made from these arguments, and keeps them as attributes."""
    register(name, cls, lambda thing: {n: getattr(thing, n) for n in names}, cls, is_part=True)


def kind_of(thing: object) -> Kind | None:
    return next((kind for kind in KINDS.values() if kind.fits(thing)), None)


class Writer:
    """The objects and arrays of a thing. Each object follows its parts, so the thing is last."""

    def __init__(self, thing: object) -> None:
        self.records: list[Fields] = []
        self.arrays: Arrays = {}
        self.things: list[object] = []  # also keeps them alive, so that their ids stay their own
        self._places: dict[int, int] = {}
        if (kind := kind_of(thing)) is None or kind.is_part:
            names = ", ".join(sorted(kind.name for kind in KINDS.values() if not kind.is_part))
            raise TypeError(f"cannot save a {type(thing).__name__}; save takes {names}")
        try:
            self._value(thing, kind.name)
        except Refusal as error:
            raise ValueError(f"cannot save this {kind.name}: {error}") from error

    def _value(self, value: Any, where: str) -> Any:
        if isinstance(value, np.generic) and value.dtype.kind in PLAIN:
            value = float(value) if isinstance(value, np.floating) else value.item()
        if isinstance(value, float) and not math.isfinite(value):
            return {"$float": str(value)}
        if value is None or isinstance(value, (int, float, str)):
            return value
        if isinstance(value, np.ndarray) and value.dtype.kind in PLAIN:
            name = f"{len(self.arrays)}.{where.rpartition('.')[2]}"
            self.arrays[name] = value
            return {"$array": name}
        if type(value) in (list, tuple):
            return [self._value(item, where) for item in value]
        if type(value) is dict:
            return {name: self._value(item, f"{where}.{name}") for name, item in value.items()}
        if id(value) not in self._places:
            if (kind := kind_of(value)) is None:
                raise TypeError(
                    f"cannot save {where}: a file cannot hold a {type(value).__name__}, since it "
                    "holds no code"
                )
            record = {"kind": kind.name, **self._value(kind.write(value), where)}
            self._places[id(value)] = len(self.records)
            self.records.append(record)
            self.things.append(value)
        return {"$object": self._places[id(value)]}


@dataclasses.dataclass
class Loading:
    """What the readers of one file share."""

    models: Sequence[Any]  # that the caller gave
    has_model: bool = False
    has_own_models: bool = False  # as the kind of the thing saved says
    spent: Counter[str] = dataclasses.field(default_factory=Counter)


LOADING: ContextVar[Loading] = ContextVar("loading")


def spend(what: str, amount: int, limit: int) -> None:
    """Count work against a limit for the whole file."""
    spent = LOADING.get().spent
    spent[what] += amount
    limits.check(what, spent[what], limit)


def read(records: Loaded, arrays: Arrays, models: Sequence[Any]) -> Any:
    loading = Loading(models)
    token = LOADING.set(loading)
    things: list[object] = []
    try:
        _survey(records, arrays)
        loading.has_own_models = KINDS[records[-1]["kind"]].has_own_models
        for record in records:
            things.append(_build(_filled(record, arrays, things)))
    except (Refusal, ImportError):
        raise
    except Exception as error:  # whatever a constructor makes of fields that do not fit
        raise Refusal(f"its content is invalid ({type(error).__name__}: {error})") from error
    finally:
        LOADING.reset(token)
    if models and not loading.has_model:
        raise Refusal(f"it holds a {records[-1]['kind']}, which has no use for model=")
    return things[-1]


def _survey(records: Loaded, arrays: Arrays) -> None:
    """Check the references, and how large and deep they make the whole, before building any."""
    if not isinstance(records, list) or not records:
        raise Refusal("its header lists no objects")
    limits.check("the number of objects", len(records), limits.OBJECTS)
    unused = set(arrays)
    own = 0
    known: list[tuple[int, int]] = []

    def measure(value: Loaded, nesting: int) -> tuple[int, int]:
        """Its size if nothing were shared, and how many objects deep it goes."""
        nonlocal own
        limits.check("the header's nesting", nesting, limits.NESTING)
        size = 8
        depth = 0
        if isinstance(value, dict) and "$object" in value:
            if value["$object"] not in range(len(known)):
                raise Refusal("an object refers to one that does not come before it")
            return known[value["$object"]]
        if isinstance(value, dict) and "$array" in value:
            if value["$array"] not in unused:
                raise Refusal(f"the array {checks.brief(value['$array'])} is missing or used twice")
            unused.remove(value["$array"])
            size += arrays[value["$array"]].nbytes
        own += size
        if isinstance(value, (list, dict)):
            for item in value.values() if isinstance(value, dict) else value:
                more, deeper = measure(item, nesting + 1)
                size = size + more
                depth = max(depth, deeper)
        return size, depth

    for record in records:
        if record["kind"] not in KINDS:
            raise Refusal(f"it holds the unknown kind {checks.brief(record['kind'])}; {NEWER}")
        size, depth = measure(record, 0)
        limits.check("the nesting of objects", depth + 1, limits.NESTING)
        known.append((size, depth + 1))
    room = limits.SLACK + limits.SHARING * own
    limits.check("its size with shared objects counted", sum(size for size, _ in known), room)
    if KINDS[records[-1]["kind"]].is_part:
        raise Refusal(f"it holds only a part, {records[-1]['kind']}")


def _filled(value: Loaded, arrays: Arrays, things: list[object]) -> Loaded:
    if isinstance(value, list):
        return [_filled(item, arrays, things) for item in value]
    if not isinstance(value, dict):
        return value
    if "$object" in value:
        return things[value["$object"]]
    if "$array" in value:
        return arrays[value["$array"]]
    if "$float" in value:
        return {"nan": math.nan, "inf": math.inf, "-inf": -math.inf}[value["$float"]]
    return {name: _filled(item, arrays, things) for name, item in value.items()}


def _build(fields: Fields) -> Any:
    kind = KINDS[fields.pop("kind")]
    taken = inspect.signature(kind.read).parameters
    if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in taken.values()):
        refuse_unknown(kind.name, fields, taken)
    return kind.read(**fields)


def refuse_unknown(owner: str, fields: Iterable[str], known: Iterable[str]) -> None:
    """Ignoring a field could change what the others mean."""
    if unknown := sorted(set(fields) - set(known)):
        raise Refusal(f"its {owner} has the unknown field {checks.brief(unknown[0])}; {NEWER}")


def shaped(
    name: str, value: Loaded, *shape: int | None, dtype: DTypeLike = np.float64
) -> NDArray[Any]:
    """An array of this shape, where None is any length. Kernels trust the shapes that they get."""
    if not isinstance(value, np.ndarray) or value.dtype != dtype:
        raise ValueError(f"{name} must be an array of {np.dtype(dtype)}")
    if value.ndim != len(shape) or any(
        size not in (None, found) for size, found in zip(shape, value.shape, strict=True)
    ):
        raise ValueError(f"{name} must have shape {shape}, got shape {value.shape}")
    return value


def as_row_numbers(value: Loaded, count: int, least: int = 0) -> NDArray[Any]:
    """Kernels multiply these by a matrix's height, which must not overflow."""
    rows = shaped("row", value, count, dtype=np.int64)
    checks.refuse_where("row", (rows < least) | (rows > 2**48), rows, "must be a row's number")
    return rows


class Ragged(list[Any]):
    """Many vectors or matrices, or None for each that is absent. They share three arrays."""


def _write_ragged(items: Ragged) -> Fields:
    shapes = [(0, 0) if item is None else (*item.shape, 1)[:2] for item in items]
    return {
        "ranks": np.array([0 if item is None else item.ndim for item in items], dtype=np.int64),
        "shapes": np.array(shapes, dtype=np.int64).reshape(-1, 2),
        "values": np.concatenate([np.zeros(0), *(a.ravel() for a in items if a is not None)]),
    }


def _read_ragged(ranks: Loaded, shapes: Loaded, values: Loaded) -> Ragged:
    shapes = shaped("shapes", shapes, len(ranks), 2, dtype=np.int64).tolist()
    shaped("values", values, sum(rows * columns for rows, columns in shapes))
    items = Ragged()
    start = 0
    for rank, shape in zip(ranks.tolist(), shapes, strict=True):
        end = start + math.prod(shape)
        items.append(values[start:end].reshape(shape[:rank]) if rank else None)
        start = end
    return items


register("Ragged", Ragged, _write_ragged, _read_ragged, is_part=True)
