"""Each limit is checked before the memory is taken, and its message gives the true figures."""

import tracemalloc

import numpy as np
import pytest

import statlin as sl
from statlin.engine import simulation


def plant(states=1, outputs=1, Q=1.0):
    sensor = sl.Sensor(lambda x: np.resize(x, outputs), R=np.ones(outputs))
    return sl.StateSpace(
        sl.Discrete(lambda x: x, Q=Q), sensor, prior=sl.Gaussian(np.zeros(states), 1.0)
    )


BIG = 100_000  # its square is more than a machine could hand out
REQUESTS = {
    "states": lambda: sl.EKF(plant(BIG)).filter([0.0]),
    "a stream's states": lambda: sl.UKF(plant(BIG)).update(0.0),
    "outputs": lambda: sl.EKF(plant(1, BIG)).filter(np.zeros((1, BIG))),
    "simulated states": lambda: plant(BIG).simulate(2),
    "simulated rows": lambda: plant().simulate(10**11),
    "a linearization": lambda: plant(BIG).linearize(np.zeros(BIG)),
    "a diffuse belief": lambda: sl.Gaussian(np.zeros(BIG), np.inf),
    "a covariance": lambda: sl.Gaussian(np.zeros(BIG), 1.0).cov,
    "a given covariance": lambda: sl.Gaussian(np.zeros(BIG), np.broadcast_to(0.0, (BIG, BIG))),
    "a given matrix": lambda: sl.Discrete(np.broadcast_to(0.0, (BIG, BIG)), Q=1),
    "modes": lambda: sl.IMM([sl.EKF(plant(BIG))] * 2, transition=np.eye(2)).filter([0.0]),
    "axes": lambda: sl.constant_velocity([f"a{k}" for k in range(BIG)], Qc=1, R=1),
    "harmonics": lambda: sl.seasonal_trend("y", period=7, harmonics=10**9, Qc=1, R=1),
    "particles": lambda: sl.ParticleFilter(plant(), particles=10**400),
    "members' outputs": lambda: sl.EnKF(plant(1, BIG), members=BIG).update(np.zeros(BIG)),
    "an ensemble's Q": lambda: sl.EnKF(plant(BIG, Q=lambda x: 1.0), members=2).filter([0.0]),
}


@pytest.mark.parametrize("name", REQUESTS)
def test_too_much_is_refused_before_it_is_taken(name):
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match=r"over the limit of (4|16) GiB"):
            REQUESTS[name]()
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 2**27


def test_the_figures_are_true():
    # 220,000 × 100² × 8 bytes, and 23,171² × 8, the first square over 4 GiB
    with pytest.raises(ValueError, match=r"16\.4 GiB, over the limit of 16 GiB"):
        sl.EKF(plant(100)).filter(np.zeros(220_000))
    with pytest.raises(ValueError, match=r"4\.0002 GiB, over the limit of 4 GiB"):
        _ = sl.Gaussian(np.zeros(23_171), 1.0).cov


def test_simulating_in_pieces_changes_no_draw(monkeypatch):
    dynamics = sl.Discrete([[0.9, 0.1], [0, 0.8]], B=[0, 1], Q=0.1, dt=1)
    model = sl.StateSpace(dynamics, sl.Sensor(np.eye(2), R=1), prior=sl.Gaussian([0, 0], 1))
    given = {"time": [0, 1, 1, 30, 31, 47], "u": np.arange(6.0), "seed": 3}
    whole = model.simulate(**given)
    monkeypatch.setattr(simulation, "PIECE", 40)
    assert np.array_equal(model.simulate(**given), whole)
