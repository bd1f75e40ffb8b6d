"""The statements that run one network inside a part, as `kernels.networks.composite` does."""

from dataclasses import dataclass
from typing import get_args

import numpy as np

from statlin import gaussian, rules
from statlin.export import expressions, functions
from statlin.export.source import INDENT, Source, block, record
from statlin.gaussian import Gaussian
from statlin.kernels.networks import activations, fixed_units
from statlin.models.building.description import PartDescription, TermDescription
from statlin.models.fixed_layer import FixedLayer
from statlin.models.functions import Formulas
from statlin.models.names import ModelNames
from statlin.models.networks import curves
from statlin.models.networks.architecture import Activation, Architecture, LayerShape
from statlin.models.networks.covariances import PerNeuron
from statlin.models.networks.partly_certain import PartlyCertainNetwork
from statlin.models.networks.runner import LayeredNetwork
from statlin.models.terms import BNNTerm, OneHiddenLayer
from statlin.rules import Rule
from statlin.support.checks import Array
from statlin.support.facade import inside

Layered = LayeredNetwork | OneHiddenLayer | PartlyCertainNetwork
KINDS = (FixedLayer, *get_args(Layered))
NAMED = ("relu", "tanh", "sigmoid", "erf", "gelu")
COUPLED = ("softmax", "log_softmax")


def add_constants(source: Source) -> None:
    for name in ("hermite", "fine", "legendre", "piece", "sech"):
        for kind in ("nodes", "weights"):
            source.reals(f"{name}_{kind}", getattr(activations, f"{name}_{kind}".upper()))
    source.define("FAR_OUT", float(activations.FAR), "deviations, beyond which nothing counts")
    source.define("SATURATED", fixed_units.SATURATED, "beyond this, erf is flat")
    source.define("TREND_DOUBT", fixed_units.TREND_DOUBT, "a trend's deviation over its value")
    source.define("FADE", fixed_units.FADE, "the distance over which trust falls to zero")


def has_uncertain_frozen(part: PartDescription) -> bool:
    held = part.held
    return held is not None and held.is_uncertain and bool(held.belief.std.any())


@dataclass(frozen=True, eq=False)
class TermWriter:
    """Its statements belong in a function that has c, x, v, `dv`, `slope` and `places`."""

    source: Source
    name: str
    term: TermDescription
    part: PartDescription
    rule: Rule  # the filter's

    @property
    def input_spread(self) -> float:
        """The factor on the belief's covariance, for the moments of the arguments."""
        network = self.term.term.network
        if isinstance(network, PartlyCertainNetwork) and not network.averages_inputs:
            return 0.0
        return rules.network_settings(self.rule)[0]

    @property
    def cov_size(self) -> int:
        """How many leading entries of the belief it needs the covariance of."""
        if self._has_cross_cov:
            return self.part.width
        plain = sum(place < self.part.width for place in self.part.variables.places)
        return plain if self.input_spread else 0

    @property
    def _has_cross_cov(self) -> bool:
        """Whether its moments count how its weights vary with its arguments."""
        term = self.term
        return bool(self.input_spread) and not (term.is_frozen or term.term.network.keeps_omega)

    @property
    def _weight_spread(self) -> float:
        """The factor on its weights' covariance."""
        network = self.term.term.network
        has_moments = not network.keeps_omega
        if isinstance(network, PartlyCertainNetwork):
            has_moments = self.term.is_frozen and network.has_own_moments
        return rules.network_settings(self.term.frozen_rule or self.rule)[0] if has_moments else 0.0

    @property
    def _omega_scale(self) -> float:
        network = self.term.term.network
        held = self.part.held
        if self.term.is_frozen and network.weights and held and not held.is_uncertain:
            return 0.0
        if network.keeps_omega:
            return 1.0
        return rules.network_settings(self.term.frozen_rule or self.rule)[1]

    @property
    def omega_columns(self) -> int:
        network = self.term.term.network
        has_omega = network.keeps_omega or self._weight_spread or self.input_spread
        return network.outputs if has_omega and self._omega_scale else 0

    @property
    def _among_frozen(self) -> slice:
        where = self.term.weights
        return slice(where.start - self.part.width, where.stop - self.part.width)

    def forward(self, first_output: int) -> list[str]:
        """Run it, and write its outputs to v."""
        source = self.source
        name = self.name
        term = self.term
        network = term.term.network
        names = self.part.argument_names(term)
        lines = self._declarations(len(names.variables))
        no_stds = ["0.0"] * len(names.variables)
        reader = functions.write(
            source, f"{name}_arguments", term.arguments, names, self.part, no_stds
        )
        lines.append(f"{reader}(c, v, {name}_z, {name}_A);")
        if self.input_spread:
            spread = source.number(self.input_spread)
            plain = len(self.part.variables.places)
            first = term.weights.start
            lines.append(f"spread_arguments(&{name}, c, {spread}, places, {plain}, {first});")
        if isinstance(network, FixedLayer):
            lines += self._fixed_layer(network)
        else:
            assert isinstance(network, Layered)
            lines += self._layers(network.architecture)
        for i, (nominal, scale) in enumerate(zip(term.nominal, term.term.scale, strict=True)):
            value = f"{source.number(scale)} * {name}_value[{i}]"
            value += f" + {source.number(nominal)}" if nominal else ""
            lines.append(f"v[{first_output + i}] = {value};")
        return lines

    def backward(self, first_output: int, variables: int, columns: int, omega: int) -> list[str]:
        """Add its share to a slope with this many columns, where its Omega starts at `omega`."""
        name = self.name
        wiring = record(
            "wiring",
            f"{name}_wiring",
            rows=self.part.size,
            columns=columns,
            variables=variables,
            plain=len(self.part.variables.places),
            places="places",
            first_output=first_output,
            weight_column=self.term.weights.start,
            omega_column=omega if self.omega_columns else -1,
            omega_scale=self.source.number(self._omega_scale),
        )
        scale = self.source.reals(f"{name}_scale", self.term.term.scale)
        return [*wiring, f"chain(slope, dv, &{name}_wiring, &{name}, {scale});"]

    def _declarations(self, reads: int) -> list[str]:
        """Its `term`, with the arrays that it points to."""
        name = self.name
        term = self.term
        network = term.term.network
        inputs = network.inputs
        outputs = network.outputs
        self.source.make_room(network_outputs=outputs, factorised=outputs)
        unknowns = network.weights if not term.is_frozen or has_uncertain_frozen(self.part) else 0
        sizes = {
            "z": inputs,
            "A": inputs * reads,
            "z_cov": inputs * inputs if self.input_spread else 0,
            "cross_cov": inputs * network.weights if self._has_cross_cov else 0,
            "value": outputs,
            "H": outputs * unknowns,
            "J": outputs * inputs,
            "omega": outputs * outputs,
        }
        lines = [f"real {name}_{array}[{size}] = {{0}};" for array, size in sizes.items() if size]
        arrays = {array: f"{name}_{array}" if size else "NULL" for array, size in sizes.items()}

        count = network.weights
        entries = "NULL"
        w = (
            f"frozen + {self._among_frozen.start}"
            if term.is_frozen
            else f"x + {term.weights.start}"
        )
        if isinstance(network, PartlyCertainNetwork) and count < len(network.mean):
            count = len(network.mean)
            stem = self.source.name_for("network", term.term)  # one for all its calls
            entries = self.source.whole_numbers(f"{stem}_entries", network.entries)
            whole = self.source.reals(f"{stem}_weights", self._with_frozen(network))
            if not term.is_frozen:
                gathering = f"{name}_w, {whole}, {count}, {entries}, {w}, {unknowns}"
                lines += [f"real {name}_w[{count}];", f"gather_weights({gathering});"]
            w = whole if term.is_frozen else f"{name}_w"
        return lines + record(
            "term",
            name,
            inputs=inputs,
            outputs=outputs,
            weights=count,
            w=w,
            unknowns=unknowns,
            entries=entries,
            reads=reads,
            **arrays,
        )

    def _with_frozen(self, network: PartlyCertainNetwork) -> Array:
        """All its weights."""
        weights = np.array(network.mean)
        if self.term.is_frozen and network.weights:
            assert self.part.held is not None
            weights[network.entries] = self.part.held.belief.mean[self._among_frozen]
        return weights

    def _fixed_layer(self, layer: FixedLayer) -> list[str]:
        source = self.source
        region = layer.region
        landmarks = np.zeros((0, layer.inputs)) if region is None else region.landmarks
        arrays = {
            "centre": layer.centre,
            "reach": layer.reach,
            "A": layer.A,
            "c": layer.c,
            "trend": layer.plane,
            "unseen": layer.unseen,
            "landmarks": landmarks,
        }
        name = f"{self.name}_layer"
        fields = record(
            "fixed_layer",
            name,
            units=len(layer.c),
            landmark_count=len(landmarks),
            radius=source.number(0 if region is None else region.radius),
            **{label: source.reals(f"{name}_{label}", array) for label, array in arrays.items()},
        )
        source.make_room(arguments=layer.inputs)
        return [*fields, f"run_fixed_layer(&{self.name}, &{name});"]

    def _layers(self, architecture: Architecture) -> list[str]:
        source = self.source
        name = self.name
        shapes = architecture.layers
        widest = max(architecture.inputs, *(shape.units for shape in shapes))
        source.make_room(layers=len(shapes), units=widest)
        rows = [f"{INDENT}{_layer(source, shape)}," for shape in shapes]
        lines = [f"const layer {name}_layers[] = {{", *rows, "};"]
        call = f"&{name}, {name}_layers, {len(shapes)}"

        spread = self._weight_spread
        frozen = self._frozen_belief() if self.term.is_frozen and spread else None
        if not self.input_spread and (frozen is None or self._has_independent_neurons):
            blocks = "NULL" if frozen is None else self._blocks(frozen, spread)
            return [*lines, f"run_layers({call}, {blocks});"]
        P, n, first = "NULL", 0, 0
        if not self.term.is_frozen:
            P, n, first = "c->cov", self.part.width, self.term.weights.start
        elif frozen is not None:
            P, n = source.packed(f"{name}_P", gaussian.finite_cov(frozen)), len(frozen.mean)
        source.make_room(
            spread_units=widest,
            spread_weights=architecture.weights if n else 0,
            traces=sum(shape.units**2 for shape in shapes),
        )
        lines += record(
            "weight_spread", f"{name}_spread", P=P, n=n, first=first, spread=source.number(spread)
        )
        return [*lines, f"spread_layers({call}, &{name}_spread);"]

    @property
    def _has_independent_neurons(self) -> bool:
        term = self.term.term
        return isinstance(term, BNNTerm) and (term.is_first_order or term.has_independent_neurons)

    def _frozen_belief(self) -> Gaussian | None:
        """About all its weights, as its moments count them. None if they are certain."""
        assert self.part.held is not None
        network = self.term.term.network
        assert isinstance(network, Layered)
        if isinstance(network, PartlyCertainNetwork):
            belief = network.belief.weights
        else:
            belief = gaussian.marginal(self.part.held.belief, self._among_frozen)
        if not belief.std.any():
            return None
        if self._has_independent_neurons:
            return PerNeuron.of(network.architecture, belief).belief(belief.mean)
        return belief

    def _blocks(self, by_neuron: Gaussian, spread: float) -> str:
        squares = [each for block in inside(by_neuron).blocks or () for each in block.squares()]
        packed = np.concatenate([each[np.triu_indices(len(each))] for each in squares])
        return self.source.reals(f"{self.name}_blocks", spread * packed)


def _layer(source: Source, shape: LayerShape) -> str:
    curve = shape.activation
    is_curved = curve is not None and not shape.is_coupled
    fields = (
        shape.units,
        shape.fan_in,
        shape.units - shape.passed if is_curved else 0,
        int(shape.bypass),
        _activation(source, curve) if is_curved else "NULL",
        curve if shape.is_coupled else "NULL",
    )
    return "{" + ", ".join(map(str, fields)) + "}"


def _activation(source: Source, curve: Activation) -> str:
    """The name of the function that gives its moments."""
    if not isinstance(curve, Formulas):
        return f"{curve}_moments"
    name = source.name_for("curve", curve.expressions)
    names = ModelNames(tuple(curve.symbols), (), (), {})
    expressions.with_slope(source, name, curve.expressions, names)
    kinks = curves.kinks(curve.expressions[0])
    call = f"by_quadrature({name}, {source.reals(f'{name}_kinks', kinks)}, {len(kinks)}, mu, v)"
    head = f"static moments {name}_moments(real mu, real v)"
    return source.add("model", f"{name}_moments", block(head, [f"return {call};"]))
