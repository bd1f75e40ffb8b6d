"""Gives the steps of a diffuse start their ledger, and their twins that work on it."""

from typing import TYPE_CHECKING

import numpy as np

from statlin import rules
from statlin.engine.state import State
from statlin.engine.system import Equation, System
from statlin.kernels.basics.geometry import Space, with_angles
from statlin.kernels.diffuse import elimination, ledger, opening_steps
from statlin.kernels.diffuse.opening_steps import OpeningPrediction, OpeningUpdate, TwinUpdate
from statlin.kernels.diffuse.structs import Elimination, Ledger, LedgerProgress
from statlin.kernels.kalman import driver, sqrt, update
from statlin.kernels.kalman.belief import Belief
from statlin.kernels.kalman.forms import OPENING
from statlin.kernels.kalman.steps import FilterStep, Prediction, Verdict
from statlin.kernels.kalman.tasks import addresses
from statlin.kernels.maps import ode

if TYPE_CHECKING:
    from statlin.engine.recipe import Recipe

# The condition numbers that each form can take over. The dense one works with their squares.
ROOT_LIMIT = 1e5
DENSE_LIMIT = 1e3
PATIENCE = 1000  # updates for which a vague start waits for stronger rows


def add_ledger(plan: driver.Plan, system: System, recipe: "Recipe", state: State) -> None:
    """Give an opening plan its ledger, and have that take each step that is made for it."""
    plan.ledger = _new_ledger(plan, system, recipe, state)
    if isinstance(plan.prediction, OpeningPrediction):
        _join_prediction(plan.prediction, plan.ledger, system.dynamics)
    for sensor, step in enumerate(plan.updates):
        if isinstance(step, OpeningUpdate):
            _join_update(step, plan.ledger, system.sensors[sensor], sensor in recipe.outliers)


def _new_ledger(plan: driver.Plan, system: System, recipe: "Recipe", state: State) -> Ledger:
    """The ledger that lies in this state."""
    count, total = state.flat.shape
    limit = ROOT_LIMIT if recipe.is_root else DENSE_LIMIT
    # Waiting must change no result, and the opening plan knows only one rule.
    is_linear = all(equation.is_linear for equation in system.equations)
    is_patient = is_linear or recipe.rule == rules.Taylor()
    given_flat = Belief(
        size=system.size,
        is_root=True,
        mean=state.ledger[0],
        flat=state.ledger[1 : 1 + count],
        spread=state.ledger[1 + count :],
        geometry=with_angles(),  # its angles turn only when the shown ones do
    )
    return Ledger(
        progress=LedgerProgress(state.ledger_progress),
        belief=given_flat,
        shown=plan.belief,
        equations=state.ledger_information[:count],
        terms=state.ledger_information[count:, :count],
        precision=plan.prediction.precision,
        limit=limit,
        vagueness=limit,
        patience=PATIENCE if is_patient else 0,
        refresh=ledger.refresh.address,
        settle=driver.settle.address,
        table=np.zeros((count, system.outputs + total + count)),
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


def _is_affine(step: FilterStep, equation: Equation) -> bool:
    """An integrator's steps and an angle's turn depend on where the map is evaluated."""
    is_integrated = isinstance(step.map, ode.Integrated)
    return equation.is_linear and not is_integrated and Space.of(step.map.geometry).is_plain


def _share(twin: FilterStep, step: FilterStep, book: Ledger) -> None:
    """Give a twin the step's slope and noise, and the ledger's belief."""
    twin.belief = book.belief
    twin.map = step.map
    twin.noise = step.noise
    twin.precision = step.precision
    twin.H = step.H
    twin.omega = step.omega
    twin.sources = step.sources
    twin.value = np.zeros_like(step.value)
    twin.UH = np.zeros_like(step.UH)


def _join_prediction(step: OpeningPrediction, book: Ledger, dynamics: Equation) -> None:
    step.twin = Prediction(
        drifting=step.drifting,
        drift=step.drift,
        joint=book.belief.spread,
        propagate=addresses([OPENING.project, *OPENING.propagate]),
    )
    _share(step.twin, step, book)
    step.ledger = book
    step.is_affine = _is_affine(step, dynamics)
    step.prepare = addresses([opening_steps.depart, *step.prepare.tolist()])
    step.propagate = addresses([*step.propagate.tolist(), opening_steps.predict])


def _join_update(step: OpeningUpdate, book: Ledger, sensor: Equation, is_weighed: bool) -> None:
    flat_sources = np.zeros_like(step.elimination.flat_sources)
    step.twin = TwinUpdate(
        ledger=book,
        y=step.y,
        verdict=Verdict(),
        joint=np.zeros_like(step.joint),
        floor=np.zeros_like(step.floor),
        residual=np.zeros_like(step.residual),
        unexplained=np.zeros_like(step.unexplained),
        shift=np.zeros_like(step.shift),
        whitened=np.zeros_like(step.whitened),
        prior_variances=np.zeros_like(step.prior_variances),
        elimination=Elimination(flat_sources=flat_sources),
        row_terms=np.zeros((sensor.size, len(flat_sources))),
        shown_UH=step.UH if is_weighed else step.UH[:0],
        compare=addresses(
            [
                sqrt.project,
                update.find_floor,
                sqrt.stack_update,
                opening_steps.widen,
                sqrt.triangularise,
            ]
        ),
        condition=addresses([sqrt.condition, update.shift_mean, elimination.condition]),
    )
    _share(step.twin, step, book)
    step.ledger = book
    step.is_affine = _is_affine(step, sensor)
    step.eliminate = step.perform
    step.perform = opening_steps.update.address
