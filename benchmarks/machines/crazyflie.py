"""A quadrotor's IMU through five-second losses of its position fixes."""

import numpy as np
import pandas as pd
import sympy
from outages import BODY_VELOCITY, POSITION, every_tenth_row, score
from scipy.spatial.transform import Rotation

import statlin as sl

TRAINING = ["train_star", "train_trefoil"]
TESTS = ["test_circle", "test_figure8"]
STARTS = [10.05, 20.05]
LENGTH = 5
DENSITIES = {"acc_noise": 0.0236, "gyro_noise": 0.0572, "acc_walk": 0.003, "gyro_walk": 1e-4}


def read(folder, flight):
    """Every tenth row has a fix, and shows the rotors' drag in the accelerometer's x and y."""
    log = pd.read_csv(folder / "crazyflie" / f"{flight}.csv")
    for name, source in {"x": "x", "y": "y", "z": "z", "drag_x": "ax", "drag_y": "ay"}.items():
        log[name] = every_tenth_row(log[source], log)
    return log


def prior(log):
    """About the truth at the first row."""
    first = log.iloc[0]
    attitude = Rotation.from_quat(first[["true_qx", "true_qy", "true_qz", "true_qw"]].tolist())
    velocity = first[["true_vx", "true_vy", "true_vz"]]
    mean = [*first[POSITION], *velocity, *attitude.as_rotvec(), *np.zeros(6)]
    return sl.Gaussian(mean, np.repeat([0.01, 0.05, 0.02, 0.01, 0.1], 3) ** 2)


def rotors(drag):
    """The sensor for a drag per unit mass, as two expressions."""
    bias = sympy.Matrix(sympy.symbols("acc_bias_x acc_bias_y"))
    return sl.Sensor({"drag": sympy.Matrix(drag) + bias}, R=0.1**2)


def model(log, **more):
    return sl.strapdown(prior=prior(log), R=0.005**2, **(DENSITIES | more))


def learned(folder):
    """With the drag and the noise learned on two other flights, from too small a gyro noise."""
    logs = [read(folder, flight) for flight in TRAINING]
    drag = sympy.symbols("drag_ax drag_ay")
    physics = model(
        logs[0],
        sensors={"rotors": rotors(drag)},
        params=dict.fromkeys(drag, 0),
        gyro_noise=DENSITIES["gyro_noise"] / 6,
    )
    unknowns = {drag: BODY_VELOCITY[:2]}
    priors = [prior(log) for log in logs]
    return sl.learn(physics, unknowns, logs, time="t", prior=priors, progress=False).model


def report(options):
    logs = [read(options.data, flight) for flight in TESTS]
    print("\n## Crazyflie: RMS drift after 5 s with no fix, in metres\n")
    print(f"| Model | {' | '.join(TESTS)} |\n|---|---|---|")
    written = {"rotors": rotors(-0.4 * BODY_VELOCITY[:2, :])}
    for name, sensors in {"No drag": {}, "Hand-written drag": written}.items():
        scores = [score(sl.EKF(model(log, sensors=sensors)), log, STARTS, LENGTH) for log in logs]
        print(f"| {name} | {scores[0]:.2f} | {scores[1]:.2f} |")
    found = learned(options.data)
    for kind in (sl.EKF, sl.UKF):
        scores = [score(kind(found.replace(prior=prior(log))), log, STARTS, LENGTH) for log in logs]
        print(f"| Learned drag, {kind.__name__} | {scores[0]:.2f} | {scores[1]:.2f} |")
