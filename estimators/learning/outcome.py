"""From a choice to the models and beliefs that users get."""

from dataclasses import replace

import numpy as np

from statlin import gaussian
from statlin.estimators.learning import fitting, noise, validation
from statlin.estimators.learning.choice import Choice
from statlin.estimators.learning.findings import Findings
from statlin.estimators.learning.fitting import Fit
from statlin.estimators.learning.pilot import settled
from statlin.gaussian import Contents, Gaussian
from statlin.kernels.networks.fixed_units import TREND_DOUBT
from statlin.models.augment import Drift, JointModel
from statlin.models.data_region import DataRegion
from statlin.models.fixed_layer import FixedLayer
from statlin.models.state_space import StateSpace
from statlin.rules import Moments, Rule, Taylor
from statlin.support.checks import Array
from statlin.support.facade import around, inside

STRAIGHT = (0.93, 0.97)  # shares of a function's square in a plane, between which that is trusted


def finished_layers(fit: Fit, warns: bool) -> list[FixedLayer]:
    """The fit's layers, which now know where their data lie."""
    layers = []
    for function, layer in enumerate(fit.held.layers):
        visited = settled(fit.passes, function)
        region = DataRegion.around(layer.scaled(visited))
        W = fit.weights.mean[fit.held.places[function]].reshape(layer.outputs, -1)
        trend, explained = _trend(layer, W, visited[:: 1 + len(visited) // fitting.SAMPLE])
        # The floor keeps the band open where the trend passes through zero.
        unseen = fit.mean_squares[function] * (1 - explained).clip(TREND_DOUBT**2)
        layers.append(replace(layer, region=region, trend=trend, unseen=unseen, warns=warns))
    return layers


def _trend(layer: FixedLayer, W: Array, visited: Array) -> tuple[Array, Array]:
    """What each output carries on as beyond its data, and the share of it that this explains.

    A nearly straight function keeps to its line. If it fell to its nominal value, a filter that
    was knocked outside the data would lose the very slope that could bring it back.
    """
    features = layer.features(visited)
    values = features @ W.T
    lines = features[:, : 1 + layer.inputs]
    # Directions in which the arguments hardly varied get no slope.
    planes = np.linalg.lstsq(lines, values, rcond=0.05)[0]
    totals = np.maximum(np.sum(values**2, axis=0), np.finfo(float).tiny)
    straightness = np.sum((lines @ planes) ** 2, axis=0) / totals
    shares = np.interp(straightness, STRAIGHT, [0.0, 1.0])
    return (planes * shares).T, straightness * shares * (2 - shares)


def rule_of(fit: Fit) -> Rule:
    return Moments() if fit.passes.takes_moments else Taylor()


def joint_model(fit: Fit, layers: list[FixedLayer], drift: Drift = 0) -> JointModel:
    """The augmented model with the fitted noise, whose prior is what was learned.

    Drift, and what a change in the plant reopens, are measured against the prior that the evidence
    chose, since what was learned is far too narrow to follow a change.
    """
    held = fit.held
    problem = replace(fit.problem, model=noise.with_scales(fit.problem.model, fit.scales))
    variances = [fit.prior.variances[place] for place in held.places]
    before = problem.joint(layers, variances, drift)
    order = held.order_in(before)
    root = held.spread_of(fit.weights.root)[order]
    unknowns = gaussian.assemble(Contents(held.values(fit.weights.mean)[order], cov=root @ root.T))
    prior = gaussian.stacked([problem.model.prior, unknowns])
    return with_belief(before, gaussian.assemble(inside(prior)._replace(rule=rule_of(fit))))


def with_belief(joint: JointModel, belief: Gaussian) -> JointModel:
    """The joint model with another prior, and all else as it was under its own."""
    spec = inside(joint)
    unknowns = spec.unknowns._replace(
        learned=spec.unknowns.learned._replace(belief=belief),
        first_variances=spec.unknowns.variances_to_reopen,
    )
    return around(JointModel, spec.with_unknowns(unknowns, is_augmented=True))


def without_functions(choice: Choice, joint: JointModel) -> StateSpace:
    """The physics with the fitted noise, augmented by any stated unknowns that were kept."""
    fit = choice.fit
    problem = replace(fit.problem, model=noise.with_scales(fit.problem.model, fit.scales))
    if not choice.keeps_stated:
        return problem.model
    smaller = problem.without_functions().joint([])
    kept = len(smaller.prior.mean) - len(problem.model.prior.mean)
    states = len(problem.model.prior.mean)
    stated = states + np.flatnonzero(fit.held.order_in(joint) < kept)
    return with_belief(smaller, gaussian.marginal(joint.prior, [*range(states), *stated]))


def findings(choice: Choice) -> Findings:
    fit = choice.fit
    ranges = np.flatnonzero(choice.leads.any(axis=1))
    ends = (0, *validation.LEADS, 0, 0)
    return Findings(
        rows=fit.problem.rows,
        records=len(fit.problem.records),
        gain=choice.gain,
        best_gain=choice.best_gain,
        keeps_functions=choice.keeps_functions,
        keeps_stated=choice.keeps_stated,
        folds=choice.folds.total,
        folds_are_records=choice.folds.are_records,
        leads=(ends[min(ranges[0], len(validation.LEADS))] + 1, ends[ranges[-1] + 1])
        if len(ranges)
        else (1, 1),
        is_sound=choice.is_sound,
        temper=choice.temper,
        calming=choice.calming,
        widening=choice.widening,
        is_bootstrapped=choice.is_bootstrapped,
        shares=_shares(fit),
        noise_factors=_noise_factors(fit),
        set_aside=choice.set_aside,
        wild=choice.wild,
    )


def _shares(fit: Fit) -> dict[str, dict[str, float]]:
    """Half the mean squared change as an argument is shuffled, over the function's variance."""
    shares: dict[str, dict[str, float]] = {}
    rng = np.random.default_rng(0)
    held = fit.held
    for k, function in enumerate(fit.problem.functions):
        layer = held.layers[k]
        W = fit.weights.mean[held.places[k]].reshape(layer.outputs, -1)
        X = fit.run.visited[k][:: 1 + len(fit.run.visited[k]) // 1000]
        values = layer.features(X) @ W.T
        changes = np.empty((layer.outputs, layer.inputs))
        for i in range(layer.inputs):
            shuffled = X.copy()
            shuffled[:, i] = rng.permutation(X[:, i])
            changes[:, i] = np.mean((layer.features(shuffled) @ W.T - values) ** 2, axis=0) / 2
        for name, own, variance in zip(function.names, changes, values.var(axis=0), strict=True):
            fractions = np.minimum(own / (variance or 1.0), 1.0).tolist()
            # Of an argument that never moved, the data cannot say whether it matters.
            entries = zip(function.argument_names, fractions, np.ptp(X, axis=0), strict=True)
            shares[name] = {argument: share for argument, share, span in entries if span > 0}
    return shares


def _noise_factors(fit: Fit) -> dict[str, dict[str, float]]:
    spec = inside(fit.problem.model)
    kinds: list[str] = []
    names: list[str] = []
    noises = []
    for k, (component, tape) in enumerate(zip(spec.components, fit.passes.tapes, strict=True)):
        own = (spec.outputs_of(k, tape.size) if k else spec.states) + component.symbols.names
        kinds += [component.noise.name] * len(own)
        names += own
        noises += [tape.noises.any(axis=0), tape.effects.any(axis=0)]
    factors: dict[str, dict[str, float]] = {}
    entries = zip(kinds, names, fit.scales, np.concatenate(noises), strict=True)
    for kind, name, factor, is_there in entries:
        if is_there and kind[0] in fit.problem.free:
            factors.setdefault(kind, {})[name] = float(factor)
    return factors
