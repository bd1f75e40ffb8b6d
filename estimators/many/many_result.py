"""The result for many series."""

from collections.abc import Callable, Iterator, Mapping
from types import MappingProxyType
from typing import Any, NoReturn

import numpy as np
from numpy.typing import ArrayLike

from statlin import gaussian
from statlin.engine.timestamps import as_times
from statlin.estimators.many.call import Call, named
from statlin.estimators.many.series_table import Found
from statlin.estimators.many.splits import Split
from statlin.estimators.results.result import Result, frame_columns
from statlin.estimators.running import records
from statlin.gaussian import Gaussian, Parts
from statlin.support import checks, labels
from statlin.support.caching import cached_property
from statlin.support.checks import Array, read_only

Outcome = Result | Exception


class Several(Result):
    """What results for many series have in common, wherever their rows are."""

    ids: Any

    def __getitem__(self, name: Any) -> Result:
        raise NotImplementedError

    def __getattr__(self, name: str) -> Any:
        """For what a `Result` has and this one lacks."""
        if name[0] != "_" and (hasattr(Result, name) or name in Result.__annotations__):
            raise AttributeError(
                f"this result of many series has no {name}; use result[id].{name}, or to_frame()"
            )
        raise AttributeError(f"a Result has no attribute {name!r}")

    def __iter__(self) -> Iterator[Any]:
        yield from self.ids

    def __contains__(self, name: Any) -> bool:
        return name in self.ids

    def __len__(self) -> int:
        return len(self.ids)

    def diagnose(self, truth: ArrayLike | None = None) -> NoReturn:
        raise TypeError("diagnose takes one series; choose it first, as in result[id].diagnose()")

    def plot(self, *arguments: Any, **options: Any) -> NoReturn:
        raise TypeError("plot takes one series; choose it first, as in result[id].plot()")


class ManyResult(Several):
    """A `Result` for N series. `result[id]` is one series' own.

    From an array (N, T, m), everything gains a first axis of N. From a DataFrame, arrays have one
    entry for each of its rows, in its order, and `loglik` is the total.

    ids: the series, in the order of their first rows.
    logliks, final: (N,), and N beliefs, in that order.
    failures: the error of each series that was skipped, by id. Its entries are NaN.
    """

    _call: Call
    _split: Split
    _found: Found
    _outcomes: dict[int, Outcome]  # of the series that have run alone

    def __init__(
        self, call: Call, split: Split, found: Found, outcomes: dict[int, Outcome]
    ) -> None:
        self._set(_call=call, _split=split, _found=found, _outcomes=outcomes, ids=split.ids)
        is_stacked = len(split.shape) == 2
        logliks = found.logliks
        self._set(logliks=logliks, loglik=logliks if is_stacked else float(np.nansum(logliks)))

    def __getitem__(self, name: Any) -> Result:
        is_counted = isinstance(self.ids, range)
        k: Any = None
        if name in self.ids:
            k = self.ids.index(name) if is_counted else self.ids.get_loc(name)
        if not checks.is_whole(k):
            known = checks.listed(self.ids[:13])
            raise KeyError(f"no series has the id {name!r}; they are {known}")
        outcome = self._outcome(int(k))
        if isinstance(outcome, Exception):
            raise named(name, outcome)
        return outcome

    @property
    def failures(self) -> Mapping[Any, Exception]:
        failed = {k: error for k, error in self._outcomes.items() if isinstance(error, Exception)}
        names = list(self.ids) if failed else []
        return MappingProxyType({names[k]: error for k, error in failed.items()})

    @cached_property
    def t(self) -> Array:
        return self._arranged(self._found.time)

    @cached_property
    def mean(self) -> Array:
        return self._arranged(self._found.means)

    @cached_property
    def cov(self) -> Array:  # type: ignore[override, unused-ignore]
        covs = self._found.covs
        return self._by_row(lambda one: one.cov) if covs is None else self._arranged(covs)

    @cached_property
    def std(self) -> Array:
        if (covs := self._found.covs) is None:
            return self._by_row(lambda one: one.std)
        return self._arranged(np.sqrt(np.diagonal(covs, axis1=1, axis2=2)))

    @cached_property
    def nis(self) -> Array:
        return self._arranged(self._found.nis)

    @cached_property
    def final(self) -> Gaussian:
        found = self._found
        split = self._split
        model = self._call.model
        if found.covs is None or len(model.prior.mean) > found.means.shape[1]:
            finals = self._of_each(lambda one: one.final)
            means = _joined([f and f.mean[None] for f in finals], np.ones(len(finals), dtype=int))
            covs = _joined([f and f.cov[None] for f in finals], np.ones(len(finals), dtype=int))
            return gaussian.assemble(Parts(means, cov=covs))
        last = split.bounds[1:] - 1
        covs = found.covs[last if len(found.covs) == len(found.means) else split.lengths - 1]
        return gaussian.assemble(Parts(found.means[last], cov=covs))

    @cached_property
    def weights(self) -> Array:
        weights = self._found.weights
        return self._by_row(lambda one: one.weights) if weights is None else self._arranged(weights)

    @cached_property
    def noise_scales(self) -> dict[str, Array]:
        each = self._of_each(lambda one: one.noise_scales)
        return {
            name: self._arranged(_joined([s and s[name] for s in each], self._split.lengths))
            for name in next(filter(None, each), ())
        }

    @cached_property
    def outputs(self) -> Gaussian:
        each = self._of_each(lambda one: one.outputs)
        means = self._arranged(_joined([g and g.mean for g in each], self._split.lengths))
        covs = self._arranged(_joined([g and g.cov for g in each], self._split.lengths))
        return gaussian.assemble(Parts(means, cov=covs))

    @cached_property
    def steps(self) -> Any:
        if not self._call.steps:
            return None
        each = self._of_each(lambda one: one.steps)
        split = self._split
        if len(split.shape) == 2:
            return tuple(each)
        flat = [
            step
            for steps, length in zip(each, split.lengths, strict=True)
            for step in steps or [None] * length
        ]
        return tuple(flat[k] for k in split.arranged(np.arange(len(flat))))

    def to_frame(self) -> Any:
        """The columns <state> and <state>_std: on the data's index, or else on id and time."""
        import pandas as pd

        split = self._split
        model = self._call.model
        index = labels.copied(self._split.index)
        names = frame_columns(model.states)
        if index is None:
            ids = pd.Index(self.ids, name="series") if isinstance(self.ids, range) else self.ids
            levels = [ids.get_level_values(k).repeat(split.lengths) for k in range(ids.nlevels)]
            index = pd.MultiIndex.from_arrays([*levels, split.labels(self.t)])
        values = np.stack([self.mean, self.std], axis=-1).reshape(-1, len(names))
        return pd.DataFrame(values, index=index, columns=names, copy=False)

    def forecast(self, time: Any, *, u: ArrayLike | None = None) -> "ManyResult":
        """Each series' own forecast, with a first axis of N in the order of `ids`.

        `time` is a number of steps, (H,) or (N, H). `u` is (H, inputs) or (N, H, inputs).
        """
        times = as_times("time", time) if np.ndim(time) == 2 else [time] * len(self)
        if records.are_tables(u):
            inputs = records.as_records(u, self._call.model.inputs) or []
        else:
            inputs = [labels.as_pandas("u", u)] * len(self)
        for name, given in (("time", times), ("u", inputs)):
            if len(given) != len(self):
                raise ValueError(f"{name} must cover the {len(self)} series, got {len(given)}")
        outcomes: dict[int, Outcome] = {}
        for k, name in enumerate(self.ids):
            one = self._outcome(k)
            try:
                outcomes[k] = (
                    one.forecast(times[k], u=inputs[k]) if isinstance(one, Result) else one
                )
            except (TypeError, ValueError) as error:
                raise named(name, error) from error
        split = Forecasts(self.ids, outcomes)
        found = blank(self._call, split, outcomes)
        place(found, split, outcomes)
        return ManyResult(self._call, split, found, outcomes)

    def __repr__(self) -> str:
        skipped = f", {len(self.failures)} skipped" if self.failures else ""
        return (
            f"Result({len(self)} series, {len(self._found.means)} rows{skipped}, "
            f"loglik={np.nansum(self._found.logliks):.6g})"
        )

    def _extra(self, name: str) -> Array | None:
        """What only some filters record, all of which take their series alone."""
        sound = _sound(self._outcomes)
        is_there = sound and getattr(sound[0], name, None) is not None
        return self._by_row(lambda one: getattr(one, name)) if is_there else None

    def _outcome(self, k: int) -> Outcome:
        """A series that ran in a kernel runs again alone, so that no result holds all of each."""
        if k in self._outcomes:
            return self._outcomes[k]
        with checks.quietly():
            return self._call.alone(*self._split.one(k))

    def _of_each(self, take: Callable[[Any], Any]) -> list[Any]:
        each = map(self._outcome, range(len(self)))
        return [None if isinstance(one, Exception) else take(one) for one in each]

    def _by_row(self, take: Callable[[Any], Array]) -> Array:
        return self._arranged(_joined(self._of_each(take), self._split.lengths))

    def _arranged(self, values: Array) -> Array:
        """From the split's rows, or from one series' if all share them, to the data's layout."""
        split = self._split
        if len(values) == split.bounds[-1]:
            return read_only(split.arranged(values))
        if len(split.shape) == 2:
            return np.broadcast_to(values, (len(self), *values.shape))
        return read_only(values.take(split.arranged(split.numbers), axis=0))


class Forecasts(Split):
    """Series that have results but no data."""

    def __init__(self, ids: Any, outcomes: dict[int, Outcome]) -> None:
        self.outcomes = outcomes
        sound = _sound(outcomes)
        if not sound:
            raise ValueError("every series was skipped, so there is nothing to forecast")
        self.ids = ids
        self.shape = (len(ids), len(sound[0].t))
        self.bounds = np.arange(len(ids) + 1) * self.shape[1]

    def labels(self, t: Array) -> Any:
        import pandas as pd

        nothing = _sound(self.outcomes)[0].to_frame().index
        nothing = nothing.where(np.zeros(len(nothing), dtype=bool))
        first, *rest = (
            nothing if isinstance(one, Exception) else one.to_frame().index
            for one in self.outcomes.values()
        )
        return pd.Index(first.append(rest), name="t")


def blank(call: Call, split: Split, outcomes: dict[int, Outcome]) -> Found:
    """Room for the results of series that have all run alone."""
    sound = _sound(outcomes)
    rows = int(split.bounds[-1])
    count = len(split.ids)
    n = sound[0].mean.shape[1] if sound else len(call.model.states)
    shapes = [(rows,), (rows, n), (rows,), (count,)]
    time, means, nis, logliks = (np.full(shape, np.nan) for shape in shapes)
    covs = None if sound else np.full((rows, n, n), np.nan)
    return Found(time, means, covs, nis, logliks, np.zeros(count, dtype=bool))


def place(found: Found, split: Split, outcomes: dict[int, Outcome]) -> None:
    """Write in the series that ran alone, with NaN for those that failed."""
    for k, one in outcomes.items():
        found.unshare(split)
        rows = split.rows(k)
        is_sound = isinstance(one, Result)
        arrays = {"mean": found.means, "cov": found.covs, "nis": found.nis}
        for name, array in (arrays | {"weights": found.weights}).items():
            if array is not None:
                array[rows] = getattr(one, name) if is_sound else np.nan
        found.logliks[k] = getattr(one, "loglik", np.nan)
        if isinstance(one, Result) and len(found.time) == len(found.means):
            found.time[rows] = one.t


def _sound(outcomes: dict[int, Outcome]) -> list[Result]:
    return [one for one in outcomes.values() if isinstance(one, Result)]


def _joined(parts: list[Any], lengths: Any) -> Array:
    """Arrays end to end, with NaN in place of those that are None."""
    shape = next((part.shape[1:] for part in parts if part is not None), None)
    if shape is None:
        raise ValueError("every series was skipped; see `failures`")
    return np.concatenate(
        [
            np.full((length, *shape), np.nan) if part is None else part
            for part, length in zip(parts, lengths, strict=True)
        ]
    )
