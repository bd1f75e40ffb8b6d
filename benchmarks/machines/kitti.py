"""A car's IMU through half-minute losses of its position fixes."""

import numpy as np
import pandas as pd
import sympy
from outages import BODY_VELOCITY, POSITION, every_tenth_row, score

import statlin as sl

STARTS = [50.5, 110.5, 170.5]
LENGTH = 30
WHEELS = sl.Sensor({"sideways": BODY_VELOCITY[1], "upward": BODY_VELOCITY[2]}, R=0.1**2)


def read(folder):
    """With two columns that say, on every tenth row, that the car neither slides nor lifts."""
    log = pd.read_csv(folder / "kitti" / "drive_a.csv")
    log["sideways"] = log["upward"] = every_tenth_row(0.0, log)
    return log


def model(log, **more):
    """It starts level, at the first fix, heading along the first two."""
    first, second = log.dropna(subset="x")[["t", *POSITION]].to_numpy()[:2]
    velocity = (second - first)[1:] / (second - first)[0]
    heading = np.arctan2(velocity[1], velocity[0])
    mean = [*first[1:], *velocity, 0, 0, heading, *np.zeros(6)]
    prior = sl.Gaussian(mean, np.repeat([0.1, 1, 0.1, 0.001, 0.05], 3) ** 2)
    densities = {"acc_noise": 0.03, "gyro_noise": 0.001, "acc_walk": 0.001, "gyro_walk": 1e-5}
    return sl.strapdown(prior=prior, R=0.1**2, **densities, **more)


def learned(log):
    """With how the IMU is mounted, and the noise, learned from the rows before the first outage."""
    yaw, pitch, arm, wz = sympy.symbols("yaw pitch arm wz")
    forward, sideways, upward = BODY_VELOCITY
    seen = {"sideways": sideways - yaw * forward - arm * wz, "upward": upward - pitch * forward}
    spreads = {yaw: 0.02, pitch: 0.02, arm: 1.0}
    wheels = sl.Sensor(seen, R=WHEELS.R)
    physics = model(log, sensors={"wheels": wheels}, params=dict.fromkeys(spreads, 0))
    unknowns = {name: sl.Gaussian(0, spread**2) for name, spread in spreads.items()}
    return sl.learn(physics, unknowns, log[log.t < STARTS[0]], time="t", progress=False).model


def report(options):
    log = read(options.data)
    print("\n## KITTI: RMS drift after 30 s with no fix, in metres\n")
    print("| Model | EKF | UKF |\n|---|---|---|")
    models = {
        "IMU alone": model(log),
        "With the wheels": model(log, sensors={"wheels": WHEELS}),
        "And `learn`": learned(log),
    }
    for name, each in models.items():
        scores = [score(kind(each), log, STARTS, LENGTH) for kind in (sl.EKF, sl.UKF)]
        print(f"| {name} | {scores[0]:.1f} | {scores[1]:.1f} |")
