"""The interacting multiple model filter."""

from collections.abc import Iterable, Mapping
from typing import Any, cast

import numpy as np
from numpy.typing import ArrayLike

from statlin.engine.imm_engine import BankLayout
from statlin.estimators.filters.base import Filter
from statlin.estimators.filters.imm_model import BankCore
from statlin.estimators.filters.kalman import GaussianFilter
from statlin.support import checks
from statlin.support.checks import Array

ROUNDING = 1e-6  # by which probabilities may miss a sum of 1


class IMM(Filter):
    """Runs a Gaussian filter for each mode of a system that switches, and weighs them by the data.

    filters: one for each mode, with any rule, form and options, and the same sensors. They are
        left as they are. States and inputs are matched by name, so modes may differ in size.
    transition: transition[i, j] is the probability of going from mode i to mode j in one step.
        There is no switch at the first row. The identity gives a plain bank of filters.
    probabilities: of the modes at the first row. By default they are equal.

    The methods are those of `GaussianFilter`, except for `smooth`. `state` and results hold every
    mode's states, in order of appearance. One that only some modes have is estimated from those.
    `Result.modes` has the probabilities. A stream starts where the filters stand, and takes its
    `t0` and `max_delay` from them.
    """

    _core: BankCore

    def __init__(
        self,
        filters: Iterable[GaussianFilter],
        *,
        transition: ArrayLike,
        probabilities: ArrayLike | None = None,
    ) -> None:
        if not isinstance(filters, Iterable) or isinstance(filters, (str, Mapping, set)):
            raise TypeError(f"filters must be a list of filters, got {checks.brief(filters)}")
        given = list(filters)
        if not given:
            raise ValueError("filters must hold at least one filter")
        for each in given:
            checks.check_type("each of filters", each, GaussianFilter)
        count, first = len(given), given[0]
        start = np.full(count, 1 / count) if probabilities is None else probabilities
        core = BankCore(
            [each._core for each in given],
            _as_probabilities("transition", transition, (count, count)),
            _as_probabilities("probabilities", start, (count,)),
        )
        if len({(repr(each._t0), each._first_origin) for each in given}) > 1:
            raise ValueError("filters must all have the same t0")
        super().__init__(core, None, max(each._max_delay for each in given))
        self._t0, self._first_origin = first._t0, first._first_origin
        self._origin, self._filters = first._origin, [each._fresh() for each in given]
        if any("_stream" in vars(each) for each in given):
            self._start_from(given)

    @property
    def probabilities(self) -> Array:
        """The present probability of each mode."""
        return checks.read_only(self._layout.split(self._stream.snapshot).probabilities)

    @property
    def filters(self) -> tuple[GaussianFilter, ...]:
        """Copies of the modes' filters as they now stand. Changing them leaves this one alone."""
        layout, snapshot, copies = self._layout, self._stream.snapshot, []
        now = layout.clock(snapshot)
        for each, own, buffer in zip(
            self._filters, layout.layouts, layout.modes(snapshot), strict=True
        ):
            copies.append(other := each._fresh())
            stream, other._origin = other._stream, self._origin
            stream.layout, stream.snapshot, stream.t = own, buffer.copy(), self._stream.t
            stream.slack = self._stream.slack
            if stream.counter:
                stream.marks = self._stream.marks
            clock, inputs = own.clock(stream.snapshot), each.model.inputs
            clock.t, clock.row, clock.is_measured = now.t, now.row, now.is_measured
            held = layout.split(snapshot).u
            own.split(stream.snapshot).u[:] = held[[self.model.inputs.index(u) for u in inputs]]
        return tuple(copies)

    @property
    def changed_at(self) -> float | None:
        """When a mode with adapt="weights" last noticed a change in the plant, if any has."""
        return max((t for each in self.filters if (t := each.changed_at) is not None), default=None)

    def __repr__(self) -> str:
        kinds = ", ".join(type(each).__name__ for each in self._filters)
        return f"{type(self).__name__}([{kinds}], states={checks.listed(self.model.states)})"

    @property
    def _layout(self) -> BankLayout:
        return cast(BankLayout, self._stream.layout)

    def _start_from(self, given: list[GaussianFilter]) -> None:
        """Take over the states, the clock and the held inputs of filters that may have moved."""
        if len({(each.t, each._origin) for each in given}) > 1:
            times = [each.t for each in given]
            raise ValueError(f"filters must all stand at the same time, got {times}")
        stream: Any = self._stream
        sources = [each._stream for each in given]
        # Only a filter whose matrices vary by row keeps count of the rows as a record does.
        leader = next((source for source in sources if source.counter), sources[0])
        layout = self._core.modes._layout([source.layout for source in sources])
        snapshot = layout.joined([source.snapshot for source in sources])
        state, clock = layout.split(snapshot), layout.clock(snapshot)
        state.clock[:] = leader.layout.split(leader.snapshot).clock
        clock.is_diffuse = 0
        for each, source in zip(given, sources, strict=True):
            places = [self.model.inputs.index(name) for name in each.model.inputs]
            state.u[places] = source.layout.split(source.snapshot).u
        stream.layout, stream.snapshot = layout, snapshot
        stream.t, stream.slack, stream.marks = leader.t, leader.slack, leader.marks


def _as_probabilities(name: str, value: Any, shape: tuple[int, ...]) -> Array:
    array = checks.as_array(name, value)
    if array.shape != shape:
        raise ValueError(f"{name} must have shape {shape} for these filters, got {array.shape}")
    checks.refuse_where(name, array < 0, array, "must not be negative")
    totals = array.sum(axis=-1)
    expected = "must sum to 1" + " in each row, since [i, j] is from mode i to j" * (len(shape) > 1)
    checks.refuse_where(name, np.abs(totals - 1) > ROUNDING, totals, expected)
    return np.asarray(array / totals[..., None])
