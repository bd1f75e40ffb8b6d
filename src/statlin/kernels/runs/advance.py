"""Moves many states one step on, with no noise and no belief."""

from statlin.backend import OPTIONAL, Matrix, Struct, call, kernel, stage
from statlin.kernels.basics.bounds import Box, clip
from statlin.kernels.basics.geometry import normalise
from statlin.kernels.basics.linalg import assign, dot
from statlin.kernels.basics.status import NOT_FINITE, OK
from statlin.kernels.kalman.belief import OVERFLOW
from statlin.kernels.maps import Map, spend


class Advance(Struct):
    """Each row of `states` is replaced by the next. Entries past the map's outputs stay."""

    map: Map
    box: Box
    states: Matrix = OPTIONAL
    inputs: Matrix = OPTIONAL  # one row for all, or one for each
    t: float
    repeats: int  # steps of the map, each of `given.dt`
    work: float  # in one of those, roughly
    at: int  # the row in hand


@kernel
def _advance_row(job: Advance) -> int:
    f = job.map
    state = job.states[job.at]
    for k in range(job.repeats):
        f.given.t = job.t + k * f.given.dt
        assign(f.x, 1.0, state)
        status = spend(f.given, job.work) or call(f.evaluate, f)
        if status:
            return status
        if not dot(f.value, f.value) < OVERFLOW:
            return NOT_FINITE
        assign(state[: len(f.value)], 1.0, f.value)
        normalise(f.geometry, state)
        clip(job.box, state)
    return OK


@stage
def advance(job: Advance) -> int:
    for row in range(len(job.states)):
        job.at = row
        assign(job.map.given.u, 1.0, job.inputs[min(row, len(job.inputs) - 1)])
        status = _advance_row(job)
        if status:
            return status
    return OK
