"""Many series in one call of `filter` or `smooth`. The work is imported on first use."""

import dataclasses
import sys

from statlin.estimators.many.call import By, Call, ManyData
from statlin.estimators.results.result import Result
from statlin.estimators.running import priors
from statlin.estimators.running.data import Inputs, RowTimes
from statlin.estimators.running.records import are_tables

__all__ = ["Call", "is_many", "run"]


def is_many(data: ManyData, by: By) -> bool:
    """Whether these arguments are for `run`."""
    return by is not None or _is_dask(data) or are_tables(data)


def run(
    call: Call, data: ManyData, time: RowTimes, u: Inputs, by: By, prior: priors.PriorsById
) -> Result:
    """Make the call on each series of the data."""
    from statlin.estimators.many import local

    if priors.is_shared(prior):
        call = dataclasses.replace(call, estimator=call.estimator.for_one_record(prior))
        prior = None
    if _is_dask(data):
        if prior is not None:
            raise TypeError(
                "prior must be one Gaussian for a Dask DataFrame, whose series are not known "
                "until it is computed; for a prior for each series, pass data.compute()"
            )
        from statlin.estimators.many.on_dask import LazyResult

        return LazyResult(call, data, time, u, by)
    return local.run(call, data, time, u, by, prior)


def _is_dask(data: object) -> bool:
    frames = sys.modules.get("dask.dataframe")
    return frames is not None and isinstance(data, frames.DataFrame)
