"""Particle, ensemble and multiple-model filters in mid-stream."""

import dataclasses
import math
from typing import Any

from statlin.estimators.filters.base import Filter
from statlin.estimators.filters.enkf import EnKF
from statlin.estimators.filters.imm import IMM
from statlin.estimators.filters.kalman import GaussianFilter
from statlin.estimators.filters.particle import ParticleFilter
from statlin.estimators.filters.sample_base import SampleFilter
from statlin.files.kinds import indexes, models, streams
from statlin.files.objects import Fields, register, shaped
from statlin.support import checks


def _write_stream(kf: Filter) -> Fields:
    return {"max_delay": kf._stream.max_delay, "origin": kf._origin, **streams.write(kf._stream)}


def _resumed(kf: Any, origin: Any, t: float, t_rounding: float, states: Fields, events: Any) -> Any:
    streams.resume(kf._stream, t, t_rounding, states, events)
    kf._origin = indexes.as_origin(origin)
    return kf


def _write_sampled(kf: SampleFilter) -> Fields:
    t0 = None if math.isnan(kf._t0) else kf._t0
    start = t0 if kf._first_origin is None else kf._first_origin
    return {"model": kf.model, "t0": start, **_write_stream(kf)}


def _read_sampled(
    cls: Any, options: Fields, model: Any, t0: Any, max_delay: float, **stream: Any
) -> Any:
    model, states = models.confirmed(model), stream["states"]
    count = shaped("samples", states["samples"], None, len(model.prior.mean), None).shape[2]
    size = {"members" if cls is EnKF else "particles": count}
    kf = cls(model, **size, **options, seed=0, t0=t0, max_delay=max_delay)
    key = int(states["random_key"][-1])
    kf._core.method = dataclasses.replace(kf._core.method, key=checks.as_count("key", key, least=0))
    return _resumed(kf, **stream)


def _write_particles(kf: ParticleFilter) -> Fields:
    method = kf._core.method
    if method.likelihoods:
        raise TypeError("cannot save a ParticleFilter with a log_likelihood, since that is code")
    fields = {"resample_below": method.resample_below, "smoothed": kf._looks_back}
    return fields | _write_sampled(kf)


def _read_particles(resample_below: float, smoothed: bool, **fields: Any) -> Any:
    kf = _read_sampled(ParticleFilter, {"resample_below": resample_below}, **fields)
    kf._looks_back = bool(smoothed)
    return kf


def _write_ensemble(kf: EnKF) -> Fields:
    chosen = kf._core.method
    method = "stochastic" if chosen.is_stochastic else "sqrt"
    return {"inflation": chosen.inflation, "method": method, **_write_sampled(kf)}


def _read_ensemble(inflation: float, method: str, **fields: Any) -> Any:
    return _read_sampled(EnKF, {"inflation": inflation, "method": method}, **fields)


def _write_imm(imm: IMM) -> Fields:
    core = imm._core
    chances = {"transition": core.transition, "probabilities": core.modes._probabilities}
    return {"filters": imm.filters, **chances, **_write_stream(imm)}


def _read_imm(
    filters: list[GaussianFilter],
    transition: Any,
    probabilities: Any,
    max_delay: float,
    **stream: Any,
) -> Any:
    for each in filters:
        checks.check_type("each of filters", each, GaussianFilter)
        each._max_delay = checks.as_number("max_delay", max_delay, least=0)
    imm = IMM(filters, transition=transition, probabilities=probabilities)
    # The constructor scales them to a sum of 1, which could change their last bit.
    imm._core.transition[:], imm._core.modes._probabilities[:] = transition, probabilities
    imm._core.starts.clear()
    return _resumed(imm, **stream)


register("ParticleFilter", ParticleFilter, _write_particles, _read_particles)
register("EnKF", EnKF, _write_ensemble, _read_ensemble)
register("IMM", IMM, _write_imm, _read_imm)
