"""Python functions as stages, so that a user's callable runs inside the compiled loop."""

import ctypes
from collections.abc import Callable, Generator

from statlin.backend import Address
from statlin.backend.native import SIGNATURE
from statlin.backend.stages import ESCAPED
from statlin.kernels.basics.status import OK, OUT_OF_DOMAIN, RAISED


class Callbacks:
    """Owns the callbacks of one engine, and carries an exception across the compiled frames."""

    def __init__(self) -> None:
        self._alive: list[object] = []
        self._raised: list[BaseException] = []
        self.are_used = False  # whether an ordinary row runs any Python

    def stage(self, function: Callable[[], None]) -> Address:
        self.are_used = True
        return self.rare_stage(function)

    def rare_stage(self, function: Callable[[], None]) -> Address:
        """For a fallback of our own, which leaves the engine counting as compiled."""
        server = _serve(function, self._raised)
        next(server)
        callback = SIGNATURE(server.send)
        self._alive.append(callback)
        return ctypes.c_void_p.from_buffer(callback).value or 0

    def reraise(self, status: int) -> None:
        """If the status says that a callback raised, raise that, with its traceback."""
        raised = self._raised[:]
        self._raised.clear()
        if status in (RAISED, OUT_OF_DOMAIN):
            raise raised[0] if raised else ESCAPED.pop()


def _serve(function: Callable[[], None], raised: list[BaseException]) -> Generator[int, int, None]:
    """A generator, because it resumes inside its `try`.

    A plain function would meet a pending Ctrl-C before its own, and ctypes would swallow it.
    """
    status = OK
    while True:
        try:
            yield status
            while True:
                function()
                yield OK
        except GeneratorExit:
            return
        except BaseException as error:
            raised[:] = [error]
            status = OUT_OF_DOMAIN if isinstance(error, (ValueError, ArithmeticError)) else RAISED
