"""What `export_c` and `statlin export` accept, and what the C does with a bad call."""

import dataclasses
import re

import numpy as np
import pytest
import sympy
from exporting import C99, STRICT, Case, Compiled, gaps_from_python, run
from support import close

import statlin as sl
from statlin.cli import main
from statlin.models.building import description
from statlin.models.fixed_layer import FixedLayer
from statlin.models.functions import Matrices
from statlin.models.networks.architecture import LayerShape

x, u, g = sympy.symbols("x u g")
PRIOR = sl.Gaussian(1, 1)


def level(f=1.0, h=1.0, Q=0.5, R=1.0, **more):
    return sl.StateSpace(sl.Discrete(f, Q=Q), sl.Sensor(h, R=R), **{"prior": PRIOR} | more)


class Doubled(Matrices):
    """A kind that the exporter has never heard of."""


def listed_unknown():
    return sl.DualFilter(sl.augment(level({x: x + g}, params={g: 0}), {g: [x]}))


def convolving():
    network = sl.BNN([3, sl.Conv(1, 2), 1], input_shape=(3,), seed=0)
    return sl.EKF(level({x: network(x, x**2, x**3, name="scan")}))


def masked():
    network = sl.BNN([1, 2, 1], seed=0)
    belief = sl.Gaussian(network.weights.mean, [1, 0, 0, 0, 1, 1, 1])
    return sl.EKF(level({x: network.with_weights(belief)(x)}))


REFUSED = {
    "both certain weights and uncertain ones in a hidden layer": masked,
    "the network ['scan'] in the dynamics f, which has a Conv": convolving,
    "the dynamics f, which is a Python callable": lambda: sl.EKF(level(f=lambda x: x)),
    "the sensor h, which is a Python callable": lambda: sl.EKF(level(h=lambda x: x)),
    "noise R of the sensor h, which is a Python callable": lambda: sl.KF(level(R=lambda x: 1)),
    "the dynamics f, which varies by row": lambda: sl.KF(level(f=np.ones((5, 1, 1)))),
    "noise Q of the dynamics f, which varies by row": lambda: sl.KF(level(Q=np.ones((5, 1, 1)))),
    "which is a Doubled": lambda: sl.KF(level(f=Doubled(np.eye(1), None))),
    "the rule Unscented": lambda: sl.UKF(level()),
    "iterations=3": lambda: sl.EKF(level({x: x}, [x**2]), iterations=3),
    "adapt=['R']": lambda: sl.KF(level(), adapt="R"),
    "still diffuse": lambda: sl.KF(level(prior=sl.Gaussian(0, np.inf))),
    "['g'] while it is only a list of arguments": listed_unknown,
    "got ParticleFilter": lambda: sl.ParticleFilter(level(), particles=9),
    "got StateSpace": level,
    "1e+60 in float32": lambda: sl.KF(level(f=1e60)),
    "1e-60 in float32": lambda: sl.KF(level({x: g * x}, params={g: 1e-60})),
}


@pytest.mark.parametrize("reason", REFUSED)
def test_what_cannot_be_exported_is_refused_by_name_and_nothing_is_written(reason, tmp_path):
    kf = REFUSED[reason]()
    with pytest.raises((TypeError, ValueError), match=re.escape(reason)):
        sl.export_c(kf, tmp_path / "out", dtype="float32")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    "name", ["", "../up", "1st", "a b", "é", "a\n", "_a", "a*/", "size", "math"]
)
def test_a_name_that_c_cannot_take_is_refused(name, tmp_path):
    with pytest.raises(ValueError, match=r"^name "):
        sl.export_c(sl.KF(level()), tmp_path / "out", name=name)
    assert not list(tmp_path.iterdir())


def test_an_unknown_dtype_is_refused(tmp_path):
    with pytest.raises(ValueError, match="dtype must be"):
        sl.export_c(sl.KF(level()), tmp_path, dtype="float16")


def test_if_one_file_cannot_be_written_none_is_changed(tmp_path):
    (tmp_path / "filter.h").write_text("mine")
    (tmp_path / "filter.c").mkdir()
    with pytest.raises(OSError, match=r"filter\.c"):
        sl.export_c(sl.KF(level()), tmp_path)
    assert (tmp_path / "filter.h").read_text() == "mine"


def test_a_models_names_never_become_code(tmp_path):
    names = ["*/ EVIL(); /*", "int", "θ", "x\n#EVIL", "$real", "sqrt", "prefix_t"]
    a, b, c, d, e, f, p = map(sympy.Symbol, names)
    sensors = {"EVIL??/": sl.Sensor({'"EVIL\\': a * d + c}, R=1)}
    dynamics = sl.Discrete({a: a + b * e, b: p * b, c: sympy.sin(c + f)}, Q=0.1)
    prior = sl.Gaussian([1, 2, 3], 1)
    model = sl.StateSpace(dynamics, sensors, prior=prior, inputs=[d, p], params={e: 0.1, f: 2})
    case = Case(sl.EKF(model), np.ones((5, 1)), np.full((5, 2), 0.5))
    assert gaps_from_python(case, Compiled(case.filter, tmp_path)).max() < 1e-8
    assert not any("EVIL" in file.read_text("ascii") for file in tmp_path.glob("*.[ch]"))
    assert "state:   [0], int, [2]" in (tmp_path / "filter.h").read_text()


def test_a_failed_call_returns_its_status_and_changes_nothing(tmp_path):
    R = sl.Rotation("att")
    sensors = {
        "first": sl.Sensor([x], R=1),
        "second": sl.Sensor([sympy.sqrt(u) * x], R=2 - u),
        "exact": sl.Sensor([x, x], R=0),
        "camera": sl.Sensor(R, R=1),
    }
    dynamics = sl.Discrete({x: sympy.log(x) + u, R: R}, Q=0.1, dt=0.5)
    model = sl.StateSpace(dynamics, sensors, prior=sl.Gaussian([1, 0, 0, 0], 1), inputs=[u])
    compiled = Compiled(sl.EKF(model), tmp_path)
    header = (tmp_path / "filter.h").read_text()
    before = compiled.struct.tobytes()
    nan = np.nan
    calls = [
        *(("BAD_TIME", compiled.predict, dt, 1) for dt in (-1, nan, np.inf, 0.7, 1e30)),
        ("MISSING_INPUT", compiled.predict, 0.5, None),
        ("NOT_FINITE", compiled.predict, 1, -5),  # in its second step
        ("BAD_READING", compiled.update, None, 1),
        ("BAD_READING", compiled.update, [3, np.inf, 1, 1, 0, 0, 0], 1),
        ("BAD_READING", compiled.update, [3, 1, 1, 1, 0, nan, 0], 1),
        ("MISSING_INPUT", compiled.update, [3, 1, 1, 1, 0, 0, 0], nan),
        ("NOT_FINITE", compiled.update, [3, 1, 1, 1, 0, 0, 0], -1),
        ("BAD_NOISE", compiled.update, [3, 1, 1, 1, 0, 0, 0], 3),
        ("CONTRADICTION", compiled.update, [3, 1, 1, 2, 0, 0, 0], 1),
    ]
    for status, call, *arguments in calls:
        assert call(*arguments) == int(re.search(rf"FILTER_{status} (\d+)", header)[1]), status
        assert compiled.struct.tobytes() == before
    assert compiled.update([3, *[nan] * 6]) == 0  # a sensor with no reading needs no input
    close(compiled.mean[0], 2)


def test_a_model_with_one_step_for_each_row_refuses_uneven_gaps(tmp_path):
    compiled = Compiled(sl.KF(level()), tmp_path)
    assert [compiled.predict(dt) for dt in (0.1, 0, 0.2, 0.11)] == [0, 0, 1, 0]
    close(compiled.cov, [[2]])


BOTH = """
#include <cstdio>
#include "wide.h"
#include "narrow.h"
int main()
{
    wide_t a;
    narrow_t b;
    const double y = 3;
    const float wild = 90;
    wide_init(&a);
    narrow_init(&b);
    if (wide_update(&a, &y, nullptr) || narrow_update(&b, &wild, nullptr)) return 1;
    std::printf("%g %g %g ", a.mean[0], a.nis[0], a.weight[0]);
    std::printf("%g %g", double(b.mean[0]), double(b.weight[0]));
}
"""


def test_two_filters_compiled_as_c_serve_one_cpp_program_and_report_their_readings(tmp_path):
    kf = sl.KF(level(), outliers=sl.Gate(0.99))
    sl.export_c(kf, tmp_path, name="wide")
    sl.export_c(kf, tmp_path, name="narrow", dtype=np.float32)
    (tmp_path / "main.cpp").write_text(BOTH)
    run(*C99, "-c", "wide.c", "narrow.c", cwd=tmp_path)
    run("g++", *STRICT, "main.cpp", "wide.o", "narrow.o", "-o", "main", cwd=tmp_path)
    assert run(tmp_path / "main") == "2 2 1 1 0"


def test_the_command_writes_what_the_function_does(tmp_path, capsys):
    kf = sl.EKF(level({x: sympy.sin(x)}))
    kf.update(3.0)
    sl.save(kf, tmp_path / "kf.npz")
    options = ["--name", "tank", "--dtype", "float32"]
    assert main(["export", str(tmp_path / "kf.npz"), str(tmp_path / "a" / "b"), *options]) == 0
    for path in sl.export_c(kf, tmp_path, name="tank", dtype="float32"):
        assert path.read_text() == (tmp_path / "a" / "b" / path.name).read_text()
    assert "tank_example.c" in capsys.readouterr().out


def test_the_command_says_what_a_file_should_hold(tmp_path, capsys):
    sl.save(level(), tmp_path / "model.npz")
    assert main(["export", str(tmp_path / "model.npz"), str(tmp_path / "out")]) == 1
    assert "holds a StateSpace; save a KF" in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


def test_the_exporter_knows_every_field_of_a_description():
    """A new field must be exported, or refused in `export.refusals`, before it is listed here."""
    kinds = [kind for kind in vars(description).values() if dataclasses.is_dataclass(kind)]
    fields = {
        kind.__name__: " ".join(field.name for field in dataclasses.fields(kind))
        for kind in kinds
        if kind.__module__ == description.__name__
    }
    assert fields == {
        "Variables": "names places width",
        "TermDescription": "term arguments nominal weights frozen_rule outputs",
        "FlowDescription": "is_exact max_step drift",
        "HeldDescription": "belief is_uncertain",
        "SymbolsDescription": "names variances outputs is_additive drawn",
        "NoiseDescription": "stated names symbols",
        "PartDescription": "name size angles rotations variables physics terms flow held noise "
        "is_linear bounds clipped",
    }
    layer = " ".join(field.name for field in dataclasses.fields(FixedLayer))
    assert layer == "centre reach A c unseen region warns trend"
    assert " ".join(LayerShape._fields) == "neurons fan_in activation passed bypass patches bias"
