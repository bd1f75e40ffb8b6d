"""The names that a model's functions may mention, and values looked up by them."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from statlin.support import checks
from statlin.support.checks import Array

RESERVED = ("t", "dt")  # the time, and the length of a step

ParamValue = float | Array


class ModelNames(NamedTuple):
    """What a function's symbols mean. Its variables are the states and then `extras`.

    An extra is a parameter or an input that is to be differentiated, and so arrives with x.
    """

    states: tuple[str, ...]
    extras: tuple[str, ...]
    inputs: tuple[str, ...]
    params: Mapping[str, ParamValue]
    outputs: tuple[str, ...] = ()  # what it returns, where that has names
    rotations: tuple[int, ...] = ()  # the first of each one's three states

    @property
    def variables(self) -> tuple[str, ...]:
        return self.states + self.extras


class ByName(dict[Any, Any]):
    """A dict by name that also answers to SymPy symbols."""

    def __contains__(self, key: object) -> bool:
        return super().__contains__(getattr(key, "name", key))

    def get(self, key: object, default: object = None) -> Any:
        return self[key] if key in self else default  # noqa: SIM401

    def __missing__(self, key: Any) -> Any:
        if getattr(key, "is_Symbol", False):
            return self[key.name]
        raise KeyError(f"{key!r} is not among {checks.listed(self)}")


def made_up_inputs(count: int) -> tuple[str, ...]:
    """What inputs are called if the user gives them no names."""
    return ("u",) if count == 1 else tuple(f"u{k}" for k in range(count))
