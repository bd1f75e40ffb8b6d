"""`Result.sample`, against the joint Gaussian of all the rows."""

import dataclasses

import numpy as np
import pandas as pd
import pytest
import sympy
from scipy.linalg import block_diag
from scipy.spatial.transform import Rotation
from support import ROOT, OwnRule, Problem, close, swing

import statlin as sl
from statlin.estimators.filters import paths, smoothing
from statlin.support.facade import inside

DRAWS = 20_000
x, v, a, n = sympy.symbols("x v a n")
LEVEL = sl.StateSpace(sl.Discrete(1, Q=1), sl.Sensor(1, R=1), prior=sl.Gaussian(0, 1))


def joint(F, H, Q, R, mean, P, y, push=None):
    """The mean and covariance of all the states end to end, given y. F and Q may be by step."""
    y = np.reshape(y, (len(y), -1))
    rows, size = len(y), len(mean)
    F, Q = (M if np.ndim(M) == 3 else [np.atleast_2d(M)] * (rows - 1) for M in (F, Q))
    reach = np.eye(rows * size)
    for k in range(1, rows):
        reach[k * size : (k + 1) * size] += F[k - 1] @ reach[(k - 1) * size : k * size]
    pushes = np.zeros((rows - 1, size)) if push is None else push[:-1]
    centre = reach @ np.append(mean, pushes)
    C = reach @ block_diag(P, *Q) @ reach.T
    seen = ~np.isnan(y.ravel())
    G = block_diag(*[H] * rows)[seen]
    gain = np.linalg.solve(G @ C @ G.T + block_diag(*[R] * rows)[np.ix_(seen, seen)], G @ C).T
    return centre + gain @ (y.ravel()[seen] - G @ centre), C - gain @ G @ C


def check(drawn, mean, cov, effective=None):
    """Every mean, and every covariance across rows, to within 4.5 standard errors."""
    flat = drawn.reshape(len(drawn), -1)
    std = np.sqrt(np.diag(cov).clip(0))
    allowed = 4.5 / np.sqrt(effective or len(drawn))
    assert np.all(np.abs(flat.mean(axis=0) - mean) <= allowed * std + 1e-6)
    assert np.all(
        np.abs(np.cov(flat.T) - cov) <= allowed * np.hypot(np.outer(std, std), cov) + 1e-6
    )


def exact(p):
    return joint(p.F, p.H, p.Q, p.R, p.mean, p.P, p.y, p.u @ p.B.T)


@pytest.mark.parametrize("form", ["sqrt", "dense"])
@pytest.mark.parametrize("rule", [sl.Taylor(), sl.Unscented(), sl.GaussHermite(), OwnRule()])
def test_every_rule_and_form_draws_from_the_joint_posterior(rule, form):
    p = Problem.random(0)
    result = sl.GaussianFilter(p.model("callable"), rule=rule, form=form).smooth(p.y, u=p.u)
    drawn = result.sample(DRAWS, seed=0)
    assert drawn.shape == (DRAWS, 8, 3)
    check(drawn, *exact(p))


def test_a_tape_in_stretches_and_draws_in_pieces(monkeypatch):
    monkeypatch.setattr(smoothing, "TAPE_NUMBERS", 1)
    monkeypatch.setattr(paths, "PIECE", 2 * 3 * (DRAWS + 1))
    p = Problem.random(1, rows=11)
    check(sl.KF(p.model()).smooth(p.y, u=p.u).sample(DRAWS, seed=0), *exact(p))


def test_singular_noise_leaves_its_constraints_exact():
    F, Q = np.array([[1, 1], [0, 1.0]]), np.outer([0.5, 1], [0.5, 1])
    sensor = sl.Sensor(np.eye(2), R=[0, 1])
    model = sl.StateSpace(sl.Discrete(F, Q=Q), sensor, prior=sl.Gaussian([0, 1], [1, 0]))
    y = np.array([[np.nan, 1], [np.nan, 2], [3, np.nan], [np.nan, 0], [np.nan, np.nan]])
    drawn = sl.KF(model).smooth(y).sample(DRAWS, seed=0)
    check(drawn, *joint(F, np.eye(2), Q, np.diag([0, 1]), [0, 1], np.diag([1, 0]), y))
    assert np.abs((drawn[:, 1:] - drawn[:, :-1] @ F.T) @ [2, -1]).max() < 1e-12
    assert np.abs(drawn[:, 2, 0] - 3).max() < 1e-12


@pytest.mark.parametrize("form", ["sqrt", "dense"])
@pytest.mark.parametrize("rows", [4, 7])
def test_a_diffuse_start_at_uneven_and_repeated_times(form, rows):
    t = np.array([0, 0.3, 0.3, 1.5, 1.6, 4, 4.5])[:rows]
    y = np.array([np.nan, 1, 1.4, 2, np.nan, 6, 5])[:rows]
    F = np.array([[[1, dt], [0, 1]] for dt in np.diff(t)])
    Q = np.array([[[dt**3 / 3, dt**2 / 2], [dt**2 / 2, dt]] for dt in np.diff(t)])
    result = sl.KF(sl.constant_velocity("x", Qc=1, R=0.5), form=form).smooth(y, time=t)
    check(result.sample(DRAWS, seed=0), *joint(F, [1, 0], Q, 0.5, [0, 0], 1e6 * np.eye(2), y))


@pytest.mark.parametrize("iterations", [1, 3])
def test_steps_between_the_rows_and_before_the_first(iterations):
    dynamics = sl.Discrete(lambda x: 0.8 * x, Q=1, dt=1)
    model = sl.StateSpace(dynamics, sl.Sensor(1, R=1), prior=sl.Gaussian(3, 1))
    result = sl.EKF(model, t0=0, iterations=iterations).smooth([1, 0, 2], time=[2, 3, 6])
    mean, cov = joint(0.8, 1, 1, 1, [3], 1, [np.nan, np.nan, 1, 0, np.nan, np.nan, 2])
    check(result.sample(DRAWS, seed=0), mean[[2, 3, 6]], cov[np.ix_([2, 3, 6], [2, 3, 6])])


def check_rows(offsets, result):
    """Each row's offsets from the result's mean have the result's covariance."""
    for k, cov in enumerate(result.cov):
        check(offsets[:, k], 0, cov)


@pytest.mark.parametrize(
    "options", [{"iterations": 5}, {"outliers": sl.Huber()}, {"adapt": "R", "form": "dense"}]
)
def test_a_nonlinear_smoother_is_followed_through_its_options(options):
    model = swing()
    y = model.simulate(12, seed=0)[1]
    y[5] += 3
    result = sl.UKF(model, **options).smooth(y)
    check_rows(result.sample(DRAWS, seed=0) - result.mean, result)


def test_angles_cross_their_seam():
    dynamics, sensor = sl.Discrete({x: x}, Q=0.01), sl.Sensor({"y": x}, R=0.04, angles="y")
    model = sl.StateSpace(dynamics, sensor, prior=sl.Gaussian(3, 0.1), angles=[x])
    y = np.array([2.9, 3.1, 3.3, 3.4])
    drawn = sl.EKF(model).smooth((y + np.pi) % (2 * np.pi) - np.pi).sample(DRAWS, seed=0)
    assert np.abs(drawn).max() <= np.pi
    check(drawn % (2 * np.pi), *joint(1, 1, 0.01, 0.04, [3], 0.1, y))


def test_rotations_turn_past_half_a_turn():
    """About one axis the turns add up, so there they follow a random walk's joint law."""
    R = sl.Rotation("att")
    turn = sl.Discrete({R: R * sl.Rotation.from_rotvec([0, 0, 0.5])}, Q=1e-3)
    model = sl.StateSpace(turn, sl.Sensor(R, R=4e-3), prior=sl.Gaussian([0, 0, 2], 0.01))
    angle = np.array([2.05, 2.4, 3.1, 3.45, 4.0])
    y = Rotation.from_rotvec(np.outer(angle, [0, 0, 1])).as_rotvec()
    result = sl.EKF(model).smooth(y)
    drawn = result.sample(DRAWS, seed=0)
    assert np.linalg.norm(drawn, axis=2).max() <= np.pi
    centre = result.rotation("att")
    turns = [(centre[k].inv() * Rotation.from_rotvec(drawn[:, k])).as_rotvec() for k in range(5)]
    offsets = np.stack(turns, axis=1)
    check_rows(offsets, result)
    check(offsets[..., 2], 0, joint(1, 1, 1e-3, 4e-3, [0], 0.01, angle)[1])


def test_trajectories_keep_within_bounds():
    model = LEVEL.replace(bounds={"x0": (0, None)}, prior=sl.Gaussian(1, 1))
    result = sl.EKF(model).smooth([1, -2, -1, 3, 9])
    drawn = result.sample(DRAWS, seed=0)
    assert drawn.min() == 0
    np.testing.assert_allclose(np.median(drawn, axis=0), result.mean, atol=0.03)
    np.testing.assert_allclose(drawn[:, -1].std(), result.std[-1], rtol=0.03)


def test_noise_symbols_move_the_trajectories():
    dynamics = sl.Discrete({x: x + v + n / 2, v: v + n}, noise={n: 0.3})
    model = sl.StateSpace(dynamics, sl.Sensor(x, R=1), prior=sl.Gaussian([0, 0], 1))
    y, Q = [0.0, 1, 3, 2], 0.3 * np.outer([0.5, 1], [0.5, 1])
    expected = joint([[1, 1], [0, 1]], [1, 0], Q, 1, [0, 0], np.eye(2), y)
    check(sl.UKF(model).smooth(y).sample(DRAWS, seed=0), *expected)


def test_an_augmented_model_draws_its_constants_and_allows_for_its_weights():
    dynamics = sl.Discrete({x: x + a + v}, Q=0.1)
    model = sl.StateSpace(dynamics, sl.Sensor(x, R=1), prior=sl.Gaussian(0, 1), params={a: 0, v: 0})
    y = [0.0, 1, 3, 2, 5]
    drawn = sl.EKF(sl.augment(model, {a: sl.Gaussian(0, 4)})).smooth(y).sample(DRAWS, seed=0)
    check(drawn, *joint([[1, 1], [0, 1]], [1, 0], np.diag([0.1, 0]), 1, [0, 0], np.diag([1, 4]), y))
    unknowns = {a: sl.Gaussian(0, 4), v: sl.UnknownFunction([x], hidden=3, seed=0)}
    result = sl.DualFilter(sl.augment(model, unknowns)).smooth(y)
    check_rows(result.sample(DRAWS, seed=0) - result.mean, result)


def test_a_particle_smoother_gives_its_paths():
    y = [1.0, np.nan, -1, 2]
    result = sl.ParticleFilter(LEVEL, particles=8000, seed=0).smooth(y)
    drawn = result.sample(8000, seed=0)
    check(drawn, *joint(1, 1, 1, 1, [0], 1, y), effective=2000)
    close(drawn.mean(axis=0)[:-1], result.mean[:-1])


def test_many_series_are_drawn_apart_in_the_datas_layout():
    y = np.array([[1.0, 2, 0], [5, np.nan, 4]])
    each = [joint(1, 1, 1, 1, [0], 1, one) for one in y]
    mean, cov = np.append(each[0][0], each[1][0]), block_diag(each[0][1], each[1][1])
    drawn = sl.KF(LEVEL).smooth(y[..., None]).sample(DRAWS, seed=0)
    assert drawn.shape == (2, DRAWS, 3, 1)
    check(drawn.swapaxes(0, 1), mean, cov)
    order = [0, 3, 1, 4, 2, 5]
    frame = pd.DataFrame({"y": y.ravel()[order], "id": list("ababab")})
    drawn = sl.KF(LEVEL).smooth(frame, by="id").sample(DRAWS, seed=0)
    assert drawn.shape == (DRAWS, 6, 1)
    check(drawn, mean[order], cov[np.ix_(order, order)])


def test_a_records_own_prior_is_used():
    result = sl.KF(LEVEL).smooth([1.0, 2], prior=sl.Gaussian(5, 0.1))
    check(result.sample(DRAWS, seed=0), *joint(1, 1, 1, 1, [5], 0.1, [1.0, 2]))


@pytest.mark.parametrize(
    ("kf", "y"),
    [
        (sl.KF(LEVEL), [1.0, 2, 0]),
        (sl.KF(LEVEL), np.arange(6.0).reshape(2, 3, 1)),
        (sl.ParticleFilter(LEVEL, particles=200, seed=0), [1.0, 2, 0]),
    ],
)
def test_a_loaded_result_draws_the_same(kf, y, tmp_path):
    result = kf.smooth(y)
    sl.save(result, tmp_path / "smoothed.npz")
    drawn = sl.load(tmp_path / "smoothed.npz").sample(5, seed=1)
    close(drawn, result.sample(5, seed=1))
    assert not np.allclose(drawn, result.sample(5, seed=2))
    sl.save(kf.filter(y), tmp_path / "filtered.npz")
    with pytest.raises(ValueError, match="needs a result of smooth"):
        sl.load(tmp_path / "filtered.npz").sample(5)


def test_a_file_that_does_not_say_how_it_was_made_is_judged_by_its_numbers():
    result = sl.load(ROOT / "tests/saved/0.1/Result.npz")
    check_rows(result.sample(DRAWS, seed=0) - result.mean, result)
    filtered = inside(sl.KF(LEVEL).filter([1.0, 2]))
    with pytest.raises(ValueError, match="needs a result of smooth"):
        sl.Result(dataclasses.replace(filtered, is_smoothed=None)).sample(1)


def test_what_cannot_be_drawn():
    result = sl.KF(LEVEL).smooth([1.0, 2])
    for other in (result.forecast(2), sl.EnKF(LEVEL, members=5).filter([1.0, 2])):
        with pytest.raises(ValueError, match="needs a result of smooth"):
            other.sample(1)
    with pytest.raises(ValueError, match="n must be at least 1"):
        result.sample(0)
    with pytest.raises(ValueError, match="draw fewer"):
        result.sample(10**10)
    with pytest.raises(ValueError, match="'x_rate' at row 0: the data leave its variance infinite"):
        sl.KF(sl.constant_velocity("x", Qc=1, R=1)).smooth([1.0, np.nan]).sample(1)
