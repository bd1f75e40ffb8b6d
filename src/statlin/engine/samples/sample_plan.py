"""Chooses the stages that move and update samples, and gives them their arrays."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from statlin import gaussian
from statlin.engine.plan import Stages, addresses, indices
from statlin.engine.report import Report
from statlin.engine.samples.sample_report import CloudReport
from statlin.engine.samples.sample_state import LARGE, CloudLayout
from statlin.engine.system import Part, Scope, System
from statlin.kernels import maps
from statlin.kernels.basics import linalg
from statlin.kernels.kalman import steps, update
from statlin.kernels.kalman.driver import Plan
from statlin.kernels.maps import ode, sparse
from statlin.kernels.maps.callbacks import Callbacks
from statlin.kernels.samples import cloud, ensemble, particles, rng, sde
from statlin.kernels.samples import particle_smoother as backward
from statlin.kernels.samples.ensemble import Sight
from statlin.support import checks
from statlin.support.checks import Array


class Sampled(NamedTuple):
    """A part of a model, with what sampling it needs to know."""

    part: Part
    noise_follows_state: bool
    variances: Array | None  # of a noise that is constant and diagonal, if the map allows those
    is_rate: bool = False  # whether the part's map is dx/dt, which is left to `paths`
    max_step: float = 0.0
    wander: tuple[float, ...] = ()  # the drift of the constants that such a path moves


@dataclass(frozen=True)
class Method:
    """How a filter treats its samples."""

    count: int
    key: int  # of its random numbers
    is_weighted: bool
    resample_below: float = 0.0
    # By sensor: from its step, a function that writes the step's scores.
    likelihoods: Mapping[int, Callable[[Sight], Callable[[], None]]] = field(default_factory=dict)
    inflation: float = 1.0
    is_stochastic: bool = False


class CloudPlanner:
    """Builds the plan of a particle or ensemble filter. `parts` are the dynamics, then sensors."""

    def __init__(
        self,
        system: System,
        parts: list[Sampled],
        method: Method,
        layout: CloudLayout,
        buffer: Array,
        callbacks: Callbacks,
        only_compares: bool,
    ) -> None:
        self.system, self.parts, self.method, self.callbacks = system, parts, method, callbacks
        self.only_compares, state = only_compares, layout.split(buffer)
        self.cloud, self.given = layout.cloud(buffer), maps.Given(u=state.u, dt=1.0)
        self.dice = rng.Dice(counter=rng.Counter(state.counter), edges=rng.edges())
        self.belief = steps.Belief(mean=self.cloud.mean)  # of size zero: the stages do the checks
        self.reports: list[Report] = []
        self.checks: list[Stages] = []  # each sensor's `prepare`, less what evaluates R

    def plan(self) -> Plan:
        updates = [self._update(k) for k in range(len(self.system.sensors))]
        return Plan(belief=self.belief, given=self.given, prediction=self._move(), updates=updates)

    def _start(self, step: Any, sampled: Sampled, is_compact: bool) -> tuple[Stages, Stages, Scope]:
        """Give a step its map and noise. Returns the stages that check u, and find the noise."""
        part, scope = sampled.part, Scope(self.given, self.callbacks, np.zeros((0, 0)))
        refreshing: Stages = []
        reads = 0
        if callable(part.noise):
            step.noise_map = part.noise(scope)
            step.stated = linalg.covariance(step.noise_map.value.reshape(part.noise_size, -1))
            refreshing, reads = [steps.evaluate_noise, steps.factorise_noise], len(step.noise_map.x)
        elif is_compact and sampled.variances is not None:
            step.stated = _diagonal(sampled.variances)
        else:
            step.stated = gaussian.factorised(part.noise_matrix)
        f, step.noise = part.build(scope, step.stated)
        step.map, step.belief, step.value = _thinned(f), self.belief, np.zeros(part.size)
        step.needs, step.may_need = indices(part.needs), part.may_need
        step.at = steps.Belief(mean=np.zeros(max(len(f.x), reads)))
        follows = sampled.noise_follows_state
        step.sampler = cloud.Sampler(
            cloud=self.cloud,
            dice=self.dice,
            point=step.at.mean,
            apply=f.expand if maps.noise_columns(f) else step.map.evaluate,
            refresh=addresses(refreshing if follows else []),
            own=linalg.Covariance(cov=np.zeros((0, 0))),
        )
        checking: Stages = [steps.check_inputs] if part.needs or part.may_need else []
        return checking, [] if follows else refreshing, scope

    def _start_move(self, step: cloud.Move, sampled: Sampled, is_compact: bool) -> Scope:
        checking, refreshing, scope = self._start(step, sampled, is_compact)
        drift = self.system.drift
        step.prepare = addresses(checking + refreshing)
        step.drifting, step.drift = np.flatnonzero(drift), drift[drift > 0]
        return scope

    def _move(self) -> cloud.Move:
        sampled, method = self.parts[0], self.method
        step = sde.Path() if sampled.is_rate else cloud.Move()
        scope = self._start_move(step, sampled, is_compact=True)
        stages: Stages = [cloud.describe_move] if scope.wants_std or sampled.is_rate else []
        if isinstance(step, sde.Path):
            self._path(step, sampled)
        stages += [sde.move if sampled.is_rate else cloud.move, cloud.settle]
        if method.is_weighted:
            step.resampling = cloud.Resampling(
                threshold=method.resample_below * method.count,
                parents=np.zeros(method.count, dtype=np.int64),
                spare=np.zeros(method.count),
                was_varied=np.zeros(self.system.size),
            )
            step.linearize = addresses([particles.resample])
            stages.append(particles.check_variety)
        step.propagate = addresses(stages)
        return step

    def _path(self, step: sde.Path, sampled: Sampled) -> None:
        size, noise = sampled.part.size, sampled.part.noise
        step.attempt, step.tableau = sde.attempt.address, ode.TABLEAU
        step.cross, step.max_step = sde.cross.address, sampled.max_step
        step.wander = np.sqrt(np.array(sampled.wander, dtype=np.float64))
        step.is_noisy = bool(callable(noise) or step.stated.cov.any() or step.wander.any())
        step.forcing, step.slopes = np.zeros((3, size)), np.zeros((ode.STAGES, size))
        step.jitter, step.zeros, step.errors = np.zeros((3, size))
        step.trial, step.nodes = step.map.x[:size], ode.TABLEAU.sum(axis=1)
        step.tolerance = sde.TOLERANCE / self.method.count**0.5
        step.held = np.zeros(maps.noise_columns(step.map))

    def backward(self) -> backward.Backward:
        """A move with a density. A path has none, so there the flow's first-order Q stands in."""
        step, count, size = backward.Backward(), self.method.count, self.system.size
        sampled = self.parts[0]
        if sampled.is_rate:
            sampled = sampled._replace(part=self.system.dynamics)
        self._start_move(step, sampled, is_compact=False)
        moving = len(step.value)
        if sampled.is_rate:
            step.sampler.apply = step.map.expand
        if sampled.is_rate or sampled.noise_follows_state or maps.noise_columns(step.map):
            step.sampler.own = linalg.covariance(np.zeros((moving, moving)))
            checks.check_size("a Q for each particle", count * moving**2, "smooth with fewer")
            step.roots = np.zeros((count * moving, moving))
        step.picks, step.centres = np.zeros(count, dtype=np.int64), np.zeros((count, size))
        step.log_dets, step.is_used, step.totals = np.zeros((3, count))
        step.ahead, step.rest, step.work, step.floor = np.zeros((4, size))
        return step

    def _update(self, k: int) -> Sight:
        step, sampled, method = Sight(), self.parts[1 + k], self.method
        outputs, count = sampled.part.size, method.count
        checking, refreshing, _ = self._start(step, sampled, is_compact=outputs > LARGE)
        if sampled.noise_follows_state or maps.noise_columns(step.map):
            if len(step.stated.cov) < outputs:
                step.stated = gaussian.factorised(np.diag(step.stated.cov[0]))
            step.sampler.own = linalg.covariance(np.zeros((outputs, outputs)))
        is_compact = len(step.stated.cov) < outputs
        step.noise = (
            _diagonal(np.zeros(outputs))
            if is_compact
            else linalg.covariance(np.zeros((outputs, outputs)))
        )
        report = CloudReport(outputs, self.system.size, count, step.noise.cov.shape)
        self.reports.append(report)
        view = report.fields(report.buffer)
        step.verdict, step.residual = steps.Verdict(view.verdict), view.residual
        step.noise.cov, step.reported = view.noise, view.anomalies
        rows = outputs + self.system.size * (not method.is_weighted)
        step.joint, (step.carried, step.work) = np.zeros((rows, count)), np.zeros((2, rows))
        step.predicted, step.scores = np.zeros((outputs, count)), np.zeros(count)
        step.y, step.measured, step.whitened, step.floor, step.solved = np.zeros((5, outputs))
        step.column, step.precision = self.system.columns(k).start, 10 * linalg.RESIDUE
        step.perform, step.inflation = update.update_once.address, method.inflation
        if method.inflation != 1 and not self.only_compares:
            checking.append(ensemble.inflate)
        self.checks.append(checking)
        step.prepare = addresses(checking + refreshing)
        step.linearize = addresses([ensemble.observe, ensemble.gather, update.subtract])
        if not self.only_compares:
            self._conditioning(step, k)
        return step

    def _conditioning(self, step: Sight, k: int) -> None:
        method = self.method
        comparing: Stages = [ensemble.decorrelate, ensemble.sweep]
        scoring: Stages = []
        if method.is_stochastic:
            step.perturbed = np.zeros_like(step.joint)
            comparing.insert(1, ensemble.perturb)
        if k in method.likelihoods:
            scoring = [self.callbacks.stage(method.likelihoods[k](step))]
        elif method.is_weighted and len(step.sampler.own.cov):
            step.score = particles.score_one.address
        elif method.is_weighted:
            scoring = [particles.score_all]
        step.compare = addresses(comparing)
        step.condition = addresses(
            [*scoring, particles.weigh if method.is_weighted else ensemble.condition]
        )


def _diagonal(variances: Array) -> linalg.Covariance:
    return linalg.Covariance(cov=variances[None].copy(), root=np.sqrt(variances)[None])


def _thinned(f: maps.Map) -> maps.Map:
    """A large constant matrix that is mostly zeros, such as an identity, need not be read whole."""
    if not isinstance(f, maps.Affine) or {"slopes", "Bs"} & vars(f).keys():
        return f
    if len(f.x) < linalg.LONG or np.count_nonzero(f.slope) > f.slope.size / 8:
        return f
    (rows, columns), (input_rows, inputs) = np.nonzero(f.slope), np.nonzero(f.B)
    return sparse.Sparse(
        evaluate=sparse.evaluate.address,
        given=f.given,
        x=f.x,
        std=f.std,
        value=f.value,
        slope=np.broadcast_to(np.zeros(len(f.x)), f.slope.shape),
        angles=f.angles,
        rows=np.concatenate([rows, input_rows]),
        columns=np.concatenate([columns, len(f.x) + inputs]),
        entries=np.concatenate([f.slope[rows, columns], f.B[input_rows, inputs]]),
    )
