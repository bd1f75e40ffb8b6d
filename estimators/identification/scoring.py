"""Scores fitted models, and gives them the noise with which they make a `Plant`."""

import numpy as np

from statlin.estimators.identification.designs import Design, start
from statlin.estimators.identification.member import Member, certain
from statlin.estimators.identification.plant import Plant
from statlin.estimators.identification.plant_records import Log
from statlin.models.state_space import StateSpace
from statlin.support.checks import Array, StepError

DIVERGED = 3.0  # standard deviations of the output; no score is worse
TUNING_ROWS = 1500


def free_errors(model: StateSpace | None, design: Design, logs: list[Log]) -> Array:
    """Standardised free-run errors, with each record's first rows setting the state."""
    errors, member = [], Member(model) if model else None
    for log in logs:
        init = int(np.clip(len(log.y) // 8, 1, 50))
        first = start(design.linear.at_rest, design.outputs, log.y[:init])
        try:
            run = member.simulate(log.u, log.y[:init], first) if member else np.inf
        except StepError:
            run = np.inf
        errors.append(((run - log.y) / design.outputs.std)[init:])
    return np.vstack(errors)


def rms(errors: Array) -> Array:
    """By output; NaN for one that was not measured."""
    with np.errstate(all="ignore"):
        squares = np.nansum(errors**2, axis=0) / np.sum(~np.isnan(errors), axis=0)
    return np.asarray(np.sqrt(squares).clip(1e-9, DIVERGED))


def assemble(
    fitted: list[tuple[Design, StateSpace]], logs: list[Log], held_out: Array, linear: Plant | None
) -> Plant:
    inputs, outputs = fitted[0][0].inputs, fitted[0][0].outputs
    errors = np.median([free_errors(model, design, logs) for design, model in fitted], axis=0)
    trained, log = np.nan_to_num(rms(errors), nan=1.0), max(logs, key=lambda log: len(log.y))
    noise: dict[int, tuple[Array, Array]] = {}
    for design, model in fitted:
        if id(design) not in noise:
            noise[id(design)] = _likeliest_noise(design, model, log.cut(0, TUNING_ROWS), trained)
    return Plant(
        [_with_noise(design, model, log, *noise[id(design)]) for design, model in fitted],
        held_out=held_out * outputs.std,
        linear=linear,
        _inputs=inputs,
        _outputs=outputs,
        _at_rest=tuple(design.linear.at_rest for design, _ in fitted),
        # Training errors are too hopeful, and those of single models on fewer rows too gloomy.
        _variance=outputs.std**2 * trained * np.fmax(held_out, trained),
    )


def _with_noise(design: Design, model: StateSpace, log: Log, Q: Array, R: Array) -> StateSpace:
    dynamics, sensor = model._pieces
    noisy = certain(model)._with_pieces([dynamics._with_noise(Q), sensor._with_noise(R)], {})
    return noisy.replace(prior=start(design.linear.at_rest, design.outputs, log.y))


def _likeliest_noise(
    design: Design, model: StateSpace, log: Log, error: Array
) -> tuple[Array, Array]:
    """Training had next to no Q. For tracking, scale Q and each R to the greatest likelihood."""
    from scipy.optimize import minimize

    linear, R = design.linear, (error * design.outputs.std) ** 2
    Q = linear.disturbance * np.mean((error / linear.noise) ** 2)
    member = Member(_with_noise(design, model, log, Q, R))

    bounds = np.transpose([(-8, 2), *[(-5, 0.5)] * len(R)])

    def cost(exponents: Array) -> float:
        """With a penalty outside the bounds, since a simplex that is clipped to one stays on it."""
        inside = exponents.clip(*bounds)
        scales = 10 ** np.append(np.full(linear.order, inside[0]), inside[1:])
        loglik = member.loglik(log, member.model.prior, scales)
        return float(min(-loglik, 1e300) + 10 * np.sum((exponents - inside) ** 2))

    guess = np.append(-2.0, np.full(len(R), -0.5))
    simplex = guess - np.eye(len(guess) + 1, len(guess), -1)
    options = {"initial_simplex": simplex, "xatol": 0.1, "fatol": 0.5}
    found = minimize(cost, guess, method="Nelder-Mead", options=options).x.clip(*bounds)
    return 10 ** found[0] * Q, 10 ** found[1:] * R
