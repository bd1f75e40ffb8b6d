"""Memory and time on long records: python benchmarks/long_runs.py (about three minutes)

It fails if the stream's memory grows or its covariance goes bad, or if batch cost is not linear.
"""

import resource
import sys
import tracemalloc
from functools import partial

import numpy as np
from harness import describe, fastest, finish_compiling, pin_to_one_core
from scipy.linalg import solve_discrete_are

import statlin as sl

MODEL = sl.constant_velocity(["x", "y"], Qc=0.5, R=4.0)
BLOCK, BLOCKS = 100_000, 100


def peak_megabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (
        2**20 if sys.platform == "darwin" else 2**10
    )


def stream():
    """Ten million calls each of predict and update, against the Riccati equation's solution."""
    F, H, R = np.eye(4) + np.eye(4, k=2), np.eye(2, 4), 4 * np.eye(2)
    steady = solve_discrete_are(F.T, H.T, 0.5 * np.kron([[1 / 3, 1 / 2], [1 / 2, 1]], np.eye(2)), R)
    f, rng, memory, worst = sl.KF(MODEL), np.random.default_rng(0), [], 0.0
    for _ in range(BLOCKS):
        for z in 2 * rng.standard_normal((BLOCK, 2)):
            f.update(z)
            predicted = f.predict(dt=1.0)
        assert np.linalg.eigvalsh(predicted.cov).min() > 0
        worst = max(worst, np.abs(predicted.cov - steady).max() / steady.max())
        finish_compiling()
        memory.append(peak_megabytes())
    print(f"Streamed {BLOCK * BLOCKS:,} steps.")
    print(f"Peak MB: {memory[1]:.1f} after {2 * BLOCK:,} steps, {memory[-1]:.1f} at the end.")
    print(f"Covariance: positive definite, and within {worst:.1e} of the steady state.\n")
    assert memory[-1] < memory[1] + 2
    assert worst < 1e-12


def batch():
    f, y = sl.KF(MODEL), MODEL.simulate(1_000_000, seed=0)[1]
    print(f"{'':<8}{'rows':>10}{'seconds':>9}{'MB':>7}")
    for run in (f.filter, f.smooth):
        jobs = {rows: partial(run, y[:rows]) for rows in (100_000, 1_000_000)}
        seconds, memory = fastest(jobs, 7), {}
        for rows, job in jobs.items():
            tracemalloc.start()
            job()
            memory[rows] = tracemalloc.get_traced_memory()[1] / 2**20
            tracemalloc.stop()
            print(f"{run.__name__:<8}{rows:>10,}{seconds[rows]:>9.3f}{memory[rows]:>7.0f}")
        assert seconds[1_000_000] < 15 * seconds[100_000]
        assert memory[1_000_000] < 11 * memory[100_000]


if __name__ == "__main__":
    pin_to_one_core()
    describe()
    stream()
    batch()
