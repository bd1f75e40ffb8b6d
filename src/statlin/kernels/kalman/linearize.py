"""The rules: each turns a map and a belief into a `Linear`."""

import math

from statlin.backend import Vector, call, kernel, stage
from statlin.kernels.basics.linalg import (
    RESIDUE,
    absorb,
    add,
    assign,
    clear,
    copy,
    dot,
    fill,
    solve_upper,
    square,
    sum_of_squares,
)
from statlin.kernels.basics.status import NOT_FINITE, OK, WIDE_ANGLE
from statlin.kernels.kalman.steps import Linear, variance
from statlin.kernels.maps import probe


@stage
def describe(linear: Linear) -> int:
    """Tell the map how widely its variables spread. Zero says that there is no scale to go by."""
    std, flat = linear.map.std, linear.at.flat
    for j in range(len(std)):
        std[j] = math.sqrt(variance(linear.at, j))
        for k in range(len(flat)):
            if flat[k, j] != 0.0:
                std[j] = 0.0
    return OK


@stage
def square_belief(linear: Linear) -> int:
    square(linear.cov, linear.at.spread)
    return OK


@stage
def expand(linear: Linear) -> int:
    """`Taylor` and `Moments`: the linear's arrays are the map's own."""
    assign(linear.map.x, 1.0, linear.at.mean)
    return call(linear.map.expand, linear.map)


@stage
def evaluate(linear: Linear) -> int:
    """The value alone, which is all that a belief with no spread needs."""
    assign(linear.map.x, 1.0, linear.at.mean)
    return call(linear.map.evaluate, linear.map)


@stage
def keep_omega(linear: Linear) -> int:
    """After `expand`: sigma points cannot see the map's own Omega, so append its factor."""
    own = linear.map.slope[:, len(linear.map.x) :]
    copy(linear.omega[:, linear.omega.shape[1] - own.shape[1] :], own)
    return OK


@stage
def factorise_points(linear: Linear) -> int:
    """A root for the sigma points, whose rows are zero wherever the belief has no spread."""
    points, at = linear.points, linear.at
    if not at.is_root:
        return call(points.factorise, points)
    clear(points.root)
    for j in range(len(points.root)):
        points.floor[j] = RESIDUE * (math.sqrt(variance(at, j)) + abs(at.mean[j]))
    for i in range(len(points.root)):
        assign(points.row, 1.0, at.spread[i])
        absorb(points.root, points.row, points.floor)
    return OK


@kernel
def _evaluate_centre(linear: Linear) -> int:
    f = linear.map
    assign(f.x, 1.0, linear.at.mean)
    status = call(f.evaluate, f)
    assign(linear.centre, 1.0, f.value)
    return status


@kernel
def _probe_point(linear: Linear, change: Vector) -> int:
    f, angles = linear.map, linear.at.angles
    for k in range(len(angles) if len(f.angles) else 0):
        if abs(f.x[angles[k]] - linear.at.mean[angles[k]]) > math.pi:
            f.given.warnings |= WIDE_ANGLE
    status = probe(f, linear.centre, change)
    return status or (OK if math.isfinite(dot(change, change)) else NOT_FINITE)


@stage
def unscented(linear: Linear) -> int:
    """With f± = f(m ± √c Uᵢ) − f(m), Sᵢ = (f₊ + f₋)/2c and s = Σ Sᵢ:

        value = f(m) + s      UHᵢ = (f₊ − f₋)/2√c      omegaᵢ = √c Sᵢ + blend·s

    This factor of Omega needs no downdate, even when the centre's weight is negative.
    """
    x, U, reach = linear.map.x, linear.points.root, linear.reach
    s, omega, ahead, behind = linear.value, linear.omega, linear.changes[0], linear.changes[1]
    status, half = _evaluate_centre(linear), 0.5 / reach
    fill(s, 0.0)
    for i in range(len(x)):
        is_unseen = i >= len(x) - linear.map.unread  # row i of U moves only the entries from i on
        if is_unseen:
            clear(linear.changes)
        for side in range(0 if is_unseen else 2):
            assign(x, 1.0, linear.at.mean)
            add(x, -reach if side else reach, U[i])
            status = status or _probe_point(linear, linear.changes[side])
        for j in range(len(s)):
            linear.UH[i, j] = (ahead[j] - behind[j]) * half
            omega[j, i] = (ahead[j] + behind[j]) * half
            s[j] += omega[j, i] * 2 * half
    unseen = linear.at.size - len(x)  # states that the map ignores: their Sᵢ are zero
    for j in range(len(s)):
        for i in range(len(x)):
            omega[j, i] += linear.blend * s[j]
        if unseen:
            omega[j, len(x)] = math.sqrt(unseen) * linear.blend * s[j]
    add(s, 1.0, linear.centre)
    return status


@kernel
def _grid_point(linear: Linear, index: int, z: Vector) -> float:
    """Write a point of the product grid into z, and return its weight."""
    order, weight = len(linear.nodes), 1.0
    for i in range(len(z)):
        z[i] = linear.nodes[index % order]
        weight *= linear.weights[index % order]
        index //= order
    return weight


@stage
def gauss_hermite(linear: Linear) -> int:
    """Weighted regression of f(m + Uᵀ z) on z over the grid. Omega is what it leaves over."""
    x, U, z = linear.map.x, linear.points.root, linear.points.row
    mean, UH, changes = linear.value, linear.UH, linear.changes
    status = _evaluate_centre(linear)
    fill(mean, 0.0)
    clear(UH[: len(x)])
    for k in range(len(changes)):
        weight = _grid_point(linear, k, z)
        assign(x, 1.0, linear.at.mean)
        for i in range(len(x)):
            add(x, z[i], U[i])
        status = status or _probe_point(linear, changes[k])
        add(mean, weight, changes[k])
        for i in range(len(x)):
            add(UH[i], weight * z[i], changes[k])
    clear(linear.residue)
    for k in range(len(changes)):
        weight, left = _grid_point(linear, k, z), changes[k]
        add(left, -1.0, mean)
        for i in range(len(x)):
            add(left, -z[i], UH[i])
        assign(left, math.sqrt(weight), left)
        absorb(linear.residue, left, left[:0])
    for i in range(len(mean)):
        for j in range(len(mean)):
            linear.omega[j, i] = linear.residue[i, j]
    add(mean, 1.0, linear.centre)
    return status


@stage
def regress(linear: Linear) -> int:
    """H from U Hᵀ. Sigma points say nothing where U is singular, so the Jacobian J fills in:

    Hᵀ = Jᵀ + U⁺ (UH − U Jᵀ)
    """
    f, H, U, row = linear.map, linear.H, linear.points.root, linear.points.row
    clear(H)
    for i in range(len(U)):
        if U[i, i] == 0.0:
            assign(f.x, 1.0, linear.at.mean)
            status = call(f.expand, f)
            if status:
                return status
            if math.isfinite(sum_of_squares(f.slope)):
                copy(H, f.slope)
            break
    for j in range(len(H)):
        for i in range(len(U)):
            row[i] = linear.UH[i, j] - dot(H[j], U[i])
        solve_upper(U, row)
        add(H[j], 1.0, row)
    return OK
