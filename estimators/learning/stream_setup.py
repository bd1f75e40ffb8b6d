"""The ordinary joint filter that a learning stream runs between two fits."""

import dataclasses
from dataclasses import dataclass
from functools import lru_cache
from typing import Self, cast

import numpy as np

from statlin.engine.kalman_engine import KalmanEngine
from statlin.engine.state import KalmanLayout
from statlin.estimators.learning import factors, noise
from statlin.estimators.learning.held import terms_in
from statlin.estimators.running.kalman_setup import KalmanOptions, KalmanSetup
from statlin.estimators.running.setup import PLAIN, Variant
from statlin.gaussian import Contents, Gaussian
from statlin.kernels.networks.fixed_units import FixedUnits
from statlin.models.augment import JointModel, with_layers
from statlin.models.fixed_layer import FixedLayer
from statlin.models.open_functions import FittedLayers, OpenFunction
from statlin.rules import Rule, Taylor
from statlin.support import checks
from statlin.support.checks import Array
from statlin.support.facade import inside


@dataclass(frozen=True, eq=False)
class Fitted(FittedLayers):
    """All that a fit chose but the weights' values. It holds nothing of the physics."""

    functions: tuple[OpenFunction, ...]
    layers: tuple[FixedLayer, ...]
    variances: tuple[Array, ...]  # the prior of each layer's weights
    scales: Array | None  # on the noise, as `factors` has them; None before the first fit
    rule: Rule
    is_held: bool = False  # whether the weights stay as they are until the next fit

    @classmethod
    def blank(cls, functions: tuple[OpenFunction, ...]) -> Self:
        layers = tuple(function.bare_layer() for function in functions)
        variances = tuple(np.zeros(layer.weights) for layer in layers)
        return cls(functions, layers, variances, None, Taylor())

    @property
    def is_blank(self) -> bool:
        return self.scales is None

    @property
    def warns(self) -> bool:
        return all(layer.warns for layer in self.layers)

    def warning(self) -> Self:
        """With layers that warn when they are run outside their data."""
        layers = tuple(dataclasses.replace(layer, warns=True) for layer in self.layers)
        return dataclasses.replace(self, layers=layers)

    def has_layers_of(self, other: Self) -> bool:
        """Whether weights mean the same in both."""
        return len(self.layers) == len(other.layers) and all(
            np.array_equal(getattr(ours, part), getattr(theirs, part))
            for ours, theirs in zip(self.layers, other.layers, strict=True)
            for part in ("centre", "reach", "A", "c")
        )

    def joint_for(self, model: JointModel) -> JointModel:
        return _joint(self, model)


def _described(functions: tuple[OpenFunction, ...]) -> list[str]:
    return [f"{', '.join(each.names)} of {', '.join(each.argument_names)}" for each in functions]


@lru_cache(maxsize=4)  # a loop may ask for the posterior at every row
def _joint(fitted: Fitted, model: JointModel) -> JointModel:
    ours = _described(fitted.functions)
    theirs = _described(inside(model).open_functions)
    if ours != theirs:
        raise ValueError(
            f"the belief is about {checks.listed(ours)}, but the model's unknown functions are "
            f"{checks.listed(theirs)}"
        )
    if fitted.scales is not None:
        if len(fitted.scales) != factors.count(model):
            raise ValueError("the belief is about a model with other states, outputs or noises")
        model = cast(JointModel, noise.with_scales(model, fitted.scales))
    return with_layers(model, fitted.layers, fitted.variances)


class FittedLayout(KalmanLayout):
    """Its beliefs say which layers their weights belong to."""

    def __init__(self, setup: "FittedSetup", flat: int) -> None:
        super().__init__(setup.system, setup.recipe, flat)
        self.fitted = setup.fitted

    def parts(self, buffer: Array) -> Contents:
        return super().parts(buffer)._replace(fitted=self.fitted)


class FittedSetup(KalmanSetup):
    """`model` has the layers in it. `rule` is the user's, if any, and overrides the fit's."""

    model: JointModel

    def __init__(
        self, open_model: JointModel, fitted: Fitted, options: KalmanOptions, rule: Rule | None
    ) -> None:
        options = dataclasses.replace(options, rule=rule or fitted.rule)
        super().__init__(fitted.joint_for(open_model), options)
        self.open_model = open_model
        self.fitted = fitted
        self.given_rule = rule

    def with_fitted(self, fitted: Fitted) -> "FittedSetup":
        return FittedSetup(self.open_model, fitted, self.options, self.given_rule)

    def with_prior(self, prior: Gaussian) -> "FittedSetup":
        model = self.open_model.replace(prior=prior)
        return FittedSetup(model, self.fitted, self.options, self.given_rule)

    @property
    def may_change(self) -> bool:
        """Whether the user has said that the plant or its noise is not constant."""
        spec = inside(self.open_model)
        return (
            bool(self.options.adapt)
            or any(function.drift for function in spec.open_functions)
            or any(rate.any() for rate in spec.unknowns.drift.values())
        )

    @property
    def first_weight(self) -> int:
        """The place in the state from which on it holds the layers' weights."""
        return len(self.open_model.prior.mean)

    def layout(self, belief: Gaussian) -> KalmanLayout:
        return FittedLayout(self, super().layout(belief).flat)

    def build(self, flat: int, variant: Variant = PLAIN) -> KalmanEngine:
        if self.fitted.is_held and variant == PLAIN:
            variant = Variant(first_held=self.first_weight)
        return super().build(flat, variant)


class Lookout:
    """Sees whether an engine's steps ran the layers outside their regions."""

    def __init__(self, setup: FittedSetup, engine: KalmanEngine) -> None:
        self.engine = engine
        plan = engine.plans[0]
        self.networks = [
            term.network
            for step in (plan.prediction, *plan.updates)
            for term in terms_in(step.map)
            if isinstance(term.network, FixedUnits)
            and any(np.array_equal(term.network.centre, own.centre) for own in setup.fitted.layers)
        ]

    def reset(self) -> None:
        for network in self.networks:
            network.trust = 1.0

    def has_strayed(self) -> bool:
        return any(network.trust < 1.0 for network in self.networks)
