"""Classify two moons with a tiny network, and see what it knows. Needs scikit-learn for the data.

Without biases it has 23 weights, and tanh makes its logit odd: f(−x) = −f(x). The moons are not
centred on the origin, so that costs accuracy.

python examples/two_moons.py
"""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import make_moons

import statlin as sl
from statlin import calibration

X, y = make_moons(500, noise=0.25, random_state=42)
X_test, y_test = make_moons(5000, noise=0.25, random_state=0)
mesh = np.meshgrid(*np.linspace(X.min(axis=0) - 0.5, X.max(axis=0) + 0.5, 50).T)
grid = np.column_stack([axis.ravel() for axis in mesh])
figure = plt.figure(figsize=(19, 8), layout="constrained")

for bias, row in zip((True, False), figure.subfigures(2), strict=True):
    bnn = sl.BNN([2, 4, 3, 1], activation="tanh", bias=bias, prior_var=1, seed=0)
    learner = sl.BNNLearner(bnn, likelihood="bernoulli", seed=0).fit(X, y)
    p_test = learner.predict_proba(X_test)
    title = f"{len(bnn.weights.mean)} weights, {'with' if bias else 'without'} biases"
    print(f"Accuracy {np.mean(p_test.argmax(axis=1) == y_test):.3f}: {title}")

    row.suptitle(title)
    panels = row.subplots(1, 4)
    maps = {
        "probability of class 1": (learner.predict_proba(grid)[:, 1], "RdBu"),
        "standard deviation of the logit": (learner.predict(grid).std, "viridis"),
    }
    for panel, (label, (values, colors)) in zip(panels[:2], maps.items(), strict=True):
        row.colorbar(panel.contourf(*mesh, values.reshape(50, 50), 20, cmap=colors), label=label)
        panel.scatter(*X.T, c=y, cmap="RdBu", s=10, edgecolors="w", linewidths=0.4)
        panel.set(xlabel="input 0", ylabel="input 1")
    calibration.curve(p_test, y_test).plot(panels[2])
    calibration.local_test(X_test, p_test, y_test, at=grid, neighbours=100).plot(panels[3])
figure.savefig("two_moons.png")
