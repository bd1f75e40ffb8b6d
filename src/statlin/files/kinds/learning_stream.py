"""Functions that are only their arguments, the layers that a stream chose, and its kept rows."""

import math

import numpy as np

from statlin import gaussian, rules
from statlin.engine.rows import Rows
from statlin.engine.system import System
from statlin.estimators.filters.presets import DualFilter
from statlin.estimators.learning import stream_journal
from statlin.estimators.learning.stream import LearningStream
from statlin.estimators.learning.stream_journal import Block, Journal, Row, Start, Tally, as_rows
from statlin.estimators.learning.stream_setup import Fitted
from statlin.estimators.learning.streaming import LearningEstimator
from statlin.files import limits
from statlin.files.kinds import models, streams
from statlin.files.kinds.expressions import is_expression
from statlin.files.kinds.functions import read_layer
from statlin.files.objects import Fields, Loaded, as_row_numbers, register, shaped
from statlin.gaussian import Contents
from statlin.models.functions import Formulas
from statlin.models.open_functions import OpenFunction
from statlin.support import checks
from statlin.support.facade import inside


def _write_function(function: OpenFunction) -> Fields:
    arguments = function.arguments.expressions
    fields = {"names": function.names, "arguments": arguments, "drift": function.drift}
    return fields | function.arguments.saved_symbols()


def _read_function(
    names: Loaded, arguments: Loaded, drift: Loaded, symbols: Loaded = ()
) -> OpenFunction:
    names = checks.as_names("names", names)
    if not arguments or not all(map(is_expression, arguments)):
        raise ValueError(f"the arguments of {checks.listed(names)} must be expressions")
    limits.check("the number of a function's arguments", len(arguments), limits.ARGUMENTS)
    formulas = Formulas.from_normal_form("arguments", tuple(arguments), symbols)
    return OpenFunction(names, formulas, checks.as_number("drift", drift, least=0))


def _write_fitted(fitted: Fitted) -> Fields:
    if fitted.is_blank:
        return {"functions": fitted.functions}
    return {
        "functions": fitted.functions,
        "layers": [layer.saved_fields()["fixed_layer"] for layer in fitted.layers],
        "variances": fitted.variances,
        "noise_scales": fitted.scales,
        "rule": fitted.rule,
        "held": fitted.is_held,
    }


def _read_fitted(
    functions: Loaded,
    layers: Loaded = None,
    variances: Loaded = None,
    noise_scales: Loaded = None,
    rule: Loaded = None,
    held: Loaded = False,
) -> Fitted:
    for function in functions:
        checks.check_type("each function", function, OpenFunction)
    if layers is None:
        return Fitted.blank(tuple(functions))
    layers = [
        read_layer(fields, function.size, len(function.names))
        for fields, function in zip(layers, functions, strict=True)
    ]
    variances = [
        checks.as_covariance("variances", shaped("variances", own, layer.weights))
        for own, layer in zip(variances, layers, strict=True)
    ]
    scales = checks.as_covariance("noise_scales", shaped("noise_scales", noise_scales, None))
    rule = rules.as_rule(rule)
    return Fitted(tuple(functions), tuple(layers), tuple(variances), scales, rule, bool(held))


def _write_journal(journal: Journal) -> Fields:
    """The blocks end to end, each led by its start's row. The one being written is the last."""
    starts = [*(block.start for block in journal.blocks), journal.start]
    each = [stream_journal.joined([as_rows([b.start.row]), b.rows]) for b in journal.blocks]
    each.append(as_rows([journal.start.row, *journal.rows]))
    rows = stream_journal.joined(each)
    return {
        "t": rows.time,
        "row": rows.numbers,
        "u": rows.u,
        "y": rows.y,
        "lengths": np.array([len(own.time) for own in each], dtype=np.int64),
        "means": np.array([start.mean for start in starts]),
        "covs": np.array([start.cov for start in starts]),
        "follows": np.array([start.follows for start in starts], dtype=bool),
        "lasting": np.array([block.is_lasting for block in journal.blocks], dtype=bool),
        "stray": np.array([row.is_stray for row in journal.rows], dtype=bool),
        "tally": journal.tally._asdict(),
        "first_time": None if math.isnan(journal.first_time) else journal.first_time,
        "changed_at": None if math.isinf(journal.changed_at) else journal.changed_at,
    }


def _read_journal(
    system: System,
    states: int,
    /,
    t: Loaded,
    row: Loaded,
    u: Loaded,
    y: Loaded,
    lengths: Loaded,
    means: Loaded,
    covs: Loaded,
    follows: Loaded,
    lasting: Loaded,
    stray: Loaded,
    tally: Fields,
    first_time: Loaded,
    changed_at: Loaded,
) -> Journal:
    total = len(shaped("t", t, None))
    rows = Rows(
        time=t,
        numbers=as_row_numbers(row, total),
        u=shaped("u", u, total, len(system.inputs)),
        y=shaped("y", y, total, system.outputs),
    )
    lengths = shaped("lengths", lengths, None, dtype=np.int64).tolist()
    count = len(lengths)
    if not count or sum(lengths) != total or lengths[-1] < 1 or min(lengths[:-1], default=2) < 2:
        raise ValueError(f"lengths must divide the {total} kept rows into blocks")
    means = checks.as_array("means", shaped("means", means, count, states))
    shaped("covs", covs, count, states, states)
    follows = shaped("follows", follows, count, dtype=bool).tolist()
    lasting = shaped("lasting", lasting, count - 1, dtype=bool).tolist()
    stray = shaped("stray", stray, lengths[-1] - 1, dtype=bool).tolist()

    def row_at(k: int, is_stray: bool = False) -> Row:
        return Row(float(t[k]), int(rows.numbers[k]), u[k], y[k], is_stray)

    def rows_of(block: int) -> Rows:
        return Rows._make(part[firsts[block] + 1 : firsts[block + 1]] for part in rows)

    firsts = np.cumsum([0, *lengths[:-1]]).tolist()
    starts = list(map(Start, means, covs, map(row_at, firsts), follows))
    counts = {
        name: checks.as_count(name, value, least=int(name == "next_fit"))
        for name, value in tally.items()
    }
    return Journal(
        start=starts[-1],
        rows=tuple(map(row_at, range(firsts[-1] + 1, total), stray)),
        blocks=tuple(map(Block, starts, map(rows_of, range(count - 1)), lasting)),
        tally=Tally(**counts),
        first_time=math.nan if first_time is None else checks.as_number("first_time", first_time),
        changed_at=-math.inf if changed_at is None else checks.as_number("changed_at", changed_at),
    )


def is_learning(thing: object) -> bool:
    return type(thing) is DualFilter and isinstance(inside(thing), LearningEstimator)


def _write_filter(dual: DualFilter) -> Fields:
    estimator = inside(dual).copy()  # which stands still, whatever another thread does
    stream = estimator.stream
    assert isinstance(stream, LearningStream)
    fields = estimator.saved_fields() | streams.write(stream)
    for unused in ("max_delay", "lag", "events"):
        del fields[unused]
    return fields | {"fitted": stream.setup.fitted, "kept": _write_journal(stream.notes)}


def _read_filter(
    model: Loaded,
    rule: Loaded,
    form: Loaded,
    iterations: int,
    outliers: list[Loaded],
    adapt: Loaded,
    t0: Loaded,
    origin: Loaded,
    t: float,
    t_rounding: float,
    states: Fields,
    fitted: Loaded,
    kept: Fields,
) -> DualFilter:
    model = models.confirmed(model)
    checks.check_type("fitted", fitted, Fitted)
    size = len(model.prior.mean) + sum(layer.weights for layer in fitted.layers)
    shaped("spread", states["spread"], 1, size, size)  # before a filter of that size is made
    flat = shaped("diffuse", states["diffuse"], 1, None, size)[0]
    dual = DualFilter(
        model,
        rule=rule,
        form=form,
        iterations=iterations,
        outliers=dict(zip(inside(model).sensors, outliers, strict=True)),
        adapt=adapt,
        t0=t0,
    )
    estimator = inside(dual)
    if not isinstance(estimator, LearningEstimator):
        raise ValueError("a filter with fitted layers needs a model with functions for them")
    setup = estimator.setup.with_fitted(fitted)
    stream = LearningStream(setup, estimator.t0, estimator.first_origin, 0.0, 0)
    # This belief only gives the stream room for that many diffuse directions.
    stream.restart(gaussian.assemble(Contents(np.zeros(size), np.zeros(size), flat=flat)))
    stream.notes = _read_journal(setup.system, len(setup.facts.names.states), **kept)
    estimator.live = stream
    streams.resume_progress(estimator, origin, t, t_rounding, states, None)
    return dual


register("OpenFunction", OpenFunction, _write_function, _read_function, is_part=True)
register("FittedLayers", Fitted, _write_fitted, _read_fitted, is_part=True)
register("LearningDualFilter", is_learning, _write_filter, _read_filter)
