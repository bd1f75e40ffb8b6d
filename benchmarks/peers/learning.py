"""Problems with weights: a network on its own, and one inside a pendulum."""

from dataclasses import dataclass, replace

import numpy as np
from contest import Entry
from linear import jitted
from turning import stepwise

import statlin as sl

INPUTS, UNITS, NOISE = 8, 50, 0.1
BNN = sl.BNN([INPUTS, UNITS, 1], seed=0)
DT, Q, R = 0.02, [1e-6, 1e-4], 1e-3


@dataclass(frozen=True)
class Samples:
    X: np.ndarray
    y: np.ndarray

    def cut(self, rows):
        return Samples(self.X[:rows], self.y[:rows])


def samples(count, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(count, INPUTS))
    signal = np.sin(X[:, 0]) + abs(X[:, 1]) - 0.5 * X[:, 2]
    return Samples(X, signal + np.sqrt(NOISE) * rng.normal(size=count))


HELD_OUT = samples(500, seed=1)


def held_out_error(predicted):
    return np.sqrt(np.mean((np.ravel(predicted) - HELD_OUT.y) ** 2))


def error_ratio(found, expected):
    """For learners that differ in method: by what share their held-out errors differ."""
    return max(found / expected, expected / found) - 1


def _one_pass(p, answer, **options):
    learner = sl.BNNLearner(BNN, R=NOISE, **options)
    return Entry(lambda: learner.fit(p.X, p.y, passes=1, learn_prior=False), len(p.y), answer)


def ours_dense(p):
    """One sample at a time, under the rule that the peers have."""

    def answer(learner):
        return learner.bnn.weights.mean, learner.bnn.weights.cov

    return _one_pass(p, answer, form="dense", rule=sl.Taylor())


def ours_blocks(p):
    return _one_pass(p, lambda fit: held_out_error(fit.predict(HELD_OUT.X).mean), form="neuron")


def _network(w, x):
    import jax.numpy as jnp

    first, last = w[: -UNITS - 1].reshape(UNITS, INPUTS + 1), w[-UNITS - 1 :]
    return jnp.maximum(first[:, :-1] @ x + first[:, -1], 0) @ last[:-1] + last[-1]


def rank_one(p):
    """No library's: the least arithmetic that a dense update needs, written in JAX."""
    import jax

    def step(belief, sample):
        (w, P), (x, y) = belief, sample
        value, slope = jax.value_and_grad(_network)(w, x)
        cross = P @ slope
        gain = cross / (slope @ cross + NOISE)
        return (w + gain * (y - value), P - gain[:, None] * cross), None

    prior = BNN.weights.mean, BNN.weights.cov
    return jitted(lambda *given: jax.lax.scan(step, *given)[0], len(p.y), prior, (p.X, p.y))


def dynamax(p):
    from dynamax import nonlinear_gaussian_ssm as ssm

    mean, cov = BNN.weights.mean, BNN.weights.cov
    sense, noise = lambda w, x: _network(w, x)[None], np.array([[NOISE]])
    params = ssm.ParamsNLGSSM(mean, cov, lambda w, x: w, 0 * cov, sense, noise)

    def run(X, y):
        found = ssm.extended_kalman_filter(params, y[:, None], X)
        return found.filtered_means[-1], found.filtered_covariances[-1]

    return jitted(run, len(p.y), p.X, p.y)


def pytagi(p):
    """One sample at a time, in its own single precision."""
    from pytagi import manual_seed, nn

    X, y, noise = (np.float32(part) for part in (p.X, p.y[:, None], [NOISE]))

    def run():
        manual_seed(0)
        net = nn.Sequential(nn.Linear(INPUTS, UNITS), nn.ReLU(), nn.Linear(UNITS, 1))
        net.set_threads(1)  # or its layers start threads for every sample
        updater = nn.OutputUpdater(net.device)
        for x, target in zip(X, y, strict=True):
            net(x)
            updater.update(net.output_z_buffer, target, noise, net.input_delta_z_buffer)
            net.backward()
            net.step()
        return net

    return Entry(
        run, len(y), lambda net: held_out_error([net(x)[0] for x in np.float32(HELD_OUT.X)])
    )


@dataclass(frozen=True)
class Joint:
    model: sl.StateSpace
    y: np.ndarray

    def cut(self, rows):
        return replace(self, y=self.y[:rows])


def joint(weights, rows):
    """A pendulum with an unknown force, which has four weights for each unit and three more."""
    import sympy

    q, w, force = sympy.symbols("q w force")
    model = sl.StateSpace(
        sl.Discrete({q: q + DT * w, w: w + DT * (force - 9.81 * sympy.sin(q) - 0.3 * w)}, Q=Q),
        sl.Sensor([[1, 0]], R=R),
        params={force: 0.0},
        prior=sl.Gaussian([1, 0], 0.01),
    )
    unknown = sl.UnknownFunction([q, w], hidden=(weights - 3) // 4, seed=0)
    return Joint(sl.augment(model, {force: unknown}), model.simulate(rows, seed=0)[1])


def ours_joint(p, rule):
    f = sl.DualFilter(p.model, rule=rule)
    return Entry(lambda: f.filter(p.y), len(p.y), lambda result: (result.mean, result.cov))


def filterpy_joint(p):
    from filterpy.kalman import ExtendedKalmanFilter
    from scipy.special import erf

    prior = p.model.prior
    size, units = len(prior.mean), (len(prior.mean) - 5) // 4

    class Peer(ExtendedKalmanFilter):
        def predict_x(self, u=0):
            (q, w), (W, L, V) = self.x[:2], np.split(self.x[2:], [3 * units, 3 * units + 3])
            z, W = np.array([q, w, 1.0]), W.reshape(units, 3)
            a = W @ z
            hidden, back = erf(np.sqrt(np.pi) / 2 * a), V * np.exp(-np.pi / 4 * a**2)
            own = (back @ W + L)[:2] - [9.81 * np.cos(q), 0.3]
            self.F[1] = DT * np.concatenate([own, np.outer(back, z).ravel(), z, hidden])
            self.F[1, 1] += 1
            self.x[:2] = q + DT * w, w + DT * (V @ hidden + L @ z - 9.81 * np.sin(q) - 0.3 * w)

    peer, H = Peer(size, 1), np.eye(1, size)
    peer.F[0, 1], peer.Q, peer.R = DT, np.diag(np.pad(Q, (0, size - 2))), np.array([[R]])
    return stepwise(peer, prior.mean, prior.cov, p.y, 2, HJacobian=lambda x: H, Hx=lambda x: x[:1])
