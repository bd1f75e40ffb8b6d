"""The layer-by-layer algorithm, under its own name."""

from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from statlin import checks, gaussian
from statlin.checks import Array
from statlin.estimators.innovation import Innovation, from_fields
from statlin.estimators.learner import as_noise
from statlin.estimators.weights import Weights, choose_form
from statlin.gaussian import Gaussian, Parts
from statlin.kernels import kbnn
from statlin.models.bnn import BNN
from statlin.printable import Printable
from statlin.rules import Moments


class KBNN(Printable):
    """The Kalman Bayesian neural network: moments forward, then a smoother backward.

    It keeps a covariance for each neuron. With `output_activation` and no hidden layer it is the
    Bayesian perceptron. It is here for study: `BNNLearner` learns far better.

    R: the noise's variance, or one for each output.
    sequential: whether to fuse several outputs one at a time. All at once is the published form,
        but it can make a covariance indefinite, which raises.
    """

    def __init__(self, bnn: BNN, *, R: ArrayLike, sequential: bool = True) -> None:
        checks.check_type("bnn", bnn, BNN)
        shape = bnn._architecture
        if not shape.is_plain:
            raise ValueError("KBNN cannot train Conv or AvgPool layers; use BNNLearner")
        noise = as_noise(R, shape.outputs)
        if np.count_nonzero(noise) > len(noise):
            raise ValueError("R must be diagonal: KBNN takes its outputs as independent")
        self._weights = Weights(bnn, choose_form("neuron", shape, drifts=False))
        self._R, self._sequential = np.diag(noise).copy(), sequential

    @property
    def bnn(self) -> BNN:
        return self._weights.bnn._with(self._weights.belief(), Moments())

    def update(self, x: ArrayLike, y: ArrayLike) -> Innovation:
        """Learn from one sample, and return how it compared with the prediction made before."""
        X, run, outputs = self._weights.bnn._as_input(x)[None], self._run, len(self._R)
        run.y[:] = checks.as_vector("y", y, outputs)
        (mean,), (variance,) = self._forward(run, X)
        is_risky = outputs > 1 and not self._sequential
        before = self.bnn if is_risky else None
        for first in range(outputs if self._sequential else 1):
            if first:
                self._forward(run, X)
            run.first, run.last = first, first + 1 if self._sequential else outputs
            kbnn.backward(run)
        if before is not None and not self._is_definite():
            self._weights = Weights(before, "neuron")
            del self._run
            raise ValueError(
                "fusing the outputs at once made a covariance indefinite; use sequential=True"
            )
        residual = run.y - mean
        loglik = -0.5 * np.sum(np.log(2 * np.pi * variance) + residual**2 / variance)
        return from_fields(residual, np.diag(variance), None, float(loglik))

    def predict(self, X: ArrayLike) -> Gaussian:
        """N beliefs about new targets, R included, with the outputs taken as independent."""
        means, variances = self._forward(self._run, self._weights.bnn._architecture.as_inputs(X))
        return gaussian.assemble(Parts(means, cov=variances[:, :, None] * np.eye(len(self._R))))

    def __repr__(self) -> str:
        return f"KBNN({self._weights.bnn!r})"

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_run"}

    @cached_property
    def _run(self) -> kbnn.Kbnn:
        shape = self._weights.bnn._architecture
        net = shape.build(self._weights.mean, self._weights.P, wants_H=False)
        net.spread, widest = 1.0, max(shape.inputs, *(layer.units for layer in shape.layers))
        g, h = np.zeros((2, len(shape.layers) + 1, widest))
        return kbnn.Kbnn(network=net, y=np.zeros(shape.outputs), R=self._R, g=g, h=h)

    def _forward(self, run: kbnn.Kbnn, X: Array) -> tuple[Array, Array]:
        run.X, (run.means, run.variances) = X, np.zeros((2, len(X), len(self._R)))
        kbnn.forward(run)
        bad = ~np.isfinite(run.means + run.variances)
        checks.refuse_where(
            "the network's output", bad, run.means, "must be finite, with its variance"
        )
        return run.means, run.variances + self._R

    def _is_definite(self) -> bool:
        spectra = [
            np.linalg.eigvalsh(block.C)
            for block in self._weights.belief(copied=False)._parts.blocks or ()
        ]
        return all(np.all(values[:, 0] >= -1e-12 * values[:, -1]) for values in spectra)
