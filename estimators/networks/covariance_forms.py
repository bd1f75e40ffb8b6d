"""A belief about a network's weights that training changes in place, in one of four forms."""

import copy
from typing import Any

import numpy as np

from statlin import gaussian, rules
from statlin.gaussian import Block, Gaussian, Parts
from statlin.kernels.basics import linalg
from statlin.kernels.maps.callbacks import Callbacks
from statlin.kernels.networks import likelihoods, training
from statlin.kernels.networks import moments as network
from statlin.models.networks.architecture import Architecture, Covariance
from statlin.models.networks.bnn import BNN
from statlin.rules import Rule
from statlin.support import checks
from statlin.support.checks import Array

FORMS = ("dense", "neuron", "kronecker", "diagonal")
LARGEST_DENSE = 4000  # weights, when the form is left to us
LARGEST_BLOCKS = 4_000_000  # numbers in the neuron form, likewise
DRAWS = 256


def choose_form(form: str | None, shape: Architecture, drifts: bool) -> str:
    in_blocks = sum(layer.neurons * layer.fan_in**2 for layer in shape.layers)
    lighter = "neuron" if in_blocks <= LARGEST_BLOCKS else "diagonal" if drifts else "kronecker"
    if form is None:
        form = "dense" if shape.weights <= LARGEST_DENSE else lighter
    if form not in FORMS:
        raise ValueError(f"form must be one of {checks.listed(FORMS)}, got {checks.brief(form)}")
    in_factors = sum(layer.neurons**2 + layer.fan_in**2 for layer in shape.layers)
    # Fitting keeps about four dense matrices at once.
    numbers = {"dense": 4 * shape.weights**2, "neuron": in_blocks, "kronecker": in_factors}
    advice = f'use form="{lighter if lighter != form else "diagonal"}"'
    checks.check_size(f"the {form} form for {shape.weights} weights", numbers.get(form, 0), advice)
    what = f"a learner of {shape.outputs} outputs"
    checks.check_size(what, 20 * shape.outputs**2, "share the outputs among several networks")
    return form


def softmax_draws(classes: int) -> Array:
    """The same antithetic points every time, so that predictions are repeatable."""
    half = np.random.default_rng(0).standard_normal((DRAWS // 2, classes))
    return np.vstack([half, -half])


def new_site(likelihood: Any, size: int, net: network.Network | None = None) -> likelihoods.Site:
    site = likelihoods.Site(likelihood=likelihood.address, match=likelihoods.match.address)
    site.mean, site.y, site.pull, site.g, site.point, site.residual = np.zeros((6, size))
    site.S, site.omega, site.R, site.root, site.D, site.product, site.cov = np.zeros(
        (7, size, size)
    )
    site.curvature, site.scratch = (linalg.covariance(np.zeros((size, size))) for _ in range(2))
    site.weight = 1.0
    if likelihood is likelihoods.categorical:
        site.draws = softmax_draws(size)
    if net is not None:
        site.mean, site.S, site.omega = net.value, net.S, net.omega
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


class Weights:
    """The arrays alone, so that it copies and pickles; `learner` builds the kernels' view."""

    def __init__(self, bnn: BNN, form: str) -> None:
        self.bnn, self.form, shape, belief = bnn, form, bnn._architecture, bnn.weights
        self.mean, self.prior = np.array(belief.mean), np.array(belief.std**2)
        held = shape.covariance(belief)
        self.P: Covariance
        if form == "dense":
            self.P = np.array(gaussian.finite_cov(belief), order="C")
        elif form == "neuron":
            self.P = list(shape.neuron_blocks(belief))
        else:
            parts = zip(shape.layers, shape.by_layer(self.prior.copy()), strict=True)
            self.P = [
                self._layer(v, s.patches is None, None if isinstance(held, np.ndarray) else held[k])
                for k, (s, v) in enumerate(parts)
            ]

    def _layer(self, variances: Array, is_plain: bool, held: Block | Array | None) -> Block | Array:
        if isinstance(held, Block) and (
            not is_plain or (self.form == "kronecker" and held.B is not None)
        ):
            return copy.deepcopy(held)
        if not is_plain:
            return Block(variances[:, :, None] * np.eye(variances.shape[1]))
        if self.form == "diagonal":
            return variances
        by_neuron = variances.mean(axis=1)
        return Block(
            np.diag(variances.mean(axis=0)), np.diag(by_neuron / (by_neuron.mean() or 1.0))
        )

    def spreads(self) -> list[Array]:
        """The covariance; or layer by layer its variances, its neurons' blocks, or C and then B."""
        held = [self.P] if isinstance(self.P, np.ndarray) else self.P
        parts = [part for item in held for part in (item if isinstance(item, Block) else [item])]
        return [part for part in parts if part is not None]

    def belief(self, copied: bool = True) -> Gaussian:
        mean, P = copy.deepcopy((self.mean, self.P)) if copied else (self.mean, self.P)
        if isinstance(P, np.ndarray):
            return gaussian.assemble(Parts(mean, cov=P))
        if self.form == "diagonal" and self.bnn._architecture.is_plain:
            return gaussian.assemble(
                Parts(mean, np.concatenate([np.ravel(np.asarray(p)) for p in P]))
            )
        blocks = tuple(p if isinstance(p, Block) else Block(p.reshape(-1, 1, 1)) for p in P)
        return gaussian.assemble(Parts(mean, blocks=blocks))

    def network(self, rule: Rule, callbacks: Callbacks) -> network.Network:
        net = self.bnn._architecture.build(self.mean, self.P, wants_H=False)
        net.spread, net.omega_scale = rules.network_settings(rule)
        net.output_cov = network.output_cov.address
        if not rules.has_closed_form(rule):
            bnn, x, value, H, omega = self.bnn, net.layers[0].z[:-1], net.value, net.H, net.omega

            def linearize() -> None:
                H[:], b, omega[:] = bnn.linearize(x, self.belief(), rule=rule)
                value[:] = H @ self.mean + b

            net.forward, net.backward = callbacks.stage(linearize), callbacks.stage(lambda: None)
            net.omega_scale, vars(net)["callbacks"] = 1.0, callbacks
        return net

    def learner(self, rule: Rule, likelihood: Any, callbacks: Callbacks) -> training.Learner:
        net = self.network(rule, callbacks)
        outputs = len(net.value)
        return training.Learner(
            network=net,
            site=new_site(likelihood, outputs, net),
            condition=(
                training.condition_dense if self.form == "dense" else training.condition_layers
            ).address,
            in_precision=likelihood is not likelihoods.gaussian,
            W=np.zeros_like(net.work),
            small=np.zeros((2 * outputs, outputs)),
            prior=self.prior,
        )
