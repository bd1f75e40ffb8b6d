"""The ensemble Kalman filter."""

from typing import Any

from statlin.engine.samples.sample_plan import Method
from statlin.engine.samples.sample_state import as_key
from statlin.estimators.filters.sample_base import SampleFilter
from statlin.models.state_space import StateSpace
from statlin.support import checks
from statlin.support.checks import Array


class EnKF(SampleFilter):
    """A Kalman filter whose covariance is that of an ensemble, for large or unwieldy models.

    It needs no slopes, and a step forms no n × n matrix: an update of m outputs costs
    O(members · m (n + m)).

    members: how many. With fewer than the state has unstable directions, the filter gets lost.
    seed: fixes every draw. However the same rows are split among calls, the results are the same.
    inflation: a factor on the members' distances from their mean, so its square on the covariance.
        It is applied to each forecast that is measured, and offsets the overconfidence of a
        small ensemble. 1.01 to 1.06 is usual.
    method: "sqrt" shrinks the members to exactly the Kalman covariance. "stochastic" updates each
        against its own noisy copy of the measurement, and usually needs more inflation.
    t0, max_delay: as for `GaussianFilter`, whose methods it shares, except for `smooth`.
    """

    def __init__(
        self,
        model: StateSpace,
        *,
        members: int,
        seed: Any = None,
        inflation: float = 1,
        method: str = "sqrt",
        t0: Any = None,
        max_delay: Any = 0,
    ) -> None:
        checks.check_type("model", model, StateSpace)
        if method not in ("sqrt", "stochastic"):
            raise ValueError(f'method must be "sqrt" or "stochastic", got {checks.brief(method)}')
        chosen = Method(
            checks.as_count("members", members, least=2),
            as_key(seed),
            is_weighted=False,
            inflation=checks.as_number("inflation", inflation, least=1),
            is_stochastic=method == "stochastic",
        )
        super().__init__(model, chosen, t0, max_delay)

    @property
    def members(self) -> Array:
        """The present ensemble, shape (members, n)."""
        return checks.read_only(self._arrays.samples.T)

    def __repr__(self) -> str:
        chosen = self._core.method
        method = "stochastic" if chosen.is_stochastic else "sqrt"
        settings = f"members={chosen.count}, inflation={chosen.inflation:g}, method={method!r}"
        return f"{type(self).__name__}({self.model!r}, {settings})"
