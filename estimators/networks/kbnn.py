"""The layer-by-layer algorithm, under its own name."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from statlin import gaussian
from statlin.estimators.networks.covariance_forms import Backup, Weights, choose_form
from statlin.estimators.networks.forgetting import Memory
from statlin.estimators.networks.learner import as_noise, named_targets, of_unusual
from statlin.estimators.networks.wild_samples import new_guard, usual_at_first
from statlin.estimators.running.innovation import Innovation
from statlin.gaussian import Gaussian, Parts
from statlin.kernels.networks import guard, layerwise
from statlin.models.networks import architecture, columns
from statlin.models.networks.bnn import BNN
from statlin.rules import Moments
from statlin.support import checks
from statlin.support.caching import cached_property
from statlin.support.checks import Array
from statlin.support.printable import Printable


class KBNN(Printable):
    """The Kalman Bayesian neural network: moments forward, then a smoother backward.

    It keeps a covariance for each neuron. With `output_activation` and no hidden layer it is the
    Bayesian perceptron. It is here for study: `BNNLearner` learns far better.

    R: the noise's variance, or one for each output.
    sequential: whether to fuse several outputs one at a time. All at once is the published form,
        but it can make a covariance indefinite, which raises.
    """

    def __init__(self, bnn: BNN, *, R: ArrayLike, sequential: bool = True) -> None:
        checks.check_type("bnn", bnn, BNN)
        shape = bnn._architecture
        if not shape.is_plain:
            raise ValueError("KBNN cannot train Conv or AvgPool layers; use BNNLearner")
        form = choose_form("neuron", shape, drifts=False)
        noise = as_noise(R, shape.outputs)
        if np.count_nonzero(noise) > len(noise):
            raise ValueError("R must be diagonal: KBNN takes its outputs as independent")
        self._weights = Weights(bnn, form)
        self._R, self._sequential = np.diag(noise).copy(), sequential
        self._usual = usual_at_first()
        self._prior = bnn
        self._memory = None if shape.is_linear else Memory(shape.inputs + shape.outputs, 1)
        self._input_names = bnn._input_names
        self._target_names: columns.Names = ()

    @property
    def bnn(self) -> BNN:
        return self._weights.bnn._with(self._weights.belief(), Moments())._named(self._input_names)

    def update(self, x: ArrayLike, y: ArrayLike) -> Innovation:
        """Learn from one sample, and return how it compared with the prediction made before."""
        x, input_names = self._weights.bnn._as_input(x, self._input_names)
        y, target_names = named_targets(y, self._target_names, is_row=True)
        targets = checks.as_vector("y", y, len(self._R))
        before = self._input_names, self._target_names
        self._backup.take()
        mark = self._memory and self._memory.mark()
        try:
            self._input_names, self._target_names = input_names, target_names
            innovation = self._learn(x[None], targets)
            if self._memory and innovation.accepted:
                self._memory.add(np.append(x, targets), np.abs(innovation.residual).mean())
                if self._memory.review():
                    self._recall(self._memory)
            return innovation
        except BaseException:
            self._input_names, self._target_names = before
            self._backup.restore()
            if self._memory and mark:
                self._memory.go_back(mark)
            raise

    def predict(self, X: ArrayLike) -> Gaussian:
        """N beliefs about new targets, R included, with the outputs taken as independent."""
        inputs = self._weights.bnn._as_inputs(X, self._input_names)[0]
        architecture.check_prediction_size(len(inputs), len(self._R))
        means, spreads = self._forward(inputs)
        variances = spreads + self._R
        return gaussian.assemble(Parts(means, cov=variances[:, :, None] * np.eye(len(self._R))))

    def __repr__(self) -> str:
        return f"KBNN({self._weights.bnn!r})"

    def __getstate__(self) -> dict[str, Any]:
        return {
            name: value
            for name, value in vars(self).items()
            if name not in ("_run", "_guard", "_backup")
        }

    def _learn(self, X: Array, y: Array) -> Innovation:
        (mean,), (spread,) = self._forward(X)
        residual = y - mean
        is_accepted = False
        if not guard.is_out_of_reach(self._guard.usual, X[0]):
            judge = self._guard
            judge.residual[:] = residual
            np.fill_diagonal(judge.spread, spread)
            guard.weigh(judge)
            is_accepted = not judge.is_changed
            R = self._R if is_accepted else self._R + np.diag(judge.added)
            self._fuse(X, y.clip(-guard.LARGEST_TARGET, guard.LARGEST_TARGET), R)
        variance = spread + self._R
        with np.errstate(over="ignore"):
            loglik = -0.5 * np.sum(np.log(2 * np.pi * variance) + residual**2 / variance)
        return of_unusual(residual, np.diag(variance), None, float(loglik), is_accepted)

    def _recall(self, memory: Memory) -> None:
        """If the kept samples have been forgotten, learn them again."""
        X, Y = np.hsplit(memory.rows, [self._prior._architecture.inputs])
        errors = self._errors(X, Y)
        if not memory.is_forgotten(errors):
            return
        fresh = KBNN(self._prior, R=self._R)
        fresh._usual[:] = self._usual
        for k in np.random.default_rng(0).permutation(len(X)):
            fresh._learn(X[k : k + 1], Y[k])
        if (new_errors := fresh._errors(X, Y)).mean() < errors.mean():
            errors = new_errors
            self._weights.mean[:] = fresh._weights.mean
            for ours, new in zip(self._weights.spreads(), fresh._weights.spreads(), strict=True):
                ours[:] = new
        memory.set_errors(errors)

    def _errors(self, X: Array, Y: Array) -> Array:
        return np.asarray(np.abs(Y - self._forward(X)[0]).mean(axis=1, keepdims=True))

    def _fuse(self, X: Array, y: Array, R: Array) -> None:
        run, outputs = self._run, len(y)
        run.y, run.R = y, R
        for first in range(outputs if self._sequential else 1):
            if first:
                self._forward(X)
            run.first, run.last = first, first + 1 if self._sequential else outputs
            layerwise.backward(run)
        if outputs > 1 and not self._sequential and not self._is_definite():
            raise ValueError(
                "fusing the outputs at once made a covariance indefinite; use sequential=True"
            )

    @cached_property
    def _backup(self) -> Backup:
        return Backup([self._usual, self._weights.mean, *self._weights.spreads()])

    @cached_property
    def _guard(self) -> guard.Guard:
        judge = new_guard(None, len(self._R), self._usual)
        np.fill_diagonal(judge.noise, self._R)
        return judge

    @cached_property
    def _run(self) -> layerwise.Kbnn:
        shape = self._weights.bnn._architecture
        net = shape.build(self._weights.mean, self._weights.P, wants_H=False)
        net.spread, widest = 1.0, max(shape.inputs, *(layer.units for layer in shape.layers))
        g, h = np.zeros((2, len(shape.layers) + 1, widest))
        return layerwise.Kbnn(network=net, g=g, h=h)

    def _forward(self, X: Array) -> tuple[Array, Array]:
        """The outputs' means, and their variances without the noise."""
        run = self._run
        means, spreads = np.zeros((2, len(X), len(self._R)))
        for rows in architecture.brief_pieces(run.network, len(X)):
            run.X, run.means, run.variances = X[rows], means[rows], spreads[rows]
            layerwise.forward(run)
        bad = ~np.isfinite(means + spreads)
        checks.refuse_where("the network's output", bad, means, "must be finite, with its variance")
        return means, spreads

    def _is_definite(self) -> bool:
        spectra = [
            np.linalg.eigvalsh(block.C)
            for block in self._weights.belief(copied=False)._parts.blocks or ()
        ]
        return all(np.all(values[:, 0] >= -1e-12 * values[:, -1]) for values in spectra)
