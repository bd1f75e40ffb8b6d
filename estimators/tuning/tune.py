"""Fits a model's noise and parameters to data by maximum likelihood."""

import math
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from statlin import rules
from statlin.engine.rows import Rows
from statlin.estimators.filters.kalman import GaussianFilter
from statlin.estimators.running import records as several
from statlin.estimators.tuning import em, maximise
from statlin.estimators.tuning.coordinates import Covariance, Parameter, split
from statlin.models.components import Continuous
from statlin.models.functions import ByName
from statlin.models.state_space import StateSpace
from statlin.rules import Rule
from statlin.support import checks
from statlin.support.checks import Array, StepError
from statlin.support.printable import Printable


@dataclass(frozen=True, eq=False)
class Tuning(Printable):
    """What `tune` found.

    values, stderr: by the names in `free`. Q and R are matrices, and R has all sensors side by
        side. A standard error is zero for what was held fixed, and `inf` for what the data leave
        open, which includes a variance that has gone to zero.
    """

    model: StateSpace
    values: Mapping[str, Any]
    stderr: Mapping[str, Any]
    loglik: float
    converged: bool


def tune(
    model: StateSpace,
    data: Any,
    *,
    free: Any = ("Q", "R"),
    method: str = "mle",
    time: Any = None,
    u: Any = None,
    rule: Rule | None = None,
    max_iterations: int = 500,
) -> Tuning:
    """Maximise the likelihood of the data, from the model's values, which may be poor.

    data, time, u: as for `filter`, or lists of them for several records, which share the prior.
        One time or u may serve them all.
    free: any of "Q" (or "Qc"), "R", a sensor's name for its R alone, and the names of params.
        Entries of Q and R that start at zero stay zero. To tie entries together, write them as
        expressions of a parameter, and free that.
    method: "mle", or "em" for the Q and R of a linear model.
    rule: how a nonlinear model is linearized; `Taylor` by default.

    It warns, and sets `converged` false, if it cannot confirm a maximum.
    """
    checks.check_type("model", model, StateSpace)
    if method not in ("mle", "em"):
        raise ValueError(f'method must be "mle" or "em", got {checks.brief(method)}')
    limit, rule = checks.as_count("max_iterations", max_iterations), rule or rules.Taylor()
    records = [
        read.rows for read in several.read_each(GaussianFilter(model, rule=rule), data, time, u)
    ]
    if all(np.isnan(rows.y).all() for rows in records):
        raise ValueError("data must hold at least one measurement")
    with suppress(StepError), checks.quietly():  # any other fault would spoil every trial
        GaussianFilter(model, rule=rule)._loglik(records)
    problem = _Problem(model, records, rule, checks.as_names("free", free))
    with checks.quietly(), np.errstate(all="ignore"):
        if method == "em":
            summit = em.maximise(problem.loglik, *problem.em_blocks(), limit)
        else:
            summit = maximise.maximise(
                problem.loglik, np.zeros(len(problem.is_log)), problem.is_log, limit
            )
    fitted = problem.model_at(summit.point)
    loglik = GaussianFilter(fitted, rule=rule)._loglik(records)  # raises if nothing ever worked
    if not summit.converged:
        checks.warn(
            "tune has not converged: its values are the best found, but no confirmed maximum"
        )
    return Tuning(
        fitted, problem.values(summit.point), problem.stderr(summit), loglik, summit.converged
    )


class _Problem:
    """The likelihood in unconstrained coordinates. A slot names a parameter or numbers a part."""

    def __init__(
        self, model: StateSpace, records: list[Rows], rule: Rule, free: tuple[str, ...]
    ) -> None:
        self.model, self.records, self.rule = model, records, rule
        if not free:
            raise ValueError("free must name something to tune")
        self.slots = {name: self._slots_of(name) for name in free}
        slots = [slot for each in self.slots.values() for slot in each]
        if len(set(slots)) < len(slots):
            raise ValueError(f"free names the same noise twice: {checks.listed(free)}")
        self.owners = {
            s: self._parameter(s) if isinstance(s, str) else self._noise(s) for s in slots
        }
        self.is_log = np.concatenate([owner.is_log for owner in self.owners.values()])
        if not len(self.is_log):
            raise ValueError(
                f"{checks.listed(free)} starts at zero, where it would stay; start it above"
            )

    def _slots_of(self, name: str) -> list[str | int]:
        model, sensors = self.model, list(self.model._sensors)
        if name in model.params:
            return [name]
        if name == "Q" or (name == "Qc" and isinstance(model.dynamics, Continuous)):
            return [0]
        if name == "R" or name in sensors:
            return [k for k, sensor in enumerate(sensors, 1) if name in ("R", sensor)]
        known = [
            model.dynamics._noise.name,
            "R",
            *([] if model._is_lone else sensors),
            *model.params,
        ]
        raise ValueError(f"free takes {checks.listed(known)}, got {name!r}")

    def _noise(self, k: int) -> Covariance:
        part = self.model._parts[k]
        if callable(part.noise):
            raise ValueError(
                f"{part.noise_name} of {part.label} is not one fixed matrix, so it cannot be free; "
                f"free the params that it depends on, among {checks.listed(self.model.params)}"
            )
        return Covariance(part.noise_matrix)

    def _parameter(self, name: str) -> Parameter:
        model = self.model
        start = checks.as_number(f"the parameter {name!r}", model.params[name])
        is_noise = any(piece._noise.writing.uses(name) for piece in model._pieces)
        if not is_noise and not any(
            model._assembly(k).uses(name) for k in range(len(model._pieces))
        ):
            raise ValueError(f"the model does not use the parameter {name!r}")
        if not is_noise or start <= 0:
            return Parameter(start, 0.0)
        # A variance fails when it is negative, and a standard deviation does not notice.
        mirrored = self._try(model.replace(params={name: -start}))
        return Parameter(
            start, 1.0 if mirrored == -math.inf else 0.5 * (mirrored == self._try(model))
        )

    def _by_slot(self, point: Array) -> dict[str | int, Any]:
        parts = split(point, list(self.owners.values()))
        return {s: owner.value(z) for (s, owner), z in zip(self.owners.items(), parts, strict=True)}

    def model_at(self, point: Array) -> StateSpace:
        values, pieces = self._by_slot(point), enumerate(self.model._pieces)
        changed = [piece._with_noise(values[k]) if k in values else piece for k, piece in pieces]
        params = {name: value for name, value in values.items() if isinstance(name, str)}
        return self.model._with_pieces(changed, params)

    def _try(self, model: StateSpace) -> float:
        try:
            with checks.quietly():
                return GaussianFilter(model, rule=self.rule)._loglik(self.records)
        except (ValueError, ArithmeticError):  # math.sqrt(-1) in a callable raises ValueError too
            return -math.inf

    def loglik(self, point: Array) -> float:
        is_in_reach = np.abs(point).max() <= maximise.REACH
        return self._try(self.model_at(point)) if is_in_reach else -math.inf

    def values(self, point: Array) -> ByName:
        from scipy.linalg import block_diag

        found, values = self._by_slot(point), ByName()
        for name, slots in self.slots.items():
            values[name] = (
                found[name] if name in slots else block_diag(*(found[slot] for slot in slots))
            )
        return self._with_alias(values)

    def _with_alias(self, values: ByName) -> ByName:
        """A density answers to both its names."""
        for name, slots in self.slots.items():
            if slots == [0] and isinstance(self.model.dynamics, Continuous):
                values.update({alias: values[name] for alias in ("Q", "Qc") if alias not in values})
        return values

    def stderr(self, summit: maximise.Summit) -> ByName:
        """By the delta method."""
        is_open, errors = np.isinf(np.diag(summit.cov)), ByName()
        cov = np.nan_to_num(summit.cov, posinf=0.0)
        ends = [
            (self.values(summit.point + e), self.values(summit.point - e))
            for e in 1e-6 * np.eye(len(cov))
        ]
        for name in self.slots:
            slope = np.array([(np.asarray(high[name]) - low[name]) / 2e-6 for high, low in ends])
            variance = np.einsum("i...,ij,j...->...", slope, cov, slope)
            errors[name] = np.where(slope[is_open].any(axis=0), np.inf, np.sqrt(variance.clip(0)))[
                ()
            ]
        return self._with_alias(errors)

    def em_blocks(self) -> tuple[list[Any], list[float]]:
        """The blocks of the free covariances, and how often each was drawn."""
        if (label := self.model._nonlinear_part()) is not None:
            raise ValueError(f'method="em" needs a linear model, but {label} is not; use "mle"')
        system, blocks, draws = self.model._system, [], []
        for slot, owner in self.owners.items():
            if not isinstance(owner, Covariance) or isinstance(slot, str):
                raise ValueError(f'method="em" fits only Q and R; use "mle" for {slot!r}')
            for block in owner.blocks:
                if slot:
                    seen = (
                        ~np.isnan(rows.y[:, system.columns(slot - 1)][:, block.entries])
                        for rows in self.records
                    )
                    count = sum(float(each.any(axis=1).sum()) for each in seen)
                else:
                    gaps = np.concatenate([np.diff(rows.time) for rows in self.records])
                    count = float(
                        np.sum(np.round(gaps / system.period) if system.period else gaps > 0)
                    )
                blocks.append(block)
                draws.append(max(count, 1.0))
        return blocks, draws
