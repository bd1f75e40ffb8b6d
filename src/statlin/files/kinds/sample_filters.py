"""Particle, ensemble and multiple-model filters in mid-stream."""

from statlin.estimators.filters.base import Filter
from statlin.estimators.filters.enkf import EnKF, EnsembleEstimator
from statlin.estimators.filters.imm import IMM
from statlin.estimators.filters.kalman import GaussianFilter
from statlin.estimators.filters.particle import ParticleEstimator, ParticleFilter
from statlin.files.kinds import models, streams
from statlin.files.objects import Fields, Loaded, register, shaped
from statlin.models.state_space import StateSpace
from statlin.support import checks
from statlin.support.facade import inside


def _write_sampled(kf: Filter[ParticleEstimator | EnsembleEstimator]) -> Fields:
    estimator = inside(kf)
    return {
        **estimator.saved_options(),
        "model": kf.model,
        **streams.write_start(estimator),
        **streams.write_progress(estimator),
    }


def _count(model: StateSpace, progress: Fields) -> int:
    """How many samples a saved filter has."""
    samples = progress["states"]["samples"]
    return int(shaped("samples", samples, None, len(model.prior.mean), None).shape[2])


def _resume_sampled(estimator: ParticleEstimator | EnsembleEstimator, progress: Fields) -> None:
    key = checks.as_count("key", int(progress["states"]["random_key"][-1]), least=0)
    estimator.setup.restore(key=key)
    streams.resume_progress(estimator, **progress)


def _read_particles(
    resample_below: Loaded,
    smoothed: Loaded,
    model: Loaded,
    t0: Loaded,
    max_delay: Loaded,
    **progress: Loaded,
) -> ParticleFilter:
    model = models.confirmed(model)
    pf = ParticleFilter(
        model,
        particles=_count(model, progress),
        seed=0,
        resample_below=resample_below,
        t0=t0,
        max_delay=max_delay,
    )
    _resume_sampled(inside(pf), progress)
    inside(pf).looks_back = bool(smoothed)
    return pf


def _read_ensemble(
    inflation: Loaded,
    method: Loaded,
    model: Loaded,
    t0: Loaded,
    max_delay: Loaded,
    **progress: Loaded,
) -> EnKF:
    model = models.confirmed(model)
    enkf = EnKF(
        model,
        members=_count(model, progress),
        seed=0,
        inflation=inflation,
        method=method,
        t0=t0,
        max_delay=max_delay,
    )
    _resume_sampled(inside(enkf), progress)
    return enkf


def _write_imm(imm: IMM) -> Fields:
    estimator = inside(imm)
    return {
        "filters": imm.filters,
        **estimator.setup.saved_fields(),
        **streams.write_progress(estimator),
    }


def _read_imm(
    filters: Loaded,
    transition: Loaded,
    probabilities: Loaded,
    max_delay: Loaded,
    **progress: Loaded,
) -> IMM:
    for each in filters:
        checks.check_type("each of filters", each, GaussianFilter)
        inside(each).max_delay = checks.as_number("max_delay", max_delay, least=0)
    imm = IMM(filters, transition=transition, probabilities=probabilities)
    inside(imm).setup.restore(transition=transition, probabilities=probabilities)
    streams.resume_progress(inside(imm), **progress)
    return imm


register("ParticleFilter", ParticleFilter, _write_sampled, _read_particles)
register("EnKF", EnKF, _write_sampled, _read_ensemble)
register("IMM", IMM, _write_imm, _read_imm)
