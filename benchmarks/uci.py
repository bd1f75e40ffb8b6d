"""`BNNRegressor` with default settings on seven UCI sets: python benchmarks/uci.py DATA [SET...]

Scores are means over the 20 standard splits, in the target's units. A default fit is the first
member of the mixture, so it is not run twice. All seven sets take about half an hour.
"""

import sys
import time
from pathlib import Path

import numpy as np
from harness import describe
from scipy.stats import norm

from statlin.sklearn import BNNRegressor

SETS = ("boston", "concrete", "energy", "yacht", "wine", "power", "kin8nm")
MEMBERS = 4


def run_split(data, split):
    X, y, train, test = data["X"], data["y"], data["train"][split], data["test"][split]

    def score(model):
        mean, std = model.predict(X[test], return_std=True)
        error = y[test] - mean
        covered = np.mean(np.abs(error) < 1.96 * std)
        return np.sqrt(np.mean(error**2)), norm.logpdf(error, 0, std).mean(), covered

    one_pass = score(BNNRegressor(passes=1, random_state=split).fit(X[train], y[train]))
    start = time.perf_counter()
    model = BNNRegressor(members=MEMBERS, random_state=split).fit(X[train], y[train])
    seconds, mixture = (time.perf_counter() - start) / MEMBERS, score(model)
    del model.learners_[1:]
    return [one_pass, score(model), mixture], seconds


if __name__ == "__main__":
    describe("scikit-learn")
    print(f"{'':<12}{'RMSE':>18}{'log-likelihood':>18}{'95% covers':>12}")
    for name in sys.argv[2:] or SETS:
        data = dict(np.load(Path(sys.argv[1], "uci", f"{name}.npz")))
        rows, seconds = zip(*(run_split(data, split) for split in range(20)), strict=True)
        means, errors = np.mean(rows, axis=0), np.std(rows, axis=0, ddof=1) / np.sqrt(len(rows))
        print(f"{name}, {np.median(seconds):.1f} s a default fit")
        for mode, mean, error in zip(
            ("one pass", "default", "mixture"), means, errors, strict=True
        ):
            scores = "".join(f"{mean[k]:>10.3f} ± {error[k]:.3f}" for k in (0, 1))
            print(f"  {mode:<10}{scores}{mean[2]:>12.1%}", flush=True)
