"""Prints, as JSON, what each family of kernels finds on a few rows."""

import json

import numpy as np
import sympy

import statlin as sl

rng = np.random.default_rng(0)
t = np.arange(8) / 10
y = np.sin(t) + 0.1 * rng.normal(size=len(t))
y[3] = np.nan
q, w, drag = sympy.symbols("q w drag")
prior = sl.Gaussian([0, 1], 0.1)
pendulum = sl.StateSpace(
    sl.Continuous({q: w, w: -sympy.sin(q) - drag}, Qc=[0, 0.1]),
    sl.Sensor({"y": sympy.tanh(q)}, R=0.01),
    params={drag: 0},
    prior=prior,
    angles=[q],
)
in_python = pendulum.replace(sensors=sl.Sensor(lambda x: np.tanh(x[:1]), R=0.01))
calm = sl.constant_velocity("y", Qc=0.1, R=0.01, prior=prior)
wild = sl.constant_velocity("y", Qc=10, R=0.01, prior=prior)
joint = sl.augment(pendulum, {drag: sl.UnknownFunction([w], hidden=3, seed=0)})
learner = sl.BNNLearner(sl.BNN([1, 4, 1], seed=0), seed=0)
for x in t:
    learner.update([x], [x**2])

runs = {
    "dense": sl.KF(calm, form="dense", outliers=sl.Huber(), adapt="R").filter(y, time=t),
    "dense smoother": sl.KF(calm, form="dense").smooth(y, time=t),
    "diffuse smoother": sl.KF(sl.constant_velocity("y", Qc=1, R=0.01)).smooth(y, time=t),
    "many series": sl.KF(calm).smooth(np.stack([y, -y, y[::-1]])[..., None], time=t),
    "unscented smoother": sl.UKF(pendulum).smooth(y, time=t),
    "iterated": sl.EKF(in_python, iterations=3).filter(y, time=t),
    "ensemble": sl.EnKF(calm, members=10, seed=0).filter(y, time=t),
    "particles": sl.ParticleFilter(calm, particles=200, seed=0).filter(y[:3], time=t[:3]),
    "modes": sl.IMM([sl.KF(calm), sl.KF(wild)], transition=[[0.9, 0.1], [0.1, 0.9]]).filter(
        y, time=t
    ),
    "dual": sl.DualFilter(joint).filter(y, time=t),
    "learner": learner.predict(t[:, None]),
}
print(json.dumps({name: np.append(run.mean, run.std).tolist() for name, run in runs.items()}))
