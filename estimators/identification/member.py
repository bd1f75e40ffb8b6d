"""Runs one fitted model: finding its state, running it free, and looking some steps ahead."""

import math

import numpy as np

from statlin.engine.kalman_engine import KalmanEngine
from statlin.engine.records import Outcome, Records
from statlin.estimators.dual.polish import residuals
from statlin.estimators.filters.presets import EKF
from statlin.estimators.identification.plant_records import PlantRecord, Units
from statlin.estimators.running.kalman_setup import KalmanSetup
from statlin.estimators.running.setup import Variant
from statlin.gaussian import Gaussian
from statlin.kernels.kalman import driver
from statlin.kernels.runs import free_run
from statlin.models.state_space import StateSpace, with_noises, without_uncertainty
from statlin.support import checks
from statlin.support.caching import cached_property
from statlin.support.checks import Array, StepError
from statlin.support.facade import inside

OPENING = 50  # rows on which starting points are compared
NARROW = 0.25  # the variance of each of them
HORIZON = 100  # rows over which a nonlinear forecast's variance is followed


class Member:
    """A fitted model with its weights taken as certain. Any method may raise `StepError`."""

    def __init__(self, model: StateSpace) -> None:
        self.model = model

    @cached_property
    def setup(self) -> KalmanSetup:
        return inside(EKF(without_uncertainty(self.model), form="dense")).setup

    def filter(self, record: PlantRecord, start: Gaussian, scales: float | Array = 1.0) -> Outcome:
        with checks.quietly():
            return self.setup.run(record.rows(), start, kept=len(start.mean), noise_scales=scales)

    def loglik(self, record: PlantRecord, start: Gaussian, scales: float | Array = 1.0) -> float:
        """With Q's and R's variances times `scales`; minus infinity if the filter fails."""
        try:
            return self.filter(record, start, scales).loglik
        except StepError:
            return -math.inf

    def _track(self, record: PlantRecord, start: Gaussian) -> Records:
        """Filter from the likeliest of several starts, since one wide start can settle wrongly."""
        n = len(start.mean)
        opening = record.cut(0, OPENING)
        offsets = np.vstack([np.zeros(n), np.eye(n), -np.eye(n)])
        starts = [start, *(Gaussian(start.mean + offset, NARROW) for offset in offsets)]
        odds = [0.0, *[-math.log(len(offsets))] * len(offsets)]
        scores = [self.loglik(opening, each) + odd for each, odd in zip(starts, odds, strict=True)]
        return self.filter(record, starts[int(np.argmax(scores))]).records

    def simulate(self, u: Array, y_init: Array, start: Gaussian) -> Array:
        """The outputs: filtered over `y_init`'s rows, and running free from there."""
        last = len(y_init) - 1
        zeros = np.zeros((len(u), y_init.shape[1]))
        known = PlantRecord(u[: last + 1], y_init)
        tracked = self._track(known, start)
        free = -residuals(
            self.setup, PlantRecord(u[last:], zeros[last:]).rows(), tracked.means[last]
        )
        return np.vstack([self._ahead(known, tracked, start, 0)[0][:last], free])

    def forecast(self, y_init: Array, rows: int, spread: Array) -> tuple[Array, Array]:
        """With no input: these many rows of outputs, with the variances that the noise builds up.

        Under chaos a linearized variance grows without end, where the true one stops at that of
        the gap between two unrelated runs, each of which has this `spread`.
        """
        u = np.empty((rows, 0))
        start = self.model.prior
        y = np.pad(y_init, [(0, rows - len(y_init)), (0, 0)], constant_values=np.nan)
        is_linear = not inside(self.model).unknowns.terms
        record = PlantRecord(u, y).cut(0, None if is_linear else len(y_init) + HORIZON)
        means, variances = self._ahead(record, self.filter(record, start).records, start, 0)
        if is_linear:
            return means, variances
        variances = np.pad(variances, [(0, rows - len(means)), (0, 0)], mode="maximum")
        return self.simulate(u, y_init, start), np.minimum(variances, 2 * spread**2)

    def predict(self, record: PlantRecord, start: Gaussian, steps: int) -> tuple[Array, Array]:
        """Each row's outputs and their variances, from the outputs up to `steps` rows before."""
        # Choosing among starts would let later rows shape the first predictions.
        return self._ahead(record, self.filter(record, start).records, start, steps)

    def _ahead(
        self, record: PlantRecord, tracked: Records, start: Gaussian, steps: int
    ) -> tuple[Array, Array]:
        """Going backward, the last run to reach a row is the one from furthest before it."""
        length, outputs = record.y.shape
        with self.setup.lend(0, Variant(purpose="compare")) as engine, checks.quietly():
            engine.begin(start)
            found = engine.load(PlantRecord(record.u, np.zeros_like(record.y)).rows(), outputs)
            engine.record_with([free_run.record_outputs])
            _from_each_row(engine, tracked, record.u, steps)
            engine.begin(start)
            engine.drive(0, min(steps, length))
        return found.means, np.diagonal(found.covs, axis1=1, axis2=2)


class DelayedMember(Member):
    """A member whose first rows answer to inputs from before the record, which are only guessed.

    While those arrive, the guess's error counts as noise, so that the state follows the outputs.
    """

    def __init__(self, model: StateSpace, delay: tuple[int, ...], inputs: Units) -> None:
        super().__init__(model)
        self.guessed = max(delay)
        self.inputs = inputs
        self.doubt = np.where(delay, inputs.std, 0.0)

    @cached_property
    def _doubting(self) -> Member:
        model = self.model
        n = len(model.states)
        noises = {}
        for k, sensor in enumerate([None, "sensor"]):
            slope = model.linearize(np.zeros(n), u=self.inputs.mean, sensor=sensor).H[:, n:]
            reach = slope * self.doubt
            noises[k] = inside(model).parts[k].noise_matrix + reach @ reach.T
        return Member(with_noises(model, noises, {}))

    def filter(self, record: PlantRecord, start: Gaussian, scales: float | Array = 1.0) -> Outcome:
        last = self.guessed
        head = self._doubting.filter(record.cut(0, last + 1), start, scales)
        if len(record.y) <= last + 1:
            return head
        rest = PlantRecord(record.u[last:], record.y[last:].copy())
        rest.y[0] = np.nan  # the head has had it
        tail = super().filter(rest, head.final.belief, scales)
        records = Records.joined([head.records.at(np.arange(last)), tail.records])
        return Outcome(head.loglik + tail.loglik, records, tail.final)


def _from_each_row(engine: KalmanEngine, tracked: Records, u: Array, steps: int) -> None:
    """Run `steps` rows on from each tracked belief, with as little Python as can be."""
    state = engine.state
    clock = engine.clock
    run = engine.run
    drive = driver.drive.entry
    for k in reversed(range(len(u) - steps)):
        state.mean[:] = tracked.means[k]
        state.spread[:] = tracked.covs[k]
        state.u[:] = u[k]
        clock.t = k
        run.start = k + 1 if steps else k
        run.stop = k + steps + 1
        code = drive(run.address)
        if code:
            engine.fail(code, run, f"row {run.at}", math.nan)
