"""How a measurement compared with its prediction."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, SupportsIndex

import numpy as np

from statlin.engine.protocols import SensorReport
from statlin.kernels.kalman.steps import Verdict
from statlin.support.caching import cached_property
from statlin.support.checks import Array, Immutable, listed, read_only, set_fields
from statlin.support.facade import Facade, around, inside

# For each sensor, its report with a copy of that report's head. Bytes are the quickest copy.
Reports = Sequence[tuple[SensorReport, bytes]]


class Innovation(Facade[Reports], Immutable):
    """The outcome of an update. Its fields are worked out when first read.

    Several sensors updated at once are fused in turn, each against the belief that the one before
    it left. Their residuals are then independent, and stand side by side.

    >>> prior = sl.Gaussian(0, 1)
    >>> level = sl.StateSpace(sl.Discrete(1.0, Q=0.5), sl.Sensor(1.0, R=1.0), prior=prior)
    >>> sl.KF(level).update(2.0)
    Innovation(residual=[2.], nis=2.0, accepted=True)
    """

    @cached_property
    def _verdicts(self) -> list[Verdict]:
        """Of the sensors that observed something."""
        verdicts = [report.verdict(head) for report, head in _as_arrays(self._inner)]
        return [verdict for verdict in verdicts if verdict.observed]

    @cached_property
    def residual(self) -> Array:
        """y minus its prediction, shape (m,), with angles wrapped and NaN where y is missing."""
        parts = [report.residual(head) for report, head in _as_arrays(self._inner)]
        return read_only(np.concatenate(parts))

    @cached_property
    def cov(self) -> Array:
        """The residual's covariance S, shape (m, m), before any outlier rule."""
        S = np.zeros((len(self.residual), len(self.residual)))
        start = 0
        for report, head in _as_arrays(self._inner):
            block = slice(start, start + report.outputs)
            S[block, block] = report.cov(head)
            start = block.stop
        missing = np.isnan(self.residual)
        S[missing] = S[:, missing] = np.nan
        return read_only(S)

    @cached_property
    def gain(self) -> Array:
        """The K, shape (n, m), that moved the mean by K·residual. Missing outputs have zeros."""
        return read_only(np.hstack([report.gain(head) for report, head in _as_arrays(self._inner)]))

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


def _as_arrays(reports: Reports) -> list[tuple[SensorReport, Array]]:
    return [(report, np.frombuffer(bytearray(head))) for report, head in reports]


def from_reports(reports: Reports) -> Innovation:
    return around(Innovation, reports)


def from_values(**values: object) -> Innovation:
    """One whose six fields are all worked out already."""
    innovation = from_reports(())
    set_fields(innovation, **values)
    return innovation


def from_fields(
    residual: Array, cov: Array, gain: Array | None, loglik: float, accepted: bool = True
) -> Innovation:
    """A network learner's innovation."""
    nis = (
        residual[0] ** 2 / max(cov[0, 0], 1e-300)
        if len(cov) == 1
        else residual @ np.linalg.pinv(cov, hermitian=True) @ residual
    )
    return from_values(
        residual=residual, cov=cov, gain=gain, nis=float(nis), loglik=loglik, accepted=accepted
    )


def of_candidates(each: list[Innovation], first: Innovation) -> Innovation:
    """K candidates at once: `cov` and `gain` are the first's, and the other fields gain an axis."""
    fields = {
        name: np.array(
            [getattr(one, name) for one in each], dtype=bool if name == "accepted" else float
        )
        for name in ("residual", "nis", "loglik", "accepted")
    }
    fields["residual"] = fields["residual"].reshape(len(each), len(first.residual))
    return from_values(cov=first.cov, gain=first.gain, **fields)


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
    reports = inside(whole)
    seen = [
        k for k, (report, head) in enumerate(_as_arrays(reports)) if report.verdict(head).observed
    ]
    parts = Innovations(from_reports([reports[k]]) for k in seen)
    parts.names = tuple(names[k] for k in seen)
    return parts
