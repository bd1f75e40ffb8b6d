"""The interacting multiple model filter's steps. Each mode runs on its own engine and driver."""

import math

from statlin.backend import Address, Indices, Matrix, Struct, Vector, call, kernel, stage
from statlin.kernels.basics.linalg import (
    absorb,
    add,
    assign,
    clear,
    copy,
    fill,
    solve_lower,
    square,
    wrap,
)
from statlin.kernels.basics.status import OK, UNMIXED
from statlin.kernels.imm.mixture import Mixing, Mixture, normalise
from statlin.kernels.kalman.driver import Run
from statlin.kernels.kalman.steps import Prediction, Update, run_all
from statlin.kernels.maps import Given

PATIENCE = 100  # rows, beyond one for each state, that a diffuse prior may take to be resolved
VAGUENESS = (
    1e12  # waiting delays the mixing, so modes wait only when nearly all digits are at stake
)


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


class Switch(Prediction):
    bank: Bank


class Contest(Update):
    """One sensor's update of all the modes. Its report is that of their mixture."""

    bank: Bank
    sensor: int
    used: Indices  # by mode: whether it took its opening plan
    residuals: Matrix


@kernel
def _wake(bank: Bank, j: int) -> Mode:
    """Load a mode's engine with its state, the time and the inputs, and no measurement."""
    mode, given = bank.modes[j], bank.given
    run, bank.at = mode.run, j
    assign(mode.buffer, 1.0, bank.mixture.components[j].buffer)
    run.clock.t, run.clock.row, run.part = given.t, given.row, -1
    run.time[0] = run.gap[0] = math.nan
    for k in range(len(mode.inputs)):
        run.plan.given.u[k] = given.u[mode.inputs[k]]
    fill(run.y[0], math.nan)
    if len(run.opening.belief.flat):
        run.opening.prediction.ledger.vagueness = VAGUENESS
    return mode


@kernel
def _drive(bank: Bank, run: Run) -> int:
    status = call(bank.drive, run)
    bank.given.warnings |= run.plan.given.warnings | run.opening.given.warnings
    run.plan.given.warnings = run.opening.given.warnings = 0
    return status


@kernel
def _rest(bank: Bank) -> int:
    """Keep the modes' new states. Until now each could read the others' old ones."""
    for j in range(len(bank.modes)):
        assign(bank.mixture.components[j].buffer, 1.0, bank.modes[j].buffer)
        if bank.modes[j].run.changed_at[0] > bank.changed_at[0]:
            bank.changed_at[0] = bank.modes[j].run.changed_at[0]
    bank.at = -1
    return call(bank.combine, bank.mixture)


@stage
def switch(step: Switch) -> int:
    """Mix the modes by the chance that each turns into another, then predict each."""
    bank, is_diffuse, is_factorised = step.bank, False, False
    mixture, logs = bank.mixture, bank.logs
    for j in range(len(bank.modes)):
        is_diffuse |= mixture.components[j].clock.is_diffuse != 0
    for j in range(len(bank.modes)):
        mode = _wake(bank, j)
        mixing, belief, incoming = mode.mixing, mode.run.plan.belief, 0.0
        for i in range(len(logs)):
            logs[i] = mixture.log_probabilities[i] + bank.log_transition[i, j]
        bank.predicted[j] = normalise(logs, mixing.weights)
        for i in range(len(logs)):
            incoming += mixing.weights[i] if i != j else 0.0
        if incoming > 0.0 and not is_diffuse:
            status = OK if is_factorised else call(bank.factorise, mixing)
            if status:
                return status
            call(bank.mix, mixing)
            is_factorised = True
            assign(belief.mean, 1.0, mixing.mean)
            if belief.is_root:
                copy(belief.spread, mixing.root)
            else:
                square(belief.spread, mixing.root)
        elif incoming > 0.0 and bank.given.row > PATIENCE + len(mixture.mean):
            bank.given.warnings |= UNMIXED
        mode.run.gap[0] = bank.given.dt
        status = _drive(bank, mode.run)
        if status:
            return status
    assign(mixture.log_probabilities, 1.0, bank.predicted)
    return _rest(bank)


@kernel
def _own_update(step: Contest, j: int) -> Update:
    run = step.bank.modes[j].run
    return (run.opening if step.used[j] else run.plan).updates[step.sensor]


@stage
def update_modes(step: Contest) -> int:
    bank = step.bank
    for j in range(len(bank.modes)):
        run = _wake(bank, j).run
        step.used[j] = run.clock.is_diffuse
        assign(run.y[0][step.column : step.column + len(step.y)], 1.0, step.y)
        status = _drive(bank, run)
        if status:
            return status
    return OK


@stage
def pool_residuals(step: Contest) -> int:
    """The residual from the mixture's prediction, and each mode's offset from that."""
    residual, offsets, shift = step.residual, step.residuals, step.solved
    probabilities, best = step.bank.mixture.probabilities, 0
    for j in range(len(offsets)):
        best = j if probabilities[j] > probabilities[best] else best
    assign(residual, 1.0, _own_update(step, best).residual)
    fill(shift, 0.0)
    fill(step.unbounded, 0.0)
    for j in range(len(offsets)):
        own = _own_update(step, j)
        assign(offsets[j], 1.0, residual)
        add(offsets[j], -1.0, own.residual)
        wrap(offsets[j], step.map.angles)
        add(shift, probabilities[j], offsets[j])
        add(step.unbounded[: len(own.unbounded)], probabilities[j], own.unbounded)
    for j in range(len(offsets)):
        add(offsets[j], -1.0, shift)
    add(residual, -1.0, shift)
    wrap(residual, step.map.angles)
    return OK


@stage
def pool_spreads(step: Contest) -> int:
    """joint = a root of the mixture's covariance of [y, x], as far as S and the gain need it."""
    mixture, outputs, row = step.bank.mixture, len(step.y), step.carried
    clear(step.joint)
    for j in range(len(mixture.components)):
        own, mode = _own_update(step, j), mixture.components[j]
        rows = own.plain if len(own.plain) and own.verdict.dof else own.joint
        for r in range(outputs + 1):
            for k in range(outputs):
                is_void = math.isnan(step.y[k]) or step.unbounded[k] != 0.0
                row[k] = 0.0 if is_void else rows[r, k] if r < outputs else step.residuals[j, k]
            for a in range(len(mode.places)):
                place = mode.places[a]
                if place < 0:
                    row[outputs + a] = 0.0
                elif r < outputs:
                    row[outputs + a] = rows[r, outputs + place]
                else:
                    row[outputs + a] = mode.belief.mean[place] - mixture.mean[a]
            if r == outputs:
                wrap(row[outputs:], mixture.angles)
            assign(row, math.sqrt(mixture.probabilities[j]), row)
            absorb(step.joint, row, row[:0])
    return OK


@kernel
def _have_like_ledgers(bank: Bank) -> bool:
    """Whether every likelihood must count: a ledger's terms are only right as a whole sum.

    That is fair among modes that have the same numbers of states and of flat directions.
    """
    first, is_needed = bank.modes[0].run.opening.belief, False
    for j in range(len(bank.modes)):
        plan = bank.modes[j].run.opening
        count = len(plan.belief.flat)
        if count == 0 or count != len(first.flat) or plan.belief.size != first.size:
            return False
        is_needed |= plan.prediction.ledger.progress.was_needed != 0.0
    return is_needed


@stage
def reweigh(step: Contest) -> int:
    """Multiply the probabilities by the modes' likelihoods, and give the mixture's verdict."""
    bank, verdict, whitened, is_fair = step.bank, step.verdict, step.whitened, True
    logs, probabilities = bank.mixture.log_probabilities, bank.mixture.probabilities
    for j in range(len(logs)):
        own = _own_update(step, j).verdict
        bank.logs[j] = logs[j] + own.loglik
        # A likelihood that resolves a diffuse prior has a term in its infinite variance left out.
        is_fair &= own.resolved == 0
    is_fair |= _have_like_ledgers(bank)
    verdict.loglik = normalise(bank.logs, probabilities)
    verdict.weight, verdict.dof, verdict.nis = 1.0, 0, 0.0
    trust, total = 0.0, verdict.loglik
    for j in range(len(logs)):
        weight = _own_update(step, j).verdict.weight
        verdict.weight -= probabilities[j] * (1.0 - weight)
        trust = max(trust, weight)
    verdict.weight = max(verdict.weight, 1e-300) if trust > 0.0 else 0.0
    if trust < 1.0:  # an outlier to every mode. The square keeps its say bounded under Huber.
        for j in range(len(logs)):
            own = _own_update(step, j).verdict
            bank.logs[j] = logs[j] + (trust * trust * own.loglik if trust * trust > 0.0 else 0.0)
        total = normalise(bank.logs, probabilities)
    for j in range(len(logs) if is_fair else 0):
        logs[j] = bank.logs[j] - total
    for k in range(len(whitened)):
        whitened[k] = step.residual[k] if step.joint[k, k] != 0.0 else 0.0
    solve_lower(step.joint[:, : len(whitened)], whitened)
    for k in range(len(whitened)):
        if step.joint[k, k] == 0.0:
            whitened[k] = math.nan
        else:
            verdict.dof, verdict.nis = verdict.dof + 1, verdict.nis + whitened[k] ** 2
    return _rest(bank)


@stage
def contest(step: Contest) -> int:
    return run_all(step.compare, step)
