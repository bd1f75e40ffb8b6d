"""A DualFilter on a function that is only a list of its arguments."""

import pickle

import numpy as np
import pandas as pd
import pytest
import sympy

import statlin as sl
from statlin.estimators.learning import stream_journal
from statlin.support.facade import inside

x, u, leak, gain = sympy.symbols("x u leak gain")
LEVELS = np.linspace(0.7, 1.4, 8)


def tank(sensors=None, **changes):
    """Its Q is ten times too large, and its R ten times too small."""
    arguments = {"params": {leak: 0.1, gain: 0.1}, "prior": sl.Gaussian(1, 0.01)} | changes
    step = sl.Discrete({x: x + gain * u - leak}, Q=1e-5)
    return sl.StateSpace(step, sensors or sl.Sensor({"level": x}, R=1e-5), inputs=[u], **arguments)


def pumping(rows, low=0.7, high=1.3, seed=0):
    return np.repeat(np.random.default_rng(seed).uniform(low, high, rows // 10 + 1), 10)[:rows]


def plant(pump, opening=0.1):
    """The levels and their readings, when the outflow is opening·√level."""
    rng = np.random.default_rng(1)
    levels = [1.0]
    for flow, own in zip(pump[:-1], np.broadcast_to(opening, len(pump)), strict=False):
        levels.append(levels[-1] + 0.1 * flow - own * np.sqrt(levels[-1]) + rng.normal(0, 1e-3))
    return np.array(levels), levels + rng.normal(0, 0.01, len(pump))


def same(a, b):
    np.testing.assert_array_equal(a.mean, b.mean)
    np.testing.assert_array_equal(a.cov, b.cov)


def kept_rows(dual):
    return sum(len(block.rows.time) for block in inside(dual).stream.notes.blocks)


JOINT = sl.augment(tank(), {leak: [x]})
PUMP = pumping(300)
TRUTH, Y = plant(PUMP)


@pytest.fixture(scope="module")
def run():
    return sl.DualFilter(JOINT).filter(Y, u=PUMP)


@pytest.fixture(scope="module")
def short():
    return sl.DualFilter(JOINT).filter(Y[:70], u=PUMP[:70])


@pytest.fixture
def again(tmp_path):
    def reload(thing, **options):
        sl.save(thing, tmp_path / "thing.npz")
        return sl.load(tmp_path / "thing.npz", **options)

    return reload


def test_it_learns_the_function_and_the_noise(run):
    levels = np.linspace(*np.percentile(TRUTH, [10, 90]), 8)
    belief = JOINT.posterior(run.final)[leak]
    found = belief.predict(levels)
    errors = found.mean[:, 0] - 0.1 * np.sqrt(levels)
    assert np.abs(errors).max() < 1e-3
    assert np.abs(errors / found.std[:, 0]).max() < 4
    assert belief.has_data(levels).all()
    assert not belief.has_data([5.0]).any()
    assert 0.5 < np.mean(((run.mean[:, 0] - TRUTH) / run.std[:, 0])[64:] ** 2) < 2
    frozen = sl.EKF(JOINT.freeze(run.final)).filter(Y, u=PUMP)
    assert 0.7 < frozen.nis.mean() < 1.4


def test_before_the_first_fit_it_is_the_physics_and_has_no_data():
    joint = sl.augment(tank(), {leak: [x], gain: sl.Gaussian(0.1, 1e-4)})
    early = sl.DualFilter(joint).filter(Y[:20], u=PUMP[:20])
    plain = sl.EKF(sl.augment(tank(), {gain: sl.Gaussian(0.1, 1e-4)})).filter(Y[:20], u=PUMP[:20])
    np.testing.assert_allclose(early.mean, plain.mean, rtol=1e-9)
    for at in (early.final, joint.prior):
        belief = joint.posterior(at)[leak]
        assert belief.predict([1.0]).mean.item() == 0.1
        assert np.isinf(belief.predict([1.0]).std).all()
        assert not belief.has_data(LEVELS).any()
    assert joint.freeze(early.final).params[gain] == pytest.approx(plain.mean[-1, 1])


def test_a_belief_with_no_data_says_so(again):
    belief = JOINT.posterior(JOINT.prior)[leak]
    assert "no data yet" in str(belief)
    for call in (belief.plot, lambda: again(belief), lambda: sl.augment(tank(), {leak: belief})):
        with pytest.raises(ValueError, match="nothing has been learned"):
            call()


def by_update(dual):
    for k in range(70):
        dual.update(Y[k], t=k, u=PUMP[k])


def by_predict(dual):
    dual.update(Y[0])
    for k in range(1, 70):
        dual.predict(u=PUMP[k - 1])
        dual.update(Y[k])


def by_advance(dual):
    for rows in np.split(np.arange(70), [5, 32, 33, 64]):
        dual.advance(Y[rows], u=PUMP[rows])


@pytest.mark.parametrize("feed", [by_update, by_predict, by_advance])
def test_streamed_calls_give_what_one_call_does(feed, short):
    dual = sl.DualFilter(JOINT)
    feed(dual)
    same(dual.state, short.final)


def test_sensors_may_report_one_by_one():
    sensors = {name: sl.Sensor({name: x}, R=1e-4) for name in "ab"}
    joint = sl.augment(tank(sensors), {leak: [x]})
    both = np.column_stack([Y, TRUTH + np.random.default_rng(2).normal(0, 0.01, len(Y))])[:40]
    dual = sl.DualFilter(joint, t0=0)
    for k, (a, b) in enumerate(both):
        dual.update(a, t=k, sensor="a", u=PUMP[k])
        dual.update(b, sensor="b")
    same(dual.state, sl.DualFilter(joint, t0=0).filter(both, u=PUMP[:40]).final)


def test_a_failed_call_or_a_look_ahead_changes_nothing_even_when_a_fit_is_due(short):
    dual = sl.DualFilter(JOINT)
    dual.advance(Y[:64], u=PUMP[:64])
    before = dual.state
    ahead = dual.innovation(Y[64], t=64, u=PUMP[64])
    with pytest.raises(ValueError, match="finite"):
        dual.update(np.inf, t=64, u=PUMP[64])
    same(dual.state, before)
    assert dual.update(Y[64], t=64, u=PUMP[64]).nis == ahead.nis
    same(dual.advance(Y[65:70], u=PUMP[65:70]).final, short.final)


@pytest.mark.parametrize("rows", [10, 45])
def test_copies_and_files_resume_bit_for_bit(rows, short, again):
    dual = sl.DualFilter(JOINT)
    dual.advance(Y[:rows], u=PUMP[:rows])
    for other in (dual.copy(), pickle.loads(pickle.dumps(dual)), again(dual)):
        same(other.advance(Y[rows:70], u=PUMP[rows:70]).final, short.final)
    assert dual.t == rows - 1


def test_a_saved_result_or_belief_still_knows_its_layer(run, again):
    expected = JOINT.posterior(run.final)[leak].predict(LEVELS)
    joint = again(JOINT)
    for at in (again(run).final, again(run.final)):
        same(joint.posterior(at)[leak].predict(LEVELS), expected)
    with pytest.raises(ValueError, match="which network"):
        JOINT.posterior(sl.Gaussian(run.final.mean, run.final.cov))
    with pytest.raises(ValueError, match=r"the belief is about .'leak of x'"):
        sl.augment(tank(), {leak: [u]}).posterior(run.final)


def test_a_result_has_its_outputs_and_forecast(run):
    np.testing.assert_allclose(run.outputs.mean, run.mean)
    level = run.mean[-1, 0]
    expected = level + 0.1 * PUMP[-1] - 0.1 * np.sqrt(level)
    assert run.forecast(1, u=[1.0]).mean.item() == pytest.approx(expected, abs=1e-3)


def test_callables_dates_a_diffuse_start_and_outliers(again):
    step = sl.Discrete(lambda x, u, p: x + 0.1 * u - p["leak"], Q=lambda x: 1e-5)
    model = tank(prior=sl.Gaussian(0, np.inf)).replace(dynamics=step, states=["x"])
    joint = sl.augment(model, {"leak": ["x"]})
    dates = pd.date_range("2020-01-01", periods=70, freq="s")
    log = pd.DataFrame({"level": Y[:70], "u": PUMP[:70]}, index=dates)
    log.iloc[50, 0] += 1.0
    dual = sl.DualFilter(joint, outliers=sl.Huber())
    dual.advance(log[:40])
    loaded = again(dual, model=joint)
    result = dual.advance(log[40:])
    same(loaded.advance(log[40:]).final, result.final)
    assert np.abs(result.mean[:, 0] - TRUTH[40:70]).max() < 0.03


def test_setting_the_state_starts_another_record(short):
    dual = sl.DualFilter(JOINT)
    dual.advance(Y[:40], u=PUMP[:40])
    mean = np.array(dual.state.mean)
    mean[0] = TRUTH[99]
    dual.state = sl.Gaussian(mean, dual.state.cov)
    result = dual.advance(Y[100:140], u=PUMP[100:140])
    found = JOINT.posterior(result.final)[leak].predict([1.0])
    assert found.mean.item() == pytest.approx(0.1, abs=2e-3)
    assert len(inside(dual).stream.notes.records()) == 2


@pytest.fixture
def small_memory(monkeypatch):
    monkeypatch.setattr(stream_journal, "OPENING", 128)
    monkeypatch.setattr(stream_journal, "RECENT", 2)
    return monkeypatch


def test_it_learns_new_ground_after_its_first_rows_in_bounded_memory(small_memory):
    pump = np.append(pumping(600), pumping(200, 1.6, 2.0))
    _, y = plant(pump)
    dual = sl.DualFilter(JOINT)
    dual.advance(y[:600], u=pump[:600])
    assert kept_rows(dual) < 400
    assert not JOINT.posterior(dual.state)[leak].has_data([3.0]).any()
    dual.advance(y[600:], u=pump[600:])
    belief = JOINT.posterior(dual.state)[leak]
    assert belief.has_data([1.0, 3.0]).all()
    np.testing.assert_allclose(belief.predict([1.0, 3.0]).mean[:, 0], [0.1, 0.1732], atol=2e-3)


def test_it_warns_of_new_ground_once_it_can_keep_no_more(small_memory):
    small_memory.setattr(stream_journal, "MOST_NOVEL", 16)
    pump = np.concatenate([pumping(130), np.linspace(1.3, 6, 200)])
    dual = sl.DualFilter(JOINT)
    with pytest.warns(RuntimeWarning, match="outside"):
        dual.advance(plant(pump)[1], u=pump)
    assert kept_rows(dual) <= 128 + 32 + 32


@pytest.mark.parametrize(("drift", "adapt"), [(1e-4, ()), (0, "weights")])
def test_a_later_fit_does_not_undo_the_tracking_of_a_change(drift, adapt):
    pump = pumping(560, 0.6, 1.5)
    _, y = plant(pump, opening=np.where(np.arange(560) < 270, 0.1, 0.11))
    joint = sl.augment(tank(), {leak: [x]}, drift=drift)
    result = sl.DualFilter(joint, adapt=adapt).filter(y, u=pump)
    found = joint.posterior(result.final)[leak].predict([1.0])
    assert found.mean.item() == pytest.approx(0.11, abs=2e-3)
    assert (result.changes > 32).all()


def test_a_fit_that_fails_warns_and_leaves_the_filter_running():
    step = sl.Discrete({x: x + 0.1 * u - u * leak}, Q=1e-5)
    joint = sl.augment(tank().replace(dynamics=step), {leak: [x]})
    with pytest.warns(RuntimeWarning, match="'leak' has no effect"):
        result = sl.DualFilter(joint).filter(np.ones(140), u=np.zeros(140))
    np.testing.assert_allclose(result.mean, 1.0)


def test_with_nothing_to_learn_a_long_stream_keeps_to_the_physics():
    state, extra = sympy.symbols("state extra")
    step = sl.Discrete({state: 0.9 * state + extra}, Q=0.1)
    model = sl.StateSpace(
        step, sl.Sensor({"y": state}, R=0.1), params={extra: 0}, prior=sl.Gaussian(0, 1)
    )
    joint = sl.augment(model, {extra: [state]})
    run = sl.DualFilter(joint).filter(model.simulate(700, seed=0)[1])
    assert not joint.posterior(run.final)[extra].predict([-1.0, 0.0, 1.0]).mean.any()


def test_one_update_cannot_have_its_own_R():
    with pytest.raises(ValueError, match="fits its noise"):
        sl.DualFilter(JOINT).update(1.0, R=1.0)


def test_learn_is_the_offline_fit(again):
    result = again(sl.DualFilter(JOINT).learn(Y[:100], u=PUMP[:100]))
    expected = sl.learn(tank(), {leak: [x]}, Y[:100], u=PUMP[:100])[leak].predict(LEVELS)
    found = JOINT.posterior(result.final)[leak].predict(LEVELS)
    np.testing.assert_allclose(found.mean, expected.mean, rtol=1e-9)
    np.testing.assert_allclose(found.std, expected.std, rtol=1e-6)


def test_an_open_model_is_replaced_and_augmented_further():
    joint = sl.augment(JOINT.replace(prior=sl.Gaussian(2, 1)), {gain: sl.Gaussian(0.1, 1)})
    assert joint.states == ("x", "gain")
    assert "functions=['leak']" in repr(joint)
    with pytest.raises(ValueError, match="leak"):
        sl.augment(JOINT, {leak: sl.Gaussian(0, 1)})
    with pytest.raises(ValueError, match="depth"):
        sl.augment(tank(), {leak: ["depth"]})


@pytest.mark.parametrize(
    "call",
    [
        lambda: sl.EKF(JOINT),
        lambda: sl.EnKF(JOINT, members=10),
        lambda: sl.ParticleFilter(JOINT, particles=10),
        lambda: sl.IMM([sl.DualFilter(JOINT)], transition=[[1]]),
        lambda: sl.tune(JOINT, Y, u=PUMP, free="R"),
        lambda: JOINT.simulate(3, u=PUMP[:3]),
        lambda: JOINT.linearize([1.0], u=1.0),
        lambda: sl.DualFilter(JOINT).smooth(Y, u=PUMP),
        lambda: sl.DualFilter(JOINT).filter(np.ones((2, 5, 1)), u=np.ones(5)),
        lambda: sl.DualFilter(JOINT, lag=1),
        lambda: sl.DualFilter(JOINT, max_delay=1),
        lambda: sl.DualFilter(JOINT).learn(Y, u=PUMP, passes=2),
    ],
)
def test_what_cannot_serve_it_says_why(call):
    with pytest.raises((TypeError, ValueError), match="list of arguments"):
        call()
