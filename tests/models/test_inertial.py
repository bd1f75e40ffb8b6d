"""The ready models of an IMU, on motions whose answers are known."""

import runpy

import numpy as np
import pandas as pd
import pytest
import sympy
from scipy.spatial.transform import Rotation as Turn
from support import ROOT

import statlin as sl

STILL = np.tile([0, 0, 0, 0, 0, 9.81, 0, 20, -40.0], (20, 1))
DENSITIES = {"acc_noise": 0.03, "gyro_noise": 0.002, "acc_walk": 0.004, "gyro_walk": 1e-4}


def strapdown(mean=(0,) * 15, **more):
    return sl.strapdown(prior=sl.Gaussian(mean, 0), R=1, **(DENSITIES | more))


def test_strapdown_follows_a_circle_through_its_biases():
    t = np.linspace(0, 8, 3201)
    mounted = Turn.from_rotvec([2, -1, 1])
    biases = [0.01, -0.02, 0.03, 0.1, 0.2, -0.3]
    readings = mounted.inv().apply([[0, 0, 0.5], [0, 0.5, 9.81]]).ravel() + biases
    log = pd.DataFrame([readings] * len(t), columns=["wx", "wy", "wz", "ax", "ay", "az"])
    model = strapdown([0, 0, 0, 1, 0, 0, *mounted.as_rotvec(), *biases])
    result = sl.EKF(model).filter(log.assign(x=np.nan, y=np.nan, z=np.nan), time=t)
    circle = 2 * np.column_stack([np.sin(t / 2), 1 - np.cos(t / 2), 0 * t])
    np.testing.assert_allclose(result.mean[:, :3], circle, atol=0.01)
    turned = Turn.from_rotvec(np.outer(t, [0, 0, 0.5])) * mounted
    assert (result.rotation("att").inv() * turned).magnitude().max() < 1e-9


@pytest.mark.parametrize("dt", [0.01, 0.5])
def test_strapdowns_noise_grows_as_its_densities_say(dt):
    found = sl.EKF(strapdown(), t0=0).predict(dt=dt, u=[0, 0, 9.81, 0, 0, 0])
    expected = np.repeat([0.03 * dt / 2, 0.03, 0.002, 1e-4, 0.004], 3) * np.sqrt(dt)
    np.testing.assert_allclose(found.std, expected)


def test_strapdown_takes_errors_with_parameters():
    wz, gain, offset = sympy.symbols("wz gain offset")
    errors = {"gyro_error": [0, 0, gain * wz], "acc_error": [offset, 0, 0]}
    model = strapdown(**errors, params={gain: 0.25, offset: 0.5})
    found = sl.EKF(model, t0=0).predict(dt=1.0, u=[2, 0, 9.81, 0, 0, 1])
    np.testing.assert_allclose(found.mean[[3, 8]], [1.5, 0.75])


def test_a_density_may_follow_a_further_input():
    shaking = sympy.Symbol("shaking")
    model = strapdown(gyro_noise=0.002 + shaking, inputs=[shaking])
    found = sl.EKF(model, t0=0).predict(dt=4.0, u=[0, 0, 9.81, 0, 0, 0, 0.01])
    np.testing.assert_allclose(found.std[6:9], 0.024)


def test_the_wheels_hold_a_car_as_they_do_in_a_plain_filter(outside, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks" / "machines")
    kitti = runpy.run_path(str(ROOT / "benchmarks" / "machines" / "kitti.py"))
    log = kitti["read"](outside("kitti").parent)
    ekf = sl.EKF(kitti["model"](log, sensors={"wheels": kitti["WHEELS"]}))
    assert kitti["score"](ekf, log, kitti["STARTS"], kitti["LENGTH"]) == pytest.approx(
        12.8, abs=0.1
    )


def test_attitude_finds_a_shaken_imu_and_its_faults():
    rng = np.random.default_rng(0)
    dt, late = 0.01, 2
    t = dt * np.arange(3900)
    moving = np.clip(t - 3, 0, 1)[:, None]
    rates = moving * (2 * np.sin(np.outer(t, [1.1, 0.7, 1.9])) + [1, 0, 0])
    turns = [Turn.from_rotvec([1, 2, -1])]
    for step in Turn.from_rotvec(rates[1:] * dt):
        turns.append(turns[-1] * step)
    truth = Turn.concatenate(turns)
    velocity = moving * 0.4 * np.sin(np.outer(t, [9, 7, 11]))
    force = truth.inv().apply(np.gradient(velocity, dt, axis=0) + np.array([0, 0, 9.8]))
    field = truth.inv().apply([0, 0.2, -0.4])[np.maximum(np.arange(len(t)) - late, 0)]
    imu = np.hstack([rates * [1.008, 1, 1] + [0.01, -0.02, 0.005], force, field])
    imu += rng.normal(0, np.repeat([0.002, 0.03, 0.005], 3), imu.shape)
    imu[1::2, 6:] = np.nan  # the magnetometer runs at half the rate

    model = sl.attitude(imu[:300], dt=dt)
    result = sl.EKF(model).filter(imu)
    errors = np.degrees((result.rotation("att").inv() * truth).magnitude())
    assert np.sqrt(np.mean(errors[2000:] ** 2)) < 1
    last = dict(zip(model.states, result.mean[-1], strict=True))
    assert last["gyro_gain_xx"] == pytest.approx(0.008, abs=0.002)
    assert last["mag_delay"] == pytest.approx(late * dt, abs=0.005)


def test_attitude_with_no_magnetometer_only_levels():
    tilted = Turn.from_rotvec([0.3, -2.0, 0])
    rest = pd.DataFrame([[*tilted.inv().apply([0, 0, 9.8]), 0, 0, 0]], columns=list("abcpqr"))
    model = sl.attitude(rest, dt=0.01, gyro=list("pqr"), acc=list("abc"), mag=None, gyro_gain=0)
    assert model.outputs == tuple("pqrabc")
    assert len(model.states) == 15
    np.testing.assert_allclose(model.prior.mean[:3], tilted.as_rotvec(), atol=1e-12)


def test_attitude_warns_of_a_rest_that_moves():
    with pytest.warns(RuntimeWarning, match="the IMU is not still"):
        sl.attitude(STILL + np.eye(9)[0], dt=0.01)


REFUSALS = {
    "acc must read gravity": lambda: sl.attitude(STILL / 9.81, dt=0.01),
    "no horizontal part": lambda: sl.attitude(STILL * (1 - np.eye(9)[7]), dt=0.01),
    "no row with all of .'mx'": lambda: sl.attitude(STILL + np.array([0] * 8 + [np.nan]), dt=0.01),
    r"rest must have shape \(rows, 9\)": lambda: sl.attitude(STILL[:, :6], dt=0.01),
    "dt must be above 0": lambda: sl.attitude(STILL, dt=0),
    "speed_time must be at least dt, got 0.2 and 1; dt is the seconds": lambda: sl.attitude(
        STILL, dt=1
    ),
    "gyro must name three columns": lambda: strapdown(gyro=["p", "q"]),
    "acc_noise must be at least 0": lambda: strapdown(acc_noise=-1),
    "acc_error must have 3 entries": lambda: strapdown(acc_error=[0, 0]),
    "'gravity' is used twice": lambda: strapdown(params={"gravity": 1.6}),
    "'position' is used twice": lambda: strapdown(sensors={"position": sl.Sensor(1, R=1)}),
    "one entry for each state": lambda: strapdown(np.zeros(9)),
}


@pytest.mark.parametrize("message", REFUSALS)
def test_refusals(message):
    with pytest.raises(ValueError, match=message):
        REFUSALS[message]()
