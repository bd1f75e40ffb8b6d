"""The forms in which a network holds its weights' covariance.

A form knows its arrays, the stages that read and update them, and what it costs. Every form but
the dense one is a list of one `LayerCovariance` for each layer.
"""

from abc import ABC, abstractmethod
from functools import partial
from typing import ClassVar, Self

import numpy as np

from statlin import gaussian
from statlin.backend import Indices, Stage
from statlin.gaussian import Contents, DiagonalBlocks, Gaussian, UncertainPart
from statlin.kernels.networks import conditioning, layers, moments
from statlin.kernels.networks.conditioning import Learner
from statlin.kernels.networks.layers import Layer
from statlin.kernels.networks.moments import Network
from statlin.models.networks.architecture import Architecture, LayerShape
from statlin.models.networks.layer_covariances import (
    FilterBlocks,
    KroneckerFactors,
    LayerCovariance,
    NeuronBlocks,
    Variances,
    WholeLayer,
)
from statlin.support import checks
from statlin.support.checks import Array
from statlin.support.facade import inside
from statlin.support.hints import WeightFormName

LARGEST_DENSE = 4000  # weights, when the form is left to us
LARGEST_BLOCKS = 4_000_000  # numbers in the neuron form, likewise


class WeightCovariance(ABC):
    """A covariance of a network's weights. The kernels share its arrays, and may change them."""

    architecture: Architecture
    # The stages, in the order in which a sample meets them.
    output_cov: ClassVar[Stage[Network]]
    condition: ClassVar[Stage[Learner]]

    @abstractmethod
    def arrays(self) -> list[Array]:
        """All its numbers, in the order in which a file holds them."""

    @abstractmethod
    def attach(self, layer: Layer, index: int) -> None:
        """Give a layer its share, and the stages that read it."""

    @abstractmethod
    def neuron_blocks(self) -> list[Array]:
        """For each layer, a copy of each neuron's own block."""

    @abstractmethod
    def belief(self, mean: Array) -> Gaussian:
        """A Gaussian with a copy of this mean and of the covariance."""

    @property
    def parts(self) -> list[LayerCovariance]:
        """One for each layer; or none, if the layers are correlated."""
        return []


class WeightForm(WeightCovariance):
    """A covariance that training can keep up to date."""

    name: ClassVar[WeightFormName]
    can_drift: ClassVar[bool] = True

    @classmethod
    @abstractmethod
    def of(cls, architecture: Architecture, belief: Gaussian) -> Self:
        """A copy of as much of this belief's covariance as the form can hold."""

    @staticmethod
    @abstractmethod
    def cost(architecture: Architecture) -> int:
        """How many numbers training holds at once."""

    @classmethod
    def fewest_saved(cls, architecture: Architecture) -> int:
        """How many numbers a file must hold before the form is worth allocating."""
        return cls.cost(architecture)


class Dense(WeightForm):
    """The whole matrix."""

    name = "dense"
    output_cov = moments.dense_output_cov
    condition = conditioning.condition_dense

    def __init__(self, architecture: Architecture, P: Array) -> None:
        self.architecture = architecture
        self.P = P

    @classmethod
    def of(cls, architecture: Architecture, belief: Gaussian) -> Self:
        _check_finite(belief)
        return cls(architecture, np.array(gaussian.finite_cov(belief), order="C"))

    @classmethod
    def sharing(cls, architecture: Architecture, belief: Gaussian) -> Self:
        """On the belief's own matrix, for reading only."""
        _check_finite(belief)
        return cls(architecture, np.ascontiguousarray(gaussian.finite_cov(belief)))

    @staticmethod
    def cost(architecture: Architecture) -> int:
        return 4 * architecture.weights**2  # fitting keeps about four such matrices

    @classmethod
    def fewest_saved(cls, architecture: Architecture) -> int:
        return architecture.weights**2

    def arrays(self) -> list[Array]:
        return [self.P]

    def attach(self, layer: Layer, index: int) -> None:
        where = slice(layer.start, layer.start + layer.W.size)
        layer.C = self.P[where, where]
        layer.block_step = layer.fan_in
        layer.Cz = np.zeros(layer.W.shape)
        layer.variance = layers.of_blocks.address

    def neuron_blocks(self) -> list[Array]:
        entries = self.architecture.by_layer(np.arange(self.architecture.weights))
        return [self.P[each[:, :, None], each[:, None, :]] for each in entries]

    def belief(self, mean: Array) -> Gaussian:
        return gaussian.assemble(Contents(mean.copy(), cov=self.P.copy()))


class Layered(WeightCovariance):
    """No covariance between layers."""

    output_cov = moments.layered_output_cov
    condition = conditioning.condition_layers

    def __init__(self, architecture: Architecture, parts: list[LayerCovariance]) -> None:
        self.architecture = architecture
        self._parts = parts

    @property
    def parts(self) -> list[LayerCovariance]:
        return self._parts

    def arrays(self) -> list[Array]:
        return [array for part in self.parts for array in part.arrays()]

    def attach(self, layer: Layer, index: int) -> None:
        self.parts[index].attach(layer)

    def neuron_blocks(self) -> list[Array]:
        return [part.neuron_blocks() for part in self.parts]

    def belief(self, mean: Array) -> Gaussian:
        blocks = tuple(part.for_gaussian() for part in self.parts)
        return gaussian.assemble(Contents(mean.copy(), blocks=blocks))


class PerLayer(Layered, WeightForm):
    """A block for each layer."""

    name = "layer"

    @classmethod
    def of(cls, architecture: Architecture, belief: Gaussian) -> Self:
        held = as_held(architecture, belief)
        places = architecture.by_layer(np.arange(architecture.weights))
        parts: list[LayerCovariance] = []
        for k, entries in enumerate(places):
            if not entries.size:
                C = np.zeros((0, 0))
            elif isinstance(held, Dense):
                C = held.P[np.ix_(entries.ravel(), entries.ravel())]
            else:
                C = held.parts[k].whole()
            parts.append(WholeLayer(C, *entries.shape))
        return cls(architecture, parts)

    @staticmethod
    def cost(architecture: Architecture) -> int:
        return sum(layer.weights**2 for layer in architecture.layers)


class PerNeuron(Layered, WeightForm):
    """A block for each neuron."""

    name = "neuron"

    @classmethod
    def of(cls, architecture: Architecture, belief: Gaussian) -> Self:
        checks.check_size("the neurons' covariances", cls.cost(architecture), "use narrower layers")
        blocks = as_held(architecture, belief).neuron_blocks()
        pairs = zip(architecture.layers, blocks, strict=True)
        return cls(architecture, [_of_blocks(shape, DiagonalBlocks(C)) for shape, C in pairs])

    @staticmethod
    def cost(architecture: Architecture) -> int:
        return sum(layer.neurons * layer.fan_in**2 for layer in architecture.layers)


class _Factorised(Layered, WeightForm):
    """A form that cuts down only the fully connected layers. A filter keeps its block."""

    @staticmethod
    @abstractmethod
    def _connected(variances: Array, held: LayerCovariance | None) -> LayerCovariance:
        """A fully connected layer's part, given the belief's own if it has one."""

    @classmethod
    def of(cls, architecture: Architecture, belief: Gaussian) -> Self:
        held_parts = as_held(architecture, belief).parts
        parts = []
        for k, variances in enumerate(architecture.by_layer(belief.std**2)):
            held = held_parts[k] if held_parts else None
            if not architecture.layers[k].slides:
                parts.append(cls._connected(variances, held))
            else:
                parts.append(FilterBlocks((held or Variances(variances)).neuron_blocks()))
        return cls(architecture, parts)


class Kronecker(_Factorised):
    """For each layer, the product of a matrix over its neurons and one over its inputs."""

    name = "kronecker"
    can_drift = False

    @staticmethod
    def _connected(variances: Array, held: LayerCovariance | None) -> LayerCovariance:
        if isinstance(held, KroneckerFactors):
            return KroneckerFactors(held.C.copy(), held.B.copy())
        return KroneckerFactors.nearest(variances)

    @staticmethod
    def cost(architecture: Architecture) -> int:
        return sum(layer.neurons**2 + layer.fan_in**2 for layer in architecture.layers)

    @classmethod
    def fewest_saved(cls, architecture: Architecture) -> int:
        return max(layer.fan_in for layer in architecture.layers) ** 2


class Diagonal(_Factorised):
    """A variance for each weight."""

    name = "diagonal"

    @staticmethod
    def _connected(variances: Array, held: LayerCovariance | None) -> LayerCovariance:
        return Variances(variances)

    @staticmethod
    def cost(architecture: Architecture) -> int:
        return architecture.weights

    def belief(self, mean: Array) -> Gaussian:
        if not self.architecture.is_plain:
            return super().belief(mean)
        variances = np.concatenate([array.ravel() for array in self.arrays()])
        return gaussian.assemble(Contents(mean.copy(), variances))


FORMS: dict[str, type[WeightForm]] = {
    form.name: form for form in (Dense, PerLayer, PerNeuron, Kronecker, Diagonal)
}


def choose_form(name: str | None, architecture: Architecture, *, drifts: bool) -> type[WeightForm]:
    """The form of this name, if there is room for it; or else the fullest that stays fast."""
    lighter: type[WeightForm] = PerNeuron
    if PerNeuron.cost(architecture) > LARGEST_BLOCKS:
        lighter = Diagonal if drifts else Kronecker
    if name is None:
        form = Dense if architecture.weights <= LARGEST_DENSE else lighter
    elif isinstance(name, str) and name in FORMS:
        form = FORMS[name]
    else:
        known = checks.listed(tuple(FORMS))
        raise ValueError(f"form must be one of {known}, got {checks.brief(name)}")
    instead = Diagonal if lighter is form else lighter
    what = f"the {form.name} form for {architecture.weights} weights"
    checks.check_size(what, form.cost(architecture), f'use form="{instead.name}"')
    outputs = architecture.outputs
    what = f"a learner of {outputs} outputs"
    checks.check_size(what, 20 * outputs**2, "share the outputs among several networks")
    return form


def as_held(architecture: Architecture, belief: Gaussian) -> WeightCovariance:
    """A belief's covariance for reading: as the belief holds it, if the layers can take that."""
    _check_finite(belief)
    contents = inside(belief)
    shapes = architecture.layers
    if contents.variances is not None:
        numbers = sum(shape.neurons * shape.fan_in**2 for shape in shapes if shape.slides)
        checks.check_size("the filters' covariances", numbers, "use smaller kernels")
        by_layer = architecture.by_layer(contents.variances)
        return Layered(architecture, list(map(_of_variances, shapes, by_layer)))
    if contents.part is not None:  # of which the layers hold only each neuron's own block
        entries = architecture.by_layer(np.arange(architecture.weights))
        return Layered(architecture, list(map(partial(_of_part, contents.part), shapes, entries)))
    blocks = contents.blocks or ()
    held_sizes = [(len(block.variances()), block.C.shape[-1]) for block in blocks]
    if held_sizes == [(shape.weights, shape.fan_in) for shape in shapes]:
        return Layered(architecture, list(map(_of_blocks, shapes, blocks)))
    is_stack = all(block.B is None for block in blocks)
    if is_stack and held_sizes == [(shape.weights, shape.weights) for shape in shapes]:
        return Layered(architecture, list(map(_of_whole, shapes, blocks)))
    return Dense.sharing(architecture, belief)


def _check_finite(belief: Gaussian) -> None:
    if not np.isfinite(belief.std).all():
        raise ValueError("a network's weights must have finite variances")


def _of_variances(shape: LayerShape, variances: Array) -> LayerCovariance:
    part = Variances(variances)
    return FilterBlocks(part.neuron_blocks()) if shape.slides else part


def _of_part(part: UncertainPart, shape: LayerShape, entries: Indices) -> LayerCovariance:
    if not np.isin(entries, part.entries).any():
        return _of_variances(shape, np.zeros(entries.shape))
    return _of_blocks(shape, DiagonalBlocks(np.array([part.among(own) for own in entries])))


def _of_whole(shape: LayerShape, blocks: DiagonalBlocks) -> LayerCovariance:
    return WholeLayer(blocks.C.reshape(shape.weights, shape.weights), shape.neurons, shape.fan_in)


def _of_blocks(shape: LayerShape, blocks: DiagonalBlocks) -> LayerCovariance:
    if blocks.B is None:
        return FilterBlocks(blocks.C) if shape.slides else NeuronBlocks(blocks.C)
    part = KroneckerFactors(blocks.C, blocks.B)
    return FilterBlocks(part.neuron_blocks()) if shape.slides else part
