"""Convolution and pooling layers, as the patches of their input that each position reads."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from statlin.models.networks.architecture import Activation, LayerShape
from statlin.support import checks

Extent = int | Sequence[int]


def _as_extent(name: str, value: Extent) -> tuple[int, ...]:
    return tuple(checks.as_count(name, item) for item in checks.as_items(value))


@dataclass(frozen=True)
class Conv:
    """A convolution layer of a `BNN`, with stride 1 and no padding, followed by the activation.

    filters: how many filters slide over the input. Each has a bias, unless the network has none.
    kernel: a filter's length along each axis, or one length for all.

    >>> sl.BNN([sl.Conv(2, 3), 1], input_shape=(5, 5), seed=0)
    BNN([25, Conv(filters=2, kernel=3), 1], 39 weights)
    """

    filters: int
    kernel: int | tuple[int, ...]

    def __post_init__(self) -> None:
        checks.as_count("filters", self.filters)
        _as_extent("kernel", self.kernel)


@dataclass(frozen=True)
class AvgPool:
    """A layer of a `BNN` that averages over blocks that do not overlap.

    size: a block's length along each axis, or one length for all. A remainder at the edge is
        dropped.

    >>> sl.BNN([sl.AvgPool(2), 1], input_shape=(4, 4), seed=0)
    BNN([16, AvgPool(size=2), 1], 5 weights)
    """

    size: int | tuple[int, ...]

    def __post_init__(self) -> None:
        _as_extent("size", self.size)


def _window(layer: Conv | AvgPool) -> Extent:
    return layer.kernel if isinstance(layer, Conv) else layer.size


def first_grid(input_shape: Extent, layer: int | Conv | AvgPool | None) -> tuple[int, ...]:
    """The input as (channels, *axes)."""
    shape = _as_extent("input_shape", input_shape)
    if not 0 < len(shape) < 4:
        raise ValueError(f"input_shape must have from one to three entries, got {shape}")
    if len(shape) == 3:
        return (1, *shape[:2]) if shape[2] == 1 else shape
    is_1d = isinstance(layer, (Conv, AvgPool)) and np.shape(_window(layer)) == (1,)
    return shape if is_1d and len(shape) == 2 else (1, *shape)


def slide(
    layer: Conv | AvgPool, grid: tuple[int, ...], activation: Activation, bias: bool
) -> tuple[LayerShape, tuple[int, ...]]:
    """The layer's shape on this grid, and the grid that it leaves."""
    axes = len(grid) - 1
    window = _as_extent("kernel", _window(layer))
    window = window * axes if np.ndim(_window(layer)) == 0 else window
    if not axes or len(window) != axes or any(np.greater(window, grid[1:])):
        raise ValueError(
            f"{layer} does not fit an input of (channels, *axes) = {grid}; see input_shape"
        )
    read = math.prod(grid)
    if isinstance(layer, Conv):
        places = math.prod(size - width + 1 for size, width in zip(grid[1:], window, strict=True))
        read += 2 * grid[0] * places * math.prod(window)
    checks.check_size(f"the patches of {layer}", read, "use a smaller input or kernel")
    entries = np.arange(np.prod(grid), dtype=np.int64).reshape(grid)
    views = sliding_window_view(entries, window, axis=tuple(range(1, 1 + axes)))
    if isinstance(layer, AvgPool):
        views = views[(slice(None), *(slice(None, None, step) for step in window))]
        patches = views.reshape(-1, int(np.prod(window)))
        return LayerShape(0, 0, None, patches=np.ascontiguousarray(patches)), views.shape[
            : 1 + axes
        ]
    positions = views.shape[1 : 1 + axes]
    patches = np.moveaxis(views, 0, axes).reshape(int(np.prod(positions)), -1)
    patches = np.pad(patches, ((0, 0), (0, int(bias))), constant_values=entries.size)  # the 1
    shape = LayerShape(layer.filters, patches.shape[1], activation, patches=patches, bias=bias)
    return shape, (layer.filters, *positions)
