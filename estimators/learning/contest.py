"""The candidates of one problem, and which of two predicts the left-out rows better."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

import numpy as np

from statlin.estimators.learning import candidates, fitting, validation
from statlin.estimators.learning.blending import blend
from statlin.estimators.learning.candidates import Candidate, judged
from statlin.estimators.learning.evidence import Weights
from statlin.estimators.learning.fitting import Fit
from statlin.estimators.learning.problem import Problem
from statlin.estimators.learning.validation import Folds, Judge, Margin
from statlin.support.checks import StepError

MOST_Q = 40.0  # a larger factor on Q than this is likely to be taking up some fault
PLAIN_EVIDENCE = 5.0  # log odds over the physics, with which a small gain will do
CLEAR_GAIN = 0.02  # in log RMS error, beyond a standard error, which any other fit must have
ASTRAY = -0.4  # a gain over the physics below which a fit is no use even in a blend


class Contest:
    """The candidates of one problem, on one set of folds."""

    def __init__(self, fit: Fit) -> None:
        problem = fit.problem
        self.folds = validation.cut(fit)
        self.judge = Judge(fit.held, fit.passes.takes_moments, self.folds)
        self.first = judged(fit, self.judge, fit.scales)
        # With both constants and functions, the constants alone stand between the two.
        simpler = [problem.without_unknowns()]
        if problem.functions and (problem.stated or problem.has_networks):
            simpler.append(problem.without_functions())
        self.baselines = [_baseline(each, self.folds) for each in simpler]
        rivals = [each for each in (self.first, *self.baselines) if each is not None]
        errors = [each.misses.mean_squares(self.folds) for each in rivals]
        self.leads = validation.ranges_that_count(errors, problem.y)
        self.judge.ranges[:] = self.leads.any(axis=1)

    def margin(self, worse: Candidate, better: Candidate) -> Margin:
        return validation.margin(worse.misses, better.misses, self.leads, self.folds)

    def gain(self, candidate: Candidate) -> float:
        """Over the physics, whose every prediction counts as lost if no filter survives on it."""
        misses = self.first.misses
        lost = misses._replace(values=0 * misses.values + self.judge.worst)
        physics = self.baselines[0] or self.first._replace(misses=lost)
        return float(np.exp(self.margin(physics, candidate).gain))

    def winner(self, contenders: list[Candidate | None], heeds_evidence: bool = False) -> Candidate:
        """Each must clearly beat the best of those before it."""
        kept, *others = (each for each in contenders if each is not None)
        for contender in others:
            if _beats(contender, kept, self.margin(kept, contender), heeds_evidence):
                kept = contender
        return kept

    def prefers_blend(self, kept: Candidate, cautious: Candidate) -> bool:
        """It leans toward the physics already, so against that half a standard error will do."""
        margin = self.margin(kept, cautious)
        errors = 1.0 if kept is self.first else 0.5
        return margin.gain - errors * margin.error > CLEAR_GAIN

    def doubt_the_physics_noise(self) -> None:
        for k, baseline in enumerate(self.baselines):
            if baseline is not None:
                judge = Judge(baseline.fit.held, False, self.folds)
                judge.ranges[:] = self.judge.ranges
                self.baselines[k] = self._with_better_noise(baseline, judge)

    def _with_better_noise(self, candidate: Candidate, judge: Judge) -> Candidate:
        """With no more Q than the user gave, if its states then predict clearly better."""
        fit = candidate.fit
        if fit.scales[: fit.process_noises].max() < MOST_Q:
            return candidate
        try:
            scales = candidates.modest_noise(fit)
        except StepError:
            return candidate
        return self.winner([candidate, candidate.under(scales, judge)])

    def cautious(self, progress: Callable[[float], None]) -> Candidate | None:
        """A blend of the cautious fits and the physics. None if none of them is of any use."""
        found: list[Candidate] = []
        scales = None  # of one filter for all, so that only their functions differ
        for k, (calming, fit) in enumerate(candidates.calmed(self.first.fit), 1):
            scales = fit.scales if scales is None else scales
            found += candidates.tempered(fit, calming, self.judge, scales)
            progress(k / len(candidates.CALMING))
        if scales is None:
            return None
        physics = self._physics_among_functions().under(scales, self.judge)
        found = [each for each in found if self.margin(physics, each).gain > ASTRAY]
        if not found:
            return None
        chosen = blend([physics, *found], self.leads, self.folds).under(scales, self.judge)
        # A blend's predictions are only roughly the blend of its parts'.
        best = max(found, key=lambda each: self.margin(physics, each).gain)
        lead = self.margin(chosen, best)
        if lead.gain > 2 * lead.error + CLEAR_GAIN:
            chosen = best
        with suppress(StepError):
            scales = fitting.noise_at(chosen.fit, self.first.fit.scales, fit.problem.free)
            return self._with_better_noise(chosen.under(scales, self.judge), self.judge)
        return None

    def _physics_among_functions(self) -> Candidate:
        """The last baseline, as a fit of all the unknowns whose functions are nominal."""
        first = self.first
        left_out = np.zeros_like(first.left_out)
        mean = np.zeros(first.fit.held.size)
        root = np.zeros((len(mean), first.fit.held.stated))
        if (plain := self.baselines[-1]) is not None:
            stated = slice(first.fit.held.stated)
            left_out[:, stated] = plain.left_out
            mean[stated] = plain.fit.weights.mean
            root[stated] = plain.fit.weights.root
        fit = replace(first.fit, weights=Weights(mean, root, 0.0))
        return Candidate(fit, left_out, first.misses)


def _baseline(problem: Problem, folds: Folds) -> Candidate | None:
    """None if no filter survives on it."""
    try:
        fit = fitting.fit_physics(problem)
        return judged(fit, Judge(fit.held, False, folds), fit.scales)
    except StepError:
        return None


def _beats(contender: Candidate, holder: Candidate, margin: Margin, heeds_evidence: bool) -> bool:
    """A few folds see small gains poorly, so for a model that fits well the evidence counts."""
    odds = contender.fit.log_evidence - holder.fit.log_evidence
    has_small_gain = margin.gain > 0 and margin.assured > -CLEAR_GAIN
    if heeds_evidence and odds > PLAIN_EVIDENCE and has_small_gain:
        return True
    return margin.assured > CLEAR_GAIN
