"""What a run or a tuning found, with all that its methods need."""

from typing import Any

import numpy as np

from statlin.engine.records import Records
from statlin.engine.rows import Rows
from statlin.estimators.filters.base import Filter
from statlin.estimators.results.result import Result, ResultData, Step
from statlin.estimators.running.data import Data
from statlin.estimators.running.estimator import Estimator
from statlin.estimators.running.innovation import Innovations, from_values
from statlin.estimators.tuning.tune import Tuning, from_saved, saved_fields
from statlin.files.kinds import beliefs, indexes
from statlin.files.objects import (
    Fields,
    Loaded,
    Ragged,
    as_row_numbers,
    refuse_unknown,
    register,
    shaped,
)
from statlin.gaussian import Gaussian
from statlin.models.state_space import StateSpace
from statlin.support import checks
from statlin.support.facade import inside
from statlin.support.labels import is_pandas

# What only some filters record is saved under its own name in "more". These are the ranks.
MORE = {"changes": 1, "modes": 2, "ess": 1, "variances": 2}
BELIEF = ("mean", "variances", "cov", "factor", "diffuse")
ARRAYS = ("residual", "cov", "gain")
NUMBERS = ("nis", "loglik", "accepted")


def _write_steps(steps: tuple[Step, ...], sensors: list[str]) -> Fields:
    """By column, since a result may have more rows than a file may have arrays."""

    def columns(held: list[Gaussian]) -> Fields:
        each = [beliefs.write_gaussian(belief) for belief in held]
        return {name: Ragged(fields.get(name) for fields in each) for name in BELIEF}

    found = [innovation for step in steps for innovation in step.innovations]
    seen = [[name in step.innovations.names for name in sensors] for step in steps]
    return {
        "predicted": columns([step.predicted for step in steps]),
        "filtered": columns([step.filtered for step in steps]),
        "observed": np.array(seen, dtype=bool),
        "innovations": {name: Ragged(getattr(one, name) for one in found) for name in ARRAYS}
        | {name: np.array([getattr(one, name) for one in found]) for name in NUMBERS},
    }


def _read_steps(
    after: Estimator[Any],
    predicted: Fields,
    filtered: Fields,
    observed: Loaded,
    innovations: Fields,
) -> tuple[Step, ...]:
    sensors = list(after.setup.facts.sensors)
    final = beliefs.write_gaussian(after.state)
    # Earlier rows may have had other layers than the last.
    shared = {name: value for name, value in final.items() if name not in (*BELIEF, "fitted")}

    def held(columns: Fields) -> list[Gaussian]:
        rows = zip(*(columns[name] for name in BELIEF), strict=True)
        return [beliefs.read_gaussian(**dict(zip(BELIEF, r, strict=True)), **shared) for r in rows]

    columns = [innovations[name] for name in ARRAYS] + [innovations[n].tolist() for n in NUMBERS]
    found = zip(*columns, strict=True)
    steps = []
    shaped("observed", observed, None, len(sensors), dtype=bool)
    for before, now, seen in zip(held(predicted), held(filtered), observed, strict=True):
        row = Innovations(
            [
                from_values(**dict(zip(ARRAYS + NUMBERS, next(found), strict=True)))
                for _ in range(seen.sum())
            ]
        )
        row.names = tuple(sensors[k] for k in np.flatnonzero(seen))
        steps.append(Step(before, now, row))
    return tuple(steps)


def _write_result(result: Result) -> Fields:
    inner = inside(result)
    records = inner.records
    rows = inner.data.rows
    index = inner.data.index
    sensors = list(inner.after.setup.facts.sensors)
    more = {"changes": records.changes} | records.extras
    return {
        "t": rows.time,
        "mean": records.means,
        "cov": records.covs,
        "nis": records.nis,
        "loglik": result.loglik,
        "whitened": records.whitened,
        "weights": records.weights,
        "noise_scales": records.scales if records.scales.size else None,
        "more": {name: values for name, values in more.items() if len(values)},
        "y": rows.y,
        "u": rows.u if len(rows.u) else None,
        "row": rows.numbers,
        "index": None if index is None else indexes.as_index(index),
        "index_from_time": index is not None and not is_pandas(index, "Index"),
        "origin": inner.data.origin,
        "before": inner.before.public(),
        "after": inner.after.public(),
        "steps": None if result.steps is None else _write_steps(result.steps, sensors),
        "smoothed": inner.is_smoothed,
    }


def _read_result(
    t: Loaded,
    mean: Loaded,
    cov: Loaded,
    nis: Loaded,
    loglik: float,
    whitened: Loaded,
    weights: Loaded,
    noise_scales: Loaded,
    more: Fields,
    y: Loaded,
    u: Loaded,
    row: Loaded,
    index: Loaded,
    index_from_time: bool,
    origin: Loaded,
    before: Filter[Any],
    after: Filter[Any],
    steps: Fields | None,
    smoothed: bool | None = None,
) -> Result:
    checks.check_type("smoothed", smoothed, bool, type(None))
    for end in (before, after):
        checks.check_type("each end of a result", end, Filter)
    systems = [inside(end).setup.system for end in (before, after)]
    shapes = [(each.states, [sensor.size for sensor in each.sensors]) for each in systems]
    if shapes[0] != shapes[1] or type(before) is not type(after):
        raise ValueError("the two ends of a result must have the same model")
    system = systems[1]
    count = len(shaped("t", t, None))
    n = len(system.states)
    m = system.outputs
    inputs = len(system.inputs)
    scales = system.dynamics.noise_size + m
    kept = 0 if "variances" in more else n
    records = Records(
        means=shaped("mean", mean, count, n),
        covs=shaped("cov", cov, count, kept, kept),
        nis=shaped("nis", nis, count),
        whitened=shaped("whitened", whitened, count, m),
        weights=shaped("weights", weights, count, len(system.sensors)),
        scales=np.zeros((count, 0))
        if noise_scales is None
        else shaped("noise_scales", noise_scales, count, scales),
    )
    refuse_unknown("Result", more, MORE)
    for name, values in more.items():
        shaped(name, values, count, *[None] * (MORE[name] - 1))
    records.changes = more.pop("changes", records.changes)
    records.extras = more
    rows = Rows(
        time=t,
        numbers=as_row_numbers(row, count),
        u=np.zeros((0, inputs)) if u is None else shaped("u", u, count, inputs),
        y=shaped("y", y, count, m),
    )
    if index is not None and not (is_pandas(index, "Index") and len(index) == count):
        raise ValueError(f"index must label the {count} rows")
    data = Data(rows, index.to_series() if index_from_time else index, indexes.as_origin(origin))
    each = None if steps is None else _read_steps(inside(after), **steps)
    ends = inside(before), inside(after)
    return Result(ResultData(records, float(loglik), data, *ends, each, smoothed))


def _read_tuning(
    model: StateSpace,
    names: Loaded,
    values: Loaded,
    stderr: Loaded,
    loglik: float,
    converged: bool,
    entries: Loaded = (),
    cov: Loaded = None,
) -> Tuning:
    checks.check_type("model", model, StateSpace)
    names = checks.as_names("names", names)
    for name, value, error in zip(names, values, stderr, strict=True):
        shaped(f"the stderr of {name}", np.asarray(error), *checks.as_array(name, value).shape)
    entries = checks.as_names("entries", entries)
    if cov is not None:
        shaped("cov", cov, len(entries), len(entries))
    return from_saved(
        model=model,
        names=names,
        values=values,
        stderr=stderr,
        loglik=loglik,
        converged=converged,
        entries=entries,
        cov=cov,
    )


register("Result", Result, _write_result, _read_result)
register("Tuning", Tuning, saved_fields, _read_tuning)
