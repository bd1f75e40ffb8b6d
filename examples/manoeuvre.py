"""Track an aircraft that flies straight and turns, with a filter for each and an IMM over both.

    python examples/manoeuvre.py

The straight mode has four states. The turning mode adds a fifth, and they are matched by name.
"""

import matplotlib.pyplot as plt
import numpy as np

import statlin as sl

SPEED, NOISE = 120.0, 50.0  # m/s, and m on each axis
LEGS = [(60, 0), (30, 3), (50, 0), (30, -5), (50, 0)]  # seconds, and degrees a second
TURN_RATE = np.radians(np.concatenate([np.full(*leg) for leg in LEGS]))


def fly(seed):
    """The true positions, a second apart, and their measurements."""
    heading = np.cumsum(TURN_RATE)
    truth = SPEED * np.cumsum(np.c_[np.cos(heading), np.sin(heading)], axis=0)
    return truth, truth + np.random.default_rng(seed).normal(0, NOISE, truth.shape)


def trackers():
    variances = [300**2, 300**2, 150**2, 150**2, np.radians(3) ** 2]
    both = {"axes": ["x", "y"], "R": NOISE**2}
    straight = sl.constant_velocity(**both, Qc=0.01, prior=sl.Gaussian(np.zeros(4), variances[:4]))
    turning = sl.coordinated_turn(
        **both, Qc=5, turn_Qc=np.radians(1) ** 2, prior=sl.Gaussian(np.zeros(5), variances)
    )
    modes = {"straight": sl.KF(straight), "turning": sl.EKF(turning)}
    return modes | {"IMM": sl.IMM(modes.values(), transition=[[0.98, 0.02], [0.05, 0.95]])}


def rmse(run, truth):
    return np.sqrt(np.mean(np.sum((run.mean[:, :2] - truth) ** 2, axis=1)))


if __name__ == "__main__":
    truth, y = fly(seed=0)
    runs = {name: tracker.filter(y) for name, tracker in trackers().items()}
    figure, (errors, modes) = plt.subplots(2, sharex=True, figsize=(8, 5.5), layout="constrained")
    for name, run in runs.items():
        print(f"{name}: position RMSE {rmse(run, truth):.0f} m")
        errors.semilogy(run.t, np.hypot(*(run.mean[:, :2] - truth).T), lw=1, label=name)
    errors.set(ylabel="position error (m)", ylim=(3, None))
    errors.legend(loc="upper left")
    t = runs["IMM"].t
    modes.fill_between(t, TURN_RATE != 0, color="0.88", step="mid", label="true turns")
    modes.plot(t, runs["IMM"].modes[:, 1], color="C2", label="IMM")
    modes.set(xlabel="time (s)", ylabel="probability of turning")
    modes.legend(loc="upper left")
    figure.savefig("manoeuvre.png")
