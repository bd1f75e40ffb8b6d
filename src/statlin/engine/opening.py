"""Gives the steps of a diffuse start their ledger, and their twins that work on it."""

from typing import Any

import numpy as np

from statlin.backend import Addresses
from statlin.backend.stages import Stage
from statlin.engine.state import State
from statlin.kernels.diffuse import elimination, ledger, opening_steps
from statlin.kernels.kalman import driver, sqrt, update
from statlin.kernels.kalman.steps import Belief, Ledger, Prediction, Standing, Step, Update, Verdict

# The condition numbers that each form can take over. The dense one works with their squares.
ROOT_LIMIT, DENSE_LIMIT = 1e5, 1e3
PATIENCE = 1000  # updates for which a vague start waits for stronger rows


def _addresses(*stages: Stage[Any]) -> Addresses:
    return np.array([stage.address for stage in stages], dtype=np.int64)


def new_ledger(state: State, shown: Belief, is_root: bool, is_patient: bool) -> Ledger:
    """The ledger that lies in this state. `is_root` is the form that takes over from it."""
    count, total = state.flat.shape
    limit = ROOT_LIMIT if is_root else DENSE_LIMIT
    belief = Belief(size=shown.size, is_root=True, mean=state.ledger[0])
    belief.flat = state.ledger[1 : 1 + count]
    belief.spread = state.ledger[1 + count :]
    return Ledger(
        progress=Standing(state.ledger_progress),
        belief=belief,
        shown=shown,
        equations=state.ledger_information[:count],
        terms=state.ledger_information[count:, :count],
        limit=limit,
        vagueness=limit,
        patience=PATIENCE if is_patient else 0,
        refresh=ledger.refresh.address,
        settle=driver.settle.address,
        root=np.zeros((count, count)),
        targets=np.zeros(count),
        estimate=np.zeros(count),
        stds=np.zeros(count),
        sources=np.zeros((count, total)),
        damped=np.zeros((count + 1, count + 1)),
        row=np.zeros(count + 1),
        row_terms=np.zeros(count),
        departure=np.zeros(total),
        work=np.zeros(total),
    )


def _share(twin: Step, step: Step) -> None:
    twin.ledger, twin.belief = step.ledger, step.ledger.belief
    twin.map, twin.noise, twin.precision = step.map, step.noise, step.precision
    twin.H, twin.omega = step.H, step.omega
    twin.value = np.zeros_like(step.value)
    twin.UH = np.zeros_like(step.UH)
    twin.sources = step.sources


def twin_prediction(step: Prediction) -> Prediction:
    twin = Prediction(drifting=step.drifting, drift=step.drift, joint=step.ledger.belief.spread)
    _share(twin, step)
    twin.propagate = _addresses(
        sqrt.project, sqrt.stack_prediction, sqrt.triangularise, elimination.propagate
    )
    return twin


def twin_update(step: Update, is_weighed: bool) -> opening_steps.TwinUpdate:
    twin, outputs = opening_steps.TwinUpdate(y=step.y, verdict=Verdict()), len(step.value)
    _share(twin, step)
    for name in ("joint", "floor", "residual", "whitened", "carried", "before", "flat_sources"):
        setattr(twin, name, np.zeros_like(getattr(step, name)))
    twin.row_terms = np.zeros((outputs, len(step.flat_sources)))
    twin.shown_UH = step.UH if is_weighed else step.UH[:0]
    twin.compare = _addresses(
        sqrt.project, update.find_floor, sqrt.stack_update, opening_steps.widen, sqrt.triangularise
    )
    twin.condition = _addresses(sqrt.condition, update.shift_mean, elimination.condition)
    return twin
