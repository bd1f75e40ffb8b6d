"""Many series, one after another, through drivers that know nothing of the others."""

from statlin.backend import Address, Indices, Struct, Vector, call, stage
from statlin.kernels.basics.status import INTERRUPTED, OK, RAISED
from statlin.kernels.kalman.driver import Run


class Reset(Struct):
    """Memory that every series must find as the first did."""

    live: Indices  # as words, since a clock holds counts beside its floats
    fresh: Indices


class SeriesLoop(Struct):
    """A thread at work on `chosen[start:stop]`. Series k has the rows from bounds[k] on."""

    start: int
    stop: int
    chosen: Indices
    bounds: Indices
    run: Run
    forward: Address
    backward: Address  # zero unless smoothing
    resets: list[Reset]
    logliks: Vector
    statuses: Indices


@stage
def loop(work: SeriesLoop) -> int:
    """Run each series. Only an exception that may be a Ctrl-C stops the others."""
    run = work.run
    for place in range(work.start, work.stop):
        k = work.chosen[place]
        for j in range(len(work.resets)):
            reset = work.resets[j]
            for i in range(len(reset.live)):
                reset.live[i] = reset.fresh[i]
        run.start = work.bounds[k]
        run.stop = work.bounds[k + 1]
        run.loglik = 0.0
        run.tape_start = run.start
        status = call(work.forward, run)
        if work.backward and not status:
            status = call(work.backward, run)
        work.logliks[k] = run.loglik
        work.statuses[k] = status
        if status in (RAISED, INTERRUPTED):
            work.start = place + 1
            return status
    return OK
