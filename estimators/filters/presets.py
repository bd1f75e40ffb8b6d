"""The named filters. Each is a `GaussianFilter` with its rule chosen, and the same options."""

from collections.abc import Callable
from typing import Any, TypedDict, Unpack

from statlin.estimators.dual import stalling
from statlin.estimators.dual.offline import learn
from statlin.estimators.filters.kalman import GaussianFilter
from statlin.estimators.results.result import Result
from statlin.models.state_space import StateSpace
from statlin.rules import Moments, Rule, Taylor, Unscented
from statlin.support import checks

DUAL_RULE = Moments(omega_scale=0.25)


class Options(TypedDict, total=False):
    form: str | None
    iterations: int
    outliers: Any
    adapt: Any
    t0: Any
    max_delay: Any
    lag: int


class KF(GaussianFilter):
    """The Kalman filter, for models written as matrices or as linear expressions."""

    def __init__(self, model: StateSpace, **options: Unpack[Options]) -> None:
        super().__init__(model, rule=Taylor(), **options)
        if (label := model._nonlinear_part()) is not None:
            raise ValueError(
                f"KF needs a linear model, but {label} is nonlinear, or a callable that might be; "
                "use EKF or UKF"
            )


class EKF(GaussianFilter):
    """The extended Kalman filter: the `Taylor` rule."""

    def __init__(self, model: StateSpace, **options: Unpack[Options]) -> None:
        super().__init__(model, rule=Taylor(), **options)


class UKF(GaussianFilter):
    """The unscented Kalman filter: the `Unscented` rule."""

    def __init__(
        self,
        model: StateSpace,
        *,
        alpha: float = 1,
        beta: float = 2,
        kappa: float = 0,
        **options: Unpack[Options],
    ) -> None:
        super().__init__(model, rule=Unscented(alpha=alpha, beta=beta, kappa=kappa), **options)


class DualFilter(GaussianFilter):
    """The filter for a model from `augment`. Its default rule is `Moments(omega_scale=0.25)`.

    A network that was fitted under `Taylor` is another function under `Moments`, so a model that
    starts from one carries on with `Taylor`.
    """

    def __init__(
        self, model: StateSpace, *, rule: Rule | None = None, **options: Unpack[Options]
    ) -> None:
        checks.check_type("model", model, StateSpace)
        if rule is None:
            fitted = model.prior._parts.rule if model._holds_weights else None
            rule = fitted if isinstance(fitted, Taylor) else DUAL_RULE
        super().__init__(model, rule=rule, **options)

    def _review(self, result: Result) -> Result:
        if self.rule == DUAL_RULE and (advice := stalling.advice(result)):
            checks.warn(advice)
        return result

    def learn(
        self,
        data: Any,
        *,
        time: Any = None,
        u: Any = None,
        passes: int | None = None,
        polish: int = 0,
        progress: Callable[[float], None] | None = None,
    ) -> Result:
        """Learn the unknowns offline, in many passes that together count the data once.

        data, time, u: as for `filter`, or lists of them with an entry for each record. The states
            start afresh in every record.
        passes: 20 by default, or 1 if anything drifts or adapts.
        polish: how many Levenberg-Marquardt steps to take on the free-run error afterward. That
            ignores Q and R, and suits long, clean records of a plant with no disturbances.
        progress: called now and then with the share of the work that is done.

        The result's rows, one record after another, are filtered with the unknowns held at what
        was learned, and its `final` is for `posterior` and `freeze`. Its `loglik` is theirs, so it
        flatters a model with more unknowns; that of `filter` does not.
        """
        return learn(self._fresh(), data, time, u, passes, polish, progress)
