"""The choices that make one Gaussian filter differ from another on the same model."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from statlin.backend import Stage
from statlin.engine.plan import Planner
from statlin.kernels.variants.outliers import Weigher
from statlin.rules import Rule, Taylor
from statlin.support.checks import Array


class Weighing(NamedTuple):
    """An outlier rule's stage, and its threshold for each number of degrees of freedom."""

    stage: Stage[Weigher]
    thresholds: Array


@dataclass(frozen=True)
class Recipe:
    """Which stages to run."""

    rule: Rule = field(default_factory=Taylor)
    is_root: bool = True
    iterations: int = 1
    outliers: Mapping[int, Weighing] = field(default_factory=dict)  # by sensor
    adapt: tuple[str, ...] = ()  # of "Q", "R" and "weights"
    is_scaled: bool = False  # whether the noise scales apply even though nothing adapts them
    passengers: int = 0
    is_guided: bool = False  # linearize about a given trajectory
    first_held: int = 0  # if not zero, the entries from here on learn nothing
    planner: type[Planner] = Planner  # the kind of run: a filter, a simulation, a free run...

    @property
    def is_plain(self) -> bool:
        """Whether it is an ordinary filter. A choice that is added later counts as not plain."""
        return self == Recipe(self.rule, self.is_root, self.iterations, is_scaled=self.is_scaled)
