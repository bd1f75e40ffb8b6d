"""A new estimator in one file: the alpha-beta filter, through the protocol in `estimator.py`."""

import math
from collections import namedtuple

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import statlin as sl
from statlin import gaussian
from statlin.engine.base_engine import BaseEngine
from statlin.engine.plan import addresses
from statlin.engine.report import BaseReport
from statlin.estimators.filters.base import Filter
from statlin.estimators.running.estimator import Estimator
from statlin.estimators.running.setup import PLAIN, FilterSetup
from statlin.kernels import maps
from statlin.kernels.kalman import driver, steps, update
from statlin.kernels.kalman.belief import Belief

GAIN = np.array([0.5, 0.125])  # alpha and beta
Views = namedtuple("Views", "clock u mean cov")


class GainLayout:
    """A position and a velocity. A fixed gain needs no covariance, so that stays the prior's."""

    flat = 0
    length = driver.Clock.words + 6

    def split(self, buffer):
        clock, rest = np.split(buffer, [driver.Clock.words])
        return Views(clock, u=rest[:0], mean=rest[:2], cov=rest[2:].reshape(2, 2))

    def clock(self, buffer):
        return driver.Clock(self.split(buffer).clock)

    def fresh(self, belief, t=math.nan):
        buffer = self.carried_over(self, np.zeros(self.length), belief)
        self.clock(buffer).t = t
        return buffer

    def carried_over(self, source, buffer, belief):
        return np.concatenate([source.split(buffer).clock, belief.mean, belief.cov.ravel()])

    def parts(self, buffer):
        return gaussian.Contents(self.split(buffer).mean, cov=self.split(buffer).cov)

    def belief(self, buffer):
        return gaussian.deferred(self.parts, buffer)


class GainReport(BaseReport):
    def cov(self, head):
        return np.full((1, 1), np.nan)

    def gain(self, head):
        return GAIN[:, None]


class GainEngine(BaseEngine):
    """Its two stages are written in Python, which is slow but needs no compiling."""

    def __init__(self, system, recipe, forgets=False):
        super().__init__(system, recipe, GainLayout(), work=10)
        state = self.layout.split(self.buffer)
        given = maps.Given(u=state.u)
        geometry = system.space.struct()
        memory = np.zeros(steps.Verdict.words + 1)
        report = GainReport(outputs=1, size=2, buffer=memory, head=memory)
        residual = memory[steps.Verdict.words :]

        def predict():
            state.mean[0] += given.dt * state.mean[1]

        def correct():
            state.mean[:] += GAIN * residual

        position = state.mean[:1]
        sensor = maps.Map(given=given, geometry=geometry, x=state.mean, value=position)
        sensor.std = np.ones(2)
        sensor.slope = np.eye(1, 2)
        measurement = steps.Update(
            perform=update.update_once.address,
            compare=addresses([update.subtract]),  # residual = y − value
            condition=addresses([self.callbacks.stage(correct)]),
            map=sensor,
            value=position,
            y=np.zeros(1),
            residual=residual,
            verdict=report.verdict(memory),
        )
        if not forgets:
            measurement.whitened = np.full(1, np.nan)
        plan = driver.Plan(
            belief=Belief(size=2, mean=state.mean, spread=state.cov, geometry=geometry),
            given=given,
            prediction=steps.Prediction(propagate=addresses([self.callbacks.stage(predict)])),
            updates=[measurement],
        )
        self.adopt(plan, [report])


class GainSetup(FilterSetup):
    def layout(self, belief):
        return GainLayout()

    def build(self, flat, variant=PLAIN):
        return GainEngine(self.system, self.recipe)


MODEL = sl.StateSpace(
    sl.Discrete([[1, 1], [0, 1]], Q=np.eye(2)),
    sl.Sensor([[1, 0]], R=1.0),
    prior=sl.Gaussian([1.0, 2.0], np.eye(2)),
)
Y = np.array([0.5, 3.5, 4.0, np.nan, 9.5, 10.0, 13.5])


def alpha_beta(**options):
    return Filter(Estimator(GainSetup(MODEL), **options))


def by_hand():
    position, velocity = MODEL.prior.mean
    means = []
    for k, y in enumerate(Y):
        if k:
            position += velocity
        if not np.isnan(y):
            residual = y - position
            position += 0.5 * residual
            velocity += 0.125 * residual
        means.append([position, velocity])
    return np.array(means)


def test_it_filters_one_record_or_many():
    assert_allclose(alpha_beta().filter(Y).mean, by_hand())
    assert_allclose(alpha_beta().filter(np.stack([Y, Y])[..., None]).mean, [by_hand()] * 2)


def test_it_streams_advances_and_copies():
    tracker = alpha_beta()
    innovation = tracker.update(Y[0], t=0)
    assert_array_equal(innovation.residual, [-0.5])
    twin = tracker.copy()
    assert_allclose(tracker.advance(Y[1:]).mean, by_hand()[1:])
    assert_allclose(twin.state.mean, by_hand()[0])
    twin.predict()
    twin.update(Y[1])
    assert_allclose(twin.state.mean, by_hand()[1])


def test_it_fuses_late_data():
    tracker = alpha_beta(max_delay=2)
    for k in (0, 2, 1):
        tracker.update(Y[k], t=k)
    assert_allclose(tracker.state.mean, by_hand()[2])


def test_a_forgotten_array_is_an_error():
    setup = GainSetup(MODEL)
    with pytest.raises(TypeError, match="Update was never given its whitened"):
        GainEngine(setup.system, setup.recipe, forgets=True)
