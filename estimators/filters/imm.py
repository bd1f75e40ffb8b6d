"""The interacting multiple model filter. Its stages are listed in `engine.imm_engine`."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import cast

import numpy as np
from numpy.typing import ArrayLike

from statlin.estimators.filters.base import Filter
from statlin.estimators.filters.imm_setup import ImmEstimator
from statlin.estimators.filters.kalman import GaussianFilter
from statlin.support import checks
from statlin.support.checks import Array
from statlin.support.facade import inside

ROUNDING = 1e-6  # by which probabilities may miss a sum of 1


class IMM(Filter[ImmEstimator]):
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

    The method is that of Blom and Bar-Shalom (1988), "The interacting multiple model algorithm for
    systems with Markovian switching coefficients", IEEE Transactions on Automatic Control 33.

    A level that holds still and then jumps:

    >>> def walk(Q):
    ...     model = sl.StateSpace(sl.Discrete(1, Q=Q), sl.Sensor(1, R=1), prior=sl.Gaussian(0, 1))
    ...     return sl.KF(model)
    >>> imm = sl.IMM([walk(0.01), walk(25)], transition=[[0.9, 0.1], [0.1, 0.9]])
    >>> run = imm.filter([0.1, -0.2, 0.0, 9.0])
    >>> run.modes[1:].argmax(axis=1).tolist()
    [0, 0, 1]
    """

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
            inside(each.model).refuse_open_functions()
        count = len(given)
        if probabilities is None:
            probabilities = np.full(count, 1 / count)
        estimator = ImmEstimator(
            [inside(each) for each in given],
            _as_probabilities("transition", transition, (count, count)),
            _as_probabilities("probabilities", probabilities, (count,)),
        )
        super().__init__(estimator)

    @property
    def probabilities(self) -> Array:
        """The present probability of each mode."""
        return checks.read_only(self._inner.probabilities)

    @property
    def filters(self) -> tuple[GaussianFilter, ...]:
        """Copies of the modes' filters as they now stand. Changing them leaves this one alone."""
        return tuple(cast(GaussianFilter, each.public()) for each in self._inner.modes())

    @property
    def changed_at(self) -> float | None:
        """When a mode with adapt="weights" last noticed a change in the plant, if any has."""
        return self._inner.changed_at

    def __repr__(self) -> str:
        kinds = ", ".join(each.kind.__name__ for each in self._inner.templates)
        return f"{type(self).__name__}([{kinds}], states={checks.listed(self.model.states)})"


def _as_probabilities(name: str, value: ArrayLike, shape: tuple[int, ...]) -> Array:
    array = checks.as_array(name, value)
    if array.shape != shape:
        raise ValueError(f"{name} must have shape {shape} for these filters, got {array.shape}")
    checks.refuse_where(name, array < 0, array, "must not be negative")
    totals = array.sum(axis=-1)
    expected = "must sum to 1"
    if len(shape) > 1:
        expected += " in each row, since [i, j] is from mode i to j"
    checks.refuse_where(name, np.abs(totals - 1) > ROUNDING, totals, expected)
    return np.asarray(array / totals[..., None])
