"""Models of a body that carries an inertial measurement unit (IMU), ready to use.

The world's z axis points up, and units are metres, seconds and radians.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from statlin.gaussian import Gaussian
from statlin.models import naming
from statlin.models.components import Discrete, Sensor
from statlin.models.rotation import Rotation, VectorLike, as_expressions, axis_names
from statlin.models.state_space import Params, StateSpace
from statlin.support import checks, labels
from statlin.support.checks import Array
from statlin.support.hints import Names, NoiseLike, TableLike

if TYPE_CHECKING:
    import sympy

ATTITUDE = "att"

# What `attitude` takes for granted.
EARTHS_GRAVITY = (8.8, 10.8)  # what a still accelerometer may read, with room for its errors
STILL = 0.15  # rad/s, the most that a still gyro may read
AGILITY = 100.0  # rad/s by which the rate may wander in a second, so that the gyro alone decides it
ACC_NOISE = 0.003  # m/s²/√Hz, which the body's own acceleration dwarfs
LEVELLING = 0.02  # rad, by which the rows at rest may misjudge the first attitude
UNKNOWN = 10.0  # rad/s or m/s², for the first rate and acceleration


def _vector(names: Sequence[str]) -> sympy.ImmutableMatrix:
    import sympy

    return sympy.ImmutableMatrix([sympy.Symbol(name) for name in names])


def _columns(name: str, given: Names) -> tuple[str, ...]:
    names = checks.as_names(name, given)
    if len(names) != 3:
        raise ValueError(f"{name} must name three columns, got {checks.listed(names)}")
    return names


def _sizes(**given: float) -> dict[str, float]:
    return {name: checks.as_number(name, value, least=0) for name, value in given.items()}


def strapdown(
    *,
    prior: Gaussian,
    R: NoiseLike,
    acc_noise: float | sympy.Expr,
    gyro_noise: float | sympy.Expr,
    acc_walk: float = 0,
    gyro_walk: float = 0,
    gravity: float = 9.81,
    acc: Names = ("ax", "ay", "az"),
    gyro: Names = ("wx", "wy", "wz"),
    position: Names = ("x", "y", "z"),
    sensors: Mapping[str, Sensor] | None = None,
    acc_error: VectorLike = (0, 0, 0),
    gyro_error: VectorLike = (0, 0, 0),
    params: Params | None = None,
    inputs: Names = (),
    dt: float | None = None,
) -> StateSpace:
    """Inertial navigation: an IMU's readings are the inputs, and position fixes correct them.

    The 15 states are the position x, y, z and velocity vx, vy, vz in the world's frame, whose z is
    up; the `Rotation` "att", from the body's frame to the world's; and gyro_bias_x, _y, _z and
    acc_bias_x, _y, _z. The world is flat and does not turn. Gravity, and each density that
    is a number, is a parameter of that name, for `tune`.

    prior: the belief about those states at the first row.
    R: the noise of a position fix.
    acc_noise, gyro_noise: densities as a datasheet gives them, in m/s²/√Hz and rad/s/√Hz. Either
        may be an expression.
    acc_walk, gyro_walk: how far each bias wanders in a second, as a standard deviation.
    gravity: in m/s². An accelerometer at rest reads this much, upward.
    acc, gyro: the names of the IMU's columns, in m/s² and rad/s.
    position: the names of the fixes' columns.
    sensors: further ones, by name, which follow the sensor "position".
    acc_error, gyro_error: three expressions each, for what it reads too much beyond its bias.
    params, inputs: those that the sensors and expressions need. The inputs follow the IMU's.
    dt: the time between rows. Without it, give the filter `time`, or they are a second apart.

    >>> prior = sl.Gaussian(np.zeros(15), 0.01)
    >>> model = sl.strapdown(prior=prior, R=0.01, acc_noise=0.03, gyro_noise=0.001, dt=1)
    >>> pushed = [[2, 0, 9.81, 0, 0, 0]] * 4
    >>> sl.EKF(model).filter(np.full((4, 3), np.nan), u=pushed).mean[:, 0].round(2).tolist()
    [0.0, 1.0, 4.0, 9.0]
    """
    import sympy

    noises = {"acc_noise": acc_noise, "gyro_noise": gyro_noise}
    written = {name: each for name, each in noises.items() if getattr(each, "free_symbols", None)}
    numbers = {name: each for name, each in noises.items() if name not in written}
    own = _sizes(**numbers, acc_walk=acc_walk, gyro_walk=gyro_walk, gravity=gravity)
    more = naming.as_params(params)
    added = {} if sensors is None else sensors
    checks.check_type("sensors", added, Mapping)
    checks.refuse_repeats("params and the arguments of strapdown", [*own, *more])
    checks.refuse_repeats("sensors, whose first is strapdown's own", ["position", *added])
    symbol = {name: sympy.Symbol(name) for name in own} | written
    step = sympy.Symbol("dt")

    p = _vector(("x", "y", "z"))
    v = _vector(("vx", "vy", "vz"))
    turn = Rotation(ATTITUDE)
    gyro_bias, acc_bias, gyro_white, acc_white = (
        _vector(axis_names(name)) for name in ("gyro_bias", "acc_bias", "gyro_white", "acc_white")
    )
    readings = _vector(_columns("acc", acc)), _vector(_columns("gyro", gyro))
    force = readings[0] - acc_bias - acc_white
    force -= sympy.ImmutableMatrix(as_expressions("acc_error", acc_error, 3))
    rate = readings[1] - gyro_bias - gyro_white
    rate -= sympy.ImmutableMatrix(as_expressions("gyro_error", gyro_error, 3))
    acceleration = turn.apply(force) - sympy.ImmutableMatrix([0, 0, symbol["gravity"]])
    dynamics = Discrete(
        {
            p: p + v * step + acceleration * step**2 / 2,
            v: v + acceleration * step,
            turn: turn * Rotation.from_rotvec(rate * step),
            gyro_bias: gyro_bias,
            acc_bias: acc_bias,
        },
        Q=[0] * 9 + [symbol["gyro_walk"] ** 2 * step] * 3 + [symbol["acc_walk"] ** 2 * step] * 3,
        noise={
            gyro_white: symbol["gyro_noise"] ** 2 / step,
            acc_white: symbol["acc_noise"] ** 2 / step,
        },
        dt=dt,
    )
    fixes = Sensor({_columns("position", position): p}, R=R)
    return StateSpace(
        dynamics,
        {"position": fixes, **added},
        prior=prior,
        inputs=[*readings, *checks.as_items(inputs)],
        params={**own, **more},
    )


def attitude(
    rest: TableLike,
    *,
    dt: float,
    gyro: Names = ("wx", "wy", "wz"),
    acc: Names = ("ax", "ay", "az"),
    mag: Names | None = ("mx", "my", "mz"),
    gyro_noise: float = 2e-4,
    gyro_slip: float = 1e-3,
    gyro_walk: float = 2e-5,
    gyro_gain: float = 0.005,
    mag_noise: float = 0.05,
    mag_delay: float = 0.02,
    speed: float = 0.3,
    speed_time: float = 0.2,
) -> StateSpace:
    """Which way an IMU points, from its own readings. Filter them with an `EKF`.

    The `Rotation` "att" goes from the IMU's frame to east, magnetic north and up. The other states
    are the rate, the gyro's bias, the acceleration and the velocity, all in the IMU's frame; the
    errors of the gyro's gains; and the magnetometer's delay. The body is taken to move to and fro,
    so that its acceleration averages out and leaves gravity. The defaults suit a hand-held IMU.

    rest: the first few seconds of the readings, in which the IMU lies still. They give the first
        attitude, the gyro's bias, gravity and the magnetic field.
    dt: the time between rows, in seconds. If their stamps jitter, filter them with no `time`.
    gyro, acc, mag: the names of the columns, in rad/s, m/s² and any unit. An array has them in
        this order. With `mag=None`, the heading starts at zero and drifts.
    gyro_noise: the density of its noise at rest, in rad/s/√Hz.
    gyro_slip: the further density for each rad/s of rate.
    gyro_walk: how far its bias wanders in a second, as a standard deviation.
    gyro_gain: the standard deviation of its errors of scale and alignment, which are estimated.
        Zero leaves out those nine states.
    mag_noise: the density of the field's disturbances, as a share of its strength, per √Hz.
    mag_delay: the standard deviation of the magnetometer's delay behind the gyro, in seconds.
    speed, speed_time: the body's usual speed in m/s, and how many seconds one lasts.

    >>> still = np.tile([0, 0, 0, 0, 0, 9.81, 20, 0, -40], (50, 1))  # its x axis points north
    >>> result = sl.EKF(sl.attitude(still, dt=0.01)).filter(still)
    >>> np.abs(result.rotation("att")[-1].apply([1, 0, 0])).round(3).tolist()
    [0.0, 1.0, 0.0]
    """
    import sympy

    dt = checks.as_number("dt", dt, above=0)
    params = _sizes(gyro_noise=gyro_noise, gyro_slip=gyro_slip, gyro_walk=gyro_walk, speed=speed)
    params["speed_time"] = checks.as_number("speed_time", speed_time, above=0)
    if params["speed_time"] < dt:
        raise ValueError(
            f"speed_time must be at least dt, got {speed_time:g} and {dt:g}; "
            "dt is the seconds between rows, and not their rate"
        )
    spreads = _sizes(gyro_gain=gyro_gain, mag_delay=mag_delay)
    columns = {"gyro": _columns("gyro", gyro), "acc": _columns("acc", acc)}
    if mag is not None:
        columns["mag"] = _columns("mag", mag)
        params |= _sizes(mag_noise=mag_noise)
    still = _still_readings(rest, columns)
    first, gravity, field = _level(still)
    symbol = {name: sympy.Symbol(name) for name in params}

    turn = Rotation(ATTITUDE)
    rate, bias, acceleration, velocity, spin_up, push = (
        _vector(axis_names(name))
        for name in ("rate", "gyro_bias", "acceleration", "velocity", "spin_up", "push")
    )
    # A step turns by the new rate, so the attitude at a row has that row's gyro reading in it.
    step = Rotation.from_rotvec((rate + spin_up) * dt)
    # In the world's frame, the velocity would seem to tell the heading, which it does not.
    coasting = step.inv().apply(velocity)
    pushed = push - coasting / symbol["speed_time"]
    f: dict[Any, Any] = {
        turn: turn * step,
        rate: rate + spin_up,
        bias: bias,
        acceleration: pushed,
        velocity: coasting + pushed * dt,
    }
    bias_mean, bias_std = _bias_at_rest(still["gyro"], params["gyro_noise"] / np.sqrt(dt))
    means = [*first, 0, 0, 0, *bias_mean]
    stds = [*[LEVELLING] * 3, *[UNKNOWN] * 3, *bias_std, *[UNKNOWN] * 3, *[params["speed"]] * 3]

    gyro_reading = rate + bias
    if spreads["gyro_gain"]:
        gains = _vector([f"gyro_gain_{row}{column}" for row in "xyz" for column in "xyz"])
        f[gains] = gains
        stds += [spreads["gyro_gain"]] * 9
        gyro_reading += gains.reshape(3, 3) * rate
    gyro_density = symbol["gyro_noise"] ** 2 + symbol["gyro_slip"] ** 2 * rate.dot(rate)
    force = acceleration + turn.inv().apply([0, 0, gravity])
    sensors = {
        "gyro": Sensor({columns["gyro"]: gyro_reading}, R=gyro_density / dt),
        "acc": Sensor({columns["acc"]: force}, R=ACC_NOISE**2 / dt),
    }
    if field is not None:
        delay = sympy.Symbol("mag_delay")
        f[delay] = delay
        stds.append(spreads["mag_delay"])
        present = turn.inv().apply(field)
        density = symbol["mag_noise"] ** 2 * (field @ field)
        sensors["mag"] = Sensor(
            {columns["mag"]: present + delay * rate.cross(present)}, R=density / dt
        )

    dynamics = Discrete(
        f,
        Q=[0] * 6 + [symbol["gyro_walk"] ** 2 * dt] * 3 + [0] * (len(stds) - 9),
        noise={
            spin_up: AGILITY**2 * dt,
            push: 2 * symbol["speed"] ** 2 / symbol["speed_time"] / dt,
        },
        dt=dt,
    )
    prior = Gaussian(np.pad(means, (0, len(stds) - len(means))), np.square(stds))
    return StateSpace(dynamics, sensors, prior=prior, params=params)


def _still_readings(rest: TableLike, columns: Mapping[str, tuple[str, ...]]) -> dict[str, Array]:
    """Each sensor's complete rows."""
    names = [name for own in columns.values() for name in own]
    checks.refuse_repeats("gyro, acc and mag", names)
    table = labels.in_order("rest", labels.as_pandas("rest", rest), names)
    rows = checks.as_rows("rest", table, len(names), finite=False)
    checks.refuse_where("rest", np.isinf(rows), rows, "must be finite, or NaN where missing")
    found = {}
    for sensor, readings in zip(columns, np.hsplit(rows, len(columns)), strict=True):
        found[sensor] = readings[~np.isnan(readings).any(axis=1)]
        if not len(found[sensor]):
            raise ValueError(f"rest has no row with all of {checks.listed(columns[sensor])}")
    return found


def _level(still: Mapping[str, Array]) -> tuple[Array, float, Array | None]:
    """The attitude's rotation vector, gravity's strength, and any field in the world's frame."""
    from scipy.spatial.transform import Rotation as Turn

    force = still["acc"].mean(axis=0)
    gravity = float(np.linalg.norm(force))
    if not EARTHS_GRAVITY[0] < gravity < EARTHS_GRAVITY[1]:
        raise ValueError(
            f"in rest, acc must read gravity, about 9.81 m/s², but it reads {gravity:.3g}; check "
            "its units, the order of the columns, and that the IMU lies still"
        )
    if "mag" not in still:
        return Turn.align_vectors([[0, 0, 1]], [force])[0].as_rotvec(), gravity, None
    field = still["mag"].mean(axis=0)
    if not np.linalg.norm(np.cross(field, force / gravity)) > 0.01 * np.linalg.norm(field):
        raise ValueError("in rest, mag has no horizontal part to tell north by; give mag=None")
    first = Turn.align_vectors([[0, 0, 1], [0, 1, 0]], [force, field], weights=[np.inf, 1])[0]
    return first.as_rotvec(), gravity, first.apply(field)


def _bias_at_rest(readings: Array, noise_std: float) -> tuple[Array, Array]:
    """Its mean and deviation. Noise averages out, but any more spread is motion, which may not."""
    motion = np.maximum(readings.var(axis=0) - noise_std**2, 0.0)
    if (largest := np.sqrt(np.max(motion + readings.mean(axis=0) ** 2))) > STILL:
        checks.warn(
            f"in rest, gyro reads {largest:.2g} rad/s, so the IMU is not still or the unit is not "
            "rad/s; the first attitude and the bias will be poor"
        )
    return readings.mean(axis=0), np.sqrt(noise_std**2 / len(readings) + motion)
