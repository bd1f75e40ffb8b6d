"""One run of the filter with the unknowns held still, and how its residuals depend on them.

It is the ordinary square-root filter on the states alone, with `kernels.runs.sensitivity` added.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from statlin.backend import Indices
from statlin.engine.plan import indices
from statlin.estimators.learning.held import HeldModel
from statlin.gaussian import Gaussian
from statlin.kernels.networks.composite import Held
from statlin.kernels.runs import sensitivity
from statlin.kernels.runs.sensitivity import Carried, PartTape
from statlin.support import checks
from statlin.support.checks import Array, StepError
from statlin.support.facade import inside


@dataclass(frozen=True, eq=False)
class Pass:
    """What a run at w showed. A line is one output of one update."""

    w: Array
    cost: float  # minus the log likelihood, less a constant
    residuals: Array  # whitened, by line
    E: Array  # a change δ of w changes them by −E δ
    visited: list[Array]  # each function's arguments, at each step that used it
    weights: Array  # that the outlier rules gave, by row and sensor
    final: Gaussian  # of the states, after the last row
    X: Array  # its mean's slope in w


class Visits(NamedTuple):
    """The steps that used one function."""

    arguments: Array
    rows: Indices  # counted through all the records


class Passes:
    """Runs a `HeldModel` over the records. The tapes are those of the latest run."""

    def __init__(self, held: HeldModel, takes_moments: bool) -> None:
        self.held = held
        self.takes_moments = takes_moments
        self.run_on = held.engine(held.filter_recipe(takes_moments))
        self.system = system = self.run_on.engine.system
        records = held.problem.records
        y = held.problem.y
        # The rows, counted through all the records, at which each part takes a step.
        self.step_rows: list[Indices] = [self._prediction_rows()]
        for sensor in range(len(system.sensors)):
            is_seen = ~np.isnan(y[:, system.columns(sensor)]).all(axis=1)
            self.step_rows.append(np.flatnonzero(is_seen))
        sizes = [equation.size for equation in system.equations]
        lines = [len(rows) * size for rows, size in zip(self.step_rows, sizes, strict=True)]
        self.width = len(inside(held.model).unknowns.frozen.belief.mean)
        numbers = 3 * sum(lines[1:]) * (self.width + 1) + sum(lines) * 5 * (
            system.size + max(sizes)
        )
        what = f"learning {held.size:,} unknowns from {len(y):,} rows"
        checks.check_size(what, numbers, "use fewer rows, or a DualFilter's stream")

        self._E = np.zeros((sum(lines[1:]), self.width))
        self._residuals = np.zeros(len(self._E))
        ends = np.cumsum([0, *lines[1:]])
        self.lines = [slice(0, 0), *map(slice, ends[:-1], ends[1:])]  # of each part
        # For each line, its row and its output:
        self.line_rows = np.concatenate(list(map(np.repeat, self.step_rows[1:], sizes[1:])))
        self.line_outputs = np.concatenate(
            [
                np.tile(np.arange(system.outputs)[system.columns(k)], len(rows))
                for k, rows in enumerate(self.step_rows[1:])
            ]
        )
        self.carried = Carried(
            X=np.zeros((system.size, self.width)),
            moved=np.zeros((system.size, self.width)),
            bounds=system.bounds.struct(),
            order=np.zeros(sum(map(len, self.step_rows)) + len(records), dtype=np.int64),
        )
        self.tapes = [self._tape(part) for part in range(len(sizes))]
        self.taken = [0] * len(sizes)  # how many steps each part took
        self.usual_substeps = 0
        self.run_on.engine.run.require_complete()

    def _prediction_rows(self) -> Indices:
        """One for each prediction, where a period may fit many into a gap."""
        period = self.system.period
        counts = []
        for record in self.held.problem.records:
            gaps = np.nan_to_num(np.diff(record.rows.time, prepend=record.t0))
            # Stamps may miss the grid, so a gap that rounds either way counts as the larger.
            counts.append(np.floor(gaps / period + 0.51) if period else gaps > 0)
        steps = np.concatenate(counts).astype(float)
        checks.check_size(
            f"learning over {steps.sum():.3g} steps", 10 * steps.sum(), "cut the gaps"
        )
        return np.repeat(np.arange(len(steps)), steps.astype(np.int64))

    def _tape(self, part: int) -> PartTape:
        """Make a part's tape, and give its step the task that writes it."""
        step = self.run_on.steps[part]
        networks = self.run_on.networks[part]
        held = self.held
        size = self.system.equations[part].size
        steps = len(self.step_rows[part])
        lines = steps * size
        sensed = lines if part else 0
        levers = [
            held.columns[place.start + output * layer.feature_count]  # the constant's weight
            for layer, place in zip(held.layers, held.places, strict=True)
            for output in range(layer.outputs)
        ]
        arguments = sum(len(network.inputs) for network in networks.values())
        tape = PartTape(
            size=size,
            slopes=np.zeros((lines, self.system.size)),
            noises=np.zeros((lines, size)),
            effects=np.zeros((lines, len(self.system.equations[part].symbols))),
            levers=np.zeros((lines, len(levers))),
            durations=np.zeros(steps),
            arguments=np.zeros((steps, arguments)),
            gains=np.zeros((sensed, self.system.size)),
            whiteners=np.zeros((sensed, size)),
            residuals=self._residuals[self.lines[part]],
            E=self._E[self.lines[part]],
            drives=np.zeros((0, 0)),
            pulls=np.zeros(lines),
            spreads=np.zeros((lines, size)),
        )
        in_unknowns = np.zeros((0, 0))
        if isinstance(step.map, Held):
            in_unknowns = step.map.inner.slope[:, len(step.map.x) : len(step.map.inner.x)]
        kind = sensitivity.UpdateTaper if part else sensitivity.PredictionTaper
        stage = sensitivity.after_update if part else sensitivity.after_prediction
        taper = kind(
            stage=stage.address,
            step=step,
            carried=self.carried,
            tape=tape,
            part=part,
            in_unknowns=in_unknowns,
            lever_columns=indices(levers),
            networks=list(networks.values()),
        )
        if part in self.run_on.noisy:
            taper.effects = self.run_on.noisy[part].effects
        step.after = [*step.after, taper]
        return tape

    def run(self, w: Array, scales: Array, white: Sequence[Array] = ()) -> Pass:
        """white: for each function, the variance of white noise that stands in for it."""
        self.run_on.hold(w)
        self.run_on.allow(self.usual_substeps)
        for function, network in self.run_on.each_network():
            network.white[:] = white[function] if len(white) else 0.0
        carried = self.carried
        carried.steps = 0
        for tape in self.tapes:
            tape.steps = 0
        weights = []
        for record in self.held.problem.records:
            carried.X[:] = 0.0
            carried.order[carried.steps] = sensitivity.NEW_RECORD
            carried.steps += 1
            self.run_on.begin(record.start, record.t0, scales)
            with checks.quietly():  # the result's own run warns
                outcome = self.run_on.engine.run_rows(record.rows, only_residuals=True)
            weights.append(outcome.records.weights)
        self.taken = [tape.steps for tape in self.tapes]
        self.usual_substeps = self.usual_substeps or self.run_on.substeps

        cost = self._residuals @ self._residuals / 2
        for tape in self.tapes[1:]:
            pivots = np.diagonal(tape.whiteners.reshape(-1, tape.size, tape.size), 0, 1, 2)
            cost -= np.log(np.abs(pivots[pivots != 0])).sum()
        E = self._in_coordinates(self._E)
        with np.errstate(over="ignore"):
            if not math.isfinite(cost + np.vdot(E, E)):
                raise StepError("the filter's slope in the unknowns is NaN or infinite")
        return Pass(
            w=w,
            cost=float(cost),
            residuals=self._residuals.copy(),
            E=E,
            visited=[self.visited(function).arguments for function in range(len(self.held.layers))],
            weights=np.concatenate(weights),
            final=outcome.final.belief,
            X=self._in_coordinates(carried.X),
        )

    def _in_coordinates(self, slopes: Array) -> Array:
        """From slopes in all the frozen unknowns, those in w."""
        held = self.held
        found = slopes.take(held.columns, axis=1)
        found[:, : held.stated] = found[:, : held.stated] @ held.stated_root
        return found

    def visited(self, function: int) -> Visits:
        """Of the latest run."""
        found = []
        for part, networks in enumerate(self.run_on.networks):
            tape = self.tapes[part]
            steps = slice(self.taken[part])
            column = 0
            for k, network in networks.items():
                columns = slice(column, column + len(network.inputs))
                column = columns.stop
                if k == function:
                    rows = self.step_rows[part][steps]
                    found.append(Visits(tape.arguments[steps, columns], rows))
        return Visits._make(map(np.concatenate, zip(*found, strict=True)))

    def look_back(self, residuals: Array, spread: Array) -> None:
        """Fill in the tapes' `pulls` and `spreads`.

        residuals: by line, at the best unknowns.
        spread: E times a root of their covariance.
        """
        drives = np.column_stack([residuals, spread])
        for tape, lines, taken in zip(self.tapes, self.lines, self.taken, strict=True):
            tape.drives = drives[lines]
            tape.steps = taken
        n = self.system.size
        columns = drives.shape[1]
        back = sensitivity.LookBack(
            order=self.carried.order[: self.carried.steps],
            tapes=self.tapes,
            Y=np.zeros((n, columns)),
            L=np.zeros((n, n)),
            new_Y=np.zeros((n, columns)),
            through=np.zeros((n, n)),
            product=np.zeros((n, n)),
            U=np.zeros((max(tape.size for tape in self.tapes), columns)),
        )
        sensitivity.look_back(back)
