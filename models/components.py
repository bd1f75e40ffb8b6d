"""Dynamics and sensors: a function of the state, and the noise on it."""

import copy
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np

from statlin import gaussian
from statlin.models.functions import (
    Formulas,
    Matrices,
    Python,
    Writing,
    is_callable,
    symbolic_array,
)
from statlin.models.networks.bnn import BNN
from statlin.models.noise import Noise
from statlin.support import axes, checks
from statlin.support.axes import Labelled
from statlin.support.checks import Immutable


class Piece(Immutable):
    """What dynamics and sensors share. `_writing_for` gives the function once names are known."""

    jacobian: Any
    _function: Any
    _B: Any
    _keys: tuple[str, ...] | None
    _writing: Writing | None  # None for a network, or for matrices with symbols in them
    _noise: Noise
    _symbolic_noise: Any  # a copy, since the caller may go on to change a matrix of expressions
    _labelled: Mapping[str, Labelled] = {}  # the matrices that came with names, by argument

    @property
    def _inner(self) -> Any:  # SHIM
        from types import SimpleNamespace

        return SimpleNamespace(
            noise=self._noise,
            outputs=getattr(self, "outputs", None),
            is_continuous=isinstance(self, Continuous),
            dt=getattr(self, "dt", None),
            max_step=getattr(self, "max_step", None),
        )

    def _unlabel(self, name: str, value: Any) -> Any:
        """The plain values of a matrix. Its names are kept until the model's are known."""
        gaussian.check_matrix_size(name, value)
        found = None if value is None or is_callable(value) else axes.read(name, value)
        others = {key: item for key, item in self._labelled.items() if key != name}
        self._set(_labelled=others if found is None else {**others, name: found})
        return value if found is None else found.values

    def _state_labels(self) -> axes.Axis:
        """The names that its matrices give to the states."""
        raise NotImplementedError

    def _in_order(self, states: Sequence[str], inputs: Sequence[str], is_unnamed: bool) -> Self:
        """A copy whose labelled matrices are in the order of a model's states and inputs."""
        raise NotImplementedError

    def _read(self, name: str, function: Any, B: Any, jacobian: Any) -> Any:
        """Check the function, and return a copy that is safe to keep."""
        keys: tuple[str, ...] | None = None
        writing: Writing | None = None
        if jacobian is not None and not is_callable(function):
            raise ValueError(
                f"jacobian goes with a callable {name}; others are differentiated exactly"
            )
        if isinstance(function, Writing):
            writing = function
        elif isinstance(function, Mapping):
            keys, function = checks.as_names(f"the keys of {name}", function.keys()), dict(function)
            if not keys:
                raise ValueError(f"{name} must have at least one expression")
            writing = Formulas(name, list(function.values()))
        elif is_callable(function):
            writing = Python(name, function, jacobian)
        elif not isinstance(function, BNN):
            function = _as_matrix(name, self._unlabel(name, function))
            B = None if B is None else _as_matrix("B", self._unlabel("B", B), is_column=True)
            if function.dtype != object and (B is None or B.dtype != object):
                writing = Matrices(function, B)
        if B is not None and getattr(function, "ndim", 0) < 2:
            raise ValueError(
                f"B goes with a matrix {name}; other functions take the input themselves"
            )
        self._set(_function=function, _B=B, _keys=keys, _writing=writing, jacobian=jacobian)
        return function

    def __repr__(self) -> str:
        noise = self._noise.name
        function, spread = (
            checks.brief(item.tolist() if isinstance(item, np.ndarray) and item.size < 99 else item)
            for item in (self._function, getattr(self, noise))
        )
        return f"{type(self).__name__}({function}, {noise}={spread})"

    def _with_noise(self, value: Any) -> Self:
        piece = copy.copy(self)
        piece._set(**{self._noise.name: piece._read_noise(self._noise.name, value)})
        return piece

    def _with_network(self, bnn: BNN) -> Self:
        piece = copy.copy(self)
        piece._set(_function=bnn, **{"h" if isinstance(self, Sensor) else "f": bnn})
        return piece

    def _read_noise(self, name: str, value: Any) -> Any:
        if not is_callable(value) and (found := axes.read(name, value)) is not None:
            value = found.with_both(name, found.names)  # so that it is symmetric meanwhile
        value = self._unlabel(name, value)
        self._set(_noise=Noise(name, value), _symbolic_noise=symbolic_array(value))
        if self._noise.numbers is not None:
            return self._noise.numbers
        return value if is_callable(value) else copy.deepcopy(value)

    def _writing_for(self, name: str, states: tuple[str, ...], inputs: tuple[str, ...]) -> Writing:
        """For a network, the function that gives its input [x, u]."""
        function, B = self._function, self._B
        if self._writing is not None:
            return self._writing
        if isinstance(function, BNN):
            if not function._architecture.is_plain:
                raise ValueError(f"the BNN used as {name} cannot have Conv or AvgPool layers")
            n, size = len(states), len(states) + len(inputs)
            if function.sizes[0] != size:
                raise ValueError(
                    f"the BNN used as {name} must take the {n} states and {len(inputs)} inputs, "
                    f"but it has {function.sizes[0]} inputs"
                )
            return Matrices(np.eye(size, n), np.eye(size, size - n, -n) if inputs else None)
        from statlin.kernels.maps.formulas import real_symbol

        entries = Formulas(name, list(function.flat))
        if entries.symbols & set(states):  # then these are the outputs, and not coefficients
            if min(function.shape) > 1 or B is not None:
                raise ValueError(
                    f"{name} mentions the states, so it must be a list of expressions, with no B"
                )
            return entries
        rows = 0
        for label, matrix, names in ((name, function, states), ("B", B, inputs)):
            if matrix is not None and matrix.shape != (len(function), len(names)):
                expected = (len(function), len(names))
                raise ValueError(f"{label} must have shape {expected}, got shape {matrix.shape}")
            if matrix is not None:
                rows = rows + matrix @ np.array([real_symbol(item) for item in names])
        return Formulas(name, list(np.ravel(rows)))


def _as_matrix(name: str, value: Any, is_column: bool = False) -> Any:
    """A matrix or a stack of them. A 1-D array is a row, or for B a column."""
    symbolic = symbolic_array(value)
    matrix = checks.as_array(name, value) if symbolic is None else symbolic
    if matrix.ndim > (3 if symbolic is None else 2) or matrix.size == 0:
        raise ValueError(f"{name} must be a matrix or a stack of them, got shape {matrix.shape}")
    return matrix if matrix.ndim > 1 else matrix.reshape((-1, 1) if is_column else (1, -1))


class Dynamics(Piece):
    f: Any
    B: Any

    def _read_dynamics(self, f: Any, B: Any, jacobian: Any) -> None:
        self._set(f=self._read("f", f, B, jacobian))
        self._set(B=self._B)
        if isinstance(self._writing, Matrices) and self.f.shape[-1] != self.f.shape[-2]:
            raise ValueError(f"f must be a square matrix, got shape {self.f.shape}")

    def _state_labels(self) -> axes.Axis:
        for name, matrix in self._labelled.items():
            if found := matrix.rows if name == "B" and matrix.values.ndim > 1 else matrix.names:
                return found
        return None

    def _in_order(self, states: Sequence[str], inputs: Sequence[str], is_unnamed: bool) -> Self:
        piece, noise = copy.copy(self), self._noise.name
        ordered = {
            name: matrix.with_both(name, states, is_unnamed)
            for name, matrix in self._labelled.items()
            if name != "B"
        }
        if (B := self._labelled.get("B")) is not None:
            if B.values.ndim == 1:
                B = Labelled(B.values[:, None], B.columns, None)
            B = B.with_rows("B", states, is_unnamed)
            ordered["B"] = B.with_columns("B", inputs, _are_made_up(inputs))
        if ordered.keys() - {noise}:
            piece._read_dynamics(ordered.get("f", self.f), ordered.get("B", self.B), None)
        if noise in ordered:
            piece._set(**{noise: piece._read_noise(noise, ordered[noise])})
        return piece


def _are_made_up(inputs: Sequence[str]) -> bool:
    return tuple(inputs) in (("u",), tuple(f"u{k}" for k in range(len(inputs))))


class Discrete(Dynamics):
    """x[k+1] = f(x[k], u[k]) + w,  w ~ N(0, Q).

    f: a matrix, with `B` for the input; a dict {state: SymPy expression}; a callable of x and
        any of u, t, dt and p, with an optional `jacobian` of that signature; or a BNN of [x, u].
    Q: a covariance, a stack whose entry k is the step out of row k, expressions or a callable.
    dt: the length of a step. A gap then takes gap/dt steps; without it, each new time takes one.
    """

    Q: Any
    dt: float | None

    def __init__(
        self, f: Any, *, Q: Any, B: Any = None, jacobian: Any = None, dt: float | None = None
    ) -> None:
        self._read_dynamics(f, B, jacobian)
        period = None if dt is None else checks.as_number("dt", dt, above=0)
        self._set(Q=self._read_noise("Q", Q), dt=period)


class Continuous(Dynamics):
    """dx/dt = f(x, u) + white noise of spectral density Qc, in (state units)² per unit time.

    f, B and jacobian are as for `Discrete`. A linear f is discretised exactly for any time step.
    Any other is integrated, with its slope and its noise, to a relative error near 1e-8 a step.
    max_step: keeps integration steps between max_step/16 and max_step. Give it for a
        discontinuous f, on which the error control would stall.
    """

    Qc: Any
    max_step: float | None

    def __init__(
        self, f: Any, *, Qc: Any, B: Any = None, jacobian: Any = None, max_step: float | None = None
    ) -> None:
        self._read_dynamics(f, B, jacobian)
        longest = None if max_step is None else checks.as_number("max_step", max_step, above=0)
        self._set(Qc=self._read_noise("Qc", Qc), max_step=longest)


class Sensor(Piece):
    """y = h(x, u) + v,  v ~ N(0, R).

    h: a matrix, a dict {output name: SymPy expression}, a callable or a BNN, as for `Discrete`.
    outputs: the outputs' names, which pick their columns from a DataFrame.
    angles: the outputs, by name or index, whose residuals wrap to [−π, π).
    """

    h: Any
    R: Any
    outputs: tuple[str, ...] | None
    angles: tuple[Any, ...]

    def __init__(
        self, h: Any, *, R: Any, outputs: Any = None, angles: Any = (), jacobian: Any = None
    ) -> None:
        self._set(h=self._read("h", h, None, jacobian))
        names = self._keys if outputs is None else checks.as_names("outputs", outputs)
        if self._keys not in (None, names):
            raise ValueError(f"outputs must match the keys of h, {self._keys}, got {names}")
        checks.warn_of_values("angles", angles)
        self._set(outputs=names, angles=tuple(checks.as_items(angles)))
        rows = None
        if (matrix := self._labelled.get("h")) is not None:
            matrix = matrix.with_rows("h", names or matrix.rows or ())
            self._set(h=self._read("h", matrix, None, None))
            rows = matrix.rows
        self._set(R=self._read_noise("R", self._noise_in_order(R, names or rows)))

    def _noise_in_order(self, R: Any, outputs: axes.Axis) -> Any:
        found = None if is_callable(R) else axes.read("R", R)
        if found is None:
            return R
        return found.with_both("R", outputs or found.names, self.outputs is None).values

    def _state_labels(self) -> axes.Axis:
        matrix = self._labelled.get("h")
        return None if matrix is None or matrix.values.dtype == object else matrix.columns

    def _in_order(self, states: Sequence[str], inputs: Sequence[str], is_unnamed: bool) -> Self:
        piece, matrix = copy.copy(self), self._labelled["h"]
        is_list = matrix.values.ndim == 1 and matrix.values.dtype == object
        if is_list and Formulas("h", list(matrix.values)).symbols & set(states):
            matrix = matrix.with_columns(
                "h", self.outputs or matrix.names
            )  # the outputs themselves
        else:
            matrix = matrix.with_columns("h", states, is_unnamed)
        piece._set(h=piece._read("h", matrix, None, None))
        return piece
