"""The covariance of what `tune` fitted, entry by entry."""

from typing import TYPE_CHECKING

import numpy as np

from statlin.estimators.tuning.maximise import Optimum
from statlin.estimators.tuning.problem import TuningProblem
from statlin.support.checks import Array

if TYPE_CHECKING:
    import pandas as pd


def covariance(problem: TuningProblem, optimum: Optimum) -> "pd.DataFrame":
    """By the delta method. An entry that the data leave open is `inf`, and unrelated to others."""
    is_open = np.isinf(np.diag(optimum.cov))
    labels = []
    slopes = []
    for name, slope in problem.slopes(optimum.point).items():
        for place in np.ndindex(slope.shape[1:]):
            own = slope[(slice(None), *place)]
            is_fitted_entry = list(place) == sorted(place) and own.any()
            if is_fitted_entry or not place:
                labels.append(f"{name}{list(place)}" if slope[0].size > 1 else name)
                slopes.append(own)
    J = np.reshape(slopes, (len(labels), len(is_open)))
    is_unknown = J[:, is_open].any(axis=1)
    J[is_unknown] = 0.0
    cov = J @ np.nan_to_num(optimum.cov, posinf=0.0) @ J.T
    cov = (cov + cov.T) / 2
    np.fill_diagonal(cov, np.where(is_unknown, np.inf, np.diag(cov).clip(0)))
    return labelled(cov, labels)


def labelled(cov: Array, labels: list[str]) -> "pd.DataFrame":
    import pandas as pd

    return pd.DataFrame(cov, index=labels, columns=labels)
