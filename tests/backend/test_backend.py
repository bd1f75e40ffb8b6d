"""The compiler, its cache and the interpreter that stands in for it."""

import json
import shutil
import signal
import threading
from pathlib import Path

import numpy as np
import pytest
from support import ROOT, python

import statlin as sl
from statlin.backend import OPTIONAL, Struct, Vector, disk, native, stage

TOUR = ROOT / "tests" / "backend" / "tour.py"
WITHOUT_NUMBA = "import sys; sys.modules['numba'] = None\n"
MEAN_OF_THREE = """
import warnings, statlin as sl
model = sl.StateSpace(sl.Discrete([[1.0]], Q=0), sl.Sensor([[1.0]], R=1), prior=sl.Gaussian(0, 1))
with warnings.catch_warnings(record=True) as said:
    warnings.simplefilter("always")
    kf = sl.KF(model)
    for y in (1.0, 2.0, 5.0):
        kf.update(y)
    print(round(kf.state.mean[0], 9), round(kf.smooth([1.0, 2.0, 5.0]).mean[0, 0], 9))
print(*(warning.message for warning in said), sep="\\n")
"""


def test_the_interpreter_gives_the_compiled_results_without_numba():
    compiled = json.loads(python(TOUR))
    script = WITHOUT_NUMBA + TOUR.read_text("utf-8")
    interpreted = json.loads(python("-W", "error", "-c", script, STATLIN_INTERPRET="1"))
    assert interpreted.keys() == compiled.keys()
    for name, values in compiled.items():
        np.testing.assert_allclose(interpreted[name], values, rtol=1e-7, atol=1e-9, err_msg=name)


def test_a_breakpoint_in_an_interpreted_kernel_sees_its_arrays():
    script = """
import sys, statlin as sl
def stop(frame, event, argument):
    if event == "call" and frame.f_code.co_name == "whiten":
        print(frame.f_locals["step"].residual)
kf = sl.KF(sl.random_walk("x", Qc=1, R=1, prior=sl.Gaussian(3, 1)))
sys.setprofile(stop)
kf.update(10.0)
"""
    assert python("-c", script, STATLIN_INTERPRET="1") == "[7.]\n"


@pytest.mark.parametrize(
    ("sabotage", "environment", "cause"),
    [
        ("", {"NUMBA_DISABLE_JIT": "1"}, "NUMBA_DISABLE_JIT is set"),
        (WITHOUT_NUMBA, {}, "ModuleNotFoundError"),
        (
            "import numba.core.codegen as c; del c.CPUCodeLibrary._optimize_final_module\n",
            {},
            "has no _optimize_final_module",
        ),
    ],
)
def test_a_compiler_that_cannot_serve_is_named_once(sabotage, environment, cause, tmp_path):
    out = python("-c", sabotage + MEAN_OF_THREE, STATLIN_CACHE_DIR=str(tmp_path), **environment)
    means, warning = out.splitlines()
    assert means == "2.0 2.0"  # (0 + 1 + 2 + 5) / 4
    assert cause in warning
    assert "plain Python" in warning


def test_a_compiler_may_fail_after_some_stages_were_loaded():
    first = "import statlin as sl; old = sl.KF(sl.random_walk('x', Qc=1, R=1)); old.update(4)\n"
    sabotage = "sl.backend.disk.cached = None\n"
    last = "old.update(6, R=1); print(round(old.state.mean[0], 9))"
    lines = python("-c", first + sabotage + MEAN_OF_THREE + last)
    means, warning, mean = lines.splitlines()
    assert (means, mean) == ("2.0 2.0", "5.0")
    assert "plain Python" in warning


def test_the_cache_is_keyed_on_every_kernel_however_deep(tmp_path):
    for folder in ("backend", "kernels"):
        shutil.copytree(Path(sl.__file__).parent / folder, tmp_path / folder)
    (tmp_path / "kernels" / "new").mkdir()
    (tmp_path / "kernels" / "new" / "nested.py").touch()
    sources = list(tmp_path.rglob("*.py"))
    keys = {disk.fingerprint(tmp_path)}
    for source in sources:
        source.write_bytes(source.read_bytes() + b"#")
        keys.add(disk.fingerprint(tmp_path))
    assert len(keys) == len(sources) + 1


class Inner(Struct):
    needed: Vector
    spare: Vector = OPTIONAL


class Outer(Struct):
    inners: list[Inner]
    total: float


@stage
def add_up(outer: Outer) -> int:
    for k in range(len(outer.inners)):
        outer.total += outer.inners[k].needed[0] + len(outer.inners[k].spare)
    return 0


def test_a_forgotten_array_is_an_error():
    outer = Outer(inners=[Inner(needed=np.array([2.0])), Inner()])
    with pytest.raises(TypeError, match="Inner was never given its needed"):
        outer.require_complete()
    outer.inners[1].needed = np.array([3.0])
    outer.require_complete()
    add_up(outer)
    assert outer.total == 5


def test_a_stage_from_outside_the_kernels_is_never_cached():
    assert add_up.key is None


@pytest.mark.skipif(not hasattr(signal, "pthread_kill"), reason="needs POSIX signals")
def test_ctrl_c_is_heard_while_compiling_and_the_work_is_still_finished():
    heard = threading.Event()
    finished = threading.Event()

    def compile_slowly():
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        if heard.wait(60):
            finished.set()

    if threading.current_thread() is not threading.main_thread():
        pytest.skip("only the main thread hears Ctrl-C")
    with pytest.raises(KeyboardInterrupt):
        native.aside(compile_slowly)
    heard.set()
    assert finished.wait(60)


def test_threads_that_start_together_in_a_fresh_process_all_finish():
    script = """
import faulthandler, sys, threading
from concurrent.futures import ThreadPoolExecutor
import numpy as np, statlin as sl
faulthandler.dump_traceback_later(200, exit=True)
sys.setswitchinterval(1e-5)
y = np.random.default_rng(0).normal(size=(5, 30, 1))
y[y > 1] = np.nan
model = sl.constant_velocity("x", Qc=0.5, R=4.0, prior=sl.Gaussian([0, 0], 10.0))
jobs = [
    lambda: sl.KF(model).filter(y).mean,
    lambda: sl.KF(model).smooth(y).mean,
    lambda: sl.KF(model, form="dense").filter(y[0]).final.cov,
    lambda: sl.KF(model).smooth(y[0]).std,
    lambda: sl.EnKF(model, members=20, seed=0).filter(y[0]).mean,
    lambda: sl.ParticleFilter(model, particles=2000, seed=0).filter(y[0]).mean,
]
gate = threading.Barrier(len(jobs))
with ThreadPoolExecutor(len(jobs)) as pool:
    together = list(pool.map(lambda job: (gate.wait(), job())[1], jobs))
print(all(np.array_equal(found, job()) for found, job in zip(together, jobs)))
"""
    assert [python("-c", script) for _ in range(4)] == ["True\n"] * 4
