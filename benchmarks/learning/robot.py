"""Three runs of a real robot, which learns the errors of its motion and of its camera's range."""

import numpy as np
import sympy
from common import chosen, each, learn_by, mean_nees, rms, row, table, use_examples

import statlin as sl

use_examples()
import robot_outliers  # noqa: E402

RUNS = {"mrclam": 0.085, "mrclam_run6_robot3": 0.12, "mrclam_run6_robot5": 0.09}  # targets, m
DT = robot_outliers.DT
DELAY = 4  # steps by which the robot answers a command late

x, y, theta, dv, dw, dr = sympy.symbols("x y theta dv dw dr")
v, w, v_late, w_late = sympy.symbols("v w v_late w_late")
landmark_x, landmark_y = sympy.symbols("landmark_x landmark_y")
east = landmark_x - x
north = landmark_y - y
distance = sympy.sqrt(east**2 + north**2)
bearing = sympy.atan2(
    north * sympy.cos(theta) - east * sympy.sin(theta),
    east * sympy.cos(theta) + north * sympy.sin(theta),
)
UNKNOWNS = {(dv, dw): [v, w, v_late, w_late], dr: [distance, bearing]}


def read(data, name):
    log = robot_outliers.read(data / name)
    late = log.groupby("step")[["v", "w"]].first().shift(DELAY, fill_value=0)
    return log.join(late.add_suffix("_late"), on="step")


def model(log):
    step = {
        x: x + DT * (v + dv) * sympy.cos(theta),
        y: y + DT * (v + dv) * sympy.sin(theta),
        theta: theta + DT * (w + dw),
    }
    camera = {"range": distance + dr, "bearing": bearing}
    return sl.StateSpace(
        sl.Discrete(step, Q=DT * np.square([0.01, 0.01, 0.02]), dt=DT),
        sl.Sensor(camera, R=np.square([0.05, 0.01]), angles=["bearing"]),
        inputs=[v, w, v_late, w_late, landmark_x, landmark_y],
        params={dv: 0, dw: 0, dr: 0},
        angles=[theta],
        prior=sl.Gaussian(log.loc[0, ["x", "y", "theta"]], 1e-4),
    )


def score(log, result):
    """The position's RMSE in metres and the pose's NEES, once each step's sightings are in."""
    last = ~log.step.duplicated(keep="last").to_numpy()
    error = result.mean[last, :3] - log.loc[last, ["x", "y", "theta"]].to_numpy()
    error[:, 2] = (error[:, 2] + np.pi) % (2 * np.pi) - np.pi
    return rms(np.hypot(error[:, 0], error[:, 1])), mean_nees(error, result.cov[last, :3, :3])


def run(data, name, mode):
    log = read(data, name)
    outcome = learn_by(mode, model(log), UNKNOWNS, log, time="t", outliers=sl.Huber())
    return *score(log, outcome.result), outcome.seconds


def report(options):
    columns = ["Run", "Mode", "Position RMSE, m", "Target", "NEES (ideally 3)", "Seconds"]
    table("The MRCLAM robot", *columns)
    cases = [(options.data, name, mode) for mode in options.modes for name in chosen(RUNS, options)]
    finished = each(run, cases, options.jobs)
    for (_, name, mode), (position, nees, seconds) in zip(cases, finished, strict=True):
        row(name, mode, f"{position:.3f}", RUNS[name], f"{nees:.1f}", f"{seconds:.1f}")
