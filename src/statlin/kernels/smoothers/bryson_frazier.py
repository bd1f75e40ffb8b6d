"""The dense form's smoother, after Bryson and Frazier. It costs O(n²) for each output and row.

The smoothed belief is (m + P λ, P − P Λ P) for a filtered (m, P). Going backward, λ and Λ gather
what the later rows say. Only the rows of P that a result keeps need be remembered.
"""

from statlin.backend import Matrix, Vector, kernel, stage
from statlin.kernels.basics.geometry import bend, carry_columns, carry_rows, normalise
from statlin.kernels.basics.linalg import add, assign, clear, copy, dot
from statlin.kernels.basics.products import accumulate, multiply
from statlin.kernels.basics.status import INTERRUPTED, OK
from statlin.kernels.kalman.driver import Run
from statlin.kernels.maps import spend


class DenseSmoothing(Run):
    """The scratch arrays suit m rows of G, where m is the larger of the states and the outputs."""

    adjoint: Vector  # λ
    adjoint_cov: Matrix  # Λ
    least_share: float  # of a filtered variance that the smoothed one must keep
    lost: int  # how many have not, so that cancellation has left them too few digits
    pair: Matrix  # scratch: 2m × n,
    small: Matrix  # m × m,
    factors: Vector  # 2m,
    pull: Vector  # and m


@kernel
def _block(run: DenseSmoothing, row: int) -> Matrix:
    """[P[:kept]; I − F; G; W; e], with G = S½⁻ᵀ H and W = G P for each sensor."""
    height = run.means.shape[1] + len(run.plan.prediction.value) + 2 * run.y.shape[1] + 1
    return run.tape[(row - run.tape_start) * height : (row - run.tape_start + 1) * height]


@stage
def write_tape(run: DenseSmoothing) -> int:
    plan = run.plan
    block = _block(run, run.at)
    kept = run.means.shape[1]
    outputs = run.y.shape[1]
    F = plan.prediction.H
    clear(block)
    copy(block[:kept], plan.belief.spread)
    transition = block[kept : kept + len(F)]
    for i in range(len(F)):
        if run.steps:
            add(transition[i][: F.shape[1]], -1.0, F[i])
        else:
            transition[i, i] = -1.0
    G = block[kept + len(F) :]
    W = block[kept + len(F) + outputs :]
    for k in range(len(plan.updates)):
        step = plan.updates[k]
        if not (step.verdict.observed > 0 and step.verdict.weight > 0.0):
            continue
        for j in range(len(step.y)):
            pivot = step.joint[j, j]
            at = step.column + j
            if pivot == 0.0:
                continue
            assign(G[at][: step.H.shape[1]], 1.0 / pivot, step.H[j])
            for i in range(j):
                add(G[at], -step.joint[i, j] / pivot, G[step.column + i])
            assign(W[at][: len(plan.belief.mean)], 1.0, step.joint[j][len(step.y) :])
            W[outputs, at] = step.unexplained[j] / pivot
        # An update turns the rotations' frames. The whole row is written in the last of them.
        done = step.column + len(step.y)
        carry_columns(plan.belief.geometry, transition, step.shift)
        carry_rows(plan.belief.geometry, G[:done], step.shift)
        carry_rows(plan.belief.geometry, W[:done], step.shift)
    for i in range(len(F)):
        transition[i, i] += 1.0
    return OK


@kernel
def _pull_back(run: DenseSmoothing, G: Matrix, A: Matrix, M: Matrix, c: Vector) -> None:
    """λ += Gᵀ c and Λ += Gᵀ M G − Gᵀ A − Aᵀ G. This uses up A."""
    Lambda = run.adjoint_cov
    pair = run.pair[: 2 * len(G)]
    for i in range(len(G)):
        add(run.adjoint, c[i], G[i])
        for j in range(len(G)):
            add(A[i], -0.5 * M[i, j], G[j])
    copy(pair[len(G) :], G)  # A is the first half of `pair`
    factors = run.factors[: len(pair)]
    for j in range(len(Lambda)):
        for i in range(len(G)):
            factors[i] = -G[i, j]
            factors[len(G) + i] = -A[i, j]
        accumulate(Lambda[j], factors, pair)


@kernel
def _through_update(run: DenseSmoothing, G: Matrix, W: Matrix, e: Vector) -> None:
    A = run.pair[: len(G)]
    M = run.small
    c = run.pull
    multiply(A, W[:, : A.shape[1]], run.adjoint_cov)
    for i in range(len(G)):
        c[i] = e[i] - dot(run.adjoint, W[i])
        for j in range(len(G)):
            M[i, j] = dot(A[i], W[j])
        M[i, i] += 1.0
    _pull_back(run, G, A, M, c)


@kernel
def _through_prediction(run: DenseSmoothing, G: Matrix) -> None:
    """The transition is I − [G; 0], which is an update with W = [I 0] that measures nothing."""
    A = run.pair[: len(G)]
    M = run.small[: len(G), : len(G)]
    c = run.pull[: len(G)]
    copy(A, run.adjoint_cov)
    copy(M, run.adjoint_cov)
    assign(c, -1.0, run.adjoint)
    _pull_back(run, G, A, M, c)


@kernel
def _store(run: DenseSmoothing, row: int, P: Matrix) -> None:
    mean = run.means[row]
    cov = run.covs[row * len(P) : (row + 1) * len(P)]
    PL = run.pair[: len(P)]
    multiply(PL, P[:, : PL.shape[1]], run.adjoint_cov)
    filtered = run.factors[: len(P)]
    shift = run.pull[: len(P)]
    assign(filtered, 1.0, mean)
    for i in range(len(P)):
        shift[i] = dot(run.adjoint, P[i])
        mean[i] += shift[i]
        for j in range(i + 1):
            cov[i, j] = cov[j, i] = P[i, j] - dot(PL[i], P[j])
        if not cov[i, i] >= run.least_share * P[i, i]:
            run.lost += 1
    geometry = run.plan.belief.geometry
    bend(geometry, mean, filtered)
    normalise(geometry, mean)
    if len(geometry.rotations):
        carry_rows(geometry, cov, shift)
        carry_columns(geometry, cov, shift)
        for i in range(len(P)):
            for j in range(i):
                cov[i, j] = cov[j, i]


@stage
def smooth_backward(run: DenseSmoothing) -> int:
    """Turn the filtered records of the rows on the tape into smoothed ones."""
    kept = run.means.shape[1]
    outputs = run.y.shape[1]
    moving = len(run.plan.prediction.value)
    for row in range(run.stop - 1, run.start - 1, -1):
        if spend(run.plan.given, run.work):
            return INTERRUPTED
        block = _block(run, row)
        _store(run, row, block[:kept])
        G = block[kept + moving :]
        W = block[kept + moving + outputs :]
        for k in range(len(run.plan.updates) - 1, -1, -1):
            step = run.plan.updates[k]
            first = step.column
            last = step.column + len(step.value)
            _through_update(run, G[first:last], W[first:last], W[outputs][first:last])
        _through_prediction(run, block[kept : kept + moving])
    return OK
