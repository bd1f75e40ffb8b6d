"""A belief about a network's weights that training changes in place."""

from typing import TypedDict

import numpy as np

from statlin import rules
from statlin.backend import Stage
from statlin.gaussian import Gaussian
from statlin.kernels.basics import linalg
from statlin.kernels.networks import likelihoods
from statlin.kernels.networks.conditioning import LayerStep, Learner
from statlin.kernels.networks.likelihoods import Site
from statlin.kernels.networks.moments import Network
from statlin.models.networks import structs
from statlin.models.networks.covariances import WeightForm
from statlin.models.networks.network_belief import NetworkBelief
from statlin.models.networks.runner import NetworkRunner
from statlin.rules import Rule
from statlin.support import checks
from statlin.support.checks import Array

DRAWS = 256
LIKELIHOODS = {
    "gaussian": likelihoods.gaussian,
    "bernoulli": likelihoods.bernoulli,
    "categorical": likelihoods.categorical,
}


def warn_if_certain(prior: Gaussian) -> None:
    if not prior.std.any():
        checks.warn(
            "all the network's weights are certain, so none can learn; see BNN.with_uncertainty"
        )


def softmax_draws(classes: int) -> Array:
    """The same antithetic points every time, so that predictions are repeatable."""
    half = np.random.default_rng(0).standard_normal((DRAWS // 2, classes))
    return np.vstack([half, -half])


def new_site(likelihood: Stage[Site], size: int, net: Network | None = None) -> Site:
    """Given a network, the site reads that network's own mean, S and Omega."""
    site = Site(likelihood=likelihood.address, match=likelihoods.match.address, weight=1.0)
    site.mean, site.y, site.pull, site.g, site.point, site.residual = np.zeros((6, size))
    squares = np.zeros((7, size, size))
    site.S, site.omega, site.R, site.root, site.D, site.product, site.cov = squares
    site.curvature = linalg.covariance(np.zeros((size, size)))
    site.scratch = linalg.covariance(np.zeros((size, size)))
    if likelihood is likelihoods.categorical:
        site.draws = softmax_draws(size)
    if net is not None:
        site.mean = net.value
        site.S = net.S
        site.omega = net.omega
    return site


class Backup:
    """Room for a copy of the arrays that training changes in place."""

    def __init__(self, arrays: list[Array]) -> None:
        self._pairs = [(array, np.empty_like(array)) for array in arrays if array.size]

    def take(self) -> None:
        for array, spare in self._pairs:
            spare[...] = array

    def restore(self) -> None:
        for array, spare in self._pairs:
            array[...] = spare


class SavedWeights(TypedDict):
    mean: Array
    prior_variances: Array
    spreads: list[Array]


class Weights:
    """The arrays alone, so that it copies and pickles. `runner` and `learner` build on them."""

    def __init__(self, start: NetworkBelief, form: type[WeightForm]) -> None:
        self.start = start
        self.mean = np.array(start.weights.mean)
        self.prior = np.array(start.weights.std**2)
        self.covariance = form.of(start.architecture, start.weights)

    def arrays(self) -> list[Array]:
        """Those that a step changes."""
        return [self.mean, *self.covariance.arrays()]

    def belief(self) -> Gaussian:
        return self.covariance.belief(self.mean)

    def saved_fields(self) -> SavedWeights:
        spreads = self.covariance.arrays()
        return {"mean": self.mean, "prior_variances": self.prior, "spreads": spreads}

    def restore(self, *, mean: Array, prior_variances: Array, spreads: list[Array]) -> None:
        self.prior[:] = prior_variances
        for ours, saved in zip(self.arrays(), [mean, *spreads], strict=True):
            ours[...] = saved

    def runner(self, rule: Rule) -> NetworkRunner:
        net = structs.build(self.start.architecture, self.mean, self.covariance, wants_H=False)
        net.spread, net.omega_scale = rules.network_settings(rule)
        runner = NetworkRunner(net, self.covariance)
        if rules.has_closed_form(rule):
            return runner
        # The callback holds the arrays and not the struct, which would make a cycle.
        x = net.inputs
        value = net.value
        H = net.H
        omega = net.omega

        def linearize() -> None:
            H[:], b, omega[:] = self.start.linearize(x, self.belief(), rule)
            value[:] = H @ self.mean + b

        net.forward = runner.callbacks.stage(linearize)
        net.backward = runner.callbacks.stage(lambda: None)
        net.omega_scale = 1.0
        net.keep(runner.callbacks)
        return runner

    def learner(self, net: Network, likelihood: Stage[Site]) -> Learner:
        """What updates the network of one of our runners."""
        outputs = len(net.value)
        structs.add_output_cov(net, self.covariance)
        learner = Learner(
            network=net,
            site=new_site(likelihood, outputs, net),
            condition=self.covariance.condition.address,
            W=np.zeros_like(net.work),
            small=np.zeros((2 * outputs, outputs)),
            prior=self.prior,
        )
        learner.steps = [
            LayerStep(
                condition=part.condition.address,
                add_drift=part.add_drift.address if part.add_drift else 0,
                layer=layer,
                site=learner.site,
                in_precision=likelihood is not likelihoods.gaussian,
                prior=self.prior[layer.start : layer.start + layer.W.size],
                W=np.zeros_like(layer.work),
                small=learner.small,
            )
            for layer, part in zip(net.layers, self.covariance.parts, strict=False)
            if layer.W.size
        ]
        return learner
