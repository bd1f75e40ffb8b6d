"""The interface through which every model is evaluated, and the simplest maps."""

import math
from typing import Any

import numpy as np

from statlin.backend import Address, Fixed, Indices, Matrix, Struct, Vector, call, kernel, stage
from statlin.kernels.linalg import assign, copy, dot, wrap
from statlin.kernels.status import OK, OUT_OF_ROWS

DIFFERENCE_ERROR = 1e-9  # a bound on the rounding in a slope from differences


class Given(Struct):
    """What a map may depend on beside its variables."""

    u: Vector
    t: float
    dt: float
    row: int
    spread: float  # networks take moments under spread·P; zero evaluates them at the mean
    omega_scale: float
    warnings: int


class Map(Struct):
    """A function of `x`. `evaluate` writes `value`; `expand` writes `value` and `slope`.

    Columns of `slope` past len(x) are a factor of Omega: the slope in white noise of its own.
    """

    evaluate: Address
    expand: Address
    given: Given
    x: Vector
    std: Vector  # the spread of x, which gives step sizes their units
    value: Vector
    slope: Matrix
    angles: Indices  # outputs whose differences wrap


class Affine(Map):
    """value = slope·x + B u. Tables, where present, stack one matrix for each row of data."""

    B: Matrix
    slopes: Matrix
    Bs: Matrix


class Table(Map):
    """value = values[row]."""

    values: Matrix


class Formula(Map):
    """Compiled SymPy expressions; see `formulas`."""

    params: Vector


class Differenced(Map):
    """A map whose slope, from column `known` on, comes from central differences."""

    jacobian: Address
    known: Fixed
    centre: Vector
    ahead: Vector
    behind: Vector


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
    row, u, B = f.given.row, f.given.u, f.B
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
def table(f: Table) -> int:
    if not 0 <= f.given.row < len(f.values):
        return OUT_OF_ROWS
    assign(f.value, 1.0, f.values[f.given.row])
    return OK


@kernel
def probe(f: Map, centre: Vector, change: Vector) -> int:
    """change = f(f.x) − centre, with angles wrapped."""
    status = call(f.evaluate, f)
    for i in range(len(change)):
        change[i] = f.value[i] - centre[i]
    wrap(change, f.angles)
    return status


@kernel
def _is_straight(f: Differenced) -> bool:
    """Whether the probes were close enough for curvature not to matter."""
    for i in range(len(f.centre)):
        bend, rise = f.ahead[i] + f.behind[i], f.ahead[i] - f.behind[i]
        if not abs(bend) <= 1e-4 * abs(rise) + 1e-12 * abs(f.centre[i]):
            return False
    return True


@kernel
def _difference(f: Differenced, j: int) -> int:
    """Column j of the slope. The step follows the belief's units, and shrinks where f bends."""
    x = f.x[j]
    step = 6e-6 * max(abs(x), f.std[j] if f.std[j] > 0.0 else 1.0)
    for _ in range(3):
        f.x[j] = high = x + step
        status = probe(f, f.centre, f.ahead)
        f.x[j] = low = x - step
        status = status or probe(f, f.centre, f.behind)
        f.x[j] = x
        if status:
            return status
        for i in range(len(f.centre)):
            f.slope[i, j] = (f.ahead[i] - f.behind[i]) / (high - low)
        if _is_straight(f):
            break
        step /= 100.0
    return OK


@stage
def differentiate(f: Differenced) -> int:
    status = call(f.evaluate, f)
    assign(f.centre, 1.0, f.value)
    if f.jacobian:
        status = status or call(f.jacobian, f)
    if math.isfinite(dot(f.centre, f.centre)):
        for j in range(f.known, len(f.x)):
            status = status or _difference(f, j)
    assign(f.value, 1.0, f.centre)
    return status


def buffers(variables: int, outputs: int, noise_columns: int = 0) -> dict[str, Any]:
    """The arrays of a new map."""
    return {
        "x": np.zeros(variables),
        "std": np.zeros(variables),
        "value": np.zeros(outputs),
        "slope": np.zeros((outputs, variables + noise_columns)),
        "angles": np.zeros(0, dtype=np.int64),
    }


def differenced(variables: int, outputs: int, given: Given) -> Differenced:
    """A map that lacks only its `evaluate`."""
    probes = {name: np.zeros(outputs) for name in ("centre", "ahead", "behind")}
    fields = buffers(variables, outputs) | probes
    return Differenced(expand=differentiate.address, given=given, **fields)


def noise_columns(f: Map) -> int:
    return int(f.slope.shape[1] - len(f.x))
