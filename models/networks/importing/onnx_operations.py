"""ONNX's operators on signals. Each takes its inputs in order, and its attributes by name."""

import operator
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np
from onnx import TensorProto

from statlin.models.networks.importing import signals
from statlin.models.networks.importing.refusals import Unsupported
from statlin.models.networks.importing.signals import Signal, Value, add, bend, multiply, shaped

FLOATS = (TensorProto.FLOAT, TensorProto.DOUBLE)


def _transposed(x: Any) -> Any:
    return x.at(x.places.T) if isinstance(x, Signal) else x.T


def _gemm(A: Value, B: Value, C: Value | None = None, **settings: Any) -> Any:
    A = _transposed(A) if settings.get("transA") else A
    B = _transposed(B) if settings.get("transB") else B
    product = multiply(signals.matmul(A, B), settings.get("alpha", 1.0))
    return product if C is None else add(product, multiply(C, settings.get("beta", 1.0)))


def _batch_norm(x: Signal, gain: Any, shift: Any, mean: Any, var: Any, **settings: Any) -> Any:
    if settings.get("training_mode"):
        raise Unsupported("it normalises by each batch, so export it in evaluation mode")
    variance = var.astype(float) + settings.get("epsilon", 1e-5)
    return signals.normalise(x, mean, variance, gain, shift)


def _dropout(x: Signal, rate: Any = None, is_training: Any = False, **_: Any) -> Signal:
    if is_training:
        raise Unsupported("it drops units at random, so export it in evaluation mode")
    return x


def _cast(x: Signal, to: int, **_: Any) -> Signal:
    if to not in FLOATS:
        raise Unsupported(f"it turns numbers into {TensorProto.DataType.Name(to)}")
    return x


def _clip(x: Signal, low: Any = None, high: Any = None, **ends: float) -> Any:
    return signals.clip(x, ends.get("min", low), ends.get("max", high))


def _selu(x: Signal, alpha: float = 1.6732632423543772, gamma: float = 1.0507009873554805) -> Any:
    return bend(x, shaped("elu", alpha, gamma))


def _total(is_mean: bool, x: Signal, listed: Any = (), **settings: Any) -> Signal:
    axes = list(settings.get("axes", listed))
    if not axes and settings.get("noop_with_empty_axes"):
        return x
    return signals.total(x, axes or range(len(x.shape)), settings.get("keepdims", 1), is_mean)


def _scaler(x: Signal, offset: Any = 0.0, scale: Any = 1.0) -> Any:
    return multiply(signals.subtract(x, np.array(offset)), np.array(scale))


_NAMED = ("Relu", "Tanh", "Sigmoid", "Mish", "Softplus", "Softsign", "HardSwish")
_FUNCTIONS = ("Exp", "Log", "Sqrt", "Sin", "Cos", "Atan", "Asinh", "Erf", "Abs")

OPERATIONS: dict[str, Callable[..., Any]] = {
    **{name: partial(bend, curve=name.lower()) for name in _NAMED},
    **{name: partial(signals.apply, name.lower()) for name in _FUNCTIONS},
    "Gemm": _gemm,
    "MatMul": signals.matmul,
    "Add": add,
    "Sum": lambda *terms: reduce(add, terms),
    "Sub": signals.subtract,
    "Neg": lambda x: multiply(x, -1.0),
    "Mul": multiply,
    "Div": signals.divide,
    "Pow": signals.power,
    "Reciprocal": lambda x: signals.power(x, -1.0),
    "ReduceSum": partial(_total, False),
    "ReduceMean": partial(_total, True),
    "Identity": lambda x: x,
    "Cast": _cast,
    "Dropout": _dropout,
    "BatchNormalization": _batch_norm,
    "Scaler": _scaler,
    "Shape": lambda x, start=0, end=None: np.array(x.shape[start:end], dtype=np.int64),
    "Gelu": lambda x, approximate=b"": bend(x, "gelu_tanh" if approximate == b"tanh" else "gelu"),
    "Swish": lambda x, alpha=1.0: multiply(x, bend(multiply(x, alpha), "sigmoid")),
    "LeakyRelu": lambda x, alpha=0.01: signals.prelu(x, alpha),
    "PRelu": lambda x, slopes: signals.prelu(x, slopes.astype(float)),
    "Elu": lambda x, alpha=1.0: bend(x, shaped("elu", alpha)),
    "Celu": lambda x, alpha=1.0: bend(x, shaped("elu", alpha, 1, 1 / alpha)),
    "Selu": _selu,
    "HardSigmoid": lambda x, alpha=0.2, beta=0.5: bend(x, shaped("hardsigmoid", alpha, beta)),
    "Clip": _clip,
    "Max": lambda *terms: reduce(signals.maximum, terms),
    "Min": lambda *terms: reduce(signals.minimum, terms),
    "Greater": partial(signals.compare, operator.gt),
    "GreaterOrEqual": partial(signals.compare, operator.ge),
    "Less": partial(signals.compare, operator.lt),
    "LessOrEqual": partial(signals.compare, operator.le),
    "Where": signals.where,
}
SOFTMAXES = {"Softmax": "softmax", "LogSoftmax": "log_softmax"}
# These only move the entries of their first input, or of all of them for Concat.
REARRANGING = {
    *("Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Expand"),
    *("Concat", "Split", "Slice", "Gather", "GatherND", "ArrayFeatureExtractor"),
}
# These work out constants from other constants, besides the operators above.
FOR_CONSTANTS = {"Constant", "ConstantOfShape", "CastLike", "Equal", "Mod", "Size", "ReduceL2"}
