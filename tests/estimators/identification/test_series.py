"""`identify` with no input."""

import numpy as np
import pytest
from plants import rms
from scipy.signal import lfilter
from support import close

import statlin as sl


@pytest.mark.parametrize(("period", "slope", "missing"), [(7, 0.03, 0), (18, 0, 0.1)])
def test_a_season_of_any_shape_is_forecast(period, slope, missing):
    rng = np.random.default_rng(3)
    truth = 100 + np.resize(rng.normal(size=period), 400) + slope * np.arange(400)
    y = np.where(rng.random(400) < missing, np.nan, truth + rng.normal(0, 0.1, 400))[:340]
    forecast = sl.identify(None, y, members=1).simulate(None, y_init=y, steps=60)
    assert forecast.mean.shape == (400, 1)
    assert rms((forecast.mean[:, 0] - truth)[340:]) < 0.1


def test_an_autoregression_has_the_forecast_and_the_band_of_its_formula(tmp_path):
    y = lfilter([1], [1, -0.8], np.random.default_rng(4).normal(size=1500))
    plant = sl.identify(None, y, order=1)
    assert (plant.delay, len(plant.members)) == ((), 1)
    assert 0.9 < plant.held_out[0] < 1.1
    forecast = plant.simulate(None, y_init=[5.0, 4.0], steps=10)
    decay = 0.8 ** np.arange(1, 11)
    np.testing.assert_allclose(forecast.mean[2:, 0], 4 * decay, atol=0.4)
    np.testing.assert_allclose(forecast.std[2:, 0], np.sqrt((1 - decay**2) / 0.36), rtol=0.1)
    sl.save(plant, tmp_path / "plant.npz")
    again = sl.load(tmp_path / "plant.npz").simulate(np.empty((12, 0)), y_init=[5.0, 4.0])
    close(again.mean, forecast.mean)
    close(again.std, forecast.std)


def test_networks_predict_chaos_and_its_band_stops_growing():
    x = [0.3]
    for _ in range(399):
        x.append(3.8 * x[-1] * (1 - x[-1]))
    y = x + np.random.default_rng(5).normal(0, 0.002, 400)
    plant = sl.identify(None, [y[:150], y[150:300]], members=2)
    own, linear = (rms((p.predict(None, y).mean[:, 0] - y)[300:]) for p in (plant, plant.linear))
    assert own < 0.1 * linear
    std = plant.simulate(None, y_init=y, steps=2000).std[400:, 0]
    assert std[0] < 0.02
    assert np.std(y) < np.median(std) < 3 * np.std(y)


def test_what_a_plant_with_no_input_cannot_do():
    u, y = np.random.default_rng(6).normal(size=(2, 80))
    with pytest.warns(RuntimeWarning, match="past says little"):
        plant = sl.identify(None, y, order=1, members=1)
    with pytest.raises(ValueError, match=r"u must have shape \(rows, 0\)"):
        plant.predict(u, y)
    with pytest.raises(ValueError, match="no input to delay"):
        sl.identify(None, y, delay=3)
    with pytest.raises(ValueError, match="polish fits a free run"):
        sl.identify(None, y, polish=True)
    driven = sl.identify(u, np.roll(u, 1), order=1, members=1)
    with pytest.raises(ValueError, match="u is needed"):
        driven.predict(None, y)
    with pytest.raises(ValueError, match="steps is for a plant with no input"):
        driven.simulate(u, y_init=y[:3], steps=4)
