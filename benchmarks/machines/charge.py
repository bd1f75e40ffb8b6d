"""A cell's state of charge on each record, with a voltage term learned from the other three."""

import sys
from pathlib import Path

import numpy as np
import pandas as pd

sys.path.append(str(Path(__file__).parents[1]))
from harness import use_examples

use_examples()
import battery_charge  # noqa: E402

RECORDS = ["0C_cycle1", "0C_cycle2", "25C_cycle1", "25C_cycle4"]


def score(model, log):
    """The RMSE in points and the band's coverage, as means of a start when full and one at 80%."""
    found = []
    for charge in (1.0, 0.8):
        rest = log[log.soc_ref.cummin() <= charge]
        run = battery_charge.track(model, rest)
        settled = slice(battery_charge.SETTLED, None)
        miss = (run.mean[:, 0] - rest.soc_ref.to_numpy())[settled]
        is_covered = np.abs(miss) < 1.96 * run.std[settled, 0]
        found.append([100 * np.sqrt(np.mean(miss**2)), is_covered.mean()])
    return np.mean(found, axis=0)


def show(name, scores):
    cells = [f"{points:.1f} | {covers:.0%}" for points, covers in scores]
    print(f"| {name} | {' | '.join(cells)} |", flush=True)


def report(options):
    folder = options.data / "battery"
    logs = {name: pd.read_csv(folder / f"{name}.csv") for name in RECORDS}
    circuit = battery_charge.circuit(folder)
    print("\n## A battery's charge: RMS error in points, and the 95% band's coverage\n")
    print("| Record | Circuit | Covers | With the learned term | Covers |\n|---|---|---|---|---|")
    rows = []
    for name, log in logs.items():
        fit = battery_charge.learned(circuit, [logs[other] for other in logs if other != name])
        rows.append([score(circuit, log), score(fit.model, log)])
        show(name, rows[-1])
    show("**Mean**", np.mean(rows, axis=0))
