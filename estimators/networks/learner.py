"""Trains a network as a linear state-space model whose state is its weights."""

import copy
from collections.abc import Callable
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from statlin import rules
from statlin.estimators.networks import covariance_forms, online
from statlin.estimators.networks.forgetting import Memory, is_ordered
from statlin.estimators.networks.online import Samples, Setup, Trainer
from statlin.estimators.running.innovation import Innovation, from_fields
from statlin.estimators.running.outlier_rules import Gate, Huber, OutlierRule, StudentT
from statlin.gaussian import Gaussian
from statlin.kernels.networks.guard import LARGEST_TARGET, WILD_INPUT, Usual
from statlin.kernels.networks.training import Progress
from statlin.models.networks import columns, priors
from statlin.models.networks.bnn import BNN
from statlin.rules import Moments, Rule
from statlin.support import checks, scaling
from statlin.support.checks import Array
from statlin.support.pieces import pieces
from statlin.support.printable import Printable

LIKELIHOODS = ("gaussian", "bernoulli", "categorical")
ONE_PASS = Moments(spread=0.1, omega_scale=0)
MANY_PASSES = Moments(spread=0.3, omega_scale=0)


class BNNLearner(Printable):
    """Linearizes a network at each sample, and takes a Kalman step on its weights.

    R: the noise's covariance. None learns it, and "by_input" learns it as a function of the input.
    likelihood: "gaussian"; "bernoulli", with each output a logit; or "categorical", with one
        logit for each class.
    form: how the weights' covariance is held: "dense", a block for each "neuron", a "kronecker"
        product for each layer, or "diagonal". The default is the fullest that stays fast.
    rule: by default `Moments` with a small spread and no Omega, which learns fastest.
    drift: a variance per sample, relative to the prior's; or "auto", which tunes it as it goes.
    outliers: a `Gate`, `Huber` or `StudentT` for the targets, as in a filter. With None, only a
        wild target is discounted. A sample with a wild input is always left out.
    seed: for shuffling, and for any prior that `fit` chooses.

    The defaults suit standardised inputs and targets; `statlin.sklearn` scales for you.
    """

    def __init__(
        self,
        bnn: BNN,
        *,
        R: Any = None,
        likelihood: str = "gaussian",
        form: str | None = None,
        rule: Rule | None = None,
        drift: float | str = 0,
        outliers: OutlierRule | None = None,
        seed: Any = None,
    ) -> None:
        checks.check_type("bnn", bnn, BNN)
        shape, is_auto = bnn._architecture, isinstance(drift, str) and drift == "auto"
        _check_likelihood(likelihood, bnn, R)
        if outliers is not None:
            checks.check_type("outliers", outliers, Gate, Huber, StudentT)
            if likelihood != "gaussian":
                raise ValueError('outliers goes with likelihood="gaussian"')
        rate = None if is_auto else checks.as_number('drift, unless "auto",', drift, least=0)
        self._given_rule = None if rule is None else rules.as_rule(rule)
        needs_dense = is_auto or not rules.has_closed_form(rule or ONE_PASS)
        form = covariance_forms.choose_form(
            "dense" if needs_dense and form is None else form, shape, rate != 0
        )
        if needs_dense and form != "dense":
            raise ValueError(
                'drift="auto", and rules other than Taylor and Moments, need form="dense"'
            )
        if rate and form == "kronecker":
            raise ValueError('the kronecker form cannot drift; use form="neuron" or "diagonal"')
        by_input = isinstance(R, str) and R == "by_input"
        fixed = None if R is None or by_input else as_noise(R, shape.outputs)
        self._seed = int(np.random.default_rng(seed).integers(2**63))
        noise = online.noise_prior(shape, np.random.default_rng(self._seed)) if by_input else None
        self._prior, self._setup = bnn, Setup(likelihood, form, fixed, noise, rate, outliers)
        self._trainer = Trainer(bnn, self._setup, self._given_rule or ONE_PASS)
        self._input_names = bnn._input_names
        self._target_names: columns.Names = ()
        self._memory = self._new_memory()

    @property
    def bnn(self) -> BNN:
        """The posterior network, which carries the rule that it was trained with."""
        posterior = self._prior._with(self._trainer.weights.belief(), self._trainer.rule)
        return posterior._named(self._input_names)

    @property
    def form(self) -> str:
        return self._setup.form

    @property
    def R(self) -> Array | None:
        """The noise's covariance, or its level if it depends on the input. None for classes."""
        return self._trainer.R.copy() if self._setup.likelihood == "gaussian" else None

    @property
    def drift(self) -> float:
        return Progress(self._trainer.numbers).drift

    def update(self, x: ArrayLike, y: ArrayLike, *, trials: float | None = None) -> Innovation:
        """Learn from one sample, and return how it compared with the prediction made before.

        y: the targets; or successes out of `trials` (default 1); or a class's index.
        `gain` is given only in the dense form, for a Gaussian likelihood. `accepted` is False for
        a sample that was rejected, or discounted as wild.
        """
        x, input_names = self._prior._as_input(x, self._input_names)
        y, target_names = named_targets(y, self._target_names, is_row=True)
        if trials is None and self._setup.likelihood == "gaussian":
            y, count = checks.as_vector("y", y, len(self._trainer.R)), 1.0
        else:
            _, (y,), (count,) = self._samples(x[None], [y], trials)
        before = vars(self).copy()
        backups = [self._trainer.light_backup]
        backups[0].take()
        mark = self._memory and self._memory.mark()
        try:
            self._input_names, self._target_names = input_names, target_names
            row = self._trainer.step(x, y, count)
            innovation = self._innovation(y)
            if self._memory and self._trainer.run.is_usual:
                errors = innovation.residual.tolist()
                self._memory.add(row, sum(map(abs, errors)) / len(errors))
                if self._memory.review():
                    self._trainer.weights_backup.take()
                    backups.append(self._trainer.weights_backup)
                    self._recall(self._memory)
            return innovation
        except BaseException:
            vars(self).update(before)
            for backup in backups:
                backup.restore()
            if self._memory and mark:
                self._memory.go_back(mark)
            raise

    def fit(
        self,
        X: ArrayLike,
        Y: ArrayLike,
        *,
        passes: int | None = None,
        learn_prior: bool = True,
        trials: ArrayLike | None = None,
        progress: Callable[[float], None] | None = None,
    ) -> Self:
        """Start again from the prior, and learn from these samples. `update` carries on from there.

        passes: however many, they count each sample once. One pass takes the rows as they come,
            but shuffles those that are sorted or follow a trend, unless the weights drift. The
            default is 30 in the dense form (down to 7 with more rows; fewer for a large network),
            and 1 in the others or under drift.
        learn_prior: lets the fit pick a prior for a network that has the default one, re-estimate
            the prior's variances in regression, and centre its mean in classification.
        progress: called now and then with the share of the work that is done.
        """
        from statlin.estimators.networks import batch

        shape, setup = self._prior._architecture, self._setup
        inputs, input_names = self._prior._as_inputs(X, self._prior._input_names)
        targets, target_names = named_targets(Y, ())
        samples = self._samples(inputs, targets, trials)
        if not len(samples.X):
            raise ValueError("X must have at least one row")
        if passes is None:
            is_single = setup.form != "dense" or setup.drift != 0
            passes = 1 if is_single else batch.default_passes(len(samples.X), shape)
        if checks.as_count("passes", passes) > 1 and setup.drift != 0:
            raise ValueError("drifting weights follow the rows' order, so passes must be 1")
        samples = _tamed(samples)
        fresh = self._trained(samples, passes, learn_prior, progress)
        if memory := self._new_memory():
            kept = samples.take(memory.choose(len(samples.X)))
            # Only the errors' mean matters, so some of the rows stand in for all.
            errors = _mean_errors(fresh, kept.take(slice(None, None, 1 + len(kept.X) // 256)))
            memory.fill(np.column_stack(kept), np.resize(errors, (len(kept.X), 1)), len(samples.X))
        vars(self).update(  # at one stroke, so that Ctrl-C cannot come between
            _trainer=fresh, _memory=memory, _input_names=input_names, _target_names=target_names
        )
        return self

    def predict(self, X: ArrayLike) -> Gaussian:
        """N beliefs about new targets, R included. For classes, about the logits."""
        inputs = self._prior._as_inputs(X, self._input_names)[0]
        is_gaussian = self._setup.likelihood == "gaussian"
        return self._trainer.with_noise(inputs) if is_gaussian else self._trainer.outputs(inputs)

    def predict_proba(self, X: ArrayLike) -> Array:
        """(N, classes) probabilities. One Bernoulli output gives two columns, for 0 and for 1."""
        from scipy.special import expit, softmax

        if self._setup.likelihood == "gaussian":
            raise ValueError('predict_proba needs likelihood="bernoulli" or "categorical"')
        logits = self.predict(X)
        if self._setup.likelihood == "bernoulli":
            a = logits.mean / np.sqrt(1 + np.pi * logits.std**2 / 8)
            return np.asarray(expit(np.hstack([-a, a]) if a.shape[1] == 1 else a))
        draws = covariance_forms.softmax_draws(logits.mean.shape[1])
        found = np.empty(logits.mean.shape)
        for rows in pieces(len(found), first=64):
            values, vectors = np.linalg.eigh(logits.cov[rows])
            roots = (vectors * np.sqrt(values.clip(0))[:, None, :]) @ vectors.swapaxes(1, 2)
            found[rows] = sum(softmax(logits.mean[rows] + roots @ draw, axis=1) for draw in draws)
        return found / len(draws)

    def __repr__(self) -> str:
        return f"BNNLearner({self._prior!r}, {self._setup.likelihood}, form={self.form!r})"

    def __setstate__(self, state: dict[str, Any]) -> None:
        """The memory may come back as a read-only map of a file."""
        vars(self).update(state, _memory=copy.deepcopy(state["_memory"]))

    def _innovation(self, y: Array) -> Innovation:
        run = self._trainer.run
        site, is_gaussian = run.learner.site, self._setup.likelihood == "gaussian"
        has_gain = is_gaussian and self._setup.form == "dense"
        gain = site.D.T.dot(site.D).dot(run.learner.network.work).T if has_gain else None
        if run.is_usual:
            return from_fields(site.residual.copy(), site.cov.copy(), gain, site.loglik)
        residual = y - site.mean if is_gaussian else site.residual.copy()
        return of_unusual(residual, site.cov.copy(), gain, site.loglik, bool(run.is_accepted))

    def _trained(
        self,
        samples: Samples,
        passes: int = 1,
        learn_prior: bool = True,
        progress: Callable[[float], None] | None = None,
    ) -> Trainer:
        """A new trainer that has taken these samples."""
        from statlin.estimators.networks import batch

        rng, done = np.random.default_rng(self._seed), [0.0]

        def advance(share: float) -> None:
            done[0] += share
            if progress:
                progress(min(done[0], 1.0))

        is_dense_fit = passes > 1 and self.form == "dense"
        start = self._chosen_prior(samples.X, is_dense_fit, rng) if learn_prior else self._prior
        rule = self._given_rule or (MANY_PASSES if is_dense_fit else ONE_PASS)
        fresh = Trainer(start, self._setup, rule)
        # With all the samples at hand, their scale need not be found by discounting the first.
        usual = Usual(fresh.usual)
        usual.reach = max(usual.reach, samples.X.max(), -samples.X.min())
        usual.surprise = max(usual.surprise, np.median(np.abs(samples.Y), axis=0).max() ** 2)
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
        is_exact = self._prior._architecture.is_linear and self.form in ("dense", "neuron")
        return self._setup.drift == 0 and not (is_exact and self._setup.likelihood == "gaussian")

    def _new_memory(self) -> Memory | None:
        shape = self._prior._architecture
        return Memory(shape.inputs + shape.outputs + 1, 1) if self._can_forget else None

    def _recall(self, memory: Memory) -> None:
        """If the kept samples have been forgotten, learn them again."""
        X, Y, trials = np.split(memory.rows, [self._prior._architecture.inputs, -1], axis=1)
        kept = Samples(X, Y, trials[:, 0]).take(slice(None))
        errors = _mean_errors(self._trainer, kept)
        if memory.is_forgotten(errors):
            fresh = self._restarted(kept)._trainer
            if (new_errors := _mean_errors(fresh, kept)).mean() < errors.mean():
                self._trainer, errors = fresh, new_errors
            memory.set_errors(errors)
        self._trainer.cover(self._trainer.errors(kept))

    def _restarted(self, kept: Samples | None = None) -> Self:
        """A copy that has learned from these samples alone."""
        other = copy.copy(self)
        if kept is None:
            other._trainer = Trainer(self._prior, self._setup, self._given_rule or ONE_PASS)
        else:
            order = np.random.default_rng(self._seed).permutation(len(kept.X))
            other._trainer = self._trained(kept.take(order))
        return other

    def _chosen_prior(self, X: Array, is_dense_fit: bool, rng: np.random.Generator) -> BNN:
        bnn, shape = self._prior, self._prior._architecture
        if not bnn._has_default_prior:
            return bnn
        if self._setup.likelihood == "gaussian":
            return (
                bnn.with_weights(priors.for_regression_passes(shape, rng)) if is_dense_fit else bnn
            )
        if is_dense_fit:
            return bnn.with_weights(priors.for_class_passes(shape, rng))
        return bnn.with_weights(priors.for_one_pass_of_classes(shape, rng, float(np.mean(X**2))))

    def _samples(self, X: Array, Y: Any, trials: Any) -> Samples:
        outputs, likelihood = self._prior._architecture.outputs, self._setup.likelihood
        if trials is not None and likelihood != "bernoulli":
            raise ValueError('trials goes with likelihood="bernoulli"')
        counts = np.ones(len(X))
        if trials is not None:
            counts = counts * checks.as_vector("trials", trials, len(X) if np.ndim(trials) else 1)
        is_labels = likelihood == "categorical" and np.shape(Y)[1:] in ((), (1,))
        targets = checks.as_rows("y", Y, 1 if is_labels else outputs)
        if len(targets) != len(X):
            raise ValueError(
                f"y must have a row for each of the {len(X)} rows of X, got {len(targets)}"
            )
        if is_labels:
            checks.check_size(f"{len(X)} rows of {outputs} classes", len(X) * outputs, "use update")
            is_known = targets == np.arange(outputs)
            checks.refuse_where(
                "y",
                ~is_known.any(axis=1),
                targets[:, 0],
                f"must be a class from 0 to {outputs - 1}",
            )
            targets = is_known.astype(np.float64)
        elif likelihood != "gaussian":
            bad = (targets < 0) | (targets > counts[:, None])
            checks.refuse_where("y", bad, targets, "must lie between 0 and the number of trials")
            if likelihood == "categorical" and not np.allclose(targets.sum(axis=1), 1):
                raise ValueError("y must be class indices, or rows of probabilities that sum to 1")
        return Samples(X, targets, counts)


def _tamed(samples: Samples) -> Samples:
    """Without the rows whose inputs are wild, and with targets whose squares are finite."""
    X = samples.X
    is_wild = (scaling.far_out(X, WILD_INPUT) & (np.abs(X) > WILD_INPUT)).any(axis=1)
    # A column that hardly ever varies has no spread to be held against, so the others' serves.
    sizes = np.abs(X).max(axis=1).clip(1)
    is_wild |= sizes > WILD_INPUT**3 * np.quantile(sizes, 0.9, method="lower")
    samples = samples.take(~is_wild) if is_wild.any() else samples
    return samples._replace(Y=samples.Y.clip(-LARGEST_TARGET, LARGEST_TARGET))


def _mean_errors(trained: Trainer, samples: Samples) -> Array:
    return np.asarray(trained.errors(samples).mean(axis=1, keepdims=True))


def named_targets(
    y: Any, known: columns.Names, *, is_row: bool = False
) -> tuple[Any, columns.Names]:
    """A single target has no order to get wrong, so its name is not kept."""
    y, names = columns.named("y", y, known, is_row=is_row)
    return y, names if len(names) > 1 else ()


def of_unusual(
    residual: Array, cov: Array, gain: Array | None, loglik: float, is_accepted: bool
) -> Innovation:
    """The innovation of a sample that may be so far off that its NIS is infinite."""
    with np.errstate(over="ignore", invalid="ignore"):
        innovation = from_fields(residual, cov, gain, loglik)
    innovation._set(accepted=is_accepted)
    return innovation


def as_noise(R: Any, outputs: int) -> Array:
    matrix = checks.expand_covariance(
        "R", checks.as_covariance("R", checks.as_array("R", R)), outputs
    )
    std = np.sqrt(np.diagonal(matrix, axis1=-2, axis2=-1))
    if (
        matrix.ndim > 2
        or not std.all()
        or np.linalg.eigvalsh(matrix / np.outer(std, std))[0] < 1e-12
    ):
        raise ValueError(f"R must be one positive definite covariance, got {checks.brief(R)}")
    return matrix


def _check_likelihood(likelihood: str, bnn: BNN, R: Any) -> None:
    if likelihood not in LIKELIHOODS:
        raise ValueError(
            f"likelihood must be one of {checks.listed(LIKELIHOODS)}, got {likelihood!r}"
        )
    if likelihood == "gaussian":
        return
    if R is not None or bnn._architecture.layers[-1].activation is not None:
        raise ValueError(
            f"the {likelihood} likelihood takes logits, so no R and no output_activation"
        )
    if likelihood == "categorical" and bnn._architecture.outputs < 2:
        raise ValueError(
            'the categorical likelihood needs an output for each class; use "bernoulli"'
        )
