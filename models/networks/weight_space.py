"""A network's weights as the state of an ordinary model."""

from typing import Any

import numpy as np

from statlin.engine.system import Scope
from statlin.kernels import maps
from statlin.kernels.basics import linalg
from statlin.kernels.networks import moments
from statlin.models.components import Discrete, Sensor
from statlin.models.functions import Names, Writing
from statlin.models.networks.architecture import Architecture
from statlin.models.networks.bnn import BNN
from statlin.models.state_space import StateSpace
from statlin.support import checks


class InWeights(Writing):
    """The network's output at the input u, as a function of the state."""

    takes = frozenset({"u"})
    holds_weights = True

    def __init__(self, architecture: Architecture) -> None:
        self.architecture, self.size = architecture, architecture.outputs

    def needs(self, inputs: tuple[str, ...]) -> set[int]:
        return set(range(len(inputs)))

    def check(self, name: str, names: Names) -> None:
        shape = self.architecture
        if (len(names.states), len(names.inputs)) != (shape.weights, shape.inputs):
            raise ValueError(f"{name} needs {shape.weights} states and {shape.inputs} inputs")

    def is_affine(self, variables: tuple[str, ...]) -> bool:
        layers, size = self.architecture.layers, self.architecture.weights
        return len(layers) == 1 and layers[0].activation is None and len(variables) == size

    def build(self, name: str, names: Names, size: int, scope: Scope) -> maps.Map:
        shape, has_spread = self.architecture, len(scope.cov) > 0
        if names.extras:  # a slope in the inputs, which only `StateSpace.linearize` asks for
            raise ValueError("to linearize a network in its weights, use BNN.linearize")
        scope.wants_cov |= has_spread
        f = moments.InWeights(
            given=scope.given, **maps.buffers(shape.weights, size, size * has_spread)
        )
        f.network = shape.build(f.x, scope.cov if has_spread else None)
        f.omega = linalg.covariance(f.network.omega)
        f.evaluate = f.expand = moments.in_weights.address
        return f


def weight_space(bnn: BNN, R: Any, drift: float) -> StateSpace:
    shape = bnn._architecture
    checks.check_size(
        f"a model with {shape.weights} states", 8 * shape.weights**2, "use BNNLearner"
    )
    return StateSpace(
        Discrete(np.eye(shape.weights), Q=drift * bnn.weights.std**2),
        Sensor(InWeights(shape), R=R),
        prior=bnn.weights,
        states=[f"w{k}" for k in range(shape.weights)],
        inputs=[f"x{k}" for k in range(shape.inputs)],
    )
