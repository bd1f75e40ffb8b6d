"""Holds an imported network to its original."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from statlin.models.networks import structs
from statlin.models.networks.architecture import Architecture
from statlin.models.networks.columns import ColumnNames
from statlin.models.networks.importing.layout import as_layers
from statlin.models.networks.importing.refusals import refusal
from statlin.models.networks.importing.signals import Signal
from statlin.models.networks.network_belief import NetworkBelief
from statlin.models.networks.runner import NetworkRunner
from statlin.support.checks import Array

ROUNDING = float(np.finfo(np.float32).eps)
MARGIN = 100  # times what rounding alone would do
ROWS = 8  # of sample inputs, at each scale


class Reading(NamedTuple):
    """What a reader found."""

    label: str
    start: Signal
    end: Signal
    original: Callable[[Array], Array]  # from (N, inputs) to N rows of outputs
    input_names: ColumnNames = ()


def as_rows(outputs: list[Array], rows: int) -> Array:
    """An original's outputs side by side; or no columns, if they are not those of so many rows."""
    if any(output.size % rows for output in outputs):
        return np.zeros((rows, 0))
    return np.hstack([output.reshape(rows, -1) for output in outputs])


def checked_network(reading: Reading) -> NetworkBelief:
    with np.errstate(all="ignore"):  # a sample may lie outside the domain of a logarithm, say
        blueprint, weights = as_layers(reading.start, reading.end)
        if not np.isfinite(weights).all():
            raise ValueError(f"{reading.label} has weights or scales that are not finite")
        _compare(reading, blueprint.architecture, weights)
    return NetworkBelief.certain(blueprint, weights).named(reading.input_names)


def _samples(shape: Architecture, weights: Array, rng: np.random.Generator) -> Array:
    """Inputs around zero, and around where the first layer's units bend, in whatever units."""
    first = shape.by_layer(weights)[0]
    W = first[:, : shape.inputs]
    reach = np.sqrt(shape.inputs * np.mean(W**2, axis=0))
    scale = 1 / np.where(reach > 0, reach, 1.0)
    biases = first[:, shape.inputs :].sum(axis=1)
    centre = scale * np.linalg.lstsq(W * scale, -biases, rcond=1e-6)[0]
    z = rng.standard_normal((6, ROWS, shape.inputs))
    groups = [
        z[0],
        10 * z[1],
        abs(z[2]),
        centre + scale * z[3],
        centre + 5 * scale * z[4],
        z[5] / 10,
    ]
    return np.vstack(groups).astype(np.float32).astype(float)


def _compare(reading: Reading, shape: Architecture, weights: Array) -> None:
    rng = np.random.default_rng(0)
    X = _samples(shape, weights, rng)
    expected = np.asarray(reading.original(X), dtype=float)
    if expected.size != len(X) * shape.outputs:
        raise refusal(reading.label, "it does not give one row of outputs for each row of inputs")
    expected = expected.reshape(len(X), -1)
    is_finite = np.isfinite(expected).all(axis=1)
    if not is_finite.any():
        raise refusal(reading.label, "it is not finite at any sample input, so cannot be checked")
    X = X[is_finite]
    expected = expected[is_finite]

    w = weights.copy()
    runner = NetworkRunner(structs.build(shape, w, None, wants_H=False), None)
    found = runner.means(X)
    # How far rounding can move an output shows when the weights themselves are rounded.
    noise = ROUNDING * (abs(expected) + np.quantile(abs(expected), 0.75, axis=0))
    if shape.layers[-1].activation is not None:
        noise += ROUNDING / 10  # its tails are only as exact as its middle
    for _ in range(3):
        w[:] = weights * (1 + ROUNDING * rng.standard_normal(len(w)))
        noise = np.fmax(noise, abs(runner.means(X) - found))
    is_wrong = ~(abs(found - expected) <= MARGIN * noise)
    if is_wrong.any():
        at = tuple(np.argwhere(is_wrong)[0])
        raise refusal(
            reading.label,
            f"at a sample input it gives {expected[at]:.7g} where its layers give {found[at]:.7g}, "
            "so it does something else too, such as mixing rows or keeping a state",
        )
