"""`identify` on plants whose inputs act late."""

import numpy as np
import pandas as pd
import pytest
from plants import rms
from scipy.signal import lfilter
from support import close

import statlin as sl
from statlin.estimators.identification import dead_time
from statlin.estimators.identification.plant_records import read


def late(u, rows, pole=0.8):
    """A first-order lag of unit gain, after so many rows of dead time."""
    return lfilter([0] * (rows + 1) + [1 - pole], [1, -pole], u)


def steps(rng, rows, hold=5):
    return np.repeat(rng.uniform(-1, 1, rows // hold), hold)


def found(u, y):
    return dead_time.find(*read(u, y))


@pytest.mark.parametrize("rows", [0, 2, 6, 9, 17, 250])
@pytest.mark.parametrize("kind", ["plain", "even", "gaps", "periodic", "exact"])
def test_the_dead_time_is_found(kind, rows):
    rng = np.random.default_rng(5)
    u = np.tile(steps(rng, 300), 3) if kind == "periodic" else steps(rng, 900)
    y = late(u**2 if kind == "even" else u, rows)
    if kind != "exact":
        y += rng.normal(0, 0.01, 900)
    if kind == "gaps":
        y[rng.random(900) < 0.25] = np.nan
    assert found(u, y) == (rows,)


@pytest.mark.parametrize("rows", [0, 8, 25])
def test_a_short_record_shows_its_dead_time(rows):
    rng = np.random.default_rng(9)
    u = rng.normal(size=90)
    assert found(u, late(u, rows) + rng.normal(0, 0.01, 90)) == (rows,)


def test_each_input_has_its_own_dead_time_to_the_first_output_that_it_reaches():
    rng = np.random.default_rng(6)
    u = np.column_stack([steps(rng, 1200) for _ in range(4)])
    first = late(u[:, 0], 0) + 0.3 * late(u[:, 1], 45) + late(u[:, 2], 90)
    y = np.column_stack([first, late(u[:, 2], 20)]) + rng.normal(0, 0.01, (1200, 2))
    assert found([u[:700], u[700:]], [y[:700], y[700:]]) == (0, 45, 20, 0)


def test_a_plant_of_high_order_has_no_dead_time():
    rng = np.random.default_rng(7)
    u = steps(rng, 2000)
    y = lfilter([0, 0.4**4], np.poly([0.6] * 4), u) + rng.normal(0, 0.01, 2000)
    assert found(u, y) == (0,)


@pytest.fixture(scope="module")
def mixing():
    """A plant, and a later part of its record: u, the true output and the measured one."""
    rng = np.random.default_rng(8)
    u = pd.DataFrame({"hot": steps(rng, 600), "cold": steps(rng, 600, 6)})
    x = np.tanh(late(u.hot, 2) + late(u.cold, 30))
    y = x + rng.normal(0, 0.01, 600)
    plant = sl.identify(u[:350], y[:350], order=2, members=1, polish=False)
    return plant, u[350:], x[350:], y[350:]


def test_a_delayed_plant_is_simulated_and_predicted_to_within_its_noise(mixing):
    plant, u, x, y = mixing
    assert plant.delay == plant.linear.delay == (2, 30)
    assert "delay=(2, 30)" in repr(plant)
    assert rms((plant.simulate(u, y_init=y[:40]).mean[:, 0] - x)[40:]) < 0.02
    assert rms((plant.predict(u, y, steps=3).mean[:, 0] - x)[40:]) < 0.02


def test_the_band_allows_for_the_inputs_before_the_record(mixing):
    plant, u, _, y = mixing
    free = plant.simulate(u, y_init=y[:3])
    error = np.abs(free.mean[:, 0] - y)
    assert rms(error[3:30]) > 0.1
    assert np.mean(error[3:30] < 2 * free.std[3:30, 0]) > 0.8
    assert free.std[70:].max() < 0.03


def test_members_take_the_inputs_as_they_were_recorded(mixing, tmp_path):
    plant, u, _, y = mixing
    blind = np.where(np.arange(len(y)) < 40, y, np.nan)
    sl.save(plant.members[0], tmp_path / "member.npz")
    own = sl.EKF(sl.load(tmp_path / "member.npz")).filter(blind, u=u.to_numpy()).outputs
    close(own.mean[150:], plant.simulate(u, y_init=y[:40]).mean[150:], 1e-5)


def test_a_saved_plant_keeps_its_dead_time(mixing, tmp_path):
    plant, u, _, y = mixing
    sl.save(plant, tmp_path / "plant.npz")
    first, second = (p.simulate(u, y_init=y[:9]) for p in (plant, sl.load(tmp_path / "plant.npz")))
    close(second.mean, first.mean)
    close(second.std, first.std)


@pytest.mark.parametrize(
    ("delay", "expected"), [(0, (0, 0)), (3, (3, 3)), ([1, 4], (1, 4)), ({"b": 1, "a": 4}, (4, 1))]
)
def test_a_delay_that_is_given_is_used(delay, expected):
    u = pd.DataFrame(np.random.default_rng(0).normal(size=(60, 2)), columns=["a", "b"])
    y = late(u.a, expected[0]) - late(u.b, expected[1])
    plant = sl.identify(u, y, order=1, delay=delay, members=1, n_jobs=1).linear
    assert plant.delay == expected
    close(plant.simulate(u, y_init=y[:8]).mean[8:, 0], y[8:], 1e-4)


@pytest.mark.parametrize(
    ("delay", "error", "message"),
    [
        (-1, ValueError, "delay must be at least 0"),
        (2.5, TypeError, "delay must be a whole number"),
        ([1, 2], ValueError, "one entry for each of the 1 inputs"),
        ({"valve": 1}, ValueError, "must name u's columns"),
        (90, ValueError, "30 rows beyond the delay of 90, got 10"),
        (10**12, ValueError, "got 0"),
    ],
)
def test_delays_that_cannot_serve(delay, error, message):
    u, y = np.random.default_rng(0).normal(size=(2, 100))
    with pytest.raises(error, match=message):
        sl.identify(u, y, delay=delay)
