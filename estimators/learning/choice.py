"""Which fit to keep. The physics alone is always a candidate.

The first candidate maximises the evidence, which is right if the model is. But real models are
wrong elsewhere too, and then a blend of more cautious fits may predict better: with the data
counted less, and with a filter that trusts its model over longer spans, so that slow errors weigh
more. It is tried unless the model is sound: its residuals are white, its folds agree, and its Q is
near what the user gave.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import block_diag

from statlin.estimators.learning import band, blind_spots, fitting
from statlin.estimators.learning.candidates import Candidate, longest_persistence
from statlin.estimators.learning.contest import CLEAR_GAIN, MOST_Q, Contest
from statlin.estimators.learning.evidence import Weights
from statlin.estimators.learning.fitting import Fit
from statlin.estimators.learning.held import HeldModel
from statlin.estimators.learning.passes import Passes
from statlin.estimators.learning.pilot import fly_pilot
from statlin.estimators.learning.problem import Problem
from statlin.estimators.learning.validation import Folds
from statlin.gaussian import Gaussian
from statlin.support.checks import Array, Mask, StepError

WHITE = 1.6  # the longest that residuals may persist, in rows, in a sound model
AGREEING = 4.0  # and the most that its folds may scatter
SET_ASIDE = 0.5  # an outlier rule's weight below which a measurement is left out
GROSS = 0.1  # and the same in the pilot run, which knows nothing of the functions yet
WILD = 8.0  # a whitened residual that calls for such a rule


@dataclass(frozen=True, eq=False)
class Choice:
    """What was kept, and why."""

    fit: Fit  # of all the unknowns; its root includes any widening of the band
    keeps_functions: bool
    keeps_stated: bool
    gain: float
    best_gain: float  # of the unknowns, whether or not they were kept
    folds: Folds
    leads: Mask  # by range and output: whether it counted
    is_sound: bool
    calming: float
    temper: float
    widening: float
    is_bootstrapped: bool
    set_aside: int  # measurements that the outlier rule left out
    wild: int  # measurements that one would have
    read_too_late: list[str]  # see `blind_spots.outputs_to_read_first`


def choose(problem: Problem, seed: int, progress: Callable[[float], None]) -> Choice:
    fit = _first_fit(problem, seed)
    set_aside = np.isnan(fit.problem.y).sum() - np.isnan(problem.y).sum()
    progress(0.5)
    contest = Contest(fit)
    first = contest.first
    read_too_late = blind_spots.outputs_to_read_first(first, contest.folds)
    progress(0.6)

    is_white = longest_persistence(fit) < WHITE
    has_modest_Q = bool(fit.scales[: fit.process_noises].max() < MOST_Q)
    fits_well = is_white and has_modest_Q
    is_sound = fits_well and first.scatter < AGREEING
    cautious = None
    # In a sound model a cautious fit could win only by chance.
    if problem.functions and not is_sound:
        contest.doubt_the_physics_noise()
        cautious = contest.cautious(lambda share: progress(0.6 + 0.3 * share))
    kept = contest.winner([*contest.baselines, first], heeds_evidence=fits_well)
    if cautious is not None and contest.prefers_blend(kept, cautious):
        kept = cautious
    is_learned = kept is first or kept is cautious
    best = kept if is_learned else contest.winner([first, cautious])

    root = best.fit.weights.root * np.sqrt(best.widening)
    is_bootstrapped = kept is first and is_white and band.are_arguments_noisy(fit)
    if is_bootstrapped:
        root = np.hstack([root, band.replica_errors(fit, seed)])
    final = replace(best.fit, weights=best.fit.weights._replace(root=root))
    if not is_learned:
        final = _fallen_back(final, contest.baselines[-1], kept.fit.scales)
    final = _without_idle_extremes(fitting.under(final, final.scales))
    return Choice(
        fit=final,
        keeps_functions=is_learned and bool(problem.functions),
        keeps_stated=kept is not contest.baselines[0],
        gain=contest.gain(kept),
        best_gain=contest.gain(best),
        folds=contest.folds,
        leads=contest.leads,
        is_sound=is_sound,
        calming=best.calming,
        temper=float(best.temper),
        widening=best.widening,
        is_bootstrapped=is_bootstrapped,
        set_aside=int(set_aside),
        wild=0 if problem.outliers else int(np.sum(np.abs(final.run.residuals) > WILD)),
        read_too_late=read_too_late,
    )


def _first_fit(problem: Problem, seed: int) -> Fit:
    """By the evidence. What an outlier rule all but rejects is then left out altogether."""
    if problem.functions:
        # Weights inside a hidden layer are fitted at their mean, which only Taylor's rule matches.
        is_linear = all(isinstance(prior, Gaussian) for prior in problem.stated.values())
        pilot = fly_pilot(problem)
        # A gross fault often has arguments of its own, where a function would learn it by heart.
        if (pilot.weights < GROSS).any():
            problem = problem.without(pilot.weights < GROSS)
            pilot = fly_pilot(problem)
        takes_moments = is_linear and not problem.has_networks
        fit = fitting.fit_functions(problem, pilot, takes_moments, seed)
    else:
        fit = fitting.fit_physics(problem)
    is_outlier = fit.run.weights < SET_ASIDE
    if not is_outlier.any():
        return fit
    passes = Passes(
        HeldModel(problem.without(is_outlier), fit.held.layers), fit.passes.takes_moments
    )
    return fitting.improve(replace(fit, passes=passes, run=passes.run(fit.run.w, fit.scales)))


def _without_idle_extremes(fit: Fit) -> Fit:
    """Undo each huge factor on Q that the predictions can all but do without.

    The likelihood lets a bias race to follow some other fault, for a slight gain one step ahead.
    The price comes later, when a sensor drops out and the bias is all that is left to go by.
    """
    process = fit.scales[: fit.process_noises]
    limit = fit.run.cost + CLEAR_GAIN * np.count_nonzero(fit.run.residuals)
    # Correlated entries share a factor, and so go together.
    extremes = np.unique(process[process > MOST_Q])[::-1]
    for factor in extremes:
        with suppress(StepError):
            trial = fitting.under(fit, np.where(fit.scales == factor, 1.0, fit.scales))
            if trial.run.cost < limit:
                fit = trial
    return fitting.under(fit, fit.scales) if len(extremes) else fit


def _fallen_back(fit: Fit, plain: Candidate | None, scales: Array) -> Fit:
    """With the functions at their nominal values, and a band that reaches what was found.

    plain: the fit without functions, from which any other unknowns come.
    """
    if not fit.layouts or plain is None:
        return replace(fit, scales=scales)
    stated = plain.fit.weights
    found = np.column_stack([fit.weights.root, fit.weights.mean])[fit.held.stated :]
    mean = np.append(stated.mean, np.zeros(len(found)))
    weights = Weights(mean, block_diag(stated.root, found), 0.0)
    return replace(fit, weights=weights, scales=scales)
