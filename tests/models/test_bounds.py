"""Bounds, against constrained least squares, truncated normals and sampling."""

import pickle

import numpy as np
import pytest
import sympy
from scipy import optimize, stats

import statlin as sl

x, v, u, k = sympy.symbols("x v u k")
UNIT = {"x": (0, 1)}
SWITCHES = [[0.9, 0.1], [0.1, 0.9]]


class OwnRule:
    def linearize(self, f, at):
        return sl.Unscented().linearize(f, at)


GAUSSIAN = {
    "EKF": sl.EKF,
    "dense": lambda model: sl.EKF(model, form="dense"),
    "UKF": sl.UKF,
    "quadrature": lambda model: sl.GaussianFilter(model, rule=sl.GaussHermite(), form="dense"),
    "own rule": lambda model: sl.GaussianFilter(model, rule=OwnRule()),
    "iterated": lambda model: sl.EKF(model, iterations=4),
    "robust": lambda model: sl.UKF(model, iterations=2, outliers=sl.Huber()),
}
FILTERS = {
    **GAUSSIAN,
    "ensemble": lambda model: sl.EnKF(model, members=30, seed=0),
    "particles": lambda model: sl.ParticleFilter(model, particles=100, seed=0),
    "IMM": lambda model: sl.IMM([sl.EKF(model), sl.UKF(model)], transition=SWITCHES),
}


def guarded(value):
    """Not by raising, since a failure at a trial point may be passed over."""
    if not 0 <= value <= 1:
        STRAYS.append(value)
    return value


STRAYS = []


@pytest.fixture(autouse=True)
def no_function_is_called_out_of_bounds():
    STRAYS.clear()
    yield
    assert STRAYS == []


def tank(is_continuous=False, start=0.8):
    if is_continuous:
        dynamics = sl.Continuous(lambda x, u: u + 0 * guarded(x[0]), Qc=4e-4)
    else:
        dynamics = sl.Discrete(lambda x, u: guarded(x[0]) + u, Q=4e-4)
    sensor = sl.Sensor(lambda x: guarded(x[0]) ** 2 + x, R=lambda x: 0.01 + 0 * guarded(x[0]))
    prior = sl.Gaussian(start, 0.09)
    return sl.StateSpace(dynamics, sensor, prior=prior, states=["x"], inputs=["u"], bounds=UNIT)


def overflow(rows=30):
    """Filled to the brim, overfilled for a while, and then drained."""
    flow = np.append(np.full(rows, 0.05), np.full(10, -0.05))
    level = [0.8]
    for each in flow[:-1]:
        level.append(min(level[-1] + each, 1))
    level = np.array(level)
    return level, level**2 + level + np.random.default_rng(0).normal(0, 0.1, len(level)), flow


def is_within(means, low=0, high=1):
    return np.all((low <= means) & (means <= high))


@pytest.mark.parametrize("is_continuous", [False, True])
@pytest.mark.parametrize("name", FILTERS)
def test_a_state_rests_on_its_bound_and_leaves_it(name, is_continuous):
    level, y, flow = overflow(8 if is_continuous else 30)
    estimator = FILTERS[name](tank(is_continuous))
    result = estimator.filter(y, u=flow)
    assert is_within(result.mean)
    assert result.std.min() > 0.002
    assert np.all(np.abs(result.mean[:, 0] - level) < 3 * result.std[:, 0])
    assert is_within(result.forecast(15, u=np.full(15, -0.1)).mean)
    if name not in ("ensemble", "IMM"):
        smoothed = estimator.smooth(y, u=flow)
        assert is_within(smoothed.mean)
        assert np.abs(smoothed.mean[:, 0] - level).max() < 0.08


@pytest.mark.parametrize("name", [*GAUSSIAN, "ensemble"])
def test_a_state_with_no_noise_keeps_its_variance_on_a_bound(name):
    model = tank(start=1.0).replace(dynamics=sl.Discrete(lambda x, u: guarded(x[0]) + u, Q=0))
    estimator = FILTERS[name](model)
    before = estimator.state.std
    for _ in range(50):
        estimator.predict(u=0.3)
    assert estimator.state.mean == pytest.approx(1)
    assert estimator.state.std == pytest.approx(before, rel=1e-6)


def static(h, R, prior, bounds):
    size = len(prior.mean)
    dynamics = sl.Discrete(np.eye(size), Q=0)
    return sl.StateSpace(dynamics, sl.Sensor(h, R=R), prior=prior, bounds=bounds)


@pytest.mark.parametrize("form", ["sqrt", "dense"])
@pytest.mark.parametrize("seed", range(8))
def test_an_update_is_the_constrained_least_squares_solution(seed, form):
    rng = np.random.default_rng(seed)
    H, root = rng.normal(size=(3, 6)), rng.normal(size=(6, 6))
    y = 10 * rng.normal(size=3)
    low, high = np.array([[-1, -1, 0, -np.inf, -0.1, -np.inf], [1, 0.5, np.inf, 0, 0.1, np.inf]])
    bounds = {f"x{j}": ends for j, ends in enumerate(zip(low, high, strict=True))}
    model = static(H, 1, sl.Gaussian(np.zeros(6), root @ root.T), bounds)
    A = np.vstack([H, np.linalg.inv(root)])
    best = optimize.lsq_linear(A, np.append(y, np.zeros(6)), (low, high), method="bvls").x
    result = sl.KF(model, form=form).filter([y])
    np.testing.assert_allclose(result.mean[0], best, atol=1e-8)
    np.testing.assert_allclose(result.cov[0], np.linalg.inv(A.T @ A), atol=1e-8)


def test_an_iterated_update_is_the_constrained_nonlinear_solution():
    def h(x):
        return np.array([guarded(x[0]) * np.exp(x[1]), x[0] ** 2 - x[1]])

    y, mean = np.array([3.0, 2.0]), np.array([0.5, 0.0])
    model = static(h, 0.1, sl.Gaussian(mean, 1), {"x0": (0, 1)})
    best = optimize.least_squares(
        lambda x: np.append((y - h(x)) / 0.1**0.5, x - mean),
        mean,
        bounds=([0, -np.inf], [1, np.inf]),
        ftol=1e-14,
    ).x
    np.testing.assert_allclose(sl.EKF(model, iterations=30).filter([y]).mean[0], best, atol=1e-4)


def test_a_diffuse_start_keeps_what_it_has_measured():
    model = static([1, 1], 1e-4, sl.Gaussian([0, 0], np.inf), {"x0": (0, 1), "x1": (0, 9)})
    mean = sl.KF(model).filter([6.0]).mean[0]
    assert mean[0] <= 1
    assert mean.sum() == pytest.approx(6)


def test_a_constant_is_smoothed_to_one_value():
    model = static([[1, 0], [1, 1]], 1, sl.Gaussian([0.5, 0], 4), {"x0": (0, 1)})
    y = np.random.default_rng(0).normal([2, 1], 1, (20, 2))
    for form in ("sqrt", "dense"):
        smoothed = sl.KF(model, form=form).smooth(y)
        np.testing.assert_allclose(smoothed.mean, np.tile(smoothed.final.mean, (20, 1)))


@pytest.mark.parametrize("variance", [0.25, 1e4])
def test_particles_give_the_truncated_normal(variance):
    """The second state is the first plus noise, so it must follow the truncation."""
    prior = sl.Gaussian([0.2, 0.2], [[variance, variance], [variance, variance + 0.01]])
    model = static([1, 0], 0.25, prior, {"x0": (0, 1)})
    result = sl.ParticleFilter(model, particles=20_000, seed=0).filter([-0.3])
    std = (1 / variance + 4) ** -0.5
    centre = std**2 * (0.2 / variance - 0.3 * 4)
    exact = stats.truncnorm(-centre / std, (1 - centre) / std, centre, std)
    assert result.mean[0] == pytest.approx(exact.mean(), abs=0.01)
    assert result.std[0] == pytest.approx([exact.std(), np.hypot(exact.std(), 0.1)], abs=0.01)


def walk(**changes):
    dynamics, sensor = sl.Discrete({x: x + u}, Q=0.01), sl.Sensor({"y": x}, R=0.04)
    model = sl.StateSpace(dynamics, sensor, prior=sl.Gaussian(0.5, 0.09), inputs=[u], bounds=UNIT)
    return model.replace(**changes)


def test_the_band_covers_a_sampled_walk_that_is_often_on_a_bound():
    rng = np.random.default_rng(0)
    flow = 0.05 * np.sin(np.arange(4000) / 50)
    level = np.full(4000, 0.5)
    for row in range(3999):
        level[row + 1] = np.clip(level[row] + flow[row] + rng.normal(0, 0.1), 0, 1)
    y = level + rng.normal(0, 0.2, 4000)
    errors = {}
    for name, model in {"bounded": walk(), "free": walk(bounds=None)}.items():
        result = sl.KF(model).filter(y, u=flow)
        errors[name] = (result.mean[:, 0] - level) / result.std[:, 0]
    assert np.mean((level == 0) | (level == 1)) > 0.2
    assert 0.95 < np.mean(np.abs(errors["bounded"]) < 1.96) < 0.995
    assert np.std(errors["bounded"]) < 0.85 * np.std(errors["free"])


def test_simulated_states_start_truncated_and_stay_within():
    model = walk(prior=sl.Gaussian(0.1, 0.25))
    starts = [model.simulate(1, u=[0.0], seed=seed)[0][0, 0] for seed in range(150)]
    assert stats.kstest(starts, stats.truncnorm(-0.2, 1.8, 0.1, 0.5).cdf).pvalue > 0.01
    for each in (tank(), tank(is_continuous=True)):
        states, _ = each.simulate(30, u=np.full(30, 0.1), seed=0)
        assert states.max() == 1


@pytest.mark.parametrize("name", ["EKF", "UKF", "iterated", "ensemble", "particles"])
def test_bounds_that_are_never_met_change_nothing(name):
    model = walk(sensors=sl.Sensor({"y": x + x**3}, R=0.04), bounds=None)
    wide = model.replace(bounds={x: (-50, None)})
    states, y = model.simulate(20, u=np.zeros(20), seed=0)
    np.testing.assert_allclose(wide.simulate(20, u=np.zeros(20), seed=0)[0], states)
    found, free = (FILTERS[name](each).filter(y, u=np.zeros(20)) for each in (wide, model))
    np.testing.assert_allclose(found.mean, free.mean)
    np.testing.assert_allclose(found.cov, free.cov)


@pytest.mark.parametrize("name", ["EKF", "UKF", "ensemble", "particles"])
def test_a_rate_reads_a_state_that_has_stopped(name):
    """v rises as t until it stops at 1, so x gains ½ by then, and 1 a second after that."""
    dynamics = sl.Continuous({x: v, v: 1}, Qc=0)
    prior = sl.Gaussian([0, 0], [1e-12, 0])
    model = sl.StateSpace(dynamics, sl.Sensor([1, 0], R=1), prior=prior, bounds={v: (-1, 1)})
    assert FILTERS[name](model).predict(dt=3.0).mean == pytest.approx([2.5, 1], abs=1e-3)


def test_a_linear_rate_stays_exact_if_no_other_reads_the_bounded_state():
    """Zero is outside these bounds, and the gap is too long to integrate step by step."""
    dynamics, sensor = sl.Continuous({x: u - x}, Qc=2), sl.Sensor({"y": x}, R=1)
    model = walk(dynamics=dynamics, sensors=sensor, prior=sl.Gaussian(3, 1), bounds={x: (2, 5)})
    assert sl.KF(model).predict(dt=1.0, u=4).mean == pytest.approx(4 - np.exp(-1))
    far = sl.KF(model).predict(dt=1e9, u=9)
    assert (far.mean, far.std) == pytest.approx((5, 1))


def test_particles_in_continuous_time_are_reflected():
    """Pushed against a stop, Brownian motion settles on an exponential law of mean Qc / 2 push."""
    model = walk(dynamics=sl.Continuous(lambda x, u: u, Qc=0.02), prior=sl.Gaussian(0.1, 0))
    found = sl.ParticleFilter(model, particles=1000, seed=0).predict(dt=5.0, u=-0.2)
    assert (found.mean, found.std) == pytest.approx((0.05, 0.05), rel=0.12)


def test_smoothed_particles_agree_with_a_grid():
    """The exact smoother of x' = clip(x + noise), with the tails heaped on the two ends."""
    y = np.array([0.3, -0.2, 0.1, -0.3, 0.4, 0.0])
    grid = np.linspace(0, 1, 401)
    edges = np.concatenate([[-np.inf], (grid[1:] + grid[:-1]) / 2, [np.inf]])
    moves = np.diff(stats.norm.cdf(edges, grid[:, None], 0.1))
    likelihoods = stats.norm.pdf(y[:, None], grid, 0.2)
    forward, backward = [stats.norm.pdf(grid, 0.5, 0.3) * likelihoods[0]], [np.ones(401)]
    for ahead, behind in zip(likelihoods[1:], likelihoods[:0:-1], strict=True):
        forward.append(forward[-1] @ moves * ahead)
        backward.insert(0, moves @ (behind * backward[0]))
    weights = np.multiply(forward, backward)
    found = sl.ParticleFilter(walk(), particles=20_000, seed=0).smooth(y, u=np.zeros(6))
    np.testing.assert_allclose(found.mean[:, 0], weights @ grid / weights.sum(axis=1), atol=0.005)


@pytest.mark.parametrize("name", ["EKF", "UKF", "iterated", "ensemble"])
def test_a_projection_turns_a_rotation(name):
    """Only the sum of x and the turn about z is measured, so the turn takes what x cannot."""
    R = sl.Rotation("att")
    heading = sympy.atan2(R.as_matrix()[1, 0], R.as_matrix()[0, 0])
    dynamics = sl.Discrete({R: R, x: x}, Q=0)
    prior = sl.Gaussian([0, 0, 1, 0.9], [1e-8, 1e-8, 0.01, 0.01])
    sensor = sl.Sensor({"y": heading + x}, R=1e-6)
    model = sl.StateSpace(dynamics, sensor, prior=prior, bounds=UNIT)
    assert FILTERS[name](model).filter([2.5]).mean[0] == pytest.approx([0, 0, 1.5, 1], abs=2e-3)
    with pytest.raises(ValueError, match=r"att_z.*rotation"):
        model.replace(bounds={"att_z": (0, 2)})


@pytest.mark.parametrize(
    ("name", "is_python"), [("EKF", True), ("EKF", False), ("UKF", False), ("iterated", False)]
)
def test_a_root_has_a_slope_on_its_bound(name, is_python):
    """A tank drains dry, and is then filled by an inflow that the model does not know of."""
    rate, gauge = {x: -0.3 * sympy.sqrt(x)}, {"y": sympy.sqrt(x)}
    if is_python:
        rate, gauge = (lambda x: -0.3 * np.sqrt(x)), np.sqrt
    dynamics, sensor = sl.Continuous(rate, Qc=0.01), sl.Sensor(gauge, R=0.01)
    model = sl.StateSpace(dynamics, sensor, prior=sl.Gaussian(0.2, 0.1), states=[x], bounds=UNIT)
    y = np.concatenate([[0.45, 0.3, 0.15], np.full(4, -0.05), np.full(5, 0.7)])
    result = FILTERS[name](model).filter(y)
    assert result.mean[6, 0] < 0.01
    assert result.mean[-1, 0] > 0.15


def test_noise_symbols_and_their_variances_stay_within():
    n = sympy.Symbol("n")
    dynamics = sl.Discrete({x: x + u + sympy.sqrt(x) * sympy.sin(n)}, Q=1e-3, noise={n: x / 100})
    for model in (
        walk(dynamics=dynamics),
        walk(dynamics=sl.Continuous({x: u + n}, noise={n: x / 100}, Qc=1e-3)),
    ):
        flow = np.full(15, -0.1)
        states, y = model.simulate(15, u=flow, seed=0)
        assert states.min() == 0
        for name in ("EKF", "UKF", "ensemble", "particles"):
            result = FILTERS[name](model).filter(y, u=flow)
            assert is_within(result.mean)
            assert result.mean[-1, 0] < 0.1


def test_streams_lags_and_many_series_agree_with_one_run():
    model = walk()
    flow = np.full(12, 0.1)
    Y = np.random.default_rng(0).normal(1.1, 0.2, (3, 12, 1))
    for method in ("filter", "smooth"):
        many = getattr(sl.KF(model), method)(Y, u=flow)
        for y, mean in zip(Y, many.mean, strict=True):
            np.testing.assert_allclose(mean, getattr(sl.KF(model), method)(y, u=flow).mean)
    stream = sl.KF(model, lag=2)
    for row, y in enumerate(Y[0]):
        stream.update(y, t=row, u=0.1)
    np.testing.assert_allclose(stream.state.mean, sl.KF(model).filter(Y[0], u=flow).mean[-1])
    np.testing.assert_allclose(stream.lagged.mean, sl.KF(model).smooth(Y[0], u=flow).mean[-3])


@pytest.mark.parametrize("host", ["kf", "ekf", "ukf"])
def test_filterpy_gives_the_same(host):
    pytest.importorskip("filterpy")
    from statlin.filterpy import Adapter

    _, y, flow = overflow(10)
    ours = (sl.UKF if host == "ukf" else sl.EKF)(tank())
    theirs = getattr(Adapter(tank()), host)()
    for reading, each in zip(y, flow, strict=True):
        for estimator in (ours, theirs):
            estimator.predict(u=each)
            estimator.update(reading)
        np.testing.assert_allclose(theirs.x, ours.state.mean, atol=1e-5)


def gauge(start=0.5, ends=(0, 1), h=None):
    """y = k u + noise, and a state that does nothing."""
    sensor = sl.Sensor(h or (lambda x, u, p: guarded(p["k"]) * u), R=0.01)
    dynamics = sl.Discrete({x: x}, Q=0)
    prior = sl.Gaussian(0, 0)
    return sl.StateSpace(
        dynamics, sensor, prior=prior, inputs=[u], params={k: start}, bounds={k: ends}
    )


def readings(gain, rows=20):
    inputs = np.linspace(1, 2, rows)
    return gain * inputs + np.random.default_rng(0).normal(0, 0.1, rows), inputs


@pytest.mark.parametrize("gain", [-0.5, 0.3, 2])
@pytest.mark.parametrize(
    ("start", "ends"), [(0.5, (0, 1)), (0, (0, 1)), (1, (0, None)), (1, (-1e9, 1e9))]
)
def test_tune_finds_the_constrained_maximum(gain, start, ends):
    y, inputs = readings(gain)
    fit = sl.tune(gauge(start, ends, {"y": k * u}), y, u=inputs, free=k)
    best = np.clip(y @ inputs / (inputs @ inputs), *ends)
    assert fit.values[k] == pytest.approx(best, abs=1e-4)
    if best in ends:
        assert fit.stderr[k] == np.inf
    if gain == 0.3:
        assert fit.stderr[k] == pytest.approx(0.1 / np.linalg.norm(inputs), rel=0.02)


def test_tune_bounds_a_variance():
    model = gauge(ends=(0.1, None)).replace(sensors=sl.Sensor({"y": x}, R=k))
    for size, best in ((0.1, 0.1), (2, 4)):
        fit = sl.tune(model, [size, -size] * 5, u=np.zeros(10), free=k)
        assert fit.values[k] == pytest.approx(best, rel=1e-3)


@pytest.mark.parametrize("name", ["EKF", "UKF", "ensemble"])
def test_a_learned_constant_stays_within(name):
    joint = sl.augment(gauge(), {k: sl.Gaussian(0.5, 1)})
    y, inputs = readings(-0.5)
    final = (result := FILTERS[name](joint).filter(y, u=inputs)).final
    assert is_within(result.mean)
    assert final.mean[1] == pytest.approx(0, abs=1e-9)
    assert final.std[1] == pytest.approx(0.1 / np.linalg.norm(inputs), rel=0.02)
    frozen = joint.freeze(final)
    assert frozen.bounds == {"k": (0, 1)}
    assert np.isfinite(sl.UKF(frozen).filter(y, u=inputs).loglik)


@pytest.mark.parametrize("polish", [0, 10])
def test_a_dual_filter_fits_the_other_constants_around_a_bound(polish):
    c = sympy.Symbol("c")
    model = gauge().replace(sensors=sl.Sensor({"y": k * u + c}, R=0.01), params={c: 0})
    joint = sl.augment(model, {(k, c): sl.Gaussian([0.5, 0], 100)})
    y, inputs = readings(1.3, rows=40)
    order = np.random.default_rng(0).permutation(40)
    final = sl.DualFilter(joint).learn(y[order], u=inputs[order], polish=polish).final
    assert final.mean[1:] == pytest.approx([1, np.mean(y - inputs)], abs=0.02)
    assert final.mean[1] <= 1


def test_an_unknown_function_is_clipped(tmp_path):
    joint = sl.augment(gauge(), {k: sl.UnknownFunction(u, hidden=3, seed=0)})
    inputs = np.random.default_rng(0).uniform(0.5, 1, 40)
    found = joint.posterior(sl.DualFilter(joint).filter(2 * inputs, u=inputs).final)[k]
    sl.save(found, tmp_path / "k.npz")
    for belief in (found, sl.load(tmp_path / "k.npz")):
        assert belief.predict([[0.6], [0.9]]).mean.tolist() == [[1], [1]]


def test_bounds_are_saved_pickled_and_shown(tmp_path):
    model = walk(params={k: 2}, bounds={x: (0, 1), k: (None, 3)})
    sl.save(model, tmp_path / "model.npz")
    for twin in (sl.load(tmp_path / "model.npz"), pickle.loads(pickle.dumps(model))):
        assert twin.bounds == {"x": (0, 1), "k": (None, 3)}
        assert sl.KF(twin).filter([5.0], u=[0.0]).mean[0, 0] == 1
    assert "x in [0, 1]" in str(model)
    sl.save(tank(start=1.0), tmp_path / "tank.npz")
    assert sl.load(tmp_path / "tank.npz", model=tank()).bounds[x] == (0, 1)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"prior": sl.Gaussian(1.5, 1)}, r"in prior, the mean of 'x' is 1.5.*bounds \[0, 1\]"),
        ({"bounds": {"u": (0, 1)}}, "bounds names 'u', which is not among the states"),
        ({"bounds": {x: (1, 0)}}, "'x' must have low below high"),
        ({"bounds": {x: (0, np.nan)}}, "'x' must have low below high"),
        ({"bounds": {x: 1}}, "'x' must be a pair"),
        ({"bounds": {x: (0, 1), "x": (0, 2)}}, "'x' is used twice"),
        ({"bounds": {k: (0, 1)}, "params": {k: -1}}, "the parameter 'k' is -1.0.*outside"),
        ({"angles": [x]}, "'x' is an angle"),
    ],
)
def test_bad_bounds_are_refused(changes, message):
    with pytest.raises(ValueError, match=message):
        walk(**changes)


def test_every_prior_outside_is_refused():
    far = sl.Gaussian(2, 1)
    with pytest.raises(ValueError, match="the mean of 'k' is 2"):
        sl.augment(gauge(), {k: far})
    for name in ("EKF", "particles", "IMM"):
        estimator = FILTERS[name](walk())
        with pytest.raises(ValueError, match="the mean of 'x' is 2"):
            estimator.filter([0.5], u=[0.0], prior=far)
        with pytest.raises(ValueError, match="in state, the mean of 'x' is 2"):
            estimator.state = far


def test_modes_must_agree_on_their_bounds():
    with pytest.raises(ValueError, match="'x' has other bounds in filter 1"):
        sl.IMM([sl.KF(walk()), sl.KF(walk(bounds=None))], transition=SWITCHES)


def test_a_positive_symbol_that_is_estimated_needs_a_bound():
    p, r = sympy.symbols("p r", positive=True)

    def build(**more):
        dynamics, sensor = sl.Discrete({p: r * p}, Q=1), sl.Sensor({"y": p}, R=1)
        return sl.StateSpace(dynamics, sensor, prior=sl.Gaussian(1, 1), params={r: 1}, **more)

    for bounds in (None, {p: (-1, 5)}):
        with pytest.warns(RuntimeWarning, match=r"'p' is declared positive.*\(0, None\)"):
            build(bounds=bounds)
    model = build(bounds={p: (0, None)})  # r is only a number so far
    with pytest.warns(RuntimeWarning, match="'r' is declared positive"):
        sl.augment(model, {r: sl.Gaussian(1, 1)})
    with pytest.warns(RuntimeWarning, match="'r' is declared positive"):
        sl.tune(model, [1.0, 2.0, 1.0], free=r)
    sl.augment(build(bounds={(p, r): (0, None)}), {r: sl.Gaussian(1, 1)})


@pytest.mark.parametrize("options", [{}, {"iterations": 5}, {"adapt": "R", "form": "dense"}])
def test_a_diffuse_start_stays_within(options):
    level, y, flow = overflow(10)
    model = tank().replace(prior=sl.Gaussian(0.9, np.inf))
    y[0] = 2.1  # beyond what a full tank reads
    for result in (
        sl.EKF(model, **options).filter(y, u=flow),
        sl.EKF(model, **options).smooth(y, u=flow),
    ):
        assert is_within(result.mean)
        assert np.abs(result.mean[6:, 0] - level[6:]).max() < 0.08


@pytest.mark.parametrize("name", ["EKF", "ensemble", "particles", "IMM"])
def test_a_saved_stream_keeps_its_bounds(name, tmp_path):
    stream = FILTERS[name](walk())
    stream.update(1.1, t=0, u=0.2)
    sl.save(stream, tmp_path / "stream.npz")
    twin = sl.load(tmp_path / "stream.npz")
    for each in (stream, twin):
        each.update(1.2, t=1)
    assert twin.state.mean == stream.state.mean <= 1
