"""Models that most projects need, ready to use."""

import math
from typing import Any

import numpy as np

from statlin.engine import sizes
from statlin.gaussian import Gaussian
from statlin.models.components import Continuous, Discrete, Sensor
from statlin.models.state_space import StateSpace
from statlin.support import checks, labels
from statlin.support.axes import read as read_labelled
from statlin.support.axes import square_in_order

SUFFIXES = ("", "_rate", "_acceleration")


def _diffuse(size: int, prior: Gaussian | None) -> Gaussian:
    return Gaussian(np.zeros(size), np.inf) if prior is None else prior


def _kinematic(axes: Any, order: int, Qc: Any, R: Any, prior: Gaussian | None) -> StateSpace:
    """A chain of integrators on each axis, driven by white noise, with the positions measured."""
    names = checks.as_names("axes", axes)
    if not names:
        raise ValueError("axes must name at least one axis")
    d, n = len(names), len(names) * order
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


def random_walk(axes: Any, *, Qc: Any, R: Any, prior: Gaussian | None = None) -> StateSpace:
    """A level on each axis, whose variance grows by Qc per unit time. Diffuse by default."""
    return _kinematic(axes, 1, Qc, R, prior)


def constant_velocity(axes: Any, *, Qc: Any, R: Any, prior: Gaussian | None = None) -> StateSpace:
    """Measured positions under white acceleration of density Qc, in length²/time³.

    The states are the positions, then "<axis>_rate". Qc and R are one number, one for each axis,
    or a matrix over the axes. The default prior is diffuse.
    """
    return _kinematic(axes, 2, Qc, R, prior)


def constant_acceleration(
    axes: Any, *, Qc: Any, R: Any, prior: Gaussian | None = None
) -> StateSpace:
    """As `constant_velocity`, followed by "<axis>_acceleration", under white jerk of density Qc."""
    return _kinematic(axes, 3, Qc, R, prior)


def coordinated_turn(axes: Any, *, Qc: Any, turn_Qc: float, R: Any, prior: Gaussian) -> StateSpace:
    """Constant speed along a circle in the plane of two axes, with the positions measured.

    The states are the positions, "<axis>_rate" and "turn_rate" (rad per unit time, anticlockwise).
    A step follows the exact arc, which becomes a straight line at zero turn rate. The noise is
    that of `constant_velocity` with density Qc, and a random walk of density turn_Qc on the turn
    rate. They are the parameters "Qc" and "turn_Qc", for `tune`.
    """
    import sympy

    names = checks.as_names("axes", axes)
    if len(names) != 2:
        raise ValueError(f"axes must name two axes, got {checks.listed(names)}")
    x, y, vx, vy = (sympy.Symbol(name + suffix) for suffix in SUFFIXES[:2] for name in names)
    w, dt, q, turn_q = sympy.symbols("turn_rate dt Qc turn_Qc")
    a = w * dt

    # sin(a)/a by its series near zero, where the quotient's slope would lose every digit.
    def sinc(z: Any) -> Any:
        series = 1 - z**2 / 6 + z**4 / 120 - z**6 / 5040
        return sympy.Piecewise((series, z**2 < 1e-3), (sympy.sin(z) / z, True))

    along, across = dt * sinc(a), dt * sinc(a / 2) * sympy.sin(a / 2)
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
    output: Any,
    *,
    period: float,
    harmonics: int = 1,
    Qc: Any,
    R: Any,
    prior: Gaussian | None = None,
) -> StateSpace:
    """A level with a slope, plus a season made of sinusoids, all of which may wander.

    period: in units of time: rows if the data have no times, and seconds if they have dates.
    Qc: the densities of the level, the slope and the seasonal states, or one for every state.

    The states are "level", "slope", and "season<k>" and "season<k>_quadrature" for each harmonic.
    The output is the level plus every "season<k>". The default prior is diffuse.
    """
    period, harmonics = (
        checks.as_number("period", period, above=0),
        checks.as_count("harmonics", harmonics),
    )
    size = 2 + 2 * harmonics
    sizes.check_squares(f"a model of {size:,} states", size)
    labelled = read_labelled("Qc", Qc)
    if labelled is not None and labelled.values.shape == (3,):
        Qc = square_in_order("Qc", labelled, ("level", "slope", "season"))
        labelled = None
    density: Any = checks.as_array("Qc", Qc) if labelled is None else labelled
    if labelled is None and density.shape == (3,):
        density = np.repeat(density, [1, 1, 2 * harmonics])
    A, H, states = np.zeros((size, size)), np.zeros(size), ["level", "slope"]
    A[0, 1], H[::2] = 1.0, 1.0
    for k in range(1, harmonics + 1):
        A[2 * k, 2 * k + 1], A[2 * k + 1, 2 * k] = (
            2 * math.pi * k / period,
            -2 * math.pi * k / period,
        )
        states += [f"season{k}", f"season{k}_quadrature"]
    sensor = Sensor(H, R=R, outputs=[checks.as_name("output", output)])
    return StateSpace(Continuous(A, Qc=density), sensor, prior=_diffuse(size, prior), states=states)


def range_bearing(
    position: Any,
    *,
    R: Any,
    target: Any = (0, 0),
    heading: Any = None,
    outputs: Any = ("range", "bearing"),
) -> Sensor:
    """The distance and direction between a fixed or given point and the model's position.

    position: the names of the two position states.
    target: the other point, as two numbers or names of inputs, parameters or states.
    heading: without it, the sensor stands at `target` and sees the position, with bearings from
        the first axis. With the name of a heading state, it rides at the position and sees
        `target`, with bearings from that heading.
    """
    import sympy

    def symbolic(name: str, value: Any) -> Any:
        is_named = isinstance(value, str) or hasattr(value, "free_symbols")
        return (
            sympy.Symbol(checks.as_name(name, value)) if is_named else checks.as_number(name, value)
        )

    pairs = {"position": position, "target": target, "outputs": outputs}
    for name, pair in pairs.items():
        if len(checks.as_items(pair)) != 2:
            raise ValueError(f"{name} must have two entries, got {checks.brief(pair)}")
        if isinstance(pair, (set, frozenset)):
            raise TypeError(f"{name} needs an order, so it cannot be a set")
    checks.warn_of_values("position", position)
    if labels.as_pairs(target) is not None:
        target = labels.in_order(
            "target", target, checks.as_names("position", list(position)), is_row=True
        )
    dx, dy = (
        symbolic("position", p) - symbolic("target", o)
        for p, o in zip(position, target, strict=True)
    )
    bearing = (
        sympy.atan2(dy, dx)
        if heading is None
        else sympy.atan2(-dy, -dx) - symbolic("heading", heading)
    )
    h = dict(
        zip(checks.as_names("outputs", outputs), (sympy.sqrt(dx**2 + dy**2), bearing), strict=True)
    )
    return Sensor(h, R=R, angles=[1])
