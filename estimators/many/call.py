"""What was asked for, apart from the data."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from statlin.estimators.results.result import Result
from statlin.support import checks


@dataclass(frozen=True)
class Call:
    """`method` is "filter" or "smooth"."""

    estimator: Any
    method: str
    steps: bool
    errors: str
    n_jobs: int | None

    def __post_init__(self) -> None:
        if self.errors not in ("raise", "skip"):
            raise ValueError(f'errors must be "raise" or "skip", got {checks.brief(self.errors)}')
        if self.n_jobs is not None and not checks.is_whole(self.n_jobs):
            raise TypeError(f"n_jobs must be a whole number, got {checks.brief(self.n_jobs)}")
        if self.n_jobs == 0:
            raise ValueError("n_jobs must be a number of threads, or -1 for all cores, got 0")

    @property
    def model(self) -> Any:
        return self.estimator.model

    def alone(self, data: Any, time: Any, u: Any) -> Result:
        method = getattr(self.estimator, self.method)
        result: Result = method(data, time=time, u=u, steps=self.steps)
        return result

    def report(self, failures: Mapping[Any, Exception]) -> None:
        """Raise for the first of these series, or say that they were skipped."""
        for name, error in failures.items():
            if self.errors == "raise":
                raise named(name, error)
            checks.warn(
                f"skipped the series {checks.listed(failures)}, whose rows are NaN; "
                f"`failures` has the reasons, such as: {error}"
            )
            return


def named(name: Any, error: Exception) -> Exception:
    """The error with its series' id. A user's own kind of exception gets a note."""
    if type(error) not in (ValueError, TypeError, checks.StepError):
        if (note := f"in series {name!r}") not in getattr(error, "__notes__", ()):
            error.add_note(note)
        return error
    renamed = type(error)(f"series {name!r}: {error}")
    renamed.__cause__ = error
    return renamed
