"""Builds the maps of a model: physics, then the unknowns in it, then the flow over a step."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from statlin import gaussian, rules
from statlin.engine.plan import indices
from statlin.engine.system import Part, Scope
from statlin.kernels import maps
from statlin.kernels.basics import linalg
from statlin.kernels.basics.linalg import Covariance
from statlin.kernels.maps import differences, linear_ode, ode
from statlin.kernels.networks import composite, moments
from statlin.models.components import Continuous, Piece, Sensor
from statlin.models.functions import Formulas, Matrices, Names, Writing
from statlin.models.unknowns import Group, Term, Unknown, places
from statlin.support.checks import Array


class Hidden(NamedTuple):
    """A model's unknowns. Its variables are laid out as [states; learned; inputs; frozen]."""

    learned: Group  # its belief is the model's prior
    drift: Mapping[Unknown, Array]
    frozen: Group
    rules: Mapping[Term, rules.Rule]  # of the frozen networks
    is_uncertain: bool = True  # whether what is frozen adds to Omega


class Assembly:
    """One part of a model, ready to be built any number of times.

    `position` is 0 for the dynamics and counts the sensors from 1. With `in_inputs`, the inputs
    are variables too, so that the map has a slope in them.
    """

    def __init__(
        self,
        piece: Piece,
        writing: Writing,
        position: int,
        names: Names,
        hidden: Hidden,
        in_inputs: bool = False,
    ) -> None:
        outputs = (piece.outputs or ()) if isinstance(piece, Sensor) else names.states
        names = names._replace(outputs=tuple(outputs))
        self.piece, self.writing, self.position = piece, writing, position
        self.base, self.hidden, self.name = names, hidden, "h" if position else "f"
        learned, frozen, states = hidden.learned, hidden.frozen, len(names.states)
        inputs, size = names.inputs * in_inputs, len(learned.belief.mean)
        self.terms = [term for term in (*learned.terms, *frozen.terms) if self._has(term)]
        self.writings = [writing, *(term.arguments for term in self.terms if term.arguments)]
        self.is_flow = isinstance(piece, Continuous)
        # Constants that drift in continuous time are integrated, as states with no rate.
        drifts = self.is_flow and any(hidden.drift[name].any() for name in learned.constants)
        self.moving = states + len(learned.constants) * drifts
        constants = learned.constants * (drifts or any(map(self.uses, learned.constants)))
        held = tuple(filter(self.uses, frozen.constants))
        self.places = places(learned.unknowns, states) | places(frozen.unknowns, size + len(inputs))
        self.names = names._replace(extras=constants + inputs + held)
        self.plain = [*range(states + len(constants)), *range(size, size + len(inputs))]
        self.plain += [self.places[name].start for name in held]
        self.is_held = bool(held) or any(term in frozen.terms for term in self.terms)
        self.is_direct = not (self.terms or held) and self.plain[-1] == len(self.plain) - 1
        self.width = len(self.plain) if self.is_direct else size + len(inputs)
        self.is_linear = not self.terms and writing.is_affine(names.states + constants + inputs)

    def _has(self, term: Term) -> bool:
        return term.part == self.position if term.bnn else any(map(self.writing.uses, term.names))

    def uses(self, name: str) -> bool:
        return any(writing.uses(name) for writing in self.writings)

    def _is_constant(self) -> bool:
        writing, noise, names = self.writing, self.piece._noise, self.names
        if not self.is_linear or self.is_held or writing.varies_by_row or noise.varies_by_row:
            return False
        fixed = {"dt", *names.params} - set(self.hidden.learned.constants)
        is_fixed = noise.numbers is not None or (
            isinstance(noise.writing, Formulas) and noise.writing.symbols <= fixed
        )
        return is_fixed and writing.is_affine((*names.variables, *names.inputs, "t"))

    def part(self, label: str, size: int, angles: tuple[int, ...]) -> Part:
        noise, inputs = self.piece._noise, self.base.inputs
        writings = [*self.writings, noise.writing]
        return Part(
            label=label,
            size=size if self.position else self.moving,
            is_linear=self.is_linear,
            is_constant=self._is_constant(),
            needs=tuple(sorted({k for writing in writings for k in writing.needs(inputs)})),
            may_need=any("u" in writing.takes for writing in writings),
            noise_name=noise.name,
            noise_size=size,
            noise=noise.resolve(self.base._replace(extras=self.hidden.learned.constants), size),
            build=lambda scope, stated: self._build(scope, stated, size, angles),
        )

    def _build(
        self, scope: Scope, noise: Covariance, size: int, angles: tuple[int, ...]
    ) -> tuple[maps.Map, Covariance]:
        if self.is_direct:
            f = physics = self.writing.build(self.name, self.names, size, scope)
        else:
            f = self._composite(scope, size)
            physics = f.physics
        if self.is_flow:
            f = self._flow(scope, f, physics, noise)
            noise = f.Q
        else:
            physics.angles = indices(angles)
        if self.is_held:
            f = self._held(f)
        f.angles = indices(angles)
        return f, noise

    def _composite(self, scope: Scope, size: int) -> composite.Composite:
        frozen, names = self.hidden.frozen, self.names
        width = self.width + len(frozen.belief.mean) * self.is_held
        noisy = [term for term in self.terms if self._has_omega(term, scope)]
        f = composite.Composite(
            evaluate=composite.evaluate.address,
            expand=composite.expand.address,
            given=scope.given,
            plain=indices(self.plain),
            cov=scope.cov,
            **maps.buffers(width, size, sum(len(term.scale) for term in noisy)),
        )
        if self.terms and self.terms[0].bnn:  # the physics only hands on the network's outputs
            count = len(self.plain) + size
            passing = Matrices(np.eye(size, count, len(self.plain)), None)
            f.physics = passing.build(self.name, Names(("",) * count, (), (), {}), size, scope)
        else:
            added = tuple(name for term in self.terms for name in term.names)
            f.physics = self.writing.build(
                self.name, names._replace(extras=names.extras + added), size, scope
            )
        terms, output, column = [], len(self.plain), width
        for term in self.terms:
            outputs, first_column = len(term.scale), column if term in noisy else 0
            terms.append(self._term(term, f, scope, first_output=output, first_column=first_column))
            f.physics.std[output : output + outputs] = term.scale
            output, column = output + outputs, column + outputs * (term in noisy)
        f.terms = terms
        scope.has_networks |= bool(terms)
        scope.wants_cov |= bool(terms) and bool(len(scope.cov))
        return f

    def _settings(self, term: Term) -> tuple[float, float]:
        spread, omega_scale = rules.network_settings(self.hidden.rules[term])
        return spread, omega_scale * self.hidden.is_uncertain

    def _has_omega(self, term: Term, scope: Scope) -> bool:
        return bool(len(scope.cov)) or (
            term in self.hidden.frozen.terms and all(self._settings(term))
        )

    def _term(self, term: Term, f: maps.Map, scope: Scope, **fields: Any) -> composite.Term:
        where, is_held = self.places[term], term in self.hidden.frozen.terms
        spread, omega_scale = self._settings(term) if is_held else (0.0, 0.0)
        P, is_correlated = scope.cov[where, where], True
        if is_held:
            belief = self.hidden.frozen.about(term)
            if term.bnn and not term.bnn._is_joint:  # so that it predicts as it does on its own
                blocks = tuple(term.architecture.neuron_blocks(belief))
                belief = gaussian.assemble(gaussian.Parts(belief.mean, blocks=blocks))
                is_correlated = len(scope.cov) > 0
            P = np.ascontiguousarray(gaussian.finite_cov(belief))
        has_spread = spread or len(scope.cov)
        net = term.architecture.build(
            f.x[where], P if has_spread else None, is_correlated=is_correlated
        )
        net.spread, outputs = spread, len(term.scale)
        nominal = [0.0] * outputs if term.bnn else [self.base.params[name] for name in term.names]
        arguments = term.arguments or self.writing
        return composite.Term(
            arguments=arguments.build("arguments", self.names, term.architecture.inputs, scope),
            network=net,
            moments=net.forward,
            at_mean=moments.at_mean.address,
            first_weight=where.start,
            is_held=is_held,
            omega_scale=omega_scale,
            nominal=np.array(nominal, dtype=np.float64),
            scale=term.scale,
            omega=linalg.covariance(net.omega),
            **fields,
        )

    def _flow(
        self, scope: Scope, rate: maps.Map, physics: maps.Map, Qc: Covariance
    ) -> linear_ode.Flow:
        width, moving, extra = len(rate.x), self.moving, maps.noise_columns(rate)
        drift = np.zeros(moving)
        for k, name in enumerate(self.names.variables[len(rate.value) : moving], len(rate.value)):
            drift[k] = self.hidden.drift[name][0]
        fields = maps.buffers(width, moving, extra) | {
            "given": scope.given,
            "rate": rate,
            "Qc": Qc,
        }
        fields |= {"drift": drift, "Q": linalg.covariance(np.zeros((moving, moving)))}
        is_small = self.is_direct or not (self.hidden.learned.terms or self.hidden.frozen.terms)
        is_affine = not self.terms and self.writing.is_affine(self.names.variables)
        if is_small and is_affine and not self.uses("t"):
            squares = ("A", "density", "E", "Gamma", "integral", "term", "noise_term", "product")
            fields |= {name: np.zeros((width, width)) for name in squares}
            address = linear_ode.step_exactly.address
            return linear_ode.Exact(evaluate=address, expand=address, dt=np.nan, **fields)
        assert isinstance(self.piece, Continuous)
        scope.wants_std, columns = True, 1 + width + extra + moving
        fields |= {name: np.zeros((moving, columns)) for name in ("Z", "trial", "error")}
        if isinstance(physics, differences.Differenced):
            fields |= {"physics": physics, "gauge": physics.gauge, "noise": physics.noise}
        return ode.Integrated(
            evaluate=ode.evaluate.address,
            expand=ode.expand.address,
            integrate=ode.integrate.address,
            max_step=self.piece.max_step or 0.0,
            tableau=ode.TABLEAU,
            slopes=np.zeros((ode.STAGES * moving, columns)),
            **fields | {"std": rate.std},
        )

    def _held(self, inner: maps.Map) -> composite.Held:
        belief, outputs, is_uncertain = (
            self.hidden.frozen.belief,
            len(inner.value),
            self.hidden.is_uncertain,
        )
        inner.x[self.width :], inner.std[self.width :] = belief.mean, belief.std
        return composite.Held(
            evaluate=composite.evaluate_held.address,
            expand=composite.expand_held.address,
            given=inner.given,
            inner=inner,
            P=np.ascontiguousarray(gaussian.finite_cov(belief))
            if is_uncertain
            else np.zeros((0, 0)),
            JP=np.zeros(len(belief.mean)),
            omega=linalg.covariance(np.zeros((outputs, outputs))),
            **maps.buffers(self.width, outputs, maps.noise_columns(inner) + outputs * is_uncertain),
        )
