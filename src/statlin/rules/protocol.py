"""What a rule must provide.

Any object with `linearize(f, at)` is a `Rule`, and runs at Python's speed. A `CompiledRule` runs
inside a filter's compiled loop. To add one, subclass `SigmaRule` if it evaluates the map at points
that are spread over the belief, and `CompiledRule` if not. No other file needs to know of it:
tests/test_own_rule.py adds one with its struct and its stage.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple, Protocol

import numpy as np
from numpy.typing import ArrayLike

from statlin import gaussian
from statlin.backend import Address, Stage
from statlin.backend.stages import LOADED
from statlin.callables.map_functions import as_map_function
from statlin.gaussian import Gaussian
from statlin.kernels import maps
from statlin.kernels.basics import linalg
from statlin.kernels.basics.geometry import Space
from statlin.kernels.kalman import linearize, sigma_points
from statlin.kernels.kalman.belief import Belief
from statlin.kernels.kalman.linear import Linear, run_rule
from statlin.kernels.kalman.sigma_points import SigmaPoints
from statlin.support import checks
from statlin.support.checks import Array

VectorFunction = Callable[[Array], ArrayLike]


class Linearization(NamedTuple):
    """What a rule makes of a map: y ≈ H x + b + e, with e ~ N(0, Omega).

    H: the slope, with a row for each output and a column for each entry of x.
    b: the offset.
    Omega: the covariance of what the line misses. It never includes the model's Q or R.

    >>> H, b, Omega = sl.GaussHermite().linearize(lambda x: x**2, sl.Gaussian(3.0, 1.0))
    >>> print(H.round(6), b.round(6), Omega.round(6))
    [[6.]] [-8.] [[2.]]
    """

    H: Array
    b: Array
    Omega: Array


class Rule(Protocol):
    """Anything with this method is a rule. `f(x)` evaluates the map, `f.jacobian(x)` its slope."""

    def linearize(self, f: Any, at: Gaussian) -> Linearization: ...


class CompiledRule(ABC):
    """A rule that a filter runs as stages. A subclass writes `connect`; the rest has defaults."""

    # Whether it only expands the map at the mean. Networks then have a closed form, and a dense
    # step needs no factor of P.
    is_first_order: ClassVar[bool] = False
    # Whether its stages write UH themselves, so that a square-root step can do without H.
    finds_UH: ClassVar[bool] = False

    @abstractmethod
    def connect(self, linear: Linear, *, wants_H: bool, is_flow: bool) -> list[Address]:
        """Give `linear` its value, H, omega and UH, and return the stages that fill them in.

        linear: has its `map`, and the belief `at` which to linearize. The stages take this struct.
            A rule with fields of its own sets `linear.rule_work`, and lists `run_rule`.
        wants_H: false only if `finds_UH`, and then H need not be filled in.
        is_flow: whether the map is a differential equation's step, which must be expanded at the
            mean for its Q to be found.
        """

    def check_size(self, size: int, width: int) -> None:  # noqa: B027 (most rules serve any size)
        """Raise ValueError if it cannot serve `size` states, of which a map reads `width`."""

    @property
    def network_settings(self) -> tuple[float, float]:
        """The (spread, omega_scale) under which networks take moments. Zeros evaluate them."""
        return 0.0, 0.0

    def wire(self, linear: Linear, *, wants_H: bool, is_flow: bool) -> list[Address]:
        """`connect`, with a forgotten array refused before machine code can meet it."""
        stages = self.connect(linear, wants_H=wants_H, is_flow=is_flow)
        wanted = ["value", "H", "omega", "UH"]
        if any(LOADED.get(address) is run_rule for address in stages):
            wanted.append("rule_work")
        if missing := [name for name in wanted if not hasattr(linear, name)]:
            raise TypeError(f"{type(self).__name__} never gave the step its {', '.join(missing)}")
        if "rule_work" in wanted:
            linear.rule_work.require_complete()
        return stages

    def linearize(self, f: VectorFunction, at: Gaussian) -> Linearization:
        """Run the stages once, outside any filter."""
        at = gaussian.as_belief("at", at)
        size = len(at.mean)
        checks.check_size(f"a linearization of {size:,} entries", 8 * size**2, "use fewer")
        function = as_map_function(f, at.mean)
        rule = self if np.isfinite(at.std).all() else FIRST_ORDER
        linear = Linear(map=function.map, at=_as_struct(at, function.domain))
        with function.around(at, *rule.network_settings):
            for address in rule.wire(linear, wants_H=True, is_flow=False):
                function.run(address, linear)
            value = function.near_centre(linear.value)
        function.has_given_omega = True
        H = function.finite(linear.H, size)
        return Linearization(H, value - H @ at.mean, linear.omega @ linear.omega.T)


class FirstOrder(CompiledRule):
    """Expands the map at the mean, and takes the map's own arrays for the answer."""

    is_first_order = True

    def __init__(self, spread: float = 0.0, omega_scale: float = 0.0) -> None:
        self.spread = spread
        self.omega_scale = omega_scale

    @property
    def network_settings(self) -> tuple[float, float]:
        return self.spread, self.omega_scale

    def connect(self, linear: Linear, *, wants_H: bool, is_flow: bool) -> list[Address]:
        f = linear.map
        linear.value = f.value
        linear.H = f.slope[:, : len(f.x)]
        linear.omega = f.slope[:, len(f.x) :]
        linear.UH = np.zeros((len(linear.at.mean), len(f.value)))
        return [linearize.expand.address]


FIRST_ORDER = FirstOrder()


class Regression(NamedTuple):
    """A sigma rule's own part.

    stage: writes `value`, the first `width` rows of `UH`, and the first columns of `omega`.
    points: the struct that it takes, with `changes` and the fields that its subclass adds.
    omega_columns: how many columns of `omega` it writes.
    """

    stage: Stage[Any]
    points: SigmaPoints
    omega_columns: int


class SigmaRule(CompiledRule):
    """Regresses the map on points spread by a factor of P. A subclass writes `prepare`."""

    finds_UH = True

    @abstractmethod
    def prepare(self, size: int, width: int, outputs: int) -> Regression:
        """For a belief of `size` states, and a map from the first `width` of them to `outputs`."""

    def connect(self, linear: Linear, *, wants_H: bool, is_flow: bool) -> list[Address]:
        f = linear.map
        at = linear.at
        width = len(f.x)
        outputs = len(f.value)
        self.check_size(at.size, width)
        stage, points, columns = self.prepare(at.size, width, outputs)
        points.map = f
        points.at = at
        points.centre = np.zeros(outputs)
        linear.value = points.value = np.zeros(outputs)
        linear.H = points.H = np.zeros((outputs, width))
        linear.UH = points.UH = np.zeros((len(at.mean), outputs))
        linear.omega = points.omega = np.zeros((outputs, columns + maps.noise_columns(f)))
        block = at.spread[:width, :width]
        if wants_H:
            points.spread = linalg.covariance(block)
            stages = [sigma_points.factorise, stage, sigma_points.regress]
        else:  # the belief's own factor spreads the points
            points.spread = linalg.covariance(block, root=block)
            stages = [stage]
        if len(f.geometry.rotations):
            stages.append(sigma_points.bend_value)
        points.stages = np.array([each.address for each in stages], dtype=np.int64)
        linear.rule_work = points
        if is_flow or maps.noise_columns(f):  # a flow's Q, or a map's own Omega, needs expanding
            return [linearize.expand.address, linearize.keep_omega.address, run_rule.address]
        return [run_rule.address]


def _as_struct(at: Gaussian, space: Space) -> Belief:
    return Belief(
        size=len(at.mean),
        is_root=True,
        mean=np.array(at.mean),
        spread=np.array(gaussian.upper_root(at), order="C"),
        geometry=space.struct(),
    )
