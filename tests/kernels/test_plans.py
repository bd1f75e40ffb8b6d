"""Which stages a planner chooses, and how a new kind of run adds its own."""

import numpy as np
import pytest
from support import FORMS, close

import statlin as sl
from statlin.backend import Matrix, stage
from statlin.engine.kalman_engine import KalmanEngine
from statlin.engine.plan import ComparingPlanner, Planner
from statlin.engine.recipe import Recipe, Weighing
from statlin.engine.rows import Rows
from statlin.kernels.basics.linalg import add
from statlin.kernels.kalman.steps import Prediction, Update
from statlin.kernels.kalman.tasks import Task
from statlin.kernels.variants import outliers
from statlin.support.facade import inside

F = np.array([[1, 0.3], [-0.2, 0.9]])
H = np.array([[1, 0.5], [0, 2]])
MODEL = sl.StateSpace(sl.Discrete(F, Q=0.1), sl.Sensor(H, R=0.5), prior=sl.Gaussian([0, 0], 1))
GATE = {0: Weighing(outliers.gate, np.full(3, 50.0))}


def engine_of(flat=0, **choices):
    return KalmanEngine(inside(MODEL).system, Recipe(**choices), flat)


def test_a_planner_describes_its_stages_in_order():
    planner = engine_of(is_root=False, outliers=GATE, adapt=("Q",)).planners[0]
    assert planner.describe().splitlines() == [
        "filter in the dense form",
        "the dynamics f:",
        "  prepare: steps.rescale_noise",
        "  linearize: linearize.expand",
        "  project: dense.project",
        "  propagate: dense.propagate",
        "  after: adapt_noise.carry_sensitivity",
        "the sensor h:",
        "  linearize: linearize.expand",
        "  project: dense.project",
        "  compare: update.subtract, update.find_floor, dense.compare, update.whiten",
        "  weigh: outliers.gate",
        "  condition: dense.condition, update.shift_mean",
        "  performed by: update.update_once",
        "  after: adapt_noise.adapt_Q",
    ]


def test_each_form_and_kind_of_run_has_its_own_stages():
    usual, opening = (planner.describe() for planner in engine_of(flat=2).planners)
    assert "sqrt.stack_update, sqrt.triangularise" in usual
    assert "sqrt.stack_update, elimination.resolve, sqrt.triangularise" in opening
    assert "condition" not in engine_of(planner=ComparingPlanner).planners[0].describe()


class AfterPrediction(Task):
    step: Prediction
    copy: Matrix


class AfterUpdate(Task):
    step: Update
    copy: Matrix


@stage
def predict_copy(task: AfterPrediction) -> int:
    """Row 0 is a second mean, and row 1 is scratch."""
    for i in range(2):
        task.copy[1, i] = task.step.H[i, 0] * task.copy[0, 0] + task.step.H[i, 1] * task.copy[0, 1]
    for i in range(2):
        task.copy[0, i] = task.copy[1, i]
    return 0


@stage
def update_copy(task: AfterUpdate) -> int:
    step = task.step
    if step.verdict.weight > 0.0:
        for j in range(2):
            add(task.copy[0], step.whitened[j], step.joint[j][2:])
    return 0


class Copying(Planner):
    """Follows the mean from what each step leaves behind."""

    reads_H = True

    def plan(self, guide):
        self.copy = np.zeros((2, 2))
        return super().plan(guide)

    def after_prediction(self, step):
        return [AfterPrediction(stage=predict_copy.address, step=step, copy=self.copy)]

    def after_update(self, step, sensor):
        return [AfterUpdate(stage=update_copy.address, step=step, copy=self.copy)]


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("gate", [{}, GATE])
def test_a_new_kind_of_run_brings_its_own_stages(form, gate):
    y = np.random.default_rng(1).normal(size=(200, 2))  # long enough for a plain filter to coast
    y[-3] = 100
    engine = engine_of(is_root=form == "sqrt", outliers=gate, planner=Copying)
    engine.begin(MODEL.prior)
    records = engine.run_rows(
        Rows(np.arange(200.0), np.arange(200), np.zeros((0, 0)), y), 2
    ).records
    if gate:
        y[-3] = np.nan
    close(records.means, sl.KF(MODEL).filter(y).mean)
    close(engine.planners[0].copy[0], records.means[-1])


def test_the_dense_smoother_agrees_with_the_other_while_Q_adapts():
    y = np.random.default_rng(2).normal(size=(40, 2))
    dense, rooted = (sl.KF(MODEL, form=form, adapt="Q").smooth(y) for form in ("dense", "sqrt"))
    close(dense.mean, rooted.mean)
    close(dense.cov, rooted.cov)
