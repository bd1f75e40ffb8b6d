"""Networks: a BNN and its layers."""

import math

import numpy as np

from statlin import gaussian, rules
from statlin.files import limits
from statlin.files.objects import Loaded, register, shaped, spend
from statlin.models.networks import convolution
from statlin.models.networks.blueprint import Blueprint, lay_out
from statlin.models.networks.bnn import BNN
from statlin.models.networks.convolution import AvgPool, Conv
from statlin.models.networks.network_belief import NetworkBelief
from statlin.models.networks.weight_space import InWeights
from statlin.support import checks
from statlin.support.facade import around, inside


def _read_layers(
    sizes: Loaded,
    input_shape: Loaded,
    activation: Loaded,
    output_activation: Loaded,
    bias: Loaded = True,
    passed: Loaded = None,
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
    return lay_out(sizes, input_shape, activation, output_activation, bias, passed)


def _read_bnn(
    weights: Loaded,
    rule: Loaded,
    joint: Loaded,
    default_prior: Loaded,
    input_names: Loaded = (),
    first_variances: Loaded = None,
    **layers: Loaded,
) -> BNN:
    blueprint = _read_layers(**layers)
    shape = blueprint.architecture
    if first_variances is not None:
        first = shaped("first_variances", first_variances, shape.weights)
        checks.refuse_where("first_variances", ~(first >= 0), first, "must be at least 0")
    inner = NetworkBelief.from_saved(
        blueprint,
        weights=gaussian.as_belief("weights", weights, shape.weights),
        rule=rules.as_rule(rule),
        joint=bool(joint),
        default_prior=bool(default_prior),
        input_names=read_names("input_names", input_names, shape.inputs),
        first_variances=first_variances,
    )
    return around(BNN, inner)


def read_names(name: str, value: Loaded, count: int) -> tuple[str, ...]:
    names = checks.as_names(name, value)
    if len(names) not in (0, count):
        raise ValueError(f"{name} must be {count} names or none")
    return names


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
