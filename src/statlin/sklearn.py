"""Bayesian networks as scikit-learn estimators, with scaling and priors built in."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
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

from statlin.estimators.networks.forgetting import Memory
from statlin.estimators.networks.learner import BNNLearner, named_targets
from statlin.estimators.networks.standardised import ScaledLearners, Scales
from statlin.estimators.running.jobs import each_result
from statlin.models.networks import columns, priors
from statlin.models.networks.bnn import BNN
from statlin.support import checks, labels, scaling
from statlin.support.checks import Array
from statlin.support.progress import progress_bar
from statlin.support.scaling import Scaling

__all__ = ["BNNClassifier", "BNNRegressor"]


def _fit(
    learner: BNNLearner, X: Array, y: Array, passes: int | None, progress: Any = None
) -> BNNLearner:
    learner.fit(X, y, passes=passes, progress=progress)
    learner._memory = None  # the estimator keeps the rows, unscaled
    return learner


def _refuse_masked(name: str, value: Any) -> None:
    """scikit-learn would read the values under a mask. Here no entry may be missing."""
    items = value if isinstance(value, (list, tuple)) else [value]
    for item in items:
        if isinstance(item, (list, tuple)):
            _refuse_masked(name, item)
        elif np.ma.isMaskedArray(item) and np.ma.is_masked(item):
            raise ValueError(f"{name} has masked entries; leave those rows out, or fill them")


def _refuse_huge(name: str, values: Array) -> None:
    is_huge = np.abs(values) > scaling.LARGEST
    checks.refuse_where(name, is_huge, values, f"must lie within ±{scaling.LARGEST:g}")


class _Networks(BaseEstimator):  # type: ignore[misc]
    """What the two estimators share. `learners_[member][target]` is a `BNNLearner`."""

    # What a classifier lacks, or an estimator from a file of the first release.
    _targets: Scaling | None = None
    _target_names: columns.Names = ()
    _held: Scales | None = None
    _memory: Memory | None = None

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
        _refuse_masked("X", X)
        _refuse_masked("y", y)
        if (frame := labels.as_frame("X", X)) is not None:  # scikit-learn knows fewer kinds
            X = frame
        found = validate_data(
            self, X, y, reset=reset, dtype=np.float64, ensure_all_finite=False, **options
        )
        inputs = found[0] if isinstance(found, tuple) else found
        checks.refuse_where("X", ~np.isfinite(inputs), inputs, "must not hold NaN or infinity")
        return found

    @contextmanager
    def _all_or_nothing(self, *, starts_afresh: bool) -> Iterator[None]:
        before = dict(vars(self))
        undo: list[Callable[[], None]] = []
        if not starts_afresh:
            for trainer in (each._trainer for member in self.learners_ for each in member):
                trainer.settle()
                for backup in (trainer.light_backup, trainer.weights_backup):
                    backup.take()
                    undo.append(backup.restore)
        elif not checks.is_whole(self.random_state):
            source = check_random_state(self.random_state)
            undo.append(partial(source.set_state, source.get_state(legacy=False)))
        try:
            yield
        except BaseException:
            self.__dict__ = before
            for step in undo:
                step()
            raise

    def _start(self, outputs: int, targets: int, is_streaming: bool, **options: Any) -> None:
        sizes = [self.n_features_in_, *checks.as_items(self.hidden_layer_sizes), outputs]
        rng = np.random.default_rng(check_random_state(self.random_state).randint(2**31))
        is_classifier = "likelihood" in options

        def learner() -> BNNLearner:
            bnn = BNN(sizes, activation=self.activation, seed=rng)
            if is_streaming and is_classifier:
                bnn = bnn.with_weights(priors.for_one_pass_of_classes(bnn._architecture, rng, 1.0))
            made = BNNLearner(bnn, form=self.form, drift=self.drift, seed=rng, **options)
            made._memory = None
            return made

        members = checks.as_count("members", self.members)
        learners = [learner()]
        held = learners[0]._trainer.weights
        numbers = 2 * (held.mean.size + sum(part.size for part in held.spreads())) + 1000
        what = f"{members * targets} networks"
        checks.check_size(what, members * targets * numbers, "use fewer members, or smaller layers")
        learners += [learner() for _ in range(members * targets - 1)]
        self.learners_ = [learners[k : k + targets] for k in range(0, len(learners), targets)]
        self._scaling = Scaling(self.n_features_in_, tames_rare=is_classifier)
        self._held = None
        self._memory = Memory(self.n_features_in_ + targets, targets)

    @property
    def _scales(self) -> Scales:
        return self._held or Scales(self._scaling, self._targets)

    @contextmanager
    def _scaled_learners(self, X: Array) -> Iterator[ScaledLearners]:
        """They work on copies of the scales and the memory, which are taken up on success."""
        _refuse_huge("X", X)
        running = Scales(self._scaling, self._targets).copy()
        memory = self._memory and self._memory.copy()
        scaled = ScaledLearners(self.learners_, running, self._held, memory)
        yield scaled
        self.learners_ = scaled.learners
        self._scaling, self._targets = scaled.running
        self._held = scaled.held
        self._memory = scaled.memory

    def _fit_each(self, X: Array, Y: Array) -> list[BNNLearner]:
        pairs = (zip(member, Y.T, strict=True) for member in self.learners_)
        tasks = [(learner, X, y, self.passes) for member in pairs for learner, y in member]
        with progress_bar("Fitting", enabled=bool(self.verbose), always=True) as show:
            if len(tasks) == 1:
                return [_fit(*tasks[0], show)]
            return each_result(_fit, tasks, self.n_jobs, show, "processes")  # BLAS holds the GIL

    def _fit_all(self, X: Array, Y: Array) -> None:
        with self._scaled_learners(X) as scaled:
            scaled.fit(X, Y, self._fit_each)

    def _stream(self, X: Array, Y: Array) -> None:
        with self._scaled_learners(X) as scaled:
            scaled.stream(X, Y)

    def _inputs(self, X: Any) -> Array:
        check_is_fitted(self)
        return self._scales.inputs(self._read(X, reset=False))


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
        y, self._target_names = named_targets(y, () if is_first else self._target_names)
        X, y = self._read(X, y, reset=is_first, multi_output=True, y_numeric=True)
        Y = checks.as_rows("y", y, None if is_first else len(self.learners_[0]))
        _refuse_huge("y", Y)
        if is_first:
            self._start(1, Y.shape[1], is_streaming, R="by_input" if self.noise_by_input else None)
            self._targets, self._is_flat = Scaling(Y.shape[1]), y.ndim == 1
        return X, Y

    def fit(self, X: Any, y: Any) -> Self:
        with self._all_or_nothing(starts_afresh=True):
            self._fit_all(*self._begin(X, y, is_first=True, is_streaming=False))
        return self

    def partial_fit(self, X: Any, y: Any) -> Self:
        is_first = not self.__sklearn_is_fitted__()
        with self._all_or_nothing(starts_afresh=is_first):
            self._stream(*self._begin(X, y, is_first, is_streaming=True))
        return self

    def _moments(self, X: Any) -> list[Array]:
        """The mixture's mean, its variance from the weights, and from the noise."""
        inputs = self._inputs(X)
        targets = self._scales.targets
        assert targets is not None
        scale = targets.scale
        trainers = [[learner._trainer for learner in member] for member in self.learners_]
        found = [[trainer.outputs(inputs) for trainer in member] for member in trainers]
        means = np.array([[belief.mean[:, 0] for belief in member] for member in found])
        own = np.array([[belief.cov[:, 0, 0] for belief in member] for member in found])
        noise = np.array(
            [[trainer.noise_at(inputs)[:, 0, 0] for trainer in member] for member in trainers]
        )
        mean = targets.mean + targets.varies * scale * means.mean(axis=0).T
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
        with self._all_or_nothing(starts_afresh=True):
            X, y = self._labelled(X, y, reset=True)
            self._begin(y, is_streaming=False)
            self._fit_all(X, self._indices(y))
        return self

    def partial_fit(self, X: Any, y: Any, classes: Any = None) -> Self:
        is_first = not self.__sklearn_is_fitted__()
        with self._all_or_nothing(starts_afresh=is_first):
            _refuse_masked("classes", classes)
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
