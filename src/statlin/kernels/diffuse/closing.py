"""When a ledger must lead, and when a covariance can safely take over from it."""

import math

from statlin.backend import kernel
from statlin.kernels.basics.linalg import UNDERFLOW, sum_of_squares
from statlin.kernels.diffuse.elimination import column_norm
from statlin.kernels.diffuse.structs import Ledger
from statlin.kernels.kalman.belief import variance
from statlin.kernels.kalman.steps import Update

UNREVIEWED = 1e300  # finite, as a saved state must be
LOG_2 = math.log(2)
TANGLED = 30.0  # a condition number that a quadratic trend stays under
STEEP = 5.0  # extra bits in det R from doubling the rows; a polynomial of degree p gains p(p + 1)/2
MOST_CANCELLED = 1e7  # the ratio of a state's terms in δ to its deviation that the ledger can bear


@kernel
def _widest(ledger: Ledger) -> float:
    widest = 0.0
    for k in range(len(ledger.stds)):
        widest = max(widest, ledger.stds[k])
    return widest


@kernel
def review(ledger: Ledger) -> None:
    """Whenever the updates have doubled, note whether δ gained more than the usual factor of √2."""
    progress = ledger.progress
    count = len(ledger.stds)
    if progress.idle == 0:  # a new direction, so there is nothing to compare with
        progress.narrowing = progress.sharpening = UNREVIEWED
    elif progress.updates >= 2 * progress.reviewed:
        progress.narrowing = progress.widest / max(_widest(ledger), UNDERFLOW)
        progress.sharpening = (progress.log_det - progress.reviewed_log_det) / LOG_2 - count / 2
    else:
        return
    progress.reviewed = progress.updates
    progress.reviewed_log_det = progress.log_det
    progress.widest = _widest(ledger)


@kernel
def is_vague(ledger: Ledger, twin: Update) -> bool:
    """Whether δ is known far less well than the outputs, in the model's own units.

    That is harmless unless later rows see δ far more strongly, as after a burst of tiny steps.
    It only prolongs the start, so a single filter's results do not depend on those units.
    """
    progress = ledger.progress
    noise = math.inf
    for j in range(len(twin.y)):
        if twin.joint[j, j] != 0.0:
            noise = min(noise, twin.joint[j, j])
    may_wait = progress.updates < ledger.patience or progress.narrowing > 2.0
    return bool(ledger.patience > 0 and may_wait and _widest(ledger) > ledger.vagueness * noise)


@kernel
def is_sharpening(ledger: Ledger) -> bool:
    """Whether a smoother's later rows will shrink δ by many digits, as for a high polynomial.

    Its backward pass would lose those digits in the early rows.
    """
    is_smoothed = len(ledger.shown.mean) > ledger.shown.size
    is_steep = ledger.condition > TANGLED and ledger.progress.sharpening > STEEP
    return bool(ledger.patience > 0 and is_smoothed and is_steep)


@kernel
def _is_forgotten(ledger: Ledger) -> bool:
    """Whether the state is well conditioned though δ is not, as happens with process noise."""
    U = ledger.shown.spread
    for j in range(ledger.shown.size):
        if U[j, j] != 0.0 and column_norm(ledger.sources, j) > 0.01 * ledger.limit * U[j, j]:
            return False
    return True


@kernel
def _is_outgrown(ledger: Ledger) -> bool:
    """Whether the state's terms in δ cancel ever more, as when unstable dynamics have no noise."""
    progress = ledger.progress
    worst = 0.0
    for j in range(ledger.shown.size):
        terms = 0.0
        std = math.sqrt(variance(ledger.shown, j))
        for k in range(len(ledger.stds)):
            terms += abs(ledger.table[k, j]) * ledger.stds[k]
        if std > 0.0:
            worst = max(worst, terms / std)
    if progress.idle and worst > max(progress.most_cancelled, MOST_CANCELLED):
        progress.most_cancelled = worst
        progress.records += 1
    return bool(progress.records > len(ledger.stds) + 2)


@kernel
def may_close(ledger: Ledger, must_wait: bool) -> bool:
    shown = ledger.shown
    if _is_outgrown(ledger):
        return True
    if must_wait or is_sharpening(ledger):
        return False
    is_sound = ledger.condition <= ledger.limit
    if ledger.progress.idle > 2 * len(ledger.stds) + 10:  # the rest may never be seen
        return is_sound or _is_forgotten(ledger)
    return is_sound and sum_of_squares(shown.flat[:, : shown.size]) == 0.0
