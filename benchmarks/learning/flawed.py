"""Simulated plants that have a second fault, which no function of the arguments can explain."""

from dataclasses import replace
from itertools import islice

import numpy as np
from common import each, rms, row, table
from scipy.signal import lfilter
from scipy.stats import gmean

import statlin as sl

FRESH = 1000  # added to the seed of the record that is predicted
AHEAD = 25  # rows


def wander(rng, shape, rows):
    """Noise of unit variance that takes so many rows to forget."""
    keep = np.exp(-1 / rows)
    return lfilter([np.sqrt(1 - keep**2)], [1, -keep], rng.standard_normal(shape), axis=0)


def drifting_sensor(plant, seed):
    record = plant.record(seed)
    drift = wander(np.random.default_rng(seed), record.y.shape, 50)
    return record._replace(y=record.y + 3 * np.sqrt(plant.R) * drift)


def driven_through(distort, plant, seed):
    """The log holds the input that was asked for, and the plant gets a distorted one."""
    rng = np.random.default_rng(seed)
    asked = plant.drive(rng, plant.dt * np.arange(plant.rows))
    got = distort(asked, rng)
    return replace(plant, drive=lambda *_: got).record(seed)._replace(u=asked[:, None])


def slow_actuator(plant, seed):
    def lag(u, rng):
        return u[0] + lfilter([0.4], [1, -0.6], u - u[0])

    return driven_through(lag, plant, seed)


def unlogged_load(plant, seed):
    def load(u, rng):
        return u + 0.15 * u.std() * wander(rng, len(u), 30)

    return driven_through(load, plant, seed)


FAULTS = {fault.__name__: fault for fault in (drifting_sensor, slow_actuator, unlogged_load)}


def error_ahead(model, record):
    """The RMSE of the outputs while the sensors are withheld, in every other stretch of rows."""
    is_withheld = np.arange(len(record.y)) // AHEAD % 2 == 1
    y = np.where(is_withheld[:, None], np.nan, record.y)
    outputs = sl.EKF(model).filter(y, time=record.t, u=record.u).outputs.mean
    return rms((outputs - record.y)[is_withheld], axis=0)


def run(plant, fault, seed):
    """The error ahead over the physics', the function's error, and its coverage."""
    record = FAULTS[fault](plant, seed)
    model = plant.mistuned(seed)
    fit = sl.learn(model, plant.unknowns, record.y, time=record.t, u=record.u, progress=False)
    physics = sl.tune(model, record.y, time=record.t, u=record.u, free=["Q", "R"]).model
    fresh = FAULTS[fault](plant, seed + FRESH)
    score = plant.score(record, fit["g"], fit.result)
    ratio = gmean(error_ahead(fit.model, fresh) / error_ahead(physics, fresh))
    return ratio, score.error, score.coverage


def report(title, plants, options):
    plants = [plant for plant in plants if plant.name in options.names]
    if not plants or "offline" not in options.modes:
        return
    columns = ["Ratio ahead, geometric mean", "Ratio, worst", "Error, median", "Coverage, mean"]
    table(f"{title}, {options.seeds} seeds", "Fault", *columns)
    seeds = range(options.seeds)
    cases = [(plant, fault, seed) for fault in FAULTS for plant in plants for seed in seeds]
    finished = each(run, cases, options.jobs)
    for fault in FAULTS:
        ratios, errors, coverages = np.transpose(list(islice(finished, len(plants) * len(seeds))))
        cells = [f"{gmean(ratios):.2f}", f"{ratios.max():.2f}", f"{np.median(errors):.1%}"]
        row(fault.replace("_", " "), *cells, f"{coverages.mean():.0%}")
