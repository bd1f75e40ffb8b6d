"""What the sensors would read, given a result's estimates."""

import numpy as np

from statlin import checks, gaussian
from statlin.checks import Array
from statlin.engine.engine import Records
from statlin.engine.rows import Rows
from statlin.estimators.core import Core
from statlin.estimators.innovation import from_heads
from statlin.estimators.stepper import Event, Stepper
from statlin.gaussian import Gaussian, Parts


def predicted_outputs(core: Core, rows: Rows, records: Records, final: Gaussian) -> Gaussian:
    """Score a reading of zero against each row's belief: its residual is minus the prediction.

    Results do not keep weights, so those are taken from `final`, as independent of the states.
    Different sensors' outputs are shown as uncorrelated.
    """
    system, kept = core.model._system, records.means.shape[1]
    weights = gaussian.marginal(final, slice(kept, None))
    means = np.full((len(rows.time), system.outputs), np.nan)
    covs = np.zeros((*means.shape, system.outputs))
    flat = int(np.isinf(records.covs).sum(axis=(1, 2)).max())
    changes = {"is_root": True, "iterations": 1, "outliers": {}, "adapt": (), "is_scaled": True}
    with core.lend(flat, **changes, only_compares=True) as engine, checks.quietly():
        stepper = Stepper(engine)
        for k, (mean, cov) in enumerate(zip(records.means, records.covs, strict=True)):
            engine.buffer[:] = engine.layout.fresh(
                gaussian.stacked([_belief(mean, cov), weights]), rows.time[k]
            )
            engine.state.scales[:] = records.scales[k] if records.scales.size else 1.0
            u = rows.u[k] if len(rows.u) else np.full(len(system.inputs), np.nan)
            for j, sensor in enumerate(system.sensors):
                where = system.columns(j)
                covs[k, where, where] = np.nan
                if not np.isnan(u if sensor.may_need else u[list(sensor.needs)]).any():
                    event = Event(
                        u=u, y=np.zeros(sensor.size), sensor=j, number=int(rows.numbers[k])
                    )
                    found = from_heads(stepper.take(*event))
                    means[k, where], covs[k, where, where] = -found.residual, found.cov
    return gaussian.assemble(Parts(means, cov=covs))


def _belief(mean: Array, cov: Array) -> Gaussian:
    unknown = np.isinf(np.diagonal(cov))
    return gaussian.assemble(
        Parts(mean, cov=np.nan_to_num(cov, posinf=0.0), flat=np.eye(len(mean))[unknown])
    )
