"""A model with its choice of stages: the part of a filter that all its copies share."""

import dataclasses
from contextlib import AbstractContextManager
from typing import Any

from statlin import gaussian
from statlin.engine import sizes
from statlin.engine.kalman_engine import Engine, Pool
from statlin.engine.state import Layout
from statlin.engine.system import Recipe
from statlin.estimators.running.outlier_rules import OutlierRule
from statlin.gaussian import Gaussian
from statlin.models.state_space import StateSpace
from statlin.support.caching import cached_property
from statlin.support.checks import Array


class Core:
    """Builds nothing until first used, so that making a filter calls none of the user's code."""

    def __init__(self, model: StateSpace, outliers: dict[int, OutlierRule], **choices: Any) -> None:
        self.model, self.outliers, self.choices = model, outliers, choices
        self.pool = Pool()
        self.starts: dict[str, tuple[Layout, Array]] = {}

    @cached_property
    def recipe(self) -> Recipe:
        sensors = self.model._system.sensors
        weighing = {k: rule._weighing(sensors[k].size) for k, rule in self.outliers.items()}
        return Recipe(outliers=weighing, **self.choices)

    def layout(self, belief: Gaussian) -> Layout:
        sizes.check_filter(self.model._system, self.recipe)
        return Layout(self.model._system, self.recipe, len(gaussian.flat_rows(belief)))

    def start(self, t0: float) -> tuple[Layout, Array]:
        """The layout of the prior and its buffer, which nobody may write to."""
        if (key := repr(t0)) not in self.starts:
            layout = self.layout(self.model.prior)
            self.starts[key] = layout, layout.fresh(self.model.prior, t0)
        return self.starts[key]

    def build(self, flat: int, **changes: Any) -> Engine:
        return Engine(self.model._system, dataclasses.replace(self.recipe, **changes), flat)

    def lend(self, flat: int, **changes: Any) -> AbstractContextManager[Engine]:
        """An engine for one call, on the recipe with these changes."""
        return self.pool.lend((flat, repr(changes)), lambda: self.build(flat, **changes))

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "recipe"} | {
            "starts": {}
        }
