"""Ways of writing a model that keep a function from being learned, and that the user can mend."""

import numpy as np

from statlin.estimators.learning import factors, validation
from statlin.estimators.learning.candidates import Candidate
from statlin.estimators.learning.fitting import Fit
from statlin.estimators.learning.validation import Folds
from statlin.support.facade import inside

SURPRISING = 0.05  # the share of an output's variance that the row before leaves unknown
PRECISE = 25.0  # and how many times its R that is


def outputs_to_read_first(first: Candidate, folds: Folds) -> list[str]:
    """Outputs that tell much of a function's arguments, but too late.

    A sensor is linearized before any of its outputs is read. So those that share a sensor with a
    function cannot tell it where the states are.
    """
    fit = first.fit
    model = fit.problem.model
    ahead = np.ma.masked_invalid(first.misses.mean_squares(folds)[:, 0]).mean(axis=0).filled(0.0)
    is_surprising = ahead > SURPRISING * validation.variances_of(fit.problem.y)
    found = []
    for part, place in enumerate(factors.places(model)[1:], 1):
        tape = fit.passes.tapes[part]
        if not (fit.passes.taken[part] and _reads_states(fit, part)):
            continue
        columns = fit.passes.system.columns(part - 1)
        is_plain = ~tape.levers.reshape(len(tape.durations), tape.size, -1).any(axis=(0, 2))
        R = np.diagonal(tape.noises[: tape.size]) / fit.scales[place.entries]
        is_late = is_plain & is_surprising[columns] & (ahead[columns] > PRECISE * R)
        found += np.array(inside(model).outputs[columns])[is_late].tolist()
    return found


def _reads_states(fit: Fit, part: int) -> bool:
    """Whether that part has an unknown function of some state."""
    states = inside(fit.problem.model).states
    functions = [fit.problem.functions[k] for k in fit.passes.run_on.networks[part]]
    return any(function.arguments.uses(state) for function in functions for state in states)
