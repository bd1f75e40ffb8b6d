"""What the engine needs to know of a model, and of the filter to run on it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from statlin.backend.stages import Stage
from statlin.kernels.basics.linalg import Covariance
from statlin.kernels.maps import Given, Map
from statlin.kernels.maps.callbacks import Callbacks
from statlin.rules import Rule, Taylor
from statlin.support import checks
from statlin.support.checks import Array


@dataclass
class Scope:
    """What the maps of one plan share. Building a map notes what it will need from the stages."""

    given: Given
    callbacks: Callbacks
    cov: Array  # the belief's covariance; empty unless networks may be asked for moments
    wants_std: bool = False
    wants_cov: bool = False
    has_networks: bool = False
    draws: bool = False  # whether the maps serve only to simulate


class Part(NamedTuple):
    """The dynamics, or one sensor."""

    label: str
    size: int  # of its output
    is_linear: bool
    is_constant: bool  # linear, with a slope and a noise that depend on nothing but dt
    needs: tuple[int, ...]  # the inputs that it names
    may_need: bool  # whether a callable takes them all
    noise_name: str
    noise_size: int
    noise: Array | Callable[[Scope], Map]  # a diagonal is a vector, since an ensemble may be huge
    # From the stated noise, the map and the noise of one step, which differ for a flow.
    build: Callable[[Scope, Covariance], tuple[Map, Covariance]]

    @property
    def noise_matrix(self) -> Array:
        """Of a noise that is given outright."""
        what = f"a full {self.noise_name} of size {self.noise_size:,}"
        checks.check_size(what, 3 * self.noise_size**2, "use fewer")
        noise = np.asarray(self.noise)
        return np.diag(noise) if noise.ndim == 1 else noise


class System(NamedTuple):
    """A model, as sizes and builders."""

    size: int
    states: tuple[str, ...]  # the leading entries, which results keep
    inputs: tuple[str, ...]
    angles: tuple[int, ...]
    drift: Array  # variance per unit time of each entry that the dynamics do not move
    is_joint: bool  # whether it holds weights beside other states
    varies_by_row: bool
    period: float
    needs_even_times: bool
    dynamics: Part
    sensors: tuple[Part, ...]
    reopening: Array = np.zeros(0)  # the variances to add when the plant changes

    @property
    def outputs(self) -> int:
        return sum(sensor.size for sensor in self.sensors)

    def columns(self, sensor: int) -> slice:
        start = sum(part.size for part in self.sensors[:sensor])
        return slice(start, start + self.sensors[sensor].size)


class Weighing(NamedTuple):
    """An outlier rule's stage, and its threshold for each number of degrees of freedom."""

    stage: Stage[Any]
    thresholds: Array


@dataclass(frozen=True)
class Recipe:
    """Which stages to run."""

    rule: Rule = field(default_factory=Taylor)
    is_root: bool = True
    iterations: int = 1
    outliers: Mapping[int, Weighing] = field(default_factory=dict)
    adapt: tuple[str, ...] = ()
    is_scaled: bool = False  # whether the noise scales apply even though nothing adapts them
    passengers: int = 0
    is_guided: bool = False  # linearize about a given trajectory
    only_compares: bool = False  # measurements are predicted, and change nothing
    draws: bool = False  # simulate
    first_held: int = 0  # if not zero, the entries from here on learn nothing
    is_free: bool = False  # no noise and no feedback: measurements only leave their residuals
    traces: bool = False  # in a free run, the residuals' slopes too
