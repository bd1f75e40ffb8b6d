"""Gaussian filters in mid-stream: their constructors' arguments, and their streams."""

import dataclasses
from functools import partial
from typing import Any

import numpy as np

from statlin import gaussian
from statlin.estimators.filters.kalman import GaussianFilter
from statlin.estimators.filters.presets import EKF, KF, UKF, DualFilter
from statlin.estimators.running.outlier_rules import Gate, Huber, StudentT
from statlin.files.kinds import learning_stream, models, streams
from statlin.files.objects import Fields, Loaded, register, register_plain, shaped
from statlin.gaussian import Contents
from statlin.support.facade import inside


def _write(kf: GaussianFilter) -> Fields:
    estimator = inside(kf)
    return {**estimator.saved_fields(), **streams.write(estimator.stream)}


def _read(
    cls: Any,
    /,
    model: Loaded,
    rule: Loaded,
    form: str,
    iterations: int,
    outliers: list[Loaded],
    adapt: Loaded,
    t0: Loaded,
    max_delay: float,
    lag: int,
    origin: Loaded,
    t: float,
    t_rounding: float,
    states: Fields,
    events: Fields | None,
) -> GaussianFilter:
    model = models.confirmed(model)
    size = len(model.prior.mean)
    shaped("spread", states["spread"], None, size, size)  # before a filter of that size is made
    flat = shaped("diffuse", states["diffuse"], None, None, size)[-1]
    choice = dataclasses.asdict(rule) if cls is UKF else {} if cls in (KF, EKF) else {"rule": rule}
    kf: GaussianFilter = cls(
        model,
        **choice,
        form=form,
        iterations=iterations,
        outliers=dict(zip(inside(model).sensors, outliers, strict=True)),
        adapt=adapt,
        t0=t0,
        max_delay=max_delay,
        lag=lag,
    )
    # This belief only gives the stream room for that many diffuse directions.
    inside(kf).stream.restart(
        gaussian.assemble(Contents(np.zeros(size), np.zeros(size), flat=flat))
    )
    streams.resume_progress(inside(kf), origin, t, t_rounding, states, events)
    return kf


def _is_plain_dual(thing: object) -> bool:
    return type(thing) is DualFilter and not learning_stream.is_learning(thing)


register("GaussianFilter", GaussianFilter, _write, partial(_read, GaussianFilter))
register("KF", KF, _write, partial(_read, KF))
register("EKF", EKF, _write, partial(_read, EKF))
register("UKF", UKF, _write, partial(_read, UKF))
register("DualFilter", _is_plain_dual, _write, partial(_read, DualFilter))
register_plain("Gate", Gate, "probability")
register_plain("Huber", Huber, "probability")
register_plain("StudentT", StudentT, "dof")
