"""Reads a scikit-learn estimator, with the steps around it, from its fitted attributes."""

import warnings
from typing import Any

import numpy as np
import pandas as pd
from sklearn import base, compose, decomposition, neural_network, pipeline, preprocessing
from sklearn.utils.validation import check_is_fitted

from statlin.models.networks.importing import signals
from statlin.models.networks.importing.checking import Reading
from statlin.models.networks.importing.refusals import refusal
from statlin.models.networks.importing.signals import Signal, add, bend, divide, multiply, subtract
from statlin.support import checks
from statlin.support.checks import Array

FUNCTIONS = {np.log: "log", np.log1p: "log1p", np.exp: "exp", np.expm1: "expm1", np.sqrt: "sqrt"}


def read(estimator: Any) -> Reading:
    if not isinstance(estimator, base.BaseEstimator):
        raise TypeError(
            f"estimator must be a fitted scikit-learn estimator, got {checks.brief(estimator)}"
        )
    check_is_fitted(estimator)
    label = f"the estimator {type(estimator).__name__}"
    first = _first_step(estimator)
    if not hasattr(first, "n_features_in_"):
        raise refusal(_label(first), "it does not take a table of numbers")
    names = tuple(getattr(first, "feature_names_in_", ()))
    start = signals.new_input(1, first.n_features_in_)
    end = _predicted(estimator, start)

    def original(X: Array) -> Array:
        table = pd.DataFrame(X, columns=names) if names else X
        try:
            return _outputs(estimator, table, end)
        except ValueError:  # one row outside a logarithm's domain makes it refuse them all
            return np.vstack([_row(estimator, table[k : k + 1], end) for k in range(len(X))])

    return Reading(label, start, end, original, names)


def _outputs(estimator: Any, X: Any, end: Signal) -> Array:
    with warnings.catch_warnings(action="ignore"):  # about sample inputs that are ours
        if not base.is_classifier(estimator):
            return np.asarray(estimator.predict(X)).reshape(len(X), -1)
        return np.asarray(estimator.predict_proba(X))[:, -end.places.size :]


def _row(estimator: Any, x: Any, end: Signal) -> Array:
    try:
        return _outputs(estimator, x, end)
    except ValueError:
        return np.full((1, end.places.size), np.nan)


def _is_passthrough(step: Any) -> bool:
    return step is None or (isinstance(step, str) and step == "passthrough")


def _first_step(estimator: Any) -> Any:
    """The one that saw the user's own columns."""
    if hasattr(estimator, "best_estimator_"):
        return _first_step(estimator.best_estimator_)
    if isinstance(estimator, pipeline.Pipeline):
        return _first_step(next(s for _, s in estimator.steps if not _is_passthrough(s)))
    return estimator


def _label(step: Any, name: str | None = None) -> str:
    kind = type(step).__name__
    return f"the step {name!r} ({kind})" if name else f"the estimator {kind}"


def _predicted(step: Any, x: Signal, name: str | None = None) -> Any:
    if hasattr(step, "best_estimator_"):  # a search over settings
        return _predicted(step.best_estimator_, x, name)
    if isinstance(step, pipeline.Pipeline):
        for each, transformer in step.steps[:-1]:
            x = _transformed(transformer, x, each)
        return _predicted(step.steps[-1][1], x, step.steps[-1][0])
    if isinstance(step, compose.TransformedTargetRegressor):
        return _restored(step.transformer_, _predicted(step.regressor_, x, name), "transformer")
    if not isinstance(step, (neural_network.MLPRegressor, neural_network.MLPClassifier)):
        raise refusal(_label(step, name), "it is not an MLPRegressor or an MLPClassifier")
    check_is_fitted(step)
    curves = [step.activation] * (len(step.coefs_) - 1) + [step.out_activation_]
    for W, b, curve in zip(step.coefs_, step.intercepts_, curves, strict=True):
        x = add(signals.matmul(x, W), b)
        if curve == "softmax":
            x = signals.softmax(x, 1, curve, _label(step, name))
        elif curve == "exp":
            x = signals.apply(curve, x)
        elif curve != "identity":
            x = bend(x, "sigmoid" if curve == "logistic" else curve)
    return x


def _centre_and_scale(step: Any) -> tuple[Any, Any] | None:
    """For a scaler that is (x − centre)/scale."""
    if isinstance(step, preprocessing.StandardScaler):
        return step.mean_ if step.with_mean else 0.0, step.scale_ if step.with_std else 1.0
    if isinstance(step, preprocessing.RobustScaler):
        centre = step.center_ if step.with_centering else 0.0
        return centre, step.scale_ if step.with_scaling else 1.0
    if isinstance(step, preprocessing.MinMaxScaler):
        scale = 1 / step.scale_.astype(float)
        return -step.min_ * scale, scale
    if isinstance(step, preprocessing.MaxAbsScaler):
        return 0.0, step.scale_
    return None


def _transformed(step: Any, x: Signal, name: str) -> Any:
    if _is_passthrough(step):
        return x
    if isinstance(step, pipeline.Pipeline):
        for each, transformer in step.steps:
            x = _transformed(transformer, x, each)
        return x
    if scaling := _centre_and_scale(step):
        x = divide(subtract(x, scaling[0]), scaling[1])
        is_clipped = getattr(step, "clip", False)
        return signals.clip(x, *getattr(step, "feature_range", (-1, 1))) if is_clipped else x
    if isinstance(step, decomposition.PCA):
        x = signals.matmul(subtract(x, step.mean_), step.components_.T)
        return divide(x, np.sqrt(step.explained_variance_)) if step.whiten else x
    if isinstance(step, compose.ColumnTransformer):
        return _by_columns(step, x)
    if isinstance(step, preprocessing.FunctionTransformer):
        return _applied(step.func, x, _label(step, name))
    raise refusal(_label(step, name), "it is not a scaler, a PCA or a choice of columns")


def _by_columns(step: Any, x: Signal) -> Signal:
    parts = []
    known = pd.Index(getattr(step, "feature_names_in_", ()))
    places = pd.Series(x.places[0], index=known if len(known) else None)
    for name, transformer, columns in step.transformers_:
        written = step.output_indices_[name]
        if written.start == written.stop:  # dropped, or given no columns
            continue
        keys = [columns.start, columns.stop] if isinstance(columns, slice) else np.ravel(columns)
        is_named = any(isinstance(key, str) for key in keys)
        chosen = places.loc[columns] if is_named else x.places[0][columns]
        part = _transformed(transformer, x.at(np.reshape(np.asarray(chosen), (1, -1))), name)
        parts.append(multiply(part, (step.transformer_weights or {}).get(name, 1.0)))
    return signals.side_by_side(parts)


def _restored(step: Any, y: Signal, name: str) -> Any:
    """Targets in their own units again."""
    if _is_passthrough(step):
        return y
    if isinstance(step, pipeline.Pipeline):
        for each, transformer in reversed(step.steps):
            y = _restored(transformer, y, each)
        return y
    if scaling := _centre_and_scale(step):
        return add(multiply(y, scaling[1]), scaling[0])
    if isinstance(step, preprocessing.FunctionTransformer):
        return _applied(step.inverse_func, y, _label(step, name))
    raise refusal(_label(step, name), "it is not a scaler")


def _applied(function: Any, x: Signal, label: str) -> Signal:
    if function is None:
        return x
    if function is np.square:
        return signals.power(x, 2.0)
    if not isinstance(function, np.ufunc) or function not in FUNCTIONS:
        known = ", ".join(FUNCTIONS.values())
        raise refusal(label, f"its function is not NumPy's {known} or square")
    return signals.apply(FUNCTIONS[function], x)
