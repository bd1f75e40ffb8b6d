"""Dual estimation: append a model's unknowns to its state, and read them back out."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, cast

import numpy as np

from statlin import gaussian, rules
from statlin.gaussian import Gaussian
from statlin.kernels.basics.bounds import Bounds
from statlin.models import open_functions
from statlin.models.fixed_layer import FixedLayer
from statlin.models.functions import Formulas
from statlin.models.model_spec import ModelSpec
from statlin.models.names import ByName
from statlin.models.open_functions import FittedLayers, OpenFunction
from statlin.models.state_space import Model, StateSpace, with_components
from statlin.models.terms import BNNTerm, FunctionTerm, ModelTerm
from statlin.models.unknown_function import (
    FunctionBelief,
    FunctionPosterior,
    FunctionPrior,
    UnknownFunction,
)
from statlin.models.unknowns import Group, Unknown, names_of
from statlin.support import checks
from statlin.support.checks import Array
from statlin.support.facade import Facade, around, inside

# Their keys are a parameter's name or symbol, or a tuple of those.
UnknownPriors = Mapping[Any, Gaussian | UnknownFunction | FunctionBelief | Sequence[Any]]
Drift = float | Mapping[Any, float]


class JointModel(StateSpace):
    """What `augment` returns: a model whose state is [states; constants; weights].

    >>> sensor = sl.Sensor(lambda x, p: x + p["bias"], R=1)
    >>> known = sl.Gaussian([0], 0)
    >>> model = sl.StateSpace(sl.Discrete([[1]], Q=0), sensor, prior=known, params={"bias": 0})
    >>> joint = sl.augment(model, {"bias": sl.Gaussian([0], 1)})
    >>> final = sl.EKF(joint).filter([4, 4, 4]).final
    >>> joint.posterior(final)["bias"].mean.round(2).tolist()
    [3.0]
    >>> round(joint.freeze(final).params["bias"], 2)
    3.0
    """

    def _learned_at(self, at: Gaussian) -> tuple[Group, rules.Rule]:
        """The learned unknowns under a joint belief, and the rule that it was found with."""
        at = gaussian.as_belief("at (a result's .final)", at, len(self.prior.mean))
        learned = self._inner.unknowns.learned
        return learned._replace(belief=at), rules.learned_with(at, rules.Moments())

    def _settled_at(self, at: Gaussian) -> tuple[JointModel, Gaussian]:
        """For an open model: the ordinary one that a belief is about, and that belief."""
        at = gaussian.as_belief("at (a result's .final)", at)
        fitted: FittedLayers | None = inside(at).fitted
        size = len(self.prior.mean)
        if fitted is None:
            if len(at.mean) > size:
                raise ValueError(
                    "at does not say which network its weights belong to; give a DualFilter's "
                    "state or a result's final as it is, not a Gaussian made from its numbers"
                )
            return without_open_functions(self), at
        joint = fitted.joint_for(self)
        if fitted.is_blank:
            return without_open_functions(self), gaussian.marginal(at, slice(size))
        return joint, at

    def posterior(self, at: Gaussian) -> Mapping[Any, Any]:
        """What a joint belief says of each unknown, by name.

        A constant gives a Gaussian, and a function something with `predict(X)`. Unknowns given
        as a tuple are also found, together, under that tuple. A BNN comes back with its new
        weights under the `name` that it was called with; or, if it is a whole f or h, under
        "dynamics" or its sensor's name.

        at: a belief about the whole joint state, such as a result's `final`.

        >>> sensor = sl.Sensor(lambda x, p: p["gain"] * x, R=1)
        >>> known = sl.Gaussian([1], 0)
        >>> model = sl.StateSpace(sl.Discrete([[1]], Q=0), sensor, prior=known, params={"gain": 1})
        >>> joint = sl.augment(model, {"gain": sl.Gaussian([1], 4)})
        >>> joint.posterior(joint.prior)["gain"].std.tolist()
        [2.0]
        """
        if functions := self._inner.open_functions:
            joint, at = self._settled_at(at)
            return _with_unlearned(joint, at, functions)
        group, rule = self._learned_at(at)
        found = Posterior()
        found.group = group
        for unknown in group.unknowns:
            belief = group.about(unknown)
            if isinstance(unknown, str):
                found[unknown] = belief
            elif isinstance(unknown, BNNTerm):
                found[unknown.names[0]] = unknown.learned(belief).source
            elif isinstance(unknown, FunctionTerm):
                nominal = np.array([self.params[name] for name in unknown.names])
                bounds = Bounds.among(unknown.names, self._inner.bounds)
                for k, name in enumerate(unknown.names):
                    learned = FunctionPosterior(unknown, belief, rule, nominal, (k,), bounds)
                    found[name] = around(FunctionBelief, learned)
        for term in self._inner.given_networks:  # those with nothing to learn are as they were
            found.setdefault(term.names[0], term.source)
        return found

    def freeze(self, at: Gaussian, *, uncertainty: bool = True) -> StateSpace:
        """The plain model, with its unknowns fixed. It keeps this model's prior for the states.

        If a function was given as a list of arguments, it has the noise that was fitted too.

        at: a belief about the whole joint state, such as a result's `final`.
        uncertainty: whether what is still uncertain about the unknowns enters each step as Omega.

        >>> sensor = sl.Sensor(lambda x, p: p["gain"] * x, R=1)
        >>> known = sl.Gaussian([1], 0)
        >>> model = sl.StateSpace(sl.Discrete([[1]], Q=0), sensor, prior=known, params={"gain": 1})
        >>> joint = sl.augment(model, {"gain": sl.Gaussian([1], 4)})
        >>> frozen = joint.freeze(sl.Gaussian([1, 2.5], 0.01))
        >>> frozen.states, frozen.params["gain"]
        (('x0',), 2.5)
        """
        if self._inner.open_functions:
            joint, at = self._settled_at(at)
            return joint.freeze(at, uncertainty=uncertainty)
        group, rule = self._learned_at(at)
        group = group.without_start()
        if not np.isfinite(group.belief.std).all():
            raise ValueError("cannot freeze unknowns that the data have not resolved")
        spec = self._inner
        old = spec.unknowns
        components = list(spec.components)
        fixed = list(group.unknowns)
        for k, term in enumerate(group.unknowns):
            if isinstance(term, BNNTerm):
                fixed[k] = new = term.learned(group.about(term))
                components = spec.with_network(components, term, new.source)
        values = {name: group.about(name).mean[0] for name in group.constants}
        group = group._replace(unknowns=tuple(fixed))

        states_only = old._replace(learned=old.learned.only(lambda _: False))
        bare = around(StateSpace, spec.with_unknowns(states_only, is_augmented=False))
        plain = inside(with_components(bare, components, values))
        # A constant whose uncertainty is ignored is just a parameter again.
        kept = group.only(lambda unknown: uncertainty or isinstance(unknown, ModelTerm))
        unknowns = plain.unknowns._replace(
            frozen=old.frozen.plus(kept),
            rules={**old.rules, **{term: term.rule_after(rule) for term in group.terms}},
            is_uncertain=bool(uncertainty),
        )
        return around(StateSpace, plain.with_unknowns(unknowns, is_augmented=False))


class Posterior(ByName):
    """Beliefs by name. A tuple of constants, or of one function's outputs, gives their joint."""

    group: Group

    def __missing__(self, key: object) -> Any:
        if not isinstance(key, tuple):
            return super().__missing__(key)
        names = checks.as_names("the key", key)
        beliefs = [self[name] for name in key]
        if set(names) <= set(self.group.constants):
            entries = [self.group.places[name].start for name in names]
            return gaussian.marginal(self.group.belief, entries)
        functions = [inside(belief) for belief in beliefs if isinstance(belief, FunctionBelief)]
        if len(functions) < len(beliefs) or len({each.term for each in functions}) > 1:
            raise KeyError(f"{names} are neither all constants nor all outputs of one function")
        outputs = tuple(each.outputs[0] for each in functions)
        return around(FunctionBelief, functions[0].with_outputs(outputs))


def _with_unlearned(
    joint: JointModel, at: Gaussian, functions: Sequence[OpenFunction]
) -> Mapping[Any, Any]:
    """The posterior, and a belief with no data for each of these functions that it lacks."""
    found = cast(Posterior, joint.posterior(at))
    for function in functions:
        whole = inside(function.belief_without_data(joint))
        for k, name in enumerate(function.names):
            found.setdefault(name, around(FunctionBelief, whole.with_outputs((k,))))
    return found


def without_open_functions(model: Model) -> Model:
    """With those functions at their nominal values."""
    return around(type(model), inside(model).with_open_functions(()))


def with_layers(
    model: StateSpace, layers: Sequence[FixedLayer], variances: Sequence[Array]
) -> JointModel:
    """An open model with a layer for each function, and prior variances for their weights."""
    functions = inside(model).open_functions
    beliefs = {
        function.names: function.belief(model, layer, Gaussian(np.zeros(layer.weights), own))
        for function, layer, own in zip(functions, layers, variances, strict=True)
    }
    drift = {function.names: function.drift for function in functions}
    return augment(without_open_functions(model), beliefs, drift=drift)


def augment(
    model: StateSpace, unknowns: UnknownPriors | None = None, *, drift: Drift = 0
) -> JointModel:
    """Make a model's unknowns part of its state, so that any filter learns them while it tracks.

    For constants this is the joint filter of Ljung (1979), "Asymptotic behavior of the extended
    Kalman filter as a parameter estimator for linear systems", IEEE Transactions on Automatic
    Control 24.

    model: the nominal model. Every uncertain weight of every BNN in it is always added.
    unknowns: maps a parameter, or a tuple of them, to a `Gaussian` (unknown constants), to a list
        of arguments (an unknown function) or to an `UnknownFunction`. With a list, a `DualFilter`
        finds the function's scales and the noise as the data arrive, and no other filter takes
        the model. A function from an earlier `posterior` carries on from what it has learned.
    drift: a variance per unit time, or a dict of them by unknown. It is absolute for constants,
        and relative to the prior variance for weights.

    >>> import sympy
    >>> x, a = sympy.symbols("x a")
    >>> model = sl.StateSpace(
    ...     sl.Discrete({x: a * x}, Q=1e-6),
    ...     sl.Sensor({"y": x}, R=1e-4),
    ...     prior=sl.Gaussian([1], 1),
    ...     params={a: 0.5},
    ... )
    >>> joint = sl.augment(model, {a: sl.Gaussian([0.5], 1)})
    >>> joint.states
    ('x', 'a')
    >>> result = sl.EKF(joint).filter(0.9 ** np.arange(20))
    >>> joint.posterior(result.final)[a].mean.round(2).tolist()
    [0.9]
    """
    checks.check_type("model", model, StateSpace)
    unknowns = {} if unknowns is None else unknowns
    checks.check_type("unknowns", unknowns, Mapping)
    stated, functions = open_functions.split(unknowns)
    if functions or inside(model).open_functions:
        return _augment_openly(model, stated, functions, drift)
    old = inside(model).unknowns
    networks = old.frozen.only(lambda unknown: isinstance(unknown, BNNTerm))
    groups = [_as_group(model, key, value) for key, value in stated.items()]
    if networks.unknowns:
        groups.append(networks)
    if not groups:
        raise ValueError(
            "there is nothing to learn: give unknowns, or a model with a BNN in it whose weights "
            "are not all certain, as `with_uncertainty` makes them"
        )
    added = [unknown for group in groups for unknown in group.unknowns]
    learned = old.learned.plus(*groups)
    frozen = old.frozen.only(lambda unknown: unknown not in added)
    in_params = [u for u in learned.unknowns + frozen.unknowns if not isinstance(u, BNNTerm)]
    checks.refuse_repeats("the model's unknowns", [name for u in in_params for name in names_of(u)])
    drifts = {**old.drift, **_drifts(drift, learned, added)}
    if carried := _nominal_values(unknowns):
        model = model.replace(params=carried)
    new = old._replace(learned=learned, frozen=frozen, drift=drifts)
    joint = inside(model).with_unknowns(new, is_augmented=True)
    _check_use(joint, added)
    joint.warn_of_signs(name for unknown in added for name in names_of(unknown))
    return around(JointModel, joint)


def _augment_openly(
    model: StateSpace, stated: UnknownPriors, functions: Sequence[OpenFunction], drift: Drift
) -> JointModel:
    """Augment with a bare layer for each function, which checks them all, and take those out."""
    earlier = inside(model).open_functions
    checks.refuse_repeats(
        "the model's unknowns",
        [name for function in (*earlier, *functions) for name in function.names]
        + [name for key in stated for name in checks.as_names("the keys of unknowns", key)],
    )
    unknowns = dict(stated)
    for function in functions:
        layer = function.bare_layer()
        weights = Gaussian(np.zeros(layer.weights), 1.0)
        unknowns[function.names] = function.belief(model, layer, weights)
    spec = inside(augment(without_open_functions(model), unknowns, drift=drift))

    rates = {names_of(unknown): rate for unknown, rate in spec.unknowns.drift.items()}
    added = [dataclasses.replace(each, drift=float(rates[each.names][0])) for each in functions]
    open_names = {function.names for function in functions}
    learned = spec.unknowns.learned.only(lambda unknown: names_of(unknown) not in open_names)
    drifts = {unknown: spec.unknowns.drift[unknown] for unknown in learned.unknowns}
    spec = spec.with_unknowns(
        spec.unknowns._replace(learned=learned, drift=drifts), is_augmented=True
    )
    return around(JointModel, spec.with_open_functions([*earlier, *added]))


def _nominal_values(unknowns: UnknownPriors) -> dict[str, float]:
    """A learned function includes the nominal value that it was learned on top of."""
    values: dict[str, float] = {}
    for key, value in unknowns.items():
        if isinstance(value, FunctionBelief):
            names = checks.as_names("unknowns", key)
            values.update(zip(names, map(float, inside(value).nominal), strict=True))
    return values


def _as_group(
    model: StateSpace, key: object, value: Gaussian | UnknownFunction | FunctionBelief
) -> Group:
    names = checks.as_names("the keys of unknowns", key)
    for name in names:
        if name not in model.params:
            raise ValueError(
                f"the unknown {name!r} must be one of the params {checks.listed(model.params)}"
            )
        checks.as_number(f"the parameter {name!r}", model.params[name])
    label = f"the unknown {checks.listed(names)}"
    if not isinstance(value, (Gaussian, UnknownFunction, FunctionBelief)):
        raise TypeError(
            f"{label} must be a list of its arguments, a Gaussian or UnknownFunction or "
            f"FunctionBelief, got {checks.brief(value)}"
        )
    if isinstance(value, Gaussian):
        return Group(names, gaussian.as_belief(label, value, len(names)))
    if isinstance(value, FunctionBelief):
        open_functions.refuse_unlearned(inside(value), "carry on from")
    function: Facade[FunctionPrior | FunctionPosterior] = value
    term, prior = inside(function).as_term(names)
    return Group((term,), prior)


def _drifts(drift: Drift, learned: Group, added: list[Unknown]) -> dict[Unknown, Array]:
    """The variance per unit time of each entry of each added unknown."""
    if isinstance(drift, Mapping):
        rates = _rates_by_name(drift, added)
    else:
        rates = dict.fromkeys(added, drift)
    drifts = {}
    for unknown, rate in rates.items():
        unit = np.ones(1) if isinstance(unknown, str) else learned.about(unknown).std ** 2
        drifts[unknown] = checks.as_number("drift", rate, least=0) * unit
    return drifts


def _rates_by_name(drift: Mapping[Any, float], added: list[Unknown]) -> dict[Unknown, float]:
    rates = dict.fromkeys(added, 0.0)
    first_names: dict[Unknown, str] = {}
    for key, rate in drift.items():
        for name in checks.as_names("the keys of drift", key):
            owner = next((unknown for unknown in added if name in names_of(unknown)), None)
            if owner is None:
                known = checks.listed(name for unknown in added for name in names_of(unknown))
                raise ValueError(f"drift names {name!r}, which is not among the unknowns {known}")
            first = first_names.setdefault(owner, name)
            if first != name and rates[owner] != rate:
                raise ValueError(
                    f"{first!r} and {name!r} share one network, so drift must be the same for both"
                )
            rates[owner] = rate
    return rates


def _check_use(joint: ModelSpec, added: list[Unknown]) -> None:
    """Refuse unknowns that could never be learned, or whose place the engine would ignore."""
    noises = [component.noise.function for component in joint.components]
    noises += [component.symbols.function for component in joint.components]
    arguments = [term.arguments for term in joint.unknowns.functions]
    for function in (*noises, *arguments):
        misplaced = sorted(function.symbols & joint.unknowns.function_params)
        if isinstance(function, Formulas) and misplaced:
            raise ValueError(f"the unknown function {misplaced[0]!r} may appear only in f and h")
    for unknown in added:
        names = names_of(unknown)
        if not isinstance(unknown, BNNTerm) and not any(map(joint.function_uses, names)):
            raise ValueError(
                f"the unknown {checks.listed(names)} appears in no f or h, so no "
                "filter can learn it; for a parameter of the noise, use tune"
            )
        if not isinstance(unknown, BNNTerm) and all(map(joint.only_multiplies_noise, names)):
            checks.warn(
                f"the unknown {checks.listed(names)} only sets the size of a noise, which a Kalman "
                "filter cannot learn; use tune, or a particle filter"
            )
