"""The Gaussian filter."""

from typing import Any, Self

from statlin import checks, rules
from statlin.checks import Array
from statlin.engine.engine import Records
from statlin.engine.state import Layout
from statlin.estimators import data as reading
from statlin.estimators import smoothing
from statlin.estimators.adaptation import check_adapt
from statlin.estimators.base import Filter
from statlin.estimators.core import Core
from statlin.estimators.outliers import by_sensor
from statlin.estimators.outputs import predicted_outputs
from statlin.estimators.results import Result
from statlin.gaussian import Gaussian
from statlin.models.state_space import StateSpace
from statlin.rules import Rule


class GaussianFilter(Filter):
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
    and leave it as it was. A call that fails changes nothing. Smoothing runs in square roots
    whatever the `form`.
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
        core = Core(
            model,
            by_sensor(outliers, model),
            rule=rule,
            is_root=not model._holds_weights if form is None else form == "sqrt",
            iterations=checks.as_count("iterations", iterations),
            adapt=adapt,
        )
        super().__init__(core, t0, max_delay, lag)

    @property
    def rule(self) -> Rule:
        rule: Rule = self._core.choices["rule"]
        return rule

    @property
    def form(self) -> str:
        return "sqrt" if self._core.choices["is_root"] else "dense"

    @property
    def lagged(self) -> Gaussian | None:
        """The state `lag` steps ago, given everything up to now; None before that many steps."""
        return self._stream.lagged()

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.model!r}, rule={self.rule!r}, form={self.form!r})"

    def _smooth(self, read: reading.Data) -> tuple[Records, float, Self]:
        found = smoothing.smooth(self._core, self._t0, read.rows)
        return found.records, found.loglik, self._ended(read, found.layout, found.final)

    def _outputs(self, result: Result) -> Gaussian:
        return predicted_outputs(self._core, result._data.rows, result._records, result.final)

    def _ended(self, read: reading.Data, layout: Layout, snapshot: Array) -> Self:
        """A copy that stands at the end of these data, from a snapshot in another layout."""
        other = self.copy()
        stream, belief = other._stream, layout.belief(snapshot)
        stream.layout = self._core.layout(belief)
        stream.snapshot = stream.layout.carried_over(layout, snapshot, belief)
        stream.t, other._origin = float(read.rows.time[-1]), read.origin
        return other
