"""SHIM: the old private names of Filter, for subclasses and neighbours that have yet to move."""

from typing import Any

from statlin.estimators.running.estimator import Estimator


def forward(name: str) -> Any:  # SHIM
    return property(
        lambda self: getattr(self._inner, name), lambda self, v: setattr(self._inner, name, v)
    )


class OldFilter:  # SHIM
    _core = forward("setup")
    _stream = forward("stream")
    _origin = forward("origin")
    _first_origin = forward("first_origin")
    _t0 = forward("t0")
    _max_delay = forward("max_delay")

    def _fresh(self) -> Any:
        return self._inner.fresh().public()

    def _read(self, *given: Any) -> Any:
        return self._inner.read(*given)

    def _loglik(self, records: Any) -> Any:
        return self._inner.loglik(records)

    def _visit(self, result: Any) -> Any:
        return Estimator.visit(self._inner, result._inner)

    def _ended(self, read: Any, layout: Any, snapshot: Any) -> Any:
        from statlin.engine.protocols import Checkpoint

        return self._inner.ended(read, Checkpoint(layout, snapshot)).public()
