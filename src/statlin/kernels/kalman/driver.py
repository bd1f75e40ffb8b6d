"""The driver: walks the rows of data, and calls the stages of a plan."""

import math

from statlin.backend import (
    Address,
    Addresses,
    Fixed,
    Indices,
    Matrix,
    Struct,
    Vector,
    call,
    kernel,
    stage,
)
from statlin.kernels.basics.linalg import assign, copy, fill, square, sum_of_squares
from statlin.kernels.basics.status import OK, PART_OF_A_STEP, TOO_MANY_STEPS, UNEVEN_TIMES
from statlin.kernels.kalman.steady import is_within_rounding, miss_the_same
from statlin.kernels.kalman.steps import Belief, Prediction, Update, check, check_mean, run_all
from statlin.kernels.maps import MOST_STEPS_IN_A_GAP, Given, spend

STEP_SLACK = 0.01  # the share of a step by which time stamps may miss the grid
UNEVEN = 1.4  # the ratio of two gaps beyond which they are clearly not the same step
JITTER = 1e-9  # the most, as a share of a gap, that is put down to the rounding of time stamps


class Clock(Struct):
    """The numbers at the head of a filter's state buffer."""

    t: float  # NaN until a time is given
    row: int  # for matrices that vary by row
    usual_gap: float
    last_gap: float
    is_measured: int  # a bit for each sensor that has reported on this row
    is_diffuse: int


class Plan(Struct):
    """One choice of stages for a model."""

    belief: Belief
    given: Given
    prediction: Prediction
    updates: list[Update]


class Run(Struct):
    """A filter at work on rows `start` to `stop`. `at` and `part` say where it has got to."""

    clock: Clock
    start: int
    stop: int
    at: int
    part: int  # the sensor, or −1 for the dynamics
    steps: int  # the predictions that led to this row
    plan: Plan
    opening: Plan  # serves while the belief is diffuse
    has_opening: Fixed  # whether it may be; if not, a specialised driver knows its plan
    settle: Address
    work: float  # in one row, roughly; see `spend`
    reporting: int  # the bits of the sensors that y is from
    period: float  # the dt of a discrete model that has one
    needs_even_times: Fixed
    time: Vector  # NaN stays where it is
    gap: Vector  # for a stream, the exact step, which t + dt − t is not; NaN or empty if not known
    index: Indices  # each row's number; empty for a stream, which counts its steps
    u: Matrix
    y: Matrix
    depart: Addresses  # stages before a row's prediction,
    arrive: Addresses  # after it,
    record: Addresses  # and after its updates
    before: Matrix  # the spread as a row found it; empty unless the filter can become steady
    steady_rows: int  # how many in a row have left the spread as it was
    loglik: float
    means: Matrix
    covs: Matrix
    nis: Vector
    whitened: Matrix
    weights: Matrix
    scales: Vector
    scale_history: Matrix
    changed_at: Vector
    change_history: Vector


@kernel
def current(run: Run) -> Plan:
    return run.opening if run.has_opening and run.clock.is_diffuse else run.plan


@kernel
def _finish(run: Run, belief: Belief) -> int:
    status = check(belief)
    return status or (call(run.settle, run) if run.clock.is_diffuse else OK)


@kernel
def _predict(run: Run, t: float, dt: float) -> int:
    plan = current(run)
    step = plan.prediction
    plan.given.t, plan.given.dt, plan.given.row = t, dt, run.clock.row
    if len(run.before) and run.steady_rows:
        return run_all(step.coast, step) or check_mean(plan.belief)
    status = run_all(step.prepare, step) or run_all(step.linearize, step)
    return status or run_all(step.propagate, step) or _finish(run, plan.belief)


@kernel
def _move(run: Run, gap: float) -> int:
    """Predict across a gap."""
    clock, steps, dt = run.clock, 1, gap
    if run.period > 0.0:
        if gap > MOST_STEPS_IN_A_GAP * run.period:
            return TOO_MANY_STEPS
        dt, steps = run.period, int(gap / run.period + 0.5)
        if abs(gap / dt - steps) > (STEP_SLACK if steps else 1e-6):
            return PART_OF_A_STEP
    elif run.needs_even_times:
        clock.usual_gap = clock.usual_gap or gap
        if not (gap < UNEVEN * clock.usual_gap and clock.usual_gap < UNEVEN * gap):
            return UNEVEN_TIMES
    for k in range(steps):
        status = spend(run.plan.given, run.work) if k else OK
        status = status or _predict(run, clock.t + k * dt, dt)
        if status:
            return status
    run.steps, clock.row, clock.is_measured = steps, clock.row + 1, 0
    return OK


@kernel
def _update(run: Run, part: int, y: Vector) -> int:
    """Fuse what one sensor has observed of a row."""
    plan, clock, run.part = current(run), run.clock, part
    step = plan.updates[part]
    step.y = y[step.column : step.column + len(step.value)]
    observed = 0
    for j in range(len(step.y)):
        observed += not math.isnan(step.y[j])
    step.verdict.observed = observed
    if observed == 0:
        return OK
    plan.given.t, plan.given.row = 0.0 if math.isnan(clock.t) else clock.t, clock.row
    is_steady = len(run.before) and run.steady_rows
    status = run_all(step.coast, step) if is_steady else call(step.perform, step)
    status = status or run_all(step.adapt, step)
    run.loglik += step.verdict.loglik
    if len(run.nis):
        nis = run.nis[run.at]
        run.nis[run.at] = step.verdict.nis + (0.0 if math.isnan(nis) else nis)
        run.weights[run.at, part] = step.verdict.weight
        for j in range(len(step.y)):
            run.whitened[run.at, step.column + j] = step.whitened[j]
    return status or (check_mean(plan.belief) if is_steady else _finish(run, plan.belief))


@kernel
def _gap(run: Run, k: int) -> float:
    """Stamps such as 0.1·k are a step apart only to rounding. Take them as even."""
    if len(run.gap) and run.gap[k] > 0.0:
        return float(run.gap[k])
    to, clock = run.time[k], run.clock
    gap = to - clock.t
    rounding = min(4e-16 * (abs(to) + abs(clock.t)), JITTER * gap)
    return float(clock.last_gap if abs(gap - clock.last_gap) <= rounding else gap)


@kernel
def _may_settle(run: Run, k: int, gap: float) -> bool:
    """Note whether row k can coast. If not, say whether to watch it, and keep the spread if so."""
    is_even = gap > 0.0 and gap == run.clock.last_gap and not run.clock.is_diffuse
    if is_even and run.steady_rows and k > run.start and miss_the_same(run.y[k], run.y[k - 1]):
        run.steady_rows += 1
        return False
    run.steady_rows = 0
    if is_even:
        copy(run.before, run.plan.belief.spread)
    return bool(is_even)


@kernel
def _take_row(run: Run, k: int) -> int:
    clock, to = run.clock, run.time[k]
    run.at, run.part, run.steps = k, -1, 0
    status = spend(run.plan.given, run.work) or run_all(run.depart, run)
    gap = _gap(run, k)
    is_watched = len(run.before) > 0 and _may_settle(run, k, gap)
    if gap > 0.0:
        status, clock.last_gap = status or _move(run, gap), gap
    if not math.isnan(to) and not status:
        clock.t = to
    if len(run.index):
        clock.row = run.index[k]
    elif clock.is_measured & run.reporting:  # a second report at one time starts a new row
        clock.row, clock.is_measured = clock.row + 1, 0
    status = status or run_all(run.arrive, run)
    if status:
        return status
    clock.is_measured |= run.reporting
    if len(run.u):
        assign(run.plan.given.u, 1.0, run.u[k])
    if len(run.nis):
        run.nis[k] = math.nan
        fill(run.whitened[k], math.nan)
        fill(run.weights[k], math.nan)
    for part in range(len(run.plan.updates) if len(run.y) else 0):
        status = _update(run, part, run.y[k])
        if status:
            return status
    if is_watched and is_within_rounding(run.plan.belief, run.before):
        copy(run.plan.belief.spread, run.before)
        run.steady_rows = 1
    return run_all(run.record, run)


@stage
def drive(run: Run) -> int:
    for k in range(run.start, run.stop):
        status = _take_row(run, k)
        if status:
            return status
    return OK


@stage
def settle(run: Run) -> int:
    """End the diffuse phase once no flat direction is left in the state."""
    belief = run.opening.belief
    if sum_of_squares(belief.flat[:, : belief.size]) == 0.0:
        run.clock.is_diffuse = 0
        if not run.plan.belief.is_root:
            scratch = run.opening.prediction.sources[: belief.size]
            square(scratch, belief.spread)
            copy(belief.spread, scratch)
    return OK


@kernel
def mark_flat(cov: Matrix, flat: Matrix) -> None:
    """A state that a flat direction reaches has infinite variance, and no covariances to tell."""
    for j in range(len(cov)):
        for k in range(len(flat)):
            if flat[k, j] != 0.0:
                for i in range(len(cov)):
                    cov[i, j] = cov[j, i] = 0.0
                cov[j, j] = math.inf
                break


@stage
def record(run: Run) -> int:
    """Store the leading entries' mean and covariance. `covs` stacks one block for each row."""
    belief, kept = current(run).belief, run.means.shape[1]
    cov = run.covs[run.at * kept : (run.at + 1) * kept]
    assign(run.means[run.at], 1.0, belief.mean)
    if len(run.before) and run.steady_rows > 1:
        copy(cov, run.covs[(run.at - 1) * kept :])
    elif belief.is_root:
        square(cov, belief.spread)
    else:
        copy(cov, belief.spread)
    if run.clock.is_diffuse:
        mark_flat(cov, belief.flat)
    return OK


@stage
def record_scales(run: Run) -> int:
    assign(run.scale_history[run.at], 1.0, run.scales)
    if len(run.change_history):
        run.change_history[run.at] = run.changed_at[0]
    return OK
