"""Runs one fitted model: finding its state, running it free, and looking some steps ahead."""

import math
from typing import Any

import numpy as np

from statlin.engine.kalman_engine import Engine, Records
from statlin.estimators.dual.polish import residuals
from statlin.estimators.filters.presets import EKF
from statlin.estimators.identification.plant_records import Log
from statlin.estimators.running.setup import Core
from statlin.gaussian import Gaussian
from statlin.kernels.kalman import driver
from statlin.kernels.runs import free_run
from statlin.models.state_space import StateSpace
from statlin.support import checks
from statlin.support.caching import cached_property
from statlin.support.checks import Array, StepError

OPENING = 50  # rows on which starting points are compared
NARROW = 0.25  # the variance of each of them


def certain(model: StateSpace) -> StateSpace:
    return model._with(StateSpace, model._hidden._replace(is_uncertain=False))


class Member:
    """A fitted model with its weights taken as certain. Any method may raise `StepError`."""

    def __init__(self, model: StateSpace) -> None:
        self.model = model

    @cached_property
    def core(self) -> Core:
        return EKF(certain(self.model), form="dense")._core

    def _filter(self, log: Log, start: Gaussian, scales: Any = 1.0) -> tuple[float, Records]:
        with self.core.lend(0, is_scaled=True) as engine, checks.quietly():
            engine.buffer[:] = engine.layout.fresh(start)
            engine.state.scales[:] = scales
            records = engine.load(log.rows(), len(start.mean))
            engine.drive(0, len(log.y))
            return engine.run.loglik, records

    def loglik(self, log: Log, start: Gaussian, scales: Any = 1.0) -> float:
        """With Q's and R's variances times `scales`; minus infinity if the filter fails."""
        try:
            return self._filter(log, start, scales)[0]
        except StepError:
            return -math.inf

    def _track(self, log: Log, start: Gaussian) -> Records:
        """Filter from the likeliest of several starts, since one wide start can settle wrongly."""
        n, opening = len(start.mean), log.cut(0, OPENING)
        offsets = np.vstack([np.zeros(n), np.eye(n), -np.eye(n)])
        starts = [start, *(Gaussian(start.mean + offset, NARROW) for offset in offsets)]
        odds = [0.0, *[-math.log(len(offsets))] * len(offsets)]
        scores = [self.loglik(opening, each) + odd for each, odd in zip(starts, odds, strict=True)]
        return self._filter(log, starts[int(np.argmax(scores))])[1]

    def simulate(self, u: Array, y_init: Array, start: Gaussian) -> Array:
        """The outputs: filtered over `y_init`'s rows, and running free from there."""
        last, zeros = len(y_init) - 1, np.zeros((len(u), y_init.shape[1]))
        known = Log(u[: last + 1], y_init)
        tracked = self._track(known, start)
        free = -residuals(self.core, Log(u[last:], zeros[last:]).rows(), tracked.means[last])
        return np.vstack([self._ahead(known, tracked, start, 0)[0][:last], free])

    def predict(self, log: Log, start: Gaussian, steps: int) -> tuple[Array, Array]:
        """Each row's outputs and their variances, from the outputs up to `steps` rows before."""
        # Choosing among starts would let later rows shape the first predictions.
        return self._ahead(log, self._filter(log, start)[1], start, steps)

    def _ahead(
        self, log: Log, tracked: Records, start: Gaussian, steps: int
    ) -> tuple[Array, Array]:
        """Going backward, the last run to reach a row is the one from furthest before it."""
        length, outputs = log.y.shape
        with self.core.lend(0, only_compares=True) as engine, checks.quietly():
            engine.buffer[:] = fresh = engine.layout.fresh(start)
            records = engine.load(Log(log.u, np.zeros_like(log.y)).rows(), outputs)
            engine.record_with([free_run.record_outputs])
            _from_each_row(engine, tracked, log.u, steps)
            engine.buffer[:] = fresh
            engine.drive(0, min(steps, length))
        return records.means, np.diagonal(records.covs, axis1=1, axis2=2)


def _from_each_row(engine: Engine, tracked: Records, u: Array, steps: int) -> None:
    state, clock, run, drive = engine.state, engine.clock, engine.run, driver.drive.entry
    for k in reversed(range(len(u) - steps)):
        state.mean[:], state.spread[:], state.u[:] = tracked.means[k], tracked.covs[k], u[k]
        clock.t, run.start, run.stop = k, k + bool(steps), k + steps + 1
        if code := drive(run.address):
            engine.fail(code, run, f"row {run.at}", math.nan)
