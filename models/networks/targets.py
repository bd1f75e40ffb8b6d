"""What a trained network's targets say of it: whether it classifies, and how noisy they are."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from statlin.models.networks.architecture import Architecture
from statlin.support import checks
from statlin.support.checks import Array
from statlin.support.hints import CovarianceLike, TableLike

LEAST_NOISE = 1e-7  # of an output's size. Networks are trained in single precision.
WORST_FIT = 2.0  # the error over the targets' spread, beyond which training cannot be to blame


class Likelihood:
    """How much one sample says of a network's outputs, or of a classifier's logits."""

    targets: Array | None = None  # if they are quantities
    residuals: int = 0  # how many the noise was measured on; zero if it is known

    def whitened(self, values: Array, H: Array) -> Array:
        """Slopes (rows, outputs, weights) at these values, times a root of their information."""
        raise NotImplementedError


@dataclass
class Quantities(Likelihood):
    whitener: Array  # the inverse of a factor of R
    targets: Array | None = None
    residuals: int = 0

    def whitened(self, values: Array, H: Array) -> Array:
        return self.whitener @ H


class YesOrNo(Likelihood):
    """Each output is the logit of an answer of its own."""

    def whitened(self, values: Array, H: Array) -> Array:
        from scipy.special import expit

        return np.asarray(np.sqrt(expit(values) * expit(-values))[:, :, None] * H)


class OneOfSeveral(Likelihood):
    """Its information is diag(p) − p pᵀ."""

    def whitened(self, values: Array, H: Array) -> Array:
        from scipy.special import softmax

        p = softmax(values, axis=1)[:, :, None]
        return np.asarray(np.sqrt(p) * (H - np.sum(p * H, axis=1, keepdims=True)))


def likelihood_of(
    architecture: Architecture,
    outputs_of: Callable[[Architecture], Array],
    Y: TableLike,
    R: CovarianceLike | None,
) -> tuple[Architecture, Likelihood]:
    """The network, which for a classifier ends at its logits, and the likelihood of those.

    outputs_of: runs a network of this shape on the training inputs.
    """
    values = outputs_of(architecture)
    *hidden, last = architecture.layers
    targets = _as_targets(Y, *values.shape, is_squashed=last.activation == "sigmoid")
    classes = _classes(last.activation, values, targets) if R is None else None
    if classes is not None:
        return architecture._replace(layers=(*hidden, last._replace(activation=None))), classes
    if last.is_coupled:
        raise ValueError("R is the noise of a regression; a classifier takes none")
    errors = np.sqrt(np.mean((targets - values) ** 2, axis=0))
    _check_fit(errors, targets.std(axis=0))
    if R is not None:
        return architecture, Quantities(_whitener(R, targets.shape[1]), targets)
    floor = LEAST_NOISE * np.abs(targets).max(axis=0)
    std = np.maximum(errors, np.where(floor > 0, floor, LEAST_NOISE))
    return architecture, Quantities(np.diag(1 / std), targets, targets.size)


def _check_fit(errors: Array, spreads: Array) -> None:
    """A network that does far worse than the targets' mean was not trained on these numbers."""
    if spreads.all() and (ratio := np.min(errors / spreads)) > WORST_FIT:
        checks.warn(
            f"the network's error on these data is {ratio:.2g} times the spread of Y, so its band "
            "will mean little; give X and Y in the order and the scaling that it takes and gives"
        )


def _as_targets(Y: Any, rows: int, outputs: int, *, is_squashed: bool) -> Array:
    """(rows, outputs). A column of labels, for several outputs, becomes a column for each class."""
    given = np.asarray(Y)
    is_column = given.ndim == 1 or given.shape[1:] == (1,)
    is_text = given.dtype.kind in "US" or any(isinstance(y, str) for y in given.flat[:1])
    if is_column and (is_text or outputs > 1):
        targets = _one_hot(given.ravel() if is_text else checks.as_array("Y", Y).ravel(), outputs)
    else:
        targets = checks.as_rows("Y", Y, outputs)
        found = np.unique(targets)
        if is_squashed and outputs == 1 and len(found) == 2 and not 0 <= found[0] < found[1] <= 1:
            targets = _one_hot(targets.ravel(), outputs)  # two labels, such as −1 and 1
    if len(targets) != rows:
        raise ValueError(f"Y must have a row for each of the {rows} in X, got {len(targets)}")
    return targets


def _one_hot(labels: Any, outputs: int) -> Array:
    """Labels are the outputs' numbers, or else stand for the outputs in sorted order."""
    count = max(outputs, 2)
    found, places = np.unique(labels, return_inverse=True)
    if labels.dtype.kind == "f" and np.isin(found, np.arange(count)).all():
        places = labels.astype(np.int64)
    elif len(found) != count:
        raise ValueError(
            f"Y must have a column for each of the network's {outputs} outputs, or be the labels "
            f"of its {count} classes, got one column with {len(found)} different values"
        )
    return np.asarray(places[:, None] == np.arange(count - outputs, count), dtype=np.float64)


def _classes(ending: object, values: Array, targets: Array) -> Likelihood | None:
    """None for a regression. Bare outputs are logits if they fit the targets better as such."""
    from scipy.special import expit, softmax

    if ending in ("softmax", "log_softmax"):
        return OneOfSeveral()
    if not np.isin(targets, (0, 1)).all():
        return None
    if ending is not None:
        return YesOrNo() if ending == "sigmoid" else None
    is_one_hot = targets.shape[1] > 1 and (targets.sum(axis=1) == 1).all()
    p = softmax(values, axis=1) if is_one_hot else expit(values)
    if np.sum((p - targets) ** 2) > np.sum((values - targets) ** 2):
        return None
    return OneOfSeveral() if is_one_hot else YesOrNo()


def _whitener(R: CovarianceLike, outputs: int) -> Array:
    given = checks.as_covariance("R", checks.as_array("R", R))
    matrix = checks.expand_covariance("R", given, outputs)
    if matrix.ndim != 2 or np.linalg.eigvalsh(matrix)[0] <= 0:
        raise ValueError("R must be one positive definite covariance")
    return np.asarray(np.linalg.inv(np.linalg.cholesky(matrix)), dtype=np.float64)
