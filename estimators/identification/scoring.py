"""Scores fitted models, and gives them the noise with which they make a `Plant`."""

import numpy as np

from statlin.estimators.identification.dead_time import Delay
from statlin.estimators.identification.designs import Design, start
from statlin.estimators.identification.member import Member
from statlin.estimators.identification.plant import Plant
from statlin.estimators.identification.plant_records import PlantRecord
from statlin.estimators.identification.simulator import Simulator
from statlin.models.state_space import StateSpace, with_noises, without_uncertainty
from statlin.support.checks import Array, StepError
from statlin.support.facade import around

DIVERGED = 3.0  # standard deviations of the output; no score is worse
TUNING_ROWS = 1500


def free_errors(model: StateSpace | None, design: Design, records: list[PlantRecord]) -> Array:
    """Standardised free-run errors, with each record's first rows setting the state."""
    errors = []
    member = Member(model) if model else None
    for record in records:
        init = int(np.clip(len(record.y) // 8, 1, 50))
        first = start(design.linear.at_rest, design.outputs, record.y[:init])
        try:
            run = member.simulate(record.u, record.y[:init], first) if member else np.inf
        except StepError:
            run = np.inf
        errors.append(((run - record.y) / design.outputs.std)[init:])
    return np.vstack(errors)


def rms(errors: Array) -> Array:
    """By output; NaN for one that was not measured."""
    with np.errstate(all="ignore"):
        squares = np.nansum(errors**2, axis=0) / np.sum(~np.isnan(errors), axis=0)
    return np.asarray(np.sqrt(squares).clip(1e-9, DIVERGED))


def assemble(
    fitted: list[tuple[Design, StateSpace]],
    records: list[PlantRecord],
    held_out: Array,
    linear: Plant | None,
    delay: Delay,
) -> Plant:
    """The plant of these members. Those of one design share the noise of its first."""
    inputs = fitted[0][0].inputs
    outputs = fitted[0][0].outputs
    errors = np.median([free_errors(model, design, records) for design, model in fitted], axis=0)
    trained = np.nan_to_num(rms(errors), nan=1.0)
    record = max(records, key=lambda record: len(record.y))
    noises: dict[Design, tuple[Array, Array]] = {}
    members = []
    for design, model in fitted:
        if design not in noises:
            noises[design] = _likeliest_noise(design, model, record.cut(0, TUNING_ROWS), trained)
        members.append(_with_noise(design, model, record, *noises[design]))
    simulator = Simulator(
        members=tuple(members),
        at_rest=tuple(design.linear.at_rest for design, _ in fitted),
        inputs=inputs,
        outputs=outputs,
        # Training errors are too hopeful, and those of single models on fewer rows too gloomy.
        variance=outputs.std**2 * trained * np.fmax(held_out, trained),
        held_out=held_out * outputs.std,
        linear=linear,
        delay=delay if any(delay) else (),
    )
    return around(Plant, simulator)


def _with_noise(
    design: Design, model: StateSpace, record: PlantRecord, Q: Array, R: Array
) -> StateSpace:
    noisy = with_noises(without_uncertainty(model), {0: Q, 1: R}, {})
    return noisy.replace(prior=start(design.linear.at_rest, design.outputs, record.y))


def _likeliest_noise(
    design: Design, model: StateSpace, record: PlantRecord, error: Array
) -> tuple[Array, Array]:
    """Training had next to no Q. For tracking, scale Q and each R to the greatest likelihood."""
    from scipy.optimize import minimize

    linear = design.linear
    R = (error * design.outputs.std) ** 2
    Q = linear.disturbance * np.mean((error / linear.noise) ** 2)
    member = Member(_with_noise(design, model, record, Q, R))

    bounds = np.transpose([(-8, 2), *[(-5, 0.5)] * len(R)])

    def cost(exponents: Array) -> float:
        """With a penalty outside the bounds, since a simplex that is clipped to one stays on it."""
        bounded = exponents.clip(*bounds)
        scales = 10 ** np.append(np.full(linear.order, bounded[0]), bounded[1:])
        loglik = member.loglik(record, member.model.prior, scales)
        return float(min(-loglik, 1e300) + 10 * np.sum((exponents - bounded) ** 2))

    guess = np.append(-2.0, np.full(len(R), -0.5))
    simplex = guess - np.eye(len(guess) + 1, len(guess), -1)
    options = {"initial_simplex": simplex, "xatol": 0.1, "fatol": 0.5}
    found = minimize(cost, guess, method="Nelder-Mead", options=options).x.clip(*bounds)
    return 10 ** found[0] * Q, 10 ** found[1:] * R
