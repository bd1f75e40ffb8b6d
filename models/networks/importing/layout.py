"""From a graph of signals to a chain of layers."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from statlin.kernels.networks.activations import COUPLED
from statlin.models.networks.architecture import ActivationLike
from statlin.models.networks.blueprint import Blueprint, lay_out
from statlin.models.networks.importing.refusals import refusal
from statlin.models.networks.importing.signals import Node, Signal
from statlin.support import checks
from statlin.support.checks import Array


class _Affine(NamedTuple):
    """A node as a function of the latest layer's units."""

    matrix: sparse.csr_array
    offset: Array | None = None


class _Layer(NamedTuple):
    weights: Array  # a row for each unit, with any bias last
    has_bias: bool
    curve: ActivationLike
    passed: int


def as_layers(start: Signal, end: Signal) -> tuple[Blueprint, Array]:
    """The network and its weights.

    Each activation ends a layer, and all that is affine before it folds into that layer's
    weights. What is needed again later, as by a skip connection, rides along in passed units.
    """
    last = end.flat()
    nodes = _needed(last)
    last_use = {source: node.order for node in nodes for source in node.sources}
    last_use[last] = last.order + 1
    held = _as_units([start.node])
    layers = []
    for node in nodes[1:]:
        if isinstance(node.curve, str) and node.curve in COUPLED and node is not last:
            raise refusal(node.label, "a softmax is taken only as the network's last step")
        kept = {each: value for each, value in held.items() if last_use[each] > node.order}
        if node.curve is None:
            held = kept | {node: _summed(node, held)}
        else:
            layers.append(_layer([held[node.sources[0]], *kept.values()], node.curve))
            held = _as_units([node, *kept])
    if last.curve is None:
        layers.append(_layer([held[last]], None))
        layers[-2:] = _as_two_classes(*layers[-2:]) or layers[-2:]
    blueprint = lay_out(
        [start.node.width, *(len(layer.weights) for layer in layers)],
        None,
        [layer.curve for layer in layers[:-1]],
        layers[-1].curve,
        [layer.has_bias for layer in layers],
        [layer.passed for layer in layers],
    )
    return blueprint, np.concatenate([layer.weights.ravel() for layer in layers])


def _as_two_classes(*ending: _Layer) -> list[_Layer] | None:
    """[1 − p, p] for a sigmoid p, as one softmax, so that the last layer is a trained one."""
    logit = ending[0]
    if logit.curve != "sigmoid" or len(logit.weights) != 1:
        return None
    if not np.array_equal(ending[-1].weights, [[-1, 1], [1, 0]]):
        return None
    return [logit._replace(weights=logit.weights * [[-0.5], [0.5]], curve="softmax")]


def _needed(last: Node) -> list[Node]:
    """The nodes that reach this one, in the order in which they were made."""
    found = {last}
    waiting = [last]
    while waiting:
        new = set(waiting.pop().sources) - found
        found |= new
        waiting += new
    return sorted(found, key=lambda node: node.order)


def _as_units(nodes: list[Node]) -> dict[Node, _Affine]:
    """For nodes that lie side by side in a layer."""
    starts = np.cumsum([0, *(node.width for node in nodes)]).tolist()
    return {
        node: _Affine(sparse.eye_array(node.width, starts[-1], k=start, format="csr"))
        for node, start in zip(nodes, starts, strict=False)
    }


def _summed(node: Node, held: dict[Node, _Affine]) -> _Affine:
    terms = [(M, held[source]) for M, source in zip(node.matrices, node.sources, strict=True)]
    offsets = [M @ term.offset for M, term in terms if term.offset is not None]
    if node.offset is not None:
        offsets.append(node.offset)
    matrix = sum(M @ term.matrix for M, term in terms)
    return _Affine(matrix, np.sum(offsets, axis=0) if offsets else None)


def _layer(parts: list[_Affine], curve: ActivationLike) -> _Layer:
    """The first part goes through the curve, and the others pass."""
    widths = [part.matrix.shape[0] for part in parts]
    count = sum(widths) * parts[0].matrix.shape[1]
    checks.check_size(f"a layer of {count:,} weights", count, "pass the network as a callable")
    weights = sparse.vstack([part.matrix for part in parts]).toarray()
    has_bias = any(part.offset is not None for part in parts)
    if has_bias:
        biases = [
            np.zeros(width) if part.offset is None else part.offset
            for part, width in zip(parts, widths, strict=True)
        ]
        weights = np.column_stack([weights, np.concatenate(biases)])
    return _Layer(weights, has_bias, curve, sum(widths[1:]))
