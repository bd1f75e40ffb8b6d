"""The rules: how a map f becomes  y ≈ H x + b + e,  e ~ N(0, Omega),  around a belief."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import ArrayLike

from statlin import gaussian
from statlin.backend import Address
from statlin.callables.map_functions import MapFunction, as_map_function
from statlin.gaussian import Gaussian
from statlin.kernels import maps
from statlin.kernels.basics import linalg
from statlin.kernels.kalman import linearize as rules
from statlin.kernels.kalman.steps import Belief, Linear
from statlin.kernels.networks.activations import normal_grid
from statlin.support import checks
from statlin.support.checks import Array
from statlin.support.facade import inside

MAX_POINTS = 1_000_000


class Linearization(NamedTuple):
    """y ≈ H x + b + e with e ~ N(0, Omega). Omega never includes Q or R."""

    H: Array
    b: Array
    Omega: Array


class Rule(Protocol):
    """Anything with this method is a rule. `f(x)` evaluates the map, `f.jacobian(x)` its slope."""

    def linearize(self, f: Any, at: Gaussian) -> Linearization: ...


@dataclass(frozen=True)
class CompiledRule:
    """A rule that a filter runs as stages."""

    def linearize(self, f: Callable[[Array], ArrayLike], at: Gaussian) -> Linearization:
        """Linearize f, a function of a vector, around `at`. `f.jacobian` is used if f has one."""
        at = gaussian.as_belief("at", at)
        size = len(at.mean)
        checks.check_size(f"a linearization of {size:,} entries", 8 * size**2, "use fewer")
        function = as_map_function(f, at.mean)
        rule = self if np.isfinite(at.std).all() else Taylor()
        linear = Linear(map=function.map, at=as_struct(at))
        with function.around(at, *network_settings(rule)):
            for address in rule._wire(linear, wants_H=True, is_flow=False):
                function.run(address, linear)
        function.has_given_omega = True
        H = function.finite(linear.H, len(at.mean))
        return Linearization(H, linear.value - H @ at.mean, linear.omega @ linear.omega.T)

    def _wire(self, linear: Linear, *, wants_H: bool, is_flow: bool) -> list[Address]:
        """Give `linear` its arrays and return its stages. Without `wants_H`, UH may be all."""
        f = linear.map
        linear.value, linear.H, linear.omega = (
            f.value,
            f.slope[:, : len(f.x)],
            f.slope[:, len(f.x) :],
        )
        return [rules.expand.address]

    def _check(self, size: int, width: int) -> None:
        """Refuse a belief of `size` entries, of which the map reads `width`, if it must."""


@dataclass(frozen=True)
class Taylor(CompiledRule):
    """First order at the mean: H is the Jacobian and Omega is zero. This gives the EKF."""


@dataclass(frozen=True, kw_only=True)
class Moments(CompiledRule):
    """Networks in closed form, and anything else to first order.

    Moments are taken under spread·P, and Omega is multiplied by `omega_scale`. The defaults are
    the textbook statistical linearization. That is honest about one prediction but learns slowly,
    as it treats the effect of persistent weights as fresh noise. Prefer `omega_scale=0.25` for
    dual estimation, and `spread=0.1, omega_scale=0` for training a network on its own.
    """

    spread: float = 1.0
    omega_scale: float = 1.0

    def __post_init__(self) -> None:
        checks.as_number("spread", self.spread, least=0)
        checks.as_number("omega_scale", self.omega_scale, least=0)


class SigmaRule(CompiledRule):
    """A rule that regresses the map on points spread by a factor of P."""

    def _prepare(self, linear: Linear) -> tuple[Address, int]:
        """Set the rule's own fields. Returns its stage, and the columns in its factor of Omega."""
        raise NotImplementedError

    def _wire(self, linear: Linear, *, wants_H: bool, is_flow: bool) -> list[Address]:
        f, at = linear.map, linear.at
        width, outputs = len(f.x), len(f.value)
        self._check(at.size, width)
        stage, columns = self._prepare(linear)
        linear.value, linear.centre = np.zeros(outputs), np.zeros(outputs)
        linear.H, linear.UH = np.zeros((outputs, width)), np.zeros((len(at.mean), outputs))
        linear.omega = np.zeros((outputs, columns + maps.noise_columns(f)))
        # A flow's Q, and a map's own Omega, come only from expanding it.
        first = [rules.expand, rules.keep_omega] if is_flow or maps.noise_columns(f) else []
        block = at.spread[:width, :width]
        if not wants_H:
            linear.points = linalg.covariance(block, block)
            return [*(s.address for s in first), stage]
        linear.points = linalg.covariance(block)
        return [
            *(s.address for s in (*first, rules.factorise_points)),
            stage,
            rules.regress.address,
        ]


@dataclass(frozen=True, kw_only=True)
class Unscented(SigmaRule):
    """The scaled unscented transform: 2n + 1 points at ±α√(n + κ) along a Cholesky factor.

    `beta=0` gives the cubature rule. Settings with α²κ + nβ < 0 give an indefinite Omega and
    are refused.
    """

    alpha: float = 1.0
    beta: float = 2.0
    kappa: float = 0.0

    def __post_init__(self) -> None:
        checks.as_number("alpha", self.alpha, above=0)
        beta, kappa = checks.as_number("beta", self.beta), checks.as_number("kappa", self.kappa)
        if beta <= 0 and self.alpha**2 * kappa + beta < 0:
            raise ValueError(
                f"{self} gives an indefinite Omega: it needs alpha²·kappa + n·beta ≥ 0"
            )

    def _check(self, size: int, width: int) -> None:
        if size + self.kappa <= 0 or self.alpha**2 * self.kappa + size * self.beta < 0:
            raise ValueError(
                f"{self} cannot serve n = {size} states: it needs n + kappa > 0 and "
                "alpha²·kappa + n·beta ≥ 0, or Omega is indefinite"
            )

    def _prepare(self, linear: Linear) -> tuple[Address, int]:
        n = linear.at.size
        linear.reach = reach = self.alpha * math.sqrt(n + self.kappa)
        linear.blend = (math.sqrt(self.alpha**2 * self.kappa + n * self.beta) - reach) / n
        linear.changes = np.zeros((2, len(linear.map.value)))
        return rules.unscented.address, min(len(linear.map.x) + 1, n)


@dataclass(frozen=True)
class GaussHermite(SigmaRule):
    """Quadrature on orderⁿ points, exact for polynomials up to degree 2·order − 1 in each state.

    More than a million points are refused.
    """

    order: int = 3

    def __post_init__(self) -> None:
        if checks.as_count("order", self.order, least=2) > 100:
            raise ValueError(f"order must be at most 100, got {self.order}")

    def _check(self, size: int, width: int) -> None:
        if int(self.order) ** width > MAX_POINTS:
            raise ValueError(
                f"{self} in {width} dimensions needs {self.order}^{width} points, over the limit "
                f"of {MAX_POINTS:,}; use Unscented"
            )

    def _prepare(self, linear: Linear) -> tuple[Address, int]:
        outputs = len(linear.map.value)
        linear.nodes, linear.weights = normal_grid(self.order)
        points = int(self.order) ** len(linear.map.x)
        checks.check_size(
            f"{points:,} points of {outputs:,} outputs", points * outputs, "use Unscented"
        )
        linear.changes = np.zeros((points, outputs))
        linear.residue = np.zeros((outputs, outputs))
        return rules.gauss_hermite.address, outputs


def as_rule(rule: Any) -> Rule:
    if isinstance(rule, type) or not callable(getattr(rule, "linearize", None)):
        raise TypeError(
            f"rule must have linearize(f, at), such as Taylor(), got {checks.brief(rule)}"
        )
    checked: Rule = rule
    return checked


def compiled(rule: Rule) -> CompiledRule | None:
    """The rule, unless it is a user's own or overrides `linearize`."""
    is_ours = isinstance(rule, CompiledRule) and type(rule).linearize is CompiledRule.linearize
    return rule if is_ours and isinstance(rule, CompiledRule) else None


def has_closed_form(rule: Rule) -> bool:
    """Whether the network kernels compute this rule themselves."""
    return isinstance(compiled(rule), (Taylor, Moments))


def network_settings(rule: Rule) -> tuple[float, float]:
    """The (spread, omega_scale) under which a rule evaluates networks."""
    return (rule.spread, rule.omega_scale) if isinstance(rule, Moments) else (0.0, 0.0)


def learned_with(belief: Gaussian, otherwise: Rule) -> Rule:
    """The rule under which the weights in a belief mean what they did to the filter that made it.

    A Taylor filter fits the network at its mean weights, and the other rules fit its average.
    """
    rule = inside(belief).rule
    return otherwise if rule is None else rule if isinstance(rule, (Taylor, Moments)) else Moments()


def as_struct(at: Gaussian) -> Belief:
    return Belief(
        size=len(at.mean),
        is_root=True,
        mean=np.array(at.mean),
        spread=np.array(gaussian.upper_root(at), order="C"),
        angles=np.zeros(0, dtype=np.int64),
    )


def apply(rule: Rule, function: MapFunction, at: Gaussian) -> Linearization:
    """Run any rule on a model's map, and check what it returns."""
    function.has_given_omega = False
    with function.around(at, 0.0, 0.0):
        answer = rule.linearize(function, at)
        own = 0.0 if function.has_given_omega else function.own_omega(at.mean)
    H, b, Omega = checked(answer, at, len(function.map.value))
    return Linearization(H, b, Omega + own)


def checked(answer: Any, at: Gaussian, outputs: int) -> Linearization:
    """What a rule returned, with its shapes checked and its Omega cleared of rounding."""
    size = len(at.mean)
    shapes = {"H": (outputs, size), "b": (outputs,), "Omega": (outputs, outputs)}
    if not isinstance(answer, (tuple, list)) or len(answer) != len(shapes):
        raise TypeError(f"a rule must return (H, b, Omega), got {checks.brief(answer)}")
    H, b, Omega = (
        checks.as_array(f"the rule's {n}", a) for n, a in zip(shapes, answer, strict=True)
    )
    for (name, shape), array in zip(shapes.items(), (H, b, Omega), strict=True):
        if array.shape != shape:
            raise ValueError(f"the rule's {name} must have shape {shape}, got shape {array.shape}")
    # Omega is often a difference of covariances, so judge its rounding against their size.
    std = np.sqrt(np.sum(H @ gaussian.finite_cov(at) * H, axis=1).clip(0) + np.abs(np.diag(Omega)))
    std += 1e-8 * np.abs(H @ at.mean + b) + (std == 0)
    values, vectors = np.linalg.eigh((Omega + Omega.T) / 2 / np.outer(std, std))
    if values[0] < -1e-6:
        raise ValueError("the rule's Omega must be positive semidefinite, but it is indefinite")
    factor = std[:, None] * vectors * np.sqrt(values.clip(0))
    return Linearization(H, b, factor @ factor.T)
