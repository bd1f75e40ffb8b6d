"""What the sensors would read, given a result's estimates."""

from collections.abc import Iterator

import numpy as np

from statlin import gaussian
from statlin.engine.kalman_engine import Records
from statlin.engine.rows import Rows
from statlin.engine.state import Layout
from statlin.estimators.running.innovation import from_heads
from statlin.estimators.running.setup import Core
from statlin.estimators.running.stepper import Event, Stepper
from statlin.gaussian import Gaussian, Parts
from statlin.support import checks
from statlin.support.checks import Array


def predicted_outputs(core: Core, rows: Rows, records: Records, final: Gaussian) -> Gaussian:
    """From a Gaussian filter's records.

    Results do not keep weights, so those are taken from `final`, as independent of the states.
    """
    weights = gaussian.marginal(final, slice(records.means.shape[1], None))
    means, covs = _blank(core, rows)
    flat = int(np.isinf(records.covs).sum(axis=(1, 2)).max())
    changes = {"is_root": True, "iterations": 1, "outliers": {}, "adapt": (), "is_scaled": True}
    with core.lend(flat, **changes, only_compares=True) as engine, checks.quietly():
        stepper = Stepper(engine)
        for k, (mean, cov) in enumerate(zip(records.means, records.covs, strict=True)):
            engine.buffer[:] = engine.layout.fresh(
                gaussian.stacked([_belief(mean, cov), weights]), rows.time[k]
            )
            engine.state.scales[:] = records.scales[k] if records.scales.size else 1.0
            _predict_row(stepper, rows, k, means[k], covs[k])
    return gaussian.assemble(Parts(means, cov=covs))


def replayed_outputs(
    core: Core, layout: Layout, rows: Rows, states: Iterator[tuple[int, Array]]
) -> Gaussian:
    """From each row's whole state, for filters whose belief is more than its mean and spread."""
    means, covs = _blank(core, rows)
    with core.lend(layout.flat, only_compares=True) as engine, checks.quietly():
        stepper = Stepper(engine)
        for k, state in states:
            engine.buffer[:] = state
            _predict_row(stepper, rows, k, means[k], covs[k])
    return gaussian.assemble(Parts(means, cov=covs))


def _blank(core: Core, rows: Rows) -> tuple[Array, Array]:
    length, outputs = len(rows.time), core.model._system.outputs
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
            found = from_heads(stepper.take(*event))
            mean[where], cov[where, where] = -found.residual, found.cov


def _belief(mean: Array, cov: Array) -> Gaussian:
    unknown = np.isinf(np.diagonal(cov))
    return gaussian.assemble(
        Parts(mean, cov=np.nan_to_num(cov, posinf=0.0), flat=np.eye(len(mean))[unknown])
    )
