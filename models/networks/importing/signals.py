"""The form that the readers share: a graph of affine sums and activations, for one sample.

A value in a forward pass is a constant array, or a `Signal` if it depends on the input.
"""

import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import count
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from scipy import sparse

from statlin.backend import Indices
from statlin.models.networks.architecture import ActivationLike
from statlin.models.networks.importing.refusals import Unsupported
from statlin.support import checks
from statlin.support.checks import Array

if TYPE_CHECKING:
    from sympy import Expr

_CLOCK = count()


@dataclass(eq=False)
class Node:
    """Some units: the input; or Σ matrix·source + offset; or a curve of one source."""

    width: int
    sources: Sequence["Node"] = ()
    matrices: Sequence[sparse.csr_array] = ()
    offset: Array | None = None
    curve: ActivationLike = None
    label: str = ""  # of a softmax, whose place is judged only once the graph is whole
    # If each unit is one and the same function of its own unit in an earlier node:
    root: "Node | None" = None
    combine: Callable[..., "Expr"] | None = None  # that function, from those of the sources
    is_curved: bool = False  # whether it is more than a line
    order: int = field(default_factory=lambda: next(_CLOCK))
    selections: dict[bytes, "Node"] = field(default_factory=dict)

    @property
    def base(self) -> "Node":
        return self.root or self

    def formula(self) -> "Expr":
        """A unit as a function of its unit in `base`."""
        if self.combine is None:
            return _curves().a
        return self.combine(*(source.formula() for source in self.sources))


class Signal(NamedTuple):
    """An array of a node's units. Reshaping and slicing change only `places`."""

    node: Node
    places: Indices

    @property
    def shape(self) -> tuple[int, ...]:
        return self.places.shape

    def at(self, places: Any) -> "Signal":
        return Signal(self.node, np.asarray(places))

    def flat(self) -> Node:
        """A node of just these units, in order. The same choice gives the same node."""
        places = self.places.ravel()
        node = self.node
        if np.array_equal(places, np.arange(node.width)):
            return node
        key = places.tobytes()
        if key not in node.selections:
            node.selections[key] = Node(len(places), [node], [_identity(node.width)[places]])
        return node.selections[key]


Value = Signal | Array | float


def _curves() -> Any:
    """SymPy is loaded only for a network that needs it."""
    from statlin.models.networks import curves

    return curves


def _identity(size: int) -> sparse.csr_array:
    return sparse.eye_array(size, format="csr")


def _whole(node: Node, shape: tuple[int, ...]) -> Signal:
    return Signal(node, np.arange(node.width).reshape(shape))


def shape_of(value: Value) -> tuple[int, ...]:
    return value.shape if isinstance(value, Signal) else np.shape(value)


def _spread(value: Value, shape: tuple[int, ...]) -> Any:
    """Broadcast to this shape and flattened: a node, or a vector."""
    if isinstance(value, Signal):
        return value.at(np.broadcast_to(value.places, shape)).flat()
    return np.broadcast_to(np.asarray(value, dtype=float), shape).ravel()


def _as_scalar(value: Value) -> float | None:
    """The one number that a constant holds throughout, if it does."""
    if isinstance(value, Signal):
        return None
    numbers = np.unique(value)
    return float(numbers[0]) if len(numbers) == 1 else None


def new_input(*shape: int) -> Signal:
    width = math.prod(shape)
    checks.check_size(f"a network of {width:,} inputs", 1000 * width, "use fewer inputs")
    return _whole(Node(width), shape)


def _line(x: Signal, factor: Array | float, offset: Array | float | None) -> Signal:
    shape = np.broadcast_shapes(
        x.shape, np.shape(factor), () if offset is None else np.shape(offset)
    )
    source = _spread(x, shape)
    matrix = sparse.diags_array(_spread(factor, shape), format="csr")
    node = Node(
        source.width, [source], [matrix], None if offset is None else _spread(offset, shape)
    )
    slope = _as_scalar(factor)
    shift = 0.0 if offset is None else _as_scalar(offset)
    if slope is not None and shift is not None:
        node.root = source.base
        node.combine = lambda a: _exact(slope) * a + _exact(shift)
        node.is_curved = source.is_curved
    return _whole(node, shape)


def _exact(number: float) -> float:
    """SymPy simplifies whole numbers further than floats."""
    return int(number) if number.is_integer() else number


def _share_a_base(values: Sequence[Value]) -> bool:
    """Whether the constants are single numbers, and the signals functions of the same units."""
    shape = np.broadcast_shapes(*map(shape_of, values))
    bases = {_spread(value, shape).base for value in values if isinstance(value, Signal)}
    constants = [value for value in values if not isinstance(value, Signal)]
    return len(bases) == 1 and None not in map(_as_scalar, constants)


def fused(combine: Callable[..., "Expr"], *values: Value) -> Signal:
    """One activation for what was written in several steps, such as x·sigmoid(x)."""
    if not _share_a_base(values):
        raise Unsupported("it combines different units in a way that is not a weighted sum")
    shape = np.broadcast_shapes(*map(shape_of, values))
    parts = [_spread(value, shape) for value in values]
    base = next(part.base for part in parts if isinstance(part, Node))
    formula = combine(
        *(part.formula() if isinstance(part, Node) else _exact(float(part[0])) for part in parts)
    )
    if not getattr(formula, "free_symbols", None):
        return _line(_whole(base, shape), 0.0, float(formula))
    curve, factor = _curves().recognise(formula)
    found = _bent(_whole(base, shape), curve)
    return found if factor == 1 else _line(found, factor, None)


def _applied(curve: Any, to: "Expr") -> "Expr":
    curves = _curves()
    formula = curves.expression(curve) if isinstance(curve, str) else curve
    return formula.xreplace({curves.a: to})


def _bent(x: Signal, curve: ActivationLike) -> Signal:
    source = x.flat()
    node = Node(source.width, [source], curve=curve, root=source.base, is_curved=True)
    node.combine = lambda a: _applied(curve, a)
    return _whole(node, x.shape)


def bend(x: Signal, curve: ActivationLike) -> Signal:
    """An activation, by its name or as an expression in `curves.a`."""
    if x.flat().is_curved:
        return fused(lambda a: _applied(curve, a), x)
    return _bent(x, curve)


def shaped(family: str, *settings: float) -> "Expr":
    """An activation with settings, by the name of its function in `curves`."""
    return getattr(_curves(), family)(*settings)


def apply(function: str, x: Signal) -> Signal:
    """A function of mathematics, by its name in C."""
    return bend(x, _curves().function(function))


def softmax(x: Signal, axis: int, curve: str, label: str) -> Signal:
    if x.shape[axis] != x.places.size:
        raise Unsupported("its softmax is not over all the outputs of one sample")
    return _whole(Node(x.places.size, [x.flat()], curve=curve, label=label), x.shape)


def add(x: Value, y: Value) -> Any:
    if not isinstance(y, Signal):
        return _line(x, 1.0, y) if isinstance(x, Signal) else x + y
    if not isinstance(x, Signal):
        return add(y, x)
    shape = np.broadcast_shapes(x.shape, y.shape)
    sources = [_spread(x, shape), _spread(y, shape)]
    width = sources[0].width
    node = Node(width, sources, [_identity(width)] * 2)
    if _share_a_base([x, y]):
        if any(source.is_curved for source in sources):
            return fused(operator.add, x, y)
        node.root = sources[0].base
        node.combine = operator.add
    return _whole(node, shape)


def subtract(x: Value, y: Value) -> Any:
    return add(x, multiply(y, -1.0))


def multiply(x: Value, y: Value) -> Any:
    if not isinstance(y, Signal):
        return _line(x, y, None) if isinstance(x, Signal) else np.multiply(x, y, dtype=float)
    return fused(operator.mul, x, y) if isinstance(x, Signal) else multiply(y, x)


def divide(x: Value, y: Value) -> Any:
    if not isinstance(y, Signal):
        with np.errstate(divide="ignore"):  # weights that are not finite are refused later
            return multiply(x, np.divide(1, y, dtype=float))
    return fused(operator.truediv, x, y) if isinstance(x, Signal) else multiply(x, power(y, -1.0))


def power(x: Value, y: Value) -> Signal:
    return fused(operator.pow, x, y)


def maximum(x: Value, y: Value) -> Any:
    for signal, other in ((x, y), (y, x)):
        if isinstance(signal, Signal) and _as_scalar(other) == 0 and not shape_of(other):
            return bend(signal, "relu")
    if _share_a_base([x, y]):
        return fused(lambda p, q: _curves().Piecewise((p, p > q), (q, True)), x, y)
    return add(y, bend(subtract(x, y), "relu"))


def minimum(x: Value, y: Value) -> Any:
    if _share_a_base([x, y]):
        return fused(lambda p, q: _curves().Piecewise((p, p < q), (q, True)), x, y)
    return subtract(y, bend(subtract(y, x), "relu"))


def clip(x: Signal, low: Value | None, high: Value | None) -> Any:
    ends = [
        -math.inf if low is None else _as_scalar(low),
        math.inf if high is None else _as_scalar(high),
    ]
    if ends == [0, math.inf]:
        return bend(x, "relu")
    if None not in ends:
        return bend(x, _curves().hardtanh(*ends))
    raised = x if low is None else maximum(x, low)
    return raised if high is None else minimum(raised, high)


def compare(relation: Callable[[Any, Any], Any], x: Value, y: Value) -> Signal:
    """1 where the relation holds, and 0 elsewhere."""
    return fused(lambda p, q: _curves().Piecewise((1, relation(p, q)), (0, True)), x, y)


def where(condition: Value, x: Value, y: Value) -> Signal:
    return fused(lambda c, p, q: _curves().Piecewise((p, c > 0), (q, True)), condition, x, y)


def prelu(x: Signal, slopes: Array | float) -> Any:
    if (slope := _as_scalar(slopes)) is not None:
        return bend(x, _curves().leaky_relu(slope))
    # A layer has one activation, so each unit is held twice: through a ReLU, and as it is.
    return add(multiply(bend(x, "relu"), 1 - slopes), multiply(x, slopes))


def matmul(x: Value, y: Value) -> Signal:
    """A signal times a constant matrix or vector, in either order."""
    if isinstance(x, Signal) == isinstance(y, Signal):
        raise Unsupported("it multiplies two things that both depend on the input")
    if isinstance(y, Signal):
        product = matmul(y.at(y.places.T), np.asarray(x).T)
        return product.at(product.places.T)
    assert isinstance(x, Signal)
    W = np.asarray(y, dtype=float)
    if W.ndim not in (1, 2) or x.shape[-1:] != W.shape[:1]:
        raise Unsupported(f"it multiplies the shapes {x.shape} and {W.shape}")
    rows = _identity(math.prod(x.shape[:-1]))
    matrix = sparse.csr_array(sparse.kron(rows, sparse.csr_array(W.reshape(len(W), -1).T)))
    return _whole(Node(matrix.shape[0], [x.flat()], [matrix]), x.shape[:-1] + W.shape[1:])


def normalise(x: Signal, mean: Array, variance: Array, gain: Any, shift: Any) -> Any:
    """Batch normalisation by fixed statistics, along the second axis."""
    along = (-1,) + (1,) * (len(x.shape) - 2)
    factor = gain / np.sqrt(np.asarray(variance, dtype=float))
    return _line(x, factor.reshape(along), (shift - factor * mean).reshape(along))


def total(x: Signal, axes: Sequence[int], keeps_axes: bool, is_mean: bool) -> Signal:
    moved = np.moveaxis(x.places, axes, range(-len(axes), 0))
    places = moved.reshape(*moved.shape[: -len(axes)], -1)
    terms = places.shape[-1]
    found = matmul(x.at(places), np.full(terms, 1 / terms if is_mean else 1.0))
    return found.at(np.expand_dims(found.places, tuple(axes))) if keeps_axes else found


def pooled(values: Sequence[Value]) -> tuple[Node, list[Indices]]:
    """One node that holds all the values, and the places of each in it."""
    if len(values) == 1 and isinstance(values[0], Signal):
        return values[0].node, [values[0].places]
    shapes = [shape_of(value) for value in values]
    ends = np.cumsum([math.prod(shape) for shape in shapes])
    width = int(ends[-1])
    pieces = np.split(np.arange(width), ends[:-1])
    sources = []
    matrices = []
    offset = None
    for value, piece in zip(values, pieces, strict=True):
        if isinstance(value, Signal):
            sources.append(value.flat())
            matrices.append(_identity(width)[:, piece])
        else:
            offset = np.zeros(width) if offset is None else offset
            offset[piece] = np.ravel(value)
    places = [piece.reshape(shape) for piece, shape in zip(pieces, shapes, strict=True)]
    return Node(width, sources, matrices, offset), places


def side_by_side(values: Sequence[Value]) -> Signal:
    """As one row."""
    node, places = pooled(values)
    return Signal(node, np.concatenate([each.ravel() for each in places])[None])
