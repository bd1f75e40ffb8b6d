"""What a network learns from: its samples, and the noise on their targets."""

from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from statlin.backend import Indices
from statlin.kernels.networks.guard import LARGEST_TARGET, WILD_INPUT
from statlin.support import checks, scaling
from statlin.support.checks import Array
from statlin.support.hints import CovarianceLike

Rows = slice | Indices | NDArray[np.bool_]


class Samples(NamedTuple):
    X: Array
    Y: Array  # targets, counts, or one-hot
    trials: Array

    def take(self, rows: Rows) -> "Samples":
        return Samples(*(np.ascontiguousarray(part[rows]) for part in self))

    @classmethod
    def of_rows(cls, rows: Array, inputs: int) -> Self:
        """Views of rows that each hold x, y and the trials."""
        return cls(rows[:, :inputs], rows[:, inputs:-1], rows[:, -1])


def as_samples(
    X: Array, Y: ArrayLike, trials: ArrayLike | None, outputs: int, likelihood: str
) -> Samples:
    """Check the targets against the likelihood. Classes become one-hot rows."""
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


def tamed(samples: Samples) -> Samples:
    """Without the rows whose inputs are wild, and with targets whose squares are finite."""
    X = samples.X
    samples = samples._replace(Y=samples.Y.clip(-LARGEST_TARGET, LARGEST_TARGET))
    if max(X.max(), -X.min()) <= WILD_INPUT:  # as in standardised data, which spares the sorting
        return samples
    is_wild = (scaling.far_out(X, WILD_INPUT) & (np.abs(X) > WILD_INPUT)).any(axis=1)
    # A column that hardly ever varies has no spread to be held against, so the others' serves.
    sizes = np.abs(X).max(axis=1).clip(1)
    is_wild |= sizes > WILD_INPUT**3 * np.quantile(sizes, 0.9, method="lower")
    return samples.take(~is_wild) if is_wild.any() else samples


def as_noise(R: CovarianceLike, outputs: int) -> Array:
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
