"""The ensemble Kalman filter. Its stages are listed in `engine.samples.ensemble_engine`."""

from __future__ import annotations

from typing import Literal

from statlin.engine.samples.ensemble_engine import EnsembleEngine
from statlin.engine.samples.method import EnsembleMethod
from statlin.engine.samples.sample_state import as_key
from statlin.estimators.filters.base import Filter
from statlin.estimators.filters.sample_base import SampleEstimator, SampleSetup
from statlin.models.state_space import StateSpace
from statlin.support import checks
from statlin.support.checks import Array
from statlin.support.facade import inside
from statlin.support.hints import Duration, Seed, TimeLike


class EnsembleEstimator(SampleEstimator[EnsembleMethod, EnsembleEngine]):
    """What stands behind an `EnKF`."""

    @property
    def method_name(self) -> str:
        return "stochastic" if self.setup.method.is_stochastic else "sqrt"

    def saved_options(self) -> dict[str, object]:
        return {"inflation": self.setup.method.inflation, "method": self.method_name}


class EnKF(Filter[EnsembleEstimator]):
    """A Kalman filter whose covariance is that of an ensemble, for large or unwieldy models.

    It needs no slopes, and a step forms no n × n matrix: an update of m outputs costs
    O(members · m (n + m)). It has the methods of `GaussianFilter`, except for `smooth`. `state`,
    and the rows of a result, are the members' mean and covariance.

    model: a `StateSpace` whose prior is finite.
    members: how many. With fewer than the state has unstable directions, the filter gets lost.
    seed: fixes every draw. However the same rows are split among calls, the results are the same.
    inflation: a factor on the members' distances from their mean, so its square on the covariance.
        It is applied to each forecast that is measured, and offsets the overconfidence of a
        small ensemble. 1.01 to 1.06 is usual.
    method: "sqrt" shrinks the members to exactly the Kalman covariance. "stochastic" updates each
        against its own noisy copy of the measurement, and usually needs more inflation.
    t0: the time at which the prior holds. By default it is that of the first row.
    max_delay: how late a measurement may reach `update`, and still be fused in its place.

    "sqrt" follows Whitaker and Hamill (2002), "Ensemble data assimilation without perturbed
    observations", Monthly Weather Review 130. "stochastic" follows Burgers, van Leeuwen and Evensen
    (1998), "Analysis scheme in the ensemble Kalman filter", Monthly Weather Review 126.

    A prior N(0, 1) and a measurement of 2 with variance 1 give N(1, 0.5):

    >>> model = sl.StateSpace(sl.Discrete(1, Q=1), sl.Sensor(1, R=1), prior=sl.Gaussian(0, 1))
    >>> enkf = sl.EnKF(model, members=5000, seed=0)
    >>> _ = enkf.update(2.0)
    >>> print(f"{enkf.members.mean():.1f} {enkf.members.var():.1f}")
    1.0 0.5
    """

    def __init__(
        self,
        model: StateSpace,
        *,
        members: int,
        seed: Seed = None,
        inflation: float = 1,
        method: Literal["sqrt", "stochastic"] = "sqrt",
        t0: TimeLike | None = None,
        max_delay: Duration = 0,
    ) -> None:
        checks.check_type("model", model, StateSpace)
        inside(model).refuse_open_functions()
        if method not in ("sqrt", "stochastic"):
            raise ValueError(f'method must be "sqrt" or "stochastic", got {checks.brief(method)}')
        chosen = EnsembleMethod(
            count=checks.as_count("members", members, least=2),
            key=as_key(seed),
            inflation=checks.as_number("inflation", inflation, least=1),
            is_stochastic=method == "stochastic",
        )
        setup = SampleSetup(model, chosen, EnsembleEngine)
        super().__init__(EnsembleEstimator(setup, t0, max_delay))

    @property
    def members(self) -> Array:
        """The present ensemble, shape (members, n). One that is beyond a bound shows on it."""
        members = self._inner.arrays.samples.T
        bounds = self._inner.setup.system.bounds
        return checks.read_only(bounds.clipped(members) if bounds else members)

    def __repr__(self) -> str:
        chosen = self._inner.setup.method
        method = self._inner.method_name
        settings = f"members={chosen.count}, inflation={chosen.inflation:g}, method={method!r}"
        return f"{type(self).__name__}({self.model!r}, {settings})"
