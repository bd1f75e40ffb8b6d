"""What the data say about a diffuse prior's flat sources, in square-root information form.

Rows that barely tell flat directions apart leave a covariance so wide that later rows cancel all
its digits. So the ledger never eliminates δ. It keeps de Jong's belief given δ, which stays of
ordinary size, and least squares equations R δ ≈ q, to which a weak row only adds a little.
"""

import math

from statlin.backend import Matrix, Vector, kernel, stage
from statlin.kernels.basics.linalg import (
    RESIDUE,
    UNDERFLOW,
    absorb,
    add,
    assign,
    clear,
    column_dot,
    copy,
    dot,
    fill,
    rotate,
    solve_lower,
    solve_upper,
)
from statlin.kernels.basics.status import OK
from statlin.kernels.diffuse.elimination import FAINT, MARGIN, clean_sum, gather, rotate_cleanly
from statlin.kernels.diffuse.structs import Ledger
from statlin.kernels.kalman.steps import Update
from statlin.kernels.kalman.update import explain

WIDEST = 1e60  # the largest deviation that is shown, so that no step can overflow


@kernel
def rank(ledger: Ledger) -> int:
    count = 0
    for k in range(len(ledger.equations)):
        if ledger.equations[k, k] != 0.0:
            count += 1
    return count


@kernel
def enter(ledger: Ledger) -> float:
    """Rotate the equation in `row` into [R, q], and return its residual: NaN if it is a new pivot.

    `row_terms` and `terms` follow how large each entry would be if nothing had cancelled. An entry
    far below that is rounding, and must not pass for a direction that has been seen.
    """
    row = ledger.row
    row_terms = ledger.row_terms
    count = len(ledger.equations)
    for k in range(count):
        top = ledger.equations[k]
        top_terms = ledger.terms[k]
        if abs(row[k]) < UNDERFLOW:
            continue
        if top[k] == 0.0:
            if abs(row[k]) <= max(MARGIN * ledger.precision * row_terms[k], FAINT):
                continue
            assign(top[k:], math.copysign(1.0, row[k]), row[k:])
            assign(top_terms[k:], 1.0, row_terms[k:])
            return math.nan
        length = math.hypot(top[k], row[k])
        cos = top[k] / length
        sin = row[k] / length
        rotate(top[k:], row[k:], cos, sin)
        for i in range(k, count):
            a = top_terms[i]
            b = row_terms[i]
            top_terms[i] = math.sqrt((cos * a) ** 2 + (sin * b) ** 2)
            row_terms[i] = math.sqrt((cos * b) ** 2 + (sin * a) ** 2)
    return float(row[count])


@kernel
def _lay_out(ledger: Ledger, sources: Matrix) -> Matrix:
    """Write [sources, Rᵀ], with one row for each entry of δ, so that δ can be rotated."""
    count = len(sources)
    width = sources.shape[1]
    table: Matrix = ledger.table[:, : width + count]
    for k in range(count):
        assign(table[k][:width], 1.0, sources[k])
        for i in range(count):
            entry = ledger.equations[i, k]
            is_rounding = abs(entry) <= MARGIN * ledger.precision * ledger.terms[i, k]
            is_free = ledger.equations[k, k] == 0.0
            table[k, width + i] = 0.0 if is_free and is_rounding else entry
    return table


@kernel
def constrain(ledger: Ledger, step: Update, j: int) -> tuple[float, float]:
    """Output j has no noise given δ, so it fixes one source outright, which leaves the equations.

    Returns that source's effect on the output, and the squares by which the equations then miss.
    """
    sources = step.elimination.flat_sources
    count = len(sources)
    width = sources.shape[1]
    table = _lay_out(ledger, sources)
    source = gather(table, j, ledger.precision)
    targets = ledger.estimate
    effect = source[j]
    value = step.unexplained[j] / effect
    explain(step, value, source, 0)
    for i in range(count):
        targets[i] = ledger.equations[i, count] - value * source[width + i]
    fill(source, 0.0)
    copy(sources, table)
    clear(ledger.equations)
    clear(ledger.terms)
    misses = 0.0
    for i in range(count):
        for k in range(count):
            ledger.row[k] = table[k, width + i]
            ledger.row_terms[k] = abs(ledger.row[k])
        ledger.row[count] = targets[i]
        miss = enter(ledger)
        misses += 0.0 if math.isnan(miss) else miss * miss
    return effect, misses


@kernel
def _separate(ledger: Ledger) -> None:
    """Rotate δ until the sources without a pivot are in no equation, and so are still flat."""
    table = _lay_out(ledger, ledger.belief.flat)
    total = len(ledger.belief.mean)
    count = len(table)
    for i in range(count - 1, -1, -1):
        for k in range(i + 1, count):
            if ledger.equations[k, k] == 0.0 and table[k, total + i] != 0.0:
                rotate_cleanly(table[i], table[k], total + i, ledger.precision)
    for i in range(count):
        for k in range(count):
            ledger.root[i, k] = table[k, total + i]


@kernel
def _estimate(ledger: Ledger) -> bool:
    """Solve `root` δ = `targets`, and say whether every deviation is in range."""
    root = ledger.root
    count = len(ledger.root)
    is_in_range = True
    column = ledger.row[:count]
    ledger.condition = 0.0
    for k in range(count):
        fill(column, 0.0)
        column[k] = 1.0
        solve_lower(root[k:, k:], column[k:])
        ledger.stds[k] = math.sqrt(dot(column, column))
        is_in_range &= ledger.stds[k] < WIDEST
        inflation = ledger.stds[k] * math.sqrt(column_dot(root, k, k))
        ledger.condition = max(ledger.condition, inflation)
    assign(ledger.estimate, 1.0, ledger.targets)
    solve_upper(root, ledger.estimate)
    return is_in_range


@kernel
def damp(ledger: Ledger, share: float) -> None:
    """Solve again with a faint prior on what has been seen: that share of each column of R.

    The ledger's own equations stay as they are.
    """
    root = ledger.root
    damped = ledger.damped
    row = ledger.row
    count = len(ledger.root)
    for k in range(count):
        assign(damped[k][:count], 1.0, root[k])
        damped[k, count] = ledger.targets[k]
    damped[count, count] = 0.0
    for k in range(count):
        if root[k, k] != 0.0:
            fill(row, 0.0)
            row[k] = share * math.sqrt(column_dot(root, k, k)) + 1 / WIDEST
            absorb(damped, row, row[:0])
    copy(root, damped)
    for k in range(count):
        ledger.targets[k] = damped[k, count]
    _estimate(ledger)


@kernel
def solve(ledger: Ledger) -> float:
    """Fill in `root`, `estimate`, `stds` and `condition`, and return log det R."""
    _separate(ledger)
    root = ledger.root
    log_det = 0.0
    for k in range(len(root)):
        ledger.targets[k] = ledger.equations[k, len(root)]
        if root[k, k] != 0.0:
            log_det += math.log(abs(root[k, k]))
    if not _estimate(ledger):
        damp(ledger, 0.0)
        ledger.condition = math.inf
    return log_det


@kernel
def show_mean(ledger: Ledger) -> None:
    mean = ledger.shown.mean
    assign(mean, 1.0, ledger.belief.mean)
    for k in range(len(ledger.table)):
        add(mean, ledger.estimate[k], ledger.table[k])


@kernel
def find_sources(ledger: Ledger) -> None:
    """After `solve`: sources = R⁻ᵀ A, what the uncertainty left in δ does to the state."""
    root = ledger.root
    sources = ledger.sources
    for k in range(len(root)):
        if root[k, k] == 0.0:
            fill(sources[k], 0.0)
            continue
        assign(sources[k], 1.0, ledger.table[k])
        for i in range(k):
            add(sources[k], -root[i, k], sources[i])
        assign(sources[k], 1.0 / root[k, k], sources[k])


@kernel
def show(ledger: Ledger) -> None:
    """After `find_sources`: write the belief with δ summed out, as the other stages read it."""
    shown = ledger.shown
    row = ledger.work
    show_mean(ledger)
    copy(shown.spread, ledger.belief.spread)
    for k in range(len(ledger.root)):
        assign(row, 1.0, ledger.sources[k])
        absorb(shown.spread, row, row[:0])
        if ledger.root[k, k] == 0.0:
            assign(shown.flat[k], 1.0, ledger.table[k])
        else:
            fill(shown.flat[k], 0.0)


@stage
def refresh(ledger: Ledger) -> int:
    solve(ledger)
    find_sources(ledger)
    show(ledger)
    return OK


@kernel
def take_out(sources: Matrix, row: Vector, j: int) -> None:
    """Take from each source what a row of [S½, W] explains of its effect on output j."""
    for k in range(len(sources)):
        source = sources[k]
        share = sources[k, j] / row[j]
        if share == 0.0:
            continue
        for i in range(j + 1, len(row)):
            source[i] = clean_sum(source[i], -share * row[i], RESIDUE / MARGIN)
