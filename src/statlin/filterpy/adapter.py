"""A model as filterpy's filters call it."""

from __future__ import annotations

from typing import TYPE_CHECKING, Self

import numpy as np

from statlin import rules
from statlin.engine.linearizer import step_length
from statlin.filterpy.conventions import flat_outputs, flat_state, like
from statlin.filterpy.model_maps import ModelMaps, Moment
from statlin.gaussian import Gaussian
from statlin.kernels.basics.geometry import Space
from statlin.models.networks.bnn import BNN
from statlin.models.state_space import StateSpace
from statlin.rules import Rule
from statlin.support import checks
from statlin.support.checks import Array
from statlin.support.facade import Facade, inside
from statlin.support.hints import CovarianceLike, RowLike

if TYPE_CHECKING:
    from statlin.filterpy.hosts import ExtendedHost, LinearizedHost, SigmaPoints, UnscentedHost


class Adapter(Facade[ModelMaps]):
    """A model inside filterpy's own filters. `kf`, `ekf` and `ukf` make one that is ready to run.

    model: any `StateSpace`; or a `BNN`, whose weights become the state, and its input `u`.
    dt: the length of a step. By default the model's own, or else 1.
    R, drift: for a BNN, as in `BNN.as_state_space`.

    `fx`, `hx`, `HJacobian` and the residuals also serve a filter that you set up yourself. They
    take x flat or as a column, and answer in kind. An adapter belongs to one thread.

    >>> from statlin.filterpy import Adapter
    >>> adapter = Adapter(sl.constant_velocity("x", Qc=0.1, R=1.0), dt=0.5)
    >>> adapter.fx([1.0, 4.0])
    array([3., 4.])
    >>> adapter.HJacobian([1.0, 4.0])
    array([[1., 0.]])
    """

    def __init__(
        self,
        model: StateSpace | BNN,
        *,
        dt: float | None = None,
        R: CovarianceLike | None = None,
        drift: float = 0,
    ) -> None:
        checks.check_type("model", model, StateSpace, BNN)
        if isinstance(model, BNN):
            if R is None:
                raise TypeError("R must be given with a BNN: the variance of its targets' noise")
            model = model.as_state_space(R=R, drift=drift)
        elif R is not None or drift:
            raise TypeError("R and drift go with a BNN; a StateSpace has its own noise")
        spec = inside(model)
        if spec.names.rotations or any(spec.measured_rotations):
            raise TypeError(
                "filterpy's own filters add states entry by entry, so they cannot take a model "
                "with a Rotation; use wrap, which puts their interface on a statlin filter"
            )
        self.model = model
        self._inner = ModelMaps(model)
        self.dt = step_length(self._inner.period, dt)

    def kf(self, *, rule: Rule | None = None) -> LinearizedHost:
        """A `KalmanFilter` whose F and H are made anew from the model at each step.

        rule: how they are made. By default, `Taylor`.

        >>> from statlin.filterpy import Adapter
        >>> model = sl.random_walk("x", Qc=1.0, R=2.0).replace(prior=sl.Gaussian(0.0, 1.0))
        >>> kf = Adapter(model).kf()
        >>> kf.predict()
        >>> kf.update(3.0)
        >>> kf.x.round(3), kf.P.round(3)
        (array([1.5]), array([[1.]]))
        """
        from statlin.filterpy.hosts import LinearizedHost

        return LinearizedHost(self, rules.Taylor() if rule is None else rules.as_rule(rule))

    def ekf(self) -> ExtendedHost:
        """An `ExtendedKalmanFilter`, whose `update` needs only z."""
        from statlin.filterpy.hosts import ExtendedHost

        return ExtendedHost(self)

    def ukf(self, *, points: SigmaPoints | None = None) -> UnscentedHost:
        """An `UnscentedKalmanFilter`.

        points: one of filterpy's sets of sigma points. By default, those of our `UKF`.
        """
        from statlin.filterpy.hosts import UnscentedHost

        return UnscentedHost(self, points)

    def fx(
        self,
        x: RowLike,
        dt: float | None = None,
        u: RowLike | None = None,
        t: float = 0,
        row: int = 0,
    ) -> Array:
        """The state one step later, with any network at its mean weights.

        x: the state.
        dt: the length of the step. By default, the adapter's.
        u: the input that is held during the step.
        t: the time at which the step starts.
        row: which of the matrices to use, if they vary by row.
        """
        state = self._inner.as_state(x)
        moment = Moment(u, t, self.dt if dt is None else dt, row)
        moved = self._inner.dynamics(rules.Taylor(), moment).value(state)
        return like(x, np.concatenate([moved, state[len(moved) :]]))

    def hx(self, x: RowLike, u: RowLike | None = None, t: float = 0, row: int = 0) -> Array:
        """All sensors' outputs, side by side.

        x, u, t: the state, the input and the time.
        row: which of the matrices to use, if they vary by row.
        """
        state = self._inner.as_state(x)
        sensors = self._inner.sensors(rules.Taylor(), Moment(u, t, self.dt, row))
        return like(x, np.concatenate([sensor.value(state) for sensor in sensors]))

    def HJacobian(self, x: RowLike, u: RowLike | None = None, t: float = 0, row: int = 0) -> Array:
        """The slope of `hx`, of shape (outputs, states).

        x, u, t, row: as for `hx`.
        """
        point = Gaussian(self._inner.as_state(x), 0.0)
        sensors = self._inner.sensors(rules.Taylor(), Moment(u, t, self.dt, row))
        return self._inner.measurement(point, sensors).H

    def residual_x(self, a: RowLike, b: RowLike) -> Array:
        """a − b, with angles wrapped.

        a, b: two states.
        """
        pair = flat_state(self.model, "a", a), flat_state(self.model, "b", b)
        return like(b, _difference(*pair, self._inner.size, self._inner.state_space))

    def residual_z(self, a: RowLike, b: RowLike) -> Array:
        """a − b, with angles wrapped.

        a, b: two measurements of all sensors' outputs.
        """
        pair = flat_outputs(self.model, a), flat_outputs(self.model, b)
        return like(b, _difference(*pair, len(self.model.outputs), self._inner.output_space))

    def __repr__(self) -> str:
        return f"Adapter({self.model!r}, dt={self.dt:g})"

    def __deepcopy__(self, memo: dict[int, object]) -> Self:
        return self  # it remembers nothing between calls, and Saver copies it at every step


def _difference(a: RowLike, b: RowLike, size: int, space: Space) -> Array:
    return space.minus(checks.as_vector("a", a, size), checks.as_vector("b", b, size))
