"""Replays a `Script` for many series side by side, each in its own column of a work matrix."""

import math

from statlin.backend import Indices, Matrix, Struct, Vector, four, kernel, prefetch, stage, wide
from statlin.kernels.basics.linalg import dot
from statlin.kernels.basics.status import CONTRADICTION, OK
from statlin.kernels.kalman.belief import OVERFLOW
from statlin.kernels.runs.script import ZEROS, Script

TILE = 128  # work rows that are copied in or out at a time, so that they stay in the nearest cache
LINE = 8  # entries in a cache line


class Following(Struct):
    """A thread at work on `chosen[start:stop]`. The data and results are flat, row after row."""

    start: int
    stop: int
    chosen: Indices
    bounds: Indices
    script: Script
    work: Matrix
    outputs: int
    states: int
    y: Vector
    u: Vector
    leader_gaps: Indices  # the entries of its y that are missing
    leader_nis: Vector  # zero, or NaN where nothing is observed
    leader_logliks: Vector
    picks: Indices  # the work matrix's row for each entry of a series' means
    means: Vector
    nis: Vector
    logliks: Vector
    statuses: Indices  # not OK for a series that must go through the driver after all


@kernel
def _fetch(values: Vector, line: int) -> None:
    if LINE * line < len(values):
        prefetch(values, LINE * line)


@kernel
def _replay(job: Following, begin: int, end: int) -> None:
    """Run the script for the series in rows `begin` to `end`.

    Memory is as slow as this arithmetic, so each step also asks for a little of what comes next:
    the room for these series' results, and the next series' data.
    """
    script = job.script
    work = job.work
    outputs = job.outputs
    lanes = job.work.shape[1]
    means = job.means[begin * job.states : end * job.states]
    nis = job.nis[begin:end]
    coming = job.y[end * outputs : min((2 * end - begin) * outputs, len(job.y))]
    for first, last in ((0, script.front), (script.back, len(script.factors))):
        for k in range(first, last):
            _fetch(means, 2 * k)
            _fetch(means, 2 * k + 1)
            _fetch(nis, k)
            _fetch(coming, k)
            target = work[script.targets[k]]
            source = work[script.sources[k]]
            base = work[script.bases[k]]
            factor = script.factors[k]
            for lane in range(0, lanes, 4):
                target[four(lane)] = base[four(lane)] + factor * source[four(lane)]
    for row in range(script.mean_at - script.nis_at):
        target = work[script.nis_at + row]
        base = work[ZEROS]
        for k in range(row * outputs, (row + 1) * outputs):
            factor = script.whitening[k] ** 2
            source = work[script.y_at + k if factor != 0.0 else ZEROS]
            for lane in range(0, lanes, 4):
                at = four(lane)
                target[at] = base[at] + factor * (source[at] * source[at])
            base = target


@kernel
def _tile(job: Following, values: Vector, width: int, k: int, start: int) -> Vector:
    """Up to TILE entries of series k, from its entry `start` on."""
    end = job.bounds[k + 1] * width
    first = min(job.bounds[k] * width + start, end)
    return values[first : min(first + TILE, end)]


@wide
def _scatter(work: Matrix, lane: int, values: Vector) -> None:
    for i in range(len(values)):
        work[i, lane] = values[i]


@wide
def _gather(values: Vector, work: Matrix, picks: Indices, lane: int) -> None:
    for i in range(len(values)):
        values[i] = work[picks[i], lane]


@kernel
def _enter(job: Following, series: Indices, values: Vector, width: int, at: int) -> None:
    """Copy each series into its column, from row `at` down."""
    for start in range(0, len(job.leader_nis) * width, TILE):
        block = job.work[at + start :]
        for lane in range(len(series)):
            _scatter(block, lane, _tile(job, values, width, series[lane], start))


@kernel
def _leave(job: Following, series: Indices) -> None:
    """Copy the results out of the columns. `logliks` gets the sum of each series' NIS."""
    work = job.work
    for start in range(0, len(job.picks), TILE):
        picks = job.picks[start:]
        for lane in range(len(series)):
            _gather(_tile(job, job.means, job.states, series[lane], start), work, picks, lane)
    for start in range(0, len(job.leader_nis), TILE):
        block = work[job.script.nis_at + start :]
        leader = job.leader_nis[start:]
        for lane in range(len(series)):
            nis = _tile(job, job.nis, 1, series[lane], start)
            total = job.logliks[series[lane]] if start else 0.0
            for i in range(len(nis)):
                value = block[i, lane]
                nis[i] = leader[i] + value
                total = total + value
            job.logliks[series[lane]] = total


@kernel
def _judge(job: Following, k: int) -> None:
    """Whether a series has the leader's gaps, and finite results, which a further gap spoils."""
    first = job.bounds[k]
    last = job.bounds[k + 1]
    gaps = job.leader_gaps
    total = job.logliks[k]
    y = job.y[first * job.outputs : last * job.outputs]
    means = job.means[first * job.states : last * job.states]
    differs = not (dot(means, means) < OVERFLOW and total < math.inf)
    for i in range(len(gaps)):
        differs |= gaps[i] < len(y) and not math.isnan(y[gaps[i]])
    job.statuses[k] = CONTRADICTION if differs else OK
    job.logliks[k] = job.leader_logliks[last - first - 1] - 0.5 * total


@stage
def follow(job: Following) -> int:
    script = job.script
    width = job.work.shape[1]
    for first in range(job.start, job.stop, width):
        series = job.chosen[first : min(first + width, job.stop)]
        _enter(job, series, job.y, job.outputs, script.y_at)
        _enter(job, series, job.u, script.inputs, script.u_at)
        _replay(job, job.bounds[series[0]], job.bounds[series[len(series) - 1] + 1])
        _leave(job, series)
        for lane in range(len(series)):
            _judge(job, series[lane])
    return OK
