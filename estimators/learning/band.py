"""Widens a function's band to what the data really show of its errors."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from statlin.estimators.learning import evidence, fitting, noise
from statlin.estimators.learning.evidence import Information, Weights
from statlin.estimators.learning.fitting import Fit
from statlin.estimators.learning.held import HeldModel
from statlin.estimators.learning.passes import Passes
from statlin.estimators.learning.problem import Problem
from statlin.support import checks
from statlin.support.checks import Array, StepError

CHANCE = 2.0  # a fold's scatter may be this many times what is expected, by chance alone
REPLICAS = 6
REPLICA_ROUNDS = 10


def scatter(fit: Fit, left_out: Sequence[Weights]) -> float:
    """How much the functions move as each fold is left out, over how much they should.

    If the model is right, a fold's move has the covariance that leaving it out adds.
    """
    ratios = []
    weights = fit.weights
    for features in fit.features:
        claimed = np.sum((features @ weights.root) ** 2, axis=1)
        moves = np.array([features @ (each.mean - weights.mean) for each in left_out])
        widths = np.array([np.sum((features @ each.root) ** 2, axis=1) for each in left_out])
        # Where a fold had the only data, it may move anywhere, and that shows nothing.
        shares = 1 / np.maximum(widths, np.finfo(float).tiny)
        expected = np.sum(shares * (widths - claimed) * (claimed * shares))
        found = np.sum(shares * moves**2 * (claimed * shares))
        ratios.append(found / expected if expected > 0 else 0.0)
    return float(max(ratios, default=0.0))


def widening(ratio: float) -> float:
    """The factor on the variance: 1 up to chance, and the whole ratio from twice that."""
    excess = np.clip(ratio / CHANCE - 1, 0, 1)
    return float(1 + excess * (ratio - 1))


def are_arguments_noisy(fit: Fit) -> bool:
    """Whether taking the arguments as exact would move the functions by more than their band."""
    if not fit.passes.takes_moments:
        return False
    try:
        run = Passes(fit.held, takes_moments=False).run(fit.weights.mean, fit.scales)
    except StepError:
        return True
    exact = fitting.confined(fit.held, evidence.solve(Information.of(run), fit.prior.variances))
    moved = exact.mean - fit.weights.mean
    return any(
        np.sum((features @ moved) ** 2) > np.sum((features @ fit.weights.root) ** 2) / 4
        for features in fit.features
    )


def replica_errors(fit: Fit, seed: int) -> Array:
    """More columns for the root of the weights' covariance, by the parametric bootstrap.

    A Gaussian filter is biased when the arguments are as uncertain as the function is curved, and
    no fold shows a bias. Learning again from simulations of the fitted model does.
    """
    rng = np.random.default_rng(seed)
    w = fit.weights.mean
    errors = [np.zeros((len(w), 0))]
    for _ in range(REPLICAS):
        try:
            passes = Passes(HeldModel(_simulated(fit, rng), fit.held.layers), takes_moments=True)
            again = replace(fit, passes=passes, run=passes.run(w, fit.scales))
            if any(map(fitting.has_escaped, fit.layouts, again.run.visited)):
                continue  # an unstable plant, whose inputs were chosen for another run
            errors.append((fitting.improve(again, REPLICA_ROUNDS).weights.mean - w)[:, None])
        except StepError:
            continue
    return np.hstack(errors) / math.sqrt(max(len(errors) - 1, 1))


def _simulated(fit: Fit, rng: np.random.Generator) -> Problem:
    """The fit's problem, with measurements drawn from the fitted model. The gaps stay."""
    joint, unknowns = fit.held.joint_at(fit.weights.mean, fit.weights.root)
    records = []
    for record in fit.problem.records:
        frozen = joint.freeze(record.with_unknowns(unknowns), uncertainty=False)
        model = noise.with_scales(frozen, fit.scales).replace(prior=record.start)
        rows = record.rows
        u = np.nan_to_num(rows.u) if len(rows.u) else None
        with checks.quietly():
            y = model.simulate(rows.time, u=u, seed=rng)[1]
        records.append(record._replace(rows=rows._replace(y=np.where(np.isnan(rows.y), np.nan, y))))
    return replace(fit.problem, records=tuple(records))
