"""Fits that are more cautious than the evidence, for a model that is wrong elsewhere too."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np

from statlin.estimators.learning import band, factors, fitting, validation
from statlin.estimators.learning.fitting import Fit
from statlin.estimators.learning.validation import Judge, Misses
from statlin.estimators.running.autocorrelation import persistence
from statlin.support.checks import Array, StepError

CALMING = (1.0, 1e-2, 1e-4)  # factors on a modest Q
TEMPERS = (1.0, 6.0, 36.0)  # on top of the residuals' persistence


class Candidate(NamedTuple):
    fit: Fit
    left_out: Array  # the unknowns without each fold
    misses: Misses
    scatter: float = 0.0  # see `band.scatter`
    calming: float = 1.0  # the factor on Q under which it was fitted
    temper: float = 1.0  # and then on all the noise

    @property
    def widening(self) -> float:
        return band.widening(self.scatter)

    def under(self, scales: Array, judge: Judge) -> Self:
        """With another noise in the filter from which its predictions start."""
        fit = replace(self.fit, scales=scales)
        return self._replace(fit=fit, misses=judge.misses(fit, self.left_out, scales))


def judged(fit: Fit, judge: Judge, scales: Array) -> Candidate:
    left_out = validation.without_each(fit, judge.folds)
    means = np.array([each.mean for each in left_out])
    return Candidate(fit, means, judge.misses(fit, means, scales), band.scatter(fit, left_out))


def longest_persistence(fit: Fit, lines: slice = slice(None)) -> float:
    """How many rows the residuals take to forget, in the output where that is longest."""
    outputs = fit.passes.line_outputs[lines]
    run = fit.run
    residuals = run.residuals[lines] - run.E[lines] @ (fit.weights.mean - run.w)
    is_seen = run.residuals[lines] != 0
    each = [residuals[(outputs == k) & is_seen] for k in np.unique(outputs)]
    return max([1.0, *(persistence(own) for own in each if len(own) > 2)])


def modest_scales(fit: Fit) -> Array:
    """The fit's noise, but with no more Q and no less R than the user gave.

    The likelihood raises Q until the states take up whatever the model gets wrong. They then no
    longer mean what the user meant, and neither does a function of them.
    """
    process, sensors = np.split(fit.scales, [fit.process_noises])
    return np.append(np.minimum(process, 1.0), np.maximum(sensors, 1.0))


def modest_noise(fit: Fit) -> Array:
    """Scales with a modest Q, under which the model's faults show as errors of the sensors.

    A filter takes those as independent, so each R is raised by the number of rows that they last.
    """
    scales = modest_scales(fit)
    if "R" not in fit.problem.free:
        return scales
    scales = fitting.noise_at(fit, scales, ("R",))
    fit = fitting.under(fit, scales)
    sensors = factors.places(fit.problem.model)[1:]
    for place, lines in zip(sensors, fit.passes.lines[1:], strict=True):
        scales[place.entries.start : place.symbols.stop] *= longest_persistence(fit, lines)
    return scales


def calmed(first: Fit) -> Iterator[tuple[float, Fit]]:
    """Fitted afresh with less and less Q, and with an R that takes up what is then left over."""
    nominal = replace(first, weights=first.weights._replace(mean=np.zeros(first.held.size)))
    for calming in CALMING:
        scales = modest_scales(first)
        scales[: first.process_noises] *= calming
        with suppress(StepError):
            yield calming, fitting.improve(fitting.under(nominal, scales), rounds=2, free=("R",))


def tempered(fit: Fit, calming: float, judge: Judge, scales: Array) -> list[Candidate]:
    """Multiplying all the noise counts the data less, against the states' prior as well.

    scales: of the noise of the filter from which their predictions start.
    """
    found = []
    plain = fit.scales
    with suppress(StepError):
        for temper in longest_persistence(fit) * np.array(TEMPERS):
            fit = fitting.solved(fitting.under(fit, temper * plain))
            found.append(judged(fit, judge, scales)._replace(calming=calming, temper=temper))
    return found
