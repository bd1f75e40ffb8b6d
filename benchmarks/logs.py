"""Time and peak memory of `statlin smooth`: python benchmarks/logs.py [ROWS ...]

Each log has time stamps with jitter and three noisy columns with spikes and gaps. A fresh process
reads it, smooths it and writes the result. At the default sizes this needs 4 GB of disk, and it
fails if a million rows take 30 s or 1 GB, or if ten times the rows take over 13 times as long.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from harness import describe

BLOCK = 50_000


def write_log(path, rows):
    rng = np.random.default_rng(0)
    with path.open("w", newline="") as file:
        for start in range(0, rows, BLOCK):
            k = np.arange(start, min(start + BLOCK, rows))
            values = np.sin(k[:, None] / [50, 300, 2000]) + rng.normal(0, 0.1, (len(k), 3))
            values[rng.random(values.shape) < 1e-3] += 5
            values[rng.random(values.shape) < 1e-3] = np.nan
            stamps = np.datetime64("2024-01-01", "ms") + 100 * k + rng.integers(0, 20, len(k))
            frame = pd.DataFrame(
                values.round(4), pd.Index(stamps.astype(str), name="time"), list("xyz")
            )
            frame.to_csv(file, header=not start)


def measure(folder, rows):
    """Seconds and megabytes."""
    log, out = folder / "log.csv", folder / "out.csv"
    write_log(log, rows)
    start = time.perf_counter()
    command = [sys.executable, "-m", "statlin", "smooth", log, "--out", out]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    seconds = time.perf_counter() - start
    assert status == 0
    with out.open("rb") as file:
        assert sum(1 for _ in file) == rows + 1
    return seconds, usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)


if __name__ == "__main__":
    describe("pandas")
    found = {}
    with tempfile.TemporaryDirectory() as name:
        measure(Path(name), 10_000)  # fills the compile cache
        print(f"{'rows':>12}{'seconds':>9}{'MB':>7}")
        for rows in [int(float(text)) for text in sys.argv[1:]] or [10**6, 10**7]:
            found[rows] = seconds, megabytes = measure(Path(name), rows)
            print(f"{rows:>12,}{seconds:>9.1f}{megabytes:>7.0f}", flush=True)
    if 10**6 in found:
        assert found[10**6][0] < 30
        assert found[10**6][1] < 1000
        assert 10**7 not in found or found[10**7][0] < 13 * found[10**6][0]
