"""The Gaussian filter."""

import math
from typing import Any, Self

from statlin import rules
from statlin.engine import timestamps
from statlin.engine.kalman_engine import Records
from statlin.engine.state import Layout
from statlin.estimators.filters import smoothing
from statlin.estimators.filters.adaptation import check_adapt
from statlin.estimators.filters.base import Filter
from statlin.estimators.results.predicted_outputs import predicted_outputs
from statlin.estimators.results.result import Result
from statlin.estimators.running import data as reading
from statlin.estimators.running.outlier_rules import by_sensor
from statlin.estimators.running.setup import Core
from statlin.gaussian import Gaussian
from statlin.models.state_space import StateSpace
from statlin.rules import Rule
from statlin.support import checks
from statlin.support.checks import Array

MOST_CUBED = 1000  # entries of a joint state, beyond which an O(n³) step takes about a second


class GaussianFilter(Filter):
    """Linearizes a model by a rule around its belief, and takes a Kalman step.

    rule: `Taylor`, `Unscented`, `GaussHermite`, `Moments`, or any object with `linearize(f, at)`.
    form: "sqrt" carries a factor of the covariance and survives ill conditioning. "dense" carries
        the covariance and is faster. The default is "sqrt", or "dense" if the state holds weights.
    iterations: how often an update, and a smoother, linearizes about its latest posterior.
    outliers: a `Gate`, `Huber` or `StudentT`, or a dict of them by sensor.
    adapt: any of "Q" and "R", to rescale that noise as the data arrive, and "weights", to relearn
        an augmented model's unknowns when the plant changes.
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
        is_root = not model._holds_weights if form is None else form == "sqrt"
        _check_size(model, rule, is_root)
        core = Core(
            model,
            by_sensor(outliers, model),
            rule=rule,
            is_root=is_root,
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

    @property
    def changed_at(self) -> float | None:
        """When adapt="weights" last noticed a change in the plant, if it has."""
        t = self._stream.layout.split(self._stream.snapshot).changed_at.item()
        return None if math.isnan(t) else timestamps.as_given(t, self._origin)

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


def _check_size(model: StateSpace, rule: Rule, is_root: bool) -> None:
    size, ours = len(model.prior.mean), rules.compiled(rule)
    for k in range(len(model._pieces)):
        if ours and not (part := model._assembly(k)).is_linear:
            ours._check(size, part.width)
    is_cubed = is_root or not isinstance(ours, (rules.Taylor, rules.Moments))
    if model._hidden.learned.terms and is_cubed and size > MOST_CUBED:
        raise ValueError(
            f"this joint state has {size:,} entries, but sigma points, a rule of your own and the "
            f'square-root form are too slow beyond {MOST_CUBED:,}; use form="dense" with Taylor or '
            "Moments, or a smaller network"
        )
