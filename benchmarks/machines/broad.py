"""The attitude of an IMU from its own readings, with the ready model's defaults."""

import warnings

import crazyflie
import numpy as np
from scipy.io import loadmat
from scipy.spatial.transform import Rotation

import statlin as sl

TRIALS = ["02_undisturbed_slow_rotation_B.mat", "21_undisturbed_fast_combined.npz"]
FLIGHTS = ["train_star", "train_trefoil", *crazyflie.TESTS]
REST = 1500  # rows, which is about five seconds
VARIANTS = {
    "Defaults": {},
    "`gyro_gain=0`": {"gyro_gain": 0},
    "`mag_delay=0`": {"mag_delay": 0},
}


def rms(angles):
    return np.degrees(np.sqrt(np.mean(np.square(angles))))


def tilts(found, truth):
    """The angles between where the two put the vertical."""
    up, true_up = (each.inv().apply([0, 0, 1]) for each in (found, truth))
    return np.arccos(np.sum(up * true_up, axis=1).clip(-1, 1))


def trial(path, method="filter", **settings):
    """The RMS of the whole error and of the tilt, while the IMU moves."""
    log = loadmat(path) if path.suffix == ".mat" else np.load(path)
    imu = np.hstack([log["imu_gyr"], log["imu_acc"], log["imu_mag"]])
    model = sl.attitude(imu[:REST], dt=1 / log["sampling_rate"].item(), **settings)
    scored = (log["movement"].ravel() > 0) & np.isfinite(log["opt_quat"]).all(axis=1)
    found = getattr(sl.EKF(model), method)(imu).rotation("att")[scored]
    truth = Rotation.from_quat(log["opt_quat"][scored][:, [1, 2, 3, 0]])
    return rms((found * truth.inv()).magnitude()), rms(tilts(found, truth))


def flight(folder, name, **settings):
    """The RMS tilt error of a quadrotor, which has no magnetometer and is never still."""
    log = crazyflie.read(folder, name)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "in rest, gyro reads")
        model = sl.attitude(log[:100], dt=0.01, mag=None, **settings)
    found = sl.EKF(model).filter(log).rotation("att")
    truth = Rotation.from_quat(log[["true_qx", "true_qy", "true_qz", "true_qw"]])
    return rms(tilts(found, truth))


def report(options):
    paths = [options.data / "broad_imu" / name for name in TRIALS]
    print("\n## BROAD: RMS error of the attitude, and of its tilt alone, in degrees\n")
    print("| Settings | Trial 02 | Trial 21 |\n|---|---|---|")
    for name, settings in (VARIANTS | {"Defaults, smoothed": {"method": "smooth"}}).items():
        cells = ["{:.2f} ({:.2f})".format(*trial(path, **settings)) for path in paths]
        print(f"| {name} | {' | '.join(cells)} |")
    print("\n## Crazyflie: RMS error of the tilt from the IMU alone, in degrees\n")
    print(f"| Settings | {' | '.join(FLIGHTS)} |\n|---|---|---|---|---|")
    noise = crazyflie.DENSITIES["gyro_noise"]
    for name, settings in {"Defaults": {}, f"`gyro_noise={noise}`": {"gyro_noise": noise}}.items():
        cells = [f"{flight(options.data, each, **settings):.1f}" for each in FLIGHTS]
        print(f"| {name} | {' | '.join(cells)} |")
