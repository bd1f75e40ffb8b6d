"""Shares out pieces of work among threads. Kernels release the GIL."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import copy_context
from functools import cache
from itertools import pairwise
from typing import TypeVar

import numpy as np

from statlin import interrupts
from statlin.backend import Indices

T = TypeVar("T")

MOST_THREADS = 256
LEAST_WORK = 200_000  # in multiplications: less than this does not repay waking a thread
MOST_WORK = 50_000_000  # kernels come back this often, so that Ctrl-C is heard
PIECES_EACH = 8  # so that a slow core holds up the others only briefly


def count(n_jobs: int | None, calls_python: bool = False) -> int:
    """As in joblib, −1 is all the cores that this process may use, and −2 all but one.

    Python callables hold the GIL and may not expect threads, so by default they get one.
    """
    if not n_jobs:
        n_jobs = 1 if calls_python else -1
    n_jobs = int(n_jobs)
    if n_jobs > 0:
        return min(n_jobs, MOST_THREADS)
    has_affinity = hasattr(os, "sched_getaffinity")
    cores = len(os.sched_getaffinity(0)) if has_affinity else os.cpu_count() or 1
    return max(cores + 1 + n_jobs, 1)


def pieces(lengths: Indices, cost: int, threads: int) -> list[tuple[int, int]]:
    """Ranges of series with about equal work, where a row costs `cost` multiplications."""
    ends = lengths.cumsum()
    work = int(ends[-1]) * cost
    wanted = PIECES_EACH * threads if threads > 1 else 1
    number = min(max(min(wanted, work // LEAST_WORK), work // MOST_WORK, 1), len(ends))
    cuts = ends.searchsorted(np.arange(1, number) * (ends[-1] / number), side="right")
    return list(pairwise(sorted({0, *cuts.tolist(), len(ends)})))


def share(work: Callable[[Iterator[T]], None], items: Iterable[T], threads: int) -> None:
    """Call `work` on this thread and on others, which all draw from the same items."""
    left = deque(items)

    def draw() -> Iterator[T]:
        while True:
            try:
                yield left.popleft()
            except IndexError:
                return

    def serve() -> None:
        try:
            work(draw())
        finally:
            left.clear()  # after an exception, the others stop too

    others = range(min(threads, len(left)) - 1)
    with interrupts.together() as stop:
        helpers = [_pool(os.getpid()).submit(copy_context().run, serve) for _ in others]
        try:
            serve()
        except BaseException:
            stop.set()  # the helpers end at their next pause
            raise
        finally:
            errors = [interrupts.wait_for(helper) for helper in helpers if not helper.cancel()]
    for error in filter(None, errors):
        raise error


@contextmanager
def meanwhile(chore: Callable[[], None], cost: int, threads: int) -> Iterator[None]:
    """Have a chore done by the end of the block: on another thread, if that is worth it."""
    helper = _pool(os.getpid()).submit(chore) if threads > 1 and cost >= LEAST_WORK else None
    yield
    if helper is None or helper.cancel():
        chore()
    else:
        helper.result()


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    """One for each process, since threads do not survive a fork. They start when needed."""
    return ThreadPoolExecutor(MOST_THREADS, thread_name_prefix="statlin")
