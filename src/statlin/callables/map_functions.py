"""Between Python functions and compiled maps, in both directions."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from statlin import gaussian, interrupts
from statlin.backend import Address, Indices, Struct, call
from statlin.callables import returns, roughness
from statlin.gaussian import Gaussian
from statlin.kernels import maps
from statlin.kernels.basics import status
from statlin.kernels.basics.bounds import Bounds
from statlin.kernels.basics.geometry import Space
from statlin.kernels.maps import differences
from statlin.kernels.maps.callbacks import Callbacks
from statlin.support import checks
from statlin.support.checks import Array, StepError


class Explorer:
    """Calls a map's function at points of our own choosing, to learn about its noise."""

    def __init__(self, f: differences.Differenced, evaluate: Callable[[], None]) -> None:
        self.f = f
        self.evaluate = evaluate

    def explore(self) -> None:
        with np.errstate(all="ignore"):
            self._try()

    def _try(self) -> None:
        try:
            self.evaluate()
        except Exception:  # the point is ours, and may lie outside the function's domain
            self.f.value[:] = np.nan

    def _change(self, move: Array) -> Array:
        f = self.f
        np.add(f.origin, move, out=f.x)
        self._try()
        f.x[:] = f.origin
        return Space.of(f.geometry).minus(f.value, f.centre)

    def _measure(self, reach: Array, size: Array, wanted: roughness.Flags) -> tuple[Array, Array]:
        f = self.f
        moved = np.flatnonzero(reach)
        farthest = max(differences.remote_of(f.origin[j], reach[j]) / reach[j] for j in moved)
        rounding = 10 * differences.ROUNDING * size
        return roughness.measure(self._change, reach, farthest, rounding, wanted)

    def mend(self) -> None:
        f = self.f
        with np.errstate(all="ignore"):
            noise, at = self._measure(f.reach, f.size, f.doubted > 0)
            if noise.any():
                rows = roughness.mend(self._change, f.origin, f.centre, f.reach, f.slope, noise, at)
                self._doubt_start(rows)
        np.maximum(f.noise, noise, out=f.noise)

    def _doubt_start(self, noisy_rows: Indices) -> None:
        """A diffuse direction stays unseen only if slopes cancel exactly, and noisy ones do not."""
        f = self.f
        has_no_scale = (f.std == 0) & (np.arange(len(f.x)) >= f.known)
        if f.given.diffuse > 1 and f.slope[np.ix_(noisy_rows, has_no_scale)].any():
            f.given.warnings |= status.NOISY_START

    def gauge(self) -> None:
        """Measure the noise of every output, about the last x."""
        f = self.f
        self.explore()
        f.origin[:] = f.x
        f.centre[:] = f.value
        reach = np.array([differences.reach_of(f.x[j], f.std[j], j) for j in range(len(f.x))])
        with np.errstate(all="ignore"):
            noise, _ = self._measure(reach, np.abs(f.centre), np.isfinite(f.centre))
        np.maximum(f.noise, noise, out=f.noise)


def callable_map(
    name: str,
    function: Callable[[Array], object],
    jacobian: Callable[[Array], object] | None,
    sizes: tuple[int, int, int],
    given: maps.Given,
    callbacks: Callbacks,
    has_slope: bool = True,
    labels: returns.Labels = (),
    may_be_random: bool = False,
    bounds: Bounds | None = None,
) -> maps.Map:
    """A map from Python. `sizes` counts variables, those that `jacobian` covers, and outputs."""
    variables, known, outputs = sizes
    f = differences.differenced(variables, outputs, given, has_slope)
    x = f.x
    value = f.value
    slope = f.slope[:, :known]

    def evaluate() -> None:
        returns.store(name, value, function(x), labels)

    watched = evaluate if may_be_random else returns.repeating(name, evaluate, value)
    explored = evaluate
    if bounds:
        watched = _confined(f, watched, bounds)
        explored = _confined(f, evaluate, bounds)
    explorer = Explorer(f, explored)
    f.evaluate = callbacks.stage(watched)
    f.explore = callbacks.stage(explorer.explore)
    f.mend = callbacks.stage(explorer.mend)
    f.gauge = callbacks.stage(explorer.gauge)
    if jacobian is not None:
        title = f"the jacobian of {name}"

        def differentiate() -> None:
            returns.store(title, slope, jacobian(x), labels)

        f.known = known
        f.jacobian = callbacks.stage(returns.repeating(title, differentiate, slope))
    return f


def _confined(f: maps.Map, evaluate: Callable[[], None], bounds: Bounds) -> Callable[[], None]:
    """As `confined.evaluate`, for the steps that a difference takes across a bound."""
    x = f.x
    ends = list(zip(bounds.entries, bounds.low, bounds.high, strict=True))

    def evaluate_anywhere() -> None:
        shares = [
            (high - low) / max(low - x[j], x[j] - high)
            for j, low, high in ends
            if x[j] < low or x[j] > high
        ]
        if not shares:
            evaluate()
            return
        share = min(1.0, *shares)
        asked = x.copy()
        nearest = bounds.clipped(asked)
        try:
            x[:] = nearest
            evaluate()
            centre = f.value.copy()
            x[:] = bounds.clipped(nearest - share * (asked - nearest))
            evaluate()
        finally:
            x[:] = asked
        f.value[:] = centre - Space.of(f.geometry).minus(f.value, centre) / share

    return evaluate_anywhere


class MapFunction:
    """A compiled map as a rule sees it: `f(x)` and `f.jacobian(x)`.

    Angles come back unwrapped around their value at the mean, so that plain averages are right.
    Likewise a rotation, in x or in the value, is its vector at the mean plus a small turn.
    """

    def __init__(self, name: str, f: maps.Map, callbacks: Callbacks, cov: Array) -> None:
        self.name = name
        self.map = f
        self.callbacks = callbacks
        self.cov = cov
        self.has_given_omega = False
        self._size = len(f.x)
        self.domain = Space.of(f.domain)
        self._origin: Array | None = None  # the mean, if x holds rotations
        self._centre: Array | None = None  # the value there, if it is not plain

    def __call__(self, x: ArrayLike) -> Array:
        self._run_at(self.map.evaluate, x)
        if self._centre is None:
            return self.map.value.copy()
        return Space.of(self.map.geometry).near(self.map.value, self._centre)

    def near_centre(self, value: Array) -> Array:
        """A value, with its rotations written as calling the function writes them."""
        if self._centre is None:
            return value
        return Space(rotations=Space.of(self.map.geometry).rotations).near(value, self._centre)

    def from_near_centre(self, value: Array) -> Array:
        """The reverse."""
        if self._centre is None:
            return value
        return Space.of(self.map.geometry).bent(value, self._centre)

    def jacobian(self, x: ArrayLike) -> Array:
        self._run_at(self.map.expand, x)
        return self.finite(self.map.slope[:, : len(self.map.x)], self._size)

    def own_omega(self, x: Array) -> Array:
        """The uncertainty that the map holds itself, which evaluating it does not show."""
        if maps.noise_columns(self.map):
            self._run_at(self.map.expand, x)
        factor = self.map.slope[:, len(self.map.x) :]
        return factor @ factor.T

    def _run_at(self, address: Address, x: ArrayLike) -> None:
        point = checks.as_vector("x", x, self._size)
        if self._origin is not None:
            point = self.domain.bent(point, self._origin)
        self.map.x[:] = point[: len(self.map.x)]
        self.run(address, self.map)

    def run(self, address: Address, struct: Struct) -> None:
        # A user's callable stays on the user's thread, where it hears Ctrl-C by itself.
        work = 0 if self.callbacks.are_used else 40 * len(self.map.x) ** 3
        code = interrupts.aside(partial(call, address, struct), work)
        self.callbacks.reraise(code)
        if code or not np.isfinite(self.map.value).all():
            raise StepError(f"{self.name} {status.REASONS[code or status.NOT_FINITE]}")
        warn(self.map.given)

    def finite(self, H: Array, width: int) -> Array:
        """A checked slope, with zero columns for the states that the map ignores."""
        if not np.isfinite(H).all():
            raise StepError(f"the slope of {self.name} is NaN or infinite at x = {self.map.x}")
        return np.hstack([H, np.zeros((len(H), width - H.shape[1]))])

    @contextmanager
    def around(self, at: Gaussian, spread: float, omega_scale: float) -> Iterator[None]:
        """Tell the map about the belief, as a filter's stages would."""
        f = self.map
        given = self.map.given
        before = given.spread, given.omega_scale
        self._size = len(at.mean)
        self._origin = None if self.domain.is_plain else at.mean
        self._centre = None
        f.std[:] = np.nan_to_num(at.std, posinf=0.0)[: len(f.std)]
        if spread and len(self.cov):
            size = len(self.cov)  # noise symbols may follow the states
            self.cov[:] = gaussian.finite_cov(at)[:size, :size]
        if not Space.of(f.geometry).is_plain:
            self._centre = self(at.mean)
        given.spread = spread
        given.omega_scale = omega_scale
        try:
            yield
        finally:
            given.spread, given.omega_scale = before


def as_map_function(f: Callable[[Array], ArrayLike], x: Array) -> MapFunction:
    if isinstance(f, MapFunction):
        return f
    if not callable(f):
        raise TypeError(f"f must be a function of a vector, got {checks.brief(f)}")
    slope = getattr(f, "jacobian", None)
    callbacks = Callbacks()
    sizes = len(x), len(x), np.size(f(x.copy()))
    checks.check_size(f"a linearization of {sizes[2]:,} outputs", 3 * sizes[2] ** 2, "use fewer")
    jacobian = None if slope is None else lambda x: slope(x.copy())
    compiled = callable_map("f", lambda x: f(x.copy()), jacobian, sizes, maps.Given(), callbacks)
    return MapFunction("f", compiled, callbacks, np.zeros((0, 0)))


def warn(given: maps.Given) -> None:
    """Issue, once, the warnings that kernels have raised."""
    raised = given.warnings
    given.warnings = 0
    for bit, text in status.WARNINGS.items():
        if raised & bit:
            checks.warn(text)
