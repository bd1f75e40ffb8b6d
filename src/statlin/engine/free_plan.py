"""Plans a run with no noise and no feedback, whose residuals are fitted by least squares."""

import numpy as np

from statlin.engine.plan import Planner, Stages, addresses
from statlin.engine.system import Part, Scope
from statlin.kernels.kalman import linearize as rule_stages
from statlin.kernels.kalman import update
from statlin.kernels.kalman.steps import Belief, Prediction, Step, Update
from statlin.kernels.runs import free_run
from statlin.support.caching import cached_property
from statlin.support.checks import Array


class FreePlanner(Planner):
    """The belief's spread stays as it starts, and only gives step sizes their units."""

    @cached_property
    def trace(self) -> Array:
        return np.zeros((self.system.dynamics.size * self.recipe.traces, self.total))

    def _rule(self, step: Step, part: Part, scope: Scope) -> tuple[Stages, Stages]:
        stages, _ = super()._rule(step, part, scope)
        step.trace, step.prepare = self.trace, addresses(self._checking(part))
        if self.recipe.traces:
            return stages, [free_run.chain]
        return [*stages[: scope.wants_std], rule_stages.evaluate], []

    def _prediction(self, guide: Belief | None) -> Prediction:
        step = super()._prediction(guide)
        step.propagate = addresses([free_run.move])
        return step

    def _update_stages(self, step: Update, k: int) -> None:
        step.compare = addresses([update.subtract, free_run.keep_residual])
