"""Rules for measurements that are too surprising to take at face value."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from statlin.engine.system import Weighing
from statlin.kernels.variants import outliers
from statlin.models.state_space import StateSpace
from statlin.support import checks
from statlin.support.checks import Array


@dataclass(frozen=True)
class _Quantile:
    probability: float

    def __post_init__(self) -> None:
        if not 0 < checks.as_number("probability", self.probability) < 1:
            raise ValueError(f"probability must lie between 0 and 1, got {self.probability}")

    def _thresholds(self, outputs: int) -> Array:
        from scipy.special import chdtri

        return np.append(np.inf, chdtri(np.arange(1, outputs + 1), 1 - self.probability))


@dataclass(frozen=True)
class Gate(_Quantile):
    """Reject a measurement whose NIS is beyond this quantile of its chi-square distribution.

    Once a filter is lost, a gate rejects the very measurements that would bring it back, so it
    warns at ten rejections in a row. `Huber` cannot lock itself out.
    """

    def _weighing(self, outputs: int) -> Weighing:
        return Weighing(outliers.gate, self._thresholds(outputs))


@dataclass(frozen=True)
class Huber(_Quantile):
    """Beyond this quantile, scale the innovation covariance by distance/threshold.

    A measurement then never moves the state further than one at the threshold would. For two
    outputs the default threshold is a distance, √NIS, of 2.
    """

    probability: float = 0.865

    def _weighing(self, outputs: int) -> Weighing:
        return Weighing(outliers.huber, self._thresholds(outputs))


@dataclass(frozen=True)
class StudentT:
    """Take the measurement noise as Student's t with scale matrix R, by five variational steps."""

    dof: float = 4

    def __post_init__(self) -> None:
        checks.as_number("dof", self.dof, above=0)

    def _weighing(self, outputs: int) -> Weighing:
        return Weighing(outliers.student, np.full(outputs + 1, float(self.dof)))


OutlierRule = Gate | Huber | StudentT


def by_sensor(chosen: Any, model: StateSpace) -> dict[int, OutlierRule]:
    if not isinstance(chosen, Mapping):
        chosen = dict.fromkeys(model._sensors, chosen)
    found = {model._sensor_index(name): rule for name, rule in chosen.items()}
    for rule in found.values():
        if rule is not None:
            checks.check_type("outliers", rule, Gate, Huber, StudentT)
    return {k: rule for k, rule in found.items() if rule is not None}
