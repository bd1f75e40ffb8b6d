"""What every filter does with data: streaming, whole records, and results."""

import copy
import math
from collections.abc import Iterator
from contextvars import ContextVar, copy_context
from functools import partial
from typing import Any, Self, cast

import numpy as np
from numpy.typing import ArrayLike

from statlin.engine import rows, sizes, timestamps
from statlin.engine.kalman_engine import Records
from statlin.estimators import many
from statlin.estimators.results.predicted_outputs import replayed_outputs
from statlin.estimators.results.result import Result, Step
from statlin.estimators.running import data as reading
from statlin.estimators.running.counting import ALL_SENSORS, Arrival
from statlin.estimators.running.innovation import Innovation, by_sensor, of_candidates
from statlin.estimators.running.setup import Core
from statlin.estimators.running.stepper import NAN
from statlin.estimators.running.stream import IN_USE, Stream
from statlin.gaussian import Gaussian
from statlin.kernels.kalman.driver import Clock
from statlin.models.noise import as_matrix
from statlin.models.state_space import StateSpace
from statlin.support import axes, checks, labels
from statlin.support.caching import cached_property
from statlin.support.checks import EXACT, Array
from statlin.support.printable import Printable

ARRAY, FLOAT, INF = np.ndarray, np.dtype(np.float64), math.inf  # quicker to look up here
IN_TURN, NONE = Arrival.IN_TURN, Arrival.NONE
# The filters whose streams this thread is setting up, which tries out their models' callables.
_STARTING: ContextVar[tuple["Filter", ...]] = ContextVar("starting", default=())


class Filter(Printable):
    """The base of all filters. They differ in their `Core`, which lays out a state and moves it."""

    def __init__(self, core: Core, t0: Any, max_delay: Any, lag: int = 0) -> None:
        self._core = core
        self._t0, self._first_origin = NAN, None
        if t0 is not None:
            seconds, self._first_origin = reading.as_seconds(core.model, "t0", t0, None, NAN)
            self._t0 = checks.as_number("t0", seconds)
        self._max_delay = _as_duration("max_delay", max_delay)
        self._lag = checks.as_count("lag", lag, least=0)
        if self._lag:
            numbers = self._lag * (len(core.model.prior.mean) ** 2 + 100)
            checks.check_size(f"a lag of {self._lag:,} steps", numbers, "use a shorter lag")

    @property
    def model(self) -> StateSpace:
        return self._core.model

    @property
    def state(self) -> Gaussian:
        """The present belief. Setting it keeps the clock and the held input."""
        return self._stream.layout.belief(self._stream.snapshot)

    @state.setter
    def state(self, belief: Gaussian) -> None:
        belief = self.model._as_belief("state", belief)
        self._stream.change(Stream.restart, belief)

    @property
    def t(self) -> float | None:
        """The time of `state`, or None before any is given. Datetimes count from the first."""
        stream = self._stream
        return None if math.isnan(stream.t) else timestamps.as_given(stream.t, stream.origin)

    def copy(self) -> Self:
        """An independent filter in the same state."""
        return self._on(copy.copy(self._stream))

    __copy__ = copy

    def predict(self, *, dt: Any = None, to: Any = None, u: ArrayLike | None = None) -> Gaussian:
        """Move on by `dt`, to the time `to`, or by one step, under `u` or the input held."""
        stream = self._stream
        held = None if u is None else self._as_input(u)
        if to is not None:
            if dt is not None:
                raise ValueError("give dt or to, not both")
            t, origin = self._as_time("to", to)
            return stream.take(t, NAN, held, None, None, ALL_SENSORS, None, NONE, origin)  # type: ignore[return-value]
        if dt is None:
            dt = stream.usual_step()
        elif not (type(dt) is float and 0.0 <= dt < INF):
            dt = _as_duration("dt", dt)
        if stream.t != stream.t:
            return stream.change(self._predict_from_zero, dt, held)
        return stream.take(NAN, dt, held, None, None, ALL_SENSORS, None, NONE, stream.origin)  # type: ignore[return-value]

    def update(
        self,
        y: ArrayLike | None,
        *,
        t: Any = None,
        sensor: str | None = None,
        R: ArrayLike | None = None,
        u: ArrayLike | None = None,
    ) -> Innovation:
        """Move to `t` under the input held so far, hold `u`, and fuse y.

        y: the outputs of `sensor`, or of all sensors side by side. NaN is missing, and takes
            its place in a row as a number would. None only moves the filter.
        R: this measurement's noise, in place of the sensor's own.
        """
        stream, arrival = self._stream, IN_TURN
        k, shape = stream.slots.get(sensor) or self._refuse_sensor(sensor)
        if type(y) is not ARRAY or y.shape != shape or y.dtype is not FLOAT:
            if y is None:
                y, arrival = np.full(shape, NAN), NONE
            else:
                y = checks.as_vector("y", self._in_order(y, k), shape[0], finite=False)
        if t is None:
            time, origin = NAN, stream.origin
        else:
            time, origin = self._as_time("t", t)
        held = None if u is None else self._as_input(u)
        noise = None if R is None else self._as_noise(R, k, shape[0])
        return stream.take(time, NAN, None, held, y, k, noise, arrival, origin)  # type: ignore[return-value]

    def innovation(
        self,
        y: ArrayLike | None,
        *,
        t: Any = None,
        sensor: str | None = None,
        R: ArrayLike | None = None,
        u: ArrayLike | None = None,
    ) -> Innovation:
        """What `update` would return, changing nothing.

        A y of shape (K, m) scores K candidates: `residual`, `nis`, `loglik` and `accepted` gain
        that axis. They must all miss the same components, so that they share `cov`.
        """
        score = partial(self._score, t=t, sensor=sensor, R=R, u=u)
        k, (size,) = self._stream.slots.get(sensor) or self._refuse_sensor(sensor)
        y = self._in_order(y, k, is_row=False)
        if y is None or checks.as_array("y", y, finite=False).ndim < 2:
            return score(y)
        candidates = checks.as_rows("y", y, size, finite=False)
        if (np.isnan(candidates) != np.isnan(candidates[:1])).any():
            raise ValueError("the candidates in y must all miss the same components")
        each = [score(candidate) for candidate in candidates]
        return of_candidates(each, each[0] if each else score(np.zeros(size)))

    def filter(
        self,
        data: Any,
        *,
        time: Any = None,
        u: Any = None,
        by: Any = None,
        steps: bool = False,
        errors: str = "raise",
        n_jobs: int | None = None,
    ) -> Result:
        """Estimate each row's state from the data up to it, starting from the prior.

        data: shape (T,) or (T, m) with all sensors' outputs side by side, (N, T, m) for N series,
            or a table (pandas, polars, Arrow, xarray and so on) or a list of equally long ones,
            from which outputs and inputs are taken by name. NaN is missing.
        time: T times, or a column's name. A DatetimeIndex serves without it; failing both, rows
            are one step apart.
        u: shape (T, inputs). u[k] is held from row k to row k + 1.
        by: the column that tells the series of a table apart.
        steps: whether to keep every prediction and innovation, in `Result.steps`.
        errors: "skip" leaves a series that fails as NaN, and keeps the others.
        n_jobs: how many threads share the series; all cores by default.
        """
        call = many.Call(self, "filter", steps, errors, n_jobs)
        if many.is_many(data, by):
            return many.run(call, data, time, u, by)
        return self._fresh().advance(data, time=time, u=u, steps=steps)

    def smooth(
        self,
        data: Any,
        *,
        time: Any = None,
        u: Any = None,
        by: Any = None,
        steps: bool = False,
        errors: str = "raise",
        n_jobs: int | None = None,
    ) -> Result:
        """Estimate each row's state from all the data. The arguments are those of `filter`.

        `nis`, `loglik` and `steps` describe the forward pass.
        """
        call = many.Call(self, "smooth", steps, errors, n_jobs)
        if many.is_many(data, by):
            return many.run(call, data, time, u, by)
        before = self._fresh()
        read = before._read(data, time, u)
        if steps:
            sizes.check_steps(len(read.rows.time), before._stream.layout.length)
        records, loglik, after = before._smooth(read)
        kept = before._steps(read.rows) if steps else None
        return self._review(Result(records, loglik, read, (before, after), kept))

    def advance(self, data: Any, *, time: Any = None, u: Any = None, steps: bool = False) -> Result:
        """As `filter`, but carrying on from the present state, and moving the filter."""
        return self._stream.change(lambda trial: self._on(trial)._advance(data, time, u, steps))

    def _advance(self, data: Any, time: Any, u: Any, steps: bool) -> Result:
        stream = self._stream
        read = self._read(data, time, u)
        if steps:
            sizes.check_steps(len(read.rows.time), stream.layout.length)
        if time is None and stream.has_begun():
            stream.start_clock()  # an update with no time was the row at zero
        before = self._detached(stream)
        length, first = len(read.rows.time), stream.rows_to_remember(read.rows.time)
        with self._core.lend(stream.layout.flat) as engine:
            engine.buffer[:] = stream.snapshot
            records = engine.load(read.rows, len(self.model.states))
            engine.drive(0, first)
            snapshot = engine.buffer.copy()
            if first < length:
                engine.drive(first, length)
            loglik = engine.run.loglik
        kept = before._steps(read.rows) if steps else None
        stream.remember(read.rows, first, snapshot, is_counted=time is None)
        stream.origin = read.origin
        return self._review(Result(records, loglik, read, (before, self._detached(stream)), kept))

    def _predict_from_zero(self, trial: Stream, dt: float, u: Array | None) -> Gaussian:
        trial.start_clock()
        return self._on(trial).predict(dt=dt, u=u)

    @cached_property
    def _stream(self) -> Stream:
        if self in _STARTING.get():
            raise RuntimeError(IN_USE)
        context = copy_context()
        context.run(_STARTING.set, (*_STARTING.get(), self))
        options = self._t0, self._first_origin, self._max_delay, self._lag
        stream = context.run(Stream, self._core, *options)
        return cast(Stream, vars(self).setdefault("_stream", stream))  # a thread may be ahead

    @property
    def _origin(self) -> Any:
        """What the clock counts from, if not zero. Asking does not set up the stream."""
        return self._stream.origin if "_stream" in vars(self) else self._first_origin

    @_origin.setter
    def _origin(self, origin: Any) -> None:
        if origin is not self._origin:
            self._stream.origin = origin

    def _refuse_sensor(self, name: Any) -> tuple[int, tuple[int]]:
        raise ValueError(
            f"sensor must be one of {checks.listed(self.model._sensors)}, got {name!r}"
        )

    def _score(self, y: Any, **given: Any) -> Innovation:
        return self._stream.change(lambda trial: self._on(trial.scratch()).update(y, **given))

    def _on(self, stream: Stream) -> Self:
        """This filter, with another stream."""
        other = object.__new__(type(self))
        vars(other).update(vars(self), _stream=stream)
        return other

    def _review(self, result: Result) -> Result:
        """Warn of what only a whole record shows."""
        return result

    def _fresh(self) -> Self:
        """This filter as it was made, with no need for a history."""
        other = object.__new__(type(self))
        vars(other).update(vars(self), _max_delay=0.0, _lag=0)
        vars(other).pop("_stream", None)
        return other

    def _detached(self, stream: Stream) -> Self:
        """A copy with no history, for a result to keep."""
        other = self._on(copy.copy(stream))
        other._stream.forget_past()
        return other

    def _smooth(self, read: reading.Data) -> tuple[Records, float, Self]:
        """From a fresh filter: the records, the likelihood, and a copy that stands at the end."""
        raise TypeError(
            f"{type(self).__name__} has no smoother; use filter, or smooth with a Gaussian or a "
            "particle filter"
        )

    def _outputs(self, result: Result) -> Gaussian:
        """What the sensors would read at each row of a result that started from this filter."""
        return replayed_outputs(
            self._core, self._stream.layout, result._data.rows, self._visit(result)
        )

    def _covs(self, result: Result) -> Array:
        """The covariances of such a result."""
        return result._records.covs

    def _visit(self, result: Result) -> Iterator[tuple[int, Array]]:
        """Each row of such a result, with the state that it shows."""
        stream, taken = self._stream, result._data.rows
        with self._core.lend(stream.layout.flat) as engine:
            engine.buffer[:] = stream.snapshot
            engine.load(taken)
            for k in range(len(taken.time)):
                engine.drive(k, k + 1)
                yield k, engine.buffer

    def _read(self, data: Any, time: Any, u: Any) -> reading.Data:
        """Rows that carry on from the present state."""
        stream = self._stream
        clock = Clock(stream.snapshot[: Clock.words].copy())
        if time is not None:  # then a row counts even if only a prediction has come to it
            clock.is_measured = int(stream.has_begun())
        read = reading.read(self.model, data, time, u, clock, stream.origin, stream.slack)
        if not stream.counter:
            return read
        first = stream.next_row(stream.counter, read.rows.time[0])
        return read._replace(rows=read.rows._replace(numbers=first + np.arange(len(read.rows.y))))

    def _loglik(self, records: list[rows.Rows]) -> float:
        """The likelihood of records that each start from the present state. Stores nothing."""
        stream, total = self._stream, 0.0
        with self._core.lend(stream.layout.flat) as engine:
            for record in records:
                engine.buffer[:] = stream.snapshot
                engine.load(record)
                engine.drive(0, len(record.time))
                total += engine.run.loglik
        return total

    def _steps(self, taken: rows.Rows) -> tuple[Step, ...]:
        stream, names, found = copy.copy(self._stream), list(self.model._sensors), []
        with checks.quietly():
            for k in range(len(taken.time)):
                predicted = cast(Gaussian, stream.move_to(float(taken.time[k])))
                innovations = by_sensor(cast(Innovation, stream.take_row(taken, k)), names)
                found.append(Step(predicted, stream.layout.belief(stream.snapshot), innovations))
        return tuple(found)

    def _as_time(self, name: str, t: Any) -> tuple[float, Any]:
        """Seconds, and the origin that they count from."""
        stream = self._stream
        is_exact = math.isfinite(t) if isinstance(t, float) else type(t) is int and abs(t) < EXACT
        if is_exact and type(stream.origin) is not int:
            return float(t), stream.origin
        seconds, origin = reading.as_seconds(self.model, name, t, stream.origin, stream.t)
        return checks.as_number(name, seconds), origin

    def _in_order(self, y: Any, sensor: int, *, is_row: bool = True) -> Any:
        chosen = None if sensor == ALL_SENSORS else sensor
        return reading.in_order(self.model, y, chosen, is_row=is_row)

    def _as_input(self, u: ArrayLike) -> Array:
        system = self.model._system
        if not system.inputs:
            raise ValueError("u was given, but the model has no inputs")
        u = labels.inputs_in_order(u, system.inputs, is_row=True)
        held = checks.as_vector("u", u, len(system.inputs), finite=False)
        if not math.isfinite(held.dot(held)):
            # Whether a sensor that needs a NaN input is silent shows when it is used.
            rows.as_inputs(held[None], system, np.full((1, system.outputs), NAN))
        return held

    def _as_noise(self, R: ArrayLike, sensor: int, size: int) -> Array:
        if sensor == ALL_SENSORS:
            raise ValueError("R goes with one sensor; name it with sensor=")
        if type(R) not in (float, ARRAY):  # then it may have labels
            model = self.model
            is_unnamed = list(model._sensors.values())[sensor].outputs is None
            names = model.outputs[model._system.columns(sensor)]
            R = axes.square_in_order("R", R, names, is_unnamed=is_unnamed)
        return as_matrix("R", R, size)


def _as_duration(name: str, value: Any) -> float:
    if type(value) is float and 0 <= value < INF:
        return value
    seconds, origin = timestamps.as_seconds(name, value, None)
    if origin is not None:
        raise TypeError(f"{name} must be a length of time, got {checks.brief(value)}")
    return checks.as_number(name, seconds, least=0)
