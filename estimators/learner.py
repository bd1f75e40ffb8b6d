"""Trains a network as a linear state-space model whose state is its weights."""

from collections.abc import Callable
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from statlin import checks, rules
from statlin.checks import Array
from statlin.estimators import trainer, weights
from statlin.estimators.innovation import Innovation, from_fields
from statlin.estimators.trainer import Samples, Setup, Trainer
from statlin.gaussian import Gaussian
from statlin.kernels.learning import Progress
from statlin.models import priors
from statlin.models.bnn import BNN
from statlin.printable import Printable
from statlin.rules import Moments, Rule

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
        seed: Any = None,
    ) -> None:
        checks.check_type("bnn", bnn, BNN)
        shape, is_auto = bnn._architecture, isinstance(drift, str) and drift == "auto"
        _check_likelihood(likelihood, bnn, R)
        rate = None if is_auto else checks.as_number('drift, unless "auto",', drift, least=0)
        self._given_rule = None if rule is None else rules.as_rule(rule)
        needs_dense = is_auto or not rules.has_closed_form(rule or ONE_PASS)
        form = weights.choose_form(
            "dense" if needs_dense and form is None else form, shape, rate != 0
        )
        if needs_dense and form != "dense":
            raise ValueError(
                'drift="auto", and rules other than Taylor and Moments, need form="dense"'
            )
        if rate and form == "kronecker":
            raise ValueError('the kronecker form cannot drift; use form="neuron" or "diagonal"')
        self._seed = int(np.random.default_rng(seed).integers(2**63))
        by_input = isinstance(R, str) and R == "by_input"
        noise = trainer.noise_prior(shape, np.random.default_rng(self._seed)) if by_input else None
        fixed = None if R is None or by_input else as_noise(R, shape.outputs)
        self._prior, self._setup = bnn, Setup(likelihood, form, fixed, noise, rate)
        self._trainer = Trainer(bnn, self._setup, self._given_rule or ONE_PASS)

    @property
    def bnn(self) -> BNN:
        """The posterior network, which carries the rule that it was trained with."""
        return self._prior._with(self._trainer.weights.belief(), self._trainer.rule)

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
        `gain` is given only in the dense form, for a Gaussian likelihood.
        """
        samples = self._samples(self._prior._as_input(x)[None], [y], trials)
        self._trainer.train(samples)
        learner = self._trainer.run.learner
        site, has_gain = learner.site, self.form == "dense" and self._setup.likelihood == "gaussian"
        gain = learner.W.T @ site.D if has_gain else None
        return from_fields(site.residual.copy(), site.cov.copy(), gain, site.loglik)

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

        passes: however many, they count each sample once. One pass takes the rows in order. The
            default is 30 in the dense form (down to 7 with more rows; fewer for a large network),
            and 1 in the others or under drift.
        learn_prior: lets the fit pick a prior for a network that has the default one, re-estimate
            the prior's variances in regression, and centre its mean in classification.
        progress: called now and then with the share of the work that is done.
        """
        from statlin.estimators import fitting

        shape, setup = self._prior._architecture, self._setup
        samples = self._samples(shape.as_inputs(X), Y, trials)
        if not len(samples.X):
            raise ValueError("X must have at least one row")
        if passes is None:
            is_single = setup.form != "dense" or setup.drift != 0
            passes = 1 if is_single else fitting.default_passes(len(samples.X), shape)
        if checks.as_count("passes", passes) > 1 and setup.drift != 0:
            raise ValueError("drifting weights follow the rows' order, so passes must be 1")
        rng, done = np.random.default_rng(self._seed), [0.0]

        def advance(share: float) -> None:
            done[0] += share
            if progress:
                progress(min(done[0], 1.0))

        is_dense_fit = passes > 1 and setup.form == "dense"
        start = self._chosen_prior(samples.X, is_dense_fit, rng) if learn_prior else self._prior
        fresh = Trainer(
            start, setup, self._given_rule or (MANY_PASSES if is_dense_fit else ONE_PASS)
        )
        if is_dense_fit:
            fitting.DenseFit(fresh, samples, learn_prior).run(passes, rng, advance)
        elif passes > 1:
            fitting.tempered(fresh, samples, passes, rng, advance)
        else:
            fresh.train(samples, advance=advance)
        self._trainer = fresh
        return self

    def predict(self, X: ArrayLike) -> Gaussian:
        """N beliefs about new targets, R included. For classes, about the logits."""
        inputs, is_gaussian = (
            self._prior._architecture.as_inputs(X),
            self._setup.likelihood == "gaussian",
        )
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
        values, vectors = np.linalg.eigh(logits.cov)
        roots = (vectors * np.sqrt(values.clip(0))[:, None, :]) @ vectors.swapaxes(1, 2)
        draws = weights.softmax_draws(values.shape[1])
        return np.asarray(
            sum(softmax(logits.mean + roots @ draw, axis=1) for draw in draws) / len(draws)
        )

    def __repr__(self) -> str:
        return f"BNNLearner({self._prior!r}, {self._setup.likelihood}, form={self.form!r})"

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
