"""What the sensors would read, given a result's estimates."""

from collections.abc import Hashable, Iterator
from typing import Any

import numpy as np

from statlin import gaussian
from statlin.engine.protocols import Checkpoint
from statlin.engine.records import Records
from statlin.engine.rows import Rows
from statlin.estimators.running.innovation import from_reports
from statlin.estimators.running.kalman_setup import KalmanSetup
from statlin.estimators.running.setup import FilterSetup, Variant
from statlin.estimators.running.stepper import Event, Stepper
from statlin.gaussian import Contents, Gaussian
from statlin.support import checks
from statlin.support.checks import Array


def predicted_outputs(
    setup: KalmanSetup, rows: Rows, records: Records, final: Gaussian
) -> Gaussian:
    """From a Gaussian filter's records.

    Results do not keep weights, so those are taken from `final`, as independent of the states.
    """
    weights = gaussian.marginal(final, slice(records.means.shape[1], None))
    means, covs = _blank(setup, rows)
    flat = int(np.isinf(records.covs).sum(axis=(1, 2)).max())
    variant = Variant(
        is_root=True,
        iterations=1,
        weighs_outliers=False,
        adapts=False,
        is_scaled=True,
        purpose="compare",
    )
    with setup.lend(flat, variant) as engine, checks.quietly():
        stepper = Stepper(engine)
        for k, (mean, cov) in enumerate(zip(records.means, records.covs, strict=True)):
            engine.begin(gaussian.stacked([_belief(mean, cov), weights]), rows.time[k])
            engine.state.scales[:] = records.scales[k] if records.scales.size else 1.0
            _predict_row(stepper, rows, k, means[k], covs[k])
    return gaussian.assemble(Contents(means, cov=covs))


def replayed_outputs(
    setup: FilterSetup[Any, Any], flat: Hashable, rows: Rows, states: Iterator[tuple[int, Array]]
) -> Gaussian:
    """From each row's whole state, for filters whose belief is more than its mean and spread."""
    means, covs = _blank(setup, rows)
    with setup.lend(flat, Variant(purpose="compare")) as engine, checks.quietly():
        stepper = Stepper(engine)
        for k, state in states:
            engine.begin(Checkpoint(engine.layout, state))
            _predict_row(stepper, rows, k, means[k], covs[k])
    return gaussian.assemble(Contents(means, cov=covs))


def _blank(setup: FilterSetup[Any, Any], rows: Rows) -> tuple[Array, Array]:
    length = len(rows.time)
    outputs = setup.system.outputs
    checks.check_size(f"the outputs of {length} rows", length * outputs**2, "take fewer rows")
    return np.full((length, outputs), np.nan), np.zeros((length, outputs, outputs))


def _predict_row(stepper: Stepper, rows: Rows, k: int, mean: Array, cov: Array) -> None:
    """Score a reading of zero against the belief: its residual is minus the prediction.

    Different sensors' outputs are shown as uncorrelated.
    """
    system = stepper.engine.system
    u = rows.u[k] if len(rows.u) else np.full(len(system.inputs), np.nan)
    for j, sensor in enumerate(system.sensors):
        where = system.columns(j)
        cov[where, where] = np.nan
        if not np.isnan(u if sensor.may_need else u[list(sensor.needs)]).any():
            event = Event(u=u, y=np.zeros(sensor.size), sensor=j, number=int(rows.numbers[k]))
            found = from_reports(stepper.take(*event))
            mean[where] = -found.residual
            cov[where, where] = found.cov


def _belief(mean: Array, cov: Array) -> Gaussian:
    unknown = np.isinf(np.diagonal(cov))
    return gaussian.assemble(
        Contents(mean, cov=np.nan_to_num(cov, posinf=0.0), flat=np.eye(len(mean))[unknown])
    )
