"""What was asked for, apart from the data."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, TypeAlias

from statlin.estimators.results.result import Result
from statlin.estimators.running.data import Inputs, RecordLike, RowTimes
from statlin.estimators.running.estimator import Estimator
from statlin.gaussian import Gaussian
from statlin.models.state_space import StateSpace
from statlin.support import checks

# All the series: an array (N, T, m), a list of records, or one frame with `by`.
ManyData: TypeAlias = RecordLike | Sequence[RecordLike]
# The column or index level that holds each row's id, or a list of them.
By: TypeAlias = Hashable | list[Hashable]


@dataclass(frozen=True)
class Call:
    """A call of `filter` or `smooth`, to be made on each series."""

    estimator: Estimator[Any]
    method: Literal["filter", "smooth"]
    steps: bool
    errors: Literal["raise", "skip"]
    n_jobs: int | None
    priors: Sequence[Gaussian] = ()  # checked, one for each series; none if they share the model's

    def __post_init__(self) -> None:
        if self.errors not in ("raise", "skip"):
            raise ValueError(f'errors must be "raise" or "skip", got {checks.brief(self.errors)}')
        if self.n_jobs is not None and not checks.is_whole(self.n_jobs):
            raise TypeError(f"n_jobs must be a whole number, got {checks.brief(self.n_jobs)}")
        if self.n_jobs == 0:
            raise ValueError("n_jobs must be a number of threads, or -1 for all cores, got 0")

    @property
    def model(self) -> StateSpace:
        model: StateSpace = self.estimator.model
        return model

    @property
    def smooths(self) -> bool:
        return self.method == "smooth"

    def of_series(self, k: int) -> "Call":
        """The call whose model has the prior of the series at this place."""
        if not self.priors:
            return self
        return replace(self, estimator=self.estimator.with_prior(self.priors[k]), priors=())

    def alone(self, data: RecordLike, time: RowTimes, u: Inputs) -> Result:
        """The result for one series, as its user would get it."""
        method = self.estimator.smooth if self.smooths else self.estimator.filter
        return method(data, time, u, self.steps)

    def report(self, failures: Mapping[Hashable, Exception]) -> None:
        """Raise for the first of these series, or say that they were skipped."""
        if not failures:
            return
        name, error = next(iter(failures.items()))
        if self.errors == "raise":
            raise named(name, error)
        checks.warn(
            f"skipped the series {checks.listed(failures)}, whose rows are NaN; "
            f"`failures` has the reasons, such as: {error}"
        )


def named(name: Hashable, error: Exception) -> Exception:
    """The error with its series' id. A user's own kind of exception gets a note."""
    if type(error) not in (ValueError, TypeError, checks.StepError):
        note = f"in series {name!r}"
        if note not in getattr(error, "__notes__", ()):
            error.add_note(note)
        return error
    renamed = type(error)(f"series {name!r}: {error}")
    renamed.__cause__ = error
    return renamed
