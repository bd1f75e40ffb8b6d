"""As a whole f or h, a BNN made by hand treats a variance of zero as it does a tiny one."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from trained import certain, with_doubt

import statlin as sl

NET = certain([1, 3, 1])
Y = np.append(0.3 * np.sin(np.arange(20.0)), [3.0] * 10)  # with a jump, which adapting would heed
DOUBTS = {"none": [0] * 10, "last": [0] * 6 + [0.1] * 4, "first": [0.1] * 6 + [0] * 4}


def plant(net, sensor=1.0):
    return sl.StateSpace(
        sl.Discrete(net, Q=0.01), sl.Sensor(sensor, R=0.01), prior=sl.Gaussian(0, 1)
    )


def with_variances(variances):
    return NET.with_weights(sl.Gaussian(NET.weights.mean, variances))


@pytest.mark.parametrize("doubt", DOUBTS)
@pytest.mark.parametrize("kind", [sl.DualFilter, sl.UKF])
def test_the_joint_state_has_every_weight(doubt, kind):
    nets = [with_variances(np.add(DOUBTS[doubt], tiny)) for tiny in (0, 1e-30)]
    ours, nearly = (kind(sl.augment(plant(net))).filter(Y).final for net in nets)
    assert ours.mean.shape == (11,)
    assert_allclose(ours.mean, nearly.mean, atol=1e-8)
    assert_allclose(ours.cov, nearly.cov, atol=1e-8)


def test_a_certain_f_comes_before_an_uncertain_h():
    sensor = sl.BNN([1, 2, 1], seed=1)
    joint = sl.augment(plant(NET, sensor))
    assert_allclose(joint.prior.mean[1:], np.append(NET.weights.mean, sensor.weights.mean))
    assert_allclose(sl.augment(joint.freeze(joint.prior)).prior.mean, joint.prior.mean)


def test_learning_under_taylor_does_not_make_a_network_watch_for_changes():
    joint = sl.augment(plant(with_variances(DOUBTS["last"])))
    learned = joint.posterior(sl.EKF(joint).filter(Y[:20]).final)["dynamics"]
    again = sl.augment(plant(learned))
    assert_allclose(sl.DualFilter(again).filter(Y).mean, sl.EKF(again).filter(Y).mean)


def test_a_trained_network_adds_only_its_uncertain_weights():
    assert sl.augment(plant(with_doubt(NET))).prior.mean.shape == (5,)
