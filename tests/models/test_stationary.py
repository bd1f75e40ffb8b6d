"""The stationary prior, against closed forms, SciPy's solvers and the model's own long run."""

import numpy as np
import pytest
import sympy
from scipy import linalg, optimize
from scipy.stats import multivariate_normal
from support import close, random_cov

import statlin as sl

x, v, u, n, a, q, t, dt = sympy.symbols("x v u n a q t dt")
RNG = np.random.default_rng(0)
A = np.array([[0.5, 0.3, 0], [-0.4, 0.7, 0.1], [0, 0.2, -0.6]])
Q = random_cov(RNG, 3)


def settled(dynamics, sensor=None, **more):
    sensor = sensor or sl.Sensor({"y": x}, R=0.1)
    return sl.StateSpace(dynamics, sensor, prior="stationary", **more)


def ar(coefficient=0.8, variance=0.5):
    return settled(sl.Discrete({x: a * x}, Q=q), params={a: coefficient, q: variance})


def test_matrices_agree_with_the_Lyapunov_solvers():
    sensor = sl.Sensor([1, 0, 0], R=1)
    close(settled(sl.Discrete(A, Q=Q), sensor).prior.cov, linalg.solve_discrete_lyapunov(A, Q))
    rate = A - np.eye(3)
    expected = linalg.solve_continuous_lyapunov(rate, -Q)
    close(settled(sl.Continuous(rate, Qc=Q), sensor).prior.cov, expected)


@pytest.mark.parametrize("kind", [sl.Discrete, sl.Continuous])
def test_prediction_leaves_it_as_it_is(kind):
    f = {x: -x / 2 + v / 3 + 1, v: -x / 4 - a * v + 2 * (u + n)}
    model = settled(kind(f, noise={n: a}), inputs=[u], params={a: 0.3})
    ahead = sl.KF(model).filter([np.nan] * 4, u=np.zeros(4))
    assert np.all(model.prior.mean != 0)
    close(ahead.mean[-1], model.prior.mean)
    close(ahead.cov[-1], model.prior.cov)


def test_states_of_very_different_sizes_keep_their_digits():
    units = np.array([1e-8, 1, 1e8])
    dynamics = sl.Discrete(A * np.outer(units, 1 / units), Q=Q * np.outer(units, units))
    found = settled(dynamics, sl.Sensor([0, 1, 0], R=1)).prior.cov
    close(found / np.outer(units, units), linalg.solve_discrete_lyapunov(A, Q))


def test_a_direction_with_no_noise_has_no_variance():
    model = settled(sl.Discrete({x: x / 3 + n, v: v / 3 + 3 * n}, noise={n: 8}))
    close(model.prior.cov, [[9, 27], [27, 81]])


def test_it_follows_the_parameters_and_the_noise_until_a_prior_is_given():
    model = ar()
    close(model.replace(params={a: 0.5}).prior.cov, [[0.5 / 0.75]])
    close(model.replace(dynamics=sl.Discrete({x: a * x}, Q=1)).prior.cov, [[1 / 0.36]])
    fixed = model.replace(prior=sl.Gaussian(0, 7)).replace(params={a: 0.5})
    close(fixed.prior.cov, [[7]])
    close(fixed.replace(prior="stationary").prior.cov, [[0.5 / 0.75]])


def test_other_dynamics_may_have_other_states():
    dynamics = sl.Discrete({v: v / 2, x: 0 * x}, Q=[3, 1])
    close(ar().replace(dynamics=dynamics).prior.cov, np.diag([4, 1]))


def test_a_step_may_have_any_length_if_that_changes_nothing():
    decay = sympy.exp(-dt / 3)
    close(settled(sl.Discrete({x: decay * x}, Q=2 * (1 - decay**2))).prior.cov, [[2]])
    close(settled(sl.Discrete({x: x - dt * x}, Q=dt, dt=0.5)).prior.cov, [[0.5 / 0.75]])


def test_tune_finds_the_exact_likelihood_of_a_nearly_unstable_series():
    y = ar(0.97).simulate(60, seed=0)[1][:, 0]
    lags = linalg.toeplitz(np.arange(len(y)))

    def cost(point):
        cov = point[1] / (1 - point[0] ** 2) * point[0] ** lags + 0.1 * np.eye(len(y))
        return -multivariate_normal(cov=cov).logpdf(y)

    best = optimize.minimize(cost, [0.9, 0.5], bounds=[(0, 0.999), (0.01, 9)], tol=1e-12)
    fit = sl.tune(ar(0.2, 3.0), y, free=[a, q])
    close([fit.values[a], fit.values[q]], best.x, 1e-3)
    close(fit.loglik, -best.fun, 1e-7)


def test_a_saved_model_still_follows(tmp_path):
    sl.save(ar(), tmp_path / "model.npz")
    close(sl.load(tmp_path / "model.npz").replace(params={a: 0.5}).prior.cov, [[0.5 / 0.75]])


def test_an_augmented_model_starts_from_the_nominal_one():
    joint = sl.augment(ar(), {a: sl.Gaussian(0.5, 0.01)})
    close(joint.replace(params={q: 9}).prior.cov, np.diag([0.5 / 0.36, 0.01]))
    with pytest.raises(ValueError, match="no unknowns"):
        joint.replace(prior="stationary")


def test_its_mean_must_lie_within_the_bounds():
    dynamics = sl.Discrete({x: x / 2 + 1}, Q=0.03)
    model = settled(dynamics, bounds={x: (1, 3)})
    close([model.prior.mean[0], model.prior.cov[0, 0]], [2, 0.04])
    with pytest.raises(ValueError, match="bound"):
        settled(dynamics, bounds={x: (3, None)})


@pytest.mark.parametrize(
    ("dynamics", "message"),
    [
        (sl.Discrete({x: -1.1 * x}, Q=1), "unstable.*1.1"),
        (sl.Discrete({x: x}, Q=1), "unstable"),
        (sl.Continuous({x: v, v: -2 * x}, Qc=1), "unstable"),
        (sl.Continuous({x: x / 2}, Qc=1), "unstable.*0.5"),
        (sl.Discrete({x: sympy.sin(x) / 2}, Q=1), "not linear"),
        (sl.Discrete({x: x * n}, noise={n: 0.1}), "not linear"),
        (sl.Discrete(lambda x: x / 2, Q=1), "callable"),
        (sl.Discrete({x: x / 2 + t}, Q=1), "never change"),
        (sl.Discrete({x: x * u}, Q=1), "never change"),
        (sl.Discrete({x: x / 2}, Q=x**2), "never change"),
        (sl.Discrete({x: x / 2 + u * n}, noise={n: 1}), "never change"),
        (sl.Discrete({x: x - dt * x / 2}, Q=dt), "give Discrete dt"),
    ],
)
def test_dynamics_that_never_settle_are_refused(dynamics, message):
    with pytest.raises(ValueError, match=f"stationary.*{message}"):
        settled(dynamics, inputs=[u])


def test_any_other_word_is_refused():
    with pytest.raises(TypeError, match='Gaussian or "stationary"'):
        ar().replace(prior="steady")
