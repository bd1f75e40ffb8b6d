"""A network inside a model that adds only its uncertain weights to the model's unknowns."""

from dataclasses import dataclass

import numpy as np

from statlin import rules
from statlin.backend import Indices
from statlin.kernels.networks import moments, partly_certain
from statlin.kernels.networks.moments import Network
from statlin.kernels.networks.partly_certain import PartlyCertain
from statlin.models.networks import structs
from statlin.models.networks.architecture import Architecture
from statlin.models.networks.covariances import WeightCovariance, as_held
from statlin.models.networks.network_belief import NetworkBelief
from statlin.models.networks.runner import LayeredNetwork
from statlin.support import checks
from statlin.support.checks import Array

MOST_MASKED = 1000  # weights, beyond which a square of them is too dear for their moments


@dataclass(frozen=True, eq=False)
class PartlyCertainNetwork:
    """The network of a term whose weights are these `entries`. The others stay at their `mean`."""

    belief: NetworkBelief
    entries: Indices

    @property
    def keeps_omega(self) -> bool:
        return False

    @property
    def architecture(self) -> Architecture:
        return self.belief.architecture

    @property
    def mean(self) -> Array:
        """Of all its weights."""
        return self.belief.weights.mean

    @property
    def inputs(self) -> int:
        return self.architecture.inputs

    @property
    def outputs(self) -> int:
        return self.architecture.outputs

    @property
    def weights(self) -> int:
        return len(self.entries)

    @property
    def has_own_moments(self) -> bool:
        """Whether, while it is frozen, it is averaged over its weights as it is in `predict`."""
        spread, _ = rules.network_settings(self.belief.rule)
        return bool(self.weights and spread)

    @property
    def averages_inputs(self) -> bool:
        """Whether a rule that takes moments averages it over its inputs."""
        return not (self.weights or self.belief.is_at_mean) and self.architecture.is_plain

    @property
    def is_linear_in_weights(self) -> bool:
        last = self.architecture.layers[-1]
        first = self.architecture.weights - last.weights
        return last.activation is None and bool((self.entries >= first).all())

    def build(self, w: Array, P: Array | None, *, is_correlated: bool) -> PartlyCertain:
        """To first order, and so with no use for P."""
        return self._build(w, None)

    def build_with_moments(self, w: Array) -> PartlyCertain:
        """For one that `has_own_moments` or `averages_inputs`."""
        if self.has_own_moments:
            return self._build(w, as_held(self.architecture, self.belief.weights))
        net = self._build(w, None)
        net.input_cov = _make_room_for_covariances(net.whole)
        net.forward = partly_certain.over_inputs.address
        return net

    def _build(self, w: Array, covariance: WeightCovariance | None) -> PartlyCertain:
        whole = structs.build(self.architecture, np.array(self.mean), covariance)
        whole.at_mean = moments.at_mean.address
        self._drop_certain_slopes(whole)
        return _around(whole, w, self.entries)

    def keep_to_tangent(self, net: PartlyCertain, centre: Array) -> None:
        """Make it linear in its weights about these, so that sigma points leave its mean alone."""
        if not self.is_linear_in_weights:
            net.centre = centre
            net.forward = net.at_mean = partly_certain.along_tangent.address

    def _drop_certain_slopes(self, whole: Network) -> None:
        """A layer with no uncertain weight only hands the slope on."""
        for layer in whole.layers:
            first, last = np.searchsorted(self.entries, [layer.start, layer.start + layer.W.size])
            if first == last:
                layer.H = layer.H[:0]


@dataclass(frozen=True, eq=False)
class MaskedNetwork:
    """A small network with doubt in a hidden layer, whose moments are as if all its weights had."""

    partly: PartlyCertainNetwork

    @staticmethod
    def suits(partly: PartlyCertainNetwork) -> bool:
        shape = partly.architecture
        is_small = shape.is_plain and shape.weights <= MOST_MASKED
        has_hidden_doubt = partly.weights > 0 and not partly.is_linear_in_weights
        return is_small and has_hidden_doubt and not partly.belief.is_at_mean

    @property
    def keeps_omega(self) -> bool:
        return False

    @property
    def inputs(self) -> int:
        return self.partly.inputs

    @property
    def outputs(self) -> int:
        return self.partly.outputs

    @property
    def weights(self) -> int:
        return self.partly.weights

    def build(self, w: Array, P: Array | None, *, is_correlated: bool) -> PartlyCertain:
        if P is None:
            return self.partly.build(w, None, is_correlated=False)
        mean = np.array(self.partly.mean)
        layers = LayeredNetwork(self.partly.architecture)
        whole = layers.build(mean, np.zeros((len(mean),) * 2), is_correlated=is_correlated)
        net = _around(whole, w, self.partly.entries)
        net.forward = partly_certain.with_moments.address
        net.P = P
        net.input_cov = whole.input_cov
        net.cross_cov = np.zeros((len(whole.cross_cov), len(w)))
        return net


def _around(whole: Network, w: Array, entries: Indices) -> PartlyCertain:
    return PartlyCertain(
        forward=partly_certain.forward.address,
        at_mean=partly_certain.forward.address,
        backward=partly_certain.backward.address,
        inputs=whole.inputs,
        w=w,
        value=whole.value,
        H=np.zeros((len(whole.value), len(entries))),
        J=whole.J,
        omega=whole.omega,
        whole=whole,
        entries=entries,
    )


def _make_room_for_covariances(whole: Network) -> Array:
    """Give each layer those of its inputs and its units. Returns that of the network's inputs."""
    numbers = sum(len(layer.out) * (len(layer.out) + len(layer.z)) for layer in whole.layers)
    checks.check_size("the covariances of the network's units", numbers, "use the Taylor rule")
    first = before = np.zeros((len(whole.layers[0].z),) * 2)
    for layer in whole.layers:
        layer.Czz = before
        layer.Caz = np.zeros((len(layer.a), len(layer.z)))
        layer.Caa = before = np.zeros((len(layer.out),) * 2)
    return first
