"""What is to be learned, and from what."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from statlin import gaussian
from statlin.engine.rows import Rows
from statlin.estimators.dual.tempering import TrainingRecord
from statlin.estimators.filters import smoothing
from statlin.estimators.running.kalman_setup import KalmanOptions, KalmanSetup
from statlin.estimators.running.outlier_rules import OutlierRule
from statlin.gaussian import Gaussian
from statlin.models.augment import Drift, JointModel, augment
from statlin.models.fixed_layer import FixedLayer
from statlin.models.open_functions import OpenFunction
from statlin.models.state_space import StateSpace
from statlin.support import checks
from statlin.support.checks import Array, Mask, StepError
from statlin.support.facade import around, inside

OPENING = 200  # rows from which a diffuse first state is guessed
VAGUE = 30.0  # how many of that guess's deviations the prior then spans


@dataclass(frozen=True, eq=False)
class Problem:
    """model: the physics, with every unknown at its nominal value.
    stated: the unknowns that came with a prior of their own, as `augment` takes them.
    """

    model: StateSpace
    stated: Mapping[Any, Any]
    functions: tuple[OpenFunction, ...]
    records: tuple[TrainingRecord, ...]
    free: tuple[str, ...]  # of "Q" and "R"
    outliers: Mapping[int, OutlierRule]  # by sensor
    refines_networks: bool = True  # or else the model's own networks stay as they came

    @property
    def has_networks(self) -> bool:
        """Whether it is to learn weights of the model's own, as `augment` always does."""
        return self.refines_networks and bool(inside(self.model).unknowns.networks)

    @property
    def rows(self) -> int:
        return sum(len(record.rows.time) for record in self.records)

    @property
    def y(self) -> Array:
        """All records' measurements, end to end."""
        return np.concatenate([record.rows.y for record in self.records])

    def joint(
        self, layers: Sequence[FixedLayer], variances: Sequence[Array] = (), drift: Drift = 0
    ) -> JointModel:
        """The model with these layers for its functions, and these variances or 1 on each."""
        unknowns = dict(self.stated)
        for k, (function, layer) in enumerate(zip(self.functions, layers, strict=True)):
            weights = Gaussian(np.zeros(layer.weights), variances[k] if variances else 1.0)
            unknowns[function.names] = function.belief(self.model, layer, weights)
        joint = augment(self.model, unknowns, drift=drift)
        # A trained network is sure of the plant that it came from, and these data may be another's.
        return around(JointModel, inside(joint).with_networks_reopened())

    def without_functions(self) -> Self:
        return replace(self, functions=())

    def without_unknowns(self) -> Self:
        return replace(self, functions=(), stated={}, refines_networks=False)

    def without(self, dropped: Mask) -> Self:
        """With some measurements missing, which are marked by row and sensor."""
        sizes = inside(self.model).sizes[1:]
        y = np.where(np.repeat(dropped, sizes, axis=1), np.nan, self.y)
        ends = np.cumsum([len(record.rows.time) for record in self.records])
        records = [
            record._replace(rows=record.rows._replace(y=own))
            for record, own in zip(self.records, np.split(y, ends[:-1]), strict=True)
        ]
        return replace(self, records=tuple(records))


def measured_rows(y: Array) -> int:
    """How many rows have at least one measurement."""
    return int(np.count_nonzero(~np.isnan(y).all(axis=1)))


def with_finite_start(model: StateSpace, record: TrainingRecord) -> TrainingRecord:
    """Put a vague guess in place of what the record's prior leaves diffuse."""
    start = record.start
    is_flat = ~np.isfinite(start.std)
    if not is_flat.any():
        return record
    mean = np.array(start.mean)
    std = 1e3 * np.maximum(np.abs(mean), 1.0)  # for a state that the opening rows do not show
    setup = KalmanSetup(model.replace(prior=start), KalmanOptions())
    with suppress(StepError), checks.quietly():
        opening = Rows._make(part[:OPENING] for part in record.rows)
        found = smoothing.smooth(setup, record.t0, opening).records
        seen = np.sqrt(np.diagonal(found.covs[0]))
        is_seen = is_flat & np.isfinite(seen)
        mean[is_seen] = found.means[0][is_seen]
        std[is_seen] = VAGUE * seen[is_seen]
    cov = np.array(gaussian.finite_cov(start))
    cov[is_flat] = 0.0
    cov[:, is_flat] = 0.0
    cov[is_flat, is_flat] = std[is_flat] ** 2
    return record._replace(start=Gaussian(mean, cov))
