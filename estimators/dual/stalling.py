"""Notices a joint filter that its own Omega keeps from learning.

Where a network's prior is far wider than the noise, Omega swamps Q and R. The data then fit the
network's average but never narrow its hidden weights, so Omega stays.
"""

import numpy as np

from statlin.engine.rows import Rows
from statlin.estimators.dual.tempering import TrainingRecord, state_count, unknowns_in
from statlin.estimators.results.result import Result
from statlin.estimators.running.kalman_setup import KalmanSetup
from statlin.estimators.running.setup import Variant
from statlin.gaussian import Gaussian
from statlin.rules import Moments
from statlin.support import checks
from statlin.support.checks import StepError
from statlin.support.facade import inside

EARLY = 400  # rows in which a large Omega is in order
JUDGED = 200  # the last rows, which are the ones that count
TIMID = 0.25  # a mean squared whitened innovation under this is looked into
COSTLY = 0.5  # the log-likelihood that Omega must cost for each of them


def advice(result: Result) -> str | None:
    """What to do, if Omega is why the last innovations are far smaller than expected."""
    run = inside(result)
    setup = run.after.setup
    if not (isinstance(setup, KalmanSetup) and inside(setup.model).system.is_joint):
        return None
    rule = setup.recipe.rule
    if not (isinstance(rule, Moments) and rule.omega_scale):
        return None
    rows = run.data.rows
    whitened = run.records.whitened[-JUDGED:]
    seen = whitened[~np.isnan(whitened)]
    if len(rows.time) < EARLY + JUDGED or len(seen) < JUDGED / 4 or np.mean(seen**2) > TIMID:
        return None
    first = -JUDGED - 1
    if not (np.isfinite(result.final.std).all() and np.isfinite(result.std[first]).all()):
        return None
    states = state_count(setup)
    start = Gaussian(result.mean[first, :states], result.std[first, :states] ** 2)
    record = TrainingRecord(Rows._make(part[first:] for part in rows), start)
    belief = record.with_unknowns(unknowns_in(result.final, setup))

    def loglik_under(trial: Moments) -> float:
        with checks.quietly():
            return setup.run(record.rows, belief, variant=Variant(rule=trial, adapts=False)).loglik

    try:
        cost = loglik_under(Moments(spread=rule.spread, omega_scale=0)) - loglik_under(rule)
    except StepError:
        return None
    if cost < COSTLY * len(seen):
        return None
    return (
        f"the networks' Omega has stayed so large that the last innovations have "
        f"{np.mean(seen**2):.2g} of the variance expected, so the estimates are rougher and their "
        "bands wider than need be; use "
        "rule=Moments(spread=0.1, omega_scale=0.25), a narrower prior, or learn"
    )
