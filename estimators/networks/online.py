"""Everything that training a network changes, and the driver that changes it."""

import copy
import threading
from typing import Any, NamedTuple

import numpy as np

from statlin import gaussian
from statlin.estimators.networks.covariance_forms import Backup, Weights
from statlin.estimators.networks.wild_samples import new_guard, usual_at_first
from statlin.estimators.running.outlier_rules import OutlierRule
from statlin.gaussian import Gaussian, Parts
from statlin.kernels.maps.callbacks import Callbacks
from statlin.kernels.networks import likelihoods, training
from statlin.models.networks import architecture
from statlin.models.networks.bnn import BNN
from statlin.rules import Moments, Rule
from statlin.support import checks
from statlin.support.caching import cached_property
from statlin.support.checks import Array, StepError

FIRST_R = 0.1
FIRST_DRIFT = 1e-6
NOISE_UNITS = 16
NOISE_RULE = Moments(spread=0.1, omega_scale=0)
_SETTLING = threading.Lock()  # threads may predict side by side


class Setup(NamedTuple):
    likelihood: str
    form: str
    R: Array | None  # None if it is learned
    noise_prior: BNN | None  # of log(R(x)/R), if the noise depends on the input
    drift: float | None  # None if it tunes itself
    outliers: OutlierRule | None = None


class Samples(NamedTuple):
    X: Array
    Y: Array  # targets, counts, or one-hot
    trials: Array

    def take(self, rows: Any) -> "Samples":
        return Samples(*(np.ascontiguousarray(part[rows]) for part in self))


def noise_prior(shape: architecture.Architecture, rng: np.random.Generator) -> BNN:
    """A small network that starts at zero, and so at a constant R."""
    weights = NOISE_UNITS * (shape.inputs + 1) + (NOISE_UNITS + 1) * shape.outputs
    checks.check_size('the noise network of R="by_input"', 2 * weights**2, "use R=None")
    bnn = BNN([shape.inputs, NOISE_UNITS, shape.outputs], seed=rng)
    mean = np.array(bnn.weights.mean)
    bnn._architecture.by_layer(mean)[-1][:] = 0.0
    return bnn.with_weights(Gaussian(mean, bnn.weights.std**2 / 4))


class Trainer:
    """A single `step` leaves its change to the weights until they are next needed. Until then it
    can be undone by `light_backup`, without the cost of copying their covariance.
    """

    def __init__(self, bnn: BNN, setup: Setup, rule: Rule) -> None:
        self.setup, self.rule, shape = setup, rule, bnn._architecture
        self._weights = Weights(bnn, setup.form)
        self.noise = None if setup.noise_prior is None else Weights(setup.noise_prior, "dense")
        self.R = FIRST_R * np.eye(shape.outputs) if setup.R is None else np.array(setup.R)
        self.sensitivity = np.zeros(shape.weights if setup.drift is None else 0)
        self.numbers = np.zeros(training.Progress.words)
        training.Progress(self.numbers).drift = FIRST_DRIFT if setup.drift is None else setup.drift
        self.usual = usual_at_first()

    @cached_property
    def callbacks(self) -> Callbacks:
        return Callbacks()

    @property
    def weights(self) -> Weights:
        self.settle()
        return self._weights

    def settle(self) -> None:
        if "run" in vars(self) and self.run.deferred:
            with _SETTLING:
                training.settle(self.run)

    @cached_property
    def light_backup(self) -> Backup:
        """Of all but the weights."""
        arrays = [self.R, self.sensitivity, self.numbers, self.usual]
        return Backup(arrays + ([self.noise.mean, *self.noise.spreads()] if self.noise else []))

    @cached_property
    def weights_backup(self) -> Backup:
        return Backup([self._weights.mean, *self._weights.spreads()])

    @cached_property
    def run(self) -> training.Training:
        setup = self.setup
        learner = self.weights.learner(
            self.rule, getattr(likelihoods, setup.likelihood), self.callbacks
        )
        noise = self.noise and self.noise.learner(
            NOISE_RULE, likelihoods.log_variance, self.callbacks
        )
        return training.Training(
            learner=learner,
            progress=training.Progress(self.numbers),
            R=self.R,
            learns_R=setup.R is None and setup.likelihood == "gaussian",
            sensitivity=self.sensitivity,
            has_noise_model=noise is not None,
            noise_model=noise or learner,
            guard=new_guard(setup.outliers, len(self.R), self.usual),
            is_gaussian=setup.likelihood == "gaussian",
        )

    def __getstate__(self) -> dict[str, Any]:
        self.settle()
        made = ("run", "callbacks", "light_backup", "weights_backup", "_latest")
        return {k: v for k, v in vars(self).items() if k not in made}

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Arrays may come back as read-only maps of a file, and the kernels write to them."""
        vars(self).update(copy.deepcopy(state))

    def train(self, samples: Samples, weight: float = 1.0, advance: Any = None) -> None:
        """Take the samples in order, each counted `weight` times."""
        run, count = self.run, len(samples.X)
        run.defers = False
        run.X, run.Y, run.trials = samples
        run.learner.site.weight = weight
        for rows in architecture.brief_pieces(run.learner.network, count):
            run.start, run.stop = rows.start, rows.stop
            self._take()
            if advance:
                advance((rows.stop - rows.start) / count)

    @cached_property
    def _latest(self) -> tuple[Array, Samples]:
        inputs = self._weights.bnn._architecture.inputs
        row = np.zeros(inputs + len(self.R) + 1)
        return row, Samples(row[None, :inputs], row[None, inputs:-1], row[-1:])

    def step(self, x: Array, y: Array, trials: float = 1.0) -> Array:
        """Take one sample. Returns it as a row, which the next step writes over."""
        run = self.run
        row, latest = self._latest
        latest.X[0] = x
        latest.Y[0] = y
        row[-1] = trials
        if not run.defers:  # since `train` last pointed it elsewhere
            run.X, run.Y, run.trials = latest
            run.learner.site.weight = 1.0
            run.start, run.stop = 0, 1
            run.defers = True
        self._take()
        return row

    def _take(self) -> None:
        run = self.run
        if code := training.train(run):
            self.callbacks.reraise(code)
            self.fail(f"row {run.at}")
        if self.setup.outliers and run.is_locked_out:
            run.is_locked_out = False
            checks.warn(
                "the gate has rejected many samples in a row, so the network may be locking out "
                "good data; raise R, or use Huber"
            )

    def errors(self, samples: Samples) -> Array:
        """How far each target is from the output at present, with classes as probabilities."""
        self.settle()
        found = architecture.run_forward(self.run.learner.network, samples.X)
        if self.setup.likelihood != "gaussian":
            from scipy.special import expit, softmax

            is_softmax = self.setup.likelihood == "categorical"
            found = samples.trials[:, None] * (softmax(found, 1) if is_softmax else expit(found))
        return np.asarray(np.abs(samples.Y - found))

    def cover(self, errors: Array) -> None:
        """Raise a learned R to these errors, since it has heard only of the latest rows' own."""
        if self.run.learns_R and self.noise is None:
            variances = np.pi / 2 * errors.mean(axis=0) ** 2
            np.fill_diagonal(self.R, np.maximum(np.diag(self.R), variances))

    def fail(self, where: str) -> None:
        raise StepError(f"the network's output is not finite at {where}; standardise the data")

    def refit_noise(self, X: Array, squared_errors: Array) -> None:
        """Learn R(x) afresh from known errors."""
        assert self.noise is not None
        fresh, run = Weights(self.noise.bnn, "dense"), self.run
        self.noise.mean[:], run.noise_model.network.P[:] = fresh.mean, fresh.P
        run.X, run.Y = X, squared_errors
        for rows in architecture.brief_pieces(run.noise_model.network, len(X)):
            run.start, run.stop = rows.start, rows.stop
            training.train_noise(run)

    def noise_at(self, X: Array) -> Array:
        """R for each row, as (N, outputs, outputs)."""
        if self.noise is None:
            return np.broadcast_to(self.R.copy(), (len(X), *self.R.shape))
        log = architecture.predict(self.noise.network(NOISE_RULE, Callbacks()), X)
        variances = np.diag(self.R) * np.exp(
            np.minimum(log.mean + log.std**2 / 2, training.LARGEST_LOG_RATIO)
        )
        return np.maximum(variances, training.SMALLEST_R)[:, :, None] * np.eye(len(self.R))

    def outputs(self, X: Array) -> Gaussian:
        """The outputs without noise, from a network of its own, so that threads may call it."""
        callbacks = Callbacks()
        return architecture.predict(self.weights.network(self.rule, callbacks), X)

    def with_noise(self, X: Array) -> Gaussian:
        found = self.outputs(X)
        return gaussian.assemble(Parts(found.mean, cov=found.cov + self.noise_at(X)))
