"""Learn a spring's missing force from a log, and then steer its load by predictive control.

python examples/learn_then_control.py
"""

import matplotlib.pyplot as plt
import numpy as np
import sympy

import statlin as sl

DT, HORIZON, PLANS, MOST_PUSH = 0.1, 10, 100, 10.0  # seconds, steps, samples, newtons
SPEED_NOISE, GAUGE_NOISE = 0.003, 0.005
x, v, push, missing = sympy.symbols("x v push missing")
TRUE_FORCE = 4 * x**3 + 0.8 * v  # the spring stiffens, and has a damper


def spring(force):
    speed = v + DT * (push - 2 * x - force)
    return sl.StateSpace(
        sl.Discrete({x: x + DT * speed, v: speed}, Q=[0, SPEED_NOISE**2], dt=DT),
        sl.Sensor({"position": x}, R=GAUGE_NOISE**2),
        inputs=[push],
        params={missing: 0.0},
        prior=sl.Gaussian([0, 0], 1e-4),
    )


def improved(plan, model, state, goals, rng):
    """Try random changes to a plan of pushes, all at once, and blend the best."""
    sizes = np.geomspace(0.05, 3, PLANS)
    changes = sizes * (rng.normal(size=(HORIZON, PLANS)) + rng.normal(size=PLANS))
    plans = np.clip(plan[:, None] + changes, -MOST_PUSH, MOST_PUSH)
    states = np.tile(state, (PLANS, 1))
    costs = np.zeros(PLANS)
    for pushes, goal in zip(plans, goals, strict=True):
        states = model.step(states, u=pushes)
        costs += (states[:, 0] - goal) ** 2 + 0.02 * states[:, 1] ** 2
    return plans[:, np.argsort(costs)[:5]].mean(axis=1)


def control(model, plant, goals):
    """The true positions, under a controller and a filter that know only `model`."""
    noise, search = np.random.default_rng(1).spawn(2)
    ekf = sl.EKF(model)
    state = np.zeros(2)
    plan = np.zeros(HORIZON)
    positions = []
    for k in range(len(goals) - HORIZON):
        positions.append(state[0])
        ekf.update(state[0] + noise.normal(0, GAUGE_NOISE))
        plan = improved(plan, model, ekf.state.mean, goals[k + 1 : k + 1 + HORIZON], search)
        state = plant.step(state, u=plan[0]) + noise.normal(0, [0, SPEED_NOISE])
        ekf.predict(u=plan[0])
        plan = np.append(plan[1:], plan[-1])
    return np.array(positions)


plant, physics = spring(TRUE_FORCE), spring(missing)
pushes = np.repeat(np.random.default_rng(0).uniform(-MOST_PUSH, MOST_PUSH, 100), 8)
_, log = plant.simulate(len(pushes), u=pushes, seed=0)
fit = sl.learn(physics, {missing: [x, v]}, log, u=pushes)
formula = fit[missing].formula()
print("The missing force is", formula)

figure, (curve, track) = plt.subplots(1, 2, figsize=(11, 4), layout="constrained")
places = np.linspace(-1.3, 1.3, 100)
learned = fit[missing].predict(np.column_stack([places, 0 * places])).mean
curve.plot(places, learned, "C1", lw=4, alpha=0.6, label="learned")
for label, force, style in [(f"formula: {formula}", formula, "C2"), ("true", TRUE_FORCE, "k--")]:
    curve.plot(places, sympy.lambdify([x, v], force)(places, 0), style, lw=1.2, label=label)
curve.set(xlabel="position (m)", ylabel="force (N)", title="The missing force, at rest")
curve.legend()

time = DT * np.arange(150)
goals = np.interp(DT * np.arange(150 + HORIZON), [1, 2, 5, 7, 10, 12], [0, 1, 1, -0.8, -0.8, 0.4])
for label, model in {"physics": physics, "learned": fit.model}.items():
    positions = control(model, plant, goals)
    error = np.sqrt(np.mean((positions - goals[: len(time)]) ** 2))
    print(f"Control with the {label} model: RMSE {error:.3f} m")
    track.plot(time, positions, label=label)
track.plot(time, goals[: len(time)], "k--", lw=1, label="goal")
track.set(xlabel="time (s)", ylabel="position (m)", title="Predictive control")
track.legend()
figure.savefig("learn_then_control.png")
