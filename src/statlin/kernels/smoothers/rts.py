"""Rauch-Tung-Striebel smoothing in whitened coordinates.

After a row, x = m + Uᵀ z + Aᵀ δ. The forward pass takes (z, δ) along as passengers through the
next row, which gives their law given the new (z, δ). The backward pass chains those laws. No
covariance is inverted, so singular ones need no threshold, and every step is orthogonal.
"""

from statlin.backend import OPTIONAL, Matrix, Vector, call, kernel, stage
from statlin.kernels.basics.geometry import bend, carry_rows, normalise
from statlin.kernels.basics.linalg import absorb, add, assign, clear, copy, fill
from statlin.kernels.basics.products import multiply
from statlin.kernels.basics.status import INTERRUPTED, OK
from statlin.kernels.diffuse.elimination import clean_dot
from statlin.kernels.kalman.belief import Belief
from statlin.kernels.kalman.driver import Run, mark_flat
from statlin.kernels.maps import spend
from statlin.kernels.smoothers.guide import GuidedRun


class Smoothing(GuidedRun):
    """The tape has a block for each row from `tape_start`: [mean; U[:n]; A; U[n:]]."""

    has_sequel: int  # whether later rows have been smoothed already
    latent_mean: Vector  # the smoothed (z, δ) of the row in hand
    latent_root: Matrix
    latent_flat: Matrix
    whole_mean: Vector  # the same for [x; the (z, δ) of the row before]
    whole_sources: Matrix
    whole_flat: Matrix
    column: Vector
    roots: Matrix = OPTIONAL  # where wanted, a factor of each smoothed covariance


@kernel
def _block(run: Smoothing, row: int) -> Matrix:
    belief = run.opening.belief
    height = 1 + len(belief.mean) + len(belief.flat)
    return run.tape[(row - run.tape_start) * height : (row - run.tape_start + 1) * height]


@kernel
def has_ledger(run: Run) -> bool:
    return len(run.opening.belief.flat) > 0 and run.opening.ledger.progress.is_open != 0


@kernel
def seat(belief: Belief) -> None:
    """Make the passengers the present (z, δ)."""
    n = belief.size
    fill(belief.mean[n:], 0.0)
    clear(belief.spread[:, n:])
    clear(belief.flat[:, n:])
    for i in range(n):
        belief.spread[i, n + i] = 1.0
    for k in range(len(belief.flat)):
        belief.flat[k, 2 * n + k] = 1.0


@stage
def board(run: Run) -> int:
    """While a ledger is open, (z, δ) are those of its belief, whose factor stays well scaled."""
    if not has_ledger(run):
        seat(run.opening.belief)
        return OK
    ledger = run.opening.ledger
    seat(ledger.belief)
    ledger.progress.leads = 1.0
    return call(ledger.refresh, ledger)


@kernel
def _write_block(run: Smoothing, row: int, belief: Belief) -> None:
    block = _block(run, row)
    n = belief.size
    latent = len(run.latent_mean)
    assign(block[0], 1.0, belief.mean)
    copy(block[1 : 1 + n], belief.spread)
    copy(block[1 + n : 1 + latent], belief.flat)
    copy(block[1 + latent :], belief.spread[n:])


@stage
def write_tape(run: Smoothing) -> int:
    belief = run.opening.ledger.belief if has_ledger(run) else run.opening.belief
    _write_block(run, run.at, belief)
    return OK


@kernel
def _substitute(run: Smoothing, block: Matrix) -> None:
    """whole = mean + Gᵀ latent, with G = [U[:n]; A]."""
    G = block[1 : 1 + len(run.latent_mean)]
    column = run.column
    precision = run.opening.prediction.precision
    assign(run.whole_mean, 1.0, block[0])
    for i in range(len(G)):
        add(run.whole_mean, run.latent_mean[i], G[i])
    multiply(run.whole_sources, run.latent_root, G)
    if len(run.latent_flat) == 0:
        return
    for j in range(G.shape[1]):
        for i in range(len(G)):
            column[i] = G[i, j]
        for k in range(len(run.latent_flat)):
            run.whole_flat[k, j] = clean_dot(run.latent_flat[k], column, precision)


@kernel
def _store(run: Smoothing, row: int, filtered: Vector) -> None:
    belief = run.opening.belief
    sources = run.whole_sources
    kept = run.means.shape[1]
    if len(belief.geometry.rotations):
        shift = run.column[: belief.size]
        assign(shift, 1.0, run.whole_mean)
        add(shift, -1.0, filtered)
        carry_rows(belief.geometry, sources, shift)
        carry_rows(belief.geometry, run.whole_flat, shift)
        bend(belief.geometry, run.whole_mean, filtered)
    normalise(belief.geometry, run.whole_mean)
    assign(run.means[row], 1.0, run.whole_mean)
    cov = run.covs[row * kept : (row + 1) * kept]
    for i in range(kept):
        for j in range(i + 1):
            total = 0.0
            for k in range(len(sources)):
                total += sources[k, i] * sources[k, j]
            cov[i, j] = cov[j, i] = total
    mark_flat(cov, run.whole_flat)
    if len(run.roots) == 0:
        return
    for k in range(len(sources)):
        absorb(run.roots[row * kept : (row + 1) * kept], sources[k][:kept], run.column[:0])


@stage
def smooth_backward(run: Smoothing) -> int:
    n = run.opening.belief.size
    latent = len(run.latent_mean)
    if has_ledger(run) and not run.has_sequel:  # the last row must count what is known of δ
        _write_block(run, run.stop - 1, run.opening.belief)
    for row in range(run.stop - 1, run.start - 1, -1):
        if spend(run.plan.given, run.work):
            return INTERRUPTED
        block = _block(run, row)
        _substitute(run, block)
        _store(run, row, block[0])
        assign(run.latent_mean, 1.0, run.whole_mean[n:])
        copy(run.latent_flat, run.whole_flat[:, n:])
        copy(run.latent_root, block[1 + latent :, n:])
        for k in range(latent):
            absorb(run.latent_root, run.whole_sources[k][n:], run.column[:0])
    return OK
