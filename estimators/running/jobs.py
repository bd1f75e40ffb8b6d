"""Independent fits, side by side through joblib."""

from collections.abc import Callable, Sequence
from typing import Literal, TypeVar

from statlin import interrupts
from statlin.support import checks
from statlin.support.hints import Progress

T = TypeVar("T")


def each_result(
    function: Callable[..., T],
    tasks: Sequence[tuple[object, ...]],
    n_jobs: int | None,
    progress: Progress,
    prefer: Literal["threads", "processes"],
) -> list[T]:
    """`function(*task)` for each task, in order. Prefer "threads" for work that frees the GIL."""
    import joblib
    from threadpoolctl import threadpool_limits

    if n_jobs is not None and not (checks.is_whole(n_jobs) and n_jobs):
        raise ValueError(f"n_jobs must be a whole number other than 0, got {checks.brief(n_jobs)}")
    results = []
    with threadpool_limits(1), interrupts.together() as stop:
        pool = joblib.Parallel(n_jobs, prefer=prefer, return_as="generator")
        for result in pool(joblib.delayed(_on_one_thread)(function, task, stop) for task in tasks):
            results.append(result)
            progress(len(results) / len(tasks))
    return results


def _on_one_thread(
    function: Callable[..., T], task: tuple[object, ...], stop: interrupts.Stop
) -> T:
    """BLAS sums in another order on more threads, so hold it to one in worker processes too."""
    from threadpoolctl import threadpool_limits

    with threadpool_limits(1), interrupts.obeying(stop):
        return function(*task)
