"""The examples of the particle, ensemble and multiple-model filters do what they say."""

import runpy
from types import SimpleNamespace

import numpy as np
from scipy.integrate import solve_ivp
from support import ROOT


def example(name):
    return SimpleNamespace(**runpy.run_path(str(ROOT / f"examples/{name}.py")))


def test_particles_keep_two_peaks_that_the_ukf_loses():
    case = example("two_peaks")
    y = case.model.simulate(20, seed=3)[1]
    exact = case.on_the_grid(y)
    assert case.distance(case.by_particles(y), exact).max() < 0.1
    assert case.distance(case.by_ukf(y), exact).mean() > 0.25


def test_lorenz96():
    case, rng, k = example("lorenz96"), np.random.default_rng(0), np.arange(40)
    rate = lambda t, x: (x[k - 39] - x[k - 2]) * x[k - 1] - x + 8
    time = 10 + 0.05 * np.arange(600)
    truth = solve_ivp(rate, (0, 40), rng.normal(8, 1, 40), t_eval=time, rtol=1e-6).y.T
    model, y = case.lorenz96(rng.normal(truth[0])), rng.normal(truth)
    for method in case.INFLATION:
        assert case.rms(case.assimilate(model, y, method).mean - truth)[200:].mean() < 0.25


def test_the_imm_beats_each_of_its_modes():
    case = example("manoeuvre")
    truth, y = case.fly(seed=1)
    errors = {name: case.rmse(f.filter(y), truth) for name, f in case.trackers().items()}
    assert errors.pop("IMM") < min(errors.values())
