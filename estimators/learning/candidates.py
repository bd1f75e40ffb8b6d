"""Fits that are more cautious than the evidence, for a model that is wrong elsewhere too."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from statlin.estimators.learning import band, evidence, fitting, validation
from statlin.estimators.learning.evidence import Information
from statlin.estimators.learning.fitting import Fit
from statlin.estimators.learning.validation import Folds, Judge
from statlin.estimators.running.autocorrelation import persistence
from statlin.support.checks import Array, StepError

CALMING = (1e-2, 1e-4)  # factors on Q
TEMPERS = (1.0, 6.0, 36.0)  # on top of the residuals' persistence


class Candidate(NamedTuple):
    fit: Fit
    errors: Array  # see `Judge.errors`
    scatter: float  # see `band.scatter`
    calming: float = 1.0  # the factor on Q under which it was fitted
    temper: float = 1.0  # and then on all the noise


def judged(fit: Fit, judge: Judge, scales: Array) -> Candidate:
    left_out = validation.without_each(fit, judge.folds)
    return Candidate(fit, judge.errors(fit, left_out, scales), band.scatter(fit, left_out))


def longest_persistence(fit: Fit) -> float:
    """How many rows the residuals take to forget, in the output where that is longest."""
    outputs = fit.passes.line_outputs
    run = fit.run
    residuals = run.residuals - run.E @ (fit.weights.mean - run.w)
    each = [residuals[(outputs == k) & (run.residuals != 0)] for k in np.unique(outputs)]
    return max([1.0, *(persistence(own) for own in each if len(own) > 2)])


def cautious(first: Fit, judge: Judge) -> Iterator[list[Candidate]]:
    """For each Q, from the first fit's down, the fits that count the data less and less."""
    yield _tempered(first, TEMPERS[1], judge, first.scales, 1.0)
    for calming in CALMING:
        with suppress(StepError):
            fit = _calmed(first, calming)
            yield _tempered(fit, longest_persistence(fit), judge, first.scales, calming)


def _calmed(first: Fit, calming: float) -> Fit:
    """Fitted again with less Q, and with an R that takes up what is then left over."""
    scales = first.scales.copy()
    process = slice(first.passes.system.dynamics.noise_size)
    fit = first
    if calming == CALMING[-1]:
        # The first fit may have gone far astray, so this one starts from the user's model.
        scales[process] = np.minimum(scales[process], 1.0)
        scales[process.stop :] = np.maximum(scales[process.stop :], 1.0)
        fit = replace(first, weights=first.weights._replace(mean=np.zeros(first.held.size)))
    scales[process] *= calming
    return fitting.improve(fitting.under(fit, scales), rounds=2, free=("R",))


def _tempered(
    fit: Fit, least: float, judge: Judge, scales: Array, calming: float
) -> list[Candidate]:
    """Multiplying all the noise counts the data less, against the states' prior as well.

    scales: of the noise of the filter from which their predictions start.
    """
    found = []
    plain = fit.scales
    with suppress(StepError):
        for temper in least * np.array(TEMPERS):
            fit = fitting.solved(fitting.under(fit, temper * plain))
            found.append(judged(fit, judge, scales)._replace(calming=calming, temper=temper))
    return found


def hedged(fit: Fit, folds: Folds, gains: Array) -> Fit:
    """Blend each function with its nominal value, the more so where it gained little.

    In a model that is wrong elsewhere, part of what was learned belongs to these records alone.
    As in combining forecasts, each block weighs the two by their errors there: here, by the
    inverse square of the mean squared error. The band reaches back to the whole function.
    """
    lengths = [block.stop - block.start for block in folds.blocks]
    shares = np.repeat(expit(4 * np.nan_to_num(gains)), lengths)
    fit = fitting.under(fit, fit.scales)
    held = fit.held
    mean = fit.weights.mean.copy()
    for function, (layer, place) in enumerate(zip(held.layers, held.places, strict=True)):
        arguments, rows = fit.passes.visited(function)
        sample = slice(None, None, 1 + len(rows) // 3000)
        features = layer.features(arguments[sample])
        for output in np.arange(place.start, place.stop).reshape(layer.outputs, -1):
            blend = shares[rows[sample]] * (features @ mean[output])
            # To within a tenth, from as many points as a function is sized up at.
            variance = 0.01 * (blend @ blend) / fitting.SAMPLE or 1.0
            data = Information(features.T @ features / variance, features.T @ blend / variance)
            mean[output] = evidence.solve(data, fit.prior.variances[output]).mean
    root = np.column_stack([fit.weights.root, fit.weights.mean - mean])
    return replace(fit, weights=fit.weights._replace(mean=mean, root=root))
