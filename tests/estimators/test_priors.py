"""`prior=` starts each record from a belief of its own."""

import numpy as np
import pandas as pd
import pytest
import sympy
from numpy.testing import assert_allclose

import statlin as sl

A = np.array([[1.0, 0.5], [0.0, 0.9]])
H = np.array([[1.0, 0.2]])
Q = np.diag([0.02, 0.1])
R = 0.3
MODEL = sl.StateSpace(
    sl.Discrete(A, Q=Q),
    sl.Sensor(H, R=R, outputs=["y"]),
    prior=sl.Gaussian([0, 0], 1),
    states=["p", "v"],
)
PRIORS = [
    sl.Gaussian([3, -1], [[2, 0.5], [0.5, 1]]),
    sl.Gaussian([-2, 1], 0.1),
    sl.Gaussian([1, 2], [4, 0.5]),
]
FLAT = sl.Gaussian([0, 0], np.inf)
HALF_FLAT = sl.Gaussian([0, 1], [np.inf, 0.5])
Y = np.random.default_rng(0).normal(size=(3, 12, 1)).cumsum(axis=1)
TABLE = pd.DataFrame({"id": np.tile(["c", "a", "b"], 12), "y": Y[:, :, 0].T.ravel()})
BY_ID = dict(zip("cab", PRIORS, strict=True))


def by_hand(y, prior, R=R):
    """The filtered means and covariances, and the log likelihood."""
    mean, cov = prior.mean, prior.cov
    means, covs, loglik = [], [], 0.0
    for row in y:
        residual = (row - H @ mean).item()
        S = (H @ cov @ H.T).item() + R
        gain = cov @ H[0] / S
        means.append(mean + gain * residual)
        covs.append(cov - S * np.outer(gain, gain))
        loglik -= (np.log(2 * np.pi * S) + residual**2 / S) / 2
        mean, cov = A @ means[-1], A @ covs[-1] @ A.T + Q
    return np.array(means), np.array(covs), loglik


def assert_same(found, expected):
    assert_allclose(found.mean, expected.mean, atol=1e-9)
    assert_allclose(found.cov, expected.cov, atol=1e-9)
    assert_allclose(found.loglik, expected.loglik)


def imm(model):
    calm = model.replace(dynamics=sl.Discrete(A, Q=Q / 100))
    return sl.IMM([sl.KF(model), sl.KF(calm)], transition=[[0.9, 0.1], [0.2, 0.8]])


def joint():
    p, v, bias = sympy.symbols("p v bias")
    plain = sl.StateSpace(
        sl.Discrete({p: p + v / 2, v: 0.9 * v + bias}, Q=Q),
        sl.Sensor({"y": p + v / 5}, R=R),
        params={bias: 0.0},
        prior=sl.Gaussian([0, 0], 1),
    )
    return sl.augment(plain, {bias: sl.Gaussian(0.1, 0.5)})


def with_bias(prior, bias):
    cov = np.block([[prior.cov, np.zeros((2, 1))], [np.zeros((1, 2)), bias.cov]])
    return sl.Gaussian([*prior.mean, *bias.mean], cov)


FILTERS = {
    "sqrt": sl.KF,
    "dense": lambda model: sl.KF(model, form="dense", t0=-2),
    "particle": lambda model: sl.ParticleFilter(model, particles=2000, seed=0),
    "ensemble": lambda model: sl.EnKF(model, members=20, seed=0),
    "imm": imm,
}
CALLS = [(kind, "filter") for kind in FILTERS]
CALLS += [(kind, "smooth") for kind in ("sqrt", "dense", "particle")]


@pytest.mark.parametrize("n_jobs", [1, 2])
def test_each_series_matches_a_filter_in_numpy(n_jobs):
    result = sl.KF(MODEL).filter(Y, prior=PRIORS, n_jobs=n_jobs)
    for k, prior in enumerate(PRIORS):
        means, covs, loglik = by_hand(Y[k], prior)
        assert_allclose(result.mean[k], means)
        assert_allclose(result.cov[k], covs)
        assert_allclose(result.final.cov[k], covs[-1])
        assert_allclose(result.logliks[k], loglik)


def test_series_that_share_covariances_start_from_one_prior():
    many = np.tile(Y, (10, 1, 1))
    result = sl.KF(MODEL).filter(many, prior=PRIORS[0])
    assert_allclose(result.mean, [by_hand(y, PRIORS[0])[0] for y in many])
    assert_allclose(result.cov[-1], by_hand(many[-1], PRIORS[0])[1])


@pytest.mark.filterwarnings("ignore:.*particle")
@pytest.mark.parametrize(("kind", "method"), CALLS)
def test_it_is_as_if_the_model_had_that_prior(kind, method):
    run = getattr(FILTERS[kind](MODEL), method)
    usual = run(Y[0])
    many = run(Y, prior=PRIORS)
    for k, prior in enumerate(PRIORS):
        expected = getattr(FILTERS[kind](MODEL.replace(prior=prior)), method)(Y[k])
        assert_same(run(Y[k], prior=prior), expected)
        assert_same(many[k], expected)
        assert_allclose(many.mean[k], expected.mean, atol=1e-9)
        assert_allclose(many.cov[k], expected.cov, atol=1e-9)
        assert_allclose(many.outputs.mean[k], expected.outputs.mean, atol=1e-9)
    assert_same(run(Y[0]), usual)


@pytest.mark.parametrize("method", ["filter", "smooth"])
@pytest.mark.parametrize(
    "priors",
    [[FLAT, PRIORS[1], FLAT], [FLAT, HALF_FLAT, sl.Gaussian([2, 0], [1, np.inf])], PRIORS],
)
def test_diffuse_and_finite_priors_mix(method, priors):
    result = getattr(sl.KF(MODEL.replace(prior=FLAT)), method)(Y, prior=priors)
    for k, prior in enumerate(priors):
        expected = getattr(sl.KF(MODEL.replace(prior=prior)), method)(Y[k])
        assert_allclose(result.mean[k], expected.mean, atol=1e-9)
        assert_allclose(result.cov[k], expected.cov, atol=1e-9)
        assert_allclose(result.logliks[k], expected.loglik)


@pytest.mark.parametrize("prior", [PRIORS, dict(sorted(BY_ID.items()), absent=FLAT)])
def test_a_table_takes_priors_by_id_or_in_order_of_appearance(prior):
    result = sl.KF(MODEL).filter(TABLE, by="id", prior=prior)
    for k, name in enumerate("cab"):
        assert_allclose(result.mean[name == TABLE.id], by_hand(Y[k], PRIORS[k])[0])


def test_one_gaussian_may_hold_the_beliefs_of_all_series():
    means = pd.DataFrame([prior.mean[::-1] for prior in PRIORS], columns=["v", "p"])
    stacked = sl.Gaussian(means, np.array([prior.cov[::-1, ::-1] for prior in PRIORS]))
    assert_same(sl.KF(MODEL).filter(Y, prior=stacked), sl.KF(MODEL).filter(Y, prior=PRIORS))


@pytest.mark.parametrize(
    "make", [lambda: sl.KF(MODEL), lambda: imm(MODEL), lambda: sl.EKF(joint())]
)
def test_a_labelled_prior_is_read_by_name(make):
    labelled = sl.Gaussian(pd.Series({"v": 2.0, "p": 1.0}), [0.5, 4])
    assert_same(make().filter(Y[0], prior=labelled), make().filter(Y[0], prior=PRIORS[2]))
    assert_same(make().filter(Y, prior=[labelled] * 3), make().filter(Y, prior=PRIORS[2]))
    with pytest.raises(ValueError, match="speed"):
        make().filter(Y[0], prior=sl.Gaussian(pd.Series({"speed": 2.0, "p": 1.0}), 1))


@pytest.mark.parametrize(
    "make", [sl.DualFilter, lambda model: sl.IMM([sl.EKF(model)] * 2, transition=np.eye(2))]
)
def test_unknowns_keep_their_prior_unless_it_is_given(make):
    model = joint()
    other = with_bias(PRIORS[1], sl.Gaussian(-1, 0.01))
    result = make(model).filter(Y[:2], prior=[PRIORS[0], other])
    for k, whole in enumerate([with_bias(PRIORS[0], sl.Gaussian(0.1, 0.5)), other]):
        expected = make(model.replace(prior=whole)).filter(Y[k])
        assert_allclose(result.mean[k], expected.mean, atol=1e-9)
        assert_same(result[k], expected)


@pytest.mark.filterwarnings("ignore:.*particle")
@pytest.mark.parametrize(("kind", "method"), [("sqrt", "smooth"), *CALLS[2:5]])
def test_results_are_saved_and_forecast_from(kind, method, tmp_path):
    run = getattr(FILTERS[kind](MODEL), method)
    sl.save(run(TABLE, by="id", prior=BY_ID), tmp_path / "many.npz")
    sl.save(run(Y[1], prior=PRIORS[1]), tmp_path / "one.npz")
    many = sl.load(tmp_path / "many.npz")
    expected = getattr(FILTERS[kind](MODEL.replace(prior=PRIORS[1])), method)(Y[1])
    for one in (many["a"], sl.load(tmp_path / "one.npz")):
        assert_same(one, expected)
        assert_allclose(one.outputs.mean, expected.outputs.mean)
        assert_allclose(one.forecast(3).mean, expected.forecast(3).mean)
    assert_allclose(many.forecast(3).mean[1], expected.forecast(3).mean)


@pytest.mark.parametrize("method", ["mle", "em"])
@pytest.mark.parametrize("prior", [PRIORS, PRIORS[0]])
def test_tune_maximises_the_likelihood_from_the_priors(method, prior):
    from scipy.optimize import minimize_scalar

    each = prior if isinstance(prior, list) else [prior] * 3

    def cost(R):
        return -sum(by_hand(y, start, R)[2] for y, start in zip(Y, each, strict=True))

    best = minimize_scalar(cost, bounds=(0.01, 20), options={"xatol": 1e-8})
    fit = sl.tune(MODEL, list(Y), free="R", prior=prior, method=method)
    assert_allclose(fit.values["R"], [[best.x]], rtol=1e-3)
    assert_allclose(fit.loglik, -best.fun)
    assert_allclose(fit.model.prior.mean, MODEL.prior.mean)


def test_tune_takes_diffuse_priors_of_a_joint_models_plain_states():
    priors = [FLAT, HALF_FLAT, PRIORS[0]]
    fit = sl.tune(joint(), Y, free="R", prior=priors)
    each = [sl.EKF(fit.model.replace(prior=p)).filter(y) for y, p in zip(Y, priors, strict=True)]
    assert_allclose(fit.loglik, sum(one.loglik for one in each))


@pytest.mark.parametrize("passes", [1, 4])
@pytest.mark.parametrize("priors", [PRIORS, [FLAT, PRIORS[1], HALF_FLAT]])
def test_learn_starts_each_record_from_its_prior(passes, priors):
    model = joint()
    bias = sl.Gaussian(0.1, 0.5)
    for y, prior in zip(Y, priors, strict=True):
        final = sl.EKF(model.replace(prior=with_bias(prior, bias))).filter(y).final
        bias = model.posterior(final)["bias"]
    result = sl.DualFilter(model).learn(list(Y), prior=priors, passes=passes)
    found = model.posterior(result.final)["bias"]
    assert_allclose([found.mean, found.std], [bias.mean, bias.std], rtol=1e-6)


@pytest.mark.parametrize("prior", [PRIORS[0], with_bias(PRIORS[0], sl.Gaussian(1, 0.01))])
def test_learn_takes_one_prior_for_all_records(prior):
    expected = sl.DualFilter(joint().replace(prior=prior)).learn(list(Y), passes=2)
    assert_same(sl.DualFilter(joint()).learn(list(Y), prior=prior, passes=2), expected)


@pytest.mark.parametrize(
    ("data", "by", "prior", "message"),
    [
        (Y[0], None, sl.Gaussian(0, 1), "prior must have an entry for each of the states .* got 1"),
        (Y[0], None, PRIORS, "3 beliefs, but the data are one record"),
        (Y[0], None, [0.0], r"prior\[0\] must be a Gaussian"),
        (Y[0], None, np.zeros(2), "prior must be a Gaussian or a list"),
        (Y, None, PRIORS[:2], "2 beliefs, but there are 3 series"),
        (Y, None, [], "0 beliefs, but there are 3 series"),
        (Y, None, [*PRIORS[:2], sl.Gaussian(0, 1)], r"prior\[2\] must have an entry"),
        (Y, None, BY_ID, "mapping only with by="),
        (TABLE, "id", {"a": FLAT, "c": FLAT}, "no belief for the series .*b"),
        (TABLE, "id", BY_ID | {"a": None}, r"prior\['a'\] must be a Gaussian"),
        (TABLE, "id", sl.Gaussian(np.zeros((3, 2)), 1), "not their ids"),
    ],
)
def test_a_wrong_prior_is_refused(data, by, prior, message):
    with pytest.raises((TypeError, ValueError), match=message):
        sl.KF(MODEL).filter(data, by=by, prior=prior, errors="skip")


def test_what_cannot_be_served_is_refused():
    with pytest.raises(ValueError, match="prior has an infinite variance"):
        FILTERS["ensemble"](MODEL).filter(Y[0], prior=FLAT)
    with pytest.raises(ValueError, match="2 beliefs, but there are 3 records"):
        sl.tune(MODEL, Y, prior=PRIORS[:2])
    with pytest.raises(ValueError, match="records share the unknowns"):
        sl.DualFilter(joint()).learn(Y, prior=[joint().prior] * 3)


def test_dask_takes_one_prior_and_no_more():
    frames = pytest.importorskip("dask.dataframe")
    lazy = frames.from_pandas(TABLE, npartitions=1)
    result = sl.KF(MODEL).filter(lazy, by="id", prior=PRIORS[1])
    assert_allclose(result["a"].mean, by_hand(Y[1], PRIORS[1])[0])
    with pytest.raises(TypeError, match="one Gaussian for a Dask DataFrame"):
        sl.KF(MODEL).filter(lazy, by="id", prior=BY_ID)
