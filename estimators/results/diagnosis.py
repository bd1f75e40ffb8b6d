"""Is a filter consistent, and if not, what should change?"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from statlin import gaussian
from statlin.estimators.dual import stalling
from statlin.estimators.filters.kalman import GaussianFilter
from statlin.estimators.results.result import Result
from statlin.estimators.running.autocorrelation import autocorrelation
from statlin.estimators.tuning import maximise
from statlin.kernels.variants.outliers import MANY_REJECTIONS
from statlin.support import checks
from statlin.support.checks import Array, StepError

LEVEL = 0.99  # of each band and test, since a diagnosis makes several
LAGS = 10
WORTH_SAYING = 1.25  # the smallest factor on a noise


@dataclass(frozen=True)
class Diagnosis:
    """Means over rows, beside the 99% bands in which a consistent filter's would lie.

    whiteness: the Ljung-Box p-value of the whitened innovations, over ten lags of each output.
    factors: by "Q" and "R" (or each sensor's name), what to multiply the noise by. They are
        fitted by maximum likelihood, and only when something is wrong.
    """

    nis: float
    nis_band: tuple[float, float]
    nees: float | None
    nees_band: tuple[float, float] | None
    whiteness: float
    consistent: bool
    factors: dict[str, float]
    advice: str

    def __str__(self) -> str:
        lines = []
        for name, value, band in (
            ("NIS", self.nis, self.nis_band),
            ("NEES", self.nees, self.nees_band),
        ):
            if value is not None and band is not None:
                verdict = (
                    "ok" if _within(value, band) else "too high" if value > band[1] else "too low"
                )
                lines.append(
                    f"{name:<10}{value:<8.3g} 99% band {band[0]:.3g} to {band[1]:.3g}: {verdict}"
                )
        verdict = "ok" if self.whiteness > 1 - LEVEL else "correlated in time"
        return "\n".join([*lines, f"Whiteness p = {self.whiteness:.2g}: {verdict}", self.advice])

    __repr__ = __str__


def diagnose(result: Result, truth: Any) -> Diagnosis:
    whitened = result._records.whitened
    seen = ~np.isnan(whitened)
    if not seen.any():
        raise ValueError("there are no innovations to diagnose: nothing was observed")
    rows = int(seen.any(axis=1).sum())
    nis, nis_band = float(np.nansum(whitened**2) / rows), _band(seen.sum(), seen.sum() / rows)
    nees, nees_band = (None, None) if truth is None else _nees(result, result._as_truth(truth))
    whiteness = _whiteness(whitened)
    fits = _within(nis, nis_band) and whiteness > 1 - LEVEL
    is_honest = nees is None or nees_band is None or _within(nees, nees_band)
    factors: dict[str, float] = {}
    if not fits:
        factors, advice = _advise(result)
    elif is_honest:
        advice = "The filter looks consistent: nothing needs to change."
    else:
        advice = (
            "The innovations fit but the errors do not: check the prior, and look for a bias or "
            "a state that the sensors cannot see."
        )
    return Diagnosis(nis, nis_band, nees, nees_band, whiteness, fits and is_honest, factors, advice)


def _within(value: float, band: tuple[float, float]) -> bool:
    return band[0] <= value <= band[1]


def _band(dof: float, expected: float) -> tuple[float, float]:
    low, high = special.chdtri(dof, [(1 + LEVEL) / 2, (1 - LEVEL) / 2]) * expected / dof
    return float(low), float(high)


def _whiteness(whitened: Array) -> float:
    statistic, dof = 0.0, 0
    for column in whitened.T:
        series = column[~np.isnan(column)]
        count, lags = len(series), np.arange(1, min(LAGS, len(series) // 5) + 1)
        if len(lags):
            statistic += (
                count * (count + 2) * np.sum(autocorrelation(series)[lags] ** 2 / (count - lags))
            )
            dof += len(lags)
    return float(special.chdtrc(dof, statistic)) if dof else 1.0


def _nees(result: Result, truth: Array) -> tuple[float, tuple[float, float]]:
    """Errors persist from row to row, so the band counts fewer independent ones than there are."""
    model, error = result._after.model, result.mean - truth
    angles = list(model._angles)
    error[:, angles] = gaussian.wrap(error[:, angles])
    given = ~np.isnan(error).all(axis=0)
    error, cov, std = error[:, given], result.cov[:, given][:, :, given], result.std[:, given]
    usable = np.asarray(np.isfinite(error + std).all(axis=1) & given.any())
    if not usable.any():
        raise ValueError("truth has no complete row at which the estimate is finite")
    is_belied = np.any(
        (std == 0)
        & (np.abs(error) > 1e-6 * np.abs(truth[:, given]).max(initial=0, where=usable[:, None]))
    )
    std = np.where(std[usable] > 0, std[usable], np.inf)
    values, vectors = np.linalg.eigh(cov[usable] / std[:, :, None] / std[:, None, :])
    is_live = values > 1e-12
    inverse_root = vectors * np.where(is_live, values.clip(1e-12) ** -0.5, 0.0)[:, None, :]
    white = np.einsum("tij,tkj,tk->ti", inverse_root, vectors, error[usable] / std)
    # For Gaussian errors with lag covariances C(k), Var Σ e² = 2 T Σₖ ‖C(k)‖².
    length, size = white.shape
    unit = white / np.sqrt(np.mean(white**2, axis=0).clip(1e-300))
    inflation, noise = 1.0, size**2 / length
    for lag in range(1, length // 2):
        overlap = np.sum((unit[lag:].T @ unit[:-lag] / length) ** 2)
        if overlap < 2 * noise:
            break
        inflation += 2 * overlap / size
    return np.inf if is_belied else float(np.sum(white**2) / length), _band(
        is_live.sum() / inflation, is_live.sum() / length
    )


def _advise(result: Result) -> tuple[dict[str, float], str]:
    whitened = result._records.whitened
    squares = whitened[~np.isnan(whitened)] ** 2
    for weights in result.weights.T:
        kept = np.flatnonzero(np.r_[True, weights[~np.isnan(weights)] > 0, True])
        if (run := np.diff(kept).max() - 1) >= MANY_REJECTIONS:
            return (
                {},
                f"The gate rejected {run} in a row, so the filter was lost: raise Q, or use Huber.",
            )
    is_gaussian = isinstance(result._before, GaussianFilter)
    for part in result._before.model._parts if is_gaussian else ():
        if not callable(part.noise) and not part.noise.any():
            return {}, f"{part.noise_name} is zero, which no factor can mend: start it above zero."
    if not is_gaussian:
        return {}, _advise_roughly(result, float(squares.mean()))
    if stalled := stalling.advice(result):
        return {}, f"{stalled[0].upper()}{stalled[1:]}."
    # The median of a squared normal is 0.455, and one in 16,000 is beyond 16.
    wild = squares > 16 * np.median(squares) / 0.455
    if np.sum(squares[wild]) > 0.25 * np.sum(squares) and wild.mean() < 0.25:
        is_guarded = bool(result._before._core.outliers)
        action = (
            "the outlier rule has limited their effect" if is_guarded else "try outliers=Huber()"
        )
        return {}, f"A few innovations ({wild.mean():.1%}) are far larger than the rest: {action}."
    if result._before._core.recipe.adapt:
        return {}, "Adapting the noise has not been enough: check the model's structure."
    factors, is_white = _fit_factors(result, by_output=False)
    if not (factors and is_white) and len(result._before.model.outputs) > 1:
        factors, is_white = _fit_factors(result, by_output=True)
    sentences = [f"{name} looks about {_too(factor)}" for name, factor in factors.items()]
    if not is_white:
        sentences.append(
            "no rescaling makes the innovations white, so the model misses some dynamics"
        )
    text = "; ".join(sentences) or "no change of Q or R would clearly help, so this may be chance"
    return factors, f"{text[0].upper()}{text[1:]}."


def _advise_roughly(result: Result, mean_square: float) -> str:
    """Only a Gaussian filter's likelihood is smooth and cheap enough to fit factors to."""
    if result.modes is not None:
        larger = "add a livelier mode, or raise R"
        smaller = "lower R, or the quietest mode's Q"
    else:
        lost = "use more particles" if result.ess is not None else "use more members or inflation"
        larger, smaller = f"raise Q or R, or {lost}", "lower Q or R"
    if mean_square > WORTH_SAYING:
        return f"The innovations' variance is {mean_square:.2g}× what was expected: {larger}."
    if mean_square < 1 / WORTH_SAYING:
        return f"The innovations' variance is {mean_square:.2g}× what was expected: {smaller}."
    return "The innovations are about the right size: check the dynamics, and the ratio of Q to R."


def _too(factor: float) -> str:
    ratio = max(factor, 1 / factor)
    rounded = round(ratio) if 2.5 < ratio < 10 else float(f"{ratio:.2g}")
    return f"{rounded:g}× too {'small' if factor > 1 else 'large'}"


def _fit_factors(result: Result, by_output: bool) -> tuple[dict[str, float], bool]:
    """The factors that the data clearly call for, and whether they whiten the innovations."""
    before, rows = result._before, result._data.rows
    model, stream = before.model, before._stream
    names = [
        model.dynamics._noise.name,
        *(["R"] if model._is_lone else [f"R of {s!r}" for s in model._sensors]),
    ]
    sizes = [part.noise_size for part in model._parts]
    if by_output:
        names[1:], sizes[1:] = (
            [f"R of {name!r}" for name in model.outputs],
            [1] * len(model.outputs),
        )
    with (
        before._core.lend(stream.layout.flat, is_scaled=True, outliers={}) as engine,
        checks.quietly(),
    ):
        records = engine.load(rows, 0)
        engine.record_with([])

        def loglik(point: Array) -> float:
            engine.buffer[:], engine.run.loglik = stream.snapshot, 0.0
            engine.state.scales[:] = np.repeat(
                np.exp(point.clip(-maximise.REACH, maximise.REACH)), sizes
            )
            try:
                engine.drive(0, len(rows.time))
            except StepError:
                return -np.inf
            return engine.run.loglik

        with np.errstate(all="ignore"):
            summit = maximise.maximise(loglik, np.zeros(len(names)), np.ones(len(names)), 50)
        factors = {}
        for k, name in enumerate(names):
            # Twice 3.3 is the 99% point of a chi-square with one degree of freedom.
            loss = summit.value - loglik(summit.point * (np.arange(len(names)) != k))
            error = np.sqrt(summit.cov[k, k])
            is_clear = loss > 3.3 and (abs(summit.point[k]) > 2.6 * error or np.isinf(error))
            if is_clear and abs(summit.point[k]) > np.log(WORTH_SAYING):
                factors[name] = float(np.exp(summit.point[k]))
        loglik(summit.point)
        return factors, _whiteness(records.whitened) > 0.001
