"""A driven pendulum whose friction the filter does not know: the plant of `statlin demo`.

    ω' = ω + dt (u − 9.81 sin q − friction(ω) + w),   q' = q + dt ω',   y = q + v

with w ~ N(0, 0.1²), v ~ N(0, 0.02²) and friction(ω) = tanh(ω/0.3) + 0.2 ω + 0.1 ω |ω|.
"""

import math
from typing import Any, NamedTuple

import numpy as np
import sympy

import statlin as sl
from statlin.support.checks import Array
from statlin.support.hints import Progress

DT = 0.05
STEPS = 4000
GRAVITY = 9.81
TORQUE_NOISE = 0.1
SENSOR_NOISE = 0.02
FREQUENCIES = np.array([0.11, 0.23, 0.37, 0.53, 0.79])  # Hz, of the driving torque
SCORED = slice(STEPS // 2, None)  # the first half is for learning

angle, rate, torque, friction = sympy.symbols("angle rate torque friction")
TRUE_FRICTION = sympy.tanh(rate / 0.3) + 0.2 * rate + 0.1 * rate * sympy.Abs(rate)


class Swing(NamedTuple):
    u: Array
    y: Array
    truth: Array


def true_friction(speed: Any, dry: float = 1.0) -> Any:
    return dry * np.tanh(speed / 0.3) + 0.2 * speed + 0.1 * speed * np.abs(speed)


def simulate(seed: int, doubles_at: int = STEPS) -> Swing:
    """A plain loop, so that the truth owes nothing to the filters that are scored against it.

    From the step `doubles_at` on, the dry friction is twice as strong.
    """
    rng = np.random.default_rng(seed)
    phases = rng.uniform(0, 2 * np.pi, len(FREQUENCIES))
    disturbance = rng.normal(0, TORQUE_NOISE, STEPS)
    error = rng.normal(0, SENSOR_NOISE, STEPS)
    u = 1.5 * np.sin(2 * np.pi * np.outer(DT * np.arange(STEPS), FREQUENCIES) + phases).sum(axis=1)
    truth = np.zeros((STEPS, 2))
    q = 0.0
    speed = 0.0
    for k in range(STEPS):
        truth[k] = q, speed
        drag = true_friction(speed, 1 + (k >= doubles_at))
        speed += DT * (u[k] - GRAVITY * math.sin(q) - drag + disturbance[k])
        q += DT * speed
    return Swing(u, truth[:, 0] + error, truth)


def model(drag: Any = friction, noise: Any = TORQUE_NOISE, **params: float) -> sl.StateSpace:
    """The pendulum with this expression for its friction, and this much unexplained torque."""
    next_rate = rate + DT * (torque - GRAVITY * sympy.sin(angle) - drag)
    reach = np.array([DT**2, DT])
    return sl.StateSpace(
        sl.Discrete(
            {angle: angle + DT * next_rate, rate: next_rate},
            Q=np.outer(reach, reach) * noise**2,
            dt=DT,
        ),
        sl.Sensor({"y": angle}, R=SENSOR_NOISE**2),
        prior=sl.Gaussian([0, 0], 0.01),
        inputs=[torque],
        params={"friction": 0.0, **params},
    )


def joint_model(seed: int, drift: float = 0) -> Any:
    unknown = sl.UnknownFunction([angle, rate], input_scale=[0.5, 1.5], scale=2, seed=seed)
    return sl.augment(model(), {friction: unknown}, drift=drift)


def learn_friction(record: Swing, progress: Progress) -> sl.Learned:
    """From the rows that are not scored. It is not told that the angle plays no part."""
    rows = slice(SCORED.start)
    unknowns = {friction: [angle, rate]}
    return sl.learn(model(), unknowns, record.y[rows], u=record.u[rows], progress=progress)


def best_without_network(record: Swing) -> sl.Result:
    """Viscous friction and process noise picked against the truth: no user could do better."""
    viscous, spread = sympy.symbols("viscous spread")
    family = model(viscous * rate, spread, viscous=0.0, spread=0.0)
    runs = (
        sl.EKF(family.replace(params={viscous: c, spread: s})).filter(record.y, u=record.u)
        for c in np.linspace(0.4, 1.6, 7)
        for s in np.geomspace(0.2, 1.6, 7)
    )
    return min(runs, key=lambda run: scores(run, record)[0])


def scores(run: sl.Result, record: Swing, rows: slice = SCORED) -> tuple[float, float]:
    """The rate's RMSE in rad/s, and the NEES, which is 2 for an honest filter."""
    error = (run.mean - record.truth)[rows]
    whitened = np.linalg.solve(run.cov[rows], error[..., None])[..., 0]
    return float(np.sqrt(np.mean(error[:, 1] ** 2))), float(
        np.mean(np.sum(error * whitened, axis=1))
    )
