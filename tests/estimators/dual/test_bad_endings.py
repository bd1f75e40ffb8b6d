"""Ways in which learning a plant's unknowns could end badly, and what happens instead."""

import numpy as np
import pytest
import sympy
from support import close

import statlin as sl

x, w, g, h, u = sympy.symbols("x w g h u")


def swinging(Qc):
    return sl.StateSpace(
        sl.Continuous({x: w, w: -g * sympy.sin(x) - 0.05 * w}, Qc=[0, Qc]),
        sl.Sensor({"angle": x}, R=1e-4),
        params={g: 9.81},
        prior=sl.Gaussian([0, 0], 4),
    )


def learned(Qc, start, rows, polish):
    model, t = swinging(Qc), 0.05 * np.arange(rows)
    y = model.replace(prior=sl.Gaussian(start, 0)).simulate(t, seed=0)[1]
    joint = sl.augment(model, {g: sl.Gaussian(9.5, 1)})
    return sl.DualFilter(joint).learn(y, time=t, polish=polish).final


@pytest.mark.parametrize("start", [[1.5, 1], [2.5, 0], [-2, 2]])
def test_a_polish_starts_from_the_state_that_the_data_show(start):
    final = learned(1e-10, start, 600, polish=20)
    assert abs(final.mean[2] - 9.81) < 4 * final.std[2] < 0.01


def test_a_polish_that_cannot_follow_the_data_is_left_out():
    with pytest.warns(RuntimeWarning, match="polish found no free run"):
        final = learned(0.02, [0, 0], 6000, polish=5)
    close(final.mean, learned(0.02, [0, 0], 6000, polish=0).mean, 1e-12)


def leaking(leak=g, **params):
    return sl.StateSpace(
        sl.Discrete({x: 0.6 * x + 0.7 * u - leak}, Q=4e-4),
        sl.Sensor({"y": x}, R=0.01),
        inputs=[u],
        params=params,
        prior=sl.Gaussian(0, 0.1),
    )


PUSH = np.random.default_rng(0).uniform(-1, 1, 1000)


def test_a_carried_function_keeps_the_rule_that_fitted_it():
    y, grid = leaking(0.3 * sympy.tanh(2 * x)).simulate(1000, u=PUSH, seed=0)[1], [-1, 0, 1]
    joint = sl.augment(leaking(g=0), {g: sl.UnknownFunction([x], seed=0)})
    function = joint.posterior(sl.EKF(joint).filter(y, u=PUSH).final)[g]
    again = sl.augment(leaking(g=0), {g: function})
    unmoved = sl.DualFilter(again).filter([np.nan], u=[0]).final
    for belief in (again.prior, unmoved):
        found = again.posterior(belief)[g].predict(grid)
        close(found.mean, function.predict(grid).mean, 1e-12)
        close(found.std, function.predict(grid).std, 1e-9)
    assert sl.DualFilter(joint).rule == sl.Moments(omega_scale=0.25)


def test_a_filter_that_its_omega_holds_back_says_what_helps():
    truth, y = leaking(0).simulate(1000, u=PUSH, seed=0)
    model = leaking(0).replace(dynamics=sl.Discrete(sl.BNN([2, 16, 1], seed=0), Q=4e-4))
    with pytest.warns(RuntimeWarning, match=r"Omega has stayed.*Moments\(spread=0.1, omega_scale"):
        stalled = sl.DualFilter(sl.augment(model)).filter(y, u=PUSH)
    assert "Omega has stayed" in stalled.diagnose().advice
    rule = sl.Moments(spread=0.1, omega_scale=0.25)
    helped = sl.DualFilter(sl.augment(model), rule=rule).filter(y, u=PUSH)
    assert np.std((helped.mean - truth)[-300:]) < 0.5 * np.std((stalled.mean - truth)[-300:])


def test_an_overstated_r_is_not_blamed_on_omega():
    y = leaking(0).simulate(1000, u=PUSH, seed=0)[1]
    model = leaking(g=0).replace(sensors=sl.Sensor({"y": x}, R=1))
    joint = sl.augment(model, {g: sl.UnknownFunction([x], scale=0.1, seed=0)})
    assert "R looks about" in sl.DualFilter(joint).filter(y, u=PUSH).diagnose().advice


def test_the_outputs_of_one_network_cannot_drift_apart():
    unknowns = {(g, h): sl.UnknownFunction([x], seed=0)}
    with pytest.raises(ValueError, match="'g' and 'h' share one network"):
        sl.augment(leaking(g + h * u, g=0, h=0), unknowns, drift={g: 0.1, h: 0})


def test_a_particle_likelihood_cannot_read_a_function_as_its_nominal_value():
    joint = sl.augment(leaking(g=0), {g: sl.UnknownFunction([x], hidden=2, seed=0)})
    own = sl.ParticleFilter(joint, particles=9, log_likelihood=lambda x, y, p: x[:, 0] - p[g])
    with pytest.raises(ValueError, match=r"p\['g'\], which is an unknown function"):
        own.filter([1.0], u=[0])
