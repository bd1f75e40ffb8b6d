"""Writes a diffuse start into a `Script`.

Gains from an ill-conditioned start would lose the digits that a ledger keeps, so the followers keep
ledgers too. Only the mean given δ and the right side q of R δ ≈ q depend on the data. While the
ledger is open, a row's mean in the work matrix is the one given δ.
"""

import math

from statlin.backend import Struct, kernel
from statlin.kernels.basics.linalg import assign, clear, fill
from statlin.kernels.basics.status import CONTRADICTION, OK
from statlin.kernels.diffuse.ledger import enter, rank
from statlin.kernels.diffuse.opening_steps import TwinUpdate
from statlin.kernels.diffuse.structs import Ledger
from statlin.kernels.runs.script import (
    Script,
    write_add,
    write_assign,
    write_clear,
    write_elimination,
)


class LedgerScript(Struct):
    """The followers' ledgers. Each `_at` is where a block of the work matrix starts.

    `probe` takes the same equations as the leader's ledger. In place of q it has the columns
    [the new equation's right side, each entry of q], so it shows how the rotations mix them.
    """

    ledger: Ledger  # the leader's
    probe: Ledger
    twins: list[TwinUpdate]  # the leader's, by sensor
    is_open: int
    updates: int  # since it opened
    q_at: int
    delta_at: int
    side_at: int  # one row: the new equation's right side
    kept_at: int  # the mean given δ, while a row's own holds the result


@kernel
def _open(script: Script, start: LedgerScript) -> None:
    start.is_open = 1
    start.updates = 0
    clear(start.probe.equations)
    clear(start.probe.terms)
    for k in range(len(start.probe.equations)):
        write_clear(script, start.q_at + k)


@kernel
def _probe(probe: Ledger, twin: TwinUpdate, j: int) -> bool:
    """Enter output j's equation. Says whether it leaves a residual, which a new pivot does not."""
    count = len(probe.equations)
    scale = 1.0 / twin.joint[j, j]
    fill(probe.row, 0.0)
    probe.row[count] = 1.0
    for k in range(count):
        probe.row[k] = scale * twin.elimination.flat_sources[k, j]
        fill(probe.equations[k][count:], 0.0)
        probe.equations[k, count + 1 + k] = 1.0
    assign(probe.row_terms, 1.0, twin.row_terms[j])
    return not math.isnan(enter(probe))


@kernel
def _write_rotations(script: Script, start: LedgerScript, residual: int) -> None:
    """After `_probe`: rotate the new right side into q, and leave what remains in `residual`."""
    probe = start.probe
    count = len(probe.equations)
    write_assign(script, residual, probe.row[count], start.side_at)
    for k in range(count):
        write_add(script, residual, probe.row[count + 1 + k], start.q_at + k)
    for i in range(count - 1, -1, -1):  # each entry draws only on those before it
        mix = probe.equations[i][count + 1 :]
        write_assign(script, start.q_at + i, mix[i], start.q_at + i)
        write_add(script, start.q_at + i, probe.equations[i, count], start.side_at)
        for k in range(i):
            write_add(script, start.q_at + i, mix[k], start.q_at + k)


@kernel
def write_fusion(script: Script, start: LedgerScript, twin: TwinUpdate, y: int, mean: int) -> int:
    """The ledger's update, from the residuals at `y`."""
    outputs = len(twin.y)
    if not start.is_open:
        _open(script, start)
    start.updates += 1
    for j in range(outputs):
        if math.isnan(twin.y[j]):
            continue
        if twin.joint[j, j] == 0.0:  # an output with no noise given δ
            return CONTRADICTION
        write_elimination(script, twin.joint[j], j, outputs, y, mean)
        write_assign(script, start.side_at, 1.0 / twin.joint[j, j], y + j)
        if _probe(start.probe, twin, j):
            script.whitening[y - script.y_at + j] = 1.0
        _write_rotations(script, start, y + j)
    return OK


@kernel
def write_estimate(script: Script, start: LedgerScript, mean: int) -> int:
    """After `ledger.solve`: δ = R⁻¹ q, and mean += Aᵀ δ."""
    ledger = start.ledger
    R = ledger.root
    is_in_step = start.updates == ledger.progress.updates and rank(start.probe) == rank(ledger)
    if not is_in_step or ledger.condition == math.inf:  # the second has been damped
        return CONTRADICTION
    for k in range(len(R) - 1, -1, -1):
        delta = start.delta_at + k
        if R[k, k] == 0.0:
            write_clear(script, delta)
            continue
        write_assign(script, delta, 1.0, start.q_at + k)
        for i in range(k + 1, len(R)):
            write_add(script, delta, -R[k, i], start.delta_at + i)
        write_assign(script, delta, 1.0 / R[k, k], delta)
        for j in range(len(ledger.belief.mean)):
            write_add(script, mean + j, ledger.table[k, j], delta)
    return OK
