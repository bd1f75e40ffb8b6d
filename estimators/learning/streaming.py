"""What stands behind a `DualFilter` whose unknown functions are only lists of arguments.

stream          takes the rows, and swaps its filter after each fit
stream_journal  which rows are kept, and when a fit is due
stream_refit    the fit, and the belief that follows from it
stream_setup    the ordinary joint filter that runs between fits
"""

from collections.abc import Mapping
from typing import Any, NoReturn, cast

from statlin.engine.records import Records
from statlin.engine.rows import Rows
from statlin.estimators.dual import offline
from statlin.estimators.dual.tempering import TrainingRecord, unknowns_in
from statlin.estimators.filters.kalman import GaussianFilter, KalmanEstimator
from statlin.estimators.learning import stream_refit
from statlin.estimators.learning.problem import measured_rows
from statlin.estimators.learning.request import FEWEST_ROWS
from statlin.estimators.learning.stream import LearningStream
from statlin.estimators.learning.stream_setup import Fitted, FittedSetup
from statlin.estimators.results.predicted_outputs import predicted_outputs
from statlin.estimators.results.result import Result, ResultData
from statlin.estimators.running.data import Inputs, RecordLike, RowTimes
from statlin.estimators.running.kalman_setup import KalmanSetup
from statlin.estimators.running.priors import Priors
from statlin.estimators.running.records import priors_for, read_each
from statlin.gaussian import Gaussian
from statlin.models.augment import JointModel
from statlin.models.state_space import StateSpace
from statlin.rules import Rule
from statlin.support.facade import inside
from statlin.support.hints import Progress

WHILE_OPEN = "while an unknown function is only a list of arguments"


class LearningEstimator(KalmanEstimator):
    """Its setup is the stream's, which changes with each fit."""

    stream_kind = LearningStream

    @property
    def setup(self) -> FittedSetup:
        return self.first_setup if self.live is None else cast(FittedSetup, self.live.setup)

    @setup.setter
    def setup(self, setup: KalmanSetup) -> None:
        self.first_setup = cast(FittedSetup, setup)

    @property
    def model(self) -> JointModel:
        return self.setup.open_model

    @property
    def changed_at(self) -> float | None:
        return None if self.setup.fitted.is_blank else super().changed_at

    def take_rows(self, rows: Rows, is_counted: bool) -> tuple[Records, float]:
        return cast(LearningStream, self.stream).take_rows(rows, is_counted)

    def with_prior(self, prior: Gaussian) -> "LearningEstimator":
        return self.with_setup(self.first_setup.with_prior(prior))

    def outputs(self, result: ResultData) -> Gaussian:
        after = result.after
        return predicted_outputs(after.setup, result.data.rows, result.records, after.state)

    def smooth(self, data: RecordLike, time: RowTimes, u: Inputs, steps: bool = False) -> NoReturn:
        raise TypeError(
            f"DualFilter cannot smooth {WHILE_OPEN}; learn it first, and smooth with a filter on "
            "the model that freeze or learn gives"
        )

    def check_many(self) -> NoReturn:
        raise TypeError(
            f"DualFilter takes one series at a time {WHILE_OPEN}; to learn one function from many "
            "records, use learn"
        )

    def saved_fields(self) -> dict[str, object]:
        return super().saved_fields() | {"rule": self.setup.given_rule}


def estimator_for(
    model: StateSpace, rule: Rule | None, options: Mapping[str, Any]
) -> LearningEstimator:
    """From the arguments of `DualFilter`."""
    model = cast(JointModel, model)
    blank = Fitted.blank(inside(model).open_functions)
    checked = inside(GaussianFilter(blank.joint_for(model), rule=rule or blank.rule, **options))
    for name, value in (("max_delay", checked.max_delay), ("lag", checked.lag)):
        if value:
            raise ValueError(
                f"{name} is not available {WHILE_OPEN}; learn it first, and run a filter on the "
                "model or the joint that learn gives"
            )
    chosen = checked.setup.options
    setup = FittedSetup(model, blank, chosen, None if rule is None else chosen.rule)
    return LearningEstimator(setup, options.get("t0"))


def learn(
    fresh: KalmanEstimator,
    data: Any,
    time: RowTimes,
    u: Inputs,
    prior: Priors,
    progress: Progress | None,
) -> Result:
    """See `DualFilter.learn`. `fresh` is an estimator that has seen nothing yet."""
    setup = cast(FittedSetup, fresh.setup)
    if setup.may_change:
        raise ValueError(
            "with drift or adapt the plant differs from row to row, so the data cannot be fitted "
            "as a whole; use filter"
        )
    reads = read_each(fresh, data, time, u)
    starts = priors_for(fresh.model, prior, len(reads))
    records = [
        TrainingRecord(read.rows, start, fresh.t0)
        for read, start in zip(reads, starts, strict=True)
    ]
    measured = sum(measured_rows(read.rows.y) for read in reads)
    if measured < FEWEST_ROWS:
        raise ValueError(
            f"learn needs at least {FEWEST_ROWS} rows with a measurement, got {measured}; filter "
            "takes any number"
        )
    choice = stream_refit.fit_records(setup, records, progress or (lambda _: None))
    setup = stream_refit.setup_after(setup, choice, warns=True)
    unknowns = unknowns_in(stream_refit.belief_after(choice.fit, setup), setup)
    result = offline.report(fresh.with_setup(setup), reads, records, unknowns, is_held=True)
    if progress:
        progress(1.0)
    return result
