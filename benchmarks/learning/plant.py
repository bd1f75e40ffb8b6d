"""A simulated plant with one unknown function, and how well a learner recovers it.

The records are made with NumPy alone, so that no fault of statlin's can hide in the truth.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import sympy
from common import mean_nees, rms

import statlin as sl

g, u = sympy.symbols("g u")  # every plant's unknown, and its input
SUBSTEPS = 4  # of Runge-Kutta in a row of a continuous plant


class Record(NamedTuple):
    t: np.ndarray
    u: np.ndarray  # (rows, 1)
    y: np.ndarray
    states: np.ndarray
    arguments: np.ndarray  # of the unknown function, at the true states
    function: np.ndarray  # its true value there


class Score(NamedTuple):
    """The first three are of the function at the visited states; the rest, of the second half."""

    error: float  # RMSE, over the true function's standard deviation
    coverage: float  # the share inside the 95% band
    width: float  # the band's RMS standard deviation over the RMSE; NaN if that is zero
    state: float  # the worst state's RMSE, over that of a filter told the function, Q and R
    nees: float  # for each state, so ideally 1


@dataclass(frozen=True, kw_only=True)
class Plant:
    name: str
    f: dict  # each state's rate, or its next value if the plant is not continuous
    h: dict
    arguments: list  # what the learner is told that g depends on
    truth: sympy.Expr
    Q: list  # the diagonal; a density if the plant is continuous
    R: list
    start: list
    start_std: list
    dt: float
    rows: int
    drive: Callable  # (rng, t) -> u
    nominal: float = 0.0
    continuous: bool = True
    error_unit: float | None = None  # stands in for the spread of a truth that is constant

    def stepped(self):
        """The plant whose truth is this one's semi-implicit Euler step."""
        if not self.continuous:
            return self
        euler = {state: state + self.dt * rate for state, rate in self.f.items()}
        step = {}
        for state, rate in self.f.items():
            # A position moves by its velocity's new value.
            step[state] = state + self.dt * euler.get(rate, rate)
        return replace(self, f=step, Q=[self.dt * q for q in self.Q], continuous=False)

    def model(self, q=1.0, r=1.0, *, told=False):
        """The model with Q times q and R times r. If told, it holds the true function."""
        f = self._with_truth(self.f) if told else self.f
        h = self._with_truth(self.h) if told else self.h
        Q = q * np.array(self.Q)
        return sl.StateSpace(
            sl.Continuous(f, Qc=Q) if self.continuous else sl.Discrete(f, Q=Q, dt=self.dt),
            sl.Sensor(h, R=r * np.array(self.R)),
            inputs=[u],
            params={} if told else {g: self.nominal},
            prior=sl.Gaussian(self.start, np.square(self.start_std)),
        )

    def mistuned(self, seed):
        """The model with Q and R tenfold wrong in opposite directions, which swap with the seed."""
        return self.model(q=10, r=0.1) if seed % 2 == 0 else self.model(q=0.1, r=10)

    @property
    def unknowns(self):
        return {g: self.arguments}

    def record(self, seed):
        rng = np.random.default_rng([seed, sum(self.name.encode())])
        t = self.dt * np.arange(self.rows)
        inputs = self.drive(rng, t)
        states = self._trajectory(inputs, rng)

        def along(expressions):
            values = self._numeric(expressions, "numpy")(states.T, inputs)
            return np.column_stack([np.broadcast_to(value, t.shape) for value in values])

        noise = np.sqrt(self.R) * rng.standard_normal((self.rows, len(self.h)))
        y = along(self.h.values()) + noise
        return Record(t, inputs[:, None], y, states, along(self.arguments), along([g])[:, 0])

    def score(self, record, function, result):
        """Judge a function belief, and the rows of the filter that learned it."""
        curve = function.predict(record.arguments)
        miss = curve.mean[:, 0] - record.function
        std = curve.std[:, 0]

        n = len(self.f)
        late = slice(self.rows // 2, None)
        told = sl.EKF(self.model(told=True)).filter(record.y, time=record.t, u=record.u)
        told_error = told.mean[late] - record.states[late]
        state_error = result.mean[late, :n] - record.states[late]
        return Score(
            error=rms(miss) / (self.error_unit or record.function.std()),
            coverage=np.mean(np.abs(miss) <= 1.96 * std),
            width=rms(std) / rms(miss) if miss.any() else np.nan,
            state=np.max(rms(state_error, axis=0) / rms(told_error, axis=0)),
            nees=mean_nees(state_error, result.cov[late, :n, :n]) / n,
        )

    def _with_truth(self, expressions):
        return {key: value.subs(g, self.truth) for key, value in expressions.items()}

    def _numeric(self, expressions, module):
        true = [expression.subs(g, self.truth) for expression in expressions]
        return sympy.lambdify([list(self.f), u], true, module)

    def _trajectory(self, inputs, rng):
        f = self._numeric(self.f.values(), "math")
        n = len(self.f)
        x = self.start + self.start_std * rng.standard_normal(n)
        substeps = SUBSTEPS if self.continuous else 1
        draws = rng.standard_normal((self.rows, substeps, 2, n))
        h = self.dt / substeps
        states = []
        for held, pairs in zip(inputs, draws, strict=True):
            states.append(x)
            for early, late in pairs:
                if self.continuous:
                    # Splitting the noise around the step keeps the scheme symmetric in time.
                    std = np.sqrt(np.multiply(self.Q, h / 2))
                    x = runge_kutta(f, x + std * early, held, h) + std * late
                else:
                    x = f(x, held) + np.sqrt(self.Q) * late
        return np.array(states)


def runge_kutta(f, x, held, h):
    slopes = [np.array(f(x, held))]
    for reach in (h / 2, h / 2, h):
        slopes.append(np.array(f(x + reach * slopes[-1], held)))
    return x + h * np.dot([1, 2, 2, 1], slopes) / 6


@dataclass(frozen=True)
class Sines:
    """An input that sums sines of random phase."""

    amplitude: float
    frequencies: list

    def __call__(self, rng, t):
        phases = rng.random(len(self.frequencies))
        cycles = np.outer(t, self.frequencies) + phases
        return self.amplitude * np.sin(2 * np.pi * cycles).sum(axis=1)


@dataclass(frozen=True)
class Levels:
    """An input that holds each of its random levels for some rows."""

    low: float
    high: float
    rows: int

    def __call__(self, rng, t):
        levels = rng.uniform(self.low, self.high, len(t) // self.rows + 1)
        return levels[np.arange(len(t)) // self.rows]
