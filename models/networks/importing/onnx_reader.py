"""Reads an ONNX graph node by node. ONNX's own evaluator works out constants, and is the check."""

import math
import os
from typing import Any, NamedTuple

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import helper, inliner, numpy_helper
from onnx.reference import ReferenceEvaluator
from onnx.reference.ops.op_batch_normalization import BatchNormalization_14

from statlin.models.networks.importing import onnx_operations as operations
from statlin.models.networks.importing import signals
from statlin.models.networks.importing.checking import Reading, as_rows
from statlin.models.networks.importing.refusals import Unsupported, refusal
from statlin.models.networks.importing.signals import Signal
from statlin.support import checks
from statlin.support.checks import Array

LABEL = "the ONNX model"
DOMAINS = ("", "ai.onnx", "ai.onnx.ml")
KNOWN = {
    *operations.OPERATIONS,
    *operations.SOFTMAXES,
    *operations.REARRANGING,
    *operations.FOR_CONSTANTS,
}


class BatchNormalization(BatchNormalization_14):  # type: ignore[misc]
    """For every opset. The evaluator runs the older ones as if in training."""

    op_domain = ""


class _Input(NamedTuple):
    name: str
    dtype: Any
    shape: tuple[int, ...]  # of one sample, with a batch axis of 1 if it has one
    rows: int | None  # in a batch; None if that is free

    @classmethod
    def of(cls, info: Any) -> "_Input":
        tensor = info.type.tensor_type
        sizes = [axis.dim_value for axis in tensor.shape.dim]
        label = f"the input {info.name!r}"
        if tensor.elem_type not in operations.FLOATS:
            raise refusal(label, "it is not of float32 or float64 numbers")
        if not sizes or min(sizes[1:], default=1) < 1:
            raise refusal(label, "the file does not give its size")
        dtype = helper.tensor_dtype_to_np_dtype(tensor.elem_type)
        if len(sizes) == 1 and sizes[0] > 0:  # a lone vector
            return cls(info.name, dtype, tuple(sizes), 1)
        return cls(info.name, dtype, (1, *sizes[1:]), sizes[0] if sizes[0] > 0 else None)


def read(source: Any) -> Reading:
    model = _load(source)
    graph = model.graph
    opsets = {entry.domain: entry.version for entry in model.opset_import}
    values: dict[str, Any] = {each.name: numpy_helper.to_array(each) for each in graph.initializer}
    outputs = _output_names(graph)
    nodes = _needed(graph, outputs)
    for node in nodes:
        if node.domain not in DOMAINS or node.op_type not in KNOWN:
            raise refusal(_label(node), "a BNN has no such operation")
    inputs = [_Input.of(info) for info in graph.input if info.name not in values]
    widths = [math.prod(each.shape) for each in inputs]
    cuts = np.cumsum(widths)[:-1]
    start = signals.new_input(sum(widths))
    for each, places in zip(inputs, np.split(start.places, cuts), strict=False):
        values[each.name] = start.at(places.reshape(each.shape))
    for node in nodes:
        try:
            results = _results(node, values, opsets, inputs[0].rows)
        except Unsupported as reason:
            raise refusal(_label(node), reason) from None
        except (ValueError, TypeError, LookupError, AttributeError, RuntimeError) as error:
            raise refusal(_label(node), f"it does not fit its inputs ({error})") from error
        values.update(zip(node.output, results, strict=False))
    if not any(isinstance(values.get(name), Signal) for name in outputs):
        raise refusal(LABEL, "it has no floating-point output that depends on an input")
    end = signals.side_by_side([values[name] for name in outputs])

    def original(X: Array) -> Array:
        results = [helper.make_empty_tensor_value_info(name) for name in outputs]
        needed = helper.make_graph(nodes, "needed", graph.input, results, graph.initializer)
        evaluator = ReferenceEvaluator(needed, opsets=opsets, new_ops=[BatchNormalization])
        rows = inputs[0].rows or len(X)
        padded = np.resize(X, (-(-len(X) // rows) * rows, X.shape[1]))
        found = []
        for batch in np.split(padded, len(padded) // rows):
            feeds = {
                each.name: part.reshape(-1, *each.shape[1:]).astype(each.dtype)
                for each, part in zip(inputs, np.hsplit(batch, cuts), strict=True)
            }
            found.append(as_rows(evaluator.run(None, feeds), rows))
        return np.vstack(found)[: len(X)]

    is_table = len(inputs) > 1 and set(widths) == {1}  # an input for each column
    return Reading(LABEL, start, end, original, tuple(x.name for x in inputs) if is_table else ())


def _load(source: Any) -> Any:
    if isinstance(source, onnx.ModelProto):
        model = source
    elif isinstance(source, (str, os.PathLike, bytes)):
        model = _parse(source)
    else:
        raise TypeError(f"model must be a path or an onnx.ModelProto, got {checks.brief(source)}")
    if any(each.data_location == each.EXTERNAL for each in model.graph.initializer):
        raise ValueError("the model's weights lie in another file, so pass the model's path")
    return inliner.inline_local_functions(model) if model.functions else model


def _parse(source: Any) -> Any:
    is_bytes = isinstance(source, bytes)
    name = "the data" if is_bytes else os.fspath(source)
    try:
        model = onnx.load_from_string(source) if is_bytes else onnx.load(name, format="protobuf")
    except DecodeError:
        model = onnx.ModelProto()
    except onnx.checker.ValidationError as error:
        raise ValueError(f"cannot read the weights that lie beside {name}: {error}") from None
    if not model.graph.output:
        raise ValueError(f"{name} is not an ONNX model, or is damaged")
    return model


def _output_names(graph: Any) -> list[str]:
    """Of the numbers. A classifier's labels are left out, and its probabilities kept as a row."""
    zipped = {node.output[0]: node.input[0] for node in graph.node if node.op_type == "ZipMap"}
    halves = (onnx.TensorProto.FLOAT16, onnx.TensorProto.BFLOAT16)  # refused later, by name
    return [
        zipped.get(info.name, info.name)
        for info in graph.output
        if info.name in zipped or info.type.tensor_type.elem_type in (*operations.FLOATS, *halves)
    ]


def _needed(graph: Any, outputs: list[str]) -> list[Any]:
    wanted = set(outputs)
    nodes = []
    for node in reversed(graph.node):
        if wanted.intersection(filter(None, node.output)):
            wanted.update(node.input)
            nodes.append(node)
    return nodes[::-1]


def _label(node: Any) -> str:
    return f"the node {node.name or node.output[0]!r} ({node.op_type})"


def _evaluated(node: Any, given: list[Any], opsets: dict[str, int]) -> list[Any]:
    feeds = {name: value for name, value in zip(node.input, given, strict=True) if name}
    sides = [map(helper.make_empty_tensor_value_info, names) for names in (feeds, node.output)]
    graph = helper.make_graph([node], "one", *map(list, sides))
    return list(ReferenceEvaluator(graph, opsets=opsets).run(None, feeds))


def _results(
    node: Any, values: dict[str, Any], opsets: dict[str, int], rows: int | None
) -> list[Any]:
    kind = node.op_type
    given: list[Any] = [values[name] if name else None for name in node.input]
    if kind == "CastLike" and isinstance(given[1], Signal):
        return given[:1]
    if not any(isinstance(value, Signal) for value in given):
        return _evaluated(node, given, opsets)
    settings = {each.name: helper.get_attribute_value(each) for each in node.attribute}
    if kind in operations.SOFTMAXES:
        axis = settings.get("axis", -1)
        return [signals.softmax(given[0], axis, operations.SOFTMAXES[kind], _label(node))]
    if kind in operations.OPERATIONS:
        return [operations.OPERATIONS[kind](*given, **settings)]
    moved = len(given) if kind == "Concat" else 1
    others = given[moved:]
    if kind not in operations.REARRANGING or any(isinstance(value, Signal) for value in others):
        raise Unsupported("a BNN has no such operation")
    pool, places = signals.pooled(given[:moved])
    if kind == "Reshape" and list(others[0][:1]) == [rows]:
        others = [np.array([1, *others[0][1:]])]  # our batch is of one row
    return [Signal(pool, each) for each in _evaluated(node, [*places, *others], opsets)]
