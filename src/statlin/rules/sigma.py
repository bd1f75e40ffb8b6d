"""The compiled rules behind `Unscented` and `GaussHermite`."""

import math
from dataclasses import dataclass

import numpy as np

from statlin.kernels.kalman import sigma_points
from statlin.kernels.networks.activations import normal_grid
from statlin.rules.protocol import Regression, Rule, SigmaRule
from statlin.support import checks

MAX_POINTS = 1_000_000


@dataclass
class UnscentedRule(SigmaRule):
    shown: Rule  # what the user wrote, for messages
    alpha: float
    beta: float
    kappa: float

    def check_size(self, size: int, width: int) -> None:
        if size + self.kappa <= 0 or self.alpha**2 * self.kappa + size * self.beta < 0:
            raise ValueError(
                f"{self.shown} cannot serve n = {size} states: it needs n + kappa > 0 and "
                "alpha²·kappa + n·beta ≥ 0, or Omega is indefinite"
            )

    def prepare(self, size: int, width: int, outputs: int) -> Regression:
        reach = self.alpha * math.sqrt(size + self.kappa)
        points = sigma_points.UnscentedPoints(
            reach=reach,
            blend=(math.sqrt(self.alpha**2 * self.kappa + size * self.beta) - reach) / size,
            changes=np.zeros((2, outputs)),
        )
        return Regression(sigma_points.unscented, points, omega_columns=min(width + 1, size))


@dataclass
class GaussHermiteRule(SigmaRule):
    shown: Rule
    order: int

    def check_size(self, size: int, width: int) -> None:
        if self.order**width > MAX_POINTS:
            raise ValueError(
                f"{self.shown} in {width} dimensions needs {self.order}^{width} points, over the "
                f"limit of {MAX_POINTS:,}; use Unscented"
            )

    def prepare(self, size: int, width: int, outputs: int) -> Regression:
        count = self.order**width
        what = f"{count:,} points of {outputs:,} outputs"
        checks.check_size(what, count * outputs, "use Unscented")
        nodes, weights = normal_grid(self.order)
        points = sigma_points.GridPoints(
            nodes=nodes,
            weights=weights,
            changes=np.zeros((count, outputs)),
            residue=np.zeros((outputs, outputs)),
        )
        return Regression(sigma_points.gauss_hermite, points, omega_columns=outputs)
