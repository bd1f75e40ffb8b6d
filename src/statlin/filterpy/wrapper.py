"""One of our filters, with the attributes and methods that filterpy's banks and Saver expect."""

from __future__ import annotations

import copy
import math
import sys
from typing import Self

import numpy as np

from statlin import gaussian
from statlin.estimators.filters.kalman import GaussianFilter
from statlin.estimators.running.innovation import Innovation
from statlin.filterpy.conventions import (
    flat_input,
    flat_outputs,
    flat_state,
    like,
    square,
    step_input,
)
from statlin.gaussian import Gaussian
from statlin.support import checks
from statlin.support.checks import Array
from statlin.support.facade import inside
from statlin.support.hints import CovarianceLike, RowLike

OF_THE_MODEL = ("F", "B", "H", "Q", "R", "alpha")
LARGEST_LOG = math.log(sys.float_info.max)


def wrap(filter: GaussianFilter, *, dt: float | None = None) -> Wrapped:
    """The filter as `IMMEstimator`, `MMAEFilterBank` and `Saver` expect one. The wrapper moves it.

    filter: a `KF`, `EKF`, `UKF` or any other `GaussianFilter`.
    dt: the length of the step that `predict` takes. By default, the filter's own one step.

    >>> from statlin.filterpy import wrap
    >>> model = sl.random_walk("x", Qc=1.0, R=2.0).replace(prior=sl.Gaussian(0.0, 1.0))
    >>> kf = wrap(sl.KF(model, t0=0))
    >>> kf.predict()
    >>> kf.update(3.0)
    >>> kf.x.round(3), kf.P.round(3)
    (array([1.5]), array([[1.]]))
    """
    checks.check_type("filter", filter, GaussianFilter)
    return Wrapped(filter, None if dt is None else checks.as_number("dt", dt, above=0))


class Wrapped:
    """What `wrap` returns.

    `x` and `P` are plain arrays, to assign or to edit in place, and the next step starts from
    them. A step replaces every array and writes to none. An x that was assigned as a column stays
    one. `z`, `y` and `S` are NaN, and `likelihood` is 1, when there was no measurement.
    """

    # Saver copies `__dict__` at every step, so the filter is kept out of it.
    __slots__ = ("__dict__", "_shown", "filter")
    filter: GaussianFilter
    _shown: Gaussian  # the belief that x and P were copied from
    x: Array
    P: Array

    def __init__(self, filter: GaussianFilter, dt: float | None) -> None:
        self.filter = filter
        self.dt = dt
        self.x = filter.state.mean
        self.dim_x = len(self.x)
        self.dim_z = len(filter.model.outputs)
        self.x_prior, self.P_prior = self._show()
        self.x_post, self.P_post = self._show()
        self._report(None, None)

    def predict(self, u: RowLike | None = None, *, dt: float | None = None) -> None:
        """Take one step.

        u: the input. As in filterpy, None or 0 is no input.
        dt: the length of this step, in place of the wrapper's.
        """
        self._take_edits()
        self.filter.predict(dt=self.dt if dt is None else dt, u=step_input(self.filter.model, u))
        self.x_prior, self.P_prior = self._show()

    def update(
        self,
        z: RowLike | None,
        R: CovarianceLike | None = None,
        H: None = None,
        *,
        sensor: str | None = None,
        u: RowLike | None = None,
    ) -> None:
        """Fuse a measurement.

        z: its outputs. None is no measurement, and NaN a missing component.
        R: its noise, in place of the sensor's.
        H: must be None. It keeps the place that it has in filterpy.
        sensor: the name of the one sensor that it comes from.
        u: the input, if the sensor depends on it.
        """
        if H is not None:
            raise ValueError("H must be None: a wrapped filter measures through its model's sensor")
        self._take_edits()
        model = self.filter.model
        z = flat_outputs(model, z, sensor)
        innovation = self.filter.update(z, R=R, sensor=sensor, u=flat_input(model.inputs, u))
        self.x_post, self.P_post = self._show()
        self._report(z, None if z is None else innovation)

    def _show(self) -> tuple[Array, Array]:
        """Set x and P from the filter, and return another copy of each."""
        belief = self.filter.state
        self._shown = belief
        self.x = like(self.x, belief.mean)
        self.P = np.array(belief.cov)
        return self.x.copy(), self.P.copy()

    def _report(self, z: RowLike | None, innovation: Innovation | None) -> None:
        if innovation is None:
            z = y = np.full(self.dim_z, np.nan)
            self.S = np.outer(y, y)
            self.K = np.zeros((self.dim_x, self.dim_z))
            self.log_likelihood = 0.0
            self.mahalanobis = math.nan
        else:
            z = checks.as_vector("z", z, finite=False)
            y = innovation.residual
            self.S = np.array(innovation.cov)
            self.K = np.array(innovation.gain)
            self.log_likelihood = innovation.loglik
            self.mahalanobis = math.sqrt(innovation.nis)
        self.z = like(self.x, z)
        self.y = like(self.x, y)
        # A bank divides by the sum of these, so none may round to zero.
        self.likelihood = max(math.exp(min(self.log_likelihood, LARGEST_LOG)), sys.float_info.min)

    def _take_edits(self) -> None:
        """What was not edited stays as the filter holds it, so a factor keeps its precision."""
        x = checks.as_vector("x", flat_state(self.filter.model, "x", self.x), self.dim_x)
        now = self.filter.state
        self.P = square(self.filter.model, "P", self.P)
        is_moved = not np.array_equal(x, self._shown.mean)
        mean = x if is_moved else now.mean
        if not np.array_equal(self.P, self._shown.cov):
            self.filter.state = self._edited(mean, now)
        elif is_moved:
            self.filter.state = gaussian.assemble(inside(now)._replace(mean=mean))
        else:
            return
        self._show()

    def _edited(self, mean: Array, now: Gaussian) -> Gaussian:
        advice = "assign a finite P, or give the model a finite prior"
        try:
            belief = Gaussian(mean, self.P)
        except ValueError as error:
            is_diffuse = not np.isfinite(now.std).all()
            why = f"; the filter is still diffuse, so {advice}" if is_diffuse else ""
            raise ValueError(f"P is not a covariance: {error}{why}") from None
        unknown = gaussian.flat_rows(now)
        is_oblique = len(unknown) < np.count_nonzero(unknown.any(axis=0))
        if is_oblique and not np.isfinite(belief.std).all():
            raise ValueError(f"an infinite P cannot show what this diffuse filter knows; {advice}")
        return belief

    def __setattr__(self, name: str, value: object) -> None:
        if name in OF_THE_MODEL:
            raise AttributeError(
                f"setting {name} would have no effect, since a wrapped filter follows its model; "
                "change the model, or pass R to update"
            )
        super().__setattr__(name, value)

    def __deepcopy__(self, memo: dict[int, object]) -> Self:
        other = object.__new__(type(self))
        other.filter = self.filter.copy()
        other._shown = self._shown
        vars(other).update(copy.deepcopy(vars(self), memo))
        return other

    def __copy__(self) -> Self:
        return copy.deepcopy(self)

    def __repr__(self) -> str:
        return f"wrap({self.filter!r})"
