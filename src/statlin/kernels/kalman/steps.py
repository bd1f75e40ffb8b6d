"""What a filter step works on, and the stages that every kind of step shares.

A step is a list of stage addresses, chosen in Python, that all take the same struct.
"""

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
from statlin.kernels.basics.linalg import Covariance, assign, dot, wrap
from statlin.kernels.basics.status import BAD_NOISE, MISSING_INPUT, OK
from statlin.kernels.kalman.belief import OVERFLOW as OVERFLOW  # SHIM
from statlin.kernels.kalman.belief import Belief as Belief
from statlin.kernels.kalman.belief import check as check
from statlin.kernels.kalman.belief import check_mean as check_mean
from statlin.kernels.kalman.belief import variance as variance
from statlin.kernels.kalman.linear import Linear as Linear
from statlin.kernels.kalman.tasks import run_all as run_all  # SHIM
from statlin.kernels.maps import Map


class Standing(Struct):
    """How far a ledger has got. It lies in the state's buffer, where zeros mean closed."""

    is_open: float
    leads: float  # whether the belief is written from the ledger
    was_needed: float  # whether elimination alone would ever have lost digits
    updates: float  # since it opened
    idle: float  # updates since one saw a new direction
    log_det: float  # of R
    most_cancelled: float  # see `opening._is_outgrown`
    records: float
    reviewed: float  # `updates` at the last review; see `opening._review`
    reviewed_log_det: float
    widest: float  # δ's largest deviation then
    narrowing: float  # the factor by which that had shrunk since the review before
    sharpening: float  # and the bits that det R had gained beyond the usual


class Ledger(Struct):
    """A diffuse start with its flat sources δ kept in information form; see `ledger`."""

    progress: Standing
    belief: Belief  # given δ
    equations: Matrix  # [R, q], with R δ = q + white noise
    terms: Matrix
    shown: Belief  # the plan's own
    precision: float
    limit: float  # on the condition that a covariance can take over
    vagueness: float  # δ's deviation, over the noise's, from which a start waits for stronger rows
    patience: int  # and for how many updates
    refresh: Address
    settle: Address
    table: Matrix  # `solve` leaves [A, Rᵀ] here, for a δ whose unseen entries are in no equation,
    root: Matrix  # that R,
    targets: Vector  # q,
    estimate: Vector  # R⁻¹ q,
    stds: Vector  # its deviations,
    condition: float  # and the most that another entry's uncertainty inflates one
    sources: Matrix
    damped: Matrix
    row: Vector
    row_terms: Vector
    departure: Vector  # the shown mean before a step
    work: Vector


class Step(Linear):
    """A prediction or an update."""

    belief: Belief
    ledger: Ledger  # only in the plan of a diffuse start
    prepare: Addresses  # stages that check inputs and bring the noise up to date
    linearize: Addresses
    coast: Addresses  # the whole step, for when only the mean changes; see `steady`
    needs: Indices  # inputs that must not be NaN
    may_need: Fixed  # whether a callable takes u, so that some input must be there
    precision: float  # of the plan's least exact slope, as a share of its size
    noise_map: Map
    stated: Covariance  # Q, Qc or R as the model states it
    scales: Vector  # adaptation's factor on each variance
    scaled: Covariance
    noise: Covariance  # what this step adds
    sources: Matrix  # square-root form: rows to triangularise into `joint`
    joint: Matrix
    floor: Vector
    HP: Matrix  # dense form
    trace: Matrix  # see `free_run`
    sensitivity: Vector  # of the mean to the size of P, for adapting Q
    work: Vector  # as long as the belief, plus the outputs


class Prediction(Step):
    """x' = f(x) + noise for the leading entries. The rest keep their value, and may drift."""

    propagate: Addresses
    drifting: Indices
    drift: Vector  # variance per unit time of each drifting entry


class Verdict(Struct):
    """How a measurement compared with its prediction."""

    observed: int
    resolved: int  # components that went to resolving flat directions
    dof: int
    nis: float
    loglik: float
    weight: float  # 1 for an ordinary update, less for an outlier, 0 if rejected


class Update(Step):
    """y = h(x) + noise. A missing component is a zero column, and so never gets a pivot.

    After `compare`, the first rows of `joint` are [S½, W], with S = S½ᵀ S½ and gain (S½⁻¹ W)ᵀ.
    """

    perform: Address
    compare: Addresses
    weigh: Address
    condition: Addresses
    adapt: Addresses
    column: Fixed  # where this sensor's outputs start in a row of data
    y: Vector
    residual: Vector  # NaN where missing
    whitened: Vector
    carried: Vector  # [residual, 0] going in; [0, −change of the mean] coming out
    verdict: Verdict
    last_det: float  # and its logarithm, since a steady filter meets it again
    last_log: float
    noise_weight: float  # the update uses noise_weight·(R + Omega) + spread_weight·H P Hᵀ
    spread_weight: float
    is_exact: int  # whether some observed component has no noise
    before: Vector  # the belief's variances before the update
    flat_sources: Matrix
    pivots: Matrix  # the flat sources that were resolved, each scaled to 1 at its output
    pivot_outputs: Vector
    unbounded: Vector  # 1 for outputs that a flat direction reaches
    plain: Matrix  # [S½, W] as it was before an outlier rule changed it
    thresholds: Vector  # by degrees of freedom
    rejections: Vector  # one entry: how many in a row
    solved: Vector  # S⁻¹ residual
    Q_scales: Vector
    Q_information: Vector
    evidence: Vector  # of a change in the plant, for the outputs of all sensors
    changed_at: Vector  # one entry
    reopening: Vector  # the variances that a change adds
    first_held: Fixed  # the entries from here on learn nothing


@kernel
def noise_cov(step: Step, i: int, j: int) -> float:
    """Entry (i, j) of the step's noise plus Omega."""
    return float(step.noise.cov[i, j] + dot(step.omega[i], step.omega[j]))


@stage
def check_inputs(step: Step) -> int:
    u = step.map.given.u
    for k in range(len(step.needs)):
        if math.isnan(u[step.needs[k]]):
            return MISSING_INPUT
    for j in range(len(u)):
        if not math.isnan(u[j]):
            return OK
    return MISSING_INPUT if step.may_need else OK


@stage
def evaluate_noise(step: Step) -> int:
    """Evaluate a Q or R that varies, at the mean. Its map writes straight into `stated.cov`."""
    assign(step.noise_map.x, 1.0, step.at.mean)
    return call(step.noise_map.evaluate, step.noise_map)


@stage
def factorise_noise(step: Step) -> int:
    cov = step.stated.cov
    for i in range(len(cov)):
        for j in range(i + 1):
            if not abs(cov[i, j] - cov[j, i]) <= 1e-8 * math.sqrt(cov[i, i] * cov[j, j]):
                return BAD_NOISE
    return BAD_NOISE if call(step.stated.factorise, step.stated) else OK


@stage
def recentre(step: Step) -> int:
    """Carry a linearization about `at` over to the belief: value += H (mean − at.mean)."""
    offset = step.work[: step.belief.size]
    for j in range(len(offset)):
        offset[j] = step.belief.mean[j] - step.at.mean[j]
    wrap(offset, step.belief.angles)
    for i in range(len(step.value)):
        step.value[i] += dot(step.H[i], offset)
    return OK


@stage
def rescale_noise(step: Step) -> int:
    """scaled = D stated D, with D² = diag(scales)."""
    scales, stated, scaled = step.scales, step.stated, step.scaled
    for j in range(len(scales)):
        for i in range(len(scales)):
            scaled.cov[i, j] = stated.cov[i, j] * math.sqrt(scales[i] * scales[j])
            scaled.root[i, j] = stated.root[i, j] * math.sqrt(scales[j])
    return OK
