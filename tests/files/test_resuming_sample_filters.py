"""Particle, ensemble and multiple-model filters, and results of many series, through a file."""

import numpy as np
import pandas as pd
import pytest

import statlin as sl

TRACK = sl.constant_velocity("x", Qc=0.3, R=1, prior=sl.Gaussian([0, 0], 2))
CALLED = sl.StateSpace(
    sl.Continuous(lambda x: -x, Qc=0.5), sl.Sensor(1, R=1), states=["x"], prior=sl.Gaussian(0, 2)
)
FILTERS = {
    "particles": lambda **more: sl.ParticleFilter(TRACK, particles=200, seed=1, **more),
    "ensemble": lambda **more: sl.EnKF(TRACK, members=9, method="stochastic", **more),
    "modes": lambda **more: sl.IMM(
        [sl.KF(sl.constant_velocity("x", Qc=1, R=1), **more), sl.EKF(CALLED, form="dense")],
        transition=[[0.7, 0.3], [0.1, 0.9]],
    ),
}
Y = np.random.default_rng(0).normal(size=12)


@pytest.fixture
def again(tmp_path):
    def through_a_file(thing, name=""):
        sl.save(thing, tmp_path / "thing.npz")
        models = [mode.model for mode in FILTERS[name]().filters] if name == "modes" else None
        return sl.load(tmp_path / "thing.npz", model=models)

    return through_a_file


def same(a, b):
    np.testing.assert_array_equal(a, b)


@pytest.mark.parametrize("name", FILTERS)
@pytest.mark.parametrize("rows", [0, 1, 6])
def test_a_stream_resumes_bit_for_bit(again, name, rows):
    kf = FILTERS[name](max_delay=2.5)
    for t, y in enumerate(Y[:rows]):
        kf.update(y, t=t)
    loaded = again(kf, name)
    for each in (kf, loaded):
        each.update(0.3, t=6.5)
        each.update(-0.2, t=4.5 if rows else 7)
    same(loaded.state.mean, kf.state.mean)
    same(loaded.state.cov, kf.state.cov)
    same(loaded.filter(Y).mean, kf.filter(Y).mean)


@pytest.mark.parametrize(
    ("name", "method"), [*((name, "filter") for name in FILTERS), ("particles", "smooth")]
)
def test_their_results_come_back_whole(again, name, method):
    run = getattr(FILTERS[name](), method)(Y)
    loaded = again(run, name)
    for read in (lambda r: r.cov, lambda r: r.modes, lambda r: r.ess, lambda r: r.outputs.mean):
        same(read(loaded), read(run))
    same(loaded.forecast(2).mean, run.forecast(2).mean)


@pytest.mark.parametrize("name", FILTERS)
def test_they_take_many_series(again, name):
    kf, stacked = FILTERS[name](), Y.reshape(3, 4, 1)
    run = again(kf.filter(stacked), name)
    same(run.mean[2], kf.filter(stacked[2]).mean)
    assert name != "modes" or run.modes.shape == (3, 4, 2)


def test_a_result_by_id_keeps_its_frame_and_its_failures(again):
    stamps = pd.date_range("2025-01-01", periods=12, freq="s", tz="Asia/Tokyo")
    frame = pd.DataFrame({"x": Y, "when": stamps, "unit": list("aba") * 3 + list("ccc")})
    frame.loc[10, "x"] = np.inf
    with pytest.warns(RuntimeWarning, match="skipped"):
        run = sl.KF(TRACK).smooth(frame, time="when", by="unit", errors="skip")
    loaded = again(run)
    pd.testing.assert_frame_equal(loaded.to_frame(), run.to_frame())
    pd.testing.assert_frame_equal(loaded["b"].to_frame(), run["b"].to_frame())
    assert str(loaded.failures["c"]) == str(run.failures["c"])
    pd.testing.assert_frame_equal(again(run.forecast(2)).to_frame(), run.forecast(2).to_frame())


def test_a_likelihood_of_ones_own_is_refused(again):
    own = FILTERS["particles"](log_likelihood=lambda x, residual: -np.abs(residual[:, 0]))
    with pytest.raises(TypeError, match="log_likelihood"):
        again(own)
