"""The Bayesian neural network."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from statlin import gaussian, rules
from statlin.gaussian import Gaussian
from statlin.models.functions import CalledOnSymbols
from statlin.models.networks import convolution, importing, laplace, priors
from statlin.models.networks.architecture import ActivationLike
from statlin.models.networks.blueprint import LayerLike, lay_out
from statlin.models.networks.network_belief import NetworkBelief
from statlin.rules import Linearization, Moments, Rule
from statlin.support import checks
from statlin.support.checks import Immutable
from statlin.support.facade import Facade, around, inside
from statlin.support.hints import CovarianceLike, Name, NoiseLike, RowLike, Seed, TableLike
from statlin.support.printable import Printable

if TYPE_CHECKING:
    from os import PathLike

    import onnx
    import torch
    from sklearn.base import BaseEstimator

    from statlin.models.state_space import StateSpace


class BNN(Facade[NetworkBelief], Immutable, Printable, CalledOnSymbols):
    """A network with a Gaussian belief about its weights.

    sizes: inputs, the units of each hidden layer, and outputs. With `input_shape`, `Conv` and
        `AvgPool` layers may come first, and the count of inputs may be left out.
    activation: "relu", "tanh", "sigmoid" or "logistic", "erf" (scaled to unit slope), "gelu",
        "gelu_tanh", "leaky_relu", "elu", "selu", "silu", "mish", "softplus", "softsign",
        "hardtanh", "relu6", "hardsigmoid", "hardswish", "identity", a SymPy expression in one
        symbol, or a list of those with one for each hidden layer that has weights.
    output_activation: one of the same, "softmax" or "log_softmax", for the last layer.
    bias: whether the neurons have biases; or a list with that for each layer that has weights.
    prior_var: one variance for every weight and for the draw of its mean. By default, with D a
        hidden layer's fan-in plus one and U the output layer's fan-in, hidden weights have 1/D,
        hidden biases 4/D, output weights 4/U and output biases 1.
    input_shape: (length,), (height, width) or (channels, height, width). For (channels, length),
        give the first kernel as a tuple of one.
    seed: for the prior mean, which is a random draw: a zero mean never breaks the symmetry.

    Means and variances pass through the layers as in Hernández-Lobato and Adams (2015),
    "Probabilistic backpropagation for scalable learning of Bayesian neural networks", ICML.

    >>> bnn = sl.BNN([2, 8, 1], activation="tanh", seed=0)
    >>> bnn
    BNN([2, 8, 1], 33 weights)
    >>> bnn.predict([[0.0, 1.0], [1.0, 0.0], [1.0, 1.0]]).mean.shape
    (3, 1)
    """

    def __init__(
        self,
        sizes: Sequence[LayerLike],
        *,
        activation: ActivationLike | Sequence[ActivationLike] = "relu",
        output_activation: ActivationLike = None,
        bias: bool | Sequence[bool] = True,
        prior_var: float | None = None,
        input_shape: int | Sequence[int] | None = None,
        seed: Seed = None,
    ) -> None:
        listed = checks.as_items(sizes)
        if input_shape is not None and listed and not checks.is_whole(listed[0]):
            listed.insert(0, math.prod(convolution.first_grid(input_shape, None)))
        blueprint = lay_out(listed, input_shape, activation, output_activation, bias)
        architecture = blueprint.architecture
        what = f"a network of {architecture.weights:,} weights"
        checks.check_size(what, 8 * architecture.weights, "use fewer units")  # to draw its prior
        rng = np.random.default_rng(seed)
        if prior_var is None:
            weights = priors.default(architecture, rng)
        else:
            variance = checks.as_number("prior_var", prior_var, least=0)
            weights = priors.uniform(architecture, rng, variance, variance)
        inner = NetworkBelief(blueprint, weights, Moments(), has_default_prior=prior_var is None)
        self._set(_inner=inner)

    @classmethod
    def from_torch(cls, module: torch.nn.Module) -> BNN:
        """A feed-forward PyTorch network, with certain weights. It needs the `torch` extra.

        module: a `torch.nn.Module` of one tensor, with a `forward` written in any way. It is read
            as in evaluation mode, and is not changed.

        The result is checked against the module on sample inputs. A layer that a BNN cannot hold
        is refused by name.

        >>> from torch import nn  # doctest: +SKIP
        >>> module = nn.Sequential(nn.Linear(2, 8), nn.SiLU(), nn.Linear(8, 1))  # doctest: +SKIP
        >>> sl.BNN.from_torch(module)  # doctest: +SKIP
        BNN([2, 8, 1], 33 weights)
        """
        return around(cls, importing.read("torch", module))

    @classmethod
    def from_sklearn(cls, estimator: BaseEstimator) -> BNN:
        """A scikit-learn network, with certain weights. It needs the `sklearn` extra.

        estimator: a fitted `MLPRegressor` or `MLPClassifier`, alone or with scalers in a
            `Pipeline` or a `TransformedTargetRegressor`.

        It gives what `predict` does, or for a classifier `predict_proba`, and is checked against
        that on sample inputs. Of two classes, it gives only the second's probability.

        >>> from sklearn.neural_network import MLPRegressor
        >>> mlp = MLPRegressor(hidden_layer_sizes=(8,)).partial_fit([[0, 1], [1, 0]], [0, 1])
        >>> sl.BNN.from_sklearn(mlp)
        BNN([2, 8, 1], 33 weights)
        """
        return around(cls, importing.read("sklearn", estimator))

    @classmethod
    def from_onnx(cls, model: str | PathLike[str] | bytes | onnx.ModelProto) -> BNN:
        """A feed-forward ONNX network, with certain weights. It needs the `onnx` extra.

        model: a path, a file's bytes or an `onnx.ModelProto`. Several inputs or outputs are
            joined in order. A classifier's labels are left out.

        The result is checked against ONNX's own evaluator on sample inputs. A node that a BNN
        cannot hold is refused by name.

        >>> sl.BNN.from_onnx("plant.onnx")  # doctest: +SKIP
        BNN([2, 8, 1], 33 weights)
        """
        return around(cls, importing.read("onnx", model))

    @property
    def sizes(self) -> tuple[LayerLike, ...]:
        """The count of inputs, then each layer as it was given."""
        return self._inner.blueprint.sizes

    @property
    def weights(self) -> Gaussian:
        """The belief about the weights: the first layer first, neuron by neuron, any bias last."""
        return self._inner.weights

    def with_weights(self, belief: Gaussian) -> BNN:
        """The same network with another belief about its weights.

        belief: in the order of `weights`. One from a filter brings that filter's rule.

        >>> line = sl.BNN([1, 1]).with_weights(sl.Gaussian([2.0, 1.0], [0.0, 0.25]))
        >>> found = line.predict([3.0])
        >>> print(found.mean, found.std)
        [[7.]] [[0.5]]
        """
        inner = self._inner
        belief = gaussian.as_belief("belief", belief, inner.architecture.weights)
        is_joint = inside(belief).rule is not None and inside(belief).has_states
        rule = rules.learned_with(belief, inner.rule)
        return around(type(self), inner.with_weights(belief, rule, is_joint=is_joint))

    def with_uncertainty(
        self,
        X: TableLike,
        Y: TableLike,
        *,
        layers: Literal["last", "all"] = "last",
        R: CovarianceLike | None = None,
    ) -> BNN:
        """The same network, with the doubt about its weights that its training data leave.

        It takes one Kalman pass, in which the weights stay where they are, and so does the mean
        prediction. That is the linearized Laplace approximation. The prior and the noise are set by
        the evidence: MacKay (1992), "Bayesian interpolation", Neural Computation 4.

        X: the inputs that it was trained on, as for `predict`.
        Y: their targets. For a classifier, labels or a column for each class.
        layers: "last" leaves all other weights certain. "all" suits a few thousand weights.
        R: the covariance of a regression's noise. By default each output's variance is estimated.

        >>> line = sl.BNN([1, 1]).with_weights(sl.Gaussian([2.0, 1.0], 0.0))
        >>> x = np.linspace(-1, 1, 100)
        >>> found = line.with_uncertainty(x, 2 * x + 1, R=1.0).predict([0.0, 10.0])
        >>> print(found.mean.ravel(), found.std.ravel().round(1))
        [ 1. 21.] [0.1 1.7]
        """
        return around(type(self), laplace.with_uncertainty(self._inner, X, Y, layers, R))

    def __call__(self, *arguments: Any, name: Name = "network") -> Any:
        """The network as a term for any f or h: an expression, or a vector of them.

        arguments: a SymPy expression or a number for each input. A vector counts as its entries.
        name: under which `posterior` gives it back. Calls with one name share their weights.

        >>> import sympy
        >>> v, heat = sympy.symbols("v heat")
        >>> drag = sl.BNN([2, 8, 1], seed=0)
        >>> -drag(v, heat / 100, name="drag")
        -drag(v, heat/100)
        """
        from statlin.models.networks import call_node

        return call_node.called(self, arguments, name)

    def predict(self, X: TableLike) -> Gaussian:
        """N beliefs about the outputs. They hold no sensor noise.

        X: (N, inputs), or one input. Named columns are matched to those that it learned from.

        >>> sl.BNN([1, 1], prior_var=1.0).predict([0.0, 1.0, 2.0]).cov.ravel().round(3).tolist()
        [1.0, 2.0, 5.0]
        """
        inner = self._inner
        inputs, _ = inner.as_inputs(X, inner.input_names)
        return inner.predict(inputs)

    def linearize(self, x: RowLike, at: Gaussian, *, rule: Rule | None = None) -> Linearization:
        """y ≈ H w + b + e, as a function of the weights w.

        x: one input.
        at: the belief about w to linearize around.
        rule: by default the one that it was trained with, or else `Moments`.

        Under `Moments` the activations within a layer are taken as independent, and the moments
        read only each neuron's own block of the covariance. A network from a joint filter keeps
        to that filter's moments, which count every correlation.

        >>> line = sl.BNN([1, 1], seed=0)
        >>> line.linearize([3.0], line.weights).H.tolist()
        [[3.0, 1.0]]
        """
        inner = self._inner
        rule = inner.rule if rule is None else rules.as_rule(rule)
        row, _ = inner.as_input(x, inner.input_names)
        return inner.linearize(row, gaussian.as_belief("at", at, inner.architecture.weights), rule)

    def as_state_space(self, *, R: NoiseLike, drift: float = 0) -> StateSpace:
        """The weights as the state of a model, with the network's input as u and its output as y.

        Any filter or smoother can then train a small network.

        R: the covariance of the targets' noise.
        drift: a variance per row, relative to the prior's.

        >>> sl.BNN([1, 1]).as_state_space(R=0.1).states
        ('w0', 'w1')
        """
        from statlin.models.networks.weight_space import weight_space

        return weight_space(self._inner, R, checks.as_number("drift", drift, least=0))

    def __repr__(self) -> str:
        return f"BNN({list(self.sizes)}, {self._inner.architecture.weights} weights)"
