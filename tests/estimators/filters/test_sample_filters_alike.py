"""What the particle, ensemble and multiple-model filters share with the Gaussian ones."""

import pickle

import numpy as np
import pandas as pd
import pytest
import sympy
from matplotlib import pyplot
from support import close, swing

import statlin as sl


def imm(model, **options):
    filters = [sl.EKF(model, **options), sl.UKF(model, form="dense", **options)]
    return sl.IMM(filters, transition=[[0.9, 0.1], [0.2, 0.8]])


KINDS = {
    "particles": lambda model, **more: sl.ParticleFilter(model, particles=400, seed=1, **more),
    "sqrt": lambda model, **more: sl.EnKF(model, members=40, seed=1, inflation=1.01, **more),
    "stochastic": lambda model, **more: sl.EnKF(
        model, members=40, seed=1, method="stochastic", **more
    ),
    "imm": imm,
}


@pytest.fixture(params=KINDS)
def make(request):
    return KINDS[request.param]


@pytest.fixture(scope="module")
def case():
    """Continuous time, an input, an angle, two sensors, gaps, and uneven and repeated times."""
    q, w, push = sympy.symbols("q w push")
    model = sl.StateSpace(
        sl.Continuous({q: w, w: push - sympy.sin(q)}, Qc=[0.01, 0.1]),
        {
            "compass": sl.Sensor({"angle": q}, R=0.1, angles=[0]),
            "gyro": sl.Sensor({"rate": w}, R=0.2 + 0.1 * w**2),
        },
        prior=sl.Gaussian([3, 0.5], 0.1),
        inputs=[push],
        angles=[q],
    )
    rng = np.random.default_rng(0)
    time, u = np.cumsum(rng.choice([0, 0.25, 0.5], 14)), rng.normal(size=(14, 1))
    y = model.simulate(time, u=u, seed=0)[1]
    y[3], y[5, 0], y[8, 1] = np.nan, np.nan, np.nan
    return model, time, u, y


def same(a, b):
    assert np.array_equal(a.mean, b.mean)
    assert np.array_equal(a.cov, b.cov)


def test_streams_chunks_and_copies_match_the_batch_bit_for_bit(make, case):
    model, time, u, y = case
    f = make(model)
    whole = f.filter(y, time=time, u=u, steps=True)
    by_row, by_sensor, chunked = f.copy(), f.copy(), f.copy()
    for k, t in enumerate(time):
        scored = by_row.innovation([y[k], y[k] + 1], t=t, u=u[k])
        found = by_row.update(y[k], t=t, u=u[k])
        close([found.nis, scored.nis[0]], [whole.nis[k]] * 2)
        same(by_sensor.predict(to=t), whole.steps[k].predicted)
        for j, name in enumerate(model.sensors):
            by_sensor.update(y[k, j], sensor=name, u=u[k])
        for belief in (by_row.state, by_sensor.state, whole.steps[k].filtered):
            assert np.array_equal(belief.mean, whole.mean[k])
            assert np.array_equal(belief.cov, whole.cov[k])
    for rows in (slice(1), slice(1, 6), slice(6, None)):
        chunked = pickle.loads(pickle.dumps(chunked))
        part = chunked.advance(y[rows], time=time[rows], u=u[rows])
        assert np.array_equal(part.cov, whole.cov[rows])
    same(chunked.state, whole.final)
    assert (f.t, chunked.t) == (None, time[-1])


def test_a_late_measurement_is_fused_exactly(make, case):
    model, late = case[0], make(case[0], max_delay=1.0)
    ordered = make(model)
    for f, times in ((ordered, (0, 0.5, 1)), (late, (0, 1, 0.5))):
        for t in times:
            f.update([3 + t, 0.5], t=t, u=[0.0])
    same(late.state, ordered.state)


def test_a_failed_call_changes_nothing(make):
    def h(x, t):
        return np.sin(x[:1]) + 1 / (t - 2) / 100

    f = make(swing(sensors=sl.Sensor(h, R=0.1, outputs=["y"])))
    f.update(0.7, t=0.0)
    twin = f.copy()
    with pytest.raises(ZeroDivisionError):
        f.advance([0.7, 0.6], time=[1, 2])
    with pytest.raises(ValueError, match="infinite y"):
        f.update(np.inf, t=1.0)
    with pytest.raises(ValueError, match="semidefinite"):
        f.update(0.7, t=1.0, R=-1)
    assert f.update(0.7, t=1.0).loglik == twin.update(0.7, t=1.0).loglik
    same(f.state, twin.state)


def test_a_calls_own_R_serves_once(make, case):
    model = case[0]
    plain = model.replace(sensors={**model.sensors, "gyro": sl.Sensor([0, 1], R=3.0)})
    f, other = make(model), make(plain)
    close(f.update(1.0, sensor="gyro", R=3.0).loglik, other.update(1.0, sensor="gyro").loglik)
    close(f.state.cov, other.state.cov)
    assert f.update(1.0, sensor="gyro").cov[0, 0] < 1


def test_setting_the_state_keeps_the_clock(make):
    f = make(swing())
    f.update(0.7, t=5.0)
    f.state = sl.Gaussian([2, -1], [0.01, 0.04])
    assert f.t == 5
    assert f.state.mean == pytest.approx([2, -1], abs=0.04)
    assert f.state.std == pytest.approx([0.1, 0.2], rel=0.35)


def test_frames_and_what_a_result_offers(make, case):
    model, time, u, y = case
    index = pd.Timestamp("2024-01-01") + pd.to_timedelta(time - time[0], unit="s")
    frame = pd.DataFrame({"rate": y[:, 1], "push": u[:, 0], "angle": y[:, 0]}, index=index)
    run = make(model).filter(frame)
    close(run.mean, make(model).filter(y, time=time, u=u).mean)
    assert list(run.to_frame()) == ["q", "q_std", "w", "w_std"]
    assert run.to_frame().index.equals(index)
    ahead = run.forecast(3, u=np.zeros(3))
    close(ahead.outputs.mean, ahead.mean)
    close(ahead.outputs.cov[:, 0, 0], ahead.cov[:, 0, 0] + 0.1)
    same(pickle.loads(pickle.dumps(run)).outputs, run.outputs)
    assert len(run.plot("states" if run.modes is None else "modes").axes) == 1 + (run.modes is None)
    pyplot.close("all")


def test_diagnosis(make):
    truth, y = swing(dt=0.02).simulate(150, seed=0)
    assert make(swing(dt=0.02)).filter(y).diagnose(truth).consistent
    timid = swing(dt=0.02, sensors=sl.Sensor(swing().sensors.h, R=1.0))
    assert "lower" in make(timid).filter(y).diagnose().advice


def test_seeds():
    runs = [sl.EnKF(swing(), members=5, seed=s).filter([0.5, 0.6]) for s in (1, 1, 2, None, None)]
    assert len({run.loglik for run in runs}) == 4
    unseeded = sl.EnKF(swing(), members=5)
    same(unseeded.filter([0.5, 0.6]), unseeded.advance([0.5, 0.6]))
