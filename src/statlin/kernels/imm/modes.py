"""The interacting multiple model filter's steps. Each mode runs on its own engine and driver.

`engine.imm_engine` lists the stages in order.
"""

import math

from statlin.backend import (
    OPTIONAL,
    Address,
    Indices,
    Matrix,
    Struct,
    Vector,
    call,
    kernel,
    stage,
)
from statlin.kernels.basics.geometry import (
    Geometry,
    minus,
    plus,
    shorten,
    straighten,
)
from statlin.kernels.basics.linalg import (
    absorb,
    add,
    assign,
    clear,
    copy,
    fill,
    solve_lower,
    square,
)
from statlin.kernels.basics.status import OK, UNMIXED
from statlin.kernels.imm.mixture import Mixing, Mixture
from statlin.kernels.kalman.driver import Run
from statlin.kernels.kalman.steps import Prediction, Update
from statlin.kernels.maps import Given
from statlin.kernels.samples.log_weights import from_logs

PATIENCE = 100  # rows, beyond one for each state, that a diffuse prior may take to be resolved
# Waiting delays the mixing, so diffuse modes wait only when nearly all digits are at stake.
VAGUENESS = 1e12


class Mode(Struct):
    """A mode's engine, with a run of one row."""

    buffer: Vector
    run: Run
    inputs: Indices  # where its inputs are among all the modes'
    mixing: Mixing


class Bank(Struct):
    """All the modes. `at` is the one in hand."""

    mixture: Mixture
    modes: list[Mode]
    at: int
    given: Given
    log_transition: Matrix
    logs: Vector
    predicted: Vector  # the log probabilities after a switch
    changed_at: Vector  # one entry: the latest of the modes'
    drive: Address
    factorise: Address
    mix: Address
    combine: Address


class ImmPrediction(Prediction):
    """A step of all the modes."""

    bank: Bank


class ImmUpdate(Update):
    """One sensor's update of all the modes. Its report is that of their mixture."""

    bank: Bank
    sensor: int
    used: Indices  # by mode: whether it took its opening plan
    offsets: Matrix  # by mode: its prediction, less the mixture's
    mean_offset: Vector  # the mixture's prediction, less the likeliest mode's
    unbounded: Vector  # by output: the probability of the modes that know nothing about it
    row: Vector  # one source of [y, x]
    geometry: Geometry  # of the outputs


class ImmRun(Run):
    """A run that also records the modes."""

    bank: Bank
    probabilities: Matrix = OPTIONAL  # after each row
    changes: Vector = OPTIONAL  # when a change in the plant was last noticed, if any mode watches


@kernel
def _load_mode(bank: Bank, j: int) -> Mode:
    """Load a mode's engine with its state, the time and the inputs, and no measurement."""
    mode = bank.modes[j]
    run = mode.run
    given = bank.given
    bank.at = j
    assign(mode.buffer, 1.0, bank.mixture.components[j].buffer)
    run.clock.t = given.t
    run.clock.row = given.row
    run.part = -1
    run.time[0] = run.gap[0] = math.nan
    for k in range(len(mode.inputs)):
        run.plan.given.u[k] = given.u[mode.inputs[k]]
    fill(run.y[0], math.nan)
    if len(run.opening.belief.flat):
        run.opening.ledger.vagueness = VAGUENESS
    return mode


@kernel
def _drive(bank: Bank, run: Run) -> int:
    """Take a mode through its one row, and gather its warnings."""
    status = call(bank.drive, run)
    bank.given.warnings |= run.plan.given.warnings | run.opening.given.warnings
    run.plan.given.warnings = run.opening.given.warnings = 0
    return status


@kernel
def _store_modes(bank: Bank) -> int:
    """Keep the modes' new states. Until now each could read the others' old ones."""
    for j in range(len(bank.modes)):
        assign(bank.mixture.components[j].buffer, 1.0, bank.modes[j].buffer)
        if bank.modes[j].run.changed_at[0] > bank.changed_at[0]:
            bank.changed_at[0] = bank.modes[j].run.changed_at[0]
    bank.at = -1
    return call(bank.combine, bank.mixture)


@kernel
def _weigh_origins(bank: Bank, j: int) -> float:
    """Find where mode j would come from. Returns the chance that it is from another mode."""
    logs = bank.logs
    weights = bank.modes[j].mixing.weights
    for i in range(len(logs)):
        logs[i] = bank.mixture.log_probabilities[i] + bank.log_transition[i, j]
    bank.predicted[j] = from_logs(logs, weights)
    incoming = 0.0
    for i in range(len(logs)):
        if i != j:
            incoming += weights[i]
    return incoming


@kernel
def _start_from_mixture(bank: Bank, mode: Mode) -> None:
    mixing = mode.mixing
    belief = mode.run.plan.belief
    call(bank.mix, mixing)
    assign(belief.mean, 1.0, mixing.mean)
    if belief.is_root:
        copy(belief.spread, mixing.root)
    else:
        square(belief.spread, mixing.root)


@stage
def switch(step: ImmPrediction) -> int:
    """Mix the modes by the chance that each turns into another, then predict each."""
    bank = step.bank
    mixture = bank.mixture
    is_diffuse = False
    for j in range(len(bank.modes)):
        is_diffuse |= mixture.components[j].clock.is_diffuse != 0
    is_factorised = False
    for j in range(len(bank.modes)):
        mode = _load_mode(bank, j)
        incoming = _weigh_origins(bank, j)
        if incoming > 0.0 and not is_diffuse:
            if not is_factorised:
                status = call(bank.factorise, mode.mixing)
                if status:
                    return status
                is_factorised = True
            _start_from_mixture(bank, mode)
        elif incoming > 0.0 and bank.given.row > PATIENCE + len(mixture.mean):
            bank.given.warnings |= UNMIXED
        mode.run.gap[0] = bank.given.dt
        status = _drive(bank, mode.run)
        if status:
            return status
    assign(mixture.log_probabilities, 1.0, bank.predicted)
    return _store_modes(bank)


@kernel
def _own_update(step: ImmUpdate, j: int) -> Update:
    run = step.bank.modes[j].run
    return (run.opening if step.used[j] else run.plan).updates[step.sensor]


@stage
def update_modes(step: ImmUpdate) -> int:
    bank = step.bank
    for j in range(len(bank.modes)):
        run = _load_mode(bank, j).run
        step.used[j] = run.clock.is_diffuse
        assign(run.y[0][step.column : step.column + len(step.y)], 1.0, step.y)
        status = _drive(bank, run)
        if status:
            return status
    return OK


@stage
def pool_residuals(step: ImmUpdate) -> int:
    """The residual from the mixture's prediction, and each mode's offset from that."""
    residual = step.residual
    offsets = step.offsets
    shift = step.mean_offset
    probabilities = step.bank.mixture.probabilities
    best = 0
    for j in range(len(offsets)):
        if probabilities[j] > probabilities[best]:
            best = j
    # A residual, negated, is the prediction as seen from y. Such points can be pooled.
    likeliest = step.row[: len(residual)]
    assign(likeliest, -1.0, _own_update(step, best).residual)
    fill(shift, 0.0)
    fill(step.unbounded, 0.0)
    for j in range(len(offsets)):
        own = _own_update(step, j)
        assign(offsets[j], -1.0, own.residual)
        minus(step.geometry, offsets[j], offsets[j], likeliest)
        add(shift, probabilities[j], offsets[j])
        unbounded = own.elimination.unbounded
        add(step.unbounded[: len(unbounded)], probabilities[j], unbounded)
    for j in range(len(offsets)):
        add(offsets[j], -1.0, shift)
    plus(step.geometry, residual, likeliest, shift)
    assign(residual, -1.0, residual)
    shorten(step.geometry, residual)
    return OK


@stage
def pool_spreads(step: ImmUpdate) -> int:
    """joint = a root of the mixture's covariance of [y, x], as far as S and the gain need it."""
    mixture = step.bank.mixture
    outputs = len(step.y)
    row = step.row
    clear(step.joint)
    for j in range(len(mixture.components)):
        own = _own_update(step, j)
        mode = mixture.components[j]
        rows = own.plain if len(own.plain) and own.verdict.dof else own.joint
        for r in range(outputs + 1):  # the mode's own sources, and then its offset
            for k in range(outputs):
                is_void = math.isnan(step.y[k]) or step.unbounded[k] != 0.0
                if is_void:
                    row[k] = 0.0
                elif r < outputs:
                    row[k] = rows[r, k]
                else:
                    row[k] = step.offsets[j, k]
            for a in range(len(mode.places)):
                place = mode.places[a]
                if place < 0:
                    row[outputs + a] = 0.0
                elif r < outputs:
                    row[outputs + a] = rows[r, outputs + place]
                else:
                    row[outputs + a] = mode.belief.mean[place] - mixture.mean[a]
            if r == outputs:
                straighten(mixture.geometry, row[outputs:], mixture.mean)
            assign(row, math.sqrt(mixture.probabilities[j]), row)
            absorb(step.joint, row, row[:0])
    return OK


@kernel
def _have_like_ledgers(bank: Bank) -> bool:
    """Whether every likelihood must count: a ledger's terms are only right as a whole sum.

    That is fair among modes that have the same numbers of states and of flat directions.
    """
    first = bank.modes[0].run.opening.belief
    is_needed = False
    for j in range(len(bank.modes)):
        plan = bank.modes[j].run.opening
        count = len(plan.belief.flat)
        if count == 0 or count != len(first.flat) or plan.belief.size != first.size:
            return False
        is_needed |= plan.ledger.progress.was_needed != 0.0
    return is_needed


@kernel
def _are_comparable(step: ImmUpdate) -> bool:
    """A likelihood that resolves a diffuse prior has a term in its infinite variance left out."""
    for j in range(len(step.bank.modes)):
        if _own_update(step, j).verdict.resolved:
            return _have_like_ledgers(step.bank)
    return True


@kernel
def _apply_likelihoods(step: ImmUpdate, power: float) -> float:
    """Bayes' rule on the modes, with each likelihood to a power. Returns the log of the total."""
    bank = step.bank
    for j in range(len(bank.modes)):
        loglik = _own_update(step, j).verdict.loglik
        bank.logs[j] = bank.mixture.log_probabilities[j] + (power * loglik if power > 0.0 else 0.0)
    return from_logs(bank.logs, bank.mixture.probabilities)


@kernel
def _pool_weights(step: ImmUpdate) -> float:
    """Give the verdict the mean of the modes' outlier weights. Returns the largest of them."""
    mean = 1.0
    largest = 0.0
    for j in range(len(step.bank.modes)):
        weight = _own_update(step, j).verdict.weight
        mean -= step.bank.mixture.probabilities[j] * (1.0 - weight)
        largest = max(largest, weight)
    step.verdict.weight = max(mean, 1e-300) if largest > 0.0 else 0.0
    return largest


@kernel
def _whiten(step: ImmUpdate) -> None:
    """The mixture's whitened residual, and its NIS."""
    whitened = step.whitened
    verdict = step.verdict
    for k in range(len(whitened)):
        whitened[k] = step.residual[k] if step.joint[k, k] != 0.0 else 0.0
    solve_lower(step.joint[:, : len(whitened)], whitened)
    verdict.dof = 0
    verdict.nis = 0.0
    for k in range(len(whitened)):
        if step.joint[k, k] == 0.0:
            whitened[k] = math.nan
        else:
            verdict.dof += 1
            verdict.nis += whitened[k] ** 2


@stage
def reweigh(step: ImmUpdate) -> int:
    """Multiply the probabilities by the modes' likelihoods, and give the mixture's verdict."""
    bank = step.bank
    total = _apply_likelihoods(step, 1.0)
    step.verdict.loglik = total
    trust = _pool_weights(step)
    if trust < 1.0:  # an outlier to every mode. The square keeps its say bounded under Huber.
        total = _apply_likelihoods(step, trust * trust)
    if _are_comparable(step):
        for j in range(len(bank.modes)):
            bank.mixture.log_probabilities[j] = bank.logs[j] - total
    _whiten(step)
    return _store_modes(bank)


@stage
def record_modes(run: ImmRun) -> int:
    assign(run.probabilities[run.at], 1.0, run.bank.mixture.probabilities)
    if len(run.changes):
        run.changes[run.at] = run.bank.changed_at[0]
    return OK
