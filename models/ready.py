"""Models that most projects need, ready to use."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, TypeAlias, Union

import numpy as np

from statlin.engine import sizes
from statlin.gaussian import Gaussian
from statlin.models.components import Continuous, Discrete, Sensor
from statlin.models.state_space import StateSpace
from statlin.support import checks, labels
from statlin.support.axes import read as read_labelled
from statlin.support.axes import square_in_order
from statlin.support.hints import CovarianceLike, Name, Names, NoiseLike, RowLike

if TYPE_CHECKING:
    import sympy

Density: TypeAlias = Union[CovarianceLike, "sympy.Expr"]

SUFFIXES = ("", "_rate", "_acceleration")


def _diffuse(size: int, prior: Gaussian | None) -> Gaussian:
    return Gaussian(np.zeros(size), np.inf) if prior is None else prior


def _kinematic(
    axes: Names, order: int, Qc: Density, R: NoiseLike, prior: Gaussian | None
) -> StateSpace:
    """A chain of integrators on each axis, driven by white noise, with the positions measured."""
    names = checks.as_names("axes", axes)
    if not names:
        raise ValueError("axes must name at least one axis")
    d = len(names)
    n = d * order
    sizes.check_squares(f"a model of {n:,} states", n)
    Qc = square_in_order("Qc", Qc, names)
    given = np.asarray(Qc if hasattr(Qc, "free_symbols") else checks.as_array("Qc", Qc))
    block = checks.expand_covariance("Qc", given, d)
    density = np.zeros((*block.shape[:-2], n, n), dtype=block.dtype)
    density[..., -d:, -d:] = block
    return StateSpace(
        Continuous(np.eye(n, k=d), Qc=density),
        Sensor(np.eye(d, n), R=R, outputs=names),
        prior=_diffuse(n, prior),
        states=[name + suffix for suffix in SUFFIXES[:order] for name in names],
    )


def random_walk(
    axes: Names, *, Qc: Density, R: NoiseLike, prior: Gaussian | None = None
) -> StateSpace:
    """A measured level on each axis, whose variance grows by Qc per unit time.

    axes: the names of the levels, which are both the states and the outputs.
    Qc: one number, one for each axis, or a matrix over the axes.
    R: the noise of a measurement: one variance, one for each axis, or a matrix over the axes.
    prior: the belief at the first row. By default nothing is known.

    >>> model = sl.random_walk("level", Qc=1, R=1)
    >>> sl.KF(model).filter([0, 3]).mean.round(2).tolist()
    [[0.0], [2.0]]
    """
    return _kinematic(axes, 1, Qc, R, prior)


def constant_velocity(
    axes: Names, *, Qc: Density, R: NoiseLike, prior: Gaussian | None = None
) -> StateSpace:
    """Measured positions under white acceleration. The states are those, then "<axis>_rate".

    See Bar-Shalom, Li and Kirubarajan (2001), "Estimation with Applications to Tracking and
    Navigation", Wiley.

    axes: the names of the positions.
    Qc: the acceleration's density, in length²/time³, written as R is.
    R: the noise of a measurement: one variance, one for each axis, or a matrix over the axes.
    prior: the belief at the first row. By default nothing is known.

    >>> model = sl.constant_velocity("x", Qc=0.1, R=1)
    >>> model.states
    ('x', 'x_rate')
    >>> sl.KF(model).filter([1, 3, 5]).final.mean.round(2).tolist()
    [5.0, 2.0]
    """
    return _kinematic(axes, 2, Qc, R, prior)


def constant_acceleration(
    axes: Names, *, Qc: Density, R: NoiseLike, prior: Gaussian | None = None
) -> StateSpace:
    """As `constant_velocity`, with the states "<axis>_acceleration" too, under white jerk.

    axes: the names of the positions.
    Qc: the jerk's density, in length²/time⁵, written as R is.
    R: the noise of a measurement: one variance, one for each axis, or a matrix over the axes.
    prior: the belief at the first row. By default nothing is known.

    >>> model = sl.constant_acceleration("x", Qc=0.1, R=1)
    >>> sl.KF(model).filter([0, 1, 4, 9]).final.mean.round(2).tolist()
    [9.0, 6.0, 2.0]
    """
    return _kinematic(axes, 3, Qc, R, prior)


def coordinated_turn(
    axes: Names, *, Qc: float, turn_Qc: float, R: NoiseLike, prior: Gaussian
) -> StateSpace:
    """Constant speed along a circle in the plane of two axes, with the positions measured.

    The states are the positions, "<axis>_rate" and "turn_rate" (rad per unit time, anticlockwise).
    A step follows the exact arc, which becomes a straight line at zero turn rate. The two
    densities are the parameters "Qc" and "turn_Qc", for `tune`.

    See Bar-Shalom, Li and Kirubarajan (2001), "Estimation with Applications to Tracking and
    Navigation", Wiley.

    axes: the names of the two positions.
    Qc: the density of white acceleration, as for `constant_velocity`.
    turn_Qc: the density of a random walk of the turn rate.
    R: the noise of a measurement: one variance, one for each axis, or a matrix over the axes.
    prior: the belief at the first row.

    >>> prior = sl.Gaussian([0, 0, 1, 0, 0.1], 1)
    >>> sl.coordinated_turn(["x", "y"], Qc=0.1, turn_Qc=0.01, R=1, prior=prior).states
    ('x', 'y', 'x_rate', 'y_rate', 'turn_rate')
    """
    import sympy

    names = checks.as_names("axes", axes)
    if len(names) != 2:
        raise ValueError(f"axes must name two axes, got {checks.listed(names)}")
    x, y, vx, vy = (sympy.Symbol(name + suffix) for suffix in SUFFIXES[:2] for name in names)
    w, dt, q, turn_q = sympy.symbols("turn_rate dt Qc turn_Qc")
    a = w * dt

    # sin(a)/a by its series near zero, where the quotient's slope would lose every digit.
    def sinc(z: sympy.Expr) -> sympy.Expr:
        series = 1 - z**2 / 6 + z**4 / 120 - z**6 / 5040
        return sympy.Piecewise((series, z**2 < 1e-3), (sympy.sin(z) / z, True))

    along = dt * sinc(a)
    across = dt * sinc(a / 2) * sympy.sin(a / 2)
    step = {
        x: x + along * vx - across * vy,
        y: y + across * vx + along * vy,
        vx: sympy.cos(a) * vx - sympy.sin(a) * vy,
        vy: sympy.sin(a) * vx + sympy.cos(a) * vy,
        w: w,
    }
    per_axis = np.array([[dt**3 / 3, dt**2 / 2], [dt**2 / 2, dt]]) * q
    Q = sympy.diag(sympy.Matrix(np.kron(per_axis, np.eye(2, dtype=int))), turn_q * dt)
    params = {
        q: checks.as_number("Qc", Qc, least=0),
        turn_q: checks.as_number("turn_Qc", turn_Qc, least=0),
    }
    sensor = Sensor(np.eye(2, 5), R=R, outputs=names)
    return StateSpace(Discrete(step, Q=Q), sensor, prior=prior, params=params)


def seasonal_trend(
    output: Name,
    *,
    period: float,
    harmonics: int = 1,
    Qc: CovarianceLike,
    R: NoiseLike,
    prior: Gaussian | None = None,
) -> StateSpace:
    """A level with a slope, plus a season made of sinusoids, all of which may wander.

    The states are "level", "slope", and "season<k>" and "season<k>_quadrature" for each harmonic.
    The output is the level plus every "season<k>". See Harvey (1989), "Forecasting, Structural Time
    Series Models and the Kalman Filter", Cambridge University Press.

    output: the name of what is measured.
    period: in units of time: rows if the data have no times, and seconds if they have dates.
    harmonics: how many sinusoids there are. The k-th repeats k times in a period.
    Qc: the densities of the level, the slope and the seasonal states, or one for every state.
    R: the variance of a measurement.
    prior: the belief at the first row. By default nothing is known.

    >>> model = sl.seasonal_trend("sales", period=12, Qc=1e-4, R=0.01)
    >>> months = np.arange(25)
    >>> sales = 10 + 0.5 * months + 3 * np.cos(2 * np.pi * months / 12)
    >>> sl.KF(model).filter(sales).final.mean[:3].round(2).tolist()  # level, slope and season
    [22.0, 0.5, 3.0]
    """
    period = checks.as_number("period", period, above=0)
    harmonics = checks.as_count("harmonics", harmonics)
    size = 2 + 2 * harmonics
    sizes.check_squares(f"a model of {size:,} states", size)
    labelled = read_labelled("Qc", Qc)
    if labelled is not None and labelled.values.shape == (3,):
        Qc = square_in_order("Qc", labelled, ("level", "slope", "season"))
        labelled = None
    density: Any = checks.as_array("Qc", Qc) if labelled is None else labelled
    if labelled is None and density.shape == (3,):
        density = np.repeat(density, [1, 1, 2 * harmonics])
    states = ["level", "slope"]
    A = np.zeros((size, size))
    A[0, 1] = 1.0
    H = np.zeros(size)
    H[::2] = 1.0
    for k in range(1, harmonics + 1):
        frequency = 2 * math.pi * k / period
        A[2 * k, 2 * k + 1] = frequency
        A[2 * k + 1, 2 * k] = -frequency
        states += [f"season{k}", f"season{k}_quadrature"]
    sensor = Sensor(H, R=R, outputs=[checks.as_name("output", output)])
    return StateSpace(Continuous(A, Qc=density), sensor, prior=_diffuse(size, prior), states=states)


def range_bearing(
    position: Names,
    *,
    R: NoiseLike,
    target: RowLike | Sequence[Name | float] = (0, 0),
    heading: Name | float | None = None,
    outputs: Names = ("range", "bearing"),
) -> Sensor:
    """The distance and direction between a fixed or given point and the model's position.

    position: the names of the two position states.
    R: the noise of the distance and the direction, which is in radians.
    target: the other point, as two numbers or names of inputs, parameters or states.
    heading: without it, the sensor stands at `target` and sees the position, with bearings from
        the first axis. With the name of a heading state, it rides at the position and sees
        `target`, with bearings from that heading.
    outputs: the names of the distance and the direction.

    >>> radar = sl.range_bearing(["x", "y"], R=[1, 0.01])
    >>> sl.constant_velocity(["x", "y"], Qc=1, R=1).replace(sensors=radar).outputs
    ('range', 'bearing')
    """
    import sympy

    def symbolic(name: str, value: object) -> sympy.Symbol | float:
        if isinstance(value, str) or hasattr(value, "free_symbols"):
            return sympy.Symbol(checks.as_name(name, value))
        return checks.as_number(name, value)

    pairs = {"position": position, "target": target, "outputs": outputs}
    for name, pair in pairs.items():
        if len(checks.as_items(pair)) != 2:
            raise ValueError(f"{name} must have two entries, got {checks.brief(pair)}")
        if isinstance(pair, (set, frozenset)):
            raise TypeError(f"{name} needs an order, so it cannot be a set")
    checks.warn_of_values("position", position)
    point: Any = target
    if labels.as_pairs(target) is not None:
        axes = checks.as_names("position", list(position))
        point = labels.in_order("target", target, axes, is_row=True)
    dx, dy = (
        symbolic("position", here) - symbolic("target", there)
        for here, there in zip(position, point, strict=True)
    )
    distance = sympy.sqrt(dx**2 + dy**2)
    if heading is None:
        bearing = sympy.atan2(dy, dx)
    else:
        bearing = sympy.atan2(-dy, -dx) - symbolic("heading", heading)
    h = dict(zip(checks.as_names("outputs", outputs), (distance, bearing), strict=True))
    return Sensor(h, R=R, angles=[1])
