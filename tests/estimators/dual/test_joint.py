"""Dual estimation, against plain dense algebra, hand-made joint models and sampling."""

import numpy as np
import pytest
from plants import PRIOR, a, b, c, plant, record, unknowns, x
from scipy.linalg import block_diag
from support import CURVES, close, forward, random_cov

import statlin as sl
from statlin.cli.demo import pendulum


def network(z, w, hidden):
    """V φ(W z) + L z for each row, with the weights as [W; L; V]."""
    z = np.column_stack([z, np.ones(len(z))])
    d = z.shape[1]
    W, L, V = w[:, : hidden * d].reshape(-1, hidden, d), w[:, hidden * d : -hidden], w[:, -hidden:]
    return np.sum(V * CURVES["erf"](np.einsum("sij,sj->si", W, z)), axis=1) + np.sum(L * z, axis=1)


def joint_step(s, u):
    """The whole transition of [x, v, c, 15 weights, 8 weights], for each row of s."""
    first = 0.1 + 0.3 * network(
        np.column_stack([s[:, 0] * s[:, 1] / 2, np.full(len(s), u / 0.5)]), s[:, 3:18], 3
    )
    moved = (
        0.9 * s[:, 0] + 0.1 * s[:, 1],
        0.8 * s[:, 1] + u + first * np.cos(s[:, 0]) + s[:, 2] * s[:, 0],
    )
    return np.column_stack([*moved, s[:, 2:]])


def joint_output(s):
    return s[:, :1] - 0.2 + 0.2 * network(s[:, 1:2], s[:, 18:], 2)[:, None]


@pytest.mark.parametrize("writing", ["sympy", "callable"])
@pytest.mark.parametrize("rule", [sl.Taylor(), sl.Unscented(alpha=0.3)])
def test_the_joint_model_equals_one_written_out_by_hand(rule, form, writing):
    joint, (y, inputs) = sl.augment(plant(writing), unknowns(), drift={c: 1e-3, b: 0.01}), record()
    Q = np.r_[0.01, 0.02, 1e-3, np.zeros(15), 0.01 * joint.prior.std[18:] ** 2]
    dynamics = sl.Discrete(lambda x, u: joint_step(x[None], u[0])[0], Q=Q)
    by_hand = sl.StateSpace(
        dynamics,
        sl.Sensor(lambda x: joint_output(x[None])[0], R=0.05),
        prior=joint.prior,
        inputs="u",
    )
    for run in ("filter", "smooth"):
        found, expected = (
            getattr(sl.GaussianFilter(m, rule=rule, form=form), run)(y, u=inputs)
            for m in (joint, by_hand)
        )
        close(found.mean, expected.mean[:, :3], 1e-7)
        close(found.cov, expected.cov[:, :3, :3], 1e-7)
        close(found.final.cov, expected.final.cov, 1e-7)
    assert list(found.to_frame()) == ["x", "x_std", "v", "v_std", "c", "c_std"]


@pytest.mark.parametrize(
    "rule", [sl.Taylor(), sl.Moments(), sl.Moments(spread=0.5, omega_scale=0.25)]
)
def test_the_structured_step_equals_the_plain_dense_one(rule, form):
    joint, (y, inputs) = sl.augment(plant(), unknowns()), record()
    m, P, Q = joint.prior.mean, joint.prior.cov, np.diag(np.r_[0.01, 0.02, np.zeros(24)])
    for k in range(len(y)):
        if k:
            H, offset, Omega = joint.linearize(sl.Gaussian(m, P), u=inputs[k - 1], rule=rule)
            m, P = H @ np.append(m, inputs[k - 1]) + offset, H[:, :-1] @ P @ H[:, :-1].T + Q + Omega
        H, offset, Omega = joint.linearize(sl.Gaussian(m, P), u=0, sensor="sensor", rule=rule)
        H = H[:, :-1]
        S = H @ P @ H.T + Omega + 0.05
        K = P @ H.T / S
        m, P = m + K @ (y[k] - H @ m - offset), P - K @ S @ K.T
    final = sl.DualFilter(joint, rule=rule, form=form).filter(y, u=inputs).final
    close(final.mean, m)
    close(final.cov, P)
    assert np.abs(final.cov[:2, 3:]).max() > 1e-3


def against_sampling(model, at, function, tolerance, **options):
    samples = np.random.default_rng(1).multivariate_normal(at.mean, at.cov, 200_000)
    values = function(samples)
    H, offset, Omega = model.linearize(at, rule=sl.Moments(), **options)
    outputs, size, std = values.shape[1], len(at.mean), values.std(axis=0)
    H, Omega = H[:outputs, :size], Omega[:outputs, :outputs]
    assert np.abs((H @ at.mean + offset[:outputs] - values.mean(axis=0)) / std).max() < tolerance
    close(H @ at.cov @ H.T + Omega, np.atleast_2d(np.cov(values.T)), 2 * tolerance)
    cross = (values - values.mean(axis=0)).T @ (samples - at.mean) / len(samples)
    assert np.abs((H @ at.cov - cross) / np.outer(std, at.std)).max() < 2 * tolerance


def correlated(mean, scale):
    """A belief in which every entry is strongly correlated with every other."""
    rng = np.random.default_rng(2)
    return sl.Gaussian(
        mean + 0.5 * rng.normal(size=len(mean)), scale * (random_cov(rng, len(mean)) + 0.7)
    )


def test_moments_of_an_unknown_function_whose_input_and_weights_are_correlated():
    model = sl.StateSpace(
        sl.Discrete({x: a}, Q=0), sl.Sensor(1, R=1), prior=sl.Gaussian(0, 1), params={a: 0}
    )
    joint = sl.augment(model, {a: sl.UnknownFunction([x], hidden=4, seed=0)})
    against_sampling(
        joint,
        correlated(joint.prior.mean, 0.03),
        lambda s: network(s[:, :1], s[:, 1:], 4)[:, None],
        0.02,
    )


@pytest.mark.parametrize("name", ["tanh", "gelu"])
def test_moments_of_a_deep_network_as_the_dynamics(name):
    sizes = [2, 4, 3, 2]
    bnn = sl.BNN(sizes, activation=name, seed=0)
    joint = sl.augment(sl.StateSpace(sl.Discrete(bnn, Q=0), sl.Sensor([1, 0], R=1), prior=PRIOR))
    against_sampling(
        joint,
        correlated(joint.prior.mean, 0.0015),
        lambda s: forward(sizes, CURVES[name], s[:, 2:], s[:, :2]),
        0.025,
    )


def test_a_network_that_is_not_learned_adds_its_uncertainty(rule, form):
    bnn, point = sl.BNN([3, 5, 2], activation="tanh", seed=0), sl.Gaussian([0.3, -0.4], 0)
    bnn = bnn.with_weights(correlated(bnn.weights.mean, 0.1))
    model = sl.StateSpace(sl.Discrete(bnn, Q=0.1), sl.Sensor([1, 0], R=1), prior=point)
    belief, expected = (
        sl.GaussianFilter(model, rule=rule, form=form).predict(u=0.7),
        bnn.predict([[0.3, -0.4, 0.7]]),
    )
    close(belief.mean, expected.mean[0])
    close(belief.cov, expected.cov[0] + 0.1 * np.eye(2))


@pytest.mark.parametrize("kind", [sl.Discrete, sl.Continuous])
def test_a_drifting_constant_is_one_more_state(rule, form, kind):
    name, rest, time = "Q" if kind is sl.Discrete else "Qc", kind is sl.Discrete, np.arange(25.0)
    model = sl.StateSpace(
        kind({x: a - 0.5 * x}, **{name: 0.1}),
        sl.Sensor(1, R=0.2),
        prior=sl.Gaussian(0, 1),
        params={a: 9},
    )
    joint = sl.augment(model, {"a": sl.Gaussian(1, 2)}, drift=0.3)
    by_hand = sl.StateSpace(
        kind([[-0.5, 1], [0, rest]], **{name: [0.1, 0.3]}),
        sl.Sensor([1, 0], R=0.2),
        prior=sl.Gaussian([0, 1], [1, 2]),
    )
    found, expected = (
        sl.GaussianFilter(joint, rule=rule, form=form).smooth(record()[0], time=time),
        sl.KF(by_hand).smooth(record()[0]),
    )
    close(found.mean, expected.mean)
    close(found.cov, expected.cov)
    close(joint.posterior(found.final)[a].mean, expected.final.mean[1:])


def test_unknown_functions_inside_continuous_dynamics():
    joint, (y, inputs) = sl.augment(plant(kind=sl.Continuous), unknowns()), record(8)
    rate = lambda x, u: np.append(joint_step(x[None], u[0])[0, :2], np.zeros(24))
    dynamics = sl.Continuous(rate, Qc=np.r_[0.01, 0.02, np.zeros(24)])
    by_hand = sl.StateSpace(
        dynamics,
        sl.Sensor(lambda x: joint_output(x[None])[0], R=0.05),
        prior=joint.prior,
        inputs="u",
    )
    found, expected = (
        sl.EKF(m).filter(y, u=inputs, time=0.2 * np.arange(8)).final for m in (joint, by_hand)
    )
    close(found.mean, expected.mean, 1e-6)
    close(found.cov, expected.cov, 1e-6)


def test_the_posterior_and_the_frozen_model_agree_with_the_weights():
    joint, (y, inputs) = sl.augment(plant(), unknowns()), record()
    final = sl.DualFilter(joint, rule=sl.Taylor()).filter(y, u=inputs).final
    X, s = np.array([[0.3, -0.2], [1.0, 0.4]]), np.r_[0.5, -0.3, final.mean[2:]]
    learned = joint.posterior(final)["a"].predict(X)
    close(
        learned.mean[:, 0], 0.1 + 0.3 * network(X / [2, 0.5], np.tile(final.mean[3:18], (2, 1)), 3)
    )
    step = 1e-6 * np.eye(26)
    J = (joint_step(s + step, 0.2) - joint_step(s - step, 0.2)).T[:2] / 2e-6
    for uncertainty in (True, False):
        H, offset, Omega = joint.freeze(final, uncertainty=uncertainty).linearize(s[:2], u=0.2)
        close(H @ [0.5, -0.3, 0.2] + offset, joint_step(s[None], 0.2)[0, :2])
        close(H[:, :2], J[:, :2])
        close(Omega, uncertainty * J @ block_diag(np.zeros((2, 2)), final.cov[2:, 2:]) @ J.T)


def test_a_frozen_function_is_what_the_moments_learned_under_every_rule(rule, form):
    model = sl.StateSpace(
        sl.Discrete({x: a}, Q=0.1), sl.Sensor(1, R=0.1), prior=sl.Gaussian(0, 1), params={a: 0.5}
    )
    joint = sl.augment(model, {a: sl.UnknownFunction([x], hidden=4, seed=0)})
    final = sl.DualFilter(joint).filter(record()[0]).final
    frozen, expected = (
        joint.freeze(final).replace(prior=sl.Gaussian(0.8, 0)),
        joint.posterior(final)["a"].predict([0.8]),
    )
    belief = sl.GaussianFilter(frozen, rule=rule, form=form).predict()
    close(belief.mean, expected.mean[0])
    close(belief.cov, expected.cov[0] + 0.1)


def test_a_network_as_the_sensor_comes_back_trained():
    model = sl.StateSpace(
        sl.Discrete(1, Q=0),
        sl.Sensor(sl.BNN([2, 8, 1], activation="tanh", seed=0), R=0.01),
        prior=sl.Gaussian(0, 0),
        inputs="u",
    )
    joint, inputs = sl.augment(model), np.random.default_rng(0).uniform(-2, 2, 300)
    final = sl.DualFilter(joint).filter(np.sin(inputs), u=inputs).final
    for bnn in (joint.posterior(final)["sensor"], joint.freeze(final).sensors.h):
        close(bnn.predict([[0, -1], [0, 0.5]]).mean[:, 0], np.sin([-1, 0.5]), 0.15)
    close(sl.augment(joint.freeze(final)).prior.cov[1:, 1:], final.cov[1:, 1:])


def test_one_function_with_two_outputs():
    joint = sl.augment(plant(), {(a, b): sl.UnknownFunction([x], scale=[1, 3], seed=0)})
    posterior = joint.posterior(joint.prior)
    both = posterior[a, b].predict([0.5])
    close(both.mean, [[0.1, -0.2]])
    close(both.std[:, 1:], 3 * posterior["a"].predict([0.5]).std)


def test_replace_keeps_the_unknowns():
    joint = sl.augment(plant(), unknowns())
    moved = joint.replace(prior=sl.Gaussian([1, 2], 3), params={a: 0.5})
    close(moved.prior.mean, np.r_[1, 2, joint.prior.mean[2:]])
    close(moved.posterior(moved.prior)["a"].predict([[0, 0]]).mean, [[0.5]])


@pytest.mark.parametrize(
    ("changes", "given", "message"),
    [
        ({}, {"k": sl.Gaussian(0, 1)}, "'k' must be one of the params"),
        ({}, {a: sl.UnknownFunction(["speed"])}, "mentions \\['speed'\\]"),
        ({}, {a: sl.Gaussian([0, 0], 1)}, r"shape \(1,\)"),
        ({}, {}, "nothing to learn"),
        ({"params": {"k": 1}}, {"k": sl.Gaussian(0, 1)}, "appears in no f or h"),
        ({"sensors": sl.Sensor([1, 0], R=a**2)}, {a: sl.UnknownFunction([x])}, "only in f and h"),
    ],
)
def test_unknowns_that_cannot_work_are_refused(changes, given, message):
    with pytest.raises(ValueError, match=message):
        sl.augment(plant().replace(**changes), given)


def test_the_pendulum_is_tracked_nearly_as_well_as_with_its_friction_known():
    close(pendulum.simulate(0).y[:3], [-0.01531885, -0.00835494, 0.00053341], 1e-6)
    records = [pendulum.simulate(seed) for seed in range(20)]
    runs = [
        sl.DualFilter(pendulum.joint_model(seed)).filter(r.y, u=r.u)
        for seed, r in enumerate(records)
    ]
    rmse, nees = np.median(
        [pendulum.scores(*pair) for pair in zip(runs, records, strict=True)], axis=0
    )
    assert rmse <= 0.020
    assert 1.5 <= nees <= 2.5
