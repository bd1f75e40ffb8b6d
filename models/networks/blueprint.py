"""From the layers that a user lists to an architecture."""

import math
from collections.abc import Sequence
from typing import NamedTuple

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

    def saved_fields(self) -> dict[str, object]:
        """The arguments of `lay_out`."""
        return {
            "sizes": self.sizes,
            "input_shape": self.architecture.input_shape or None,
            "activation": self.activations,
            "output_activation": self.output_activation,
        }


def lay_out(
    sizes: Sequence[LayerLike],
    input_shape: Extent | None,
    activation: ActivationLike | Sequence[ActivationLike],
    output_activation: ActivationLike,
) -> Blueprint:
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
    grid = (inputs,) if input_shape is None else convolution.first_grid(input_shape, sizes[1])
    if math.prod(grid) != inputs:
        raise ValueError(f"input_shape must hold the {inputs} inputs, got {input_shape}")
    layers = []
    for item in sizes[1:]:
        curve = None if isinstance(item, AvgPool) else curves.pop(0)
        if isinstance(item, (Conv, AvgPool)):
            layer, grid = convolution.slide(item, grid, curve)
        else:
            layer = LayerShape(checks.as_count("each of sizes", item), math.prod(grid) + 1, curve)
            grid = (layer.units,)
        layers.append(layer)
    given = () if input_shape is None else tuple(checks.as_items(input_shape))
    architecture = Architecture(inputs, tuple(layers), given)
    return Blueprint(architecture, tuple(sizes), tuple(each[:hidden]), output_activation)
