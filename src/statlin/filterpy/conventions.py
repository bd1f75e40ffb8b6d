"""Where filterpy's habits differ from ours: column vectors, and what "no input" looks like."""

from typing import Any

import numpy as np

from statlin import checks
from statlin.checks import Array
from statlin.models.state_space import StateSpace


def flat(value: Any) -> Any:
    """A column or a row as a plain vector. Anything else is left for the checks to name."""
    return np.ravel(value) if np.ndim(value) == 2 and 1 in np.shape(value) else value


def like(x: Any, vector: Array) -> Array:
    """A fresh copy of the vector, which is a column if x is."""
    return np.array(vector[:, None] if np.ndim(x) == 2 else vector)


def step_input(model: StateSpace, u: Any) -> Any:
    """In filterpy, None and 0 both mean that nothing drives the step."""
    if u is not None and not (checks.is_whole(u) and u == 0):
        return flat(u)
    dynamics = model._system.dynamics
    return np.zeros(len(model.inputs)) if dynamics.needs or dynamics.may_need else None
