"""What `identify` returns."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from statlin import gaussian
from statlin.estimators.identification.designs import start
from statlin.estimators.identification.member import Member
from statlin.estimators.identification.plant_records import Log, Units, as_columns
from statlin.gaussian import Gaussian, Parts
from statlin.models.state_space import StateSpace
from statlin.support import checks, labels
from statlin.support.caching import cached_property
from statlin.support.checks import Array, Immutable, StepError
from statlin.support.printable import Printable

RUNAWAY = 20.0  # a member has diverged once it goes this many times further than the records did
STRAYED = 3.0  # and a simulation is doubtful from here


class Plant(Immutable, Printable):
    """A simulator from `identify`.

    members: its fitted models, in the data's own units. The first is of the best design.
    held_out: each output's free-run RMSE on parts of the training records that single models had
        not seen. It is NaN if the records were too short to spare any.
    linear: the best linear model that was found, as a plant of one member, for comparison.
    """

    members: tuple[StateSpace, ...]
    held_out: Array
    linear: "Plant | None"
    _inputs: Units
    _outputs: Units
    _at_rest: tuple[Array, ...]  # by member
    _variance: Array  # of each output about the members' median, where they agree
    _period: float | None = None  # seconds between rows, if the command line knew it

    def __init__(self, members: list[StateSpace], **fields: Any) -> None:
        self._set(members=tuple(members), **fields)

    def simulate(self, u: ArrayLike, *, y_init: ArrayLike) -> Gaussian:
        """The outputs under inputs u, running free once the outputs `y_init` have set the state.

        Returns T beliefs with means of shape (T, outputs), `y_init`'s rows included. The mean is
        the members' median, since single members can stray. The variance adds their scatter to
        the error found in training. It raises if half the members diverge.
        """
        log = self._read(u, "y_init", self._as_first_rows(y_init))
        if not 0 < len(log.y) <= len(log.u):
            raise ValueError(
                f"y_init must have from 1 to {len(log.u)} rows, as u has, got {len(log.y)}"
            )
        if np.isnan(log.y).all():
            checks.warn(
                "no output is known in the first rows, so the simulation starts from the middle "
                "of the training range, and its band is too narrow until that is forgotten"
            )
        return self._combine(log, lambda m, at: (m.simulate(*log, at), self._variance))

    def predict(self, u: ArrayLike, y: ArrayLike, *, steps: int = 1) -> Gaussian:
        """Predict each row's outputs from the outputs up to `steps` rows before it, and from u.

        Returns T beliefs with means of shape (T, outputs). The first `steps` rows have no outputs
        to go by. To look past the last measurement, add rows to u and fill y's with NaN.
        """
        log, steps = self._read(u, "y", y), checks.as_count("steps", steps)
        if len(log.y) != len(log.u) or not len(log.y):
            raise ValueError(
                f"u and y must have the same number of rows, got {len(log.u)} and {len(log.y)}"
            )
        # Starting at rest at y[0] would look ahead.
        return self._combine(log, lambda m, at: m.predict(log, Gaussian(0 * at.mean, 1.0), steps))

    def __repr__(self) -> str:
        sizes = f"inputs={len(self._inputs.mean)}, outputs={len(self._outputs.mean)}"
        return f"Plant({sizes}, order={len(self._at_rest[0])}, members={len(self.members)})"

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_runners"}

    @cached_property
    def _runners(self) -> list[Member]:
        return [Member(model) for model in self.members]

    def _as_first_rows(self, y: Any) -> Any:
        """One row may stand alone."""
        if (frame := labels.as_frame("y_init", y)) is not None:
            return frame
        width, names = len(self._outputs.mean), self._outputs.names
        if labels.as_pairs(y) is not None:
            is_column = (
                labels.is_pandas(y, "Series") and width == 1 and set(names).isdisjoint(y.index)
            )
            return y if is_column else [y]
        rows = checks.as_array("y_init", y, finite=False)
        is_row = rows.ndim == 0 or (rows.ndim == 1 and len(rows) == width > 1)
        if is_row and labels.is_pandas(y, "Series"):
            return y.to_frame().T
        return rows[None] if is_row else y

    def _read(self, u: Any, name: str, y: Any) -> Log:
        inputs, outputs = self._inputs, self._outputs
        return Log(
            as_columns("u", u, inputs.names, len(inputs.mean), gaps=False),
            as_columns(name, y, outputs.names, len(outputs.mean), gaps=True),
        )

    def _combine(
        self, log: Log, run: Callable[[Member, Gaussian], tuple[Array, Array]]
    ) -> Gaussian:
        outputs, runs = self._outputs, []
        allowed = max(self._inputs.excess(log.u), outputs.excess(log.y))
        if (excess := self._inputs.excess(log.u)) > STRAYED:
            checks.warn(
                f"u goes {excess:.3g} times further than in the training records, where the "
                "simulator knows nothing; check its units"
            )
        for member, at_rest in zip(self._runners, self._at_rest, strict=True):
            with suppress(StepError):
                mean, variance = run(member, start(at_rest, outputs, log.y))
                if outputs.excess(mean) < RUNAWAY * allowed:
                    runs.append((mean, variance))
        if 2 * len(runs) <= len(self.members):
            raise ValueError(
                f"no stable simulation: {len(self.members) - len(runs)} of {len(self.members)} "
                "members diverged. The plant may be unstable, or u unlike the training input"
            )
        means, variances = (np.array(part) for part in zip(*runs, strict=True))
        mean = np.median(means, axis=0)
        scatter = (1.4826 * np.median(np.abs(means - mean), axis=0)) ** 2  # a robust variance
        if (excess := outputs.excess(mean)) > STRAYED * allowed:
            checks.warn(
                f"the simulation goes {excess:.1f} times further than the training records did, "
                "though the input does not; it may have diverged"
            )
        variance = scatter + np.median(variances, axis=0)
        return gaussian.assemble(Parts(mean, cov=variance[..., None] * np.eye(mean.shape[1])))
