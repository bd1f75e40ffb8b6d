"""The ensemble Kalman filter's stages, in order, and the engine that runs them."""

import numpy as np

from statlin.engine.plan import Stages, addresses
from statlin.engine.samples.method import EnsembleMethod
from statlin.engine.samples.sample_engine import SampleEngine
from statlin.kernels.kalman import update
from statlin.kernels.samples import compare, ensemble, moves


class EnsembleEngine(SampleEngine[EnsembleMethod]):
    """Moves each member, and shifts and shrinks the ensemble by the Kalman gain of its moments."""

    def prediction(self) -> moves.Move:
        step, moving = self.builder.new_move()
        step.propagate = addresses(moving)
        return step

    def update(self, sensor: int) -> ensemble.EnsembleUpdate:
        step = ensemble.EnsembleUpdate(inflation=self.method.inflation)
        first: Stages = [ensemble.inflate] if self.learns and step.inflation != 1 else []
        self.builder.equip_update(step, sensor, self.system.size, first)
        step.linearize = addresses([compare.observe, compare.gather, update.subtract])
        if not self.learns:
            return step
        if self.method.is_stochastic:
            step.perturbed = np.zeros_like(step.joint)
            step.draws = np.zeros(self.method.count)
            step.compare = addresses([compare.decorrelate, ensemble.perturb, compare.sweep])
        else:
            step.compare = addresses([compare.decorrelate, compare.sweep])
        step.condition = addresses([ensemble.condition])
        return step
