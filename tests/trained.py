"""Small networks with known weights, and the same networks written out by hand."""

from itertools import pairwise

import numpy as np
import sympy

import statlin as sl


def certain(sizes, seed=0, **options):
    """Its weights are a draw from the default prior."""
    bnn = sl.BNN(sizes, activation="tanh", seed=seed, **options)
    return bnn.with_weights(sl.Gaussian(bnn.weights.mean, 0.0))


def layers_of(sizes, weights):
    ends = np.cumsum([(a + 1) * b for a, b in pairwise(sizes)])
    parts = np.split(np.asarray(weights), ends[:-1])
    return [part.reshape(units, -1) for part, units in zip(parts, sizes[1:], strict=True)]


def hidden(bnn, X, weights=None):
    """What the last layer reads, with its constant 1."""
    z = np.column_stack([X, np.ones(len(X))])
    for W in layers_of(bnn.sizes, bnn.weights.mean if weights is None else weights)[:-1]:
        z = np.column_stack([np.tanh(z @ W.T), np.ones(len(X))])
    return z


def by_hand(bnn, X, weights=None):
    weights = bnn.weights.mean if weights is None else weights
    return hidden(bnn, X, weights) @ layers_of(bnn.sizes, weights)[-1].T


def with_doubt(bnn, layers="last", rows=40, noise=0.1):
    rng = np.random.default_rng(1)
    X = rng.normal(size=(rows, bnn.sizes[0]))
    Y = by_hand(bnn, X) + noise * rng.normal(size=(rows, bnn.sizes[-1]))
    return bnn.with_uncertainty(X, Y, layers=layers)


class WrittenOut:
    """Stands in for a network, as plain SymPy in which each uncertain weight is a parameter."""

    def __init__(self, bnn, stem="w"):
        self.sizes = bnn.sizes
        weights = bnn.weights
        entries = np.flatnonzero(weights.std)
        self.symbols = tuple(sympy.Symbol(f"{stem}{k}") for k in entries)
        self.params = dict(zip(self.symbols, weights.mean[entries], strict=True))
        self.weights = np.array(weights.mean, dtype=object)
        self.weights[entries] = self.symbols
        self.unknowns = {}
        if len(entries):
            cov = weights.cov[np.ix_(entries, entries)]
            self.unknowns[self.symbols] = sl.Gaussian(weights.mean[entries], cov)

    def __call__(self, *arguments, name=None):
        *first, last = layers_of(self.sizes, self.weights)
        z = [*arguments, 1]
        for W in first:
            z = [*map(sympy.tanh, W @ np.array(z, dtype=object)), 1]
        outputs = last @ np.array(z, dtype=object)
        return outputs[0] if len(outputs) == 1 else sympy.ImmutableMatrix(outputs)


# A cart whose drag a network has learned

v, u = sympy.symbols("v u")
SPEEDS = np.linspace(-3, 3, 2000)
PUSH = np.repeat(np.random.default_rng(0).uniform(-3, 3, 60), 20)


def drag(speed):
    return 0.8 * speed + 0.4 * speed * abs(speed)


def fitted(X, y):
    """Its last layer is fitted by ridge regression, and then given a covariance."""
    net = certain([np.reshape(X, (len(X), -1)).shape[1], 24, 1])
    Phi = hidden(net, X)
    last = np.linalg.solve(Phi.T @ Phi + 1e-2 * np.eye(25), Phi.T @ y)
    weights = sl.Gaussian(np.append(net.weights.mean[:-25], last), 0.0)
    return net.with_weights(weights).with_uncertainty(X, y)


NET = fitted(SPEEDS, drag(SPEEDS) + 0.02 * np.random.default_rng(1).normal(size=2000))


def cart(loss):
    step = sl.Discrete({v: v + 0.1 * (u - loss)}, Q=1e-5)
    return sl.StateSpace(step, sl.Sensor(1.0, R=4e-4), inputs=[u], prior=sl.Gaussian(0, 0.01))


def error(net, factor):
    grid = np.linspace(-1.5, 1.5, 31)
    return np.std(by_hand(net, grid)[:, 0] - factor * drag(grid))
