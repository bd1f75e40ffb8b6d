"""Lets Ctrl-C be heard while compiled code runs.

Python acts on a signal only in its main thread, and only between two of its own instructions. So
long loops pause in Python, and a step too long to wait for runs aside, on another thread.
"""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager, suppress
from contextvars import ContextVar, copy_context
from functools import partial
from queue import Empty, SimpleQueue
from typing import TypeVar

T = TypeVar("T")
Requests = SimpleQueue[Callable[[], None] | None]

HEAVY = 300_000_000  # multiplications that take some tenths of a second
NAP = 0.05  # seconds; a signal need not wake a thread that waits

_STOPS: ContextVar[tuple["Stop", ...]] = ContextVar("stops", default=())
_REQUESTS: ContextVar[Requests | None] = ContextVar("requests", default=None)


class Stopped(BaseException):
    """Ends work that nobody is waiting for any more."""


class Stop(threading.Event):
    """Set when work should end. Another process gets one of its own, which is never set."""

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return Stop, ()


def heed() -> None:
    """Raise if the thread that this one works for has been interrupted."""
    if any(stop.is_set() for stop in _STOPS.get()):
        raise Stopped


@contextmanager
def obeying(stop: Stop) -> Iterator[None]:
    """Within the block, `heed` raises once `stop` is set."""
    token = _STOPS.set((*_STOPS.get(), stop))
    try:
        yield
    finally:
        _STOPS.reset(token)


@contextmanager
def together() -> Iterator[Stop]:
    """Threads that copy this block's context stop when it fails, or when the event is set."""
    stop = Stop()
    try:
        with obeying(stop):
            yield stop
    except BaseException:
        stop.set()
        raise


def wait_for(future: Future[T]) -> BaseException | None:
    """Wait until it is done, and return its exception if it has one."""
    while not future.done():
        wait([future], NAP)
    return future.exception()


def aside(function: Callable[[], T], work: float, is_daemon: bool = True) -> T:
    """Call a function of about `work` multiplications, and hear Ctrl-C meanwhile.

    Once interrupted, it runs on until it next calls `heed`. Leave alone whatever it works on.
    """
    main = threading.main_thread()
    if work < HEAVY or threading.current_thread() is not main or not main.is_alive():
        return function()
    requests: Requests = SimpleQueue()
    outcome: Future[T] = Future()

    def run() -> None:
        _REQUESTS.set(requests)
        _fulfil(outcome, function)
        requests.put(None)

    with together():
        threading.Thread(
            target=copy_context().run, args=[run], name="statlin step", daemon=is_daemon
        ).start()
        while not outcome.done():
            with suppress(Empty):
                if request := requests.get(timeout=NAP):
                    request()
    return outcome.result()


def aside_numpy(function: Callable[[], T], work: float) -> T:
    """The same for NumPy. Python waits for it before ending, since BLAS then frees its memory."""
    return aside(function, work, is_daemon=False)


def at_home(function: Callable[[], None]) -> None:
    """Call a user's function on the user's thread, even from work that runs aside."""
    requests = _REQUESTS.get()
    if requests is None:
        function()
        return
    outcome: Future[None] = Future()
    requests.put(partial(_fulfil, outcome, function))
    while not outcome.done():
        heed()
        wait([outcome], NAP)
    outcome.result()


def _fulfil(outcome: Future[T], function: Callable[[], T]) -> None:
    try:
        outcome.set_result(function())
    except BaseException as error:
        outcome.set_exception(error)
