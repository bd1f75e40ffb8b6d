"""What a model computes. Every way of writing one becomes a `Map`, and the simplest are here."""

import numpy as np

from statlin.backend import (
    OPTIONAL,
    Address,
    Fixed,
    Matrix,
    Struct,
    Vector,
    call,
    kernel,
    stage,
)
from statlin.kernels.basics.geometry import Geometry, minus, with_angles
from statlin.kernels.basics.linalg import assign, copy, dot
from statlin.kernels.basics.status import INTERRUPTED, OK, OUT_OF_ROWS

MOST_STEPS_IN_A_GAP = 1e15  # beyond that, a step is lost in the rounding of the gap


class Given(Struct):
    """What a map may depend on beside its variables."""

    u: Vector = OPTIONAL
    t: float
    dt: float
    row: int
    spread: float  # networks take moments under spread·P; zero evaluates them at the mean
    omega_scale: float
    surplus: float  # the Omega of frozen unknowns counts this many more times
    leeway: float  # an integrator may err by this many more times its usual tolerance
    substeps: int  # that integrators have tried since this was last cleared
    most_substeps: int  # beyond which they give up; zero sets no such limit
    warnings: int
    credit: float  # how much more work may be done before a pause
    pause: Address  # into Python, which renews the credit
    diffuse: int  # how many of the variables nothing is known about


class Map(Struct):
    """A function of `x`. `evaluate` writes `value`; `expand` writes `value` and `slope`.

    The slope takes offsets to offsets, which matters where there are rotations; see `charts`.
    Columns of `slope` past len(x) are a factor of Omega: the slope in white noise of its own.
    """

    evaluate: Address
    expand: Address
    given: Given
    x: Vector
    std: Vector  # the spread of x, which gives step sizes their units
    value: Vector
    slope: Matrix
    geometry: Geometry  # of the outputs
    domain: Geometry = OPTIONAL  # the rotations in x
    unread: Fixed  # how many entries at the end of x it is known not to depend on


class Affine(Map):
    """value = slope·x + B u. Tables, where present, stack one matrix for each row of data."""

    B: Matrix = OPTIONAL
    slopes: Matrix = OPTIONAL
    Bs: Matrix = OPTIONAL


class ByRow(Map):
    """value = values[row]."""

    values: Matrix


class Formula(Map):
    """Compiled SymPy expressions; see `formulas`."""

    params: Vector


@kernel
def spend(given: Given, work: float) -> int:
    """Count multiplications, and pause now and then for Ctrl-C. Every long loop calls this."""
    given.credit -= work
    if given.credit < 0.0 and given.pause and call(given.pause, given):
        return INTERRUPTED
    return OK


@kernel
def _look_up(A: Matrix, table: Matrix, row: int) -> bool:
    if len(table) == 0:
        return True
    if not 0 <= row * len(A) < len(table):
        return False
    copy(A, table[row * len(A) :])
    return True


@stage
def affine(f: Affine) -> int:
    row = f.given.row
    u = f.given.u
    B = f.B
    if not (_look_up(f.slope, f.slopes, row) and _look_up(B, f.Bs, row)):
        return OUT_OF_ROWS
    for i in range(len(f.value)):
        total = dot(f.x, f.slope[i])
        for j in range(B.shape[1]):
            if B[i, j] != 0.0:  # an input that is not used may be NaN
                total += B[i, j] * u[j]
        f.value[i] = total
    return OK


@stage
def by_row(f: ByRow) -> int:
    if not 0 <= f.given.row < len(f.values):
        return OUT_OF_ROWS
    assign(f.value, 1.0, f.values[f.given.row])
    return OK


@kernel
def probe(f: Map, centre: Vector, change: Vector) -> int:
    """change = f(f.x) − centre."""
    status = call(f.evaluate, f)
    minus(f.geometry, change, f.value, centre)
    return status


def buffers(
    variables: int, outputs: int, noise_columns: int = 0, has_slope: bool = True
) -> dict[str, object]:
    """The arrays of a new map. One that is never expanded keeps only its slope's shape."""
    shape = (outputs, variables + noise_columns)
    return {
        "x": np.zeros(variables),
        "std": np.zeros(variables),
        "value": np.zeros(outputs),
        "slope": np.zeros(shape) if has_slope else np.broadcast_to(np.zeros(shape[1]), shape),
        "geometry": with_angles(),
        "domain": with_angles(),
    }


def noise_columns(f: Map) -> int:
    return int(f.slope.shape[1] - len(f.x))
