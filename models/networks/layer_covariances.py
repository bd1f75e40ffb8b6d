"""The covariance of one layer's weights, in each of the ways that a form may hold it."""

from abc import ABC, abstractmethod
from typing import ClassVar, Self

import numpy as np

from statlin import gaussian
from statlin.backend import Stage
from statlin.gaussian import DiagonalBlocks
from statlin.kernels.networks import conditioning, layers
from statlin.kernels.networks.conditioning import LayerStep
from statlin.kernels.networks.layers import Layer
from statlin.support.checks import Array


class LayerCovariance(ABC):
    # The stages, in the order in which a sample meets them.
    variance: ClassVar[Stage[Layer]]
    add_output_cov: ClassVar[Stage[Layer]]
    condition: ClassVar[Stage[LayerStep]]
    add_drift: ClassVar[Stage[LayerStep] | None]

    def __init__(self, C: Array) -> None:
        self.C = C

    def arrays(self) -> list[Array]:
        return [self.C]

    def attach(self, layer: Layer) -> None:
        layer.C = self.C.reshape(-1, layer.fan_in)
        layer.Cz = np.zeros(layer.W.shape)
        layer.variance = self.variance.address

    @abstractmethod
    def neuron_blocks(self) -> Array:
        """A copy of each neuron's own block, as (neurons, fan_in, fan_in)."""

    @abstractmethod
    def for_gaussian(self) -> DiagonalBlocks:
        """A copy of it all, as a `Gaussian` holds it."""

    def whole(self) -> Array:
        """A copy of it all, as one matrix."""
        return gaussian.block_diagonal(self.for_gaussian().squares())


class WholeLayer(LayerCovariance):
    """C is over all of the layer's weights."""

    variance = layers.of_blocks
    add_output_cov = layers.add_cov_of_layer
    condition = conditioning.condition_whole_layer
    add_drift = conditioning.drift_blocks

    def __init__(self, C: Array, neurons: int, fan_in: int) -> None:
        super().__init__(C)
        self.entries = np.arange(len(C)).reshape(neurons, fan_in)

    def attach(self, layer: Layer) -> None:
        layer.C = self.C
        layer.block_step = layer.fan_in
        layer.Cz = np.zeros(layer.W.shape)
        layer.variance = self.variance.address
        layer.work = np.zeros((len(layer.J), len(self.C)))
        if not len(layer.H):
            layer.H = np.zeros_like(layer.work)

    def neuron_blocks(self) -> Array:
        return self.C[self.entries[:, :, None], self.entries[:, None, :]]

    def for_gaussian(self) -> DiagonalBlocks:
        return DiagonalBlocks(self.C[None].copy())


class NeuronBlocks(LayerCovariance):
    """C is (neurons, fan_in, fan_in)."""

    variance = layers.of_blocks
    add_output_cov = layers.add_cov_of_neurons
    condition = conditioning.condition_neurons
    add_drift = conditioning.drift_blocks

    def neuron_blocks(self) -> Array:
        return self.C.copy()

    def for_gaussian(self) -> DiagonalBlocks:
        return DiagonalBlocks(self.C.copy())


class FilterBlocks(NeuronBlocks):
    """The same for a sliding layer, where each block serves many positions."""

    add_output_cov = layers.add_cov_of_filters
    condition = conditioning.condition_filters


class Variances(LayerCovariance):
    """C has the shape of the weights."""

    variance = layers.of_variances
    add_output_cov = layers.add_cov_of_neurons
    condition = conditioning.condition_variances
    add_drift = conditioning.drift_variances

    def neuron_blocks(self) -> Array:
        return self.C[:, :, None] * np.eye(self.C.shape[1])

    def for_gaussian(self) -> DiagonalBlocks:
        return DiagonalBlocks(self.C.reshape(-1, 1, 1).copy())


class KroneckerFactors(LayerCovariance):
    """B ⊗ C, where B is over the neurons and C over their inputs."""

    variance = layers.of_kronecker
    add_output_cov = layers.add_cov_of_kronecker
    condition = conditioning.condition_kronecker
    add_drift = None

    def __init__(self, C: Array, B: Array) -> None:
        super().__init__(C)
        self.B = B

    @classmethod
    def nearest(cls, variances: Array) -> Self:
        """Diagonal factors that keep the mean variance of each neuron and of each input."""
        by_neuron = variances.mean(axis=1)
        return cls(np.diag(variances.mean(axis=0)), np.diag(by_neuron / (by_neuron.mean() or 1.0)))

    def arrays(self) -> list[Array]:
        return [self.C, self.B]

    def attach(self, layer: Layer) -> None:
        layer.C = self.C
        layer.B = self.B
        layer.Cz = np.zeros((1, layer.fan_in))
        layer.variance = self.variance.address

    def neuron_blocks(self) -> Array:
        return np.diag(self.B)[:, None, None] * self.C

    def for_gaussian(self) -> DiagonalBlocks:
        return DiagonalBlocks(self.C.copy(), self.B.copy())
