"""`learn` on plants whose truth is known."""

import numpy as np
import pytest
import sympy
from scipy.signal import lfilter

import statlin as sl

x, v, u, g, h, k = sympy.symbols("x v u g h k")
ROWS = 500
PUSH = np.sin(0.11 * np.arange(ROWS)) + np.sin(0.037 * np.arange(ROWS))
GRID = np.linspace(-0.6, 0.6, 25)


def loss(x):
    return 0.2 * (sympy.tanh if isinstance(x, sympy.Expr) else np.tanh)(3 * x)


def plant(term=g, unit=1.0, q=1.0, r=1.0, **more):
    """A lag with a saturating loss. Its state is in so many units."""
    return sl.StateSpace(
        sl.Discrete({x: 0.9 * x + 0.2 * unit * u - term}, Q=q * 1e-4 * unit**2),
        sl.Sensor({"y": x}, R=r * 4e-4 * unit**2),
        inputs=[u],
        **{"params": {g: 0}, "prior": sl.Gaussian(0, 0.01 * unit**2)} | more,
    )


def record(term=None, seed=0, **more):
    return plant(loss(x) if term is None else term, **more).simulate(ROWS, u=PUSH, seed=seed)[1]


def assert_learned(function, truth, X=GRID, tolerance=0.05):
    belief = function.predict(X)
    errors = belief.mean[:, 0] - truth
    assert np.sqrt(np.mean(errors**2)) < tolerance * truth.std()
    assert np.all(np.abs(errors) < 4 * belief.std[:, 0])
    assert np.median(belief.std) < tolerance * truth.std()


@pytest.fixture(scope="module")
def fit():
    return sl.learn(plant(q=10, r=0.1), {g: [x]}, record(), u=PUSH)


def test_it_finds_the_function_and_the_noise_from_values_tenfold_wrong(fit):
    assert_learned(fit[g], loss(GRID))
    assert pytest.approx(1e-4, rel=0.6) == fit.model.dynamics.Q
    assert pytest.approx(4e-4, rel=0.3) == fit.model.sensors.R
    assert fit.gain > 5


def test_its_model_tracks_as_well_as_one_that_was_told(fit):
    truth, y = plant(loss(x)).simulate(ROWS, u=PUSH, seed=1)
    told = sl.EKF(plant(loss(x))).filter(y, u=PUSH)
    for kind, model in [(sl.EKF, fit.model), (sl.UKF, fit.model), (sl.DualFilter, fit.joint)]:
        run = kind(model).filter(y, u=PUSH)
        assert np.std(run.mean - truth) < 1.1 * np.std(told.mean - truth)
        assert np.mean(((run.mean - truth) / run.std) ** 2) == pytest.approx(1, abs=0.35)


@pytest.mark.parametrize("unit", [1e-6, 1e6])
def test_units_do_not_matter(fit, unit):
    scaled = sl.learn(plant(unit=unit, q=10, r=0.1), {g: [x]}, unit * record(), u=PUSH)
    belief = fit[g].predict(GRID)
    gaps = scaled[g].predict(unit * GRID).mean / unit - belief.mean
    assert np.all(np.abs(gaps) < 0.3 * belief.std)


def test_with_nothing_to_learn_it_returns_the_physics():
    y = record(sympy.Integer(0))
    found = sl.learn(plant(), {g: [x]}, y, u=PUSH, free=())
    assert found.gain == 1
    assert np.all(found[g].predict(GRID).mean == 0)
    np.testing.assert_allclose(found.result.mean, sl.EKF(plant()).filter(y, u=PUSH).mean)


def test_far_from_its_data_it_says_so_and_falls_back(fit):
    assert fit[g].has_data([0.0, 0.5, 3.0, -3.0]).tolist() == [True, True, False, False]
    far = fit[g].predict([30.0])
    assert far.mean[0, 0] == 0
    assert abs(loss(30.0)) < 2 * far.std[0, 0]
    with pytest.warns(RuntimeWarning, match="outside its data"):
        sl.EKF(fit.model).filter(np.full(50, 5.0), u=np.full(50, 3.0))


def test_a_straight_function_carries_on_straight_with_a_band_that_reaches_the_nominal_value():
    found = sl.learn(plant(), {g: [x]}, record(0.3 * x), u=PUSH)[g]
    far = found.predict([5.0])
    assert not found.has_data([5.0])[0]
    assert far.mean[0, 0] == pytest.approx(1.5, rel=0.05)
    assert far.mean[0, 0] <= 2 * far.std[0, 0] < 2 * far.mean[0, 0]


def test_has_data_looks_at_the_arguments_together():
    found = sl.learn(plant(), {g: [x, u]}, record(), u=PUSH)
    pairs = np.column_stack([record()[:, 0], PUSH])[10:]
    assert found[g].has_data(pairs).all()
    assert not found[g].has_data([[0.8 * pairs[:, 0].max(), 0.8 * PUSH.min()]]).any()
    assert_learned(found[g], loss(pairs[:, 0]), pairs)


def test_a_constant_beside_a_function_in_a_callable():
    model = sl.StateSpace(
        sl.Discrete(lambda x, u, p: 0.9 * x + p["k"] * u - p["g"], Q=lambda x: 1e-3),
        sl.Sensor({"y": x}, R=4e-4),
        states=[x],
        inputs=[u],
        params={g: 0, k: 0.3},
        prior=sl.Gaussian(0, 0.01),
    )
    push = np.repeat(np.random.default_rng(0).uniform(-2, 2, 50), 6)
    _, y = plant(loss(x)).simulate(300, u=push, seed=0)
    found = sl.learn(model, {g: [x], k: sl.Gaussian(0.3, 0.1)}, y, u=push)
    assert abs(found[k].mean[0] - 0.2) < 3 * found[k].std[0] < 0.01
    assert_learned(found[g], loss(GRID))
    assert found.result.mean.shape == (300, 2)
    assert found.model.dynamics.Q([0.0]) == pytest.approx(1e-4, rel=0.8)


def test_constants_alone_match_the_joint_kalman_filter():
    model = plant(k * u, params={k: 0})
    y = record(0.05 * u)
    unknown = {k: sl.Gaussian(0, 1)}
    joint = sl.augment(model, unknown)
    exact = joint.posterior(sl.EKF(joint).filter(y, u=PUSH).final)[k]
    found = sl.learn(model, unknown, y, u=PUSH, free=())
    assert found[k].mean == pytest.approx(exact.mean)
    assert found[k].std == pytest.approx(exact.std)
    assert found.model.params[k] == pytest.approx(exact.mean[0])


def test_two_outputs_in_continuous_dynamics_and_another_function_in_a_sensor():
    def tanks(first, second, bend, **more):
        return sl.StateSpace(
            sl.Continuous({x: 2 * u - x - first, v: x - v - second}, Qc=1e-4),
            {"a": sl.Sensor({"a": x}, R=1e-4), "b": sl.Sensor({"b": v, "c": v + bend}, R=1e-4)},
            inputs=[u],
            prior=sl.Gaussian([0, 0], 0.01),
            **more,
        )

    t = 0.1 * np.arange(300)
    push = 0.5 * PUSH[:300]
    _, y = tanks(x**3, 2 * loss(x), 0.3 * v**2).simulate(t, u=push, seed=0)
    model = tanks(g, h, k, params={g: 0, h: 0, k: 0})
    found = sl.learn(model, {(g, h): [x], k: [v]}, y, time=t, u=push)
    assert_learned(found[g], GRID**3, tolerance=0.15)
    assert_learned(found[h], 2 * loss(GRID))
    assert_learned(found[k], 0.3 * (GRID / 2) ** 2, GRID / 2, tolerance=0.25)


def test_several_records_with_gaps_and_their_own_priors_one_of_them_diffuse():
    starts = [-1.5, 0.0, 1.5]
    logs = [record(seed=k, prior=sl.Gaussian(start, 0))[:200] for k, start in enumerate(starts)]
    logs[1][50:80] = np.nan
    priors = [sl.Gaussian(-1.5, 0.01), sl.Gaussian(0, 0.01), sl.Gaussian(0, np.inf)]
    found = sl.learn(plant(), {g: [x]}, logs, u=PUSH[:200], prior=priors)
    assert_learned(found[g], loss(GRID))
    np.testing.assert_allclose(found.result.mean[::200, 0], starts, atol=0.08)


@pytest.mark.parametrize("rule", [sl.Huber(), sl.Gate(0.999), sl.StudentT(4)])
def test_outliers_are_left_out(rule):
    y = record()
    y[20::25] += 3
    assert_learned(sl.learn(plant(), {g: [x]}, y, u=PUSH, outliers=rule)[g], loss(GRID))


def test_a_fault_at_arguments_of_its_own_is_not_learned_by_heart():
    """A glitch spoils the logged v and the reading together."""
    sensor = sl.Sensor({"y": x + h}, R=4e-4)
    model = plant().replace(inputs=[u, v], sensors=sensor, params={g: 0, h: 0})
    inputs = np.column_stack([PUSH, np.cos(0.3 * np.arange(ROWS))])
    y = record(sympy.Integer(0)) + 0.1 * inputs[:, 1:] ** 2
    inputs[200:204, 1] = 6
    y[200:204] += 40
    found = sl.learn(model, {h: [v]}, y, u=inputs, outliers=sl.Huber())[h]
    assert found.has_data([0.5, 6.0]).tolist() == [True, False]


def test_a_wild_value_with_no_rule_is_pointed_out():
    y = record()
    y[100] = 2
    with pytest.warns(RuntimeWarning, match="outliers=Huber"):
        sl.learn(plant(), {g: [x]}, y, u=PUSH)


def test_a_function_that_only_soaks_up_another_fault_does_no_harm():
    """The sensor wanders, which no function of the state can explain."""

    def wandering(seed):
        walk = np.cumsum(np.random.default_rng(seed).normal(size=ROWS)) * 0.02
        return record(sympy.Integer(0), seed) + walk[:, None]

    found = sl.learn(plant(), {g: [x, u]}, wandering(0), u=PUSH)
    blind = np.full(ROWS, np.nan)
    truth = sl.EKF(plant()).filter(blind, u=PUSH).mean
    error = sl.EKF(found.model).filter(blind, u=PUSH).mean - truth
    assert np.std(error) < 0.05


def test_a_slow_state_is_not_given_up_to_a_sensors_lasting_errors():
    """A charge is counted almost exactly, and read through a bent gauge whose errors linger."""
    model = sl.StateSpace(
        sl.Discrete({x: x + 0.002 * u}, Q=1e-10),
        sl.Sensor({"y": x + h}, R=1e-4),
        inputs=[u],
        params={h: 0},
        prior=sl.Gaussian(0, 1e-6),
    )
    flow = np.sign(np.sin(np.arange(2000) / 80))
    truth = 0.002 * (np.cumsum(flow) - flow)

    def readings(seed):
        noise = np.random.default_rng(seed).normal(size=(2, 2000))
        lingering = 0.006 * lfilter([1], [1, -0.97], noise[0])
        return truth + 0.1 * np.sin(8 * truth) + lingering + 0.002 * noise[1]

    found = sl.learn(model, {h: [x]}, [readings(0), readings(1)], u=flow)
    run = sl.EKF(found.model).filter(readings(2), u=flow, prior=sl.Gaussian(0.05, 0.05**2))
    errors = (run.mean[:, 0] - truth)[500:]
    assert np.abs(errors).max() < 0.02  # a reading errs by 0.025, as a standard deviation
    assert np.all(np.abs(errors) < 3 * run.std[500:, 0])


def test_an_output_that_should_be_read_first_is_named_and_the_advice_works():
    def jumpy(sensors, **more):
        step = sl.Discrete({x: 0.5 * x}, Q=0.75)
        return sl.StateSpace(step, sensors, prior=sl.Gaussian(0, 1), **more)

    y = jumpy(sl.Sensor({"a": x, "b": x**2}, R=1e-4)).simulate(200, seed=0)[1]
    with pytest.warns(RuntimeWarning, match="'a'.* a Sensor of its own"):
        sl.learn(jumpy(sl.Sensor({"a": x, "b": g}, R=1e-4), params={g: 0}), {g: [x]}, y)
    apart = {"first": sl.Sensor({"a": x}, R=1e-4), "second": sl.Sensor({"b": g}, R=1e-4)}
    assert_learned(sl.learn(jumpy(apart, params={g: 0}), {g: [x]}, y)[g], GRID**2)


def test_a_sharp_bend_in_the_difference_of_two_arguments_is_resolved():
    """A dead zone in x − u, which is a small part of the range of either."""
    slack = 2 * (x - u) - 2 * sympy.Max(-0.1, sympy.Min(0.1, x - u))
    step = {x: x - 0.1 * (x - u) - 0.1 * g}
    known = {"sensors": sl.Sensor({"y": x}, R=1e-6), "inputs": [u], "prior": sl.Gaussian(0, 0.01)}
    true = sl.StateSpace(sl.Discrete({x: step[x].subs(g, slack)}, Q=1e-6), **known)
    push = np.sin(0.03 * np.arange(800)) + 0.25 * np.sin(0.2 * np.arange(800))
    states, y = true.simulate(800, u=push, seed=0)
    model = sl.StateSpace(sl.Discrete(step, Q=1e-6), params={g: 0}, **known)
    found = sl.learn(model, {g: [x, u]}, y, u=push)[g].predict(np.column_stack([states, push]))
    truth = sympy.lambdify([x, u], slack)(states[:, 0], push)
    assert np.std(found.mean[:, 0] - truth) < 0.025 * truth.std()


def test_an_argument_too_long_to_read_goes_by_its_number():
    long = x + sum(1e-9 * x**n for n in range(2, 9))
    report = " ".join(str(sl.learn(plant(), {g: [long]}, record(), u=PUSH)).split())
    assert "g depends on argument 1." in report
    assert "x**8" not in report


@pytest.mark.parametrize("seed", range(4))
def test_a_right_model_is_not_blamed_and_an_argument_that_never_moves_is_not_judged(seed):
    model = plant().replace(inputs=[u, v])
    inputs = np.column_stack([PUSH, np.full(ROWS, 20.0)])[:300]
    report = " ".join(str(sl.learn(model, {g: [x, v]}, record(seed=seed)[:300], u=inputs)).split())
    assert "depends on x" in report
    assert "wrong" not in report
    assert "at all on v" not in report


def test_it_reports_progress_and_repeats_itself(fit):
    shares = []
    again = sl.learn(plant(q=10, r=0.1), {g: [x]}, record(), u=PUSH, progress=shares.append)
    assert shares == sorted(shares)
    assert shares[-1] == 1
    np.testing.assert_array_equal(again[g].predict(GRID).mean, fit[g].predict(GRID).mean)


@pytest.mark.parametrize(
    ("unknowns", "more", "message"),
    [
        ({g: []}, {}, "1 to 10 arguments"),
        ({g: [x, x]}, {}, "used twice"),
        ({g: [v]}, {}, "'v'|\\bv\\b"),
        ({h: [x]}, {}, "must be one of the params"),
        ({}, {}, "nothing to learn"),
        ({g: [x]}, {"free": ["k"]}, "give it a Gaussian"),
        ({g: [x]}, {"data": np.zeros(10), "u": np.zeros(10)}, "at least 20 rows"),
    ],
)
def test_what_cannot_be_learned_is_refused(unknowns, more, message):
    with pytest.raises(ValueError, match=message):
        sl.learn(plant(), unknowns, **{"data": record(), "u": PUSH} | more)


def test_a_function_that_no_sensor_sees_is_refused():
    model = sl.StateSpace(
        sl.Discrete({x: 0.9 * x + u, v: 0.5 * v + g}, Q=0.01),
        sl.Sensor({"y": x}, R=0.01),
        inputs=[u],
        params={g: 0},
        prior=sl.Gaussian([0, 0], 1),
    )
    with pytest.raises(ValueError, match="no effect on any measurement"):
        sl.learn(model, {g: [x]}, record(), u=PUSH)
