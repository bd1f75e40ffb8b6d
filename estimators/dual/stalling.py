"""Notices a joint filter that its own Omega keeps from learning.

Where a network's prior is far wider than the noise, Omega swamps Q and R. The data then fit the
network's average but never narrow its hidden weights, so Omega stays.
"""

import numpy as np

from statlin.engine.rows import Rows
from statlin.estimators.dual.tempering import Record, unknowns_in
from statlin.estimators.results.result import Result
from statlin.gaussian import Gaussian
from statlin.rules import Moments
from statlin.support import checks
from statlin.support.checks import StepError

EARLY, JUDGED = 400, 200  # rows in which a large Omega is in order, and the last ones, which count
TIMID = 0.25  # a mean squared whitened innovation under this is looked into
COSTLY = 0.5  # the log-likelihood that Omega must cost for each of them


def advice(result: Result) -> str | None:
    """What to do, if Omega is why the last innovations are far smaller than expected."""
    core, rows = result._after._core, result._data.rows
    rule, whitened = core.recipe.rule, result._records.whitened[-JUDGED:]
    if not (isinstance(rule, Moments) and rule.omega_scale and core.model._system.is_joint):
        return None
    seen = whitened[~np.isnan(whitened)]
    if len(rows.time) < EARLY + JUDGED or len(seen) < JUDGED / 4 or np.mean(seen**2) > TIMID:
        return None
    states, first = len(core.model._names.states), -JUDGED - 1
    if not (np.isfinite(result.final.std).all() and np.isfinite(result.std[first]).all()):
        return None
    start = Gaussian(result.mean[first, :states], result.std[first, :states] ** 2)
    record = Record(Rows._make(part[first:] for part in rows), start)
    belief, logliks = record.with_unknowns(unknowns_in(result.final, core)), []
    for each in (rule, Moments(spread=rule.spread, omega_scale=0)):
        with core.lend(0, rule=each, adapt=()) as engine, checks.quietly():
            engine.buffer[:] = engine.layout.fresh(belief)
            engine.load(record.rows)
            try:
                engine.drive(0, len(record.rows.time))
            except StepError:
                return None
            logliks.append(engine.run.loglik)
    if logliks[1] - logliks[0] < COSTLY * len(seen):
        return None
    return (
        f"the networks' Omega has stayed so large that the last innovations have "
        f"{np.mean(seen**2):.2g} of the variance expected, so the estimates are rougher and their "
        "bands wider than need be; use "
        "rule=Moments(spread=0.1, omega_scale=0.25), a narrower prior, or learn"
    )
