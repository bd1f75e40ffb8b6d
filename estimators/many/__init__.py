"""Many series in one call of `filter` or `smooth`. The work is imported on first use."""

import sys
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from statlin.estimators.results import Result


def is_many(data: Any, by: Any) -> bool:
    """Whether these arguments are for `run`."""
    if isinstance(data, (list, tuple)) and by is None:
        return len(data) > 0 and np.ndim(data[0]) == 2
    return by is not None or getattr(data, "ndim", 0) == 3 or _is_dask(data)


def run(
    estimator: Any,
    method: str,
    data: Any,
    *,
    time: Any = None,
    u: Any = None,
    by: Any = None,
    steps: bool = False,
    errors: str = "raise",
    n_jobs: int | None = None,
) -> "Result":
    """The estimator's "filter" or "smooth", on each series of the data."""
    from statlin.estimators.many import local
    from statlin.estimators.many.call import Call

    call = Call(estimator, method, steps, errors, n_jobs)
    if _is_dask(data):
        from statlin.estimators.many.cluster import LazyResult

        return LazyResult(call, data, time, u, by)
    return local.run(call, data, time, u, by)


def _is_dask(data: Any) -> bool:
    frames = sys.modules.get("dask.dataframe")
    return frames is not None and isinstance(data, frames.DataFrame)
