"""Trains a network as a linear state-space model whose state is its weights."""

from __future__ import annotations

import copy
from typing import Literal, Self

import numpy as np
from numpy.typing import ArrayLike

from statlin import rules
from statlin.estimators.networks import online
from statlin.estimators.networks.learner_core import ONE_PASS, LearnerCore
from statlin.estimators.networks.online import Likelihood, TrainerSetup
from statlin.estimators.networks.samples import as_noise
from statlin.estimators.networks.weights import LIKELIHOODS, warn_if_certain
from statlin.estimators.running.innovation import Innovation
from statlin.estimators.running.outlier_rules import Gate, Huber, OutlierRule, StudentT
from statlin.gaussian import Gaussian
from statlin.models.networks.architecture import Architecture
from statlin.models.networks.bnn import BNN
from statlin.models.networks.covariances import Dense, WeightForm, choose_form
from statlin.rules import Rule
from statlin.support import checks
from statlin.support.checks import Array
from statlin.support.facade import Facade, around, inside
from statlin.support.hints import CovarianceLike, Progress, RowLike, Seed, TableLike, WeightFormName
from statlin.support.printable import Printable


class BNNLearner(Facade[LearnerCore], Printable):
    """Linearizes a network at each sample, and takes a Kalman step on its weights.

    bnn: the network, whose belief is the prior.
    R: the noise's covariance. None learns it, and "by_input" learns it as a function of the input.
    likelihood: "gaussian"; "bernoulli", with each output a logit; or "categorical", with one
        logit for each class. A sigmoid or softmax at the network's end is taken as theirs.
    form: how the weights' covariance is held: "dense", a block for each "layer" or for each
        "neuron", a "kronecker" product for each layer, or "diagonal". The default is "dense" for
        a small network, and one of the last three for a larger one.
    rule: by default `Moments` with a small spread and no Omega, which learns fastest.
    drift: a variance per sample, relative to the prior's; or "auto", which tunes it as it goes.
    outliers: a `Gate`, `Huber` or `StudentT` for the targets, as in a filter. With None, only a
        wild target is discounted. A sample with a wild input is always left out.
    seed: for shuffling, and for any prior that `fit` chooses.

    The defaults suit standardised inputs and targets; `statlin.sklearn` scales for you.

    Training a network as a filter goes back to Singhal and Wu (1989), "Training multilayer
    perceptrons with the extended Kalman algorithm", NIPS 1. Many passes re-estimate the prior as
    in MacKay (1992), "Bayesian interpolation", Neural Computation 4(3).

    >>> x = np.random.default_rng(0).uniform(-2, 2, 200)
    >>> learner = sl.BNNLearner(sl.BNN([1, 10, 1], seed=0), R=0.01, seed=0).fit(x, x**2, passes=5)
    >>> print(learner.predict([1.0]).mean.round())
    [[1.]]
    """

    def __init__(
        self,
        bnn: BNN,
        *,
        R: CovarianceLike | Literal["by_input"] | None = None,
        likelihood: Likelihood = "gaussian",
        form: WeightFormName | None = None,
        rule: Rule | None = None,
        drift: float | Literal["auto"] = 0,
        outliers: OutlierRule | None = None,
        seed: Seed = None,
    ) -> None:
        checks.check_type("bnn", bnn, BNN)
        shape = inside(bnn).architecture
        _check_likelihood(likelihood, shape, R)
        warn_if_certain(bnn.weights)
        if outliers is not None:
            checks.check_type("outliers", outliers, Gate, Huber, StudentT)
            if likelihood != "gaussian":
                raise ValueError('outliers goes with likelihood="gaussian"')
        is_auto = isinstance(drift, str) and drift == "auto"
        rate = None if is_auto else checks.as_number('drift, unless "auto",', drift, least=0)
        given_rule = None if rule is None else rules.as_rule(rule)
        chosen = _form_for(form, shape, rate, given_rule or ONE_PASS)
        by_input = isinstance(R, str) and R == "by_input"
        fixed = None if R is None or by_input else as_noise(R, shape.outputs)
        fit_seed = int(np.random.default_rng(seed).integers(2**63))
        noise = online.noise_prior(shape, np.random.default_rng(fit_seed)) if by_input else None
        setup = TrainerSetup(likelihood, chosen, fixed, noise, rate, outliers)
        self._inner = LearnerCore(bnn, setup, given_rule, fit_seed)

    @property
    def bnn(self) -> BNN:
        """The posterior network, which carries the rule that it was trained with."""
        return around(type(self._inner.prior), self._inner.posterior())

    @property
    def form(self) -> WeightFormName:
        """How the weights' covariance is held."""
        return self._inner.setup.form.name

    @property
    def R(self) -> Array | None:
        """The noise's covariance, or its level if it depends on the input. None for classes."""
        return self._inner.trainer.R.copy() if self._inner.is_gaussian else None

    @property
    def drift(self) -> float:
        """The drift at present, which changes only if it was given as "auto"."""
        return self._inner.trainer.state.drift

    def update(self, x: RowLike, y: RowLike, *, trials: float | None = None) -> Innovation:
        """Learn from one sample, and return how it compared with the prediction made before.

        x: the inputs.
        y: the targets; or a count of successes; or a class's index.
        trials: how many those successes are out of. The default is 1.

        `gain` is given only in the dense form, for a Gaussian likelihood. `accepted` is False for
        a sample that was rejected, or discounted as wild. If most of a stream's first samples
        look wild, that is taken as its scale, and they are learned after all.

        >>> line = sl.BNN([1, 1]).with_weights(sl.Gaussian([0.0, 0.0], [1.0, 1.0]))
        >>> learner = sl.BNNLearner(line, R=1.0)
        >>> learner.update([1.0], 3.0).residual.tolist()
        [3.0]
        >>> learner.bnn.weights.mean.round(3).tolist()
        [1.0, 1.0]
        """
        return self._inner.update(x, y, trials)

    def fit(
        self,
        X: TableLike,
        Y: TableLike,
        *,
        passes: int | None = None,
        learn_prior: bool = True,
        trials: ArrayLike | None = None,
        progress: Progress | None = None,
    ) -> Self:
        """Start again from the prior, and learn from these samples. `update` carries on from there.

        X: (N, inputs).
        Y: a row for each of those, like the y of `update`.
        passes: however many, they count each sample once. One pass takes the rows as they come,
            but shuffles those that are sorted or follow a trend, unless the weights drift. The
            default is 30 in the dense form (down to 7 with more rows; fewer for a large network),
            and 1 in the others or under drift.
        learn_prior: lets the fit pick a prior for a network that has the default one, re-estimate
            the prior's variances in regression, and centre its mean in classification.
        trials: for the Bernoulli likelihood: one number for all the rows, or one for each.
        progress: called now and then with the share of the work that is done.

        >>> learner = sl.BNNLearner(sl.BNN([1, 1], seed=0), R=1e-6)
        >>> learner.fit([0.0, 1.0, 2.0], [1.0, 3.0, 5.0]).bnn.weights.mean.round(2).tolist()
        [2.0, 1.0]
        """
        self._inner.fit(X, Y, trials, passes, learn_prior, progress)
        return self

    def predict(self, X: TableLike) -> Gaussian:
        """N beliefs about new targets, R included. For classes, about the logits.

        X: (N, inputs), or one input.

        >>> sl.BNNLearner(sl.BNN([1, 1], prior_var=1.0), R=2.0).predict([1.0]).std.tolist()
        [[2.0]]
        """
        return self._inner.predict(X)

    def predict_proba(self, X: TableLike) -> Array:
        """(N, classes) probabilities. One Bernoulli output gives two columns, for 0 and for 1.

        X: (N, inputs), or one input.

        >>> learner = sl.BNNLearner(sl.BNN([1, 1], seed=0), likelihood="bernoulli", seed=0)
        >>> learner = learner.fit([-2.0, -1.0, 1.0, 2.0], [0, 0, 1, 1], passes=1)
        >>> learner.predict_proba([-2.0, 2.0]).argmax(axis=1).tolist()
        [0, 1]
        """
        return self._inner.predict_proba(X)

    def __repr__(self) -> str:
        core = self._inner
        return f"BNNLearner({core.prior!r}, {core.setup.likelihood}, form={self.form!r})"

    def __copy__(self) -> Self:
        return around(type(self), copy.copy(self._inner))


def _form_for(
    name: str | None, shape: Architecture, drift: float | None, rule: Rule
) -> type[WeightForm]:
    needs_dense = drift is None or not rules.has_closed_form(rule)
    if needs_dense and name is None:
        name = Dense.name
    form = choose_form(name, shape, drifts=drift != 0)
    if needs_dense and form is not Dense:
        raise ValueError('drift="auto", and rules other than Taylor and Moments, need form="dense"')
    if drift and not form.can_drift:
        raise ValueError(f'the {form.name} form cannot drift; use form="neuron" or "diagonal"')
    return form


def _check_likelihood(likelihood: str, shape: Architecture, R: object) -> None:
    if likelihood not in tuple(LIKELIHOODS):
        raise ValueError(
            f"likelihood must be one of {checks.listed(tuple(LIKELIHOODS))}, got {likelihood!r}"
        )
    if likelihood == "gaussian":
        return
    endings = ("sigmoid",) if likelihood == "bernoulli" else ("softmax", "log_softmax")
    if R is not None or shape.layers[-1].activation not in (None, *endings):
        raise ValueError(
            f"the {likelihood} likelihood takes logits, so no R and no output_activation "
            f"but {endings[0]!r}"
        )
    if likelihood == "categorical" and shape.outputs < 2:
        raise ValueError(
            'the categorical likelihood needs an output for each class; use "bernoulli"'
        )
