"""What the dynamics or a sensor holds: its function and its noise, as the user gave them.

Neither knows the model's names. Once those are known, `in_order` sorts labelled matrices, and
`GivenFunction.spec_for` gives the `FunctionSpec`.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from statlin.models import entries, network_calls
from statlin.models.entries import RotationEntry
from statlin.models.functions import (
    Formulas,
    FunctionSpec,
    Matrices,
    Python,
    ShownCall,
    UserFunction,
    is_callable,
    symbolic_array,
)
from statlin.models.names import ModelNames, made_up_inputs
from statlin.models.networks.bnn import BNN
from statlin.models.networks.importing.advice import refuse_foreign
from statlin.models.noise import Noise, without_labels
from statlin.models.noise_symbols import NoiseSymbols
from statlin.models.rotation import Rotation
from statlin.models.rotation_maps import RotationFormulas
from statlin.support import axes, checks
from statlin.support.axes import Labelled
from statlin.support.checks import Immutable
from statlin.support.facade import inside


class NetworkInput(Matrices):
    """Stands for a BNN that is a whole f or h. Its map gives the network's input, [x, u]."""

    def __init__(self, label: str, bnn: BNN, states: int, inputs: int) -> None:
        if not inside(bnn).architecture.is_plain:
            raise ValueError(f"the BNN used as {label} cannot have Conv or AvgPool layers")
        size = states + inputs
        if bnn.sizes[0] != size:
            raise ValueError(
                f"the BNN used as {label} must take the {states} states and {inputs} inputs, "
                f"but it has {bnn.sizes[0]} inputs"
            )
        super().__init__(np.eye(size, states), np.eye(size, inputs, -states) if inputs else None)
        self.sizes = bnn.sizes

    def equations(self, names: ModelNames) -> None:
        return None

    def summary(self, names: ModelNames) -> ShownCall:
        return ShownCall(f"BNN{list(self.sizes)}", names.states + names.inputs)


@dataclass(frozen=True, eq=False)
class GivenFunction(Immutable):
    """The argument f or h, checked and safe to keep."""

    name: str
    value: Any  # what the user reads back: a matrix, a dict, a callable, a BNN or a FunctionSpec
    spec: FunctionSpec | None = None  # None for a BNN, or for matrices with symbols in them
    B: NDArray[Any] | None = None
    jacobian: UserFunction | None = None
    keys: tuple[str, ...] | None = None  # of a dict of expressions, one for each entry
    rotations: tuple[RotationEntry, ...] = ()  # among those
    labelled: Mapping[str, Labelled] = field(default_factory=dict)  # by argument

    def __post_init__(self) -> None:
        self._set(value=self.value, B=self.B)  # which makes arrays read-only

    @classmethod
    def read(
        cls, name: str, value: Any, B: object = None, jacobian: UserFunction | None = None
    ) -> Self:
        refuse_foreign(name, value)
        if jacobian is not None and not is_callable(value):
            raise ValueError(
                f"jacobian goes with a callable {name}; others are differentiated exactly"
            )
        if isinstance(value, FunctionSpec):
            given = cls(name, value, value)
        elif isinstance(value, Mapping):
            given = cls._read_entries(name, entries.read(name, value))
        elif isinstance(value, Rotation):
            raise TypeError(f"{name} must be a dict, in which a Rotation is the value of its key")
        elif is_callable(value):
            given = cls(name, value, Python(name, value, jacobian), jacobian=jacobian)
        elif isinstance(value, BNN):
            given = cls(name, value)
        else:
            return cls._read_matrices(name, value, B)
        if B is not None:
            raise ValueError(
                f"B goes with a matrix {name}; other functions take the input themselves"
            )
        return given

    @classmethod
    def _read_entries(cls, name: str, found: entries.Entries) -> Self:
        formulas = Formulas(name, found.expressions, shows_as_given=True)
        given = cls(name, found.given, formulas, keys=found.names, rotations=found.rotations)
        if all(rotation.is_rate for rotation in found.rotations):
            return given
        return replace(given, spec=RotationFormulas(formulas, given.rotation_places))

    @classmethod
    def _read_matrices(cls, name: str, value: object, B: object) -> Self:
        labelled: dict[str, Labelled] = {}

        def read(argument: str, given: object) -> NDArray[Any]:
            values, found = without_labels(argument, given)
            if found is not None:
                labelled[argument] = found
            return _as_matrix(argument, values, is_column=argument == "B")

        A = read(name, value)
        gains = None if B is None else read("B", B)
        is_numeric = A.dtype != object and (gains is None or gains.dtype != object)
        return cls(name, A, Matrices(A, gains) if is_numeric else None, gains, labelled=labelled)

    @property
    def rotation_places(self) -> tuple[int, ...]:
        """The first of each rotation's three entries."""
        return tuple((self.keys or ()).index(rotation.names[0]) for rotation in self.rotations)

    @property
    def bnn(self) -> BNN | None:
        return self.value if isinstance(self.value, BNN) else None

    def spec_for(self, label: str, names: ModelNames) -> FunctionSpec:
        """The function in a model with these names. Messages call it `label`."""
        if self.spec is not None:
            return self.spec
        if self.bnn is not None:
            return NetworkInput(label, self.bnn, len(names.states), len(names.inputs))
        listed = Formulas(label, self.value.flat)
        if listed.symbols.isdisjoint(names.states):
            return self._multiplied_out(label, names)
        # These are the outputs themselves, and not coefficients.
        if min(self.value.shape) > 1 or self.B is not None:
            raise ValueError(
                f"{label} mentions the states, so it must be a list of expressions, with no B"
            )
        return listed

    def _multiplied_out(self, label: str, names: ModelNames) -> Formulas:
        """A x + B u, for matrices with symbols in them."""
        from statlin.kernels.maps.formulas import real_symbol

        rows = np.zeros(len(self.value), dtype=object)
        for what, matrix, vector in (
            (label, self.value, names.states),
            ("B", self.B, names.inputs),
        ):
            if matrix is None:
                continue
            expected = (len(rows), len(vector))
            if matrix.shape != expected:
                raise ValueError(f"{what} must have shape {expected}, got shape {matrix.shape}")
            rows = rows + matrix @ np.array([real_symbol(name) for name in vector])
        return Formulas(label, rows)


def _as_matrix(name: str, value: object, is_column: bool) -> NDArray[Any]:
    """A matrix or a stack of them. A 1-D array is a row, or for B a column."""
    symbolic = symbolic_array(value)
    matrix = checks.as_array(name, value) if symbolic is None else symbolic
    if matrix.ndim > (3 if symbolic is None else 2) or matrix.size == 0:
        raise ValueError(f"{name} must be a matrix or a stack of them, got shape {matrix.shape}")
    return matrix if matrix.ndim > 1 else matrix.reshape((-1, 1) if is_column else (1, -1))


class PythonArgument(NamedTuple):
    """An argument of the dynamics or a sensor that is a Python callable."""

    name: str
    function: UserFunction
    spec: Python


@dataclass(frozen=True, eq=False)
class ComponentSpec:
    """What the dynamics and sensors share. The fields with defaults belong to only one of them."""

    function: GivenFunction
    noise: Noise
    symbols: NoiseSymbols = field(default_factory=NoiseSymbols)
    is_continuous: bool = False
    dt: float | None = None
    max_step: float | None = None
    outputs: tuple[str, ...] | None = None
    angles: tuple[Any, ...] = ()  # names, symbols or indices, as they were given

    def __post_init__(self) -> None:
        entries.check_rates(self.function.rotations, self.is_continuous)

    @property
    def has_labels(self) -> bool:
        return bool(self.function.labelled) or self.noise.labelled is not None

    def state_labels(self) -> axes.Axis:
        """The names that its matrices give to the states."""
        raise NotImplementedError

    def in_order(self, states: Sequence[str], inputs: Sequence[str], is_unnamed: bool) -> Self:
        """A copy whose labelled matrices are in the order of a model's states and inputs."""
        raise NotImplementedError

    def saved_fields(self) -> dict[str, object]:
        """The arguments of the public class's constructor."""
        raise NotImplementedError

    def with_noise(self, value: object) -> Self:
        return replace(self, noise=Noise(self.noise.name, value))

    def with_symbol_factors(self, factors: Mapping[str, float]) -> Self:
        """With the variances of some noise symbols multiplied."""
        return replace(self, symbols=self.symbols.times(factors))

    def noise_uses(self, name: str) -> bool:
        """Whether a variance may depend on the state, input or parameter of this name."""
        return self.noise.function.uses(name) or self.symbols.function.uses(name)

    def with_network(self, bnn: BNN) -> Self:
        return replace(self, function=GivenFunction(self.function.name, bnn))

    def with_called_network(self, name: str, old: BNN, new: BNN) -> Self:
        """With another network wherever its expressions call one."""
        given = self.function
        value, B = network_calls.replaced((given.value, given.B), name, old, new)
        return replace(self, function=GivenFunction.read(given.name, value, B))

    def callables(self) -> Iterator[PythonArgument]:
        spec = self.function.spec
        if isinstance(spec, Python):
            yield PythonArgument(self.function.name, spec.function, spec)
            if spec.jacobian is not None:
                yield PythonArgument("jacobian", spec.jacobian, spec)
        noise = self.noise.function
        if isinstance(noise, Python):
            yield PythonArgument(self.noise.name, noise.function, noise)


class DynamicsSpec(ComponentSpec):
    @staticmethod
    def read_function(f: object, B: object, jacobian: UserFunction | None) -> GivenFunction:
        given = GivenFunction.read("f", f, B, jacobian)
        if isinstance(given.spec, Matrices) and given.spec.size != given.spec.A.shape[-1]:
            raise ValueError(f"f must be a square matrix, got shape {given.spec.A.shape}")
        return given

    def state_labels(self) -> axes.Axis:
        for name, matrix in {**self.function.labelled, "noise": self.noise.labelled}.items():
            if matrix is None:
                continue
            found = matrix.rows if name == "B" and matrix.values.ndim > 1 else matrix.names
            if found:
                return found
        return None

    def in_order(self, states: Sequence[str], inputs: Sequence[str], is_unnamed: bool) -> Self:
        function = self.function
        noise = self.noise
        f: object = function.value
        B: object = function.B
        if "f" in function.labelled:
            f = function.labelled["f"].with_both("f", states, is_unnamed)
        if noise.labelled is not None:
            noise = Noise(noise.name, noise.labelled.with_both(noise.name, states, is_unnamed))
        if (gains := function.labelled.get("B")) is not None:
            if gains.values.ndim == 1:
                gains = Labelled(gains.values[:, None], gains.columns, None)
            gains = gains.with_rows("B", states, is_unnamed)
            are_made_up = tuple(inputs) in (made_up_inputs(len(inputs)), ("u0",))
            B = gains.with_columns("B", inputs, are_made_up)
        if function.labelled:
            function = self.read_function(f, B, None)
        return replace(self, function=function, noise=noise)

    def saved_fields(self) -> dict[str, object]:
        step = {"max_step": self.max_step} if self.is_continuous else {"dt": self.dt}
        return {
            "f": self.function.value,
            self.noise.name: self.noise.saved_value(),
            "B": self.function.B,
            "jacobian": self.function.jacobian,
            **step,
            **self.symbols.saved_fields(),
        }


class SensorSpec(ComponentSpec):
    @classmethod
    def read(
        cls,
        h: object,
        R: object,
        noise: object,
        outputs: object,
        angles: object,
        jacobian: UserFunction | None,
    ) -> Self:
        if isinstance(h, Rotation):
            stem = inside(h).name or "rotation"
            h = {stem if outputs is None else checks.as_names("outputs", outputs): h}
            outputs = None
        function = GivenFunction.read("h", h, None, jacobian)
        names = function.keys if outputs is None else checks.as_names("outputs", outputs)
        if function.keys not in (None, names):
            raise ValueError(f"outputs must match the keys of h, {function.keys}, got {names}")
        checks.warn_of_values("angles", angles)
        wrapping = tuple(checks.as_items(angles))
        rows = None
        if (matrix := function.labelled.get("h")) is not None:
            matrix = matrix.with_rows("h", names or matrix.rows or ())
            function = GivenFunction.read("h", matrix)
            rows = matrix.rows
        labelled = None if is_callable(R) else axes.read("R", R)
        if labelled is not None:
            R = labelled.with_both("R", names or rows or labelled.names, names is None).values
        symbols = NoiseSymbols.read(noise)
        return cls(function, Noise("R", R), symbols, outputs=names, angles=wrapping)

    def state_labels(self) -> axes.Axis:
        matrix = self.function.labelled.get("h")
        return None if matrix is None or matrix.values.dtype == object else matrix.columns

    def in_order(self, states: Sequence[str], inputs: Sequence[str], is_unnamed: bool) -> Self:
        matrix = self.function.labelled["h"]
        is_list = matrix.values.ndim == 1 and matrix.values.dtype == object
        if is_list and not Formulas("h", matrix.values).symbols.isdisjoint(states):
            # These are the outputs themselves, and not coefficients.
            matrix = matrix.with_columns("h", self.outputs or matrix.names)
        else:
            matrix = matrix.with_columns("h", states, is_unnamed)
        return replace(self, function=GivenFunction.read("h", matrix))

    def saved_fields(self) -> dict[str, object]:
        return {
            "h": self.function.value,
            "R": self.noise.saved_value(),
            "outputs": self.outputs,
            "angles": self.angles,
            "jacobian": self.function.jacobian,
            **self.symbols.saved_fields(),
        }
