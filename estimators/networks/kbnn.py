"""The layer-by-layer algorithm, under its own name."""

from __future__ import annotations

import copy
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from statlin import gaussian
from statlin.estimators.networks import wild_samples
from statlin.estimators.networks.first_samples import FirstSamples, warn_if_lasting
from statlin.estimators.networks.forgetting import Memory
from statlin.estimators.networks.samples import as_noise
from statlin.estimators.networks.weights import Backup, Weights, warn_if_certain
from statlin.estimators.networks.wild_samples import (
    SavedUsual,
    new_guard,
    of_unusual,
    usual_at_first,
)
from statlin.estimators.running.innovation import Innovation
from statlin.gaussian import Contents, Gaussian
from statlin.kernels.networks import guard, layerwise
from statlin.models.networks import runner, structs
from statlin.models.networks.bnn import BNN
from statlin.models.networks.columns import ColumnNames, named_targets
from statlin.models.networks.covariances import PerNeuron, choose_form
from statlin.rules import Moments
from statlin.support import checks
from statlin.support.caching import cached_property
from statlin.support.checks import Array
from statlin.support.facade import Facade, around, inside
from statlin.support.hints import RowLike, TableLike
from statlin.support.printable import Printable


class KBNN(Facade["KbnnCore"], Printable):
    """The Kalman Bayesian neural network: moments forward, then a smoother backward.

    It keeps a covariance for each neuron. With `output_activation` and no hidden layer it is the
    Bayesian perceptron. It is here for study: `BNNLearner` learns far better.

    bnn: the network, whose belief is the prior.
    R: the noise's variance, or one for each output.
    sequential: whether to fuse several outputs one at a time. All at once is the published form,
        but it can make a covariance indefinite, which raises.

    From Wagner, Wu and Huber (2023), "Kalman Bayesian neural networks for closed-form online
    learning", AAAI.

    >>> sl.KBNN(sl.BNN([1, 4, 1], seed=0), R=0.1)
    KBNN(BNN([1, 4, 1], 13 weights))
    """

    def __init__(self, bnn: BNN, *, R: ArrayLike, sequential: bool = True) -> None:
        checks.check_type("bnn", bnn, BNN)
        shape = inside(bnn).architecture
        if not shape.is_plain:
            raise ValueError("KBNN cannot train Conv or AvgPool layers; use BNNLearner")
        if shape.layers[-1].is_coupled:
            raise ValueError("KBNN cannot train a network that ends in a softmax; use BNNLearner")
        choose_form(PerNeuron.name, shape, drifts=False)  # which refuses one that is too large
        warn_if_certain(bnn.weights)
        noise = as_noise(R, shape.outputs)
        if np.count_nonzero(noise) > len(noise):
            raise ValueError("R must be diagonal: KBNN takes its outputs as independent")
        self._inner = KbnnCore(bnn, np.diag(noise).copy(), bool(sequential))

    @property
    def bnn(self) -> BNN:
        """The posterior network."""
        return self._inner.posterior()

    def update(self, x: RowLike, y: RowLike) -> Innovation:
        """Learn from one sample, and return how it compared with the prediction made before.

        x: the inputs.
        y: the targets.

        >>> kbnn = sl.KBNN(sl.BNN([1, 1]).with_weights(sl.Gaussian([0.0, 0.0], [1.0, 1.0])), R=1.0)
        >>> kbnn.update([1.0], 3.0).residual.tolist()
        [3.0]
        >>> kbnn.bnn.weights.mean.round(3).tolist()
        [1.0, 1.0]
        """
        return self._inner.update(x, y)

    def predict(self, X: TableLike) -> Gaussian:
        """N beliefs about new targets, R included, with the outputs taken as independent.

        X: (N, inputs), or one input.

        >>> sl.KBNN(sl.BNN([1, 1], prior_var=1.0), R=2.0).predict([1.0]).std.tolist()
        [[2.0]]
        """
        return self._inner.predict(X)

    def __repr__(self) -> str:
        return f"KBNN({self._inner.prior!r})"

    def __copy__(self) -> Self:
        return around(type(self), copy.copy(self._inner))


class KbnnCore:
    """What lies behind a `KBNN`."""

    def __init__(self, prior: BNN, R: Array, is_sequential: bool) -> None:
        self.prior = prior
        self.architecture = inside(prior).architecture
        self.R = R
        self.is_sequential = is_sequential
        self.weights = Weights(inside(prior), PerNeuron)
        self.usual = usual_at_first()
        self.input_names = inside(prior).input_names
        self.target_names: ColumnNames = ()
        self.row_width = self.architecture.inputs + self.architecture.outputs
        self.memory = self._new_memory()
        # None once the stream's scale is known.
        self.first: FirstSamples | None = FirstSamples(np.zeros((0, self.row_width)))
        self.wild_in_a_row = 0

    def posterior(self) -> BNN:
        network = self.weights.start.with_weights(self.weights.belief(), Moments())
        return around(type(self.prior), network.named(self.input_names))

    def update(self, x: RowLike, y: RowLike) -> Innovation:
        """All or nothing."""
        inputs, input_names = self.weights.start.as_input(x, self.input_names)
        values, target_names = named_targets(y, self.target_names, is_row=True)
        targets = checks.as_vector("y", values, len(self.R))
        self._backup.take()
        before = vars(self).copy()
        mark = self.memory and self.memory.mark()
        try:
            self.input_names = input_names
            self.target_names = target_names
            innovation = self._learn_and_keep(inputs, targets)
            if self.first:
                first = self.first.plus(np.append(inputs, targets), not innovation.accepted)
                return self._review_first(first) or innovation
            self.wild_in_a_row = 0 if innovation.accepted else self.wild_in_a_row + 1
            if self.memory and innovation.accepted and self.memory.review():
                self._recall(self.memory)
        except BaseException:
            vars(self).update(before)
            self._backup.restore()
            if self.memory and mark:
                self.memory.go_back(mark)
            raise
        warn_if_lasting(self.wild_in_a_row)
        return innovation

    def predict(self, X: TableLike) -> Gaussian:
        inputs, _ = self.weights.start.as_inputs(X, self.input_names)
        runner.check_prediction_size(len(inputs), len(self.R))
        means, spreads = self._forward(inputs)
        variances = spreads + self.R
        return gaussian.assemble(Contents(means, cov=variances[:, :, None] * np.eye(len(self.R))))

    def saved_fields(self) -> dict[str, object]:
        fields: dict[str, object] = {
            "bnn": self.posterior(),
            "R": self.R,
            "sequential": self.is_sequential,
            "usual": wild_samples.saved_usual(self.usual),
            "prior": self.prior,
            "memory": self.memory,
            "target_names": self.target_names,
        }
        if self.first:
            fields["first_samples"] = self.first.saved_fields()
        return fields

    def restore(
        self,
        *,
        usual: SavedUsual | None,
        prior: BNN | None,
        memory: Memory | None,
        target_names: ColumnNames,
        first_samples: FirstSamples | None,
    ) -> None:
        """Take up the other saved fields, in one that was made from the saved posterior."""
        wild_samples.restore_usual(self.usual, usual)
        self.prior = prior or self.prior
        self.memory = memory
        self.target_names = target_names
        self.first = first_samples

    def __getstate__(self) -> dict[str, Any]:
        made = ("_run", "_guard", "_backup")
        return {name: value for name, value in vars(self).items() if name not in made}

    def _new_memory(self) -> Memory | None:
        return None if self.architecture.is_linear else Memory(self.row_width, 1)

    def _learn_and_keep(self, x: Array, y: Array) -> Innovation:
        innovation = self.learn(x[None], y)
        if self.memory and innovation.accepted:
            self.memory.add(np.append(x, y), np.abs(innovation.residual).mean())
        return innovation

    def _review_first(self, first: FirstSamples) -> Innovation | None:
        """If the first samples are learned again, the latest one's innovation."""
        inputs = self.architecture.inputs
        limits = first.better_limits(inputs, len(self.R))
        innovation = None
        if limits:
            first = first._replace(limits=limits)
            self.weights.restore(**Weights(inside(self.prior), PerNeuron).saved_fields())
            self.usual[:] = usual_at_first(limits)
            self.memory = self._new_memory()
            for row in first.rows:
                innovation = self._learn_and_keep(row[:inputs], row[inputs:])
        self.first = None if first.is_complete else first
        return innovation

    def learn(self, X: Array, y: Array) -> Innovation:
        """Take the one row of X, with no way back."""
        (mean,), (spread,) = self._forward(X)
        residual = y - mean
        is_accepted = False
        if not guard.is_out_of_reach(self._guard.usual, X[0]):
            judge = self._guard
            judge.residual[:] = residual
            np.fill_diagonal(judge.spread, spread)
            guard.weigh(judge)
            is_accepted = not judge.is_changed
            R = self.R if is_accepted else self.R + np.diag(judge.added)
            self._fuse(X, y.clip(-guard.LARGEST_TARGET, guard.LARGEST_TARGET), R)
        variance = spread + self.R
        with np.errstate(over="ignore"):
            loglik = -0.5 * np.sum(np.log(2 * np.pi * variance) + residual**2 / variance)
        return of_unusual(residual, np.diag(variance), None, float(loglik), is_accepted)

    def _recall(self, memory: Memory) -> None:
        """If the kept samples have been forgotten, learn them again."""
        X, Y = np.hsplit(memory.rows, [self.architecture.inputs])
        errors = self.errors(X, Y)
        if not memory.is_forgotten(errors):
            return
        fresh = KbnnCore(self.prior, self.R, is_sequential=True)
        fresh.usual[:] = self.usual
        for k in np.random.default_rng(0).permutation(len(X)):
            fresh.learn(X[k : k + 1], Y[k])
        new_errors = fresh.errors(X, Y)
        if new_errors.mean() < errors.mean():
            errors = new_errors
            self.weights.restore(**fresh.weights.saved_fields())
        memory.set_errors(errors)

    def errors(self, X: Array, Y: Array) -> Array:
        return np.asarray(np.abs(Y - self._forward(X)[0]).mean(axis=1, keepdims=True))

    def _fuse(self, X: Array, y: Array, R: Array) -> None:
        run = self._run
        outputs = len(y)
        run.y = y
        run.R = R
        at_once = 1 if self.is_sequential else outputs
        for first in range(0, outputs, at_once):
            if first:
                self._forward(X)
            run.first = first
            run.last = first + at_once
            layerwise.backward(run)
        if outputs > 1 and not self.is_sequential and not self._is_definite():
            raise ValueError(
                "fusing the outputs at once made a covariance indefinite; use sequential=True"
            )

    @cached_property
    def _backup(self) -> Backup:
        return Backup([self.usual, *self.weights.arrays()])

    @cached_property
    def _guard(self) -> guard.Guard:
        judge = new_guard(None, len(self.R), self.usual)
        np.fill_diagonal(judge.noise, self.R)
        return judge

    @cached_property
    def _run(self) -> layerwise.LayerwiseRun:
        shape = self.architecture
        net = structs.build(shape, self.weights.mean, self.weights.covariance, wants_H=False)
        net.spread = 1.0
        widest = max(shape.inputs, *(layer.units for layer in shape.layers))
        g, h = np.zeros((2, len(shape.layers) + 1, widest))
        run = layerwise.LayerwiseRun(network=net, g=g, h=h)
        run.require_complete()
        return run

    def _forward(self, X: Array) -> tuple[Array, Array]:
        """The outputs' means, and their variances without the noise."""
        run = self._run
        means, spreads = np.zeros((2, len(X), len(self.R)))
        for rows in runner.brief_pieces(run.network, len(X)):
            run.X = X[rows]
            run.means = means[rows]
            run.variances = spreads[rows]
            layerwise.forward(run)
        runner.check_finite_output(means, spreads)
        return means, spreads

    def _is_definite(self) -> bool:
        spectra = [np.linalg.eigvalsh(blocks) for blocks in self.weights.covariance.arrays()]
        return all(np.all(values[:, 0] >= -1e-12 * values[:, -1]) for values in spectra)
