"""Builds the struct of each feature that may be added to a step; see `kernels.variants`."""

from typing import TYPE_CHECKING

import numpy as np

from statlin.engine.state import State
from statlin.engine.system import System
from statlin.kernels.basics import linalg
from statlin.kernels.kalman.belief import Belief
from statlin.kernels.kalman.steps import Prediction, Update
from statlin.kernels.kalman.tasks import Task
from statlin.kernels.variants import adapt_noise, adapt_weights, iterate, outliers

if TYPE_CHECKING:
    from statlin.engine.recipe import Weighing


def weigher(step: Update, sensor: int, weighing: "Weighing", state: State) -> Task:
    return outliers.Weigher(
        stage=weighing.stage.address,
        step=step,
        thresholds=weighing.thresholds,
        rejections=state.rejections[sensor : sensor + 1],
        solved=np.zeros_like(step.y),
        plain_whitened=np.zeros_like(step.y),
    )


def holder(step: Update, first_held: int) -> Task:
    return adapt_weights.Holder(stage=adapt_weights.hold.address, step=step, first_held=first_held)


def sensitivity_carrier(step: Prediction, state: State) -> Task:
    return adapt_noise.SensitivityCarrier(
        stage=adapt_noise.carry_sensitivity.address, step=step, sensitivity=state.sensitivity
    )


def _Q_adapter(step: Update, sensor: int, system: System, state: State) -> Task:
    return adapt_noise.QAdapter(
        stage=adapt_noise.adapt_Q.address,
        step=step,
        scales=state.scales[: system.dynamics.noise_size],
        solved=np.zeros_like(step.y),
        sensitivity=state.sensitivity,
        information=state.Q_information[sensor : sensor + 1],
        pull=np.zeros_like(step.y),
    )


def _R_adapter(step: Update, sensor: int, system: System, state: State) -> Task:
    return adapt_noise.NoiseAdapter(
        stage=adapt_noise.adapt_R.address,
        step=step,
        scales=step.scales,
        solved=np.zeros_like(step.y),
    )


def _change_watcher(step: Update, sensor: int, system: System, state: State) -> Task:
    return adapt_weights.ChangeWatcher(
        stage=adapt_weights.watch.address,
        step=step,
        evidence=state.evidence,
        changed_at=state.changed_at,
        reopening=system.reopening,
        calm=system.calm,
    )


# What follows an update, for each thing that a filter may adapt.
ADAPTERS = {"Q": _Q_adapter, "R": _R_adapter, "weights": _change_watcher}


def iteration(step: Update, passes: int, is_statistical: bool, spare: Belief) -> iterate.Iteration:
    return iterate.Iteration(
        passes=passes,
        is_statistical=is_statistical,
        prediction=spare,
        metric=linalg.covariance(np.zeros_like(step.noise.cov)),
        misfit=np.zeros_like(step.y),
        solved=np.zeros_like(step.y),
        offset=np.zeros_like(step.shift),
        offset_step=np.zeros_like(step.shift),
        dual=np.zeros(step.H.shape[1]),
        dual_step=np.zeros(step.H.shape[1]),
    )
