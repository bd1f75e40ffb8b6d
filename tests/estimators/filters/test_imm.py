"""The IMM, against filterpy's and against hand derivations."""

import numpy as np
import pytest
from scipy import special, stats
from support import Problem, close, linear_model, swing, swing_step

import statlin as sl

SWITCH = np.array([[0.9, 0.1], [0.3, 0.7]])


def walk(Q=1.0, R=1.0, mean=0.0, P=1.0, **more):
    return linear_model("matrix", 1, 1, Q, R, [mean], P, **more)


def matches_peer(imm, peers, transition, start, y):
    """filterpy switches before every update, so ours gets an empty row first."""
    kalman = pytest.importorskip("filterpy.kalman")
    peer = kalman.IMMEstimator(peers, np.array(start), transition)
    run, loglik = imm.filter(np.vstack([np.nan * y[:1], y])), 0.0
    for k, z in enumerate(y, 1):
        peer.predict()
        before = peer.cbar.copy()
        peer.update(z)
        loglik += np.log(before @ peer.likelihood)
        close(run.mean[k], peer.x, 1e-10)
        close(run.cov[k], peer.P, 1e-10)
        close(run.modes[k], peer.mu, 1e-10)
    close(run.loglik, loglik, 1e-10)


def test_linear_modes_match_filterpy(form):
    kalman = pytest.importorskip("filterpy.kalman")
    problems, peers, filters = [Problem.random(seed) for seed in range(3)], [], []
    for p, own_form in zip(problems, (form, form, "sqrt"), strict=True):
        peers.append(peer := kalman.KalmanFilter(3, 2))
        peer.F, peer.H, peer.Q, peer.R, peer.x, peer.P = p.F, p.H, p.Q, p.R, p.mean, p.P
        model = linear_model("matrix", p.F, p.H, p.Q, p.R, p.mean, p.P)
        filters.append(sl.KF(model, form=own_form))
    transition, start = np.random.default_rng(0).dirichlet([1, 1, 1], 3), [0.5, 0.2, 0.3]
    imm = sl.IMM(filters, transition=transition, probabilities=start)
    matches_peer(imm, peers, transition, start, model.simulate(60, seed=0)[1])


def test_nonlinear_modes_match_filterpy():
    kalman = pytest.importorskip("filterpy.kalman")

    class Peer(kalman.ExtendedKalmanFilter):
        def predict_x(self, u=0):
            self.F = np.array([[1, 0.1], [-0.981 * np.cos(self.x[0]), 1]])
            self.x = swing_step(self.x)

        def predict(self, u=None):
            super().predict()

        def update(self, z):
            super().update(z, lambda x: np.array([[np.cos(x[0]), 0]]), lambda x: np.sin(x[:1]))

    models = [swing(dynamics=sl.Discrete(swing().dynamics.f, Q=Q)) for Q in (1e-4, 0.1)]
    peers = [Peer(2, 1), Peer(2, 1)]
    for peer, model in zip(peers, models, strict=True):
        peer.x, peer.P = model.prior.mean.copy(), model.prior.cov.copy()
        peer.Q, peer.R = model.dynamics.Q * np.eye(2), np.array([[0.01]])
    imm = sl.IMM([sl.EKF(model) for model in models], transition=SWITCH)
    matches_peer(imm, peers, SWITCH, [0.5, 0.5], swing().simulate(40, seed=0)[1])


def test_a_mode_bank_with_no_measurement(rule, form):
    filters = [sl.GaussianFilter(walk(Q), rule=rule, form=form) for Q in (0.1, 10)]
    imm = sl.IMM(filters, transition=SWITCH, probabilities=[0.2, 0.8])
    run = imm.filter([np.nan, 3.0, np.nan, np.nan])
    close(run.modes[0], [0.2, 0.8])
    assert not np.allclose(run.modes[1], run.modes[0] @ SWITCH)
    close(run.modes[2:], run.modes[1:-1] @ SWITCH)
    imm.predict()
    assert not imm.update(None).accepted
    close(imm.probabilities, [0.2, 0.8] @ SWITCH)


def test_the_identity_is_a_plain_bank_that_recovers_from_underflow():
    filters = [sl.KF(walk(Q=0.0, P=1e-9, mean=mean)) for mean in (0.0, 10.0)]
    y = np.r_[np.zeros(30), np.full(31, 10.0)]
    imm, logliks = sl.IMM(filters, transition=np.eye(2)), [f.filter(y).loglik for f in filters]
    run = imm.advance(y)
    assert run.modes[29, 1] == 0
    close(np.log(run.modes[-1]), special.log_softmax(logliks))
    close(run.loglik, special.logsumexp(logliks, b=0.5))
    for inside, alone in zip(imm.filters, filters, strict=True):
        assert np.array_equal(inside.state.mean, alone.filter(y).final.mean)
        assert inside.t == 60


def test_states_of_different_sizes_by_hand(form):
    """x is N(0, 1) in one mode. In the other, (b, x) has mean (5, 2). Nothing moves."""
    small = walk(Q=0.0, states=["x"])
    large = linear_model(
        "matrix", np.eye(2), [0, 1], 0.0, 1.0, [5, 2], [[4, 1], [1, 3]], states=["b", "x"]
    )
    imm = sl.IMM([sl.KF(m, form=form) for m in (small, large)], transition=np.full((2, 2), 0.5))
    assert imm.model.states == ("x", "b")
    close(imm.state.mean, [1, 5])
    close(np.diagonal(imm.state.cov), [3, 4])
    imm.predict()
    first, second = (f.state for f in imm.filters)
    close(first.cov, [[3]])
    close(second.mean, [5, 1])
    close(second.cov, [[4, 0.5], [0.5, 3]])


def test_the_order_of_states_and_inputs_does_not_matter():
    p, q, order = Problem.random(0), Problem.random(1), [2, 0, 1]
    square = np.ix_(order, order)
    turned = linear_model(
        "matrix", q.F[square], q.H[:, order], q.Q[square], q.R, q.mean[order], q.P[square],
        q.B[order, ::-1], states=["x2", "x0", "x1"],
    ).replace(inputs=["u1", "u0"])  # fmt: skip
    found, plain = (
        sl.IMM([sl.KF(p.model()), sl.KF(other)], transition=SWITCH).filter(p.y, u=p.u)
        for other in (turned, q.model())
    )
    for field in ("mean", "cov", "modes", "nis"):
        close(getattr(found, field), getattr(plain, field))


def test_the_innovation_is_the_mixtures():
    imm = sl.IMM([sl.KF(walk(mean=0)), sl.KF(walk(mean=4, R=3))], transition=SWITCH)
    outputs, found = imm.filter([np.nan]).outputs, imm.update(1.0)
    close(found.residual, [-1])
    close(found.cov, [[3 + 4]])
    close(outputs.cov, [[[7]]])
    close(found.nis, 1 / 7)
    close(found.gain, [[(1 + 4) / 7]])
    densities = stats.norm.pdf(1, [0, 4], np.sqrt([2, 4]))
    close(found.loglik, np.log(densities.mean()))
    close(imm.probabilities, densities / densities.sum())


def test_angles_mix_across_the_cut():
    models = [walk(Q=0, P=0.01, mean=m, angles=[0], sensor_angles=[0]) for m in (3.1, -3.0)]
    imm = sl.IMM([sl.KF(model) for model in models], transition=np.full((2, 2), 0.5))
    half = np.pi - 3.05
    for belief in (imm.state, imm.predict(), imm.filters[0].state):
        close(belief.mean, [-3.0 - half])
        close(belief.cov, [[0.01 + half**2]])


def test_each_step_of_a_gap_may_switch_but_one_instant_may_not():
    filters = [sl.KF(walk().replace(dynamics=sl.Discrete(1, Q=Q, dt=0.5))) for Q in (1, 2)]
    run = sl.IMM(filters, transition=SWITCH).filter([np.nan] * 3, time=[0, 0, 1.5])
    close(run.modes, [[0.5, 0.5], [0.5, 0.5], [0.5, 0.5] @ np.linalg.matrix_power(SWITCH, 3)])


def test_a_diffuse_start_is_the_limit_of_a_wide_one(form):
    def run(variance):
        prior = sl.Gaussian([0, 0], variance)
        models = [sl.constant_velocity("x", Qc=Qc, R=1.0, prior=prior) for Qc in (0.01, 10)]
        imm = sl.IMM([sl.KF(model, form=form) for model in models], transition=SWITCH)
        return imm.filter([3.0, 4, 6, 5, 9, 20])

    diffuse, wide = run(np.inf), run(1e7)
    assert diffuse.std[0].tolist() == [1, np.inf]
    for field in ("mean", "cov", "modes"):
        close(getattr(diffuse, field)[1:], getattr(wide, field)[1:], 1e-5)
    close(diffuse.loglik, wide.loglik + np.log(1e7), 1e-5)


def test_diffuse_modes_of_different_sizes_do_not_depend_on_units():
    y, runs = np.array([3.0, 4, 6, 5, 9, 20, 35]), []
    for unit in (1.0, 1e4):
        kinds = (sl.constant_velocity, sl.constant_acceleration)
        filters = [sl.KF(kind("x", Qc=unit**2, R=unit**2)) for kind in kinds]
        runs.append(sl.IMM(filters, transition=SWITCH).filter(unit * y))
    close(runs[0].modes, runs[1].modes)
    assert runs[0].modes[-1, 1] > 0.5


def test_a_prior_that_stays_diffuse_is_reported():
    model = linear_model("matrix", np.eye(2), [1, 0], 1.0, 1.0, [0, 0], np.inf)
    with pytest.warns(RuntimeWarning, match="cannot mix"):
        sl.IMM([sl.KF(model)] * 2, transition=SWITCH).filter(np.zeros(120))


def test_the_modes_keep_their_options():
    y = np.r_[swing().simulate(30, seed=0)[1][:, 0], 9.0, 0.1]
    one = sl.UKF(swing(), outliers=sl.Gate(0.999), adapt=["R"], iterations=2, t0=-1)
    found, alone = sl.IMM([one, one], transition=SWITCH).filter(y), one.filter(y)
    for field in ("t", "mean", "cov", "nis", "loglik", "weights"):
        close(getattr(found, field), getattr(alone, field))
    assert found.weights[30, 0] == 0


def test_a_modes_weights_are_its_own_and_outlast_a_new_state():
    learning = sl.augment(walk().replace(dynamics=sl.Discrete(sl.BNN([1, 3, 1], seed=0), Q=0.1)))
    imm = sl.IMM([sl.DualFilter(learning), sl.KF(walk())], transition=SWITCH)
    assert imm.advance([0.1, 0.9, 0.2]).final.mean.shape == (1,)
    weights = imm.filters[0].state.mean[1:]
    assert not np.allclose(weights, learning.prior.mean[1:])
    imm.state = sl.Gaussian(3, 1)
    close(imm.filters[0].state.mean, np.r_[3, weights])


def test_a_stream_starts_where_the_filters_stand():
    kf = sl.KF(walk())
    kf.update(2.0, t=7)
    imm = sl.IMM([kf, kf], transition=SWITCH)
    close(imm.update(1.0, t=8).cov, [[2.5]])
    close(kf.state.cov, [[0.5]])
    close(imm.filter([np.nan]).cov, [[[1]]])
    with pytest.raises(ValueError, match="same time"):
        sl.IMM([kf, sl.KF(walk())], transition=SWITCH)


def test_a_failure_names_its_mode():
    broken = walk().replace(dynamics=sl.Discrete(lambda x: x * np.nan, Q=1))
    with pytest.raises(ValueError, match=r"row 1 of mode 1 .*the dynamics f returned NaN"):
        sl.IMM([sl.KF(walk()), sl.EKF(broken)], transition=SWITCH).filter([1.0, 2.0])
    with pytest.raises(ValueError, match="times are uneven"):
        sl.IMM([sl.KF(walk())] * 2, transition=SWITCH).filter([1.0, 2, 3], time=[0, 1, 5])


@pytest.mark.parametrize(
    ("other", "arguments", "message"),
    [
        (walk(), {"transition": SWITCH.T}, "transition must sum to 1 in each row"),
        (walk(), {"transition": [[2, -1], [0, 1]]}, "must not be negative"),
        (walk(), {"transition": np.eye(3)}, r"shape \(2, 2\)"),
        (walk(), {"probabilities": [1, 1]}, "probabilities must sum to 1"),
        (walk(states=["z"]), {}, "matched by name"),
        (walk(angles=[0]), {}, "is an angle in some filters"),
        (walk(sensor_angles=[0]), {}, "same angles"),
        (walk().replace(sensors={"gps": sl.Sensor(1, R=1)}), {}, "must all have the sensors"),
        (walk().replace(sensors=sl.Sensor([[1], [1]], R=1)), {}, "must all have the outputs"),
    ],
)
def test_refusals(other, arguments, message):
    with pytest.raises(ValueError, match=message):
        sl.IMM([sl.KF(walk()), sl.KF(other)], **{"transition": SWITCH} | arguments).filter([1.0])


def test_only_gaussian_filters_are_modes():
    with pytest.raises(TypeError, match="GaussianFilter"):
        sl.IMM([sl.EnKF(walk(), members=5)], transition=[[1]])


@pytest.mark.parametrize("rule", [sl.Gate(0.9999), sl.Huber(), sl.StudentT()])
def test_an_outlier_to_every_mode_does_not_choose_among_them(rule):
    models = [sl.random_walk("x", Qc=q, R=1, prior=sl.Gaussian(0, 1)) for q in (1e-4, 4)]
    bank = sl.IMM([sl.KF(model, outliers=rule) for model in models], transition=np.eye(2))
    y = np.random.default_rng(0).normal(size=60)
    spiked, gap = (bank.filter(np.append(y, last)) for last in (1e3, np.nan))
    assert spiked.modes[-1, 0] > 0.99
    assert spiked.loglik < gap.loglik - 1e4
    if isinstance(rule, sl.Gate):
        close(np.log(spiked.modes), np.log(gap.modes), 1e-12)


def test_a_change_that_a_mode_notices_is_reported_once():
    model = sl.StateSpace(
        sl.Discrete(lambda x, p: 0.5 * x + p["b"], Q=1e-3),
        sl.Sensor([[1]], R=0.01),
        params={"b": 0},
        prior=sl.Gaussian(0, 1),
    )
    alone = sl.DualFilter(sl.augment(model, {"b": sl.Gaussian(0, 1)}), adapt="weights")
    y = (np.arange(200) >= 100) + np.random.default_rng(0).normal(0, 0.1, 200)
    bank = sl.IMM([alone, alone], transition=np.eye(2))
    expected = list(alone.filter(y).changes)
    assert 100 <= expected[0] < 105
    assert list(bank.advance(y[:150]).changes) == expected
    assert (list(bank.advance(y[150:]).changes), bank.changed_at) == ([], expected[-1])
