"""Names that mean a time in some logs and something else in others, and how values tell which."""

import re
from collections.abc import Callable

import numpy as np

from statlin.logs.request import Column, RawTable


def may_be_time(name: str, table: RawTable, larger: str | None = None) -> bool:
    """`larger` names the column with the next larger part of the time, if the name needs one."""
    bare = re.sub(r"\s*[(\[].*", "", name)
    test = next((test for pattern, test in TESTS.items() if re.fullmatch(pattern, bare)), None)
    return test is None or test(table.columns[name], table, larger)


def repeats(column: Column) -> bool:
    return bool((column[1:] == column[:-1]).any())


def rising_share(values: Column) -> float:
    """Of the steps from row to row. A few rows rise by chance."""
    values = values[np.isfinite(values)]
    return float(np.mean(values[1:] > values[:-1])) if len(values) > 5 else 0.0


def _is_hour(values: Column, table: RawTable, date: str | None) -> bool:
    """Hours make the rows of one day follow on."""
    if date is None:
        return True
    days = table.columns[date]
    steps = np.diff(values)[np.asarray(days[1:] == days[:-1])]
    is_ordered = not ((steps > 0).any() and (steps < 0).any())
    return bool(len(steps) and is_ordered and np.nanmax(values) <= 24)


def _is_minute(values: Column, table: RawTable, hour: str | None) -> bool:
    """With no hour before it, it is the month."""
    if hour is None:
        return True
    if values.dtype == object or (values[np.isfinite(values)] % 1).any():
        return False
    return hour.lower() == "hh" or (values == values[0]).all() or repeats(table.columns[hour])


# Each name, with what else it may mean
TESTS: dict[str, Callable[[Column, RawTable, str | None], bool]] = {
    "(?i)hr": _is_hour,  # a heart rate or a humidity
    "(?i)mm[^a-z]*": _is_minute,  # rainfall
    "(?i)min": lambda _, table, __: "max" not in map(str.lower, table.columns),  # a minimum
    "T": lambda values, *_: values.dtype.kind in "OM" or rising_share(values) == 1,  # a temperature
    "(?i).*(version|firmware|serial).*": lambda *_: False,  # 1.10.12 is no date here
}
