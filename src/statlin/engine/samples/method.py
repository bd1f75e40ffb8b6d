"""What an engine of samples is asked to do: how to treat the samples, and on which model."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import ClassVar, NamedTuple, TypeAlias

from statlin.engine.system import Equation
from statlin.kernels.samples.particles import ParticleUpdate
from statlin.support.checks import Array

# From a sensor's step, a function that writes the step's scores.
Scorer: TypeAlias = Callable[[ParticleUpdate], Callable[[], None]]


@dataclass(frozen=True)
class ParticleMethod:
    """The choices of a particle filter."""

    is_weighted: ClassVar[bool] = True
    count: int
    key: int  # of its random numbers
    resample_below: float
    likelihoods: Mapping[int, Scorer] = field(default_factory=dict)  # by sensor


@dataclass(frozen=True)
class EnsembleMethod:
    """The choices of an ensemble Kalman filter."""

    is_weighted: ClassVar[bool] = False
    count: int
    key: int
    inflation: float
    is_stochastic: bool


SampleMethod: TypeAlias = ParticleMethod | EnsembleMethod


class SampledEquation(NamedTuple):
    """The dynamics or a sensor, with what sampling it needs to know."""

    equation: Equation
    noise_follows_state: bool
    variances: Array | None  # of a noise that is constant and diagonal, if the map allows those
    is_rate: bool = False  # whether the map is dx/dt, which `sde` integrates
    max_step: float = 0.0
    wander: tuple[float, ...] = ()  # the drift of the constants that such a path moves
    is_solvable: bool = False  # whether it is a sensor that `samples.solving` serves
