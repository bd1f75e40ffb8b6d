"""Runs a network over many inputs."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from statlin import gaussian
from statlin.gaussian import Contents, Gaussian
from statlin.kernels.maps.callbacks import Callbacks
from statlin.kernels.networks import moments
from statlin.kernels.networks.moments import Batch, Network
from statlin.models.networks import structs
from statlin.models.networks.architecture import Architecture
from statlin.models.networks.covariances import Dense, WeightCovariance, as_held
from statlin.rules import Rule, network_settings
from statlin.support import checks
from statlin.support.checks import Array
from statlin.support.pieces import pieces

BRIEF_WORK = 10**8  # rows × outputs × weights², which no network takes long over


class NetworkRunner:
    """A network's struct, with the covariance that it was built on."""

    def __init__(self, net: Network, covariance: WeightCovariance | None) -> None:
        net.require_complete()
        self.net = net
        self.covariance = covariance
        self.callbacks = Callbacks()  # for a rule written in Python, which alone can fail

    def means(self, X: Array) -> Array:
        means = np.empty((len(X), len(self.net.value)))
        for rows in brief_pieces(self.net, len(X)):
            batch = Batch(network=self.net, X=X[rows], means=means[rows])
            if status := moments.run_forward(batch):
                self.callbacks.reraise(status)
        return means

    def linearize(self, X: Array) -> tuple[Array, Array, Array]:
        """For each row of X: the mean, Omega and H."""
        return self._run(X, wants_H=True)

    def predict(self, X: Array) -> Gaussian:
        assert self.covariance is not None
        check_prediction_size(len(X), len(self.net.value))
        structs.add_output_cov(self.net, self.covariance)
        means, omegas, covs = self._run(X, wants_H=False)
        check_finite_output(means, (covs + omegas).sum(axis=2))
        return gaussian.assemble(Contents(means, cov=covs + omegas))

    def _run(self, X: Array, *, wants_H: bool) -> tuple[Array, Array, Array]:
        """For each row of X: the mean, Omega, and either H or H P Hᵀ."""
        outputs, weights = self.net.H.shape
        width = weights if wants_H else outputs
        means = np.zeros((len(X), outputs))
        omegas = np.zeros((len(X), outputs, outputs))
        last = np.empty((len(X), outputs, width))
        for rows in brief_pieces(self.net, len(X)):
            batch = Batch(network=self.net, X=X[rows], means=means[rows])
            batch.omegas = omegas[rows].reshape(-1, outputs)
            if wants_H:
                batch.Hs = last[rows].reshape(-1, width)
            else:
                batch.covs = last[rows].reshape(-1, width)
            if status := moments.run_batch(batch):
                self.callbacks.reraise(status)
        return means, omegas, last


def at_belief(
    architecture: Architecture,
    weights: Gaussian,
    rule: Rule,
    *,
    is_correlated: bool,
    wants_H: bool = False,
) -> NetworkRunner:
    """A network on a fixed belief."""
    hold = Dense.sharing if is_correlated else as_held
    covariance = hold(architecture, weights)
    w = np.ascontiguousarray(weights.mean)
    net = structs.build(architecture, w, covariance, is_correlated=is_correlated, wants_H=wants_H)
    net.spread, net.omega_scale = network_settings(rule)
    return NetworkRunner(net, covariance)


class LayeredNetwork(NamedTuple):
    """An architecture as the network of a term inside a model's physics."""

    architecture: Architecture

    @property
    def keeps_omega(self) -> bool:
        return False

    @property
    def inputs(self) -> int:
        return self.architecture.inputs

    @property
    def outputs(self) -> int:
        return self.architecture.outputs

    @property
    def weights(self) -> int:
        return self.architecture.weights

    def as_inputs(self, X: ArrayLike) -> Array:
        return self.architecture.as_inputs(X)

    def build(self, w: Array, P: Array | None, *, is_correlated: bool) -> Network:
        covariance = None if P is None else Dense(self.architecture, P)
        net = structs.build(self.architecture, w, covariance, is_correlated=is_correlated)
        net.at_mean = moments.at_mean.address
        return net

    def predict(self, weights: Gaussian, rule: Rule, X: Array) -> Gaussian:
        return at_belief(self.architecture, weights, rule, is_correlated=True).predict(X)


def brief_pieces(net: Network, rows: int) -> Iterator[slice]:
    """The rows, cut up so that Ctrl-C is heard while this network works through them."""
    work = len(net.value) * len(net.w) ** 2
    return pieces(rows, first=min(1 + BRIEF_WORK // work, 64))


def check_prediction_size(rows: int, outputs: int) -> None:
    what = f"the covariances of {rows} rows of {outputs} outputs"
    checks.check_size(what, 3 * rows * outputs**2, "predict fewer rows at a time")


def check_finite_output(means: Array, variances: Array) -> None:
    bad = ~np.isfinite(means + variances)
    checks.refuse_where("the network's output", bad, means, "must be finite, with its variance")
