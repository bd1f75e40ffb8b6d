"""Runs the one series that works out the covariances, and writes the script for the others."""

from typing import NamedTuple, cast

import numpy as np

from statlin.backend import Indices
from statlin.engine.kalman_engine import KalmanEngine
from statlin.engine.records import Records
from statlin.engine.rows import Rows, single_steps
from statlin.estimators.filters import smoothing
from statlin.estimators.many import looping, sharing_rules
from statlin.estimators.running.kalman_setup import KalmanSetup
from statlin.kernels.diffuse.opening_steps import OpeningUpdate
from statlin.kernels.diffuse.structs import Ledger
from statlin.kernels.kalman import driver
from statlin.kernels.kalman.tasks import addresses
from statlin.kernels.runs import shared_covariance
from statlin.kernels.runs.ledger_script import LedgerScript
from statlin.kernels.runs.script import ONES, Script
from statlin.kernels.smoothers import rts
from statlin.support import checks
from statlin.support.checks import Array
from statlin.support.facade import inside

MOST_STEPS = 2**23  # in a script; 270 MB


class LeaderRun(NamedTuple):
    """What the leader's run leaves. It has a row for every step, where the data may skip some."""

    script: Script
    places: Indices  # its row for each row of the data
    total: int  # the entries of a mean, passengers included
    height: int  # of the work matrix
    covs: Array
    nis: Array


def lead(setup: KalmanSetup, t0: float, rows: Rows, inputs: int, smooths: bool) -> LeaderRun | None:
    """None if no script will do. `inputs` is zero unless they differ by series."""
    period = inside(setup.model).system.period
    if period and rows.time[-1] - np.fmin(t0, rows.time[0]) > MOST_STEPS * period:
        return None
    stepped, places = single_steps(rows, t0, period)
    length = len(stepped.time)
    with looping.lend(setup, smooths) as engine:
        layout = engine.layout
        plain_steps, ledger_steps = _most_steps_in_a_row(engine, inputs)
        if length * plain_steps > MOST_STEPS or not sharing_rules.allows_engine(engine):
            return None
        most_steps = plain_steps + ledger_steps
        # A ledger closes early as a rule. If it fills the script, the leader's run fails.
        script = _new_script(rows, length, inputs, min(length * most_steps, MOST_STEPS))
        height = script.mean_at + layout.total * length
        run = engine.switch_run(
            shared_covariance.Leading, script=script, most_steps=most_steps, smooths=smooths
        )
        if layout.flat:
            run.has_ledger = True
            run.diffuse_start = _new_ledger_script(engine, height)
            height = run.diffuse_start.kept_at + layout.total
        engine.begin(setup.model.prior if smooths else setup.start(t0), t0)
        records = _drive(engine, run, stepped)
    if smooths:
        with checks.quietly():
            covs = smoothing.smooth(setup, t0, rows).records.covs
    else:
        covs = records.covs[places]
    return LeaderRun(script, places, layout.total, height, covs, records.nis[places])


def _drive(engine: KalmanEngine, run: shared_covariance.Leading, rows: Rows) -> Records:
    records = engine.load(rows._replace(y=rows.y.copy()), engine.layout.size)
    run.arrive = addresses([shared_covariance.arrive])
    if run.smooths:
        run.depart = addresses([shared_covariance.depart, rts.board])
        engine.record_with([shared_covariance.conclude, shared_covariance.look_back])
    else:
        run.depart = addresses([shared_covariance.depart])
        engine.record_with([shared_covariance.conclude, driver.record])
    engine.drive(0, len(rows.time))
    return records


def _most_steps_in_a_row(engine: KalmanEngine, inputs: int) -> tuple[int, int]:
    """What a row can add to a script, and what an open ledger can add to that."""
    n = engine.layout.size
    total = engine.layout.total
    flat = engine.layout.flat
    outputs = engine.system.outputs
    maps = (n + outputs) * (n + inputs + 1)
    gains = (outputs + total) * outputs
    looking_back = total * (total - n + 1)
    rotations = outputs * (flat + 2) ** 2
    estimate = flat * (flat + total + 3) + total
    return maps + gains + looking_back, rotations + estimate if flat else 0


def _new_script(rows: Rows, length: int, inputs: int, capacity: int) -> Script:
    """An empty script, for a leader that takes these rows in `length` single steps."""
    targets, bases, sources = np.empty((3, capacity), dtype=np.int64)
    y_at = ONES + 1
    u_at = y_at + rows.y.size
    nis_at = u_at + len(rows.y) * inputs
    return Script(
        targets=targets,
        bases=bases,
        sources=sources,
        factors=np.empty(capacity),
        back=capacity,
        y_at=y_at,
        u_at=u_at,
        nis_at=nis_at,
        mean_at=nis_at + len(rows.y),
        inputs=inputs,
        whitening=np.zeros(rows.y.size),
        logliks=np.empty(length),
    )


def _new_ledger_script(engine: KalmanEngine, first: int) -> LedgerScript:
    """With its blocks of the work matrix from row `first` on."""
    opening = engine.plans[-1]
    flat = engine.layout.flat
    probe = Ledger(**{name: getattr(opening.ledger, name) for name in Ledger.layout})
    probe.equations = np.zeros((flat, 2 * flat + 1))
    probe.terms = np.zeros((flat, flat))
    probe.row = np.zeros(2 * flat + 1)
    probe.row_terms = np.zeros(flat)
    return LedgerScript(
        ledger=opening.ledger,
        probe=probe,
        twins=[cast(OpeningUpdate, step).twin for step in opening.updates],
        q_at=first,
        delta_at=first + flat,
        side_at=first + 2 * flat,
        kept_at=first + 2 * flat + 1,
    )
