"""Works out the covariances once, for the series that have the same ones."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from statlin.backend import Indices
from statlin.engine import sizes
from statlin.engine.kalman_engine import Engine
from statlin.engine.plan import addresses
from statlin.engine.rows import Rows, single_steps
from statlin.estimators.filters import smoothing
from statlin.estimators.many import looping, threads
from statlin.estimators.many.series_table import SeriesEstimates, SeriesTable
from statlin.estimators.running.setup import KalmanSetup
from statlin.kernels import maps
from statlin.kernels.kalman import driver
from statlin.kernels.maps import ode
from statlin.kernels.runs import shared_covariance
from statlin.kernels.smoothers import rts
from statlin.support import checks
from statlin.support.checks import Array
from statlin.support.facade import inside

LANES = 32  # series side by side, taken in fours
PADDING = 8  # keeps a column of the work matrix from falling on a few cache sets
MOST_STEPS = 2**23  # in a script; 270 MB
SHORTEST = 0.1  # of the leader's length: a shorter series would still cost all its steps
SAMPLE = 6  # series that are looked at to choose a leader


class LeaderRun(NamedTuple):
    """What the leader's run leaves. `places` has its row for each row of the data."""

    script: shared_covariance.Script
    places: Indices
    total: int
    covs: Array
    nis: Array


def run(setup: KalmanSetup, t0: float, table: SeriesTable, smooths: bool, n_jobs: int | None) -> SeriesEstimates | None:
    """Results for the series that can follow one leader, or None if too few can."""
    has_own_inputs = len(table.u) == len(table.y)
    if not _is_linear(setup, has_own_inputs) or (leader := _choose_leader(table, smooths)) is None:
        return None
    chosen = _followers(setup, t0, table, leader, smooths)
    lengths = table.split.lengths
    if lengths[chosen].sum() < 2 * lengths[leader]:
        return None
    y = table.of(table.y, leader)
    u = table.of(table.u, leader)
    u = np.zeros_like(u) if has_own_inputs else u
    rows = Rows(table.of(table.time, leader), np.arange(len(y)), u, np.where(np.isnan(y), y, 0.0))
    try:
        lead = _lead(setup, t0, rows, u.shape[1] * has_own_inputs, smooths)
    except ValueError:  # each series will meet it, and say so under its own id
        return None
    return None if lead is None else _follow(lead, table, y, chosen, n_jobs)


def _is_linear(setup: KalmanSetup, has_own_inputs: bool) -> bool:
    """Whether nothing that differs by series can reach a covariance."""
    model = setup.model
    system = setup.inside(model).system
    if setup.outliers or setup.recipe.adapt or system.angles or system.size > len(system.states):
        return False
    parts = model._parts_in_inputs if has_own_inputs else model._parts
    own = system.states + system.inputs * has_own_inputs
    return all(part.is_linear for part in parts) and not any(
        piece._noise.writing.uses(name) for piece in model._pieces for name in own
    )


def _has_plain_maps(engine: Engine) -> bool:
    """An integrator's steps, an Omega and a wrapped residual all depend on the mean."""
    plan = engine.plans[0]
    return not engine.callbacks.are_used and not any(
        isinstance(step.map, ode.Integrated) or maps.noise_columns(step.map) or len(step.map.angles)
        for step in (plan.prediction, *plan.updates)
    )


def _choose_leader(table: SeriesTable, smooths: bool) -> int | None:
    """One of the longest series, whose gaps half of a sample have too."""
    sound = np.flatnonzero(~table.suspects)
    if len(sound) < 2:
        return None
    lengths = table.split.lengths[sound]

    def gaps(k: int) -> bytes:
        return np.isnan(table.of(table.y, k)).tobytes()

    sample = [gaps(k) for k in sound[:: -(-len(sound) // SAMPLE)]]
    for k in sound[lengths == lengths.max()][:3]:
        own = gaps(k)
        if 2 * sum(map(own.__eq__ if smooths else own.startswith, sample)) > len(sample):
            return int(k)
    return None


def _followers(setup: KalmanSetup, t0: float, table: SeriesTable, leader: int, smooths: bool) -> Indices:
    """The series with the leader's times. To be filtered, one may stop early."""
    split = table.split
    model = setup.model
    time = table.time
    shortest = split.lengths[leader] * (1 if smooths else SHORTEST)
    is_alike = ~table.suspects & (split.lengths >= shortest)
    if len(time) == len(table.y):
        writings = [*model._writings, *(piece._noise.writing for piece in model._pieces)]
        if math.isnan(t0) and not any(writing.uses("t") for writing in writings):
            with np.errstate(invalid="ignore"):
                time = np.diff(time, prepend=0.0)
            time[split.bounds[:-1]] = 0.0
        is_same = time == time[split.rows(leader)].take(split.numbers, mode="clip")
        is_alike &= np.logical_and.reduceat(is_same, split.bounds[:-1])
    return np.flatnonzero(is_alike)


def _lead(setup: KalmanSetup, t0: float, rows: Rows, inputs: int, smooths: bool) -> LeaderRun | None:
    model = setup.model
    length, outputs = rows.y.shape
    period = inside(model).system.period
    if period and rows.time[-1] - np.fmin(t0, rows.time[0]) > MOST_STEPS * period:
        return None
    stepped, places = single_steps(rows, t0, period)
    with looping.lend(setup, smooths) as engine:
        n = engine.layout.size
        total = engine.layout.total
        each = (
            (n + outputs) * (n + inputs + 1) + (outputs + total) * outputs + total * (total - n + 1)
        )
        most = len(stepped.time) * each
        if most > MOST_STEPS or not _has_plain_maps(engine):
            return None
        script = shared_covariance.Script(back=most, inputs=inputs, y_at=shared_covariance.ONES + 1)
        script.u_at = script.y_at + length * outputs
        script.nis_at = script.u_at + length * inputs
        script.mean_at = script.nis_at + length
        script.targets, script.bases, script.sources = np.empty((3, most), dtype=np.int64)
        script.factors = np.empty(most)
        script.whitening = np.zeros(length * outputs)
        script.logliks = np.empty(len(stepped.time))
        engine.buffer[:] = engine.layout.fresh(model.prior, t0) if smooths else setup.start(t0)[1]
        records = engine.load(stepped._replace(y=stepped.y.copy()), n)
        plain = engine.run
        run = _as_leading(engine.run, script)
        engine.run = run
        run.depart = addresses([shared_covariance.depart])
        run.arrive = addresses([shared_covariance.arrive])
        engine.record_with(
            [shared_covariance.conclude, shared_covariance.look_back if smooths else driver.record]
        )
        engine.drive(0, len(stepped.time))
        engine.run = plain
    if not smooths:
        return LeaderRun(script, places, total, records.covs[places], records.nis[places])
    with checks.quietly():
        covs = smoothing.smooth(setup, t0, rows).records.covs
    return LeaderRun(script, places, total, covs, records.nis[places])


def _as_leading(run: rts.Smoothing, script: shared_covariance.Script) -> shared_covariance.Leading:
    leading = shared_covariance.Leading(script=script)
    leading.ints[: run.words] = run.ints
    vars(leading).update({name: value for name, value in vars(run).items() if name in run.layout})
    leading.keep(run)
    return leading


def _follow(lead: LeaderRun, table: SeriesTable, y: Array, chosen: Indices, n_jobs: int | None) -> SeriesEstimates:
    split = table.split
    script = lead.script
    n = lead.covs.shape[1]
    count = len(table.suspects)
    rows = len(table.y)
    lanes = min(LANES, len(chosen) + 3 & -4)
    advice = "take fewer series at a time"
    checks.check_size(f"a result of {rows:,} rows", rows * (n + 1), advice, sizes.RESULT_BYTES)
    # One block, which the allocator keeps for the next call. New pages cost more than filtering.
    block = np.empty(rows * (n + 1))
    means = block[rows:].reshape(rows, n)
    nis = block[:rows]
    logliks = np.empty(count)
    statuses = np.full(count, -1)
    picks = script.mean_at + lead.total * lead.places[:, None] + np.arange(n)
    fields = {
        "chosen": chosen,
        "bounds": split.bounds,
        "script": script,
        "outputs": y.shape[1],
        "states": n,
        "y": table.y.ravel(),
        "u": table.u.ravel(),
        "leader_gaps": np.flatnonzero(np.isnan(y)),
        "leader_nis": lead.nis,
        "leader_logliks": script.logliks[lead.places],
        "picks": picks.ravel(),
        "means": means.ravel(),
        "nis": nis,
        "logliks": logliks,
        "statuses": statuses,
    }
    height = script.mean_at + lead.total * len(script.logliks)

    def work(pieces: Iterator[tuple[int, int]]) -> None:
        job = shared_covariance.Following(work=_aligned(height, lanes), **fields)
        job.work[: script.nis_at] = 1.0  # ONES, and nothing subnormal past a short series' end
        job.work[shared_covariance.ZEROS] = 0.0
        for first, last in pieces:
            job.start = first * lanes
            job.stop = min(last * lanes, len(chosen))
            shared_covariance.follow(job)

    workers = threads.count(n_jobs)
    blocks = np.full(-(-len(chosen) // lanes), lanes)
    cost = height + script.front + len(script.factors) - script.back
    threads.share(work, threads.pieces(blocks, cost, workers), workers)
    return SeriesEstimates(table.time, means, lead.covs, nis, logliks, statuses == 0)


def _aligned(height: int, lanes: int) -> Array:
    """A matrix whose rows start on cache lines, if they are long enough to gain by it."""
    stride = lanes + PADDING * (lanes == LANES)
    memory = np.empty(height * stride + 8)
    start = -memory.ctypes.data % 64 // 8
    return memory[start : start + height * stride].reshape(height, stride)[:, :lanes]
