"""Forecast the last four years of Mauna Loa CO2 from the years before.

python examples/co2.py
"""

from pathlib import Path

import matplotlib.pyplot as plt
import pandas as pd

import statlin as sl

YEAR = 365.25 * 86400  # dates become seconds

weekly = pd.read_csv(
    Path(__file__).parent / "data" / "co2_weekly.csv", index_col=0, parse_dates=True
)
past, future = weekly[:"1997"], weekly["1998":]
densities = [1 / YEAR, 0.01 / YEAR**3, 0.001 / YEAR]  # of level, slope and season
model = sl.seasonal_trend("co2", period=YEAR, harmonics=2, Qc=densities, R=0.1)
ahead = sl.KF(model).filter(past).forecast(future.index).outputs
mean, half = ahead.mean[:, 0], 1.96 * ahead.std[:, 0]
print(f"RMSE {((mean - future.co2) ** 2).mean() ** 0.5:.2f} ppm over {len(future)} weeks")

figure, axes = plt.subplots(figsize=(8, 4), layout="constrained")
axes.plot(weekly["1993":], ".", color="0.5", ms=2, label="measured")
axes.plot(future.index, mean, label="forecast")
axes.fill_between(future.index, mean - half, mean + half, alpha=0.25, label="95% interval")
axes.set(xlabel="year", ylabel="CO₂ (ppm)")
axes.legend()
figure.savefig("co2.png")
