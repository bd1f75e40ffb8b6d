"""Networks: a BNN, its layers, and the unknown functions inside a model."""

import dataclasses
import math

import numpy as np

from statlin import gaussian, rules
from statlin.files import limits
from statlin.files.kinds.expressions import is_expression
from statlin.files.objects import Fields, Loaded, register, shaped, spend
from statlin.models.functions import Formulas
from statlin.models.networks import convolution
from statlin.models.networks.blueprint import Blueprint, lay_out
from statlin.models.networks.bnn import BNN
from statlin.models.networks.convolution import AvgPool, Conv
from statlin.models.networks.network_belief import NetworkBelief
from statlin.models.networks.weight_space import InWeights
from statlin.models.unknowns import Term, UnknownFunction
from statlin.support import checks
from statlin.support.facade import around, inside


def _read_layers(
    sizes: Loaded, input_shape: Loaded, activation: Loaded, output_activation: Loaded
) -> Blueprint:
    """Sliding layers have few weights but may read any number of entries, so count those first."""
    if input_shape is not None:
        channels, *axes = convolution.first_grid(input_shape, sizes[1])
        for layer in sizes[1:]:
            if not isinstance(layer, (Conv, AvgPool)):
                break
            read = channels * math.prod(axes)
            extent: Loaded = layer.kernel if isinstance(layer, Conv) else layer.size
            window = [extent] * len(axes) if checks.is_whole(extent) else extent
            pairs = list(zip(axes, window, strict=True))
            if isinstance(layer, Conv):
                axes = [max(size - width + 1, 0) for size, width in pairs]
                read += channels * math.prod(axes) * math.prod(window)
                channels = layer.filters
            else:
                axes = [size // width for size, width in pairs]
            spend("the number of entries that its sliding layers read", read, limits.PATCHES)
    return lay_out(sizes, input_shape, activation, output_activation)


def _read_bnn(
    weights: Loaded,
    rule: Loaded,
    joint: Loaded,
    default_prior: Loaded,
    input_names: Loaded = (),
    **layers: Loaded,
) -> BNN:
    blueprint = _read_layers(**layers)
    shape = blueprint.architecture
    inner = NetworkBelief.from_saved(
        blueprint,
        weights=gaussian.as_belief("weights", weights, shape.weights),
        rule=rules.as_rule(rule),
        joint=bool(joint),
        default_prior=bool(default_prior),
        input_names=read_names("input_names", input_names, shape.inputs),
    )
    return around(BNN, inner)


def read_names(name: str, value: Loaded, count: int) -> tuple[str, ...]:
    names = checks.as_names(name, value)
    if len(names) not in (0, count):
        raise ValueError(f"{name} must be {count} names or none")
    return names


def write_function(term: Term) -> Fields:
    assert term.arguments is not None
    inner, outer = term.architecture.layers
    curve = inner.activation
    return {
        "scaled_arguments": term.arguments.expressions,
        "input_scale": term.input_scale,
        "scale": term.scale,
        "hidden": outer.fan_in,
        "activation": curve.expressions[0] if isinstance(curve, Formulas) else curve,
    }


def read_function(
    names: tuple[str, ...],
    room: int,
    scaled_arguments: Loaded,
    input_scale: Loaded,
    scale: Loaded,
    hidden: int,
    activation: Loaded,
) -> Term:
    """`room` is the size of the belief that holds its weights."""
    arguments = tuple(scaled_arguments)
    if not all(map(is_expression, arguments)):
        raise ValueError(
            f"the arguments of the function {checks.listed(names)} must be expressions"
        )
    if checks.as_count("hidden", hidden) * (len(arguments) + len(names)) > room:
        raise ValueError(f"the function {checks.listed(names)} has more weights than its belief")
    function = UnknownFunction(arguments, scale=scale, hidden=hidden, activation=activation, seed=0)
    term, _ = function._as_term(names)
    assert term.arguments is not None
    # These were saved as SymPy had left them. Working them out again might reorder a sum.
    term.arguments.expressions = arguments
    if isinstance(curve := term.architecture.layers[0].activation, Formulas):
        curve.expressions = (activation,)
    return dataclasses.replace(term, input_scale=shaped("input_scale", input_scale, len(arguments)))


def _as_extent(value: Loaded) -> Loaded:
    return tuple(value) if np.ndim(value) else value


register("BNN", BNN, lambda bnn: inside(bnn).saved_fields(), _read_bnn)
register(
    "Conv",
    Conv,
    lambda layer: {"filters": layer.filters, "kernel": _as_extent(layer.kernel)},
    lambda filters, kernel: Conv(filters, _as_extent(kernel)),
    is_part=True,
)
register(
    "AvgPool",
    AvgPool,
    lambda layer: {"size": _as_extent(layer.size)},
    lambda size: AvgPool(_as_extent(size)),
    is_part=True,
)
register(
    "NetworkInWeights",
    InWeights,
    lambda function: function.blueprint.saved_fields(),
    lambda **layers: InWeights(_read_layers(**layers)),
    is_part=True,
)
