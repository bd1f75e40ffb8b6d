"""What lies behind a `BNN`."""

import hashlib
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from statlin import gaussian, rules
from statlin.backend import Indices
from statlin.gaussian import Contents, Gaussian, UncertainPart
from statlin.models.networks import columns, structs
from statlin.models.networks.architecture import Architecture
from statlin.models.networks.blueprint import Blueprint
from statlin.models.networks.columns import ColumnNames
from statlin.models.networks.runner import (
    NetworkRunner,
    at_belief,
    check_finite_output,
    check_prediction_size,
)
from statlin.rules import Linearization, Rule, Taylor
from statlin.support import checks, labels
from statlin.support.caching import cached_property
from statlin.support.checks import Array
from statlin.support.facade import inside
from statlin.support.hints import RowLike, TableLike

SLOPES_AT_ONCE = 2**20  # numbers, of which the rows of one piece may have this many in all


@dataclass(frozen=True, eq=False)
class NetworkBelief:
    """A network, a belief about its weights, and the rule under which that belief holds."""

    blueprint: Blueprint
    weights: Gaussian
    rule: Rule
    has_default_prior: bool = False
    is_joint: bool = False  # whether a joint filter learned the weights, with their correlations
    input_names: ColumnNames = ()  # of the labelled data that it learned from
    first_variances: Array | None = None  # of a network trained at a point, before any data

    @classmethod
    def certain(cls, blueprint: Blueprint, weights: Array) -> Self:
        """A network that was trained elsewhere, and so at a point."""
        zeros = np.zeros(len(weights))
        return cls(blueprint, Gaussian(weights, 0.0), Taylor(), first_variances=zeros)

    @property
    def architecture(self) -> Architecture:
        return self.blueprint.architecture

    @cached_property
    def uncertain(self) -> Indices:
        """The weights that have a variance."""
        return np.flatnonzero(self.weights.std)

    @property
    def is_at_mean(self) -> bool:
        """Whether it was trained at a point, so that no rule may average it over its weights."""
        return self.first_variances is not None and isinstance(self.rule, Taylor)

    @cached_property
    def digest(self) -> str:
        """The same for equal networks, in any process."""
        held = inside(self.weights)
        settings = self.blueprint.saved_fields(), self.rule, self.is_joint, self.input_names
        summary = hashlib.sha256(repr(settings).encode(errors="replace"))
        blocks = [array for block in held.blocks or () for array in block]
        spreads = [held.variances, held.cov, held.sources, *(held.part or ()), *blocks]
        for array in (held.mean, *spreads, self.first_variances):
            summary.update(b"none" if array is None else np.ascontiguousarray(array).data)
        return summary.hexdigest()[:32]

    def with_weights(self, weights: Gaussian, rule: Rule, *, is_joint: bool = False) -> Self:
        is_joint = is_joint and self.architecture.is_plain  # sliding layers have no such kernel
        # A network that was trained at a point stays one, whatever covariance it is given.
        stays_at_mean = self.is_at_mean and isinstance(rule, Taylor)
        return replace(
            self,
            weights=weights,
            rule=rule,
            is_joint=is_joint,
            has_default_prior=False,
            first_variances=weights.std**2 if stays_at_mean else None,
        )

    def adapted(self, weights: Gaussian) -> Self:
        """With what a filter has made of its weights, at their mean."""
        new = self.with_weights(weights, Taylor())
        return replace(new, first_variances=self.variances_to_reopen)

    @property
    def variances_to_reopen(self) -> Array:
        """Those of which a change in the plant brings back a share."""
        return self.weights.std**2 if self.first_variances is None else self.first_variances

    def named(self, input_names: ColumnNames) -> Self:
        return replace(self, input_names=input_names)

    def as_input(self, x: RowLike, known: ColumnNames) -> tuple[Array, ColumnNames]:
        """One sample's inputs, and their names. An image's axes are not read by name."""
        shape = self.blueprint.architecture
        if len(shape.input_shape) > 1 and np.shape(x) == shape.input_shape:  # type: ignore[arg-type]
            return checks.as_array("x", x).ravel(), known
        values, known = columns.named("x", x, known, is_row=True)
        return checks.as_vector("x", values, shape.inputs), known

    def as_inputs(self, X: TableLike, known: ColumnNames) -> tuple[Array, ColumnNames]:
        is_row = not labels.is_plain(X) and labels.as_frame("X", X) is None
        values, known = columns.named("X", X, known, is_row=is_row)
        return self.architecture.as_inputs(values), known

    def predict(self, X: Array) -> Gaussian:
        shape = self.architecture
        at = self.weights
        if rules.has_closed_form(self.rule):
            if (part := inside(at).part) is not None and not self._counts_correlations:
                return self._predict_from(part, X)
            return at_belief(shape, at, self.rule, is_correlated=self.is_joint).predict(X)
        check_prediction_size(len(X), shape.outputs)
        means = np.empty((len(X), shape.outputs))
        covs = np.empty((len(X), shape.outputs, shape.outputs))
        for k, x in enumerate(X):
            H, b, Omega = self.linearize(x, at, self.rule)
            means[k] = H @ at.mean + b
            covs[k] = H @ at.cov @ H.T + Omega
        return gaussian.assemble(Contents(means, cov=covs))

    @property
    def _counts_correlations(self) -> bool:
        """Whether its moments are those of a joint filter, which need the whole covariance."""
        spread, _ = rules.network_settings(self.rule)
        return self.is_joint and spread > 0

    def _predict_from(self, part: UncertainPart, X: Array) -> Gaussian:
        """With no covariance but that of the uncertain weights."""
        shape = self.architecture
        check_prediction_size(len(X), shape.outputs)
        runner = at_belief(shape, self.weights, self.rule, is_correlated=False, wants_H=True)
        means = np.empty((len(X), shape.outputs))
        covs = np.empty((len(X), shape.outputs, shape.outputs))
        for rows in pieces_for_slopes(shape, len(X)):
            means[rows], Omega, H = runner.linearize(X[rows])
            H = H[:, :, part.entries]
            HP = (H.reshape(-1, len(part.cov)) @ part.cov).reshape(H.shape)
            covs[rows] = HP @ np.swapaxes(H, 1, 2) + Omega
        check_finite_output(means, covs.sum(axis=2))
        return gaussian.assemble(Contents(means, cov=(covs + np.swapaxes(covs, 1, 2)) / 2))

    def linearize(self, x: Array, at: Gaussian, rule: Rule) -> Linearization:
        shape = self.architecture
        if not rules.has_closed_form(rule):
            return rules.checked(rule.linearize(_AtOneInput(shape, x), at), at, shape.outputs)
        runner = at_belief(shape, at, rule, is_correlated=self.is_joint, wants_H=True)
        value, Omega, H = _run(runner, x)
        return Linearization(H, value - H @ at.mean, Omega)

    def saved_fields(self) -> dict[str, object]:
        fields = self.blueprint.saved_fields() | {
            "weights": self.weights,
            "rule": self.rule,
            "joint": self.is_joint,
            "default_prior": self.has_default_prior,
            "input_names": self.input_names,
        }
        if self.first_variances is not None:
            fields["first_variances"] = self.first_variances
        return fields

    @classmethod
    def from_saved(
        cls,
        blueprint: Blueprint,
        *,
        weights: Gaussian,
        rule: Rule,
        joint: bool,
        default_prior: bool,
        input_names: ColumnNames,
        first_variances: Array | None = None,
    ) -> Self:
        is_joint = joint and blueprint.architecture.is_plain
        return cls(blueprint, weights, rule, default_prior, is_joint, input_names, first_variances)


def pieces_for_slopes(architecture: Architecture, rows: int) -> list[slice]:
    """The rows, cut up so that the slopes in all the weights take little memory."""
    step = max(SLOPES_AT_ONCE // (architecture.outputs * architecture.weights), 1)
    return [slice(first, first + step) for first in range(0, rows, step)]


class _AtOneInput:
    """The network at one input, as a function of its weights."""

    def __init__(self, architecture: Architecture, x: Array) -> None:
        self._w = np.zeros(architecture.weights)
        self._runner = NetworkRunner(structs.build(architecture, self._w, None), None)
        self._x = x

    def _at(self, w: ArrayLike) -> tuple[Array, Array, Array]:
        self._w[:] = checks.as_vector("w", w, len(self._w))
        return _run(self._runner, self._x)

    def __call__(self, w: ArrayLike) -> Array:
        return self._at(w)[0]

    def jacobian(self, w: ArrayLike) -> Array:
        return self._at(w)[2]


def _run(runner: NetworkRunner, x: Array) -> tuple[Array, Array, Array]:
    value, Omega, H = (part[0] for part in runner.linearize(x[None]))
    if not np.isfinite(value.sum() + H.sum() + Omega.sum()):
        raise ValueError(f"the network's output or slope is not finite at x = {x}")
    return value, Omega, H
