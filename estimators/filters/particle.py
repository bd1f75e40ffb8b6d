"""The particle filter and its smoother."""

import inspect
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Self

import numpy as np

from statlin import gaussian
from statlin.callables import returns
from statlin.engine.kalman_engine import Records
from statlin.engine.samples.sample_plan import Method
from statlin.engine.samples.sample_state import as_key
from statlin.estimators.filters.sample_base import SampleFilter
from statlin.estimators.results.result import Result
from statlin.estimators.running.data import Data
from statlin.estimators.running.innovation import Innovation
from statlin.kernels.samples.ensemble import Sight
from statlin.models.functions import ByName
from statlin.models.state_space import StateSpace
from statlin.support import checks
from statlin.support.checks import Array

CONTEXT = ("y", "residual", "u", "t", "p")


class ParticleFilter(SampleFilter):
    """The bootstrap particle filter, for beliefs that are far from Gaussian.

    particles: how many. Errors fall as one over its square root.
    seed: fixes every draw. However the same rows are split among calls, the results are the same.
    resample_below: resample systematically, before a move, once the effective sample size is
        under this share of the particles.
    log_likelihood: log p(y | x) in place of the sensor's Gaussian, or a dict of them by sensor.
        It takes all the particles x, shape (N, n), asks by name for any of y, residual (y − h(x),
        shape (N, m), with angles wrapped), u, t and p, and returns N numbers. −inf is impossible.
    t0, max_delay: as for `GaussianFilter`, whose methods it shares.

    `loglik` is the log of an unbiased estimate of the likelihood. `smooth` draws as many paths
    backwards as there are particles. Both warn when only a few particles still count.
    """

    _looks_back = False  # whether the result that starts from this copy is smoothed

    def __init__(
        self,
        model: StateSpace,
        *,
        particles: int,
        seed: Any = None,
        resample_below: float = 0.5,
        log_likelihood: Any = None,
        t0: Any = None,
        max_delay: Any = 0,
    ) -> None:
        checks.check_type("model", model, StateSpace)
        share = checks.as_number("resample_below", resample_below, least=0)
        if share > 1:
            raise ValueError(f"resample_below must be a share, from 0 to 1, got {share:g}")
        if not isinstance(log_likelihood, Mapping):
            log_likelihood = dict.fromkeys(model._sensors, log_likelihood)
        likelihoods = {
            model._sensor_index(name): Likelihood(function, model)
            for name, function in log_likelihood.items()
            if function is not None
        }
        count = checks.as_count("particles", particles, least=2)
        method = Method(count, as_key(seed), True, share, likelihoods)
        super().__init__(model, method, t0, max_delay)

    @property
    def particles(self) -> Array:
        """The present particles, shape (particles, n). They go with `weights`."""
        return checks.read_only(self._arrays.samples.T)

    @property
    def weights(self) -> Array:
        """The particles' weights, which sum to 1."""
        return checks.read_only(self._arrays.weights)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.model!r}, particles={self._core.method.count})"

    def _score(self, y: Any, **given: Any) -> Innovation:
        with checks.quietly():  # a wild candidate is not fused, so nothing degenerates
            return super()._score(y, **given)

    def _smooth(self, read: Data) -> tuple[Records, float, Self]:
        after, engine = self.copy(), self._core.build(0)
        engine.buffer[:] = self._stream.snapshot
        records = engine.load(read.rows, len(self.model.states))
        tape = engine.drive_taped(self._t0)
        after._stream.snapshot, after._stream.t = engine.buffer.copy(), float(read.rows.time[-1])
        after._origin, sizes = read.origin, engine.run.sizes.copy()
        for k in engine.walk_back(tape):
            engine.record(k)
        engine.run.sizes[:] = sizes  # as `nis` does, they describe the forward pass
        self._looks_back = True
        return records, engine.run.loglik, after

    def _visit(self, result: Result) -> Iterator[tuple[int, Array]]:
        if not self._looks_back:
            yield from super()._visit(result)
            return
        engine = self._core.build(0)
        engine.buffer[:] = self._stream.snapshot
        engine.load(result._data.rows)
        for k in engine.walk_back(engine.drive_taped(self._t0)):
            yield k, engine.buffer


class Likelihood:
    """A user's log likelihood, which binds to a sensor's step."""

    def __init__(self, function: Any, model: StateSpace) -> None:
        if not callable(function):
            raise TypeError(f"log_likelihood must be callable, got {checks.brief(function)}")
        parameters = list(inspect.signature(function).parameters.values())
        first, rest = parameters[:1], parameters[1:]
        if not first or first[0].name in CONTEXT or first[0].kind is inspect.Parameter.KEYWORD_ONLY:
            raise TypeError("log_likelihood must take the particles x as its first argument")
        for extra in rest:
            is_optional = extra.default is not extra.empty or extra.kind.name.startswith("VAR")
            if extra.name not in CONTEXT and not is_optional:
                raise TypeError(
                    f"log_likelihood asks for {extra.name!r}; after x it may ask for y, residual, "
                    "u, t and p"
                )
        bound = getattr(function, "keywords", ())  # by functools.partial
        self.asks = [p.name for p in rest if p.name in CONTEXT and p.name not in bound]
        if not {"y", "residual"} & set(self.asks):
            raise TypeError("log_likelihood must ask for y or residual, by name, after x")
        if "u" in self.asks and not model.inputs:
            raise ValueError("log_likelihood takes u, but the model names no inputs")
        self.function, self.model = function, model

    def __call__(self, step: Sight) -> Callable[[], None]:
        samples, given, angles = step.sampler.cloud.samples, step.map.given, step.map.angles
        model, measured, predicted, scores = self.model, step.measured, step.predicted, step.scores
        constants = list(enumerate(model.states))[len(model._names.states) :]
        terms = (*model._hidden.learned.terms, *model._hidden.frozen.terms)
        networks = {name for term in terms if not term.bnn for name in term.names}
        params = {name: value for name, value in model.params.items() if name not in networks}

        class Known(ByName):
            def __missing__(self, key: Any) -> Any:
                if key in networks:
                    raise ValueError(
                        f"log_likelihood read p[{key!r}], which is an unknown function and has no "
                        "one value; put it in the sensor's h, and ask for residual"
                    )
                return super().__missing__(key)

        def residual() -> Array:
            difference = measured - predicted.T
            difference[:, angles] = gaussian.wrap(difference[:, angles])
            return difference

        readers: dict[str, Callable[[], Any]] = {
            "y": measured.copy,
            "residual": residual,
            "u": given.u.copy,
            "t": lambda: given.t,
            "p": lambda: Known(params, **{name: samples[k].copy() for k, name in constants}),
        }

        def score() -> None:
            found = self.function(samples.T.copy(), **{name: readers[name]() for name in self.asks})
            returns.store("log_likelihood", scores, found)
            if not (scores < np.inf).all():
                hint = "; y has missing components" if np.isnan(measured).any() else ""
                raise checks.StepError(f"log_likelihood returned NaN or +inf{hint}")

        return score
