"""Rotations as states and as measurements, against SciPy and against filters in plain NumPy."""

import pickle

import numpy as np
import pandas as pd
import pytest
import sympy
from scipy.integrate import solve_ivp
from scipy.optimize import least_squares
from scipy.spatial.transform import Rotation as Turn

import statlin as sl
from statlin.filterpy import Adapter, wrap


def vector(names):
    return sympy.ImmutableMatrix(sympy.symbols(names))


def exp(r):
    return Turn.from_rotvec(np.array(r, dtype=float))


R = sl.Rotation("att")
w, b, n = vector("wx wy wz"), vector("bx by bz"), vector("nx ny nz")
dt = sympy.Symbol("dt")
STEP = 0.1
UP = [0, 0, 1.0]
START = np.array([2.0, -1.5, 1.2, 0.02, 0, -0.01])
SPREAD = np.array([0.02, 0.01, 0.03, 1e-3, 1e-3, 1e-3])
Q = np.array([1e-4, 4e-4, 2e-4, 1e-6, 1e-6, 1e-6])
NOISE = np.array([0.004, 0.001, 0.002])
SEEN = {
    "up": sl.Sensor({"up": R.inv().apply(UP)}, R=NOISE),
    "camera": sl.Sensor({"seen": R}, R=NOISE),
}
STEPPED = sl.Discrete({R: R * sl.Rotation.from_rotvec((w - b) * dt), b: b}, Q=Q, dt=STEP)
FLOWING = sl.Continuous({R: w - b, b: 0}, Qc=Q / STEP)


def tumbling(dynamics=STEPPED, sensors=SEEN, **more):
    return sl.StateSpace(dynamics, sensors, prior=sl.Gaussian(START, SPREAD), inputs=w, **more)


def record(rows, seed=0):
    """A body that turns past π every few seconds, simulated with SciPy alone."""
    rng = np.random.default_rng(seed)
    t = STEP * np.arange(rows)
    u = np.column_stack([2 + np.sin(t), 2 * np.cos(0.7 * t), 1.5 * np.sin(1.3 * t + 1)])
    first = np.sqrt(SPREAD) * rng.standard_normal(6)
    turn, bias = exp(START[:3]) * exp(first[:3]), START[3:] + first[3:]
    x, y = [], []
    for rate in u:
        up, seen = np.sqrt(NOISE) * rng.standard_normal((2, 3))
        x.append([*turn.as_rotvec(), *bias])
        y.append([*(turn.inv().apply(UP) + up), *(turn * exp(seen)).as_rotvec()])
        noise = np.sqrt(Q) * rng.standard_normal(6)
        turn, bias = turn * exp((rate - bias) * STEP) * exp(noise[:3]), bias + noise[3:]
    return np.array(x), np.array(y), {"time": t, "u": u}


X, Y, ROWS = record(40)


def minus(x, origin):
    x, origin = np.array(x), np.array(origin)
    turn = (exp(origin[..., :3]).inv() * exp(x[..., :3])).as_rotvec()
    return np.concatenate([turn, x[..., 3:] - origin[..., 3:]], axis=-1)


def plus(x, offset):
    x, offset = np.array(x), np.array(offset)
    turn = (exp(x[..., :3]) * exp(offset[..., :3])).as_rotvec()
    return np.concatenate([turn, x[..., 3:] + offset[..., 3:]], axis=-1)


def slope(f, size=6):
    return np.column_stack([(f(e) - f(-e)) / 2e-6 for e in 1e-6 * np.eye(size)])


def moved(x, rate):
    return plus(x, [*((rate - x[3:]) * STEP), 0, 0, 0])


def reframed(P, shift):
    T = np.eye(6)
    T[:3, :3] = exp(-shift[:3]).as_matrix()
    return T @ P @ T.T, T


def error_state_filter(y, u):
    """Filtered and smoothed moments, with slopes by differences of SciPy's rotations."""
    m, P = START, np.diag(SPREAD)
    means, covs, links = [], [], []
    for k, row in enumerate(y):
        C = np.zeros((6, 6))
        if k:
            before, m = m, moved(m, u[k - 1])
            F = slope(lambda e, x=before, k=k, m=m: minus(moved(plus(x, e), u[k - 1]), m))
            C, P = P @ F.T, F @ P @ F.T + np.diag(Q)
        gain = C @ np.linalg.inv(P)
        predicted = P
        total, frame = np.zeros(6), np.eye(6)
        for sensor in range(2):
            if sensor == 0:
                H = slope(lambda e, m=m: exp(plus(m, e)[:3]).inv().apply(UP))
                residual = row[:3] - exp(m[:3]).inv().apply(UP)
            else:
                H, residual = np.eye(3, 6), minus(row[3:], m[:3])
            K = P @ H.T @ np.linalg.inv(H @ P @ H.T + np.diag(NOISE))
            shift = K @ residual
            total += frame.T @ shift
            m, (P, T) = plus(m, shift), reframed(P - K @ H @ P, shift)
            frame = T @ frame
        means.append(m)
        covs.append(P)
        links.append((gain, predicted, total, frame))
    shift, P = np.zeros(6), covs[-1]
    smoothed = [(means[-1], P)]
    for k in range(len(y) - 1, 0, -1):
        gain, predicted, total, frame = links[k]
        shift = gain @ (total + frame.T @ shift)
        P = covs[k - 1] + gain @ (frame.T @ P @ frame - predicted) @ gain.T
        smoothed.insert(0, (plus(means[k - 1], shift), reframed(P, shift)[0]))
    return (np.array(means), np.array(covs)), tuple(map(np.array, zip(*smoothed, strict=True)))


@pytest.fixture(scope="module")
def reference():
    return error_state_filter(Y, ROWS["u"])


def assert_near(result, moments, share):
    """Within this share of the standard deviations."""
    mean, cov = moments
    std = np.sqrt(np.diagonal(cov, axis1=-2, axis2=-1))
    assert np.abs(minus(result.mean, mean) / std).max() < share
    assert np.abs((result.cov - cov) / std[..., None] / std[..., None, :]).max() < share


def test_expressions_agree_with_scipy():
    q = sympy.symbols("qw qx qy qz")
    made = R * sl.Rotation.from_quat(*q).inv() * sl.Rotation.from_rotvec(w)
    values = sympy.lambdify(
        [vector("att_x att_y att_z"), q, w], [made.as_matrix(), made.apply([1, 2, 3])], cse=True
    )
    for r, turn in [
        ([2, -1.5, 1.2], [0, 0, 0]),
        ([0, 0, 0], [0, 5, 1]),
        ([0, np.pi, 0], [1e-9] * 3),
    ]:
        expected = exp(r) * Turn.from_quat([2, 3, 4, -1]).inv() * exp(turn)
        matrix, turned = values(r, [-1, 2, 3, 4], turn)
        np.testing.assert_allclose(matrix, expected.as_matrix(), atol=1e-14)
        np.testing.assert_allclose(turned.ravel(), expected.apply([1, 2, 3]), atol=1e-14)


def test_vectors_are_spread_over_their_entries():
    p, v = vector("x y"), vector("vx vy")
    dynamics = sl.Discrete({p: p + v * dt, v: v}, Q=0.1)
    sensor = sl.Sensor({"at": p, ("a", "b"): 2 * v, "long": sympy.Matrix([p, v])}, R=1)
    model = sl.StateSpace(dynamics, sensor, prior=sl.Gaussian([0, 0, 1, 2], 1))
    assert model.states == ("x", "y", "vx", "vy")
    assert model.outputs == ("at_x", "at_y", "a", "b", "long_0", "long_1", "long_2", "long_3")
    np.testing.assert_allclose(model.linearize([0] * 4, dt=3).H, np.eye(4) + 3 * np.eye(4, k=2))
    H = model.linearize([0] * 4, sensor="sensor").H
    np.testing.assert_allclose(H, np.vstack([np.diag([1, 1, 2, 2]), np.eye(4)]))


@pytest.mark.parametrize("turn", [[0, 0, 0], [1e-9, 0, 0], [0, np.pi, 0], [2, -1.5, 1.2]])
@pytest.mark.parametrize("rate", [[0, 0, 0], [20, -30, 5]])
def test_slopes_are_of_small_turns(turn, rate):
    x, rate = np.array([*turn, 0, 0, 0.0]), np.array(rate, dtype=float)
    expected = slope(lambda e: minus(moved(plus(x, e[:6]), rate + e[6:]), moved(x, rate)), 9)
    for dynamics in (STEPPED, FLOWING):
        H, offset, _ = tumbling(dynamics).linearize(x, u=rate, dt=STEP)
        np.testing.assert_allclose(H, expected, atol=1e-7)
        assert np.abs(minus(H @ [*x, *rate] + offset, moved(x, rate))).max() < 1e-7


@pytest.mark.parametrize("form", ["sqrt", "dense"])
def test_filter_and_smoother_match_a_plain_error_state_filter(form, reference):
    ekf = sl.EKF(tumbling(), form=form)
    assert_near(ekf.filter(Y, **ROWS), reference[0], 1e-6)
    assert_near(ekf.smooth(Y, **ROWS), reference[1], 1e-6)


class CentralDifferences:
    def linearize(self, f, at):
        H = slope(lambda e: f(at.mean + e), len(at.mean))
        return H, f(at.mean) - H @ at.mean, np.zeros((len(H), len(H)))


class Borrowed:
    def linearize(self, f, at):
        return sl.Unscented().linearize(f, at)


def test_rules_in_python_see_small_turns(reference):
    own = sl.GaussianFilter(tumbling(), rule=CentralDifferences())
    assert_near(own.filter(Y, **ROWS), reference[0], 1e-6)
    compiled = sl.GaussianFilter(tumbling(), rule=sl.Unscented()).filter(Y, **ROWS)
    borrowed = sl.GaussianFilter(tumbling(), rule=Borrowed()).filter(Y, **ROWS)
    assert_near(borrowed, (compiled.mean, compiled.cov), 1e-7)


NOISY = sl.Discrete(
    {R: R * sl.Rotation.from_rotvec((w - b) * dt) * sl.Rotation.from_rotvec(n), b: b},
    Q=Q * [0, 0, 0, 1, 1, 1],
    noise={n: Q[:3]},
    dt=STEP,
)
CALLED = {**SEEN, "up": sl.Sensor(lambda x: exp(x[:3]).inv().apply(UP), R=NOISE)}
FILTERS = {
    "UKF": (lambda: sl.UKF(tumbling()), 0.15),
    "dense UKF": (lambda: sl.UKF(tumbling(), form="dense"), 0.15),
    "grid": (lambda: sl.GaussianFilter(tumbling(), rule=sl.GaussHermite(2)), 0.15),
    "iterated": (lambda: sl.EKF(tumbling(), iterations=3), 0.25),
    "iterated UKF": (lambda: sl.UKF(tumbling(), iterations=3), 0.25),
    "continuous": (lambda: sl.EKF(tumbling(FLOWING)), 0.15),
    "continuous UKF": (lambda: sl.UKF(tumbling(FLOWING)), 0.2),
    "noise symbols": (lambda: sl.EKF(tumbling(NOISY)), 1e-6),
    "noise symbols UKF": (lambda: sl.UKF(tumbling(NOISY)), 0.15),
    "callable": (lambda: sl.EKF(tumbling(sensors=CALLED)), 1e-5),
}


@pytest.mark.parametrize("name", FILTERS)
def test_other_gaussian_filters_agree(name, reference):
    make, share = FILTERS[name]
    assert_near(make().filter(Y, **ROWS), reference[0], share)
    assert_near(make().smooth(Y, **ROWS), reference[1], share)


@pytest.mark.parametrize("dynamics", [STEPPED, FLOWING, NOISY], ids=["step", "flow", "symbols"])
def test_samples_agree(dynamics, reference):
    model = tumbling(dynamics)
    first = {name: values[:12] for name, values in ROWS.items()}
    moments = [each[:12] for each in reference[0]]
    assert_near(sl.EnKF(model, members=1500, seed=0).filter(Y[:12], **first), moments, 0.3)
    particles = sl.ParticleFilter(model, particles=20_000, seed=0)
    assert_near(particles.filter(Y[:12], **first), moments, 0.6)


def test_particles_smooth():
    dynamics = sl.Discrete({R: R * sl.Rotation.from_rotvec(w * dt)}, Q=0.002, dt=STEP)
    model = sl.StateSpace(dynamics, SEEN["camera"], prior=sl.Gaussian(START[:3], 0.01), inputs=w)
    first = {name: values[:12] for name, values in ROWS.items()}
    exact = sl.EKF(model).smooth(Y[:12, 3:], **first)
    found = sl.ParticleFilter(model, particles=3000, seed=0).smooth(Y[:12, 3:], **first)
    assert_near(found, (exact.mean, exact.cov), 0.4)


def test_modes_mix_across_the_half_turn():
    """Two means 0.1 either side of π are 0.2 apart, and not 6."""
    still = sl.Discrete({R: R}, Q=0)
    modes = [
        sl.EKF(sl.StateSpace(still, SEEN["camera"], prior=sl.Gaussian([0, 0, z], 0.01)))
        for z in (np.pi - 0.1, 0.1 - np.pi)
    ]
    result = sl.IMM(modes, transition=[[0.5, 0.5], [0.5, 0.5]]).filter(np.full((2, 3), np.nan))
    np.testing.assert_allclose(np.abs(result.mean), [[0, 0, np.pi]] * 2, atol=1e-12)
    np.testing.assert_allclose(result.std**2, [[0.01, 0.01, 0.02]] * 2)
    np.testing.assert_allclose(np.abs(result.outputs.mean), [[0, 0, np.pi]] * 2, atol=1e-12)


def test_like_modes_are_one_filter(reference):
    imm = sl.IMM([sl.EKF(tumbling()), sl.UKF(tumbling())], transition=[[0.9, 0.1], [0.1, 0.9]])
    assert_near(imm.filter(Y, **ROWS), reference[0], 0.1)


@pytest.mark.parametrize("kind", [sl.EKF, sl.UKF])
def test_nees_lies_in_its_band_through_turns_past_pi(kind):
    x, y, rows = record(1000, seed=1)
    assert (np.abs(np.diff(x[:, :3], axis=0)).max(axis=1) > np.pi).sum() > 20
    for result in (kind(tumbling()).filter(y, **rows), kind(tumbling()).smooth(y, **rows)):
        errors = minus(x, result.mean)
        nees = np.einsum("ti,tij,tj->t", errors, np.linalg.inv(result.cov), errors).mean()
        found = result.diagnose(x)
        assert found.nees == pytest.approx(nees)
        assert found.nees_band[0] < nees < found.nees_band[1]


@pytest.mark.parametrize("dynamics", [STEPPED, FLOWING, NOISY], ids=["step", "flow", "symbols"])
def test_simulated_noise_is_of_small_turns(dynamics):
    u = np.tile([0.5, 1, -0.3], (3000, 1))
    x, y = tumbling(dynamics).simulate(STEP * np.arange(3000), u=u, seed=0)
    assert np.linalg.norm([x[:, :3], y[:, 3:]], axis=2).max() <= np.pi
    ahead = plus(x[:-1], np.hstack([(u[1:] - x[:-1, 3:]) * STEP, np.zeros((2999, 3))]))
    np.testing.assert_allclose(minus(x[1:], ahead).var(axis=0), Q, rtol=0.1)
    np.testing.assert_allclose(minus(y[:, 3:], x[:, :3]).var(axis=0), NOISE, rtol=0.1)


def test_a_free_body_is_integrated_over_many_turns():
    inertia = np.array([1.0, 2.0, 3.0])
    momentum = sympy.diag(1, 2, 3) * w
    spin = sympy.diag(1, 2, 3).inv() * momentum.cross(w)
    start = [0.3, 0.2, -0.1, 0.4, 3.0, 0.2]
    dynamics = sl.Continuous({R: R.inv().apply([0, 0, 0.5]) + w, w: spin})
    model = sl.StateSpace(dynamics, SEEN["camera"], prior=sl.Gaussian(start, 1e-6))

    def rate(t, state):
        C, omega = state[:9].reshape(3, 3), state[9:]
        turning = C @ np.cross(np.eye(3), omega + C.T @ [0, 0, 0.5])
        return [*turning.ravel(), *(np.cross(inertia * omega, omega) / inertia)]

    def end(x):
        first = [*exp(x[:3]).as_matrix().ravel(), *x[3:]]
        last = solve_ivp(rate, (0, 6), first, "DOP853", rtol=1e-12, atol=1e-12).y[:, -1]
        return np.array([*Turn.from_matrix(last[:9].reshape(3, 3)).as_rotvec(), *last[9:]])

    found = sl.EKF(model, t0=0).predict(to=6.0)
    centre = end(np.array(start))
    F = slope(lambda e: minus(end(plus(start, e)), centre))
    assert np.abs(minus(found.mean, centre)).max() < 1e-5
    np.testing.assert_allclose(found.cov / 1e-6, F @ F.T, atol=1e-3 * np.abs(F @ F.T).max())


def test_iterating_finds_the_most_probable_turn():
    spread = np.array([0.5, 0.1, 0.3])
    seen = sl.Sensor({"up": R.inv().apply(UP)}, R=10 * NOISE)
    model = sl.StateSpace(sl.Discrete({R: R}), seen, prior=sl.Gaussian(START[:3], spread))
    y = exp(plus(START[:3], [0.7, -0.5, 0.4])).inv().apply(UP)

    def misfit(x):
        seen = (y - exp(x).inv().apply(UP)) / np.sqrt(10 * NOISE)
        return np.array([*(minus(x, START[:3]) / np.sqrt(spread)), *seen])

    best = least_squares(misfit, START[:3], xtol=1e-14, ftol=1e-14).x
    J = slope(lambda e: misfit(plus(best, e)), 3)
    for form in ("sqrt", "dense"):
        found = sl.EKF(model, iterations=50, form=form).filter([y]).final
        assert_near(found, (best, np.linalg.inv(J.T @ J)), 1e-3)


def test_a_heading_that_no_sensor_sees_stays_unseen():
    model = sl.StateSpace(sl.Discrete({R: R}), SEEN["up"], prior=sl.Gaussian([0.1, 0, 0], 0.25))
    y = UP + np.sqrt(NOISE) * np.random.default_rng(0).standard_normal((500, 3))
    result = sl.EKF(model).filter(y)
    up = result.rotation(R)[-1].inv().apply(UP)
    assert up @ result.cov[-1] @ up == pytest.approx(0.25)


def test_a_diffuse_rotation_is_resolved_by_measuring_it():
    model = tumbling(sensors=SEEN["camera"])
    diffuse = model.replace(prior=sl.Gaussian([0, 0, 0, *START[3:]], [np.inf] * 3 + [1e-3] * 3))
    isotropic = sl.Sensor({"seen": R}, R=0.002)
    ekf = sl.EKF(diffuse.replace(sensors=isotropic))
    prior = sl.Gaussian([*Y[0, 3:], *START[3:]], [0.002] * 3 + [1e-3] * 3)
    known = sl.EKF(model.replace(sensors=isotropic, prior=prior))
    later = np.vstack([np.full(3, np.nan), Y[1:, 3:]])
    for method in ("filter", "smooth"):
        expected = getattr(known, method)(later, **ROWS)
        assert_near(getattr(ekf, method)(Y[:, 3:], **ROWS), (expected.mean, expected.cov), 1e-6)


def with_quaternions(y):
    quaternions = exp(y[:, 3:]).as_quat()[:, [3, 0, 1, 2]]
    return np.hstack([y[:, :3], quaternions * np.resize([1, -1, -2], (len(y), 1))])


def test_quaternions_of_either_sign_are_read_wherever_data_are():
    ekf = sl.EKF(tumbling())
    expected = ekf.filter(Y, **ROWS).mean
    wide = with_quaternions(Y)
    names = ["up_x", "up_y", "up_z", "seen_w", "seen_x", "seen_y", "seen_z"]
    frame = pd.DataFrame(wide, columns=names).iloc[:, ::-1]
    frame[["wx", "wy", "wz"]] = ROWS["u"]
    table = pd.concat([frame.assign(id=1), frame.assign(id=2)])
    found = [
        ekf.filter(wide, **ROWS).mean,
        ekf.filter(wide.tolist(), **ROWS).mean,
        ekf.filter(frame).mean,
        ekf.filter(np.stack([wide, wide]), **ROWS).mean[1],
        ekf.filter([frame, frame]).mean[1],
        ekf.filter(table, by="id")[2].mean,
    ]
    for means in found:
        np.testing.assert_allclose(means, expected, atol=1e-10)
    stream, wrapped = ekf.copy(), wrap(ekf.copy())
    for k, (t, u) in enumerate(zip(ROWS["time"], ROWS["u"], strict=True)):
        if k % 3 == 0:
            stream.update(wide[k], t=t, u=u)
        elif k % 3 == 1:
            stream.update(frame.iloc[k], t=t, u=u)
        else:
            stream.update(wide[k, :3], t=t, u=u, sensor="up")
            assert stream.innovation(wide[k - 1 : k + 1, 3:], sensor="camera").nis.argmin() == 1
            stream.update(dict(zip(names[3:], wide[k, 3:], strict=True)), sensor="camera")
    np.testing.assert_allclose(stream.state.mean, expected[-1], atol=1e-10)
    wrapped.update(wide[0])
    np.testing.assert_allclose(np.ravel(wrapped.x), expected[0], atol=1e-10)


def test_four_names_are_a_quaternions_columns():
    names = ["q0", "q1", "q2", "q3"]
    ekf = sl.EKF(tumbling(sensors=sl.Sensor(R, R=NOISE, outputs=names)))
    frame = pd.DataFrame(with_quaternions(Y)[:, 3:], columns=names)
    np.testing.assert_allclose(ekf.filter(frame, **ROWS).mean, ekf.filter(Y[:, 3:], **ROWS).mean)
    with pytest.raises(ValueError, match="no output column 'q0'"):
        ekf.filter(frame.drop(columns="q0"), **ROWS)


def test_streams_take_late_data_and_look_back(reference):
    ekf = sl.EKF(tumbling(), max_delay=1.0, lag=5)
    for k in [*range(30), 31, 32, 30, *range(33, 40)]:
        ekf.update(Y[k], t=ROWS["time"][k], u=ROWS["u"][k])
    assert_near(ekf.state, [each[-1] for each in reference[0]], 1e-6)
    assert_near(ekf.lagged, [each[-6] for each in reference[1]], 1e-6)


def test_forecasts_and_results_give_scipys_rotations():
    result = sl.EKF(tumbling()).filter(Y, **ROWS)
    ahead = result.forecast(20, u=np.tile(ROWS["u"][-1], (20, 1)))
    expected = result.rotation("att")[-1] * exp(2.0 * (ROWS["u"][-1] - result.mean[-1, 3:]))
    assert (ahead.rotation(R)[-1].inv() * expected).magnitude() < 1e-12
    np.testing.assert_allclose(ahead.outputs.mean[:, 3:], ahead.mean[:, :3], atol=1e-12)
    np.testing.assert_allclose(ahead.outputs.cov[:, 3:, 3:], ahead.cov[:, :3, :3] + np.diag(NOISE))


def test_tune_finds_the_noise_of_a_measured_rotation():
    _, y, rows = record(300, seed=2)
    sensors = {**SEEN, "camera": sl.Sensor({"seen": R}, R=sympy.Symbol("r") * NOISE)}
    model = tumbling(sensors=sensors, params={"r": 20.0})
    tuned = sl.tune(model, with_quaternions(y), free="r", **rows)
    assert tuned.model.params["r"] == pytest.approx(1, rel=0.15)


def test_unknowns_are_learned_beside_a_rotation():
    x, y, rows = record(400, seed=3)
    gain, lift = sympy.symbols("gain lift")
    dynamics = sl.Discrete(
        {R: R * sl.Rotation.from_rotvec((gain * w - b) * dt), b: b}, Q=Q, dt=STEP
    )
    model = tumbling(dynamics, params={gain: 0.9})
    found = sl.DualFilter(sl.augment(model, {gain: sl.Gaussian(0.9, 0.04)})).filter(y, **rows)
    assert abs(found.mean[-1, -1] - 1) < 3 * found.std[-1, -1] < 0.03

    up = R.inv().apply(UP)
    sensors = {**SEEN, "up": sl.Sensor({"up": up + sympy.Matrix([lift, 0, 0])}, R=NOISE)}
    y[:, 0] += 0.3 * exp(x[:, :3]).inv().apply(UP)[:, 2]
    unknown = sl.UnknownFunction([up[2]], hidden=8, seed=0)
    joint = sl.augment(tumbling(sensors=sensors, params={lift: 0.0}), {lift: unknown})
    result = sl.DualFilter(joint).smooth(y, **rows)
    learned = joint.posterior(result.final)[lift]
    np.testing.assert_allclose(
        learned.predict([[-0.5], [0.5]]).mean.ravel(), [-0.15, 0.15], atol=0.04
    )


def test_models_and_results_are_saved(tmp_path):
    sensors = {**SEEN, "camera": sl.Sensor(R, R=NOISE, outputs=["q0", "q1", "q2", "q3"])}
    for dynamics in (NOISY, FLOWING):
        result = sl.EKF(tumbling(dynamics, sensors)).filter(Y, **ROWS)
        sl.save(tumbling(dynamics, sensors), tmp_path / "model.npz")
        loaded = sl.load(tmp_path / "model.npz")
        assert loaded.dynamics.f == dynamics.f
        for model in (loaded, pickle.loads(pickle.dumps(loaded))):
            again = sl.EKF(model).filter(with_quaternions(Y), **ROWS)
            np.testing.assert_allclose(again.mean, result.mean, atol=1e-10)
        sl.save(result, tmp_path / "result.npz")
        assert (
            sl.load(tmp_path / "result.npz").rotation("att").approx_equal(result.rotation(R)).all()
        )


def test_vectors_and_rotations_may_name_states_inputs_and_params():
    mount = sl.Rotation("mount")
    dynamics = sl.Discrete({R: R * mount * sl.Rotation.from_rotvec(n + w), b: b})
    names = {"states": [R, b], "inputs": [mount], "params": {n: [0, 0, 0.5], w: 0}}
    model = sl.StateSpace(dynamics, SEEN, prior=sl.Gaussian(START, 0), **names)
    found = sl.EKF(model).predict(u=[1, 0, 0]).mean[:3]
    np.testing.assert_allclose(
        found, (exp(START[:3]) * exp([1, 0, 0]) * exp([0, 0, 0.5])).as_rotvec()
    )


def test_printing_spares_the_reader_a_rotations_formula():
    sensors = {"along": sl.Sensor({"along": R.inv().apply(b)[0]}, R=1), **SEEN}
    shown = str(tumbling(FLOWING, sensors))
    assert "att's rate about x = -bx + wx" in shown
    assert "measured along = att[0, 0]*bx + att[1, 0]*by + att[2, 0]*bz" in shown
    assert "sqrt" not in shown


def filtered(y):
    return sl.EKF(tumbling(sensors=SEEN["camera"])).filter([y], u=[[0, 0, 0]])


def mixed_modes():
    plain = sl.Discrete({vector("att_x att_y att_z"): 0, b: b})
    return sl.IMM([sl.EKF(tumbling()), sl.EKF(tumbling(plain))], transition=np.eye(2))


REFUSALS = {
    "must be a Rotation, such as": lambda: sl.Discrete({R: w}),
    "must be its angular rate": lambda: sl.Continuous({R: R}),
    "is a Rotation, so the key must be": lambda: sl.Discrete({w: R}),
    "must be one made by name": lambda: sl.Discrete({R.inv(): R}),
    "f must be a dict": lambda: sl.Discrete(R),
    "must have 3 entries, got 2": lambda: sl.Discrete({w: [1, 2]}),
    "must have 3 entries, got 1": lambda: sl.Continuous({R: w[0]}),
    "must be a vector, got a matrix": lambda: sl.Sensor({"C": R.as_matrix()}, R=1),
    "three names, for a rotation vector, or four": lambda: sl.Sensor(R, R=1, outputs=["a", "b"]),
    "'att_x' is used twice": lambda: sl.Discrete({R: R, "att_x": 0}),
    "turn a vector with apply": lambda: R * w,
    "v must have 3 entries": lambda: R.apply([1, 2]),
    "v takes SymPy expressions": lambda: R.apply(["1", "2", "3"]),
    "real and finite": lambda: sl.Rotation.from_rotvec([0, np.nan, 0]),
    "zero length": lambda: sl.Rotation.from_quat(0, 0, 0, 0),
    "none of them can be among the angles": lambda: tumbling(angles="att_y"),
    "part of a rotation, so it cannot have bounds": lambda: tumbling(bounds={"att_y": (-2, 2)}),
    "a rotation that is partly NaN": lambda: filtered([0, np.nan, 0]),
    "at row 0 is partly NaN": lambda: filtered([1, np.nan, 0, 0]),
    "at row 0 is zero": lambda: filtered([0, 0, 0, 0]),
    "must be finite": lambda: filtered([np.inf, 0, 0, 0]),
    "no rotation 'b'; its rotations are .'att'.": lambda: filtered([0, 0, 0]).rotation("b"),
    "cannot take a model with a Rotation": lambda: Adapter(tumbling()),
    "only as a key of a dict f": lambda: tumbling(sl.Discrete(lambda x: x), states=[R, b]),
    "would become three plain numbers": lambda: tumbling().replace(dynamics=sl.Discrete(np.eye(6))),
    "rotation takes one series": lambda: (
        sl.EKF(tumbling()).filter(np.stack([Y, Y]), **ROWS).rotation("att")
    ),
    "is a rotation in some filters": mixed_modes,
}


@pytest.mark.parametrize("message", REFUSALS)
def test_refusals(message):
    with pytest.raises((TypeError, ValueError, RuntimeError), match=message):
        REFUSALS[message]()


@pytest.mark.parametrize("pattern", ["q{}", "{}", "Quat {} (raw)"])
@pytest.mark.parametrize("letters", ["xyzw", "XYZW"])
def test_a_quaternion_named_with_w_last_is_refused(pattern, letters):
    names = tuple(map(pattern.format, letters))
    with pytest.raises(ValueError, match="must have w first"):
        sl.Sensor({names: R}, R=NOISE)
    with pytest.raises(ValueError, match="must have w first"):
        tumbling(sensors=sl.Sensor(R, R=NOISE, outputs=names))
