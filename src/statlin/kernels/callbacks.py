"""Python functions as stages, so that a user's callable runs inside the compiled loop."""

import ctypes
from collections.abc import Callable, Generator

from statlin.backend import Address
from statlin.backend.stages import SIGNATURE
from statlin.kernels.status import OK, RAISED


class Callbacks:
    """Owns the callbacks of one engine, and carries an exception across the compiled frames."""

    def __init__(self) -> None:
        self._alive: list[object] = []
        self._raised: list[BaseException] = []

    def stage(self, function: Callable[[], None]) -> Address:
        server = _serve(function, self._raised)
        next(server)
        callback = SIGNATURE(server.send)
        self._alive.append(callback)
        return ctypes.c_void_p.from_buffer(callback).value or 0

    @property
    def are_used(self) -> bool:
        return bool(self._alive)

    def reraise(self) -> None:
        """Raise, with its traceback, what a callback raised since the last call."""
        if self._raised:
            error = self._raised[0]
            self._raised.clear()
            raise error


def _serve(function: Callable[[], None], raised: list[BaseException]) -> Generator[int, int, None]:
    """A generator, because it resumes inside its `try`.

    A plain function would meet a pending Ctrl-C before its own, and ctypes would swallow it.
    """
    while True:
        try:
            yield RAISED
            while True:
                function()
                yield OK
        except GeneratorExit:
            return
        except BaseException as error:
            raised.append(error)
