import numpy as np
import pytest
import sympy
from scipy.integrate import quad_vec, solve_ivp
from scipy.linalg import expm, solve_continuous_lyapunov
from support import WRITINGS, Problem, close, condition, linear_model

import statlin as sl

A = np.array([[-0.3, 2.0, 0.0], [-2.0, -0.1, 1.0], [0.0, 0.0, 0.0]])


def discretised(A, Qc, dt):
    """By quadrature of the defining integrals."""
    Gamma = quad_vec(lambda s: expm(A * s), 0, dt, epsrel=1e-12)[0]
    return (
        expm(A * dt),
        Gamma,
        quad_vec(lambda s: expm(A * s) @ Qc @ expm(A * s).T, 0, dt, epsrel=1e-12)[0],
    )


@pytest.fixture(scope="module")
def uneven():
    p, time = Problem.random(0), np.array([0, 1e-4, 0.3, 0.3, 2.0, 2.1, 5.0, 5.5])
    F, Gamma, Q = map(
        np.array, zip(*(discretised(A, p.Q, dt) for dt in np.diff(time)), strict=True)
    )
    return (
        p,
        time,
        condition(
            F, p.H, Q, p.R, p.mean, p.P, p.y, np.einsum("kij,jl,kl->ki", Gamma, p.B, p.u[:-1])
        ),
    )


@pytest.mark.parametrize("writing", WRITINGS)
def test_a_linear_model_at_uneven_times(uneven, rule, form, writing):
    p, time, exact = uneven
    model = linear_model(writing, A, p.H, p.Q, p.R, p.mean, p.P, p.B, kind=sl.Continuous)
    f, tolerance = (
        sl.GaussianFilter(model, rule=rule, form=form),
        1e-11 if writing in WRITINGS[:2] else 1e-7,
    )
    exact.check(f.filter(p.y, time=time, u=p.u), tolerance=tolerance)
    exact.check(f.smooth(p.y, time=time, u=p.u), "smoothed", tolerance)


@pytest.mark.parametrize("writing", WRITINGS[:2])
def test_a_stiff_model_across_a_long_gap_reaches_its_stationary_law(writing):
    stiff = np.array([[-1e6, 1e3], [0, -1e-3]])
    model = linear_model(writing, stiff, np.eye(2), [1, 2], 1, [5, 5], 1, kind=sl.Continuous)
    belief = sl.KF(model).predict(dt=1e7)
    np.testing.assert_allclose(
        belief.cov, solve_continuous_lyapunov(stiff, -np.diag([1, 2])), rtol=1e-10
    )
    close(belief.mean, [0, 0])


def test_a_controller_gets_the_zero_order_hold():
    B = np.array([[0.0], [1.0], [0.5]])
    F, Gamma, _ = discretised(A, np.eye(3), 0.7)
    for writing in WRITINGS:
        model = linear_model(writing, A, np.eye(3), 1, 1, np.zeros(3), 1, B, kind=sl.Continuous)
        close(model.linearize(np.zeros(3), u=0, dt=0.7).H, np.hstack([F, Gamma @ B]), 1e-7)


@pytest.mark.parametrize("max_step", [None, 0.05])
@pytest.mark.parametrize("writing", ["sympy", "callable"])
def test_a_nonlinear_model_follows_the_moment_equations(form, writing, max_step):
    def rate(x, t):
        return np.array([x[1], np.cos(3 * t) - 9.81 * np.sin(x[0])])

    def moments(t, z):
        J, P = np.array([[0, 1], [-9.81 * np.cos(z[0]), 0]]), z[2:].reshape(2, 2)
        return np.append(rate(z, t), J @ P + P @ J.T + np.diag([0, 0.3]))

    q, w, t = sympy.symbols("q w t")
    f = {q: w, w: sympy.cos(3 * t) - 9.81 * sympy.sin(q)} if writing == "sympy" else rate
    model = sl.StateSpace(
        sl.Continuous(f, Qc=[0, 0.3], max_step=max_step),
        sl.Sensor([1, 0], R=1),
        prior=sl.Gaussian([2, 0], 0.01),
    )
    belief = sl.EKF(model, form=form, t0=1).predict(to=3.5)
    expected = solve_ivp(moments, (1, 3.5), [2, 0, 0.01, 0, 0, 0.01], rtol=1e-12, atol=1e-13).y[
        :, -1
    ]
    close(belief.mean, expected[:2], 1e-6)
    close(belief.cov.ravel(), expected[2:], 1e-6)


def test_dry_friction_needs_a_max_step():
    v = sympy.Symbol("v")

    def stop(**options):
        dynamics = sl.Continuous({v: -sympy.sign(v)}, Qc=0, **options)
        return sl.EKF(
            sl.StateSpace(dynamics, sl.Sensor(1, R=1), prior=sl.Gaussian(1, 0.01))
        ).predict(dt=3)

    with pytest.raises(ValueError, match="max_step"):
        stop()
    assert abs(stop(max_step=0.01).mean[0]) < 1e-3


def test_a_max_step_that_is_too_long_warns():
    dynamics = sl.Continuous(lambda x: -100 * x, Qc=1, max_step=1)
    with pytest.warns(RuntimeWarning, match="max_step"):
        sl.EKF(sl.StateSpace(dynamics, sl.Sensor(1, R=1), prior=sl.Gaussian(1, 1))).predict(dt=1)
