"""A network that was trained on one plant, in a filter on another."""

import numpy as np
from numpy.testing import assert_allclose
from trained import NET, PUSH, cart, drag, error, v

import statlin as sl


def test_by_default_it_follows_a_change():
    _, y = cart(1.2 * drag(v)).simulate(1200, u=PUSH, seed=0)
    joint = sl.augment(cart(NET(v)))

    def share_left(**options):
        run = sl.DualFilter(joint, **options).filter(y, u=PUSH)
        return error(joint.posterior(run.final)["network"], 1.2) / error(NET, 1.2)

    assert share_left() < 0.15
    assert share_left(adapt=()) > 0.5


def test_a_plant_that_stays_raises_no_alarm_and_each_change_raises_one():
    rows = []
    start = 0.0
    for seed, factor in enumerate([1.0, 1.2, 0.9]):
        plant = cart(factor * drag(v)).replace(prior=sl.Gaussian(start, 0))
        x, y = plant.simulate(1201, u=np.append(PUSH, 0), seed=seed)
        rows.append(y[:-1])
        start = x[-1]
    run = sl.DualFilter(sl.augment(cart(NET(v)))).filter(np.vstack(rows), u=np.tile(PUSH, 3))
    assert_allclose(run.changes, [1210, 2410], atol=10)


def test_a_misfit_that_relearning_cannot_cure_is_not_chased(tmp_path):
    _, y = cart(drag(v)).simulate(1200, u=np.roll(PUSH, 3), seed=0)  # the push acts late
    kf = sl.DualFilter(sl.augment(cart(NET(v))))
    assert len(kf.filter(y, u=PUSH).changes) == 1
    kf.advance(y[:600], u=PUSH[:600])
    sl.save(kf, tmp_path / "filter.npz")
    twin = sl.load(tmp_path / "filter.npz")
    twin.advance(y[600:], u=PUSH[600:])
    assert twin.changed_at == kf.changed_at < 100


def test_many_passes_are_still_the_default_offline():
    _, y = cart(drag(v)).simulate(100, u=PUSH[:100], seed=0)
    joint = sl.augment(cart(NET(v)))
    usual = sl.DualFilter(joint).learn(y, u=PUSH[:100], polish=1)
    plain = sl.DualFilter(joint, adapt=()).learn(y, u=PUSH[:100], passes=20, polish=1)
    assert_allclose(usual.final.mean, plain.final.mean)
