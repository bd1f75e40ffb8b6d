"""A pendulum's bearing seizes half way through. The filter notices, and learns the new friction.

python examples/changing_plant.py
"""

import matplotlib.pyplot as plt
import numpy as np
import sympy

import statlin as sl

DT, SEIZES = 0.05, 100  # seconds
angle, rate, torque, friction, t = sympy.symbols("angle rate torque friction t")


def pendulum(drag):
    return sl.StateSpace(
        sl.Continuous({angle: rate, rate: torque - 9.81 * sympy.sin(angle) - drag}, Qc=[0, 5e-4]),
        sl.Sensor({"angle": angle}, R=0.02**2),
        inputs=[torque],
        params={friction: 0.0},
        prior=sl.Gaussian([0, 0], 0.01),
    )


dry = sympy.Piecewise((1, t < SEIZES), (2, True))
time = np.arange(0, 2 * SEIZES, DT)
u = 2 * np.sin(np.outer(time, [0.7, 1.4, 2.3, 3.3, 5.0])).sum(axis=1)
truth, y = pendulum(dry * sympy.tanh(rate / 0.3) + 0.2 * rate).simulate(time, u=u, seed=0)

unknown = sl.UnknownFunction([angle, rate], input_scale=[0.5, 1.5], scale=2, seed=0)
joint = sl.augment(pendulum(friction), {friction: unknown})
figure, (errors, curves) = plt.subplots(1, 2, figsize=(11, 4), layout="constrained")
for label, adapt in {"no adaptation": (), 'adapt="weights"': "weights"}.items():
    run = sl.DualFilter(joint, adapt=adapt).filter(y, time=time, u=u)
    squares = (run.mean[:, 1] - truth[:, 1]) ** 2
    errors.semilogy(time[50::100], np.sqrt(squares.reshape(-1, 100).mean(axis=1)), label=label)
print("The plant changed at", run.changes, "s")
errors.axvline(run.changes[0], color="k", ls=":", label="change noticed")
errors.set(xlabel="time (s)", ylabel="rate RMSE over 5 s (rad/s)", title="Tracking")

speeds, half = np.linspace(-2, 2, 200), time < SEIZES
before = sl.DualFilter(joint).filter(y[half], time=time[half], u=u[half]).final
for strength, (label, belief) in enumerate({"before": before, "after": run.final}.items(), 1):
    curve = joint.posterior(belief)["friction"].predict(np.column_stack([0 * speeds, speeds]))
    mean, reach = curve.mean[:, 0], 1.96 * curve.std[:, 0]
    curves.plot(speeds, mean, color=f"C{strength + 1}", label=f"learned {label}")
    curves.fill_between(speeds, mean - reach, mean + reach, color=f"C{strength + 1}", alpha=0.25)
    true = strength * np.tanh(speeds / 0.3) + 0.2 * speeds
    curves.plot(speeds, true, "k--", lw=1, label="true" if strength == 2 else None)
curves.set(xlabel="rate (rad/s)", ylabel="friction (rad/s²)", title="Friction at angle 0, 95% band")
errors.legend()
curves.legend()
figure.savefig("changing_plant.png")
