"""What a filter step works on, and the stages that every kind of step shares.

A step holds lists of stages, chosen in Python, that all take the step itself. Whatever only one
feature needs is in that feature's own struct, which is as a rule a `Task` in one of these lists.

Filters of samples and of modes run on these structs too, and set only the fields that their own
stages read. That is why so many are optional.
"""

import math

from statlin.backend import (
    OPTIONAL,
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
from statlin.kernels.basics.geometry import minus
from statlin.kernels.basics.linalg import Covariance, assign, dot
from statlin.kernels.basics.status import BAD_NOISE, MISSING_INPUT, OK
from statlin.kernels.diffuse.structs import Elimination
from statlin.kernels.kalman.belief import Belief
from statlin.kernels.kalman.linear import Linear
from statlin.kernels.kalman.tasks import Task
from statlin.kernels.maps import Map


class FilterStep(Linear):
    """A prediction or an update. Each begins with its first three lists, in order."""

    prepare: Addresses = OPTIONAL  # check the inputs, and bring the noise up to date
    linearize: Addresses = OPTIONAL  # the rule's stages, which work about `at`
    project: Addresses = OPTIONAL  # carry that over to the belief, and form U Hᵀ or H P
    after: list[Task] = OPTIONAL  # once the step is over, even if it rejected its measurement

    belief: Belief = OPTIONAL
    needs: Indices = OPTIONAL  # inputs that must not be NaN
    may_need: Fixed  # whether a callable takes u, so that some input must be there
    precision: float  # of the plan's least exact slope, as a share of its size

    noise_map: Map = OPTIONAL  # if the noise varies
    stated: Covariance = OPTIONAL  # Q, Qc or R as the model states it
    scales: Vector = OPTIONAL  # a factor on each of its variances
    scaled: Covariance = OPTIONAL
    noise: Covariance = OPTIONAL  # what this step adds

    sources: Matrix = OPTIONAL  # square-root form: rows to triangularise into `joint`
    HP: Matrix = OPTIONAL  # dense form
    joint: Matrix = OPTIONAL
    floor: Vector = OPTIONAL  # by output: a pivot of `joint` below this is only rounding
    work: Vector = OPTIONAL  # scratch for any one stage: as long as the belief, plus the outputs


class Prediction(FilterStep):
    """x' = f(x) + noise for the leading entries. The rest keep their value, and may drift."""

    propagate: Addresses
    drifting: Indices = OPTIONAL
    drift: Vector = OPTIONAL  # variance per unit time of each drifting entry


class Verdict(Struct):
    """How a measurement compared with its prediction."""

    observed: int
    resolved: int  # components that went to resolving flat directions
    dof: int
    nis: float
    loglik: float
    weight: float  # 1 for an ordinary update, less for an outlier, 0 if rejected


class Update(FilterStep):
    """y = h(x) + noise. A missing component is a zero column, and so never gets a pivot.

    After `compare`, the first rows of `joint` are [S½, W], with S = S½ᵀ S½ and gain (S½⁻¹ W)ᵀ.
    """

    perform: Address  # runs the lists: `update.update_once`, unless the update is iterated
    compare: Addresses = OPTIONAL  # find the residual, [S½, W] and the verdict
    weigh: list[Task] = OPTIONAL  # an outlier rule, which may reject or compare again
    condition: Addresses = OPTIONAL  # change the belief
    amendments: list[Task] = OPTIONAL  # within that: after the spread, and before the mean

    column: Fixed  # where this sensor's outputs start in a row of data
    y: Vector
    residual: Vector  # NaN where missing
    unexplained: Vector = OPTIONAL  # what the outputs taken so far leave of it; zero where missing
    shift: Vector = OPTIONAL  # how far those outputs move the mean
    whitened: Vector
    verdict: Verdict
    plain: Matrix = OPTIONAL  # where there is an outlier rule, [S½, W] as the rule found it
    elimination: Elimination = OPTIONAL

    noise_weight: float  # the update uses noise_weight·(R + Omega) + spread_weight·H P Hᵀ
    spread_weight: float
    is_exact: int  # whether some observed component has no noise
    prior_variances: Vector = OPTIONAL  # the belief's before the update
    last_det: float  # of S½, and its logarithm, since a steady filter meets it again
    last_log: float


@kernel
def noise_cov(step: FilterStep, i: int, j: int) -> float:
    """Entry (i, j) of the step's noise plus Omega."""
    return float(step.noise.cov[i, j] + dot(step.omega[i], step.omega[j]))


@kernel
def lacks_inputs(step: FilterStep) -> bool:
    u = step.map.given.u
    for k in range(len(step.needs)):
        if math.isnan(u[step.needs[k]]):
            return True
    if not step.may_need:
        return False
    for j in range(len(u)):
        if not math.isnan(u[j]):
            return False
    return True


@stage
def check_inputs(step: FilterStep) -> int:
    return MISSING_INPUT if lacks_inputs(step) else OK


@stage
def evaluate_noise(step: FilterStep) -> int:
    """Evaluate a Q or R that varies, at the mean. Its map writes straight into `stated.cov`."""
    assign(step.noise_map.x, 1.0, step.at.mean)
    return call(step.noise_map.evaluate, step.noise_map)


@stage
def factorise_noise(step: FilterStep) -> int:
    cov = step.stated.cov
    for i in range(len(cov)):
        for j in range(i + 1):
            if not abs(cov[i, j] - cov[j, i]) <= 1e-8 * math.sqrt(cov[i, i] * cov[j, j]):
                return BAD_NOISE
    return BAD_NOISE if call(step.stated.factorise, step.stated) else OK


@stage
def rescale_noise(step: FilterStep) -> int:
    """scaled = D stated D, with D² = diag(scales)."""
    scales = step.scales
    stated = step.stated
    scaled = step.scaled
    for j in range(len(scales)):
        for i in range(len(scales)):
            scaled.cov[i, j] = stated.cov[i, j] * math.sqrt(scales[i] * scales[j])
            scaled.root[i, j] = stated.root[i, j] * math.sqrt(scales[j])
    return OK


@stage
def recentre(step: FilterStep) -> int:
    """Carry a linearization about `at` over to the belief: value += H (mean − at.mean)."""
    belief = step.belief
    offset = step.work[: belief.size]
    minus(belief.geometry, offset, belief.mean, step.at.mean)
    for i in range(len(step.value)):
        step.value[i] += dot(step.H[i], offset)
    return OK
