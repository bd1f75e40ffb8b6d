"""Many series with one covariance.

Given the covariances, all that a linear filter does to a mean is a list of steps
`target = base + factor·source`. One series, the leader, goes through the driver and writes that
list down. The others replay it side by side, each in its own column of a work matrix.

The leader's mean is kept at zero and its measurements at their predictions. What its maps return
is then their constant terms, and its likelihood is the part that all series share.
"""

import math

from statlin.backend import (
    Indices,
    Matrix,
    Struct,
    Vector,
    call,
    four,
    kernel,
    prefetch,
    stage,
    wide,
)
from statlin.kernels.basics.linalg import assign, dot, fill
from statlin.kernels.basics.status import CONTRADICTION, OK
from statlin.kernels.kalman.belief import OVERFLOW
from statlin.kernels.kalman.driver import current
from statlin.kernels.kalman.steps import FilterStep, Update
from statlin.kernels.maps import Map
from statlin.kernels.smoothers.rts import Smoothing, seat

ZEROS, ONES = 0, 1  # rows of the work matrix
TILE = 128  # rows of it that are copied in or out at a time, so that they stay in the nearest cache
LINE = 8  # entries in a cache line
FAR = 2.0**200  # an input so large that a constant term cannot disturb its slope


class Script(Struct):
    """The steps: those before `front`, then the smoother's from `back` on.

    They name rows of the work matrix, where each `_at` starts a block with a part for each row.
    """

    targets: Indices
    bases: Indices
    sources: Indices
    factors: Vector
    front: int
    back: int
    y_at: int  # each measurement becomes its residual, given the outputs before it
    u_at: int
    nis_at: int
    mean_at: int
    inputs: int  # zero unless they differ by series
    whitening: Vector  # for each entry of y; zero where it has no innovation
    logliks: Vector  # the leader's, after each row


class Leading(Smoothing):
    """The leader's run. No row is more than one step after the last, and the first is at none."""

    script: Script
    was_diffuse: int


@kernel
def _set(script: Script, k: int, target: int, base: int, factor: float, source: int) -> None:
    script.targets[k], script.bases[k] = target, base
    script.factors[k], script.sources[k] = factor, source


@kernel
def _clear(script: Script, target: int) -> None:
    _set(script, script.front, target, ZEROS, 0.0, ZEROS)
    script.front += 1


@kernel
def _write(script: Script, target: int, factor: float, source: int) -> None:
    """target += factor·source, as part of the last step if that has a term to spare."""
    last = script.front - 1
    if factor == 0.0:
        return
    if script.targets[last] != target or script.sources[last] != ZEROS:
        _set(script, script.front, target, target, factor, source)
        script.front += 1
    elif factor == 1.0 and script.bases[last] == ZEROS:
        script.bases[last] = source
    else:
        script.factors[last], script.sources[last] = factor, source


@kernel
def _evaluate_at_zero(f: Map) -> int:
    fill(f.x, 0.0)
    return call(f.evaluate, f)


@kernel
def _write_map(
    script: Script, step: FilterStep, constant: Vector, sign: float, target: int, mean: int, u: int
) -> int:
    """target += sign·(H mean + B u + constant), wherever the constant is not NaN."""
    f, status = step.map, OK
    for i in range(len(constant)):
        if not math.isnan(constant[i]):
            if target >= script.mean_at:
                _clear(script, target + i)
            _write(script, target + i, sign * constant[i], ONES)
            for j in range(step.H.shape[1]):
                _write(script, target + i, sign * step.H[i, j], mean + j)
    for j in range(script.inputs):
        held = f.given.u[j]
        f.given.u[j] = FAR
        status = status or _evaluate_at_zero(f)
        f.given.u[j] = held
        for i in range(len(constant)):
            if not math.isnan(constant[i]):
                _write(script, target + i, sign * (f.value[i] - constant[i]) / FAR, u + j)
    return status


@kernel
def _write_elimination(
    script: Script, row: Vector, first: int, j: int, outputs: int, y: int, mean: int
) -> None:
    """Spend residual j along a row of [S½, W], on the outputs from `first` and on the mean."""
    for i in range(first, outputs):
        if i != j:
            _write(script, y + i, -row[i] / row[j], y + j)
    for i in range(outputs, len(row)):
        _write(script, mean + i - outputs, row[i] / row[j], y + j)


@kernel
def _write_update(run: Leading, step: Update, mean: int) -> int:
    script, outputs, number = run.script, len(step.value), run.index[run.at]
    if not step.verdict.observed:
        return OK
    if step.is_exact:  # each series would have to be checked against what is known exactly
        return CONTRADICTION
    entry = number * run.y.shape[1] + step.column
    y, u = script.y_at + entry, script.u_at + number * script.inputs
    status = _write_map(script, step, step.y, -1.0, y, mean, u)
    for k in range(step.verdict.resolved):
        _write_elimination(
            script,
            step.elimination.pivots[k],
            0,
            int(step.elimination.pivot_outputs[k]),
            outputs,
            y,
            mean,
        )
    for j in range(outputs):
        if step.joint[j, j] != 0.0:
            script.whitening[entry + j] = 1.0 / step.joint[j, j]
            _write_elimination(script, step.joint[j], j + 1, j, outputs, y, mean)
    return status


@stage
def depart(run: Leading) -> int:
    run.was_diffuse = run.clock.is_diffuse
    belief = run.opening.belief
    if len(belief.mean) > belief.size:
        seat(belief)
    return OK


@kernel
def _write_prediction(run: Leading) -> int:
    script, k, belief = run.script, run.at, run.plan.belief
    step = (run.opening if run.was_diffuse else run.plan).prediction
    mean = script.mean_at + k * len(belief.mean)
    before, moved, status = mean - len(belief.mean), 0, OK
    if k and run.time[k] > run.time[k - 1]:
        moved, u = len(step.value), script.u_at + run.index[k - 1] * script.inputs
        status = _write_map(script, step, belief.mean[:moved], 1.0, mean, before, u)
    for i in range(moved, len(belief.mean)):
        _clear(script, mean + i)
        if i < belief.size:
            _write(script, mean + i, 1.0 if k else belief.mean[i], before + i if k else ONES)
    return status


@stage
def arrive(run: Leading) -> int:
    """Write down the prediction, and make the row's measurements hold no surprise."""
    status, plan, y = _write_prediction(run), current(run), run.y[run.at]
    fill(plan.belief.mean, 0.0)
    plan.given.t, plan.given.row = run.clock.t, run.clock.row
    if len(run.u):
        assign(plan.given.u, 1.0, run.u[run.at])
    for k in range(len(plan.updates)):
        step, is_known = plan.updates[k], False
        run.plan.updates[k].verdict.observed = run.opening.updates[k].verdict.observed = 0
        for j in range(len(step.value)):
            if not math.isnan(y[step.column + j]):
                status = status or (OK if is_known else _evaluate_at_zero(step.map))
                y[step.column + j], is_known = step.map.value[j], True
                status = status or (OK if math.isfinite(step.map.value[j]) else CONTRADICTION)
    return status


@stage
def conclude(run: Leading) -> int:
    """Write down the row's updates, each from the plan that made it."""
    script, status = run.script, OK
    if len(run.opening.belief.flat) and run.opening.ledger.progress.was_needed:
        return CONTRADICTION  # a script of eliminations would lose the digits that a ledger keeps
    mean = script.mean_at + run.at * len(run.plan.belief.mean)
    for k in range(len(run.plan.updates)):
        plan = run.opening if run.opening.updates[k].verdict.observed else run.plan
        status = status or _write_update(run, plan.updates[k], mean)
    script.logliks[run.at] = run.loglik
    return status


@stage
def look_back(run: Leading) -> int:
    """Write down how the next row's passengers, once smoothed, move this row's whole mean."""
    script, belief = run.script, run.opening.belief
    n, total = belief.size, len(belief.mean)
    mean = script.mean_at + run.at * total
    for i in range(total - n if run.at + 1 < len(run.time) else 0):
        row = belief.spread[i] if i < n else belief.flat[i - n]
        for j in range(total):
            if row[j] != 0.0:
                script.back -= 1
                _set(script, script.back, mean + j, mean + j, row[j], mean + total + n + i)
    return OK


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
    script, work, outputs, lanes = job.script, job.work, job.outputs, job.work.shape[1]
    means, nis = job.means[begin * job.states : end * job.states], job.nis[begin:end]
    coming = job.y[end * outputs : min((2 * end - begin) * outputs, len(job.y))]
    for first, last in ((0, script.front), (script.back, len(script.factors))):
        for k in range(first, last):
            _fetch(means, 2 * k)
            _fetch(means, 2 * k + 1)
            _fetch(nis, k)
            _fetch(coming, k)
            target, source = work[script.targets[k]], work[script.sources[k]]
            base, factor = work[script.bases[k]], script.factors[k]
            for lane in range(0, lanes, 4):
                target[four(lane)] = base[four(lane)] + factor * source[four(lane)]
    for row in range(script.mean_at - script.nis_at):
        target, base = work[script.nis_at + row], work[ZEROS]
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
        block, leader = work[job.script.nis_at + start :], job.leader_nis[start:]
        for lane in range(len(series)):
            nis = _tile(job, job.nis, 1, series[lane], start)
            total = job.logliks[series[lane]] if start else 0.0
            for i in range(len(nis)):
                value = block[i, lane]
                nis[i], total = leader[i] + value, total + value
            job.logliks[series[lane]] = total


@kernel
def _judge(job: Following, k: int) -> None:
    """Whether a series has the leader's gaps, and finite results, which a further gap spoils."""
    first, last, gaps, total = job.bounds[k], job.bounds[k + 1], job.leader_gaps, job.logliks[k]
    y = job.y[first * job.outputs : last * job.outputs]
    means = job.means[first * job.states : last * job.states]
    differs = not (dot(means, means) < OVERFLOW and total < math.inf)
    for i in range(len(gaps)):
        differs |= gaps[i] < len(y) and not math.isnan(y[gaps[i]])
    job.statuses[k] = differs
    job.logliks[k] = job.leader_logliks[last - first - 1] - 0.5 * total


@stage
def follow(job: Following) -> int:
    script, width = job.script, job.work.shape[1]
    for first in range(job.start, job.stop, width):
        series = job.chosen[first : min(first + width, job.stop)]
        _enter(job, series, job.y, job.outputs, script.y_at)
        _enter(job, series, job.u, script.inputs, script.u_at)
        _replay(job, job.bounds[series[0]], job.bounds[series[len(series) - 1] + 1])
        _leave(job, series)
        for lane in range(len(series)):
            _judge(job, series[lane])
    return OK
