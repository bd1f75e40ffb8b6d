"""A network's weights as the state of an ordinary model."""

import numpy as np

from statlin.engine.system import Scope
from statlin.kernels import maps
from statlin.kernels.basics import linalg
from statlin.kernels.networks import moments
from statlin.models.components import Discrete, Sensor
from statlin.models.functions import FunctionSpec
from statlin.models.names import ModelNames
from statlin.models.networks import structs
from statlin.models.networks.blueprint import Blueprint
from statlin.models.networks.covariances import Dense
from statlin.models.networks.network_belief import NetworkBelief
from statlin.models.state_space import StateSpace
from statlin.support import checks
from statlin.support.hints import NoiseLike


class InWeights(FunctionSpec):
    """The network's output at the input u, as a function of the state."""

    takes = frozenset({"u"})
    holds_weights = True

    def __init__(self, blueprint: Blueprint) -> None:
        self.blueprint = blueprint
        self.architecture = blueprint.architecture
        self.size = self.architecture.outputs

    def needs(self, inputs: tuple[str, ...]) -> set[int]:
        return set(range(len(inputs)))

    def check(self, name: str, names: ModelNames) -> None:
        shape = self.architecture
        if (len(names.states), len(names.inputs)) != (shape.weights, shape.inputs):
            raise ValueError(f"{name} needs {shape.weights} states and {shape.inputs} inputs")

    def is_affine(self, variables: tuple[str, ...]) -> bool:
        layers = self.architecture.layers
        size = self.architecture.weights
        return len(layers) == 1 and layers[0].activation is None and len(variables) == size

    def build(self, name: str, names: ModelNames, size: int, scope: Scope) -> maps.Map:
        shape = self.architecture
        has_spread = len(scope.cov) > 0
        if names.extras:  # a slope in the inputs, which only `StateSpace.linearize` asks for
            raise ValueError("to linearize a network in its weights, use BNN.linearize")
        scope.wants_cov |= has_spread
        f = moments.WeightMap(
            given=scope.given, **maps.buffers(shape.weights, size, size if has_spread else 0)
        )
        f.network = structs.build(shape, f.x, Dense(shape, scope.cov) if has_spread else None)
        f.omega = linalg.covariance(f.network.omega)
        f.evaluate = f.expand = moments.in_weights.address
        return f


def weight_space(network: NetworkBelief, R: NoiseLike, drift: float) -> StateSpace:
    shape = network.architecture
    checks.check_size(
        f"a model with {shape.weights} states", 8 * shape.weights**2, "use BNNLearner"
    )
    return StateSpace(
        Discrete(np.eye(shape.weights), Q=drift * network.weights.std**2),
        Sensor(InWeights(network.blueprint), R=R),
        prior=network.weights,
        states=[f"w{k}" for k in range(shape.weights)],
        inputs=[f"x{k}" for k in range(shape.inputs)],
    )
