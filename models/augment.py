"""Dual estimation: append a model's unknowns to its state, and read them back out."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np

from statlin import gaussian, rules
from statlin.gaussian import Gaussian
from statlin.models.functions import ByName, Formulas
from statlin.models.state_space import StateSpace
from statlin.models.unknowns import FunctionBelief, Group, Term, Unknown, UnknownFunction, names_of
from statlin.support import checks
from statlin.support.checks import Array

REOPENED = 0.1  # the share of its prior variance that an unknown regains when the plant changes


class JointModel(StateSpace):
    """What `augment` returns. Its state is [states; constants; weights]."""

    def _reopening(self) -> Array:
        reopening = REOPENED * self.prior.std**2
        reopening[: len(self._names.states)] = 0.0
        return reopening

    def _group(self, at: Gaussian) -> tuple[Group, rules.Rule]:
        at = gaussian.as_belief("at (a result's .final)", at, len(self.prior.mean))
        return self._hidden.learned._replace(belief=at), rules.learned_with(at, rules.Moments())

    def posterior(self, at: Gaussian) -> Mapping[Any, Any]:
        """What the joint belief `at` says of each unknown, by name.

        A constant gives a Gaussian, and a function something with `predict(X)`. Unknowns given
        as a tuple are also found, together, under that tuple. A BNN comes back with its new
        weights under "dynamics" or its sensor's name.
        """
        (group, rule), found = self._group(at), Posterior()
        for unknown in group.unknowns:
            belief = group.about(unknown)
            if isinstance(unknown, str):
                found[unknown] = belief
            elif unknown.bnn:
                found[unknown.names[0]] = unknown.bnn.with_weights(belief)
            else:
                nominal = np.array([self.params[name] for name in unknown.names])
                for k, name in enumerate(unknown.names):
                    found[name] = FunctionBelief(unknown, belief, rule, nominal, [k])
        found.group = group
        return found

    def freeze(self, at: Gaussian, *, uncertainty: bool = True) -> StateSpace:
        """The plain model, with the unknowns fixed at the joint belief `at`.

        What is still uncertain about them enters each step as Omega, unless `uncertainty` is
        false. The prior stays this model's own prior for the states.
        """
        (group, rule), old = self._group(at), self._hidden
        group = group.only(lambda _: True, with_start=False)
        if not np.isfinite(group.belief.std).all():
            raise ValueError("cannot freeze unknowns that the data have not resolved")
        pieces, unknowns = self._pieces, list(group.unknowns)
        for k, term in enumerate(unknowns):
            if isinstance(term, Term) and term.bnn and term.part is not None:
                bnn = term.bnn.with_weights(group.about(term))
                unknowns[k] = dataclasses.replace(term, bnn=bnn)
                pieces[term.part] = pieces[term.part]._with_network(bnn)
        values = {name: group.about(name).mean[0] for name in group.constants}
        group = group._replace(unknowns=tuple(unknowns))
        states_only = old._replace(learned=old.learned.only(lambda _: False))
        plain = self._with(StateSpace, states_only)._with_pieces(pieces, values)
        hidden = plain._hidden._replace(
            frozen=old.frozen.plus(group.only(lambda u: uncertainty or isinstance(u, Term))),
            rules={**old.rules, **dict.fromkeys(group.terms, rule)},
            is_uncertain=bool(uncertainty),
        )
        return plain._with(StateSpace, hidden)


class Posterior(ByName):
    """Beliefs by name. A tuple of constants, or of one function's outputs, gives their joint."""

    group: Group

    def __missing__(self, key: Any) -> Any:
        if not isinstance(key, tuple):
            return super().__missing__(key)
        names, parts = checks.as_names("the key", key), [self[name] for name in key]
        if set(names) <= set(self.group.constants):
            entries = [self.group.start + self.group.constants.index(name) for name in names]
            return gaussian.marginal(self.group.belief, entries)
        first = parts[0]
        if not all(isinstance(p, FunctionBelief) and p._term is first._term for p in parts):
            raise KeyError(f"{names} are neither all constants nor all outputs of one function")
        outputs = [part._outputs[0] for part in parts]
        return FunctionBelief(first._term, first._weights, first._rule, first._nominal, outputs)


def augment(
    model: StateSpace, unknowns: Mapping[Any, Any] | None = None, *, drift: Any = 0
) -> JointModel:
    """Make a model's unknowns part of its state, so that any filter learns them while it tracks.

    unknowns: maps a parameter, or a tuple of them, to a `Gaussian` (unknown constants) or to an
        `UnknownFunction`. A function from an earlier `posterior` carries on from what it has
        learned. The weights of a BNN used as f or h are always added.
    drift: a variance per unit time, or a dict of them by unknown. It is absolute for constants,
        and relative to the prior variance for weights.
    """
    checks.check_type("model", model, StateSpace)
    checks.check_type("unknowns", {} if unknowns is None else unknowns, Mapping)
    old = model._hidden
    networks = old.frozen.only(lambda u: isinstance(u, Term) and u.bnn is not None)
    groups = [_as_group(model, key, value) for key, value in (unknowns or {}).items()]
    groups += [networks] * bool(networks.unknowns)
    if not groups:
        raise ValueError("there is nothing to learn: give unknowns, or a model with a BNN in it")
    learned, added = old.learned.plus(*groups), [u for group in groups for u in group.unknowns]
    frozen = old.frozen.only(lambda u: u not in added)
    every = [*learned.unknowns, *frozen.unknowns]
    params = [name for u in every if not getattr(u, "bnn", None) for name in names_of(u)]
    checks.refuse_repeats("the model's unknowns", params)
    drifts = {**old.drift, **_drifts(drift, learned, added)}
    if carried := _nominal_values(unknowns or {}):
        model = model.replace(params=carried)
    joint = model._with(JointModel, old._replace(learned=learned, frozen=frozen, drift=drifts))
    _check_use(joint, added)
    return joint


def _nominal_values(unknowns: Mapping[Any, Any]) -> dict[str, float]:
    """A learned function includes the nominal value that it was learned on top of."""
    return {
        name: float(nominal)
        for key, value in unknowns.items()
        if isinstance(value, FunctionBelief)
        for name, nominal in zip(checks.as_names("unknowns", key), value._nominal, strict=True)
    }


def _as_group(model: StateSpace, key: Any, value: Any) -> Group:
    names = checks.as_names("the keys of unknowns", key)
    for name in names:
        if name not in model.params:
            raise ValueError(
                f"the unknown {name!r} must be one of the params {checks.listed(model.params)}"
            )
        checks.as_number(f"the parameter {name!r}", model.params[name])
    label = f"the unknown {checks.listed(names)}"
    checks.check_type(label, value, Gaussian, UnknownFunction, FunctionBelief)
    if isinstance(value, Gaussian):
        return Group(names, gaussian.as_belief(label, value, len(names)))
    term, prior = value._as_term(names)
    return Group((term,), prior)


def _drifts(drift: Any, learned: Group, added: list[Unknown]) -> dict[Unknown, Array]:
    rates = dict.fromkeys(added, 0.0 if isinstance(drift, Mapping) else drift)
    named: dict[Unknown, str] = {}
    for key, rate in drift.items() if isinstance(drift, Mapping) else ():
        for name in checks.as_names("the keys of drift", key):
            owners = [unknown for unknown in added if name in names_of(unknown)]
            if not owners:
                known = checks.listed(name for unknown in added for name in names_of(unknown))
                raise ValueError(f"drift names {name!r}, which is not among the unknowns {known}")
            if (other := named.setdefault(owners[0], name)) != name and rates[owners[0]] != rate:
                raise ValueError(
                    f"{other!r} and {name!r} share one network, so drift must be the same for both"
                )
            rates[owners[0]] = rate
    return {
        u: checks.as_number("drift", rate, least=0)
        * (np.ones(1) if isinstance(u, str) else learned.about(u).std ** 2)
        for u, rate in rates.items()
    }


def _check_use(joint: JointModel, added: list[Unknown]) -> None:
    """Refuse unknowns that could never be learned, or whose place the engine would ignore."""
    hidden = joint._hidden
    terms = [term for term in (*hidden.learned.terms, *hidden.frozen.terms) if not term.bnn]
    functions = {name for term in terms for name in term.names}
    outside = [piece._noise.writing for piece in joint._pieces] + [term.arguments for term in terms]
    for writing in outside:
        if isinstance(writing, Formulas) and (misplaced := sorted(writing.symbols & functions)):
            raise ValueError(f"the unknown function {misplaced[0]!r} may appear only in f and h")
    assemblies = [joint._assembly(k) for k in range(len(joint._pieces))]
    for unknown in added:
        is_used = any(a.uses(name) for a in assemblies for name in names_of(unknown))
        if not is_used and not getattr(unknown, "bnn", None):
            raise ValueError(
                f"the unknown {checks.listed(names_of(unknown))} appears in no f or h, so no "
                "filter can learn it; for a parameter of the noise, use tune"
            )
