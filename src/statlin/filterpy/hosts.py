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

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import TypeAlias

from statlin import gaussian
from statlin.filterpy.conventions import flat_outputs, like, outputs_in_order, square, step_input
from statlin.filterpy.model_maps import ModelMaps, Moment, PartMap
from statlin.gaussian import Gaussian
from statlin.models.noise import as_matrix
from statlin.rules import Rule, Taylor
from statlin.support import checks, labels
from statlin.support.checks import Array
from statlin.support.facade import inside
from statlin.support.hints import CovarianceLike, RowLike, TableLike

if TYPE_CHECKING:
    from statlin.filterpy.adapter import Adapter

SigmaPoints: TypeAlias = (
    "kalman.MerweScaledSigmaPoints | kalman.JulierSigmaPoints | kalman.SimplexSigmaPoints"
)
Noise: TypeAlias = CovarianceLike | None  # None is the filter's own


class Host:
    """What the three share: the clock, the input, and matrices that follow the model.

    Q and R follow it until the user changes them, and are the user's from then on.
    """

    # Users may assign numbers, lists or labelled arrays to these.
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
        self.x_prior = self.x.copy()
        self.x_post = self.x.copy()
        self.P_prior = self.P.copy()
        self.P_post = self.P.copy()
        outputs = len(adapter.model.outputs)
        self.z = np.zeros(outputs)
        self.y = np.zeros(outputs)
        self.S = np.eye(outputs)
        self.SI = np.eye(outputs)
        self.K = np.zeros((len(self.x), outputs))
        self._ours = {name: getattr(self, name).copy() for name in matrices}
        # So that `kf.R *= 2` starts from the model's. A noise that varies may not exist yet.
        u = np.zeros(len(adapter.model.inputs)) if adapter.model.inputs else None
        with suppress(ValueError, ArithmeticError):
            self._process_noise(None, self._maps().dynamics(rule, self._now(u)))
        with suppress(ValueError, ArithmeticError):
            self._sensor_noise(None, self._sensors(u))

    def _maps(self) -> ModelMaps:
        return inside(self._adapter)

    def _now(self, u: RowLike | None, dt: float | None = None) -> Moment:
        return Moment(u, self.t, self._adapter.dt if dt is None else dt, self._row)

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

    def _check_own(self, **passed: object) -> None:
        for name, value in passed.items():
            if value is not None and value is not getattr(self, name, None):
                self._refuse(name)

    def _mean(self) -> Array:
        """Every step starts here, so filterpy never sees an x or P that was assigned with names."""
        self.P = square(self._adapter.model, "P", self.P)
        if not labels.is_plain(self.x):
            self.x = like(self.x, self._maps().as_state(self.x))
        if not np.isfinite(self.P).all():
            raise ValueError(
                "filterpy needs a finite P; assign one, or give the model such a prior"
            )
        return self._maps().as_state(self.x)

    def _belief(self) -> Gaussian:
        x = self._mean()
        P = as_matrix("P", self.P, len(x))
        return gaussian.assemble(gaussian.Contents(x, cov=(P + P.T) / 2))

    def _dynamics(self, u: RowLike | None, dt: float | None) -> tuple[PartMap, Array | None]:
        """The dynamics of the next step, and the input that it holds."""
        held = step_input(self._adapter.model, u)
        return self._maps().dynamics(self._rule, self._now(held, dt)), held

    def _sensors(self, u: RowLike | None) -> list[PartMap]:
        return self._maps().sensors(self._rule, self._now(u))

    def _process_noise(self, Q: Noise, dynamics: PartMap) -> Array:
        if Q is not None and Q is not self.Q:
            return as_matrix("Q", square(self._adapter.model, "Q", Q), len(self.x))
        return self._follow("Q", self._maps().step_noise(self._maps().as_state(self.x), dynamics))

    def _sensor_noise(self, R: Noise, sensors: list[PartMap]) -> Array:
        if R is not None and R is not self.R:
            model = self._adapter.model
            return as_matrix("R", square(model, "R", R), len(model.outputs))
        x = self._maps().as_state(self.x)
        return self._follow("R", block_diag(*(sensor.noise(x) for sensor in sensors)))

    def _noise_about(self, x: Array, R: Noise, u: RowLike | None) -> Array:
        """R, with what frozen unknowns add to the sensors at x."""
        sensors = self._sensors(u)
        noise = self._sensor_noise(R, sensors)
        return np.asarray(noise + block_diag(*(sensor.omega(x) for sensor in sensors)))

    @contextmanager
    def _with_Q(self, Q: Array) -> Iterator[None]:
        """For a `predict` that reads Q from the filter and cannot be passed one."""
        kept = self.Q
        try:
            self.Q = Q
            yield
        finally:
            self.Q = kept

    def _moved(self, dynamics: PartMap, u: Array | None) -> None:
        self.t += dynamics.given.dt
        self._row += 1
        self._u = None if u is None else np.array(u)
        self.x = self._wrapped(self._clipped(self.x))
        self.x_prior = self.x.copy()
        self.P_prior = self.P.copy()

    def _measured(self, z: Array) -> None:
        self.x = self._wrapped(self._projected(self.x))
        self.z = z
        self.x_post = self.x.copy()

    def _clipped(self, x: Array) -> Array:
        bounds = inside(self._adapter.model).system.bounds
        return like(x, bounds.clipped(np.ravel(x))) if bounds else x

    def _projected(self, x: Array) -> Array:
        system = inside(self._adapter.model).system
        if not system.bounds:
            return x
        means = np.array(x, dtype=np.float64).reshape(1, -1)
        system.bounds.project(means, as_matrix("P", self.P, len(x))[None], system.space)
        return like(x, means[0])

    def _wrapped(self, x: Array) -> Array:
        return self._adapter.residual_x(x, np.zeros_like(x))

    def _reading(self, z: RowLike, u: RowLike | None) -> tuple[Array, RowLike | None]:
        """z in the shape of x, and the input at which the sensors are read."""
        model = self._adapter.model
        z = checks.as_vector("z", flat_outputs(model, z), len(model.outputs), finite=False)
        checks.refuse_where("z", ~np.isfinite(z), z, "must be finite, or None as a whole")
        return like(self.x, z), self._u if u is None else u

    def _measurements(self, zs: TableLike) -> Any:
        """For `batch_filter`, which would walk along a table's columns."""
        if type(zs) in (list, tuple) or labels.as_frame("zs", zs) is None:
            return zs
        ordered = outputs_in_order(self._adapter.model, zs, is_row=False)
        return checks.as_array("zs", ordered, finite=False)


def _or_own(matrices: Iterable[object] | None, count: int) -> Iterable[object]:
    """`batch_filter` would repeat the first step's matrices, whereas None follows the model."""
    return [None] * count if matrices is None else matrices


def _unsupported(name: str) -> Callable[..., NoReturn]:
    def refuse(*_: object, **__: object) -> NoReturn:
        raise TypeError(
            f"filterpy's {name} would leave out the model's inputs, offsets or varying noise; "
            "use predict and update, or one of statlin's own filters"
        )

    return refuse


class LinearizedHost(Host, kalman.KalmanFilter):  # type: ignore[misc]
    def __init__(self, adapter: "Adapter", rule: Rule) -> None:
        super().__init__(inside(adapter).size, len(adapter.model.outputs))
        self._start(adapter, rule, "F", "H", "Q", "R")

    def predict(
        self,
        u: RowLike | None = None,
        B: Array | None = None,
        F: Array | None = None,
        Q: Noise = None,
        *,
        dt: float | None = None,
    ) -> None:
        self._check_own(F=F)
        if B is not None or self.B is not None:
            self._refuse("B")
        at = self._belief()
        dynamics, u = self._dynamics(u, dt)
        F, b, Omega = self._maps().transition(at, dynamics)
        super().predict(F=self._follow("F", F), Q=self._process_noise(Q, dynamics) + Omega)
        self.x = self.x + like(self.x, b)
        self._moved(dynamics, u)

    def update(
        self,
        z: RowLike | None,
        R: Noise = None,
        H: Array | None = None,
        *,
        u: RowLike | None = None,
    ) -> None:
        self._check_own(H=H)
        if z is None:
            super().update(None)
            return
        at = self._belief()
        z, u = self._reading(z, u)
        sensors = self._sensors(u)
        H, b, Omega = self._maps().measurement(at, sensors)
        R = self._sensor_noise(R, sensors) + Omega
        linear = self._follow("H", H) @ at.mean
        super().update(like(self.x, linear + self._adapter.residual_z(z, linear + b)), R)
        self._measured(z)

    def batch_filter(
        self,
        zs: TableLike,
        Fs: Iterable[object] | None = None,
        Qs: Iterable[object] | None = None,
        Hs: Iterable[object] | None = None,
        Rs: Iterable[object] | None = None,
        Bs: Iterable[object] | None = None,
        us: TableLike | None = None,
        update_first: bool = False,
        saver: object = None,
    ) -> Any:
        zs = self._measurements(zs)
        if type(us) not in (list, tuple) and labels.as_frame("us", us) is not None:
            us = checks.as_array("us", labels.inputs_in_order(us, self._adapter.model.inputs))
        matrices = (_or_own(each, len(zs)) for each in (Fs, Qs, Hs, Rs))
        return super().batch_filter(zs, *matrices, Bs, us, update_first, saver)


# These read F and H as if they were the whole model.
for _name in (
    "rts_smoother",
    "get_prediction",
    "get_update",
    "predict_steadystate",
    "update_steadystate",
    "update_correlated",
    "update_sequential",
    "residual_of",
    "measurement_of_state",
    "log_likelihood_of",
):
    setattr(LinearizedHost, _name, _unsupported(_name))


class ExtendedHost(Host, kalman.ExtendedKalmanFilter):  # type: ignore[misc]
    def __init__(self, adapter: "Adapter") -> None:
        super().__init__(inside(adapter).size, len(adapter.model.outputs))
        self._start(adapter, Taylor(), "F", "Q", "R")
        self._dt = adapter.dt

    def predict_x(self, u: RowLike | None = 0) -> None:
        """filterpy's `predict` calls this, and then moves P by F and Q."""
        held = step_input(self._adapter.model, u)
        self.x = self._adapter.fx(self.x, self._dt, held, self.t, self._row)

    def predict(self, u: RowLike | None = 0, *, dt: float | None = None) -> None:
        if np.any(self.B):
            self._refuse("B")
        at = self._belief()
        dynamics, u = self._dynamics(u, dt)
        F, _, Omega = self._maps().transition(at, dynamics)
        self._follow("F", F)
        Q = self._process_noise(None, dynamics) + Omega
        self._dt = dynamics.given.dt
        with self._with_Q(Q):
            super().predict(u)
        self._moved(dynamics, u)

    def update(self, z: RowLike | None, *, R: Noise = None, u: RowLike | None = None) -> None:
        adapter = self._adapter
        if z is None:
            super().update(None, adapter.HJacobian, adapter.hx)
            return
        x = self._mean()
        z, u = self._reading(z, u)
        R = self._noise_about(x, R, u)
        when = (u, self.t, self._row)
        super().update(z, adapter.HJacobian, adapter.hx, R, when, when, adapter.residual_z)
        self._measured(z)

    def predict_update(self, z: RowLike | None, *, u: RowLike | None = 0) -> None:
        self.predict(u)
        self.update(z)


class UnscentedHost(Host, kalman.UnscentedKalmanFilter):  # type: ignore[misc]
    def __init__(self, adapter: "Adapter", points: "SigmaPoints | None") -> None:
        size = inside(adapter).size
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

    def predict(
        self,
        dt: float | None = None,
        UT: Callable[..., object] | None = None,
        *,
        u: RowLike | None = None,
    ) -> None:
        x = self._mean()
        dynamics, u = self._dynamics(u, dt)
        Omega = dynamics.omega(x)
        Q = self._process_noise(None, dynamics) + np.pad(Omega, (0, len(x) - len(Omega)))
        self.x = x
        with self._with_Q(Q):
            super().predict(dynamics.given.dt, UT, u=u, t=self.t, row=self._row)
        self._moved(dynamics, u)

    def update(
        self,
        z: RowLike | None,
        R: Noise = None,
        UT: Callable[..., object] | None = None,
        *,
        u: RowLike | None = None,
    ) -> None:
        if z is None:
            super().update(None)
            return
        x = self._mean()
        self.x = x
        z, u = self._reading(z, u)
        R = self._noise_about(x, R, u)
        # filterpy would use the last prediction's points: stale after an update, and in 1.4.5
        # drawn before Q was added.
        self.sigmas_f = self.points_fn.sigma_points(x, self.P)
        super().update(z, R, UT, u=u, t=self.t, row=self._row)
        self._measured(z)

    def batch_filter(
        self,
        zs: TableLike,
        Rs: Iterable[object] | None = None,
        dts: Iterable[object] | None = None,
        UT: Callable[..., object] | None = None,
        saver: object = None,
    ) -> Any:
        zs = self._measurements(zs)
        return super().batch_filter(zs, _or_own(Rs, len(zs)), dts, UT, saver)

    rts_smoother = _unsupported("rts_smoother")


def _average(residual: Callable[[Array, Array], Array], points: Array, weights: Array) -> Array:
    """About the first point, so that angles on both sides of ±π average to one near it."""
    return np.asarray(points[0] + weights @ [residual(point, points[0]) for point in points])
