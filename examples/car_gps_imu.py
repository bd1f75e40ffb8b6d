"""Fuse a car's raw GPS and IMU columns, and bridge five-second GPS outages.

    python examples/car_gps_imu.py DATA/car_gps_imu

The gyro and the forward accelerometer drive the dynamics, and their biases are states. Fixes are
withheld for five seconds in every thirty; the noise is fitted to the others, and the withheld ones
only score. docs/data.md says where the data come from.
"""

import sys
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import sympy

import statlin as sl


def read(folder):
    log = pd.read_csv(Path(folder, "2014-03-26-000-Data.csv"))
    log["t"] = (log.millis - log.millis[0]) / 1000
    # The logger repeats each fix until the next. A repeat is no new measurement.
    position = log[["latitude", "longitude"]]
    log[["latitude", "longitude"]] = position.where(position.diff().ne(0).any(axis=1))
    log["withheld"] = (log.t % 30).between(20, 25, inclusive="left")
    return log


def metres_per_degree(log):
    """Of latitude and of longitude at the first fix, on the WGS84 ellipsoid."""
    latitude, e2 = np.radians(log.latitude[0]), 6.69438e-3
    across = 6378137 / np.sqrt(1 - e2 * np.sin(latitude) ** 2)
    along = across * (1 - e2) / (1 - e2 * np.sin(latitude) ** 2)
    return np.radians([along, across * np.cos(latitude)])


def model(log):
    east, north, heading, speed, gyro_bias, push_bias = sympy.symbols(
        "east north heading speed gyro_bias push_bias"
    )
    yawrate, ax, epe, share = sympy.symbols("yawrate ax epe share")
    dt = sympy.Symbol("dt")
    rates = {
        east: speed * sympy.cos(heading),
        north: speed * sympy.sin(heading),
        heading: yawrate * sympy.pi / 180 - gyro_bias,
        speed: -ax - push_bias,  # the bias also takes up the slope of the road
        gyro_bias: 0,
        push_bias: 0,
    }
    slip, turn, push, gyro_drift, slope = noise = sympy.symbols("slip turn push gyro_drift slope")
    densities = [slip, slip, turn, push, gyro_drift, slope]
    up, across = metres_per_degree(log)
    gps = sl.Sensor(
        {"latitude": log.latitude[0] + north / up, "longitude": log.longitude[0] + east / across},
        # epe is the receiver's accuracy in metres. Only a share of that changes from fix to fix.
        R=[share * (epe / up) ** 2, share * (epe / across) ** 2],
    )
    first = [0, 0, np.radians(90 - log.course[0]), log.speed[0] / 3.6, 0, 0]
    return sl.StateSpace(
        sl.Discrete({x: x + dt * rate for x, rate in rates.items()}, Q=[dt * q for q in densities]),
        gps,
        inputs=[yawrate, ax, epe],
        params=dict.fromkeys([*noise, share], 1e-3),
        angles=[heading],
        prior=sl.Gaussian(first, np.square([5, 5, 0.5, 1, 0.01, 0.5])),
    )


def bridge(log, fit=False):
    seen, car = log.copy(), model(log)
    seen.loc[log.withheld, ["latitude", "longitude"]] = np.nan
    if fit:
        car = sl.tune(car, seen, time="t", free=["Qc", "share"]).model
    return sl.EKF(car).filter(seen, time="t")


def fixes(log):
    """East and north in metres, NaN between fixes."""
    position = log[["latitude", "longitude"]].to_numpy()
    return ((position - position[0]) * metres_per_degree(log))[:, ::-1]


def outage_error(log, run):
    miss = (run.mean[:, :2] - fixes(log))[log.withheld]
    return np.sqrt(np.nanmean(np.sum(miss**2, axis=1)))


if __name__ == "__main__":
    log = read(sys.argv[1])
    for fit in (False, True):
        run = bridge(log, fit)
        print(fit, f"RMSE during outages: {outage_error(log, run):.2f} m", run.loglik, run._after.model.dynamics.Qc, run._after.model.params)
