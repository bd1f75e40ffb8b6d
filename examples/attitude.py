"""The attitude of a real IMU, by a multiplicative EKF with gyro bias.

    python examples/attitude.py DATA/broad_imu

The quaternion stays outside the state. The filter holds its error, a small rotation in the east,
north and up axes, and the gyro's bias. After each update the error is folded into the quaternion
and reset. Every noise setting comes from the IMU's own data; the optical truth only scores.
docs/data.md says where the data come from.
"""

import sys
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import sympy
from scipy.io import loadmat
from scipy.spatial.transform import Rotation

import statlin as sl

REST = 30.0  # seconds for which the IMU lies still at the start
BLOCK = 20  # samples for each update
WINDOW = 5.0  # seconds over which a hand's acceleration averages out


def read(folder):
    """Cut to whole blocks."""
    record = loadmat(Path(folder, "02_undisturbed_slow_rotation_B.mat"))
    rows = slice(len(record["imu_gyr"]) // BLOCK * BLOCK)
    imu = [record[f"imu_{name}"][rows].astype(float) for name in ("gyr", "acc", "mag")]
    truth = record["opt_quat"][rows, [1, 2, 3, 0]], record["movement"][rows, 0] > 0
    return (*imu, 1 / record["sampling_rate"].item()), truth


def integrate(start, turns):
    """The attitudes after each of these rotations about the body's own axes."""
    (x, y, z, w), path = start.as_quat().tolist(), []
    for a, b, c, d in Rotation.from_rotvec(turns).as_quat().tolist():
        x, y, z, w = (
            w * a + x * d + y * c - z * b,
            w * b + y * d + z * a - x * c,
            w * c + z * d + x * b - y * a,
            w * d - x * a - y * b - z * c,
        )
        path.append((x, y, z, w))
    return Rotation.from_quat(path)


def density(errors, dt):
    """That of the white noise which would average out as slowly as these errors do."""
    power = np.abs(np.fft.rfft(errors, 2 * len(errors))) ** 2
    lagged = np.fft.irfft(power)[: len(errors)] / len(errors)
    return dt * (2 * lagged[: np.argmax(lagged <= 0) or None].sum() - lagged[0])


def error_model(gyr, acc, mag, dt):
    """The model of the attitude's error and the bias, and the attitude at the start."""
    rest, window, step = round(REST / dt), round(WINDOW / dt), BLOCK * dt
    bias, gravity, field = (each[:rest].mean(axis=0) for each in (gyr, acc, mag))
    start = Rotation.align_vectors([[0, 0, 1], [0, 1, 0]], [gravity, field], [np.inf, 1])[0]
    g, (_, north, up) = np.linalg.norm(gravity), start.apply(field)

    # The lengths of gravity and of the field do not depend on attitude, so they show the errors.
    acc_noise, mag_noise = (
        density(length - length[:rest].mean(), dt) for length in np.linalg.norm([acc, mag], axis=2)
    )
    gyr_noise = dt * gyr[:rest].var(axis=0).mean()
    halves = gyr[: rest // 2].mean(axis=0) - gyr[rest // 2 : rest].mean(axis=0)
    bias_walk = 3 * np.mean(halves**2) / REST
    # Errors of scale and alignment grow with the rate. Under the gyro alone, they tilt gravity.
    level = integrate(start, dt * (gyr - bias)).apply(acc)[: len(acc) // window * window, :2] / g
    tilts = np.diff(level.reshape(-1, window, 2).mean(axis=1), axis=0)
    per_rate = 1.5 * np.mean(tilts**2) / WINDOW / np.mean(np.sum((gyr - bias) ** 2, axis=1))

    error, b, used = (sympy.Matrix(sympy.symbols(f"{name}:3")) for name in ("e", "b", "used"))
    C, rate_squared = sympy.Matrix(3, 3, sympy.symbols("C:9")), sympy.Symbol("rate_squared")
    Q = [step * (gyr_noise + per_rate * rate_squared)] * 3 + [step * bias_walk] * 3
    seen = {"acc_east": -g * error[1], "acc_north": g * error[0]}
    seen["mag_east"] = north * error[2] - up * error[1]
    spread = [acc[:rest].var(axis=0).mean() / g**2] * 2 + [mag[:rest].var(axis=0).mean() / north**2]
    return start, sl.StateSpace(
        sl.Discrete(
            dict(zip([*error, *b], [*(error - step * C * (b - used)), *b], strict=True)), Q=Q
        ),
        sl.Sensor(seen, R=np.array([acc_noise, acc_noise, mag_noise]) / step),
        inputs=[*C, *used, rate_squared],
        prior=sl.Gaussian([0, 0, 0, *bias], np.r_[spread, [gyr_noise / dt] * 3] / rest),
    )


def estimate(gyr, acc, mag, dt):
    """The attitude at each sample, from sensor to east-north-up, and the bias after each block."""
    attitude, model = error_model(gyr, acc, mag, dt)
    ekf, bias, quaternions, biases = sl.EKF(model), model.prior.mean[3:], [], []
    for rates, force, field in zip(*np.reshape([gyr, acc, mag], (3, -1, BLOCK, 3)), strict=True):
        path = integrate(attitude, dt * (rates - bias))
        C = path.as_matrix()
        ekf.predict(u=[*C.mean(axis=0).flat, *bias, np.sum((rates - bias) ** 2) / BLOCK])
        force, field = np.einsum("kij,skj->si", C, [force, field]) / BLOCK
        ekf.update([force[0], force[1], field[0]])
        error, bias = np.split(ekf.state.mean.copy(), 2)
        attitude = Rotation.from_rotvec(error) * path[-1]
        ekf.state = sl.Gaussian([0, 0, 0, *bias], ekf.state.cov)
        quaternions.append(path.as_quat())
        biases.append(bias)
    return Rotation.from_quat(np.vstack(quaternions)), np.array(biases)


def errors(attitudes, truth, is_moving):
    """Total, heading and inclination errors in degrees, while the IMU moves."""
    _, _, z, w = np.abs(
        (attitudes[is_moving] * Rotation.from_quat(truth[is_moving]).inv()).as_quat().T
    )
    halves = np.arccos(w.clip(max=1)), np.arctan2(z, w), np.arccos(np.hypot(z, w).clip(max=1))
    return dict(zip(("total", "heading", "inclination"), 2 * np.degrees(halves), strict=True))


if __name__ == "__main__":
    imu, (truth, is_moving) = read(sys.argv[1])
    attitudes, biases = estimate(*imu)
    t = imu[-1] * np.arange(len(truth))
    figure, (top, bottom) = plt.subplots(2, sharex=True, figsize=(8, 5.5), layout="constrained")
    for name, error in errors(attitudes, truth, is_moving).items():
        label = f"{name}: RMSE {np.sqrt(np.mean(error**2)):.2f}°"
        print(label)
        top.plot(t[is_moving], error, lw=0.6, label=label)
    top.set_ylabel("error (°)")
    top.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=3, frameon=False)
    bottom.plot(t[::BLOCK], np.degrees(biases), label=["x", "y", "z"])
    bottom.set(xlabel="time (s)", ylabel="gyro bias (°/s)")
    bottom.legend(ncols=3)
    figure.savefig("attitude.png")
