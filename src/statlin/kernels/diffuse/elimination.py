"""The exact diffuse start, added to the square-root form.

A flat source has infinite variance, so an output that it reaches says nothing about the finite
sources: it only fixes that flat one, which is then eliminated from every other row. Telling
"reaches" from rounding is done entry by entry against the terms of a sum, so units do not matter.
"""

import math

from statlin.backend import Matrix, Vector, call, kernel, stage
from statlin.kernels.basics.geometry import bend, straighten
from statlin.kernels.basics.linalg import add, assign, copy, dot, fill
from statlin.kernels.basics.status import FAR_START, OK, OUT_OF_DOMAIN
from statlin.kernels.kalman.steps import FilterStep, Prediction, Update
from statlin.kernels.kalman.update import LOG_2PI, explain

FAINT = 1e-75  # a smaller effect on an output is none, since dividing by it could overflow
MARGIN = 100.0  # a sum has cancelled if it is within this many times the precision of its terms


@kernel
def clean_dot(a: Vector, b: Vector, precision: float) -> float:
    """a·b, or exactly zero if its terms cancel."""
    total = 0.0
    terms = 0.0
    for k in range(len(a)):
        total += a[k] * b[k]
        terms += abs(a[k] * b[k])
    return 0.0 if abs(total) <= MARGIN * precision * terms else total


@kernel
def clean_sum(a: float, b: float, precision: float) -> float:
    return 0.0 if abs(a + b) <= MARGIN * precision * (abs(a) + abs(b)) else a + b


@kernel
def map_flat(step: FilterStep, sources: Matrix, first: int) -> None:
    """sources = [A Hᵀ, A[:, first:]] for the flat rows A."""
    flat = step.belief.flat
    outputs = len(step.value)
    for k in range(len(flat)):
        for j in range(outputs):
            sources[k, j] = clean_dot(step.H[j], flat[k], step.precision)
        assign(sources[k][outputs:], 1.0, flat[k][first:])


@stage
def propagate(step: Prediction) -> int:
    """A ← A Fᵀ. It runs after the triangularisation, so `sources` is free."""
    map_flat(step, step.sources, len(step.value))
    copy(step.belief.flat, step.sources)
    return OK


@kernel
def column_norm(A: Matrix, j: int) -> float:
    total = 0.0
    for k in range(len(A)):
        total += A[k, j] ** 2
    return math.sqrt(total)


@kernel
def _best_output(step: Update) -> int:
    """The output that flat sources dominate most, which makes the safest pivot; or −1."""
    best = -1
    best_ratio = 0.0
    for j in range(len(step.y)):
        ratio = column_norm(step.elimination.flat_sources, j) / column_norm(step.sources, j)
        if ratio > best_ratio:
            best = j
            best_ratio = ratio
    return best


@kernel
def rotate_cleanly(top: Vector, row: Vector, j: int, precision: float) -> None:
    """Rotate two flat sources so that only `top` reaches entry j."""
    r = math.hypot(top[j], row[j])
    cos = top[j] / r
    sin = row[j] / r
    for i in range(len(top)):
        a = top[i]
        b = row[i]
        top[i] = clean_sum(cos * a, sin * b, precision)
        row[i] = clean_sum(cos * b, -sin * a, precision)
    row[j] = 0.0


@kernel
def gather(flat: Matrix, j: int, precision: float) -> Vector:
    """Rotate the flat sources so that only one reaches output j, and return it."""
    best = 0
    for k in range(len(flat)):
        if abs(flat[k, j]) > abs(flat[best, j]):
            best = k
    top: Vector = flat[best]
    for k in range(len(flat)):
        if k != best and flat[k, j] != 0.0:
            rotate_cleanly(top, flat[k], j, precision)
    return top


@stage
def resolve(step: Update) -> int:
    """Between stacking and triangularising: spend outputs on the flat sources that they see."""
    flat = step.elimination.flat_sources
    sources = step.sources
    verdict = step.verdict
    map_flat(step, flat, 0)
    for j in range(len(step.y)):
        for k in range(len(flat)):
            if math.isnan(step.y[j]) or abs(flat[k, j]) < FAINT:
                flat[k, j] = 0.0
        step.elimination.unbounded[j] = 1.0 if column_norm(flat, j) > 0.0 else 0.0
    for _ in range(len(step.y)):
        j = _best_output(step)
        if j < 0:
            break
        source = gather(flat, j, step.precision)
        pivot = step.elimination.pivots[verdict.resolved]
        verdict.loglik -= 0.5 * LOG_2PI + math.log(abs(source[j]))
        assign(pivot, 1.0 / source[j], source)
        pivot[j] = 1.0
        fill(source, 0.0)
        for i in range(len(sources)):
            add(sources[i], -sources[i, j], pivot)
        explain(step, step.unexplained[j], pivot, 0)
        step.elimination.pivot_outputs[verdict.resolved] = j
        verdict.resolved += 1
    return OK


@stage
def condition(step: Update) -> int:
    """Keep the flat sources that no output has resolved."""
    copy(step.belief.flat, step.elimination.flat_sources[:, len(step.y) :])
    return OK


@stage
def check_start(step: Update) -> int:
    """A flat prior's mean is arbitrary. Warn if the sensor is far from linear across the shift."""
    f = step.map
    miss = step.work[: len(step.y)]
    if step.verdict.resolved == 0:
        return OK
    for j in range(len(miss)):
        miss[j] = step.value[j] + dot(step.H[j], step.shift)
    bend(f.geometry, miss, step.value)
    assign(f.x, 1.0, step.belief.mean)
    status = call(f.evaluate, f)
    add(miss, -1.0, f.value)
    straighten(f.geometry, miss, f.value)
    for j in range(len(miss)):
        slack = 9 * step.noise.cov[j, j] + (1e-6 * step.y[j]) ** 2
        if not math.isnan(step.y[j]) and (status or not miss[j] ** 2 <= slack):
            f.given.warnings |= FAR_START
    return OK if status == OUT_OF_DOMAIN else status
