"""Fit the two variances of the Nile's level from a poor start, then smooth it.

python examples/nile.py
"""

from pathlib import Path

import pandas as pd

import statlin as sl

flow = pd.read_csv(Path(__file__).parent / "data" / "nile.csv")
fit = sl.tune(sl.random_walk("volume", Qc=1, R=1), flow, time="year")
for name in ("Q", "R"):
    print(f"{name} = {fit.values[name].item():.0f} ± {fit.stderr[name].item():.0f}")

run = sl.KF(fit.model).smooth(flow, time="year")
print(run.diagnose())
figure = run.plot()
figure.axes[0].set(xlabel="year", ylabel="volume (10⁸ m³)")
figure.savefig("nile.png")
