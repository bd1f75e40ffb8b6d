"""Works out the covariances once, for the series that have the same ones."""

import math
from collections.abc import Iterator

import numpy as np

from statlin.backend import Indices
from statlin.engine import sizes
from statlin.engine.rows import Rows
from statlin.estimators.many import sharing_rules, threads
from statlin.estimators.many.leader import LeaderRun, lead
from statlin.estimators.many.series_table import SeriesEstimates, SeriesTable
from statlin.estimators.running.kalman_setup import KalmanSetup
from statlin.kernels.basics.status import OK
from statlin.kernels.runs import followers
from statlin.kernels.runs.script import ZEROS
from statlin.support import checks
from statlin.support.checks import Array
from statlin.support.facade import inside

LANES = 32  # series side by side, taken in fours
PADDING = 8  # keeps a column of the work matrix from falling on a few cache sets
SHORTEST = 0.1  # of the leader's length: a shorter series would still cost all its steps
SAMPLE = 6  # series that are looked at to choose a leader


def run(
    setup: KalmanSetup, t0: float, table: SeriesTable, smooths: bool, n_jobs: int | None
) -> SeriesEstimates | None:
    """Results for the series that can follow one leader, or None if too few can."""
    has_own_inputs = len(table.u) == len(table.y)
    if not sharing_rules.allows_setup(setup, has_own_inputs):
        return None
    leader = _choose_leader(table, smooths)
    if leader is None:
        return None
    chosen = _followers(setup, t0, table, leader, smooths)
    lengths = table.split.lengths
    if lengths[chosen].sum() < 2 * lengths[leader]:
        return None
    y = table.of(table.y, leader)
    u = table.of(table.u, leader)
    u = np.zeros_like(u) if has_own_inputs else u
    rows = Rows(table.of(table.time, leader), np.arange(len(y)), u, np.where(np.isnan(y), y, 0.0))
    own_inputs = u.shape[1] if has_own_inputs else 0
    try:
        led = lead(setup, t0, rows, own_inputs, smooths)
    except ValueError:  # each series will meet it, and say so under its own id
        return None
    return None if led is None else _follow(led, table, y, chosen, n_jobs)


def _choose_leader(table: SeriesTable, smooths: bool) -> int | None:
    """One of the longest series, whose gaps half of a sample have too."""
    sound = np.flatnonzero(~table.suspects)
    if len(sound) < 2:
        return None
    lengths = table.split.lengths[sound]

    def gaps(k: int) -> bytes:
        return np.isnan(table.of(table.y, k)).tobytes()

    sample = [gaps(k) for k in sound[:: math.ceil(len(sound) / SAMPLE)]]
    for k in sound[lengths == lengths.max()][:3]:
        own = gaps(k)
        alike = [own == other if smooths else own.startswith(other) for other in sample]
        if 2 * sum(alike) > len(sample):
            return int(k)
    return None


def _followers(
    setup: KalmanSetup, t0: float, table: SeriesTable, leader: int, smooths: bool
) -> Indices:
    """The series with the leader's times. To be filtered, one may stop early."""
    split = table.split
    spec = inside(setup.model)
    time = table.time
    shortest = split.lengths[leader] * (1 if smooths else SHORTEST)
    is_alike = ~table.suspects & (split.lengths >= shortest)
    if len(time) == len(table.y):
        functions_use_t = any(function.uses("t") for function in spec.functions)
        if math.isnan(t0) and not spec.noise_uses("t") and not functions_use_t:
            with np.errstate(invalid="ignore"):
                time = np.diff(time, prepend=0.0)
            time[split.bounds[:-1]] = 0.0
        is_same = time == time[split.rows(leader)].take(split.numbers, mode="clip")
        is_alike &= np.logical_and.reduceat(is_same, split.bounds[:-1])
    return np.flatnonzero(is_alike)


def _follow(
    led: LeaderRun, table: SeriesTable, y: Array, chosen: Indices, n_jobs: int | None
) -> SeriesEstimates:
    split = table.split
    script = led.script
    n = led.covs.shape[1]
    count = len(table.suspects)
    rows = len(table.y)
    lanes = min(LANES, 4 * math.ceil(len(chosen) / 4))
    advice = "take fewer series at a time"
    checks.check_size(f"a result of {rows:,} rows", rows * (n + 1), advice, sizes.RESULT_BYTES)
    # One block, which the allocator keeps for the next call. New pages cost more than filtering.
    block = np.empty(rows * (n + 1))
    means = block[rows:].reshape(rows, n)
    nis = block[:rows]
    logliks = np.empty(count)
    statuses = np.full(count, -1)
    picks = script.mean_at + led.total * led.places[:, None] + np.arange(n)
    fields = {
        "chosen": chosen,
        "bounds": split.bounds,
        "script": script,
        "outputs": y.shape[1],
        "states": n,
        "y": table.y.ravel(),
        "u": table.u.ravel(),
        "leader_gaps": np.flatnonzero(np.isnan(y)),
        "leader_nis": led.nis,
        "leader_logliks": script.logliks[led.places],
        "picks": picks.ravel(),
        "means": means.ravel(),
        "nis": nis,
        "logliks": logliks,
        "statuses": statuses,
    }

    def work(pieces: Iterator[tuple[int, int]]) -> None:
        job = followers.Following(work=_aligned(led.height, lanes), **fields)
        job.require_complete()
        job.work[: script.nis_at] = 1.0  # ONES, and nothing subnormal past a short series' end
        job.work[ZEROS] = 0.0
        for first, last in pieces:
            job.start = first * lanes
            job.stop = min(last * lanes, len(chosen))
            followers.follow(job)

    workers = threads.count(n_jobs)
    blocks = np.full(math.ceil(len(chosen) / lanes), lanes)
    cost = led.height + script.front + len(script.factors) - script.back
    threads.share(work, threads.pieces(blocks, cost, workers), workers)
    return SeriesEstimates(table.time, means, led.covs, nis, logliks, statuses == OK)


def _aligned(height: int, lanes: int) -> Array:
    """A matrix whose rows start on cache lines, if they are long enough to gain by it."""
    stride = lanes + PADDING if lanes == LANES else lanes
    memory = np.empty(height * stride + 8)
    start = -memory.ctypes.data % 64 // 8
    return memory[start : start + height * stride].reshape(height, stride)[:, :lanes]
