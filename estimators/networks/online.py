"""Everything that training a network changes, and the driver that changes it."""

import copy
import threading
from collections.abc import Callable
from typing import Any, Literal, NamedTuple, TypedDict, Unpack

import numpy as np

from statlin import gaussian
from statlin.estimators.networks import wild_samples
from statlin.estimators.networks.samples import Samples
from statlin.estimators.networks.weights import LIKELIHOODS, Backup, SavedWeights, Weights
from statlin.estimators.networks.wild_samples import STANDARD, Limits, SavedUsual
from statlin.estimators.running.outlier_rules import OutlierRule
from statlin.gaussian import Contents, Gaussian
from statlin.kernels.networks import likelihoods, training
from statlin.models.networks.architecture import Architecture
from statlin.models.networks.bnn import BNN
from statlin.models.networks.covariances import Dense, WeightForm
from statlin.models.networks.network_belief import NetworkBelief
from statlin.models.networks.runner import NetworkRunner, brief_pieces
from statlin.rules import Moments, Rule
from statlin.support import checks
from statlin.support.caching import cached_property
from statlin.support.checks import Array, StepError
from statlin.support.facade import inside

Likelihood = Literal["gaussian", "bernoulli", "categorical"]
Advance = Callable[[float], None]  # takes the share of the work that has just been done

FIRST_R = 0.1
FIRST_DRIFT = 1e-6
NOISE_UNITS = 16
NOISE_RULE = Moments(spread=0.1, omega_scale=0)
_SETTLING = threading.Lock()  # threads may predict side by side


class TrainerSetup(NamedTuple):
    likelihood: Likelihood
    form: type[WeightForm]
    R: Array | None  # None if it is learned
    noise_prior: BNN | None  # of log(R(x)/R), if the noise depends on the input
    drift: float | None  # None if it tunes itself
    outliers: OutlierRule | None = None


class SavedTrainer(TypedDict):
    weights: SavedWeights
    noise_weights: SavedWeights | None
    present_rule: Rule
    present_R: Array
    present_drift: float
    samples: int
    drift_sensitivity: Array
    drift_score_variance: float


def noise_prior(shape: Architecture, rng: np.random.Generator) -> BNN:
    """A small network that starts at zero, and so at a constant R."""
    weights = NOISE_UNITS * (shape.inputs + 1) + (NOISE_UNITS + 1) * shape.outputs
    checks.check_size('the noise network of R="by_input"', 2 * weights**2, "use R=None")
    bnn = BNN([shape.inputs, NOISE_UNITS, shape.outputs], seed=rng)
    mean = np.array(bnn.weights.mean)
    inside(bnn).architecture.by_layer(mean)[-1][:] = 0.0
    return bnn.with_weights(Gaussian(mean, bnn.weights.std**2 / 4))


class Trainer:
    """Takes samples through the compiled Kalman step.

    A single `step` leaves its change to the weights until they are next needed. Until then it
    can be undone by `light_backup`, without the cost of copying their covariance.
    """

    def __init__(
        self, start: NetworkBelief, setup: TrainerSetup, rule: Rule, limits: Limits = STANDARD
    ) -> None:
        shape = start.architecture
        self.setup = setup
        self.rule = rule
        self._weights = Weights(start, setup.form)
        self.noise = Weights(inside(setup.noise_prior), Dense) if setup.noise_prior else None
        self.R = FIRST_R * np.eye(shape.outputs) if setup.R is None else np.array(setup.R)
        self.sensitivity = np.zeros(shape.weights if setup.drift is None else 0)
        self.numbers = np.zeros(training.StreamState.words)
        self.state.drift = FIRST_DRIFT if setup.drift is None else setup.drift
        self.usual = wild_samples.usual_at_first(limits)

    @property
    def state(self) -> training.StreamState:
        return training.StreamState(self.numbers)

    def saved_fields(self) -> SavedTrainer:
        state = self.state
        return {
            "weights": self.weights.saved_fields(),
            "noise_weights": self.noise.saved_fields() if self.noise else None,
            "present_rule": self.rule,
            "present_R": self.R,
            "present_drift": state.drift,
            "samples": state.count,
            "drift_sensitivity": self.sensitivity,
            "drift_score_variance": state.score_variance,
        }

    def restore(self, usual: SavedUsual | None, **saved: Unpack[SavedTrainer]) -> None:
        """Take up saved fields, before any sample."""
        self._weights.restore(**saved["weights"])
        if self.noise and saved["noise_weights"]:
            self.noise.restore(**saved["noise_weights"])
        self.rule = saved["present_rule"]
        self.R[:] = saved["present_R"]
        self.sensitivity[:] = saved["drift_sensitivity"]
        state = self.state
        state.drift = saved["present_drift"]
        state.count = saved["samples"]
        state.score_variance = saved["drift_score_variance"]
        wild_samples.restore_usual(self.usual, usual)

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
        return Backup(arrays + (self.noise.arrays() if self.noise else []))

    @cached_property
    def weights_backup(self) -> Backup:
        return Backup(self._weights.arrays())

    @cached_property
    def runner(self) -> NetworkRunner:
        """The network that `run` trains."""
        return self._weights.runner(self.rule)

    @cached_property
    def run(self) -> training.Training:
        setup = self.setup
        learner = self._weights.learner(self.runner.net, LIKELIHOODS[setup.likelihood])
        noise = None
        if self.noise:
            noise = self.noise.learner(self.noise.runner(NOISE_RULE).net, likelihoods.log_variance)
        run = training.Training(
            learner=learner,
            progress=self.state,
            R=self.R,
            learns_R=setup.R is None and setup.likelihood == "gaussian",
            sensitivity=self.sensitivity,
            has_noise_model=noise is not None,
            noise_model=noise or learner,
            guard=wild_samples.new_guard(setup.outliers, len(self.R), self.usual),
            is_gaussian=setup.likelihood == "gaussian",
        )
        run.require_complete()
        return run

    def __getstate__(self) -> dict[str, Any]:
        self.settle()
        made = ("run", "runner", "light_backup", "weights_backup", "_latest")
        return {k: v for k, v in vars(self).items() if k not in made}

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Arrays may come back as read-only maps of a file, and the kernels write to them."""
        vars(self).update(copy.deepcopy(state))

    def train(self, samples: Samples, weight: float = 1.0, advance: Advance | None = None) -> None:
        """Take the samples in order, each counted `weight` times."""
        run = self.run
        count = len(samples.X)
        run.defers = False
        run.X, run.Y, run.trials = samples
        run.learner.site.weight = weight
        for rows in brief_pieces(run.learner.network, count):
            run.start = rows.start
            run.stop = rows.stop
            self._take()
            if advance:
                advance((rows.stop - rows.start) / count)

    @cached_property
    def _latest(self) -> tuple[Array, Samples]:
        inputs = self._weights.start.architecture.inputs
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
            run.start = 0
            run.stop = 1
            run.defers = True
        self._take()
        return row

    def _take(self) -> None:
        run = self.run
        if code := training.train(run):
            self.runner.callbacks.reraise(code)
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
        found = self.runner.means(samples.X)
        if self.setup.likelihood != "gaussian":
            from scipy.special import expit, softmax

            is_softmax = self.setup.likelihood == "categorical"
            found = samples.trials[:, None] * (softmax(found, 1) if is_softmax else expit(found))
        return np.asarray(np.abs(samples.Y - found))

    def mean_errors(self, samples: Samples) -> Array:
        """The same as one column, which is how a `Memory` holds them."""
        return np.asarray(self.errors(samples).mean(axis=1, keepdims=True))

    def cover(self, kept: Samples) -> None:
        """Raise a learned R to its errors on these, since it has heard only of the latest rows."""
        if self.run.learns_R and self.noise is None:
            variances = np.pi / 2 * self.errors(kept).mean(axis=0) ** 2
            np.fill_diagonal(self.R, np.maximum(np.diag(self.R), variances))

    def fail(self, where: str) -> None:
        raise StepError(f"the network's output is not finite at {where}; standardise the data")

    def refit_noise(self, X: Array, squared_errors: Array) -> None:
        """Learn R(x) afresh from known errors."""
        assert self.noise is not None
        self.noise.restore(**Weights(self.noise.start, Dense).saved_fields())
        run = self.run
        run.X = X
        run.Y = squared_errors
        for rows in brief_pieces(run.noise_model.network, len(X)):
            run.start = rows.start
            run.stop = rows.stop
            training.train_noise(run)

    def noise_at(self, X: Array) -> Array:
        """R for each row, as (N, outputs, outputs)."""
        if self.noise is None:
            return np.broadcast_to(self.R.copy(), (len(X), *self.R.shape))
        log = self.noise.runner(NOISE_RULE).predict(X)
        variances = np.diag(self.R) * np.exp(
            np.minimum(log.mean + log.std**2 / 2, training.LARGEST_LOG_RATIO)
        )
        return np.maximum(variances, training.SMALLEST_R)[:, :, None] * np.eye(len(self.R))

    def outputs(self, X: Array) -> Gaussian:
        """The outputs without noise, from a network of its own, so that threads may call it."""
        return self.weights.runner(self.rule).predict(X)

    def with_noise(self, X: Array) -> Gaussian:
        found = self.outputs(X)
        return gaussian.assemble(Contents(found.mean, cov=found.cov + self.noise_at(X)))
