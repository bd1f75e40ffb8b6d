"""Compiles exported filters and drives them beside Python's. The benchmark uses this too."""

import ctypes
import shutil
import subprocess
from typing import NamedTuple

import numpy as np
import pytest
import sympy

import statlin as sl
from statlin.cli.demo import pendulum

STRICT = ["-pedantic", "-Wall", "-Wextra", "-Werror", "-Wshadow", "-Wdouble-promotion"]
C99 = ["gcc", "-std=c99", *STRICT, "-Wconversion"]
CORTEX_M4 = [
    *("arm-none-eabi-gcc", "-std=c99", *STRICT, "-Os", "-mcpu=cortex-m4", "-mthumb"),
    *("-mfloat-abi=hard", "-mfpu=fpv4-sp-d16"),
]


def run(*command, cwd=None):
    if not shutil.which(command[0]):
        pytest.skip(f"{command[0]} is not installed")
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, cwd=cwd)
    assert done.returncode == 0, done.stderr[:4000]
    return done.stdout


class Compiled:
    """An exported filter, with the calls of its header."""

    def __init__(self, kf, folder, dtype="float64", optimise="-O0"):
        _, source, _ = sl.export_c(kf, folder, dtype=dtype)
        library = folder / f"{dtype}.so"
        run(*C99, optimise, "-shared", "-fPIC", source, "-lm", "-o", library)
        self.c = ctypes.CDLL(str(library))
        self.dtype = np.dtype(dtype)
        self.size = len(kf.state.mean)
        self.states = len(kf.model.states)
        self.struct = np.zeros(self.size**2 + 200)
        self.c.filter_init(self.struct.ctypes)

    def _reals(self, values):
        return None if values is None else np.array(values, self.dtype, ndmin=1).ctypes

    def predict(self, dt, u=None):
        gap = np.ctypeslib.as_ctypes_type(self.dtype)(dt)
        return self.c.filter_predict(self.struct.ctypes, gap, self._reals(u))

    def update(self, y, u=None):
        return self.c.filter_update(self.struct.ctypes, self._reals(y), self._reals(u))

    def _read(self, function, *shape):
        out = np.zeros(shape, self.dtype)
        function(self.struct.ctypes, out.ctypes)
        return out.astype(float)

    @property
    def mean(self):
        return self._read(self.c.filter_mean, self.size)

    @property
    def cov(self):
        return self._read(self.c.filter_cov, self.size, self.size)


class Case(NamedTuple):
    filter: sl.GaussianFilter
    y: np.ndarray
    u: np.ndarray | None = None
    dt: float | np.ndarray = 1.0

    @property
    def gaps(self):
        """The time since the row before."""
        return np.append(0, np.broadcast_to(self.dt, len(self.y))[1:])

    def log(self):
        """As the example program reads it."""
        return np.column_stack([self.gaps, *([] if self.u is None else [self.u]), self.y])


def gaps_between(state, compiled):
    """The worst error of the mean in deviations, of the covariance in their products, and of the
    mean without any weights.
    """
    std = np.where(state.std > 0, state.std, 1)
    errors = (compiled.mean - state.mean) / std, (compiled.cov - state.cov) / np.outer(std, std)
    return [np.abs(each).max() for each in (*errors, errors[0][: compiled.states])]


def gaps_from_python(case, compiled):
    """The worst of those over all the rows."""
    kf = case.filter.copy()
    gaps = []
    for k, (dt, y) in enumerate(zip(case.gaps.tolist(), case.y, strict=True)):
        u = None if case.u is None else case.u[k]
        kf.predict(dt=dt)
        kf.update(y, u=u)
        assert (compiled.predict(dt), compiled.update(y, u)) == (0, 0)
        gaps.append(gaps_between(kf.state, compiled))
    return np.max(gaps, axis=0)


def with_holes(y, share=0.15):
    return np.where(np.random.default_rng(5).random(np.shape(y)) < share, np.nan, y)


def tracker(rows):
    """A KF in continuous time, on uneven steps."""
    model = sl.constant_velocity(["x", "y"], Qc=0.5, R=4.0, prior=sl.Gaussian(np.zeros(4), 100))
    rng = np.random.default_rng(0)
    dt = rng.uniform(0.05, 0.15, rows)
    phase = np.cumsum(dt)[:, None] / 20 + [0, 1.5]
    return Case(sl.KF(model), with_holes(50 * np.sin(phase) + rng.normal(0, 2, (rows, 2))), dt=dt)


def swinging(rows):
    """An EKF on a nonlinear differential equation."""
    angle, rate, torque = sympy.symbols("angle rate torque")
    rates = {angle: rate, rate: torque - 9.81 * sympy.sin(angle) - 0.5 * rate}
    model = sl.StateSpace(
        sl.Continuous(rates, Qc=[0, 0.01], max_step=0.01),
        sl.Sensor({"x": sympy.sin(angle), "y": -sympy.cos(angle)}, R=0.02**2),
        prior=sl.Gaussian([0.5, 0], 0.01),
        inputs=[torque],
        angles=[angle],
    )
    time = 0.02 * np.arange(rows)
    u = 2 * np.sin(time)[:, None]
    _, y = model.simulate(time, u=u, seed=0)
    return Case(sl.EKF(model, outliers=sl.Huber()), with_holes(y), u, 0.02)


def battery(rows):
    """Two tables, and a charge that rests on its bound for a while."""
    charge, lag, current, celsius = sympy.symbols("charge lag current celsius")
    rest = sl.Table([0, 0.05, 0.2, 0.5, 0.8, 1], [3.0, 3.35, 3.55, 3.7, 3.95, 4.2])
    ohms = sl.Table(([0, 0.2, 1], [0, 25]), [[0.12, 0.07], [0.08, 0.04], [0.07, 0.035]])
    step = {charge: charge - current / 300, lag: 0.95 * lag + 0.001 * current}
    model = sl.StateSpace(
        sl.Discrete(step, Q=[1e-6, 1e-7], dt=1),
        sl.Sensor({"volts": rest(charge) - lag - ohms(charge, celsius) * current}, R=0.01**2),
        prior=sl.Gaussian([0.9, 0], [0.01, 1e-4]),
        inputs=[current, celsius],
        bounds={charge: (0, 1)},
    )
    k = np.arange(rows)
    u = np.column_stack([np.where(k % 700 < 80, -1.0, 0.0), 15 + 12 * np.sin(k / 50)])
    u[:, 0] += np.where(k % 700 < 80, 0, np.where(k % 700 < 390, 0.9, -0.9))
    _, y = model.simulate(rows, u=u, seed=0)
    return Case(sl.EKF(model), with_holes(y), u)


def strapdown(rows):
    """A body that sways and turns, with a position fix at every tenth row."""
    variances = np.repeat([1, 0.1, 0.01, 1e-5, 1e-3], 3)
    densities = {"acc_noise": 0.03, "gyro_noise": 0.001, "acc_walk": 1e-3, "gyro_walk": 1e-5}
    model = sl.strapdown(prior=sl.Gaussian(np.zeros(15), variances), R=0.25, dt=0.01, **densities)
    time = 0.01 * np.arange(rows)[:, None]
    path = 10 * (1 - np.cos(time * [0.3, 0.5, 0.1]))
    force = 10 * np.square([0.3, 0.5, 0.1]) * np.cos(time * [0.3, 0.5, 0.1]) + [0, 0, 9.81]
    level = (force[:, 0] + 1j * force[:, 1]) * np.exp(-0.8j * time[:, 0])
    u = np.column_stack([level.real, level.imag, force[:, 2], np.tile([0, 0, 0.8], (rows, 1))])
    rng = np.random.default_rng(0)
    u += rng.normal(0, np.repeat([0.3, 0.01], 3), u.shape)
    y = np.full((rows, 3), np.nan)
    y[::10] = rng.normal(path[::10], 0.5)
    return Case(sl.EKF(model), y, u, 0.01)


def demo(rows):
    """The dual filter that learns the pendulum's friction."""
    waves = np.sin(2 * np.pi * np.outer(pendulum.DT * np.arange(rows), pendulum.FREQUENCIES))
    u = 1.5 * waves.sum(axis=1, keepdims=True)
    _, y = pendulum.model(pendulum.TRUE_FRICTION).simulate(rows, u=u, seed=0)
    return Case(sl.DualFilter(pendulum.joint_model(0)), y, u, pendulum.DT)


CASES = {each.__name__: each for each in (tracker, swinging, battery, strapdown, demo)}
