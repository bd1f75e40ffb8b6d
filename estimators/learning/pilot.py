"""A first run with white noise in place of each function, which shows its size and its range."""

from dataclasses import dataclass

import numpy as np

from statlin.estimators.learning import factors, noise
from statlin.estimators.learning.held import HeldModel
from statlin.estimators.learning.passes import Pass, Passes, Visits
from statlin.estimators.learning.problem import Problem
from statlin.support.checks import Array, StepError

SETTLING = 5  # rows at a record's start whose states are still mostly the prior's


@dataclass(frozen=True, eq=False)
class Pilot:
    """What a filter shows when white noise stands in for each function."""

    white: list[Array]  # its variance, by function and output
    scales: Array
    visited: list[Array]  # each function's arguments, once the states have settled
    visits: tuple[Visits, ...]
    weights: Array  # that the outlier rules gave, by row and sensor


def settled(passes: Passes, function: int) -> Array:
    """A function's arguments in the latest run, but for each record's first rows."""
    arguments, rows = passes.visited(function)
    starts = np.cumsum([0, *(len(record.rows.time) for record in passes.held.problem.records)])
    is_settled = rows - starts[np.searchsorted(starts, rows, side="right") - 1] >= SETTLING
    return arguments[is_settled] if is_settled.sum() > 1 else arguments


def unit_scales(problem: Problem) -> Array:
    return np.ones(factors.count(problem.model))


def fly_pilot(problem: Problem) -> Pilot:
    layers = [function.bare_layer() for function in problem.functions]
    passes = Passes(HeldModel(problem, layers), takes_moments=False)
    w = np.zeros(passes.held.size)
    scales = unit_scales(problem)
    ends = np.cumsum([layer.outputs for layer in layers])[:-1]

    def fly(variances: Array) -> Pass:
        return passes.run(w, scales, np.split(variances, ends))

    def cost(variances: Array) -> float:
        try:
            return fly(variances).cost
        except StepError:
            return np.inf

    def balance(variances: Array) -> noise.Balance:
        run = fly(variances)
        passes.look_back(run.residuals, run.E[:, :0])
        return noise.white_balance(passes)

    # Units are unknown, so first find any variance that the filter survives.
    white = np.ones(sum(layer.outputs for layer in layers))
    white *= next((s for s in (1e-30, 1e-12, 1e-6, 1.0, 1e6) if np.isfinite(cost(s * white))), 0.0)
    expected = balance(white).expected
    _refuse_unseen(problem, expected)
    faint = problem.rows / expected  # the variances at which each would just be noticed
    white = min((faint * 100.0**k for k in range(-1, 6)), key=cost)
    for _ in range(5):
        found, expected = balance(white)
        scales = noise.rescaled(passes, scales, tuple(set(problem.free) - {"Q"}))[0]
        white = white * np.clip(found / expected, 1e-2, 1e2)
    last = fly(white)
    visited = [settled(passes, function) for function in range(len(layers))]
    visits = tuple(map(passes.visited, range(len(layers))))
    return Pilot(np.split(white, ends), scales, visited, visits, last.weights)


def _refuse_unseen(problem: Problem, information: Array) -> None:
    names = [name for function in problem.functions for name in function.names]
    for name, amount in zip(names, information, strict=True):
        if not amount > 0:
            raise ValueError(
                f"the unknown {name!r} has no effect on any measurement in these data, so it "
                "cannot be learned from them"
            )
