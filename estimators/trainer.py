"""Everything that training a network changes, and the driver that changes it."""

import copy
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from statlin import gaussian
from statlin.checks import Array, StepError
from statlin.estimators.weights import Weights
from statlin.gaussian import Gaussian, Parts
from statlin.kernels import learning, likelihoods
from statlin.kernels.callbacks import Callbacks
from statlin.models import architecture
from statlin.models.bnn import BNN
from statlin.rules import Moments, Rule

FIRST_R = 0.1
FIRST_DRIFT = 1e-6
NOISE_UNITS = 16
NOISE_RULE = Moments(spread=0.1, omega_scale=0)
WORK_PER_CALL = 100_000_000


class Setup(NamedTuple):
    likelihood: str
    form: str
    R: Array | None  # None if it is learned
    noise_prior: BNN | None  # of log(R(x)/R), if the noise depends on the input
    drift: float | None  # None if it tunes itself


class Samples(NamedTuple):
    X: Array
    Y: Array  # targets, counts, or one-hot
    trials: Array

    def take(self, rows: Any) -> "Samples":
        return Samples(*(np.ascontiguousarray(part[rows]) for part in self))


def noise_prior(shape: architecture.Architecture, rng: np.random.Generator) -> BNN:
    """A small network that starts at zero, and so at a constant R."""
    bnn = BNN([shape.inputs, NOISE_UNITS, shape.outputs], seed=rng)
    mean = np.array(bnn.weights.mean)
    bnn._architecture.by_layer(mean)[-1][:] = 0.0
    return bnn.with_weights(Gaussian(mean, bnn.weights.std**2 / 4))


class Trainer:
    def __init__(self, bnn: BNN, setup: Setup, rule: Rule) -> None:
        self.setup, self.rule, shape = setup, rule, bnn._architecture
        self.weights = Weights(bnn, setup.form)
        self.noise = None if setup.noise_prior is None else Weights(setup.noise_prior, "dense")
        self.R = FIRST_R * np.eye(shape.outputs) if setup.R is None else np.array(setup.R)
        self.sensitivity = np.zeros(shape.weights if setup.drift is None else 0)
        self.numbers = np.zeros(learning.Progress.words)
        learning.Progress(self.numbers).drift = FIRST_DRIFT if setup.drift is None else setup.drift

    @cached_property
    def callbacks(self) -> Callbacks:
        return Callbacks()

    @cached_property
    def run(self) -> learning.Training:
        setup = self.setup
        learner = self.weights.learner(
            self.rule, getattr(likelihoods, setup.likelihood), self.callbacks
        )
        noise = self.noise and self.noise.learner(
            NOISE_RULE, likelihoods.log_variance, self.callbacks
        )
        return learning.Training(
            learner=learner,
            progress=learning.Progress(self.numbers),
            R=self.R,
            learns_R=setup.R is None and setup.likelihood == "gaussian",
            sensitivity=self.sensitivity,
            has_noise_model=noise is not None,
            noise_model=noise or learner,
        )

    def __getstate__(self) -> dict[str, Any]:
        return {k: v for k, v in vars(self).items() if k not in ("run", "callbacks")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Arrays may come back as read-only maps of a file, and the kernels write to them."""
        vars(self).update(copy.deepcopy(state))

    def train(self, samples: Samples, weight: float = 1.0, advance: Any = None) -> None:
        """Take the samples in order, each counted `weight` times."""
        run, count = self.run, len(samples.X)
        run.X, run.Y, run.trials = samples
        run.learner.site.weight = weight
        size = len(self.weights.mean)
        stride = 1 + WORK_PER_CALL // (
            len(self.R) * size * (size if self.setup.form == "dense" else 8)
        )
        for start in range(0, count, stride):
            run.start, run.stop = start, min(start + stride, count)
            if code := learning.train(run):
                self.callbacks.reraise(code)
                self.fail(f"row {run.at}")
            if advance:
                advance((run.stop - start) / count)

    def fail(self, where: str) -> None:
        raise StepError(f"the network's output is not finite at {where}; standardise the data")

    def refit_noise(self, X: Array, squared_errors: Array) -> None:
        """Learn R(x) afresh from known errors."""
        assert self.noise is not None
        fresh, run = Weights(self.noise.bnn, "dense"), self.run
        self.noise.mean[:], run.noise_model.network.P[:] = fresh.mean, fresh.P
        run.X, run.Y, run.start, run.stop = X, squared_errors, 0, len(X)
        learning.train_noise(run)

    def noise_at(self, X: Array) -> Array:
        """R for each row, as (N, outputs, outputs)."""
        if self.noise is None:
            return np.broadcast_to(self.R.copy(), (len(X), *self.R.shape))
        log = architecture.predict(self.noise.network(NOISE_RULE, Callbacks()), X)
        variances = np.diag(self.R) * np.exp(np.minimum(log.mean + log.std**2 / 2, 50))
        return np.maximum(variances, learning.SMALLEST_R)[:, :, None] * np.eye(len(self.R))

    def outputs(self, X: Array) -> Gaussian:
        """The outputs without noise, from a network of its own, so that threads may call it."""
        callbacks = Callbacks()
        return architecture.predict(self.weights.network(self.rule, callbacks), X)

    def with_noise(self, X: Array) -> Gaussian:
        found = self.outputs(X)
        return gaussian.assemble(Parts(found.mean, cov=found.cov + self.noise_at(X)))
