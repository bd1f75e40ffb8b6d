"""Tables, against SciPy's interpolators."""

import copy
import gc
import pickle

import numpy as np
import pytest
import sympy
from scipy.interpolate import PchipInterpolator, RegularGridInterpolator, make_interp_spline

import statlin as sl

x, y, u = sympy.symbols("x y u")
KINDS = ["pchip", "linear"]


def curve(count, kind="pchip"):
    rng = np.random.default_rng(count)
    knots = np.cumsum(rng.uniform(0.2, 1, count))
    return sl.Table(knots, rng.normal(size=count).round(1), kind=kind)


def surface(shape, kind="pchip"):
    rng = np.random.default_rng(shape)
    axes = [np.cumsum(rng.uniform(0.2, 1, count)) for count in shape]
    return sl.Table(axes, rng.normal(size=shape), kind=kind)


def compiled(expression, points):
    """Values and slopes, from the machine code."""
    states = [x, y][: points.shape[1]]
    model = sl.StateSpace(
        sl.Discrete(dict(zip(states, states, strict=True)), Q=1),
        sl.Sensor({"out": expression}, R=1),
        prior=sl.Gaussian(np.zeros(len(states)), 1),
    )
    lines = [model.linearize(point, sensor="sensor") for point in points]
    slopes = np.array([line.H[0] for line in lines])
    return (slopes * points).sum(axis=1) + [line.b[0] for line in lines], slopes


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("count", [2, 3, 8, 13])
def test_a_curve_is_scipys_within_its_knots_and_straight_beyond(count, kind):
    table = curve(count, kind)
    knots = table.knots
    make = PchipInterpolator if kind == "pchip" else lambda *data: make_interp_spline(*data, k=1)
    known = make(knots, table.values)
    points = np.append(np.linspace(-1, knots[-1] + 2, 15), knots)
    inside = np.clip(points, knots[0], knots[-1])
    expected = known(inside) + known(inside, 1) * (points - inside)
    values, slopes = compiled(table(x), points[:, None])
    np.testing.assert_allclose(table(points), expected, atol=1e-12)
    np.testing.assert_allclose(values, expected, atol=1e-12)
    np.testing.assert_allclose(slopes[:, 0], known(inside, 1), atol=1e-12)
    _, second = compiled(table(x).diff(x), points[:15, None])
    bend = np.where(points == inside, known(inside, 2), 0)
    np.testing.assert_allclose(second[:, 0], bend[:15], atol=1e-11)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("shape", [(4, 4), (7, 5)])
def test_a_surface_is_scipys(shape, kind):
    table = surface(shape, kind)
    low, high = np.array([axis[[0, -1]] for axis in table.knots]).T
    points = np.random.default_rng(0).uniform(low, high, (40, 2))
    expected = RegularGridInterpolator(table.knots, table.values, method=kind)(points)
    np.testing.assert_allclose(table(*points.T), expected, atol=1e-12)
    np.testing.assert_allclose(compiled(table(x, y), points)[0], expected, atol=1e-12)
    np.testing.assert_allclose(table(table.knots[0][:, None], table.knots[1]), table.values)


@pytest.mark.parametrize(
    ("shape", "kind"), [((2, 3), "pchip"), ((3, 2), "pchip"), ((6, 5), "pchip"), ((3, 4), "linear")]
)
def test_the_slopes_of_a_surface_are_those_of_its_values(shape, kind):
    table = surface(shape, kind)
    points = np.random.default_rng(1).uniform(-1, 4, (25, 2))
    for expression in (table(x, y), table(x, y).diff(x), table(x, y).diff(y)):
        f = sympy.lambdify([x, y], expression)
        steps = 1e-6 * np.eye(2)
        quotients = [(f(*(points + h).T) - f(*(points - h).T)) / 2e-6 for h in steps]
        np.testing.assert_allclose(compiled(expression, points)[1].T, quotients, atol=1e-5)


def test_a_surface_is_straight_beyond_each_edge():
    table = surface((5, 6))
    far = np.array([[-3, -2, -1], [7, 8, 9]])
    for values in (table(far, 1.3), table(1.3, far), table(far, 9)):
        np.testing.assert_allclose(np.diff(values, 2), 0, atol=1e-10)
    product = sl.Table(([0, 1, 3, 4], [0, 1, 2]), np.outer([0, 1, 3, 4], [0, 1, 2]))
    assert product(1.5, -2) == pytest.approx(-3)  # past an edge along which it is level


def test_a_large_table_is_one_node_and_outlives_its_name():
    knots = np.linspace(0, 10, 200_001)
    expression = sl.Table(knots, np.sin(knots))(2 * x)
    assert len(list(sympy.preorder_traversal(expression.diff(x)))) < 8
    gc.collect()
    values, slopes = compiled(expression, np.array([[0.4]]))
    np.testing.assert_allclose([values[0], slopes[0, 0]], [np.sin(0.8), 2 * np.cos(0.8)], 1e-7)


def test_sympy_can_work_with_it():
    table = curve(8)
    expression = table(x) ** 2 + curve(3)(x)
    expected = table(2.0) ** 2 + curve(3)(2.0)
    assert float(expression.subs(x, 2)) == pytest.approx(expected)
    assert float(expression.evalf(subs={x: 2})) == pytest.approx(expected)
    assert sympy.lambdify(x, expression)(np.full(2, 2.0)) == pytest.approx(expected)
    assert pickle.loads(pickle.dumps(expression)) == copy.deepcopy(expression) == expression
    assert curve(8)(x) == table(x) != curve(8, "linear")(x)
    assert str(table(x).diff(x)) == "table'(x)"
    assert sympy.latex(table(x) ** 2) == r"\operatorname{table}\left(x\right)^{2}"
    assert np.isnan(table(np.nan))


def test_an_overflow_beside_a_table_is_worked_out_again():
    table = surface((4, 4))
    logistic = sympy.exp(1000 * x) / (1 + sympy.exp(1000 * x))
    points = np.array([[1.1, 1.2]])
    found = compiled(table(x, y) * logistic, points)
    for mended, plain in zip(found, compiled(table(x, y), points), strict=True):
        np.testing.assert_allclose(mended, plain)


def machine(as_callables=False):
    rising = sl.Table([0, 1, 2, 4], [0.1, 0.5, 0.7, 2])
    gain = surface((4, 4))
    f, Q = 0.8 * x + 0.1 * gain(x, u), 0.01 * rising(x) ** 2
    h, R = rising(x), 0.01 + rising(x) ** 2
    if as_callables:
        dynamics = sl.Discrete(
            lambda x, u: 0.8 * x + 0.1 * gain(x, u), Q=lambda x: 0.01 * rising(x) ** 2
        )
        sensor = sl.Sensor(rising, R=lambda x: 0.01 + rising(x) ** 2)
    else:
        dynamics, sensor = sl.Discrete({x: f}, Q=Q), sl.Sensor({"y": h}, R=R)
    return sl.StateSpace(dynamics, sensor, prior=sl.Gaussian(1.5, 0.1), inputs=[u])


DATA = {"data": np.linspace(0.6, 0.3, 6), "u": np.linspace(1, 2, 6)}


@pytest.mark.parametrize("kind", [sl.EKF, sl.UKF])
def test_it_serves_in_every_part_of_a_model(kind):
    found, expected = (kind(machine(each)).smooth(**DATA) for each in (False, True))
    np.testing.assert_allclose(found.mean, expected.mean, rtol=1e-6)
    np.testing.assert_allclose(found.cov, expected.cov, rtol=1e-6)


def test_it_is_saved_pickled_and_shown(tmp_path):
    model = machine()
    expected = sl.EKF(model).filter(**DATA).mean
    sl.save(model, tmp_path / "model.npz")
    for twin in (sl.load(tmp_path / "model.npz"), pickle.loads(pickle.dumps(model))):
        np.testing.assert_array_equal(sl.EKF(twin).filter(**DATA).mean, expected)
    assert "table(x, u)" in str(model)
    sl.save(surface((3, 4), "linear"), tmp_path / "table.npz")
    assert sl.load(tmp_path / "table.npz")(x, y) == surface((3, 4), "linear")(x, y)


def test_it_may_be_the_argument_of_an_unknown_function(tmp_path):
    table = sl.Table([-9, 9], [-18, 18])
    model = sl.StateSpace(
        sl.Discrete({x: x / 2 + y}, Q=0.1),
        sl.Sensor([[1]], R=1),
        prior=sl.Gaussian(1, 1),
        params={y: 0},
    )
    means = []
    for argument in (table(x), 2 * x):
        joint = sl.augment(model, {y: sl.UnknownFunction([argument], hidden=2, seed=0)})
        sl.save(joint, tmp_path / "joint.npz")
        means.append(sl.EKF(sl.load(tmp_path / "joint.npz")).filter(DATA["data"]).mean)
    np.testing.assert_allclose(*means)


@pytest.mark.parametrize(
    ("knots", "values", "message"),
    [
        ([0, 2, 1], [1, 2, 3], "knots must be increasing, but entry 2 is out of order.*sort"),
        ([2, 1, 0], [1, 2, 3], "reverse the knots"),
        ([0, 1, 1], [1, 2, 3], "1 is repeated at entry 2"),
        ([0, np.nan, 1], [1, 2, 3], "knots.*finite"),
        ([0, 1], [1, np.inf], "values.*finite"),
        ([0], [1], "at least two"),
        ([0, 1, 2], [1, 2], r"values must have shape \(3,\)"),
        (([0, 1], [0, 1, 2]), np.ones((3, 2)), "transpose"),
        (([0, 1], [1, 0]), np.ones((2, 2)), r"knots\[1\] must be increasing"),
        (([0, 1],) * 3, np.ones((2, 2, 2)), "3 axes"),
    ],
)
def test_bad_data_are_refused(knots, values, message):
    with pytest.raises(ValueError, match=message):
        sl.Table(knots, values)


def test_bad_calls_are_refused():
    with pytest.raises(ValueError, match="kind must be one of"):
        sl.Table([0, 1], [0, 1], kind="cubic")
    with pytest.raises(TypeError, match="takes one argument, got 2"):
        curve(3)(x, y)


def test_it_keeps_its_own_copy_of_the_data():
    knots, values = np.array([0.0, 1.0]), np.array([1.0, 3.0])
    table = sl.Table(knots, values)
    knots[1] = values[1] = 9.0
    assert table(0.5) == pytest.approx(2.0)


def test_it_is_integrated_and_sampled():
    """The table is the line −x, so x decays as exp(−t)."""
    decay = sl.Continuous({x: sl.Table([0, 1, 2], [0, -1, -2])(x)}, Qc=0)
    model = sl.StateSpace(decay, sl.Sensor([1], R=1), prior=sl.Gaussian(1, 0))
    for estimator in (sl.EKF(model), sl.EnKF(model, members=5, seed=0)):
        estimator.predict(dt=1.0)
        assert estimator.state.mean[0] == pytest.approx(np.exp(-1), rel=1e-5)
