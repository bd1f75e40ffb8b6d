"""Noise inside f and h, against noise mapped by hand, moments in closed form, and sampling."""

import numpy as np
import pytest
import sympy
from scipy import stats
from scipy.linalg import block_diag, solve_continuous_lyapunov
from support import OwnRule, close

import statlin as sl
from statlin.filterpy import Adapter

p, v, x, u, n, m, e, k, dt = sympy.symbols("p v x u n m e k dt")
STEP = 0.5
RNG = np.random.default_rng(0)
U = RNG.normal(size=(25, 1))
Y = 2 + 0.2 * RNG.normal(size=(25, 1))
Y[7] = np.nan


def cart(by_hand=False, prior=None):
    """Linear, and pushed by a noisy input."""
    G = np.array([STEP**2 / 2, STEP])
    push = u if by_hand else u + n
    f = {p: p + v * STEP + push * STEP**2 / 2, v: v + push * STEP}
    dynamics = {"Q": 0.3 * np.outer(G, G)} if by_hand else {"noise": {n: 0.3}}
    sensor = (
        sl.Sensor({"y": p}, R=0.5)
        if by_hand
        else sl.Sensor({"y": p + 2 * e}, R=0.1, noise={e: 0.1})
    )
    prior = prior or sl.Gaussian([2, 0], 1)
    return sl.StateSpace(sl.Discrete(f, dt=STEP, **dynamics), sensor, inputs=[u], prior=prior)


def bent(by_hand=False):
    """Its noises are neither additive nor linear, and one has a variance that varies."""
    f = {p: p + 0.1 * sympy.sin(v + n), v: k * v * sympy.exp(m) + 0.1 * u}
    h = {"y": p * (1 + e)}
    variance = 0.01 * (1 + u**2 + p**2)
    if by_hand:
        Q = [(0.1 * sympy.cos(v)) ** 2 * variance + 1e-3, (k * v) ** 2 * 0.04 + 1e-3]
        dynamics = sl.Discrete({key: f[key].subs({n: 0, m: 0}) for key in f}, Q=Q)
        sensor = sl.Sensor({"y": p}, R=0.02 * p**2)
    else:
        dynamics = sl.Discrete(f, Q=1e-3, noise={n: variance, m: 0.04})
        sensor = sl.Sensor(h, noise={e: 0.02})
    prior = sl.Gaussian([2, 0.5], 0.1)
    return sl.StateSpace(dynamics, sensor, inputs=[u], params={k: 0.9}, prior=prior)


def scalar(f, noise, h=x, R=1.0, of_sensor=None, kind=sl.Discrete, variance=0.0):
    sensor = sl.Sensor({"y": h}, R=R, noise=of_sensor)
    return sl.StateSpace(kind({x: f}, noise=noise), sensor, prior=sl.Gaussian([1.0], variance))


def agree(first, second, tolerance=1e-8):
    close(first.mean, second.mean, tolerance)
    close(first.cov, second.cov, tolerance)


@pytest.mark.parametrize("variance", [1.0, np.inf])
def test_a_noisy_input_is_the_Q_mapped_by_hand(rule, form, variance):
    prior = sl.Gaussian([2, 0], variance)
    ours = sl.GaussianFilter(cart(prior=prior), rule=rule, form=form).smooth(Y, u=U)
    theirs = sl.KF(cart(True, prior)).smooth(Y, u=U)
    agree(ours, theirs)
    close(ours.loglik, theirs.loglik)


@pytest.mark.parametrize("options", [{}, {"adapt": ("Q", "R")}, {"outliers": sl.Huber()}])
def test_the_EKF_takes_any_noise_to_first_order(form, options):
    ours, theirs = (
        sl.EKF(bent(by_hand), form=form, **options).smooth(Y, u=U) for by_hand in (False, True)
    )
    agree(ours, theirs)


def augmented_ukf(model_of_step, mean, cov, variances):
    """The textbook unscented transform of [x; noise]: the output's moments, and Cov(x, output)."""
    size = len(mean) + len(variances)
    centre = np.append(mean, np.zeros(len(variances)))
    offsets = np.sqrt(size) * np.linalg.cholesky(block_diag(cov, np.diag(variances))).T
    offsets = np.vstack([np.zeros(size), offsets, -offsets])
    values = np.array([model_of_step(*point) for point in centre + offsets])
    weights = np.append(2.0, np.full(2 * size, 0.5 / size))
    value = values[1:].mean(axis=0)
    weighted = weights[:, None] * (values - value)
    return value, (values - value).T @ weighted, offsets[:, : len(mean)].T @ weighted


class PythonUnscented:
    def linearize(self, f, at):
        return sl.Unscented().linearize(f, at)


@pytest.mark.parametrize("rule", [sl.Unscented(), PythonUnscented()])
def test_sigma_points_are_those_of_the_augmented_filter(rule, form):
    found = sl.GaussianFilter(bent(), rule=rule, form=form).filter(Y[:6], u=U[:6])
    mean, cov = np.array([2, 0.5]), 0.1 * np.eye(2)
    for row in range(6):
        y, S, C = augmented_ukf(lambda p, v, e: [p * (1 + e)], mean, cov, [0.02])
        mean = mean + C @ np.linalg.solve(S, Y[row] - y)
        cov = cov - C @ np.linalg.solve(S, C.T)
        close(found.mean[row], mean)
        close(found.cov[row], cov)
        push = U[row, 0]
        mean, cov, _ = augmented_ukf(
            lambda p, v, n, m, u=push: [p + 0.1 * np.sin(v + n), 0.9 * v * np.exp(m) + 0.1 * u],
            mean,
            cov,
            [0.01 * (1 + push**2 + mean[0] ** 2), 0.04],
        )
        cov = cov + 1e-3 * np.eye(2)


def test_quadrature_finds_the_moments_of_a_lognormal_product(form):
    model = scalar(x * sympy.exp(n), {n: 0.3}, variance=0.5)
    rule = sl.GaussHermite(20)
    found = sl.GaussianFilter(model, rule=rule, form=form).filter([np.nan, np.nan])
    close(found.mean[1], [np.exp(0.15)])
    close(found.cov[1], [[1.5 * np.exp(0.6) - np.exp(0.3)]])
    H, _b, Omega = model.linearize(model.prior, rule=rule)
    close(H, [[np.exp(0.15)]])
    # The line in x and n leaves this over; its slope in n counts as Q.
    close(Omega, found.cov[1] - 0.5 * H**2 - 0.3 * np.exp(0.3))


def test_sigma_points_smooth_and_iterate_alike_in_both_forms():
    sqrt, dense = (
        sl.UKF(bent(), form=form, iterations=3).smooth(Y, u=U) for form in ("sqrt", "dense")
    )
    agree(sqrt, dense, 1e-6)
    close(sqrt.mean, sl.EKF(bent(True)).smooth(Y, u=U).mean, 0.1)


def test_adapting_scales_the_noise_that_sigma_points_pass_through():
    def model(variance):
        return scalar(x, None, x * sympy.exp(e), 0, {e: variance}, variance=0.01)

    _, y = model(0.002).replace(prior=sl.Gaussian([1.0], 0)).simulate(1500, seed=0)
    found = sl.UKF(model(0.2), adapt="R").filter(y)
    assert 0.007 < np.median(found.noise_scales["R"][-500:]) < 0.014


@pytest.mark.parametrize("rate", [-v + u + n, -v + u + sympy.sin(n)])
def test_a_density_in_a_rate_is_the_Qc_mapped_by_hand(rule, form, rate):
    def model(dynamics):
        return cart().replace(dynamics=dynamics)

    ours = model(sl.Continuous({p: v + 2 * n, v: rate}, noise={n: 0.3}))
    theirs = model(sl.Continuous({p: v, v: -v + u}, Qc=0.3 * np.array([[4, 2], [2, 1]])))
    times = np.cumsum(0.1 + U[:, 0] ** 2)
    found = sl.GaussianFilter(ours, rule=rule, form=form).smooth(Y, u=U, time=times)
    agree(found, sl.KF(theirs).smooth(Y, u=U, time=times), 1e-6)


@pytest.mark.parametrize(("rate", "density"), [(-x + x * n, 0.2), (-x + n, 0.2 * x**2)])
def test_a_density_follows_the_state_within_a_step(rate, density):
    """dP/dt = −2P + 0.2 exp(−2t)."""
    model = scalar(rate, {n: density}, kind=sl.Continuous)
    found = sl.EKF(model).filter([np.nan, np.nan], time=[0, 1.5])
    close(found.cov[1], [[0.2 * 1.5 * np.exp(-3)]], 1e-6)


def test_simulation_draws_the_symbols_themselves():
    model = scalar(1 + n**2, {n: 0.5}, x * sympy.exp(e), 0, {e: 0.09})
    states, y = model.simulate(20_000, seed=0)
    assert states.min() >= 1
    close([states[1:].mean(), states[1:].var()], [1.5, 0.5], 0.03)
    close(np.log(y / states).std(), 0.3, 0.02)
    assert np.array_equal(y[:, 0], model.simulate(20_000, seed=0)[1][:, 0])
    assert not np.array_equal(states[:9], model.simulate(9, seed=1)[0])


def test_a_simulated_rate_has_its_stationary_covariance():
    dynamics = sl.Continuous({p: v, v: -p - v + 2 * n}, noise={n: 0.3})
    model = sl.StateSpace(dynamics, sl.Sensor([1, 0], R=1), prior=sl.Gaussian([0, 0], 1))
    expected = solve_continuous_lyapunov([[0, 1], [-1, -1]], -np.diag([0, 1.2]))
    close(np.cov(model.simulate(20_000, seed=0)[0].T), expected, 0.05)


SAMPLERS = {
    "particles": lambda model, **more: sl.ParticleFilter(model, particles=8000, seed=0, **more),
    "ensemble": lambda model: sl.EnKF(model, members=8000, seed=0),
}


@pytest.mark.parametrize("sampler", SAMPLERS.values(), ids=SAMPLERS)
class TestSamples:
    def test_they_near_the_Kalman_filter(self, sampler):
        found = sampler(cart()).filter(Y[:10], u=U[:10])
        agree(found, sl.KF(cart(True)).filter(Y[:10], u=U[:10]), 0.06)

    def test_they_pass_through_the_noise(self, sampler):
        found = sampler(scalar(x * sympy.exp(n), {n: 0.3})).filter([np.nan, np.nan])
        close(found.mean[1], [np.exp(0.15)], 0.02)
        close(found.cov[1], [[np.exp(0.6) - np.exp(0.3)]], 0.1)

    @pytest.mark.parametrize("rate", [-x + x * n, -x + 0.5 * n])
    def test_they_follow_a_rate(self, sampler, rate):
        dynamics = sl.Continuous({x: rate}, noise={n: 0.2}, max_step=0.05)
        model = scalar(x, None).replace(dynamics=dynamics)
        found = sampler(model).filter([np.nan, np.nan])
        is_geometric = rate.has(x * n)
        variance = np.exp(-2) * np.expm1(0.2) if is_geometric else -0.025 * np.expm1(-2)
        close(found.mean[1], [np.exp(-1)], 0.03)
        close(found.cov[1], [[variance]], 0.1)


def test_particles_weigh_by_a_likelihood_with_symbols_in_it():
    model = scalar(x, None, sympy.exp(e) + x * m, 0, {e: 0.2, m: 0.3}, variance=0.04)
    found = SAMPLERS["particles"](model).filter([3.0])
    xs, es = np.meshgrid(np.linspace(0.01, 2.2, 400), np.linspace(-3, 3, 400))
    misfit = (xs - 1) ** 2 / 0.04 + es**2 / 0.2 + (3 - np.exp(es)) ** 2 / (0.3 * xs**2)
    weights = np.exp(-misfit / 2) / xs
    close(found.mean[0], [np.average(xs, weights=weights)], 0.015)


def test_a_likelihood_of_ones_own_stands_for_the_symbols_too():
    model = scalar(x, None, x + sympy.sin(e), 0, {e: 1.0}, variance=1.0)
    pf = SAMPLERS["particles"](model, log_likelihood=lambda x, residual: -(residual[:, 0] ** 2) / 2)
    close(pf.filter([3.0]).mean[0], [2.0], 0.02)


def test_particles_refuse_a_sensor_with_no_density():
    model = scalar(x, None, x + e**2, 0, {e: 0.1}, variance=0.1)
    with pytest.raises(ValueError, match="count where h is linear in them"):
        SAMPLERS["particles"](model).filter([1.0])


@pytest.mark.parametrize("other", [np.nan, 0.4])
def test_particles_solve_for_one_symbol_to_each_output(other):
    sensor = sl.Sensor({"y": x * sympy.exp(e), "z": x + m}, noise={e: 0.04, m: 0.5})
    model = scalar(x, None, variance=0.5).replace(sensors=sensor)
    found = SAMPLERS["particles"](model).filter([[2.0, other]])
    grid = np.linspace(0.01, 6, 3000)
    density = stats.norm.pdf(grid, 1, 0.5**0.5) * stats.lognorm.pdf(2.0, 0.2, scale=grid)
    density *= 1 if np.isnan(other) else stats.norm.pdf(other, grid, 0.5**0.5)
    close(found.mean[0], [np.average(grid, weights=density)], 0.01)
    close(found.loglik, np.log(density.sum() * (grid[1] - grid[0])), 0.03)


def test_particles_count_an_R_that_is_given_beside_such_a_symbol():
    pf = SAMPLERS["particles"](scalar(x, None, x * sympy.exp(e), 0, {e: 1e-6}, variance=1.0))
    pf.update(3.0, R=1.0)
    close(pf.state.mean, [2.0], 0.02)


def test_the_particle_smoother_nears_the_Kalman_smoother():
    model = scalar(0.9 * x + 2 * n, {n: 0.05}, variance=1.0)
    agree(SAMPLERS["particles"](model).smooth(Y[:8]), sl.KF(model).smooth(Y[:8]), 0.08)


def test_streams_and_modes_agree_with_the_noise_mapped_by_hand():
    def stream(by_hand):
        modes = [sl.EKF(bent(by_hand)), sl.EKF(bent(by_hand).replace(params={k: 0.2}))]
        imm = sl.IMM(modes, transition=[[0.9, 0.1], [0.1, 0.9]])
        for y, push in zip(Y, U, strict=True):
            imm.update(y, u=push)
            imm.predict(u=push)
        return imm.state

    agree(stream(False), stream(True))


def test_an_R_given_with_a_measurement_leaves_the_symbols():
    ours, theirs = sl.KF(cart()), sl.KF(cart(True))
    ours.update(1.0, R=1.0)
    theirs.update(1.0, R=1.4)
    agree(ours.state, theirs.state)


@pytest.mark.parametrize("variance", [0.3, 0.3 + u**2, 0.3 + p**2])
@pytest.mark.parametrize("gain", [1, u])
@pytest.mark.parametrize("kind", [sl.Discrete, sl.Continuous])
def test_many_series_each_get_their_own_noise(kind, gain, variance):
    f = {p: v / 2, v: u - v / 2 + gain * n}
    kf = sl.KF(cart().replace(dynamics=kind(f, noise={n: variance})))
    ys, us = np.random.default_rng(1).normal(size=(2, 9, 12, 1))
    many = kf.smooth(ys, u=us)
    one = kf.smooth(ys[5], u=us[5])
    close(many.mean[5], one.mean)
    close(many.cov[5], one.cov)


@pytest.mark.parametrize(
    "unknown", [sl.Gaussian(0.9, 0.01), sl.UnknownFunction([p], hidden=2, scale=0.1)]
)
def test_unknowns_are_learned_and_frozen_beside_the_symbols(unknown):
    def learned(by_hand):
        scale = 0.5 + p**2 / 10
        f = {p: p + 0.1 * v + (0 if by_hand else scale * n), v: k * v + 0.1 * u}
        noise = {"Q": [0.1 * scale**2, 0]} if by_hand else {"noise": {n: 0.1}}
        joint = sl.augment(bent(by_hand).replace(dynamics=sl.Discrete(f, **noise)), {k: unknown})
        ekf = sl.EKF(joint)
        result = ekf.advance(Y, u=U)
        return result, sl.EKF(joint.freeze(ekf.state)).filter(Y, u=U), joint

    ours, theirs = learned(False), learned(True)
    agree(ours[0], theirs[0])
    agree(ours[1], theirs[1])
    for rule in (sl.Moments(), OwnRule()):
        agree(*(sl.GaussianFilter(each[2], rule=rule).filter(Y, u=U) for each in (ours, theirs)))
    close(sl.UKF(ours[2]).filter(Y, u=U).mean[:, 0], ours[0].mean[:, 0], 0.05)


@pytest.mark.parametrize(
    ("host", "rule"),
    [
        (Adapter.ekf, sl.Taylor()),
        (Adapter.kf, sl.Taylor()),
        (lambda adapter: adapter.kf(rule=sl.Unscented()), sl.Unscented()),
    ],
)
def test_filterpy_is_handed_the_whole_noise(host, rule):
    theirs = host(Adapter(bent()))
    for y, push in zip(Y[:5], U, strict=False):
        theirs.update(y, u=push)
        theirs.predict(u=push)
    ours = sl.GaussianFilter(bent(), rule=rule).filter([*Y[:5], [np.nan]], u=U[:6])
    close(theirs.x, ours.mean[-1])
    close(theirs.P, ours.cov[-1])


def test_a_saved_model_keeps_its_symbols(tmp_path):
    sl.save(bent(), tmp_path / "model.npz")
    loaded = sl.load(tmp_path / "model.npz")
    assert loaded.dynamics.noise[m] == 0.04
    agree(sl.UKF(loaded).filter(Y, u=U), sl.UKF(bent()).filter(Y, u=U), 1e-14)


def test_a_model_shows_its_symbols():
    assert "variance of m" in str(bent())
    assert "noise={'e': 0.02}" in repr(bent().sensors)


def test_a_vector_of_symbols_takes_one_variance_or_one_each():
    both = sympy.ImmutableMatrix([n, m])
    assert dict(sl.Discrete({x: n + m}, noise={both: 2}).noise) == {"n": 2, "m": 2}
    assert dict(sl.Discrete({x: n + m}, noise={(n, m): [1, k]}).noise) == {"n": 1, "m": k}


def test_a_variance_may_follow_the_length_of_a_step():
    model = scalar(x + n, {n: 0.5 * dt})
    found = sl.KF(model).filter([np.nan] * 3, time=[0, 1, 5])
    close(found.cov[:, 0, 0], [0, 0.5, 2.5])


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: scalar(x + n, [n]), "noise must be a dict"),
        (lambda: scalar(x + n, {n: -1}), "variance of .*n.* must be at least 0"),
        (lambda: scalar(x + n, {n: lambda x: 1}), "not a callable"),
        (lambda: scalar(x + n + m, {(n, m): np.eye(2)}), "sum of independent symbols"),
        (lambda: scalar(x + n, {n: 1, "n": 2}), "used twice"),
        (lambda: scalar(x, {n: 1}), "'n' does not appear in the dynamics f"),
        (lambda: scalar(x, {x: 1}), "is also a state"),
        (lambda: scalar(x + n + m, {n: 1, m: n**2}), "mentions the noise symbol 'n'"),
        (lambda: scalar(x + n, {n: k}), "noise of the dynamics f mentions ..k"),
        (lambda: scalar(x + n, {n: 1}, h=x + n), "sensor h mentions ..n"),
        (lambda: scalar(n**2, {n: 1}, kind=sl.Continuous), "no slope in the noise symbol 'n'"),
        (lambda: sl.KF(scalar(x * n, {n: 1})), "linear"),
        (lambda: sl.KF(scalar(x + n, {n: -x})).filter([1, 1]), "variances of ..n"),
        (lambda: sl.UKF(scalar(sympy.sqrt(x + n), {n: 9})).filter([1, 1]), "f returned NaN"),
        (lambda: cart().replace(dynamics=sl.Discrete(np.sin, noise={n: 1})), "must be SymPy"),
    ],
)
def test_bad_noise_is_refused_by_name(build, message):
    with pytest.raises((ValueError, TypeError), match=message):
        build()


def test_one_symbol_in_two_parts_gets_a_warning():
    with pytest.warns(RuntimeWarning, match="two independent noises"):
        scalar(x + n, {n: 1}, x + n, 0, {n: 1})


def test_tune_fits_the_symbols_as_it_fits_Q_and_R():
    def model(dynamics, sensor):
        return sl.StateSpace(dynamics, sensor, prior=sl.Gaussian(0, 1))

    theirs = model(sl.Discrete({x: 0.9 * x}, Q=1), sl.Sensor({"y": x}, R=1))
    ours = model(
        sl.Discrete({x: 0.9 * x + 2 * n}, noise={n: 9}), sl.Sensor({"y": x + e}, noise={e: 0.01})
    )
    y = theirs.simulate(150, seed=0)[1]
    expected = sl.tune(theirs, y)
    fit = sl.tune(ours, y, method="em")
    close(fit.loglik, expected.loglik, 1e-7)
    close(4 * fit.values[n], expected.values["Q"].item(), 1e-3)
    close(fit.stderr[e], expected.stderr["R"].item(), 1e-2)
    close(fit.model.sensors.noise[e], fit.values[e])


def test_tune_scales_one_symbol_whose_variance_is_an_expression():
    model = scalar(x, None, x + e + m, 0, {e: 1 + x, m: 1})
    fit = sl.tune(model, [4.0, -2.0, 4.0, -2.0], free=e)
    close(fit.values[e], (9 - 1) / 2, 1e-4)
    assert fit.model.sensors.noise[m] == 1


def test_a_parameter_that_multiplies_a_symbol_is_for_tune():
    sensor = sl.Sensor({"y": x + k * e}, noise={e: 1})
    model = scalar(x, None).replace(sensors=sensor, params={k: 1e4})
    close(sl.tune(model, [4.0, -2.0, 4.0, -2.0], free=k).values[k], 3, 1e-4)
    with pytest.warns(RuntimeWarning, match="only sets the size of a noise"):
        sl.augment(model, {k: sl.Gaussian(1, 1)})


@pytest.mark.parametrize("make", [sl.EKF, sl.UKF])
def test_neither_f_nor_a_variance_is_evaluated_outside_the_bounds(make):
    dynamics = sl.Discrete({x: sympy.sqrt(x + 0.01) * sympy.exp(n) / 9 + m}, noise={n: 0.1, m: x})
    model = scalar(x, None, variance=4.0).replace(dynamics=dynamics, bounds={x: (0, None)})
    result = make(model).filter(-Y[:6])
    assert result.mean.min() >= 0
    assert result.std.min() > 0


@pytest.mark.parametrize("make", [sl.EKF, sl.UKF, *SAMPLERS.values()])
def test_symbols_turn_a_rotation_and_its_reading(make):
    """Turns this small add like vectors, in the body's frame."""
    turn = sl.Rotation("turn")
    gyro, error = (sympy.ImmutableMatrix(sympy.symbols(f"{stem}:3")) for stem in "ge")
    Q = np.array([1e-3, 2e-3, 3e-3])
    model = sl.StateSpace(
        sl.Discrete({turn: turn * sl.Rotation.from_rotvec(gyro)}, noise={gyro: Q}),
        sl.Sensor({"seen": turn * sl.Rotation.from_rotvec(error)}, noise={error: 2e-3}),
        prior=sl.Gaussian([0.0, 1.0, 2.0], 1e-3),
    )
    found = make(model).filter([[np.nan] * 3, [0.0, 1.0, 2.0]])
    close(found.cov[1], np.diag(1 / (1 / (1e-3 + Q) + 1 / 2e-3)), 0.07)
    with pytest.raises(ValueError, match=r"stationary.*not linear"):
        model.replace(prior="stationary")
