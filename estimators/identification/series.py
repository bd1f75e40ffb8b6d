"""A plant with no input. Noise is all that drives it, so models are judged by their predictions.

A free run says little here: that of the very best model may soon settle at the mean.
"""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from statlin.estimators.identification import designs, linear_models
from statlin.estimators.identification.designs import Design, Networks
from statlin.estimators.identification.linear_models import LinearModel
from statlin.estimators.identification.member import Member
from statlin.estimators.identification.plant import Plant
from statlin.estimators.identification.plant_records import PlantRecord, Units, length, sample
from statlin.estimators.identification.scoring import DIVERGED, TUNING_ROWS, rms
from statlin.estimators.identification.simulator import Simulator
from statlin.estimators.running.jobs import each_result
from statlin.models.state_space import StateSpace, with_noises, without_uncertainty
from statlin.support import checks
from statlin.support.caching import cached_property
from statlin.support.checks import Array, StepError
from statlin.support.facade import around
from statlin.support.hints import Progress

MOST_ROWS = 6000
MOST_STATES = 60  # unless the order is given
LONGEST_WINDOW = 256  # rows, for one output
PASSES = 15
FEWEST = 80  # rows; on a quarter of fewer, networks would win by chance
MARGIN = 0.85  # networks must cut the linear model's held-out error to this share
PREDICTABLE = 0.95  # a one-step error, in standard deviations of the output, that is still of use
STATE_PRICE = 0.003  # the share of that error that each state must save
MENDINGS = 4  # rounds of filling gaps, and fitting to what was filled
RATIOS = (1e-6, 1e-4, 1e-2, 1e-1, 1.0, 1e2)  # tried on Q, against R

# Makes a design from records, or None if they cannot determine one.
Recipe = Callable[[list[PlantRecord]], Design | None]
Fitted = tuple[Design, StateSpace]


@dataclass(frozen=True, eq=False)
class Driven(Design):
    """A design that is trained with process noise, and so to predict one step."""

    share: float = 1.0  # of the linear model's residual variance, that is taken to be noise

    @cached_property
    def noise(self) -> Array:
        return np.maximum(0.3 * math.sqrt(self.share) * self.linear.noise, 1e-6)

    @property
    def disturbance(self) -> Array:
        return self.share * self.linear.disturbance


@dataclass(frozen=True)
class Recipes:
    """The ways to a design, for standardised records."""

    inputs: Units
    outputs: Units
    order: int | None

    def linear(self, records: list[PlantRecord]) -> list[Recipe]:
        """An autoregression, and subspace models whose windows may span a long season."""
        m = len(self.outputs.mean)
        longest = max(len(record.y) for record in records)
        top = min(length(records) // (5 * m + 1), longest // 3, LONGEST_WINDOW // m)
        windows = [top // part for part in (1, 2, 4, 8) if top // part >= 2]
        return [self._autoregression, *(partial(self._subspace, size) for size in windows)]

    def nonlinear(self) -> list[Recipe]:
        """Networks on a few lags, for a series that is mostly noise and one that is mostly not."""
        m = len(self.outputs.mean)
        orders = [self.order] if self.order else [2 * m, 4 * m]
        return [partial(self._networks, n, share) for n in orders for share in (0.3, 0.003)]

    def _autoregression(self, records: list[PlantRecord]) -> Design | None:
        model = linear_models.autoregression(records, self.order, MOST_STATES)
        return model and Driven(model, None, self.inputs, self.outputs)

    def _subspace(self, window: int, records: list[PlantRecord]) -> Design | None:
        orders = [self.order] if self.order else list(range(1, MOST_STATES + 1))
        model = linear_models.predictor(records, orders, window)
        return model and Driven(model, None, self.inputs, self.outputs)

    def _networks(self, order: int, share: float, records: list[PlantRecord]) -> Design | None:
        model = linear_models.from_lags(records, order)
        if model is None:
            return None
        scale = 3 * np.sqrt(np.diag(model.disturbance) + 1e-18)
        networks = Networks(noise=0.0, width=1.0, state_scale=scale)
        return Driven(model, networks, self.inputs, self.outputs, share)


class Training:
    """Records to fit to. Recipes take them `standard`: in those units, and with gaps filled."""

    def __init__(self, records: list[PlantRecord], outputs: Units) -> None:
        self.records = records
        self.outputs = outputs
        gappy = [PlantRecord(u, outputs.standard(y)) for u, y in records]
        self.standard = gappy
        if any(np.isnan(record.y).any() for record in records):
            # A straight line across a gap is far from a jagged season, and would hide it.
            for _ in range(MENDINGS):
                if model := linear_models.autoregression(self.standard, None, MOST_STATES):
                    self.standard = [_mended(record, model) for record in gappy]


def _mended(record: PlantRecord, model: LinearModel) -> PlantRecord:
    """With the values in its gaps that leave an autoregression the smallest residuals."""
    from scipy import sparse
    from scipy.sparse.linalg import lsqr

    rows, m = record.y.shape
    depth = model.order // m
    gaps = np.flatnonzero(np.isnan(record.y))
    if rows <= depth or not len(gaps):
        return record
    blocks = [np.eye(m), *np.hsplit(-model.M[:m, :-1], depth)]
    residual: Any = sum(
        sparse.kron(sparse.eye(rows - depth, rows, depth - lag), block, format="csc")
        for lag, block in enumerate(blocks)
    )
    y = record.filled().y.ravel()
    left = np.tile(model.M[:m, -1], rows - depth) - residual @ y
    y[gaps] += lsqr(residual[:, gaps], left, damp=0.05)[0]
    return PlantRecord(record.u, y.reshape(rows, m))


def identify_series(
    records: list[PlantRecord],
    recipes: Recipes,
    members: int,
    rng: np.random.Generator,
    n_jobs: int | None,
    show: Progress,
) -> Plant:
    """Compare the recipes on each record's last quarter, and fit the best to all the rows."""
    records = sample(records, MOST_ROWS)
    early = [record.cut(0, math.ceil(0.75 * len(record.y))) for record in records]
    linear = recipes.linear(early)
    tried = linear + (recipes.nonlinear() if length(records) >= FEWEST else [])
    training = Training(early, recipes.outputs)
    tasks = [(recipe, training, records, rng.spawn(1)[0]) for recipe in tried]
    found = each_result(_validate, tasks, n_jobs, lambda share: show(0.6 * share), "threads")
    errors = [error for error, _ in found]
    scores = [np.mean(np.log(np.nan_to_num(e, nan=1.0))) + STATE_PRICE * n for e, n in found]
    plain = int(np.argmin(scores[: len(linear)]))
    best = int(np.argmin(scores))
    wanted = members if scores[best] < scores[plain] + math.log(MARGIN) else 0
    chosen = [tried[plain], *[tried[best]] * wanted]
    training = Training(records, recipes.outputs)
    fits = [(recipe, training, rng.spawn(1)[0]) for recipe in chosen]
    first, *rest = each_result(_fit, fits, n_jobs, lambda share: show(0.6 + 0.4 * share), "threads")
    if first is None:
        raise ValueError(
            f"the records cannot determine {recipes.order or 'any'} states: they are too short, "
            "or y follows exactly from fewer of its own lags; lower the order"
        )
    sound = [fitted for fitted in rest if fitted]
    if len(sound) < len(rest):
        checks.warn(f"{len(rest) - len(sound)} of {members} members diverged and were dropped")
    held_out = errors[best if sound else plain]
    if np.any(held_out > PREDICTABLE):
        checks.warn(
            f"y's past says little of its future: the held-out error one row ahead is "
            f"{np.nanmax(held_out):.2f} times its spread. If something drives it, give that as u"
        )
    return _assemble(sound or [first], held_out, _assemble([first], errors[plain], None))


def _assemble(fitted: list[Fitted], held_out: Array, linear: Plant | None) -> Plant:
    design = fitted[0][0]
    simulator = Simulator(
        members=tuple(model for _, model in fitted),
        at_rest=tuple(np.zeros_like(each.linear.at_rest) for each, _ in fitted),
        inputs=design.inputs,
        outputs=design.outputs,
        variance=np.zeros_like(held_out),
        held_out=held_out * design.outputs.std,
        linear=linear,
    )
    return around(Plant, simulator)


def _validate(
    recipe: Recipe, early: Training, records: list[PlantRecord], rng: np.random.Generator
) -> tuple[Array, int]:
    """The standardised RMSE one row ahead on the rows after the early ones, and the order."""
    outputs = early.outputs
    fitted = _fit(recipe, early, rng)
    with suppress(StepError):
        if fitted:
            member = Member(fitted[1])
            errors = [
                (member.predict(record, member.model.prior, 1)[0] - record.y)[len(seen.y) :]
                for seen, record in zip(early.records, records, strict=True)
            ]
            return rms(np.vstack(errors) / outputs.std), fitted[0].linear.order
    return np.full(len(outputs.mean), 2 * DIVERGED), 0


def _fit(recipe: Recipe, training: Training, rng: np.random.Generator) -> Fitted | None:
    records = training.records
    design = recipe(training.standard)
    if design is None:
        return None
    model = designs.train(design, records, PASSES, 0, rng)[0] if design.networks else design.physics
    if model is None:
        return None
    longest = max(records, key=lambda record: len(record.y))
    tuned = _with_likeliest_noise(design, without_uncertainty(model), longest.cut(0, TUNING_ROWS))
    return (design, tuned) if tuned else None


def _with_likeliest_noise(
    design: Design, model: StateSpace, record: PlantRecord
) -> StateSpace | None:
    """For each ratio of Q to R, their common scale has a closed form. None if no filter runs."""
    n = design.linear.order
    m = len(design.noise)
    # The first measurements only find the state, and say nothing of the noise.
    count = max(int(np.sum(~np.isnan(record.y))) - n, 1)
    member = Member(model)
    found = []
    for ratio in RATIOS:
        with suppress(StepError):
            outcome = member.filter(record, model.prior, np.repeat([ratio, 1.0], [n, m]))
            misfit = float(np.nansum(outcome.records.nis))
            scale = max(misfit / count, 1e-6)
            loglik = outcome.loglik + (misfit - misfit / scale - count * math.log(scale)) / 2
            found.append((loglik, ratio, scale))
    if not found:
        return None
    _, ratio, scale = max(found)
    R = (design.noise * design.outputs.std) ** 2
    return with_noises(model, {0: scale * ratio * design.disturbance, 1: scale * R}, {})
