"""All that a linear filter does to a mean, as a list of steps `target = base + factor·source`.

The three names are rows of a work matrix, which has a column for each series.
"""

from statlin.backend import Indices, Struct, Vector, kernel

# The work matrix's first rows.
ZEROS = 0
ONES = 1


class Script(Struct):
    """The steps: those before `front`, then the smoother's from `back` on.

    Each `_at` is where a block of the work matrix starts, with a part for each row of the data.
    """

    targets: Indices
    bases: Indices
    sources: Indices
    factors: Vector
    front: int
    back: int
    y_at: int  # each measurement becomes its residual, given the outputs before it
    u_at: int
    nis_at: int
    mean_at: int
    inputs: int  # zero unless they differ by series
    whitening: Vector  # for each entry of y; zero where it has no innovation
    logliks: Vector  # the leader's, after each row


@kernel
def _set(script: Script, k: int, target: int, base: int, factor: float, source: int) -> None:
    script.targets[k] = target
    script.bases[k] = base
    script.factors[k] = factor
    script.sources[k] = source


@kernel
def write_assign(script: Script, target: int, factor: float, source: int) -> None:
    """target = factor·source."""
    _set(script, script.front, target, ZEROS, factor, source)
    script.front += 1


@kernel
def write_clear(script: Script, target: int) -> None:
    write_assign(script, target, 0.0, ZEROS)


@kernel
def write_add(script: Script, target: int, factor: float, source: int) -> None:
    """target += factor·source, as part of the last step if that has a term to spare."""
    last = script.front - 1
    if factor == 0.0:
        return
    if script.targets[last] != target or script.sources[last] != ZEROS:
        _set(script, script.front, target, target, factor, source)
        script.front += 1
    elif factor == 1.0 and script.bases[last] == ZEROS:
        script.bases[last] = source
    else:
        script.factors[last] = factor
        script.sources[last] = source


@kernel
def write_backward(script: Script, target: int, factor: float, source: int) -> None:
    """target += factor·source, as the first of the smoother's steps so far."""
    if factor != 0.0:
        script.back -= 1
        _set(script, script.back, target, target, factor, source)


@kernel
def write_elimination(script: Script, row: Vector, j: int, outputs: int, y: int, mean: int) -> None:
    """Spend residual j along its row of [S½, W], on the later outputs and on the mean."""
    for i in range(j + 1, outputs):
        write_add(script, y + i, -row[i] / row[j], y + j)
    for i in range(outputs, len(row)):
        write_add(script, mean + i - outputs, row[i] / row[j], y + j)
