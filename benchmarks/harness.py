"""What the benchmarks share: fair timing, and a line that says where they ran."""

import os
import platform
import sys
import threading
import time
from importlib.metadata import version
from pathlib import Path


def describe(*packages):
    cpu, info = platform.processor(), Path("/proc/cpuinfo")
    if info.exists():
        names = [line for line in info.read_text().splitlines() if line.startswith("model name")]
        cpu = names[0].split(": ")[1] if names else cpu
    versions = ", ".join(f"{name} {version(name)}" for name in ("numpy", "numba", *packages))
    print(f"{cpu}, Python {platform.python_version()}, {versions}\n")


def pin_to_one_core():
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})


def fastest(jobs, rounds):
    """Each job's least wall time. Rounds interleave them, so that all meet the same machine."""
    best = dict.fromkeys(jobs, float("inf"))
    for _ in range(rounds):
        for name, job in jobs.items():
            start = time.perf_counter()
            job()
            best[name] = min(best[name], time.perf_counter() - start)
    return best


def use_examples():
    """Let a benchmark import the example whose figures it reports."""
    sys.path.insert(0, str(Path(__file__).parents[1] / "examples"))


def finish_compiling():
    """A long stream compiles itself again on a thread that yields to everything else."""
    for thread in threading.enumerate():
        if thread.name == "statlin compiler":
            thread.join()
