"""A user's own log likelihood, in place of a sensor's Gaussian."""

import inspect
from collections.abc import Callable, Mapping
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from statlin.callables import returns
from statlin.kernels.basics.geometry import Space
from statlin.kernels.samples.particles import ParticleUpdate
from statlin.models.functions import asked_for
from statlin.models.names import ByName
from statlin.models.state_space import StateSpace
from statlin.support import checks
from statlin.support.checks import Array
from statlin.support.facade import inside

OFFERED = ("y", "residual", "u", "t", "p")

# It takes the particles, and any of OFFERED by name.
LogLikelihood: TypeAlias = Callable[..., ArrayLike]


class ParticleLikelihood:
    """A user's function, checked. Calling this binds it to a sensor's step."""

    def __init__(self, function: LogLikelihood, model: StateSpace) -> None:
        if callable(function) and next(iter(inspect.signature(function).parameters), "") in OFFERED:
            raise TypeError("log_likelihood must take the particles x as its first argument")
        self.asks = asked_for("log_likelihood", function, OFFERED, "the particles x")
        if not {"y", "residual"} & set(self.asks):
            raise TypeError("log_likelihood must ask for y or residual, by name, after x")
        if "u" in self.asks and not model.inputs:
            raise ValueError("log_likelihood takes u, but the model names no inputs")
        self.function = function
        self.model = model

    def __call__(self, step: ParticleUpdate) -> Callable[[], None]:
        samples = step.sampler.cloud.samples
        given = step.map.given
        space = Space.of(step.map.geometry)
        measured = step.measured
        predicted = step.predicted
        scores = step.scores
        readers: dict[str, Callable[[], object]] = {
            "y": measured.copy,
            "residual": lambda: space.minus(measured, predicted.T),
            "u": given.u.copy,
            "t": lambda: given.t,
            "p": _parameter_reader(self.model, samples),
        }

        def score() -> None:
            found = self.function(samples.T.copy(), **{name: readers[name]() for name in self.asks})
            returns.store("log_likelihood", scores, found)
            if not (scores < np.inf).all():
                hint = "; y has missing components" if np.isnan(measured).any() else ""
                raise checks.StepError(f"log_likelihood returned NaN or +inf{hint}")

        return score


def by_sensor(
    given: LogLikelihood | Mapping[str, LogLikelihood | None] | None, model: StateSpace
) -> dict[int, ParticleLikelihood]:
    """A user's `log_likelihood`, by the index of each sensor that has one."""
    spec = inside(model)
    if not isinstance(given, Mapping):
        given = dict.fromkeys(spec.sensors, given)
    return {
        spec.sensor_index(name): ParticleLikelihood(function, model)
        for name, function in given.items()
        if function is not None
    }


def _parameter_reader(model: StateSpace, samples: Array) -> Callable[[], ByName]:
    """Makes `p`: the model's parameters, with a value for each particle of an unknown constant."""
    spec = inside(model)
    constants = list(enumerate(spec.states))[len(spec.names.states) :]
    functions = spec.unknowns.function_params
    known = {name: value for name, value in model.params.items() if name not in functions}

    class Parameters(ByName):
        def __missing__(self, key: object) -> object:
            if key in functions:
                raise ValueError(
                    f"log_likelihood read p[{key!r}], which is an unknown function and has no "
                    "one value; put it in the sensor's h, and ask for residual"
                )
            return super().__missing__(key)

    return lambda: Parameters(known, **{name: samples[k].copy() for k, name in constants})
