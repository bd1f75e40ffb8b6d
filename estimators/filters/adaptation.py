"""What a filter may adapt as the data arrive."""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from statlin.models.state_space import StateSpace
from statlin.support import checks
from statlin.support.facade import inside

Adaptable = Literal["Q", "R", "weights"]
Adapt = Adaptable | Sequence[Adaptable]


def default_adapt(model: StateSpace) -> tuple[Adaptable, ...]:
    """A `DualFilter`'s. A trained network is too sure of the old plant to follow a new one."""
    unknowns = inside(model).unknowns
    is_wanted = unknowns.trained_networks and _has_finite_prior(model)
    return ("weights",) if is_wanted else ()


def _has_finite_prior(model: StateSpace) -> bool:
    learned = inside(model).unknowns.learned
    return bool(np.isfinite(learned.belief.std[learned.start :]).all())


def check_adapt(names: tuple[str, ...], model: StateSpace) -> None:
    if not set(names) <= {"Q", "R", "weights"}:
        raise ValueError(f'adapt takes "Q", "R" and "weights", got {checks.listed(names)}')
    if "weights" not in names:
        return
    learned = inside(model).unknowns.learned
    if not learned.unknowns:
        raise ValueError('adapt="weights" relearns unknowns, so the model must come from augment')
    if not _has_finite_prior(model):
        raise ValueError(
            'adapt="weights" takes the size of a change from the unknowns\' prior, '
            "so their variances must be finite"
        )
