"""Reads a PyTorch module by running a copy of it once, and following each basic operation.

So it does not matter how `forward` is written. Signals are kept by the memory that they fill,
which makes views, and writes through them, come out right with no further work.
"""

import copy
import inspect
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain
from typing import Any

import numpy as np
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from statlin.backend import Indices
from statlin.models.networks.importing import signals
from statlin.models.networks.importing import torch_operations as operations
from statlin.models.networks.importing.checking import Reading, as_rows
from statlin.models.networks.importing.refusals import Unsupported, refusal
from statlin.models.networks.importing.signals import Signal, Value
from statlin.support import checks
from statlin.support.checks import Array

WIDEST_GUESS = 256  # inputs, where no parameter's shape tells
TRIAL_ROWS = 7


def read(module: Any) -> Reading:
    if not isinstance(module, torch.nn.Module):
        raise TypeError(
            f"module must be a torch.nn.Module, got {checks.brief(module)}; for a file or a "
            "state_dict, build the module and load its weights first"
        )
    with torch.inference_mode(False), torch.no_grad():
        twin = _Twin(module)
        *rows, width = twin.input_shape()
        start = signals.new_input(*[1] * len(rows), width)
        end = _Tracer(twin).follow(start)

    def original(X: Array) -> Array:
        with torch.no_grad():
            table = torch.tensor(X, dtype=twin.dtype)
            batches = [table] if rows == [TRIAL_ROWS] else table.reshape(-1, *start.shape)
            results = [list(map(_as_array, twin.run(batch))) for batch in batches]
        return np.vstack([as_rows(outputs, len(X) // len(batches)) for outputs in results])

    return Reading(twin.label, start, end, original)


def refuses_arrays(module: Any) -> bool:
    """Whether a copy of it is seen to need tensors. Some modules convert arrays themselves."""
    if type(module).__call__ is not torch.nn.Module.__call__:  # it may ask for u, t or dt
        return False
    try:
        twin = _Twin(module)
    except Exception:  # nothing can be tried, so the callable gets the benefit of the doubt
        return False
    try:
        twin.module(np.ones(next(twin.widths())))
    except Exception as error:  # any other kind may come from the guess at its width
        return isinstance(error, (TypeError, AttributeError))
    return False


def _as_array(tensor: Any) -> Array:
    return np.array(tensor.detach().double().numpy())


class _Twin:
    """A copy of the user's module in evaluation mode, which knows what layer it is in."""

    def __init__(self, module: Any) -> None:
        module = getattr(module, "_orig_mod", module)  # from torch.compile
        self.label = f"the module {type(module).__name__}"
        # A weight worked out from others, as by pruning, cannot be copied with its history.
        derived = {
            id(value): value.detach().clone()
            for layer in module.modules()
            for value in vars(layer).values()
            if isinstance(value, torch.Tensor) and not value.is_leaf
        }
        self.module = copy.deepcopy(module, derived).cpu()
        self.module.eval()
        self.tensors = list(chain(self.module.parameters(), self.module.buffers()))
        kinds = [tensor.dtype for tensor in self.tensors if tensor.is_floating_point()]
        self.dtype = kinds[0] if kinds else torch.float32
        if self.dtype.itemsize < 4:  # too coarse to check against
            self.module.float()
            self.dtype = torch.float32
        self.inside = [self.label]
        for name, layer in self.module.named_modules():
            if name and not isinstance(layer, torch.jit.ScriptModule):
                self._watch(layer, f"the layer {name!r} ({type(layer).__name__})")

    def _watch(self, layer: Any, label: str) -> None:
        def leave(*_: object) -> None:
            self.inside.pop()

        layer.register_forward_pre_hook(lambda *_: self.inside.append(label))
        layer.register_forward_hook(leave)

    def run(self, x: Any) -> list[Any]:
        self.inside = [self.label]
        result = self.module(x)
        return list(result) if isinstance(result, (tuple, list)) else [result]

    def widths(self) -> Iterator[int]:
        """Counts of inputs to try. 1 comes late, since it broadcasts against anything."""
        sizes = [tensor.shape[1] for tensor in self.tensors if tensor.ndim == 2]
        others = [size for tensor in self.tensors for size in tensor.shape]
        guesses = sorted({*sizes, *others, *range(2, WIDEST_GUESS + 1)} - {0, 1})
        return iter(dict.fromkeys([*sizes[:1], *guesses, 1]))

    def input_shape(self) -> tuple[int, ...]:
        """Of a batch, or of one sample if it takes no batches. If none runs, the likeliest."""
        self._check_arguments()
        for rows in ((TRIAL_ROWS,), (), (1,)):
            for width in self.widths():
                try:
                    outputs = self.run(torch.ones(*rows, width, dtype=self.dtype))
                    if rows != (TRIAL_ROWS,) or all(len(each) == TRIAL_ROWS for each in outputs):
                        return (*rows, self._columns_read(rows, width))
                except Exception:  # the user's own code may raise anything
                    continue
        return 1, next(self.widths())

    def _columns_read(self, rows: tuple[int, ...], width: int) -> int:
        """A module that picks its columns also runs on wider rows, so drop those it never reads."""
        x = torch.tensor(np.random.default_rng(0).uniform(size=(*rows, width)), dtype=self.dtype)
        with suppress(Exception):  # it needs the column
            expected = self.run(x.clone())
            while width > 1 and all(
                map(torch.equal, self.run(x[..., : width - 1].clone()), expected)
            ):
                width -= 1
        return width

    def _check_arguments(self) -> None:
        if isinstance(self.module, torch.jit.ScriptModule):
            return
        try:
            inspect.signature(self.module.forward).bind(None)
        except TypeError:
            reason = "its forward must take one tensor, so wrap it in a module that splits one"
            raise refusal(self.label, reason) from None


def _memory(tensor: Any) -> int:
    return int(tensor.untyped_storage().data_ptr())


def _places(tensor: Any) -> Indices:
    """Where each entry lies in the tensor's memory."""
    steps = [np.arange(n) * step for n, step in zip(tensor.shape, tensor.stride(), strict=True)]
    return np.asarray(sum(np.ix_(*steps), tensor.storage_offset()))


class _Tracer(TorchDispatchMode):  # type: ignore[misc]
    def __init__(self, twin: _Twin) -> None:
        super().__init__()
        self.twin = twin
        self.held: dict[int, Signal] = {}  # by address: all of that memory, as a vector
        self.alive: list[Any] = []  # so that no address is used twice
        self.failure: ValueError | None = None

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # or PyTorch loads its compiler, which takes seconds

    def follow(self, start: Signal) -> Signal:
        x = torch.ones(start.shape, dtype=self.twin.dtype)
        self._write(x, start)
        try:
            with self:
                outputs = self.twin.run(x)
        except Exception as error:
            reason = f"it does not take a row of numbers; with {start.shape[-1]} it says: {error}"
            raise self.failure or refusal(self.twin.inside[-1], reason) from None
        if self.failure:
            raise self.failure
        if not all(isinstance(output, torch.Tensor) for output in outputs):
            raise refusal(self.twin.label, "it must return a tensor, or a tuple of them")
        if not self._depends(outputs):
            raise refusal(self.twin.label, "its output does not follow from its input in PyTorch")
        return signals.side_by_side(self._read(outputs))

    def __torch_dispatch__(self, func: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        try:
            value = self._trace(func, args, kwargs)
        except Unsupported as reason:
            self.failure = self.failure or refusal(self.twin.inside[-1], reason)
            value = None
        result = func(*args, **kwargs)
        if value is not None:
            self._write(result[0] if isinstance(result, tuple) else result, value)
        return result

    def _trace(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        """What the operation writes, unless that is a constant or is already in memory."""
        name = func.overloadpacket.__name__.removesuffix("_")  # which marks one that is in place
        if self.failure:
            return None
        depends = self._depends([args, *kwargs.values()])
        if torch.Tag.nondeterministic_seeded in func.tags and not depends:
            raise Unsupported(f"it draws random numbers ({name}), even in evaluation mode")
        is_view = func.is_view or torch.Tag.inplace_view in func.tags or name == "_unsafe_view"
        if is_view or name in operations.SHAPED_LIKE or not depends:
            return None
        schema = func._schema.arguments  # noqa: SLF001
        given = [
            *args,
            *(kwargs.get(each.name, each.default_value) for each in schema[len(args) :]),
        ]
        if not (kwargs.get("dtype") or torch.float32).is_floating_point:
            raise Unsupported("it turns numbers into integers")
        if name in operations.REARRANGING and not self._depends(args[1:]):
            return self._rearranged(func, args, kwargs)
        if name in operations.SOFTMAXES:
            curve = operations.SOFTMAXES[name]
            return signals.softmax(self._read(args[0]), args[1], curve, self.twin.inside[-1])
        if name in ("_local_scalar_dense", "is_nonzero"):
            raise Unsupported("it reads a value into Python, as in a branch on the input")
        if name not in operations.OPERATIONS or any(each.is_out for each in schema):
            raise Unsupported(f"a BNN has no operation like {name}")
        return operations.OPERATIONS[name](*self._read(given))

    def _rearranged(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Signal:
        """The operation moves the entries' places as it would move the entries."""
        is_list = isinstance(args[0], (list, tuple))
        node, places = signals.pooled(self._read(args[0] if is_list else args[:1]))
        tensors = [torch.tensor(each) for each in places]
        return Signal(node, func(tensors if is_list else tensors[0], *args[1:], **kwargs).numpy())

    def _depends(self, item: Any) -> bool:
        if isinstance(item, (list, tuple)):
            return any(map(self._depends, item))
        return isinstance(item, torch.Tensor) and item.numel() > 0 and _memory(item) in self.held

    def _read(self, item: Any) -> Any:
        if isinstance(item, (list, tuple)):
            return list(map(self._read, item))
        if self._depends(item):
            whole = self.held[_memory(item)]
            return whole.at(whole.places[_places(item)])
        return _as_array(item) if isinstance(item, torch.Tensor) else item

    def _write(self, tensor: Any, value: Value) -> None:
        size = tensor.untyped_storage().nbytes() // tensor.element_size()
        places = np.arange(size)
        if isinstance(value, Signal) and tensor.numel() == size:
            node = value.node
            places[_places(tensor)] = value.places
        else:  # the rest of the memory stays as it is
            rest = self.held.get(_memory(tensor))
            before = rest or np.nan_to_num(_as_array(tensor.as_strided([size], [1], 0)))
            pool, (_, new) = signals.pooled([before, value])
            places[_places(tensor)] = new
            node = Signal(pool, places).flat()
            places = np.arange(size)
        self.held[_memory(tensor)] = Signal(node, places)
        self.alive.append(tensor)
