"""What `filter`, `smooth` and `advance` return."""

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from statlin.engine import sizes, timestamps
from statlin.engine.kalman_engine import Records
from statlin.estimators.running.data import Data
from statlin.estimators.running.innovation import Innovations
from statlin.gaussian import Gaussian
from statlin.support import checks, labels
from statlin.support.caching import cached_property
from statlin.support.checks import Array, Immutable
from statlin.support.printable import Printable

if TYPE_CHECKING:
    from statlin.estimators.filters.base import Filter
    from statlin.estimators.results.diagnosis import Diagnosis


class Step(NamedTuple):
    """One row: the belief before its measurements and after, and how each compared."""

    predicted: Gaussian
    filtered: Gaussian
    innovations: Innovations


class Result(Immutable, Printable):
    """One estimate for each row of the data.

    t: (T,) times. Datetimes are seconds since the first.
    mean, cov, std: (T, n), (T, n, n), (T, n), of the states and any unknown constants.
    nis: (T,) normalised innovation squared, summed over the sensors; NaN if nothing was observed.
    loglik: the log density of everything observed.
    final: the whole belief after the last row, weights included.
    steps: a `Step` for each row if the call asked for them, else None.
    modes, ess: an IMM's mode probabilities, and a particle filter's effective sample size.
    """

    t: Array
    mean: Array
    nis: Array
    loglik: float
    final: Gaussian
    steps: tuple[Step, ...] | None
    _records: Records
    _data: Data
    _before: "Filter"
    _after: "Filter"

    def __init__(
        self,
        records: Records,
        loglik: float,
        data: Data,
        ends: tuple["Filter", "Filter"],
        steps: tuple[Step, ...] | None,
    ) -> None:
        self._set(
            t=timestamps.as_given(data.rows.time, data.origin), mean=records.means, nis=records.nis
        )
        self._set(loglik=loglik, final=ends[1].state, steps=steps, _records=records, _data=data)
        self._set(_before=ends[0], _after=ends[1])

    @cached_property
    def cov(self) -> Array:
        """A filter with many states and only samples of them works this out when first asked."""
        is_left_out = self._extra("variances") is not None
        return checks.read_only(self._before._covs(self) if is_left_out else self._records.covs)

    @cached_property
    def std(self) -> Array:
        variances = self._extra("variances")
        if variances is None:
            variances = np.diagonal(self.cov, axis1=1, axis2=2)
        return checks.read_only(np.sqrt(variances))

    @property
    def modes(self) -> Array | None:
        """(T, modes): an IMM's probability of each mode after each row. None for other filters."""
        return self._extra("modes")

    @property
    def ess(self) -> Array | None:
        """(T,): a particle filter's effective sample size after each row. None for others."""
        return self._extra("ess")

    def _extra(self, name: str) -> Array | None:
        found = getattr(self._records, "extras", {}).get(name)
        return None if found is None else checks.read_only(found)

    @cached_property
    def weights(self) -> Array:
        """(T, sensors): 1 for a plain update, less for an outlier, 0 if rejected, else NaN."""
        return checks.read_only(self._records.weights)

    @cached_property
    def noise_scales(self) -> dict[str, Array]:
        """For each name in `adapt`, the factors on the stated noise after each row.

        "Q" has shape (T,) and "R" has shape (T, outputs).
        """
        scales, system = self._records.scales, self._after.model._system
        return {
            name: checks.read_only(scales[:, 0] if name == "Q" else scales[:, -system.outputs :])
            for name in self._after._core.recipe.adapt
            if name != "weights"
        }

    @cached_property
    def changes(self) -> Array:
        """The times, as in `t`, at which adapt="weights" noticed a change in the plant."""
        latest, earlier = self._records.changes, getattr(self._before, "changed_at", None)
        latest = timestamps.as_given(latest, self._data.origin)
        found = np.unique(latest[latest > (-np.inf if earlier is None else earlier)])
        return checks.read_only(found)

    @cached_property
    def outputs(self) -> Gaussian:
        """T beliefs about a new measurement at each row, R included, by the filter's rule.

        A particle, ensemble or multiple-model filter runs again to find their mean and covariance.
        For a forecast these are the prediction intervals. Sensors that lack their input are NaN.
        """
        return self._before._outputs(self)

    def to_frame(self) -> Any:
        """A DataFrame with the columns <state> and <state>_std, on the data's index."""
        import pandas as pd

        names = frame_columns(self._after.model.states)
        values = np.stack([self.mean, self.std], axis=2).reshape(len(self.t), -1)
        index = pd.Index(self.t, name="t") if self._data.index is None else self._data.index
        index = pd.Index(labels.copied(index))
        return pd.DataFrame(values, index=index, columns=names)

    def forecast(self, time: Any, *, u: ArrayLike | None = None) -> "Result":
        """Carry on past the last row with no measurements, to these times or for this many steps.

        `u` has a row for each new row. As in the data, it is held from its row to the next, so the
        first step runs under the last input of the data. See `outputs` for the measurements.
        """
        after = self._after.copy()
        count = checks.as_count("time", time) if checks.is_whole(time) else np.size(time)
        sizes.check_forecast(count, after.model._system, self._extra("variances") is None)
        if checks.is_whole(time):
            time = self._later(count)
        time = time if np.ndim(time) else [time]
        nothing = np.full((len(time), after.model._system.outputs), np.nan)
        return after.advance(nothing, time=time, u=u)

    def _later(self, count: int) -> Any:
        """The next times: on the data's calendar if it has one, else at their usual spacing."""
        index, origin, own = self._data.index, self._data.origin, self._data.rows.time
        gaps, period = np.diff(own), self._after.model._system.period
        usual = period or (np.median(gaps[gaps > 0]) if np.any(gaps > 0) else 1.0)
        time = own[-1] + usual * np.arange(1, count + 1)
        if origin is None:
            return time
        if isinstance(origin, int):
            return [origin + round(t) for t in time]
        import pandas as pd

        is_dated = isinstance(index, pd.DatetimeIndex) and len(index) > 2
        if is_dated and not period and (step := pd.DatetimeIndex(index, freq="infer").freq):
            return pd.date_range(index[-1], periods=count + 1, freq=step)[1:]
        return origin + pd.to_timedelta(time, unit="s")

    def diagnose(self, truth: ArrayLike | None = None) -> "Diagnosis":
        """Check the filter's consistency, and say what to change. `truth` is (T, n) true states."""
        from statlin.estimators.results.diagnosis import diagnose

        return diagnose(self, truth)

    def plot(
        self,
        kind: str = "states",
        *,
        states: Any = None,
        truth: ArrayLike | None = None,
        axes: Any = None,
    ) -> Any:
        """Draw the result with matplotlib, and return the figure.

        kind: "states" for each estimate with its 95% band, "track" for two states against each
            other with 95% ellipses, "innovations" for the whitened innovations, or "modes" for an
            IMM's mode probabilities.
        states: which ones, by name or index. `truth` is (T, n). `axes` are drawn on if given.
        """
        from statlin.display.plots import plot_result

        return plot_result(self, kind, states, truth, axes)

    def _as_truth(self, truth: Any) -> Array:
        """As (T, n). Unknown constants may be left out, and are then NaN."""
        states, plain = self._after.model.states, self._after.model._names.states
        truth = labels.as_pandas("truth", truth)
        names = states if set(states) <= set(getattr(truth, "columns", ())) else plain
        is_unnamed = labels.are_numbered(plain, "x")
        labelled = labels.in_order("truth", truth, names, is_unnamed=is_unnamed)
        labelled = checks.as_array("truth", labelled, finite=False)
        is_plain = np.shape(labelled)[1:] == (len(plain),) or np.ndim(labelled) == len(plain) == 1
        array = checks.as_rows("truth", labelled, len(plain if is_plain else states), finite=False)
        array = np.pad(array, ((0, 0), (0, len(states) - array.shape[1])), constant_values=np.nan)
        if len(array) != len(self.t):
            raise ValueError(f"truth must have {len(self.t)} rows, got {len(array)}")
        return array

    def __repr__(self) -> str:
        states = checks.listed(self._after.model.states)
        return f"Result({len(self.t)} rows, states={states}, loglik={self.loglik:.6g})"


def frame_columns(states: tuple[str, ...]) -> list[str]:
    names = [name + suffix for name in states for suffix in ("", "_std")]
    checks.refuse_repeats("the frame's columns", names)
    return names
