"""What lies behind a `BNNLearner`: a trainer, and what it takes to start that trainer again."""

import copy
from dataclasses import replace
from typing import Any, Self, Unpack

import numpy as np
from numpy.typing import ArrayLike

from statlin.estimators.networks.first_samples import FirstSamples, warn_if_lasting
from statlin.estimators.networks.forgetting import Memory, is_ordered
from statlin.estimators.networks.online import SavedTrainer, Trainer, TrainerSetup
from statlin.estimators.networks.samples import Samples, as_samples, tamed
from statlin.estimators.networks.weights import softmax_draws
from statlin.estimators.networks.wild_samples import (
    STANDARD,
    Limits,
    SavedUsual,
    of_unusual,
    saved_usual,
)
from statlin.estimators.running.innovation import Innovation, from_fields
from statlin.gaussian import Gaussian
from statlin.models.networks import priors
from statlin.models.networks.bnn import BNN
from statlin.models.networks.columns import ColumnNames, named_targets
from statlin.models.networks.covariances import LARGEST_DENSE, Dense, PerLayer, PerNeuron
from statlin.models.networks.network_belief import NetworkBelief
from statlin.rules import Moments, Rule
from statlin.support import checks
from statlin.support.checks import Array
from statlin.support.facade import inside
from statlin.support.hints import Progress, RowLike, TableLike
from statlin.support.pieces import pieces

ONE_PASS = Moments(spread=0.1, omega_scale=0)
MANY_PASSES = Moments(spread=0.3, omega_scale=0)
FOR_A_MEAN = 256  # kept rows
FOR_A_GLANCE = 64


class LearnerCore:
    def __init__(self, prior: BNN, setup: TrainerSetup, given_rule: Rule | None, seed: int) -> None:
        self.prior = prior
        self.setup = setup
        self.is_gaussian = setup.likelihood == "gaussian"
        self.network = self._to_train(prior)
        self.architecture = self.network.architecture
        self.given_rule = given_rule
        self.seed = seed
        self.input_names = self.network.input_names
        self.target_names: ColumnNames = ()
        self.row_width = self.architecture.inputs + self.architecture.outputs + 1  # x, y, trials
        self.trainer = self._untrained()
        self.memory = self._new_memory()
        # None once the stream's scale is known.
        self.first: FirstSamples | None = FirstSamples(np.zeros((0, self.row_width)))
        self.wild_in_a_row = 0

    def keep_no_rows(self) -> None:
        """For an owner that scales the rows, and keeps them itself."""
        self.memory = None
        self.first = None

    def posterior(self) -> NetworkBelief:
        belief = self.trainer.weights.belief()
        return inside(self.prior).with_weights(belief, self.trainer.rule).named(self.input_names)

    def samples(self, X: Array, Y: ArrayLike, trials: ArrayLike | None) -> Samples:
        return as_samples(X, Y, trials, self.architecture.outputs, self.setup.likelihood)

    def update(self, x: RowLike, y: RowLike, trials: float | None) -> Innovation:
        """All or nothing."""
        inputs, input_names = self.network.as_input(x, self.input_names)
        targets, target_names = named_targets(y, self.target_names, is_row=True)
        if trials is None and self.is_gaussian:
            targets = checks.as_vector("y", targets, len(self.trainer.R))
            count = 1.0
        elif trials is None and self._is_class_index(targets):  # the usual case, made quick
            index = targets
            targets = np.zeros(self.architecture.outputs)
            targets[index] = 1.0
            count = 1.0
        else:
            sample = self.samples(inputs[None], [targets], trials)
            targets = sample.Y[0]
            count = sample.trials[0]
        self._score_memory()
        before = vars(self).copy()
        backups = [self.trainer.light_backup]
        backups[0].take()
        mark = self.memory and self.memory.mark()
        try:
            self.input_names = input_names
            self.target_names = target_names
            innovation = self._learn(inputs, targets, count)
            if self.first:
                row = np.concatenate([inputs, targets, [count]])
                return self._review_first(self.first, row) or innovation
            self.wild_in_a_row = self.wild_in_a_row + 1 if self.trainer.run.is_wild else 0
            if self.memory and self.trainer.run.is_usual and self.memory.review():
                self.trainer.weights_backup.take()
                backups.append(self.trainer.weights_backup)
                self._recall(self.memory)
        except BaseException:
            vars(self).update(before)
            for backup in backups:
                backup.restore()
            if self.memory and mark:
                self.memory.go_back(mark)
            raise
        if self.wild_in_a_row:
            warn_if_lasting(self.wild_in_a_row)
        return innovation

    def fit(
        self,
        X: TableLike,
        Y: TableLike,
        trials: ArrayLike | None,
        passes: int | None,
        learn_prior: bool,
        progress: Progress | None,
    ) -> None:
        from statlin.estimators.networks import batch

        drifts = self.setup.drift != 0
        inputs, input_names = self.network.as_inputs(X, self.network.input_names)
        targets, target_names = named_targets(Y, ())
        samples = self.samples(inputs, targets, trials)
        if not len(inputs):
            raise ValueError("X must have at least one row")
        if passes is None:
            is_single = self.setup.form is not Dense or drifts
            passes = 1 if is_single else batch.default_passes(len(inputs), self.architecture)
        if checks.as_count("passes", passes) > 1 and drifts:
            raise ValueError("drifting weights follow the rows' order, so passes must be 1")
        samples = tamed(samples)
        fresh = self._trained(samples, passes, learn_prior, progress)
        memory = self._new_memory()
        if memory:
            kept = samples.take(memory.choose(len(samples.X)))
            memory.fill_unscored(np.column_stack(kept), len(samples.X))
        vars(self).update(  # at one stroke, so that Ctrl-C cannot come between
            trainer=fresh,
            memory=memory,
            first=None,
            wild_in_a_row=0,
            input_names=input_names,
            target_names=target_names,
        )

    def predict(self, X: TableLike) -> Gaussian:
        inputs, _ = self.network.as_inputs(X, self.input_names)
        return self.trainer.with_noise(inputs) if self.is_gaussian else self.trainer.outputs(inputs)

    def predict_proba(self, X: TableLike) -> Array:
        from scipy.special import expit, softmax

        if self.setup.likelihood == "gaussian":
            raise ValueError('predict_proba needs likelihood="bernoulli" or "categorical"')
        logits = self.predict(X)
        if self.setup.likelihood == "bernoulli":
            a = logits.mean / np.sqrt(1 + np.pi * logits.std**2 / 8)
            return np.asarray(expit(np.hstack([-a, a]) if a.shape[1] == 1 else a))
        draws = softmax_draws(logits.mean.shape[1])
        found = np.empty(logits.mean.shape)
        for rows in pieces(len(found), first=64):
            values, vectors = np.linalg.eigh(logits.cov[rows])
            roots = (vectors * np.sqrt(values.clip(0))[:, None, :]) @ vectors.swapaxes(1, 2)
            found[rows] = sum(softmax(logits.mean[rows] + roots @ draw, axis=1) for draw in draws)
        return found / len(draws)

    def restarted(self, kept: Samples | None = None) -> Self:
        """A copy that has learned from these samples alone."""
        other = copy.copy(self)
        if kept is None:
            other.trainer = self._untrained()
        else:
            order = np.random.default_rng(self.seed).permutation(len(kept.X))
            other.trainer = self._trained(kept.take(order))
        return other

    def saved_fields(self) -> dict[str, object]:
        self._score_memory()
        setup = self.setup
        fields = {
            "bnn": self.prior,
            "R": setup.R,
            "likelihood": setup.likelihood,
            "form": setup.form.name,
            "rule": self.given_rule,
            "drift": "auto" if setup.drift is None else setup.drift,
            "fit_seed": self.seed,
            "noise_bnn": setup.noise_prior,
            **self.trainer.saved_fields(),
            "outliers": setup.outliers,
            "usual": saved_usual(self.trainer.usual),
            "memory": self.memory,
            "input_names": self.input_names,
            "target_names": self.target_names,
        }
        if self.first:
            fields["first_samples"] = self.first.saved_fields()
        return fields

    def restore(
        self,
        *,
        usual: SavedUsual | None,
        memory: Memory | None,
        input_names: ColumnNames,
        target_names: ColumnNames,
        first_samples: FirstSamples | None,
        **trained: Unpack[SavedTrainer],
    ) -> None:
        """Take up those saved fields that the constructor does not."""
        self.trainer.restore(usual, **trained)
        self.memory = memory
        self.input_names = input_names
        self.target_names = target_names
        self.first = first_samples

    def __setstate__(self, state: dict[str, Any]) -> None:
        """The memory may come back as a read-only map of a file."""
        vars(self).update(state, memory=copy.deepcopy(state["memory"]))

    def _to_train(self, bnn: BNN) -> NetworkBelief:
        """A classifier is trained on its logits."""
        network = inside(bnn)
        if self.is_gaussian:
            return network
        return replace(network, blueprint=network.blueprint.without_output_activation())

    def _is_class_index(self, y: object) -> bool:
        if self.setup.likelihood != "categorical" or isinstance(y, bool):
            return False
        return isinstance(y, (int, np.integer)) and 0 <= int(y) < self.architecture.outputs

    def _learn(self, x: Array, y: Array, trials: float) -> Innovation:
        row = self.trainer.step(x, y, trials)
        innovation = self._innovation(y)
        if self.memory and self.trainer.run.is_usual:
            errors = innovation.residual.tolist()
            self.memory.add(row, sum(map(abs, errors)) / len(errors))
        return innovation

    def _innovation(self, y: Array) -> Innovation:
        run = self.trainer.run
        site = run.learner.site
        gain = None
        if self.is_gaussian and self.setup.form is Dense:
            gain = site.D.T.dot(site.D).dot(run.learner.network.work).T
        if run.is_usual:
            return from_fields(site.residual.copy(), site.cov.copy(), gain, site.loglik)
        residual = y - site.mean if self.is_gaussian else site.residual.copy()
        return of_unusual(residual, site.cov.copy(), gain, site.loglik, bool(run.is_accepted))

    def _review_first(self, first: FirstSamples, row: Array) -> Innovation | None:
        """Add the latest sample to the first ones. If they are learned again, its innovation."""
        shape = self.architecture
        first = first.plus(row, bool(self.trainer.run.is_wild))
        limits = first.better_limits(shape.inputs, shape.outputs)
        innovation = None
        if limits:
            first = first._replace(limits=limits)
            self.trainer = self._untrained(limits)
            self.memory = self._new_memory()
            for x, y, trials in zip(*Samples.of_rows(first.rows, shape.inputs), strict=True):
                innovation = self._learn(x, y, trials)
        self.first = None if first.is_complete else first
        return innovation

    def _score_memory(self) -> None:
        """`fit` leaves the kept rows' errors until they are needed, which is seldom."""
        memory = self.memory
        if memory is None or memory.is_scored:
            return
        # Only the errors' mean matters, so some of the rows stand in for all.
        errors = self.trainer.mean_errors(self._kept(memory, _evenly(memory, FOR_A_MEAN)))
        memory.set_errors(np.resize(errors, (len(memory.rows), 1)))

    def _kept(self, memory: Memory, rows: slice) -> Samples:
        return Samples.of_rows(memory.rows, self.architecture.inputs).take(rows)

    def _has_improved(self, memory: Memory) -> bool:
        """Whether a few kept rows show that nothing is forgotten. It spares running all of them."""
        if self.architecture.weights <= LARGEST_DENSE or len(memory.rows) < FOR_A_GLANCE:
            return False
        rows = _evenly(memory, FOR_A_GLANCE)
        errors = self.trainer.mean_errors(self._kept(memory, rows))
        return bool(errors.mean() <= memory.errors[rows].mean())

    def _recall(self, memory: Memory) -> None:
        """If the kept samples have been forgotten, learn them again."""
        kept = self._kept(memory, slice(None))
        if self._has_improved(memory):
            self.trainer.cover(kept)
            return
        errors = self.trainer.mean_errors(kept)
        if memory.is_forgotten(errors):
            fresh = self.restarted(kept).trainer
            new_errors = fresh.mean_errors(kept)
            if new_errors.mean() < errors.mean():
                self.trainer = fresh
                errors = new_errors
            memory.set_errors(errors)
        self.trainer.cover(kept)

    def _untrained(self, limits: Limits = STANDARD) -> Trainer:
        return Trainer(self.network, self.setup, self.given_rule or ONE_PASS, limits)

    def _trained(
        self,
        samples: Samples,
        passes: int = 1,
        learn_prior: bool = True,
        progress: Progress | None = None,
    ) -> Trainer:
        """A new trainer that has taken these samples."""
        from statlin.estimators.networks import batch

        rng = np.random.default_rng(self.seed)
        done = 0.0

        def advance(share: float) -> None:
            nonlocal done
            done += share
            if progress:
                progress(min(done, 1.0))

        is_dense_fit = passes > 1 and self.setup.form is Dense
        start = self._chosen_prior(samples.X, is_dense_fit, rng) if learn_prior else self.prior
        rule = self.given_rule or (MANY_PASSES if is_dense_fit else ONE_PASS)
        # With all the samples at hand, their scale need not be found by discounting the first.
        limits = Limits(
            reach=max(STANDARD.reach, samples.X.max(), -samples.X.min()),
            surprise=max(STANDARD.surprise, np.median(np.abs(samples.Y), axis=0).max() ** 2),
        )
        fresh = Trainer(self._to_train(start), self.setup, rule, limits)
        if is_dense_fit:
            batch.DenseFit(fresh, samples, learn_prior).run(passes, rng, advance)
        elif passes > 1:
            batch.tempered(fresh, samples, passes, rng, advance)
        else:
            if self._can_forget and (is_ordered(samples.X) or is_ordered(samples.Y)):
                samples = samples.take(rng.permutation(len(samples.X)))
            fresh.train(samples, advance=advance)
        return fresh

    @property
    def _can_forget(self) -> bool:
        """Whether it may lose by the rows' order what it is meant to keep."""
        is_exact = self.architecture.is_linear and self.setup.form in (Dense, PerLayer, PerNeuron)
        return self.setup.drift == 0 and not (is_exact and self.is_gaussian)

    def _new_memory(self) -> Memory | None:
        return Memory(self.row_width, 1) if self._can_forget else None

    def _chosen_prior(self, X: Array, is_dense_fit: bool, rng: np.random.Generator) -> BNN:
        shape = self.architecture
        if not self.network.has_default_prior or (self.is_gaussian and not is_dense_fit):
            return self.prior
        if self.is_gaussian:
            weights = priors.for_regression_passes(shape, rng)
        elif is_dense_fit:
            weights = priors.for_class_passes(shape, rng)
        else:
            weights = priors.for_one_pass_of_classes(shape, rng, float(np.mean(X**2)))
        return self.prior.with_weights(weights)


def _evenly(memory: Memory, most: int) -> slice:
    return slice(None, None, 1 + len(memory.rows) // most)
