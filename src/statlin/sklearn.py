"""Bayesian networks as scikit-learn estimators, with scaling and priors built in."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, Literal, NamedTuple, Self, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

try:
    from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
    from sklearn.utils import Tags, check_random_state
    from sklearn.utils.multiclass import check_classification_targets
    from sklearn.utils.validation import check_is_fitted, validate_data
except ImportError as error:
    raise ImportError(
        'statlin.sklearn needs scikit-learn 1.6 or newer: pip install ".[sklearn]"'
    ) from error

from statlin.estimators.networks.forgetting import Memory
from statlin.estimators.networks.learner import BNNLearner
from statlin.estimators.networks.standardised import ScaledLearners, Scales
from statlin.estimators.running.jobs import each_result
from statlin.models.networks import priors
from statlin.models.networks.architecture import ActivationLike
from statlin.models.networks.bnn import BNN
from statlin.models.networks.columns import ColumnNames, named_targets
from statlin.support import checks, labels, scaling
from statlin.support.checks import Array
from statlin.support.facade import Facade, around, inside
from statlin.support.hints import Progress, TableLike, WeightFormName
from statlin.support.progress import progress_bar
from statlin.support.scaling import Scaling

__all__ = ["BNNClassifier", "BNNRegressor"]


def _fit(
    learner: BNNLearner, X: Array, y: Array, passes: int | None, progress: Progress | None = None
) -> BNNLearner:
    learner.fit(X, y, passes=passes, progress=progress)
    inside(learner).keep_no_rows()
    return learner


def _refuse_masked(name: str, value: object) -> None:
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


class FittedState(NamedTuple):
    """What a fitted estimator holds beside scikit-learn's own attributes."""

    running: Scales
    held: Scales | None  # see `ScaledLearners`
    memory: Memory | None  # None in an estimator from a file of the first release
    is_flat: bool | None = None  # whether a regressor's y had one axis
    target_names: ColumnNames = ()

    @property
    def scales(self) -> Scales:
        return self.held or self.running


class _Networks(Facade[FittedState], BaseEstimator):  # type: ignore[misc]
    """What the two estimators share. `learners_[member][target]` is a `BNNLearner`."""

    def __init__(
        self,
        hidden_layer_sizes: int | Sequence[int] = (50,),
        *,
        activation: ActivationLike | Sequence[ActivationLike] = "relu",
        members: int = 1,
        passes: int | None = None,
        drift: float | Literal["auto"] = 0,
        form: WeightFormName | None = None,
        n_jobs: int | None = None,
        verbose: bool = False,
        random_state: int | np.random.RandomState | None = None,
    ) -> None:
        self.hidden_layer_sizes = hidden_layer_sizes
        self.activation = activation
        self.members = members
        self.passes = passes
        self.drift = drift
        self.form = form
        self.n_jobs = n_jobs
        self.verbose = verbose
        self.random_state = random_state

    def __sklearn_is_fitted__(self) -> bool:
        return "learners_" in vars(self)

    def _read(
        self, X: TableLike, y: TableLike = "no_validation", *, reset: bool, **options: Any
    ) -> Any:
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
            for trainer in (inside(each).trainer for member in self.learners_ for each in member):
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
                shape = inside(bnn).architecture
                bnn = bnn.with_weights(priors.for_one_pass_of_classes(shape, rng, 1.0))
            made = BNNLearner(bnn, form=self.form, drift=self.drift, seed=rng, **options)
            inside(made).keep_no_rows()
            return made

        members = checks.as_count("members", self.members)
        learners = [learner()]
        held = inside(learners[0]).trainer.weights
        numbers = 2 * sum(array.size for array in held.arrays()) + 1000
        what = f"{members * targets} networks"
        checks.check_size(what, members * targets * numbers, "use fewer members, or smaller layers")
        learners += [learner() for _ in range(members * targets - 1)]
        self.learners_ = [learners[k : k + targets] for k in range(0, len(learners), targets)]
        running = Scales(Scaling(self.n_features_in_, tames_rare=is_classifier), None)
        self._inner = FittedState(running, None, Memory(self.n_features_in_ + targets, targets))

    @contextmanager
    def _scaled_learners(self, X: Array) -> Iterator[ScaledLearners]:
        """They work on copies of the scales and the memory, which are taken up on success."""
        _refuse_huge("X", X)
        state = self._inner
        memory = state.memory and state.memory.copy()
        scaled = ScaledLearners(self.learners_, state.running.copy(), state.held, memory)
        yield scaled
        self.learners_ = scaled.learners
        self._inner = state._replace(running=scaled.running, held=scaled.held, memory=scaled.memory)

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

    def _inputs(self, X: TableLike) -> Array:
        check_is_fitted(self)
        return self._inner.scales.inputs(self._read(X, reset=False))


class BNNRegressor(RegressorMixin, _Networks):  # type: ignore[misc]
    """Regression with predictive uncertainty, trained by Kalman updates.

    hidden_layer_sizes: the units of each hidden layer.
    activation: as for `BNN`.
    members: how many networks to mix, each from its own prior mean.
    passes: as for `BNNLearner.fit`.
    drift, form: as for `BNNLearner`.
    noise_by_input: whether the noise's variance is learned as a function of the input.
    n_jobs: joblib's, for the networks in `fit`. The result does not depend on it.
    verbose: whether `fit` shows a progress bar.
    random_state: for the prior means and the shuffling.

    Each target gets a network of its own.

    >>> from statlin.sklearn import BNNRegressor
    >>> X = np.random.default_rng(0).uniform(-2, 2, (200, 1))
    >>> model = BNNRegressor(10, passes=5, random_state=0).fit(X, X[:, 0] ** 2)
    >>> print(model.predict([[1.0]]).round())
    [1.]
    """

    def __init__(
        self,
        hidden_layer_sizes: int | Sequence[int] = (50,),
        *,
        activation: ActivationLike | Sequence[ActivationLike] = "relu",
        members: int = 1,
        passes: int | None = None,
        drift: float | Literal["auto"] = 0,
        form: WeightFormName | None = None,
        noise_by_input: bool = False,
        n_jobs: int | None = None,
        verbose: bool = False,
        random_state: int | np.random.RandomState | None = None,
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

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def _begin(
        self, X: TableLike, y: TableLike, is_first: bool, is_streaming: bool
    ) -> tuple[Array, Array]:
        y, target_names = named_targets(y, () if is_first else self._inner.target_names)
        X, y = self._read(X, y, reset=is_first, multi_output=True, y_numeric=True)
        Y = checks.as_rows("y", y, None if is_first else len(self.learners_[0]))
        _refuse_huge("y", Y)
        if is_first:
            self._start(1, Y.shape[1], is_streaming, R="by_input" if self.noise_by_input else None)
            running = self._inner.running._replace(targets=Scaling(Y.shape[1]))
            self._inner = self._inner._replace(running=running, is_flat=np.ndim(y) == 1)
        self._inner = self._inner._replace(target_names=target_names)
        return X, Y

    def fit(self, X: TableLike, y: TableLike) -> Self:
        """Start again, and learn from these samples.

        X: (N, features).
        y: (N,), or (N, targets).
        """
        with self._all_or_nothing(starts_afresh=True):
            self._fit_all(*self._begin(X, y, is_first=True, is_streaming=False))
        return self

    def partial_fit(self, X: TableLike, y: TableLike) -> Self:
        """Learn from more samples in order, scaled by running means and deviations.

        It carries on from a `fit`.

        X: (N, features).
        y: (N,), or (N, targets).
        """
        is_first = not self.__sklearn_is_fitted__()
        with self._all_or_nothing(starts_afresh=is_first):
            self._stream(*self._begin(X, y, is_first, is_streaming=True))
        return self

    def _moments(self, X: TableLike) -> list[Array]:
        """The mixture's mean, its variance from the weights, and from the noise."""
        inputs = self._inputs(X)
        targets = self._inner.scales.targets
        assert targets is not None
        scale = targets.scale
        trainers = [[inside(learner).trainer for learner in member] for member in self.learners_]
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
        return [part[:, 0] if self._inner.is_flat else part for part in parts]

    def predict(self, X: TableLike, return_std: bool = False) -> Array | tuple[Array, Array]:
        """The mean for each row.

        X: (N, features).
        return_std: whether to add the standard deviation of the whole mixture, noise included.
        """
        mean, from_weights, from_noise = self._moments(X)
        return (mean, np.sqrt(from_weights + from_noise)) if return_std else mean

    def predict_variance(self, X: TableLike) -> tuple[Array, Array]:
        """The variance in two parts: from the weights, which more data would shrink, and noise.

        X: (N, features).
        """
        _, from_weights, from_noise = self._moments(X)
        return from_weights, from_noise


class BNNClassifier(ClassifierMixin, _Networks):  # type: ignore[misc]
    """Classification with probabilities that allow for uncertain weights.

    hidden_layer_sizes: the units of each hidden layer.
    activation: as for `BNN`.
    members: how many networks to mix, each from its own prior mean.
    passes: as for `BNNLearner.fit`.
    drift, form: as for `BNNLearner`.
    n_jobs: joblib's, for the networks in `fit`. The result does not depend on it.
    verbose: whether `fit` shows a progress bar.
    random_state: for the prior means and the shuffling.

    >>> from statlin.sklearn import BNNClassifier
    >>> X = np.random.default_rng(0).normal(size=(100, 1))
    >>> y = np.where(X[:, 0] > 0, "up", "down")
    >>> model = BNNClassifier(4, passes=1, random_state=0).fit(X, y)
    >>> model.predict([[-1.5], [1.5]]).tolist()
    ['down', 'up']
    """

    def _begin(self, classes: ArrayLike, is_streaming: bool) -> None:
        self.classes_ = np.unique(classes)
        count = len(self.classes_)
        if count < 2:
            raise ValueError("a classifier needs at least two classes, but there is only one class")
        likelihood = "bernoulli" if count == 2 else "categorical"
        self._start(1 if count == 2 else count, 1, is_streaming, likelihood=likelihood)

    def _labelled(self, X: TableLike, y: TableLike, reset: bool) -> tuple[Array, Any]:
        X, y = self._read(X, y, reset=reset)
        check_classification_targets(y)
        return X, y

    def _indices(self, y: ArrayLike) -> Array:
        if len(strange := np.setdiff1d(y, self.classes_)):
            raise ValueError(
                f"y holds {checks.listed(strange.tolist())}, which is not among the classes"
            )
        return np.asarray(np.searchsorted(self.classes_, y), dtype=np.float64)[:, None]

    def fit(self, X: TableLike, y: TableLike) -> Self:
        """Start again, and learn from these samples.

        X: (N, features).
        y: each row's class.
        """
        with self._all_or_nothing(starts_afresh=True):
            inputs, labelled = self._labelled(X, y, reset=True)
            self._begin(labelled, is_streaming=False)
            self._fit_all(inputs, self._indices(labelled))
        return self

    def partial_fit(self, X: TableLike, y: TableLike, classes: ArrayLike | None = None) -> Self:
        """Learn from more samples in order. It carries on from a `fit`.

        X: (N, features).
        y: each row's class.
        classes: all that will ever come. The first call needs them.
        """
        is_first = not self.__sklearn_is_fitted__()
        with self._all_or_nothing(starts_afresh=is_first):
            _refuse_masked("classes", classes)
            inputs, labelled = self._labelled(X, y, reset=is_first)
            if is_first:
                if classes is None:
                    raise ValueError("classes must be given on the first call to partial_fit")
                self._begin(classes, is_streaming=True)
            elif classes is not None and not np.array_equal(np.unique(classes), self.classes_):
                raise ValueError(f"classes must stay {checks.listed(self.classes_.tolist())}")
            self._stream(inputs, self._indices(labelled))
        return self

    def predict_proba(self, X: TableLike) -> Array:
        """(N, classes) probabilities, in the order of `classes_`.

        X: (N, features).
        """
        inputs = self._inputs(X)
        return np.asarray(
            np.mean([member[0].predict_proba(inputs) for member in self.learners_], axis=0)
        )

    def predict(self, X: TableLike) -> NDArray[Any]:
        """The likeliest class for each row.

        X: (N, features).
        """
        best = np.argmax(self.predict_proba(X), axis=1)
        return np.asarray(self.classes_[best])


Fitted = TypeVar("Fitted", BNNRegressor, BNNClassifier)


def saved_fields(estimator: BNNRegressor | BNNClassifier) -> dict[str, object]:
    """What a file holds of an estimator. Whatever it lacks is left out."""
    fields = {"params": estimator.get_params()}
    if not estimator.__sklearn_is_fitted__():
        return fields
    state = inside(estimator)
    is_regressor = isinstance(estimator, BNNRegressor)
    fields |= {
        "learners": estimator.learners_,
        "feature_count": estimator.n_features_in_,
        "feature_names": getattr(estimator, "feature_names_in_", None),
        "classes": None if is_regressor else estimator.classes_,
        "input_scaling": state.running.inputs,
        "target_scaling": state.running.targets,
        "one_target": state.is_flat,
        "target_names": state.target_names if is_regressor else None,
        "held_scales": state.held and list(state.held),
        "memory": state.memory,
    }
    return {name: value for name, value in fields.items() if value is not None}


def from_saved(
    kind: type[Fitted],
    params: Mapping[str, Any],
    *,
    learners: list[list[BNNLearner]],
    feature_count: int,
    input_scaling: Scaling,
    feature_names: NDArray[Any] | None = None,
    classes: NDArray[Any] | None = None,
    target_scaling: Scaling | None = None,
    one_target: bool | None = None,
    target_names: ColumnNames = (),
    held_scales: Scales | None = None,
    memory: Memory | None = None,
) -> Fitted:
    """The inverse of `saved_fields`, for an estimator that was fitted."""
    running = Scales(input_scaling, target_scaling)
    estimator = around(kind, FittedState(running, held_scales, memory, one_target, target_names))
    kind.__init__(estimator, **params)
    estimator.learners_ = learners
    estimator.n_features_in_ = feature_count
    if feature_names is not None:
        estimator.feature_names_in_ = feature_names
    if classes is not None:
        estimator.classes_ = classes
    return estimator
