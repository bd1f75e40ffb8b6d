"""Plans the runs with no feedback from measurements: simulations, and runs with no noise."""

import numpy as np

from statlin.engine.plan import Planner, Stages, checking
from statlin.engine.system import Equation, Scope
from statlin.kernels import maps
from statlin.kernels.kalman import linearize, sqrt, update
from statlin.kernels.kalman.steps import FilterStep, Prediction, Update
from statlin.kernels.kalman.tasks import Task, addresses
from statlin.kernels.runs import free_run, simulate
from statlin.kernels.samples.rng import Counter, Rng, edges
from statlin.support.caching import cached_property
from statlin.support.checks import Array


class DrawingPlanner(Planner):
    """A simulation, in the square-root form. Its belief is a point before each step."""

    noun = "simulation"
    learns = False
    draws = True

    @cached_property
    def rng(self) -> Rng:
        return Rng(counter=Counter(), edges=edges())

    def choose_linearizing(
        self, step: FilterStep, equation: Equation, scope: Scope, is_elsewhere: bool
    ) -> None:
        super().choose_linearizing(step, equation, scope, is_elsewhere)
        # A flow's Q, and a map's own Omega, come only from expanding it.
        if not (equation.is_flow or maps.noise_columns(step.map)):
            step.linearize = addresses([linearize.evaluate])
            step.project = addresses([])

    def choose_comparing(self, step: Update, sensor: int) -> None:
        step.compare = addresses([sqrt.stack_update, sqrt.triangularise, simulate.draw_measurement])


class FreePlanner(Planner):
    """A run with no noise, whose measurements only leave their residuals.

    The belief's spread stays as it starts, and only gives step sizes their units.
    """

    learns = False

    def choose_preparing(self, step: FilterStep, equation: Equation, is_scaled: bool) -> Stages:
        return checking(equation)

    def choose_linearizing(
        self, step: FilterStep, equation: Equation, scope: Scope, is_elsewhere: bool
    ) -> None:
        super().choose_linearizing(step, equation, scope, is_elsewhere)
        step.project = addresses([])
        if not self.reads_H:
            describing = [linearize.describe] if scope.wants_std else []
            step.linearize = addresses([*describing, linearize.evaluate])

    def choose_propagating(self, step: Prediction) -> None:
        step.propagate = addresses([free_run.move_mean])

    def choose_comparing(self, step: Update, sensor: int) -> None:
        step.compare = addresses([update.subtract, free_run.keep_residual])


class TracingPlanner(FreePlanner):
    """A free run in the dense form that also carries the residuals' slopes; see `free_run`."""

    reads_H = True

    @cached_property
    def trace(self) -> Array:
        return np.zeros((self.system.dynamics.size, self.total))

    def after_prediction(self, step: Prediction) -> list[Task]:
        return [
            free_run.Tracer(stage=stage.address, step=step, trace=self.trace)
            for stage in (free_run.chain, free_run.move_trace)
        ]

    def after_update(self, step: Update, sensor: int) -> list[Task]:
        return [free_run.Tracer(stage=free_run.chain.address, step=step, trace=self.trace)]
