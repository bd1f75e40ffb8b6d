"""The network that `learn` puts in place of an unknown function: only its last layer learns."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from statlin import gaussian
from statlin.gaussian import Contents, Gaussian
from statlin.kernels.networks import fixed_units
from statlin.models.data_region import DataRegion
from statlin.rules import Rule
from statlin.support import checks
from statlin.support.checks import Array

ROWS_AT_ONCE = 4096  # bounds the memory of a prediction


@dataclass(frozen=True, eq=False)
class FixedLayer:
    """W [1, z, erf(A z + c)], with z = (arguments − centre)/reach. See `kernels.fixed_units`.

    Away from its region the mean fades to its `trend`, and the variance grows by what is `unseen`.
    """

    centre: Array
    reach: Array
    A: Array
    c: Array
    unseen: Array  # each output's variance where there are no data
    region: DataRegion | None = None  # None while it is being fitted
    warns: bool = True  # when a filter runs it far outside its region
    trend: Array | None = None  # each output's weights on [1, z] there; None for zeros

    keeps_omega: ClassVar[bool] = True

    @property
    def inputs(self) -> int:
        return len(self.centre)

    @property
    def outputs(self) -> int:
        return len(self.unseen)

    @property
    def feature_count(self) -> int:
        return 1 + self.inputs + len(self.c)

    @property
    def weights(self) -> int:
        return self.outputs * self.feature_count

    @property
    def plane(self) -> Array:
        """The trend, or zeros."""
        return np.zeros((self.outputs, 1 + self.inputs)) if self.trend is None else self.trend

    def scaled(self, X: Array) -> Array:
        return (X - self.centre) / self.reach

    def features(self, X: Array) -> Array:
        """A row for each row of arguments."""
        from scipy.special import erf

        z = self.scaled(X)
        return np.column_stack([np.ones(len(z)), z, erf(z @ self.A.T + self.c)])

    def has_data(self, X: Array) -> NDArray[np.bool_]:
        assert self.region is not None
        return self.region.distance(self.scaled(X)) <= self.region.radius

    def as_inputs(self, X: ArrayLike) -> Array:
        array = checks.as_array("X", X)
        if array.ndim < 2 and array.size == self.inputs:
            array = array.reshape(1, -1)
        return checks.as_rows("X", array, self.inputs)

    def predict(self, weights: Gaussian, rule: Rule, X: Array) -> Gaussian:
        """It is linear in the weights, so every rule gives the same."""
        outputs = self.outputs
        count = self.feature_count
        W = weights.mean.reshape(outputs, count)
        P = weights.cov.reshape(outputs, count, outputs, count)
        mean = np.empty((len(X), outputs))
        cov = np.empty((len(X), outputs, outputs))
        for start in range(0, len(X), ROWS_AT_ONCE):
            rows = slice(start, start + ROWS_AT_ONCE)
            features = self.features(X[rows])
            mean[rows] = features @ W.T
            cov[rows] = np.einsum("nklg,ng->nkl", np.tensordot(features, P, (1, 1)), features)
        trust = np.ones(len(X)) if self.region is None else self.region.trust(self.scaled(X))
        trust = trust[:, None]
        cov *= trust[..., None] ** 2
        diagonal = np.arange(outputs)
        cov[:, diagonal, diagonal] = np.maximum(cov[:, diagonal, diagonal], 0)
        plane = self.plane[:, 0] + self.scaled(X) @ self.plane[:, 1:].T
        doubt = (mean - plane) ** 2 + (fixed_units.TREND_DOUBT * plane) ** 2 + self.unseen
        cov[:, diagonal, diagonal] += (1 - trust) ** 2 * doubt
        return gaussian.assemble(Contents(trust * mean + (1 - trust) * plane, cov=cov))

    def slopes(self, weights: Gaussian, rule: Rule, X: Array) -> Array:
        features = self.features(X)
        if self.region is not None:
            features *= self.region.trust(self.scaled(X))[:, None]
        return np.asarray(np.kron(np.eye(self.outputs), features[:, None, :]), dtype=float)

    def build(self, w: Array, P: Array | None, *, is_correlated: bool) -> fixed_units.FixedUnits:
        inputs = self.inputs
        outputs = self.outputs
        region = self.region or DataRegion(np.zeros((0, inputs)), 0.0)
        return fixed_units.FixedUnits(
            forward=fixed_units.forward.address,
            at_mean=fixed_units.at_mean.address,
            backward=fixed_units.backward.address,
            inputs=np.zeros(inputs),
            input_cov=np.zeros((inputs, inputs)),
            cross_cov=np.zeros((inputs, 0)),
            w=w,
            value=np.zeros(outputs),
            H=np.zeros((outputs, self.weights)),
            J=np.zeros((outputs, inputs)),
            omega=np.zeros((outputs, outputs)),
            centre=self.centre,
            reach=self.reach,
            A=np.ascontiguousarray(self.A),
            c=self.c,
            white=np.zeros(outputs),
            landmarks=np.ascontiguousarray(region.landmarks),
            radius=region.radius,
            trend=np.ascontiguousarray(self.plane),
            unseen=self.unseen,
            warns=self.warns,
            z=np.zeros(inputs),
            z_cov=np.zeros((inputs, inputs)),
            features=np.zeros(self.feature_count),
            levels=np.zeros(len(self.c)),
            shrinks=np.ones(len(self.c)),
            untrusted=np.zeros(outputs),
            planes=np.zeros(outputs),
            curvature=np.zeros((inputs, inputs)),
            product=np.zeros((inputs, inputs)),
            skew=np.zeros(inputs),
        )

    def saved_fields(self) -> Mapping[str, object]:
        assert self.region is not None
        layer = {
            "centre": self.centre,
            "reach": self.reach,
            "A": self.A,
            "c": self.c,
            "unseen": self.unseen,
            "landmarks": self.region.landmarks,
            "radius": self.region.radius,
            "warns": self.warns,
        }
        if self.trend is not None:
            layer["trend"] = self.trend
        return {"fixed_layer": layer}
