"""Follow a state whose sign the sensor cannot tell, so that the posterior often has two peaks.

    python examples/two_peaks.py

A particle filter keeps both. The UKF has one Gaussian, and spreads it far beyond both.
A fine grid gives the exact answer, as it can for a single state.
"""

import matplotlib.pyplot as plt
import numpy as np
import sympy
from scipy.stats import norm

import statlin as sl

Q, R, START = 10.0, 1.0, 5.0
GRID = np.linspace(-40, 40, 801)

x, t = sympy.symbols("x t")
growth, reading = x / 2 + 25 * x / (1 + x**2) + 8 * sympy.cos(1.2 * t), x**2 / 20
model = sl.StateSpace(
    sl.Discrete({x: growth}, Q=Q), sl.Sensor({"y": reading}, R=R), prior=sl.Gaussian(0, START)
)


def on_the_grid(y):
    """Each row's exact probabilities on the grid."""
    f, h = sympy.lambdify([x, t], growth), sympy.lambdify(x, reading)
    belief, rows = norm.pdf(GRID, 0, np.sqrt(START)), []
    for k, z in enumerate(y[:, 0]):
        if k:
            belief = np.exp(-0.5 * (GRID[:, None] - f(GRID, k - 1)) ** 2 / Q) @ belief
        belief = belief * norm.pdf(z, h(GRID), np.sqrt(R))
        rows.append(belief := belief / belief.sum())
    return np.array(rows)


def by_particles(y, particles=20_000, seed=0):
    """The same from a stream of particles, as histograms."""
    pf, rows = sl.ParticleFilter(model, particles=particles, seed=seed), []
    edges = np.r_[-np.inf, (GRID[1:] + GRID[:-1]) / 2, np.inf]
    for k, z in enumerate(y):
        pf.update(z, t=k)
        rows.append(np.histogram(pf.particles[:, 0], edges, weights=pf.weights)[0])
    return np.array(rows)


def by_ukf(y):
    run = sl.UKF(model).filter(y)
    below = norm.cdf((GRID[1:] + GRID[:-1]) / 2, run.mean, run.std)
    return np.diff(below, prepend=0, append=1)


def distance(found, exact):
    """For each row, the largest difference between the two distribution functions."""
    return np.abs(np.cumsum(found - exact, axis=1)).max(axis=1)


if __name__ == "__main__":
    truth, y = model.simulate(50, seed=0)
    exact, found = on_the_grid(y), {"particles": by_particles(y), "UKF": by_ukf(y)}
    for name, rows in found.items():
        print(f"{name}: mean distance from the exact posterior {distance(rows, exact).mean():.3f}")

    figure, panels = plt.subplots(3, sharex=True, sharey=True, figsize=(8, 7), layout="constrained")
    for panel, (name, rows) in zip(panels, {"exact": exact, **found}.items(), strict=True):
        shade = (rows / rows[:, 1:-1].max(axis=1, keepdims=True)).T
        panel.pcolormesh(np.arange(len(y)), GRID, shade, cmap="Blues", vmax=1.2)
        panel.plot(truth, ".", color="C3", ms=4, label="truth")
        panel.set(title=f"Posterior density: {name}", ylabel="x", ylim=(-28, 28))
    panels[0].legend(loc="lower right")
    panels[-1].set_xlabel("step")
    figure.savefig("two_peaks.png")
