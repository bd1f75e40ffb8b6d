"""Levenberg-Marquardt on a model's free-run error, with no process noise and R unknown.

The cost is Σⱼ Nⱼ log(mean eⱼ²) over the outputs j, plus ξᵀξ. Here ξ holds the unknowns and each
record's first state, in coordinates in which their prior is white.

Steps follow Transtrum and Sethna (2012), "Improvements to the Levenberg-Marquardt algorithm for
nonlinear least-squares minimization", arXiv:1201.5885.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple, TypeVar, cast

import numpy as np
from numpy.typing import NDArray

from statlin import gaussian, interrupts
from statlin.backend import Indices
from statlin.engine.free_plan import TracingPlanner
from statlin.engine.rows import Rows
from statlin.estimators.dual.tempering import TrainingRecord, unknowns_in
from statlin.estimators.running.autocorrelation import autocorrelation
from statlin.estimators.running.kalman_setup import KalmanSetup
from statlin.estimators.running.setup import Variant
from statlin.gaussian import Contents, Gaussian
from statlin.kernels.basics.bounds import Bounds
from statlin.kernels.runs import free_run
from statlin.rules import Taylor
from statlin.support import checks
from statlin.support.checks import Array, StepError

T = TypeVar("T")

STRETCH = 512  # rows whose slopes are held at once
TRIALS = 12  # of one step, each with more damping
MOST_SLOPES = 2**25  # beyond this many, slopes are not kept, and steps go straight
PROBE = 0.1  # the share of a step over which its curve is measured
TIGHTEST = 0.75  # a step may turn by this share of its length

FREE_RUN = Variant(
    rule=Taylor(), is_root=False, iterations=1, weighs_outliers=False, adapts=False, purpose="free"
)
TRACED_RUN = FREE_RUN._replace(purpose="trace")


class FreeRuns(NamedTuple):
    """The unknowns' values, and each record's first state and free-run residuals."""

    values: Array
    starts: list[Array]
    residuals: list[Array]


class _Linearized(NamedTuple):
    """Half the cost's Gauss-Newton curvature and downhill slope, with residuals × `weights`."""

    curvature: Array
    pull: Array
    weights: Array
    slopes: list[NDArray[np.float32]]  # by record; none if there are too many to keep


def _belief_at(setup: KalmanSetup, state: Array) -> Gaussian:
    """A free run has no uncertainty, but numerical slopes size their steps by the spread."""
    scale = np.nan_to_num(setup.model.prior.std, posinf=0.0)
    return gaussian.assemble(Contents(state, scale**2))


def residuals(setup: KalmanSetup, rows: Rows, state: Array, t0: float = math.nan) -> Array:
    """y less the outputs of a run from this whole state, with no noise and no feedback."""
    start = _belief_at(setup, state)
    with checks.quietly():
        outcome = setup.run(rows, start, t0=t0, kept=0, variant=FREE_RUN, only_residuals=True)
    return outcome.records.whitened


def _slopes(
    setup: KalmanSetup, record: TrainingRecord, state: Array
) -> Iterator[tuple[slice, Array]]:
    """The outputs' slopes in the whole first state, stretch by stretch, as (rows, outputs, n)."""
    length, outputs = record.rows.y.shape
    with setup.lend(0, TRACED_RUN) as engine, checks.quietly():
        engine.begin(_belief_at(setup, state), record.t0)
        engine.load(record.rows)
        run = engine.run
        trace = cast(TracingPlanner, engine.planners[0]).trace
        trace[:] = np.eye(*trace.shape)
        engine.record_with([free_run.write_slopes])
        run.tape = np.empty((STRETCH * outputs, len(state)))
        for start in range(0, length, STRETCH):
            stop = min(start + STRETCH, length)
            run.tape_start = start
            engine.drive(start, stop)
            yield slice(start, stop), run.tape.reshape(STRETCH, outputs, -1)[: stop - start]


class _WhiteCoordinates:
    """x = mean + basisᵀ ξ for one prior. `ridge` is 1 where ξ is white, and 0 where it is flat."""

    def __init__(self, prior: Gaussian) -> None:
        sources = gaussian.upper_root(prior)
        flat = gaussian.flat_rows(prior)
        sources = sources[sources.any(axis=1)]
        self.mean = prior.mean
        self.basis = np.vstack([sources, flat])
        self.ridge = np.repeat([1.0, 0.0], [len(sources), len(flat)])

    def of(self, x: Array) -> Array:
        size = np.linalg.norm(self.basis, axis=0)
        size[size == 0] = 1.0
        basis = (self.basis / size).T
        offset = (x - self.mean) / size
        return np.asarray(_cubic(lambda: np.linalg.lstsq(basis, offset, rcond=None), len(x))[0])

    def at(self, xi: Array) -> Array:
        return np.asarray(self.mean + xi @ self.basis)


class Polisher:
    """Holds the point ξ, the free runs from it, and their cost, which each `step` lowers."""

    cost: float

    def __init__(
        self, setup: KalmanSetup, records: Sequence[TrainingRecord], values: Array
    ) -> None:
        self.setup = setup
        self.records = records
        self.damping = 1e-3
        priors = [unknowns_in(setup.model.prior, setup), *(record.start for record in records)]
        self.blocks = [_WhiteCoordinates(prior) for prior in priors]
        ends = np.cumsum([len(block.ridge) for block in self.blocks])
        self.places = np.split(np.arange(ends[-1]), ends[:-1])
        self.ridge = np.concatenate([block.ridge for block in self.blocks])
        y = np.vstack([record.rows.y for record in records])
        self.counts = np.sum(~np.isnan(y), axis=0)
        self.floor = 1e-28 * self._mean_square(y) + 1e-300  # a perfect fit must keep a finite cost
        points = [values, *(record.start.mean for record in records)]
        self.xi = np.concatenate([b.of(x) for b, x in zip(self.blocks, points, strict=True)])
        self.fit = self._run(self.xi)
        self.weigh(1.0)

    def consider(self, starts: Sequence[Array]) -> None:
        """Take each of these first states if its record then runs closer to the data."""
        for k, start in enumerate(starts, 1):
            xi = self.xi.copy()
            xi[self.places[k]] = self.blocks[k].of(start)
            with suppress(StepError):
                fit = self._run(xi)
                cost = self._cost(xi, fit)
                if cost < self.cost:
                    self.xi = xi
                    self.fit = fit
                    self.cost = cost

    def is_astray(self) -> bool:
        """Whether some output's free run explains under half of it, which noise does not excuse."""
        y = np.vstack([record.rows.y for record in self.records])
        errors = self._variances(self.fit)
        spread = self._mean_square(y - np.nansum(y, axis=0) / np.maximum(self.counts, 1))
        rises = [np.diff(column[~np.isnan(column)]) for column in y.T]
        noise = np.array([np.mean(each**2) / 2 if len(each) else np.inf for each in rises])
        return bool(np.any((errors > spread / 2) & (errors > 4 * noise) & (spread > self.floor)))

    def weigh(self, share: float) -> None:
        """Let each row count for this much against the prior."""
        self.share = share
        self.cost = self._cost(self.xi, self.fit)

    def _mean_square(self, rows: Array) -> Array:
        return np.asarray(np.nansum(rows**2, axis=0) / np.maximum(self.counts, 1))

    def _variances(self, fit: FreeRuns) -> Array:
        return self._mean_square(np.vstack(fit.residuals)) + self.floor

    def _run(self, xi: Array) -> FreeRuns:
        values, *firsts = (b.at(xi[k]) for b, k in zip(self.blocks, self.places, strict=True))
        wholes = [self.setup.system.bounds.clipped(np.append(first, values)) for first in firsts]
        starts = [whole[: len(firsts[0])] for whole in wholes]
        values = wholes[0][len(firsts[0]) :]
        found = [
            residuals(self.setup, record.rows, np.append(start, values), record.t0)
            for record, start in zip(self.records, starts, strict=True)
        ]
        return FreeRuns(values, starts, found)

    def _cost(self, xi: Array, fit: FreeRuns) -> float:
        with np.errstate(over="ignore"):
            misfit = self.counts @ np.log(self._variances(fit))
        return float(self.share * misfit + self.ridge @ xi**2)

    def _linearize(self) -> _Linearized:
        weights = np.sqrt(self.share / self._variances(self.fit))
        found = _Linearized(np.diag(self.ridge), -self.ridge * self.xi, weights, [])
        is_kept = np.sum(self.counts) * len(self.setup.model.prior.mean) < MOST_SLOPES
        for k, record in enumerate(self.records):
            state = np.append(self.fit.starts[k], self.fit.values)
            errors = np.nan_to_num(self.fit.residuals[k] * weights)
            A = np.zeros((len(state), len(state)))
            b = np.zeros(len(state))
            kept_rows = len(errors) if is_kept else 0
            kept = np.empty((kept_rows, len(weights), len(state)), dtype=np.float32)
            for rows, J in _slopes(self.setup, record, state):
                J *= weights[:, None]
                lines = J.reshape(-1, len(state))
                A += lines.T @ lines
                b += errors[rows].ravel() @ lines
                if is_kept:
                    kept[rows] = J
            basis, where = self._basis(k)
            found.curvature[np.ix_(where, where)] += _in_basis(A, basis)
            found.pull[where] += basis @ b
            if is_kept:
                found.slopes.append(kept.reshape(-1, len(state)))
        if not np.isfinite(found.curvature).all():
            raise StepError("the free run is too sensitive to its unknowns to be polished")
        return found

    def _basis(self, k: int) -> tuple[Array, Indices]:
        """How record k's whole first state depends on ξ, and on which of its entries."""
        basis = gaussian.block_diagonal([self.blocks[k + 1].basis, self.blocks[0].basis])
        return basis, np.append(self.places[k + 1], self.places[0])

    def _bend(self, linear: _Linearized, move: Array) -> Array:
        """Jᵀ times the residuals' second derivative along a move, by a difference."""
        bend = np.zeros(len(move))
        if not linear.slopes:
            return bend
        ahead = self._run(self.xi + PROBE * move).residuals
        for k, (J, residual) in enumerate(zip(linear.slopes, ahead, strict=True)):
            basis, where = self._basis(k)
            change = np.nan_to_num((residual - self.fit.residuals[k]) * linear.weights).ravel()
            second = 2 / PROBE * (change / PROBE + J @ (move[where] @ basis).astype(np.float32))
            bend[where] += basis @ (second.astype(np.float32) @ J)
        return bend

    def _propose(self, linear: _Linearized, damping: Array) -> tuple[Array, float] | None:
        """A damped step that follows the valley's curve, and the gain that it promises.

        None if the curve is too tight for a step of this length.
        """
        damped = linear.curvature + np.diag(damping)
        move = _solve(damped, linear.pull)
        turn = _solve(damped, self._bend(linear, move)) / 2
        if not damping @ turn**2 <= TIGHTEST**2 * (damping @ move**2):
            return None
        back = self._way_back(self.xi + move + turn, damped)
        if not back.any():
            return move + turn, float(move @ (linear.pull + damping * move))
        move += self._way_back(self.xi + move, damped)
        return move, max(float(move @ (2 * linear.pull - linear.curvature @ move)), 1e-300)

    def _way_back(self, xi: Array, curvature: Array) -> Array:
        """The cheapest move from ξ that brings every bounded value within its bounds."""
        bounds = self.setup.system.bounds
        states = len(self.blocks[1].mean)
        levers: list[Array] = []
        values = []
        ends = []
        for entry, low, high in zip(bounds.entries, bounds.low, bounds.high, strict=True):
            j, owners = (
                (entry, range(1, len(self.blocks)))
                if entry < states
                else (entry - states, range(1))
            )
            for k in owners:
                lever = np.zeros(len(xi))
                lever[self.places[k]] = self.blocks[k].basis[:, j]
                ends.append((len(levers), low, high))
                levers.append(lever)
                values.append(self.blocks[k].mean[j] + lever @ xi)
        stacked = Bounds(*zip(*ends, strict=True))
        if not stacked.are_broken(np.array(values)):
            return np.zeros(len(xi))
        slopes = np.array(levers)
        return stacked.pull_back(np.array(values), slopes, _solve(curvature, slopes.T).T)

    def _try(self, linear: _Linearized, damping: Array) -> float:
        """Take the proposed step if it lowers the cost, and return by how much."""
        proposal = self._propose(linear, damping)
        if proposal is None:
            return 0.0
        move, promise = proposal
        xi = self.xi + move
        fit = self._run(xi)
        gain = self.cost - self._cost(xi, fit)
        if not gain > 0:
            return 0.0
        self.damping *= max(0.2, 1 - (2 * min(gain / promise, 1.0) - 1) ** 3)  # Nielsen's rule
        self.xi = xi
        self.fit = fit
        self.cost -= gain
        return gain

    def step(self) -> float:
        """Take one step, and return how far the cost fell; zero if no step helps."""
        with np.errstate(all="ignore"):
            linear = self._linearize()
            own = np.diagonal(linear.curvature) + 1e-300
            size = np.where(self.ridge > 0, np.median(own), own)
            for trial in range(TRIALS):
                with suppress(StepError, np.linalg.LinAlgError):
                    gain = self._try(linear, self.damping * size)
                    if gain > 0:
                        return gain
                self.damping *= 2.0 ** (trial + 1)
        return 0.0

    def descend(self, steps: int, on_step: Callable[[], None]) -> bool:
        """Take up to this many steps. Returns whether they have stopped gaining anything."""
        idle = 0
        for _ in range(steps):
            gain = self.step()
            idle = idle + 1 if gain < 1e-2 else 0
            on_step()
            if gain == 0 or idle == 3:
                return True
        return False

    def belief(self) -> Gaussian:
        """Laplace's approximation, counting residuals that persist as fewer independent ones."""
        with np.errstate(all="ignore"):
            curvature = self._linearize().curvature
        prior = np.diag(self.ridge)
        block = self.blocks[0]
        curvature = prior + (curvature - prior) / max(self.share * persistence(self.fit), 1.0)
        size = np.sqrt(np.diagonal(curvature)) + 1e-300
        values, vectors = _cubic(
            lambda: np.linalg.eigh(curvature / np.outer(size, size)), len(size)
        )
        root = (vectors / np.sqrt(values.clip(1e-15)) / size[:, None])[self.places[0]]
        sources = _cubic(lambda: root.T @ block.basis, len(root))
        parts = Contents(self.fit.values, sources=sources, rule=Taylor())
        return gaussian.assemble(parts)


def persistence(fit: FreeRuns) -> float:
    """How many residuals in a row count as one: their autocorrelation, summed until it ends."""
    correlation = autocorrelation(np.nan_to_num(np.vstack(fit.residuals)))
    lasting = np.cumprod(correlation > 0, axis=0)
    return float(max(np.max(2 * np.sum(correlation * lasting, axis=0) - 1), 1.0))


def _cubic(algebra: Callable[[], T], size: int) -> T:
    """On thousands of weights such algebra takes seconds, during which Ctrl-C must be heard."""
    return interrupts.aside_numpy(algebra, size**3 / 2)


def _solve(A: Array, b: Array) -> Array:
    return np.asarray(_cubic(lambda: np.linalg.solve(A, b), len(b)))


def _in_basis(A: Array, basis: Array) -> Array:
    return _cubic(lambda: basis @ A @ basis.T, len(A))
