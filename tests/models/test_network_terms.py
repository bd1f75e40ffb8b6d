"""A network as a term must act as the same network does when it is written out in SymPy."""

import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
import sympy
from numpy.testing import assert_allclose
from trained import WrittenOut, by_hand, certain, with_doubt

import statlin as sl
from statlin.filterpy import Adapter

p, v, u, k, n = sympy.symbols("p v u k n")
U = np.sin(np.arange(12.0))
Y = 0.5 * np.cos(np.arange(12.0) / 3)
SMALL = certain([2, 2, 1])
PAIR = certain([1, 2, 2], seed=1)
UNSURE = with_doubt(SMALL)


def cart(net, *, continuous=False, **more):
    """One network is used twice in f, and again in h."""
    force = u - k * net(v, p * u) + 0.3 * net(p, 0.5)
    if continuous:
        dynamics = sl.Continuous({p: v, v: force}, Qc=0.01)
    else:
        dynamics = sl.Discrete({p: p + 0.1 * v, v: 0.9 * v + 0.1 * force}, Q=0.01)
    return sl.StateSpace(
        dynamics,
        sl.Sensor({"y": p + 0.2 * net(p, v) ** 2}, R=0.05),
        inputs=[u],
        params={k: 0.7, **getattr(net, "params", {})},
        prior=sl.Gaussian([0.3, -0.2], 0.2),
        **more,
    )


def assert_alike(ours, theirs, tolerance=1e-9):
    assert_allclose(ours.final.mean, theirs.final.mean, atol=tolerance)
    assert_allclose(ours.final.cov, theirs.final.cov, atol=tolerance)
    assert_allclose(ours.loglik, theirs.loglik, atol=100 * tolerance)


def assert_filters_alike(ours, theirs, kind=sl.EKF, tolerance=1e-9, **options):
    runs = [kind(model, **options).filter(Y, u=U) for model in (ours, theirs)]
    assert_alike(*runs, tolerance)


def test_a_certain_network_under_every_rule_and_form(rule, form):
    # Under Moments a network that was not trained at a point is averaged, and formulas are not.
    net = UNSURE.with_weights(SMALL.weights)
    assert_filters_alike(
        cart(net), cart(WrittenOut(SMALL)), sl.GaussianFilter, rule=rule, form=form
    )


@pytest.mark.parametrize("kind", [sl.EKF, sl.UKF, sl.DualFilter])
@pytest.mark.parametrize("continuous", [False, True])
def test_only_uncertain_weights_are_learned(kind, continuous, form):
    written = WrittenOut(UNSURE)
    ours = sl.augment(cart(UNSURE, continuous=continuous))
    theirs = sl.augment(cart(written, continuous=continuous), written.unknowns)
    assert len(ours.prior.mean) == 2 + 3
    assert_filters_alike(ours, theirs, kind, 1e-6, form=form, adapt=())


def test_any_subset_of_the_weights_may_be_uncertain():
    net = SMALL.with_weights(sl.Gaussian(SMALL.weights.mean, [0, 0.1, 0, 0, 0, 0.2, 0.3, 0, 0]))
    written = WrittenOut(net)
    joint = sl.augment(cart(net))
    run = sl.EKF(joint).filter(Y, u=U)
    assert_alike(run, sl.EKF(sl.augment(cart(written), written.unknowns)).filter(Y, u=U))
    learned = joint.posterior(run.final)["network"].weights
    assert_allclose(learned.mean[[1, 5, 6]], run.final.mean[2:])
    assert_allclose(learned.cov[np.ix_([1, 5, 6], [1, 5, 6])], run.final.cov[2:, 2:])
    others = [0, 2, 3, 4, 7, 8]
    assert (learned.mean[others] == SMALL.weights.mean[others]).all()
    assert not learned.cov[others].any()


def test_frozen_weights_add_their_uncertainty():
    written = WrittenOut(UNSURE)
    joint = sl.augment(cart(written), written.unknowns)
    assert_filters_alike(cart(UNSURE), joint.freeze(joint.prior))


def test_networks_within_networks_and_around_an_unknown_function():
    def model(first, second):
        inner = second(v + k, name="inner")
        step = {p: p + 0.1 * first(inner[0] * p, inner[1]), v: 0.8 * v + 0.1 * inner[1] + u}
        params = {k: 0.1, **getattr(first, "params", {}), **getattr(second, "params", {})}
        sensor = sl.Sensor({"y": p + v}, R=0.1)
        prior = sl.Gaussian([0.3, -0.2], 0.2)
        return sl.StateSpace(
            sl.Discrete(step, Q=0.01), sensor, inputs=[u], params=params, prior=prior
        )

    function = {k: sl.UnknownFunction([p], hidden=2, seed=0)}
    nets = UNSURE, with_doubt(PAIR, "all")
    first, second = WrittenOut(nets[0], "a"), WrittenOut(nets[1], "b")
    ours = sl.augment(model(*nets), function)
    theirs = sl.augment(model(first, second), first.unknowns | second.unknowns | function)
    a, b = (sl.EKF(joint).filter(Y, u=U) for joint in (ours, theirs))
    assert_allclose(a.mean, b.mean[:, :2], atol=1e-9)
    found = ours.posterior(a.final)
    expected = theirs.posterior(b.final)
    assert_allclose(found["inner"].weights.mean, expected[second.symbols].mean, atol=1e-9)
    assert_allclose(found["network"].weights.mean[-3:], expected[first.symbols].mean, atol=1e-9)


# Past a bound the arguments and the physics are each continued, and not the two as one.
@pytest.mark.parametrize(("bounds", "tolerance"), [((-0.9, 3), 1e-9), ((-0.1, 0.4), 2e-4)])
def test_beside_bounds_tables_noise_symbols_and_rotations(bounds, tolerance):
    R = sl.Rotation("att")
    curve = sl.Table([-1, 0, 1, 2], [0, 0.2, 0.9, 1.0])

    def model(net):
        lean = net(curve(v), sympy.Symbol("att_y"))
        step = {R: sl.Rotation.from_quat(1, 0.1 * u, 0.1 * lean, 0), v: v + lean * (0.1 + n)}
        return sl.StateSpace(
            sl.Discrete(step, Q=0.01, noise={n: 0.01}),
            sl.Sensor({"y": curve(net(sympy.sqrt(v + 1), u)) + v}, R=0.1),
            inputs=[u],
            params=getattr(net, "params", {}),
            bounds={v: bounds},
            prior=sl.Gaussian([0.1, 0.2, 0.3, 0.2], 0.02),
        )

    written = WrittenOut(UNSURE)
    joint = sl.augment(model(UNSURE))
    assert_filters_alike(joint, sl.augment(model(written), written.unknowns), tolerance=tolerance)
    final = sl.EKF(joint).filter(Y, u=U).final
    assert_filters_alike(joint.freeze(final), model(joint.posterior(final)["network"]))


def test_smoothing_streams_many_series_and_filterpy():
    written = WrittenOut(UNSURE)
    ours, theirs = sl.augment(cart(UNSURE)), sl.augment(cart(written), written.unknowns)
    smoothed = sl.EKF(theirs).smooth(Y, u=U)
    assert_allclose(sl.EKF(ours).smooth(Y, u=U).mean, smoothed.mean[:, :2], atol=1e-8)
    many = sl.EKF(ours).filter(np.stack([Y, -Y])[:, :, None], u=U[:, None])
    assert_allclose(many[1].mean, sl.EKF(theirs).filter(-Y, u=U).mean[:, :2], atol=1e-9)
    stream = sl.EKF(ours)
    host = Adapter(ours).ekf()
    for y, push in zip(Y, U, strict=True):
        stream.update(y, u=push)
        stream.predict(u=push)
        host.update(y, u=[push])
        host.predict(u=[push])
    expected = sl.EKF(theirs).filter([*Y, np.nan], u=[*U, 0]).final.mean
    assert_allclose(stream.state.mean, expected, atol=1e-9)
    assert_allclose(np.ravel(host.x), expected, atol=1e-9)


def test_samples_simulation_and_tuning():
    ours, theirs = cart(SMALL), cart(WrittenOut(SMALL))
    for kind, size in ((sl.ParticleFilter, "particles"), (sl.EnKF, "members")):
        a, b = (kind(model, seed=0, **{size: 50}).filter(Y, u=U) for model in (ours, theirs))
        assert_allclose(a.mean, b.mean, atol=1e-8)
    assert_allclose(ours.simulate(12, u=U, seed=0)[1], theirs.simulate(12, u=U, seed=0)[1])
    assert_allclose(ours.linearize([1, 2], u=[0.5]).H, theirs.linearize([1, 2], u=[0.5]).H)
    a, b = (sl.tune(model, Y, u=U, free=[k]) for model in (ours, theirs))
    assert_allclose(a.loglik, b.loglik, atol=1e-6)


@pytest.mark.parametrize("layers", ["last", "all"])
@pytest.mark.parametrize("is_whole", [False, True])
def test_no_rule_moves_the_mean(layers, is_whole):
    net = with_doubt(certain([2, 6, 1]), layers, rows=5, noise=1.0)
    model = sl.StateSpace(
        sl.Discrete(net if is_whole else {p: net(p, u)}, Q=0),
        sl.Sensor(1.0, R=1),
        inputs=[u],
        prior=sl.Gaussian(0.4, 0),
    )
    expected = by_hand(net, [[0.4, 2.0]])[0, 0]
    for each in (model, sl.augment(model)):
        moments = sl.GaussianFilter(each, rule=sl.Moments())
        for kf in (sl.EKF(each), sl.UKF(each), sl.DualFilter(each), moments):
            ahead = kf.filter([np.nan] * 2, u=[2.0, 0.0])
            assert_allclose(ahead.mean[1, 0], expected, atol=1e-12)
            assert_allclose(ahead.std[1, 0], net.predict([0.4, 2.0]).std[0, 0], rtol=1e-8)


def test_moments_average_a_certain_network_over_its_arguments():
    net = certain([2, 4, 3, 1])
    nearly = net.with_weights(sl.Gaussian(net.weights.mean, 1e-30))
    assert_filters_alike(cart(net), cart(nearly), sl.GaussianFilter, rule=sl.Moments())


def test_moments_count_doubt_in_hidden_weights_beside_certain_ones():
    found = []
    for rest in (0, 1e-30):
        net = SMALL.with_weights(sl.Gaussian(SMALL.weights.mean, [0.3] * 4 + [rest] * 4 + [0.1]))
        joint = sl.augment(cart(net))
        run = sl.DualFilter(joint).filter(Y, u=U)
        learned = joint.posterior(run.final)["network"].predict([1.0, 2.0])
        frozen = [
            sl.DualFilter(m).filter(Y, u=U).mean for m in (cart(net), joint.freeze(run.final))
        ]
        found.append(np.concatenate([run.mean, learned.mean, learned.std, *frozen], axis=None))
    assert_allclose(*found, atol=1e-10)


@pytest.mark.parametrize("units", [2, 300])
def test_a_frozen_network_with_doubt_inside_predicts_as_it_does_alone(units):
    net = certain([2, units, 1])
    net = net.with_weights(sl.Gaussian(net.weights.mean, [0.5] * 3 * units + [0] * (units + 1)))
    model = sl.StateSpace(
        sl.Discrete({p: net(p, 2)}), sl.Sensor(1.0, R=1), prior=sl.Gaussian(0.4, 0)
    )
    ahead = sl.EKF(model).filter([np.nan] * 2)
    alone = net.predict([0.4, 2])
    assert_allclose([ahead.mean[1], ahead.std[1]], [alone.mean[0], alone.std[0]])


def test_saving_and_pickling_keep_a_network_and_what_it_has_learned(tmp_path):
    joint = sl.augment(cart(UNSURE).replace(sensors=sl.Sensor({"y": PAIR(p)[1]}, R=0.1)))
    kf = sl.DualFilter(joint)
    final = kf.filter(Y, u=U).final
    for model in (cart(SMALL), joint, joint.freeze(final)):
        sl.save(model, tmp_path / "model.npz")
        for twin in (sl.load(tmp_path / "model.npz"), pickle.loads(pickle.dumps(model))):
            assert_filters_alike(twin, model, sl.DualFilter, 1e-14)
            assert_filters_alike(twin.replace(params={k: 0.7}), model, sl.DualFilter, 1e-14)
    sl.save(kf, tmp_path / "filter.npz")
    assert_allclose(sl.load(tmp_path / "filter.npz").filter(Y, u=U).final.mean, final.mean)


def test_a_large_network_never_takes_a_square_of_its_weights(tmp_path):
    def use(sizes):
        net = certain(sizes)
        for each in (net, with_doubt(net)):
            assert each.predict(np.ones((3, 2))).std.shape == (3, 1)
            model = cart(each)
            sl.UKF(model).filter(Y, u=U)
            sl.save(model, tmp_path / "large.npz")
            assert "network(v, p*u)" in str(sl.load(tmp_path / "large.npz")) + str(each)
        joint = sl.augment(model)
        final = sl.DualFilter(joint).filter(Y, u=U).final
        assert len(final.mean) == 2 + sizes[-2] + 1
        joint.posterior(final)["network"].predict([0, 0])
        sl.EKF(joint.freeze(final)).filter(Y, u=U)

    use([2, 3, 3, 1])  # which loads all the code
    tracemalloc.start()
    use([2, 200, 100, 1])  # a square of its weights is 3.5 GB
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 60e6


def test_an_expression_has_the_value_of_its_network():
    term = PAIR(2 * p)
    assert term.shape == (2, 1)
    assert str(term[1]) == "network(2*p)[1]"
    assert_allclose(float(term[1].subs(p, 0.25)), by_hand(PAIR, [[0.5]])[0, 1])
    assert_allclose(sympy.lambdify(p, term[0])(Y), by_hand(PAIR, 2 * Y)[:, 0])
    assert SMALL(sympy.Matrix([p, v])) == SMALL([p, v]) == SMALL(p, v)
    assert "<" not in sympy.latex(SMALL(p, v, name="<b>"))


def still(f, **noise):
    dynamics = sl.Discrete({p: f}, **noise)
    return sl.StateSpace(dynamics, sl.Sensor(1.0, R=1), params={k: 0}, prior=sl.Gaussian(0, 1))


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: SMALL(p), "has 2 inputs, got 1"),
        (lambda: SMALL(np.ones(2)), "use its predict"),
        (lambda: SMALL(p, "v"), "must be a SymPy expression"),
        (lambda: SMALL(p, np.nan), "must be finite"),
        (lambda: still(SMALL(p, v)), r"mentions \['v'\]"),
        (lambda: still(UNSURE(p, 1) + with_doubt(PAIR)(p)[0]), "also that of another network"),
        (lambda: still(UNSURE(p, 1, name="k")), "also that of a parameter"),
        (lambda: still(p, Q=SMALL(p, 1) ** 2), "only in f and h"),
        (lambda: still(SMALL(p, n), noise={n: 1}), "cannot be in an argument of the network"),
        (lambda: sl.augment(still(k), {k: [SMALL(p, 1)]}), "only in f and h"),
        (lambda: sl.augment(still(SMALL(p, 1))), "with_uncertainty"),
    ],
)
def test_refusals(attempt, message):
    with pytest.raises((TypeError, ValueError), match=message):
        attempt()


def test_named_inputs_in_another_order_are_pointed_out():
    X = pd.DataFrame(np.random.default_rng(0).normal(size=(30, 2)), columns=["p", "v"])
    net = SMALL.with_uncertainty(X, by_hand(SMALL, X.to_numpy()))
    assert net(p, v).args == (p, v)
    with pytest.warns(RuntimeWarning, match="takes its arguments by position"):
        net(v, p)


def test_a_band_from_data_in_other_units_is_pointed_out():
    X = np.random.default_rng(0).normal(size=(30, 2))
    with pytest.warns(RuntimeWarning, match="times the spread of Y"):
        SMALL.with_uncertainty(X, by_hand(SMALL, X) + 300)
