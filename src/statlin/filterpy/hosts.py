"""filterpy's own three filters, fed by an adapter. All the Kalman algebra here is filterpy's."""

from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np
from scipy.linalg import block_diag

try:
    from filterpy import kalman
except ImportError as error:
    raise ImportError('these filters need filterpy: pip install ".[filterpy]"') from error

from statlin import gaussian
from statlin.estimators.running import data as reading
from statlin.filterpy.conventions import flat_outputs, like, square, step_input
from statlin.filterpy.maps import PartMap
from statlin.gaussian import Gaussian
from statlin.models.noise import as_matrix
from statlin.rules import Rule, Taylor
from statlin.support import checks, labels
from statlin.support.checks import Array

if TYPE_CHECKING:
    from statlin.filterpy.adapter import Adapter


class Host:
    """What the three share: the clock, the input, and matrices that follow the model.

    Q and R follow it until the user changes them, and are the user's from then on.
    """

    x: Any
    P: Any
    Q: Any
    R: Any
    _u: Array | None  # of the last step, which the sensors see too

    def _start(self, adapter: "Adapter", rule: Rule, *matrices: str) -> None:
        prior = adapter.model.prior
        self._adapter = adapter
        self._rule = rule
        self._u = None
        self._row = 0
        self.t = 0.0
        self.x = np.array(prior.mean)
        self.P = np.array(prior.cov)
        self.x_prior, self.x_post, self.P_prior, self.P_post = (
            part.copy() for part in (self.x, self.x, self.P, self.P)
        )
        outputs = len(adapter.model.outputs)
        self.z, self.y = np.zeros((2, outputs))
        self.S, self.SI = np.stack([np.eye(outputs)] * 2)
        self.K = np.zeros((len(self.x), outputs))
        self._ours = {name: getattr(self, name).copy() for name in matrices}
        # So that `kf.R *= 2` starts from the model's. A noise that varies may not exist yet.
        u = np.zeros(len(adapter.model.inputs)) if adapter.model.inputs else None
        with suppress(ValueError, ArithmeticError):
            self._process_noise(None, adapter._dynamics(rule, u, 0.0, None, 0))
        with suppress(ValueError, ArithmeticError):
            self._sensor_noise(None, adapter._sensors(rule, u, 0.0, 0))

    def _follow(self, name: str, value: Array) -> Array:
        """A matrix that changes is replaced, never written, since the user may have kept it."""
        held = getattr(self, name)
        if name in ("Q", "R"):
            held = square(self._adapter.model, name, held)
        if name in self._ours and np.array_equal(held, self._ours[name]):
            if not np.array_equal(held, value):
                self._ours[name] = value.copy()
                setattr(self, name, value.copy())
            return value
        if name in ("F", "H"):
            self._refuse(name)
        self._ours.pop(name, None)
        return as_matrix(name, held, len(value))

    def _refuse(self, name: str) -> NoReturn:
        raise ValueError(f"{name} comes from the model, so it cannot be set or passed here")

    def _check_own(self, **passed: Any) -> None:
        for name, value in passed.items():
            if value is not None and value is not getattr(self, name, None):
                self._refuse(name)

    def _mean(self) -> Array:
        """Every step starts here, so filterpy never sees an x or P that was assigned with names."""
        self.P = square(self._adapter.model, "P", self.P)
        if not labels.is_plain(self.x):
            self.x = like(self.x, self._adapter._state(self.x))
        if not np.isfinite(self.P).all():
            raise ValueError(
                "filterpy needs a finite P; assign one, or give the model such a prior"
            )
        return self._adapter._state(self.x)

    def _belief(self) -> Gaussian:
        x = self._mean()
        P = as_matrix("P", self.P, len(x))
        return gaussian.assemble(gaussian.Parts(x, cov=(P + P.T) / 2))

    def _dynamics(self, u: Any, dt: Any) -> tuple[PartMap, Any]:
        held = step_input(self._adapter.model, u)
        return self._adapter._dynamics(self._rule, held, self.t, dt, self._row), held

    def _process_noise(self, Q: Any, dynamics: PartMap) -> Array:
        if Q is not None and Q is not self.Q:
            return as_matrix("Q", square(self._adapter.model, "Q", Q), len(self.x))
        return self._follow("Q", self._adapter._step_noise(self._adapter._state(self.x), dynamics))

    def _sensor_noise(self, R: Any, sensors: list[PartMap]) -> Array:
        if R is not None and R is not self.R:
            model = self._adapter.model
            return as_matrix("R", square(model, "R", R), len(model.outputs))
        x = self._adapter._state(self.x)
        return self._follow("R", block_diag(*(sensor.noise(x) for sensor in sensors)))

    def _moved(self, dynamics: PartMap, u: Any) -> None:
        self.t = self.t + dynamics.given.dt
        self._row = self._row + 1
        self._u = None if u is None else np.array(u)
        self.x = self._wrapped(self.x)
        self.x_prior = self.x.copy()
        self.P_prior = self.P.copy()

    def _measured(self, z: Array) -> None:
        self.x = self._wrapped(self.x)
        self.z = z
        self.x_post = self.x.copy()

    def _wrapped(self, x: Any) -> Array:
        return self._adapter.residual_x(x, np.zeros_like(x))

    def _reading(self, z: Any, u: Any) -> tuple[Array, tuple[Any, float, int]]:
        """z in the shape of x, and the input, time and row at which the sensors are read."""
        model = self._adapter.model
        z = checks.as_vector("z", flat_outputs(model, z), len(model.outputs), finite=False)
        checks.refuse_where("z", ~np.isfinite(z), z, "must be finite, or None as a whole")
        return like(self.x, z), (self._u if u is None else u, self.t, self._row)

    def _measurements(self, zs: Any) -> Any:
        """For `batch_filter`, which would walk along a table's columns."""
        if type(zs) in (list, tuple) or labels.as_frame("zs", zs) is None:
            return zs
        ordered = reading.in_order(self._adapter.model, zs, None, is_row=False)
        return checks.as_array("zs", ordered, finite=False)


def _or_own(matrices: Any, count: int) -> Any:
    """`batch_filter` would repeat the first step's matrices, whereas None follows the model."""
    return [None] * count if matrices is None else matrices


def _unsupported(name: str) -> Any:
    def refuse(*_: Any, **__: Any) -> NoReturn:
        raise TypeError(
            f"filterpy's {name} would leave out the model's inputs, offsets or varying noise; "
            "use predict and update, or one of statlin's own filters"
        )

    return refuse


class Linearized(Host, kalman.KalmanFilter):  # type: ignore[misc]
    def __init__(self, adapter: "Adapter", rule: Rule) -> None:
        super().__init__(adapter._size, len(adapter.model.outputs))
        self._start(adapter, rule, "F", "H", "Q", "R")

    def predict(
        self, u: Any = None, B: Any = None, F: Any = None, Q: Any = None, *, dt: Any = None
    ) -> None:
        self._check_own(F=F)
        if B is not None or self.B is not None:
            self._refuse("B")
        at = self._belief()
        (dynamics, u) = self._dynamics(u, dt)
        F, b, Omega = self._adapter._transition(at, dynamics)
        super().predict(F=self._follow("F", F), Q=self._process_noise(Q, dynamics) + Omega)
        self.x = self.x + like(self.x, b)
        self._moved(dynamics, u)

    def update(self, z: Any, R: Any = None, H: Any = None, *, u: Any = None) -> None:
        self._check_own(H=H)
        if z is None:
            super().update(None)
            return
        adapter = self._adapter
        at = self._belief()
        (z, when) = self._reading(z, u)
        H, b, Omega = adapter._measurement(at, self._rule, *when)
        R = self._sensor_noise(R, adapter._sensors(self._rule, *when)) + Omega
        linear = self._follow("H", H) @ at.mean
        super().update(like(self.x, linear + adapter.residual_z(z, linear + b)), R)
        self._measured(z)

    def batch_filter(
        self,
        zs: Any,
        Fs: Any = None,
        Qs: Any = None,
        Hs: Any = None,
        Rs: Any = None,
        Bs: Any = None,
        us: Any = None,
        update_first: bool = False,
        saver: Any = None,
    ) -> Any:
        zs = self._measurements(zs)
        if type(us) not in (list, tuple) and labels.as_frame("us", us) is not None:
            us = checks.as_array("us", labels.inputs_in_order(us, self._adapter.model.inputs))
        matrices = (_or_own(each, len(zs)) for each in (Fs, Qs, Hs, Rs))
        return super().batch_filter(zs, *matrices, Bs, us, update_first, saver)


# These read F and H as if they were the whole model.
for _name in (
    *("rts_smoother", "get_prediction", "get_update", "predict_steadystate", "update_steadystate"),
    *("update_correlated", "update_sequential", "residual_of", "measurement_of_state"),
    "log_likelihood_of",
):
    setattr(Linearized, _name, _unsupported(_name))


class Extended(Host, kalman.ExtendedKalmanFilter):  # type: ignore[misc]
    def __init__(self, adapter: "Adapter") -> None:
        super().__init__(adapter._size, len(adapter.model.outputs))
        self._start(adapter, Taylor(), "F", "Q", "R")
        self._dt = adapter.dt

    def predict_x(self, u: Any = 0) -> None:
        """filterpy's `predict` calls this, and then moves P by F and Q."""
        held = step_input(self._adapter.model, u)
        self.x = self._adapter.fx(self.x, self._dt, held, self.t, self._row)

    def predict(self, u: Any = 0, *, dt: Any = None) -> None:
        if np.any(self.B):
            self._refuse("B")
        at = self._belief()
        (dynamics, u) = self._dynamics(u, dt)
        F, _, Omega = self._adapter._transition(at, dynamics)
        self._follow("F", F)
        Q = self._process_noise(None, dynamics) + Omega
        kept = self.Q
        try:
            self.Q = Q
            self._dt = dynamics.given.dt
            super().predict(u)
        finally:
            self.Q = kept
        self._moved(dynamics, u)

    def update(self, z: Any, *, R: Any = None, u: Any = None) -> None:
        adapter = self._adapter
        if z is None:
            super().update(None, adapter.HJacobian, adapter.hx)
            return
        x = self._mean()
        (z, when) = self._reading(z, u)
        sensors = adapter._sensors(self._rule, *when)
        R = self._sensor_noise(R, sensors) + block_diag(*(sensor.omega(x) for sensor in sensors))
        super().update(z, adapter.HJacobian, adapter.hx, R, when, when, adapter.residual_z)
        self._measured(z)

    def predict_update(self, z: Any, *, u: Any = 0) -> None:
        self.predict(u)
        self.update(z)


class Unscented(Host, kalman.UnscentedKalmanFilter):  # type: ignore[misc]
    def __init__(self, adapter: "Adapter", points: Any) -> None:
        size = adapter._size
        super().__init__(
            size,
            len(adapter.model.outputs),
            adapter.dt,
            hx=adapter.hx,
            fx=adapter.fx,
            points=kalman.MerweScaledSigmaPoints(size, 1, 2, 0) if points is None else points,
            x_mean_fn=partial(_average, adapter.residual_x),
            z_mean_fn=partial(_average, adapter.residual_z),
            residual_x=adapter.residual_x,
            residual_z=adapter.residual_z,
        )
        self._start(adapter, Taylor(), "Q", "R")

    def predict(self, dt: Any = None, UT: Any = None, *, u: Any = None) -> None:
        x = self._mean()
        (dynamics, u) = self._dynamics(u, dt)
        Omega = np.pad(omega := dynamics.omega(x), (0, len(x) - len(omega)))
        Q = self._process_noise(None, dynamics) + Omega
        kept = self.Q
        try:
            self.x = x
            self.Q = Q
            super().predict(dynamics.given.dt, UT, u=u, t=self.t, row=self._row)
        finally:
            self.Q = kept
        self._moved(dynamics, u)

    def update(self, z: Any, R: Any = None, UT: Any = None, *, u: Any = None) -> None:
        if z is None:
            super().update(None)
            return
        self.x = x = self._mean()
        z, (u, t, row) = self._reading(z, u)
        sensors = self._adapter._sensors(self._rule, u, t, row)
        R = self._sensor_noise(R, sensors) + block_diag(*(sensor.omega(x) for sensor in sensors))
        # filterpy would use the last prediction's points: stale after an update, and in 1.4.5
        # drawn before Q was added.
        self.sigmas_f = self.points_fn.sigma_points(x, self.P)
        super().update(z, R, UT, u=u, t=t, row=row)
        self._measured(z)

    def batch_filter(
        self, zs: Any, Rs: Any = None, dts: Any = None, UT: Any = None, saver: Any = None
    ) -> Any:
        zs = self._measurements(zs)
        return super().batch_filter(zs, _or_own(Rs, len(zs)), dts, UT, saver)

    rts_smoother = _unsupported("rts_smoother")


def _average(residual: Any, points: Array, weights: Array) -> Array:
    """About the first point, so that angles on both sides of ±π average to one near it."""
    return np.asarray(points[0] + weights @ [residual(point, points[0]) for point in points])
