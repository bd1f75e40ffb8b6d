"""`learn` and a streaming `DualFilter` on models with bounds."""

import numpy as np
import pytest
import sympy

import statlin as sl

x, u, k, c, leak = sympy.symbols("x u k c leak")


def test_the_other_constants_are_fitted_around_a_bound():
    model = sl.StateSpace(
        sl.Discrete({x: x}, Q=0),
        sl.Sensor({"y": k * u + c}, R=0.01),
        prior=sl.Gaussian(0, 0),
        inputs=[u],
        params={k: 0.5, c: 0},
        bounds={k: (0, 1)},
    )
    rng = np.random.default_rng(0)
    inputs = rng.uniform(1, 2, 200)
    y = 1.3 * inputs + rng.normal(0, 0.1, 200)
    fit = sl.learn(model, {(k, c): sl.Gaussian([0.5, 0], 100)}, y, u=inputs)
    assert 1 - 1e-9 < fit[k].mean[0] <= 1
    assert fit[c].mean[0] == pytest.approx(np.mean(y - inputs), abs=1e-3)


@pytest.mark.parametrize("streams", [False, True])
def test_a_leak_is_learned_in_a_tank_that_overflows(streams):
    levels = []

    def gauge(x):
        levels.append(x[0])
        return x

    def tank(outflow, **more):
        step = sl.Discrete({x: x + 0.1 * u - outflow}, Q=1e-6)
        prior = sl.Gaussian(1, 0.01)
        bounds = {x: (0, 1.2)} | more.pop("bounds", {})
        sensor = sl.Sensor(gauge, R=1e-4)
        return sl.StateSpace(step, sensor, inputs=[u], prior=prior, bounds=bounds, **more)

    pump = np.repeat([1.0, 0.6, 1.4, 0.8, 1.2] * 2, 30)
    states, y = tank(0.1 * sympy.sqrt(x)).simulate(300, u=pump, seed=0)
    assert np.mean(states > 1.195) > 0.1
    model = tank(leak, params={leak: 0.1}, bounds={leak: (0, None)})
    if streams:
        joint = sl.augment(model, {leak: [x]})
        found = joint.posterior(sl.DualFilter(joint).filter(y, u=pump).final)[leak]
    else:
        found = sl.learn(model, {leak: [x]}, y, u=pump)[leak]
    assert found.predict([0.64, 1.0]).mean[:, 0] == pytest.approx([0.08, 0.1], abs=0.003)
    assert 0 <= min(levels) <= max(levels) <= 1.2


def test_rows_spent_on_a_stop_do_not_bend_the_function():
    """The tank runs dry and overflows for much of the time."""
    rng = np.random.default_rng(0)
    pump = np.repeat(rng.choice([-1.0, 0.3, 0.8, 2.5], 32), 25)
    levels = [1.0]
    for flow in pump[:-1]:
        step = 0.1 * flow - 0.03 * levels[-1] ** 2 + rng.normal(0, 0.005)
        levels.append(np.clip(levels[-1] + step, 0, 2))
    assert np.isin(levels, [0, 2]).mean() > 0.2
    model = sl.StateSpace(
        sl.Discrete({x: x + 0.1 * u - leak}, Q=0.005**2),
        sl.Sensor({"y": x}, R=0.01**2),
        inputs=[u],
        params={leak: 0.05},
        bounds={x: (0, 2)},
        prior=sl.Gaussian(1, 0.1),
    )
    found = sl.learn(model, {leak: [x]}, levels + rng.normal(0, 0.01, len(pump)), u=pump)[leak]
    grid = np.linspace(0, 2, 21)
    curve = found.predict(grid)
    assert np.all(np.abs(curve.mean[:, 0] - 0.03 * grid**2) < 4 * curve.std[:, 0])
    assert curve.std.max() < 0.005
