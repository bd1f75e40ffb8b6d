"""What a diffuse start keeps beside the belief."""

from statlin.backend import OPTIONAL, Address, Matrix, Struct, Vector
from statlin.kernels.kalman.belief import Belief


class Elimination(Struct):
    """How one update spent its outputs on flat sources. In an ordinary plan it is empty."""

    flat_sources: Matrix  # what each does to [y, x]
    pivots: Matrix = OPTIONAL  # those that were resolved, each scaled to 1 at its output
    pivot_outputs: Vector = OPTIONAL
    unbounded: Vector = OPTIONAL  # 1 for outputs that a flat direction reaches


class LedgerProgress(Struct):
    """How far a ledger has got. It lies in the state's buffer, where zeros mean closed.

    Saved files hold these numbers in this order.
    """

    is_open: float
    leads: float  # whether the belief is written from the ledger
    was_needed: float  # whether elimination alone would ever have lost digits
    updates: float  # since it opened
    idle: float  # updates since one saw a new direction
    log_det: float  # of R
    most_cancelled: float  # see `closing.may_close`
    records: float  # how often that has been exceeded
    reviewed: float  # `updates` at the last review; see `closing.review`
    reviewed_log_det: float
    widest: float  # δ's largest deviation then
    narrowing: float  # the factor by which that had shrunk since the review before
    sharpening: float  # and the bits that det R had gained beyond the usual


class Ledger(Struct):
    """A diffuse start with its flat sources δ kept in information form; see `ledger`."""

    progress: LedgerProgress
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
