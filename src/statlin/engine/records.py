"""What a run leaves behind."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from statlin.backend import Indices
from statlin.engine.protocols import Checkpoint
from statlin.support.checks import Array

_COLUMNS = ("means", "covs", "nis", "whitened", "weights", "scales", "changes")


@dataclass
class Records:
    """Arrays with an entry for each row. One that the filter does not record is empty."""

    means: Array
    covs: Array
    nis: Array
    whitened: Array  # the residuals, scaled to unit covariance
    weights: Array  # that each sensor's outlier rule gave
    scales: Array  # on the variances of Q, then of each R
    changes: Array = field(default_factory=lambda: np.zeros(0))  # when the plant last changed
    extras: dict[str, Array] = field(default_factory=dict)  # what only some filters record

    def at(self, places: Indices) -> "Records":
        """Only these rows."""
        return _combined([self], lambda parts: parts[0][places] if len(parts[0]) else parts[0])

    @staticmethod
    def joined(each: Sequence["Records"]) -> "Records":
        """The rows of several runs of one filter, end to end."""
        return _combined(each, np.concatenate)


def _combined(each: Sequence[Records], combine: Callable[[list[Array]], Array]) -> Records:
    columns = {name: combine([getattr(one, name) for one in each]) for name in _COLUMNS}
    extras = {name: combine([one.extras[name] for one in each]) for name in each[0].extras}
    return Records(**columns, extras=extras)


class Outcome(NamedTuple):
    """Of a run over rows: their log likelihood, their records, and the state after the last."""

    loglik: float
    records: Records
    final: Checkpoint
