"""From the layers that a user lists to an architecture."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from statlin.models.networks import convolution
from statlin.models.networks.architecture import (
    ActivationLike,
    Architecture,
    LayerShape,
    as_activation,
)
from statlin.models.networks.convolution import AvgPool, Conv, Extent
from statlin.support import checks

LayerLike = int | Conv | AvgPool


class Blueprint(NamedTuple):
    """An architecture with the arguments that give it, which files and displays need."""

    architecture: Architecture
    sizes: tuple[LayerLike, ...]
    activations: tuple[ActivationLike, ...]  # of each hidden layer that has weights
    output_activation: ActivationLike

    def without_output_activation(self) -> "Blueprint":
        *hidden, last = self.architecture.layers
        shape = self.architecture._replace(layers=(*hidden, last._replace(activation=None)))
        return self._replace(architecture=shape, output_activation=None)

    def saved_fields(self) -> dict[str, object]:
        """The arguments of `lay_out`."""
        fields: dict[str, object] = {
            "sizes": self.sizes,
            "input_shape": self.architecture.input_shape or None,
            "activation": self.activations,
            "output_activation": self.output_activation,
        }
        weighted = [layer for layer in self.architecture.layers if layer.neurons]
        if not all(layer.has_bias for layer in weighted):
            fields["bias"] = tuple(layer.has_bias for layer in weighted)
        if any(layer.passed for layer in weighted):
            fields["passed"] = tuple(layer.passed for layer in weighted)
        return fields


def lay_out(
    sizes: Sequence[LayerLike],
    input_shape: Extent | None,
    activation: ActivationLike | Sequence[ActivationLike],
    output_activation: ActivationLike,
    bias: bool | Sequence[bool] = True,
    passed: Sequence[int] | None = None,
) -> Blueprint:
    """`passed` is how many of each layer's last units skip its activation."""
    if len(sizes) < 2:
        raise ValueError(f"sizes must give at least the inputs and the outputs, got {sizes}")
    inputs = checks.as_count("the first of sizes, without an input_shape,", sizes[0])
    checks.as_count("the last of sizes", sizes[-1])
    hidden = sum(not isinstance(item, AvgPool) for item in sizes[1:-1])
    each: list[ActivationLike] = (
        list(activation) if isinstance(activation, (list, tuple)) else [activation] * max(hidden, 1)
    )
    if isinstance(activation, (list, tuple)) and len(each) != hidden:
        raise ValueError(f"activation must list {hidden} hidden layers, got {len(each)}")
    curves = [as_activation("activation", item) for item in each][:hidden]
    curves.append(as_activation("output_activation", output_activation))
    biases = _as_biases(bias, hidden + 1)
    grid = (inputs,) if input_shape is None else convolution.first_grid(input_shape, sizes[1])
    if math.prod(grid) != inputs:
        raise ValueError(f"input_shape must hold the {inputs} inputs, got {input_shape}")
    layers = []
    for item in sizes[1:]:
        curve = None if isinstance(item, AvgPool) else curves.pop(0)
        has_bias = not isinstance(item, AvgPool) and biases.pop(0)
        if isinstance(item, (Conv, AvgPool)):
            layer, grid = convolution.slide(item, grid, curve, has_bias)
        else:
            neurons = checks.as_count("each of sizes", item)
            layer = LayerShape(neurons, math.prod(grid) + has_bias, curve, bias=has_bias)
            grid = (layer.units,)
        layers.append(layer)
    if passed is not None:
        layers = _with_passed(layers, passed)
    given = () if input_shape is None else tuple(checks.as_items(input_shape))
    architecture = Architecture(inputs, tuple(layers), given)
    return Blueprint(architecture, tuple(sizes), tuple(each[:hidden]), output_activation)


def _as_biases(bias: bool | Sequence[bool], count: int) -> list[bool]:
    each = list(bias) if isinstance(bias, (list, tuple, np.ndarray)) else [bias] * count
    if len(each) != count or not all(isinstance(item, (bool, np.bool_)) for item in each):
        raise ValueError(
            f"bias must be True or False, or list one of those for each of the {count} layers "
            f"with weights, got {checks.brief(bias)}"
        )
    return [bool(item) for item in each]


def _with_passed(layers: list[LayerShape], passed: Sequence[int]) -> list[LayerShape]:
    counts = [checks.as_count("each of passed", count, least=0) for count in passed]
    if len(counts) != len(layers) or counts[-1] or any(layer.slides for layer in layers):
        raise ValueError("passed must have a count for each layer of a plain network, and end in 0")
    pairs = list(zip(layers, counts, strict=True))
    if any(count >= layer.units for layer, count in pairs):
        raise ValueError("each of passed must be less than its layer's units")
    return [layer._replace(passed=count) for layer, count in pairs]
