"""A matrix that is mostly zeros, as a map that only evaluates."""

from statlin.backend import Indices, Vector, stage
from statlin.kernels.basics.linalg import fill
from statlin.kernels.basics.status import OK
from statlin.kernels.maps import Map


class Sparse(Map):
    """value = [A, B] [x; u], for a matrix that is mostly zeros."""

    rows: Indices
    columns: Indices
    entries: Vector


@stage
def evaluate(f: Sparse) -> int:
    x = f.x
    u = f.given.u
    value = f.value
    fill(value, 0.0)
    for k in range(len(f.entries)):
        j = f.columns[k]
        value[f.rows[k]] += f.entries[k] * (x[j] if j < len(x) else u[j - len(x)])
    return OK
