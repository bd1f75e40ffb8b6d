"""The shape of a network: its layers, and where their weights lie in one vector."""

import math
from typing import TYPE_CHECKING, NamedTuple, TypeAlias, TypeVar, Union

import numpy as np
from numpy.typing import ArrayLike, NDArray

from statlin.backend import Indices
from statlin.kernels.networks import activations
from statlin.models.functions import Formulas
from statlin.support import checks
from statlin.support.checks import Array

if TYPE_CHECKING:
    import sympy

ActivationLike: TypeAlias = Union[str, "sympy.Expr", None]  # as a user gives it
Activation = str | Formulas | None
Entry = TypeVar("Entry", bound=np.generic)


def as_activation(name: str, value: ActivationLike) -> Activation:
    if value is None or (isinstance(value, str) and value == "identity"):
        return None
    if isinstance(value, str) and value == "logistic":  # scikit-learn's name
        return "sigmoid"
    if isinstance(value, str) and value in activations.BY_NAME:
        return value
    if isinstance(value, str) and value in activations.COUPLED:
        if name != "output_activation":
            raise ValueError(f"{name} cannot be {value!r}, which is only for output_activation")
        return value
    if len(getattr(value, "free_symbols", ())) == 1:
        return Formulas(name, [value])
    from statlin.models.networks import curves  # which loads SymPy

    if isinstance(value, str) and value in curves.NAMES:
        return Formulas(name, [curves.expression(value)])
    names = [*curves.NAMES, "logistic", "identity"]
    raise ValueError(
        f"{name} must be one of {checks.listed(names)} or a SymPy "
        f"expression in one symbol, got {checks.brief(value)}"
    )


class LayerShape(NamedTuple):
    """One layer; see `Layer`. Pooling has no neurons."""

    neurons: int
    fan_in: int
    activation: Activation
    passed: int = 0  # trailing units that skip the activation
    bypass: bool = False
    patches: Indices | None = None  # (positions, entries of z) for convolution and pooling
    bias: bool = True

    @property
    def has_bias(self) -> bool:
        """Whether each neuron's last weight multiplies a constant 1."""
        return self.bias and not self.bypass

    @property
    def reads(self) -> int:
        """How many units each neuron reads."""
        return self.fan_in - self.has_bias

    @property
    def is_coupled(self) -> bool:
        """Whether its activation mixes the units, as a softmax does."""
        return isinstance(self.activation, str) and self.activation in activations.COUPLED

    @property
    def slides(self) -> bool:
        """Whether it is a convolution or a pooling, and not fully connected."""
        return self.patches is not None

    @property
    def weights(self) -> int:
        return self.neurons * self.fan_in

    @property
    def units(self) -> int:
        return self.neurons if self.patches is None else max(self.neurons, 1) * len(self.patches)


class Architecture(NamedTuple):
    """A description only: `structs.build` makes a network of it that the kernels can run."""

    inputs: int
    layers: tuple[LayerShape, ...]
    input_shape: tuple[int, ...] = ()

    @property
    def outputs(self) -> int:
        return self.layers[-1].units

    @property
    def weights(self) -> int:
        return sum(layer.weights for layer in self.layers)

    @property
    def is_plain(self) -> bool:
        """Whether every layer is fully connected."""
        return not any(layer.slides for layer in self.layers)

    @property
    def is_linear(self) -> bool:
        """Whether the outputs are linear in the weights, so that no linearization goes stale."""
        weighted = [layer for layer in self.layers if layer.neurons]
        return len(weighted) == 1 and weighted[0].activation is None

    def by_layer(self, vector: NDArray[Entry]) -> list[NDArray[Entry]]:
        """Views of a vector over the weights, each as (neurons, fan_in)."""
        parts = np.split(vector, np.cumsum([s.weights for s in self.layers])[:-1])
        return [p.reshape(s.neurons, s.fan_in) for p, s in zip(parts, self.layers, strict=True)]

    def as_inputs(self, X: ArrayLike) -> Array:
        """X as (N, inputs). An X in the shape of one input is one sample."""
        array = checks.as_array("X", X, finite=False)
        shape = array.shape
        if self.inputs > 1 and shape in ((self.inputs,), self.input_shape):
            array = array.reshape(1, -1)
        elif (
            len(shape) > 2 and math.prod(shape[1:]) == self.inputs and shape[1:] == self.input_shape
        ):
            array = array.reshape(-1, self.inputs)
        return checks.as_rows("X", np.atleast_1d(array), self.inputs)
