"""Datetimes, and the labels of a result's rows. pandas is imported only if a file has some."""

from __future__ import annotations

import datetime
import zoneinfo
from collections.abc import Iterable
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from statlin.files import limits
from statlin.files.objects import Fields, Loaded, register, shaped, spend
from statlin.support import checks
from statlin.support.labels import is_pandas

if TYPE_CHECKING:
    import pandas as pd

UNITS = ("s", "ms", "us", "ns")
# Of an index that is held as plain values. A name from a file never reaches pandas unchecked.
NUMBERS = [f"{stem}{bits}" for stem in ("Int", "UInt") for bits in (8, 16, 32, 64)]
DTYPES = ("object", "str", "string", "boolean", "Float32", "Float64", *NUMBERS)


def as_origin(value: Loaded) -> Any:
    if value is not None and type(value) is not int and not is_pandas(value, "Timestamp"):
        raise ValueError(f"origin must be a datetime or a whole number, got {checks.brief(value)}")
    return value


def as_index(labels: Iterable[object]) -> pd.Index:
    import pandas as pd

    return labels if isinstance(labels, pd.Index) else pd.Index(labels)


def _write_zone(zone: datetime.tzinfo | None) -> str | float | None:
    """An IANA name, or seconds east of UTC."""
    if zone is None:
        return None
    path = getattr(zone, "_filename", "")  # all that dateutil keeps of a zone's name
    name = getattr(zone, "key", None) or getattr(zone, "zone", None)
    name = name or path.rpartition("zoneinfo/")[2]
    if name:
        return str(name)
    if (offset := zone.utcoffset(None)) is None:
        raise TypeError(f"cannot save the time zone {zone!r}; convert the times to a named one")
    return float(offset.total_seconds())


def _read_zone(zone: Loaded) -> datetime.tzinfo | str:
    """A checked name lets pandas use its own kind of zone, which was pytz's before version 3."""
    if isinstance(zone, str):
        return zoneinfo.ZoneInfo(zone).key
    return datetime.timezone(datetime.timedelta(seconds=zone))


def _ticks(ticks: Loaded, kind: str, unit: str) -> Any:
    if unit not in UNITS:
        raise ValueError(f"unit must be one of {checks.listed(UNITS)}, got {checks.brief(unit)}")
    return shaped("ticks", ticks, None, dtype=np.int64).view(f"{kind}8[{unit}]")


def _stamps(ticks: Loaded, unit: str, zone: Loaded) -> pd.DatetimeIndex:
    import pandas as pd

    stamps = pd.DatetimeIndex(_ticks(ticks, "M", unit))
    return stamps if zone is None else stamps.tz_localize("UTC").tz_convert(_read_zone(zone))


def _write_stamp(moment: datetime.datetime) -> Fields:
    import pandas as pd

    stamp = pd.Timestamp(moment)
    return {"ticks": stamp.asm8.view("i8"), "unit": stamp.unit, "zone": _write_zone(stamp.tz)}


def _read_stamp(ticks: int, unit: str, zone: Loaded) -> pd.Timestamp:
    return _stamps(np.array([ticks], dtype=np.int64), unit, zone)[0]


def write_labels(labels: Iterable[object]) -> NDArray[np.str_] | list[object]:
    """Python objects: an array if they are all text, so that the header stays short."""
    items = list(labels)
    if all(isinstance(item, str) and not item.endswith("\0") for item in items):
        return np.array(items, dtype=str)
    return [None if type(item).__name__ in ("NAType", "NaTType") else item for item in items]


def read_labels(labels: Loaded) -> NDArray[np.object_]:
    items = labels.tolist() if isinstance(labels, np.ndarray) else map(_as_label, labels)
    return np.fromiter(items, dtype=object)


def _as_label(value: Loaded) -> object:
    return tuple(map(_as_label, value)) if isinstance(value, list) else value


def _write_index(index: pd.Index) -> Fields:
    import pandas as pd

    fields: Fields
    if isinstance(index, pd.MultiIndex):
        fields = {
            "type": "levels",
            "values": list(map(index.get_level_values, range(index.nlevels))),
        }
    elif isinstance(index, pd.RangeIndex):
        fields = {"type": "range", "values": [index.start, index.stop, index.step]}
    elif isinstance(index, pd.CategoricalIndex):
        fields = {"type": "categories", "values": [index.codes, index.categories, index.ordered]}
    elif isinstance(index, pd.IntervalIndex):
        fields = {"type": "intervals", "values": [index.left, index.right, index.closed]}
    elif isinstance(index, pd.PeriodIndex):
        fields = {"type": "periods", "values": index.asi8, "freq": index.freqstr}
    elif isinstance(index, (pd.DatetimeIndex, pd.TimedeltaIndex)):
        fields = {"type": "durations", "values": index.asi8, "unit": index.unit}
        fields["freq"] = index.freqstr
        if isinstance(index, pd.DatetimeIndex):
            fields |= {"type": "datetimes", "zone": _write_zone(index.tz)}
    elif isinstance(index.dtype, np.dtype) and index.dtype.kind in "biuf":
        fields = {"type": "numbers", "values": index.to_numpy()}
    elif index.inferred_type == "date":
        fields = {"type": "dates", "values": np.array(list(index), dtype="M8[D]").view(np.int64)}
    elif index.dtype.kind in "mM":  # held by Arrow
        return _write_index(pd.Index(list(index), name=index.name))
    else:
        dtype = index.dtype.name if index.dtype.name in DTYPES else "object"
        fields = {"type": "labels", "values": write_labels(index), "dtype": dtype}
    return fields | {"names": list(index.names)}


def _read_index(
    type: str,
    values: Loaded,
    names: list[Loaded],
    unit: str = "ns",
    zone: Loaded = None,
    freq: str | None = None,
    dtype: str = "object",
) -> pd.Index:
    import pandas as pd

    def parts(*pair: Loaded) -> list[Loaded]:
        """A range declares its length for free, so it must not be expanded unchecked."""
        for part in pair:
            if isinstance(part, pd.RangeIndex):
                spend("the length of the ranges inside its indexes", len(part), limits.RANGES)
        return list(pair)

    if dtype not in DTYPES:
        raise ValueError(f"an index cannot have the dtype {checks.brief(dtype)}")
    makers = {
        "levels": lambda: pd.MultiIndex.from_arrays(parts(*values)),
        "range": lambda: pd.RangeIndex(*values),
        "categories": lambda: pd.CategoricalIndex(
            pd.Categorical.from_codes(*parts(*values[:2]), ordered=values[2])
        ),
        "intervals": lambda: pd.IntervalIndex.from_arrays(*parts(*values[:2]), closed=values[2]),
        "periods": lambda: pd.PeriodIndex.from_ordinals(values, freq=freq),
        "durations": lambda: pd.TimedeltaIndex(_ticks(values, "m", unit)),
        "datetimes": lambda: _stamps(values, unit, zone),
        "numbers": lambda: pd.Index(values),
        "dates": lambda: pd.Index(values.view("M8[D]").astype(object)),
        "labels": lambda: pd.Index(read_labels(values), dtype=dtype),
    }
    index = makers[type]()
    if freq and type != "periods":
        with suppress(ValueError):  # a calendar of the user's own, or a name that pandas dropped
            index.freq = freq
    return index.set_names([_as_label(name) for name in names])


register(
    "Datetime",
    lambda thing: isinstance(thing, datetime.datetime),
    _write_stamp,
    _read_stamp,
    is_part=True,
)
register("Index", lambda thing: is_pandas(thing, "Index"), _write_index, _read_index, is_part=True)
