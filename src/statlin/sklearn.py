"""Bayesian networks as scikit-learn estimators, with scaling and priors built in."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Self

import numpy as np

try:
    from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
    from sklearn.utils import check_random_state
    from sklearn.utils.multiclass import check_classification_targets
    from sklearn.utils.validation import check_is_fitted, validate_data
except ImportError as error:
    raise ImportError(
        'statlin.sklearn needs scikit-learn 1.6 or newer: pip install ".[sklearn]"'
    ) from error

from statlin import checks
from statlin.checks import Array
from statlin.estimators.learner import BNNLearner
from statlin.estimators.parallel import each_result
from statlin.models import priors
from statlin.models.bnn import BNN
from statlin.progress import progress_bar
from statlin.scaling import Scaling

__all__ = ["BNNClassifier", "BNNRegressor"]


def _fit(
    learner: BNNLearner, X: Array, y: Array, passes: int | None, progress: Any = None
) -> BNNLearner:
    return learner.fit(X, y, passes=passes, progress=progress)


class _Networks(BaseEstimator):  # type: ignore[misc]
    """What the two estimators share. `learners_[member][target]` is a `BNNLearner`."""

    def __init__(
        self,
        hidden_layer_sizes: Any = (50,),
        *,
        activation: Any = "relu",
        members: int = 1,
        passes: int | None = None,
        drift: float | str = 0,
        form: str | None = None,
        n_jobs: int | None = None,
        verbose: bool = False,
        random_state: Any = None,
    ) -> None:
        self.hidden_layer_sizes, self.activation, self.members = (
            hidden_layer_sizes,
            activation,
            members,
        )
        self.passes, self.drift, self.form = passes, drift, form
        self.n_jobs, self.verbose, self.random_state = n_jobs, verbose, random_state

    def __sklearn_is_fitted__(self) -> bool:
        return "learners_" in vars(self)

    def _read(self, X: Any, y: Any = "no_validation", *, reset: bool, **options: Any) -> Any:
        found = validate_data(
            self, X, y, reset=reset, dtype=np.float64, ensure_all_finite=False, **options
        )
        inputs = found[0] if isinstance(found, tuple) else found
        checks.refuse_where("X", ~np.isfinite(inputs), inputs, "must not hold NaN or infinity")
        return found

    @contextmanager
    def _all_or_nothing(self) -> Iterator[None]:
        before = dict(vars(self))
        try:
            yield
        except BaseException:
            self.__dict__ = before
            raise

    def _start(self, outputs: int, targets: int, is_streaming: bool, **options: Any) -> None:
        sizes = [self.n_features_in_, *checks.as_items(self.hidden_layer_sizes), outputs]
        rng = np.random.default_rng(check_random_state(self.random_state).randint(2**31))
        is_classifier = "likelihood" in options

        def learner() -> BNNLearner:
            bnn = BNN(sizes, activation=self.activation, seed=rng)
            if is_streaming and is_classifier:
                bnn = bnn.with_weights(priors.for_one_pass_of_classes(bnn._architecture, rng, 1.0))
            return BNNLearner(bnn, form=self.form, drift=self.drift, seed=rng, **options)

        members = range(checks.as_count("members", self.members))
        self.learners_ = [[learner() for _ in range(targets)] for _ in members]
        self._scaling = Scaling(self.n_features_in_, tames_rare=is_classifier)

    def _fit_all(self, X: Array, Y: Array) -> None:
        self._scaling.add(X)
        inputs, pairs = self._scaling(X), (zip(m, Y.T, strict=True) for m in self.learners_)
        tasks = [(learner, inputs, y, self.passes) for member in pairs for learner, y in member]
        with progress_bar("Fitting", enabled=bool(self.verbose), always=True) as show:
            if len(tasks) == 1:
                fitted = [_fit(*tasks[0], show)]
            else:  # SciPy's BLAS holds the GIL
                fitted = each_result(_fit, tasks, self.n_jobs, show, "processes")
        self.learners_ = [fitted[k : k + Y.shape[1]] for k in range(0, len(fitted), Y.shape[1])]

    def _stream(self, X: Array, Y: Array) -> None:
        """Row by row, so that the result does not depend on how the rows are split into calls."""
        self._scaling = copy.copy(self._scaling)
        for x, y in zip(X[:, None], Y[:, None], strict=True):
            self._scaling.add(x)
            inputs, targets = self._scaling(x)[0], self._streamed_targets(y)[0]
            for member in self.learners_:
                for learner, target in zip(member, targets, strict=True):
                    learner.update(inputs, target)

    def _streamed_targets(self, y: Array) -> Array:
        return y

    def _inputs(self, X: Any) -> Array:
        check_is_fitted(self)
        return self._scaling(self._read(X, reset=False))


class BNNRegressor(RegressorMixin, _Networks):  # type: ignore[misc]
    """Regression with predictive uncertainty, trained by Kalman updates.

    members: how many networks to mix, each from its own prior mean.
    passes, drift, form: as for `BNNLearner`. Each target gets a network of its own.
    noise_by_input: whether the noise's variance is learned as a function of the input.
    n_jobs: joblib's, for the networks in `fit`. The result does not depend on it.
    verbose: whether `fit` shows a progress bar.

    `partial_fit` scales by running means and deviations, and carries on from a `fit`.
    """

    def __init__(
        self,
        hidden_layer_sizes: Any = (50,),
        *,
        activation: Any = "relu",
        members: int = 1,
        passes: int | None = None,
        drift: float | str = 0,
        form: str | None = None,
        noise_by_input: bool = False,
        n_jobs: int | None = None,
        verbose: bool = False,
        random_state: Any = None,
    ) -> None:
        super().__init__(
            hidden_layer_sizes,
            activation=activation,
            members=members,
            passes=passes,
            drift=drift,
            form=form,
            n_jobs=n_jobs,
            verbose=verbose,
            random_state=random_state,
        )
        self.noise_by_input = noise_by_input

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def _begin(self, X: Any, y: Any, is_first: bool, is_streaming: bool) -> tuple[Array, Array]:
        X, y = self._read(X, y, reset=is_first, multi_output=True, y_numeric=True)
        Y = checks.as_rows("y", y, None if is_first else len(self.learners_[0]))
        if is_first:
            self._start(1, Y.shape[1], is_streaming, R="by_input" if self.noise_by_input else None)
            self._targets, self._is_flat = Scaling(Y.shape[1]), y.ndim == 1
        return X, Y

    def fit(self, X: Any, y: Any) -> Self:
        with self._all_or_nothing():
            X, Y = self._begin(X, y, is_first=True, is_streaming=False)
            self._targets.add(Y)
            self._fit_all(X, self._targets(Y))
        return self

    def partial_fit(self, X: Any, y: Any) -> Self:
        with self._all_or_nothing():
            X, Y = self._begin(X, y, is_first=not self.__sklearn_is_fitted__(), is_streaming=True)
            self._targets = copy.copy(self._targets)
            self._stream(X, Y)
        return self

    def _streamed_targets(self, y: Array) -> Array:
        self._targets.add(y)
        return self._targets(y)

    def _moments(self, X: Any) -> list[Array]:
        """The mixture's mean, its variance from the weights, and from the noise."""
        inputs, scale = self._inputs(X), self._targets.scale
        trainers = [[learner._trainer for learner in member] for member in self.learners_]
        found = [[trainer.outputs(inputs) for trainer in member] for member in trainers]
        means = np.array([[belief.mean[:, 0] for belief in member] for member in found])
        own = np.array([[belief.cov[:, 0, 0] for belief in member] for member in found])
        noise = np.array(
            [[trainer.noise_at(inputs)[:, 0, 0] for trainer in member] for member in trainers]
        )
        mean = self._targets.mean + self._targets.varies * scale * means.mean(axis=0).T
        parts = (
            mean,
            scale**2 * (own.mean(axis=0) + means.var(axis=0)).T,
            scale**2 * noise.mean(axis=0).T,
        )
        return [part[:, 0] if self._is_flat else part for part in parts]

    def predict(self, X: Any, return_std: bool = False) -> Any:
        """The mean, and if asked the standard deviation of the whole mixture, noise included."""
        mean, from_weights, from_noise = self._moments(X)
        return (mean, np.sqrt(from_weights + from_noise)) if return_std else mean

    def predict_variance(self, X: Any) -> tuple[Array, Array]:
        """The variance in two parts: from the weights, which more data would shrink, and noise."""
        _, from_weights, from_noise = self._moments(X)
        return from_weights, from_noise


class BNNClassifier(ClassifierMixin, _Networks):  # type: ignore[misc]
    """Classification with probabilities that allow for uncertain weights.

    The arguments are those of `BNNRegressor`. The first `partial_fit` needs all the `classes`.
    """

    def _begin(self, classes: Any, is_streaming: bool) -> None:
        self.classes_ = np.unique(classes)
        count = len(self.classes_)
        if count < 2:
            raise ValueError("a classifier needs at least two classes, but there is only one class")
        likelihood = "bernoulli" if count == 2 else "categorical"
        self._start(1 if count == 2 else count, 1, is_streaming, likelihood=likelihood)

    def _labelled(self, X: Any, y: Any, reset: bool) -> tuple[Array, Any]:
        X, y = self._read(X, y, reset=reset)
        check_classification_targets(y)
        return X, y

    def _indices(self, y: Any) -> Array:
        if len(strange := np.setdiff1d(y, self.classes_)):
            raise ValueError(
                f"y holds {checks.listed(strange.tolist())}, which is not among the classes"
            )
        return np.asarray(np.searchsorted(self.classes_, y), dtype=np.float64)[:, None]

    def fit(self, X: Any, y: Any) -> Self:
        with self._all_or_nothing():
            X, y = self._labelled(X, y, reset=True)
            self._begin(y, is_streaming=False)
            self._fit_all(X, self._indices(y))
        return self

    def partial_fit(self, X: Any, y: Any, classes: Any = None) -> Self:
        with self._all_or_nothing():
            is_first = not self.__sklearn_is_fitted__()
            X, y = self._labelled(X, y, reset=is_first)
            if is_first and classes is None:
                raise ValueError("classes must be given on the first call to partial_fit")
            if is_first:
                self._begin(classes, is_streaming=True)
            elif classes is not None and not np.array_equal(np.unique(classes), self.classes_):
                raise ValueError(f"classes must stay {checks.listed(self.classes_.tolist())}")
            self._stream(X, self._indices(y))
        return self

    def predict_proba(self, X: Any) -> Array:
        inputs = self._inputs(X)
        return np.asarray(
            np.mean([member[0].predict_proba(inputs) for member in self.learners_], axis=0)
        )

    def predict(self, X: Any) -> Any:
        best = np.argmax(self.predict_proba(X), axis=1)
        return self.classes_[best]
