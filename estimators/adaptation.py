"""What a filter may adapt as the data arrive."""

from statlin import checks
from statlin.models.state_space import StateSpace


def check_adapt(names: tuple[str, ...], model: StateSpace) -> None:
    if not set(names) <= {"Q", "R"}:
        raise ValueError(f'adapt takes "Q" and "R", got {checks.listed(names)}')
