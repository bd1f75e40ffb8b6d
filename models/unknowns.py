"""What a model may leave unknown: constants, and functions that a network stands in for."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from statlin import gaussian
from statlin.gaussian import Gaussian, Parts
from statlin.models.functions import Formulas
from statlin.models.networks.architecture import (
    Activation,
    Architecture,
    Shape,
    as_activation,
    predict,
)
from statlin.models.networks.bnn import BNN
from statlin.rules import Rule
from statlin.support import checks, labels
from statlin.support.checks import Array, Immutable


class UnknownFunction(Immutable):
    """scale·(V φ(W z) + L z), added to a parameter's value. z is arguments/input_scale, then a 1.

    arguments: names or SymPy expressions of states and inputs.
    input_scale: the typical size of each argument, or one number for all.
    scale: the typical size of each output, or one number for all. Too small does little harm;
        ten times too large makes the filter overconfident.
    hidden: the number of units in φ.
    seed: for the draw of W's prior mean. V and L start at zero, and so at the nominal model.
    """

    arguments: tuple[Any, ...]
    input_scale: Array
    scale: Array
    hidden: int
    _activation: Activation
    _W: Array

    def __init__(
        self,
        arguments: Any,
        *,
        input_scale: ArrayLike = 1,
        scale: ArrayLike = 1,
        hidden: int = 16,
        activation: Any = "erf",
        seed: Any = None,
    ) -> None:
        arguments = tuple(checks.as_items(arguments))
        if not arguments:
            raise ValueError("arguments must not be empty; for an unknown constant give a Gaussian")
        hidden, d = checks.as_count("hidden", hidden), len(arguments) + 1
        checks.check_size(f"a function of {hidden} units", 4 * hidden * d, "lower hidden")
        W = np.random.default_rng(seed).standard_normal((hidden, d))
        W[:, :-1] /= np.sqrt(d)
        self._set(
            arguments=arguments,
            input_scale=_as_scales("input_scale", input_scale, len(arguments)),
            scale=_as_scales("scale", scale, np.size(scale)).reshape(np.shape(scale)),
            hidden=hidden,
            _activation=as_activation("activation", activation),
            _W=W,
        )

    def _as_term(self, names: tuple[str, ...]) -> tuple["Term", Gaussian]:
        """The term for these parameters, and the prior of its weights [W; L; V]."""
        from statlin.kernels.maps.formulas import real_symbol

        (U, d), k = self._W.shape, len(names)
        symbols = [real_symbol(a) if isinstance(a, str) else a for a in self.arguments]
        scaled = zip(Formulas("arguments", symbols).expressions, self.input_scale, strict=True)
        arguments = Formulas("arguments", [item / float(scale) for item, scale in scaled])
        layers = Shape(U + k, d, self._activation, passed=k), Shape(k, U, None, bypass=True)
        scale = _as_scales("scale", self.scale, k)
        term = Term(names, Architecture(d - 1, layers), arguments, self.input_scale, scale)
        variances = np.repeat([1 / d, 1, 1 / U], [U * d, k * d, k * U])
        return term, Gaussian(np.append(self._W, np.zeros(k * (d + U))), variances)


def _as_scales(name: str, value: ArrayLike, size: int) -> Array:
    scales = checks.as_vector(name, value, size if np.ndim(value) else 1)
    checks.refuse_where(name, scales <= 0, scales, "must be positive")
    return np.broadcast_to(scales, size).copy()


@dataclass(frozen=True, eq=False)
class Term:
    """A network inside a model: an unknown function, or a BNN that is a whole f or h."""

    names: tuple[str, ...]  # the parameters that it adds to, or the name of its BNN's part
    architecture: Architecture
    arguments: Formulas | None  # scaled; a BNN takes [x, u]
    input_scale: Array
    scale: Array
    bnn: BNN | None = None
    part: int | None = None  # whose BNN: 0 for the dynamics, then the sensors

    @property
    def network(self) -> Architecture:
        return self.architecture

    @classmethod
    def of(cls, bnn: BNN, name: str, part: int) -> "Term":
        shape = bnn._architecture
        return cls((name,), shape, None, np.ones(shape.inputs), np.ones(shape.outputs), bnn, part)


NetworkTerm = Term
Unknown = str | Term  # a string names a constant


def names_of(unknown: Unknown) -> tuple[str, ...]:
    return (unknown,) if isinstance(unknown, str) else unknown.names


def places(unknowns: Iterable[Unknown], start: int) -> dict[Unknown, slice]:
    """Where each unknown lies in a vector in which they follow `start` other entries."""
    found = {}
    for unknown in unknowns:
        size = 1 if isinstance(unknown, str) else unknown.architecture.weights
        found[unknown] = slice(start, start := start + size)
    return found


class Group(NamedTuple):
    """A belief about [`start` other entries; these unknowns]."""

    unknowns: tuple[Unknown, ...] = ()
    belief: Gaussian = gaussian.assemble(Parts(np.zeros(0), np.zeros(0)))
    start: int = 0

    @property
    def constants(self) -> tuple[str, ...]:
        return tuple(unknown for unknown in self.unknowns if isinstance(unknown, str))

    @property
    def terms(self) -> tuple[Term, ...]:
        return tuple(unknown for unknown in self.unknowns if isinstance(unknown, Term))

    def about(self, unknown: Unknown) -> Gaussian:
        return gaussian.marginal(self.belief, places(self.unknowns, self.start)[unknown])

    def only(self, keep: Callable[[Unknown], bool], *, with_start: bool = True) -> "Group":
        """The group of some of the unknowns, constants first."""
        chosen = sorted(filter(keep, self.unknowns), key=lambda u: isinstance(u, Term))
        where, start = places(self.unknowns, self.start), self.start * with_start
        entries = [
            *range(start),
            *(k for u in chosen for k in range(where[u].start, where[u].stop)),
        ]
        return Group(tuple(chosen), gaussian.marginal(self.belief, entries), start)

    def plus(self, *others: "Group") -> "Group":
        """This group with independent ones added."""
        if not others:
            return self
        unknowns = tuple(u for group in (self, *others) for u in group.unknowns)
        belief = gaussian.stacked([group.belief for group in (self, *others)])
        # Weights mean what they do under the rule that fitted them.
        fitted = [g.belief._parts.rule for g in (self, *others) if g.terms and g.belief._parts.rule]
        if fitted and all(rule == fitted[0] for rule in fitted):
            belief = gaussian.assemble(belief._parts._replace(rule=fitted[0]))
        return Group(unknowns, belief, self.start).only(lambda _: True)


def _argument_names(term: Term) -> list[str]:
    """The arguments as the user wrote them. The term holds them divided by their scales."""
    import sympy

    assert term.arguments is not None
    scaled = zip(term.arguments.expressions, term.input_scale, strict=True)
    return [str(sympy.nsimplify(item * float(scale), rational=True)) for item, scale in scaled]


class FunctionBelief(Immutable):
    """What has been learned about an unknown function."""

    _term: Term
    _weights: Gaussian
    _rule: Rule
    _nominal: Array
    _outputs: list[int]

    def __init__(
        self, term: Term, weights: Gaussian, rule: Rule, nominal: Array, outputs: list[int]
    ) -> None:
        self._set(_term=term, _weights=weights, _rule=rule, _nominal=nominal, _outputs=outputs)

    def _as_term(self, names: tuple[str, ...]) -> tuple[Term, Gaussian]:
        """The same network for these parameters, with what it has learned as its prior."""
        old = self._term.names
        if self._outputs != list(range(len(old))) or len(names) != len(old):
            raise ValueError(
                f"the function learned for {checks.listed(old)} can only be carried on whole, "
                "with one parameter for each of its outputs, in that order"
            )
        return replace(self._term, names=names), self._weights

    def predict(self, X: ArrayLike) -> Gaussian:
        """N beliefs about the parameter, nominal value included.

        X has a column per argument. A table with column names must have the arguments' names.
        """
        term, chosen = self._term, self._outputs
        if term.arguments and not labels.is_plain(X):
            is_row = labels.as_frame("X", X) is None
            X = labels.in_order("X", X, _argument_names(term), is_row=is_row)
        net = term.architecture.at(self._weights, self._rule, is_correlated=True)
        raw = predict(net, term.architecture.as_inputs(X) / term.input_scale)
        mean, cov = (
            self._nominal + term.scale * raw.mean,
            np.outer(term.scale, term.scale) * raw.cov,
        )
        return gaussian.assemble(Parts(mean[:, chosen], cov=cov[:, chosen][:, :, chosen]))
