"""The likelihood that `tune` maximises, as a function of unconstrained coordinates."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from statlin.engine.rows import Rows
from statlin.estimators.filters.kalman import GaussianFilter
from statlin.estimators.tuning import maximise
from statlin.estimators.tuning.coordinates import (
    BoundedCoordinate,
    CorrelatedBlock,
    NoiseCoordinates,
    ParameterCoordinate,
    split,
)
from statlin.gaussian import Gaussian
from statlin.models.components import Continuous
from statlin.models.names import ByName
from statlin.models.state_space import StateSpace, with_components
from statlin.rules import Rule
from statlin.support import checks
from statlin.support.checks import Array
from statlin.support.facade import inside

DYNAMICS = 0  # the sensors are the parts from 1 on


class NoiseSymbol(NamedTuple):
    part: int
    name: str


Slot = str | int | NoiseSymbol  # the first is a parameter, and the second a part's Q or R


def loglik_of(
    model: StateSpace, rule: Rule, records: list[Rows], starts: Sequence[Gaussian] = ()
) -> float:
    """`starts` has a belief about the whole state for each record, if not the model's prior."""
    return inside(GaussianFilter(model, rule=rule)).loglik(records, starts)


class TuningProblem:
    """The names in `free` fill slots, and each slot owns some coordinates of a point."""

    def __init__(
        self,
        model: StateSpace,
        records: list[Rows],
        rule: Rule,
        free: tuple[str, ...],
        starts: Sequence[Gaussian] = (),
    ) -> None:
        if not free:
            raise ValueError("free must name something to tune")
        self.model = model
        self.spec = inside(model)
        self.records = records
        self.starts = starts
        self.rule = rule
        self.slots = {name: self._slots_of(name) for name in free}
        parts = [slot for each in self.slots.values() for slot in each if isinstance(slot, int)]
        for symbol in self._symbols():  # a part's symbols count as its Q or R
            if symbol.part in parts and symbol not in self.slots.setdefault(symbol.name, []):
                self.slots[symbol.name].append(symbol)
        slots = [slot for each in self.slots.values() for slot in each]
        if len(set(slots)) < len(slots):
            raise ValueError(f"free names the same noise twice: {checks.listed(free)}")
        self.owners = {slot: self._coordinates_of(slot) for slot in slots}
        self.is_log = np.concatenate([owner.is_log for owner in self.owners.values()])
        if not len(self.is_log):
            raise ValueError(
                f"{checks.listed(free)} starts at zero, where it would stay; start it above"
            )

    def _symbols(self) -> list[NoiseSymbol]:
        parts = enumerate(self.spec.components)
        return [NoiseSymbol(k, name) for k, part in parts for name in part.symbols.names]

    def _start_of(self, symbol: NoiseSymbol) -> float:
        """Its variance, or 1 for the factor on a variance that is an expression."""
        variance = self.spec.components[symbol.part].symbols.variances[symbol.name]
        return variance if isinstance(variance, float) else 1.0

    def _slots_of(self, name: str) -> list[Slot]:
        model = self.model
        sensors = list(self.spec.sensors)
        if name in model.params:
            return [name]
        if name == "Q" or (name == "Qc" and isinstance(model.dynamics, Continuous)):
            return [DYNAMICS]
        if name == "R" or name in sensors:
            return [k for k, sensor in enumerate(sensors, 1) if name in ("R", sensor)]
        if named := [symbol for symbol in self._symbols() if symbol.name == name]:
            return [*named]
        known = [self.spec.components[DYNAMICS].noise.name, "R"]
        if not self.spec.is_lone:
            known += sensors
        known += model.params
        known += [symbol.name for symbol in self._symbols()]
        raise ValueError(f"free takes {checks.listed(known)}, got {name!r}")

    def _coordinates_of(self, slot: Slot) -> ParameterCoordinate | NoiseCoordinates:
        if isinstance(slot, str):
            return self._parameter(slot)
        if isinstance(slot, NoiseSymbol):
            return NoiseCoordinates(np.array([[self._start_of(slot)]]))
        part = self.spec.parts[slot]
        if callable(part.noise):
            raise ValueError(
                f"{part.noise_name} of {part.label} is not one fixed matrix, so it cannot be free; "
                f"free the params that it depends on, among {checks.listed(self.model.params)}"
            )
        return NoiseCoordinates(part.noise_matrix)

    def _parameter(self, name: str) -> ParameterCoordinate:
        start = checks.as_number(f"the parameter {name!r}", self.model.params[name])
        is_noise = self.spec.noise_uses(name) or self.spec.only_multiplies_noise(name)
        if not is_noise and not self.spec.function_uses(name):
            raise ValueError(f"the model does not use the parameter {name!r}")
        self.spec.warn_of_signs([name])
        ends = self.spec.bounds.get(name)
        if ends is not None:
            is_scale = is_noise and start > 0 and ends[0] >= 0
            return BoundedCoordinate(start, float(is_scale), ends)
        if is_noise and start > 0:
            # A variance fails when it is negative, and a standard deviation does not notice.
            mirrored = self._try(lambda: self.model.replace(params={name: -start}))
            if mirrored == -math.inf:
                return ParameterCoordinate(start, power=1.0)
            if mirrored == self._try(lambda: self.model):
                return ParameterCoordinate(start, power=0.5)
        return ParameterCoordinate(start, power=0.0)

    def _by_slot(self, point: Array) -> dict[Slot, float | Array]:
        parts = split(point, list(self.owners.values()))
        pairs = zip(self.owners.items(), parts, strict=True)
        return {slot: owner.value(z) for (slot, owner), z in pairs}

    def model_at(self, point: Array) -> StateSpace:
        components = list(self.spec.components)
        params = {}
        for slot, value in self._by_slot(point).items():
            if isinstance(slot, str):
                params[slot] = float(value)
            elif isinstance(slot, int):
                components[slot] = components[slot].with_noise(value)
            elif start := self._start_of(slot):
                factors = {slot.name: np.asarray(value).item() / start}
                components[slot.part] = components[slot.part].with_symbol_factors(factors)
        return with_components(self.model, components, params)

    def _try(self, make: Callable[[], StateSpace]) -> float:
        """Even making the model may fail, as when it is unstable and its prior stationary."""
        try:
            with checks.quietly():
                return loglik_of(make(), self.rule, self.records, self.starts)
        except (ValueError, ArithmeticError):  # math.sqrt(-1) in a callable raises ValueError too
            return -math.inf

    def loglik(self, point: Array) -> float:
        """Minus infinity where the model is impossible."""
        is_in_reach = np.abs(point).max() <= maximise.REACH
        return self._try(lambda: self.model_at(point)) if is_in_reach else -math.inf

    def values(self, point: Array) -> ByName:
        """By the names in `free`, with several sensors' noise side by side."""
        from scipy.linalg import block_diag

        found = self._by_slot(point)
        values = ByName()
        for name, slots in self.slots.items():
            if name in self.model.params:
                values[name] = found[name]
            elif len(slots) == 1 and isinstance(slots[0], NoiseSymbol):
                values[name] = np.asarray(found[slots[0]]).item()
            else:
                values[name] = block_diag(*(found[slot] for slot in slots))
        return self._with_alias(values)

    def _with_alias(self, values: ByName) -> ByName:
        """A density answers to both its names."""
        for name, slots in self.slots.items():
            if slots == [DYNAMICS] and isinstance(self.model.dynamics, Continuous):
                values.update({alias: values[name] for alias in ("Q", "Qc") if alias not in values})
        return values

    def slopes(self, point: Array) -> dict[str, Array]:
        """By the names in `free`: the value's slope in each coordinate, along a first axis."""
        steps = 1e-6 * np.eye(len(point))
        ends = [(self.values(point + step), self.values(point - step)) for step in steps]
        slopes = {
            name: np.array([(np.asarray(high[name]) - low[name]) / 2e-6 for high, low in ends])
            for name in self.slots
        }
        places = split(np.arange(len(point), dtype=np.float64), list(self.owners.values()))
        for (slot, owner), place in zip(self.owners.items(), places, strict=True):
            # On a bound the slope is lost in rounding, but the value is open and not held fixed.
            if isinstance(owner, BoundedCoordinate) and not slopes[str(slot)].any():
                slopes[str(slot)][int(place[0])] = np.finfo(float).tiny
        return slopes

    def stderr(self, optimum: maximise.Optimum) -> ByName:
        """By the delta method."""
        is_open = np.isinf(np.diag(optimum.cov))
        cov = np.nan_to_num(optimum.cov, posinf=0.0)
        errors = ByName()
        for name, slope in self.slopes(optimum.point).items():
            variance = np.einsum("i...,ij,j...->...", slope, cov, slope)
            error = np.where(slope[is_open].any(axis=0), np.inf, np.sqrt(variance.clip(0)))
            errors[name] = error[()]  # a parameter's becomes a plain number
        return self._with_alias(errors)

    def em_blocks(self) -> tuple[list[CorrelatedBlock], list[float]]:
        """The blocks of the free covariances, and how often each was drawn."""
        label = self.spec.nonlinear_part()
        if label is not None:
            raise ValueError(f'method="em" needs a linear model, but {label} is not; use "mle"')
        blocks = []
        draws = []
        for slot, owner in self.owners.items():
            if not isinstance(owner, NoiseCoordinates) or isinstance(slot, str):
                raise ValueError(f'method="em" fits only Q and R; use "mle" for {slot!r}')
            for block in owner.blocks:
                blocks.append(block)
                draws.append(max(self._draws(slot, block), 1.0))
        return blocks, draws

    def _draws(self, slot: int | NoiseSymbol, block: CorrelatedBlock) -> float:
        part = slot if isinstance(slot, int) else slot.part
        if part == DYNAMICS:
            return self._steps()
        if isinstance(slot, int):
            return self._readings(part - 1, block.entries.tolist())
        outputs = self.spec.functions[part].outputs_with(slot.name, self.spec.sizes[part])
        return self._readings(part - 1, list(outputs))

    def _steps(self) -> float:
        """How many times the dynamics move the state."""
        period = self.spec.system.period
        gaps = np.concatenate([np.diff(rows.time) for rows in self.records])
        if period:
            return float(np.sum(np.round(gaps / period)))
        return float(np.count_nonzero(gaps > 0))

    def _readings(self, sensor: int, outputs: list[int]) -> float:
        """In how many rows any of these outputs was observed."""
        columns = self.spec.system.columns(sensor)
        y = np.vstack([rows.y[:, columns][:, outputs] for rows in self.records])
        return float(np.count_nonzero(~np.isnan(y).all(axis=1)))
