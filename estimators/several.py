"""Tells a list of records from one record that is written as a list of rows."""

from typing import Any

import numpy as np

from statlin import checks
from statlin.engine.rows import is_pandas


def as_records(data: Any, width: int | None = None) -> list[Any] | None:
    """The records in a list or a 3-D array, or None if `data` is a single record.

    `width` is the number of columns, if known. If not, a record is taken to be longer than wide.
    """
    if isinstance(data, np.ndarray):
        return list(data) if data.ndim == 3 else None
    if not isinstance(data, (list, tuple)) or not data or not np.ndim(data[0]):
        return None
    if np.ndim(data[0]) > 1:
        return list(data)
    lengths = {np.size(item) for item in data}
    if width is None:
        is_rows = len(lengths) == 1 and max(lengths) <= len(data)
        return None if is_rows and not is_pandas(data[0], "Series") else list(data)
    return list(data) if width == 1 and lengths != {1} else None


def for_each(name: str, value: Any, count: int) -> list[Any]:
    """An argument for each record. None and column names serve them all."""
    items = checks.as_items(value)
    if value is None or all(isinstance(i, str) or hasattr(i, "is_Symbol") for i in items[:1]):
        if not hasattr(value, "columns"):
            return [value] * count
    elif len(items) == count and all(np.ndim(item) for item in items):
        return items
    raise ValueError(f"{name} must be a list with an entry for each of the {count} records")
