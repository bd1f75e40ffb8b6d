"""What `identify` returns."""

from __future__ import annotations

from statlin.estimators.identification.simulator import Simulator
from statlin.gaussian import Gaussian
from statlin.models.state_space import StateSpace
from statlin.support.checks import Array, Immutable, read_only
from statlin.support.facade import Facade
from statlin.support.hints import RowLike, TableLike
from statlin.support.printable import Printable


class Plant(Facade[Simulator], Immutable, Printable):
    """A simulator from `identify`.

    >>> u = np.random.default_rng(0).normal(size=40)
    >>> plant = sl.identify(u, np.roll(u, 1), order=1, members=1, n_jobs=1)
    >>> plant
    Plant(inputs=1, outputs=1, order=1, members=1)
    """

    @property
    def members(self) -> tuple[StateSpace, ...]:
        """The fitted models, in the data's own units. The first is of the best design.

        They take u as it was recorded. With a dead time, each has a further state for every row of
        it, which carries the inputs that are under way.
        """
        return self._inner.whole_members

    @property
    def delay(self) -> tuple[int, ...]:
        """Each input's dead time in rows, as it was given or found."""
        return self._inner.delay or (0,) * len(self._inner.inputs.mean)

    @property
    def held_out(self) -> Array:
        """Each output's free-run RMSE on training rows that single models had not seen.

        It is NaN if the records were too short to spare any. With no input, it is the RMSE of
        predictions one row ahead.
        """
        return read_only(self._inner.held_out)

    @property
    def linear(self) -> Plant | None:
        """The best linear model that was found, as a plant of one member, for comparison."""
        return self._inner.linear

    def simulate(
        self, u: TableLike | None, *, y_init: TableLike | RowLike, steps: int | None = None
    ) -> Gaussian:
        """The outputs under given inputs, running free once the first outputs have set the state.

        u: shape (T,) or (T, inputs), or None if the plant has no input. Before the first row it is
            taken to have stood at u[0], and the band allows for that guess.
        y_init: the outputs of the first row, or of the first several. NaN is missing.
        steps: with no input, how many rows to forecast beyond `y_init`.

        Returns T beliefs with means of shape (T, outputs), `y_init`'s rows included. The mean is
        the members' median, since single members can stray. The variance adds their scatter to
        the error found in training, or with no input to what the noise builds up. It raises if
        half the members diverge.

        >>> u = np.random.default_rng(0).normal(size=40)
        >>> delay = sl.identify(u, np.roll(u, 1), order=1, members=1, n_jobs=1)
        >>> print(delay.simulate([0.5, 1.0, 0.0], y_init=[0.0]).mean[1:, 0].round(1))
        [0.5 1. ]
        """
        return self._inner.simulate(u, y_init, steps)

    def predict(self, u: TableLike | None, y: TableLike, *, steps: int = 1) -> Gaussian:
        """Predict each row's outputs from earlier outputs, and from the inputs.

        u: shape (T,) or (T, inputs), or None if the plant has no input.
        y: shape (T,) or (T, outputs). NaN is missing.
        steps: a row is predicted from the outputs up to this many rows before it.

        Returns T beliefs with means of shape (T, outputs). The first `steps` rows have no outputs
        to go by. To look past the last measurement, add rows to u and fill y's with NaN.

        >>> u = np.random.default_rng(0).normal(size=40)
        >>> delay = sl.identify(u, np.roll(u, 1), order=1, members=1, n_jobs=1)
        >>> print(delay.predict([1.0, 0.5, 0.0], [0.0, 1.0, np.nan]).mean[-1].round(1))
        [0.5]
        """
        return self._inner.predict(u, y, steps)

    def __repr__(self) -> str:
        inner = self._inner
        sizes = f"inputs={len(inner.inputs.mean)}, outputs={len(inner.outputs.mean)}"
        sizes += f", order={len(inner.at_rest[0])}"
        if inner.delay:
            sizes += f", delay={inner.delay}"
        return f"Plant({sizes}, members={len(inner.members)})"
