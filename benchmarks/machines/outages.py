"""What the navigation problems share: withholding fixes, and scoring the drift meanwhile."""

import numpy as np
import sympy

import statlin as sl

POSITION = ["x", "y", "z"]
BODY_VELOCITY = sl.Rotation("att").inv().apply(sympy.symbols("vx vy vz"))


def every_tenth_row(values, log):
    """A column with these values on every tenth row, and NaN between."""
    return np.where(np.arange(len(log)) % 10 == 0, values, np.nan)


def drifts(estimator, log, starts, length):
    """One run with no fixes in these outages: the horizontal error at each one's last fix."""
    outages = [log.t.between(start, start + length) & log.x.notna() for start in starts]
    given = log.copy()
    given.loc[np.any(outages, axis=0), POSITION] = np.nan
    mean = estimator.filter(given, time="t").mean
    last = [np.flatnonzero(outage)[-1] for outage in outages]
    return np.linalg.norm(mean[last, :2] - log[["x", "y"]].to_numpy()[last], axis=1)


def score(estimator, log, starts, length):
    """The RMS over two runs, the second with each outage later by its own length."""
    starts = np.array(starts)
    errors = [drifts(estimator, log, starts + delay, length) for delay in (0, length)]
    return float(np.sqrt(np.mean(np.square(errors))))
