"""Offline learning, relearning after a change, and smoothing a state that holds weights."""

import numpy as np
import pandas as pd
import pytest
import sympy
from plants import a, b, plant, record, u, unknowns, v, x
from scipy.optimize import least_squares
from support import close

import statlin as sl
from statlin.cli.demo import pendulum

THETA = sl.Gaussian([0, 1], [[2, 1], [1, 3]])


def linear(theta=THETA, **more):
    model = sl.StateSpace(
        sl.Discrete({x: 0.7 * x + a * u + b}, Q=0.1),
        sl.Sensor({"y": x}, R=0.2),
        prior=sl.Gaussian(1, 1),
        inputs=[u],
        params={a: 0, b: 0},
    )
    return sl.augment(model, {(a, b): theta}, **more)


def regression(records, precision, mean):
    """The exact posterior of (a, b): y is linear in them, with noise that is correlated in time."""
    pull = precision @ mean
    for y, inputs in records:
        k = np.arange(len(y))
        G = np.tril(0.7 ** (k[:, None] - k - 1.0), -1)
        X, decay = G @ np.column_stack([inputs, k**0]), 0.7**k
        noise = np.outer(decay, decay) + 0.1 * G @ G.T + 0.2 * np.eye(len(y))
        precision = precision + X.T @ np.linalg.solve(noise, X)
        pull = pull + X.T @ np.linalg.solve(noise, y - decay)
    return np.linalg.solve(precision, pull), np.linalg.inv(precision)


@pytest.mark.parametrize("passes", [1, 7])
@pytest.mark.parametrize("is_flat", [False, True])
def test_passes_count_every_record_once(form, passes, is_flat):
    y, inputs = record(40)
    records = [(y[:25], inputs[:25]), (y[25:], inputs[25:])]
    f = sl.DualFilter(linear(sl.Gaussian([0, 1], np.inf) if is_flat else THETA), form=form)
    run = f.learn([r[0] for r in records], u=[r[1] for r in records], passes=passes)
    mean, cov = regression(records, np.linalg.inv(THETA.cov) * (not is_flat), THETA.mean)
    close(run.final.mean[1:], mean)
    close(run.final.cov[1:, 1:], cov)
    assert run.mean.shape == (40, 3)
    assert f.t is None


def test_the_rows_are_schmidts_filter_with_the_unknowns_held(form):
    y, inputs = record()
    run = sl.DualFilter(linear(), form=form).learn(y, u=inputs)
    theta, cov = regression([(y, inputs)], np.linalg.inv(THETA.cov), THETA.mean)
    m, P, H = np.append(1, theta), np.eye(3), np.eye(1, 3)
    P[1:, 1:] = cov
    for k in range(len(y)):
        K = H.T * P[0, 0] / (P[0, 0] + 0.2)
        m, rest = m + K[:, 0] * (y[k] - m[0]), np.eye(3) - K @ H
        P = rest @ P @ rest.T + 0.2 * K @ K.T
        close(run.mean[k], m)
        close(run.cov[k], P)
        F = np.array([[0.7, inputs[k], 1], [0, 1, 0], [0, 0, 1]])
        m, P = F @ m, F @ P @ F.T + 0.1 * H.T @ H


def test_records_as_frames_keep_their_index():
    y, inputs = record(30)
    frame = pd.DataFrame({"y": y, "u": inputs}, index=np.arange(100, 130))
    f, shares = sl.DualFilter(linear()), []
    run = f.learn([frame[:20], frame[20:]], progress=shares.append)
    close(run.mean, f.learn([y[:20], y[20:]], u=[inputs[:20], inputs[20:]]).mean)
    assert run.to_frame().index[20] == (1, 120)
    assert shares == sorted(shares)
    assert shares[-1] == 1
    with pytest.raises(ValueError, match="in record 1, the data have no input column 'u'"):
        f.learn([frame, frame[["y"]]])
    with pytest.raises(ValueError, match="an entry for each of the 2 records"):
        f.learn([y, y], u=[inputs] * 3)


@pytest.mark.parametrize("writing", ["sympy", "callable"])
def test_the_polish_finds_the_minimum_that_scipy_finds(writing):
    def run_free(x0, rate, gain, inputs):
        states = [x0]
        for push in inputs[:-1]:
            states.append(states[-1] - rate * np.sin(states[-1]) + gain * push)
        return np.column_stack([states, np.square(states)])

    rng, inputs = np.random.default_rng(1), record(60)[1]
    y = run_free(0.5, 0.3, 0.8, inputs) + rng.normal(0, [0.05, 0.005], (60, 2))
    y[10:20, 0] = y[30] = np.nan
    f = {x: x - a * sympy.sin(x) + b * u}
    if writing == "callable":
        f = lambda x, u, p: x - p["a"] * np.sin(x) + p["b"] * u
    sensors = {"plain": sl.Sensor({"y": x}, R=0.01), "square": sl.Sensor({"z": x**2}, R=0.01)}
    model = sl.StateSpace(
        sl.Discrete(f, Q=1e-4), sensors, prior=sl.Gaussian(0.4, 1), states=[x], inputs=[u],
        params={a: 0, b: 0},
    )  # fmt: skip
    joint = sl.augment(model, {(a, b): sl.Gaussian([0.2, 1], 0.25)})
    found = sl.DualFilter(joint).learn(y, u=inputs, passes=3, polish=30).final

    def whitened(point, std):
        errors = ((y - run_free(*point, inputs)) / std).ravel()
        return np.append(errors[~np.isnan(errors)], (point - [0.4, 0.2, 1]) / [1, 0.5, 0.5])

    best = np.array([0.5, 0.3, 0.8])
    for _ in range(5):
        std = np.sqrt(np.nanmean((y - run_free(*best, inputs)) ** 2, axis=0))
        best = (fit := least_squares(whitened, best, args=(std,))).x
    spread = np.sqrt(np.diag(np.linalg.inv(fit.jac.T @ fit.jac)))[1:]
    assert np.all(np.abs(found.mean[1:] - best[1:]) < 0.02 * spread)
    assert np.all((0.99 * spread < found.std[1:]) & (found.std[1:] < 1.6 * spread))


@pytest.mark.parametrize(
    ("make", "options", "message"),
    [
        (lambda: sl.DualFilter(plant()), {}, "must come from augment"),
        (lambda: sl.DualFilter(linear(drift=0.1)), {"passes": 2}, "use passes=1"),
        (lambda: sl.DualFilter(linear(), adapt="R"), {"polish": 2}, "use passes=1"),
        (lambda: sl.DualFilter(linear(), outliers=sl.Huber()), {"polish": 2}, "least squares"),
        (lambda: sl.DualFilter(linear()), {"passes": 0}, "passes"),
        (lambda: sl.DualFilter(plant(), adapt="weights"), {}, "must come from augment"),
        (lambda: sl.EKF(linear(sl.Gaussian([0, 0], np.inf)), adapt="weights"), {}, "be finite"),
    ],
)
def test_what_cannot_be_learned_is_refused(make, options, message):
    y, inputs = record()
    with pytest.raises(ValueError, match=message):
        make().learn(y, u=inputs, **options)


def test_a_learned_function_can_be_carried_into_another_model():
    (y, inputs), first = record(), sl.augment(plant(), {a: unknowns()[a]})
    final = sl.DualFilter(first).filter(y, u=inputs).final
    second = sl.augment(plant("callable"), {a: first.posterior(final)[a]})
    close(second.prior.mean[2:], final.mean[2:])
    close(second.prior.cov[2:, 2:], final.cov[2:, 2:])


def test_a_learned_function_keeps_its_nominal_value_and_reads_columns_by_name():
    first = sl.augment(plant().replace(params={a: 5}), {a: sl.UnknownFunction([v, u], seed=0)})
    y, inputs = record()
    learned = first.posterior(sl.DualFilter(first).filter(y, u=inputs).final)[a]
    second, expected = sl.augment(plant(), {a: learned}), learned.predict([[0.3, 1.0]]).mean
    assert second.params["a"] == 5
    close(learned.predict(pd.DataFrame({"u": [1.0], "v": [0.3]})).mean, expected)


def test_frozen_uncertainty_does_not_make_passes_count_the_data_again():
    model = sl.StateSpace(
        sl.Discrete({x: 0.5 * x + a + b}, Q=0.1),
        sl.Sensor({"y": x}, R=0.1),
        prior=sl.Gaussian(0, 1),
        params={a: 0, b: 1},
    )
    y = model.simulate(50, seed=0)[1]
    for unknown in (sl.Gaussian(0, 1), sl.UnknownFunction([sympy.Symbol("t") / 50], seed=0)):
        first = sl.augment(model, {a: unknown})
        f = sl.DualFilter(sl.augment(first.freeze(first.prior), {b: sl.Gaussian(0, 1)}))
        once, often = f.filter(y).final, f.learn(y).final
        close([often.mean[1], often.std[1]], [once.mean[1], once.std[1]])


def test_a_jump_that_is_absorbed_in_two_rows_is_reported_and_one_outlier_is_not():
    model = sl.StateSpace(
        sl.Discrete({x: 0.5 * x + a}, Q=1e-3),
        sl.Sensor({"y": x}, R=1e-2),
        prior=sl.Gaussian(0, 0.1),
        params={a: 0},
    )
    f = sl.DualFilter(sl.augment(model, {a: sl.UnknownFunction([x], seed=0)}), adapt="weights")
    y, rows = model.simulate(1100, seed=0)[1][:, 0], np.arange(1100)
    assert f.filter(y + 3 * (1 - 0.5 ** np.maximum(rows - 1000, 0))).changes[0] == 1002
    assert not len(f.filter(y + 1.5 * (rows == 1000)).changes)


@pytest.mark.parametrize("rule", [sl.Taylor(), sl.Moments()])
@pytest.mark.parametrize("t0", [None, -2.0])
def test_the_dense_smoother_equals_the_square_root_one(rule, t0):
    sensors = {
        "two": sl.Sensor({"y": x + b, "z": v}, R=[[0.05, 0.02], [0.02, 0.1]]),
        "one": sl.Sensor({"w": x * v}, R=0.1),
    }
    step = {x: 0.9 * x + 0.1 * v, v: 0.8 * v + a * sympy.cos(x) + sympy.Symbol("c") * x}
    model = plant().replace(dynamics=sl.Discrete(step, Q=[0.01, 0], dt=1), sensors=sensors)
    given = unknowns() | {a: sl.UnknownFunction([x], scale=0.3, hidden=5, seed=0)}
    joint, rng = sl.augment(model, given, drift=1e-3), np.random.default_rng(0)
    y, time = rng.normal(size=(30, 3)), np.cumsum(rng.integers(0, 3, 30)).astype(float)
    y[rng.random(y.shape) < 0.2] = np.nan
    options = {"rule": rule, "t0": t0, "outliers": {"two": sl.Huber(), "one": sl.Gate(0.9)}}
    dense, root = (
        sl.DualFilter(joint, form=form, **options).smooth(y, time=time)
        for form in ("dense", "sqrt")
    )
    close(dense.mean, root.mean)
    close(dense.cov, root.cov)
    close(dense.final.cov, root.final.cov)
    close(dense.loglik, root.loglik)


def test_a_changed_plant_is_relearned():
    def scores(seed, adapt):
        log = pendulum.simulate(seed, doubles_at=2000)
        run = sl.DualFilter(pendulum.joint_model(seed), adapt=adapt).filter(log.y, u=log.u)
        return pendulum.scores(run, log, slice(3000, None))

    fresh, old = (np.median([scores(k, adapt) for k in range(5)], 0) for adapt in ("weights", ()))
    assert fresh[0] < 0.8 * old[0]
    assert fresh[1] < 2.6 < old[1]


def test_a_change_is_reported_however_the_record_is_cut():
    log, joint = pendulum.simulate(0, doubles_at=2000), pendulum.joint_model(0)
    f = sl.DualFilter(joint, adapt="weights")
    run = f.filter(log.y, u=log.u)
    assert 100 < run.changes[run.changes > 20][0] < 103
    assert f.changed_at is None
    parts = [f.advance(log.y[rows], u=log.u[rows]) for rows in (slice(3000), slice(3000, None))]
    close(np.concatenate([part.changes for part in parts]), run.changes)
    assert f.changed_at == run.changes[-1]


def test_a_change_in_one_of_many_outputs_is_not_diluted(form):
    offsets = sympy.symbols("offset:8")
    model = sl.StateSpace(
        sl.Discrete({x: 0.5 * x}, Q=1e-4),
        sl.Sensor({f"y{k}": x + offset for k, offset in enumerate(offsets)}, R=1),
        prior=sl.Gaussian(0, 1e-4),
        params=dict.fromkeys(offsets, 0),
    )
    joint = sl.augment(model, {offsets: sl.Gaussian(np.zeros(8), 9)})
    y = np.random.default_rng(0).normal(size=(400, 8))
    y[300:, 5] += 2.5
    run = sl.DualFilter(joint, adapt="weights", form=form).filter(y)
    assert 300 <= run.changes[-1] < 320
    assert abs(run.mean[-1, 6] - 2.5) < 3 * run.std[-1, 6] < 0.4


@pytest.mark.parametrize("options", [{"form": "sqrt"}, {"rule": sl.Unscented()}])
def test_a_network_too_large_for_a_cubic_step_is_refused(options):
    joint = sl.augment(plant(), {a: sl.UnknownFunction([x], hidden=400, seed=0)})
    with pytest.raises(ValueError, match="1,204 entries"):
        sl.DualFilter(joint, **options)


def test_a_change_too_small_to_inflate_the_innovations_shows_in_their_sign():
    offset = sympy.Symbol("offset")
    model = sl.StateSpace(
        sl.Discrete({x: 0.5 * x}, Q=1e-4),
        sl.Sensor({"y": x + offset}, R=1),
        prior=sl.Gaussian(0, 1e-4),
        params={offset: 0},
    )
    y = np.tile([0.5, -0.5], 300) + np.repeat([0, 1.2], [500, 100])  # squares average under 2
    run = sl.DualFilter(sl.augment(model, {offset: sl.Gaussian(0, 9)}), adapt="weights").filter(y)
    assert len(run.changes) == 1
    assert 500 < run.changes[0] < 525
    assert abs(run.mean[-1, 1] - 1.2) < 0.05
