"""What `print` and Jupyter show."""

import re
import subprocess
import sys
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest
import sympy
from saving import load_sample
from support import ROOT

import statlin as sl
from statlin import display

theta, omega, torque, drag = sympy.symbols("theta omega torque drag")


class Page(HTMLParser):
    """The tags, the equations, and the rest of the text of a thing's HTML."""

    def __init__(self, thing):
        super().__init__()
        self.open, self.tags, self.latex, self.text = [], set(), "", ""
        self.feed(display.html(thing))
        assert not self.open

    def handle_starttag(self, tag, attributes):
        self.open.append(tag)
        self.tags |= {tag, *(name for name, _ in attributes)}

    def handle_endtag(self, tag):
        assert self.open.pop() == tag

    def handle_data(self, data):
        if self.open[-1] == "div":
            self.latex += data
        else:
            assert data in ("$", "\\") or not {"$", "\\"} & set(data)
            self.text += data


def lines(thing):
    return [" ".join(line.split()) for line in display.text(thing).splitlines()]


def test_a_sympy_model_shows_its_equations():
    model = sl.StateSpace(
        sl.Continuous({theta: omega, omega: torque - 9.81 * sympy.sin(theta) - drag}, Qc=[0, 5e-4]),
        sl.Sensor({"angle": theta}, R=0.02**2),
        inputs=[torque],
        params={drag: 0.5},
        prior=sl.Gaussian([0, 1], [0.01, np.inf]),
    )
    assert str(model) == (
        "StateSpace in continuous time\n"
        "  d(theta)/dt = omega\n"
        "  d(omega)/dt = -drag + torque - 9.81*sin(theta)\n"
        "  measured angle = theta\n\n"
        "  Qc      diag(0, 0.0005)\n"
        "  R       0.0004\n"
        "  inputs  torque\n"
        "  params  drag = 0.5\n\n"
        "  prior  mean  std\n"
        "  theta     0  0.1\n"
        "  omega     1  inf"
    )
    assert model._repr_html_() == display.html(model)
    assert r"\mathrm{torque} - 9.81\,\sin{\left({\theta} \right)}" in Page(model).latex
    assert repr(model.sensors) == "Sensor({'angle': theta}, R=0.0004)"
    joint = sl.augment(model, {drag: sl.UnknownFunction([omega], hidden=2)})
    assert "learning drag (8 weights)" in lines(joint)


def test_matrices_read_as_equations():
    model = sl.StateSpace(
        sl.Discrete([[1, -2e-7], [0, 0]], B=[-1, 0], Q=[[2, 1], [1, 2]], dt=0.5),
        {"gps": sl.Sensor([-3, 1], R=1)},
        prior=sl.Gaussian([0, 0], 1),
    )
    expected = ["next x0 = x0 - 2e-07*x1 - u", "next x1 = 0", "measured gps = -3*x0 + x1"]
    assert lines(model)[1:4] == expected
    assert {"Q [[2, 1], [1, 2]]", "R of gps 1"} <= set(lines(model))
    assert r"x_{0} - 2 \cdot 10^{-7}\,x_{1}" in Page(model).latex


def test_showing_a_model_calls_none_of_its_callables():
    def radar(x, t):
        raise AssertionError

    model = sl.StateSpace(
        sl.Discrete(radar, Q=radar), sl.Sensor(radar, R=1), prior=sl.Gaussian(0, 1)
    )
    assert {"measured y = radar(x, t)", "Q radar(x, t)"} <= set(lines(model))


@pytest.mark.parametrize(
    "name",
    [
        "<script>alert(1)</script>",
        '"><img src=x onerror=alert(1)>',
        r"}$$\href{javascript:alert(1)}{x}$$",
        r"\end{aligned} \(a\) 50% & #1 ~^_",
        "\x1b[2J\nred\u202e",
    ],
)
def test_a_name_stays_text(name):
    x, p = sympy.Symbol(name), sympy.Symbol(name + "p")
    model = sl.StateSpace(
        sl.Discrete({x: x / 2}, Q=p),
        {name: sl.Sensor([[1.0]], R=1, outputs=[name])},
        params={p: 1.0},
        prior=sl.Gaussian(0, 1),
    )
    kf = sl.KF(model, outliers=sl.Huber())
    undefined = model.replace(dynamics=sl.Discrete({x: sympy.Function(name)(x) ** 2}, Q=1))
    tuning = sl.Tuning(model, {name: 1.0}, {name: 0.1}, 0.0, True)
    for thing in (model, undefined, kf, kf.filter([1.0, 2.0]), tuning):
        page, shown = Page(thing), name if name.isprintable() else r"\x1b[2J\nred\u202e"
        assert page.tags <= {
            "div",
            "p",
            "strong",
            "table",
            "tr",
            "th",
            "td",
            "span",
            "class",
            "style",
        }
        assert shown in page.text
        assert shown in display.text(thing)
        assert all(line.isprintable() for line in display.text(thing).split("\n"))
        if isinstance(thing, sl.StateSpace):
            inner = re.fullmatch(r"\$\$\\begin\{aligned\}(.*)\\end\{aligned\}\$\$", page.latex)[1]
            commands = set(re.findall(r"\\([A-Za-z]+|.)", inner))
            assert commands <= {"mathrm", "frac", "backslash", "wedge", "sim", *"\\_$%&#{} "}
            bare = re.sub(r"\\.", "", inner)
            assert not set(bare) & set("$%#")
            assert (bare.count("&"), bare.count("{")) == (2, bare.count("}"))


def test_a_result_and_a_filter_show_their_last_estimate():
    model = sl.random_walk("level", Qc=0, R=4)
    kf, days = sl.KF(model, outliers=sl.Gate(0.99)), pd.date_range("2024-01-01", periods=6)
    result = kf.advance(pd.Series(5e6 + np.array([1, 2, np.nan, 3, 90, 4]), days))
    assert {
        "Result with 6 rows",
        "time 2024-01-01 00:00:00 to 2024-01-06 00:00:00",
        "observed 5 rows",
        "rejected 1 measurement",
        "level 5000002.5 1",  # the mean of four readings, each with a deviation of 2
    } <= set(lines(result))
    assert {"KF at t = 432000", "level 5000002.5 1"} <= set(lines(kf))
    assert "observed 0 rows" in lines(result.forecast(2))


def test_a_tuning_lists_each_free_number_once():
    values = {"Q": np.diag([0.0, 2.0]), "R": np.array([[4.0, 1.0], [1.0, 3.0]]), "k": -0.5}
    errors = {"Q": np.diag([0.0, np.inf]), "R": np.full((2, 2), 0.25), "k": 0.125}
    values["Qc"], errors["Qc"] = values["Q"], errors["Q"]
    shown = lines(sl.Tuning(sl.constant_velocity("x", Qc=1, R=1), values, errors, -1.5, False))
    assert "NOT converged" in shown[0]
    assert shown[-5:] == [
        *("R[0, 0] 4 0.25", "R[0, 1] 1 0.25", "R[1, 1] 3 0.25"),
        *("k -0.5 0.125", "Qc[1, 1] 2 inf"),
    ]


def test_networks_and_plants_show_their_sizes():
    bnn = sl.BNN([sl.Conv(2, 3), 4, 1], input_shape=(6,), activation=["relu", theta**3])
    for thing in (bnn, sl.BNNLearner(bnn)):
        assert lines(thing)[-3:-1] == ["Conv(filters=2, kernel=3) 8 relu 8", "dense 4 theta**3 36"]
        assert "with 49 weights" in str(thing)
    u = np.random.default_rng(0).normal(size=40)
    assert "Plant with 1 member" in lines(sl.identify(u, np.roll(u, 1), order=1, members=1))


def test_large_things_stay_short():
    bnn = sl.BNN([20, 20, 1])
    total = sum(sympy.sin(k * theta) for k in range(1, 90))
    long = sl.StateSpace(
        sl.Discrete({theta: total}, Q=1), sl.Sensor(1, R=1), prior=sl.Gaussian(0, 1)
    )
    for thing in (bnn.weights, bnn.as_state_space(R=1), sl.Gaussian(np.zeros((999, 50)), 1), long):
        assert len(str(thing)) < 1500
    assert "and 429 more" in lines(bnn.weights)


@pytest.mark.parametrize(
    "path", sorted(ROOT.glob("tests/saved/[0-9]*/*.npz")), ids=lambda path: path.stem
)
def test_every_kind_of_thing_can_be_shown(path):
    thing = load_sample(path)
    assert display.text(thing).split("\n")[0] in Page(thing).text


def test_matrices_are_shown_and_saved_without_heavy_libraries(tmp_path):
    script = (
        "import sys, statlin as sl; assert 'statlin.display' not in sys.modules\n"
        "model = sl.constant_velocity('x', Qc=1, R=1); str(model); model._repr_html_()\n"
        "sl.save(model, sys.argv[1]); sl.load(sys.argv[1])\n"
        "assert not {'sympy', 'pandas', 'sklearn'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script, tmp_path / "model.npz"], check=True)


def test_a_result_that_ends_in_the_repeated_hour_prints():
    index = pd.date_range("2024-10-26 23:00Z", periods=3, freq="h").tz_convert("Europe/Berlin")
    result = sl.KF(sl.random_walk("x", Qc=1, R=1)).filter(pd.DataFrame({"x": [1, 2, 3]}, index))
    assert "02:00:00+01:00" in str(result)
