"""What a filter asks of its model. A `StateSpace` offers it, and so do an IMM's modes together."""

from collections.abc import Mapping
from typing import Any, Protocol

from statlin.engine.system import System
from statlin.gaussian import Gaussian
from statlin.models.entries import RotationEntry
from statlin.support.facade import Facade


class SensorFacts(Protocol):
    @property
    def outputs(self) -> tuple[str, ...] | None:
        """The names that the user gave them, if any."""


class NameFacts(Protocol):
    @property
    def states(self) -> tuple[str, ...]:
        """Without any unknown constants."""


class ModelFacts(Protocol):
    """The internal object of a filter's model."""

    @property
    def states(self) -> tuple[str, ...]: ...

    @property
    def inputs(self) -> tuple[str, ...]: ...

    @property
    def outputs(self) -> tuple[str, ...]: ...

    @property
    def prior(self) -> Gaussian: ...

    @property
    def system(self) -> System:
        """Asking for it may call the user's code, to learn its sizes."""

    @property
    def sensors(self) -> Mapping[str, SensorFacts]: ...

    @property
    def measured_rotations(self) -> tuple[tuple[RotationEntry, ...], ...]:
        """The rotations among each sensor's outputs."""

    @property
    def names(self) -> NameFacts: ...

    @property
    def labels(self) -> tuple[str, ...]:
        """The labels that the plain states came with, if they were given no names."""

    @property
    def uses_time(self) -> bool:
        """Whether a function or a noise reads t, so that the clock's zero matters."""

    @property
    def steps_vary_by_row(self) -> bool:
        """Whether the dynamics hold a matrix for each row of the data."""

    def as_belief(self, name: str, value: Any, /) -> Gaussian:
        """A user's argument, checked as a belief about the whole state."""


FilterModel = Facade[ModelFacts]
