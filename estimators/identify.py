"""System identification with no physics known: a linear model, and a network for what it misses."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from statlin import checks, gaussian
from statlin.checks import Array, Immutable, StepError
from statlin.engine.rows import by_name
from statlin.estimators import passes
from statlin.estimators.presets import EKF
from statlin.gaussian import Gaussian, Parts
from statlin.models.augment import augment
from statlin.models.parts import Discrete, Sensor
from statlin.models.state_space import StateSpace
from statlin.models.unknowns import UnknownFunction

ORDER = 4
UNITS = 8
NOISE = 0.1  # the sensor's standard deviation, as a share of the output's
SLACK = 1e-4  # Q over R. Any more, and the result predicts one step well but cannot simulate
REACH = 3.0  # the network's scale, in residuals of the linear model
RUNAWAY = 100.0  # standard deviations of the training output, beyond which a member has diverged


class Nominal(NamedTuple):
    """x' = F x + B (u − u_mean)/u_std + c and y = y_mean + y_std·x[0], with x = T·(lags of y)."""

    F: Array
    B: Array
    c: Array
    T: Array
    residual: float
    u_mean: Array
    u_std: Array
    y_mean: float
    y_std: float

    def prior(self, y: float) -> Gaussian:
        """At rest at y, give or take one spread of the record."""
        return Gaussian(self.T.sum(axis=1) * (y - self.y_mean) / self.y_std, 1.0)


class Plant(Immutable):
    """A simulator from `identify`. `members` are its fitted models, in the data's own units."""

    members: tuple[StateSpace, ...]
    _nominal: Nominal
    _certain: tuple[StateSpace, ...]
    _columns: tuple[Any, ...]  # of the inputs, if they came as a DataFrame

    def __init__(
        self,
        nominal: Nominal,
        members: list[StateSpace],
        certain: list[StateSpace],
        columns: tuple[Any, ...],
    ) -> None:
        self._set(
            _nominal=nominal, members=tuple(members), _certain=tuple(certain), _columns=columns
        )

    def simulate(self, u: ArrayLike, *, y_init: ArrayLike) -> Gaussian:
        """The output under inputs u, running free once the outputs `y_init` have set the state.

        Returns T beliefs with means of shape (T, 1), `y_init`'s rows included. The mean is the
        members' median, since single members can stray. The variance adds their scatter, their own
        uncertainty and the assumed sensor noise; it is a guide, not a calibrated interval.
        """
        nominal = self._nominal
        inputs, start = (
            checks.as_rows("u", by_name(u, self._columns), len(nominal.u_mean)),
            checks.as_rows("y_init", np.atleast_1d(y_init), 1),
        )
        if not 0 < len(start) <= len(inputs):
            raise ValueError(
                f"y_init must have from 1 to {len(inputs)} rows, as u has, got {len(start)}"
            )
        y = np.vstack([start, np.full((len(inputs) - len(start), 1), np.nan)])
        runs = [run for model in self._certain if (run := _run_free(model, nominal, inputs, y))]
        if 2 * len(runs) <= len(self.members):
            raise ValueError(
                f"no stable simulation: {len(self.members) - len(runs)} of {len(self.members)} "
                "members diverged. The plant may be unstable, or u unlike the training input"
            )
        means, variances = (np.array(part) for part in zip(*runs, strict=True))
        mean = np.median(means, axis=0)
        scatter = (1.4826 * np.median(np.abs(means - mean), axis=0)) ** 2  # a robust variance
        variance = nominal.y_std**2 * (scatter + np.median(variances, axis=0) + NOISE**2)
        output = nominal.y_mean + nominal.y_std * mean
        return gaussian.assemble(Parts(output[:, None], cov=variance[:, None, None]))

    def __repr__(self) -> str:
        return f"Plant(order={len(self._nominal.F)}, members={len(self.members)})"


def _run_free(
    model: StateSpace, nominal: Nominal, u: Array, y: Array
) -> tuple[Array, Array] | None:
    """The standardised output's mean and variance, or None if the member diverges."""
    try:
        run = EKF(model.replace(prior=nominal.prior(y[0, 0]))).filter(y, u=u)
    except StepError:
        return None
    return (run.mean[:, 0], run.cov[:, 0, 0]) if np.abs(run.mean[:, 0]).max() < RUNAWAY else None


def identify(
    u: ArrayLike,
    y: ArrayLike,
    *,
    order: int | None = None,
    members: int = 10,
    seed: Any = 0,
    progress: Callable[[float], None] | None = None,
) -> Plant:
    """Learn a simulator of a plant from one evenly sampled record of its inputs and one output.

    u: shape (T,) or (T, inputs). u[k] is held from row k to row k + 1.
    y: shape (T,) or (T, 1).
    order: the number of states, 4 by default.
    members: how many networks to fit, each from its own draw of hidden weights.
    progress: called now and then with the share of the work that is done.
    """
    inputs, output = checks.as_rows("u", u, None), checks.as_rows("y", y, 1)
    order = ORDER if order is None else checks.as_count("order", order)
    if len(inputs) != len(output):
        raise ValueError(
            f"u and y must have the same number of rows, got {len(inputs)} and {len(output)}"
        )
    nominal = _regress(inputs, output[:, 0], order)
    streams = np.random.default_rng(seed).spawn(checks.as_count("members", members))
    fitted, certain, done = [], [], iter(np.linspace(0, 1, members * passes.PASSES + 1)[1:])
    on_pass = None if progress is None else lambda: progress(float(next(done)))
    for rng in streams:
        joint = _with_network(nominal, output[0, 0], rng)
        try:
            with checks.quietly():
                final = passes.learn(EKF(joint), output, inputs, passes.PASSES, on_pass)
        except StepError:
            continue
        fitted.append(joint.freeze(final))
        certain.append(joint.freeze(final, uncertainty=False))
    if not fitted:
        raise ValueError("no stable simulator was found: every member diverged while learning")
    if len(fitted) < members:
        checks.warn(f"{members - len(fitted)} of {members} members diverged and were dropped")
    return Plant(nominal, fitted, certain, tuple(getattr(u, "columns", ())))


def _standardise(name: str, values: Array) -> tuple[Array, Any, Any]:
    mean, std = values.mean(axis=0), values.std(axis=0)
    if np.any(std <= 1e-10 * np.abs(mean)):
        raise ValueError(f"{name} is constant, so the record says nothing about how it acts")
    return (values - mean) / std, mean, std


def _regress(u: Array, y: Array, order: int) -> Nominal:
    """Least squares of y[k+1] on y[k], …, y[k − order + 1], u[k] and 1, in whitened lags."""
    if len(y) < (least := 5 * (order + u.shape[1] + 1)):
        raise ValueError(f"identifying {order} states needs at least {least} rows, got {len(y)}")
    (u, u_mean, u_std), (y, y_mean, y_std) = _standardise("u", u), _standardise("y", y)
    lags = np.column_stack([y[order - 1 - k : len(y) - 1 - k] for k in range(order)])
    regressors = np.column_stack([lags, u[order - 1 : -1], np.ones(len(lags))])
    theta = np.linalg.lstsq(regressors, y[order:], rcond=None)[0]
    C = np.atleast_2d(np.cov(lags.T))
    if np.linalg.cond(C) > 1e13:
        raise ValueError(
            f"y follows exactly from fewer than {order} of its own lags; lower the order"
        )
    T = np.linalg.inv(np.linalg.cholesky(C / C[0, 0]))
    companion = np.vstack([theta[:order], np.eye(order - 1, order)])
    F, entry = T @ companion @ np.linalg.inv(T), T[:, 0]
    residual = max(float(np.std(y[order:] - regressors @ theta)), 1e-9)
    B, c = np.outer(entry, theta[order:-1]), entry * theta[-1]
    return Nominal(F, B, c, T, residual, u_mean, u_std, float(y_mean), float(y_std))


def _with_network(nominal: Nominal, first_output: float, rng: np.random.Generator) -> Any:
    import sympy

    order, width = nominal.B.shape
    x, extra = sympy.symbols(f"x:{order}"), sympy.symbols(f"correction:{order}")
    u = sympy.symbols(f"u:{width}") if width > 1 else (sympy.Symbol("u"),)
    scaled = (np.array(u) - nominal.u_mean) / nominal.u_std
    step = nominal.F @ np.array(x) + nominal.B @ scaled + nominal.c + np.array(extra)
    D = np.abs(nominal.T[:, 0])  # how a change in the newest lag reaches each state
    model = StateSpace(
        Discrete(dict(zip(x, step, strict=True)), Q=SLACK * (NOISE * D) ** 2),
        Sensor({"y": nominal.y_mean + nominal.y_std * x[0]}, R=(NOISE * nominal.y_std) ** 2),
        prior=nominal.prior(first_output),
        inputs=u,
        params=dict.fromkeys(extra, 0.0),
    )
    scale = REACH * nominal.residual * D
    network = UnknownFunction([*x, *scaled], scale=scale, hidden=UNITS, activation="gelu", seed=rng)
    return augment(model, {extra: network})
