"""Which row of the data a streamed call belongs to. Matrices that vary by row need to know."""

import math
from enum import Enum

import numpy as np

from statlin.engine.system import System
from statlin.support.checks import Array

ALL_SENSORS = -1

# What each sensor has brought to the present row. One byte for each sensor makes its "marks".
SILENT = 0
BLANK = 1  # NaN, among the outputs of all sensors
MISSING = 2  # NaN, in a report of its own
GIVEN = 3


class Arrival(Enum):
    """How a measurement came. The value is the least mark that makes it start a new row."""

    IN_TURN = MISSING
    LATE = GIVEN  # so it fills the place that a NaN has held
    NONE = GIVEN + 1  # y was None


class RowCounter:
    """Counts as a record does: a row starts when time moves, or when a place in it is taken."""

    def __init__(self, system: System) -> None:
        sizes = [sensor.size for sensor in system.sensors]
        self._columns = np.cumsum(sizes) - sizes
        self.empty = bytes([SILENT] * len(sizes))
        self.full = bytes([GIVEN] * len(sizes))

    def is_taken(self, marks: bytes, sensor: int, arrival: Arrival) -> bool:
        """Whether a measurement finds no room in a row with these marks."""
        if sensor != ALL_SENSORS and len(marks) > 1:
            return marks[sensor] >= arrival.value
        return max(marks) >= (BLANK if arrival is Arrival.IN_TURN else arrival.value)

    def marked(self, marks: bytes, sensor: int, y: Array) -> bytes:
        """A row's marks once it holds y."""
        if sensor == ALL_SENSORS:
            is_blank = np.logical_and.reduceat(np.isnan(y), self._columns)
            return bytes(np.where(is_blank, BLANK, GIVEN).tolist())
        mark = MISSING if all(map(math.isnan, y.tolist())) else GIVEN  # quicker than NumPy
        return marks[:sensor] + bytes([mark]) + marks[sensor + 1 :]
