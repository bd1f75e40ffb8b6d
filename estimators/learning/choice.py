"""Which fit to keep. The physics alone is always a candidate.

The first candidate maximises the evidence, which is right if the model is. But real models are
wrong elsewhere too, and then more cautious fits may predict better: with the data counted less,
and with a filter that trusts its model over longer spans, so that slow errors weigh more. They
are tried unless the model is sound: its residuals are white, its folds agree, and its Q is near
what the user gave.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import block_diag

from statlin.estimators.learning import band, fitting, validation
from statlin.estimators.learning.candidates import (
    CALMING,
    Candidate,
    cautious,
    hedged,
    judged,
    longest_persistence,
)
from statlin.estimators.learning.evidence import Weights
from statlin.estimators.learning.fitting import Fit
from statlin.estimators.learning.held import HeldModel
from statlin.estimators.learning.passes import Passes
from statlin.estimators.learning.problem import Problem, has_networks
from statlin.estimators.learning.validation import Folds, Judge, Margin
from statlin.gaussian import Gaussian
from statlin.support.checks import Array, Mask, StepError

WHITE = 1.6  # the longest that residuals may persist, in rows, in a sound model
AGREEING = 4.0  # and the most that its folds may scatter
MOST_Q = 40.0  # and the largest factor on its Q; more is taking up some fault
PLAIN_EVIDENCE = 5.0  # log odds that a sound model's unknowns must have over the physics
CLEAR_GAIN = 0.02  # in log RMS error, beyond a standard error, which any other fit must have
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


def choose(problem: Problem, seed: int, progress: Callable[[float], None]) -> Choice:
    first = _first_fit(problem, seed)
    seen = np.count_nonzero(~np.isnan(problem.y))
    problem = first.problem
    progress(0.5)
    folds = validation.cut(first)
    judge = Judge(first.held, first.passes.takes_moments, folds)
    candidates = [judged(first, judge, first.scales)]

    # With both constants and functions, the constants alone stand between the two.
    baselines = [_baseline(problem.without_unknowns(), folds)]
    if problem.functions and (problem.stated or has_networks(problem.model)):
        baselines.append(_baseline(problem.without_functions(), folds))
    progress(0.6)
    rivals = [each.errors for each in (*candidates, *baselines) if each is not None]
    leads = validation.ranges_that_count(rivals, problem.y)
    judge.ranges[:] = leads.any(axis=1)

    def margin(worse: Candidate, better: Candidate) -> Margin:
        return validation.margin(worse.errors, better.errors, leads, folds)

    process = first.scales[: first.passes.system.dynamics.noise_size]
    is_white = longest_persistence(first) < WHITE
    is_sound = is_white and candidates[0].scatter < AGREEING and bool(process.max() < MOST_Q)
    # In a sound model a cautious fit could win only by chance.
    if problem.functions and not is_sound:
        for k, family in enumerate(cautious(first, judge), 1):
            candidates += family
            progress(0.6 + 0.3 * k / (1 + len(CALMING)))
    clear = [each for each in candidates if margin(candidates[0], each).assured > CLEAR_GAIN]
    best = max(clear, key=lambda each: margin(candidates[0], each).gain, default=candidates[0])
    kept = baselines[0]
    for contender in (*baselines[1:], best):
        if contender is None:
            continue
        if kept is None or _beats(contender, kept, margin(kept, contender), is_sound):
            kept = contender
    assert kept is not None

    def gain(candidate: Candidate) -> float:
        lost = np.broadcast_to(judge.worst, best.errors.shape)
        return float(np.exp(margin(baselines[0] or best._replace(errors=lost), candidate).gain))

    fit = best.fit
    widening = band.widening(best.scatter)
    root = fit.weights.root * np.sqrt(widening)
    is_bootstrapped = kept is best is candidates[0] and is_white and band.are_arguments_noisy(fit)
    if is_bootstrapped:
        root = np.hstack([root, band.replica_errors(fit, seed)])
    fit = replace(fit, weights=fit.weights._replace(root=root))
    if kept is not best:
        fit = _fallen_back(fit, baselines[-1], kept.fit.scales)
    elif best is not candidates[0]:
        if baselines[-1] is not None:
            gains = validation.block_gains(baselines[-1].errors, best.errors, leads)
            fit = hedged(fit, folds, gains)
        fit = replace(fit, scales=fitting.noise_at(fit, first.scales))
    fit = fitting.under(fit, fit.scales)
    return Choice(
        fit=fit,
        keeps_functions=kept is best and bool(problem.functions),
        keeps_stated=kept is not baselines[0],
        gain=gain(kept),
        best_gain=gain(best),
        folds=folds,
        leads=leads,
        is_sound=is_sound,
        calming=best.calming,
        temper=float(best.temper),
        widening=widening,
        is_bootstrapped=is_bootstrapped,
        set_aside=int(seen - np.count_nonzero(~np.isnan(problem.y))),
        wild=0 if problem.outliers else int(np.sum(np.abs(first.run.residuals) > WILD)),
    )


def _first_fit(problem: Problem, seed: int) -> Fit:
    """By the evidence. What an outlier rule all but rejects is then left out altogether."""
    if problem.functions:
        # Weights inside a hidden layer are fitted at their mean, which only Taylor's rule matches.
        is_linear = all(isinstance(prior, Gaussian) for prior in problem.stated.values())
        pilot = fitting.fly_pilot(problem)
        # A gross fault often has arguments of its own, where a function would learn it by heart.
        if (pilot.weights < GROSS).any():
            problem = problem.without(pilot.weights < GROSS)
            pilot = fitting.fly_pilot(problem)
        takes_moments = is_linear and not has_networks(problem.model)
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


def _baseline(problem: Problem, folds: Folds) -> Candidate | None:
    """None if no filter survives on it."""
    try:
        fit = fitting.fit_physics(problem)
        return judged(fit, Judge(fit.held, False, folds), fit.scales)
    except StepError:
        return None


def _beats(contender: Candidate, holder: Candidate, margin: Margin, is_sound: bool) -> bool:
    """A few folds see small gains poorly, so in a sound model the evidence may speak too."""
    odds = contender.fit.log_evidence - holder.fit.log_evidence
    if is_sound and odds > PLAIN_EVIDENCE and margin.assured > -CLEAR_GAIN and margin.gain > 0:
        return True
    return margin.assured > CLEAR_GAIN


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
