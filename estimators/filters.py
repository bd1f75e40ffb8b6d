"""The Gaussian filter, and the presets that choose its rule."""

import copy
import math
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from statlin import checks, gaussian, rules
from statlin.checks import Array
from statlin.engine import rows
from statlin.engine.state import Layout
from statlin.estimators import data as reading
from statlin.estimators import smoothing
from statlin.estimators.adaptation import check_adapt
from statlin.estimators.core import Core
from statlin.estimators.innovation import Innovation, Innovations, from_heads, of_candidates
from statlin.estimators.outliers import by_sensor
from statlin.estimators.results import Result, Step
from statlin.estimators.stepper import ALL_SENSORS, NAN, Event, event_of
from statlin.estimators.stream import Stream
from statlin.gaussian import Gaussian
from statlin.models.noise import as_matrix
from statlin.models.state_space import StateSpace
from statlin.rules import Rule

FLOAT = np.dtype(np.float64)


class GaussianFilter:
    """Linearizes a model by a rule around its belief, and takes a Kalman step.

    rule: `Taylor`, `Unscented`, `GaussHermite`, `Moments`, or any object with `linearize(f, at)`.
    form: "sqrt" carries a factor of the covariance and survives ill conditioning. "dense" carries
        the covariance and is faster. The default is "sqrt", or "dense" if the state holds weights.
    iterations: how often an update, and a smoother, linearizes about its latest posterior.
    outliers: a `Gate`, `Huber` or `StudentT`, or a dict of them by sensor.
    adapt: any of "Q" and "R", to rescale that noise as the data arrive.
    t0: when the prior holds. By default, at the first time given.
    max_delay: how late a streamed measurement may be and still be fused exactly.
    lag: how many steps back `lagged` looks.

    `predict`, `update` and `advance` move the filter. `filter` and `smooth` start from the prior
    and leave it as it was. A call that fails changes nothing.
    """

    def __init__(
        self,
        model: StateSpace,
        *,
        rule: Rule,
        form: str | None = None,
        iterations: int = 1,
        outliers: Any = None,
        adapt: Any = (),
        t0: Any = None,
        max_delay: Any = 0,
        lag: int = 0,
    ) -> None:
        checks.check_type("model", model, StateSpace)
        rule, adapt = rules.as_rule(rule), checks.as_names("adapt", adapt)
        if form not in (None, "sqrt", "dense"):
            raise ValueError(f'form must be "sqrt" or "dense", got {checks.brief(form)}')
        check_adapt(adapt, model)
        for k in range(len(model._pieces)):
            if (ours := rules.compiled(rule)) and not (part := model._assembly(k)).is_linear:
                ours._check(len(model.prior.mean), part.width)
        self._core = Core(
            model,
            by_sensor(outliers, model),
            rule=rule,
            is_root=not model._holds_weights if form is None else form == "sqrt",
            iterations=checks.as_count("iterations", iterations),
            adapt=adapt,
        )
        seconds, origin = (NAN, None) if t0 is None else rows.as_seconds("t0", t0, None)
        self._t0 = NAN if t0 is None else checks.as_number("t0", seconds)
        self._origin = self._first_origin = origin
        self._max_delay = _as_duration("max_delay", max_delay)
        self._lag = checks.as_count("lag", lag, least=0)

    @property
    def model(self) -> StateSpace:
        return self._core.model

    @property
    def rule(self) -> Rule:
        rule: Rule = self._core.choices["rule"]
        return rule

    @property
    def form(self) -> str:
        return "sqrt" if self._core.choices["is_root"] else "dense"

    @property
    def state(self) -> Gaussian:
        """The present belief. Setting it keeps the clock and the held input."""
        return self._stream.layout.belief(self._stream.snapshot)

    @state.setter
    def state(self, belief: Gaussian) -> None:
        self._stream.restart(gaussian.as_belief("state", belief, len(self.model.prior.mean)))

    @property
    def t(self) -> float | None:
        """The time of `state`, or None before any is given. Datetimes count from the first."""
        return None if math.isnan(self._stream.t) else self._stream.t

    @property
    def lagged(self) -> Gaussian | None:
        """The state `lag` steps ago, given everything up to now; None before that many steps."""
        return self._stream.lagged()

    def copy(self) -> Self:
        """An independent filter in the same state."""
        other = object.__new__(type(self))
        vars(other).update(vars(self), _stream=copy.copy(self._stream))
        return other

    __copy__ = copy

    def predict(self, *, dt: Any = None, to: Any = None, u: ArrayLike | None = None) -> Gaussian:
        """Move on by `dt`, to the time `to`, or by one step, under `u` or the input held."""
        stream, origin, gap = self._stream, self._origin, NAN
        held = None if u is None else self._as_input(u)
        if to is None:
            if dt is None:
                gap = stream.usual_step()
            else:
                gap = dt if type(dt) is float and 0 <= dt < math.inf else _as_duration("dt", dt)
            t = stream.t + gap
            if t != t:
                stream, t = stream.started(), gap
        elif dt is not None:
            raise ValueError("give dt or to, not both")
        else:
            t, origin = self._as_time("to", to)
            if t < stream.t - stream.slack:
                raise ValueError(f"time runs backwards: to = {t} is before the filter's {stream.t}")
        stream.take(t, gap, held, None, None, ALL_SENSORS, None, None)
        self._stream, self._origin = stream, origin
        return stream.layout.belief(stream.snapshot)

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

        y: the outputs of `sensor`, or of all sensors side by side. NaN is missing, and None
            only moves the filter.
        R: this measurement's noise, in place of the sensor's own.
        """
        k, shape = self._slots.get(sensor) or self._refuse_sensor(sensor)
        time, origin = (NAN, self._origin) if t is None else self._as_time("t", t)
        if type(y) is not np.ndarray or y.shape != shape or y.dtype is not FLOAT:
            y = (
                np.full(shape, NAN)
                if y is None
                else checks.as_vector("y", self._in_order(y, k), shape[0], finite=False)
            )
        held = None if u is None else self._as_input(u)
        noise = None if R is None else self._as_noise(R, k, shape[0])
        heads = self._stream.take(time, NAN, None, held, y, k, noise, None)
        self._origin = origin
        return from_heads(heads)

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

        def score(candidate: ArrayLike | None) -> Innovation:
            trial = object.__new__(type(self))
            vars(trial).update(vars(self), _stream=self._stream.trial())
            return trial.update(candidate, t=t, sensor=sensor, R=R, u=u)

        if np.ndim(y) < 2:  # type: ignore[arg-type]
            return score(y)
        k, (size,) = self._slots.get(sensor) or self._refuse_sensor(sensor)
        candidates = checks.as_rows("y", self._in_order(y, k), size, finite=False)
        if (np.isnan(candidates) != np.isnan(candidates[:1])).any():
            raise ValueError("the candidates in y must all miss the same components")
        each = [score(candidate) for candidate in candidates]
        return of_candidates(each, each[0] if each else score(np.zeros(size)))

    def filter(self, data: Any, *, time: Any = None, u: Any = None, steps: bool = False) -> Result:
        """Estimate each row's state from the data up to it, starting from the prior.

        data: shape (T,) or (T, m) with all sensors' outputs side by side, or a DataFrame, from
            which outputs and inputs are taken by name. NaN is missing.
        time: T times, or a column's name. A DatetimeIndex serves without it; failing both, rows
            are one step apart.
        u: shape (T, inputs). u[k] is held from row k to row k + 1.
        steps: whether to keep every prediction and innovation, in `Result.steps`.
        """
        return self._fresh().advance(data, time=time, u=u, steps=steps)

    def smooth(self, data: Any, *, time: Any = None, u: Any = None, steps: bool = False) -> Result:
        """Estimate each row's state from all the data. The arguments are those of `filter`.

        Smoothing runs in square roots whatever the `form`. `nis`, `loglik` and `steps` describe
        the forward pass.
        """
        before = self._fresh()
        read = before._read(data, time, u)
        found = smoothing.smooth(self._core, self._t0, read.rows)
        ends = before, before._ended(read, found.layout, found.final)
        return Result(
            found.records, found.loglik, read, ends, before._steps(read.rows) if steps else None
        )

    def advance(self, data: Any, *, time: Any = None, u: Any = None, steps: bool = False) -> Result:
        """As `filter`, but carrying on from the present state, and moving the filter."""
        read, stream = self._read(data, time, u), self._stream
        if (
            time is None
            and math.isnan(stream.t)
            and stream.layout.clock(stream.snapshot).is_measured
        ):
            stream = stream.started()  # an update with no time was the row at zero
        before = self._detached(stream)
        length, first = len(read.rows.time), stream.rows_to_remember(read.rows.time)
        with self._core.lend(stream.layout.flat) as engine:
            engine.buffer[:] = stream.snapshot
            records = engine.load(read.rows, len(self.model.states))
            engine.drive(0, first)
            snapshot = engine.buffer.copy()
            engine.drive(first, length)
            loglik = engine.run.loglik
        kept = before._steps(read.rows) if steps else None
        stream.remember(read.rows, first, snapshot)
        self._stream, self._origin = stream, read.origin
        return Result(records, loglik, read, (before, self._detached(stream)), kept)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.model!r}, rule={self.rule!r}, form={self.form!r})"

    @cached_property
    def _stream(self) -> Stream:
        return Stream(self._core, self.model.prior, self._t0, self._max_delay, self._lag)

    @cached_property
    def _slots(self) -> dict[str | None, tuple[int, tuple[int]]]:
        """By sensor name: its index, and the shape of its measurement."""
        system = self.model._system
        slots: dict[str | None, tuple[int, tuple[int]]] = {
            name: (k, (system.sensors[k].size,)) for k, name in enumerate(self.model._sensors)
        }
        return {**slots, None: (0 if len(slots) == 1 else ALL_SENSORS, (system.outputs,))}

    def _refuse_sensor(self, name: Any) -> tuple[int, tuple[int]]:
        raise ValueError(
            f"sensor must be one of {checks.listed(self.model._sensors)}, got {name!r}"
        )

    def _fresh(self) -> Self:
        """This filter as it was made, with no need for a history."""
        other = object.__new__(type(self))
        vars(other).update(vars(self), _origin=self._first_origin, _max_delay=0.0, _lag=0)
        vars(other).pop("_stream", None)
        return other

    def _detached(self, stream: Stream) -> Self:
        """A copy with no history, for a result to keep."""
        other = self.copy()
        other._stream = copy.copy(stream)
        other._stream.forget_past()
        return other

    def _ended(self, read: reading.Data, layout: Layout, snapshot: Array) -> Self:
        """A copy that stands at the end of these data, from a snapshot in another layout."""
        other = self.copy()
        stream, belief = other._stream, layout.belief(snapshot)
        stream.layout = self._core.layout(belief)
        stream.snapshot = stream.layout.carried_over(layout, snapshot, belief)
        stream.t, other._origin = float(read.rows.time[-1]), read.origin
        return other

    def _read(self, data: Any, time: Any, u: Any) -> reading.Data:
        clock = self._stream.layout.clock(self._stream.snapshot)
        return reading.read(self.model, data, time, u, clock, self._origin, self._stream.slack)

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
                event = event_of(taken, k)
                stream.take(*Event(event.t))
                predicted, heads = stream.layout.belief(stream.snapshot), stream.take(*event)
                seen = [
                    j for j, (report, head) in enumerate(heads) if report.verdict(head).observed
                ]
                innovations = Innovations(from_heads([heads[j]]) for j in seen)
                innovations.names = tuple(names[j] for j in seen)
                found.append(Step(predicted, stream.layout.belief(stream.snapshot), innovations))
        return tuple(found)

    def _as_time(self, name: str, t: Any) -> tuple[float, Any]:
        """Seconds, and the origin that they count from."""
        if isinstance(t, float) and math.isfinite(t):
            return float(t), self._origin
        seconds, origin = rows.as_seconds(name, t, self._origin)
        reading.check_calendar(name, self._origin, origin, self._stream.t)
        return checks.as_number(name, seconds), origin

    def _in_order(self, y: Any, sensor: int) -> Any:
        if not rows.is_pandas(y, "Series", "DataFrame"):
            return y
        where = slice(None) if sensor == ALL_SENSORS else self.model._system.columns(sensor)
        return rows.by_name(y, self.model.outputs[where])

    def _as_input(self, u: ArrayLike) -> Array:
        system = self.model._system
        if not system.inputs:
            raise ValueError("u was given, but the model has no inputs")
        held = checks.as_vector(
            "u", rows.by_name(u, system.inputs), len(system.inputs), finite=False
        )
        if not math.isfinite(held.dot(held)):
            # Whether a sensor that needs a NaN input is silent shows when it is used.
            rows.as_inputs(held[None], system, np.full((1, system.outputs), NAN))
        return held

    def _as_noise(self, R: ArrayLike, sensor: int, size: int) -> Array:
        if sensor == ALL_SENSORS:
            raise ValueError("R goes with one sensor; name it with sensor=")
        return as_matrix("R", R, size)


def _as_duration(name: str, value: Any) -> float:
    seconds, origin = rows.as_seconds(name, value, None)
    if origin is not None:
        raise TypeError(f"{name} must be a length of time, got {checks.brief(value)}")
    return checks.as_number(name, seconds, least=0)
