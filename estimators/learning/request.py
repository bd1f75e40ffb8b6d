"""Checks what `learn` was given, runs it, and puts together what it returns."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from threadpoolctl import threadpool_limits

from statlin.estimators.dual import offline
from statlin.estimators.dual.tempering import TrainingRecord, unknowns_in
from statlin.estimators.filters.kalman import GaussianFilter
from statlin.estimators.learning import outcome
from statlin.estimators.learning.choice import choose
from statlin.estimators.learning.learned import LearnedData
from statlin.estimators.learning.problem import Problem, measured_rows, with_finite_start
from statlin.estimators.results.result import Result
from statlin.estimators.running.data import Data
from statlin.estimators.running.outlier_rules import OutlierChoice, by_sensor
from statlin.estimators.running.records import priors_for, read_each
from statlin.models import open_functions
from statlin.models.augment import JointModel
from statlin.models.state_space import StateSpace
from statlin.rules import Rule, Taylor
from statlin.support import checks
from statlin.support.facade import inside
from statlin.support.hints import Progress
from statlin.support.progress import progress_bar

FEWEST_ROWS = 20  # with a measurement; fewer leave too little to validate on


class Request(NamedTuple):
    problem: Problem
    reads: list[Data]
    outliers: OutlierChoice


def read(
    model: StateSpace,
    unknowns: Mapping[Any, Any],
    data: Any,
    time: Any,
    u: Any,
    prior: Any,
    free: object,
    outliers: OutlierChoice,
) -> Request:
    checks.check_type("model", model, StateSpace)
    checks.check_type("unknowns", unknowns, Mapping)
    if isinstance(model, JointModel):
        raise TypeError("learn takes the plain model and its unknowns, not what augment returns")
    stated, functions = open_functions.split(unknowns)
    problem = Problem(model, stated, functions, (), _as_free(free), by_sensor(outliers, model))
    problem.joint([function.bare_layer() for function in functions])  # which checks the unknowns
    reads = read_each(inside(GaussianFilter(model, rule=Taylor())), data, time, u)
    starts = priors_for(model, prior, len(reads))
    records = map(TrainingRecord, [each.rows for each in reads], starts)
    problem = replace(problem, records=tuple(records))
    measured = measured_rows(problem.y)
    if measured < FEWEST_ROWS:
        raise ValueError(
            f"learn needs at least {FEWEST_ROWS} rows with a measurement, got {measured}; a "
            "DualFilter takes any number"
        )
    return Request(problem, reads, outliers)


def _as_free(free: object) -> tuple[str, ...]:
    names = checks.as_names("free", free)
    if others := [name for name in names if name not in ("Q", "Qc", "R")]:
        raise ValueError(
            f'free takes "Q" and "R", got {checks.listed(others)}; to learn a parameter, give it '
            "a Gaussian among the unknowns"
        )
    return tuple(name[0] for name in names)


def serve(
    request: Request, seed: int, n_jobs: int | None, progress: Progress | bool | None
) -> LearnedData:
    problem = request.problem
    seed = checks.as_count("seed", seed, least=0)
    threads = None if n_jobs in (None, -1) else checks.as_count("n_jobs", n_jobs)
    finite = tuple(with_finite_start(problem.model, record) for record in problem.records)
    with _reporting(progress) as report, threadpool_limits(threads):
        choice = choose(replace(problem, records=finite), seed, report)
        report(1.0)
    if choice.read_too_late:
        checks.warn(
            f"the states move much between rows, and {checks.listed(choice.read_too_late)} cannot "
            "show an unknown function of the same sensor where they went, so it may be badly "
            "learned; put that in a Sensor of its own, listed before the function's"
        )
    elif choice.wild:
        checks.warn(
            f"some measurements ({choice.wild}) lie far from what was learned, and may have bent "
            "it; for faults pass outliers=Huber(), and for first rows check the prior"
        )
    joint = outcome.joint_model(choice.fit, outcome.finished_layers(choice.fit, warns=True))
    keeps_all = choice.keeps_functions or (choice.keeps_stated and not problem.functions)
    kept = joint if keeps_all else outcome.without_functions(choice, joint)
    return LearnedData(
        model=kept.freeze(kept.prior) if isinstance(kept, JointModel) else kept,
        joint=joint,
        findings=outcome.findings(choice),
        filter_rows=partial(_filtered, kept, outcome.rule_of(choice.fit), request),
    )


@contextmanager
def _reporting(progress: Progress | bool | None) -> Iterator[Progress]:
    if callable(progress):
        yield progress
        return
    if progress is not None:
        checks.check_type("progress", progress, bool)
    with progress_bar("Learning", enabled=progress is not False, always=progress is True) as bar:
        yield bar


def _filtered(model: StateSpace, rule: Rule, request: Request) -> Result:
    """The unknowns have seen these rows, so they count as uncertain but learn no more."""
    fresh = inside(GaussianFilter(model, rule=rule, outliers=request.outliers))
    unknowns = unknowns_in(model.prior, fresh.setup)
    records = list(request.problem.records)
    return offline.report(fresh, request.reads, records, unknowns, is_held=True)
