"""Data going in, and frames, forecasts, diagnoses and plots coming out."""

import io

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from support import Problem, close

import statlin as sl

TRACK = sl.constant_velocity(["x", "y"], Qc=0.5, R=4.0, prior=sl.Gaussian(np.zeros(4), 1))


@pytest.fixture
def log():
    time = np.array([0, 0.5, 0.5, 2, 3.25])
    y = TRACK.simulate(time, seed=0)[1]
    return pd.DataFrame({"note": "ok", "y": y[:, 1], "t": time, "x": y[:, 0]}, index=list("abcde"))


def test_a_frame_is_read_by_name_and_comes_back_on_its_index(log):
    frame, plain = (
        sl.KF(TRACK).smooth(log, time="t").to_frame(),
        sl.KF(TRACK).smooth(log[["x", "y"]].to_numpy(), time=log.t.to_numpy()),
    )
    assert list(frame.index) == list("abcde")
    close(frame[["x", "y", "x_rate", "y_rate"]].to_numpy(), plain.mean)
    close(frame.y_rate_std, plain.std[:, 3])


@pytest.mark.parametrize("unit", ["ms", "ns"])
def test_every_kind_of_time_gives_the_same(log, unit):
    expected, spans = (
        sl.KF(TRACK).filter(log, time="t"),
        pd.to_timedelta(log.t, unit="s").dt.as_unit(unit),
    )
    stamps = (pd.Timestamp("2030-03-31 01:59:59", tz="Europe/Berlin") + spans).dt.as_unit(unit)
    for time in (stamps, spans, stamps.dt.tz_convert(None).to_numpy(), list(stamps)):
        close(sl.KF(TRACK).filter(log, time=time).mean, expected.mean)
    run = sl.KF(TRACK).filter(log.set_index(stamps).drop(columns="t"))
    close(run.t, log.t)
    assert list(run.forecast([stamps.iloc[-1] + pd.Timedelta("2s")]).t) == [5.25]


def test_missing_values_in_any_container(log):
    y = log[["x", "y"]].to_numpy(copy=True)
    masked, nullable = (
        np.ma.masked_array(y.copy(), mask=y > 0),
        log[["x", "y"]].astype({"x": "Float64", "y": "Float64"}),
    )
    nullable[["x", "y"]] = nullable[["x", "y"]].mask(y > 0)
    y[y > 0] = np.nan
    for data in (masked, nullable):
        close(sl.KF(TRACK).filter(data).mean, sl.KF(TRACK).filter(y).mean)


def test_inputs_by_name():
    p = Problem.random(0)
    frame = pd.DataFrame({"u1": p.u[:, 1], "y1": p.y[:, 1], "u0": p.u[:, 0], "y0": p.y[:, 0]})
    p.exact().check(sl.KF(p.model()).filter(frame))
    p.exact().check(sl.KF(p.model()).filter(p.y, u=frame))
    frame.loc[3, "u1"] = np.nan
    with pytest.raises(ValueError, match="nan for 'u1' at row 3"):
        sl.KF(p.model()).filter(frame)
    with pytest.raises(ValueError, match="u must be given"):
        sl.KF(p.model()).filter(p.y)


@pytest.mark.parametrize(
    ("change", "time", "message"),
    [
        (lambda log: log.drop(columns="y"), "t", "no output column 'y'"),
        (lambda log: log, "when", "no time column 'when'"),
        (lambda log: log.assign(x="far"), "t", "'x' must hold numbers"),
        (lambda log: log.assign(t="noon"), "t", "to_datetime"),
        (lambda log: log.assign(t=np.nan), "t", "time must be finite"),
        (lambda log: log, [0, 1], r"time must have shape \(5,\)"),
        (lambda log: log[:0], "t", "at least one row"),
    ],
)
def test_bad_frames(log, change, time, message):
    with pytest.raises((ValueError, TypeError), match=message):
        sl.KF(TRACK).filter(change(log), time=time)


def test_discrete_steps_and_time():
    def variances(time, **options):
        model = sl.StateSpace(
            sl.Discrete(1, Q=1, **options), sl.Sensor(1, R=1), prior=sl.Gaussian(0, 0)
        )
        return sl.KF(model).filter(np.full(len(time), np.nan), time=time).cov[:, 0, 0]

    close(variances([1, 1.1, 1.1, 1.4], dt=0.1), [0, 1, 1, 4])
    close(variances([0, 31, 59, 59, 90]), [0, 1, 2, 2, 3])
    with pytest.raises(ValueError, match=r"row 2.*fraction"):
        variances([0, 0.1, 0.25], dt=0.1)
    with pytest.raises(ValueError, match=r"row 2.*uneven"):
        variances([0, 1, 3])


@pytest.mark.parametrize("run", ["filter", "smooth"])
def test_a_forecast_is_conditioning_with_the_future_missing(rule, form, run):
    p = Problem.random(0)
    p.y[5:] = np.nan
    past = getattr(sl.GaussianFilter(p.model("callable"), rule=rule, form=form), run)(
        p.y[:5], u=p.u[:5]
    )
    means, covs = (part[5:] for part in p.exact().filtered)
    for time in (3, [5, 6, 7]):
        ahead = past.forecast(time, u=p.u[5:])
        close(ahead.mean, means)
        close(ahead.cov, covs)
    close(ahead.outputs.mean, means @ p.H.T)
    close(ahead.outputs.cov, p.H @ covs @ p.H.T + p.R)


def diagnosis(Qc, R, seed=0, spoil=None):
    truth, y = sl.constant_velocity("x", Qc=0.5, R=4.0).simulate(2000, seed=seed)
    return (
        sl.KF(sl.constant_velocity("x", Qc=Qc, R=R))
        .filter(spoil(y) if spoil else y)
        .diagnose(truth)
    )


def test_a_right_model_is_seldom_blamed():
    found = [diagnosis(0.5, 4.0, seed) for seed in range(100)]
    assert sum(not d.consistent for d in found) <= 8
    assert np.mean([[d.nis, d.nees] for d in found], axis=0) == pytest.approx([1, 2], rel=0.02)
    spread = np.std([d.nees for d in found])
    assert np.mean([np.diff(d.nees_band) for d in found]) == pytest.approx(
        2 * 2.576 * spread, rel=0.25
    )


@pytest.mark.parametrize(
    ("Qc", "R", "factors", "sentence"),
    [
        (0.5, 1.0, {"R": 4}, "R looks about 4× too small"),
        (0.5, 20.0, {"R": 0.2}, "R looks about 5× too large"),
        (0.01, 4.0, {"Qc": 50}, "Qc looks about"),
        (
            0.5 / 3,
            12.0,
            {"Qc": 3, "R": 1 / 3},
            "Qc looks about 3× too small; R looks about 3× too large",
        ),
    ],
)
def test_the_diagnosis_says_what_to_change(Qc, R, factors, sentence):
    found = diagnosis(Qc, R)
    assert not found.consistent
    assert found.factors == pytest.approx(factors, rel=0.2)
    assert sentence in str(found)


def test_the_diagnosis_tells_outliers_and_missing_dynamics_from_noise():
    rows = np.arange(2000)[:, None]
    assert "Huber" in diagnosis(0.5, 4.0, spoil=lambda y: y + 60 * (rows % 100 == 50)).advice
    assert (
        "misses some dynamics"
        in diagnosis(0.5, 4.0, spoil=lambda y: y + 6 * np.sin(1.5 * rows)).advice
    )


def test_plots_draw_the_numbers(log):
    run = sl.KF(TRACK).smooth(log, time="t")
    states, track, innovations = (
        run.plot(states=["y", 2]),
        run.plot("track"),
        run.plot("innovations"),
    )
    close(states.axes[1].lines[-1].get_ydata(), run.mean[:, 2])
    top = states.axes[0].collections[0].get_paths()[0].vertices[:, 1].max()
    close(top, np.max(run.mean[:, 1] + 1.959964 * run.std[:, 1]))
    close(track.axes[0].patches[0].width, 2 * np.sqrt(5.991465) * run.std[0, 0], 1e-6)
    close(sum(axes.lines[0].get_ydata() ** 2 for axes in innovations.axes), run.nis)
    pyplot.close("all")


def test_names_stay_text_in_plots():
    figure = sl.KF(sl.random_walk(r"$\broken{$", Qc=1, R=1)).filter([np.nan, 1, 2]).plot()
    figure.savefig(io.BytesIO())
    assert figure.axes[0].get_ylabel() == r"\$\broken{\$"
    pyplot.close("all")
