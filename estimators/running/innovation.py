"""How a measurement compared with its prediction."""

from collections.abc import Sequence
from typing import Any, SupportsIndex

import numpy as np

from statlin.engine.report import Report
from statlin.kernels.kalman.steps import Verdict
from statlin.support.caching import cached_property
from statlin.support.checks import Array, Immutable, listed, read_only

Heads = Sequence[tuple[Report, bytes]]  # bytes are the quickest copy of a report's head


class Innovation(Immutable):
    """The outcome of an update. Its fields are worked out when first read.

    Several sensors updated at once are fused in turn, each against the belief that the one before
    it left. Their residuals are then independent, and stand side by side.
    """

    _heads: Heads

    def _reports(self) -> list[tuple[Report, Array]]:
        return [(report, np.frombuffer(bytearray(head))) for report, head in self._heads]

    @cached_property
    def _verdicts(self) -> list[Verdict]:
        return [v for report, head in self._reports() if (v := report.verdict(head)).observed]

    @cached_property
    def residual(self) -> Array:
        """y minus its prediction, shape (m,), with angles wrapped and NaN where y is missing."""
        parts = [report.residual(head) for report, head in self._reports()]
        return read_only(np.concatenate(parts))

    @cached_property
    def cov(self) -> Array:
        """The residual's covariance S, shape (m, m), before any outlier rule."""
        S, start = np.zeros((len(self.residual),) * 2), 0
        for report, head in self._reports():
            block = slice(start, start := start + report.outputs)
            S[block, block] = report.cov(head)
        missing = np.isnan(self.residual)
        S[missing] = S[:, missing] = np.nan
        return read_only(S)

    @cached_property
    def gain(self) -> Array:
        """The K, shape (n, m), that moved the mean by K·residual. Missing outputs have zeros."""
        return read_only(np.hstack([report.gain(head) for report, head in self._reports()]))

    @cached_property
    def nis(self) -> Any:
        """residualᵀ S⁻¹ residual, or NaN if nothing was observed."""
        return sum(verdict.nis for verdict in self._verdicts) if self._verdicts else np.nan

    @cached_property
    def loglik(self) -> Any:
        """log N(residual; 0, S)."""
        return sum((verdict.loglik for verdict in self._verdicts), 0.0)

    @cached_property
    def accepted(self) -> Any:
        """Whether something was observed and no gate rejected it."""
        return bool(self._verdicts) and all(verdict.weight > 0 for verdict in self._verdicts)

    def __repr__(self) -> str:
        with np.printoptions(precision=4, threshold=12):
            fields = f"residual={self.residual}, nis={np.round(self.nis, 4)}"
            return f"Innovation({fields}, accepted={self.accepted})"


def from_heads(heads: Heads) -> Innovation:
    innovation = Innovation()
    innovation.__dict__["_heads"] = heads
    return innovation


def from_fields(residual: Array, cov: Array, gain: Array | None, loglik: float) -> Innovation:
    """A network learner's innovation."""
    innovation = from_heads(())
    nis = (
        residual[0] ** 2 / max(cov[0, 0], 1e-300)
        if len(cov) == 1
        else residual @ np.linalg.pinv(cov, hermitian=True) @ residual
    )
    innovation._set(
        residual=residual, cov=cov, gain=gain, nis=float(nis), loglik=loglik, accepted=True
    )
    return innovation


def of_candidates(each: list[Innovation], first: Innovation) -> Innovation:
    """K candidates at once: `cov` and `gain` are the first's, and the other fields gain an axis."""
    fields = {
        name: np.array(
            [getattr(one, name) for one in each], dtype=bool if name == "accepted" else float
        )
        for name in ("residual", "nis", "loglik", "accepted")
    }
    fields["residual"] = fields["residual"].reshape(len(each), len(first.residual))
    whole = from_heads(())
    whole._set(cov=first.cov, gain=first.gain, **fields)
    return whole


class Innovations(tuple[Innovation, ...]):
    """Those of the sensors that observed a row, in order. A sensor's name is an index too."""

    names: tuple[str, ...]

    def __getitem__(self, key: str | SupportsIndex | slice) -> Any:
        if isinstance(key, str) and key not in self.names:
            raise KeyError(f"{key!r} is not among the sensors of this row, {listed(self.names)}")
        return super().__getitem__(self.names.index(key) if isinstance(key, str) else key)

    def __contains__(self, item: object) -> bool:
        return item in self.names if isinstance(item, str) else super().__contains__(item)


def by_sensor(whole: Innovation, names: Sequence[str]) -> Innovations:
    """The parts of an update of all these sensors."""
    seen = [k for k, (report, head) in enumerate(whole._reports()) if report.verdict(head).observed]
    parts = Innovations(from_heads([whole._heads[k]]) for k in seen)
    parts.names = tuple(names[k] for k in seen)
    return parts
