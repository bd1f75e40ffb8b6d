"""What the parts share: the two ways to learn, a pool of processes, and Markdown tables."""

import sys
import time
from collections.abc import Mapping
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import NamedTuple

import numpy as np

import statlin as sl

sys.path.append(str(Path(__file__).parents[1]))
from harness import describe, finish_compiling, use_examples

__all__ = ["describe", "finish_compiling", "use_examples"]

MODES = ["offline", "stream"]


class Outcome(NamedTuple):
    beliefs: Mapping  # by the unknown's name
    result: sl.Result
    seconds: float


def learn_by(mode, model, unknowns, data, *, outliers=None, **columns):
    """Learn from one record, by `learn` if the mode is "offline", else by a `DualFilter`."""
    start = time.perf_counter()
    if mode == "offline":
        beliefs = sl.learn(model, unknowns, data, outliers=outliers, progress=False, **columns)
        result = beliefs.result
    else:
        joint = sl.augment(model, unknowns)
        result = sl.DualFilter(joint, outliers=outliers).filter(data, **columns)
        beliefs = joint.posterior(result.final)
    return Outcome(beliefs, result, time.perf_counter() - start)


def each(function, cases, jobs):
    """Yield function(*case) for the cases in order, each as soon as it is ready."""
    if jobs == 1:
        yield from (function(*case) for case in cases)
        return
    with ProcessPoolExecutor(jobs, mp_context=get_context("spawn")) as pool:
        for future in [pool.submit(function, *case) for case in cases]:
            yield future.result()


def chosen(names, options):
    return [name for name in names if name in options.names]


def rms(values, axis=None):
    return np.sqrt(np.mean(np.square(values), axis=axis))


def mean_nees(error, cov):
    """The mean over rows of errorᵀ cov⁻¹ error. Its ideal is the number of states."""
    weighted = np.linalg.solve(cov, error[..., None])[..., 0]
    return np.mean(np.sum(error * weighted, axis=1))


def table(title, *columns):
    print(f"\n### {title}\n")
    row(*columns)
    row(*["---"] * len(columns))


def row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)
