"""Network learners in mid-stream, and the scikit-learn estimators that hold them."""

from functools import partial
from importlib import import_module
from typing import Any

import numpy as np

from statlin import rules
from statlin.estimators.networks.first_samples import MOST_FIRST, FirstSamples
from statlin.estimators.networks.forgetting import Memory
from statlin.estimators.networks.kbnn import KBNN
from statlin.estimators.networks.learner import BNNLearner
from statlin.estimators.networks.learner_core import LearnerCore
from statlin.estimators.networks.standardised import Scales
from statlin.estimators.networks.weights import SavedWeights, Weights
from statlin.estimators.networks.wild_samples import SavedUsual
from statlin.files.kinds import indexes
from statlin.files.kinds.networks import read_names
from statlin.files.objects import Fields, Loaded, refuse_unknown, register, shaped
from statlin.models.networks.bnn import BNN
from statlin.models.networks.covariances import FORMS
from statlin.support import checks
from statlin.support.checks import Array
from statlin.support.facade import around, inside
from statlin.support.scaling import Scaling

SKLEARN = "statlin.sklearn"  # an optional extra, imported only when one of its estimators is met
FITTED = (  # the fields of an estimator that has been fitted
    "learners",
    "feature_count",
    "feature_names",
    "classes",
    "input_scaling",
    "target_scaling",
    "one_target",
    "target_names",
    "held_scales",
    "memory",
)


def _finite(name: str, value: Loaded, *shape: int | None) -> Array:
    return checks.as_array(name, shaped(name, value, *shape))


def _read_weights(
    like: Weights, /, mean: Loaded, prior_variances: Loaded, spreads: Loaded
) -> SavedWeights:
    pairs = zip(like.covariance.arrays(), spreads, strict=True)
    return {
        "mean": _finite("mean", mean, len(like.mean)),
        "prior_variances": _finite("prior_variances", prior_variances, len(like.mean)),
        "spreads": [_finite("spreads", value, *array.shape) for array, value in pairs],
    }


def _check_room(bnn: Loaded, form: Loaded, spreads: Loaded) -> None:
    """A learner is made only once the file is seen to hold a covariance of its size."""
    checks.check_type("a learner's network", bnn, BNN)
    shape = inside(bnn).architecture
    if form in FORMS and sum(part.size for part in spreads) < FORMS[form].fewest_saved(shape):
        raise ValueError(f"the covariance is too small for {shape.weights} weights")


def _read_usual(surprise: Loaded, reach: Loaded, rejections: Loaded) -> SavedUsual:
    return {
        "surprise": checks.as_number("surprise", surprise, least=1),
        "reach": checks.as_number("reach", reach, above=0),
        "rejections": checks.as_count("rejections", rejections, least=0),
    }


def _read_first(
    width: int, /, rows: Loaded, has_wild: Loaded, reach: Loaded, surprise: Loaded
) -> FirstSamples:
    if len(rows) >= MOST_FIRST:
        raise ValueError(f"first_samples must have fewer than {MOST_FIRST} rows")
    return FirstSamples.from_saved(
        rows=_finite("the first samples' rows", rows, None, width),
        has_wild=bool(has_wild),
        reach=checks.as_number("reach", reach, least=1),
        surprise=checks.as_number("surprise", surprise, least=1),
    )


def _read_memory(
    rows: Loaded, errors: Loaded, seen: Loaded, reviewed: Loaded, recent: Loaded
) -> Memory:
    memory = Memory.from_saved(
        rows=_finite("rows", rows, None, None),
        errors=_finite("errors", errors, len(rows), None),
        seen=checks.as_count("seen", seen, least=0),
        reviewed=checks.as_count("reviewed", reviewed, least=0),
        recent=_finite("recent", recent, rows.shape[1]),
    )
    if len(rows) != min(seen, memory.room):
        raise ValueError(f"rows must hold all {seen} rows seen, or {memory.room} of them")
    return memory


def _check_memory(memory: Loaded, width: int, errors: int) -> None:
    if memory is not None:
        checks.check_type("memory", memory, Memory)
        shaped("the memory's rows", memory.rows, None, width)
        shaped("the memory's errors", memory.errors, None, errors)


def _read_learner(
    bnn: Loaded,
    R: Loaded,
    likelihood: Loaded,
    form: Loaded,
    rule: Loaded,
    drift: Loaded,
    fit_seed: Loaded,
    noise_bnn: Loaded,
    weights: Loaded,
    noise_weights: Loaded,
    present_rule: Loaded,
    present_R: Loaded,
    present_drift: Loaded,
    samples: Loaded,
    drift_sensitivity: Loaded,
    drift_score_variance: Loaded,
    outliers: Loaded = None,
    usual: Loaded = None,
    memory: Loaded = None,
    input_names: Loaded = (),
    target_names: Loaded = (),
    first_samples: Loaded = None,
) -> BNNLearner:
    _check_room(bnn, form, weights["spreads"])
    if noise_bnn is not None:
        _check_room(noise_bnn, "dense", noise_weights["spreads"])
        if (noise_bnn.sizes[0], noise_bnn.sizes[-1]) != (bnn.sizes[0], bnn.sizes[-1]):
            raise ValueError("noise_bnn must have the inputs and outputs of bnn")
    # The constructor checks the options.
    checked = inside(
        BNNLearner(
            bnn, R=R, likelihood=likelihood, form=form, rule=rule, drift=drift, outliers=outliers
        )
    )
    setup = checked.setup._replace(noise_prior=noise_bnn)
    seed = checks.as_count("fit_seed", fit_seed, least=0)
    core = LearnerCore(bnn, setup, checked.given_rule, seed)
    trainer = core.trainer
    _check_memory(memory, core.row_width, 1)
    core.restore(
        weights=_read_weights(trainer.weights, **weights),
        noise_weights=_read_weights(trainer.noise, **noise_weights) if trainer.noise else None,
        present_rule=rules.as_rule(present_rule),
        present_R=_finite("present_R", present_R, *trainer.R.shape),
        present_drift=checks.as_number("present_drift", present_drift, least=0),
        samples=checks.as_count("samples", samples, least=0),
        drift_sensitivity=_finite("drift_sensitivity", drift_sensitivity, len(trainer.sensitivity)),
        drift_score_variance=checks.as_number("drift_score_variance", drift_score_variance),
        usual=None if usual is None else _read_usual(**usual),
        memory=memory,
        input_names=read_names("input_names", input_names, core.architecture.inputs),
        target_names=read_names("target_names", target_names, core.architecture.outputs),
        first_samples=None
        if first_samples is None
        else _read_first(core.row_width, **first_samples),
    )
    return around(BNNLearner, core)


def _read_kbnn(
    bnn: Loaded,
    R: Loaded,
    sequential: Loaded,
    usual: Loaded = None,
    target_names: Loaded = (),
    prior: Loaded = None,
    memory: Loaded = None,
    first_samples: Loaded = None,
) -> KBNN:
    _check_room(bnn, "neuron", [block.C for block in inside(bnn.weights).blocks or ()])
    kbnn = KBNN(bnn, R=R, sequential=bool(sequential))
    core = inside(kbnn)
    if prior is not None:
        checks.check_type("prior", prior, BNN)
        if (prior.sizes, len(prior.weights.mean)) != (bnn.sizes, len(bnn.weights.mean)):
            raise ValueError("prior must have the sizes of bnn")
    _check_memory(memory, core.row_width, 1)
    core.restore(
        usual=None if usual is None else _read_usual(**usual),
        prior=prior,
        memory=memory,
        target_names=read_names("target_names", target_names, core.architecture.outputs),
        first_samples=None
        if first_samples is None
        else _read_first(core.row_width, **first_samples),
    )
    return kbnn


def _write_scaling(scaling: Scaling) -> Fields:
    names = ("count", "tames_rare", "mean", "squares", "low", "high", "patience")
    return {name: getattr(scaling, name) for name in names}


def _read_scaling(
    count: Loaded,
    tames_rare: Loaded,
    mean: Loaded,
    squares: Loaded,
    low: Loaded,
    high: Loaded,
    patience: Loaded = 1.0,
) -> Scaling:
    scaling = Scaling(len(mean), bool(tames_rare))
    scaling.count = checks.as_count("count", count)
    scaling.patience = checks.as_number("patience", patience, least=1)
    for name, value in {"mean": mean, "squares": squares, "low": low, "high": high}.items():
        setattr(scaling, name, np.array(_finite(name, value, len(mean))))
    return scaling


def _write_estimator(estimator: object) -> Fields:
    fields: Fields = import_module(SKLEARN).saved_fields(estimator)
    for name, value in fields.items():
        if isinstance(value, np.ndarray) and value.dtype == object:
            fields[name] = {"labels": indexes.write_labels(value)}
    return fields


def _read_estimator(cls: str, /, params: Loaded, **fitted: Loaded) -> object:
    refuse_unknown(cls, fitted, FITTED)
    module = import_module(SKLEARN)
    kind = getattr(module, cls)
    params = {k: tuple(v) if isinstance(v, list) else v for k, v in params.items()}
    if not fitted:
        return kind(**params)
    for name, value in fitted.items():
        if name.endswith("scaling"):
            checks.check_type(name, value, Scaling)
        elif isinstance(value, dict):
            fitted[name] = indexes.read_labels(**value)
    inputs = len(fitted["input_scaling"].mean)
    targets = len(fitted["learners"][0])
    _check_learners(fitted["learners"], fitted["input_scaling"], fitted.get("classes"))
    _check_memory(fitted.get("memory"), inputs + targets, targets)
    fitted["target_names"] = read_names("target_names", fitted.get("target_names", ()), targets)
    if fitted.get("held_scales") is not None:
        held_inputs, held_targets = fitted["held_scales"]
        shaped("the held inputs' mean", held_inputs.mean, inputs)
        if "target_scaling" in fitted:
            shaped("the held targets' mean", held_targets.mean, targets)
        fitted["held_scales"] = Scales(held_inputs, held_targets)
    return module.from_saved(kind, params, **fitted)


def _check_learners(learners: Loaded, input_scaling: Scaling, classes: Loaded) -> None:
    for member in learners:
        for learner in member:
            checks.check_type("each of learners", learner, BNNLearner)
            network = inside(learner).architecture
            shaped("the inputs' mean", input_scaling.mean, network.inputs)
            shape = (max(network.outputs, 2),)
            if classes is not None and classes.shape != shape:
                raise ValueError(f"classes must have shape {shape}")


def _is_estimator(cls: str, thing: object) -> bool:
    return (type(thing).__module__, type(thing).__name__) == (SKLEARN, cls)


def _write_random_state(rng: np.random.RandomState) -> Fields:
    state: Any = rng.get_state(legacy=False)
    if state["bit_generator"] != "MT19937":
        raise TypeError(f"cannot save a RandomState on {state['bit_generator']}; give a seed")
    return state["state"] | {"spare_normal": state["gauss"] if state["has_gauss"] else None}  # type: ignore[no-any-return]


def _read_random_state(key: Loaded, pos: Loaded, spare_normal: Loaded) -> np.random.RandomState:
    rng = np.random.RandomState()
    key = shaped("key", key, 624, dtype=np.uint32)
    if pos not in range(625):
        raise ValueError("a RandomState's position must lie within its key")
    rng.set_state(("MT19937", key, pos, spare_normal is not None, spare_normal or 0.0))
    return rng


register("BNNLearner", BNNLearner, lambda learner: inside(learner).saved_fields(), _read_learner)
register("KBNN", KBNN, lambda kbnn: inside(kbnn).saved_fields(), _read_kbnn)
register("Memory", Memory, Memory.saved_fields, _read_memory, is_part=True)
register("Scaling", Scaling, _write_scaling, _read_scaling, is_part=True)
register(
    "RandomState", np.random.RandomState, _write_random_state, _read_random_state, is_part=True
)
for _cls in ("BNNRegressor", "BNNClassifier"):
    register(_cls, partial(_is_estimator, _cls), _write_estimator, partial(_read_estimator, _cls))
