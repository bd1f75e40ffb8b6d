"""A short tour of the library, for platforms where the whole suite does not run.

Each check compares with NumPy or with a known value. The last line is a digest of a seeded
simulation, which must be the same whether this process compiled its code or found it cached.
"""

import hashlib
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import sympy

import statlin as sl


def check_least_squares():
    """With no process noise, a smoother is a straight line fitted to the data."""
    t = np.arange(5000.0)  # enough rows to be compiled again for its sizes
    y = 3 + 0.5 * t + np.random.default_rng(0).normal(size=len(t))
    for form in ("dense", "sqrt"):
        run = sl.KF(sl.constant_velocity("x", Qc=0, R=1), form=form).smooth(y, time=t)
        assert np.allclose(run.mean[:, 0], np.polyval(np.polyfit(t, y, 1), t))


def check_a_dual_filter(folder):
    x, loss = sympy.symbols("x loss")
    model = sl.StateSpace(
        sl.Discrete({x: sympy.sin(x) + 1 - loss}, Q=0.01),
        sl.Sensor({"y": x}, R=0.01),
        params={loss: 0.3},
        prior=sl.Gaussian(0, 1),
    )
    _, y = model.simulate(np.arange(400), seed=0)
    dual = sl.DualFilter(sl.augment(model, {loss: sl.Gaussian(0, 1)}))
    dual.advance(y)
    assert abs(dual.state.mean[1] - 0.3) < 0.03
    sl.save(dual, folder / "dual.npz")
    assert np.array_equal(sl.load(folder / "dual.npz").state.mean, dual.state.mean)


def check_the_command(folder):
    log = folder / "log.csv"
    log.write_text("t,level\n" + "".join(f"{k},{2 * k + k % 3 / 10}\n" for k in range(50)))
    out = folder / "out.csv"
    command = [sys.executable, "-m", "statlin", "smooth", log, "--out", out]
    subprocess.run(command, check=True, capture_output=True)
    assert np.allclose(sl.read_log(out)["level_rate"], 2, atol=0.05)
    if sys.platform == "win32":  # where a file that is open elsewhere, as in Excel, is locked
        with out.open():
            refusal = subprocess.run(command, capture_output=True, text=True)
        assert refusal.returncode == 1, refusal
        assert "another program" in refusal.stderr, refusal


def digest_of_a_simulation():
    """Chaos, so that the last bit of any elementary function shows."""
    x = sympy.Symbol("x")
    wild = 3 * sympy.sin(9 * x) + sympy.tanh(x) + sympy.exp(-(x**2)) * (2 + sympy.cos(x)) ** 1.3
    model = sl.StateSpace(
        sl.Discrete({x: wild + sympy.log(1 + x**2)}, Q=0.01),
        sl.Sensor({"y": x}, R=1),
        prior=sl.Gaussian(0, 1),
    )
    _, y = model.simulate(np.arange(2000), seed=0)
    return hashlib.sha256(y.tobytes()).hexdigest()[:16]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        check_least_squares()
        check_a_dual_filter(Path(name))
        check_the_command(Path(name))
    print(sys.platform, digest_of_a_simulation())
