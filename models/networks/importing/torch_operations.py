"""PyTorch's basic operations on signals. Each takes the arguments of its ATen schema, in order."""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

from statlin.models.networks.importing import signals
from statlin.models.networks.importing.refusals import Unsupported
from statlin.models.networks.importing.signals import Signal, Value, add, bend, multiply, shaped


def _times(x: Value, factor: float) -> Any:
    return x if factor == 1 else multiply(x, factor)


def _add_product(bias: Value, x: Value, y: Value, beta: float, alpha: float) -> Any:
    return add(_times(signals.matmul(x, y), alpha), _times(bias, beta))


def _batched_product(*factors: Any) -> Signal:
    """As `einsum` leaves a matrix product."""
    if factors[0].shape[0] != 1:
        raise Unsupported("it multiplies a stack of matrices")
    x, y = (each.at(each.places[0]) if isinstance(each, Signal) else each[0] for each in factors)
    product = signals.matmul(x, y)
    return product.at(product.places[None])


def _divide(x: Value, y: Value, rounding_mode: str | None = None) -> Any:
    if rounding_mode:
        raise Unsupported("it rounds a quotient")
    return signals.divide(x, y)


def _batch_norm(
    x: Signal, gain: Any, shift: Any, mean: Any, var: Any, is_training: bool, _: float, eps: float
) -> Any:
    if is_training:
        raise Unsupported("it normalises by the statistics of each batch")
    gain = 1.0 if gain is None else gain
    return signals.normalise(x, mean, var + eps, gain, 0.0 if shift is None else shift)


def _random_relu(x: Signal, _: Value, low: float, high: float, is_training: bool, __: Any) -> Any:
    if is_training:
        raise Unsupported("it draws random numbers")
    return signals.prelu(x, (low + high) / 2)


def _total(is_mean: bool, x: Signal, *options: Any) -> Signal:
    axes, keeps_axes = options[:2] if len(options) > 1 else (None, False)
    return signals.total(x, axes or range(len(x.shape)), keeps_axes, is_mean)


def _threshold(x: Signal, level: float, below: float) -> Signal:
    return signals.where(signals.compare(operator.gt, x, level), x, below)


def _hardshrink(x: Signal, level: float) -> Signal:
    return signals.where(signals.compare(lambda a, b: (a > b) | (a < -b), x, level), x, 0.0)


_NAMED = ("relu", "tanh", "sigmoid", "silu", "mish", "hardsigmoid", "hardswish")
_FUNCTIONS = ("exp", "expm1", "log", "log1p", "sqrt", "sin", "cos", "atan", "asinh", "erf", "abs")

OPERATIONS: dict[str, Callable[..., Any]] = {
    **{name: partial(bend, curve=name) for name in _NAMED},
    **{name: partial(signals.apply, name) for name in _FUNCTIONS},
    **{
        name: partial(signals.compare, getattr(operator, name)) for name in ("gt", "ge", "lt", "le")
    },
    **dict.fromkeys(("mm", "mv", "dot"), signals.matmul),
    **dict.fromkeys(("addmm", "addmv"), _add_product),
    "add": lambda x, y, alpha: add(x, _times(y, alpha)),
    "sub": lambda x, y, alpha: add(x, _times(y, -alpha)),
    "rsub": lambda x, y, alpha: add(y, _times(x, -alpha)),
    "neg": lambda x: multiply(x, -1.0),
    "mul": multiply,
    "div": _divide,
    "pow": signals.power,
    "reciprocal": lambda x: signals.power(x, -1.0),
    "rsqrt": lambda x: signals.power(x, -0.5),
    "bmm": _batched_product,
    "sum": partial(_total, False),
    "mean": partial(_total, True),
    "clone": lambda x, *_: x,
    "_to_copy": lambda x, *_: x,
    "copy": lambda _, source, __: source,
    "native_batch_norm": _batch_norm,
    "gelu": lambda x, approximate: bend(x, "gelu_tanh" if approximate == "tanh" else "gelu"),
    "leaky_relu": signals.prelu,
    "_prelu_kernel": signals.prelu,
    "rrelu_with_noise": _random_relu,
    "elu": lambda x, *settings: bend(x, shaped("elu", *settings)),
    "celu": lambda x, alpha: bend(x, shaped("elu", alpha, 1, 1 / alpha)),
    "softplus": lambda x, *settings: bend(x, shaped("softplus", *settings)),
    "log_sigmoid_forward": lambda x: bend(x, shaped("softplus", -1)),
    "hardtanh": signals.clip,
    "clamp": signals.clip,
    "clamp_min": lambda x, low: signals.clip(x, low, None),
    "clamp_max": lambda x, high: signals.clip(x, None, high),
    "threshold": _threshold,
    "hardshrink": _hardshrink,
    "softshrink": lambda x, level: signals.subtract(x, signals.clip(x, -level, level)),
    "maximum": signals.maximum,
    "minimum": signals.minimum,
    "where": signals.where,
}
SOFTMAXES = {"_softmax": "softmax", "_log_softmax": "log_softmax"}
# These only move the entries of their first argument.
REARRANGING = {"cat", "stack", "index", "index_select", "gather", "flip", "roll", "repeat"}
# These read only a shape.
SHAPED_LIKE = {
    *(f"{fill}_like" for fill in ("empty", "zeros", "ones", "full")),
    *(f"new_{fill}" for fill in ("empty", "zeros", "ones", "full")),
}
