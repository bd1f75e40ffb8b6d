"""Linearizing by regression on points that are spread over the belief.

With P = UᵀU, a rule evaluates the map at points m + Uᵀ z. Its stages are, in order:

    factorise    brings U up to date, unless the belief's own will do
    its own      `unscented` or `gauss_hermite`: the value, U Hᵀ and a factor of Omega
    bend_value   if any output is a rotation
    regress      H from U Hᵀ, if the step needs it
"""

import math

import numpy as np

from statlin.backend import Matrix, Vector, call, kernel, stage
from statlin.kernels.basics.geometry import bend, is_plain, is_too_far
from statlin.kernels.basics.linalg import (
    RESIDUE,
    Covariance,
    absorb,
    add,
    assign,
    clear,
    copy,
    dot,
    fill,
    solve_upper,
    sum_of_squares,
)
from statlin.kernels.basics.status import NOT_FINITE, OK, WIDE_ANGLE
from statlin.kernels.kalman.belief import Belief, variance
from statlin.kernels.kalman.linear import Linear, RuleWork
from statlin.kernels.maps import Map, probe


class SigmaPoints(RuleWork):
    """What every such rule has. The first six fields are shared with the step's `Linear`."""

    map: Map
    at: Belief
    value: Vector
    H: Matrix
    omega: Matrix
    UH: Matrix
    spread: Covariance  # of the variables that the map reads; its root is U
    centre: Vector  # f(m)
    changes: Matrix  # f(point) − centre, a row for each point that the rule holds at once


class UnscentedPoints(SigmaPoints):
    reach: float  # √c, with c = α²(n + κ)
    blend: float  # (√(α²κ + nβ) − √c) / n


class GridPoints(SigmaPoints):
    nodes: Vector  # in one dimension
    weights: Vector
    residue: Matrix  # the triangular factor of Omega


def held_changes(linear: Linear) -> Matrix:
    """A step's `changes`, which has no rows under any other kind of rule."""
    work = getattr(linear, "rule_work", None)
    return work.changes if isinstance(work, SigmaPoints) else np.zeros((0, 0))


@stage
def factorise(points: SigmaPoints) -> int:
    """A root for the sigma points, whose rows are zero wherever the belief has no spread."""
    spread = points.spread
    at = points.at
    if not at.is_root:
        return call(spread.factorise, spread)
    clear(spread.root)
    for j in range(len(spread.root)):
        spread.floor[j] = RESIDUE * (math.sqrt(variance(at, j)) + abs(at.mean[j]))
    for i in range(len(spread.root)):
        assign(spread.row, 1.0, at.spread[i])
        absorb(spread.root, spread.row, spread.floor)
    return OK


@kernel
def evaluate_centre(points: SigmaPoints) -> int:
    """centre = f(m)."""
    f = points.map
    assign(f.x, 1.0, points.at.mean)
    status = call(f.evaluate, f)
    assign(points.centre, 1.0, f.value)
    return status


@kernel
def evaluate_point(points: SigmaPoints, change: Vector) -> int:
    """change = f(point) − centre, for the point that has been written to the map's x."""
    f = points.map
    at = points.at
    may_wrap = not is_plain(f.geometry) or len(at.geometry.rotations) > 0
    if may_wrap and is_too_far(at.geometry, f.x, at.mean):
        f.given.warnings |= WIDE_ANGLE
    bend(at.geometry, f.x, at.mean)
    status = probe(f, points.centre, change)
    return status or (OK if math.isfinite(dot(change, change)) else NOT_FINITE)


@kernel
def evaluate_along(points: SigmaPoints, i: int, distance: float, change: Vector) -> int:
    """change = f(m + distance·Uᵢ) − centre."""
    x = points.map.x
    assign(x, 1.0, points.at.mean)
    add(x, distance, points.spread.root[i])
    return evaluate_point(points, change)


@stage
def unscented(points: UnscentedPoints) -> int:
    """With f± = f(m ± √c Uᵢ) − f(m), Sᵢ = (f₊ + f₋)/2c and s = Σ Sᵢ:

        value = f(m) + s      UHᵢ = (f₊ − f₋)/2√c      omegaᵢ = √c Sᵢ + blend·s

    This factor of Omega needs no downdate, even when the centre's weight is negative.
    """
    width = len(points.map.x)
    s = points.value
    omega = points.omega
    ahead = points.changes[0]
    behind = points.changes[1]
    half = 0.5 / points.reach
    status = evaluate_centre(points)
    fill(s, 0.0)
    for i in range(width):
        if i < width - points.map.unread:
            for side in range(2):  # a loop, so that the evaluation is compiled only once
                distance = -points.reach if side else points.reach
                status = status or evaluate_along(points, i, distance, points.changes[side])
        else:  # row i of U moves only the entries from i on, which the map does not read
            clear(points.changes)
        for j in range(len(s)):
            points.UH[i, j] = (ahead[j] - behind[j]) * half
            omega[j, i] = (ahead[j] + behind[j]) * half
            s[j] += omega[j, i] * 2 * half
    unseen = points.at.size - width  # states that the map ignores: their Sᵢ are zero
    for j in range(len(s)):
        for i in range(width):
            omega[j, i] += points.blend * s[j]
        if unseen:
            omega[j, width] = math.sqrt(unseen) * points.blend * s[j]
    add(s, 1.0, points.centre)
    return status


@kernel
def _grid_point(points: GridPoints, index: int, z: Vector) -> float:
    """Write a point of the product grid into z, and return its weight."""
    order = len(points.nodes)
    weight = 1.0
    for i in range(len(z)):
        z[i] = points.nodes[index % order]
        weight *= points.weights[index % order]
        index //= order
    return weight


@stage
def gauss_hermite(points: GridPoints) -> int:
    """Weighted regression of f(m + Uᵀ z) on z over the grid. Omega is what it leaves over."""
    x = points.map.x
    z = points.spread.row
    mean = points.value
    UH = points.UH
    changes = points.changes
    status = evaluate_centre(points)
    fill(mean, 0.0)
    clear(UH[: len(x)])
    for k in range(len(changes)):
        weight = _grid_point(points, k, z)
        assign(x, 1.0, points.at.mean)
        for i in range(len(x)):
            add(x, z[i], points.spread.root[i])
        status = status or evaluate_point(points, changes[k])
        add(mean, weight, changes[k])
        for i in range(len(x)):
            add(UH[i], weight * z[i], changes[k])
    clear(points.residue)
    for k in range(len(changes)):
        weight = _grid_point(points, k, z)
        left = changes[k]
        add(left, -1.0, mean)
        for i in range(len(x)):
            add(left, -z[i], UH[i])
        assign(left, math.sqrt(weight), left)
        absorb(points.residue, left, left[:0])
    for i in range(len(mean)):
        for j in range(len(mean)):
            points.omega[j, i] = points.residue[i, j]
    add(mean, 1.0, points.centre)
    return status


@stage
def bend_value(points: SigmaPoints) -> int:
    """The rule has added its mean change to the centre entry by entry."""
    bend(points.map.geometry, points.value, points.centre)
    return OK


@stage
def regress(points: SigmaPoints) -> int:
    """H from U Hᵀ. Sigma points say nothing where U is singular, so the Jacobian J fills in:

    Hᵀ = Jᵀ + U⁺ (UH − U Jᵀ)
    """
    f = points.map
    H = points.H
    U = points.spread.root
    row = points.spread.row
    clear(H)
    for i in range(len(U)):
        if U[i, i] == 0.0:
            assign(f.x, 1.0, points.at.mean)
            status = call(f.expand, f)
            if status:
                return status
            if math.isfinite(sum_of_squares(f.slope)):
                copy(H, f.slope)
            break
    for j in range(len(H)):
        for i in range(len(U)):
            row[i] = points.UH[i, j] - dot(H[j], U[i])
        solve_upper(U, row)
        add(H[j], 1.0, row)
    return OK
