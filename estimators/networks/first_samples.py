"""Learns a stream's first samples again once they have shown its scale.

The guard against wild samples starts from limits that suit standardised data. One sample beyond
them may be a glitch. But if most of the first are, then that is the data's scale, and none of them
should have been lost.
"""

from typing import NamedTuple, Self

import numpy as np

from statlin.estimators.networks.wild_samples import STANDARD, Limits
from statlin.kernels.networks.guard import LARGEST_TARGET
from statlin.support import checks
from statlin.support.checks import Array

FEWEST_FIRST = 3  # samples, so that two can outvote one
MOST_FIRST = 16
TOLERANCE = 2.0  # the ratio of two limits at which one no longer serves for the other
LASTING = 3  # wild samples in a row, which suggest a change of scale


class FirstSamples(NamedTuple):
    rows: Array  # each begins with x and y
    has_wild: bool = False  # whether the guard has taken any of them for wild
    limits: Limits = STANDARD  # that the learner started from

    @property
    def is_complete(self) -> bool:
        return len(self.rows) >= MOST_FIRST

    def plus(self, row: Array, is_wild: bool) -> Self:
        return self._replace(rows=np.vstack([self.rows, row]), has_wild=self.has_wild or is_wild)

    def better_limits(self, inputs: int, outputs: int) -> Limits | None:
        """Limits that suit most of the rows, if the learner should start again from those."""
        if not self.has_wild or len(self.rows) < FEWEST_FIRST:
            return None
        sizes = np.abs(self.rows)
        reach = _middle(sizes[:, :inputs].max(axis=1))
        target = min(_middle(sizes[:, inputs : inputs + outputs].max(axis=1)), LARGEST_TARGET)
        limits = Limits(max(reach, STANDARD.reach), max(target**2, STANDARD.surprise))
        ratios = np.divide(limits, self.limits)
        return limits if max(ratios.max(), 1 / ratios.min()) > TOLERANCE else None

    def saved_fields(self) -> dict[str, object]:
        return {"rows": self.rows, "has_wild": self.has_wild, **self.limits._asdict()}

    @classmethod
    def from_saved(cls, *, rows: Array, has_wild: bool, reach: float, surprise: float) -> Self:
        return cls(rows, has_wild, Limits(reach, surprise))


def warn_if_lasting(wild_in_a_row: int) -> None:
    """Later samples are not learned again, so say when they look like ordinary data."""
    if wild_in_a_row == LASTING:
        checks.warn(
            f"{LASTING} samples in a row were far larger than those before, and were left out or "
            "discounted as wild; if the data's scale has changed, later ones will get through"
        )


def _middle(values: Array) -> float:
    """The lower median, which a wild half cannot raise."""
    return float(np.sort(values)[(len(values) - 1) // 2])
