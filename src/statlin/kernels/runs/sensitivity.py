"""How an ordinary filter's residuals depend on unknowns that it holds fixed.

These tasks run after the filter's own steps, and change nothing in it. They carry X, the slope of
the mean in the unknowns, as de Jong's filter carries a diffuse start's:

    after a prediction    X ← F X + G                 G = ∂f/∂unknowns
    after an update       E = S½⁻ᵀ (H X + D)          D = ∂h/∂unknowns
                          X ← X − Wᵀ E

A change δ of the unknowns then changes the whitened residual by −E δ, so fitting them is least
squares. `look_back` goes over the same steps in reverse, for the slope in the noise.
"""

from statlin.backend import OPTIONAL, Indices, Matrix, Struct, Vector, kernel, stage
from statlin.kernels.basics.bounds import Box
from statlin.kernels.basics.geometry import carry_columns
from statlin.kernels.basics.linalg import add, assign, clear, copy, dot, fill, solve_lower
from statlin.kernels.basics.status import OK
from statlin.kernels.kalman.steps import FilterStep, Prediction, Update
from statlin.kernels.kalman.tasks import Task
from statlin.kernels.maps import spend
from statlin.kernels.networks.approximator import Approximator

NEW_RECORD = -1  # in the order of steps


class Carried(Struct):
    """What the steps of one pass share."""

    X: Matrix
    moved: Matrix  # scratch, as large as X
    bounds: Box  # of the states
    order: Indices  # the part that took each step: 0 for the dynamics, then the sensors
    steps: int


class PartTape(Struct):
    """One part's steps. Each step has a line in these matrices for each output."""

    size: int
    steps: int
    slopes: Matrix  # F, or S½⁻ᵀ H
    noises: Matrix  # Q, Qc or R
    effects: Matrix = OPTIONAL  # of one standard deviation of each noise symbol
    levers: Matrix  # the slope in each unknown function's value
    durations: Vector  # one for each step, as is a line of `arguments`
    arguments: Matrix  # of the unknown functions, side by side

    # Only for a sensor:
    gains: Matrix  # W
    whiteners: Matrix  # S½⁻¹
    residuals: Vector  # whitened
    E: Matrix

    # For `look_back`:
    drives: Matrix  # the residuals at the best unknowns, and then E times a root of their cov
    pulls: Vector
    spreads: Matrix


class Taper(Task):
    carried: Carried
    tape: PartTape
    part: int
    in_unknowns: Matrix  # the map's slope in them; it has no rows if it reads none
    effects: Matrix = OPTIONAL  # the map's, if it has noise symbols
    lever_columns: Indices
    networks: list[Approximator]


class PredictionTaper(Taper):
    step: Prediction


class UpdateTaper(Taper):
    step: Update


@kernel
def _note_step(taper: Taper, step: FilterStep) -> None:
    """Write down what every step has, and count it."""
    tape = taper.tape
    first = tape.steps * tape.size
    copy(tape.noises[first : first + tape.size], step.scaled.cov)
    copy(tape.effects[first : first + len(taper.effects)], taper.effects)
    for i in range(len(taper.in_unknowns)):
        for k in range(len(taper.lever_columns)):
            tape.levers[first + i, k] = taper.in_unknowns[i, taper.lever_columns[k]]
    tape.durations[tape.steps] = step.map.given.dt
    column = 0
    for k in range(len(taper.networks)):
        inputs = taper.networks[k].inputs
        assign(tape.arguments[tape.steps][column : column + len(inputs)], 1.0, inputs)
        column += len(inputs)
    tape.steps += 1
    taper.carried.order[taper.carried.steps] = taper.part
    taper.carried.steps += 1


@kernel
def _heed_bounds(carried: Carried, mean: Vector) -> None:
    """A state that is held on its bound stays there, whatever the unknowns are."""
    box = carried.bounds
    for i in range(len(box.entries)):
        j = box.entries[i]
        if mean[j] <= box.low[i] or mean[j] >= box.high[i]:
            fill(carried.X[j], 0.0)


@kernel
def _chain(line: Vector, taper: Taper, H: Matrix, i: int) -> None:
    """line = the slope of output i in the unknowns, directly and through the state."""
    if len(taper.in_unknowns):
        assign(line, 1.0, taper.in_unknowns[i])
    else:
        fill(line, 0.0)
    for j in range(H.shape[1]):
        add(line, H[i, j], taper.carried.X[j])


@stage
def after_prediction(taper: PredictionTaper) -> int:
    step = taper.step
    carried = taper.carried
    first = taper.tape.steps * taper.tape.size
    for i in range(len(carried.X)):
        _chain(carried.moved[i], taper, step.H, i)
        assign(taper.tape.slopes[first + i][: step.H.shape[1]], 1.0, step.H[i])
    copy(carried.X, carried.moved)
    _heed_bounds(carried, step.belief.mean)
    _note_step(taper, step)
    return spend(step.map.given, 10 * len(carried.X) * carried.X.shape[1])


@kernel
def _whiten(lines: Matrix, joint: Matrix) -> None:
    """lines ← S½⁻ᵀ lines, with zeros for a missing output."""
    for i in range(len(lines)):
        for k in range(i):
            add(lines[i], -joint[k, i], lines[k])
        assign(lines[i], 1.0 / joint[i, i] if joint[i, i] != 0.0 else 0.0, lines[i])


@stage
def after_update(taper: UpdateTaper) -> int:
    step = taper.step
    tape = taper.tape
    X = taper.carried.X
    size = tape.size
    first = tape.steps * size
    E = tape.E[first : first + size]
    slopes = tape.slopes[first : first + size]
    whiteners = tape.whiteners[first : first + size]
    gains = tape.gains[first : first + size]
    residuals = tape.residuals[first : first + size]
    clear(E)
    clear(slopes)
    clear(whiteners)
    clear(gains)
    fill(residuals, 0.0)
    if step.verdict.weight > 0.0:
        for i in range(size):
            _chain(E[i], taper, step.H, i)
            assign(slopes[i][: step.H.shape[1]], 1.0, step.H[i])
            assign(gains[i], 1.0, step.joint[i][size:])
            residuals[i] = step.residual[i] if step.joint[i, i] != 0.0 else 0.0
            whiteners[i, i] = 1.0
            solve_lower(step.joint[:size, :size], whiteners[i])
        solve_lower(step.joint[:size, :size], residuals)
        _whiten(E, step.joint)
        _whiten(slopes, step.joint)
        for i in range(size):
            for j in range(len(X)):
                add(X[j], -gains[i, j], E[i])
        # A rotation's frame turns with its mean. `look_back` neglects that, as it is slight.
        carry_columns(step.belief.geometry, X, step.shift)
        _heed_bounds(taper.carried, step.belief.mean)
    _note_step(taper, step)
    return spend(step.map.given, 10 * len(X) * X.shape[1])


class LookBack(Struct):
    """Bryson and Frazier's recursion, with the unknowns integrated out.

    The likelihood's slope in the covariance of a step's noise is (pull pullᵀ − spread)/2.
    Column 0 of Y is the adjoint λ. The others are what λ owes to the unknowns' uncertainty.
    """

    order: Indices
    tapes: list[PartTape]
    Y: Matrix
    L: Matrix  # the covariance of λ, if the unknowns were known
    new_Y: Matrix
    through: Matrix  # scratch, as large as L
    product: Matrix
    U: Matrix  # as Y, for the outputs of the largest sensor


@kernel
def _pull_back(back: LookBack, M: Matrix) -> None:
    """L ← Mᵀ L M."""
    L = back.L
    clear(back.product)
    for i in range(len(L)):
        for j in range(len(L)):
            add(back.product[i], L[i, j], M[j])
    clear(L)
    for i in range(len(L)):
        for j in range(len(L)):
            add(L[i], M[j, i], back.product[j])


@kernel
def _undo_prediction(back: LookBack, tape: PartTape, first: int) -> None:
    Y = back.Y
    F = tape.slopes[first : first + len(Y)]
    clear(back.new_Y)
    for i in range(len(Y)):
        tape.pulls[first + i] = Y[i, 0]
        for j in range(len(Y)):
            tape.spreads[first + i, j] = back.L[i, j] - dot(Y[i][1:], Y[j][1:])
            add(back.new_Y[i], F[j, i], Y[j])
    copy(Y, back.new_Y)
    _pull_back(back, F)


@kernel
def _undo_update(back: LookBack, tape: PartTape, first: int) -> None:
    """All in whitened outputs, for which the gain is Wᵀ."""
    Y = back.Y
    L = back.L
    U = back.U[: tape.size]
    H = tape.slopes[first : first + tape.size]
    W = tape.gains[first : first + tape.size]
    for i in range(len(U)):
        assign(U[i], 1.0, tape.drives[first + i])
        for j in range(len(Y)):
            add(U[i], -W[i, j], Y[j])
    for i in range(len(U)):
        tape.pulls[first + i] = U[i, 0]
        for k in range(len(U)):
            total = 1.0 if i == k else 0.0
            for j in range(len(L)):
                total += W[i, j] * dot(L[j], W[k])
            tape.spreads[first + i, k] = total - dot(U[i][1:], U[k][1:])
    clear(back.through)
    for j in range(len(L)):
        back.through[j, j] = 1.0
        for i in range(len(U)):
            add(back.through[j], -W[i, j], H[i])
    _pull_back(back, back.through)
    for j in range(len(L)):
        for i in range(len(U)):
            add(L[j], H[i, j], H[i])
            add(Y[j], H[i, j], U[i])


@stage
def look_back(back: LookBack) -> int:
    """Take the steps in `order`, last first. Each tape's count of steps runs down."""
    for k in range(len(back.order) - 1, -1, -1):
        part = back.order[k]
        if part == NEW_RECORD:
            clear(back.Y)
            clear(back.L)
            continue
        tape = back.tapes[part]
        tape.steps -= 1
        if part == 0:
            _undo_prediction(back, tape, tape.steps * tape.size)
        else:
            _undo_update(back, tape, tape.steps * tape.size)
    return OK
