"""Puts a failed step into words: where, which part, and the likely cause."""

import numpy as np

from statlin.engine.system import Equation
from statlin.kernels.basics import status
from statlin.kernels.kalman.sigma_points import held_changes
from statlin.kernels.kalman.steps import FilterStep
from statlin.kernels.kalman.widening import under_rule
from statlin.support.checks import StepError, listed

HUGE = 1e50
# Failures that no other parameters would avoid.
OF_THE_DATA = status.UNEVEN_TIMES, status.PART_OF_A_STEP, status.TOO_MANY_STEPS, status.OUT_OF_ROWS


def explain(
    code: int, part: Equation, step: FilterStep, inputs: tuple[str, ...], where: str
) -> ValueError:
    subject = part.label
    reason = status.REASONS[code]
    absent = [name for name, value in zip(inputs, step.map.given.u, strict=True) if value != value]
    if code == status.MISSING_INPUT:
        needed = [inputs[k] for k in part.needs if inputs[k] in absent]
        return ValueError(f"{where}{subject} {reason}: {listed(needed or absent)}")
    if code in OF_THE_DATA:
        return ValueError(f"{where}{subject} {reason}")
    with np.printoptions(precision=4, threshold=12):
        if code == status.BAD_NOISE and part.symbols:
            subject = (
                f"{part.noise_name} of {subject}, with the variances of {listed(part.symbols)},"
            )
            reason += f", but is not at x = {step.at.mean[: len(step.map.x)]}"
        elif code == status.NO_DENSITY and part.symbols:
            reason += ". Noise symbols count where h is linear in them, or has one for each output"
        elif code == status.BAD_NOISE:
            subject = f"{part.noise_name} of {subject}"
            reason += f", got {step.stated.cov.tolist()}"
        elif code == status.NOT_FINITE:
            subject, reason = _not_finite(part, step)
            reason += f"; the inputs {listed(absent)} are NaN" if absent and part.may_need else ""
    return StepError(f"{where}{subject} {reason}")


def _not_finite(part: Equation, step: FilterStep) -> tuple[str, str]:
    f = step.map
    belief = step.belief
    values = [f.value, held_changes(under_rule(step))]
    is_moderate = bool(np.all(np.abs(f.x) < HUGE))
    if is_moderate and not all(np.isfinite(value).all() for value in values):
        return part.label, f"returned NaN or infinity near x = {f.x}"
    if is_moderate and not np.isfinite(f.slope).all():
        return (
            part.label,
            f"has a slope (Jacobian) that is NaN or infinite at x = {f.x}; move the mean",
        )
    grown = "mean" if not np.all(np.abs(belief.mean) < HUGE) else "covariance"
    cause = "an unstable mode that no sensor sees, or a poor start for a nonlinear model"
    if f.given.omega_scale and f.slope.shape[1] > len(f.x):
        cause = "a network's Omega feeding back on it; lower its scale, or omega_scale"
    return "the filter diverged:", f"its {grown} overflowed in {part.label}. Likely cause: {cause}"
