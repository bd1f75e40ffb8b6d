"""`learn` on a model that has a trained network in it."""

import numpy as np
import pytest
import sympy
from trained import NET, PUSH, cart, certain, drag, error, u, v

import statlin as sl


def learned(factor, model=None, unknowns=None):
    _, y = cart(factor * drag(v)).simulate(600, u=PUSH[:600], seed=0)
    return sl.learn(model or cart(NET(v)), unknowns or {}, y, u=PUSH[:600], progress=False)


def test_it_refines_a_network_for_a_plant_that_has_changed(tmp_path):
    fit = learned(1.2)
    assert fit.gain > 3
    assert error(fit["network"], 1.2) < 0.15 * error(NET, 1.2)
    assert "refined 25 weights of network" in " ".join(str(fit).split())
    sl.save(fit, tmp_path / "fit.npz")
    step = sl.load(tmp_path / "fit.npz").model.step([1.0], u=[0.0])
    assert abs(step[0] - (1 - 0.12 * drag(1.0))) < 2e-3


def test_it_keeps_a_network_that_is_right_as_it_came():
    fit = learned(1.0)
    assert fit.gain == 1
    assert fit.model.dynamics.f == cart(NET(v)).dynamics.f


def test_beside_a_certain_network_it_learns_what_that_leaves_out():
    rest = sympy.Symbol("rest")
    sure = NET.with_weights(sl.Gaussian(NET.weights.mean, 0.0))
    model = cart(0).replace(
        dynamics=sl.Discrete({v: v + 0.1 * (u - sure(v) - rest)}, Q=1e-5), params={rest: 0}
    )
    found = learned(1.2, model, {rest: [v]})[rest].predict([-1.0, 1.0]).mean[:, 0]
    assert np.allclose(found, [-0.24, 0.24], atol=0.03)


def test_a_certain_network_alone_leaves_nothing_to_learn():
    with pytest.raises(ValueError, match="with_uncertainty"):
        learned(1.0, cart(certain([1, 2, 1])(v)))
