"""`learn` gives each noise symbol a factor of its own."""

import numpy as np
import pytest
import sympy

import statlin as sl

heading, speed, turn, push, drag = sympy.symbols("heading speed turn push drag")
gyro, shake, slip = sympy.symbols("gyro shake slip")
STEP = 0.1


def vehicle(kind, variances, force):
    rates = {heading: turn + gyro - heading, speed: push + (2 + sympy.sin(heading)) * shake - force}
    noise = {gyro: variances[0], shake: variances[1]}
    if kind is sl.Continuous:
        dynamics = sl.Continuous(rates, noise={key: STEP * noise[key] for key in noise})
    else:
        f = {state: state + STEP * rate for state, rate in rates.items()}
        dynamics = sl.Discrete(f, noise=noise, dt=STEP)
    sensors = {
        "wheel": sl.Sensor({"wheel": speed + (1 + push**2) * slip}, noise={slip: variances[2]}),
        "compass": sl.Sensor({"compass": heading}, R=1e-3),
    }
    prior = sl.Gaussian([0, 0], 0.01)
    return sl.StateSpace(dynamics, sensors, inputs=[turn, push], params={drag: 0.0}, prior=prior)


@pytest.mark.parametrize("kind", [sl.Discrete, sl.Continuous])
def test_each_symbol_is_found_from_a_poor_start(kind):
    truth = np.array([0.36, 0.02, 1e-3])
    t = STEP * np.arange(1500)
    u = np.column_stack([np.sin(0.3 * t), np.sin(0.5 * t)])
    _, y = vehicle(kind, truth, speed + 0.5 * speed**3).simulate(t, u=u, seed=0)
    guess = vehicle(kind, truth * [1 / 36, 10, 4], speed + drag)
    model = sl.learn(guess, {drag: [speed]}, y, u=u, time=t).model
    found = [*model.dynamics.noise.values(), model.sensors["wheel"].noise[slip]]
    per_step = [STEP, STEP, 1] if kind is sl.Continuous else 1
    np.testing.assert_allclose(np.divide(found, per_step), truth, rtol=0.25)
