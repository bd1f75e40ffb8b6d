"""The statements that run one network inside a part, as `kernels.networks.composite` does."""

from dataclasses import dataclass

import numpy as np

from statlin import gaussian, rules
from statlin.export import expressions, functions
from statlin.export.source import Source, block
from statlin.kernels.networks import activations, fixed_units
from statlin.models.building.description import PartDescription, TermDescription
from statlin.models.fixed_layer import FixedLayer
from statlin.models.functions import Formulas
from statlin.models.names import ModelNames
from statlin.models.networks import curves
from statlin.models.networks.architecture import Activation, Architecture, LayerShape
from statlin.models.networks.runner import LayeredNetwork
from statlin.models.terms import BNNTerm, OneHiddenLayer
from statlin.rules import Rule
from statlin.support.checks import Array

KINDS = (FixedLayer, LayeredNetwork, OneHiddenLayer)
NAMED = ("relu", "tanh", "sigmoid", "erf", "gelu")
COUPLED = ("softmax", "log_softmax")


def architecture_of(network: object) -> Architecture:
    assert isinstance(network, (LayeredNetwork, OneHiddenLayer))
    layered = network._layers if isinstance(network, OneHiddenLayer) else network  # noqa: SLF001
    return layered.architecture


def add_constants(source: Source) -> None:
    for name in ("hermite", "fine", "legendre", "piece", "sech"):
        for kind in ("nodes", "weights"):
            source.reals(f"{name}_{kind}", getattr(activations, f"{name}_{kind}".upper()))
    source.define("FAR_OUT", float(activations.FAR), "deviations, beyond which nothing counts")
    source.define("SATURATED", fixed_units.SATURATED, "beyond this, erf is flat")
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
        return rules.network_settings(self.rule)[0]

    @property
    def _settings(self) -> tuple[float, float]:
        """The factors on its weights' covariance, and on its Omega."""
        held = self.part.held
        is_certain = self.term.is_frozen and held is not None and not held.is_uncertain
        spread, omega_scale = rules.network_settings(self.term.frozen_rule or self.rule)
        if self.term.term.network.keeps_omega:
            spread, omega_scale = 0.0, 1.0
        return spread, 0.0 if is_certain else omega_scale

    @property
    def omega_columns(self) -> int:
        network = self.term.term.network
        spread, omega_scale = self._settings
        has_omega = omega_scale and (network.keeps_omega or spread or self.input_spread)
        return network.outputs if has_omega else 0

    @property
    def _has_H(self) -> bool:
        return not self.term.is_frozen or has_uncertain_frozen(self.part)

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
        inputs, outputs, weights = network.inputs, network.outputs, network.weights
        names = self.part.variables.names
        plain = len(names.variables)
        source.make_room(network_outputs=outputs, factorised=outputs)
        has_cross_cov = self.input_spread and not (term.is_frozen or network.keeps_omega)
        sizes = {
            "z": inputs,
            "A": inputs * plain,
            "z_cov": inputs * inputs if self.input_spread else 0,
            "cross_cov": inputs * weights if has_cross_cov else 0,
            "value": outputs,
            "H": outputs * weights if self._has_H else 0,
            "J": outputs * inputs,
            "omega": outputs * outputs,
        }
        lines = [f"real {name}_{array}[{size}] = {{0}};" for array, size in sizes.items() if size]
        arrays = ", ".join(f"{name}_{array}" if size else "NULL" for array, size in sizes.items())
        w = (
            f"frozen + {self._among_frozen.start}"
            if term.is_frozen
            else f"x + {term.weights.start}"
        )
        lines.append(f"const term {name} = {{{inputs}, {outputs}, {weights}, {w}, {arrays}}};")

        no_stds = ["0.0"] * plain
        reader = functions.write(
            source, f"{name}_arguments", term.arguments, names, self.part, no_stds
        )
        lines.append(f"{reader}(c, v, {name}_z, {name}_A);")
        if self.input_spread:
            spread = source.number(self.input_spread)
            first = term.weights.start
            lines.append(f"spread_arguments(&{name}, c->cov, {spread}, places, {plain}, {first});")
        if isinstance(network, FixedLayer):
            lines += self._fixed_layer(network)
        else:
            lines += self._layers(architecture_of(network))
        for i, (nominal, scale) in enumerate(zip(term.nominal, term.term.scale, strict=True)):
            value = f"{source.number(nominal)} + {source.number(scale)} * {name}_value[{i}]"
            lines.append(f"v[{first_output + i}] = {value};")
        return lines

    def backward(self, first_output: int, variables: int, columns: int, omega: int) -> list[str]:
        """Add its share to a slope with this many columns, where its Omega starts at `omega`."""
        name = self.name
        fields = [
            self.part.size,
            columns,
            len(self.part.variables.places),
            "places",
            self.term.weights.start if self._has_H else -1,
            omega if self.omega_columns else -1,
            self.source.number(self._settings[1]),
        ]
        scale = self.source.reals(f"{name}_scale", self.term.term.scale)
        return [
            f"const wiring {name}_wiring = {{{', '.join(map(str, fields))}}};",
            f"chain(slope, &{name}_wiring, &{name}, {scale}, dv + {first_output}, {variables});",
        ]

    def _fixed_layer(self, layer: FixedLayer) -> list[str]:
        source = self.source
        region = layer.region
        landmarks = np.zeros((0, layer.inputs)) if region is None else region.landmarks
        arrays = {
            "centre": layer.centre,
            "reach": layer.reach,
            "directions": layer.A,
            "offsets": layer.c,
            "unseen": layer.unseen,
            "landmarks": landmarks,
        }
        fields = [
            str(len(layer.c)),
            str(len(landmarks)),
            source.number(0 if region is None else region.radius),
            *(source.reals(f"{self.name}_{label}", array) for label, array in arrays.items()),
        ]
        source.make_room(arguments=layer.inputs)
        return [
            f"const fixed_layer {self.name}_layer = {{{', '.join(fields)}}};",
            f"run_fixed_layer(&{self.name}, &{self.name}_layer);",
        ]

    def _layers(self, architecture: Architecture) -> list[str]:
        source = self.source
        name = self.name
        shapes = architecture.layers
        widest = max(architecture.inputs, *(shape.units for shape in shapes))
        source.make_room(layers=len(shapes), units=widest)
        rows = ", ".join(_layer(source, shape) for shape in shapes)
        lines = [f"const layer {name}_layers[] = {{{rows}}};"]
        call = f"&{name}, {name}_layers, {len(shapes)}"

        spread, _ = self._settings
        P = self._frozen_cov() if self.term.is_frozen and spread else None
        if not self.input_spread and (P is None or self._has_independent_neurons):
            blocks = "NULL" if P is None else self._blocks(architecture, spread * P)
            return [*lines, f"run_layers({call}, {blocks});"]
        if not self.term.is_frozen:
            cov = f"c->cov, SIZE, {self.term.weights.start}"
        else:
            cov = "NULL, 0, 0" if P is None else f"{source.packed(f'{name}_P', P)}, {len(P)}, 0"
        source.make_room(
            spread_units=widest,
            spread_weights=0 if cov.startswith("NULL") else architecture.weights,
            traces=sum(shape.units**2 for shape in shapes),
        )
        lines.append(f"const weight_spread {name}_spread = {{{cov}, {source.number(spread)}}};")
        return [*lines, f"spread_layers({call}, &{name}_spread);"]

    @property
    def _has_independent_neurons(self) -> bool:
        term = self.term.term
        return isinstance(term, BNNTerm) and term.has_independent_neurons

    def _frozen_cov(self) -> Array | None:
        """Of its weights, as its moments count it. None if they are certain."""
        assert self.part.held is not None
        belief = gaussian.marginal(self.part.held.belief, self._among_frozen)
        if not belief.std.any():
            return None
        term = self.term.term
        if isinstance(term, BNNTerm) and term.has_independent_neurons:
            belief = term.by_neuron(belief)
        return gaussian.finite_cov(belief)

    def _blocks(self, architecture: Architecture, P: Array) -> str:
        places = architecture.by_layer(np.arange(len(P)))
        blocks = [
            P[np.ix_(neuron, neuron)][np.triu_indices(len(neuron))]
            for layer in places
            for neuron in layer
        ]
        return self.source.reals(f"{self.name}_blocks", np.concatenate(blocks))


def _layer(source: Source, shape: LayerShape) -> str:
    curve = shape.activation
    is_curved = curve is not None and not shape.is_coupled
    fields = [
        shape.units,
        shape.fan_in,
        shape.units - shape.passed if is_curved else 0,
        int(shape.bypass),
        _activation(source, curve) if is_curved else "NULL",
        curve if shape.is_coupled else "NULL",
    ]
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
