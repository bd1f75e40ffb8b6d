"""Network learners in mid-stream, and the scikit-learn estimators that hold them."""

from functools import partial
from importlib import import_module
from typing import Any

import numpy as np

from statlin import rules
from statlin.estimators.networks.covariance_forms import Weights
from statlin.estimators.networks.forgetting import Memory
from statlin.estimators.networks.kbnn import KBNN
from statlin.estimators.networks.learner import BNNLearner
from statlin.estimators.networks.online import Trainer
from statlin.estimators.networks.standardised import Scales
from statlin.files.kinds import indexes
from statlin.files.kinds.networks import read_names
from statlin.files.objects import Fields, refuse_unknown, register, shaped
from statlin.kernels.networks.guard import Usual
from statlin.kernels.networks.training import Progress
from statlin.models.networks.bnn import BNN
from statlin.support import checks
from statlin.support.checks import Array
from statlin.support.scaling import Scaling


def _write_weights(weights: Weights) -> Fields:
    return {"mean": weights.mean, "prior_variances": weights.prior, "spreads": weights.spreads()}


def _fill(name: str, target: Array, value: Any) -> None:
    target[...] = checks.as_array(name, shaped(name, value, *target.shape))


def _fill_weights(weights: Weights, mean: Any, prior_variances: Any, spreads: Any) -> None:
    _fill("mean", weights.mean, mean)
    _fill("prior_variances", weights.prior, prior_variances)
    for target, value in zip(weights.spreads(), spreads, strict=True):
        _fill("spreads", target, value)


def _check_room(bnn: Any, form: str, spreads: Any) -> None:
    """A learner is made only once the file is seen to hold a covariance of its size."""
    checks.check_type("a learner's network", bnn, BNN)
    shape = bnn._architecture
    least = {
        "dense": shape.weights**2,
        "neuron": sum(layer.neurons * layer.fan_in**2 for layer in shape.layers),
        "kronecker": max(layer.fan_in for layer in shape.layers) ** 2,
    }
    if sum(part.size for part in spreads) < least.get(form, 0):
        raise ValueError(f"the covariance is too small for {shape.weights} weights")


def _write_usual(numbers: Array) -> Fields:
    usual = Usual(numbers)
    return {"surprise": usual.surprise, "reach": usual.reach, "rejections": usual.rejections}


def _fill_usual(numbers: Array, surprise: float, reach: float, rejections: int) -> None:
    usual = Usual(numbers)
    usual.surprise = checks.as_number("surprise", surprise, least=1)
    usual.reach = checks.as_number("reach", reach, above=0)
    usual.rejections = checks.as_count("rejections", rejections, least=0)


def _write_memory(memory: Memory) -> Fields:
    names = ("rows", "errors", "seen", "reviewed", "recent")
    return {name: getattr(memory, name) for name in names}


def _read_memory(rows: Any, errors: Any, seen: int, reviewed: int, recent: Any) -> Memory:
    width = shaped("rows", rows, None, None).shape[1]
    memory = Memory(width, shaped("errors", errors, len(rows), None).shape[1])
    if len(rows) != min(checks.as_count("seen", seen, least=0), memory.room):
        raise ValueError(f"rows must hold all {seen} rows seen, or {memory.room} of them")
    memory.fill(checks.as_array("rows", rows), checks.as_array("errors", errors), seen)
    memory.reviewed = checks.as_count("reviewed", reviewed, least=0)
    _fill("recent", memory.recent, recent)
    return memory


def _check_memory(memory: Any, width: int, errors: int) -> None:
    if memory is not None:
        checks.check_type("memory", memory, Memory)
        shaped("the memory's rows", memory.rows, None, width)
        shaped("the memory's errors", memory.errors, None, errors)


def _write_learner(learner: BNNLearner) -> Fields:
    setup, trainer = learner._setup, learner._trainer
    progress = Progress(trainer.numbers)
    return {
        "bnn": learner._prior,
        "R": setup.R,
        "likelihood": setup.likelihood,
        "form": setup.form,
        "rule": learner._given_rule,
        "drift": "auto" if setup.drift is None else setup.drift,
        "fit_seed": learner._seed,
        "noise_bnn": setup.noise_prior,
        "weights": _write_weights(trainer.weights),
        "noise_weights": trainer.noise and _write_weights(trainer.noise),
        "present_rule": trainer.rule,
        "present_R": trainer.R,
        "present_drift": progress.drift,
        "samples": progress.count,
        "drift_sensitivity": trainer.sensitivity,
        "drift_score_variance": progress.score_variance,
        "outliers": setup.outliers,
        "usual": _write_usual(trainer.usual),
        "memory": learner._memory,
        "input_names": learner._input_names,
        "target_names": learner._target_names,
    }


def _read_learner(
    bnn: BNN,
    R: Any,
    likelihood: str,
    form: str,
    rule: Any,
    drift: Any,
    fit_seed: int,
    noise_bnn: BNN | None,
    weights: Fields,
    noise_weights: Any,
    present_rule: Any,
    present_R: Any,
    present_drift: float,
    samples: int,
    drift_sensitivity: Any,
    drift_score_variance: float,
    outliers: Any = None,
    usual: Fields | None = None,
    memory: Memory | None = None,
    input_names: Any = (),
    target_names: Any = (),
) -> BNNLearner:
    _check_room(bnn, form, weights["spreads"])
    learner = BNNLearner(
        bnn, R=R, likelihood=likelihood, form=form, rule=rule, drift=drift, outliers=outliers
    )
    shape = bnn._architecture
    _check_memory(memory, shape.inputs + shape.outputs + 1, 1)
    learner._memory = memory
    learner._input_names = read_names("input_names", input_names, shape.inputs)
    learner._target_names = read_names("target_names", target_names, shape.outputs)
    if noise_bnn is not None:
        _check_room(noise_bnn, "dense", noise_weights["spreads"])
        if (noise_bnn.sizes[0], noise_bnn.sizes[-1]) != (bnn.sizes[0], bnn.sizes[-1]):
            raise ValueError("noise_bnn must have the inputs and outputs of bnn")
    learner._seed = checks.as_count("fit_seed", fit_seed, least=0)
    learner._setup = learner._setup._replace(noise_prior=noise_bnn)
    trainer = learner._trainer = Trainer(bnn, learner._setup, rules.as_rule(present_rule))
    _fill_weights(trainer.weights, **weights)
    if trainer.noise is not None:
        _fill_weights(trainer.noise, **noise_weights)
    _fill("present_R", trainer.R, present_R)
    _fill("drift_sensitivity", trainer.sensitivity, drift_sensitivity)
    if usual is not None:
        _fill_usual(trainer.usual, **usual)
    progress = Progress(trainer.numbers)
    progress.count = checks.as_count("samples", samples, least=0)
    progress.drift = checks.as_number("present_drift", present_drift, least=0)
    progress.score_variance = checks.as_number("drift_score_variance", drift_score_variance)
    return learner


def _write_kbnn(kbnn: KBNN) -> Fields:
    return {
        "bnn": kbnn.bnn,
        "R": kbnn._R,
        "sequential": bool(kbnn._sequential),
        "usual": _write_usual(kbnn._usual),
        "prior": kbnn._prior,
        "memory": kbnn._memory,
        "target_names": kbnn._target_names,
    }


def _read_kbnn(
    bnn: BNN,
    R: Any,
    sequential: bool,
    usual: Fields | None = None,
    target_names: Any = (),
    prior: BNN | None = None,
    memory: Memory | None = None,
) -> KBNN:
    _check_room(bnn, "neuron", [block.C for block in bnn.weights._parts.blocks or ()])
    kbnn = KBNN(bnn, R=R, sequential=bool(sequential))
    if prior is not None:
        checks.check_type("prior", prior, BNN)
        if prior.sizes != bnn.sizes:
            raise ValueError("prior must have the sizes of bnn")
        kbnn._prior = prior
    _check_memory(memory, bnn._architecture.inputs + bnn._architecture.outputs, 1)
    kbnn._memory = memory
    kbnn._target_names = read_names("target_names", target_names, bnn._architecture.outputs)
    if usual is not None:
        _fill_usual(kbnn._usual, **usual)
    return kbnn


def _write_scaling(scaling: Scaling) -> Fields:
    names = ("count", "tames_rare", "mean", "squares", "low", "high", "patience")
    return {name: getattr(scaling, name) for name in names}


def _read_scaling(
    count: int,
    tames_rare: bool,
    mean: Any,
    squares: Any,
    low: Any,
    high: Any,
    patience: float = 1.0,
) -> Scaling:
    scaling = Scaling(len(mean), bool(tames_rare))
    scaling.count = checks.as_count("count", count)
    scaling.patience = checks.as_number("patience", patience, least=1)
    for name, value in {"mean": mean, "squares": squares, "low": low, "high": high}.items():
        _fill(name, getattr(scaling, name), value)
    return scaling


# An estimator's fields, by the attributes that hold them once it is fitted.
FITTED = {
    "learners": "learners_",
    "feature_count": "n_features_in_",
    "feature_names": "feature_names_in_",
    "classes": "classes_",
    "input_scaling": "_scaling",
    "target_scaling": "_targets",
    "one_target": "_is_flat",
    "target_names": "_target_names",
    "held_scales": "_held",
    "memory": "_memory",
}


def _write_estimator(estimator: Any) -> Fields:
    fields = {"params": estimator.get_params()}
    for name, attribute in FITTED.items():
        if (value := vars(estimator).get(attribute)) is not None:
            is_text = getattr(value, "dtype", None) == np.dtype(object)
            fields[name] = {"labels": indexes.write_labels(value)} if is_text else value
    if estimator._held:
        fields["held_scales"] = list(estimator._held)
    return fields


def _read_estimator(cls: str, /, params: Fields, **fitted: Any) -> Any:
    refuse_unknown(cls, fitted, FITTED)
    params = {k: tuple(v) if isinstance(v, list) else v for k, v in params.items()}
    estimator = getattr(import_module("statlin.sklearn"), cls)(**params)  # an optional extra
    for name, value in fitted.items():
        value = indexes.read_labels(**value) if isinstance(value, dict) else value
        if name.endswith("scaling"):
            checks.check_type(name, value, Scaling)
        setattr(estimator, FITTED[name], value)
    if "learners" in fitted:
        _check_stream(estimator)
    for member in fitted.get("learners", ()):
        for learner in member:
            checks.check_type("each of learners", learner, BNNLearner)
            shaped("the inputs' mean", estimator._scaling.mean, learner._prior.sizes[0])
            classes = (max(learner._prior.sizes[-1], 2),)
            if "classes" in fitted and estimator.classes_.shape != classes:
                raise ValueError(f"classes must have shape {classes}")
    return estimator


def _check_stream(estimator: Any) -> None:
    inputs, targets = len(estimator._scaling.mean), len(estimator.learners_[0])
    _check_memory(estimator._memory, inputs + targets, targets)
    estimator._target_names = read_names("target_names", estimator._target_names, targets)
    if estimator._held is not None:
        estimator._held = Scales(*estimator._held)
        shaped("the held inputs' mean", estimator._held.inputs.mean, inputs)
        if estimator._targets is not None:
            shaped("the held targets' mean", estimator._held.targets.mean, targets)


def _is_estimator(cls: str, thing: Any) -> bool:
    return (type(thing).__module__, type(thing).__name__) == ("statlin.sklearn", cls)


def _write_random_state(rng: np.random.RandomState) -> Fields:
    state: Any = rng.get_state(legacy=False)
    if state["bit_generator"] != "MT19937":
        raise TypeError(f"cannot save a RandomState on {state['bit_generator']}; give a seed")
    return state["state"] | {"spare_normal": state["gauss"] if state["has_gauss"] else None}  # type: ignore[no-any-return]


def _read_random_state(key: Any, pos: int, spare_normal: float | None) -> np.random.RandomState:
    rng, key = np.random.RandomState(), shaped("key", key, 624, dtype=np.uint32)
    if pos not in range(625):
        raise ValueError("a RandomState's position must lie within its key")
    rng.set_state(("MT19937", key, pos, spare_normal is not None, spare_normal or 0.0))
    return rng


register("BNNLearner", BNNLearner, _write_learner, _read_learner)
register("KBNN", KBNN, _write_kbnn, _read_kbnn)
register("Memory", Memory, _write_memory, _read_memory, is_part=True)
register("Scaling", Scaling, _write_scaling, _read_scaling, is_part=True)
register(
    "RandomState", np.random.RandomState, _write_random_state, _read_random_state, is_part=True
)
for _cls in ("BNNRegressor", "BNNClassifier"):
    register(_cls, partial(_is_estimator, _cls), _write_estimator, partial(_read_estimator, _cls))
