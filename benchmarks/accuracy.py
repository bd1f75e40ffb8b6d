"""Dual estimation on the pendulum and the tanks: python benchmarks/accuracy.py [DATA]

DATA is the folder that holds sysid/cascaded_tanks; see docs/data.md.
"""

import sys
import time
from pathlib import Path

import numpy as np
from harness import describe

import statlin as sl
from statlin import pendulum
from statlin.tables import read_columns


def pendulum_table():
    rows, coverage = {}, []
    for seed in range(20):
        record, joint = pendulum.simulate(seed), pendulum.joint_model(seed)
        filters = {
            "DualFilter": sl.DualFilter(joint),
            "DualFilter, Taylor rule": sl.DualFilter(joint, rule=sl.Taylor()),
            "Told the true friction": sl.EKF(pendulum.model(pendulum.TRUE_FRICTION)),
        }
        runs = {name: f.filter(record.y, u=record.u) for name, f in filters.items()}
        runs["Best without a network"] = pendulum.best_without_network(record)
        for name, run in runs.items():
            rows.setdefault(name, []).append(pendulum.scores(run, record))
        visited = record.truth[pendulum.SCORED]
        curve = joint.posterior(runs["DualFilter"].final)["friction"].predict(visited)
        miss = np.abs(curve.mean[:, 0] - pendulum.true_friction(visited[:, 1]))
        coverage.append(np.mean(miss < 1.96 * curve.std[:, 0]))
    print(f"{'Pendulum, 20 seeds, median / worst':<36}{'rate RMSE':>16}{'NEES':>14}")
    for name, scores in rows.items():
        (rmse, nees), (worst_rmse, worst_nees) = np.median(scores, 0), np.max(scores, 0)
        print(f"{name:<36}{rmse:>7.4f} / {worst_rmse:.4f}{nees:>7.2f} / {worst_nees:.2f}")
    print(f"The friction's 95% band covers {np.median(coverage):.0%} / {min(coverage):.0%}\n")


def tanks_table(folder):
    train, test = (read_columns(folder / f"{name}.csv", ["u", "y"]) for name in ("train", "test"))
    for seed in range(5):
        start = time.perf_counter()
        run = sl.identify(*train.T, seed=seed).simulate(test[:, 0], y_init=test[:50, 1])
        error, seconds = (run.mean[:, 0] - test[:, 1])[50:], time.perf_counter() - start
        rmse, covered = np.sqrt(np.mean(error**2)), np.mean(np.abs(error) < 1.96 * run.std[50:, 0])
        print(f"Tanks, seed {seed}: RMSE {rmse:.3f} V, band covers {covered:.1%}, {seconds:.0f} s")


if __name__ == "__main__":
    describe()
    pendulum_table()
    if len(sys.argv) > 1:
        tanks_table(Path(sys.argv[1], "sysid", "cascaded_tanks"))
