"""Our models in filterpy's filters, and our filters in its banks. CI also runs this on 1.4.5."""

import copy
import pickle
import subprocess
import sys

import numpy as np
import pytest
import sympy
from filterpy.common import Saver
from filterpy.kalman import (
    ExtendedKalmanFilter,
    IMMEstimator,
    KalmanFilter,
    MerweScaledSigmaPoints,
    MMAEFilterBank,
    UnscentedKalmanFilter,
)
from support import close

import statlin as sl
from statlin.filterpy import Adapter, wrap

F, B, H = np.array([[1.0, 0.5], [0.0, 0.9]]), np.array([[0.1], [0.5]]), np.array([[1.0, 0.0]])
X0, P0 = np.array([0.3, -0.2]), np.array([[2.0, 0.3], [0.3, 1.0]])
RNG = np.random.default_rng(0)
Z, U = np.cumsum(RNG.normal(size=12)), RNG.normal(size=12)
HOSTS = ["kf", "ekf", "ukf"]
a, w, torque, friction = sympy.symbols("a w torque friction")


def linear(q=0.1, B=None):
    return sl.StateSpace(sl.Discrete(F, Q=q, B=B), sl.Sensor(H, R=0.4), prior=sl.Gaussian(X0, P0))


def theirs(q=0.1, B=None, is_column=False):
    kf = KalmanFilter(2, 1)
    kf.x, kf.P = (X0[:, None] if is_column else X0).copy(), P0.copy()
    kf.F, kf.B, kf.H, kf.Q, kf.R = F, B, H, q * np.eye(2), 0.4 * np.eye(1)
    return kf


def pendulum(start=0.3, **changes):
    return sl.StateSpace(
        sl.Continuous({a: w, w: torque - 2 * sympy.sin(a) - friction * w}, Qc=[0, 0.02]),
        sl.Sensor({"angle": a}, R=0.01 + 0.01 * w**2, angles=[0]),
        inputs=[torque],
        params={friction: 0.1},
        angles=[a],
        prior=sl.Gaussian([start, 0.5], 0.05),
    ).replace(**changes)


def learned_plant():
    bnn = sl.BNN([3, 4, 2], activation="tanh", prior_var=0.05, seed=0)
    return sl.StateSpace(sl.Discrete(bnn, Q=0.01), sl.Sensor(H, R=0.4), prior=sl.Gaussian(X0, 0.1))


def joint():
    return sl.augment(
        pendulum(), {friction: sl.UnknownFunction([w], hidden=2, scale=0.2, seed=0)}, drift=0.01
    )


def same_state(host, belief, tolerance=1e-9):
    close(np.ravel(host.x), belief.mean, tolerance)
    close(host.P, belief.cov, tolerance)


@pytest.mark.parametrize("is_column", [False, True])
@pytest.mark.parametrize("name", HOSTS)
def test_a_linear_model_in_each_host_is_filterpys_own_filter(name, is_column):
    host, plain = getattr(Adapter(linear(B=B)), name)(), theirs(B=B)
    kinds = dict(
        zip(HOSTS, (KalmanFilter, ExtendedKalmanFilter, UnscentedKalmanFilter), strict=True)
    )
    assert isinstance(host, kinds[name])
    host.x = host.x[:, None] if is_column else host.x
    for k, (z, u) in enumerate(zip(Z, U, strict=True)):
        for kf in (host, plain):
            kf.predict(u=np.array([u]) if k % 3 else None)
            kf.update(None if k == 4 else z)
            kf.update(z + 1, R=2.0)  # a second update, on which a plain UKF goes wrong
        close(np.ravel(host.x), plain.x)
        close(host.P, plain.P)
        close(host.log_likelihood, plain.log_likelihood)
    assert host.x.shape == ((2, 1) if is_column and name != "ukf" else (2,))


MODELS = {
    "pendulum": pendulum,
    "across pi": lambda: pendulum(3.0),
    "learned plant": learned_plant,
    "joint": joint,
    "frozen": lambda: joint().freeze(joint().prior),
    "constant": lambda: sl.augment(pendulum(), {friction: sl.Gaussian(0.1, 0.01)}, drift=0.1),
    "callable": lambda: pendulum(
        dynamics=sl.Discrete(
            lambda x, u, t, dt: x + dt * np.array([x[1], u[0] - np.sin(x[0] + t)]),
            Q=lambda x, dt: dt * (0.1 + x**2),
        ),
        states=["a", "w"],
    ),
    "by row": lambda: linear(B=B).replace(
        dynamics=sl.Discrete(F * np.linspace(0.5, 1, 8)[:, None, None], Q=0.1, B=B),
        sensors=sl.Sensor(H, R=np.linspace(1, 2, 8)[:, None, None]),
    ),
}


@pytest.mark.parametrize("name", HOSTS)
@pytest.mark.parametrize("model", MODELS)
def test_any_model_in_a_host_follows_our_filter(model, name):
    model = MODELS[model]()
    host = getattr(Adapter(model, dt=0.1), name)()
    ours = (sl.UKF if name == "ukf" else sl.EKF)(model)
    ys = model.simulate(0.1 * np.arange(7), u=U[:7], seed=1)[1]
    ours.update(ys[0], t=0.0, u=U[0])
    host.update(ys[0], u=U[0])
    for y, u in zip(ys[1:], U, strict=False):
        ours.predict(dt=0.1, u=u)
        host.predict(u=u)
        same_state(host, ours.state, 1e-6)
        found = ours.update(y)
        host.update(y)
        same_state(host, ours.state, 1e-6)
        close(host.log_likelihood, found.loglik, 1e-5)


def test_two_sensors_stand_side_by_side():
    sensors = {"x": sl.Sensor(H, R=0.4), "turn": sl.Sensor([[0, 1]], R=0.1, angles=[0])}
    model = linear().replace(sensors=sensors)
    ours = sl.KF(model)
    ours.update([0.5, 2 * np.pi - 0.1])
    for name in HOSTS:
        host = getattr(Adapter(model), name)()
        host.update(np.array([[0.5], [2 * np.pi - 0.1]]))
        same_state(host, ours.state)


@pytest.mark.parametrize("name", HOSTS)
def test_weights_of_a_linear_network_end_at_the_regression_posterior(name):
    bnn, X = sl.BNN([2, 1], prior_var=2.0, seed=0), RNG.normal(size=(12, 2))
    host = getattr(Adapter(bnn, R=0.3), name)()
    for x, y in zip(X, Z, strict=True):
        host.predict()
        host.update(y, u=x)
    A = np.column_stack([X, np.ones(12)])
    cov = np.linalg.inv(np.eye(3) / 2 + A.T @ A / 0.3)
    same_state(host, sl.Gaussian(cov @ (bnn.weights.mean / 2 + A.T @ Z / 0.3), cov))


def test_a_hidden_layer_is_linearized_at_the_hosts_present_belief():
    bnn, rule = sl.BNN([1, 4, 1], activation="tanh", seed=0), sl.Moments(spread=0.5)
    host, by_hand = Adapter(bnn, R=0.1).kf(rule=rule), KalmanFilter(13, 1)
    by_hand.x, by_hand.P = np.array(bnn.weights.mean), np.array(bnn.weights.cov)
    for x in U:
        host.update(np.sin(x), u=x)
        H, b, Omega = bnn.linearize([x], sl.Gaussian(by_hand.x, by_hand.P), rule=rule)
        by_hand.update(np.sin(x) - b, R=0.1 + Omega, H=H)
    same_state(host, sl.Gaussian(by_hand.x, by_hand.P))


def test_the_functions_serve_filters_that_the_user_sets_up():
    adapter, x = Adapter(linear(B=B)), np.array([1.0, 2.0])
    close(adapter.fx(x[:, None], u=3.0), (F @ x + 3 * B[:, 0])[:, None])
    ukf = UnscentedKalmanFilter(
        2, 1, 1.0, adapter.hx, adapter.fx, MerweScaledSigmaPoints(2, 1, 2, 0)
    )
    ukf.x, ukf.P, ukf.Q, ukf.R = X0.copy(), P0.copy(), np.zeros((2, 2)), 0.4 * np.eye(1)
    ekf, plain = ExtendedKalmanFilter(2, 1), theirs(q=0, B=B)
    ukf.predict(u=[3.0])
    plain.predict(np.array([3.0]))
    ekf.x, ekf.P, ekf.R = plain.x[:, None], plain.P, plain.R
    ukf.update(1.0)
    plain.update(1.0)
    ekf.update(np.array([[1.0]]), adapter.HJacobian, adapter.hx, residual=adapter.residual_z)
    close(ukf.x, plain.x)
    close(ekf.x, plain.x[:, None])


@pytest.mark.parametrize("name", HOSTS)
def test_a_hosts_noise_can_be_edited(name):
    host, plain = getattr(Adapter(linear()), name)(), theirs(q=0.7)
    host.Q, plain.R = 0.7, 3 * plain.R  # a scalar means scalar·I
    host.R *= 3
    for kf in (host, plain):
        for z in Z[:3]:
            kf.predict()
            kf.update(z)
    close(host.P, plain.P)


@pytest.mark.parametrize("name", ["kf", "ukf"])
def test_batch_filter_keeps_linearizing(name):
    model = pendulum(dynamics=sl.Continuous({a: w, w: -sympy.sin(a)}, Qc=0.1), inputs=())
    ours = (sl.EKF if name == "kf" else sl.UKF)(model, t0=-0.2)
    means = getattr(Adapter(model, dt=0.2), name)().batch_filter(Z[:5, None] / 9)[0]
    close(means, ours.filter(Z[:5] / 9, time=0.2 * np.arange(5)).mean, 1e-6)


@pytest.mark.parametrize("name", HOSTS)
def test_hosts_can_be_recorded_copied_and_pickled(name):
    host = getattr(Adapter(pendulum(), dt=0.1), name)()
    saver, seen = Saver(host), []
    for z in Z[:3] / 9:
        host.predict(u=0.2)
        host.update(z)
        saver.save()
        seen.append(host.x.copy())
    close(saver.x, seen)
    others = [copy.deepcopy(host), pickle.loads(pickle.dumps(host))]
    for each in (host, *others):
        each.predict(u=1.0)
    for other in others:
        close(other.x, host.x, 1e-14)


def test_hosts_refuse_what_they_would_get_wrong():
    for name in HOSTS:
        host = getattr(Adapter(sl.constant_velocity("x", Qc=1, R=1)), name)()
        with pytest.raises(ValueError, match="finite P"):
            host.predict()
        host.P = np.eye(2)
        with pytest.raises(ValueError, match="z must be finite"):
            host.update(np.nan)
        with pytest.raises(ValueError, match=r"z must have shape \(1,\)"):
            host.update([1.0, 2.0])
        with pytest.raises(ValueError, match="no inputs"):
            host.predict(u=1.0)
        assert host.t == 0
        close(host.P, np.eye(2))
        with pytest.raises(ValueError, match="u must be given"):
            getattr(Adapter(sl.BNN([1, 1]), R=1), name)().update(1.0)
    host = Adapter(linear()).kf()
    with pytest.raises(ValueError, match="H comes from the model"):
        host.update(1.0, H=H)
    with pytest.raises(TypeError, match="rts_smoother"):
        host.rts_smoother([], [])
    host.F[0, 1] = 7.0
    with pytest.raises(ValueError, match="F comes from the model"):
        host.predict()
    with pytest.raises(TypeError, match="R must be given"):
        Adapter(sl.BNN([1, 1]))
    with pytest.raises(TypeError, match="go with a BNN"):
        Adapter(linear(), R=1)
    with pytest.raises(ValueError, match="own step"):
        Adapter(linear().replace(dynamics=sl.Discrete(F, Q=1, dt=0.5)), dt=1)


@pytest.mark.parametrize("is_column", [False, True])
@pytest.mark.parametrize("kind", [sl.KF, sl.UKF, sl.DualFilter])
def test_wrapped_filters_in_an_imm_match_filterpys_own(kind, is_column, form):
    ours = [wrap(kind(linear(q, B), form=form)) for q in (0.01, 2.0)]
    for each in ours:
        each.x = each.x[:, None] if is_column else each.x
    switch = np.array([[0.9, 0.1], [0.3, 0.7]])
    banks = [
        IMMEstimator(filters, [0.5, 0.5], switch)
        for filters in (ours, [theirs(q, B, is_column) for q in (0.01, 2.0)])
    ]
    for k, (z, u) in enumerate(zip(Z, U, strict=True)):
        for bank in banks:
            bank.predict(np.reshape(u, (1, 1) if is_column else 1) if k % 2 else None)
            bank.update(z)
        for name in ("x", "P", "mu"):
            close(getattr(banks[0], name), getattr(banks[1], name))
    banks[0].predict()
    expected = banks[0].cbar.copy()
    banks[0].update(None)
    close(banks[0].mu, expected)


def test_wrapped_filters_in_an_mmae_bank_match_filterpys_own():
    banks = [
        MMAEFilterBank([make(q) for q in (0.01, 2.0)], [0.5, 0.5], dim_x=2)
        for make in (lambda q: wrap(sl.KF(linear(q))), theirs)
    ]
    for k, z in enumerate(Z):
        for bank in banks:
            bank.predict()
            bank.update(z, R=0.9 if k % 2 else None)
        close(banks[0].x, banks[1].x)
        close(banks[0].p, banks[1].p)
    banks[0].update(1e6)
    assert all(each.likelihood > 0 for each in banks[0].filters)
    close(banks[0].p.sum(), 1.0)


def test_a_dual_filter_learns_inside_a_bank_as_it_does_alone():
    alone = sl.DualFilter(joint())
    imm = IMMEstimator([wrap(alone.copy(), dt=0.1) for _ in "ab"], [0.2, 0.8], np.full((2, 2), 0.5))
    saver = Saver(imm)
    for z, u in zip(Z / 9, U, strict=True):
        imm.predict(u)
        imm.update(z)
        saver.save()
        alone.predict(dt=0.1, u=u)
        alone.update(z)
    same_state(imm, alone.state)
    assert saver.filters[0][0].filter.t == pytest.approx(0.1)
    weights = imm.filters[0].filter.model.posterior(imm.filters[0].filter.state)
    close(
        weights["friction"].predict([1.0]).mean,
        joint().posterior(alone.state)["friction"].predict([1.0]).mean,
    )


def test_edits_in_place_reach_the_filter(form):
    ours, plain = wrap(sl.KF(linear(), form=form)), theirs()
    for k, z in enumerate(Z):
        for kf in (ours, plain):
            if k % 2:
                kf.P[1:, 1:] *= 1000
            kf.predict()
            if k % 3:
                kf.x[1] = 0.0
            kf.update(z)
        for name in ("x", "P", "x_prior", "P_prior", "x_post", "P_post", "y", "S", "K", "z"):
            close(getattr(ours, name), getattr(plain, name))
        for name in ("likelihood", "log_likelihood", "mahalanobis"):
            close(getattr(ours, name), getattr(plain, name))
    same_state(ours, ours.filter.state)


def test_an_unedited_wrapper_keeps_the_factor_and_the_diffuse_start():
    model = sl.constant_velocity("x", Qc=1e-12, R=1e-10)
    ours, alone = wrap(sl.KF(model), dt=0.5), sl.KF(model)
    for z in Z:
        ours.predict()
        ours.update(z)
        alone.predict(dt=0.5)
        alone.update(z)
    assert np.array_equal(ours.P, alone.state.cov)


@pytest.mark.parametrize("is_column", [False, True])
def test_saver_keeps_each_step(is_column):
    ours, plain = wrap(sl.KF(linear())), theirs()
    ours.x = ours.x[:, None] if is_column else ours.x
    saver, expected = Saver(ours), []
    for z in [*Z[:3], None]:
        for kf in (ours, plain):
            kf.P *= 1.5
            kf.predict()
            kf.update(z)
        saver.save()
        expected.append(plain.P.copy())
    saver.to_array()
    close(saver.P, expected)
    close(saver.z.ravel(), [*Z[:3], np.nan])
    assert saver.likelihood[-1] == 1


def test_copies_of_a_wrapper_are_independent():
    ours = wrap(sl.KF(linear()))
    ours.x[0] = 5.0
    for other in (copy.copy(ours), copy.deepcopy(ours), pickle.loads(pickle.dumps(ours))):
        other.predict()
        close(other.x, F @ [5.0, X0[1]])
    assert ours.filter.t is None


def test_a_wrapper_refuses_what_it_would_ignore():
    ours = wrap(sl.KF(linear()))
    with pytest.raises(AttributeError, match="setting Q"):
        ours.Q = np.eye(2)
    with pytest.raises(ValueError, match="H must be None"):
        ours.update(1.0, None, H)
    ours.P[0, 1] = 9.0
    with pytest.raises(ValueError, match=r"P is not a covariance.*symmetric"):
        ours.predict()
    same_state(theirs(), ours.filter.state)
    with pytest.raises(TypeError, match="GaussianFilter"):
        wrap(linear())
    diffuse = wrap(sl.KF(sl.constant_acceleration("x", Qc=1, R=1)))
    diffuse.update(1.0)
    diffuse.predict()
    diffuse.P[0, 0] = 1.0
    with pytest.raises(ValueError, match="diffuse"):
        diffuse.update(2.0)


def test_only_the_hosts_need_filterpy():
    script = (
        "import sys; sys.modules['filterpy'] = None; import statlin as sl\n"
        "model = sl.random_walk('x', Qc=1, R=1); sl.filterpy.wrap(sl.KF(model))\n"
        "sl.filterpy.Adapter(model).kf()"
    )
    errors = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stderr
    assert "ImportError: these filters need filterpy" in errors
