"""The ways to write Q, Qc or R: numbers, a stack by row, expressions or a callable."""

from collections.abc import Callable
from typing import Any

import numpy as np

from statlin.callables import returns
from statlin.engine.system import Scope
from statlin.kernels import maps
from statlin.models.functions import Formulas, Names, Python, Writing, is_callable, symbolic_array
from statlin.support import axes, checks
from statlin.support.checks import Array


class Noise:
    """A covariance. `numbers` is set if it is given outright, and `writing` if it is computed."""

    def __init__(self, name: str, value: Any) -> None:
        self.name, self.writing = name, Writing()
        self.numbers: Array | None = None
        self.shape: tuple[int, ...] = ()
        if is_callable(value):
            self.writing = Python(name, value)
        elif (symbolic := symbolic_array(value)) is not None:
            if symbolic.ndim > 2 or len(set(symbolic.shape)) > 1:
                raise ValueError(f"{name} must be square, got shape {symbolic.shape}")
            self.writing, self.shape = Formulas(name, list(symbolic.flat)), symbolic.shape
        else:
            self.numbers = checks.read_only(
                checks.as_covariance(name, checks.as_array(name, value))
            )
            self.shape = self.numbers.shape

    @property
    def function(self) -> Writing:
        return self.writing

    @property
    def size(self) -> int | None:
        return self.shape[-1] if self.shape else None

    @property
    def varies_by_row(self) -> bool:
        return len(self.shape) == 3

    def check(self, names: Names, size: int) -> None:
        self.writing.check(self.name, names)
        checks.check_covariance_shape(self.name, self.shape, size)

    def resolve(self, names: Names, size: int) -> Array | Callable[[Scope], maps.Map]:
        """The variances, the matrix, or a builder of a map whose value is the flattened matrix."""
        if self.numbers is not None and not self.varies_by_row:
            return self.numbers if self.numbers.ndim else np.full(size, self.numbers)
        return lambda scope: self._build(names, size, scope)

    def _build(self, names: Names, size: int, scope: Scope) -> maps.Map:
        writing, name = self.writing, self.name
        if isinstance(writing, Formulas):
            entries = np.array(writing.expressions, dtype=object).reshape(self.shape)
            flat = list(checks.expand_covariance(name, entries, size).flat)
            return Formulas(name, flat, has_slope=False).build(name, names, size * size, scope)
        if self.numbers is not None:
            values = self.numbers.reshape(-1, size * size)
            arrays = maps.buffers(0, size * size)
            return maps.Table(
                evaluate=maps.table.address, given=scope.given, values=values, **arrays
            )
        assert isinstance(writing, Python)
        f = maps.Map(
            given=scope.given,
            **maps.buffers(len(names.variables), size * size, has_slope=False),
        )
        function, x, target = writing.bind(names, scope.given), f.x, f.value.reshape(size, size)

        what = f"what {name} returns"

        def evaluate() -> None:
            result = axes.square_in_order(what, function(x), names.outputs, is_unnamed=True)
            target[:] = as_matrix(what, result, size)

        f.evaluate = scope.callbacks.stage(
            evaluate if scope.draws else returns.repeating(name, evaluate, target)
        )
        return f


def as_matrix(name: str, value: Any, size: int) -> Array:
    """One covariance as a matrix. Whether it is semidefinite is left to the kernels."""
    matrix = checks.expand_covariance(name, checks.as_array(name, value, finite=False), size)
    if matrix.shape != (size, size):
        raise ValueError(f"{name} must have shape {(size, size)}, got shape {matrix.shape}")
    return matrix
