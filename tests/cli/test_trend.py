"""What `statlin smooth` makes of jumps, regimes and spikes, judged by known truth."""

import numpy as np
import pytest

from statlin.cli.smooth.trend import breaks, signal

RNG = np.random.default_rng(5)
EVEN = np.arange(300.0)
UNEVEN = np.cumsum(RNG.exponential(1, len(EVEN)))
NOISE = RNG.standard_normal(len(EVEN))


def wave(t):
    return 10 * np.sin(t / 20)


def slope(t):
    return np.cos(t / 20) / 2


def rmse(error):
    return np.sqrt(np.mean(error**2))


def outliers(t, y):
    return np.flatnonzero(signal.smooth(t, y, "auto").is_outlier).tolist()


@pytest.mark.parametrize(
    ("t", "jumps"),
    [
        (EVEN, 4.0 * (EVEN > 150)),
        (EVEN, 1e7 * (EVEN > 150)),
        (EVEN, 20 * ((EVEN + 10) // 40 % 2)),
        (UNEVEN, -30.0 * (EVEN > 150)),
    ],
)
def test_jumps_leave_the_rate_of_a_curve_alone(t, jumps):
    truth = np.column_stack([wave(t) + jumps, slope(t)])
    found = signal.smooth(t, truth[:, 0] + 0.3 * NOISE, "auto")
    error = found.mean - truth
    assert (found.breaks, found.is_outlier.sum()) == (np.count_nonzero(np.diff(jumps)), 0)
    assert found.noise == pytest.approx(0.3, rel=0.15)
    assert rmse(error[:, 0]) < 0.15
    assert rmse(error[:, 1]) < 0.05  # a flat rate is out by 0.35
    assert np.mean(np.abs(error) < 1.96 * found.std) > 0.9


def test_a_counter_that_resets_keeps_its_rate():
    found = signal.smooth(EVEN, 3 * (EVEN % 50), "auto")
    np.testing.assert_allclose(
        found.mean, np.column_stack([3 * (EVEN % 50), 3 + 0 * EVEN]), 0, 1e-6
    )


def test_a_corner_is_no_spike_and_turns_the_rate_at_once():
    offset = EVEN % 100 - 49.5
    found = signal.smooth(EVEN, np.abs(offset) + 0.1 * NOISE, "auto")
    assert not found.is_outlier.any()
    assert np.quantile(np.abs(found.mean[:, 1] - np.sign(offset)), 0.97) < 0.01


def test_the_steps_of_a_rounded_value_are_no_jumps():
    found = signal.smooth(EVEN, np.round(EVEN / 20) + 30 * (EVEN > 145), "auto")
    assert found.breaks == 1
    np.testing.assert_allclose(found.mean[:, 1], 1 / 20, rtol=0.1)


def test_a_log_written_on_change_keeps_its_rate_past_a_jump():
    fine = np.arange(0, 300, 0.01)
    values = wave(fine) + 8 * (fine > 170)
    rows = np.flatnonzero(np.diff(np.round(2 * values), prepend=np.inf))
    found = signal.smooth(fine[rows], values[rows], "auto")
    assert rmse(found.mean[:, 1] - slope(fine[rows])) < 0.02


def test_a_rough_regime_does_not_flatten_a_calm_one():
    y = np.where(EVEN < 150, wave(EVEN) + 0.1 * NOISE, np.cumsum(3 * NOISE))
    found = signal.smooth(EVEN, y, "auto")
    assert found.regimes == 2
    assert rmse((found.mean[:, 1] - slope(EVEN))[:145]) < 0.03


@pytest.mark.parametrize("later_noise", [0.1, 3.0])
def test_the_band_admits_that_a_jump_may_be_anywhere_in_a_gap(later_noise):
    truth = wave(EVEN) + 40 * (EVEN > 152)
    y = truth + np.where(EVEN > 152, later_noise, 0.1) * NOISE
    y[150:156] = np.nan
    found = signal.smooth(EVEN, y, "auto")
    assert np.all(np.abs(found.mean[:, 0] - truth)[150:156] < 2.5 * found.std[150:156, 0])


def test_breaks_are_the_same_when_judged_in_blocks(monkeypatch):
    monkeypatch.setattr(breaks, "BLOCK", 100)
    monkeypatch.setattr(breaks, "MARGIN", 40)
    y = wave(EVEN) + 5.0 * (EVEN > 99) + 5.0 * (EVEN > 200) + 0.3 * NOISE
    found, _ = breaks.find(EVEN, y, np.arange(len(y)))
    assert found.start.tolist() == [99, 200]


@pytest.mark.parametrize("steps", [[300], [3, 40, 3], [6, 60, 41, 1], [4, 4, 4, 4, 4]])
def test_a_few_rows_that_last_long_are_no_spike(steps):
    t = np.cumsum([*np.ones(101), *steps, *np.ones(100)])
    truth = np.full(len(t), 50.0)
    truth[100 : 100 + len(steps)] = 2050
    y = truth + 8 * NOISE[: len(t)]
    y[30] = 900
    found = signal.smooth(t, y, "auto")
    assert np.flatnonzero(found.is_outlier).tolist() == [30]
    assert np.abs(found.mean[:, 0] - truth).max() < 25


def test_many_rows_that_pass_quickly_are_a_spike():
    t = np.cumsum([*np.ones(100), *np.full(30, 0.02), *np.ones(100)])
    y = wave(t) + 0.3 * NOISE[: len(t)]
    y[99:129] += 50
    assert outliers(t, y) == list(range(99, 129))


def test_a_fast_signal_that_the_rows_trace_is_no_spike():
    t = np.cumsum([*np.ones(100), *np.full(40, 0.05), *np.ones(100)])
    y = 0.1 * NOISE[: len(t)]
    y[100:140] += 50 * np.hanning(40)
    assert outliers(t, y) == []


@pytest.mark.parametrize(
    "t",
    [
        UNEVEN,
        np.cumsum(np.where(EVEN < 190, 1, 60)),  # the logger slows down
        EVEN + 100 * (EVEN // 10),  # it writes ten rows at a time
    ],
)
def test_a_spike_is_timed_by_the_rows_around_it(t):
    y = NOISE + 40 * np.isin(EVEN, [49, 120, 121, 259])
    assert outliers(t, y) == [49, 120, 121, 259]


def test_a_spike_is_found_beside_jumps_and_before_a_dropout():
    y = wave(EVEN) + 500 * (EVEN > 150) + 0.3 * NOISE + 5 * np.isin(EVEN, [60, 220])
    y[221:240] = np.nan
    assert outliers(EVEN, y) == [60, 220]
