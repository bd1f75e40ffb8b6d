"""Linear models of standardised records, which the networks then correct."""

import math
from typing import NamedTuple

import numpy as np

from statlin.estimators.identification.plant_records import PlantRecord, length
from statlin.support.checks import Array

SETTLING = 30  # rows that a free run from rest is given before it is scored
STEEPEST = 10.0  # between things of unit spread, a larger coefficient rests on cancellation
JITTER = 0.01  # the noise in each regressor that a ridge regression pretends


class LinearModel(NamedTuple):
    """[x'; y] = M [x; u; 1], with states of about unit spread."""

    M: Array
    at_rest: Array  # x ≈ at_rest·y
    disturbance: Array  # the covariance of what the regression left of x'
    noise: Array  # the standard deviation of what it left of each output

    @property
    def order(self) -> int:
        return len(self.at_rest)


def _windows(records: list[PlantRecord], back: int, ahead: int) -> PlantRecord | None:
    """Every run of rows, as (runs, back + ahead, columns). Those mostly of gaps are left out."""
    size = back + ahead
    view = np.lib.stride_tricks.sliding_window_view
    records = [record for record in records if len(record.y) >= size]
    if not records:
        return None
    u, y, gaps = (
        np.vstack([view(part, size, axis=0) for part in parts]).swapaxes(1, 2)
        for parts in zip(
            *((*record.filled(), np.isnan(record.y)) for record in records), strict=True
        )
    )
    missing = gaps.mean(axis=(1, 2))
    kept = missing <= max(np.median(missing), 0.2)
    return PlantRecord(u[kept], y[kept])


def _side_by_side(*parts: Array) -> Array:
    return np.hstack([part.reshape(len(part), math.prod(part.shape[1:])) for part in parts])


def _regress(targets: Array, *parts: Array, jitter: float = 0.0) -> tuple[Array, Array]:
    """Coefficients on the parts and a constant, and the residuals."""
    regressors = _side_by_side(*parts, np.ones(len(targets)))
    rows, size = regressors.shape
    ridged = np.vstack([regressors, jitter * np.sqrt(rows) * np.eye(size - 1, size)])
    padded = np.pad(targets, [(0, size - 1), (0, 0)])
    coefficients = np.asarray(np.linalg.lstsq(ridged, padded, 1e-10)[0], dtype=np.float64)
    return coefficients.T, targets - regressors @ coefficients


def from_lags(records: list[PlantRecord], order: int) -> LinearModel | None:
    """The states are the latest outputs, whitened. None if the records cannot give that many."""
    outputs = records[0].y.shape[1]
    windows = _windows(records, math.ceil(order / outputs), 1)
    if order < outputs or windows is None or len(windows.y) <= order + windows.u.shape[2] + 1:
        return None
    lags = _side_by_side(windows.y[:, -2::-1])[:, :order]
    coefficients, residuals = _regress(windows.y[:, -1], lags, windows.u[:, -2])
    C = np.atleast_2d(np.cov(lags.T))
    if np.linalg.cond(C) > 1e13:
        return None
    root = np.linalg.cholesky(C / C[0, 0])
    T = np.linalg.inv(root)
    step = T @ np.vstack([coefficients, np.eye(order - outputs, coefficients.shape[1])])
    M = np.vstack([step, np.eye(outputs, step.shape[1])])
    M[:, :order] = M[:, :order] @ root
    left = residuals.T @ residuals / len(residuals) + 1e-18 * np.eye(outputs)
    at_rest = T @ np.tile(np.eye(outputs), (order, 1))[:order]
    return LinearModel(M, at_rest, T[:, :outputs] @ left @ T[:, :outputs].T, np.sqrt(np.diag(left)))


def autoregression(records: list[PlantRecord], order: int | None, most: int) -> LinearModel | None:
    """For records with no input: the states are the latest outputs, as they are.

    Unless it is given, the order is the one up to `most` that AIC, corrected for few rows, prefers.
    """
    m = records[0].y.shape[1]
    longest = max(len(record.y) for record in records)
    deepest = math.ceil(order / m) if order else max(min(most, longest // 3) // m, 1)
    windows = _windows(records, deepest, 1)
    if windows is None or len(windows.y) <= deepest * m + 2 or (order or m) < m:
        return None
    lags = _side_by_side(windows.y[:, -2::-1])
    rows = len(lags)

    def fit(n: int) -> tuple[float, LinearModel]:
        coefficients, residuals = _regress(windows.y[:, -1], lags[:, :n])
        left = residuals.T @ residuals / (rows - n - 1) + 1e-18 * np.eye(m)
        M = np.vstack([coefficients, np.eye(n - m, n + 1), np.eye(m, n + 1)])
        model = LinearModel(M, np.zeros((n, m)), np.pad(left, (0, n - m)), np.sqrt(np.diag(left)))
        price = m * (math.log(1 - (n + 1) / rows) + 2 * (n + 2) / (rows - n - 2))
        return float(np.sum(np.log(np.diag(left) + 1e-14)) + price), model

    orders = [order] if order else range(m, deepest * m + 1, m)
    return min(map(fit, orders), key=lambda pair: pair[0])[1]


def predictor(records: list[PlantRecord], orders: list[int], size: int) -> LinearModel | None:
    """Of the subspace models from windows of this size, the one whose predictions BIC prefers."""
    rows = length(records)

    def cost(model: LinearModel) -> float:
        price = 2 * model.order * len(model.noise) * math.log(rows) / rows
        return float(np.sum(np.log(model.noise**2 + 1e-14)) + price)

    return min(_from_window(records, orders, size), key=cost, default=None)


def _tamed(A: Array, records: list[PlantRecord]) -> Array:
    """Stable dynamics. With no input, seasons must last and a trend may grow, but only slowly."""
    poles, modes = np.linalg.eig(A)
    sizes = np.maximum(np.abs(poles), 1e-9)
    if records[0].u.shape[1]:
        return A * min(1.0, 0.999 / float(sizes.max()))
    limit = 1 + 3 / max(len(record.y) for record in records)
    excess = poles * (1 - np.minimum(limit / sizes, 1))
    return np.asarray(A - ((modes * excess) @ np.linalg.pinv(modes)).real)


def _from_window(
    records: list[PlantRecord], orders: list[int], size: int, jitter: float = 0
) -> list[LinearModel]:
    """N4SID: the states are the main directions in which the past predicts the outputs to come.

    Under a smooth input they may be its high differences, which any rougher input would send far
    off. Such a model is found again by ridge regression.
    """
    windows = _windows(records, size, size)
    if windows is None or len(windows.y) < 3 * size * (windows.u.shape[2] + windows.y.shape[2]):
        return []
    u, y = windows
    past, later = (_side_by_side(y[:, k : size + k], u[:, k : size + k]) for k in (0, 1))
    future = _side_by_side(y[:, size:])
    ahead = _regress(future, past, u[:, size:], jitter=jitter)[0][:, : past.shape[1]].T
    centre = past.mean(axis=0)
    _, values, directions = np.linalg.svd((past - centre) @ ahead, full_matrices=False)
    found = []
    steep = []
    rank = np.sum(values > 1e-9 * values[0])
    for n in orders:
        if n > rank:
            continue
        to_state = ahead @ directions[:n].T / values[:n] * np.sqrt(len(past))
        x = (past - centre) @ to_state
        following = (later - centre) @ to_state
        M, residuals = _regress(np.hstack([following, y[:, size]]), x, u[:, size], jitter=jitter)
        if np.abs(M).max() > STEEPEST and not jitter:
            steep.append(n)
            continue
        M[:n, :n] = _tamed(M[:n, :n], records)
        left = residuals.T @ residuals / len(residuals) + 1e-18 * np.eye(len(M))
        found.append(
            LinearModel(M, np.zeros((n, y.shape[2])), left[:n, :n], np.sqrt(np.diag(left))[n:])
        )
    if steep:
        found += _from_window(records, steep, size, JITTER)
    return found


def from_subspace(
    records: list[PlantRecord], orders: list[int]
) -> dict[int, tuple[float, LinearModel]]:
    """For each order that the records can give: the least free-run error, and its model.

    Short windows suit inputs with a narrow band, and long ones suit noise, so several are tried.
    """
    outputs = records[0].y.shape[1]
    best = dict[int, tuple[float, LinearModel]]()
    rows = {n: math.ceil(n / outputs) for n in orders}
    sizes = {n: (k + 1, 2 * k + 1, 4 * k + 4) for n, k in rows.items()}
    for size in sorted({size for each in sizes.values() for size in each}):
        for model in _from_window(records, [n for n in orders if size in sizes[n]], size):
            error = _free_error(model, records)
            least = best[model.order][0] if model.order in best else np.inf
            if error < least:
                best[model.order] = error, model
    return dict(sorted(best.items()))


def _free_error(model: LinearModel, records: list[PlantRecord]) -> float:
    """The RMSE of free runs from rest, each mode taken as a filter of its own."""
    from scipy.signal import lfilter

    n = model.order
    M = model.M
    errors = []
    poles, modes = np.linalg.eig(M[:n, :n])
    for record in records:
        inputs = _side_by_side(record.u, np.ones(len(record.u)))
        drive = np.linalg.lstsq(modes, M[:n, n:], rcond=None)[0] @ inputs.T
        x = modes @ [lfilter([0, 1], [1, -pole], b) for pole, b in zip(poles, drive, strict=True)]
        error = np.hstack([x.real.T, inputs]) @ M[n:].T - record.y
        errors.append(error[min(SETTLING, len(error) // 2) :].ravel())
    whole = np.concatenate(errors)
    seen = whole[~np.isnan(whole)]
    return float(np.sqrt(np.mean(seen**2))) if len(seen) else np.inf
