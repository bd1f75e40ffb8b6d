"""`BNNRegressor` with default settings on seven UCI sets: python benchmarks/uci.py DATA [MODE...]

Modes are "passes" (the default fit), "one-pass" and "mixture" (of four). Scores are means over the
20 standard splits, in the target's units. All three take about half an hour.
"""

import sys
import time
from pathlib import Path

import numpy as np
from harness import describe
from scipy.stats import norm

from statlin.sklearn import BNNRegressor

SETS = ("boston", "concrete", "energy", "yacht", "wine", "power", "kin8nm")
MODES = {"passes": {}, "one-pass": {"passes": 1}, "mixture": {"members": 4}}


def score(data, split, options):
    X, y, train, test = data["X"], data["y"], data["train"][split], data["test"][split]
    start = time.perf_counter()
    model = BNNRegressor(random_state=split, **options).fit(X[train], y[train])
    seconds = time.perf_counter() - start
    mean, std = model.predict(X[test], return_std=True)
    error = y[test] - mean
    return (
        np.sqrt(np.mean(error**2)),
        norm.logpdf(error, 0, std).mean(),
        np.mean(np.abs(error) < 1.96 * std),
        seconds,
    )


if __name__ == "__main__":
    describe("scikit-learn")
    for mode in sys.argv[2:] or MODES:
        print(f"{mode:<10}{'RMSE':>18}{'log-likelihood':>18}{'95% covers':>12}{'s a fit':>9}")
        for name in SETS:
            data = dict(np.load(Path(sys.argv[1], "uci", f"{name}.npz")))
            rows = np.array([score(data, split, MODES[mode]) for split in range(20)])
            mean, error = rows.mean(axis=0), rows.std(axis=0, ddof=1) / np.sqrt(len(rows))
            scores = "".join(f"{mean[k]:>10.3f} ± {error[k]:.3f}" for k in (0, 1))
            print(f"{name:<10}{scores}{mean[2]:>12.1%}{np.median(rows[:, 3]):>9.1f}", flush=True)
